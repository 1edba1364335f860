"""Choose the type of the reference run: f32, or bf16 where f32 does not fit in memory."""

from __future__ import annotations

from dtprobe.core.problems import RunError
from dtprobe.core.text import size

# The activations and the loader are allowed a tenth more than the weights.
_OVERHEAD = 1.1


def choose_reference(parameters: int, free_bytes: dict[str, int | None]) -> tuple[str, str | None]:
    """Return the reference's type and, if that is not f32, the reason.

    `free_bytes` has each place that must hold all the weights, with None where it is unknown.
    """
    if shortage := _shortage(parameters, "bf16", free_bytes):
        raise RunError(f"the model does not fit: {shortage}")
    shortage = _shortage(parameters, "f32", free_bytes)
    return "bf16" if shortage else "f32", shortage


def _shortage(parameters: int, dtype: str, free_bytes: dict[str, int | None]) -> str | None:
    needed = int(parameters * (4 if dtype == "f32" else 2) * _OVERHEAD)
    for place, free in free_bytes.items():
        if free is not None and needed > free:
            return f"it needs {size(needed)} in {dtype}, and {place} has {size(free)} free"
    return None

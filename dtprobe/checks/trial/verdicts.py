"""When a run fails, and which reference there is room for."""

from __future__ import annotations

from typing import Any, NamedTuple

from dtprobe.core.problems import RunError
from dtprobe.core.text import size

# docs/trial.md has the models that these come from, by the coarser of a run and its reference.
ERROR_LIMITS = {"f16": 0.1, "bf16": 0.3}


def suspicious(error: float | None, reference: str) -> bool:
    """Whether an f16 run is beyond mere rounding, so that a module may be hiding an overflow."""
    return error is None or error > _limit("f16", reference) / 5


def _limit(dtype: str, reference: str) -> float:
    return max(ERROR_LIMITS.get(name, 0) for name in (dtype, reference))


def why_failed(measured: dict[str, Any], dtype: str, reference: str) -> str | None:
    error, module = measured["relative_error"], measured["first_overflow"]
    if module:
        outcome = "is not finite" if error is None else "is finite, so nothing would show it"
        return f"{module} overflows; the output {outcome}"
    if measured["infinite_weights"]:
        return f"the weight {measured['infinite_weights'][0]} is infinite in f16"
    if error is None:
        return "the output is not finite"
    limit = _limit(dtype, reference)
    return f"the error is {error:.2g}, and the limit {limit}" if error > limit else None


class Room(NamedTuple):
    """The memory of one place that must hold all the weights."""

    place: str
    free: int | None


def choose_reference(parameters: int, rooms: list[Room]) -> tuple[str, str | None]:
    """The reference's type and, if that is not f32, why."""
    wide, narrow = (_shortage(parameters, name, rooms) for name in ("f32", "bf16"))
    if narrow:
        raise RunError(f"the model does not fit: {narrow}")
    return "bf16" if wide else "f32", wide


def _shortage(parameters: int, dtype: str, rooms: list[Room]) -> str | None:
    # A tenth more than the weights, for the activations and the loader.
    needed = int(parameters * (4 if dtype == "f32" else 2) * 1.1)
    for place, free in rooms:
        if free is not None and needed > free:
            return f"it needs {size(needed)} in {dtype}, and {place} has {size(free)} free"
    return None

"""Read the environment variables that change what a device does or what dtprobe reports."""

import os

from dtprobe.catalog.variables import effect
from dtprobe.core.problems import Problem, warning
from dtprobe.probe.system import number

_MAX_ALLOCATION = "DTPROBE_MAX_ALLOC_SIZE"
_PROBE_TIMEOUT = "DTPROBE_PROBE_TIMEOUT"
MPI_OVERRIDE = "DTPROBE_MPI_GPU_AWARE"
_BOOLEANS = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}


def settings() -> dict[str, str]:
    """Return only the catalog's variables. Snapshots get shared, and others may hold secrets."""
    return {name: os.environ[name] for name in sorted(os.environ) if effect(name)}


def max_allocation() -> int | None:
    return number(os.environ.get(_MAX_ALLOCATION)) or None


def probe_timeout(gpus: int = 0) -> int:
    """Return the seconds that a vendor library may take for one step.

    Without persistence mode, NVML starts the GPUs one after another. Eight have taken over 25 s
    (Azure/AgentBaker#2829).
    """
    return number(os.environ.get(_PROBE_TIMEOUT)) or max(60, 15 * gpus)


def mpi_override() -> bool | None:
    return _BOOLEANS.get(os.environ.get(MPI_OVERRIDE, "").strip().lower())


def problems() -> list[Problem]:
    """Warn of each of these variables that is set to a value which cannot be used."""
    hints = {}
    if max_allocation() is None:
        hints[_MAX_ALLOCATION] = "Give a positive whole number of bytes."
    if not number(os.environ.get(_PROBE_TIMEOUT)):
        hints[_PROBE_TIMEOUT] = "Give a whole number of seconds."
    if mpi_override() is None:
        hints[MPI_OVERRIDE] = "Set it to 1 or 0."
    return [
        warning("bad-variable", f"{name}={os.environ[name]!r} is ignored", hint)
        for name, hint in hints.items()
        if os.environ.get(name)
    ]

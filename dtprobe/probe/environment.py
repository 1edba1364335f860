"""The environment variables that change what a device does or reports."""

from __future__ import annotations

import os

from dtprobe.catalog.variables import effect
from dtprobe.core.problems import Problem, warning
from dtprobe.probe.system import number

_MAX_ALLOCATION = "DTPROBE_MAX_ALLOC_SIZE"
_PATIENCE = "DTPROBE_PROBE_TIMEOUT"
MPI_OVERRIDE = "DTPROBE_MPI_GPU_AWARE"
_SWITCH = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}


def settings() -> dict[str, str]:
    """Only variables known by name: a snapshot is shared, and the rest may hold secrets."""
    return {name: os.environ[name] for name in sorted(os.environ) if effect(name)}


def max_allocation() -> int | None:
    return number(os.environ.get(_MAX_ALLOCATION)) or None


def patience(gpus: int = 0) -> int:
    """Seconds that a vendor library may take over one step.

    Without persistence mode NVML starts each GPU in turn: 8 have taken over 25 s
    (Azure/AgentBaker#2829).
    """
    return number(os.environ.get(_PATIENCE)) or max(60, 15 * gpus)


def mpi_override() -> bool | None:
    return _SWITCH.get(os.environ.get(MPI_OVERRIDE, "").strip().lower())


def problems() -> list[Problem]:
    unusable = {
        _MAX_ALLOCATION: max_allocation() is None and "Give a positive whole number of bytes.",
        _PATIENCE: not number(os.environ.get(_PATIENCE)) and "Give a whole number of seconds.",
        MPI_OVERRIDE: mpi_override() is None and "Set it to 1 or 0.",
    }
    return [
        warning("bad-variable", f"{name}={os.environ[name]!r} is ignored", hint)
        for name, hint in unusable.items()
        if hint and os.environ.get(name)
    ]

"""The environment variables that change what a device does or reports."""

from __future__ import annotations

import os

from dtprobe.catalog.variables import PRECISION, VISIBILITY
from dtprobe.errors import Problem, warning
from dtprobe.probe.system import number

_MAX_ALLOCATION = "DTPROBE_MAX_ALLOC_SIZE"


def settings() -> dict[str, str]:
    """Only variables known by name: a snapshot is shared, and the rest may hold secrets."""
    per_node = "HSA_OVERRIDE_GFX_VERSION_"
    return {
        name: os.environ[name]
        for name in sorted(os.environ)
        if name in PRECISION or name in VISIBILITY or name.startswith(per_node)
    }


def max_allocation() -> int | None:
    return number(os.environ.get(_MAX_ALLOCATION)) or None


def problems() -> list[Problem]:
    if (setting := os.environ.get(_MAX_ALLOCATION)) and max_allocation() is None:
        message = f"{_MAX_ALLOCATION}={setting!r} is ignored"
        return [warning("bad-variable", message, "Give a positive whole number of bytes.")]
    return []

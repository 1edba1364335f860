"""Hardware knowledge as data rows, each with its source."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache

from dtprobe.catalog import cpus, gpus, reported
from dtprobe.core.devices import Device, Support


def levels(device: Device) -> Mapping[str, Support]:
    """The device's level for every format. Like devices share one mapping."""
    return _levels(*device.model)


@lru_cache(maxsize=4096)
def _levels(
    kind: str, arch: str | None, name: str | None, features: tuple[str, ...]
) -> Mapping[str, Support]:
    if arch not in gpus.BY_ARCH:
        if reported.OPENCL_SINGLE in features:
            return reported.opencl_levels(features)
        if kind == "cpu":
            return cpus.levels(arch, features)
        if arch and arch.startswith("apple"):
            return reported.metal_levels()
    return gpus.levels(arch, name)

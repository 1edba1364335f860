"""Hardware knowledge as data rows, each with its source."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache

from dtprobe.catalog import cpus, gpus
from dtprobe.devices import Device, Support


def levels(device: Device) -> Mapping[str, Support]:
    """The device's level for every format. Like devices share one mapping."""
    return _levels(device.kind, device.arch, device.name, device.features)


@lru_cache(maxsize=4096)
def _levels(
    kind: str, arch: str | None, name: str | None, features: tuple[str, ...]
) -> Mapping[str, Support]:
    return cpus.levels(arch, features) if kind == "cpu" else gpus.levels(arch, name, features)

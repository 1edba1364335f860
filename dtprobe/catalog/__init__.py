"""Hardware knowledge as data rows, each with its source."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache

from dtprobe.catalog import cpus, gpus
from dtprobe.core.devices import Device, Support
from dtprobe.core.problems import InputError


def completed(device: Device) -> Device:
    """Fill in `arch` and `integrated` where a driver or an older snapshot left them out."""
    if device.integrated is not None and (device.arch or device.vendor != "Intel"):
        return device
    arch, integrated = device.arch, device.integrated
    if device.kind == "cpu":
        return replace(device, integrated=False)
    if device.vendor == "Intel":
        if not arch and device.name:
            arch = _intel_architecture(device.name)
        if integrated is None and device.pci_address:
            integrated = gpus.is_built_in_intel(device.pci_address)
        if integrated is None and re.search(r"\bU?HD Graphics|Iris(?!.*MAX)", device.name or ""):
            integrated = True
    if integrated is None:
        integrated = gpus.is_integrated(arch)
    return replace(device, arch=arch, integrated=integrated)


@lru_cache(maxsize=256)
def _intel_architecture(name: str) -> str | None:
    from dtprobe.catalog import card_names

    try:
        return card_names.find(f"Intel {name[:100]}").card.arch
    except InputError:
        return None


def levels(device: Device) -> Mapping[str, Support]:
    """Return the device's level for every format. Identical devices share one mapping."""
    return _levels(*device.model)


@lru_cache(maxsize=4096)
def _levels(
    kind: str, arch: str | None, name: str | None, features: tuple[str, ...]
) -> Mapping[str, Support]:
    if arch not in gpus.BY_ARCH:
        if gpus.OPENCL_SINGLE in features:
            return gpus.opencl_levels(features)
        if kind == "cpu":
            return cpus.levels(arch, features)
        if arch and arch.startswith("apple"):
            return gpus.metal_levels()
    return gpus.levels(arch, name)

"""Hardware knowledge as data rows, each with its source."""

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache

from dtprobe.catalog import architectures, cpus, gpus
from dtprobe.core.devices import Device, Level, Support
from dtprobe.core.problems import InputError

# The element type of each block format. Hardware that multiplies e2m1 matrices also applies OCP
# MX's block scales, to fp4 and to fp8. Hardware that has only fp8, such as Hopper, applies none.
BLOCK_FORMATS = {"nvfp4": "e2m1", "mxfp4": "e2m1", "mxfp8": "e4m3fn"}
# NVFP4 needs e4m3 scales on blocks of 16. Every NVIDIA GPU with fp4 has them (the PTX manual's
# mxf4nvf4). These AMD GPUs have them too (LLVM's v_wmma_scale16), and gfx950 does not.
_E4M3_SCALES = ("gfx1250", "gfx1251")


def completed(device: Device) -> Device:
    """Fill in `arch` and `integrated` where a driver or an older snapshot left them out."""
    if gpus.is_mi300a(device.name):
        return replace(device, integrated=True)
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


def block_level(device: Device, name: str) -> Level:
    """Return MATRIX if the device multiplies a block format with its scales."""
    needed = {levels(device)[each].level for each in ("e2m1", BLOCK_FORMATS[name])}
    if needed != {Level.MATRIX}:
        return Level.UNKNOWN if needed <= {Level.MATRIX, Level.UNKNOWN} else Level.NONE
    scales = name != "nvfp4" or architectures.sm_number(device.arch) or device.arch in _E4M3_SCALES
    return Level.MATRIX if scales else Level.NONE

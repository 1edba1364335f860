"""Block-scaled formats, and the hardware that multiplies them with their scales."""

from __future__ import annotations

from dtprobe.catalog import architectures, levels
from dtprobe.core.devices import Device, Level

# A block format's element type. Every matrix unit that takes e2m1 also takes the e8m0 block
# scales of OCP MX, for fp4 and for fp8; one that takes only fp8, as Hopper's, has no block scales.
BLOCK_FORMATS = {"nvfp4": "e2m1", "mxfp4": "e2m1", "mxfp8": "e4m3fn"}
# NVFP4 needs e4m3 scales on blocks of 16. NVIDIA has them wherever it has fp4 (the PTX manual's
# mxf4nvf4). Of AMD's, these have them (LLVM's v_wmma_scale16), and gfx950 does not.
_E4M3_SCALES = ("gfx1250", "gfx1251")


def block_level(device: Device, name: str) -> Level:
    """MATRIX if the device multiplies a block format with its scales, else NONE or UNKNOWN."""
    found = {levels(device)[each].level for each in ("e2m1", BLOCK_FORMATS[name])}
    if found != {Level.MATRIX}:
        return Level.UNKNOWN if found <= {Level.MATRIX, Level.UNKNOWN} else Level.NONE
    scales = name != "nvfp4" or architectures.sm_number(device.arch) or device.arch in _E4M3_SCALES
    return Level.MATRIX if scales else Level.NONE

"""The memory that a device keeps in reserve, and what a parameter takes."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from dtprobe.core.devices import Device

MIB, GIB = 1 << 20, 1 << 30
# CUDA offers less than nvidia-smi shows, such as 81,222 of an A100's 81,920 MiB, and its context
# takes more. This is a round figure for both. Cards below 12 GiB get a share in its place.
_DRIVER = 512 * MIB

# Mixed-precision Adam keeps f32 weights, gradients and two moments (the ZeRO paper, section 3.1).
TRAINING_BYTES_PER_PARAMETER = 16
# With their scales: GGUF's q8_0, and about q4_k_m or AWQ with their wider embeddings.
QUANTISED_BITS = {"8-bit": 8.5, "4-bit": 5.0}


class Reserve(NamedTuple):
    bytes: int
    # Where the figure comes from. It completes "The reserve is ...".
    source: str


# llama.cpp's default for --fit-target (common/common.h).
_BUFFERS = Reserve(GIB, "1 GiB for buffers, as in llama.cpp")


def reserve(device: Device, memory: int, on_gpu: Callable[[Device, int], Reserve]) -> Reserve:
    """Return the part of a device's memory that the driver and an engine's own work take."""
    if device.kind == "cpu":
        return _BUFFERS
    if (device.arch or "").startswith("apple"):
        # sgl-project/sglang#21443 and gpustack/gpustack#1375. Newer systems allow a little more.
        kept = memory // 3 if memory <= 32 * GIB else memory // 4
        source = f"what macOS keeps from the GPU, and {_BUFFERS.source}"
        return Reserve(kept + _BUFFERS.bytes, source)
    return on_gpu(device, memory)


def usual_reserve(device: Device, memory: int) -> Reserve:
    # vLLM 0.36's config/cache.py has this share for when it does not measure what is free.
    share = Reserve(memory * 8 // 100, "8%, as in vLLM (--gpu-memory-utilization)")
    return max(_driver_and_buffers(memory), share)


def small_reserve(device: Device, memory: int) -> Reserve:
    """For an engine whose buffers are small, or whose activations are counted separately."""
    return usual_reserve(device, memory) if device.integrated else _driver_and_buffers(memory)


def _driver_and_buffers(memory: int) -> Reserve:
    driver = min(_DRIVER, memory // 24)
    return Reserve(driver + _BUFFERS.bytes, f"the driver's memory, and {_BUFFERS.source}")

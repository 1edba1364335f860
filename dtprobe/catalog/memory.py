"""The memory that a device keeps in reserve, and what a value takes."""

from dtprobe.core.devices import Device

MIB, GIB = 1 << 20, 1 << 30
# Mixed-precision Adam keeps f32 weights, gradients and two moments (the ZeRO paper, section 3.1).
TRAINING_BYTES_PER_PARAMETER = 16
# With their scales: GGUF's q8_0, and about q4_k_m or AWQ with their wider embeddings.
QUANTISED_BITS = {"8-bit": 8.5, "4-bit": 5.0}
# The types that a cache can be quantised to, with their scales. The mildest is first.
CACHE_BITS = {"fp8": 8.0, "q8_0": 8.5, "q4_0": 4.5}


def driver(memory: int) -> int:
    """CUDA offers less than nvidia-smi shows, such as 81,222 of an A100's 81,920 MiB."""
    return min(512 * MIB, memory // 24)


def reserve(device: Device, memory: int) -> int:
    """Return what the system takes, and 1 GiB for buffers, which is llama.cpp's --fit-target."""
    if device.kind == "cpu":
        return GIB
    if (device.arch or "").startswith("apple"):
        # sgl-project/sglang#21443 and gpustack/gpustack#1375. Newer systems allow a little more.
        return GIB + (memory // 3 if memory <= 32 * GIB else memory // 4)
    return GIB + driver(memory)

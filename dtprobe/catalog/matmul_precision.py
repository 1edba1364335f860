"""Documented ways in which a correct matmul keeps fewer bits. Nothing else widens a bound."""

from typing import NamedTuple

from dtprobe.core.formats import F32, Float


class InputMode(NamedTuple):
    """A mode that shortens the inputs before it multiplies them. The matmul then `deviates`."""

    behaviour: str
    title: str
    of: Float
    # The mode is recognised when this many significand bits survive a multiplication by 1.
    surviving_bits: range
    # The precision that it has in any other multiplication.
    guaranteed_bits: int
    source: str


_TORCH = "PyTorch, torch.set_float32_matmul_precision"
INPUT_MODES = (
    InputMode("tf32", "TF32", F32, range(11, 12), 11, f"{_TORCH}: 'high'"),
    InputMode("bf16", "bf16", F32, range(8, 9), 8, f"{_TORCH}: 'medium'"),
    InputMode("bf16x3", "three bf16 products", F32, range(15, 19), 14, f"{_TORCH}: 'high'"),
    InputMode(
        "tf32x3",
        "three TF32 products",
        F32,
        range(21, 24),
        20,
        "JAX, lax.DotAlgorithmPreset.TF32_TF32_F32_X3",
    ),
)


class Allowance(NamedTuple):
    """A loss of precision that some correct devices have by default. The matmul still passes."""

    amount: int
    source: str


# The fraction bits of a sum of fp8 products on Ada and Hopper.
FP8_SUM_BITS = Allowance(
    13,
    "Khattak and Mikaitis (arXiv 2512.07004); DeepSeek-V3 (arXiv 2412.19437), 3.3.2; "
    "openxla/xla#6599 leaves whole sums that narrow",
)
# With split-K, this many partial sums may be rounded to a 16-bit result's format and added in it.
_SPLIT_K = (
    "PyTorch, 'Numerical accuracy': reduced precision reduction for FP16 and BF16 GEMMs; "
    "cuBLASLt's reduction schemes INPLACE and OUTPUT_TYPE"
)
PARTIAL_SUMS = Allowance(5, _SPLIT_K)
# A library splits further only where few outputs and long sums would leave a GPU idle.
PARTIAL_SUMS_OF_FEW_OUTPUTS = Allowance(16, _SPLIT_K)


def input_mode(of: Float, bits: int) -> InputMode | None:
    return next((row for row in INPUT_MODES if row.of == of and bits in row.surviving_bits), None)


def sums_whole_numbers_exactly(arch: str | None) -> bool:
    """RDNA3 adds in ones' complement (ROCm/rocm-systems, rocjitsu's gfx11_dot2.h)."""
    return not (arch or "").startswith("gfx11")

"""Documented departures from correct rounding. Only these turn a `fail` into `deviates`."""

from fnmatch import fnmatchcase
from typing import NamedTuple

Release = tuple[int, ...]


class KnownDeviation(NamedTuple):
    # An instruction, a library of `--via`, or `metal` for any library on Apple's GPU.
    who: str
    # Glob patterns for the names of the checks.
    checks: str
    # A name from `diagnosis.VARIANTS`. Here `rounds-twice` means only rounding through f32.
    behaviour: str
    source: str
    # The first release of the library that has it, and the first that no longer has it.
    since: Release = ()
    fixed_in: Release | None = None
    # The kinds of device that show it.
    on: str = "cpu gpu"

    @property
    def citation(self) -> str:
        """The source, followed by the releases that the row applies to."""
        limits = [
            f"{word} {self.who} {'.'.join(map(str, release))}"
            for word, release in (("from", self.since), ("before", self.fixed_in))
            if release
        ]
        return ", ".join([self.source, *limits])


_WIDE = "f64-to-* [iu]32-to-* [iu]64-to-*"
# AMD's own emulator rounds first (ROCm/rocm-systems#8800), so either order is accepted.
_AMD_OVERFLOW = (
    "AMD's MI300 ISA guide, 7.2: a source greater than the largest fp8 magnitude overflows"
)

_METAL = "Metal Shading Language Specification"

KNOWN = (
    KnownDeviation(
        "vcvtneps2bf16",
        "f32-to-bf16",
        "flushes-subnormals",
        "Intel SDM, VCVTNEPS2BF16: subnormal inputs are treated as zero",
    ),
    KnownDeviation("v_cvt_pk_fp8_f32", "f32-to-e4m3*", "overflows-early", _AMD_OVERFLOW),
    KnownDeviation("v_cvt_pk_bf8_f32", "f32-to-e5m2*", "overflows-early", _AMD_OVERFLOW),
    KnownDeviation(
        "torch", _WIDE, "rounds-twice", "PyTorch builds each narrow type from a float (c10)"
    ),
    # The header of the wheels up to 2.12.1 gives NaN, and that of 2.13.0 the largest value.
    KnownDeviation("torch", "*-to-e4m3fn", "saturates", "pytorch/pytorch#178817", since=(2, 13)),
    KnownDeviation(
        "jax", _WIDE, "rounds-twice", "XLA converts through f32; measured on jax 0.10.2 and 0.11.2"
    ),
    KnownDeviation(
        "jax",
        "f64-to-bf16 f64-to-f32 bf16-to-f64 f32-to-f64",
        "flushes-subnormals",
        "JAX's 'Sharp Bits' guide: some back ends flush subnormals to zero",
        on="cpu",
    ),
    KnownDeviation(
        "jax",
        "*-to-e4m3fn *-to-e5m2",
        "saturates",
        "XLA's transposing cast saturates, as Triton's do (triton-lang/triton#5927); measured on "
        "an H100",
        since=(0, 11),
        on="gpu",
    ),
    KnownDeviation(
        "mlx", _WIDE, "rounds-twice", "MLX builds each 16-bit type from a float (mlx/types)"
    ),
    # These two hold for every library on Apple's GPU. The specification demands ties-to-even from
    # f32 to f16 and bf16, exact results from those to f32, and subnormal results in f16.
    KnownDeviation(
        "metal",
        "[iu]32-to-* [iu]64-to-* f16-to-bf16 bf16-to-f16",
        "truncates",
        f"{_METAL}, 8.6: conversions to a floating-point type may round toward zero",
    ),
    KnownDeviation(
        "metal",
        "f32-to-bf16",
        "flushes-subnormals",
        f"{_METAL}, 8.1 and 8.6: subnormals may be flushed, except in a conversion to half",
    ),
    KnownDeviation(
        "ml_dtypes", _WIDE, "rounds-twice", "It converts through a float", fixed_in=(0, 7)
    ),
)


def known(
    who: str | None, check: str, *, release: Release = (), kind: str = "cpu"
) -> tuple[KnownDeviation, ...]:
    return tuple(
        row
        for row in KNOWN
        if row.who == who
        and any(fnmatchcase(check, pattern) for pattern in row.checks.split())
        and row.since <= release
        and (row.fixed_in is None or release < row.fixed_in)
        and kind in row.on
    )

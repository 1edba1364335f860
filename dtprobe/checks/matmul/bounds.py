"""The exact result of a matmul, and how far from it a correct one may be.

A bound follows from the operands, the formats and the catalog, and never from the result. It is
the worst case, because all the terms have one sign, and a tensor core's truncations then add up.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dtprobe.catalog import matmul_precision
from dtprobe.catalog.matmul_precision import InputMode
from dtprobe.core.formats import F16, F32, F64, I32, Float, Format, Integer
from dtprobe.shared.sums import error_of_sum

Matrix = NDArray[np.float64]


class Shape(NamedTuple):
    m: int
    n: int
    k: int
    # Whether b is stored as n rows of k, as a linear layer's weights are.
    linear: bool = True

    @property
    def operations(self) -> int:
        return 2 * self.m * self.n * self.k

    def __str__(self) -> str:
        return f"{self.m}x{self.n}x{self.k}"


class PrecisionSpec(NamedTuple):
    """The precision that a correct matmul in one format must have."""

    input: Format
    result: Format
    # The number of fraction bits in the accumulator.
    sum_bits: int
    whole_numbers_are_exact: bool = True
    # The format of a, where it differs from that of b. x86's VNNI multiplies u8 by int8.
    left_input: Format | None = None

    @classmethod
    def of_library(cls, of: Format, arch: str | None) -> PrecisionSpec:
        """Libraries accumulate in at least 32 bits, and give 32-bit results for 8-bit inputs."""
        result = I32 if isinstance(of, Integer) else F32 if of.bits <= 8 else of
        return cls.summed_in(of, F64 if of == F64 else F32, arch)._replace(result=result)

    @classmethod
    def summed_in(cls, of: Format, accumulator: Format, arch: str | None) -> PrecisionSpec:
        """For an instruction, whose result is its accumulator."""
        if isinstance(of, Integer) or isinstance(accumulator, Integer):
            return cls(of, accumulator, sum_bits=I32.bits - 2)
        bits = accumulator.fraction_bits
        if of.bits == 8:
            bits = min(bits, matmul_precision.FP8_SUM_BITS.amount)
        exact = of.bits > 16 or matmul_precision.sums_whole_numbers_exactly(arch)
        return cls(of, accumulator, sum_bits=bits, whole_numbers_are_exact=exact)

    @property
    def exact_up_to(self) -> int:
        """Both the accumulator and the result can hold every whole number up to this one."""
        bits = self.result.precision if isinstance(self.result, Float) else self.result.bits
        return 1 << min(self.sum_bits + 1, bits)


class OperandRows(NamedTuple):
    """The distinct rows of a, and those of b transposed. The format holds each value exactly."""

    a: Matrix
    b: Matrix
    # They are whole numbers, and no partial sum exceeds `PrecisionSpec.exact_up_to`.
    whole: bool = False
    # The first term is most of each sum, so each rounding of a partial sum costs all that it can.
    large_first: bool = False


class Expected(NamedTuple):
    exact: Matrix
    bound: Matrix


def expect(
    spec: PrecisionSpec, rows: OperandRows, *, shape: Shape, mode: InputMode | None
) -> Expected:
    """Return the exact dot product of each pair of rows, and the error that each may have."""
    exact = _dot_products(rows.a, rows.b)
    terms = np.minimum.outer(np.count_nonzero(rows.a, axis=1), np.count_nonzero(rows.b, axis=1))
    relative = error_of_sum(terms, one_sign=True, truncates=True) * 2.0**-spec.sum_bits
    if rows.whole:
        largest_sum = min(spec.exact_up_to, 2 * abs(exact).max())
        return Expected(exact, relative * (0 if spec.whole_numbers_are_exact else largest_sum))
    assert isinstance(spec.input, Float) and isinstance(spec.result, Float)
    if mode:
        relative += (1 + 2.0 ** (1 - mode.guaranteed_bits)) ** 2 - 1
    if spec.result.fraction_bits < spec.sum_bits:
        roundings = np.minimum(terms + 1, _split_k_roundings(rows, shape))
        relative += roundings * 2.0**-spec.result.precision
    a, b = abs(rows.a), abs(rows.b)
    bound = relative * _dot_products(a, b) + spec.result.min_normal
    # Subnormal inputs may be flushed, which is reported but is not a fault. One of oneDNN's
    # reduced-precision modes has only f16's range.
    min_normal = (F16 if mode else spec.input).min_normal
    if (subnormal := a * (a < min_normal)).any():
        bound += _dot_products(subnormal, b)
    if (subnormal := b * (b < min_normal)).any():
        bound += _dot_products(a, subnormal)
    return Expected(exact, bound)


def error_over_bound(expected: Expected, actual: Matrix) -> Matrix:
    """This is above 1 for a wrong value, and infinite for a NaN or where no error is allowed."""
    with np.errstate(all="ignore"):
        error = np.where(np.isnan(actual), np.inf, abs(actual - expected.exact))
        return np.where(error == 0, 0, error / expected.bound)


def _split_k_roundings(rows: OperandRows, shape: Shape) -> float:
    """Return the error that split-K can add, counted in roundings of the whole sum."""
    most_parts = matmul_precision.PARTIAL_SUMS_OF_FEW_OUTPUTS.amount
    if rows.large_first:
        return 1 + most_parts
    parts = matmul_precision.PARTIAL_SUMS.amount
    if shape.m * shape.n <= 2**16:
        parts = max(parts, min(shape.k // 128, most_parts))
    # Rounding all the parts costs as much as rounding the whole sum once. Each running total is
    # then rounded too, and on average it is half of the whole sum.
    return 1 + (parts + 1) / 2


def _dot_products(a: Matrix, b: Matrix) -> Matrix:
    """einsum has its own loops, whereas `@` would call a BLAS that may be the one under test."""
    result: Matrix = np.einsum("ik,jk->ij", a, b, optimize=False)
    return result

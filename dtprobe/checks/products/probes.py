"""Experiments that reveal a matrix unit through a plain `multiply(a, b)`.

Operands are float64 arrays of values that the format holds exactly. Large terms cancel inside
each sum, so even a result rounded to 8 bits shows what the accumulator kept. The ideas follow
Fasi, Higham, Mikaitis and Pranesh, "Numerical behavior of NVIDIA tensor cores" (2021).
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import permutations
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dtprobe.core.formats import F32, F64, Float
from dtprobe.core.operations import Conversion
from dtprobe.reference import rounding

Matrix = NDArray[np.float64]
Multiply = Callable[[Matrix, Matrix], Matrix]
# One dot product: the two factors at each position that is not zero.
Dot = dict[int, tuple[float, float]]

# Libraries keep small products off the matrix unit (torch on AVX512-BF16, up to 16).
SIZE = 128
# 2^14 and 2^-12 are products of normal numbers in every format, fp8 included.
_BIG, _DEEPEST = 14, 26

# Where a quarter and three quarters of a last place end up, for a positive and a negative sum.
_DIRECTIONS = {
    (0, 1, 0, -1): "nearest",
    (0, 0, 0, 0): "toward-zero",
    (0, 0, -1, -1): "downward",
    (1, 1, 0, 0): "upward",
    (1, 1, -1, -1): "to-odd",
}
UNDETERMINED = "undetermined"


class Traits(NamedTuple):
    input_bits: int
    flushes_inputs: bool
    # None for fp8, whose products are written in a wider format.
    flushes_outputs: bool | None
    accumulator_fraction_bits: int | None
    accumulator_rounding: str
    # The worst error of a random product as a share of the bound; None if it was not finite.
    error_over_bound: float | None


def examine(multiply: Multiply, of: Float) -> Traits:
    bits = input_bits(multiply, of)
    fraction_bits = accumulator_bits(multiply)
    direction = accumulator_rounding(multiply, fraction_bits) if fraction_bits else UNDETERMINED
    error = error_over_bound(multiply, of, bits, fraction_bits)
    return Traits(bits, *flushes(multiply, of), fraction_bits, direction, error)


def result_format(of: Float) -> Float:
    return F32 if of.bits <= 8 else of


def to_codes(values: Matrix, of: Float) -> rounding.Codes:
    codes = rounding.convert(Conversion(F64, of), values.ravel().view(np.uint64))
    return rounding.stored(of, codes).reshape(values.shape)


def to_values(codes: rounding.Codes, of: Float) -> Matrix:
    wide = rounding.convert(Conversion(of, F32), codes.ravel().astype(np.uint32))
    return wide.view(np.float32).astype(np.float64).reshape(codes.shape)


def _dots(multiply: Multiply, dots: Sequence[Dot]) -> Matrix:
    """Each experiment takes a row of `a` and a column of `b`; its answer is on the diagonal."""
    answers = []
    for start in range(0, len(dots), SIZE):
        a, b = np.zeros((2, SIZE, SIZE))
        for index, dot in enumerate(dots[start : start + SIZE]):
            for position, factors in dot.items():
                a[index, position], b[position, index] = factors
        answers.append(np.diagonal(multiply(a, b)))
    return np.concatenate(answers)[: len(dots)]


def _term(scale: float, power: int) -> tuple[float, float]:
    """Two factors, each in range, whose product is scale * 2^power."""
    return math.ldexp(scale, power // 2), math.ldexp(1, power - power // 2)


def input_bits(multiply: Multiply, of: Float) -> int:
    """Multiply ever longer significands by 1, on either side, until one comes back changed."""
    # Alternating bits, because a scheme that splits inputs in two would keep 1.00…01 whole.
    values = [(2 ** (bits + 1) // 3 | 1) / 2 ** (bits - 1) for bits in range(1, of.precision + 1)]
    dots = [{0: pair} for value in values for pair in ((value, 1.0), (1.0, value))]
    kept = (_dots(multiply, dots).reshape(-1, 2) == np.array(values)[:, None]).all(axis=1)
    return int(np.cumprod(kept).sum())


def flushes(multiply: Multiply, of: Float) -> tuple[bool, bool | None]:
    subnormal = of.min_normal / 2
    pairs = ((subnormal, 16.0), (16.0, subnormal), (of.min_normal, 0.5))
    left, right, output = (bool(x == 0) for x in _dots(multiply, [{0: pair} for pair in pairs]))
    return left or right, output if result_format(of) == of else None


def accumulator_bits(multiply: Multiply) -> int | None:
    """How far below a large term a small one still counts: big + small - big, in every order."""
    depths = range(1, _DEEPEST + 1)
    dots = [
        dict(zip(order, (_term(1, _BIG), _term(1, _BIG - depth), _term(-1, _BIG)), strict=True))
        for depth in depths
        for order in permutations(range(3))
    ]
    answers = _dots(multiply, dots).reshape(len(depths), -1)
    kept = (answers == np.ldexp(1.0, _BIG - np.array(depths))[:, None]).all(axis=1)
    count = int(kept.sum())
    # Anything but a clean edge is no answer.
    return count if 0 < count < len(depths) and kept[:count].all() else None


def accumulator_rounding(multiply: Multiply, fraction_bits: int) -> str:
    """Add part of a last place to a large term, and take that term away many places later."""
    # Bits past f32's are guard bits, which are gone once a block's sum is stored.
    place = _BIG - min(fraction_bits, F32.fraction_bits)
    dots = [
        {0: _term(sign * 1.5, _BIG), at: _term(sign * scale, place + power),
         SIZE - 1: _term(-sign * 1.5, _BIG)}
        for at in (1, 2, 3, 16, 32, 64)
        for sign in (1, -1)
        for scale, power in ((1, -2), (1.5, -1))
    ]  # fmt: skip
    answers = np.ldexp(_dots(multiply, dots), -place).reshape(-1, 4)
    # Where a part came through whole, the large terms met first, and nothing was rounded.
    rounded = answers[(answers == np.round(answers)).all(axis=1)]
    found = {_DIRECTIONS.get(tuple(row), UNDETERMINED) for row in rounded}
    return found.pop() if len(found) == 1 else UNDETERMINED


def error_over_bound(
    multiply: Multiply, of: Float, bits: int, fraction_bits: int | None
) -> float | None:
    """Compare a random product with the exact one. Real units do not round exactly."""
    normal = np.random.default_rng(0).standard_normal((2, SIZE, SIZE))
    a, b = to_values(to_codes(normal, of), of)
    # Flushing is reported apart, so there are no subnormals here.
    a[abs(a) < of.min_normal], b[abs(b) < of.min_normal] = 0, 0
    result = multiply(a, b)
    if not np.isfinite(result).all():
        return None
    # A lower precision widens the bound only as far as real modes go: bf16 inputs, and a sum
    # kept in the format itself, or in the 13 bits of an fp8 unit.
    lost_inputs = 2.0 ** (2 - max(bits, 8)) if bits < of.precision else 0
    narrowest = 13 if of.bits <= 8 else of.fraction_bits
    kept = min(max(fraction_bits or F32.fraction_bits, narrowest), F32.fraction_bits)
    # A library may round a few partial sums to the result's format.
    share = lost_inputs + SIZE * 2.0**-kept + 4 * 2.0 ** -result_format(of).precision
    return float((abs(result - a @ b) / (share * (abs(a) @ abs(b)))).max())

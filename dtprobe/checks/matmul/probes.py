"""Small matmuls that reveal how the hardware rounds its inputs and its sums.

Large terms cancel inside each sum, so even a result rounded to 8 bits shows what the accumulator
kept. The ideas follow Fasi, Higham, Mikaitis and Pranesh, "Numerical behavior of NVIDIA tensor
cores" (2021).
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import permutations

import numpy as np

from dtprobe.checks.matmul import operands
from dtprobe.checks.matmul.bounds import Matrix, OperandRows
from dtprobe.core.formats import F32, Float

# Returns `a` times `b` transposed.
Multiply = Callable[[OperandRows], Matrix]
# Maps each position whose term is not zero to that term's two factors.
DotProduct = dict[int, tuple[float, float]]

# Libraries use other code for tiny matmuls. torch avoids AVX512-BF16 up to a size of 16.
SIZE = 128
# 2^14 and 2^-12 are products of normal numbers in every format, fp8 included.
_BIG = 14
# How far past the fraction of a stored sum to look for guard bits.
_GUARD_BITS = 3

# What a quarter and three quarters of an ulp round to, in a positive and then a negative sum.
_DIRECTIONS = {
    (0, 1, 0, -1): "nearest",
    (0, 0, 0, 0): "toward-zero",
    (0, 0, -1, -1): "downward",
    (1, 1, 0, 0): "upward",
    (1, 1, -1, -1): "to-odd",
}
UNDETERMINED = "undetermined"


def has_range(of: Float) -> bool:
    """Whether the format holds the terms of the accumulator's experiments; fp6 and fp4 do not."""
    return of.max >= 1.5 * 2.0 ** (_BIG // 2)


def _run_dot_products(multiply: Multiply, dots: Sequence[DotProduct]) -> Matrix:
    """Each dot product takes one row of `a` and one of `b`, so its answer is on the diagonal."""
    answers = []
    for start in range(0, len(dots), SIZE):
        a, b = np.zeros((2, len(dots[start : start + SIZE]), SIZE))
        for index, dot in enumerate(dots[start : start + SIZE]):
            for position, factors in dot.items():
                a[index, position], b[index, position] = factors
        answers.append(np.diagonal(multiply(OperandRows(a, b))))
    return np.concatenate(answers)


def _term(scale: float, power: int) -> tuple[float, float]:
    """Return two factors of similar size whose product is scale * 2^power."""
    return math.ldexp(scale, power // 2), math.ldexp(1, power - power // 2)


def significands(of: Float, k: int) -> OperandRows:
    """Multiply significands of every length by 1, once as the left and once as the right factor."""
    count = 2 * of.precision
    a, b = np.zeros((1, k)), np.zeros((count, k))
    a[0, :count] = np.stack([_growing_significands(of), np.ones(of.precision)], axis=1).ravel()
    b[range(count), range(count)] = np.repeat(_growing_significands(of), 2) / a[0, :count]
    return OperandRows(a, b)


def input_bits(of: Float, answers: Matrix) -> int:
    """Return the length up to which `significands` came back unchanged in every row."""
    kept = answers.reshape(-1, of.precision, 2) == _growing_significands(of)[:, None]
    return int(np.cumprod(kept.all(axis=(0, 2))).sum())


def _growing_significands(of: Float) -> Matrix:
    # The bits alternate, because a mode that splits each input in two would keep 1.00…01 exactly.
    lengths = range(1, of.precision + 1)
    return np.array([(2 ** (bits + 1) // 3 | 1) / 2 ** (bits - 1) for bits in lengths])


def whole_range(multiply: Multiply, of: Float) -> None:
    """Multiply numbers from the whole range by 1, on either side. In fp8, that is all of them."""
    every = operands.magnitudes(of)
    numbers, one = np.zeros((min(len(every), SIZE), SIZE)), np.eye(1, SIZE)
    numbers[:, 0] = every[np.linspace(0, of.max_code, len(numbers)).astype(int)]
    multiply(OperandRows(numbers, one))
    multiply(OperandRows(one, -numbers))


def is_shortened_to(of: Float, answers: Matrix, bits: int) -> bool:
    """Whether keeping only `bits` bits explains every error in the answers to `significands`."""
    errors = answers.reshape(-1, of.precision, 2) - _growing_significands(of)[:, None]
    return bits > 1 and bool((abs(errors) <= 2.0 ** (2 - bits)).all())


def flushes(multiply: Multiply, of: Float, result: Float) -> tuple[bool, bool | None]:
    """Return whether subnormal inputs, and whether subnormal outputs, become zero.

    The second answer is None where the result's format has a wider range than the inputs'.
    """
    subnormal = of.min_normal / 2
    pairs = ((subnormal, 4.0), (4.0, subnormal), (of.min_normal, 0.5))
    left, right, output = (
        bool(x == 0) for x in _run_dot_products(multiply, [{0: pair} for pair in pairs])
    )
    return left or right, output if result.min_normal == of.min_normal else None


def accumulator_bits(multiply: Multiply, result: Float) -> int | None:
    """Find how many bits below a large term a small one survives in large + small - large."""
    depths = range(1, _stored_bits(result) + _GUARD_BITS + 1)
    dots = [
        dict(zip(order, (_term(1, _BIG), _term(1, _BIG - depth), _term(-1, _BIG)), strict=True))
        for depth in depths
        for order in permutations(range(3))
    ]
    answers = _run_dot_products(multiply, dots).reshape(len(depths), -1)
    kept = (answers == np.ldexp(1.0, _BIG - np.array(depths))[:, None]).all(axis=1)
    count = int(kept.sum())
    # The width is known only if every depth survives up to some point, and none after it.
    return count if 0 < count < len(depths) and kept[:count].all() else None


def accumulator_rounding(multiply: Multiply, result: Float, fraction_bits: int) -> str:
    """Add a fraction of an ulp to a large term, and subtract that term at the end of the row."""
    # Guard bits are gone once a block's sum is stored.
    place = _BIG - min(fraction_bits, _stored_bits(result))
    dots = [
        {0: _term(sign * 1.5, _BIG), at: _term(sign * scale, place + power),
         SIZE - 1: _term(-sign * 1.5, _BIG)}
        for at in (1, 2, 3, 16, 32, 64)
        for sign in (1, -1)
        for scale, power in ((1, -2), (1.5, -1))
    ]  # fmt: skip
    answers = np.ldexp(_run_dot_products(multiply, dots), -place).reshape(-1, 4)
    # If a fraction came through unrounded, the large terms cancelled before it was added.
    rounded = answers[(answers == np.round(answers)).all(axis=1)]
    directions = {_DIRECTIONS.get(tuple(row), UNDETERMINED) for row in rounded}
    return directions.pop() if len(directions) == 1 else UNDETERMINED


def _stored_bits(result: Float) -> int:
    return max(result.fraction_bits, F32.fraction_bits)

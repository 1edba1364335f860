"""Units that shift their terms to a common grid and add them as integers.

Each function is one step, with k as the first axis. Products are not normalised: each is aligned
by the product of its operands' binades. No sum has over 40 bits, so float64 adds them exactly.
"""

from __future__ import annotations

from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from dtprobe.catalog.units import Unit
from dtprobe.core.formats import F16, Float
from dtprobe.reference.arithmetic.values import (
    BOTTOM,
    ToInteger,
    Values,
    binade,
    odd_sum,
    on_grid,
    overflowed,
    rounded,
    stored_binade,
)


class Block(NamedTuple):
    products: Values
    # 0 for a product that is 0.
    binades: Values

    def part(self, positions: slice | list[int]) -> Block:
        return Block(self.products[positions], self.binades[positions])


def tensor_core(unit: Unit, to: Float, block: Block, c: Values) -> Values:
    least = to.min_normal * 2.0**-unit.extra_binades
    top = np.maximum(np.maximum(block.binades.max(0), least), stored_binade(to, c))
    grid = top * _last_place(unit)
    total = _sum_on_grid(block.products, grid, np.trunc) + on_grid(c, grid, np.trunc)
    if to == F16:
        return rounded(to, total) + 0.0
    return rounded(_narrowed(to, unit.kept_bits), total, np.trunc) + 0.0


def widened(unit: Unit, to: Float, block: Block, c: Values) -> Values:
    total = np.zeros_like(c)
    for half in (0, 1):
        positions = [k for k in range(len(block.products)) if k // 2 % 2 == half]
        total = tensor_core(unit, to, block.part(positions), total)
    return rounded(to, odd_sum(total, c))


def cdna3(unit: Unit, to: Float, block: Block, c: Values) -> Values:
    last_place = _last_place(unit)
    block = Block(overflowed(to, block.products), block.binades)
    groups = [block.part(slice(first, None, unit.groups)) for first in range(unit.groups)]
    sums, top = _group_sums(groups, last_place, np.trunc)
    dot = _sum_on_grid(sums, top * last_place, np.floor)
    c_binade = np.maximum(binade(c), to.min_normal)
    top = np.maximum(top, c_binade)
    if unit.groups > 1:
        c = c * (c_binade >= top * 2.0**-25)
    total = on_grid(dot, top * 2.0**-32, np.floor) + on_grid(c, top * last_place, np.floor)
    total = on_grid(total, np.maximum(binade(total), to.min_normal) * 2.0**-31, np.floor)
    return rounded(to, total + 0.0)


def rdna3(unit: Unit, to: Float, block: Block, c: Values) -> Values:
    top = np.maximum(block.binades.max(0), BOTTOM)
    grid = np.maximum(top * _last_place(unit), binade(c) * 2.0**-26)
    sign = np.copysign(1.0, c)
    # A product whose sign is not c's is complemented, not negated: it counts one less.
    opposed = (np.signbit(block.products) != np.signbit(c)).sum(0)
    total = _sum_on_grid(block.products, grid, np.trunc) + on_grid(c, grid, np.trunc)
    return rounded(to, total - sign * opposed * grid, flush=True) + 0.0


def rdna4(unit: Unit, to: Float, block: Block, c: Values) -> Values:
    last_place, size = _last_place(unit), unit.block // unit.groups
    groups = [block.part(slice(k, k + size)) for k in range(0, len(block.products), size)]
    sums, top = _group_sums(groups, last_place, np.floor)
    grid = np.maximum(top * last_place, np.maximum(binade(c), to.min_normal) * 2.0**-26)
    # A negative c that is wholly below the grid counts as 0, not -1, except on the finest grids.
    c = c * ((np.abs(c) >= grid) | (grid <= to.min_normal))
    return rounded(to, _sum_on_grid(sums, grid, np.floor) + on_grid(c, grid, np.floor)) + 0.0


def _group_sums(groups: list[Block], last_place: float, how: ToInteger) -> tuple[Values, Values]:
    """Each group's sum on its own grid, and the largest binade of all."""
    tops = np.maximum([group.binades.max(0) for group in groups], BOTTOM)
    sums = [
        _sum_on_grid(group.products, top * last_place, how)
        for group, top in zip(groups, tops, strict=True)
    ]
    return np.array(sums), tops.max(0)


def _sum_on_grid(terms: Values, grid: Values, how: ToInteger) -> Values:
    return how(terms * (1 / grid)).sum(0) * grid


def _last_place(unit: Unit) -> float:
    assert unit.kept_bits is not None
    return 2.0**-unit.kept_bits


@cache
def _narrowed(of: Float, kept_bits: int) -> Float:
    return replace(of, fraction_bits=min(of.fraction_bits, kept_bits))

"""Units built from correctly rounded operations. Each function is one step: k is the first axis."""

from __future__ import annotations

from functools import reduce

import numpy as np

from dtprobe.catalog.units import Flush, Method, Unit
from dtprobe.core.formats import Float
from dtprobe.reference.arithmetic.values import Values, odd_sum, rounded, to_odd, two_sum


def fused(unit: Unit, to: Float, products: Values, c: Values) -> Values:
    for product in products[::-1]:
        c = _add(unit, to, product, c)
    return c


def two_chains(unit: Unit, to: Float, products: Values, c: Values) -> Values:
    chains = np.zeros((2, *products.shape[1:]))
    for k in range(0, len(products), 2):
        chains = _add(unit, to, products[k : k + 2], chains)
    return _add(unit, to, _add(unit, to, chains[0], chains[1]), c)


def tree(unit: Unit, to: Float, products: Values, c: Values) -> Values:
    sums = _round(unit, to, products)
    while len(sums) > 1:
        sums = _add(unit, to, sums[::2], sums[1::2])
    return _add(unit, to, sums[0], c)


def exact(unit: Unit, to: Float, products: Values, c: Values) -> Values:
    # Shewchuk's expansion: parts that do not overlap, least first, whose sum is exact.
    parts = [c]
    for carry in products:
        for index, part in enumerate(parts):
            carry, parts[index] = two_sum(carry, part)
        parts.append(carry)
    rough = products.sum(0) + c
    return _round(unit, to, np.where(np.isfinite(rough), reduce(odd_sum, parts) + 0.0, rough))


def _add(unit: Unit, to: Float, x: Values, y: Values) -> Values:
    return _round(unit, to, odd_sum(x, y))


def _round(unit: Unit, to: Float, values: Values) -> Values:
    how = to_odd if unit.method is Method.ODD_TREE else np.rint
    return rounded(to, values, how, flush=unit.flush is not Flush.NONE)

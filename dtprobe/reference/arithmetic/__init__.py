"""What a multiply-add instruction gives: bit for bit on a known unit, within a bound on any.

`a` and `b` have k as their last axis. A length of several times `operation.terms` applies the
instruction that many times, each result being the next c. The other axes broadcast against each
other and against `c`: a tile is a[m, 1, K], b[1, n, K] and c[m, n].
"""

from __future__ import annotations

import numpy as np

from dtprobe.catalog.units import Flush, Method, Unit
from dtprobe.core.formats import F16, F32, F64, Float, Format, Integer
from dtprobe.core.operations import MultiplyAdd
from dtprobe.reference.arithmetic import aligned, bound, double, stepwise
from dtprobe.reference.arithmetic.values import Values, decode, encode, flushed, stored_binade
from dtprobe.reference.rounding import Codes, Mask, code_type

_STEPWISE = {
    Method.FUSED: stepwise.fused,
    Method.TWO_CHAINS: stepwise.two_chains,
    Method.TREE: stepwise.tree,
    Method.ODD_TREE: stepwise.tree,
    Method.EXACT: stepwise.exact,
}
_ALIGNED = {
    Method.ALIGNED: aligned.tensor_core,
    Method.WIDENED: aligned.widened,
    Method.CDNA3: aligned.cdna3,
    Method.RDNA3: aligned.rdna3,
    Method.RDNA4: aligned.rdna4,
}


def multiply_add(operation: MultiplyAdd, unit: Unit, a: Codes, b: Codes, c: Codes) -> Codes:
    """The unit's results. Where they are NaN, the device may give any other NaN."""
    if not _models(unit, operation):
        raise ValueError(f"{unit.name} is no model of {operation}")
    shape = _result_shape(operation, a, b, c)
    if isinstance(operation.sum, Integer):
        return _wrapping(operation, a, b, c)
    a, b, c = _k_first(operation.a, a, shape), _k_first(operation.b, b, shape), _spread(c, shape)
    with np.errstate(all="ignore"):
        if operation.sum == F64:
            return double.multiply_add(unit, a, b, c).reshape(shape)
        return _in_steps(operation, unit, a, b, c).reshape(shape)


def within_bound(
    operation: MultiplyAdd, a: Codes, b: Codes, c: Codes, actual: Codes, *, unit: Unit | None
) -> Mask:
    """Whether a sound unit could give `actual`. Of `unit`, only the width of its sums counts."""
    shape = np.broadcast_shapes(_result_shape(operation, a, b, c), actual.shape)
    if isinstance(operation.sum, Integer):
        return _wrapping(operation, a, b, c) == actual
    is_code = actual <= 2**operation.sum.bits - 1
    a, b = _k_first(operation.a, a, shape), _k_first(operation.b, b, shape)
    codes = a, b, _spread(c, shape), _spread(actual * is_code, shape)
    with np.errstate(all="ignore"):
        inside = bound.within(_floats(operation), codes, terms=operation.terms, unit=unit)
    return inside.reshape(shape) & is_code


def _in_steps(operation: MultiplyAdd, unit: Unit, a: Codes, b: Codes, c: Codes) -> Codes:
    of_a, of_b, to = _floats(operation)
    x, y, total = _operand(unit, of_a, a), _operand(unit, of_b, b), decode(to, c)
    if unit.method is Method.WIDENED:
        of_a = of_b = F16
    if unit.method in _ALIGNED:
        x_binade, y_binade = stored_binade(of_a, x), stored_binade(of_b, y)
    size = min(unit.block, operation.terms)
    for k in range(0, len(x), size):
        if unit.flush is not Flush.NONE and k % operation.terms == 0:
            total = _read(unit, to, total)
        ks = slice(k, k + size)
        if unit.method in _ALIGNED:
            block = aligned.Block(x[ks] * y[ks], x_binade[ks] * y_binade[ks])
            total = _ALIGNED[unit.method](unit, to, block, total)
        else:
            total = _STEPWISE[unit.method](unit, to, x[ks] * y[ks], total)
    return encode(to, total)


def _operand(unit: Unit, of: Float, codes: Codes) -> Values:
    values = decode(of, codes)
    kept = unit.flush is Flush.NONE or (unit.flush is Flush.BUT_F16 and of == F16)
    return values if kept else _read(unit, of, values)


def _read(unit: Unit, of: Float, values: Values) -> Values:
    """Values as a unit that flushes them takes them in."""
    values = flushed(of, values)
    return values + 0.0 if unit.flush is Flush.TO_PLUS_ZERO else values


def _wrapping(operation: MultiplyAdd, a: Codes, b: Codes, c: Codes) -> Codes:
    def extended(of: Format, codes: Codes) -> Codes:
        sign = np.uint32((isinstance(of, Integer) and of.signed) << (of.bits - 1))
        return (codes.astype(np.uint32) ^ sign) - sign

    dots = np.einsum("...k,...k->...", extended(operation.a, a), extended(operation.b, b))
    return np.asarray(np.add(dots, c, dtype=np.uint32))


def _models(unit: Unit, operation: MultiplyAdd) -> bool:
    to = operation.sum
    if isinstance(to, Integer) or unit.method is Method.WRAPPING:
        return isinstance(to, Integer) and unit.method is Method.WRAPPING and to.bits == 32
    if operation.terms % min(unit.block, operation.terms):
        return False
    if F64 in (operation.a, operation.b, to):
        return unit.block == 1 and operation.a == operation.b == to
    if unit.method in (Method.ALIGNED, Method.WIDENED):
        return to in (F16, F32)
    return unit.block == 1 or (to == F32 and operation.terms % 2 == 0)


def _floats(operation: MultiplyAdd) -> tuple[Float, Float, Float]:
    a, b, to = operation.a, operation.b, operation.sum
    assert isinstance(a, Float) and isinstance(b, Float) and isinstance(to, Float)
    return a, b, to


def _result_shape(operation: MultiplyAdd, a: Codes, b: Codes, c: Codes) -> tuple[int, ...]:
    if a.shape[-1] != b.shape[-1] or a.shape[-1] % operation.terms:
        raise ValueError(f"k is {a.shape[-1]} and {b.shape[-1]}, for {operation.terms} terms")
    return np.broadcast_shapes(a.shape[:-1], b.shape[:-1], c.shape)


def _k_first(of: Format, codes: Codes, shape: tuple[int, ...]) -> Codes:
    """With k first, a sum over k adds whole rows. The other axes still broadcast."""
    padded = codes.reshape((1,) * (max(len(shape), 1) + 1 - codes.ndim) + codes.shape)
    return np.ascontiguousarray(np.moveaxis(padded, -1, 0), code_type(of))


def _spread(codes: Codes, shape: tuple[int, ...]) -> Codes:
    return np.broadcast_to(codes, shape or (1,))

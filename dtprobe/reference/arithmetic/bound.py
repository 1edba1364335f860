"""The error bound: every result that correct hardware could give, in any order of additions.

An instruction with n terms may err by n + 2 ulps of the largest partial sum that any order can
reach. That is one for each addition or alignment, and two for rounding the products. It may also
flush subnormals, and may overflow if any order would. In a chain, the range of possible results of
one instruction is the range of the next one's c.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from dtprobe.catalog.matmul_precision import FP8_SUM_BITS
from dtprobe.catalog.rounding_models import RoundingModel
from dtprobe.core.formats import F64, Float
from dtprobe.reference.arithmetic.values import Values, decode, unpack
from dtprobe.reference.rounding import Codes, Mask


class _Factors(NamedTuple):
    values: Values
    subnormal: Mask
    # The magnitude by which hardware aligns it. For a subnormal, that is the least normal number.
    aligned_as: Values


class _Decoded(NamedTuple):
    """The operands as numbers. f64's products do not fit in float64, so each sum is rescaled."""

    a: _Factors
    b: _Factors
    # The scale of each product, for f64 only.
    weights: Values | None
    c: Values
    actual: Values
    min_normal: Values | float
    max: Values | float


class _ProductSums(NamedTuple):
    """What the bound needs to know about one instruction's products."""

    # The sums of the finite products of each sign, as magnitudes.
    positive: Values
    negative: Values
    # The part of each that has subnormal operands, and the largest alignment of those products.
    subnormal_positive: Values | float
    subnormal_negative: Values | float
    aligned_as: Values | float
    plus_infinity: Mask
    minus_infinity: Mask
    nan: Mask
    infinity_times_subnormal: Mask


class _PossibleResults(NamedTuple):
    low: Values
    high: Values
    # These say which kinds of result are possible.
    finite: Mask
    plus_infinity: Mask
    minus_infinity: Mask
    nan: Mask


def within(
    formats: tuple[Float, Float, Float],
    *codes: Codes,
    terms: int,
    model: RoundingModel | None,
) -> Mask:
    """`formats` are those of a, b and the sum. `codes` are a and b, with k first, c and d."""
    decoded = _decode_f64(*codes) if formats[2] == F64 else _decode_narrow(formats, *codes)
    narrow = max(formats[0].bits, formats[1].bits) <= 8
    # fp6 and fp4 may share fp8's adder.
    kept_bits = model.kept_bits if model else FP8_SUM_BITS.amount if narrow else None
    last_place = 2.0 ** -min(formats[2].fraction_bits, kept_bits or 64)
    # The first part lets the errors compound. The second covers this module's own float64 sums.
    relative = float(np.expm1((terms + 2) * np.log1p(last_place))) + (terms + 4) * 2.0**-52
    c, actual = decoded.c, decoded.actual
    start = np.where(np.isfinite(c), c, 0.0)
    possible = _PossibleResults(
        low=start,
        high=start,
        finite=np.isfinite(c),
        plus_infinity=c == np.inf,
        minus_infinity=c == -np.inf,
        nan=np.isnan(c),
    )
    for k in range(0, len(codes[0]), terms):
        products = _product_sums(decoded, slice(k, k + terms), flushes=not narrow)
        # c, each product and each sum may be flushed.
        absolute = (2 * terms + 1) * decoded.min_normal
        possible = _after_instruction(
            possible, products, relative=relative, absolute=absolute, largest=decoded.max
        )
    return (
        (possible.finite & (possible.low <= actual) & (actual <= possible.high))
        | (possible.plus_infinity & (actual == np.inf))
        | (possible.minus_infinity & (actual == -np.inf))
        | (possible.nan & np.isnan(actual))
    )


def _after_instruction(
    possible: _PossibleResults,
    terms: _ProductSums,
    *,
    relative: float,
    absolute: Values | float,
    largest: Values | float,
) -> _PossibleResults:
    up = np.maximum(possible.high, 0) + terms.positive
    down = np.maximum(-possible.low, 0) + terms.negative
    reach = np.maximum(np.maximum(up, down), terms.aligned_as)
    slack = reach * relative + (reach > 0) * absolute
    total = terms.positive - terms.negative
    low = possible.low + total - terms.subnormal_positive - slack
    high = possible.high + total + terms.subnormal_negative + slack
    rises = terms.plus_infinity | (up * (1 + relative) > largest)
    falls = terms.minus_infinity | (down * (1 + relative) > largest)
    special = terms.nan | terms.plus_infinity | terms.minus_infinity
    opposed = (possible.plus_infinity | rises) & (possible.minus_infinity | falls)
    return _PossibleResults(
        low=np.minimum(np.maximum(low, -largest), largest),
        high=np.minimum(np.maximum(high, -largest), largest),
        finite=possible.finite & ~special & (low <= largest) & (high >= -largest),
        plus_infinity=(possible.plus_infinity | possible.finite & rises)
        & ~(terms.nan | terms.minus_infinity),
        minus_infinity=(possible.minus_infinity | possible.finite & falls)
        & ~(terms.nan | terms.plus_infinity),
        nan=possible.nan | terms.nan | terms.infinity_times_subnormal | opposed,
    )


def _product_sums(decoded: _Decoded, ks: slice, *, flushes: bool) -> _ProductSums:
    """`flushes` is False for operands of 8 bits or fewer, which no hardware is known to flush."""
    a, b = decoded.a, decoded.b

    def multiplied(x: Values, y: Values) -> Values:
        return x[ks] * y[ks] if decoded.weights is None else x[ks] * y[ks] * decoded.weights[ks]

    products = multiplied(a.values, b.values)
    subnormal = a.subnormal[ks] | b.subnormal[ks]
    positive, negative = _signed_sums(products)
    plus = minus = nan = doubtful = np.zeros(positive.shape, bool)
    if not np.isfinite(positive + negative).all():
        plus, minus, nan = positive == np.inf, negative == np.inf, np.isnan(positive)
        doubtful = np.asarray((np.isinf(products) & subnormal).any(0) & flushes)
        products = np.where(np.isfinite(products), products, 0.0)
        positive, negative = _signed_sums(products)
    flushable: tuple[Values | float, Values | float] = (0.0, 0.0)
    aligned_as: Values | float = 0.0
    if subnormal.any():
        aligned_as = (multiplied(a.aligned_as, b.aligned_as) * subnormal).max(0)
        if flushes:
            flushable = _signed_sums(products * subnormal)
    return _ProductSums(
        positive=positive,
        negative=negative,
        subnormal_positive=flushable[0],
        subnormal_negative=flushable[1],
        aligned_as=aligned_as,
        plus_infinity=plus,
        minus_infinity=minus,
        nan=nan,
        infinity_times_subnormal=doubtful,
    )


def _signed_sums(products: Values) -> tuple[Values, Values]:
    return np.maximum(products, 0).sum(0), -np.minimum(products, 0).sum(0)


def _factors(values: Values, min_normal: float) -> _Factors:
    magnitude = np.where(np.isfinite(values), np.abs(values), 0.0)
    subnormal = (magnitude > 0) & (magnitude < min_normal)
    return _Factors(values, subnormal, np.maximum(magnitude, subnormal * min_normal))


def _decode_narrow(formats: tuple[Float, Float, Float], *codes: Codes) -> _Decoded:
    of_a, of_b, to = formats
    a, b, c, actual = map(decode, (of_a, of_b, to, to), codes)
    factors = _factors(a, of_a.min_normal), _factors(b, of_b.min_normal)
    return _Decoded(
        *factors, weights=None, c=c, actual=actual, min_normal=to.min_normal, max=to.max
    )


def _decode_f64(*codes: Codes) -> _Decoded:
    (a, a_exponent), (b, b_exponent), (c, c_exponent), (d, d_exponent) = (
        unpack(F64, each) for each in codes
    )
    exponents = a_exponent + b_exponent - F64.fraction_bits
    top = np.maximum(exponents.max(0), c_exponent)

    def weight(exponent: Codes | int) -> Values:
        """Scale the largest term to about 2**500. A clipped term is too far off to matter."""
        return np.ldexp(1.0, np.clip(exponent - top + 400, -900, 900))

    factors = _factors(a, 2.0**52), _factors(b, 2.0**52)
    return _Decoded(
        *factors,
        weights=weight(exponents),
        c=c * weight(c_exponent),
        actual=d * weight(d_exponent),
        min_normal=2.0**52 * weight(-1022),
        max=(2.0**53 - 1) * weight(1023),
    )

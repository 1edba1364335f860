"""The inputs on which conversions tend to go wrong, each with its expected output."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from dtprobe.core.formats import Float, Format
from dtprobe.core.operations import Conversion
from dtprobe.reference import rounding
from dtprobe.reference.intervals import (
    TiePoints,
    has_intervals,
    intervals,
    largest_magnitude,
    sorted_set,
    tie_points,
    value_and_tie,
)
from dtprobe.reference.rng import Rng
from dtprobe.reference.rounding import Codes
from dtprobe.reference.vectors import VECTORS

_RANDOM_COUNT = 1 << 15


class Cases(NamedTuple):
    inputs: Codes
    expected: Codes


def near_ties(conversion: Conversion) -> Cases:
    """Return each tie and its neighbours, each exact value, the specials and the known answers.

    A source with few inputs gets all of them. The inputs are sorted and distinct.
    """
    source, target = conversion.source, conversion.target
    narrow = rounding.code_type(source)
    if conversion.few_inputs:
        inputs = np.arange(2**source.bits, dtype=narrow)
        return Cases(inputs, rounding.convert(conversion, inputs))
    parts = [np.array(_specials(source), narrow)]
    if _widens(conversion):
        assert isinstance(source, Float)
        parts += [_sampled(source), _random(source.max_code).astype(narrow)]
    else:
        _, exact, ties = _tie_points(conversion)
        parts += [exact, ties - 1, ties, ties + 1]
        if source.bits == 64 and isinstance(source, Float):
            # These lie inside the target's range, where there is rounding to do.
            parts.append(ties[0] + _random(ties[-1] - ties[0]))
        elif source.bits == 64:
            parts.append(_random() >> (np.arange(_RANDOM_COUNT, dtype=np.uint64) % 24))
    magnitudes = np.concatenate(parts)
    vectors = VECTORS.get(conversion.name, {})
    given = np.array(list(vectors), narrow)
    inputs = sorted_set(magnitudes, _negated(source, magnitudes), given, sensitive(conversion))
    expected = _expected(conversion, inputs)
    expected[np.searchsorted(inputs, given)] = np.array(
        list(vectors.values()), rounding.code_type(target)
    )
    return Cases(inputs, expected)


def sensitive(conversion: Conversion) -> Codes:
    """Return a few of the inputs near ties, which between them show each common mistake."""
    source, target = conversion.source, conversion.target
    # This is an even code: that of 1.0, or for an integer source, one large enough to be rounded.
    power = 0 if isinstance(source, Float) else source.bits - 2
    even = target.bias + power << target.fraction_bits
    codes = np.array([even, even + 1, 0, target.max_code], np.uint64)
    down, up, underflow, overflow = map(int, value_and_tie(source, target, codes)[1])
    positive, negative = [down, up, down + 1], [up - 1, down + 1]
    largest = largest_magnitude(source)
    if isinstance(source, Float):
        subnormal = (1 << source.fraction_bits) - 1
        # The two codes after the largest value are infinity and a NaN, if the format has them.
        positive += [underflow + 1, subnormal, min(overflow + 1, largest), largest + 1, largest + 2]
        negative += [0, underflow + 1, overflow - 1, largest, largest + 1, source.sign_bit - 1]
    else:
        positive += [0, largest - 1]
        negative += [1, largest]
    limit = source.sign_bit - 1 if isinstance(source, Float) else largest
    kept, signed = (
        np.array([min(each, limit) for each in part], rounding.code_type(source))
        for part in (positive, negative)
    )
    return sorted_set(kept, _negated(source, signed) if _has_sign(source) else signed)


def far_from_ties(conversion: Conversion, *, stride: int = 1, batch: int = 1) -> Iterator[Cases]:
    """Yield the inputs that are 2, 4, 8 and so on from each tie, in batches of at least `batch`.

    In each input, a single bit decides the rounding, so a routine that ignores any bit fails. With
    a stride, each distance is tried from every `stride`-th tie, starting one tie further on.
    """
    if not (conversion.few_inputs or _widens(conversion)):
        yield from _merged(_at_each_distance(conversion, stride), batch)


def _at_each_distance(conversion: Conversion, stride: int) -> Iterator[Cases]:
    source, target = conversion.source, conversion.target
    _, exact, ties = _tie_points(conversion)
    room = ties - exact
    room[:-1] = np.minimum(room[:-1], exact[1:] - ties[:-1])
    # These are the outputs for the inputs just below and just above each tie.
    below, above = (_expected(conversion, part) for part in (ties - 1, ties + 1))
    vectors, distances = _vectors_beside_ties(conversion, ties)
    count = 0
    for power in range(1, int(room.max()).bit_length()):
        part = slice(power % stride, None, stride)
        usable = room[part] > 2**power
        if stride > 1 or np.count_nonzero(usable) != count:
            centres = np.tile(ties[part][usable], 2)
            expected = np.append(below[part][usable], above[part][usable])
            count, negated = len(centres) // 2, rounding.with_sign(target, expected, True)
        if count:
            # `near_ties` already has these.
            repeated = vectors[(distances == 2**power).any(0)]
            magnitudes = centres.copy()
            magnitudes[:count] -= 2**power
            magnitudes[count:] += 2**power
            yield _without(Cases(magnitudes, expected), repeated)
            if _has_sign(source):
                yield _without(Cases(_negated(source, magnitudes), negated), repeated)


def _vectors_beside_ties(conversion: Conversion, ties: Codes) -> tuple[Codes, Codes]:
    """Return the known-answer inputs, and their distances from the ties above and below."""
    inputs = np.array(list(VECTORS.get(conversion.name, ())), ties.dtype)
    _, magnitudes = rounding.split_sign(conversion.source, inputs)
    above = np.searchsorted(ties, magnitudes)
    distances = ties.take(above, mode="clip") - magnitudes, magnitudes - ties[above - 1]
    return inputs, np.stack(distances)


def _without(cases: Cases, inputs: Codes) -> Cases:
    if not len(inputs):
        return cases
    kept = ~np.isin(cases.inputs, inputs)
    return Cases(cases.inputs[kept], cases.expected[kept])


def _merged(parts: Iterable[Cases], least: int) -> Iterator[Cases]:
    held: list[Cases] = []
    count = 0
    for part in parts:
        held.append(part)
        count += len(part.inputs)
        if count >= least:
            yield _concatenated(held)
            held, count = [], 0
    if held:
        yield _concatenated(held)


def _concatenated(parts: list[Cases]) -> Cases:
    return Cases(*map(np.concatenate, zip(*parts, strict=True))) if parts[1:] else parts[0]


def _widens(conversion: Conversion) -> bool:
    return conversion.source.bits < conversion.target.bits


def _tie_points(conversion: Conversion) -> TiePoints:
    codes = None if has_intervals(conversion) else _sampled(conversion.target)
    return tie_points(conversion.source, conversion.target, codes)


def _expected(conversion: Conversion, inputs: Codes) -> Codes:
    """Return the right outputs. The inputs must be sorted."""
    if has_intervals(conversion):
        return intervals(conversion).lookup(inputs)
    return rounding.convert(conversion, inputs)


def _sampled(of: Float) -> Codes:
    """Sample a wide format. Each binade gets every single bit, and every run of low ones."""
    bits = np.uint32(1) << np.arange(of.fraction_bits + 1, dtype=np.uint32)
    binades = np.arange(0, of.max_code, bits[-1], dtype=np.uint32)
    return (binades[:, None] + sorted_set(bits[:-1], bits - 1)).ravel()


def _has_sign(of: Format) -> bool:
    return isinstance(of, Float) or of.signed


def _negated(source: Format, magnitudes: Codes) -> Codes:
    if isinstance(source, Float):
        return magnitudes | source.sign_bit
    return -magnitudes if source.signed else magnitudes[:0]


def _specials(source: Format) -> list[int]:
    largest = largest_magnitude(source)
    values = [0, 1, largest - 1, largest]
    if isinstance(source, Float):
        normal, infinity = 1 << source.fraction_bits, largest + 1
        # Each payload bit gets a NaN, since rounding can drop that bit or carry out of it.
        nans = [infinity | 1 << bit for bit in range(source.fraction_bits)]
        values += [normal - 1, normal, infinity, *nans, source.sign_bit - 1]
    return values


def _random(below: int = 2**64 - 1) -> Codes:
    return Rng(0).bits((_RANDOM_COUNT,)) % below

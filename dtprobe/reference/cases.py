"""The inputs on which conversions go wrong, each with its expected output."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dtprobe.core.formats import Float
from dtprobe.core.operations import Conversion
from dtprobe.reference import rounding
from dtprobe.reference.intervals import intervals, landmarks, largest_magnitude, sorted_set
from dtprobe.reference.rounding import Codes
from dtprobe.reference.vectors import VECTORS

_RANDOM_COUNT = 1 << 15


class Cases(NamedTuple):
    inputs: Codes
    expected: Codes


def near_ties(conversion: Conversion) -> Cases:
    """Every tie with the input on each side, every exact value, the specials and the vectors.

    For a source with few inputs, all of them.
    """
    source = conversion.source
    narrow = rounding.code_type(source)
    if conversion.few_inputs:
        inputs = np.arange(2**source.bits, dtype=narrow)
        return Cases(inputs, rounding.convert(conversion, inputs))
    exact, ties = landmarks(source, conversion.target)
    parts = [exact, ties - 1, ties, ties + 1, np.array(_specials(conversion), narrow)]
    if source.bits == 64:
        parts.append(_random(conversion))
    magnitudes = np.concatenate(parts)
    vectors = VECTORS.get(conversion.name, {})
    given = np.array(list(vectors), narrow)
    inputs = sorted_set(magnitudes, _negated(conversion, magnitudes), given)
    expected = intervals(conversion).lookup(inputs)
    expected[np.searchsorted(inputs, given)] = list(vectors.values())
    return Cases(inputs, expected)


def far_from_ties(conversion: Conversion) -> Iterator[Cases]:
    """The inputs 2, 4, 8 and so on from each tie, short of the exact values on either side.

    Each has one bit that alone decides the rounding, so a routine that ignores any bit fails.
    """
    source, target = conversion.source, conversion.target
    exact, ties = landmarks(source, target)
    room = ties - exact
    room[:-1] = np.minimum(room[:-1], exact[1:] - ties[:-1])
    # What the inputs just below and just above each tie must give.
    below, above = (intervals(conversion).lookup(part) for part in (ties - 1, ties + 1))
    kept = 0
    for power in range(1, source.bits):
        usable = room > 2**power
        count = int(np.count_nonzero(usable))
        if count == 0:
            return
        if count != kept:
            kept, centres = count, np.tile(ties[usable], 2)
            expected = np.append(below[usable], above[usable])
            negated = rounding.with_sign(target, expected, True)
        magnitudes = centres.copy()
        magnitudes[:count] -= 2**power
        magnitudes[count:] += 2**power
        yield Cases(magnitudes, expected)
        if isinstance(source, Float) or source.signed:
            yield Cases(_negated(conversion, magnitudes), negated)


def _negated(conversion: Conversion, magnitudes: Codes) -> Codes:
    source = conversion.source
    if isinstance(source, Float):
        return magnitudes | source.sign_bit
    return -magnitudes if source.signed else magnitudes[:0]


def _specials(conversion: Conversion) -> list[int]:
    source = conversion.source
    largest = largest_magnitude(source)
    values = [0, 1, largest - 1, largest]
    if isinstance(source, Float):
        normal, infinity = 1 << source.fraction_bits, largest + 1
        # A NaN for each payload bit, since rounding can drop one or carry out of it.
        nans = [infinity | 1 << bit for bit in range(source.fraction_bits)]
        values += [normal - 1, normal, infinity, *nans, source.sign_bit - 1]
    return values


def _random(conversion: Conversion) -> Codes:
    """Fixed pseudo-random magnitudes: SplitMix64, which is the same in every numpy."""
    bits = np.arange(1, _RANDOM_COUNT + 1, dtype=np.uint64) * 0x9E3779B97F4A7C15
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB
    bits ^= bits >> 31
    if isinstance(conversion.source, Float):
        # Inside the target's range, where there is rounding to do.
        ties = landmarks(conversion.source, conversion.target).ties
        inside: Codes = ties[0] + bits % (ties[-1] - ties[0])
        return inside
    return bits >> (np.arange(_RANDOM_COUNT, dtype=np.uint64) % 24)

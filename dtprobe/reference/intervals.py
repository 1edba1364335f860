"""Rounding is monotonic, so the inputs that give one output are one interval of bit patterns."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from dtprobe.core.formats import Float, Format, Integer
from dtprobe.core.operations import Conversion, Rounding
from dtprobe.reference import rounding
from dtprobe.reference.rounding import Codes, Exact, Mask


class Intervals(NamedTuple):
    """Every input from `first` to `last`, both included, must give `expected`."""

    first: Codes
    last: Codes
    expected: Codes

    def take(self, which: Mask | Codes | slice) -> Intervals:
        return Intervals(self.first[which], self.last[which], self.expected[which])

    def lookup(self, inputs: Codes) -> Codes:
        """The expected output of each of these sorted inputs."""
        starts = np.searchsorted(inputs, self.first)
        return np.repeat(self.expected, np.diff(starts, append=len(inputs)))


class Landmarks(NamedTuple):
    """Source magnitudes at or just below each finite target value, and the tie above it."""

    exact: Codes
    ties: Codes


def largest_magnitude(of: Format) -> int:
    if isinstance(of, Float):
        return of.max_code
    return 1 << (of.bits - 1) if of.signed else (1 << of.bits) - 1


@lru_cache(maxsize=1)
def landmarks(source: Format, target: Float) -> Landmarks:
    codes = np.arange(target.max_code + 1)
    if isinstance(source, Integer):
        # Only the binades from 1 up to the integer's width.
        low, high = (target.bias + power << target.fraction_bits for power in (0, source.bits))
        codes = codes[low:high]
    value = rounding.decode(target, codes)
    ties = _floor(source, Exact(value.significand * 2 + 1, value.exponent - 1))
    inside = ties < largest_magnitude(source)
    narrow = rounding.code_type(source)
    return Landmarks(_floor(source, value)[inside].astype(narrow), ties[inside].astype(narrow))


def _floor(of: Format, value: Exact) -> Codes:
    if isinstance(of, Float):
        return rounding.encode(of, value, Rounding.TOWARD_ZERO)
    up, down = (np.maximum(sign * value.exponent, 0).astype(np.uint64) for sign in (1, -1))
    return value.significand << up >> down


@lru_cache(maxsize=1)
def intervals(conversion: Conversion) -> Intervals:
    """All inputs of a conversion that narrows, in order of their bit patterns."""
    source, target = conversion.source, conversion.target
    marks = landmarks(source, target)
    narrow = rounding.code_type(source)
    # The output changes at a tie or just after it; the rounding rule says which.
    lower, at_tie = (rounding.convert(conversion, part) for part in marks)
    starts = marks.ties + (at_tie == lower)
    if conversion.rounding is Rounding.TOWARD_ZERO:
        # Or at each exact value, and at infinity.
        starts = np.append(
            marks.exact, narrow(largest_magnitude(source) + isinstance(source, Float))
        )
    first = sorted_set(np.array([0, 1], narrow), starts)
    expected = rounding.convert(conversion, first)

    def codes(*values: int) -> Codes:
        return np.array(values, narrow)

    if isinstance(source, Float):
        first = np.append(first, codes(source.max_code + 2))
        nan = np.array([target.nan_code or 0], np.uint32)
        negated = np.append(rounding.with_sign(target, expected, True), nan)
        expected = np.concatenate([expected, nan, negated])
        first = np.append(first, first | source.sign_bit)
    elif source.signed:
        # Negative patterns ascend as their magnitudes descend, from the largest down to 1.
        largest = codes(largest_magnitude(source))
        ends = np.append(first[2:] - 1, largest)[::-1]
        expected = np.append(expected, rounding.with_sign(target, expected[:0:-1], True))
        first = np.append(first, -ends)
    return Intervals(first, np.append(first[1:] - 1, codes(2**source.bits - 1)), expected)


def sorted_set(*parts: Codes) -> Codes:
    """Like np.unique, whose hashing is ten times slower here than a sort."""
    values = np.sort(np.concatenate(parts))
    return values[np.append(True, values[1:] != values[:-1])]


def split(whole: Intervals, size: int) -> tuple[Intervals, Codes]:
    """Cut intervals longer than `size` at its multiples. Also says whose part each piece is."""
    first, last = whole.first.astype(np.int64), whole.last.astype(np.int64)
    long = last - first >= size
    if not long.any():
        return whole, np.arange(len(first))
    shift = size.bit_length() - 1
    counts = np.where(long, (last >> shift) - (first >> shift) + 1, 1)
    parent = np.repeat(np.arange(len(first)), counts)
    heads = np.cumsum(counts) - counts
    starts = (np.arange(len(parent)) + np.repeat((first >> shift) - heads, counts)) << shift
    ends = starts + (size - 1)
    starts[heads], ends[heads + counts - 1] = first, last
    pieces = Intervals(starts.astype(np.uint32), ends.astype(np.uint32), whole.expected[parent])
    return pieces, parent

"""Check all 2^32 inputs, one interval at a time.

An interval whose outputs are not all equal is split into smaller ones, until each wrong output is
found.
"""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from dtprobe.backends.runtime import unfinished
from dtprobe.checks.conversions.converter import Sweeper
from dtprobe.checks.conversions.diagnosis import Runs
from dtprobe.checks.conversions.differences import Differences
from dtprobe.core.operations import Conversion
from dtprobe.reference import rounding
from dtprobe.reference.intervals import Intervals, intervals, split
from dtprobe.reference.rounding import Codes, Mask

# This leaves bf16's intervals whole, and is short enough to share the work evenly among threads.
_LONGEST = 1 << 17
# The number of parts that an interval is split into, and of intervals that are split at a time.
_PARTS, _AT_ONCE = 16, 1 << 14
# Random outputs would need an interval for every input, and that takes minutes.
_MOST_INTERVALS = 40_000_000


class _Reduced(NamedTuple):
    """The AND and the OR of each interval's outputs."""

    anded: Codes
    ored: Codes
    # Whether one output stands for the whole interval, and if so, that output.
    uniform: Mask
    actual: Codes


# The next checks' pieces are made while one check runs.
@lru_cache(maxsize=16)
def first_pieces(conversion: Conversion) -> Intervals:
    """Return the intervals with which a sweep begins."""
    return split(intervals(conversion), _LONGEST)[0]


class Sweep:
    def __init__(self, recorded: Differences, form: str, sweeper: Sweeper) -> None:
        self._recorded, self._form, self._sweeper = recorded, form, sweeper
        self._conversion = recorded.conversion
        self._intervals_tried = 0
        self.inputs = 0
        self.differences = 0
        # False if `differences` is only a lower bound.
        self.exact = True
        self.device_seconds = 0.0

    def run(self) -> Sweep:
        pieces = first_pieces(self._conversion)
        self._record_differences(pieces, _LONGEST)
        self.inputs = int((pieces.last - pieces.first).sum(dtype=np.int64)) + len(pieces.first)
        return self

    def is_right_on(self, pieces: Intervals) -> Mask:
        """Return which intervals the sweep gets wholly right, and record nothing."""
        reduced = self._convert(pieces)
        return reduced.uniform & self._matches(pieces, reduced.actual)

    def _matches(self, pieces: Intervals, actual: Codes) -> Mask:
        return rounding.matches(self._conversion, pieces.first, pieces.expected, actual)

    def _convert(self, pieces: Intervals) -> _Reduced:
        anded, ored, done, seconds = self._sweeper(pieces.first, pieces.last)
        self.device_seconds += seconds or 0
        lengths = pieces.last - pieces.first + 1
        if (done != lengths).any():
            did, wanted = (int(each.sum(dtype=np.int64)) for each in (done, lengths))
            raise unfinished(did, wanted, "inputs")
        uniform, actual = anded == ored, anded.copy()
        at = np.flatnonzero(~uniform)
        and_is_right, or_is_right = (self._matches(pieces.take(at), x[at]) for x in (anded, ored))
        # NaNs may differ from each other. If the AND and the OR are both NaNs, so is every output.
        # An interval of one input cannot be split, so if its lanes disagree, the wrong one stands.
        uniform[at] = (and_is_right & or_is_right) | (lengths[at] == 1)
        actual[at] = np.where(and_is_right, ored[at], anded[at])
        return _Reduced(anded, ored, uniform=uniform, actual=actual)

    def _record_differences(self, pieces: Intervals, size: int) -> _Reduced:
        """Find every wrong output in these intervals, none of which is longer than `size`."""
        self._intervals_tried += len(pieces.first)
        reduced = self._convert(pieces)
        mixed = np.flatnonzero(~reduced.uniform)
        uniform = reduced.uniform if len(mixed) else slice(None)
        runs = Runs(pieces.first, pieces.last, reduced.actual).take(uniform)
        wrong = runs.take(self._recorded.add(self._form, runs, pieces.expected[uniform]))
        self.differences += int((wrong.last - wrong.first + 1).sum(dtype=np.int64))
        smaller = max(size // _PARTS, 1)
        for start in range(0, len(mixed), _AT_ONCE):
            batch = mixed[start : start + _AT_ONCE]
            whole = pieces.take(batch)
            if self._intervals_tried > _MOST_INTERVALS:
                self.differences += int((~self._has_several_right_outputs(whole)).sum())
                self.exact = False
                self._recorded.mark_incomplete(
                    "the outputs are too irregular to find every difference"
                )
                continue
            parts, parent = split(whole, smaller)
            again = self._record_differences(parts, smaller)
            first_parts = np.searchsorted(parent, np.arange(len(batch)))
            anded = np.bitwise_and.reduceat(again.anded, first_parts)
            ored = np.bitwise_or.reduceat(again.ored, first_parts)
            vanished = (anded & ~reduced.anded[batch]) | (reduced.ored[batch] & ~ored)
            self._record_unrepeated(whole, vanished, ored)
        return reduced

    def _has_several_right_outputs(self, pieces: Intervals) -> Mask:
        nan_input = rounding.is_nan(self._conversion.source, pieces.first)
        return nan_input | rounding.is_nan(self._conversion.target, pieces.expected)

    def _record_unrepeated(self, whole: Intervals, vanished: Codes, repeated: Codes) -> None:
        """Record the outputs that were wrong once, and right when they were converted again.

        `vanished` has the bits that varied among an interval's outputs only the first time.
        """
        target = self._conversion.target
        # NaNs may differ in their sign and, in an IEEE format, in their fraction.
        free = target.sign_bit if target.nan_code else 2**target.bits - 1
        free |= (1 << target.fraction_bits) - 1 if target.infinity_code else 0
        several = self._has_several_right_outputs(whole)
        vanished = np.where(several, vanished & ~np.uint32(free), vanished)
        if len(at := np.flatnonzero(vanished)):
            self.differences += len(at)
            self.exact = False
            runs = Runs(whole.first, whole.last, repeated ^ vanished).take(at)
            self._recorded.add_unrepeated(self._form, runs)

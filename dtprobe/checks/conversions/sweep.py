"""Check all 2^32 inputs by intervals, narrowing down those whose outputs are not all alike."""

from __future__ import annotations

import numpy as np

from dtprobe.checks.conversions.diagnosis import Runs
from dtprobe.checks.conversions.evidence import Evidence
from dtprobe.checks.conversions.subjects import Subject
from dtprobe.core.problems import RunError
from dtprobe.reference import rounding
from dtprobe.reference.intervals import Intervals, intervals, split
from dtprobe.reference.rounding import Mask

# Long enough to leave bf16's intervals whole, short enough to share out evenly.
_LONGEST = 1 << 17
_FAN_OUT = 16
_BATCH = 1 << 14
# Outputs with no order at all would need every input looked at alone, which takes minutes.
_MOST_PIECES = 40_000_000


class Sweep:
    def __init__(self, subject: Subject, evidence: Evidence) -> None:
        self._subject, self._evidence = subject, evidence
        self._pieces = 0
        self.inputs = 0
        self.differences = 0
        self.exact = True
        self.device_seconds = 0.0

    def run(self) -> None:
        pieces, _ = split(intervals(self._subject.conversion), _LONGEST)
        self._settle(pieces, _LONGEST)
        self.inputs = int((pieces.last - pieces.first + 1).sum(dtype=np.int64))

    def right(self, pieces: Intervals) -> Mask:
        """Which intervals the sweep gets right throughout; nothing is recorded."""
        runs, alike = self._convert(pieces)
        conversion = self._subject.conversion
        return alike & rounding.matches(conversion, runs.first, pieces.expected, runs.actual)

    def _convert(self, pieces: Intervals) -> tuple[Runs, Mask]:
        """One output for each interval, and whether it stands for all of that interval."""
        conversion = self._subject.conversion
        every, some, done, seconds = self._subject.sweep(pieces.first, pieces.last)
        self.device_seconds += seconds or 0
        lengths = pieces.last - pieces.first + 1
        if (done != lengths).any():
            did, wanted = done.sum(dtype=np.int64), lengths.sum(dtype=np.int64)
            raise RunError(
                f"the kernel did {did:,} of {wanted:,} inputs"
                if did
                else "the kernel wrote nothing"
            )
        every_right, some_right = (
            rounding.matches(conversion, pieces.first, pieces.expected, bound)
            for bound in (every, some)
        )
        # NaNs may differ from each other: if the AND and the OR are NaNs, so is all between.
        # Where lanes disagree on one input, show the bound that is wrong.
        alike = (every == some) | (every_right & some_right) | (lengths == 1)
        return Runs(pieces.first, pieces.last, np.where(every_right, some, every)), alike

    def _settle(self, pieces: Intervals, size: int) -> Mask:
        """Record every difference in these intervals, and say which had any."""
        self._pieces += len(pieces.first)
        runs, alike = self._convert(pieces)
        differs = np.zeros(len(alike), bool)
        differs[alike] = self._evidence.add("sweep", runs.take(alike), pieces.expected[alike])
        self.differences += int((runs.last[differs] - runs.first[differs] + 1).sum(dtype=np.int64))
        mixed = np.flatnonzero(~alike)
        smaller = max(size // _FAN_OUT, 1)
        for start in range(0, len(mixed), _BATCH):
            batch = mixed[start : start + _BATCH]
            whole = pieces.take(batch)
            gave_up = self._pieces > _MOST_PIECES
            if not gave_up:
                parts, parent = split(whole, smaller)
                differs[batch[parent[self._settle(parts, smaller)]]] = True
            # Unlike outputs where one number is right prove a difference, found again or not.
            conversion = self._subject.conversion
            open_ended = rounding.is_nan(conversion.target, whole.expected)
            open_ended |= rounding.is_nan(conversion.source, whole.first)
            unfound = batch[~differs[batch] & ~open_ended]
            if gave_up or len(unfound):
                differs[unfound] = True
                self.differences += len(unfound)
                self.exact = False
                self._evidence.doubt(
                    "the outputs are too irregular to find every difference"
                    if gave_up
                    else f"an input from 0x{pieces.first[unfound[0]]:08X} to "
                    f"0x{pieces.last[unfound[0]]:08X} was wrong once, and right when repeated"
                )
        return differs

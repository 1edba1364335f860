"""The figures behind a finding of lost updates."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ...observer import number
from ...report import Finding
from .shadows import Run, State

_MOST_WEIGHTS = 64
_USUAL_DIGITS = 4


class Movement(NamedTuple):
    """Sums over the elements of a value, or of several."""

    meant: float
    # How far it has fallen short of that. It is negative if it has gone too far.
    lost: float
    size: float

    @property
    def in_effect(self) -> str:
        return f"{max(1 - self.lost / self.meant, 0):.0%}"


class Account:
    """The movement of a whole weight in all rounds, estimated from the elements and runs seen."""

    def __init__(self) -> None:
        self.total = self._earlier = Movement(0, 0, 0)
        self._run: Run | None = None
        self._rounds = self._earlier_rounds = 0

    def enter(self, state: State, run: Run, moved: Movement) -> None:
        if run is not self._run:
            self._run, self._earlier, self._earlier_rounds = run, self.total, self._rounds
        self._rounds = state.rounds_read
        elements = state.shape.numel() / len(run.start)
        # A run also stands for the rounds that passed unseen before it.
        scale = elements * (self._rounds - self._earlier_rounds) / run.rounds
        self.total = Movement(
            self._earlier.meant + scale * moved.meant,
            self._earlier.lost + scale * moved.lost,
            elements * moved.size,
        )


@dataclass
class Tally:
    """What is known of one group."""

    weights: dict[State, Account] = field(default_factory=dict)
    # The first value that was found at fault, and the finding as it was then.
    witness: State | None = None
    first: Finding | None = None
    finding: Finding | None = None

    def add_weight(self, state: State, run: Run, moved: Movement) -> Movement:
        """Take in a weight's latest figures, and return those of the group."""
        self.weights.setdefault(state, Account()).enter(state, run, moved)
        if len(self.weights) > _MOST_WEIGHTS:
            del self.weights[next(iter(self.weights))]
        return Movement(*map(sum, zip(*(each.total for each in self.weights.values()))))


def tally_of(state: State) -> Tally:
    tally = state.group.tally = state.group.tally or Tally()
    return tally


def example(run: Run, real: Any, moved: Movement) -> str:
    # Some elements may have gone too far where most fall short, and the other way round.
    is_typical = np.sign(run.exact - run.start) * run.error * moved.lost > 0
    at = int(np.abs(run.error * is_typical).argmax())
    # A clock that stands at 100,000 needs more digits than usual to show an error of 0.5.
    digits = max(_USUAL_DIGITS, 2 + math.ceil(math.log10(1 + abs(run.exact[at] / run.error[at]))))
    start, end, meant = (_shown(each[at], digits) for each in (run.start, real, run.exact))
    subject = "it" if len(real) == 1 else "one element"
    went = f"stayed at {end}" if start == end else f"went from {start} to {end}"
    return f"Over {run.rounds:,} updates {subject} {went}, and should have reached {meant}"


def _shown(value: float, digits: int) -> str:
    return number(value) if digits == _USUAL_DIGITS else f"{value:,.{digits}g}"

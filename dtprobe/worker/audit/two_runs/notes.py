"""What the comparison knows of each of this run's values, and the tally that it keeps of them."""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..sites import FORWARD
from .outcome import Flip, Layer, Parting
from .recorded_run import Scope
from .trace import EVALUATION


class Origin(NamedTuple):
    """Where a value that has no equal in the recorded run began to differ."""

    # The earliest of several origins is the one to name.
    order: int
    scope: Scope
    parting: Parting
    # Whether a difference was measured there. If not, the call only has no partner.
    is_shown: bool
    flip: Flip | None = None
    # Whether the call there has other numbers for the same bits, and an infinity hides the effect.
    is_hidden: bool = False


@dataclass(eq=False)
class Note:
    scope: Scope
    # The relative size of its difference between the runs: as measured if it agrees with a recorded
    # value, and otherwise what rounding would have made of its inputs' differences.
    level: float = 0.0
    # The number of the recorded value that stands in its place, whether or not they agree.
    partner: int | None = None
    agrees: bool = False
    identical: bool = False
    # Whether a module has had a part in it. What comes before that only sets the program up.
    from_model: bool = False
    is_read: bool = False
    # A weight's signed sums in this run and in the recorded one, which show how it is moved.
    sums: Any = None

    # The rest is for a value that does not agree.
    origin: Origin | None = None
    # The most that rounding explains, and how far it is from each recorded result that it could be.
    explained: float = 0.0
    misses: dict[int, float] = field(default_factory=dict)
    # The same for the recorded values that it stands for if nothing reads it.
    results: dict[int, float] = field(default_factory=dict)
    # Whether the recorded run computed it inside a compiled graph, if at all.
    is_in_graph: bool = False
    # A result of the recorded module that this run reached, and then went on to change.
    overshot: int | None = None
    # Its inputs that do not agree either, and whether its call is still to be vouched for.
    inputs: Iterable[Note] = ()
    is_open_call: bool = False


class Tally:
    """Counts the calls, and keeps the differences of one pass for the chart."""

    def __init__(self) -> None:
        self.calls = self.paired = self.bridged = self.beyond = self.unequal_in_a_row = 0
        # By step and phase, and then by module in the order in which they finished.
        self._passes: dict[tuple[int, str], dict[str, float]] = {}
        self._open: list[Note] = []

    def count(self, note: Note) -> None:
        self.calls += 1
        self.paired += note.agrees
        note.is_open_call = not note.agrees

    def leave_open(self, note: Note, inputs: Iterable[Note]) -> None:
        note.inputs = [each for each in inputs if not each.agrees]
        self._open.append(note)
        self.unequal_in_a_row += 1

    def vouch_for(self, inputs: Iterable[Note]) -> None:
        """A result that agrees vouches for the calls without a partner that led to it."""
        left, self.unequal_in_a_row = [*inputs], 0
        while left:
            note = left.pop()
            self.bridged += note.is_open_call
            left += note.inputs
            note.inputs, note.is_open_call = (), False

    def chart(self, scope: Scope, difference: float) -> None:
        step, phase, module = scope
        if module:
            layers = self._passes.setdefault((step, shown_phase(phase)), {})
            layers.pop(module, None)
            layers[module] = difference

    def typical(self, step: int, phase: str) -> float:
        return statistics.median(self._passes.get((step, phase), {"": 0.0}).values())

    def end_step(self, keep: tuple[int, str]) -> None:
        """Forget all but one pass, and the links that would make a chain as long as the run."""
        self._passes = {keep: self._passes[keep]} if keep in self._passes else {}
        for note in self._open:
            note.inputs = ()
        self._open = []

    def worst_pass(self, phase: str) -> tuple[int, str]:
        passes = {key: max(e.values()) for key, e in self._passes.items() if key[1] == phase}
        return max(passes, key=passes.__getitem__, default=(1, phase))

    def layers(self, key: tuple[int, str]) -> tuple[Layer, ...]:
        return tuple(Layer(name, finite(size)) for name, size in self._passes.get(key, {}).items())


def shown_phase(phase: str) -> str:
    return FORWARD if phase == EVALUATION else phase


def finite(size: float | None) -> float | None:
    """JSON has no infinity."""
    return size if size is not None and math.isfinite(size) else None

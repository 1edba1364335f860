"""Decide when a value without an equal means that the runs differ, and when to stop comparing.

Such a value is no finding yet, since other code may reach the same result by other steps. The runs
differ once it leaves its module, or is left unread, while the recorded module's result is missing.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Sequence
from dataclasses import replace
from typing import Any

from ..sites import BACKWARD
from . import reasons
from .allowance import margin, own_rounding
from .distances import Measured, recorded_sums
from .flow import Read
from .matching import MOST_FOR_CONTENTS
from .notes import Note, Origin, finite
from .outcome import CODE, DATA, DIFFERS, IDENTICAL, ROUNDING, Flip, Parting, Place
from .recorded_run import RecordedRun
from .trace import WEIGHT, Entry

_LACKS_A_RESULT = "the model's final result could not be compared"


class Verdict:
    def __init__(self, run: RecordedRun, on_parting: Callable[[Parting], None]) -> None:
        self._run, self._on_parting = run, on_parting
        # Where the bits first differ, and where rounding no longer explains the difference.
        self.first_bits: Parting | None = None
        self.parting: Parting | None = None
        self.stopped: str | None = None
        # What rules a pass out.
        self.shortfall: str | None = None
        # The choice to report, and the latest one that rounding has changed or may have changed.
        self.flip: Flip | None = None
        self.latest_flip: Flip | None = None
        # The values of this step that have no equal, and that no call has read so far.
        self._unread: dict[Note, None] = {}
        # By result of a recorded graph: this run's value that comes nearest.
        self._nearest: dict[int, Note] = {}
        # By value that no call has read: the slices that the program has cast or read out.
        self._parts: dict[Note, dict[int, Place]] = {}
        # The weights that have no equal, until the call that reads them has been paired.
        self.other_weights: list[Note] = []
        # The latest result of this step's forward pass, and the last step that has had gradients.
        self._final: Note | None = None
        self._step_with_gradients = 0

    @property
    def is_final(self) -> bool:
        return bool(self.parting or self.stopped)

    @property
    def name(self) -> str:
        return DIFFERS if self.parting else ROUNDING if self.first_bits or self.flip else IDENTICAL

    def where(self) -> Parting | None:
        tie = (
            Parting(self.flip.place, "The runs break an exact tie otherwise") if self.flip else None
        )
        return self.parting or self.first_bits or tie

    def differ(self, parting: Parting) -> None:
        if not self.is_final:
            self.parting, self.flip = parting, None
            self._on_parting(parting)

    def stop(self, why: str) -> None:
        if not self.is_final:
            self.stopped = why

    def give_up(self, why: str) -> None:
        """Stop, although the rest matters."""
        if not self.is_final:
            self.stopped = self.shortfall = why

    def confirm(self, note: Note, difference: float | None = None) -> None:
        """This value should have had an equal."""
        if note.origin is None or self.is_final:
            return
        parting = note.origin.parting
        # A token may leave torch as a number, and come back as data.
        if flip := note.origin.flip or (self.latest_flip if parting.cause == DATA else None):
            self.flip = flip
            self.stop("the runs go separate ways after that choice")
        elif parting.difference is None and (size := finite(difference)):
            self.differ(replace(parting, difference=size, explained=note.explained))
        else:
            self.differ(parting)

    def confirm_weights(self, but: Container[Note] = ()) -> None:
        if self.other_weights:
            for note in self.other_weights:
                if note not in but:
                    self.confirm(note)
            self.other_weights = [each for each in self.other_weights if each in but]

    def expect_a_reader(self, note: Note) -> None:
        """If nothing reads this value, then it is a result of the step, as the logits are."""
        self._unread[note] = None

    def note_part(self, note: Note, part: int, place: Place) -> None:
        if not note.is_read:
            self._parts.setdefault(note, {})[part] = place

    def offer_to_graphs(self, note: Note) -> None:
        for result, size in note.misses.items():
            if result not in self._nearest or size < self._nearest[result].misses[result]:
                self._nearest[result] = note

    def check_reads(self, reader: Entry, reads: Sequence[Read], *, in_batch: bool) -> None:
        """Judge the values that other modules pass to a call."""
        # Autograd's views and sums belong to no certain module. A call that reads a weight does.
        # Padding also turns rotary queries and keys, which only their product undoes.
        is_anchor = any(each.is_weight for each in reads)
        is_anchor |= reader.is_forward and not in_batch
        for read in reads:
            note = read.note
            note.is_read = True
            self._unread.pop(note, None)
            self._parts.pop(note, None)
            _, phase, module = note.scope
            if phase != reader.phase or module == reader.module:
                continue
            if note.agrees and note.partner is not None:
                self._run.delivered.add(note.partner)
                self._check_for_later_calls(note, note.partner)
            elif is_anchor and not note.is_in_graph and not self._agrees_as_read(read):
                self._confirm_if_missed(note)

    def _agrees_as_read(self, read: Read) -> bool:
        """Other code may leave a result in another layout, which the reader's view undoes."""
        note, measured = read.note, Measured(read.tensor, read.scale)
        for result in note.misses:
            distance = measured.in_any_order(self._run.values[result])
            if distance and distance.size <= min(note.explained, MOST_FOR_CONTENTS):
                note.agrees, note.origin = True, None
                note.partner, note.level = result, distance.size
                self._run.accept(result)
                return True
        return False

    def _check_for_later_calls(self, note: Note, partner: int) -> None:
        """The recorded module may have gone on, and changed the value that is final in this run."""
        run = self._run
        last = run.last_results.get(note.scope)
        if last is None or last in run.claimed or note.scope[1] == BACKWARD:
            return
        if run.is_export(partner) or (first := run.first_call_between(partner, last)) is None:
            return
        before, after = run.values[partner], run.values[last]
        if (before.shape, before.order) != (after.shape, after.order):
            return
        if before.sketch and after.sketch:
            sums = recorded_sums(before.sketch)
            size = math.dist(sums, recorded_sums(after.sketch)) / (math.hypot(*sums) or 1.0)
            expected = math.hypot(note.level, own_rounding(run.roundoffs[note.scope]))
            if (explained := expected * margin(len(sums))) < size < math.inf:
                parting = reasons.only_recorded(first)
                self.differ(replace(parting, difference=size, explained=explained))

    def _confirm_if_missed(self, note: Note) -> None:
        run = self._run
        misses = [
            size
            for result, size in note.misses.items()
            if result not in (run.delivered if result == note.overshot else run.claimed)
        ]
        if misses and note.from_model and min(misses) > note.explained:
            self.confirm(note, min(misses))

    def note_result(self, entry: Entry, note: Note, tensor: Any, *, in_batch: bool) -> None:
        """Any result of a forward pass may turn out to be the final one."""
        if not entry.is_forward:
            self.check_final_result(in_batch=in_batch)
            self._step_with_gradients = max(self._step_with_gradients, entry.step)
        elif note.from_model and entry.step > self._step_with_gradients:
            # What follows the model in a batch, such as its loss, may mix the inputs.
            is_result = tensor.is_floating_point() and (entry.module or not in_batch)
            self._final = note if is_result else self._final

    def check_final_result(self, *, in_batch: bool) -> None:
        """The last value that a step computes from its model must have an equal."""
        note, self._final = self._final, None
        if note is None:
            return
        run, theirs = self._run, self._run.final_result(note.scope[0])
        if theirs is None or self.is_final:
            return
        if in_batch:
            if not note.agrees and note.is_open_call:
                self.shortfall = _LACKS_A_RESULT
        elif note.origin and note.origin.flip:
            # A near tie at the edge of top-p changes the scores, and seldom the token.
            self.flip = self.flip or note.origin.flip
        elif not note.agrees:
            if note.explained < MOST_FOR_CONTENTS:
                self.confirm(note, min(note.misses.values(), default=None))
            if not self.is_final and note.origin is not None:
                self.shortfall = _LACKS_A_RESULT
        elif note.partner is not None and note.partner < theirs and theirs not in run.claimed:
            later = run.calls_between(note.partner, theirs)
            is_copy = run.values[theirs].sketch == run.values[note.partner].sketch
            if is_copy or not later or later[-1].compiled:
                return
            # If whole layers are missing, then this run may have ended before its time.
            if any(each.operation == WEIGHT for each in later):
                self.shortfall = _LACKS_A_RESULT
            else:
                self.differ(reasons.only_recorded(later[-1]))

    def check_results(self) -> None:
        """Judge what a step has left: its unread values, and the results of recorded graphs."""
        for note in self._unread:
            note.misses = note.results
            # Training goes on alike after a choice that only a metric, such as accuracy, counts.
            if self._run.trains and note.origin and note.origin.flip:
                self.flip = self.flip or note.origin.flip
            else:
                self._confirm_if_missed(note)
        for result, note in self._nearest.items():
            if result not in self._run.claimed and note.misses[result] > note.explained:
                if not note.origin or not note.origin.is_shown:
                    parting = reasons.in_recorded_graph(self._run.maker(result))
                    note.origin = Origin(0, note.scope, parting, is_shown=True)
                self.confirm(note, note.misses[result])
        for note, parts in self._parts.items():
            theirs = None if note.partner is None else self._run.parts.get(note.partner)
            if theirs and theirs.isdisjoint(parts):
                reason = "The runs compute the same tensor, and take other slices of it"
                self.differ(Parting([*parts.values()][-1], reason, CODE))
        self._unread, self._nearest, self._parts = {}, {}, {}

"""Compare each of the program's values with the recorded run's.

A value that agrees with a recorded one takes on the difference that was measured. One that does not
takes on the difference that rounding would have given it, and carries its origin along.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ..calls import Call
from ..observer import Context, device_name, format_name
from ..report import Report
from ..sites import BACKWARD, FORWARD, OPTIMISER, Site
from ..tensors import whole_of
from . import reasons, summary, updates
from .coverage import Coverage
from .distances import ENOUGH_SAMPLES, Batches, Measured
from .flow import Flow, Read
from .locks import is_hard_to_guess
from .matching import Match, Pairing
from .notes import Note, Tally
from .opening import Opening
from .origins import Origins
from .outcome import RESULT, Parting
from .recorded_run import RecordedRun, scope_of
from .sketches import memory_order
from .threads import Threads
from .trace import (
    COMPLETE,
    EVALUATION,
    HAS_NO_KEY,
    LOCKED_BY_MODEL,
    WEIGHT,
    Entry,
    Trace,
    TraceError,
    read_trace,
    trace_of_process,
)
from .verdict import Verdict

# Once training has moved the runs this far apart, a change could no longer be told from rounding.
_DRIFTED = 0.1
# After this many values in a row without an equal, the rest of the run is left out.
_MOST_UNEQUAL, _MOST_UNEQUAL_AT_A_CUT = 1 << 16, 1 << 9


class Comparer(Flow[Note]):
    def __init__(self, context: Context, path: str) -> None:
        super().__init__(context, path)
        self._tally, self._batches, self._progress = Tally(), Batches(), summary.Progress()
        # The largest difference that rounding has explained in a forward pass.
        self._highest = 0.0
        self._threads = Threads()
        # Why the trace cannot be read. That matters only if this process computes enough for one.
        self._unreadable = ""

    def begin(self, process: str) -> None:
        self.path = trace_of_process(self.path, process)
        try:
            self._opening = Opening(read_trace(self.path), self.context.names)
        except TraceError as cause:
            self._unreadable = str(cause)
        self._compare_with(Trace([], COMPLETE))

    def use_key(self, kind: int, tensors: Sequence[Any], call: Call) -> bool:
        if self._unreadable and any(map(is_hard_to_guess, tensors)):
            self.error, self.is_following = self._unreadable, False
        if self._unreadable or self.locked_by:
            return False
        try:
            trace = self._opening.attempt(kind, tensors, call, evaluates=self.phase == EVALUATION)
        except TraceError as cause:
            self.error, self.is_following, trace = str(cause), False, None
        if trace:
            self._compare_with(trace)
            self._progress.step = self._run.step_of(call.site.step, has_updated=False)
            # Without a model, the calls so far may have been all that the program is about.
            self._tally.calls = 0 if kind == LOCKED_BY_MODEL else self.calls_before
        elif kind == LOCKED_BY_MODEL and self._opening.mismatch:
            self._stay_locked()
        return bool(trace)

    def _stay_locked(self) -> None:
        self.is_following = False
        if self._unreadable:
            self.error = HAS_NO_KEY if self.calls_before else ""
        elif self._opening.mismatch:
            self._verdict.differ(self._opening.mismatch)

    def entry_at(self, site: Site, module: str, operation: str, **fields: Any) -> Entry:
        entry = super().entry_at(site, module, operation, **fields)
        return self._run.aligned(entry, has_updated=self._progress.has_updated)

    def _compare_with(self, trace: Trace) -> None:
        self._run = RecordedRun(trace)
        self._coverage = Coverage(self._run)
        self._verdict = Verdict(self._run, self._on_parting)
        self._origins = Origins(self._verdict, self.context.names)
        self._updates = updates.Updates(self._verdict, self.context.names)

    def _on_parting(self, parting: Parting) -> None:
        place = parting.place
        scope = place.step, place.phase, place.module or place.operation
        self._tally.chart(scope, parting.difference or math.inf)
        self.context.notify()

    def observe(self, call: Call) -> None:
        self._threads.note(call.site)
        if not (self.has_begun() and self.is_following):
            return
        self._progress.has_updated |= call.site.phase == OPTIMISER
        step = self._run.step_of(call.site.step, has_updated=self._progress.has_updated)
        if step > self._progress.step:
            self.end_update()
            self._end_step()
            self._progress.step = step if self.is_following else self._progress.step
        parting = self._verdict.parting
        if not self.locked_by and self._progress.has_updated:
            self._stay_locked()
        elif parting and (parting.place.phase == BACKWARD) == (call.site.node is None):
            self.is_following = False  # the chart's pass is over
        elif self.locked_by and self._is_past_the_trace():
            self._tally.beyond += self.is_following
            self._coverage.note_call(call, is_past_the_trace=True)
        else:
            self._coverage.note_call(call, is_past_the_trace=False)
            super().observe(call)
            self._verdict.confirm_weights()
            self.is_following &= not self._verdict.stopped

    def _is_past_the_trace(self) -> bool:
        """A trace may also end within a step. From there on, no value finds an equal."""
        run = self._run
        is_cut = run.ending != COMPLETE and self._progress.step == run.last_step
        most = _MOST_UNEQUAL_AT_A_CUT if is_cut else _MOST_UNEQUAL
        return self._progress.step > run.last_step or self._tally.unequal_in_a_row > most

    def source(self, entry: Entry, tensor: Any, site: Site, earlier: Note | None) -> Note:
        if not entry.name and self._coverage.is_extra(entry):
            return Note(scope_of(entry))
        is_weight, measured = entry.operation == WEIGHT, Measured(tensor, entry.scale)
        pairing = Pairing(self._run, entry, (), None if is_weight else self._batches)
        # Data may have been computed from earlier results, by another rank or outside torch.
        level = max(earlier.level if earlier else 0.0, 0.0 if is_weight else self._highest)
        match = self._match(pairing, measured, 0, level)
        note = self._note(pairing, match, 0, [earlier] if earlier else [])
        note.from_model = bool(earlier and earlier.from_model)
        if is_weight:
            updates.keep_sums(note, measured, self._run)
        elif entry.module and note.partner is not None:
            self._coverage.note_input(measured.shape, self._run.values[note.partner].shape)
        place = reasons.place_of(entry, site, self.reader)
        if not match.agrees:
            note.origin = self._origins.of_source(
                pairing, match, tensor=tensor, at=place, earlier=earlier
            )
            if is_weight and match.to_partner:
                self._verdict.other_weights.append(note)
        elif formats := self._first_bits(note, tensor):
            reason = reasons.first_bits_of_source(is_weight, formats)
            self._verdict.first_bits = Parting(place, reason, difference=match.size)
        return note

    def computed(
        self, entry: Entry, call: Call, reads: Sequence[Read], outputs: Sequence[Any]
    ) -> Sequence[Note]:
        if self._coverage.is_extra(entry):
            self._coverage.extra_calls += 1
            return [Note(scope_of(entry)) for _ in outputs]
        self._verdict.check_reads(entry, reads, in_batch=self._coverage.in_batch)
        if entry.phase == BACKWARD and self._coverage.in_batch:
            self._check_step()
            self._verdict.give_up(
                "the runs train on batches of other sizes, whose gradients cannot be compared"
            )
        batches = self._batches if self._coverage.in_batch or not entry.module else None
        pairing = Pairing(self._run, entry, reads, batches)
        self._origins.blame_arguments(pairing, call)
        # A weight that the call has written over is judged as the call's result.
        if self._verdict.other_weights:
            written = {id(each) for each in outputs}
            self._verdict.confirm_weights(but={e.note for e in reads if id(e.tensor) in written})
        notes = [self._compare(pairing, call, each, at) for at, each in enumerate(outputs)]
        if self._verdict.other_weights and all(each.agrees for each in notes):
            self._verdict.other_weights.clear()
        self._count(entry, notes[0])
        self._verdict.note_result(entry, notes[0], outputs[0], in_batch=self._coverage.in_batch)
        if not outputs[0].is_cpu:
            self._progress.device = device_name(outputs[0].device)
        return notes

    def part_written(self, note: Note, rest: Note) -> None:
        note.from_model |= rest.from_model

    def part_taken(self, entry: Entry, note: Note, tensor: Any, site: Site) -> None:
        if note.agrees and note.partner is not None and not self._coverage.in_batch:
            value, whole = self._run.values[note.partner], whole_of(tensor)
            if (math.prod(value.shape), tuple(value.order)) == (whole.numel(), memory_order(whole)):
                self._verdict.note_part(note, entry.views, reasons.place_of(entry, site, "slice"))

    def _check_step(self) -> None:
        self._verdict.check_results()
        self._verdict.check_final_result(in_batch=self._coverage.in_batch)

    def _compare(self, pairing: Pairing, call: Call, tensor: Any, at: int) -> Note:
        measured, reads = Measured(tensor, pairing.entry.scale), pairing.reads
        level, inputs = 0.0, []
        for each in reads:
            level = max(level, each.note.level, self._highest * each.is_pieced)
            inputs.append(each.note)
        match = self._match(pairing, measured, at, level, call)
        note = self._note(pairing, match, at, inputs)
        if match.agrees:
            if not at and not measured.is_discrete:
                self._tally.chart(pairing.scope, match.size)
            if note.from_model and (formats := self._first_bits(note, tensor)):
                place = reasons.place_of(pairing.entry, call.site)
                reason = reasons.first_bits(pairing, formats)
                self._verdict.first_bits = Parting(place, reason, difference=match.size)
        elif self._has_overflowed_by_scale(pairing, match):
            self._verdict.give_up("the runs have other loss scales, and only one of them overflows")
        elif not self._verdict.is_final:
            is_resized = pairing.is_resized(measured, at)
            note.origin = self._origins.of_result(
                pairing,
                match,
                call=call,
                tensor=measured,
                in_batch=self._coverage.in_batch,
                is_resized=is_resized,
            )
            if note.from_model and _is_another_result(note, match):
                self._verdict.confirm(note)
            elif pairing.is_in_graph:
                self._verdict.offer_to_graphs(note)
            elif at and note.origin and note.origin.flip:
                pass  # top-k sampling drops these indices, so they part the runs only once read
            # A cache keeps each position's place in the batch, and a loss mixes all the inputs.
            elif not self._coverage.in_batch or (is_resized and "." not in pairing.entry.module):
                self._verdict.expect_a_reader(note)
        return note

    def _match(
        self, pairing: Pairing, tensor: Measured, at: int, level: float, call: Call | None = None
    ) -> Match:
        # A gradient follows its forward pass's choices, such as a pooling's, however they fell.
        follows_flip = pairing.entry.phase == BACKWARD and pairing.reads_a_flip()
        # A norm also returns each row's mean, in which the terms cancel.
        is_statistic = at > 0 and pairing.entry.is_forward and _is_smaller(tensor, call)
        if tensor.is_discrete or is_statistic or (follows_flip and pairing.is_twin):
            return pairing.as_measured(tensor, at)
        # After the runs have parted, the rest of the step is measured only for the chart.
        if self._verdict.parting:
            is_sure = pairing.is_twin or any(each.is_weight for each in pairing.reads)
            return pairing.as_measured(tensor, at) if is_sure else pairing.match(tensor, at, 1.0)
        return pairing.match(tensor, at, level, call)

    def _note(self, pairing: Pairing, match: Match, at: int, inputs: Sequence[Note]) -> Note:
        entry, distance = pairing.entry, match.distance
        note = Note(pairing.scope, min(match.expected, 1.0), agrees=match.agrees)
        is_in_model = bool(entry.module) or not self._run.has_modules
        note.from_model = is_in_model or any(each.from_model for each in inputs)
        if not match.agrees or match.value is None or distance is None:
            note.explained, note.misses = match.explained, match.misses
            note.results = pairing.results_if_unread(match, at)
            note.overshot, note.is_in_graph = pairing.overshot(), pairing.is_in_graph
            if pairing.is_twin and pairing.partner is not None:
                note.partner = pairing.value_at(at)
                self._run.pass_over(pairing.partner)
            self._tally.leave_open(note, inputs)
            return note
        self._run.claim(match.value, entry)
        self._tally.vouch_for(inputs)
        note.partner, note.identical = match.value, distance.identical
        if distance.identical or distance.samples >= ENOUGH_SAMPLES:
            note.level = distance.size
            if entry.is_forward and entry.module and pairing.reads:
                self._highest = max(self._highest, min(distance.size, _DRIFTED))
        note.level = max(note.level, distance.size)
        return note

    def _first_bits(self, note: Note, tensor: Any) -> tuple[str, str] | None:
        """For the first value that is not identical, return its type in each run."""
        verdict = self._verdict
        if note.identical or note.partner is None or verdict.first_bits or verdict.parting:
            return None
        return format_name(tensor.dtype), self._run.values[note.partner].format

    def _has_overflowed_by_scale(self, pairing: Pairing, match: Match) -> bool:
        """A GradScaler then skips the step, which the other run takes."""
        entry, distance = pairing.entry, match.to_partner
        is_other_scale = entry.phase == BACKWARD and entry.scale != self._run.scales.get(
            entry.step, 1
        )
        return is_other_scale and distance is not None and distance.size == math.inf

    def _count(self, entry: Entry, note: Note) -> None:
        if self._verdict.is_final or not note.from_model:
            return
        if note.agrees or entry.step < self._run.last_step or self._run.ending == COMPLETE:
            self._tally.count(note)
        else:
            self._tally.beyond += 1

    def updated(
        self, entry: Entry, weights: Sequence[Any], site: Site, earlier: Sequence[Note | None]
    ) -> Sequence[Note]:
        pairing, self._progress.has_trained = Pairing(self._run, entry, (), None), True
        self._updates.note_gradients(self._tally.typical(entry.step, BACKWARD))
        notes, compared = [], []
        for at, (weight, before) in enumerate(zip(map(Measured, weights), earlier)):
            match = pairing.as_measured(weight, at)
            notes.append(note := self._note(pairing, match, at, ()))
            updates.keep_sums(note, weight, self._run)
            if match.distance and before and before.sums is not None:
                compared.append(updates.Updated(weight, match, before, note))
        if compared:
            self._count(entry, notes[0])
        if compared and not all(each.identical for each in notes):
            recorded = self._run.settings[pairing.partner]
            self._updates.judge(
                self._updates.moves(compared, pairing),
                reasons.place_of(entry, site, f"{type(site.optimiser()).__name__}.step"),
                updates.other_settings(self.settings, recorded, level=self._highest),
            )
        return notes

    def _end_step(self) -> None:
        self._check_step()
        if (
            self._progress.has_trained
            and self._tally.typical(self._progress.step, FORWARD) > _DRIFTED
        ):
            self._verdict.stop(
                "training has magnified the rounding, so that the runs are far apart"
            )
        self.is_following = not self._verdict.is_final
        self._tally.end_step(keep=summary.charted_pass(self._verdict, self._tally))

    def ended(self) -> None:
        if self._progress.step and self.is_following:
            self.end_update()
            self._check_step()
            if not self.locked_by:
                self._stay_locked()

    def report(self) -> Report:
        if self.error or self._unreadable or not self._progress.step:
            return Report(trace_errors={self.path: self.error} if self.error else {})
        if self._threads.have_overlapped and self._verdict.is_final:
            self._verdict.parting = self._verdict.stopped = None
            self._verdict.give_up("threads run modules at the same time, in no fixed order")
        parts = self._run, self._progress, self._verdict, self._coverage, self._tally
        outcome = summary.Summary(*parts).outcome(
            trace=self.path,
            recorded_torch=self._opening.header.torch,
            why_locked=None if self.locked_by else self._opening.why_locked,
            calls_before=self.calls_before,
        )
        return Report(comparisons=(outcome,))


def _is_smaller(tensor: Measured, call: Call | None) -> bool:
    """Whether it is smaller than the call's first result. A graph's results are all its own."""
    if call is None or call.operation.is_graph or call.operation.on_lists or not call.outputs:
        return False
    return bool(tensor.tensor.numel() < call.outputs[0].numel())


def _is_another_result(note: Note, match: Match) -> bool:
    """An infinity may be harmless, as in GELU's `tanh`, and a few sums may be off by chance.

    Those count only once they leave their module.
    """
    distance = match.to_partner
    if not note.origin or note.origin.parting.cause != RESULT or not distance:
        return False
    is_clear = distance.size > reasons.BEYOND_DOUBT * match.explained
    return math.isfinite(distance.size) and (is_clear or distance.samples >= ENOUGH_SAMPLES)

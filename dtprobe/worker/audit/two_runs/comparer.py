"""Compare each of the program's values with the recorded run's.

A value that agrees with a recorded one takes on the difference that was measured. One that does not
takes on the difference that rounding would have given it, and carries its origin along.
"""

from __future__ import annotations

import math
from collections.abc import Container, Sequence
from typing import Any

from ..calls import Call
from ..observer import Context, device_name, format_name
from ..ranks import current_rank
from ..report import Report
from ..sites import BACKWARD, FORWARD, OPTIMISER, Site
from . import reasons, updates
from .coverage import Coverage
from .distances import Batches, Measured
from .entries import whole_of
from .flow import Flow, Read
from .locks import is_hard_to_guess
from .matching import Match, Pairing
from .notes import Note, Tally, finite
from .opening import Opening
from .origins import Origins
from .outcome import RESULT, UPDATE, Outcome, Parting, Place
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
# Fewer independent sums may be near each other by chance, so then the expected difference stands.
_ENOUGH_SAMPLES = 12
# After this many values in a row without an equal, the rest of the run is left out.
_MOST_UNEQUAL, _MOST_UNEQUAL_AT_A_CUT = 1 << 16, 1 << 9


class Comparer(Flow[Note]):
    def __init__(self, context: Context, path: str) -> None:
        super().__init__(context, path)
        self._tally, self._batches, self._device = Tally(), Batches(), "cpu"
        self._step = 0
        # Whether an optimiser has begun a step, and whether one has been compared.
        self._has_updated = self._has_trained = False
        # The largest difference that rounding has explained in a forward pass, and in gradients.
        self._highest = self._highest_gradient = 0.0
        # The latest result of this step's forward pass, and the last step that has had gradients.
        self._final: Note | None = None
        self._step_with_gradients = 0
        self._threads = Threads()
        # The weights that have no equal, until the call that reads them has been paired.
        self._other_weights: list[Note] = []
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
            self._step = self._run.step_of(call.site.step, has_updated=False)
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
        return self._run.aligned(entry, has_updated=self._has_updated)

    def _compare_with(self, trace: Trace) -> None:
        self._run = RecordedRun(trace)
        self._coverage = Coverage(self._run)
        self._verdict = Verdict(self._run, self._on_parting)
        self._origins = Origins(self._verdict, self.context.names)

    def _on_parting(self, parting: Parting) -> None:
        place = parting.place
        scope = place.step, place.phase, place.module or place.operation
        self._tally.chart(scope, parting.difference or math.inf)
        self.context.notify()

    def observe(self, call: Call) -> None:
        self._threads.note(call.site)
        if not (self.has_begun() and self.is_following):
            return
        self._has_updated |= call.site.phase == OPTIMISER
        step = self._run.step_of(call.site.step, has_updated=self._has_updated)
        if step > self._step:
            self.end_update()
            self._end_step()
            self._step = step if self.is_following else self._step
        parting = self._verdict.parting
        if not self.locked_by and self._has_updated:
            self._stay_locked()
        elif parting and (parting.place.phase == BACKWARD) == (call.site.node is None):
            self.is_following = False  # the chart's pass is over
        elif self.locked_by and self._is_past_the_trace():
            self._tally.beyond += self.is_following
            self._coverage.note_call(call, is_past_the_trace=True)
        else:
            self._coverage.note_call(call, is_past_the_trace=False)
            super().observe(call)
            self._confirm_weights()
            self.is_following &= not self._verdict.stopped

    def _is_past_the_trace(self) -> bool:
        """A trace may also end within a step. From there on, no value finds an equal."""
        run = self._run
        is_cut = run.ending != COMPLETE and self._step == run.last_step
        most = _MOST_UNEQUAL_AT_A_CUT if is_cut else _MOST_UNEQUAL
        return self._step > run.last_step or self._tally.unequal_in_a_row > most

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
                self._other_weights.append(note)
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
        written = {id(each) for each in outputs}
        self._confirm_weights(but={each.note for each in reads if id(each.tensor) in written})
        notes = [self._compare(pairing, call, each, at) for at, each in enumerate(outputs)]
        if all(each.agrees for each in notes):
            self._other_weights.clear()
        self._count(entry, notes[0])
        self._note_final_result(entry, notes[0], outputs[0])
        if not outputs[0].is_cpu:
            self._device = device_name(outputs[0].device)
        return notes

    def _confirm_weights(self, but: Container[Note] = ()) -> None:
        for note in self._other_weights:
            if note not in but:
                self._verdict.confirm(note)
        self._other_weights = [each for each in self._other_weights if each in but]

    def part_written(self, note: Note, rest: Note) -> None:
        note.from_model |= rest.from_model

    def part_taken(self, entry: Entry, note: Note, tensor: Any, site: Site) -> None:
        if note.agrees and note.partner is not None and not self._coverage.in_batch:
            value, whole = self._run.values[note.partner], whole_of(tensor)
            if (math.prod(value.shape), tuple(value.order)) == (whole.numel(), memory_order(whole)):
                self._verdict.note_part(note, entry.views, reasons.place_of(entry, site, "slice"))

    def _note_final_result(self, entry: Entry, note: Note, tensor: Any) -> None:
        if not entry.is_forward:
            self._check_final_result()
            self._step_with_gradients = max(self._step_with_gradients, entry.step)
        elif note.from_model and entry.step > self._step_with_gradients:
            # What follows the model in a batch, such as its loss, may mix the inputs.
            is_result = tensor.is_floating_point() and (entry.module or not self._coverage.in_batch)
            self._final = note if is_result else self._final

    def _check_final_result(self) -> None:
        final, self._final = self._final, None
        if final:
            self._verdict.check_final_result(final, in_batch=self._coverage.in_batch)

    def _check_step(self) -> None:
        self._verdict.check_results()
        self._check_final_result()

    def _compare(self, pairing: Pairing, call: Call, tensor: Any, at: int) -> Note:
        measured, reads = Measured(tensor, pairing.entry.scale), pairing.reads
        levels = (max(each.note.level, self._highest * each.is_pieced) for each in reads)
        match = self._match(pairing, measured, at, max(levels, default=0.0), call)
        note = self._note(pairing, match, at, [each.note for each in reads])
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
        origins = (each.note.origin for each in pairing.reads)
        follows_flip = pairing.entry.phase == BACKWARD and any(e and e.flip for e in origins)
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
        if distance.identical or distance.samples >= _ENOUGH_SAMPLES:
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
        pairing, self._has_trained = Pairing(self._run, entry, (), None), True
        gradients = self._tally.typical(entry.step, BACKWARD)
        self._highest_gradient = max(self._highest_gradient, gradients)
        notes, moves = [], []
        for at, (weight, before) in enumerate(zip(weights, earlier)):
            measured = Measured(weight)
            match = pairing.as_measured(measured, at)
            notes.append(note := self._note(pairing, match, at, ()))
            updates.keep_sums(note, measured, self._run)
            if match.distance and before and before.sums is not None:
                move = updates.move_of(
                    measured, pairing, before=before, after=note, gradients=self._highest_gradient
                )
                if match.distance.samples < _ENOUGH_SAMPLES and not match.distance.identical:
                    note.level = max(note.level, move.size)
                moves.append(move)
        if moves:
            self._count(entry, notes[0])
            place = reasons.place_of(entry, site, f"{type(site.optimiser()).__name__}.step")
            if not all(each.identical for each in notes):
                self._judge_update(pairing, moves, place)
        return notes

    def _judge_update(self, pairing: Pairing, moves: Sequence[updates.Move], place: Place) -> None:
        verdict, recorded = self._verdict, self._run.settings[pairing.partner]
        other_settings = updates.other_settings(self.settings, recorded, level=self._highest)
        move, name = updates.typical(moves), None
        if not (move.is_off or verdict.first_bits) and (worst := updates.worst_matrix(moves)):
            move, name = worst, self.context.names.of_known_weight(worst.weight) or None
        if move.is_off:
            subject = f"{name} moves" if name else "The weights move"
            reason = other_settings or f"{subject} otherwise, although the backward passes agree"
            sizes = finite(move.difference), finite(move.explained)
            verdict.differ(Parting(place, reason, UPDATE, *sizes, weight=name))
        elif other_settings:
            verdict.differ(Parting(place, other_settings, UPDATE))
        elif not verdict.first_bits:
            reason = "The same gradients give other bits in the weights"
            verdict.first_bits = Parting(place, reason, difference=move.difference)

    def _end_step(self) -> None:
        self._check_step()
        if self._has_trained and self._tally.typical(self._step, FORWARD) > _DRIFTED:
            self._verdict.stop(
                "training has magnified the rounding, so that the runs are far apart"
            )
        self.is_following = not self._verdict.is_final
        self._tally.end_step(keep=self._charted_pass())

    def _charted_pass(self) -> tuple[int, str]:
        parting = self._verdict.parting
        if parting and parting.place.phase in (FORWARD, BACKWARD):
            return parting.place.step, parting.place.phase
        return self._tally.worst_pass(FORWARD)

    def ended(self) -> None:
        if self._step and self.is_following:
            self.end_update()
            self._check_step()
            if not self.locked_by:
                self._stay_locked()

    def _shortfall(self) -> str | None:
        """Say why too little of either run was compared for a pass."""
        run, verdict = self._run, self._verdict
        if not self.locked_by:
            return self._opening.why_locked
        if verdict.shortfall or verdict.parting:
            return verdict.shortfall
        if verdict.stopped and verdict.flip and run.trains and not self._has_trained:
            place = verdict.flip.place
            where = f"`{place.operation}`" + (f" in {place.module}" if place.module else "")
            return f"rounding flips a choice of {where}, which parts the runs before any update"
        if self._coverage.extra_calls and not self._tally.calls:
            return "the recorded run trains, and this run computes no gradients"
        missing = None if verdict.stopped else self._coverage.shortfall(self._step)
        if missing and run.trains and not self._has_updated:
            return "the recorded run updates its weights, and this run never calls its optimiser"
        return missing

    def report(self) -> Report:
        if self.error or self._unreadable or not self._step:
            return Report(trace_errors={self.path: self.error} if self.error else {})
        run, tally, verdict, rank = self._run, self._tally, self._verdict, current_rank()
        if self._threads.have_overlapped and verdict.is_final:
            verdict.parting = verdict.stopped = None
            verdict.give_up("threads run modules at the same time, in no fixed order")
        step, phase = self._charted_pass()
        outcome = Outcome(
            trace=self.path,
            rank=rank.number if rank else None,
            device=self._device,
            recorded_torch=self._opening.header.torch,
            verdict=verdict.name,
            parting=verdict.where(),
            flip=verdict.flip,
            stopped=verdict.stopped,
            shortfall=self._shortfall(),
            calls=tally.calls,
            paired=tally.paired,
            bridged=tally.bridged,
            recorded_calls=run.model_calls,
            recorded_calls_reached=run.model_calls_reached,
            steps=min(self._step, run.last_step),
            recorded_steps=run.last_step,
            ending=run.ending,
            calls_before=self.calls_before,
            calls_in_one_run=self._coverage.calls_in_one_run(self._step),
            calls_beyond=tally.beyond,
            layers=tally.layers((step, phase)),
            layers_step=step,
            layers_phase=phase,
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
    return math.isfinite(distance.size) and (is_clear or distance.samples >= _ENOUGH_SAMPLES)

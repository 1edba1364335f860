"""Compare each of the program's values with the recorded run's, and find where they part.

A value that agrees with a recorded one takes on the difference that was measured. One that does not
is no finding yet, since other code may reach the same result by other steps. It carries its origin
along, and the runs differ once it leaves its module, or ends the step, without an equal.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ..calls import Call
from ..observer import Context, device_name, format_name
from ..ranks import current_rank
from ..report import Report
from ..sites import BACKWARD, FORWARD, Site
from ..tensors import storage_of
from . import reasons
from .allowance import margin, own_rounding
from .choices import describe_flip
from .distances import Batches, Measured, distance_of, recorded_sums, relative
from .flow import Flow, Read
from .matching import Match, Pairing
from .notes import Note, Origin, Tally, finite
from .outcome import (
    DATA,
    DIFFERS,
    IDENTICAL,
    RESULT,
    ROUNDING,
    UPDATE,
    WEIGHTS,
    Flip,
    Outcome,
    Parting,
)
from .recorded_run import RecordedRun
from .trace import COMPLETE, WEIGHT, Entry, TraceError, read_trace, trace_of_process

# Once training has moved the runs this far apart, a change could no longer be told from rounding.
_DRIFTED = 0.1


class Comparer(Flow[Note]):
    def __init__(self, context: Context, path: str) -> None:
        super().__init__(context, path)
        self._device = "cpu"
        self._run: RecordedRun = None  # type: ignore[assignment]
        self._tally, self._batches, self._order = Tally(), Batches(), itertools.count()
        self._step, self._has_trained, self._in_batch = 0, False, False
        # The largest difference that rounding has explained in a forward pass, and in a gradient.
        self._highest = self._highest_gradient = 0.0
        # The values of this step that have no equal, and that no call has read so far.
        self._unread: dict[Note, None] = {}
        # By result of a recorded graph: this run's value that comes nearest.
        self._nearest: dict[int, Note] = {}
        self._first_bits: Parting | None = None
        self._parting: Parting | None = None
        self._flip: Flip | None = None
        # The latest choice that rounding has changed, or may have.
        self._open_flip: Flip | None = None
        self._stopped: str | None = None

    def begin(self, process: str) -> None:
        self.path = trace_of_process(self.path, process)
        try:
            self._run = RecordedRun(read_trace(self.path))
        except TraceError as cause:
            self.error, self.is_following = str(cause), False

    def observe(self, call: Call) -> None:
        if not self.has_begun():
            return
        if self.is_following and call.site.step > self._step:
            self.end_update()
            self._end_step()
            self._step = call.site.step
        if self.is_following and self._step > self._run.last_step:
            self._tally.beyond += 1
        else:
            super().observe(call)

    def source(self, entry: Entry, tensor: Any, site: Site, earlier: Note | None) -> Note:
        is_weight, measured = entry.operation == WEIGHT, Measured(tensor)
        pairing = Pairing(self._run, entry, (), None if is_weight else self._batches)
        own = pairing.value_at(0)
        # Data may have been computed from earlier results, by another rank or outside torch.
        level = max(earlier.level if earlier else 0.0, 0.0 if is_weight else self._highest)
        match = self._match(pairing, measured, 0, level)
        note = self._note(pairing, match, [earlier] if earlier else [])
        if own is not None and not is_weight and entry.module and not match.agrees:
            self._in_batch |= _is_resized(measured.shape, self._run.values[own].shape)
        elif match.agrees and match.value is not None and not is_weight and entry.module:
            self._in_batch |= _is_resized(measured.shape, self._run.values[match.value].shape)
        if is_weight:
            note.sums = measured.sketch(()).sums if not measured.is_discrete else None
        if not match.agrees:
            note.origin = self._origin_of_source(pairing, match, tensor, site, earlier)
            if is_weight and note.origin:
                self._confirm(note)
        elif not note.identical and not self._first_bits and match.value is not None:
            theirs, ours = self._run.values[match.value].format, format_name(tensor.dtype)
            noun = "weights" if is_weight else "inputs"
            reason = f"Its {noun} are {ours} in this run, and {theirs} in the recorded one"
            reason = reason if ours != theirs else f"Its {noun} differ in their last bits"
            place = reasons.place_of(entry, site, self.reader)
            self._first_bits = Parting(place, reason, difference=match.distance.size)
        return note

    def _origin_of_source(
        self, pairing: Pairing, match: Match, tensor: Any, site: Site, earlier: Note | None
    ) -> Origin | None:
        if not match.to_partner:
            return earlier and earlier.origin
        is_weight = pairing.entry.operation == WEIGHT
        made = earlier and earlier.origin
        if made and (earlier.from_model or not is_weight) and made.is_shown:  # type: ignore[union-attr]
            return made
        module, storage = site.module and site.module(), storage_of(tensor)
        buffers = module._buffers.values() if module is not None else ()
        name = None
        cause, reason = DATA, "It is given other data"
        if is_weight or any(each is not None and storage_of(each) is storage for each in buffers):
            name = self.context.names.of_weight([storage])
            cause, reason = WEIGHTS, f"{name or 'A weight'} has other values"
            if made and made.parting.cause == reasons.RANDOM:
                reason += ", which were drawn at random"
        elif self._first_bits:
            reason += ". If that was computed outside torch, rounding may have changed it"
        size = finite(match.to_partner.size)
        place = reasons.place_of(pairing.entry, site, self.reader)
        parting = Parting(place, reason, cause, size, size and match.explained, name)
        return Origin(next(self._order), pairing.scope, parting, is_shown=True)

    def computed(
        self, entry: Entry, call: Call, reads: Sequence[Read], outputs: Sequence[Any]
    ) -> Sequence[Note]:
        for read in reads:
            self._unread.pop(read.note, None)
            self._check_crossing(read.note, entry, reads)
        self._stop_if_incomparable(entry)
        batches = self._batches if self._in_batch or not entry.module else None
        pairing, inputs = Pairing(self._run, entry, reads, batches), [e.note for e in reads]
        level = max((max(e.note.level, self._highest * e.is_pieced) for e in reads), default=0.0)
        notes = []
        for at, tensor in enumerate(outputs):
            measured = Measured(tensor)
            match = self._match(pairing, measured, at, level, call)
            notes.append(note := self._note(pairing, match, inputs))
            if not match.agrees:
                self._follow_up(note, pairing, call, match, measured, at)
            elif not note.identical and not self._first_bits and note.from_model:
                formats = format_name(tensor.dtype), self._run.values[match.value].format
                reason = reasons.first_bits(pairing, call, formats)
                place = reasons.place_of(entry, call.site)
                self._first_bits = Parting(place, reason, difference=match.distance.size)
            shown = match.distance if match.agrees else pairing.is_twin and match.to_partner
            size = shown.size if shown else min(match.misses.values(), default=None)
            if size is not None and not at and not measured.is_discrete:
                if match.agrees or not pairing.is_in_graph:
                    self._tally.chart(pairing.scope, size)
        self._count(entry, notes)
        if not outputs[0].is_cpu:
            self._device = device_name(outputs[0].device)
        return notes

    def _match(
        self, pairing: Pairing, tensor: Measured, at: int, level: float, call: Call | None = None
    ) -> Match:
        own = pairing.value_at(at)
        # After the runs have parted, the rest of the step is measured only for the chart. A gradient
        # follows the choices of its forward pass, such as a pooling's, whatever rounding made them.
        follows_flip = pairing.entry.phase == BACKWARD and any(map(_has_flipped, pairing.reads))
        if tensor.is_discrete or self._parting or (follows_flip and pairing.is_twin):
            distance = pairing.distance(tensor, own, 0.0)
            agrees = bool(distance and math.isfinite(distance.size))
            size = distance.size if distance and agrees else 0.0
            return Match(own, distance, size, size, agrees, distance, {})
        return pairing.match(tensor, at, level, call)

    def _note(self, pairing: Pairing, match: Match, inputs: Sequence[Note]) -> Note:
        entry, distance = pairing.entry, match.distance
        note = Note(pairing.scope, min(match.expected, 1.0), agrees=match.agrees)
        is_source = entry.operation.startswith("<")
        note.from_model = any(each.from_model for each in inputs) or (
            not is_source and (bool(entry.module) or not self._run.has_modules)
        )
        if not match.agrees or match.value is None or distance is None:
            note.explained, note.misses = match.explained, match.misses
            note.overshot = pairing.overshot()
            if pairing.is_twin and pairing.partner is not None:
                note.partner = pairing.value_at(0)
                self._run.pass_over(pairing.partner)
            self._tally.leave_open(note, inputs)
            return note
        self._run.claim(match.value, entry)
        self._tally.vouch_for(inputs)
        note.partner, note.identical = match.value, distance.identical
        # A few sums may be near each other by chance, so then the expected difference stands.
        is_unsure = distance.samples < 12 and not distance.identical
        note.level = max(distance.size, note.level if is_unsure else 0.0)
        if not is_unsure and entry.phase == FORWARD and entry.module and not is_source:
            self._highest = max(self._highest, min(distance.size, _DRIFTED))
        return note

    def _follow_up(
        self, note: Note, pairing: Pairing, call: Call, match: Match, tensor: Measured, at: int
    ) -> None:
        """Give a value that has no equal its origin."""
        if note.partner is not None:
            note.partner = pairing.value_at(at)
        if self._parting:
            return
        origins = [each.note.origin for each in pairing.reads if each.note.origin]
        shown = [each for each in origins if each.is_shown]
        is_shown = pairing.is_twin and match.to_partner is not None
        if shown and not (tensor.is_discrete and call.operation.picks_by_size and shown[0].flip):
            note.origin = min(shown)
        elif tensor.is_discrete and (flip := self._flipped(pairing, call, match, tensor, at)):
            parting = Parting(flip.place, "")
            note.origin = Origin(next(self._order), pairing.scope, parting, True, flip)
        elif not is_shown and (near := [each for each in origins if each.scope[2] == pairing.scope[2]]):
            note.origin = min(near)
        elif is_shown or not (tensor.is_discrete or tensor.sketch().has_mask):
            in_batch = self._in_batch or pairing.is_resized(tensor, at)
            parting = reasons.parting_at(pairing, call, match, in_batch=in_batch)
            is_shown |= parting.cause == reasons.RANDOM and pairing.recorded is None
            note.origin = Origin(next(self._order), pairing.scope, parting, is_shown)
            if parting.cause == RESULT and note.from_model:
                self._confirm(note)
        if pairing.is_in_graph:
            for result, size in note.misses.items():
                if result not in self._nearest or size < self._nearest[result].misses[result]:
                    self._nearest[result] = note
        elif self._is_a_result(pairing, match, tensor, at):
            if pairing.is_twin and match.to_partner and note.partner is not None:
                note.misses[note.partner] = match.to_partner.size
            self._unread[note] = None

    def _is_a_result(self, pairing: Pairing, match: Match, tensor: Measured, at: int) -> bool:
        """Whether the runs differ if this value is never read, as the logits or the loss are not."""
        if not self._in_batch:
            return not tensor.is_discrete
        # A cache keeps each position's place in the batch, and a loss mixes all the inputs.
        is_outermost = "." not in pairing.entry.module
        return is_outermost and pairing.is_resized(tensor, at) and not tensor.is_discrete

    def _flipped(
        self, pairing: Pairing, call: Call, match: Match, tensor: Measured, at: int
    ) -> Flip | None:
        """Return the flip if rounding can explain a discrete result that has no equal."""
        operation, recorded = call.operation, pairing.recorded
        scores = [each.note for each in pairing.reads if each.tensor.is_floating_point()]
        if not scores or not recorded or recorded.generator != pairing.entry.generator:
            return None
        if not (
            operation.picks_by_size or (pairing.is_twin and not all(e.identical for e in scores))
        ):
            return None
        level, own = max(each.level for each in scores), pairing.value_at(at)
        theirs = self._run.values[own] if match.to_partner and own is not None else None
        place = reasons.place_of(pairing.entry, call.site)
        flip = describe_flip(call, tensor.tensor, theirs, level, place)
        if flip.gap is not None and flip.gap > (flip.noise or 0.0) * margin(1):
            return None
        if operation.picks_by_size or operation.random:
            self._open_flip = flip
            # A whole sorted order changes at any near tie, which seldom matters.
            if theirs and tensor.values.numel() < call.args[0].numel():
                self._flip = self._flip or flip
        return flip

    def _check_crossing(self, note: Note, reader: Entry, reads: Sequence[Read]) -> None:
        """Judge a value that one module passes to another."""
        if note.scope[1:] == (reader.phase, reader.module) or note.scope[1] != reader.phase:
            return
        if note.agrees and note.partner is not None:
            self._run.delivered.add(note.partner)
            self._check_for_later_calls(note)
        # Autograd's views and sums belong to no certain module. A call that reads a weight does.
        elif reader.phase == FORWARD or any(each.is_weight for each in reads):
            if note.scope[:2] not in self._run.compiled or note.scope in self._run.roundoffs:
                self._confirm_if_missed(note)

    def _check_for_later_calls(self, note: Note) -> None:
        """The recorded module may have gone on, and changed the value that is final in this run."""
        run, partner = self._run, note.partner
        last = run.last_results.get(note.scope)
        if partner is None or last is None or note.scope[1] != FORWARD or last in run.claimed:
            return
        if run.is_export(partner) or (first := run.first_call_between(partner, last)) is None:
            return
        before, after = (run.values[each] for each in (partner, last))
        if before[1:3] != after[1:3] or not before.sketch or not after.sketch:
            return
        sums = recorded_sums(before.sketch)
        change = math.dist(sums, recorded_sums(after.sketch)) / (math.hypot(*sums) or 1.0)
        expected = math.hypot(note.level, own_rounding(run.roundoffs[note.scope]))
        if (explained := expected * margin(len(sums))) < change < math.inf:
            self._differ(
                replace(reasons.only_recorded(first), difference=change, explained=explained)
            )

    def _confirm_if_missed(self, note: Note) -> None:
        run = self._run
        misses = [
            size
            for result, size in note.misses.items()
            if result not in (run.delivered if result == note.overshot else run.claimed)
        ]
        if misses and note.from_model and min(misses) > note.explained:
            self._confirm(note, min(misses))

    def _confirm(self, note: Note, difference: float | None = None) -> None:
        if note.origin is None or self._parting or self._stopped:
            return
        parting = note.origin.parting
        # A token may leave torch as a number, and come back as data.
        flip = note.origin.flip or (self._open_flip if parting.cause == DATA else None)
        if flip:
            self._flip = flip
            self._stop("the runs go separate ways after that choice")
        elif parting.difference is None and difference is not None:
            size = finite(difference)
            self._differ(replace(parting, difference=size, explained=size and note.explained))
        else:
            self._differ(parting)

    def _differ(self, parting: Parting) -> None:
        if not self._parting and not self._stopped:
            self._parting = parting
            self.context.notify()

    def _stop(self, why: str) -> None:
        self._stopped, self.is_following = self._stopped or why, False

    def _stop_if_incomparable(self, entry: Entry) -> None:
        is_backward, why = entry.phase == BACKWARD, None
        if is_backward and self._in_batch:
            why = "a batch's gradients are not those of one input"
        elif (is_backward or entry.scaled) and entry.scaled != (
            entry.step in self._run.scaled_steps
        ):
            why = "only one of the runs scales its loss, so their gradients are not alike"
        if why:
            self._check_results()
            self._stop(why)

    def _count(self, entry: Entry, notes: Sequence[Note]) -> None:
        is_paired = notes[0].agrees
        if self._parting or self._stopped or not (is_paired or notes[0].from_model):
            return
        if not is_paired and entry.step == self._run.last_step and self._run.ending != COMPLETE:
            self._tally.beyond += 1
        else:
            self._tally.count(notes, is_paired=is_paired)

    def updated(
        self, entry: Entry, weights: Sequence[Any], site: Site, earlier: Sequence[Note | None]
    ) -> Sequence[Note]:
        """Adam turns a gradient of mere noise into a full step, so most weights must be off."""
        pairing = Pairing(self._run, entry, (), None)
        gradients = self._tally.typical(entry.step, BACKWARD)
        self._highest_gradient, self._has_trained = max(self._highest_gradient, gradients), True
        notes, sizes = [], []
        for at, (weight, before) in enumerate(zip(weights, earlier)):
            measured, own = Measured(weight), pairing.value_at(at)
            distance, sketch = pairing.distance(measured, own, 0.0), measured.sketch(())
            level = math.hypot(before.level if before else 0.0, pairing.rounding)
            agrees = bool(distance and math.isfinite(distance.size))
            match = Match(own, distance, level, level, agrees, distance, {})
            notes.append(note := self._note(pairing, match, ()))
            note.sums = sketch.sums
            if distance and before and before.sums is not None:
                move = distance_of(relative(sketch.sums - before.sums, sketch.scales)).size
                # A share p of the signs flips if the gradients differ by p, which moves by its root.
                explained = margin(distance.samples) * (level + move * self._highest_gradient**0.5)
                sizes.append((distance.size / explained, distance.size, explained))
        place = reasons.place_of(entry, site, f"{type(site.optimiser()).__name__}.step")
        if sizes:
            excess, size, explained = sorted(sizes)[(len(sizes) - 1) // 2]
            self._tally.count(notes, is_paired=True)
            if excess > 1:
                reason = "The optimiser moves the weights otherwise, although their gradients agree"
                self._differ(Parting(place, reason, UPDATE, finite(size), finite(explained)))
            elif not all(each.identical for each in notes) and not self._first_bits:
                self._first_bits = Parting(place, "The update rounds otherwise", difference=size)
        return notes

    def _check_results(self) -> None:
        """Judge what the step has left: its unread values, and the results of recorded graphs."""
        for note in self._unread:
            ends = (note.partner, self._run.last_results.get(note.scope))
            if not note.origin or note.origin.parting.cause is not None:
                note.misses = {key: size for key, size in note.misses.items() if key in ends}
            self._confirm_if_missed(note)
        for result, note in self._nearest.items():
            if result not in self._run.claimed and note.misses[result] > note.explained:
                reason = "The recorded run's compiled graph gives another result than these calls"
                parting = Parting(reasons.recorded_place(self._run.maker(result)), reason)
                if not note.origin or not note.origin.is_shown:
                    note.origin = Origin(0, note.scope, parting, is_shown=True)
                self._confirm(note, note.misses[result])
        self._unread, self._nearest = {}, {}

    def _end_step(self) -> None:
        self._check_results()
        if self._parting:
            self.is_following = False
        elif self._has_trained and self._tally.typical(self._step, FORWARD) > _DRIFTED:
            self._stop("training has magnified the rounding, so that the runs are far apart")
        self._tally.end_step(keep=self._charted_pass())

    def _charted_pass(self) -> tuple[int, str]:
        if self._parting and self._parting.place.phase in (FORWARD, BACKWARD):
            return self._parting.place.step, self._parting.place.phase
        return self._tally.worst_pass(FORWARD)

    def finish(self) -> None:
        if self._run and self.is_following:
            self.end_update()
            self._check_results()

    def report(self) -> Report:
        if self._run is None:
            return Report(trace_errors={self.path: self.error} if self.error else {})
        run, tally, flip = self._run, self._tally, self._flip
        parting = self._parting or self._first_bits
        if flip and not parting:
            parting = Parting(flip.place, "The runs break an exact tie otherwise")
        step, phase = self._charted_pass()
        steps = min(self._step, run.last_step)
        outcome = Outcome(
            trace=self.path,
            rank=rank.number if (rank := current_rank()) else None,
            device=self._device,
            recorded_torch=run.torch,
            verdict=DIFFERS if self._parting else ROUNDING if parting else IDENTICAL,
            parting=parting,
            flip=None if self._parting else flip,
            stopped=self._stopped,
            calls=tally.calls,
            paired=tally.paired,
            bridged=tally.bridged,
            steps=steps,
            recorded_steps=run.last_step,
            ending=run.ending,
            calls_beyond=tally.beyond,
            layers=tally.layers((step, phase)),
            layers_step=step,
            layers_phase=phase,
        )
        return Report(comparisons=(outcome,))


def _has_flipped(read: Read) -> bool:
    return bool(read.note.origin and read.note.origin.flip)


def _is_resized(ours: Sequence[int], theirs: Sequence[int]) -> bool:
    return len(ours) == len(theirs) and math.prod(ours) != math.prod(theirs)

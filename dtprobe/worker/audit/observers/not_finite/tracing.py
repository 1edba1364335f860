"""Follow each NaN and infinity from its origin, to tell whether it matters.

Sound programs make many: masks, the branch that `where` drops, the step that a GradScaler skips.
So the memory that holds one gets a trace of its origin, and each call passes that on to its
results. An origin matters if the program prints or saves one of its values, if an optimiser puts
one into a weight, if no operation ever reads one, or if one becomes a finite value that is wrong.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from ....judge.reference import tensors_in
from ...calls import Call
from ...evidence.origins import Origin, Origins, State, Trace
from ...history import Provenance
from ...observer import Context, Observer
from ...operations import Operation, Role
from ...report import BAD_INPUT, INVALID, OVERFLOW, ROUNDING, UNDERFLOW, Finding, Report, Situation
from ...sites import BACKWARD, FORWARD, OPTIMISER, Site
from ...tensors import (
    ByStorage,
    fills_storage,
    floats_in,
    is_finite,
    is_freed,
    local_part,
    range_of,
    severity_of,
    storage_of,
    whole_storage,
)
from .absorption import (
    counts_as_read,
    hidden_inside_function,
    hides_a_fault,
    is_only_compared,
    scale_after,
    zeroes_a_gradient,
)
from .arrivals import Arrivals, Mark, Source, is_total, takes_no_mask
from .causes import Causes, is_outside_domain

# A new NaN up to this many calls after a spoiled result is put down to the NaN that spoiled it.
_DEPTH_OF_CONSEQUENCES, _MOST_SPOILED = 6, 256


class Tracer(Observer):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._origins = Origins(context.notify)
        self._causes, self._arrivals = Causes(context), Arrivals(context)
        self._traces: ByStorage[Trace] = ByStorage(context.ask_again)
        # The last collective that sent each f16 tensor, without its arguments. A sum may overflow.
        self._sent_in_f16: ByStorage[Call] = ByStorage()
        # The origins in the step that a GradScaler has scaled.
        self._skipped: set[Origin] = set()
        # Whether a computed NaN or infinity has left torch, so that later data may hold it.
        self._has_escaped = False
        # By their numbers: the latest calls that made a finite result of a NaN that matters.
        self._spoiled: dict[int, Origin] = {}

    def needs(self, operation: Operation, phase: str, types: frozenset[Any]) -> bool:
        if self._traces.used or (operation.written and self._arrivals.marks.used):
            return True
        divides_f16 = operation.scales < 0 and torch.float16 in types
        return divides_f16 or operation.updates_loss_scale or operation.role is Role.COLLECTIVE

    def observe(self, call: Call) -> None:
        if call.operation.role is Role.COLLECTIVE:
            self._note_sent(call)
            return
        if call.operation.updates_loss_scale:
            self._end_scaled_step(call)
        not_finite = []
        for at, extremes in enumerate(call.ranges):
            if not is_finite(extremes):
                not_finite.append(at)
        traced = self._traces.among(call.inputs()) if self._traces.used else []
        if not not_finite:
            for tensor, trace in traced:
                self._absorb(call, tensor, trace)
            may_hide = not traced and (call.operation.scales < 0 or type(call.result) is float)
            if may_hide and (received := self._arrivals.received_unnoticed(call)) is not None:
                self._confirm_received(call, received)
        elif not traced or not self._spread(call, not_finite, traced):
            self._find_origin(call, not_finite)
        if call.operation.written and (self._traces.used or self._arrivals.marks.used):
            self._clear_overwritten(call, not_finite)

    def _note_sent(self, call: Call) -> None:
        """The ranks that receive a NaN cannot tell where it began."""
        for tensor, trace in self._traces.among(call.inputs()):
            copy = call.kwargs["out"]
            is_gathered = copy is not None and storage_of(copy) is not storage_of(tensor)
            if (is_gathered or not trace.origin.sent) and call.was_not_finite(tensor):
                self._origins.mark_sent(trace.origin)
                # What the program does with the gathered values decides whether it matters.
                if is_gathered:
                    self._origins.mark_read(trace)
                    self._trace(call, trace.origin, [copy], trace.scale)
        for tensor, mark in self._arrivals.about_to_be_sent(call):
            if not self._traces.get(tensor):
                self._origins.mark_sent(self._arrival(call, tensor, mark))
        for tensor in call.inputs():
            if tensor.dtype == torch.float16 and not self._arrivals.marks.get(tensor):
                self._sent_in_f16.set(tensor, call._replace(args=(), kwargs={}, result=None))
                self.context.watch_escapes()

    def _confirm_received(self, call: Call, tensor: Any) -> None:
        origin = self._arrival(call, tensor, Mark(Source.OTHER_RANK))
        if origin and origin.state is State.OPEN:
            self._origins.confirm(origin)

    def escaped(self, tensor: Any, site: Site) -> None:
        for _, trace in self._traces.among(floats_in([tensor])):
            if not is_freed(tensor) and not is_finite(range_of(tensor)):
                self._left_torch(trace.origin, site)
        # A library takes addresses for its kernels, and measuring each would wait for the GPU.
        if site.library_file or tensor.dtype != torch.float16 or not floats_in([tensor]):
            return
        if (call := self._sent_in_f16.get(tensor)) and not self._traces.get(tensor):
            is_received = self.context.history.version_of(tensor).provenance is Provenance.RECEIVED
            if is_received and not is_freed(tensor) and not is_finite(range_of(tensor)):
                self._confirm_received(call, tensor)

    def _left_torch(self, origin: Origin, site: Site) -> None:
        self._has_escaped = True
        # A library may work on its own table with numpy.
        in_own_file = site.library_file == origin.finding.library_file
        if origin.state is State.OPEN and not (in_own_file and _is_in_table(site, origin)):
            self._origins.confirm(origin)

    def report(self) -> Report:
        return replace(self._origins.report(), sources=self._origins.sources())

    def _find_origin(self, call: Call, not_finite: list[int]) -> None:
        """No input has a trace, so this call made the NaN or infinity, or is first to use it."""
        outputs = [call.outputs[at] for at in not_finite]
        worst = max(not_finite, key=lambda at: severity_of(call.ranges[at]))
        mark = self._arrivals.harmless_mark(call, severity_of(call.ranges[worst]))
        if mark is None:
            inputs = self._arrivals.inputs_not_finite(call)
            if origin := self._origin_of(call, worst, inputs):
                self._trace(call, origin, outputs)
                return
            written = Mark(Source.WRITTEN, is_mask=True, past_call=call.remembered)
            mark = inputs[0][1] if inputs else written
        for each in outputs:
            self._arrivals.marks.set(each, mark)

    def _origin_of(self, call: Call, output: int, inputs: list[tuple[Any, Mark]]) -> Origin | None:
        for tensor, mark in inputs:
            if not mark.is_mask or takes_no_mask(call, tensor):
                return self._arrival(call, tensor, mark)
        if earlier := self._spoiled_by(call):
            return earlier
        masks = [mark for _, mark in inputs]
        # One line may divide by zero harmlessly, and overflow in a later call.
        symptoms = severity_of(call.ranges[output]), is_outside_domain(call, output)
        kind = *symptoms, *(mark.source for mark in masks)
        return self._origins.get_or_add(call, kind, lambda: self._computed(call, output, masks))

    def _spoiled_by(self, call: Call) -> Origin | None:
        """Once every loss is NaN, `nanmean` divides 0 by 0, and that is no second fault."""
        operands = call.remembered.operands if self._spoiled else ()
        sources = self.context.history.sources(operands, depth=_DEPTH_OF_CONSEQUENCES)
        return next(filter(None, (self._spoiled.get(each.writer) for each in sources)), None)

    def _arrival(self, call: Call, tensor: Any, mark: Mark) -> Origin | None:
        def explain() -> Finding:
            after_a_fault = self._has_escaped or self._origins.any_matters()
            return self._arrivals.explain(call, tensor, mark, after_a_fault=after_a_fault)

        return self._origins.get_or_add(call, mark.source, explain)

    def _computed(self, call: Call, output: int, masks: Sequence[Mark]) -> Finding | None:
        finding = self._causes.of_result(call, output, has_masks=bool(masks))
        if finding is None and is_total(call):
            reason = "The result is infinite, because it takes in an infinity that serves as a mask"
            finding = self.context.finding_at(call.remembered)
            finding = finding.because(INVALID, reason, Situation.MASK_IN_LOSS)
        if finding and finding.cause == INVALID:
            return self._arrivals.overflowed_mask(call, masks) or finding
        return finding

    def _trace(self, call: Call, origin: Origin, tensors: Sequence[Any], scale: float = 1) -> None:
        self.context.watch_escapes()
        if origin.state is State.SKIPPED:
            self._skipped.add(origin)
        if origin.state is State.OPEN and _updates_a_weight(call, tensors):
            self._origins.confirm(origin)
        for each in tensors:
            earlier = self._traces.get(each)
            # A buffer that is filled row by row counts as one unread tensor.
            if earlier and earlier.origin is origin:
                self._origins.mark_read(earlier)
            self._traces.set(each, Trace(origin, _may_go_unread(call, origin), scale))

    def _spread(self, call: Call, not_finite: list[int], traced: list[tuple[Any, Trace]]) -> bool:
        """Pass on the traces of a call's inputs. Return False if it read only finite parts."""
        sources = [
            (tensor, trace)
            for tensor, trace in traced
            if (trace.origin.state is State.HARMFUL and fills_storage(tensor))
            or call.was_not_finite(tensor)
        ]
        if not sources:
            return False
        outputs = [call.outputs[at] for at in not_finite]
        if call.operation.precedes_comparison:
            self._traces.set(outputs[0], Trace(sources[0][1].origin, read=True))
            return True
        origin = min((trace.origin for _, trace in sources), key=_order_of_blame)
        if call.site.phase == BACKWARD and origin.finding.phase == FORWARD and _was_dropped(origin):
            origin = self._origin_in_gradient(call, origin.finding) or origin
        for tensor, trace in sources:
            if counts_as_read(call, tensor, trace):
                self._origins.mark_read(trace)
        self._trace(call, origin, outputs, scale_after(call, *sources[0]))
        return True

    def _origin_in_gradient(self, call: Call, forward: Finding) -> Origin | None:
        """It has the place of the forward call, since that is where the program must change."""
        finding = forward.adding(
            "The forward pass drops that value, but the gradient of the call"
            f"{call.site.in_words()} is computed from it all the same"
        )
        if finding.cause in (INVALID, BAD_INPUT) and not (finding.situation or finding.weight):
            finding = replace(finding, situation=Situation.MASKED_TOO_LATE)
        origin = self._origins.get_or_add(call, ("dropped", forward.call), lambda: finding)
        if origin:
            origin.in_gradient = True
        return origin

    def _absorb(self, call: Call, tensor: Any, trace: Trace) -> None:
        """The call read from traced memory, and its result has no NaN and no infinity."""
        origin, result = trace.origin, next(tensors_in(call.result), None)
        if origin.state is State.HARMFUL and fills_storage(tensor):
            self._spoiled[call.number] = origin
            if len(self._spoiled) > _MOST_SPOILED:
                del self._spoiled[next(iter(self._spoiled))]
        if origin.state is not State.OPEN:
            return
        if result is None or result.dtype == torch.bool:
            # `item` hands a value to the program. A test for NaN leaves it where it is.
            if isinstance(call.result, float) and not math.isfinite(call.result):
                self._left_torch(origin, call.site)
            elif is_only_compared(call, tensor, origin.finding, self.context.history):
                self._origins.mark_read(trace, f"`{call.operation.title}` then only compares it")
            return
        history, title = self.context.history, call.operation.title
        if not call.was_not_finite(tensor):
            if counts_as_read(call, tensor, trace):
                self._origins.mark_read(trace, f"`{title}` then reads only the finite part")
        elif hides_a_fault(call, tensor, trace, history):
            inside = hidden_inside_function(origin.finding, history.call(origin.finding.call), call)
            if inside or call.site.phase == origin.finding.phase:
                sentence = f"`{title}` then hides it in a finite result"
                origin.finding = inside or origin.finding.adding(sentence)
            self._origins.confirm(origin)
        elif zeroes_a_gradient(call, tensor, origin):
            sentence = f"`{title}`{call.site.in_words()} then makes a whole gradient zero"
            origin.finding = origin.finding.adding(sentence)
            self._origins.confirm(origin)
        elif counts_as_read(call, tensor, trace):
            self._origins.mark_read(trace, f"`{title}` then gives a sound result")

    def _clear_overwritten(self, call: Call, not_finite: list[int]) -> None:
        for at, tensor in enumerate(call.outputs):
            if at in not_finite:
                continue
            if fills_storage(tensor):
                self._arrivals.marks.set(tensor, None)
                self._traces.set(tensor, None)
            trace = self._traces.get(tensor)
            if trace and not trace.read and is_finite(range_of(whole_storage(tensor))):
                self._origins.mark_read(trace, f"`{call.operation.title}` then writes over it")

    def _end_scaled_step(self, call: Call) -> None:
        """If a step is skipped at a scale below 1, the scale did not cause the overflow."""
        origins, self._skipped = self._skipped, set()
        scale, _, found_inf = call.args[:3]
        if origins and bool(found_inf) and float(scale) < 1:
            for origin in origins:
                if origin.state is State.SKIPPED and origin.finding.cause != UNDERFLOW:
                    sentence = "The GradScaler skips every step, although its scale is below 1"
                    origin.finding = origin.finding.adding(sentence)
                    self._origins.confirm(origin)


def _updates_a_weight(call: Call, tensors: Sequence[Any]) -> bool:
    """A DTensor's shard does not say that it needs a gradient, so the optimiser is asked."""
    if call.site.phase != OPTIMISER:
        return False
    optimiser = call.site.optimiser()
    groups = optimiser.param_groups if optimiser else ()
    weights = floats_in(local_part(each) for group in groups for each in group["params"])
    return not {*map(storage_of, weights)}.isdisjoint(map(storage_of, tensors))


def _order_of_blame(origin: Origin) -> tuple[bool, int]:
    """Blame the earliest origin, but put those last that have been harmless so far."""
    harmless_so_far = origin.why_harmless is not None and origin.state is not State.HARMFUL
    return harmless_so_far, origin.finding.call


def _was_dropped(origin: Origin) -> bool:
    is_harmless = origin.state is State.OPEN and origin.why_harmless is not None
    return is_harmless and not origin.unread and not origin.in_gradient


def _may_go_unread(call: Call, origin: Origin) -> bool:
    """Whether it is harmless if no operation reads this result. It may still be printed."""
    site = call.site
    # A checkpoint stops recomputing once it has what the backward pass needs.
    if site.recomputed:
        return True
    # A custom kernel may leave its padding unwritten.
    if call.operation.custom and origin.finding.operation == call.operation.title:
        return True
    return _is_in_table(site, origin) and not call.operation.written


def _is_in_table(site: Site, origin: Origin) -> bool:
    """A library's tables have entries that it never uses, such as a scheduler's log(0)."""
    outside_models = site.library_file and site.file and not site.module and site.phase == FORWARD
    return bool(outside_models) and origin.finding.cause not in (OVERFLOW, UNDERFLOW, ROUNDING)

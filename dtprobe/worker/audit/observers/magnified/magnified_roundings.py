"""Find a rounding that a later step magnifies until the leading digit is gone.

Three tests must all say yes, and each is dearer and rarer than the one before:
`conditioning` says that a call could magnify, `magnification` shows with float64 that it did, and
`twins` follows the wrong values until they reach a result.
"""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from ....judge.record import Magnifier
from ....judge.reference import tensors_in
from ...calls import Call
from ...interruptions import reraise_interruption
from ...observer import Context, Observer, number
from ...operations import Operation
from ...report import ROUNDING, Finding, Situation
from ...sites import FORWARD, Site
from ...tensors import ByStorage, Layout, has_values, is_freed, layout_of, storage_of, tensor_in
from .coarse_data import CoarseData, coarse_data
from .conditioning import has_large_offset, may_magnify, subtracts_a_constant
from .magnification import Magnification, RightValues, magnification
from .twins import Twins

# A line that was replayed is replayed again once the program has run this many times as long, or
# once its inputs are this many times as large. Its first few calls may all be replayed.
_LATER, _LARGER, _FIRST_REPLAYS = 8, 1.5, 2
# A sum that is this many times as large as one of its terms may have drowned that term.
_OFFSET = 16
_MOST_SUSPECTS, _REMEMBERED_LINES = 8, 1 << 14
_SITUATIONS: dict[Any, Situation] = {
    Magnifier.ANGLE: Situation.LARGE_ANGLE,
    Magnifier.EXPONENT: Situation.LARGE_OFFSET,
    Magnifier.NEAR_ONE: Situation.NEAR_ONE,
    Magnifier.SPREAD: Situation.LARGE_OFFSET,
    Magnifier.DIFFERENCE: Situation.CANCELLATION,
    Magnifier.DISTANCE: Situation.CANCELLATION,
}


class _Suspect(NamedTuple):
    """A magnified rounding that has not reached a result so far."""

    finding: Finding
    twins: Twins
    # The lines at which it was rounded and magnified.
    lines: tuple[Any, Any]


class _Replayed(NamedTuple):
    times: int = 0
    call: int = 0
    largest_input: float = 0.0


class MagnifiedRoundings(Observer):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._seen: set[Any] = set()
        self._replayed: dict[Any, _Replayed] = {}
        self._suspects: list[_Suspect] = []
        self._reported: set[Any] = set()
        self._escapes: ByStorage[tuple[Layout, Site]] = ByStorage()

    def needs(self, operation: Operation, phase: str, types: frozenset[Any]) -> bool:
        return phase == FORWARD and bool(operation.magnifies or operation.casts or self._suspects)

    def observe(self, call: Call) -> None:
        operation = call.operation
        if call.site.phase != FORWARD or call.site.node:
            return
        if self._suspects:
            self._follow(call)
        if not call.outputs or not call.versions_read:
            return
        if operation.casts:
            self._keep_unrounded(call)
        elif operation.magnifies and self._is_due(call) and _is_plain(call):
            if operation.magnifies is Magnifier.DIFFERENCE:
                self._keep_drowned_terms(call)
            self._examine(call)

    def escaped(self, tensor: Any, site: Site) -> None:
        if has_values(tensor) and not is_freed(tensor):
            # On a GPU, the call that computed it may still be in the queue.
            self._escapes.set(tensor, (layout_of(tensor), site))
            self._report_if_wrong(tensor, site)

    def _report_if_wrong(self, tensor: Any, site: Site) -> None:
        for suspect in [*self._suspects]:
            if suspect.twins.is_wrong_in_memory(tensor):
                self._report(suspect, f"is in what the program reads{site.in_words()}")

    def ended(self) -> None:
        # The code after a block may use what the block has computed. Nothing follows a program.
        for suspect in [] if self.context.from_start else [*self._suspects]:
            if suspect.twins.wrong_and_unread():
                self._report(suspect, "is in a result that the program holds")

    def _is_due(self, call: Call) -> bool:
        """Look at the sampled calls, and at each line's first call with values of a new size."""
        site = call.site
        # The result counts too, as the difference between a model and its copy begins at zero.
        sizes = math.frexp(call.largest_value)[1], math.frexp(call.versions_written[0].magnitude)[1]
        key = call.operation, site.line, site.library_line, sizes
        if key in self._seen:
            return call.sampled
        if len(self._seen) > _REMEMBERED_LINES:
            self._seen.clear()
        self._seen.add(key)
        return True

    def _keep_unrounded(self, call: Call) -> None:
        """Keep the input of a cast to a narrower type, which the program usually frees."""
        # A module's own casts come again with every call, and their inputs can be replayed.
        if call.site.module_call and not call.sampled:
            return
        source, kept = call.args[0], self.context.history.kept
        written, read = call.versions_written[0], call.versions_read[:1]
        if source.element_size() > call.outputs[0].element_size():
            # Data such as timestamps comes in 64 bits. A model's weights do not.
            is_data = source.element_size() == 8 and call.sampled
            kept.keep(call.packed, written, read, even_if_large=is_data)
        elif source.dtype == call.outputs[0].dtype:
            kept.follow_move(call.packed, written, read[0])

    def _keep_drowned_terms(self, call: Call) -> None:
        written = call.versions_written[0]
        drowns = any(0 < e.magnitude * _OFFSET < written.magnitude for e in call.versions_read)
        if drowns and has_large_offset(call.outputs[0]):
            kept = self.context.history.kept
            kept.keep(call.packed, written, call.versions_read, even_if_large=True)

    def _examine(self, call: Call) -> None:
        line, history = _line_of(call.site, call.operation), self.context.history
        if line in self._reported or not may_magnify(history, call):
            return
        if self._takes_a_replay(line, call) and (shown := magnification(history, call)):
            origin = shown.lossy.past_call if shown.lossy else call.remembered
            explain, right = partial(self._finding, call, shown), shown.right
        elif data := coarse_data(history, call):
            origin = data.origin or call.remembered
            explain = partial(self._finding_in_data, call, data)
            # These are not known, but they could as well be half a step away.
            right = RightValues(..., call.outputs[0] + data.step / 2, share=1)
            right = right._replace(compares=data.is_sum, is_for_a_log=data.is_sum)
        else:
            return
        lines = _line_of(origin.site, origin.operation), line
        if lines[0] not in self._reported:
            self.context.watch_escapes()
            suspect = _Suspect(explain(), Twins(history, call, right), lines)
            self._suspect_only([*self._suspects[1 - _MOST_SUSPECTS :], suspect])

    def _takes_a_replay(self, line: Any, call: Call) -> bool:
        last = self._replayed.get(line, _Replayed())
        has_moved_on = call.number > _LATER * last.call
        has_moved_on |= call.largest_input > _LARGER * last.largest_input
        if last.times >= _FIRST_REPLAYS and not has_moved_on:
            return False
        largest = max(call.largest_input, last.largest_input)
        self._replayed[line] = _Replayed(last.times + 1, call.number, largest)
        return True

    def _follow(self, call: Call) -> None:
        for suspect in [*self._suspects]:
            try:
                outcome = suspect.twins.follow(call)
            except Exception as failure:  # with other values, a boolean index gives another shape
                reraise_interruption(failure)
                continue
            if outcome:
                self._report(suspect, outcome)
        for tensor, (layout, site) in self._escapes.among(call.outputs):
            self._escapes.set(tensor, None)
            if layout.dtype == tensor.dtype:
                self._report_if_wrong(tensor_in(storage_of(tensor), *layout), site)
        if call.sampled:
            self._suspect_only([each for each in self._suspects if not each.twins.are_gone()])

    def _report(self, suspect: _Suspect, outcome: str) -> None:
        if suspect.lines[0] not in self._reported:
            self.add_finding(suspect.finding.adding(f"The error {outcome}"))
        self._reported.update(suspect.lines)
        self._suspect_only([each for each in self._suspects if each is not suspect])

    def _suspect_only(self, suspects: list[_Suspect]) -> None:
        if bool(suspects) != bool(self._suspects):
            self.context.ask_again()
        self._suspects = suspects

    def _finding(self, call: Call, shown: Magnification) -> Finding:
        context, lossy, title = self.context, shown.lossy, call.operation.title
        wrong, right = map(number, shown.example)
        gives = f"gives {wrong} where float64 gives {right}"
        if lossy is None:
            reason = f"It subtracts large squares that nearly cancel, and {gives}"
            finding = context.finding_at(call.remembered)
            return finding.because(ROUNDING, reason, Situation.EXPANDED_DISTANCE)
        finding = lossy.finding(context)
        where = "" if call.site.code == lossy.past_call.site.code else call.site.in_words()
        module = context.names.of_module(call.site)
        where += f", in module `{module}`," if module and module != finding.module else ""
        reason = f"{finding.reason}, and `{title}`{where} magnifies that: it {gives}"
        situation = _SITUATIONS[call.operation.magnifies]
        if subtracts_a_constant(call) and 0.5 < call.largest_input < 2:
            situation = Situation.NEAR_ONE
        rounds = lossy.past_call.operation
        if rounds.totals and situation in (Situation.CANCELLATION, Situation.LARGE_OFFSET):
            situation = Situation.ROUNDED_SUMS
        weight = context.names.of_weight([lossy.result.version.storage()]) if rounds.casts else None
        finding = replace(finding, step=call.site.step, weight=weight)
        return finding.because(ROUNDING, reason, situation, stable_form=call.operation.stable_form)

    def _finding_in_data(self, call: Call, data: CoarseData) -> Finding:
        finding = self.context.finding_at(data.origin or call.remembered)
        subject = "The sums are" if data.is_sum else "The data comes into torch"
        reason = (
            f"{subject} in {finding.format}, which near {number(data.size, 2)} "
            f"holds only multiples of {number(data.step)}. Most of the differences that "
            f"`{call.operation.title}`{call.site.in_words()} takes are too small for that"
        )
        situation = Situation.ROUNDED_SUMS if data.is_sum else Situation.CANCELLATION
        return finding.because(ROUNDING, reason, situation)


def _is_plain(call: Call) -> bool:
    """Whether it has one finite result that can still be read, from real inputs."""
    tensors = [*call.inputs(), call.outputs[0]]
    if call.operation.on_lists or call.versions_written[0].replaced or any(map(is_freed, tensors)):
        return False
    is_real = not any(each.is_complex() for each in tensors[:-1])
    is_real &= not tensors[-1].is_complex() or call.operation.magnifies is Magnifier.ANGLE
    # A sparse or nested input has no version.
    is_dense = len(call.versions_read) == len([*tensors_in((call.args, call.kwargs))])
    return is_real and is_dense and len(tensors) > 1 and call.largest_value < math.inf


def _line_of(site: Site, operation: Any) -> Any:
    """A library's line is one line, from wherever the program calls it."""
    if site.library_file:
        return operation, site.library_file, site.library_line
    return operation, site.file, site.line

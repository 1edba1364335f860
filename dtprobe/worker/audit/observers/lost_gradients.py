"""Find the gradients that f16 flushes to zero, and follow them to see whether the loss matters."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any

import torch

from ...judge.verdicts import NoReferenceError
from ..calls import Call
from ..evidence.origins import Origin, Origins, State, Trace
from ..observer import Context, Observer, number
from ..operations import Operation
from ..report import UNDERFLOW, Report
from ..sites import BACKWARD
from ..tensors import ByStorage, largest_magnitude

# A gradient is lost if f16 flushes this share of it, by the sum of magnitudes.
_LOST_SHARE = 0.25
# A lost gradient does not matter if it is added to another, and is below this share of that one.
_NEGLIGIBLE_SHARE = 1 / 8
_F16_SMALLEST, _F16_SMALLEST_NORMAL = 2.0**-24, 2.0**-14
_REMEMBERED_PLACES = 1 << 14


class LostGradients(Observer):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._origins = Origins(context.notify)
        # The gradients that stem from a lost one.
        self._traces: ByStorage[Trace] = ByStorage(context.ask_again)
        # By place in the program: how often it has given a very small gradient.
        self._small_results: Counter[Hashable] = Counter()

    def needs(self, operation: Operation, phase: str, types: frozenset[Any]) -> bool:
        return self._traces.used or (phase == BACKWARD and torch.float16 in types)

    def observe(self, call: Call) -> None:
        if self._traces.used and self._pass_on(call):
            return
        if call.site.phase == BACKWARD and not call.scaled:
            for each in call.outputs:
                if each.dtype is torch.float16:
                    self._look_for_loss(call)
                    return

    def report(self) -> Report:
        return self._origins.report()

    def _look_for_loss(self, call: Call) -> None:
        sizes = [
            max(-low, high)
            for tensor, (low, high) in zip(call.outputs, call.ranges)
            if tensor.dtype is torch.float16
        ]
        if not call.operation.judges_floats or call.target_lost:
            return
        if not call.sampled and not (min(sizes) < _F16_SMALLEST_NORMAL and self._is_due(call)):
            return
        try:
            examination = self.context.examiner.examine(call)
        except NoReferenceError:
            return
        if examination.flushed_share < _LOST_SHARE:
            return
        # As long as it loses gradients, this place is examined every time.
        self._small_results[_place_of(call)] = 0
        reason = (
            f"f16 flushes {examination.flushed_share:.0%} of this gradient to zero. The largest "
            f"value lost is {number(examination.largest_flushed)}"
        )
        origin = self._origins.get_or_add(
            call,
            UNDERFLOW,
            lambda: self.context.finding_at(call.remembered).because(UNDERFLOW, reason),
        )
        if origin:
            self._mark(call, origin)

    def _is_due(self, call: Call) -> bool:
        """A gradient may be zero for good reason, so each place is examined less and less often."""
        if len(self._small_results) > _REMEMBERED_PLACES:
            self._small_results.clear()
        self._small_results[_place_of(call)] += 1
        count = self._small_results[_place_of(call)]
        is_power_of_two = not count & (count - 1)
        return count <= 4 or is_power_of_two

    def _pass_on(self, call: Call) -> bool:
        """Return whether the call read a lost gradient."""
        lost = self._traces.among(call.inputs())
        for each in call.outputs if call.operation.written else ():
            self._traces.set(each, None)
        if not lost:
            return False
        origin = min((trace.origin for _, trace in lost), key=lambda each: each.finding.call)
        if call.site.phase != BACKWARD:  # an optimiser, or the program itself, is using it
            if origin.state is State.OPEN:
                self._origins.confirm(origin)
            return True
        negligible = call.operation.joins and _is_outweighed(call, [each for each, _ in lost])
        if not negligible:
            self._mark(call, origin)
        for _, trace in lost:
            self._origins.mark_read(
                trace, "A much larger gradient is then added to it" if negligible else None
            )
        return True

    def _mark(self, call: Call, origin: Origin) -> None:
        for each in call.outputs:
            self._traces.set(each, Trace(origin))


def _place_of(call: Call) -> Hashable:
    module = call.site.module
    return call.operation, id(module()) if module else None, call.site.code


def _is_outweighed(call: Call, lost: Sequence[Any]) -> bool:
    sound = [each for each in call.inputs() if not any(each is other for other in lost)]
    # A lost gradient that was added to in place can no longer be measured.
    intact = [each for each in lost if not any(each is other for other in call.outputs)]
    size = max(largest_magnitude(intact), _F16_SMALLEST)
    return size < _NEGLIGIBLE_SHARE * largest_magnitude(sound)

"""Recognise differences of values whose rounding no replay can undo.

`torch.tensor([1.7e9, ...])` rounds timestamps as it reads the list. The terms of a long sum, such
as a text's log-probabilities, are gone when the sum is used. What shows the rounding is that the
values lie one step of their type apart, and that such a step is more than 1.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import torch

from ....judge.record import Accuracy
from ...calls import Call
from ...history import History, PastCall, Provenance, Version

# It counts if this share of the differences is at most this many steps.
_SHARE, _STEPS = 0.5, 2
# Fewer differences could be that small by chance.
_FEWEST = 2
_MOST_MOVES = 4


class CoarseData(NamedTuple):
    # The sum that rounded the values, or the call that brought them into torch, if one was seen.
    origin: PastCall | None
    # The size of the values, and the distance between neighbouring numbers of that size.
    size: float
    step: float

    @property
    def is_sum(self) -> bool:
        return self.origin is not None and self.origin.operation.totals


def coarse_data(history: History, call: Call) -> CoarseData | None:
    if not call.operation.joins or len(call.versions_read) < 2:
        return None
    output = call.outputs[0]
    arrivals = [_arrival(history, each, output.dtype) for each in call.versions_read]
    if all(is_data for is_data, _ in arrivals):
        origin, size, dtype = arrivals[0][1], call.largest_input, output.dtype
    elif any(each.shape != output.shape for each in call.inputs()):
        return None  # in `x - x.mean()`, it would not help to widen only the mean
    elif origin := _sum_behind(history, call.remembered):
        size, dtype = origin.results[0].version.magnitude, origin.results[0].dtype
    else:
        return None
    step = 2.0 ** (math.frexp(size)[1] - 1) * torch.finfo(dtype).eps
    if step <= 1:
        return None
    sizes = output.abs()
    if (sizes <= _STEPS * step).sum() < max(_SHARE * sizes.numel(), _FEWEST):
        return None
    return CoarseData(origin, size, step) if (sizes == step).any() else None


def _sum_behind(history: History, call: PastCall, depth: int = _MOST_MOVES) -> PastCall | None:
    """Return a sum whose results reach this call at their own scale: moved, negated or added."""
    for writer in filter(None, (history.call(each.version.writer) for each in call.operands)):
        operation = writer.operation
        if operation.totals and writer.results[0].dtype.is_floating_point:
            return writer
        keeps_steps = operation.moves or operation.joins or operation.accuracy is Accuracy.EXACT
        if depth and keeps_steps and (total := _sum_behind(history, writer, depth - 1)):
            return total
    return None


def _arrival(
    history: History, version: Version, dtype: torch.dtype
) -> tuple[bool, PastCall | None]:
    """Return whether values came into torch in this type, and the call that brought them."""
    for _ in range(_MOST_MOVES):
        writer = history.call(version.writer)
        if writer is None:
            return version.provenance is Provenance.OUTSIDE, None
        if writer.operation.brings_data:
            return True, writer
        source = writer.operands[0] if writer.operation.moves and writer.operands else None
        if source is None or source.dtype != dtype or writer.operation.written:
            break
        version = source.version
    return False, None

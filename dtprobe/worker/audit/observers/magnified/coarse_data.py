"""Recognise differences of data that was rounded before the audit could see it.

`torch.tensor([1.7e9, ...])` rounds timestamps as it reads the list, so no replay can restore them.
What shows it is that they lie one step of their type apart, and that such a step is more than 1.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import torch

from ...calls import Call
from ...history import History, PastCall, Provenance, Version

# It counts if this share of the differences is at most this many steps.
_SHARE, _STEPS = 0.5, 2
# Fewer differences could be one step by chance.
_FEWEST = 4
_MOST_MOVES = 4


class CoarseData(NamedTuple):
    # The call that brought the data into torch, if one was seen.
    arrival: PastCall | None
    # The size of the values, and the distance between neighbouring numbers of that size.
    size: float
    step: float


def coarse_data(history: History, call: Call) -> CoarseData | None:
    if not call.operation.joins or len(call.versions_read) < 2:
        return None
    output, size = call.outputs[0], call.largest_input
    step = 2.0 ** (math.frexp(size)[1] - 1) * torch.finfo(output.dtype).eps
    if step <= 1 or output.numel() < _FEWEST:
        return None
    arrivals = [_arrival(history, each, output.dtype) for each in call.versions_read]
    if not all(is_data for is_data, _ in arrivals):
        return None
    sizes = output.abs()
    if (sizes <= _STEPS * step).sum() < _SHARE * sizes.numel() or not (sizes == step).any():
        return None
    return CoarseData(arrivals[0][1], size, step)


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

"""Tell training that has diverged from values that were always too large for their type."""

from __future__ import annotations

import math

import torch

from ..calls import Call
from ..operations import Operation
from ..sites import BACKWARD


class Growth:
    """Keeps each operation's largest value in a step. A step ends where a backward pass begins."""

    def __init__(self) -> None:
        self._phase = ""
        self._first: dict[Operation, float] = {}
        self._previous: dict[Operation, float] = {}
        self._current: dict[Operation, float] = {}

    def add(self, call: Call) -> None:
        """Take in a call whose result is finite."""
        if call.site.phase != self._phase and not call.site.recomputed:
            self._phase = call.site.phase
            if self._phase == BACKWARD:
                self._first = {**self._current, **self._first}
                self._previous, self._current = self._current, {}
        # In f16 little growth is enough to overflow, so that of the result counts too.
        is_f16 = call.outputs and call.outputs[0].dtype is torch.float16
        size = call.largest_value if is_f16 else call.largest_input
        if size > self._current.get(call.operation, 0):
            self._current[call.operation] = size

    def of(self, operation: Operation, *, at_least: float) -> tuple[float, float] | None:
        """Return the size in the first step and in the last, if it has grown by this factor.

        One batch of unusual values is no growth, which is why the current step does not count.
        """
        first, last = self._first.get(operation), self._previous.get(operation, 0)
        return (first, last) if first and first * at_least <= last < math.inf else None

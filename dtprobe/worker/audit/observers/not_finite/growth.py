"""Tell training that has diverged from values that were always too large for their type."""

from __future__ import annotations

import math
from typing import Tuple

import torch

from ...calls import Call
from ...operations import Operation
from ...sites import BACKWARD

# Values grow in a loop if they have reached a new maximum more often than this.
_RISES = 8
# The largest magnitude at first, and now.
Sizes = Tuple[float, float]


class Growth:
    """Keeps each operation's largest value in a step. A step ends where a backward pass begins."""

    def __init__(self) -> None:
        self._phase, self._steps = "", 0
        self._first: dict[Operation, float] = {}
        self._previous: dict[Operation, float] = {}
        self._current: dict[Operation, float] = {}
        # By operation: its first size, and how often it has reached a new largest one.
        self._rises: dict[Operation, tuple[float, int]] = {}
        # The largest weight that has been updated: before its first update, and since.
        self._first_weights = self._weights = 0.0

    def add(self, call: Call) -> None:
        """Take in a call whose result is finite."""
        if call.site.phase != self._phase and not call.site.recomputed:
            self._phase = call.site.phase
            if self._phase == BACKWARD:
                self._steps += 1
                self._first = {**self._current, **self._first}
                self._previous, self._current = self._current, {}
        # In f16 little growth is enough to overflow, so the size of the result counts too.
        is_f16 = call.outputs and call.outputs[0].dtype is torch.float16
        size = call.largest_value if is_f16 else call.largest_input
        if size > self._current.get(call.operation, 0):
            self._current[call.operation] = size
            first, rises = self._rises.get(call.operation, (size, 0))
            self._rises[call.operation] = first, rises + 1
        if self._first and call.overwritten.tensors and call.overwritten.tensors[0].requires_grad:
            self._add_update(call)

    def _add_update(self, call: Call) -> None:
        if call.overwritten.tensors[0].is_leaf and call.versions_written:
            self._weights = max(self._weights, *(each.magnitude for each in call.versions_written))
            if self._steps == 1:
                before = (call.version_read(each) for each in call.overwritten.tensors)
                self._first_weights = max(self._first_weights, *(e.magnitude for e in before))

    def in_training(self, operation: Operation, *, at_least: float) -> Sizes | None:
        """Compare an operation's first step with its last whole one.

        One batch of unusual values is no growth, which is why the current step does not count.
        """
        return _if_grown(self._first.get(operation, 0), self._previous.get(operation, 0), at_least)

    def of_weights(self, *, at_least: float) -> Sizes | None:
        return _if_grown(self._first_weights, self._weights, at_least)

    def in_a_loop(self, operation: Operation, *, at_least: float) -> Sizes | None:
        """Compare an operation's first call with its latest, if it has risen again and again."""
        first, rises = self._rises.get(operation, (0, 0))
        return (
            _if_grown(first, self._current.get(operation, 0), at_least) if rises > _RISES else None
        )


def _if_grown(first: float, last: float, factor: float) -> Sizes | None:
    return (first, last) if first and first * factor <= last < math.inf else None

"""Tell training that has diverged from values that were always too large for their type."""

from __future__ import annotations

import math
from typing import Tuple

from .calls import PendingCall, version_among
from .operations import Operation
from .sites import BACKWARD
from .tensors import is_trainable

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

    def add(self, call: PendingCall, largest_input: float, largest_value: float) -> None:
        """Take in a call whose result is finite."""
        site, operation = call.site, call.operation
        if site.phase != self._phase and not site.recomputed:
            self._phase = site.phase
            if self._phase == BACKWARD:
                self._steps += 1
                self._first = {**self._current, **self._first}
                self._previous, self._current = self._current, {}
        # In f16 little growth is enough to overflow, so the size of the result counts too.
        size = largest_value if call.signature.gives_f16 else largest_input
        if size > self._current.get(operation, 0.0):
            self._current[operation] = size
            first, rises = self._rises.get(operation, (size, 0))
            self._rises[operation] = first, rises + 1
        if (
            operation.written
            and self._first
            and (self._steps == 1 or largest_value > self._weights)
        ):
            self._add_update(call)

    def _add_update(self, call: PendingCall) -> None:
        tensors = call.overwritten.tensors
        if tensors and is_trainable(tensors[0]) and call.versions_written:
            self._weights = max(self._weights, *(each.magnitude for each in call.versions_written))
            if self._steps == 1:
                before = (version_among(call.versions_read, each).magnitude for each in tensors)
                self._first_weights = max(self._first_weights, *before)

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

"""Count the program's steps: those of its optimiser, or else the calls of its outermost module."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

_COUNTED_OBJECTS = 1 << 12


class _Running:
    """The frame of an optimiser's `step` holds one, so it lives until that call returns."""


class Steps:
    def __init__(self, calls_so_far: Callable[[], int]) -> None:
        self._model_calls = 1
        # The name of the variable that marks a frame as counted.
        self.key = f"_dtprobe_{id(self)}"
        self.calls_so_far = calls_so_far
        # The number of the first call that an optimiser made, and the steps that it has begun.
        self._first_update = self._updates = 0
        self._running: Callable[[], _Running | None] = lambda: None
        # By `id`, since a module need not be hashable.
        self._counts: dict[int, tuple[Any, int]] = {}

    @property
    def current(self) -> int:
        """A step ends when the optimiser returns, so loading a batch belongs to the next one."""
        return self._updates + (not self._running()) if self._updates else self._model_calls

    def model_called(self, model: Any) -> None:
        self._model_calls = max(self._model_calls, self._count(model))

    def optimiser_called(self, optimiser: Any) -> _Running:
        self._first_update = self._first_update or self.calls_so_far()
        self._updates = max(self._updates, self._count(optimiser))
        running = _Running()
        self._running = weakref.ref(running)
        return running

    def corrected(self, step: int, call: int) -> int:
        """A model may be called several times before it turns out that there is an optimiser.

        Return 0 if the program has called neither, so that its steps cannot be told apart.
        """
        if not self._counts:
            return 0
        return 1 if call < self._first_update else step

    def _count(self, owner: Any) -> int:
        if len(self._counts) > _COUNTED_OBJECTS:
            self._counts = {key: e for key, e in self._counts.items() if e[0]() is not None}
        known, count = self._counts.get(id(owner), (None, 0))
        count = count + 1 if known and known() is owner else 1
        self._counts[id(owner)] = weakref.ref(owner), count
        return count

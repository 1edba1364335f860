"""Tell training that has diverged from values that were always too large for their type."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass

import torch

from .calls import Call
from .sites import BACKWARD
from .tensors import magnitude_of

_REMEMBERED_PLACES = 1 << 15


@dataclass
class _Magnitudes:
    """The largest value at one place in the program, in its first call and in its latest."""

    first: float
    latest: float
    # How many backward passes had begun at the first call.
    passes_before: int


class Growth:
    def __init__(self) -> None:
        self._by_place: dict[Hashable, _Magnitudes] = {}
        self._phase, self._passes = "", 0

    def add(self, call: Call) -> None:
        """Take in a call whose result is finite."""
        if call.site.phase != self._phase and not call.site.recomputed:
            self._phase = call.site.phase
            self._passes += self._phase == BACKWARD
        size = call.largest_input
        # In f16 little growth is enough to overflow, so that of the result counts too.
        if call.outputs and call.outputs[0].dtype is torch.float16:
            size = max(size, magnitude_of(call.ranges[0]))
        if size:
            place = call.place
            if known := self._by_place.get(place):
                known.latest = size
            elif len(self._by_place) < _REMEMBERED_PLACES:
                self._by_place[place] = _Magnitudes(size, size, self._passes)

    def of(self, call: Call, *, at_least: float) -> tuple[float, float] | None:
        """Return the first size and the latest, if training has raised it by this factor.

        One batch of unusual values is no growth, which is why this call's own do not count.
        """
        known = self._by_place.get(call.place)
        if not known or self._passes == known.passes_before:
            return None
        return (known.first, known.latest) if known.latest >= known.first * at_least else None

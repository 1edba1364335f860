"""Open a trace with this run's tensors, or say why none of them opens it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..calls import Call
from ..sites import Names
from ..tensors import storage_of
from . import locks
from .outcome import DATA, RANDOM, WEIGHTS, Parting, Place
from .reasons import place_of
from .set_up import tokens_of_model
from .trace import LOCKED_BY_MODEL, Entry, LockedTrace, Trace

_NOTHING_ELSE = "so nothing else was compared"


class Opening:
    def __init__(self, trace: LockedTrace, names: Names) -> None:
        self._trace, self._names, self.header = trace, names, trace.header
        # Where a tensor of the right kind first failed to open it.
        self.mismatch: Parting | None = None
        # The key of the first lock, which is kept while the right tokens are still to come.
        self._key: bytes | None = None
        what = "weight" if self.header.locked_by == LOCKED_BY_MODEL else "first tensor"
        self._lacks = f"{what} of {self.header.locks[0].elements:,} elements"

    @property
    def why_locked(self) -> str:
        return f"the trace opens with the recorded run's {self._lacks}, which this run lacks"

    def attempt(
        self, kind: int, tensors: Sequence[Any], call: Call, *, evaluates: bool
    ) -> Trace | None:
        if kind != self.header.locked_by:
            return None
        key = self._key = self._key or self._first_key(tensors, call)
        if key and self.header.token_locks:
            key = self._key_from_tokens(key, call, evaluates=evaluates)
        return self._trace.opened(key) if key else None

    def _first_key(self, tensors: Sequence[Any], call: Call) -> bytes | None:
        fitting = [
            (lock, e) for lock in self.header.locks for e in tensors if e.numel() == lock.elements
        ]
        key = next(filter(None, (locks.key_from(*each) for each in fitting)), None)
        if not (key or self.mismatch) and fitting and locks.is_hard_to_guess(fitting[0][1]):
            self.mismatch = self._other_values(fitting[0][1], call)
        return key

    def _key_from_tokens(self, first_key: bytes, call: Call, *, evaluates: bool) -> bytes | None:
        self._lacks, batches = "first input of tokens", tokens_of_model()
        key = locks.key_from_tokens(self.header.token_locks, first_key, batches)
        # Only one of the runs may validate before it trains.
        if batches and not key and evaluates == self.header.begins_evaluating:
            reason = f"The model is given other tokens. The trace opens with them, {_NOTHING_ELSE}"
            self.mismatch = Parting(self._place(call), reason, DATA)
        return key

    def _other_values(self, tensor: Any, call: Call) -> Parting:
        place = self._place(call)
        if self.header.locked_by == LOCKED_BY_MODEL:
            name = self._names.of_weight([storage_of(tensor)])
            reason = f"{name or 'A weight'} has other values. The trace opens with it"
            return Parting(place, f"{reason}, {_NOTHING_ELSE}", WEIGHTS, weight=name)
        if call.operation.random:
            return Parting(place, "The call draws other random numbers", RANDOM)
        return Parting(place, "The program begins with other data", DATA)

    def _place(self, call: Call) -> Place:
        site = call.site
        key = site.step, site.phase, self._names.of_module(site) or "", call.operation.title
        return place_of(Entry(*key, "", 0), site)

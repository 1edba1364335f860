"""Work out what a few elements of a recurring value would be, had its updates not been rounded.

Each shadow is the real value plus the error that rounding has put into it so far. A write that the
audit does not follow, such as numpy's, therefore never counts as an error.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from ....judge.tolerance import limits_of
from ...history import PackedCall
from .changes import Formula
from .roles import Role

# How many values of a group are all followed. Later ones are followed ever more rarely.
_FIRST_TENSORS, _FIRST_SCALARS, _LONGEST_GAP = 3, 16, 1 << 10
# A value is moved by this share at the start of a run, to see how much of that it remembers.
_NUDGE = 2.0**-20
# A result that is this close to a rounding error, as a share of it, holds that error.
_SAME_ERROR = 0.1
_REMEMBERED_CALLS = 32
# In rounds.
_LONGEST_SLEEP = 256


class Group:
    """The recurring values of one type at one place, such as all the weights of a model."""

    def __init__(self) -> None:
        self.count = self._seen = self._first_look = self._next = self._largest = 0
        self.tally: Any = None

    def admits(self, role: Role, size: int, look: int) -> bool:
        self._seen += 1
        # A value that gets new memory with each update is met as a new one in every look.
        self._first_look = self._first_look or look
        self.count += look == self._first_look
        # The tensors of an optimiser's state all suffer alike.
        if self._seen >= self._next and (role is not Role.OPTIMISER_STATE or self._seen == 1):
            first = _FIRST_SCALARS if size == 1 else _FIRST_TENSORS
            gap = 1 if self._seen < first else min(self._seen * 2 // 3, _LONGEST_GAP)
            self._next = self._seen + gap
        elif size < 2 * self._largest:
            return False
        self._largest = max(self._largest, size)
        return True


class State:
    """A value that is being followed. A round takes it from its place back to that place."""

    def __init__(self, group: Group, role: Role, place: Any, shape: Any) -> None:
        self.group, self.role, self.place, self.shape = group, role, place, shape
        # Weak references: to the memory that may name it, and to that which it is updated in.
        self.home: Any = None
        self.updated_in: Any = None
        # The places on its way round, as bits, and the memory of the latest results there.
        self.route = 0
        self.memories: deque[Any] = deque(maxlen=8)
        # The numbers of the latest calls that have worked on it.
        self.calls: deque[int] = deque(maxlen=_REMEMBERED_CALLS)
        # The rounds that it has begun, and the latest whose samples have been read.
        self.rounds = self.rounds_read = self.calls_in_round = 0
        # No samples are taken before this round.
        self.wakes_at, self.is_awake = 0, True
        # Whether the program keeps its rounding errors in another tensor, as Kahan's sum does.
        self.is_compensated = False
        # The latest rounding error.
        self.residual: Any = None
        # The largest step that it was meant to take.
        self.largest_step = 0.0
        # Whether its updates depend on it through more than elementwise arithmetic, once known.
        self.feeds_back: bool | None = None
        # The sum of all its steps that were judged, and their number.
        self.path, self.judgements = 0.0, 0
        self.run: Run | None = None

    def lives_in(self, target: Any) -> bool:
        """One line of an optimiser updates its weights and its state alike."""
        memory = self.updated_in and self.updated_in()
        return memory is None or (target is not None and memory is target.untyped_storage())

    def sleep(self) -> None:
        if self.wakes_at <= self.rounds_read:
            self.wakes_at = self.rounds_read + min(3 * self.rounds_read, _LONGEST_SLEEP)

    def begin_round(self) -> None:
        self.rounds += 1
        self.calls_in_round, self.is_awake = 0, self.rounds >= self.wakes_at


class Run:
    """An unbroken stretch of small updates. A reset or a leap begins another."""

    def __init__(self, start: Any, dtype: Any) -> None:
        self.start, self.dtype, self.rounds, self.is_due = start, dtype, 0, False
        # In the latest rounds: the sums of its changes, and of the spacings that they had to cross.
        self.changes = self.spacings = 0.0
        self.nudge = _NUDGE * (np.abs(start) + _NUDGE)
        # When it was last judged: the exact value, and its error.
        self.exact, self.error = start, np.zeros_like(start)
        # The farthest that it was meant to go, and its largest size.
        self.reach = self.size = 0.0


class Shadow:
    """A followed value's trace in one tensor. The numbers arrive when the samples are read."""

    __slots__ = (
        "after_meeting",
        "dtype",
        "is_difference",
        "narrowest",
        "offsets",
        "real",
        "route",
        "run",
    )

    def __init__(self, dtype: Any, route: int = 0, after_meeting: int = 0) -> None:
        # The tensor's type, and the one with the fewest digits that the value has been through.
        self.dtype = self.narrowest = dtype
        # The places that it has been through, as bits.
        self.route = route
        # It is positive for two calls, from the one that was given two shadows of the value.
        self.after_meeting = after_meeting
        self.real: Any = None
        # Three rows to add to `real`: zero, its error, and what is left of the nudge.
        self.offsets: Any = None
        # None if the tensor is not the value itself, but something computed from it.
        self.run: Run | None = None
        # Whether it stems from the new value minus the old one.
        self.is_difference = False


class Entry(NamedTuple):
    """One change of a followed value. The last sample of its formula is that of the result."""

    state: State
    call: PackedCall
    formula: Formula
    # By the positions of the samples.
    sources: dict[int, Shadow]
    result: Shadow
    # The round that it ends, or 0.
    round: int


def read_samples(entries: Sequence[Entry]) -> dict[int, Any]:
    """Return each sample in float64 by its `id`, with one copy for each device and type."""
    groups: dict[Any, dict[int, Any]] = defaultdict(dict)
    for entry in entries:
        for sample in entry.formula.samples:
            groups[sample.device, sample.dtype][id(sample)] = sample
    arrays = {}
    for samples in groups.values():
        values, start = torch.cat([*samples.values()]).cpu().double().numpy(), 0
        for key, sample in samples.items():
            arrays[key] = values[start : (start := start + sample.numel())].copy()
    return arrays


def advance(entry: Entry, arrays: dict[int, Any]) -> None:
    """Give the result its shadow."""
    state, result, samples = entry.state, entry.result, entry.formula.samples
    *inputs, real = (arrays[id(each)] for each in samples)
    rows = np.empty((len(inputs), 3, len(real)))
    for at, values in enumerate(inputs):
        rows[at] = values
    state.calls.append(entry.call[0])
    sources = {at: shadow for at, shadow in entry.sources.items() if shadow.real is not None}
    if not sources:  # the value is new, or has just woken
        if not entry.round:
            return
        at = min(entry.sources, key=lambda each: _sum(real - inputs[each]))
        shadow = sources[at] = entry.sources[at]
        shadow.real, shadow.offsets = inputs[at], np.zeros_like(rows[at])
        shadow.run = _run_from(shadow)
    for at, shadow in sources.items():
        rows[at] += _offsets_left(shadow, inputs[at])
    try:
        exact = entry.formula.function(*torch.from_numpy(rows)).numpy()
    except NotImplementedError:  # before torch 2.4, fused optimisers run only on GPUs
        return
    result.real, result.offsets = real, exact - real
    residual = result.offsets[0].copy()
    result.offsets[0] = 0
    result.offsets[2] -= residual
    change, at = min((_sum(exact[0] - inputs[at]), at) for at in sources)
    size = _sum(inputs[at])
    if change <= size / 2:
        run = result.run = sources[at].run or _run_from(result)
        types = result.dtype, sources[at].narrowest
        result.narrowest = max(types, key=lambda each: limits_of(each).epsilon)
        if not any(each.is_difference for each in sources.values()):
            run.changes += change
            run.spacings += size * limits_of(result.dtype).epsilon
            if residual.any():
                state.residual = residual
            return
    values = sum(each.run is not None for each in sources.values())
    result.is_difference = values > 1 or any(each.is_difference for each in sources.values())
    if result.is_difference and state.residual is not None:
        kept = min(_sum(real - state.residual), _sum(real + state.residual))
        state.is_compensated |= kept < _SAME_ERROR * _sum(state.residual)


def _offsets_left(shadow: Shadow, values: Any) -> Any:
    """Something else may have written the tensor, as `zero_` or a renormalisation does."""
    intact = shadow.real == values
    if intact.all():
        return shadow.offsets
    if _sum(values - shadow.real) > _sum(shadow.real) / 2:
        shadow.run = None
    return shadow.offsets * intact


def _run_from(shadow: Shadow) -> Run:
    run = Run(shadow.real, shadow.dtype)
    shadow.offsets[1], shadow.offsets[2] = 0, run.nudge
    return run


def _sum(values: Any) -> float:
    return float(np.abs(values).sum())

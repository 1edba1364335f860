"""Look up a trace's calls by their key, and its values by their contents."""

from __future__ import annotations

import bisect
import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, Tuple

import numpy as np

from ..sites import FORWARD
from .distances import Sketch, recorded_sums, relative
from .trace import COMPLETE, EVALUATION, INPUT, PART, SETTING, UPDATE, WEIGHT, Entry, Trace

# A step, a phase and a module.
Scope = Tuple[int, str, str]
# How many of a key's later occurrences may be a call's partner, and how many values are searched.
_LATER_CALLS, _NEARBY_VALUES = 8, 2048


def scope_of(entry: Entry) -> Scope:
    return entry.step, entry.phase, entry.module


class RecordedRun:
    """Calls and values are known by their numbers, which count from 0."""

    def __init__(self, trace: Trace) -> None:
        self.ending = trace.ending
        updates = (at for at, entry in enumerate(trace.entries) if entry.operation == UPDATE)
        first_update = next(updates, None)
        self.trains = first_update is not None
        self.entries: list[Entry] = []
        # By value: the slices of it that the program has cast or read out.
        self.parts: dict[int, set[int]] = defaultdict(set)
        # By update: its optimiser's settings.
        self.settings: dict[int | None, dict[str, float]] = defaultdict(dict)
        for at, entry in enumerate(trace.entries):
            if entry.operation == SETTING:
                self.settings[len(self.entries)][entry.name] = entry.scale
            elif entry.operation == PART:
                for value in entry.reads:
                    self.parts[value].add(entry.views)
            else:
                self.entries.append(self.aligned(entry, has_updated=at >= (first_update or 0)))
        self.values = [value for entry in self.entries for value in entry.values]
        self._makers = [at for at, entry in enumerate(self.entries) for _ in entry.values]
        self.last_step = max((entry.step for entry in self.entries), default=0)
        self.has_modules = any(entry.module for entry in self.entries)
        # By scope, and by step and phase: the roundoff of the coarsest call.
        self.roundoffs: dict[tuple[Any, ...], float] = {}
        # By scope: its last result, unless the trace ends before that step does.
        self.last_results: dict[Scope, int] = {}
        # By step and phase: how many calls it has, and whether one of them is a compiled graph.
        self.calls: dict[tuple[int, str], int] = defaultdict(int)
        self.compiled: set[tuple[int, str]] = set()
        # By step: the factor of its GradScaler.
        self.scales = {entry.step: entry.scale for entry in self.entries if entry.scale != 1}
        # By step, and by whether they are in a module: how many calls it has without gradients.
        self.evaluations = Counter(
            (each.step, bool(each.module))
            for each in self.entries
            if each.phase == EVALUATION
            if each.operation not in (INPUT, WEIGHT)
        )
        self._first_values: list[int] = []
        self._by_key: dict[tuple[Any, ...], list[int]] = defaultdict(list)
        self._by_size: dict[tuple[int, str, int], list[int]] = defaultdict(list)
        self._index()
        self._exports = self._find_exports()
        # The calls that its model has a part in.
        self._model_calls = self._find_model_calls()
        self._final_results = self._find_final_results()
        # The calls that this run has an equal of, and all that led to those.
        self._reached: set[int] = set()
        # How many of its model's calls there are, and are reached, apart from a validation's.
        self.model_calls = sum(self.entries[at].phase != EVALUATION for at in self._model_calls)
        self.model_calls_reached = 0
        # By key: the first occurrence that no call of this run has been paired with.
        self._next: dict[tuple[Any, ...], int] = defaultdict(int)
        # The values that one of this run's agrees with.
        self.claimed: set[int] = set()
        # Those of them whose partner has left its module.
        self.delivered: set[int] = set()
        self._latest = 0
        self._sums: dict[tuple[int, str, int], Any] = {}

    def step_of(self, step: int, *, has_updated: bool) -> int:
        """Until an optimiser has run, each call of the model counts as a step."""
        return 1 if self.trains and not has_updated else step

    def aligned(self, entry: Entry, *, has_updated: bool) -> Entry:
        """Return an entry of either run with the step and the phase by which it is paired."""
        step = self.step_of(entry.step, has_updated=has_updated)
        phase = FORWARD if entry.is_forward and not self.trains else entry.phase
        return entry if (step, phase) == entry[:2] else entry._replace(step=step, phase=phase)

    def _index(self) -> None:
        number = 0
        for at, entry in enumerate(self.entries):
            scope = scope_of(entry)
            self._first_values.append(number)
            self._by_key[entry.key].append(at)
            if entry.operation not in (INPUT, WEIGHT, UPDATE):
                for key in (scope, scope[:2]):
                    self.roundoffs[key] = max(self.roundoffs.get(key, 0.0), entry.roundoff)
                self.calls[scope[:2]] += 1
                if self.ending == COMPLETE or entry.step < self.last_step:
                    self.last_results[scope] = number
            if entry.compiled:
                self.compiled.add(scope[:2])
            for value in entry.values:
                if value.sketch:
                    self._by_size[entry.step, entry.phase, math.prod(value.shape)].append(number)
                number += 1

    def _find_exports(self) -> dict[Scope, list[int]]:
        """Return each scope's results: those that another module reads, and its last."""
        exported = set(self.last_results.values())
        for at, entry in enumerate(self.entries):
            for value in entry.reads:
                maker = self.maker(value)
                if maker.phase == entry.phase and maker.module != entry.module:
                    exported.add(value)
            if entry.compiled:
                exported.update(self.values_of(at))
        exports = defaultdict(list)
        for number in sorted(exported):
            if self.maker(number).operation not in (INPUT, WEIGHT):
                exports[scope_of(self.maker(number))].append(number)
        return dict(exports)

    def _find_model_calls(self) -> set[int]:
        calls: set[int] = set()
        for at, entry in enumerate(self.entries):
            is_in_model = entry.module or entry.operation == UPDATE or not self.has_modules
            is_after_model = any(self._makers[each] in calls for each in entry.reads)
            if (is_in_model or is_after_model) and entry.operation not in (INPUT, WEIGHT):
                calls.add(at)
        return calls

    def _find_final_results(self) -> dict[int, int]:
        """Return the last value that each step computes from its model, before any gradient."""
        finals, ended = {}, set()
        for at, entry in enumerate(self.entries):
            if not entry.is_forward:
                ended.add(entry.step)
            if at in self._model_calls and entry.step not in ended and entry.values[0].sketch:
                finals[entry.step] = self._first_values[at]
        if self.ending != COMPLETE and self.last_step not in ended:
            finals.pop(self.last_step, None)
        return finals

    def has_new_shapes_after(self, step: int) -> bool:
        shapes: dict[bool, set[Any]] = {False: set(), True: set()}
        for entry in (each for each in self.entries if each.module):
            shapes[entry.step > step].update(value.shape for value in entry.values)
        return not shapes[True] <= shapes[False]

    def final_result(self, step: int) -> int | None:
        return self._final_results.get(step)

    def calls_between(self, value: int, later: int) -> list[Entry]:
        return self.entries[self._makers[value] + 1 : self._makers[later] + 1]

    def maker(self, value: int) -> Entry:
        return self.entries[self._makers[value]]

    def values_of(self, call: int) -> range:
        first = self._first_values[call]
        return range(first, first + len(self.entries[call].values))

    def exports(self, scope: Scope) -> list[int]:
        """Return the next few results of a scope that nothing has claimed."""
        unclaimed = (each for each in self._exports.get(scope, ()) if each not in self.claimed)
        return [each for each, _ in zip(unclaimed, range(_LATER_CALLS))]

    def results_of_pass(self, scope: Scope, shape: Sequence[int], *, of_graphs: bool) -> list[int]:
        """Return the unclaimed results of this size and width, whichever module they belong to."""
        return [
            each
            for each in self._by_size.get((*scope[:2], math.prod(shape)), ())
            if each not in self.claimed and self.values[each].shape[-1:] == shape[-1:]
            if (self.maker(each).compiled if of_graphs else self.is_export(each))
        ]

    def first_call_between(self, value: int, later: int) -> Entry | None:
        """Return the first call that reads a value, if that is in the scope of a later one."""
        scope, calls = (
            scope_of(self.maker(later)),
            slice(self._makers[value], self._makers[later] + 1),
        )
        readers = (each for each in self.entries[calls] if value in each.reads)
        return next((each for each in readers if scope_of(each) == scope), None)

    def is_export(self, value: int) -> bool:
        return value in self._exports.get(scope_of(self.maker(value)), ())

    def next_calls(self, entry: Entry) -> Sequence[int]:
        """Return the next occurrences of a call's key."""
        first = self._next[entry.key]
        return self._by_key.get(entry.key, [])[first : first + _LATER_CALLS]

    def claim(self, value: int, by: Entry) -> None:
        """A value that was found by its contents may be another call's, which is then left open."""
        self.accept(value)
        self._latest = value
        if self.maker(value).key == by.key:
            self.pass_over(self._makers[value])

    def accept(self, value: int) -> None:
        """One of this run's values agrees with it, which vouches for the calls that led to it."""
        self.claimed.add(value)
        left = [value]
        while left:
            if (call := self._makers[left.pop()]) not in self._reached:
                self._reached.add(call)
                entry = self.entries[call]
                self.model_calls_reached += call in self._model_calls and entry.phase != EVALUATION
                left += entry.reads

    def pass_over(self, call: int) -> None:
        key = self.entries[call].key
        self._next[key] = max(self._next[key], bisect.bisect_right(self._by_key[key], call))

    def nearest(self, sketch: Sketch, size: int, scope: Scope, *, anywhere: bool) -> int | None:
        """Return the value of this size that is nearest, in the scope or `anywhere` in its pass."""
        group = (*scope[:2], size)
        numbers = self._by_size.get(group)
        if not numbers:
            return None
        if group not in self._sums:
            self._sums = {key: sums for key, sums in self._sums.items() if key[0] == scope[0]}
            sums = recorded_sums(b"".join(self.values[each].sketch for each in numbers))
            self._sums[group] = sums.reshape(len(numbers), -1)
        first = max(bisect.bisect(numbers, self._latest) - _NEARBY_VALUES, 0)
        nearby = range(first, min(first + 2 * _NEARBY_VALUES, len(numbers)))
        rows = [at for at in nearby if anywhere or self.maker(numbers[at]).module == scope[2]]
        if not rows:
            return None
        with np.errstate(all="ignore"):
            shares = relative(self._sums[group][rows] - sketch.sums, sketch.scales)
            sizes = np.square(shares).sum(1)
        # Of equal values, such as a result and its copy, one that is still unclaimed comes first.
        tied = [numbers[rows[at]] for at in np.flatnonzero(sizes == sizes.min())]
        return min(tied, key=lambda each: (each in self.claimed, not self.is_export(each)))

"""Find the values that a program updates again and again, and follow a few of them.

A value recurs if it comes back, through elementwise arithmetic alone, to a place in the program
that it has passed before. That covers `x += u` and `x = x + u` as well as
`x.copy_(d * x + (1 - d) * y)`. Nothing here reads a number, so nothing waits for a GPU.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import torch

from ....judge.record import Arithmetic
from ...calls import PendingCall
from ...sites import BACKWARD
from ...tensors import ByStorage, has_values, storage_of, whole_of
from .changes import (
    Change,
    Formula,
    changes_of,
    complete,
    formula_before,
    inputs_of,
    result_of,
    sample_of,
)
from .roles import Role, Roles
from .shadows import Entry, Group, Shadow, State

_MOST_PLACES, _MOST_VIEWS = 1 << 11, 1 << 10
# New recurring values are looked for now and then: after the run has grown by this factor, or by
# this many calls. In between, only the values that are being followed cost any time.
_GROWTH, _LONGEST_REST = 8, 1 << 19
# At each place, a look lasts for this many steps or this many calls.
_STEPS_TO_LOOK, _CALLS_TO_LOOK, _CALLS_TO_LOOK_IN_MODULE = 3, 1 << 13, 1 << 8
# For its first rounds a value is followed everywhere, and then only on the ways that led back.
_ROUNDS_TO_LEARN = 3
# It is given up if it has gone through this many calls without coming back.
_LONGEST_ROUND = 48
# Stochastic rounding may add uniform noise that was drawn at most this many calls ago, and then
# multiplied by a tensor: the spacing of the type. This bit marks such a product in a trail.
_FRESH_NOISE, _DITHER = 16, 1
_ADDING = (Arithmetic.ADDS, Arithmetic.ADDS_AT_INDICES, Arithmetic.AVERAGES_BATCHES)


class _Place:
    """One operation on one line."""

    __slots__ = ("calls", "considered", "is_on_a_route", "look", "passed", "step", "steps")

    def __init__(self, number: int) -> None:
        # Its two bits in a trail: the value has passed it, and it has chosen whether to follow it.
        self.passed, self.considered = 2 << 2 * number, 4 << 2 * number
        # The number of its latest look, the latest step in that, and the steps and calls so far.
        self.look = self.step = self.steps = self.calls = 0
        self.is_on_a_route = False


class _Note(NamedTuple):
    """What is known of a tensor that elementwise arithmetic has made."""

    size: int
    # The places that it has been through, as bits, and the last of them.
    trail: int
    last: _Place
    # A weak reference to the memory that it was first read from.
    home: Any
    # One for each followed value that it stems from.
    shadows: dict[State, Shadow]
    # If it holds uniform random numbers: the number of the call that drew them.
    drawn: int


class _Plan(NamedTuple):
    """What is left to do for a change, once it has been made."""

    change: Change
    note: _Note
    # For each followed value, its shadows by the positions of the inputs that hold them.
    sources: dict[State, dict[int, Shadow]]
    formula: Formula | None


class Recurrences:
    def __init__(self, record: Callable[[Entry], None]) -> None:
        self._record = record
        self._key = ByStorage().key
        self._places: dict[Hashable, _Place] = {}
        self._groups: dict[Hashable, Group] = {}
        self._roles = Roles()
        self._look, self._next_look = 0, 0
        # Up to this step, a new value's route may lead through any place.
        self._learns_until = 0
        # Weak references to those that have been seen.
        self._optimisers: set[Any] = set()

    def before(self, call: PendingCall) -> Callable[[PendingCall], None] | None:
        site = call.site
        if site.phase == BACKWARD:
            if not site.accumulates:
                return None
        elif site.module_call and call.args and _is_activation(call.args[0]):
            return None
        key = call.operation, site.line, site.library_line, site.file
        place = self._places.get(key)
        if place is None:
            if len(self._places) >= _MOST_PLACES:
                return None
            place = self._places[key] = _Place(len(self._places))
        if call.operation.arithmetic is Arithmetic.DRAWS_NOISE:
            return functools.partial(self._note_noise, place)
        changes: Iterable[Change]
        if self._is_looking(place, call):
            changes = changes_of(call)
        elif (place.is_on_a_route or site.step <= self._learns_until) and self._holds_followed(
            call.args
        ):
            changes = [each for each in changes_of(call) if self._holds_followed(each.args)]
        else:
            return None
        plans = [plan for each in changes if (plan := self._plan(call, each, place))]
        return functools.partial(self._after, plans) if plans else None

    def _is_looking(self, place: _Place, call: PendingCall) -> bool:
        """All places begin to look together, since a value must be seen all the way round."""
        site = call.site
        is_new = site.optimiser and site.optimiser not in self._optimisers
        if is_new:
            self._optimisers = {each for each in self._optimisers if each()} | {site.optimiser}
        if is_new or call.number >= self._next_look:
            self._look += 1
            rest = min(_GROWTH * call.number + _CALLS_TO_LOOK, _LONGEST_REST)
            self._next_look = call.number + rest
        if place.look != self._look:
            place.look, place.step, place.steps, place.calls = self._look, 0, 0, 0
        if place.step != site.step:
            place.step, place.steps = site.step, place.steps + 1
        place.calls += 1
        if site.module_call:
            return place.steps <= _STEPS_TO_LOOK and place.calls <= _CALLS_TO_LOOK_IN_MODULE
        if place.steps <= _STEPS_TO_LOOK and place.calls <= _CALLS_TO_LOOK:
            return True
        # A total may begin at any time, and a program has few.
        return not site.optimiser and getattr(call.args[0], "ndim", None) == 0

    def _holds_followed(self, values: Iterable[Any]) -> bool:
        for each in values:
            if type(each) is list:
                if self._holds_followed(each):
                    return True
            elif isinstance(each, torch.Tensor) and each.layout is torch.strided:
                note = self._note_of(each)
                if note and (note.shadows or note.drawn):
                    return True
        return False

    def _note_of(self, tensor: Any) -> _Note | None:
        notes = tensor.untyped_storage().__dict__.get(self._key)
        return notes.get(tensor.storage_offset()) if notes else None

    def _plan(self, call: PendingCall, change: Change, place: _Place) -> _Plan | None:
        operation, target = call.operation, change.target
        inputs = inputs_of(call, change)
        if not inputs or not all(map(has_values, inputs)):
            return None
        size = max(map(torch.Tensor.numel, inputs)) if target is None else target.numel()
        in_place = target is not None and not operation.unread_first and not operation.buffers
        # The carrier is the input that the result continues. `x += u` does not continue `u`.
        carrier, carried = target if in_place else inputs[0], None
        trail = drawn = 0
        sources: dict[State, dict[int, Shadow]] = {}
        for at, tensor in enumerate(inputs):
            note = self._note_of(tensor)
            if not note or not note.size == size == tensor.numel():
                continue
            if len(operation.written) > 1 and tensor is not target:
                continue  # a fused optimiser's weight and states each have a change of their own
            drawn = max(drawn, note.drawn)
            if in_place and tensor is not target:
                trail |= note.trail & _DITHER
            else:
                trail |= note.trail
                if not carried or note.trail & place.passed > carried.trail & place.passed:
                    carrier, carried = tensor, note
            for state, shadow in note.shadows.items():
                sources.setdefault(state, {})[at] = shadow
        adds = operation.arithmetic in _ADDING
        if call.number - drawn >= _FRESH_NOISE:
            drawn = 0
        if drawn and _multiplies_tensors(call, inputs):
            trail |= _DITHER
        if trail & _DITHER:
            trail, sources = 0 if adds else _DITHER, {}
        if sources:
            sources = {e: held for e, held in sources.items() if _goes_through(place, e)}
        home = carried.home if carried and not operation.unread_first else None
        home = home or weakref.ref(storage_of(carrier if target is None else target))
        comes_back = trail & place.passed and not trail & place.considered
        decays = operation.scales and carried and carried.last is place
        if comes_back and (adds or decays):
            trail |= place.considered
            position = change.position if in_place else None
            if new := self._choose(call, place, carrier, home, position):
                at = next(at for at, each in enumerate(inputs) if each is carrier)
                sources[new] = {at: Shadow(carrier.dtype)}
        place.is_on_a_route |= bool(sources or drawn)
        formula = None
        for state in sources:
            if state.place is place and state.lives_in(target):
                state.begin_round()
            if state.is_awake and not formula:
                formula = formula_before(call, change, inputs)
        note = _Note(size, trail | place.passed, place, home, {}, drawn)
        return _Plan(change, note, sources, formula)

    def _choose(
        self, call: PendingCall, place: _Place, tensor: Any, home: Any, position: int | None
    ) -> State | None:
        """`position` is that of the tensor among the arguments, if it is updated in place."""
        if not tensor.is_floating_point() or tensor.dtype is torch.float64:
            return None
        role = self._roles.of(call.site, tensor, home())
        if len(self._groups) >= _MOST_PLACES:
            self._groups.clear()
        key = place, position, role, call.site.optimiser, tensor.dtype, tensor.device
        group = self._groups.setdefault(key, Group())
        if not group.admits(role, tensor.numel(), self._look):
            return None
        self._learns_until = call.site.step + _ROUNDS_TO_LEARN
        state = State(group, role, place, tensor.shape)
        if role is Role.GRADIENT:
            home = weakref.ref(storage_of(torch._C._current_autograd_node().variable))
        state.home = home
        if position is not None:
            state.updated_in = weakref.ref(storage_of(tensor))
        return state

    def _after(self, plans: Sequence[_Plan], call: PendingCall) -> None:
        for change, note, sources, formula in plans:
            result = result_of(call, change)
            if not has_values(result) or not result.is_floating_point():
                continue
            if result.numel() != note.size:
                note, sources = note._replace(size=0), {}
            self._keep(result, note)
            if sources and formula:
                complete(formula, call)
                formula.samples.append(sample_of(result))
            for state, held in sources.items():
                shadow = note.shadows[state] = _shadow_after(note.last, held, result.dtype)
                ends_round = state.place is note.last and state.lives_in(change.target)
                if ends_round or shadow.after_meeting:
                    state.route |= shadow.route if ends_round else note.last.passed
                if state.is_awake and formula:
                    state.memories.append(weakref.ref(storage_of(result)))
                    number = state.rounds if ends_round else 0
                    self._record(Entry(state, call.packed, formula, held, shadow, number))

    def _note_noise(self, place: _Place, call: PendingCall) -> None:
        for each in call.outputs:
            self._keep(each, _Note(each.numel(), 0, place, None, {}, call.number))

    def _keep(self, tensor: Any, note: _Note) -> None:
        notes = tensor.untyped_storage().__dict__.setdefault(self._key, {})
        if len(notes) >= _MOST_VIEWS:
            notes.clear()
        notes[tensor.storage_offset()] = note


def _is_activation(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and not whole_of(value).is_leaf


def _multiplies_tensors(call: PendingCall, inputs: Sequence[Any]) -> bool:
    return bool(call.operation.scales) and sum(each.numel() > 1 for each in inputs) > 1


def _goes_through(place: _Place, state: State) -> bool:
    state.calls_in_round += 1
    if state.is_compensated or state.calls_in_round > _LONGEST_ROUND:
        return False
    return state.rounds <= _ROUNDS_TO_LEARN or bool(state.route & place.passed)


def _shadow_after(place: _Place, held: dict[int, Shadow], dtype: Any) -> Shadow:
    """A compensated sum works out its rounding in the two calls in which old and new value meet."""
    route = place.passed
    for each in held.values():
        route |= each.route
    after_meeting = 2 if len(held) > 1 else max(next(iter(held.values())).after_meeting - 1, 0)
    return Shadow(dtype, route, after_meeting)

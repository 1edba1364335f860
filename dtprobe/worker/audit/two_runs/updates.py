"""Compare how far an optimiser's step moves the weights in each run, and its settings."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..sites import Names
from .allowance import margin, own_rounding
from .distances import ENOUGH_SAMPLES, Measured, distance_of, recorded_sums, relative
from .matching import Match, Pairing
from .notes import Note, finite
from .outcome import UPDATE, Parting, Place
from .recorded_run import RecordedRun
from .verdict import Verdict

# A GPU may compute Adam's bias correction in f32, which changes a move by less than this share.
_LEAST_SHARE = 1e-3


class Move(NamedTuple):
    """One weight's change in one step. The figures are relative to the weight's size."""

    weight: Any
    size: float
    # How far it is from the recorded run's move, and the most that rounding explains.
    difference: float
    explained: float

    @property
    def is_off(self) -> bool:
        return self.difference > self.explained


class Updated(NamedTuple):
    """A weight after a step, and the notes on it from before and after."""

    weight: Measured
    match: Match
    before: Note
    after: Note


class Updates:
    def __init__(self, verdict: Verdict, names: Names) -> None:
        self._verdict, self._names = verdict, names
        # The largest difference that rounding has explained in a step's gradients.
        self._gradients = 0.0

    def note_gradients(self, difference: float) -> None:
        self._gradients = max(self._gradients, difference)

    def moves(self, weights: Iterable[Updated], pairing: Pairing) -> list[Move]:
        moves = []
        for each in weights:
            moves.append(move := self._move_of(each, pairing))
            distance = each.match.distance
            if distance and distance.samples < ENOUGH_SAMPLES and not distance.identical:
                each.after.level = max(each.after.level, move.size)
        return moves

    def _move_of(self, updated: Updated, pairing: Pairing) -> Move:
        """What earlier steps left between the runs is taken out, so that it excuses nothing."""
        weight, _, before, after = updated
        if after.sums is None or after.partner is None:  # one of the runs has a NaN
            return Move(weight.tensor, 0.0, math.inf, pairing.rounding)
        scales = weight.sketch_like(pairing.run.values[after.partner]).scales
        ours, theirs = after.sums - before.sums
        own, apart = map(distance_of, relative(np.array([ours, ours - theirs]), scales))
        # Adam follows the gradients' signs, of which a share as large as their error flips.
        expected = own.size * math.sqrt(self._gradients) + pairing.rounding
        return Move(weight.tensor, own.size, apart.size, expected * margin(apart.samples))

    def judge(self, moves: Sequence[Move], place: Place, other_settings: str) -> None:
        """Judge a step after which the runs' weights are not identical."""
        verdict, move, name = self._verdict, _typical(moves), None
        if not (move.is_off or verdict.first_bits) and (worst := _worst_matrix(moves)):
            move, name = worst, self._names.of_known_weight(worst.weight) or None
        if move.is_off:
            subject = f"{name} moves" if name else "The weights move"
            reason = other_settings or f"{subject} otherwise, although the backward passes agree"
            sizes = finite(move.difference), finite(move.explained)
            verdict.differ(Parting(place, reason, UPDATE, *sizes, weight=name))
        elif other_settings:
            verdict.differ(Parting(place, other_settings, UPDATE))
        elif not verdict.first_bits:
            reason = "The same gradients give other bits in the weights"
            verdict.first_bits = Parting(place, reason, difference=move.difference)


def keep_sums(note: Note, weight: Measured, run: RecordedRun) -> None:
    if note.agrees and note.partner is not None and not weight.is_discrete:
        value = run.values[note.partner]
        note.sums = np.array([weight.sketch_like(value).sums, recorded_sums(value.sketch)])


def _typical(moves: Sequence[Move]) -> Move:
    """Adam turns a gradient of mere noise into a full step, so most weights must be off."""
    return sorted(moves, key=_excess)[(len(moves) - 1) // 2]


def _worst_matrix(moves: Sequence[Move]) -> Move | None:
    """While all bits are the same, one is enough. A bias may still get noise from another rank."""
    matrices = (each for each in moves if each.weight.ndim > 1)
    off = (each for each in matrices if each.is_off and each.difference > _LEAST_SHARE * each.size)
    return max(off, key=_excess, default=None)


def _excess(move: Move) -> float:
    return move.difference / move.explained


def other_settings(ours: Mapping[str, float], theirs: Mapping[str, float], *, level: float) -> str:
    """A rate may have been computed from the model's results, which differ by `level`."""
    leeway = own_rounding(level) * margin(math.inf)
    return ". ".join(
        f"`{name}` is {value:g} in this run, and {theirs[name]:g} in the recorded one"
        for name, value in ours.items()
        if not math.isclose(value, theirs.get(name, value), rel_tol=leeway)
    )

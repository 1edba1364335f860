"""Compare how far an optimiser's step moves the weights in each run, and its settings."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .allowance import margin, own_rounding
from .distances import Measured, distance_of, recorded_sums, relative
from .matching import Pairing
from .notes import Note
from .recorded_run import RecordedRun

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


def keep_sums(note: Note, weight: Measured, run: RecordedRun) -> None:
    if note.agrees and note.partner is not None and not weight.is_discrete:
        value = run.values[note.partner]
        note.sums = np.stack([weight.sketch_like(value).sums, recorded_sums(value.sketch)])


def move_of(
    weight: Measured, pairing: Pairing, *, before: Note, after: Note, gradients: float
) -> Move:
    """What earlier steps have left between the runs is taken out, so that it excuses nothing."""
    if after.sums is None or after.partner is None:  # one of the runs has a NaN
        return Move(weight.tensor, 0.0, math.inf, pairing.rounding)
    scales = weight.sketch_like(pairing.run.values[after.partner]).scales
    ours, theirs = after.sums - before.sums
    own, apart = (distance_of(relative(each, scales)) for each in (ours, ours - theirs))
    # Adam follows the gradients' signs, of which a share as large as their error flips.
    expected = own.size * math.sqrt(gradients) + pairing.rounding
    return Move(weight.tensor, own.size, apart.size, expected * margin(apart.samples))


def typical(moves: Sequence[Move]) -> Move:
    """Adam turns a gradient of mere noise into a full step, so most weights must be off."""
    return sorted(moves, key=_excess)[(len(moves) - 1) // 2]


def worst_matrix(moves: Sequence[Move]) -> Move | None:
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

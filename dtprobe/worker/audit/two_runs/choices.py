"""Describe a discrete choice that came out otherwise in the recorded run."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from ...judge.plain import named_arguments
from ..calls import Call
from . import sketches
from .distances import lowest_value
from .outcome import Flip, Place
from .trace import Value

# The hash is tried with every combination of this many near ties turned the other way.
_TIES = 8
_MOST_SCORES = 1 << 26


def describe_flip(call: Call, chosen: Any, recorded: Value | None, level: float, at: Place) -> Flip:
    """`level` is the relative difference of the scores, and `recorded` the other run's choices."""
    ranked = _scores_and_choices(call, chosen)
    if ranked is None:
        return Flip(at)
    scores, choices, dim = ranked
    gaps, rivals = _nearest_rivals(scores, choices, dim)
    ties = gaps.flatten().argsort()[:_TIES].tolist()
    flipped = recorded and _flipped(choices.flatten(), rivals.flatten(), ties, recorded)
    first = (flipped or ties)[0]
    ordinary = scores[scores.isfinite() & (scores > lowest_value(call.args[0].dtype))]
    gap = float(gaps.flatten()[first])
    return Flip(
        at,
        index=tuple(map(int, np.unravel_index(first, chosen.shape))),
        chosen=int(choices.flatten()[first]),
        runner_up=int(rivals.flatten()[first]),
        gap=gap if math.isfinite(gap) else None,
        noise=level * math.sqrt(float(ordinary.square().mean().nan_to_num())),
        confirmed=bool(flipped),
    )


def _scores_and_choices(call: Call, chosen: Any) -> tuple[Any, Any, int] | None:
    """For a call such as `argmax` or `topk`, return both with the same number of dimensions."""
    operation, scores = call.operation, call.args[0]
    if not operation.picks_by_size or chosen.dtype != torch.int64 or scores.numel() > _MOST_SCORES:
        return None
    dim = named_arguments(operation.function, call.args, call.kwargs).dim
    scores, choices = scores.cpu().double(), chosen.cpu()
    if dim is None or not scores.ndim:
        return scores.flatten(), choices.flatten(), 0
    return scores, choices if choices.ndim == scores.ndim else choices.unsqueeze(dim), dim


def _nearest_rivals(scores: Any, choices: Any, dim: int) -> tuple[Any, Any]:
    """For each choice, return the other score that is nearest: how near, and its index."""
    ordered, indices = scores.sort(dim)
    ranks, last = indices.argsort(dim).gather(dim, choices), scores.shape[dim] - 1
    beside = [(ranks + step).clamp(0, last) for step in (-1, 1)]
    own = scores.gather(dim, choices)
    below, above = (
        (ordered.gather(dim, each) - own).abs().nan_to_num(math.inf).where(each != ranks, math.inf)
        for each in beside
    )
    return below.minimum(above), indices.gather(dim, beside[0].where(below <= above, beside[1]))


def _flipped(choices: Any, rivals: Any, ties: Sequence[int], recorded: Value) -> Sequence[int]:
    """Return the ties that give the recorded hash if each goes to its rival."""
    if choices.numel() != math.prod(recorded.shape):
        return ()
    for count in range(1, len(ties) + 1):
        for some in map(list, itertools.combinations(ties, count)):
            other = choices.clone()
            other[some] = rivals[some]
            if sketches.digest_of(sketches.real(other)) == recorded.digest:
                return some
    return ()

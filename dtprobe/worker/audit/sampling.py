"""Choose the calls to judge: each new kind of call, and as many repeats as a budget of work allows.

The choice never depends on the clock, so a second run of a program judges the same calls.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import torch

from .history import Signature
from .operations import Operation

# Work is counted in elements that are compared with float64, at about 40 ns each.
_FIRST_BUDGET, _WORK_OF_ANY_JUDGEMENT = 6e6, 2e4
# A long row is read in full, at this much work for each element.
_WORK_OF_READING = 0.05
# Repeats may take this share of the program's own work, which is estimated from its calls.
_SHARE_FOR_REPEATS = 0.04
_WORK_OF_ANY_CALL, _WORK_OF_A_CPU_ELEMENT, _WORK_OF_A_GPU_ELEMENT = 500, 5e-3, 1e-4
# Generation makes new shapes with every token. Past this many kinds of call of one operation, a
# new kind counts as a repeat, unless one of its sizes has crossed a power of two.
_EXACT_KINDS, _EXACT_KINDS_OF_A_GRAPH = 256, 4
# The gap between judged repeats grows by an eighth each time, up to this many calls.
_LONGEST_GAP = 1000
# A call whose values are this much larger or smaller than before may overdraw the budget.
_NEW_MAGNITUDE = 32


@dataclass
class Kind:
    """How the calls that share a `Signature` have been judged so far."""

    # The work of judging one call, and the budget that each call adds.
    cost: float
    credit: float
    calls: int = 0
    # The value of `calls` at which it is next judged, if the budget allows.
    due: int = 0
    # A kind that is new, or whose values have changed in size, is judged even with no budget left.
    new: bool = True
    rescaled: bool = False
    # Magnitudes between these two are near enough to those at which it has been judged.
    least: float = math.inf
    greatest: float = 0.0
    seen_not_finite: bool = False


def _rounded(signature: Any) -> Hashable:
    if isinstance(signature, tuple):
        return tuple(map(_rounded, signature))
    return signature.bit_length() if isinstance(signature, int) else signature


def _postpone(kind: Kind) -> None:
    """Pass over the next few calls of this kind. One that was never judged stays new."""
    kind.due = kind.calls + 1 + min(kind.calls // 8, _LONGEST_GAP)


class Sampler:
    def __init__(self, *, judges_repeats: bool, whole_up_to: int) -> None:
        self._judges_repeats, self._whole_up_to = judges_repeats, whole_up_to
        self._rounded_kinds: dict[Hashable, Kind] = {}
        self._kinds_of: Counter[Operation] = Counter()
        self._budget = _FIRST_BUDGET

    def chooses(self, signature: Signature) -> bool:
        """Count a call that is about to run, and return whether to judge it."""
        kind: Kind | None = signature.kind
        if kind is None:
            kind = signature.kind = self._new_kind(signature.arguments)
        kind.calls += 1
        self._budget += kind.credit
        is_affordable = self._budget >= kind.cost
        return (is_affordable or kind.new or kind.rescaled) and self.is_due(kind)

    def is_due(self, kind: Kind) -> bool:
        return kind.calls >= kind.due and (self._judges_repeats or kind.new or kind.rescaled)

    def settle(self, kind: Kind, magnitude: float, *, chosen: bool, intact: bool) -> bool:
        """Return whether to judge a call that has run, given the size of its values.

        It was either `chosen` by `chooses`, or its magnitude is outside its kind's known range. The
        second can be judged only if it is `intact`.
        """
        if not chosen:
            known = magnitude == math.inf and kind.seen_not_finite
            if known or not magnitude or not self._judges_repeats:
                return False
            if self._budget < -_FIRST_BUDGET:
                return False
            kind.rescaled, kind.due = True, 0
            if not intact:
                return False
        if not kind.new:
            self._budget -= kind.cost
        if magnitude == math.inf:
            kind.seen_not_finite = True
        elif magnitude:
            kind.least = min(kind.least, magnitude / _NEW_MAGNITUDE)
            kind.greatest = max(kind.greatest, magnitude * _NEW_MAGNITUDE)
        kind.new = kind.rescaled = False
        _postpone(kind)
        return True

    def _new_kind(self, key: tuple[Any, ...]) -> Kind:
        operation = key[0]
        self._kinds_of[operation] += 1
        elements = sum(each.numel() for each in key if isinstance(each, torch.Size))
        elements += operation.inner_elements
        on_cpu = all(each.type == "cpu" for each in key if isinstance(each, torch.device))
        work = elements * (_WORK_OF_A_CPU_ELEMENT if on_cpu else _WORK_OF_A_GPU_ELEMENT)
        read = elements * _WORK_OF_READING if operation.in_blocks else 0
        compared = elements if operation.is_graph else min(elements, self._whole_up_to)
        kind = Kind(
            cost=_WORK_OF_ANY_JUDGEMENT + operation.inner_work + compared + read,
            credit=_SHARE_FOR_REPEATS * (_WORK_OF_ANY_CALL + work),
        )
        similar = self._rounded_kinds.setdefault(_rounded(key), kind)
        exact_kinds = _EXACT_KINDS_OF_A_GRAPH if operation.is_graph else _EXACT_KINDS
        if self._kinds_of[operation] > exact_kinds:
            kind.new, kind.least, kind.greatest = similar.new, similar.least, similar.greatest
        return kind

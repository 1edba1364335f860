"""Compare a graph's results with those of its eager runs, and give the verdict.

Compiled code may round in other places than eager code, and add in another order. So an element is
wrong only if it lies much further from float64 than the eager run and every perturbed run do.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, Optional, Sequence

import numpy as np
import torch

from ...judge.reference import is_inexact, wide_type
from ...judge.tolerance import F32, limits_of
from ...judge.verdicts import Judgement, Mismatch, Verdict
from ..tensors import MASK

# One tensor for each result. None where there is none, as for an input that has no gradient.
Results = Sequence[Optional[Any]]
# How many times further from float64 than the other runs a sound element may lie.
_MULTIPLE = 4.0
# The largest of millions of normal errors is about this many times their median.
_MEDIANS = 8.0
# Always sound: this many last places of the element, and of f32 at the largest element. A formula
# such as 1 + erf(x) loses that much where torch's own kernel need not.
_OWN_PLACES, _PLACES_OF_LARGEST = 2.0, 32.0
# A tie falls the same way in this many runs once in ten million times.
_MOST_RUNS = 24
# If this share of a result is still wrong after a few runs, more would not excuse it.
_FEW_RUNS, _CLEARLY_WRONG, _MANY_ELEMENTS = 8, 0.25, 64
# Of a larger result, about this many evenly spaced elements are compared.
_MOST_ELEMENTS = 1 << 21
# A sound result in 16 bits is nearer to float64 than this share of its norm.
_FAR = 0.1


class _Comparison:
    """One result. It keeps only the elements that no run has excused so far."""

    def __init__(self, position: int, actual: Any, exact: Any) -> None:
        self.position, self._shape, self._dtype = position, tuple(actual.shape), actual.dtype
        self._is_float = is_inexact(actual)
        self._whole, actual = _numbers(exact), _numbers(actual)
        self.total = actual.numel()
        self._step = _step(math.prod(self._shape))
        self._places = torch.arange(self.total, device=actual.device)
        self._actual, self._exact = actual, self._whole
        self._allowed = self._least = self._rounding()
        self._drop_excused()

    @property
    def wrong(self) -> int:
        return len(self._places)

    def excuse_by(self, other: Any) -> None:
        """Allow a multiple of what another sound run differs from float64 by."""
        if not self.wrong:
            return
        if other is None or tuple(other.shape) != self._shape:
            self._allowed = torch.full_like(self._allowed, math.inf)
        else:
            errors = _distance(_numbers(other), self._whole)
            allowed = _MULTIPLE * errors[self._places]
            if self._is_float:
                typical = errors.median().nan_to_num(0, 0)
                allowed += self._least + _MEDIANS * typical
            else:
                allowed = torch.where(allowed > 0, math.inf, allowed)
            self._allowed = torch.maximum(self._allowed, allowed)
        self._drop_excused()

    def mismatch(self) -> Mismatch:
        worst = int((_distance(self._actual, self._exact) - self._allowed).argmax())
        return Mismatch(
            output=self.position,
            index=tuple(
                map(int, np.unravel_index(int(self._places[worst]) * self._step, self._shape))
            ),
            expected=self._exact[worst].item(),
            actual=self._actual[worst].item(),
            allowed=self._allowed[worst].item(),
            count=self.wrong,
            total=self.total,
        )

    def _rounding(self) -> Any:
        if not self._is_float:
            return torch.zeros(self.total, dtype=torch.float64, device=self._whole.device)
        limits, sizes = limits_of(self._dtype), self._whole.abs().nan_to_num(0, 0)
        largest = _sizes(self._whole).max() if self.total else 0.0
        of_largest = _PLACES_OF_LARGEST * min(limits.epsilon, F32.epsilon) * largest
        # Compiled kernels may flush f32's subnormals.
        smallest = max(limits.smallest, min(limits.smallest_normal, F32.smallest_normal))
        return _OWN_PLACES * (limits.epsilon * sizes + smallest) + of_largest

    def _drop_excused(self) -> None:
        wrong = _distance(self._actual, self._exact) > self._allowed
        self._places, self._actual, self._exact, self._allowed, self._least = (
            each[wrong]
            for each in (self._places, self._actual, self._exact, self._allowed, self._least)
        )


def is_compared_in_part(results: Results) -> bool:
    return any(each is not None and _step(each.numel()) > 1 for each in results)


def _step(elements: int) -> int:
    """It is odd, so that it does not keep to a few columns of a row of 2^n."""
    return elements // _MOST_ELEMENTS | 1


def _numbers(tensor: Any) -> Any:
    tensor = tensor.flatten()[:: _step(tensor.numel())]
    tensor = tensor.cpu() if tensor.is_mps else tensor  # Apple's GPUs have no float64
    return tensor.to(wide_type(tensor.dtype) if is_inexact(tensor) else torch.int64)


def _distance(values: Any, exact: Any) -> Any:
    """It is infinite if only one of two values is NaN, and at least 1 between unequal integers."""
    same = (values == exact) | (values.isnan() & exact.isnan())
    if is_inexact(exact):
        return (values - exact).abs().nan_to_num(math.inf, math.inf).masked_fill(same, 0)
    return (values.double() - exact.double()).abs().clamp(min=1).masked_fill(same, 0)


def judge(
    actual: Results,
    *,
    eager: Results,
    widened: Callable[[], Results | None],
    perturbed: Callable[[int], Results],
    names: Sequence[str],
) -> Judgement:
    """`widened` returns None if there is no such run. The eager one then stands in for it."""
    differing = []
    for at, (own, expected) in enumerate(zip(actual, eager)):
        if own is None or expected is None:
            continue
        if own.shape != expected.shape or own.dtype != expected.dtype:
            what = f"{names[at]} is {_form(own)} and should be {_form(expected)}"
            return Judgement(Verdict.WRONG, malformed=what)
        if _Comparison(at, own, expected).wrong:
            differing.append(at)
    exact = (widened() if differing else None) or eager
    comparisons = []
    for at in differing:
        is_usable = exact[at] is not None and exact[at].shape == eager[at].shape  # type: ignore[union-attr]
        comparison = _Comparison(at, actual[at], (exact if is_usable else eager)[at])
        comparison.excuse_by(eager[at])
        if comparison.wrong:
            comparisons.append(comparison)
    for run in range(_MOST_RUNS):
        if not comparisons or (run >= _FEW_RUNS and any(map(_is_clearly_wrong, comparisons))):
            break
        results = perturbed(run)
        for each in comparisons:
            each.excuse_by(results[each.position])
        comparisons = [each for each in comparisons if each.wrong]
    if not comparisons:
        return Judgement(Verdict.SOUND)
    worst = max(comparisons, key=lambda each: each.wrong / each.total)
    return Judgement(Verdict.WRONG, mismatch=worst.mismatch())


def strays(actual: Results, exact: Results) -> bool:
    """Whether a result is further from float64 than ordinary rounding would take it."""
    for own, wide in zip(actual, exact):
        if own is not None and wide is not None and is_inexact(own) and own.shape == wide.shape:
            wide = _numbers(wide)
            errors = _distance(_numbers(own), wide).nan_to_num(0, 0)
            if errors.norm() > _FAR * _sizes(wide).norm():
                return True
    return False


def _sizes(values: Any) -> Any:
    return values.abs().nan_to_num(0, 0).masked_fill(values.real <= MASK, 0)


def _is_clearly_wrong(comparison: _Comparison) -> bool:
    return comparison.wrong > max(_MANY_ELEMENTS, _CLEARLY_WRONG * comparison.total)


def _form(tensor: Any) -> str:
    return f"{str(tensor.dtype).replace('torch.', '')}{list(tensor.shape)}"

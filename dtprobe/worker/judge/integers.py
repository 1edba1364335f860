"""Compare integers, booleans and indices with their reference. They have no tolerance."""

from __future__ import annotations

from typing import Any, Callable

import numpy as np

from .output import Output
from .reference import to_array
from .verdicts import Judgement, Verdict

# Takes an `Output`, and marks the elements that are right though they differ from the reference.
Ties = Callable[[Any], Any]


def judge_integers(output: Output) -> Judgement:
    exact, actual = output.exact, output.actual
    undefined: Any = np.False_
    if exact.dtype.kind == "f" and actual.dtype.kind != "b":
        # C++ does not define the cast of a NaN, or of a float that is out of range.
        limits, exact = np.iinfo(actual.dtype), np.trunc(exact)
        undefined = ~((exact >= limits.min) & (exact < limits.max + 1))
    # From one integer type to another, a cast wraps.
    output.exact = exact.astype(actual.dtype, copy=False)
    wrong = (actual != output.exact) & ~undefined
    if wrong.any() and (ties := output.reference.record.ties):
        wrong = wrong & ~ties(output)
    return output.judgement(Verdict.WRONG, wrong) if wrong.any() else Judgement(Verdict.SOUND)


def no_ties(_output: Output) -> Any:
    """For indices where torch documents which of several equal values it picks."""
    return np.False_


def _picks_equal_value(values: Any, output: Output, axis: int) -> Any:
    """Mark the indices along an axis that point at the same value as the reference's do."""
    shape = [*values.shape]
    shape[axis] = -1
    actual, exact = output.actual.reshape(shape), output.exact.reshape(shape)
    inside = (actual >= 0) & (actual < values.shape[axis])
    picked, best = (np.take_along_axis(values, at * inside, axis) for at in (actual, exact))
    equal = (picked == best) | ((picked != picked) & (best != best))
    return (inside & equal).reshape(output.actual.shape)


def ties_along(position: int, *, distinct: bool = False) -> Ties:
    """For indices into the dimension that the argument at `position` names.

    With `distinct`, no index may occur twice in a row, as after a sort.
    """

    def ties(output: Output) -> Any:
        args, kwargs = output.reference.arguments
        if not output.position or kwargs.get("stable"):
            return np.False_
        axis = args[position] if position < len(args) else kwargs.get("dim", -1)
        equal = _picks_equal_value(np.atleast_1d(to_array(args[0])), output, axis)
        if distinct and equal.ndim:
            repeats = np.diff(np.sort(output.actual, axis), axis=axis) == 0
            return equal & ~repeats.any(axis, keepdims=True)
        return equal

    return ties


def ties_in_image(dimensions: int) -> Ties:
    """For indices that count through the last `dimensions`, as those of pooling do."""

    def ties(output: Output) -> Any:
        images = to_array(output.reference.arguments[0][0])
        flat = images.reshape(*images.shape[:-dimensions], -1)
        return _picks_equal_value(flat, output, -1) if output.position else np.False_

    return ties

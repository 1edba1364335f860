"""Comparisons, logic, bits, counting and searching, whose results are integers or booleans."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from ..blocks import blocks_of, nonzero_in_blocks
from ..definitions import PlainCall, defined, in_common_type
from ..output import Output
from ..record import EXACT, SUMMED, Record
from ..reference import map_tensors, to_array
from ..verdicts import NoReferenceError


def _comparison(name: str, compare: Callable[..., Any], **changes: Any) -> dict[str, Record]:
    """torch rounds or wraps both sides to one type. It is also right to compare them as given."""

    def as_given(output: Output) -> Any:
        return compare(*map_tensors(to_array, output.reference.arguments[0])) == output.actual

    plain = in_common_type(compare)
    return EXACT.named(name, plain=plain, ties=as_given, elementwise=True, **changes)


def _shifts_too_far(output: Output) -> Any:
    """C++ defines no shift by a negative number, or by the type's width or more."""
    bits = map_tensors(to_array, output.reference.arguments[0][1])
    return np.asarray((bits < 0) | (bits >= 8 * output.actual.itemsize))


def bincount(x: Any, weights: Any = None, minlength: int = 0) -> Any:
    return np.bincount(x, weights, minlength)


def arange(*limits: Any, dtype: Any = None, **_: Any) -> Any:
    start, end, step = (0, *limits, 1) if len(limits) == 1 else (*limits, 1)[:3]
    steps = np.arange(math.ceil((end - start) / step))
    if dtype is None or dtype.is_floating_point:
        return start + step * steps
    return int(start) + int(step) * steps


def _histc(call: Any, result: Any) -> PlainCall:
    """Count in blocks, and also count the values that rounding could put in another bin."""
    if not result.is_floating_point() or not call.self.numel():
        raise NoReferenceError("only a histogram of floats is judged")
    low, high = call.min, call.max
    if low == high:
        low, high = (float(each) for each in call.self.aminmax())
    if low == high:
        low, high = low - 1, high + 1
    edges = np.linspace(low, high, call.bins + 1)
    reach = 4 * torch.finfo(result.dtype).eps * max(abs(low), abs(high))
    below = np.zeros((3, len(edges)), np.int64)
    for block in map(np.sort, blocks_of(call.self)):
        below += np.searchsorted(block, [edges - reach, edges, edges + reach])
    near = below[2] - below[0]
    args = [torch.from_numpy(each + 0.0) for each in (np.diff(below[1]), near[:-1] + near[1:])]
    return PlainCall("", lambda counts, _unsure: counts, args, {}, result)


def _is_unsorted(call: Any) -> bool:
    """A search in a sequence that is not sorted has no defined result."""
    if getattr(call, "sorter", None) is not None:
        return False
    sequence = call.boundaries if hasattr(call, "boundaries") else call.sorted_sequence
    return not bool((sequence[..., 1:] >= sequence[..., :-1]).all())


def _searched(sequence: Any, values: Any, *, right: bool, sorter: Any = None) -> Any:
    if sorter is not None:
        sequence = np.take_along_axis(sequence, sorter, -1)
    side: Any = "right" if right else "left"
    if sequence.ndim == 1:
        return np.searchsorted(sequence, values, side)
    places = np.zeros(values.shape, np.int64)
    for row in np.ndindex(*sequence.shape[:-1]):
        places[row] = np.searchsorted(sequence[row], values[row], side)
    return places


def searchsorted(sequence: Any, values: Any, *, right: bool = False, **options: Any) -> Any:
    right = right or options.get("side") == "right"
    return _searched(sequence, values, right=right, sorter=options.get("sorter"))


def bucketize(values: Any, boundaries: Any, *, right: bool = False, **_: Any) -> Any:
    return _searched(boundaries, values, right=right)


def isin(values: Any, among: Any, *, invert: bool = False, **_: Any) -> Any:
    return np.isin(values, among, invert=invert)


def unique(x: Any, with_inverse: bool, with_counts: bool = False) -> Any:
    values, inverse, counts = np.unique(x, return_inverse=True, return_counts=True)
    inverse = inverse.reshape(x.shape)
    return values, inverse if with_inverse else None, counts if with_counts else None


def _has_any_order(call: Any) -> bool:
    """numpy takes all NaNs for one value, and torch each for a value of its own."""
    return not call.sorted or bool(call.self.isnan().any())


_LOGIC = EXACT.but(elementwise=True)
_SHIFTS = _LOGIC.but(ties=_shifts_too_far)
_SEARCHES = EXACT.but(is_ambiguous=_is_unsorted)
_UNIQUE = EXACT.but(is_ambiguous=_has_any_order)
RECORDS = (
    _comparison("eq", np.equal),
    _comparison("ne", np.not_equal),
    _comparison("lt", np.less, orders=True),
    _comparison("le", np.less_equal, orders=True),
    _comparison("gt", np.greater, orders=True),
    _comparison("ge", np.greater_equal, orders=True),
    _LOGIC.defined("isnan", np.isnan),
    _LOGIC.defined("isinf", np.isinf),
    _LOGIC.defined("logical_not", np.logical_not),
    _LOGIC.defined("logical_and", np.logical_and),
    _LOGIC.defined("logical_or", np.logical_or),
    _LOGIC.defined("logical_xor", np.logical_xor),
    _LOGIC.defined("bitwise_not", np.invert),
    _LOGIC.defined("bitwise_and", np.bitwise_and),
    _LOGIC.defined("bitwise_or", np.bitwise_or),
    _LOGIC.defined("bitwise_xor", np.bitwise_xor),
    _SHIFTS.defined("bitwise_left_shift lshift ilshift", np.left_shift),
    _SHIFTS.defined("bitwise_right_shift rshift irshift", np.right_shift),
    _LOGIC.defined("gcd", np.gcd),
    EXACT.defined("nonzero", np.argwhere, in_blocks=nonzero_in_blocks),
    SUMMED.defined("arange", arange),
    SUMMED.defined("bincount", bincount),
    SUMMED.named(
        "histc",
        plain=_histc,
        sensitivity=lambda reference, _, precision: (
            reference.inputs[1] + reference.inputs[0] * precision.storage
        ),
    ),
    _SEARCHES.named("searchsorted", plain=in_common_type(searchsorted)),
    _SEARCHES.named("bucketize", plain=in_common_type(bucketize)),
    EXACT.named("isin", plain=in_common_type(isin)),
    _UNIQUE.named("unique", plain=defined(unique, "self return_inverse")),
    _UNIQUE.named("unique2", plain=defined(unique, "self return_inverse return_counts")),
)

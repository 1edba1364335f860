"""Cut a call that is too large to copy into smaller calls, each with its part of the result.

A row of a softmax or an image of a batch does not depend on its neighbours, so it can be judged
alone. The kernel under test still ran on the whole tensor, where faults of size show.
"""

from __future__ import annotations

import random
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

from .axes import Axis, Ways, shared_axis
from .definitions import PlainCall
from .records import record_of
from .reference import map_leaves, outputs_of, tensors_in

# A call that cannot be cut is judged whole up to this size, which takes about 1 GiB to compare.
_LARGEST_WHOLE = 1 << 25
# How many tensors of a `_foreach` operation or an optimiser's step are judged at a time.
_LIST_ITEMS = 6


class Focus(NamedTuple):
    """The element that the part must contain."""

    output: int
    element: tuple[int, ...]


def size_of(call: PlainCall) -> int:
    """Estimate the cost of judging a call, as a number of elements."""
    size: int = sum(each.numel() for each in tensors_in((call.args, call.result)))
    extra_size = record_of(call.name).extra_size
    return size + extra_size(call) if extra_size else size


def items_of(call: PlainCall, rng: random.Random, focus: Focus | None) -> Iterator[PlainCall]:
    """Split an operation on lists of tensors into calls on lists of one."""
    results = call.result if record_of(call.name).on_lists else outputs_of(call.result)
    count = len(results)
    others = rng.sample(range(count), min(count, _LIST_ITEMS - 2))
    # An optimiser's step writes several lists, which a focus counts through one after the other.
    for at in [focus.output % count] if focus else sorted({0, count - 1, *others}):
        args = [
            each[at : at + 1] if isinstance(each, (list, tuple)) else each for each in call.args
        ]
        yield call._replace(args=args, result=results[at])


def parts_of(
    call: PlainCall, *, elementwise: bool, limit: int, rng: random.Random, focus: Focus | None
) -> Iterator[PlainCall]:
    """Yield the call if it is within `limit`, or else its start, its end and a random part.

    With a `focus`, yield only the part that holds it.
    """
    if size_of(call) <= limit:
        yield call
        return
    call = call._replace(result=outputs_of(call.result))
    in_blocks = record_of(call.name).in_blocks
    for axes in _ways_to_cut(call, elementwise=elementwise):
        if focus and any(focus.output not in axis.outputs for axis in axes):
            continue
        if axes and not _outputs_along(call, axes[0]):
            continue
        for place in [0.0] if focus else [0.0, 1.0, rng.random()]:
            part = call
            for axis in axes:
                part = _shrink(part, axis, limit=limit // 4, place=place, focus=focus)
            summarised = []
            if in_blocks and size_of(part) > limit:
                summarised = [*in_blocks(part, _places_in_row(part, rng, focus))]
            yield from summarised or ([part] if size_of(part) <= _LARGEST_WHOLE else [])
            if part is call:
                break


def _places_in_row(row: PlainCall, rng: random.Random, focus: Focus | None) -> list[float]:
    if focus is None:
        return [0.0, 1.0, rng.random()]
    shape = row.result[focus.output].shape
    return [max((at / size for at, size in zip(focus.element, shape) if size > 1), default=0.0)]


def _shrink(
    call: PlainCall, axis: Axis, *, limit: int, place: float, focus: Focus | None
) -> PlainCall:
    """Cut along one axis, as far as brings the call within `limit`."""
    inputs = {at: dim for at, dim in axis.inputs.items() if at < len(call.args)}
    outputs = _outputs_along(call, axis)
    if size_of(call) <= limit or not outputs:
        return call
    lengths = {call.result[at].shape[dim] for at, dim in outputs.items()}
    given = (each.shape[dim] for at, dim in inputs.items() for each in _along(call.args[at], dim))
    lengths.update(each for each in given if each > 1)
    if len(lengths) > 1 and not axis.grouped:
        return call  # as when `gather` reads only a corner of its input
    whole = min(lengths)
    length = max(int(whole * _share_to_keep(call, axis, limit)), 1)
    if length >= whole:
        return call
    start = round(place * (whole - length))
    if focus:
        dim = outputs[focus.output]
        position = focus.element[dim] * whole // call.result[focus.output].shape[dim]
        start = min(position, whole - length)

    def narrow(value: Any, *, dim: int) -> Any:
        ratio = value.shape[dim] // whole if _along(value, dim) else 0
        return value.narrow(dim, start * ratio, length * ratio) if ratio else value

    args = axis.cut(call.args, start, length) if axis.cut else list(call.args)
    for at, dim in inputs.items():
        args[at] = map_leaves(partial(narrow, dim=dim), args[at])
    result = [
        narrow(each, dim=outputs[at]) if at in outputs else None
        for at, each in enumerate(call.result)
    ]
    return call._replace(args=args, result=result)


def _outputs_along(call: PlainCall, axis: Axis) -> dict[int, int]:
    """Return `axis.outputs` without those that the call did not compute."""
    computed = (at for at, each in enumerate(call.result) if each is not None)
    return {at: axis.outputs[at] for at in computed if at in axis.outputs}


def _share_to_keep(call: PlainCall, axis: Axis, limit: int) -> float:
    """Arguments that a later axis will cut count as half of the limit at most."""
    uncut = [each for at, each in enumerate(call.args) if at not in axis.inputs and not axis.cut]
    fixed: int = sum(each.numel() for each in tensors_in(uncut))
    return max(limit - fixed, limit // 2) / max(size_of(call) - fixed, 1)


def _along(value: Any, dim: int) -> list[Any]:
    """Return the tensors in an argument that have this dimension. The others are broadcast."""
    return [each for each in tensors_in(value) if -each.ndim <= dim < each.ndim]


def _ways_to_cut(call: PlainCall, *, elementwise: bool) -> Ways:
    if elementwise:
        rank = next(tensors_in(call.result)).ndim
        return [[shared_axis(call, dim) for dim in range(-rank, 0)]]
    ways_to_cut = record_of(call.name).ways_to_cut
    return ways_to_cut(call) if ways_to_cut else [[]]

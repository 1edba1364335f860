"""Judge a reduction or a scan whose one row is too long to copy, by reading it in blocks.

Each block is summarised in a few numbers. The call on all the summaries has the same result as the
call on the row, and is small enough for the judge.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, Callable, Iterator, List

import numpy as np
import torch

from .definitions import PlainCall, on_arrays
from .reference import to_array

_BLOCK = 1 << 16
# A longer sum is allowed no more error than one of this length, which is about 1% in f32. The CPU's
# norms, dot products and sums of slices keep running sums, which lose up to 0.5% at this length.
_MOST_TERMS = 1 << 19

# Takes a call and the places to judge, from 0 for the start of its result to 1 for the end.
InBlocks = Callable[[PlainCall, List[float]], Iterator[PlainCall]]


def _slices(tensor: Any) -> Iterator[Any]:
    if tensor.numel() <= _BLOCK:
        yield tensor
    elif len(tensor) == 1:
        yield from _slices(tensor[0])
    else:
        rows = max(_BLOCK * len(tensor) // tensor.numel(), 1)
        for start in range(0, len(tensor), rows):
            yield from _slices(tensor[start : start + rows])


def blocks_of(tensor: Any) -> Iterator[Any]:
    """Yield a tensor's values in order, as flat arrays."""
    return (to_array(each).ravel() for each in _slices(tensor))


def summary_of_sum(values: Any) -> Sequence[Any]:
    """Return two terms with the same sum, which cancel as much as the values do."""
    if values.dtype.kind not in "fc":
        return [values.sum(dtype=np.int64)]
    half, spread = values.sum() / 2, np.sqrt(np.square(np.abs(values)).sum() / 2)
    return [half + spread, half - spread] if np.isfinite(spread) else [half, half]


def _summarised(summarise: Callable[..., Any], *tensors: Any) -> Any:
    with np.errstate(all="ignore"):
        summaries = [summarise(*blocks) for blocks in zip(*map(blocks_of, tensors))]
    return torch.from_numpy(np.array(summaries))


def reduced(summarise: Callable[..., Any], combine: Callable[..., Any]) -> InBlocks:
    """Judge a reduction to one value.

    `summarise` takes a block, and `combine` an array of all the summaries. Both then take the
    call's other arguments, and `combine` also the row's length, as `count`.
    """

    def parts(call: PlainCall, _places: list[float]) -> Iterator[PlainCall]:
        given = [each[0] if _is_list_of_one(each) else each for each in call.args]
        rows = [*itertools.takewhile(torch.is_tensor, given)]
        options, count = given[len(rows) :], rows[0].numel()
        if any(each is None or each.numel() != 1 for each in call.result):
            return
        summaries = _summarised(lambda *x: summarise(*x, *options, **call.kwargs), *rows)

        def definition(values: Any) -> Any:
            results = combine(values, *options, count=count, **call.kwargs)
            results = results if isinstance(results, tuple) else (results,)
            return [np.reshape(each, call.result[0].shape) for each in results]

        yield _on_summaries(call, definition, [summaries], count)

    return parts


def _is_list_of_one(value: Any) -> bool:
    """A `_foreach` operation has its tensor in a list."""
    return isinstance(value, (list, tuple)) and len(value) == 1 and torch.is_tensor(value[0])


def scanned(summarise: Callable[..., Any], scan: Callable[..., Any]) -> InBlocks:
    """Judge stretches of a scan, each continued from the summaries of all that is before it."""

    def definition(before: Any, stretch: Any) -> Any:
        return scan(np.concatenate([before.ravel(), stretch]))[before.size :]

    def parts(call: PlainCall, places: list[float]) -> Iterator[PlainCall]:
        row, result = call.args[0].squeeze(), call.result[0].squeeze()
        if row.ndim != 1 or call.args[0].shape[call.args[1]] != len(row):
            return
        summaries = _summarised(summarise, row)
        for block in {min(int(place * len(summaries)), len(summaries) - 1) for place in places}:
            stretch = slice(block * _BLOCK, (block + 1) * _BLOCK)
            part = call._replace(result=[result[stretch]])
            yield _on_summaries(part, definition, [summaries[:block], row[stretch]], stretch.stop)

    return parts


def _on_summaries(call: PlainCall, definition: Any, args: list[Any], terms: int) -> PlainCall:
    terms = min(call.terms or terms, _MOST_TERMS)
    return call._replace(function=on_arrays(definition), args=args, kwargs={}, terms=terms)


def nonzero_in_blocks(call: PlainCall, places: list[float]) -> Iterator[PlainCall]:
    """Count all the elements that are not zero, and judge the indices of some stretches of them."""
    (tensor,), (result,) = call.args, call.result
    length = min(_BLOCK // tensor.ndim, len(result))
    starts = {round(place * (len(result) - length)) for place in places}
    positions: dict[int, list[Any]] = {start: [np.zeros(0, np.int64)] for start in starts}
    count = offset = 0
    for block in blocks_of(tensor):
        after = count + int(np.count_nonzero(block))
        for start in starts:
            if count < start + length and start < after:
                wanted = slice(max(start - count, 0), start + length - count)
                positions[start].append(np.flatnonzero(block)[wanted] + offset)
        count, offset = after, offset + block.size
    if count != len(result):
        # Only the shapes are compared then, so this reference needs no memory.
        zeros = torch.zeros((), dtype=torch.int64, device="cpu").expand(count, tensor.ndim)
        yield call._replace(function=lambda: zeros, args=())
        return
    indices = on_arrays(lambda flat: np.stack(np.unravel_index(flat, tensor.shape), 1))
    for start, found in positions.items():
        args, rows = [torch.from_numpy(np.concatenate(found))], result[start : start + length]
        yield call._replace(function=indices, args=args, result=[rows])

"""Reductions, scans and sorting."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from ...judge.record import Accuracy
from .. import edges
from ..cases import Case, Dtype, Input, Row, call, constant, normal, uniform

OTHER, LENGTH = 5, 37


def _directions(**options: Any) -> tuple[Case, Case]:
    """Kernels that run along rows and down columns have little in common."""
    rows, columns = normal(OTHER, LENGTH), normal(LENGTH, OTHER)
    return call(rows, dim=1, **options), call(columns, dim=0, **options)


def _reduction(*, least: int = 1, backward: bool = True, whole: bool = True) -> Iterator[Case]:
    rows, columns = _directions()
    yield from edges.common_edges(rows, LENGTH, least=least, backward=backward)
    yield from edges.common_edges(columns, LENGTH, OTHER, least=least, backward=backward)
    yield call(normal(3, LENGTH, 20), dim=1)
    for case in (rows, columns):
        yield from edges.special_values(case)
        yield from edges.magnitudes(case)
        yield from edges.long_sums(case.resized({OTHER: 2}), LENGTH)
        yield case.resized({LENGTH: 3, OTHER: 2**16 + 1})
    if backward:
        yield rows.resized({OTHER: 2, LENGTH: 2**15 + 1}).but(backward=True)
    if whole:
        yield from edges.odd_sizes(call(normal(LENGTH)), LENGTH, least=least, backward=False)
        yield from edges.long_sums(call(normal(LENGTH)), LENGTH)
        yield from edges.views(call(normal(3, 7, LENGTH)), backward=False)
    yield from edges.large(call(normal(61, 1024, scale=8), dim=1), workspace=2)


def _sum() -> Iterator[Case]:
    yield from _reduction()
    yield from edges.both_ways(call(normal(3, OTHER, 4, LENGTH), dim=(0, 2, 3)))
    yield call(normal(OTHER, LENGTH), dim=1, dtype=Dtype("f32"))
    for case in _directions():
        for length in (4096, 2**16 + 1):
            halves = case.resized({OTHER: 2, LENGTH: length})
            yield halves.with_input(0, "a long sum of equal terms", parameters=(0.5, 0.0))
    yield call(normal(2**20 + 7)).with_input(0, change=("with_spikes", 0, 1024.0))
    yield call(constant(2**16 + 1, value=0.5)).but(note="a long sum of equal terms")
    yield from edges.compiled(*(case.resized({LENGTH: 2**15 + 1}) for case in _directions()))


def _mean() -> Iterator[Case]:
    yield from _sum()
    yield call(normal(4099, mean=100)).but(note="a sum beyond f16's range")
    yield from edges.large(call(normal(61, 1024, mean=1)), workspace=2)


def _spread() -> Iterator[Case]:
    yield from _reduction(least=2)
    yield from map(edges.very_large_mean, _directions())


def _extreme(sign: float, *, backward: bool) -> Iterator[Case]:
    yield from _reduction(backward=backward)
    for case in (*_directions(), call(normal(LENGTH))):
        dim = case.inputs[0].shape.index(LENGTH)
        for length in edges.LONG_SIZES:
            long = case.resized({OTHER: 2, LENGTH: length})
            yield long.with_input(
                0, "the answer at the far end", change=("with_special", sign * 99)
            )
        yield case.with_input(0, "ties", values="multiples", parameters=(1.0, 2.0))
        yield case.with_input(0, change=("with_spikes", dim, sign * 64))


def _with_index(sign: float) -> Iterator[Case]:
    yield from _extreme(sign, backward=False)
    for case in _directions():
        yield from edges.without_ties(edges.plain(case))


def _cummax() -> Iterator[Case]:
    yield from _scan(backward=False)
    for case in _directions():
        yield from edges.without_ties(edges.plain(case))


def _products() -> Iterator[Case]:
    for case in _directions():
        near_one = case.with_input(0, values="uniform", parameters=(0.7, 1.4))
        yield from edges.plain(near_one.resized({LENGTH: 7}))
        exact = case.with_input(0, values="signed_powers", parameters=()).but(
            accuracy=Accuracy.EXACT
        )
        yield from edges.odd_sizes(exact, LENGTH)
        yield from edges.views(exact, backward=False)
        yield from edges.long_sizes(exact.resized({OTHER: 1}), LENGTH, backward=False)
        yield from edges.special_values(exact, [np.nan, 0.0])


def _scan(*, backward: bool = True) -> Iterator[Case]:
    for case in _directions():
        yield from edges.common_edges(case, LENGTH, backward=backward)
        yield from edges.special_values(case)
        yield from edges.long_sizes(case.resized({OTHER: 2}), LENGTH, backward=False)
        yield case.resized({LENGTH: 2, OTHER: 2**16 + 1})


def _cumsum() -> Iterator[Case]:
    yield from _scan()
    for case in (*_directions(), call(normal(LENGTH), dim=0)):
        ones = case.resized({LENGTH: 4096})
        yield ones.with_input(0, "a long sum of ones", parameters=(1.0, 0.0))
        # These sums are exact even in a kernel that keeps them in 16 bits.
        for length in (255, *edges.LONG_SIZES):
            sparse = case.resized({OTHER: 2, LENGTH: length}).but(accuracy=Accuracy.EXACT)
            change = ("with_spikes", case.inputs[0].shape.index(LENGTH), 1.0)
            yield sparse.with_input(0, parameters=(0.0, 0.0), change=change)
    yield from edges.large(call(normal(1021, 16), dim=1))
    yield from edges.compiled(call(normal(OTHER, 1027), dim=1))


def _ordering(*args: int) -> Iterator[Case]:
    """`args` is empty for `sort`, and holds k for `topk`."""
    rows = call(normal(OTHER, LENGTH), *args, 1)
    yield from edges.common_edges(rows, LENGTH, least=max(args, default=1), backward=False)
    yield from edges.special_values(rows, [np.inf, -np.inf])
    reason = "a GPU sorts a NaN first if a cast has set its sign bit (pytorch/pytorch#190781)"
    yield from (case.but(gpu_skip=reason) for case in edges.special_values(rows, [np.nan]))
    yield from edges.magnitudes(rows)
    yield call(normal(LENGTH, OTHER), *args, 0)
    yield call(normal(OTHER, LENGTH), *args, 1, not args)
    for length in (4099, 2**15 + 1, 2**16 + 1):
        yield call(normal(length), *args, 0).with_input(0, change=("with_special", 99.0))
    # Ties may be broken in any way, so the indices and gradients are checked on distinct values.
    distinct = call(Input((OTHER, LENGTH), "distinct"), *args, 1)
    yield from edges.plain(distinct)
    chosen = slice(None, -args[0] - 1, -1) if args else slice(None)
    yield distinct.but(definition=lambda x, *_: (None, np.argsort(x)[:, chosen]))


def _vector_norm() -> Iterator[Case]:
    yield from _reduction()
    for order in (1, np.inf):
        yield from edges.both_ways(*_directions(ord=order))
    yield call(uniform(4099, low=100, high=300)).but(note="squares beyond f16's range")


ROWS = (
    Row("sum", _sum),
    Row("mean", _mean),
    Row("var", _spread),
    Row("std", _spread),
    Row("linalg.vector_norm", _vector_norm),
    Row("logsumexp", partial(_reduction, whole=False)),
    Row("prod", _products),
    Row("amax", partial(_extreme, 1.0, backward=True)),
    Row("amin", partial(_extreme, -1.0, backward=True)),
    Row("max", partial(_with_index, 1.0)),
    Row("min", partial(_with_index, -1.0)),
    Row("argmax", partial(_extreme, 1.0, backward=False)),
    Row("argmin", partial(_extreme, -1.0, backward=False)),
    Row("cumsum", _cumsum),
    Row("cumprod", _products),
    Row("cummax", _cummax),
    Row("sort", _ordering),
    Row("topk", partial(_ordering, 3)),
)

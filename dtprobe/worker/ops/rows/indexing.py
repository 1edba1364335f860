"""Gather, scatter and the other operations that move values."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ...judge.record import Accuracy
from .. import edges
from ..cases import Case, Input, Row, call, constant, indices, mask, normal

HEIGHT, WIDTH, PICKED = 19, 37, 11


def _edges(case: Case, *sizes: int, large: bool = False) -> Iterator[Case]:
    yield from edges.common_edges(case, *sizes)
    if not case.inputs[0].dtype:
        yield from edges.special_values(case)
    for size in sizes:
        narrow = case.resized({other: 2 for other in case.sizes if other != size})
        yield from edges.long_sizes(narrow, size, backward=size != PICKED)
    if large:
        yield from edges.large(case.resized({HEIGHT: 61, WIDTH: 1024}))


def _shuffle(*shape: int, dim: int = 0) -> Input:
    return Input(shape, "permutations", (dim,), dtype="i64")


def _whole_numbers(case: Case) -> Case:
    """Their sums are exact in any order, and even when they are kept in 16 bits."""
    return case.with_inputs(
        lambda _, each: each if each.dtype else Input(each.shape, "multiples", (1.0, 3.0)),
        accuracy=Accuracy.EXACT,
    )


def _gather() -> Iterator[Case]:
    x = normal(HEIGHT, WIDTH)
    yield from _edges(call(x, 1, indices(HEIGHT, PICKED, below=WIDTH)), WIDTH, HEIGHT, large=True)
    yield from _edges(call(x, 0, _shuffle(HEIGHT, WIDTH)), HEIGHT)


def _scatter() -> Iterator[Case]:
    x = normal(HEIGHT, WIDTH)
    yield from _edges(call(x, 1, _shuffle(HEIGHT, WIDTH, dim=1), x), WIDTH, HEIGHT)
    yield from edges.both_ways(call(x, 0, _shuffle(PICKED, WIDTH), normal(PICKED, WIDTH)))


def _adding(case: Case, ones: Case) -> Iterator[Case]:
    """`case` adds HEIGHT rows into HEIGHT places, and `ones` adds 4,096 ones into one place."""
    yield from edges.plain(case)
    yield from _edges(_whole_numbers(case), HEIGHT, WIDTH)
    yield ones.but(note="a long sum of ones")


def _scatter_add() -> Iterator[Case]:
    x = normal(HEIGHT, WIDTH)
    ones = call(constant(2, value=0), 0, indices(4096, below=1), constant(4096))
    yield from _adding(call(x, 0, indices(HEIGHT, WIDTH, below=HEIGHT), x), ones)
    along_rows = call(x, 1, indices(HEIGHT, WIDTH, below=WIDTH), x)
    yield from edges.both_ways(_whole_numbers(along_rows))
    yield from edges.compiled(_whole_numbers(along_rows))


def _scatter_reduce() -> Iterator[Case]:
    x, index = normal(HEIGHT, WIDTH), indices(HEIGHT, WIDTH, below=HEIGHT)
    yield from _edges(call(x, 0, index, x, "amax").but(accuracy=Accuracy.EXACT), HEIGHT)
    yield call(x, 0, index, x, "amin").but(accuracy=Accuracy.EXACT)
    yield _whole_numbers(call(x, 0, index, x, "sum"))


def _index_add() -> Iterator[Case]:
    x = normal(HEIGHT, WIDTH)
    ones = call(constant(2, value=0), 0, indices(4096, below=1), constant(4096))
    yield from _adding(call(x, 0, indices(HEIGHT, below=HEIGHT), x), ones)
    yield from edges.both_ways(_whole_numbers(call(x, 1, indices(WIDTH, below=WIDTH), x)))


def _index_put() -> Iterator[Case]:
    x = normal(HEIGHT, WIDTH)
    ones = call(constant(2, value=0), (indices(4096, below=1),), constant(4096), True)
    yield from _adding(call(x, (indices(HEIGHT, below=HEIGHT),), x, True), ones)
    yield from edges.common_edges(call(x, (_shuffle(HEIGHT),), x).but(accuracy=Accuracy.EXACT))


def _index_select() -> Iterator[Case]:
    x = normal(HEIGHT, WIDTH)
    yield from _edges(call(x, 0, indices(PICKED, below=HEIGHT)), HEIGHT, WIDTH)
    yield from _edges(call(x, 1, _shuffle(WIDTH)), WIDTH, large=True)


def _embedding() -> Iterator[Case]:
    table = normal(HEIGHT, WIDTH)
    looked_up = call(indices(PICKED, below=HEIGHT), table).but(accuracy=Accuracy.EXACT)
    yield from _edges(looked_up, HEIGHT, WIDTH)
    # A GPU sorts the indices when there are more than 3,072.
    many = call(indices(2, 2050, below=4099), normal(4099, 8))
    yield from edges.both_ways(many, call(indices(2**16 + 1, below=2**16), normal(2**16, 2)))
    padded = call(indices(PICKED, below=HEIGHT), table, padding_idx=HEIGHT - 1)
    yield padded.but(backward=True)
    yield from edges.compiled(call(indices(3, PICKED, below=HEIGHT), table))


def _cat() -> Iterator[Case]:
    for dim, other in ((0, normal(3, WIDTH)), (1, normal(HEIGHT, 3))):
        case = call((normal(HEIGHT, WIDTH), other, other), dim)
        yield from _edges(case, WIDTH if dim else HEIGHT, large=bool(dim))
    image = replace(normal(2, 6, 7, 9), layout="channels_last")
    yield from edges.both_ways(call((image, image), 1))


def _of_matrix(*args: Any, large: bool = False) -> Callable[[], Iterator[Case]]:
    return lambda: _edges(call(normal(HEIGHT, WIDTH), *args), WIDTH, HEIGHT, large=large)


def _where() -> Iterator[Case]:
    x = normal(HEIGHT, WIDTH)
    case = call(mask(HEIGHT, WIDTH), x, x)
    yield from edges.common_edges(case, WIDTH)
    yield from edges.long_sizes(case.resized({HEIGHT: 1}), WIDTH)
    yield from edges.both_ways(call(mask(WIDTH), x, normal(HEIGHT, 1)))
    yield case.with_input(2, "nan in the input", change=("with_special", np.nan))


ROWS = (
    Row("gather", _gather),
    Row("scatter", _scatter),
    Row("scatter_add", _scatter_add),
    Row("scatter_reduce", _scatter_reduce),
    Row("index_select", _index_select),
    Row("index_add", _index_add),
    Row("index_put", _index_put),
    Row("F.embedding", _embedding),
    Row("where", _where),
    Row("masked_fill", _of_matrix(mask(HEIGHT, WIDTH), -2.5, large=True)),
    Row("cat", _cat),
    Row("tril", _of_matrix(1)),
    Row("triu", _of_matrix(1)),
    Row("flip", _of_matrix((1,), large=True)),
    Row("roll", _of_matrix(3, 1)),
)

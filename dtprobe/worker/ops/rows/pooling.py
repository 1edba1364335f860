"""Pooling and padding."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

from .. import edges
from ..cases import Case, Row, call, constant, normal

CHANNELS, WIDTH = 5, 13


def _image(dimensions: int) -> Any:
    return normal(2, CHANNELS, *(4, 7, WIDTH)[-dimensions:])


def _edges(case: Case, *, least: int) -> Iterator[Case]:
    """`least` is the smallest height and width that the case can take."""
    yield from edges.plain(case)
    yield from edges.views(case)
    yield from edges.special_values(case)
    yield from edges.magnitudes(case)
    thin = [min(each, least) for each in case.inputs[0].shape[2:-1]]
    strip = case.with_input(0, shape=(1, 1, *thin, WIDTH))
    yield from edges.odd_sizes(strip, WIDTH, least=least)
    by_channel = case.with_input(0, shape=(1, CHANNELS, *thin, 4), layout="channels_last")
    yield from edges.odd_sizes(by_channel, CHANNELS)
    for length in edges.LONG_SIZES[1::2]:
        yield strip.resized({WIDTH: length})
    if len(thin) < 2:
        yield case.with_input(0, shape=(2**16 + 1, 1, *thin, least))
    if thin:
        yield from edges.both_ways(case.with_input(0, shape=(1, 1, *thin[1:], 257, 259)))


def _pool(dimensions: int, *, averages: bool) -> Iterator[Case]:
    x = _image(dimensions)
    yield from _edges(call(x, 2, 2), least=2)
    overlapping = call(x, 3, 2, 1)
    yield from edges.both_ways(overlapping, overlapping.with_input(0, layout="channels_last"))
    yield overlapping.with_input(0, "only negative values", parameters=(-8.0, 1.0))
    yield from edges.both_ways(call(x, 2, 2, ceil_mode=True), call(x, 4, 3, 1, ceil_mode=True))
    if averages and dimensions > 1:
        yield from edges.both_ways(call(x, 2, 2, divisor_override=3))
    if averages:
        yield from edges.both_ways(call(x, 3, 1, 1, count_include_pad=False))
        kernel = {1: 1024, 2: 32, 3: 10}[dimensions]
        ones = call(constant(1, 2, *[kernel] * dimensions), kernel, kernel)
        yield ones.but(note="a long sum of ones")
    if dimensions == 2:
        yield from edges.large(call(normal(7, 8, 64, 64), 2, 2), workspace=2)
        yield from edges.compiled(overlapping)


def _adaptive(dimensions: int) -> Iterator[Case]:
    yield from _edges(call(_image(dimensions), (2, 3)[-dimensions:]), least=1)
    for counts in ((1, 1), (2, 2)):
        flat = normal(2, 3, *(64, 64)[-dimensions:], mean=1, scale=0.25)
        whole = call(flat, counts[-dimensions:])
        yield from edges.both_ways(whole, whole.with_input(0, layout="channels_last"))


def _max_pool(dimensions: int) -> Iterator[Case]:
    return edges.without_ties(_pool(dimensions, averages=False))


def _adaptive_max() -> Iterator[Case]:
    for case in edges.without_ties(_adaptive(2)):
        # A window of a larger image would hold some value twice.
        if not case.backward or math.prod(case.inputs[0].shape[2:]) <= 251:
            yield case


def _pad() -> Iterator[Case]:
    yield from _edges(call(_image(2), (1, 2, 1, 0), "constant", 0.5), least=1)
    yield from _edges(call(_image(2), (1, 1, 0, 1), "reflect"), least=2)
    yield from _edges(call(_image(2), (1, 2, 1, 0), "replicate"), least=1)
    for mode in ("constant", "reflect", "replicate", "circular"):
        for dimensions in (1, 2, 3):
            yield from edges.both_ways(call(_image(dimensions), (2, 1) * dimensions, mode))
        for length in edges.LONG_SIZES[1::2]:
            yield call(normal(1, 2, length), (3, 2), mode)
    for mode in ("constant", "reflect"):
        yield from edges.large(call(normal(7, 8, 64, 64), (1, 1, 1, 1), mode))


ROWS = (
    *(Row(f"F.max_pool{n}d", partial(_max_pool, n)) for n in (1, 2, 3)),
    *(Row(f"F.avg_pool{n}d", partial(_pool, n, averages=True)) for n in (1, 2, 3)),
    Row("F.adaptive_avg_pool1d", partial(_adaptive, 1)),
    Row("F.adaptive_avg_pool2d", partial(_adaptive, 2)),
    Row("F.adaptive_max_pool2d", _adaptive_max),
    Row("F.pad", _pad),
)

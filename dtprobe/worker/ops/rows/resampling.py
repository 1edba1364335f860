"""Resampling of images."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ...judge.record import Accuracy
from .. import edges
from ..cases import Case, Input, Row, call, constant, fixed, normal, uniform

CHANNELS, WIDTH = 5, 13
_ADDS_ATOMICALLY = "a GPU adds the terms of this gradient in 16 bits, in an order that varies"


def _with_many_terms(case: Case) -> Iterator[Case]:
    yield case.but(formats=("f32",))
    yield case.but(formats=("bf16", "f16"), gpu_skip=_ADDS_ATOMICALLY)


def _interpolate() -> Iterator[Case]:
    line, image, volume = (normal(2, CHANNELS, *(3, 7, WIDTH)[-n:]) for n in (1, 2, 3))
    for mode, accuracy in (("nearest", Accuracy.EXACT), ("bilinear", None), ("bicubic", None)):
        doubled = call(image, scale_factor=2.0, mode=mode).but(accuracy=accuracy)
        yield from edges.plain(doubled)
        yield from edges.views(doubled)
        yield from edges.odd_sizes(doubled.with_input(0, shape=(1, 2, 2, WIDTH)), WIDTH)
        by_channel = doubled.with_input(0, shape=(1, CHANNELS, 2, 3), layout="channels_last")
        yield from edges.odd_sizes(by_channel, CHANNELS)
        for size in ((11, 17), (4, 6)):
            yield from edges.both_ways(call(image, size=size, mode=mode).but(accuracy=accuracy))
        yield doubled.with_input(0, shape=(1, 1, 129, 131))
        if mode != "nearest":
            yield from edges.both_ways(call(image, size=(11, 17), mode=mode, align_corners=True))
        if mode != "bicubic":
            yield doubled.with_input(0, shape=(1, 1, 1, 2**15 + 1))
            yield doubled.with_input(0, shape=(2**16 + 1, 1, 1, 1))
            yield from edges.large(
                call(normal(7, 8, 64, 64), size=(64, 32), mode=mode), workspace=2
            )
    for x, mode in (
        (line, "linear"),
        (volume, "trilinear"),
        (line, "nearest"),
        (volume, "nearest"),
    ):
        yield from edges.both_ways(call(x, scale_factor=2.0, mode=mode))
    for mode in ("nearest", "linear"):
        long = call(normal(1, 1, WIDTH), scale_factor=2.0, mode=mode)
        yield from edges.long_sizes(long, WIDTH)
    yield from edges.compiled(call(image, scale_factor=2.0, mode="bilinear"))


def _interpolate_cases() -> Iterator[Case]:
    for case in _interpolate():
        many_terms = case.backward and dict(case.kwargs)["mode"] == "bicubic"
        yield from _with_many_terms(case) if many_terms else [case]


def _grid_sample() -> Iterator[Case]:
    def sample(image: Input, **options: Any) -> Case:
        # On these points and sizes, the coordinates are exact even in a 16-bit type.
        points = (7, WIDTH, 2) if len(image.shape) == 4 else (2, 3, WIDTH, 3)
        grid = Input((image.shape[0], *points), "multiples", (1 / 32, 36.0))
        return call(image, grid, **{"align_corners": False, **options})

    image = normal(2, CHANNELS, 4, 4)
    base = sample(image)
    line = base.with_input(1, shape=(2, 1, WIDTH, 2))
    yield from edges.plain(line)
    yield from edges.views(line)
    for case in edges.odd_sizes(line, CHANNELS, WIDTH):
        yield from _with_many_terms(case) if case.backward else [case]
    cubic = sample(image, mode="bicubic")
    yield cubic
    yield from _with_many_terms(cubic.but(backward=True))
    yield from edges.both_ways(
        sample(normal(2, CHANNELS, 3, 3), align_corners=True),
        sample(image, padding_mode="border"),
        sample(normal(2, CHANNELS, 2, 4, 4)),
    )
    yield sample(image, mode="nearest")
    for length in edges.LONG_SIZES[1::2]:
        yield sample(normal(1, 1, 4, 4)).with_input(1, shape=(1, 1, length, 2))
    # Wherever a point lands inside an image of ones, the answer is 1.
    corner = fixed(uniform(2, 1, 16, 2, low=0.9, high=0.984))
    for side in (181, 192, 257):
        for mode in ("bilinear", "nearest"):
            ones = call(constant(2, 1, side, side), corner, mode=mode, align_corners=False)
            yield ones.but(note="points near the far corner of the image")


def _pixel_shuffle() -> Iterator[Case]:
    yield from edges.common_edges(call(normal(2, 8, 3, WIDTH), 2), WIDTH)
    yield call(normal(1, 4, 1, 2**15 + 1), 2)


ROWS = (
    Row("F.interpolate", _interpolate_cases),
    Row("F.grid_sample", _grid_sample),
    Row("F.pixel_shuffle", _pixel_shuffle),
)

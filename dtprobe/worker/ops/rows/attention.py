"""Attention, through each back end that the device has."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from .. import edges
from ..cases import Backend, Case, Input, Row, call, constant, fixed, mask, normal

HEADS, QUERIES, KEYS, WIDTH = 2, 19, 37, 32


def _attend(queries: int = QUERIES, keys: int = KEYS, *, batch: int = 2, **options: Any) -> Case:
    shapes = [(batch, HEADS, length, WIDTH) for length in (queries, keys, keys)]
    return call(*(normal(*shape) for shape in shapes), **options)


def _masks() -> Iterator[Case]:
    boolean, additive = mask(2, 1, QUERIES, KEYS), fixed(normal(2, HEADS, QUERIES, KEYS))
    causal = fixed(Input((64, 64), "causal_mask", (-math.inf,)))
    yield from edges.both_ways(
        _attend(attn_mask=boolean).but(note="a boolean mask"),
        _attend(attn_mask=additive).but(note="an additive mask"),
        _attend(attn_mask=normal(2, HEADS, QUERIES, KEYS)).but(note="a learned bias"),
    )
    yield _attend(attn_mask=mask(QUERIES, KEYS)).but(note="a boolean mask")
    yield _attend(attn_mask=mask(2, 1, 1, KEYS)).but(note="a mask of the keys alone")
    for layout in ("transposed", "start_of_rows", "expanded"):
        yield _attend(attn_mask=replace(additive, layout=layout)).but(note="an additive mask")
    yield _attend(64, 64, attn_mask=causal).but(note="an additive causal mask")
    yield _attend(64, 64, attn_mask=replace(causal, parameters=(-32768.0,))).but(
        note="a large finite mask"
    )
    yield from edges.both_ways(
        _attend(64, 64, attn_mask=replace(causal, dtype="f32")).but(
            note="an f32 mask", formats=("bf16", "f16"), since=(2, 4)
        )
    )
    padded = Input((2, 1, QUERIES, 700), "constant", (1.0,), ("with_padding", 0.0), dtype="bool")
    yield _attend(keys=700, attn_mask=padded).but(note="long padding on the left")
    # Such a row gave NaN until pytorch/pytorch#133882 defined it as zero.
    for hiding, hidden in ((boolean, False), (additive, -math.inf)):
        case = _attend(attn_mask=replace(hiding, change=("with_hidden_row", hidden)))
        yield from edges.both_ways(case.but(note="a mask that hides a whole row", since=(2, 5)))


def _shapes() -> Iterator[Case]:
    for queries, keys in ((1, KEYS), (64, 64), (129, 129), (7, 255)):
        yield from edges.both_ways(_attend(queries, keys))
    for queries, keys in ((1, 1), (QUERIES, 1), (1, 1027), (255, 7), (2, 513)):
        yield _attend(queries, keys)
    for queries, keys in ((KEYS, KEYS), (128, 128), (QUERIES, KEYS)):
        yield from edges.both_ways(_attend(queries, keys, is_causal=True))
    for queries, keys in ((1, KEYS), (KEYS, QUERIES), (257, 257)):
        yield _attend(queries, keys, batch=1, is_causal=True)
    for width in (7, 8, 40, 80, 256):
        yield _attend().resized({WIDTH: width})
    yield from edges.both_ways(*(_attend().resized({WIDTH: width}) for width in (64, 128)))
    yield _attend().with_input(2, "values of another width", shape=(2, HEADS, KEYS, 48))
    yield call(normal(3, QUERIES, WIDTH), normal(3, KEYS, WIDTH), normal(3, KEYS, WIDTH))
    for queries, causal in ((KEYS, True), (1, False)):
        grouped = _attend(queries, is_causal=causal, enable_gqa=True).but(since=(2, 5))
        yield from edges.both_ways(
            grouped.with_input(0, "grouped heads", shape=(2, 6, queries, WIDTH))
        )
    for length in edges.LONG_SIZES[1::2]:
        long_keys = call(normal(1, 1, 2, 8), normal(1, 1, length, 8), normal(1, 1, length, 8))
        yield long_keys.with_input(2, change=("with_spikes", 2, 256.0))
        yield call(normal(1, 1, length, 8), normal(1, 1, 3, 8), normal(1, 1, 3, 8))
    yield call(*(normal(2**15 + 1, 1, 2, 8) for _ in range(3)))


def _cases() -> Iterator[Case]:
    base = _attend()
    yield from edges.plain(base)
    yield from _masks()
    yield from _shapes()
    aligned = ("transposed", "heads_last", "start_of_rows", "every_other", "expanded")
    yield from edges.views(base, aligned, backward=False)
    for case in edges.views(base, ("sliced", "unaligned"), backward=False):
        yield case.but(gpu_skip="attention on memory that is not aligned can crash the GPU")
    yield from edges.both_ways(edges.with_layout(base, "heads_last", range(3)))
    yield from edges.both_ways(_attend(scale=0.25).but(since=(2, 1)))
    for note, scale in (("large scores", 6.0), ("scores beyond f16's range", 200.0)):
        yield base.with_input(0, parameters=(0.0, scale)).with_input(
            1, note, parameters=(0.0, scale)
        )
    yield base.with_input(0, "equal scores", values="constant", parameters=(0.0,))
    # Whatever the weights are, their sum is 1.
    ones = call(normal(1, 2, 3, WIDTH), normal(1, 2, 4099, WIDTH), constant(1, 2, 4099, WIDTH))
    yield ones.but(note="values that are all 1")
    yield from edges.large(call(*(normal(7, 8, 64, 64) for _ in range(3))))
    yield from edges.compiled(*edges.both_ways(_attend(64, 64, is_causal=True)))


def _backend(title: str, name: str, *devices: str) -> Backend:
    return Backend(
        f"the {title} back end", ("attention_backend", name), devices, always=True, may_decline=True
    )


ROWS = (
    Row(
        "F.scaled_dot_product_attention",
        _cases,
        backends=(
            _backend("flash", "FLASH_ATTENTION", "cpu", "cuda", "hip", "xpu"),
            _backend("efficient", "EFFICIENT_ATTENTION", "cuda", "hip"),
            _backend("cuDNN", "CUDNN_ATTENTION", "cuda"),
            _backend("math", "MATH", "cpu", "cuda", "hip", "xpu"),
        ),
    ),
)

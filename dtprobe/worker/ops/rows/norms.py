"""Norms and softmax."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from .. import edges
from ..cases import Case, Dtype, Row, call, fixed, normal, uniform
from .convolutions import WITHOUT_CUDNN

BATCH, WIDTH, CHANNELS = 5, 37, 6


def running_statistics(x: Any, mean: Any, variance: Any) -> Any:
    axes = (0, *range(2, x.ndim))
    return (mean + x.mean(axes)) / 2, (variance + x.var(axes, ddof=1)) / 2


def _edges(case: Case, *, least: int = 1) -> Iterator[Case]:
    """The statistics of `case` are taken along WIDTH."""
    yield from edges.common_edges(case, WIDTH, BATCH, least=least)
    yield from edges.special_values(case, [np.nan, np.inf])
    yield from edges.magnitudes(case)
    few = case.resized({BATCH: 1, CHANNELS: 2})
    yield from edges.long_sizes(few, WIDTH)
    yield from edges.long_sums(few, WIDTH)
    yield from edges.both_ways(few.resized({WIDTH: 4096}))
    yield edges.very_large_mean(case)


def _row_norm(*parameters: Any, workspace: int = 0, **options: Any) -> Iterator[Case]:
    base = call(normal(BATCH, WIDTH), (WIDTH,), *parameters, **options)
    yield from _edges(base, least=2)
    yield from edges.long_sizes(base.resized({WIDTH: 4}), BATCH)
    yield from edges.both_ways(call(normal(2, 3, 7, WIDTH), (7, WIDTH), **options))
    yield base.with_input(0, "a constant input", values="constant", parameters=(3.0,))
    # An odd width takes other kernels, and 255 of them give more than 2^23 rows.
    for width in (1024, 255):
        yield from edges.large(base.resized({BATCH: 61, WIDTH: width}), workspace=workspace)
    yield from edges.compiled(*edges.both_ways(base.resized({WIDTH: 1027})))


def _group_norm() -> Iterator[Case]:
    affine = normal(CHANNELS), normal(CHANNELS)
    yield from _edges(call(normal(BATCH, CHANNELS, WIDTH), 2, *affine), least=2)
    image = call(normal(2, CHANNELS, 9, 11), 3, *affine)
    yield from edges.views(image)
    yield from edges.magnitudes(image.with_input(0, layout="channels_last"))
    yield edges.very_large_mean(image.with_input(0, layout="channels_last"))
    yield from edges.both_ways(call(normal(2, 64, 8, 8), 32), call(normal(2, CHANNELS, 3, 4, 7), 1))
    yield call(normal(2**16 + 1, 2, 2), 1)
    yield from edges.large(call(normal(7, 32, 32, 32), 8))


def _instance_norm() -> Iterator[Case]:
    affine = {"weight": normal(CHANNELS), "bias": normal(CHANNELS)}
    yield from _edges(call(normal(BATCH, CHANNELS, WIDTH), **affine), least=2)
    yield from edges.views(call(normal(2, CHANNELS, 9, 11)))


def _batch_norm() -> Iterator[Case]:
    statistics = fixed(normal(CHANNELS)), fixed(uniform(CHANNELS, low=0.5, high=2))

    def norm(*shape: int, training: bool = True) -> Case:
        affine = {"weight": normal(CHANNELS), "bias": normal(CHANNELS)}
        return call(
            normal(*shape),
            *(statistics if not training else (None, None)),
            **affine,
            training=training,
        )

    yield from _edges(norm(BATCH, CHANNELS, WIDTH), least=2)
    for training in (True, False):
        image = norm(3, CHANNELS, 9, 11, training=training)
        yield from edges.views(image)
        yield from edges.both_ways(image, norm(WIDTH, CHANNELS, training=training))
        yield from edges.odd_sizes(
            image.with_input(0, layout="channels_last").resized({9: 2}), CHANNELS
        )
        yield from edges.long_sizes(
            norm(WIDTH, CHANNELS, training=training).resized({CHANNELS: 2}), WIDTH
        )
        # Under autocast the parameters stay in f32.
        mixed = image.with_inputs(lambda at, each: replace(each, dtype="f32") if at else each)
        yield from edges.both_ways(mixed.but(note="f32 parameters", formats=("bf16", "f16")))
    updated = call(normal(3, CHANNELS, WIDTH, mean=2), *statistics)
    yield updated.but(function="running_statistics", definition=running_statistics)
    yield from edges.large(norm(7, CHANNELS, 64, 64, training=False))


def _softmax() -> Iterator[Case]:
    rows = call(normal(BATCH, WIDTH, scale=3), -1)
    columns = call(normal(WIDTH, BATCH, scale=3), 0)
    yield from edges.common_edges(rows, WIDTH, BATCH)
    yield from edges.common_edges(columns, WIDTH, BATCH)
    yield from edges.both_ways(call(normal(2, WIDTH, 3, 7), 1))
    yield call(normal(BATCH, WIDTH), -1, dtype=Dtype("f32"))
    for case in (rows, columns):
        yield from edges.special_values(case)
        yield from edges.magnitudes(case)
        yield from edges.long_sizes(case.resized({BATCH: 2}), WIDTH)
        yield from edges.long_sums(case.resized({BATCH: 2}), WIDTH, height=16.0)
        yield case.resized({WIDTH: 4096}).with_input(0, "equal inputs", parameters=(0.0, 0.0))
    yield from edges.long_sizes(rows.resized({WIDTH: 2}), BATCH)
    padded = rows.resized({WIDTH: 1027})
    yield padded.with_input(0, "masked inputs", change=("with_padding", -np.inf))
    yield from edges.large(call(normal(61, 1024), -1))
    yield from edges.compiled(*edges.both_ways(padded))


def _normalize() -> Iterator[Case]:
    rows = call(normal(BATCH, WIDTH), dim=-1)
    yield from edges.common_edges(rows, WIDTH)
    yield from edges.magnitudes(rows)
    yield from edges.long_sums(rows.resized({BATCH: 1}), WIDTH)


ROWS = (
    Row("F.layer_norm", lambda: _row_norm(normal(WIDTH), normal(WIDTH))),
    Row("F.rms_norm", lambda: _row_norm(normal(WIDTH), workspace=6, eps=1e-6)),
    Row("F.group_norm", _group_norm),
    Row("F.instance_norm", _instance_norm, (WITHOUT_CUDNN,)),
    Row("F.batch_norm", _batch_norm, (WITHOUT_CUDNN,)),
    Row("F.normalize", _normalize),
    Row("softmax", _softmax),
    Row("log_softmax", _softmax),
)

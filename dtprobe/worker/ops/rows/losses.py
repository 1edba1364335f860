"""Losses."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

from .. import edges
from ..cases import Case, Input, Row, call, fixed, indices, normal, uniform

BATCH, CLASSES = 19, 37


def _class_losses() -> Iterator[Case]:
    x, target = normal(BATCH, CLASSES, mean=-3, scale=2), indices(BATCH, below=CLASSES)
    each = call(x, target, reduction="none")
    yield from edges.common_edges(each, BATCH, CLASSES)
    yield from edges.magnitudes(each)
    yield from edges.odd_sizes(call(x, target), BATCH)
    yield from edges.both_ways(
        call(x, target),
        call(x, target, reduction="sum"),
        call(x, indices(BATCH, below=3), ignore_index=1),
        call(x, target, weight=fixed(uniform(CLASSES, low=0.5, high=2))),
        call(normal(2, CLASSES, 7, 9, mean=-3), indices(2, 7, 9, below=CLASSES)),
    )
    yield from edges.long_sizes(each.resized({BATCH: 2}), CLASSES)
    yield from edges.long_sizes(each.resized({CLASSES: 2}), BATCH)
    yield from edges.both_ways(call(x, target).resized({BATCH: 4099, CLASSES: 3}))
    yield from edges.large(each.resized({BATCH: 61, CLASSES: 1024}), workspace=1)


def _cross_entropy() -> Iterator[Case]:
    yield from _class_losses()
    x, target = normal(BATCH, CLASSES, scale=2), indices(BATCH, below=CLASSES)
    yield from edges.both_ways(
        call(x, target, label_smoothing=0.125),
        call(x, fixed(uniform(BATCH, CLASSES, low=0, high=0.05))),
    )
    yield from edges.compiled(*edges.both_ways(call(x, target).resized({CLASSES: 1027})))


def _elementwise_losses(target: Input) -> Iterator[Case]:
    each, mean = (call(normal(3, CLASSES), target, reduction=how) for how in ("none", "mean"))
    yield from edges.plain(each)
    yield from edges.magnitudes(each)
    yield from edges.special_values(each, [np.nan])
    yield from edges.common_edges(mean, CLASSES)
    yield from edges.both_ways(call(normal(3, CLASSES), target, reduction="sum"))
    for length in (4099, 2**16 + 1):
        x = uniform(length, low=-1, high=1)
        yield call(x, target, reduction="none").with_input(1, shape=(length,))
    yield from edges.both_ways(mean.resized({CLASSES: 4099}))


_VALUES = partial(_elementwise_losses, normal(3, CLASSES))
_PROBABILITIES = partial(_elementwise_losses, fixed(uniform(3, CLASSES, low=0.01, high=1)))
ROWS = (
    Row("F.cross_entropy", _cross_entropy),
    Row("F.nll_loss", _class_losses),
    Row("F.mse_loss", _VALUES),
    Row("F.l1_loss", _VALUES),
    Row("F.smooth_l1_loss", _VALUES),
    Row("F.binary_cross_entropy_with_logits", _PROBABILITIES),
    Row("F.kl_div", _PROBABILITIES),
)

"""Pooling, padding and resampling."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch

from ..axes import Axis, along, per_channel
from ..definitions import PlainCall
from ..integers import ties_in_image
from ..record import EXACT, SUMMED, Accuracy, Record
from ..reference import Reference
from ..tolerance import Precision
from .convolutions import window

# In epsilons. (x + 1) * width / 2 - 1 / 2 is rounded three times, which moves x by up to 2.5.
_COORDINATE_SHIFTS = (1, 1.75, 3)


def _windows(
    x: Any, kernel: int, *, stride: int, padding: int, outside: float, ceil_mode: bool
) -> Any:
    """Stack what each element of the kernel meets. Beyond the padding, that is a masked value."""
    spatial = x.ndim - 2
    counts = [_window_count(each, kernel, stride, padding, ceil_mode) for each in x.shape[2:]]
    x = np.pad(x, [(0, 0)] * 2 + [(padding, padding)] * spatial, constant_values=outside)
    if ceil_mode:
        overhang = [(0, 0)] * 2 + [(0, kernel)] * spatial
        beyond = np.pad(np.zeros(x.shape, bool), overhang, constant_values=True)
        x = np.ma.array(np.pad(x, overhang), mask=beyond)
    stack = np.ma.stack if ceil_mode else np.stack
    return stack([x[window(at, counts, stride)] for at in np.ndindex(*[kernel] * spatial)])


def _window_count(extent: int, kernel: int, stride: int, padding: int, ceil_mode: bool) -> int:
    """`ceil_mode` adds a last, partial window, unless that would start in the padding."""
    whole, rest = divmod(extent + 2 * padding - kernel, stride)
    has_partial = ceil_mode and rest and (whole + 1) * stride < extent + padding
    return whole + (2 if has_partial else 1)


def max_pool(x: Any, kernel: int, stride: int, padding: int = 0, ceil_mode: bool = False) -> Any:
    met = _windows(x, kernel, stride=stride, padding=padding, outside=-np.inf, ceil_mode=ceil_mode)
    return np.asarray(met.max(0))


def avg_pool(
    x: Any,
    kernel: int,
    stride: int,
    padding: int = 0,
    *,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Any:
    windows = partial(_windows, kernel=kernel, stride=stride, padding=padding, ceil_mode=ceil_mode)
    counted = windows(np.ones_like(x), outside=1 if count_include_pad else 0).sum(0)
    return np.asarray(windows(x, outside=0).sum(0) / (divisor_override or counted))


def adaptive_pool(reduce: Any, x: Any, counts: tuple[int, ...]) -> Any:
    for axis, count in enumerate(counts, 2):
        length = x.shape[axis]
        spans = (range(at * length // count, -(-(at + 1) * length // count)) for at in range(count))
        x = np.stack([reduce(x.take(span, axis), axis) for span in spans], axis)
    return x


def pad(x: Any, amounts: tuple[int, ...], mode: str, value: float | None = None) -> Any:
    pairs = [*zip(amounts[::2], amounts[1::2])][::-1]
    widths = [(0, 0)] * (x.ndim - len(pairs)) + pairs
    if mode == "constant":
        return np.pad(x, widths, constant_values=value or 0)
    name: Any = {"replicate": "edge", "circular": "wrap"}.get(mode, mode)
    return np.pad(x, widths, name)


def _weight(distance: Any, mode: str) -> Any:
    """Return the weight of a pixel at this distance from the point that is sampled."""
    if mode != "bicubic":
        return 1 - distance
    a = -0.75
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    return np.where(distance <= 1, near, a * (((distance - 5) * distance + 8) * distance - 4))


def _neighbours(mode: str) -> range:
    return range(-1, 3) if mode == "bicubic" else range(2)


def interpolate(x: Any, *, mode: str, align_corners: bool = False, **target: Any) -> Any:
    sizes = target.get("size") or [int(each * target["scale_factor"]) for each in x.shape[2:]]
    for axis, size in enumerate(sizes, 2):
        x, length, steps = np.moveaxis(x, axis, -1), x.shape[axis], np.arange(size)
        if mode == "nearest":
            x = x[..., steps * length // size]
        else:
            at = (steps + 0.5) * length / size - 0.5
            at = np.linspace(0, length - 1, size) if align_corners else at
            pixels = (np.floor(at).astype(int) + offset for offset in _neighbours(mode))
            x = sum(x[..., i.clip(0, length - 1)] * _weight(np.abs(at - i), mode) for i in pixels)
        x = np.moveaxis(x, -1, axis)
    return x


def grid_sample(
    x: Any, grid: Any, *, align_corners: bool, mode: str = "bilinear", padding_mode: str = "zeros"
) -> Any:
    last = np.array(x.shape[2:]) - 1
    shares = (grid[..., ::-1] + 1) / 2
    at = shares * last if align_corners else shares * (last + 1) - 0.5
    if padding_mode == "border":
        at = at.clip(0, last)
    if mode == "nearest":
        at = np.rint(at)
    images = np.arange(len(x)).reshape(-1, *[1] * len(last))
    neighbours, result = np.array(_neighbours(mode)), np.zeros((*at.shape[:-1], x.shape[1]))
    for corner in np.ndindex(*[len(neighbours)] * len(last)):
        pixel = np.floor(at).astype(int) + neighbours[list(corner)]
        weight = (_weight(np.abs(at - pixel), mode) * (pixel >= 0) * (pixel <= last)).prod(-1)
        values = x[(images, slice(None), *np.moveaxis(pixel.clip(0, last), -1, 0))]
        result += values * weight[..., None]
    return np.moveaxis(result, -1, 1)


def pixel_shuffle(x: Any, factor: int) -> Any:
    batch, _, height, width = x.shape
    blocks = x.reshape(batch, -1, factor, factor, height, width).transpose(0, 1, 4, 2, 5, 3)
    return blocks.reshape(batch, -1, height * factor, width * factor)


def _grid_sampler(call: Any, result: Any) -> PlainCall:
    """cuDNN samples bilinearly, pads with zeros and aligns the corners."""
    args = (call.self, call.grid, 0, 0, True)
    return PlainCall("grid_sampler_2d", torch.ops.aten.grid_sampler_2d.default, args, {}, result)


def _grid_sampler_backward(call: Any, result: Any) -> PlainCall:
    args = (call.grad_output, call.self, call.grid, 0, 0, True, [True, True])
    definition = torch.ops.aten.grid_sampler_2d_backward.default
    return PlainCall("grid_sampler_2d_backward", definition, args, {}, result)


def _sampling_sensitivity(reference: Reference, output: int, precision: Precision) -> Any:
    """Return how much the image changes over the distance that a rounded coordinate may be off.

    That distance does not shrink near the centre, where the coordinate is small, and the change may
    be a jump to the next pixel.
    """
    if not precision.lenient:
        return None
    changes = reference.changes_from_shifts(precision.storage, _COORDINATE_SHIFTS)[output]
    if reference.accuracy is Accuracy.GRADIENT:
        return 2 * reference.spread(changes)
    # The few shifts that are tried may miss the change at one point. Once they span more than a
    # pixel they skip whole pixels, so the largest change in the row is used instead.
    pixels = max(_COORDINATE_SHIFTS) * precision.storage * max(reference.inputs[0].shape[2:]) / 2
    return np.maximum(2 * changes, reference.spread(changes) * (1 if pixels > 1 else 1 / 4))


def _of_rank(n: int) -> Iterator[dict[str, Record]]:
    """Yield the records of the operations on images of `n` dimensions."""
    selects, sums = (each.but(ways_to_cut=per_channel(n)) for each in (EXACT, SUMMED))
    maxima = selects.but(ties=ties_in_image(n))
    for named in (
        maxima.named(f"max_pool{n}d max_pool{n}d_with_indices", definition=max_pool),
        maxima.named(f"adaptive_max_pool{n}d", definition=partial(adaptive_pool, np.max)),
        selects.named(f"reflection_pad{n}d replication_pad{n}d"),
        sums.named(f"avg_pool{n}d", definition=avg_pool),
        sums.named(f"adaptive_avg_pool{n}d", definition=partial(adaptive_pool, np.mean)),
    ):
        yield named
        yield sums.named(" ".join(f"{name}_backward" for name in named), accuracy=Accuracy.GRADIENT)
    # Their backward passes cannot be cut, because each is told its result's whole shape.
    yield sums.named(
        f"upsample_nearest{n}d upsample_nearest_exact{n}d {_UPSAMPLINGS[n]}",
        computes_positions=True,
    )


_UPSAMPLINGS = {
    1: "upsample_linear1d",
    2: """upsample_bilinear2d upsample_bicubic2d upsample_bilinear2d_aa upsample_bicubic2d_aa
        upsample_lanczos2d_aa""",
    3: "upsample_trilinear3d",
}
_SAMPLES = SUMMED.but(sensitivity=_sampling_sensitivity)
_SAMPLES_BACKWARD = _SAMPLES.but(accuracy=Accuracy.GRADIENT)
_cut_samples = along(Axis({0: 0, 1: 0}, {0: 0}), Axis({0: 1}, {0: 1}), Axis({1: 1}, {0: 2}))
_cut_batch = along(Axis({0: 0, 1: 0, 2: 0}, {0: 0, 1: 0}))
RECORDS = (
    *(named for n in (1, 2, 3) for named in _of_rank(n)),
    EXACT.named("pad", definition=pad),
    EXACT.named("pixel_shuffle", definition=pixel_shuffle),
    SUMMED.named("interpolate", definition=interpolate),
    SUMMED.named("upsample_bilinear upsample_nearest", computes_positions=True),
    _SAMPLES.named("grid_sample grid_sampler", definition=grid_sample, has_kinks=True),
    _SAMPLES.named("grid_sampler_2d grid_sampler_3d", ways_to_cut=_cut_samples),
    _SAMPLES.named("cudnn_grid_sampler", plain=_grid_sampler),
    _SAMPLES_BACKWARD.named("grid_sampler_2d_backward", ways_to_cut=_cut_batch),
    _SAMPLES_BACKWARD.named("grid_sampler_3d_backward grid_sample_backward"),
    _SAMPLES_BACKWARD.named("cudnn_grid_sampler_backward", plain=_grid_sampler_backward),
)

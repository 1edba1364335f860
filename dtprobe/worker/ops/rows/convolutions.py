"""Convolutions in one to three dimensions, plain and transposed."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

from .. import edges
from ..cases import Backend, Case, Row, call, constant, normal
from .matmuls import WITHOUT_ONEDNN

INPUTS, OUTPUTS, WIDTH = 6, 10, 13
WITHOUT_CUDNN = Backend("torch.backends.cudnn turned off", ("without_cudnn",), ("cuda", "hip"))
_BACKENDS = (
    WITHOUT_ONEDNN,
    # cuDNN's default for f32 keeps 11 bits, which would hide a small fault.
    Backend("TF32 turned off", ("without_tf32",), ("cuda",), formats=("f32",), always=True),
    WITHOUT_CUDNN,
)


def _cases(dimensions: int, *, transposed: bool) -> Iterator[Case]:
    def convolve(
        batch: int = 2,
        channels: tuple[int, int] = (INPUTS, OUTPUTS),
        *,
        image: tuple[int, ...] = (4, 7, WIDTH),
        kernel: tuple[int, ...] = (2, 3, 3),
        **options: int,
    ) -> Case:
        """Only the last `dimensions` extents of `image` and `kernel` are used."""
        whole, split = channels if transposed else channels[::-1]
        weight = normal(whole, split // options.get("groups", 1), *kernel[-dimensions:])
        x = normal(batch, channels[0], *image[-dimensions:])
        return call(x, weight, normal(channels[1]), **options)

    base, small, point = convolve(padding=1), (2, 3, WIDTH), (1, 1, 1)
    yield from edges.plain(base)
    yield from edges.views(base)
    yield from edges.odd_sizes(convolve(1, (3, 4), image=small, padding=1), WIDTH)
    yield from edges.special_values(base, [np.nan])
    yield from edges.magnitudes(base)
    yield call(*base.args[:2])
    variants = [
        convolve(stride=2, padding=1),
        convolve(dilation=2, padding=1),
        convolve(groups=2),
        convolve(channels=(24, 24), groups=24, padding=1),
        convolve(kernel=point),
        convolve(2, (32, 64), image=(2, 4, 8), padding=1),
    ]
    yield variants[-1].but(full_precision=True)
    # cuDNN uses tensor cores, and so TF32, only where there is enough work for them.
    busy = convolve(
        4, (64, 64), image={1: (256,), 2: (16, 16), 3: (4, 8, 8)}[dimensions], padding=1
    )
    for case in (busy, edges.with_layout(busy, "channels_last", range(2))):
        yield case.but(full_precision=True, formats=("f32",), devices=("cuda", "hip"))
    if transposed:
        yield from edges.both_ways(convolve(stride=2, padding=1, output_padding=1))
    for case in variants:
        yield from edges.both_ways(case, edges.with_layout(case, "channels_last", range(2)))
    yield convolve(1, (3, 16), image=(4, 8, 16), kernel=(2, 4, 4), stride=4)
    yield convolve(1, (3, 7), image=(3, 8, 9), kernel=(3, 7, 7), stride=2, padding=1)
    yield convolve(channels=(6, 12), groups=6, stride=2)
    for channels in ((1, 1), (17, 1), (1, 33), (129, 17), (31, 65)):
        yield convolve(1, channels, image=small)
    yield from edges.long_sizes(convolve(1, (1, 1), image=(1, 1, WIDTH), kernel=(1, 1, 3)), WIDTH)
    for length in edges.LONG_SIZES[1::2]:
        yield convolve(length, (1, 2), image=point, kernel=point)
        many_channels = convolve(1, (length, 2), image=point, kernel=point)
        yield many_channels.with_input(0, change=("with_spikes", 1, 256.0))
    if dimensions > 1:
        yield convolve(1, (1, 1), image=(1, 257, 257), kernel=(1, 2, 2))
    # Each result is the count of its terms, which is 512 at most.
    extents = {1: (256,), 2: (16, 16), 3: (4, 8, 8)}[dimensions]
    weight = constant(2, 1, *extents) if transposed else constant(1, 2, *extents)
    yield call(constant(1, 2, *extents), weight).but(note="a long sum of ones", every_backend=True)
    if dimensions == 2:
        yield from edges.large(convolve(7, (8, 8), image=(64, 64), padding=1), workspace=10)
        yield from edges.compiled(*([] if transposed else edges.both_ways(base)))


ROWS = tuple(
    Row(f"F.{name}{n}d", partial(_cases, n, transposed=transposed), _BACKENDS)
    for name, transposed in (("conv", False), ("conv_transpose", True))
    for n in (1, 2, 3)
)

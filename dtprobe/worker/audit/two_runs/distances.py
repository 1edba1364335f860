"""Measure how far a tensor is from a recorded value, also if one of them is part of a batch."""

from __future__ import annotations

import functools
import itertools
import math
import statistics
import zlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from ..tensors import INEXACT_TYPES, MASK, range_of
from . import sketches
from .trace import Value

# Fewer independent sums may be near each other by chance, so then the expected difference stands.
ENOUGH_SAMPLES = 12
# The most places in a batch at which one input is looked for.
_MOST_PLACES = 512
_MOST_ORDERS = 24
# f16's lowest number is -65504, and a score that is added to it may leave it a little higher.
_F16_MASK = -65000.0
# Sums of the same values differ by this much at most, if a device adds them in another order.
_SAME_SUMS = 1e-4


class Distance(NamedTuple):
    # The root mean square of the parts' relative differences. It is infinite for a NaN in one run.
    size: float
    # How many independent numbers that rests on. It is low if a few elements hold the difference.
    samples: float = 1.0
    identical: bool = False
    # How much of it is one tensor being a multiple of the other, which rounding seldom makes.
    scaling: float = 0.0


_IDENTICAL = Distance(0.0, identical=True)


def lowest_value(dtype: Any) -> float:
    """Anything lower is a mask, whose size depends on the type and means nothing."""
    return _F16_MASK if dtype == torch.float16 else MASK


def lengths_of(parts: Any) -> Any:
    runs = parts.split(1 << 14, -1)
    wide = torch.float32 if parts.device.type == "mps" else torch.float64
    lengths = [torch.linalg.vector_norm(each.to(wide), dim=-1) for each in runs]
    return np.linalg.norm(torch.stack(lengths).cpu().numpy().astype(np.float64), axis=0)


def scales_of(lengths: Any) -> Any:
    """Each part counts alike, or one token's huge activations would hide all the others'."""
    if not (used := lengths[lengths > 0].tolist()):
        return lengths
    return np.maximum(lengths, statistics.median(used))


def relative(differences: Any, scales: Any) -> Any:
    """Where this run has only zeros, anything else is a difference of 1."""
    with np.errstate(all="ignore"):
        shares = differences / scales if scales.any() else np.sign(differences)
    return np.where(np.isfinite(shares), shares, math.inf)


def distance_of(shares: Any) -> Distance:
    sizes = np.abs(shares)
    if not sizes.max() < math.inf:
        return Distance(math.inf, shares.size)
    squares = np.square(np.minimum(sizes, 1e30))
    if not (total := float(squares.sum())):
        return Distance(0.0, shares.size)
    # A normal distribution's fourth moment is three times the square of its second.
    weights = squares / total
    samples = 3 / float(weights.dot(weights)) - 2
    return Distance(math.sqrt(total / shares.size), min(samples, shares.size))


def recorded_sums(sums: bytes) -> Any:
    return np.frombuffer(sums, "<f4").astype(np.float64)


class Sketch:
    """This run's side of a comparison: a tensor as it lies in memory, or each of its rows."""

    def __init__(self, tensor: Any, cut: sketches.Cut | None = None, *, scale: float = 1.0) -> None:
        self._tensor, self._cut, self._scale = tensor, cut or sketches.cut_of(tensor), scale
        # Nearly every value needs these two, and `cached_property` is slow before Python 3.12.
        self._sums: Any = None
        self._digest: int | None = None

    def _sums_in_f32(self) -> Any:
        if self._sums is None:
            self._sums = sketches.on_host(self._cut.signed_sums(self._tensor, self._scale))
        return self._sums

    @property
    def digest(self) -> int:
        if self._digest is None:
            self._digest = zlib.crc32(sketches.on_host(self._cut.hash_sums(self._tensor)))
        return self._digest

    @functools.cached_property
    def sums(self) -> Any:
        return self._sums_in_f32().astype(np.float64).ravel()

    @functools.cached_property
    def _lengths(self) -> Any:
        if (squares := self._cut.quick_squares(self._tensor)) is not None:
            return np.sqrt(squares.ravel(), dtype=np.float64)
        return lengths_of(self._cut.parts(self._tensor)).ravel()

    @functools.cached_property
    def scales(self) -> Any:
        return scales_of(self._lengths / self._scale)

    @functools.cached_property
    def has_mask(self) -> bool:
        lowest = lowest_value(self._tensor.dtype)
        if self._lengths.max() < -lowest / 2:
            return False
        low, high = range_of(self._tensor)
        return low <= lowest and high < math.inf

    def distance(self, sums: Any) -> Distance | None:
        """Return None if the sums say nothing, because of a mask or of NaNs in both runs."""
        if self.has_mask or not (np.isfinite(self.sums).all() or np.isfinite(sums).all()):
            return None
        with np.errstate(all="ignore"):
            shares, own = relative(np.array([self.sums - sums, self.sums]), self.scales)
            size, samples, *_ = distance_of(shares)
            lengths = size * math.sqrt(shares.size * own.dot(own))
            cosine = float(shares.dot(own)) / lengths if 0 < lengths < math.inf else 0.0
        return Distance(size, samples, scaling=abs(cosine))

    def distance_to(self, value: Value) -> Distance | None:
        if not value.sketch:
            return _IDENTICAL if self.digest == value.digest else Distance(math.inf)
        # The sums come first, since they read memory faster.
        same_sums = self._sums_in_f32().tobytes() == value.sketch
        if same_sums and self.digest == value.digest:
            return _IDENTICAL
        distance = self.distance(recorded_sums(value.sketch))
        # The hash alone misses an even number of changed signs.
        if (distance is None or distance.size < _SAME_SUMS) and self.digest == value.digest:
            return _IDENTICAL
        return distance


class Measured:
    """One of this run's tensors, and the factor that a GradScaler has put into it."""

    def __init__(self, tensor: Any, scale: float = 1.0) -> None:
        self.tensor, self.scale = tensor, scale
        self.is_discrete = tensor.dtype not in INEXACT_TYPES
        self.values = values = sketches.real(tensor)
        self.shape = tuple(values.shape)
        self._form = sketches.form_of(values.dtype, self.shape, values.stride())
        self._sketches: dict[tuple[int, ...], Sketch] = {}

    def sketch(self, order: Sequence[int] | None = None) -> Sketch:
        """By default the elements are taken as they lie in memory."""
        own, is_dense, cut = self._form
        order = own if order is None else tuple(order)
        if order not in self._sketches:
            is_in_order = is_dense and order == own
            dense = self.values if is_in_order else sketches.in_order(self.values, order)
            self._sketches[order] = Sketch(dense, cut, scale=self.scale)
        return self._sketches[order]

    def distance_to(self, value: Value) -> Distance | None:
        """Return None unless the two are alike in kind and in size."""
        if self.is_discrete == bool(value.sketch) or math.prod(value.shape) != self.values.numel():
            return None
        return self.sketch_like(value).distance_to(value)

    def sketch_like(self, value: Value) -> Sketch:
        return self.sketch(value.order if value.shape == self.shape else None)

    def in_any_order(self, value: Value) -> Distance | None:
        """Return the least distance over every order of its dimensions."""
        if self.is_discrete or not value.sketch or math.prod(value.shape) != self.values.numel():
            return None
        values = self.values.squeeze()
        orders = itertools.islice(itertools.permutations(range(values.ndim)), _MOST_ORDERS)
        ours = (Sketch(sketches.in_order(values, each), scale=self.scale) for each in orders)
        distances = (each.distance_to(value) for each in ours)
        return min(filter(None, distances), default=None)


class Batches:
    """Finds one input in a batch. Either run may be the one with the batch."""

    def __init__(self) -> None:
        # By the two sizes of a dimension: where the input last began.
        self._starts: dict[tuple[int, int], int] = {}

    def distance(self, tensor: Measured, value: Value, enough: float) -> Distance | None:
        """Return the least distance at any place. The search ends at one below `enough`."""
        if tensor.is_discrete or not value.sketch or len(value.shape) != len(tensor.shape):
            return None
        best: tuple[Distance, Any] | None = None
        for distance, starts in self._distances(tensor, value):
            if distance and (best is None or distance.size < best[0].size):
                best = distance, starts
                if distance.size <= enough:
                    break
        if best and best[0].size <= max(enough, 0.3):
            self._starts.update(best[1])
        return best and best[0]

    def _distances(self, tensor: Measured, value: Value) -> Iterator[tuple[Distance | None, Any]]:
        if all(ours >= theirs for ours, theirs in zip(tensor.shape, value.shape)):
            for window, starts in self._places(tensor.shape, value.shape):
                part = sketches.in_order(tensor.values[window], value.order)
                yield Sketch(part).distance_to(value), starts
        elif value.rows:
            *leading, count = value.rows_shape
            ours, rest = tensor.shape[: len(leading)], tensor.shape[len(leading) :]
            if rest == value.shape[len(leading) :]:
                cut = sketches.cut_of(tensor.values, count, math.prod(ours))
                sketch = Sketch(tensor.values.contiguous(), cut)
                sums = recorded_sums(value.rows).reshape(value.rows_shape)
                for window, starts in self._places(leading, ours):
                    distance = sketch.distance(sums[window].ravel())
                    # A row has no hash, so equal sums must stand for equal bits.
                    yield distance and distance._replace(identical=not distance.size), starts

    def _places(self, whole: Sequence[int], part: Sequence[int]) -> Iterator[tuple[Any, Any]]:
        sizes = [*zip(whole, part)]
        choices = [
            sorted(_starts(*each), key=lambda start: start != self._starts.get(each))
            for each in sizes
        ]
        for starts in itertools.islice(itertools.product(*choices), _MOST_PLACES):
            window = tuple(slice(start, start + size) for start, size in zip(starts, part))
            yield window, zip(sizes, starts)


@functools.lru_cache(maxsize=1 << 10)
def _starts(whole: int, part: int) -> Sequence[int]:
    """A dimension may hold several inputs of one length, each padded on its left or its right."""
    lengths = [each for each in range(whole, part - 1, -1) if whole % each == 0]
    begins = ((begin, length) for length in lengths for begin in range(0, whole, length))
    return [*dict.fromkeys(begin + pad for begin, length in begins for pad in (0, length - part))]

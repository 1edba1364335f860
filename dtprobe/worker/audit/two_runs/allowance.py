"""How much of a call's difference its inputs' differences and its type explain.

There is no table of how each operation magnifies an error. The call is repeated with its inputs
moved by as much as they differ between the runs, and its result shows that.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from ...judge.plain import named_arguments
from ...judge.record import Products
from ...judge.reference import is_inexact, map_tensors, outputs_of
from ...judge.verdicts import NoReferenceError
from ..calls import Call, Overwritten
from ..examination import called_again
from ..interruptions import reraise_interruption
from ..tensors import REAL_TYPES, range_of
from . import sketches
from .distances import distance_of, lengths_of, lowest_value, relative, scales_of

# Long sums in f32 err by several roundings, and so do the sketches. A 16-bit kernel sums in f32.
_LEAST_ROUNDING = 2.0**-20
# A larger call is not repeated, since that takes several times its memory.
_MOST_ELEMENTS = 1 << 27
# A prime, so that the signs of the noise do not repeat from row to row.
_NOISE_PERIOD = 4093


def own_rounding(roundoff: float) -> float:
    return max(roundoff, _LEAST_ROUNDING)


def margin(samples: float) -> float:
    """How many times its expected size a difference may be measured at, from so many samples."""
    return 2.25 + 6 / math.sqrt(samples)


class Replay:
    """`levels` has each floating-point input, with the relative size of its difference."""

    def __init__(self, call: Call, levels: Sequence[tuple[Any, float]]) -> None:
        self._call, self._levels = call, {id(tensor): level for tensor, level in levels}
        self._is_possible = _can_repeat(call) and all(
            each.dtype in REAL_TYPES and each.numel() <= _MOST_ELEMENTS for each, _ in levels
        )
        self._results: dict[Any, list[Any] | None] = {}

    def movement(self, position: int) -> float | None:
        """Return how far noise in the inputs moves a result. None if the call cannot be repeated.

        A cast errs in proportion to each element, and a sum in proportion to its neighbours.
        """
        return self._largest(position, [(_noise_by_element, 1.0), (_noise_by_part, 1.0)])

    def jump(self, position: int, times: float) -> float | None:
        """Move all elements one way, to find each that lies near a step, as ReLU's zero is."""
        return self._largest(position, [(_typical_sizes, times), (_typical_sizes, -times)])

    def _largest(self, position: int, moves: Sequence[Any]) -> float | None:
        base, *moved = (self._result(*each) for each in [(None, 0.0), *moves])
        sizes = [_difference(base[position], each[position]) for each in moved if base and each]
        return max((each for each in sizes if each is not None), default=None)

    def _result(self, noise: Callable[[Any, int], Any] | None, times: float) -> list[Any] | None:
        if self._is_possible and (noise, times) not in self._results:
            self._results[noise, times] = None
            try:
                self._results[noise, times] = outputs_of(self._repeated(noise, times).result)
            except (RuntimeError, NoReferenceError) as failure:
                reraise_interruption(failure)
        return self._results.get((noise, times))

    def _repeated(self, noise: Callable[[Any, int], Any] | None, times: float) -> Call:
        call = self._call
        moved: dict[int, Any] = {}
        # Most CPUs only emulate 16-bit matmuls.
        widens = call.operation.products in (Products.MATMUL, Products.CONVOLUTION)

        def move(tensor: Any) -> Any:
            if id(tensor) not in moved:
                value = call.overwritten.copies.get(id(tensor), tensor)
                if widens and value.is_cpu and value.dtype in (torch.float16, torch.bfloat16):
                    value = value.float()
                if noise and self._levels.get(id(tensor)):
                    change = noise(_without_masks(value), len(moved))
                    value = _moved(value, change * (times * self._levels[id(tensor)]))
                moved[id(tensor)] = value
            return moved[id(tensor)]

        args, kwargs = map_tensors(move, (call.args, call.kwargs))
        return called_again(call._replace(args=args, kwargs=kwargs, overwritten=Overwritten()))


def _can_repeat(call: Call) -> bool:
    operation = call.operation
    if operation.custom or operation.random or operation.no_reference or call.target_lost:
        return False
    if operation.draws_random_numbers:
        arguments = named_arguments(operation.function, call.args, call.kwargs)
        return not getattr(arguments, "dropout_p", 1)
    return True


def _without_masks(tensor: Any) -> Any:
    values = tensor.float().nan_to_num(0.0, 0.0, 0.0)
    return values.masked_fill_(values <= lowest_value(tensor.dtype), 0)


def _signs(like: Any, draw: int) -> Any:
    signs = sketches.table(torch.float32, like.device)[draw * 331 % 4096 :][:_NOISE_PERIOD]
    return signs.repeat(-(-like.numel() // _NOISE_PERIOD))[: like.numel()].view(like.shape)


def _noise_by_element(values: Any, draw: int) -> Any:
    return values.abs() * _signs(values, draw)


def _noise_by_part(values: Any, draw: int) -> Any:
    return _typical_sizes(values, draw) * _signs(values, draw)


def _typical_sizes(values: Any, draw: int) -> Any:
    """Give each element the size by which the difference of its part of the tensor is measured."""
    parts = sketches.cut_of(values).parts(values.contiguous())
    sizes = torch.from_numpy(scales_of(lengths_of(parts)) / math.sqrt(parts.shape[1])).to(values)
    spread = sizes.repeat_interleave(values.numel() // len(sizes))
    return torch.cat([spread, sizes[-1:].expand(values.numel() - len(spread))]).view(values.shape)


def _moved(tensor: Any, change: Any) -> Any:
    """A probability stays between 0 and 1, since a GPU's kernel may assert that."""
    low, high = range_of(tensor)
    least = 0 if low >= 0 else -1 if low >= -1 and high <= 1 else -math.inf
    most = 1 if low >= -1 and high <= 1 else math.inf
    moved = torch.empty_like(tensor).copy_(tensor + change)
    return moved.clamp_(least, most)


def _difference(base: Any, moved: Any) -> float | None:
    if base is None or moved is None or base.shape != moved.shape or not is_inexact(base):
        return None
    order = sketches.memory_order(base := sketches.real(base))
    base, moved = (
        _without_masks(sketches.in_order(sketches.real(e), order)) for e in (base, moved)
    )
    sizes, changes = (lengths_of(sketches.cut_of(base).parts(e)) for e in (base, moved - base))
    return distance_of(relative(changes, scales_of(sizes))).size

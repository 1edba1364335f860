"""One call of an operation, and the range of its results."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from ..judge.reference import map_leaves, tensors_in
from .operations import Operation
from .sites import FORWARD, Site

_UNKNOWN_SITE = Site(FORWARD)
REAL_TYPES = (torch.float32, torch.bfloat16, torch.float16, torch.float64)


@dataclass(eq=False)
class Call:
    number: int
    operation: Operation
    args: Any
    kwargs: dict[str, Any]
    site: Site = _UNKNOWN_SITE
    # What it returned or, if it returns nothing, the arguments that it wrote.
    result: Any = None
    # The floating-point tensors of the result, and the least and the greatest value of each. Both
    # are NaN if any value is. On a CPU, finite results may be given the range (0, 0) unmeasured.
    outputs: Sequence[Any] = ()
    ranges: Any = ()
    # The inputs that it overwrites and, if they were saved, their copies by the originals' ids.
    overwritten: Sequence[Any] = ()
    saved: dict[int, Any] | None = None
    # Whether later calls ran before it was looked at.
    queued: bool = False

    @property
    def target_lost(self) -> bool:
        return bool(self.overwritten) and self.saved is None

    def arguments_before(self) -> Any:
        """Return `args` as they were before the call, as far as they were saved."""
        saved = self.saved or {}
        return map_leaves(lambda value: saved.get(id(value), value), self.args)

    def inputs(self) -> list[Any]:
        """Return the floating-point tensors whose values it reads."""
        operation = self.operation
        given = self.args[1:] if operation.unread_first else self.args
        if self.kwargs:
            given = [*given, *(v for k, v in self.kwargs.items() if k not in operation.buffers)]
        return floats_in(given)


def floats_in(values: Iterable[Any]) -> list[Any]:
    """Return the tensors that can hold a NaN, from a list of arguments or results."""
    found = []
    for value in values:
        kind = type(value)
        if isinstance(value, torch.Tensor):
            dtype = value.dtype
            if (dtype.is_floating_point or dtype.is_complex) and has_values(value):
                found.append(value)
        elif kind is list or kind is tuple:
            found += floats_in(value)
    return found


def overwritten_inputs(call: Call, targets: list[Any]) -> list[Any]:
    """Return the tensors that a call both reads and writes, as `add_` and `out=` do."""
    operation = call.operation
    if operation.buffers:
        written = [*tensors_in(targets)]
        given = tensors_in(call.args)
        return [each for each in given if any(torch._C._is_alias_of(each, w) for w in written)]
    return [] if operation.unread_first else [*tensors_in(targets)]


def is_dense(tensor: Any) -> bool:
    return tensor.layout is torch.strided and not tensor.is_nested


def has_values(tensor: Any) -> bool:
    return is_dense(tensor) and not tensor.is_meta and tensor.numel() != 0


def start_measuring(tensor: Any) -> Any:
    """Start to work out a tensor's least and greatest value, on its own device."""
    if tensor.dtype not in REAL_TYPES:
        tensor = torch.view_as_real(tensor.clone()) if tensor.is_complex() else tensor.bfloat16()
    if not tensor.is_contiguous():  # a transposed view would be copied
        tensor = tensor.permute(sorted(range(tensor.ndim), key=tensor.stride, reverse=True))
    return torch.aminmax(tensor)


def range_of(tensor: Any) -> tuple[float, float]:
    low, high = start_measuring(tensor)
    return low.item(), high.item()


def range_unless_finite(tensor: Any) -> tuple[float, float]:
    """A sum is finite only if every value is, and a CPU adds faster than it compares."""
    # A sum in f16 overflows too easily, and the size of an f16 gradient is needed in any case.
    if tensor.dtype in (torch.float32, torch.bfloat16) and math.isfinite(tensor.sum().item()):
        return 0.0, 0.0
    return range_of(tensor)


def largest_magnitude(tensors: Iterable[Any]) -> float:
    return max((max(-low, high) for low, high in map(range_of, tensors)), default=0.0)


def wait_for(device: Any) -> None:
    """Wait for all of a GPU's streams."""
    if device.type == "mps":
        torch.mps.synchronize()
    elif device.type in ("cuda", "xpu"):
        getattr(torch, device.type).synchronize(device)


def is_finite(extremes: Sequence[float]) -> bool:
    return -math.inf < extremes[0] and extremes[1] < math.inf


# Returns the memory that a tensor shares with its views. That is the same object each time.
storage_of = operator.methodcaller("untyped_storage")

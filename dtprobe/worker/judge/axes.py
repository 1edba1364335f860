"""The directions in which a call can be cut into smaller calls."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, List, NamedTuple

import torch

from .definitions import PlainCall
from .reference import tensors_in


class Axis(NamedTuple):
    """A direction in which the results are independent of each other."""

    # By an argument's position, its dimension that runs along the axis.
    inputs: dict[int, int]
    # The same for the outputs. One that is left out cannot be judged when this axis is cut.
    outputs: dict[int, int]
    # Cuts the arguments to a start and a length, where narrowing them is not enough.
    cut: Callable[[Sequence[Any], int, int], list[Any]] | None = None
    # Some tensors have several entries for each group, such as the query heads that share a key.
    grouped: bool = False


# Each way is a list of axes to cut in turn. Different ways judge different outputs.
Ways = List[List[Axis]]


def along(*axes: Axis) -> Callable[[PlainCall], Ways]:
    """Cut every call along the same axes."""
    return lambda _call: [[*axes]]


def shared_axis(call: PlainCall, dim: int, output_dim: int | None = None) -> Axis:
    """The same dimension of every argument."""
    outputs = dict.fromkeys(range(len(call.result)), dim if output_dim is None else output_dim)
    return Axis(dict.fromkeys(range(len(call.args)), dim), outputs)


def per_channel(spatial: int) -> Callable[[PlainCall], Ways]:
    """Cut an operation that works on the last `spatial` dimensions along all the others."""
    return lambda call: [[shared_axis(call, dim) for dim in range(call.args[0].ndim - spatial)]]


def beside_dim(position: int, default: int | None = None) -> Callable[[PlainCall], Ways]:
    """Cut an operation along all dimensions but those that the argument at `position` names."""

    def ways(call: PlainCall) -> Ways:
        rank = max(each.ndim for each in tensors_in(call.args[0]))
        given = (
            call.args[position] if position < len(call.args) else call.kwargs.get("dim", default)
        )
        if given is None or isinstance(given, torch.Tensor) or given == []:
            return [[]]
        named = {dim % rank for dim in ([given] if isinstance(given, int) else given)}
        free = enumerate(dim for dim in range(rank) if dim not in named)
        keeps_rank = call.result[0].ndim == rank
        # Counted from the end, so that an index of one dimension is left whole.
        return [[shared_axis(call, dim - rank, dim if keeps_rank else at) for at, dim in free]]

    return ways

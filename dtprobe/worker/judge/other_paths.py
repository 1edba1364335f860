"""Describe the calls in which torch computes differently while any dispatch mode is on.

Their C++ asks `isTensorSubclassLike`, which is then true of every tensor. Mostly that only swaps an
in-place step for a copy, with the same bits. An `other_path` in a record does change results.
"""

from __future__ import annotations

import enum
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from .reference import tensors_in


class Stage(enum.Enum):
    """What `audit` must run without its mode."""

    FORWARD = enum.auto()
    # The call is watched, and its gradient is not.
    BACKWARD = enum.auto()
    # The call, if an argument has a tangent for forward-mode AD. That holds for the others too.
    TANGENTS = enum.auto()


def always(*_: Any, **__: Any) -> bool:
    return True


def never(*_: Any, **__: Any) -> bool:
    return False


def is_under_autocast(first: Any, *_: Any, **__: Any) -> bool:
    """The first argument is a tensor, or a list of them."""
    devices = (each.device.type for each in tensors_in((first,)))
    return any(torch.amp.is_autocast_available(d) and torch.is_autocast_enabled(d) for d in devices)


class OtherPath(NamedTuple):
    # The full names of the aten operators, such as "prod prod.dim_int". Empty for the record's own.
    operators: str = ""
    # Takes a call's arguments.
    applies: Callable[..., bool] = always
    stage: Stage = Stage.FORWARD


def in_gradient(operators: str = "", applies: Callable[..., bool] = always) -> OtherPath:
    return OtherPath(operators, applies, Stage.BACKWARD)


def with_tangents(operators: str = "") -> OtherPath:
    return OtherPath(operators, never, Stage.TANGENTS)


def under_autocast(operators: str) -> OtherPath:
    """For a kernel that calls matmuls, since a mode turns autocast off inside a kernel."""
    return OtherPath(operators, is_under_autocast)

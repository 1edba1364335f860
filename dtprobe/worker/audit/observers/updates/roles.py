"""Tell what a recurring value is to the program, which decides how much of it may be lost."""

from __future__ import annotations

import enum
import gc
from collections.abc import Hashable
from typing import Any

import torch

from ...sites import BACKWARD, Site
from ...tensors import has_values, is_trainable, local_part, storage_of, whole_of


class Role(enum.Enum):
    WEIGHT = enum.auto()
    # A parameter that has no `grad`. It may be an average, or be trained with `autograd.grad`.
    PARAMETER = enum.auto()
    OPTIMISER_STATE = enum.auto()
    GRADIENT = enum.auto()
    OTHER = enum.auto()


class Roles:
    def __init__(self) -> None:
        # A weak reference to an optimiser and a step, and the `id`s of its weights' storages then.
        # The optimiser's own `id` would not do, since the next one may get the same.
        self._weights: tuple[Hashable, set[int | None]] = None, set()
        # By line, the role of the first tensor that it updated through an alias such as `data`.
        self._by_line: dict[Hashable, Role] = {}

    def of(self, site: Site, tensor: Any, home: Any) -> Role:
        """`home` is the memory that the tensor was computed from, as `weight.float()` is."""
        if site.phase == BACKWARD:
            return Role.GRADIENT
        storages = {id(storage_of(tensor)), id(home)}
        if optimiser := site.optimiser and site.optimiser():
            if self._weights[0] != (site.optimiser, site.step):
                weights = [
                    local_part(each) for group in optimiser.param_groups for each in group["params"]
                ]
                self._weights = (site.optimiser, site.step), {*map(_memory, weights)}
            return Role.OPTIMISER_STATE if storages.isdisjoint(self._weights[1]) else Role.WEIGHT
        if is_trainable(tensor):
            return _role_of_leaf(tensor)
        # The search is slow, so it is kept for where weights are often lost.
        has_gradients = torch._C._autograd._get_sequence_nr() > 0
        if has_gradients and not site.module_call and tensor.numel() > 1:
            if site.code not in self._by_line and _is_narrow(tensor, home):
                self._by_line[site.code] = _search(storages)
            return self._by_line.get(site.code, Role.OTHER)
        return Role.OTHER


def _is_narrow(tensor: Any, home: Any) -> bool:
    return tensor.element_size() < 4 or (home is not None and home.nbytes() < tensor.nbytes)


def _role_of_leaf(tensor: Any) -> Role:
    return Role.PARAMETER if whole_of(tensor).grad is None else Role.WEIGHT


def _memory(tensor: Any) -> int | None:
    tensor = local_part(tensor)
    is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and has_values(tensor)
    return id(storage_of(tensor)) if is_plain and torch._C._has_storage(tensor) else None


def _search(storages: set[int]) -> Role:
    for each in gc.get_objects():
        is_plain = type(each) is torch.Tensor or type(each) is torch.nn.Parameter
        if is_plain and is_trainable(each) and _memory(each) in storages:
            return _role_of_leaf(each)
    return Role.OTHER

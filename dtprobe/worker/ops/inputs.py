"""Turn the description of a case into tensors."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import torch

from ...shared.type_names import TYPES
from . import tensors
from .cases import Case, Dtype, Input
from .runs import input_seed


def torch_dtype(format: str) -> Any:
    dtype = torch.bool if format == "bool" else getattr(torch, TYPES[format], None)
    if dtype is None:
        raise NotImplementedError(f"it has no {format} type")
    return dtype


# Neighbouring cases, and even rows, have many inputs in common.
@lru_cache(maxsize=256)
def _values(described: tuple[Any, ...], seed: int, shared: bool) -> Any:
    shape, maker, parameters, change = described
    torch.default_generator.manual_seed(seed)
    values = getattr(tensors, maker)(shape, *parameters)
    if change:
        values = getattr(tensors, change[0])(values, *change[1:])
    return tensors.exact_in_16_bits(values) if shared else values


def values_of(tensor: Input, seed: int, *, shared: bool) -> Any:
    """Return an input's values on the CPU, which must not be changed."""
    described = tensor.shape, tensor.values, tensor.parameters, tensor.change
    return _values(described, seed, shared and tensor.dtype is None)


def laid_out(values: Any, tensor: Input) -> Any:
    return getattr(tensors, tensor.layout)(values) if tensor.layout else values


def arguments(case: Case, format: str, *, seed: int, device: Any, repeated: bool = False) -> Any:
    """Return the args and kwargs of a case. `repeated` gives a large case its full size."""

    def make(position: int, tensor: Input) -> Any:
        values = values_of(tensor, input_seed(seed, position), shared=not case.full_precision)
        values = values.to(dtype=torch_dtype(tensor.dtype or format), copy=True)
        if device.type != "cpu":
            values = values.to(device)
        if repeated and case.is_repeated(tensor):
            values = values.repeat(case.repeats, *[1] * (values.dim() - 1))
        return laid_out(values, tensor)

    def resolve(value: Any) -> Any:
        return torch_dtype(value.name or format) if isinstance(value, Dtype) else value

    args, kwargs = case.arguments(make)
    return tuple(map(resolve, args)), {key: resolve(value) for key, value in kwargs.items()}

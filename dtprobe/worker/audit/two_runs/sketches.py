"""Reduce a tensor to a hash and to a few signed sums, on its own device and without waiting.

The signs look random and never change, so the distance between two tensors' sums estimates the
distance between the tensors. They are part of the trace's format.
"""

from __future__ import annotations

import ctypes
import functools
import math
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from ...judge.reference import is_inexact
from ..tensors import comparable
from .trace import sketch_length

# Longer parts are summed this many elements at a time, which bounds the table and any copy.
_RUN = 1 << 14
_SHIFTS, _SHIFT_OF_A_RUN = 1 << 12, 67
_TABLE_LENGTH = _RUN + _SHIFTS + 64
_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_ARRAY_TYPES = {torch.float32: "f4", **{dtype: f"i{size}" for size, dtype in _INTEGERS.items()}}
# `Tensor.data_ptr` may be watched, as a way for values to leave torch.
_address_of, _Memory = torch._C.TensorBase.data_ptr, ctypes.c_char * (1 << 46)
# A tensor's rows share this many sums.
_SUMS_OF_ROWS, _SUMS_OF_A_ROW = 512, 16


@functools.lru_cache(maxsize=None)
def table(dtype: Any, device: Any) -> Any:
    """Return signs for f32, and odd multipliers for integers. The mixing is SplitMix64's."""
    bits = np.arange(1, _TABLE_LENGTH + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    numbers = torch.from_numpy(bits.view(np.int64))
    numbers = numbers.sign() if dtype.is_floating_point else numbers | 1
    return numbers.to(dtype).to(device)


@functools.lru_cache(maxsize=1 << 12)
def _factors(dtype: Any, device: Any, shape: tuple[int, int], run: int) -> Any:
    """Each part starts elsewhere in the table, so that an error in all rows gives many samples."""
    return table(dtype, device).as_strided(shape, (1, 1), run * _SHIFT_OF_A_RUN % _SHIFTS)


def memory_order(tensor: Any) -> tuple[int, ...]:
    if tensor.is_contiguous():
        return ()
    strides = tensor.stride()
    return tuple(sorted(range(len(strides)), key=lambda dim: -strides[dim]))


def real(tensor: Any) -> Any:
    """Return the tensor in a type that can be summed. A complex one gains a dimension."""
    return comparable(tensor).resolve_neg() if is_inexact(tensor) else tensor.int()


def in_order(tensor: Any, order: Sequence[int]) -> Any:
    """This copies nothing if that is the order in which the elements lie in memory."""
    return (tensor.permute(order) if order else tensor).contiguous()


def parts_of(tensor: Any, count: int, rows: int = 0) -> Any:
    """View a contiguous tensor, or each of its rows, as equal parts. They may overlap a little."""
    width = tensor.numel() // (rows or 1)
    stride = width // count
    shape = count, width - (count - 1) * stride
    if rows:
        return tensor.as_strided((rows, *shape), (width, stride, 1))
    return tensor.as_strided(shape, (stride, 1))


def _weighted_sums(parts: Any, dtype: Any) -> Any:
    """They are a numpy array for a tensor on the CPU, and else a tensor on its device."""
    add_up = _sums_by_numpy if parts.is_cpu and _address_of(parts) else _sums_by_torch
    if parts.shape[-1] <= _RUN:
        return add_up(parts, dtype, 0)
    sums = [add_up(each, dtype, run) for run, each in enumerate(parts.split(_RUN, -1))]
    if add_up is _sums_by_torch:
        return torch.stack(sums).sum(0, dtype=dtype)
    # numpy adds the last dimension pairwise, which rounds less.
    return np.stack(sums, -1).sum(-1, dtype=sums[0].dtype)


def _sums_by_torch(parts: Any, dtype: Any, run: int) -> Any:
    """A matmul would be quicker, but the program may have set it to round to TF32."""
    parts = parts if dtype.is_floating_point else parts.view(dtype)
    return (parts * _factors(dtype, parts.device, parts.shape[-2:], run)).sum(-1, dtype=dtype)


def _sums_by_numpy(parts: Any, dtype: Any, run: int) -> Any:
    """These calls store no products, which makes them several times as fast as torch's."""
    if dtype.is_floating_point and parts.dtype != dtype:
        parts = parts.to(dtype)
    values, factors = _array(parts, dtype), _array_of_factors(dtype, parts.shape[-2:], run)
    if dtype.is_floating_point:
        return np.matmul(values[..., None, :], factors[..., None])[..., 0, 0]
    return np.einsum("ij,ij->i", values, factors)


@functools.lru_cache(maxsize=1 << 12)
def _array_of_factors(dtype: Any, shape: tuple[int, int], run: int) -> Any:
    return _array(_factors(dtype, torch.device("cpu"), shape, run), dtype)


def _array(tensor: Any, dtype: Any) -> Any:
    """View its bits while it lives. After `Tensor.numpy`, it could never again be resized."""
    memory: Any = _Memory.from_address(_address_of(tensor))
    size = tensor.element_size()
    strides = [each * size for each in tensor.stride()]
    return np.ndarray(tensor.shape, _ARRAY_TYPES[dtype], memory, 0, strides)


def signed_sums(parts: Any, scale: float = 1.0) -> Any:
    """`scale` is a factor that the sums are to be without."""
    with np.errstate(all="ignore"):
        sums = _weighted_sums(parts, torch.float32)
        return sums if scale == 1 else sums / scale


def hash_sums(parts: Any) -> Any:
    """Sums of integers wrap around, and so are the same in any order and on any device."""
    return _weighted_sums(parts, _INTEGERS[parts.element_size()])


def on_host(sums: Any) -> Any:
    """Return sums as a numpy array. This waits for their device."""
    return sums if isinstance(sums, np.ndarray) else sums.cpu().numpy()


def digest_of(tensor: Any) -> int:
    """Return a contiguous tensor's hash. This waits for its device."""
    return zlib.crc32(on_host(hash_sums(parts_of(tensor, sketch_length(tensor.numel())))))


def rows_shape(shape: Sequence[int]) -> tuple[int, ...]:
    """Return the shape of the sums of a tensor's rows, or nothing if it has one row or too many."""
    leading = tuple(shape[:-1])
    while math.prod(leading) > _SUMS_OF_ROWS:
        leading = leading[:-1]
    if (rows := math.prod(leading)) == 1:
        return ()
    most = min(_SUMS_OF_ROWS // rows, _SUMS_OF_A_ROW)
    return (*leading, sketch_length(math.prod(shape) // rows, most))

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
from typing import Any, NamedTuple

import numpy as np
import torch

from ...judge.reference import is_inexact
from ..tensors import REAL_TYPES, comparable
from .trace import sketch_length

# Longer parts are summed this many elements at a time, which bounds the table and any copy.
_RUN = 1 << 14
_SHIFTS, _SHIFT_OF_A_RUN = 1 << 12, 67
_TABLE_LENGTH = _RUN + _SHIFTS + 64
_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_F32 = np.dtype(np.float32)
# In a smaller sum, squares that underflow in f32 could matter.
_LEAST_SQUARES = 1e-25
# `Tensor.data_ptr` may be watched, as a way for values to leave torch.
_address_of = torch._C.TensorBase.data_ptr
# numpy sees a tensor through this. After `Tensor.numpy`, it could never again be resized.
_memory_at: Any = (ctypes.c_char * (1 << 46)).from_address
# A tensor's rows share this many sums.
_SUMS_OF_ROWS, _SUMS_OF_A_ROW = 512, 16


@functools.lru_cache(maxsize=None)
def _numbers(dtype: Any) -> Any:
    """Return signs for f32, and odd multipliers for integers. The mixing is SplitMix64's."""
    bits = np.arange(1, _TABLE_LENGTH + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    if dtype.is_floating_point:
        return np.sign(bits.view(np.int64)).astype(_F32)
    return (bits.view(np.int64) | 1).astype(f"i{dtype.itemsize}")


@functools.lru_cache(maxsize=None)
def table(dtype: Any, device: Any) -> Any:
    return torch.from_numpy(_numbers(dtype)).to(device)


class _Run(NamedTuple):
    """The same stretch of every part."""

    start: int
    length: int
    # Where in the table its factors begin.
    shift: int
    # For numpy: its shape with each part as a matrix of one row, and its factors.
    shape: tuple[int, ...]
    signs: Any
    multipliers: Any


class Cut:
    """Equal parts of a tensor's memory, or of each row of it. They may overlap a little.

    It serves every tensor of one type and size whose memory has no gaps. The sums are a numpy array
    for a tensor on the CPU, where numpy stores no products and so is several times as fast as
    torch. Otherwise they are a tensor on its device.
    """

    def __init__(self, dtype: Any, elements: int, count: int, rows: int) -> None:
        width, size = elements // (rows or 1), dtype.itemsize
        stride = width // count
        self._count, length = count, width - (count - 1) * stride
        leading, strides = ((rows, count), (width, stride)) if rows else ((count,), (stride,))
        self._shape, self._strides = (*leading, length), (*strides, 1)
        self._size, self._steps = size, (*(each * size for each in strides), 0, size)
        self._is_f32, self._integer = dtype is torch.float32, _INTEGERS[size]
        self._runs = []
        for number, start in enumerate(range(0, length, _RUN)):
            terms, shift = min(length - start, _RUN), number * _SHIFT_OF_A_RUN % _SHIFTS
            signs = _array_of_factors(torch.float32, count, terms, shift)[..., None]
            multipliers = _array_of_factors(self._integer, count, terms, shift)
            self._runs.append(_Run(start, terms, shift, (*leading, 1, terms), signs, multipliers))

    def parts(self, tensor: Any) -> Any:
        return tensor.as_strided(self._shape, self._strides)

    def hash_sums(self, tensor: Any) -> Any:
        """Sums of integers wrap around, and so are the same in any order and on any device."""
        if not (address := tensor.is_cpu and _address_of(tensor)):
            return self._sums_by_torch(self.parts(tensor).view(self._integer), self._integer)
        sums = None
        for start, _, _, shape, _, multipliers in self._runs:
            memory = _memory_at(address + start * self._size)
            bits = np.ndarray(shape, multipliers.dtype, memory, 0, self._steps)
            more = np.einsum("ikj,ij->i", bits, multipliers)
            sums = more if sums is None else sums + more
        return sums

    def signed_sums(self, tensor: Any, scale: float = 1.0) -> Any:
        """`scale` is a factor that the sums are to be without."""
        with np.errstate(all="ignore"):
            if address := tensor.is_cpu and _address_of(tensor):
                sums = self._dot_products(tensor, address, with_signs=True)
            else:
                sums = self._sums_by_torch(self.parts(tensor), torch.float32)
            return sums if scale == 1 else sums / scale

    def quick_squares(self, tensor: Any) -> Any:
        """Return each part's sum of squares, or None unless f32 on the CPU can hold them all."""
        if not (address := tensor.is_cpu and _address_of(tensor)):
            return None
        with np.errstate(all="ignore"):
            squares = self._dot_products(tensor, address, with_signs=False)
        return squares if squares.min() > _LEAST_SQUARES and squares.max() < math.inf else None

    def share_of_a_shift(self) -> float:
        """Return at what share of its size the sums measure a change that all elements have.

        The parts have nearly the same signs, so such a change is in effect measured only once.
        """
        sums = sum(run.signs.sum(1, dtype=np.float64) for run in self._runs)
        return math.sqrt(np.square(sums).mean() / self._shape[-1])

    def _dot_products(self, tensor: Any, address: int, *, with_signs: bool) -> Any:
        sums = []
        for start, length, _, shape, signs, _ in self._runs:
            if self._is_f32:
                values = np.ndarray(shape, _F32, _memory_at(address + start * 4), 0, self._steps)
            else:
                part = self.parts(tensor).narrow(-1, start, length)
                copy = part.to(torch.float32, memory_format=torch.contiguous_format)
                values = np.ndarray(shape, _F32, _memory_at(_address_of(copy)))
            sums.append(np.matmul(values, signs if with_signs else values.swapaxes(-1, -2)))
        # numpy adds the last dimension pairwise, which rounds less.
        return np.stack(sums, -1).sum(-1) if len(sums) > 1 else sums[0]

    def _sums_by_torch(self, parts: Any, dtype: Any) -> Any:
        """A matmul would be quicker, but the program may have set it to round to TF32."""
        sums = []
        for run in self._runs:
            part = parts.narrow(-1, run.start, run.length) if len(self._runs) > 1 else parts
            factors = _factors(dtype, parts.device, self._count, run.length, run.shift)
            sums.append((part * factors).sum(-1, dtype=dtype))
        return torch.stack(sums).sum(0, dtype=dtype) if len(sums) > 1 else sums[0]


_cut = functools.lru_cache(maxsize=1 << 12)(Cut)


def cut_of(tensor: Any, count: int = 0, rows: int = 0) -> Cut:
    """By default it has as many parts as a sketch."""
    elements = tensor.numel()
    return _cut(tensor.dtype, elements, count or sketch_length(elements), rows)


@functools.lru_cache(maxsize=1 << 12)
def _factors(dtype: Any, device: Any, count: int, length: int, shift: int) -> Any:
    """Each part starts elsewhere in the table, so that an error in all rows gives many samples."""
    return table(dtype, device).as_strided((count, length), (1, 1), shift)


def _array_of_factors(dtype: Any, count: int, length: int, shift: int) -> Any:
    numbers = _numbers(dtype)
    size = numbers.itemsize
    return np.ndarray((count, length), numbers.dtype, numbers, shift * size, (size, size))


class Form(NamedTuple):
    """What follows from a tensor's type, shape and strides."""

    # Its dimensions, from the outermost in memory to the innermost. Empty if they are in order.
    order: tuple[int, ...]
    # Whether its elements fill a stretch of memory, each with a place of its own.
    is_dense: bool
    cut: Cut


@functools.lru_cache(maxsize=1 << 12)
def form_of(dtype: Any, shape: Sequence[int], strides: Sequence[int]) -> Form:
    elements, order = math.prod(shape), _order_of(shape, strides)
    is_dense = not order or _is_dense(shape, strides, order)
    return Form(order, is_dense, _cut(dtype, elements, sketch_length(elements), 0))


def _order_of(shape: Sequence[int], strides: Sequence[int]) -> tuple[int, ...]:
    dims = range(len(shape))
    if _is_dense(shape, strides, dims):
        return ()
    return tuple(sorted(dims, key=lambda dim: -strides[dim]))


def _is_dense(shape: Sequence[int], strides: Sequence[int], order: Sequence[int]) -> bool:
    step = 1
    for dim in reversed(order):
        if shape[dim] != 1 and strides[dim] != step:
            return False
        step *= shape[dim]
    return True


def memory_order(tensor: Any) -> tuple[int, ...]:
    return _order_of(tensor.shape, tensor.stride())


def real(tensor: Any) -> Any:
    """Return the tensor in a type that can be summed. A complex one gains a dimension."""
    if tensor.dtype in REAL_TYPES and not tensor.is_neg():
        return tensor
    return comparable(tensor).resolve_neg() if is_inexact(tensor) else tensor.int()


def in_order(tensor: Any, order: Sequence[int]) -> Any:
    """This copies nothing if that is the order in which the elements lie in memory."""
    return (tensor.permute(order) if order else tensor).contiguous()


def on_host(sums: Any) -> Any:
    """Return sums as a numpy array. This waits for their device."""
    return sums if isinstance(sums, np.ndarray) else sums.cpu().numpy()


def digest_of(tensor: Any) -> int:
    """Return a contiguous tensor's hash. This waits for its device."""
    return zlib.crc32(on_host(cut_of(tensor).hash_sums(tensor)))


def rows_shape(shape: Sequence[int]) -> tuple[int, ...]:
    """Return the shape of the sums of a tensor's rows, or nothing if it has one row or too many."""
    leading = tuple(shape[:-1])
    while math.prod(leading) > _SUMS_OF_ROWS:
        leading = leading[:-1]
    if (rows := math.prod(leading)) == 1:
        return ()
    most = min(_SUMS_OF_ROWS // rows, _SUMS_OF_A_ROW)
    return (*leading, sketch_length(math.prod(shape) // rows, most))

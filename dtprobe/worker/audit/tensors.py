"""Find the tensors that can hold a NaN, measure them, and keep notes on their memory."""

from __future__ import annotations

import enum
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Generic, NamedTuple, Tuple, TypeVar

import torch

REAL_TYPES = (torch.float32, torch.bfloat16, torch.float16, torch.float64)
# The types that can hold a NaN.
INEXACT_TYPES = frozenset(
    each
    for each in vars(torch).values()
    if type(each) is torch.dtype and (each.is_floating_point or each.is_complex)
)
# The least and the greatest value of a tensor. Both are NaN if any value is.
Range = Tuple[float, float]
# A value below this is a mask: -inf, a type's lowest number, or -1e9, which is -9.98e8 in bf16.
MASK = -9.9e8
# A larger tensor is searched in parts, so that no copy of it is needed.
_BLOCK = 1 << 16
# The types that `quick_range_of` sums. f16 would overflow, and its gradients need exact ranges.
_SUMMED_TYPES = (torch.float32, torch.bfloat16)
# For a smaller tensor, the two more calls that a sum takes cost more time than it saves.
_WORTH_A_SUM = 1 << 19
Note = TypeVar("Note")

# Returns the memory that a tensor shares with its views. That is the same object each time.
storage_of = operator.methodcaller("untyped_storage")
_note_numbers = itertools.count()


class Severity(enum.IntEnum):
    """What is worst in a tensor that is not finite, in rising order."""

    NEGATIVE_INFINITY = enum.auto()
    POSITIVE_INFINITY = enum.auto()
    NAN = enum.auto()


class ByStorage(Generic[Note]):
    """A note for each tensor's memory, shared by its views and deleted with the memory.

    The note is an attribute of the storage. A weak dictionary would run Python code whenever a
    tensor is freed, and Python discards an exception that a signal handler raises in such code.
    """

    def __init__(self, on_first_use: Callable[[], None] = lambda: None) -> None:
        self._on_first_use = on_first_use
        self.key = f"_dtprobe_{next(_note_numbers)}"
        # Whether any note was ever made. Until then, there is no need to look for one.
        self.used = False

    def get(self, tensor: Any) -> Note | None:
        note: Note | None = tensor.untyped_storage().__dict__.get(self.key)
        return note

    def set(self, tensor: Any, note: Note | None) -> None:
        tensor.untyped_storage().__dict__[self.key] = note
        if not self.used and note is not None:
            self.used = True
            self._on_first_use()

    def among(self, tensors: Iterable[Any]) -> list[tuple[Any, Note]]:
        """Return those of the tensors that have a note, each with its note."""
        return [(each, note) for each in tensors if (note := self.get(each)) is not None]


def floats_in(values: Iterable[Any]) -> list[Any]:
    """Return the tensors that can hold a NaN, from a list of arguments or results."""
    tensors = []
    for value in values:
        if isinstance(value, torch.Tensor):
            if value.dtype in INEXACT_TYPES and has_values(value):
                tensors.append(value)
        elif isinstance(value, (list, tuple)):
            tensors += floats_in(value)
    return tensors


def local_part(value: Any) -> Any:
    """Return this rank's shard of a DTensor, and any other value as it is."""
    return getattr(value, "_local_tensor", value)


def whole_of(tensor: Any) -> Any:
    base = tensor._base
    return tensor if base is None else base


def is_trainable(tensor: Any) -> bool:
    """Whether it is, or is a view of, a leaf that needs a gradient.

    A view's own `is_leaf` raises an error if it was made and then written under `no_grad`.
    """
    whole = whole_of(tensor)
    return bool(whole.requires_grad and whole.is_leaf)


def is_dense(tensor: Any) -> bool:
    return tensor.layout is torch.strided and not tensor.is_nested


def has_values(tensor: Any) -> bool:
    return is_dense(tensor) and not tensor.is_meta and tensor.numel() != 0


def is_freed(tensor: Any) -> bool:
    """FSDP frees the memory of tensors that still exist."""
    return bool(tensor.numel()) and not storage_of(tensor).nbytes()


def fills_storage(tensor: Any) -> bool:
    return bool(tensor.nbytes >= storage_of(tensor).nbytes())


def whole_storage(tensor: Any) -> Any:
    """Return all the memory that a tensor is a view of, as one row of its type."""
    return tensor.as_strided([storage_of(tensor).nbytes() // tensor.element_size()], [1], 0)


class Layout(NamedTuple):
    dtype: Any
    offset: int
    shape: Sequence[int]
    stride: Sequence[int]


def layout_of(tensor: Any) -> Layout:
    return Layout(tensor.dtype, tensor.storage_offset(), tensor.shape, tensor.stride())


def tensor_in(storage: Any, dtype: Any, *place: Any) -> Any:
    """Take a `Layout` in a storage, or just a type for all of it. To autograd this is no view."""
    return torch.empty(0, dtype=dtype, device=storage.device).set_(storage, *place)


def addresses_of(tensor: Any) -> range:
    """Return the positions in its storage from its first element to its last."""
    first = tensor.storage_offset()
    last = first + sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride()))
    return range(first, last + 1)


def locate(view: Any, addresses: Any) -> tuple[Any, tuple[Any, ...]]:
    """Return whether each address lies in a view, and its index there.

    An address is an element's position in the storage. Give one number, or a tensor of them.
    """
    left, index = addresses - view.storage_offset(), [addresses * 0] * view.ndim
    inside = left >= 0
    for dim in sorted(range(view.ndim), key=view.stride, reverse=True):
        if view.shape[dim] > 1 and view.stride(dim):
            index[dim], left = left // view.stride(dim), left % view.stride(dim)
            inside = inside & (index[dim] < view.shape[dim])
    return inside & (left == 0), tuple(index)


def comparable(tensor: Any) -> Any:
    """Return a complex or an fp8 tensor in a type that has `aminmax` and `isfinite`."""
    if tensor.dtype in REAL_TYPES:
        return tensor
    if not tensor.is_complex():
        return tensor.bfloat16()
    # A lazy conjugate has no real view, and the conjugate of one is an ordinary view.
    return torch.view_as_real(tensor.conj() if tensor.is_conj() else tensor)


def start_measuring(tensor: Any) -> Any:
    """Start to work out a tensor's least and greatest value, on its own device."""
    if tensor.dtype not in REAL_TYPES:
        tensor = comparable(tensor)
    if tensor.is_contiguous():
        return torch.aminmax(tensor)
    # `aminmax` copies a tensor that is not contiguous, which these two do not.
    return tensor.amin(), tensor.amax()


def range_of(tensor: Any) -> tuple[float, float]:
    low, high = start_measuring(tensor)
    return low.item(), high.item()


def quick_range_of(tensor: Any) -> tuple[float, float]:
    """If a large tensor on the CPU is finite, return the range of only its first elements.

    A sum is finite only if every value is, and a CPU adds faster than it compares.
    """
    size = tensor.numel()
    # `aminmax` copies a tensor that is not contiguous.
    is_small = size <= _BLOCK or (size <= _WORTH_A_SUM and tensor.is_contiguous())
    if is_small and tensor.dtype in REAL_TYPES:
        if size == 1:
            return (tensor.item(),) * 2
        low, high = torch.aminmax(tensor)
        return low.item(), high.item()
    if tensor.dtype in _SUMMED_TYPES and tensor.is_cpu and math.isfinite(tensor.sum().item()):
        tensor = _first_elements(tensor, _BLOCK // 8)
    return range_of(tensor)


def _first_elements(tensor: Any, count: int) -> Any:
    """Return a view of at most that many elements. It makes one call, as each call is slow."""
    shape = []
    for size in reversed(tensor.shape):
        shape.append(max(min(size, count), 1))
        count //= size
    return tensor.as_strided(shape[::-1], tensor.stride())


def is_finite(extremes: Range) -> bool:
    return -math.inf < extremes[0] and extremes[1] < math.inf


def magnitude_of(extremes: Range) -> float:
    """Return the largest magnitude apart from masks. It is infinite if there is a NaN."""
    low, high = extremes
    if low > MASK:
        return max(-low, high)
    return math.inf if math.isnan(high) else max(high, 0.0)


def largest_magnitude(tensors: Iterable[Any]) -> float:
    return max((max(-low, high) for low, high in map(range_of, tensors)), default=0.0)


def _halves(tensor: Any) -> tuple[int, Sequence[Any]]:
    dim = next(at for at, size in enumerate(tensor.shape) if size > 1)
    return dim, tensor.chunk(2, dim)


def count_not_finite(tensor: Any) -> int:
    if tensor.numel() > _BLOCK:
        return sum(map(count_not_finite, _halves(tensor)[1]))
    return int(comparable(tensor).isfinite().logical_not_().count_nonzero())


def worst_elements(tensor: Any) -> Any:
    """Return the indices of some of a tensor's NaNs, or else of its worst infinities."""
    if tensor.is_complex():
        return worst_elements(comparable(tensor))[:, :-1]
    severity, start = severity_of(range_of(tensor)), [0] * tensor.ndim
    while tensor.numel() > _BLOCK:
        dim, (tensor, rest) = _halves(tensor)
        extremes = range_of(tensor)
        if is_finite(extremes) or severity_of(extremes) < severity:
            start[dim] += tensor.shape[dim]
            tensor = rest
    values = comparable(tensor)
    infinity = math.inf if severity is Severity.POSITIVE_INFINITY else -math.inf
    marked = values.isnan() if severity is Severity.NAN else values == infinity
    return marked.nonzero().cpu() + torch.tensor(start, dtype=torch.long)


def severity_of(extremes: Range) -> Severity:
    if math.isnan(extremes[1]):
        return Severity.NAN
    return Severity.POSITIVE_INFINITY if extremes[1] == math.inf else Severity.NEGATIVE_INFINITY


def kind_of_value(extremes: Range) -> str:
    return "NaN" if math.isnan(extremes[1]) else "an infinity"

"""Remember how the program's recent tensors were computed, without keeping any of them alive."""

from __future__ import annotations

import enum
import weakref
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Tuple

import torch

from .kept_calls import KeptCalls
from .operations import Operation
from .sites import Site
from .tensors import ByStorage, fills_storage, is_dense, storage_of

# Enough for the backward pass of a mid-sized model to reach its forward pass.
_REMEMBERED_CALLS = 1 << 13
_REMEMBERED_SIGNATURES = 1 << 15
# Random numbers and data cannot be computed again, so the latest small ones are copied.
_COPIES, _LARGEST_COPY = 128, 1 << 14
_PLAIN_TYPES = frozenset((int, bool, str, type(None)))
_PLAIN_TYPES |= {torch.dtype, torch.device, torch.layout, torch.memory_format}
# What a signature has in place of a tensor, a float and a list. A tensor is followed by its type,
# shape, strides and device, and a list by its length.
TENSOR, FLOAT, LIST = object(), object(), object()
# Stands for an argument that is not remembered, such as a sparse tensor or a generator.
FORGOTTEN = object()
# A call as one flat tuple: (number, site, signature, count of versions, *versions, *details).
# Keeping more objects for each call would often set off Python's full garbage collection, so a
# `PastCall` is unpacked only when it is needed.
PackedCall = Tuple[Any, ...]


class Provenance(enum.Enum):
    """Where the values in a tensor's memory come from."""

    # No call wrote them while the audit watched. A loaded file is like this.
    OUTSIDE = enum.auto()
    # It came from `torch.empty`, and no watched call has written all of it since.
    ALLOCATED = enum.auto()
    # A collective, such as an all-reduce, has written to it.
    RECEIVED = enum.auto()
    COMPUTED = enum.auto()


class Version:
    """The contents of one storage, from one write until the next."""

    __slots__ = ("copy", "magnitude", "provenance", "replaced", "storage", "unwritten", "writer")

    def __init__(self, storage: Any, provenance: Provenance, writer: int = 0) -> None:
        # All versions of one storage share this object.
        self.storage = weakref.ref(storage)
        self.provenance = provenance
        # The number of the call that wrote it, or 0.
        self.writer = writer
        # The largest magnitude that this call wrote, once that has been measured.
        self.magnitude = 0.0
        self.replaced = False
        # For memory from `torch.empty`: how many of its bytes are still to be written.
        self.unwritten = 0
        self.copy: Any = None

    @property
    def is_unwritten(self) -> bool:
        """Whether the storage came from `torch.empty`, and no call has written to it so far."""
        return self.provenance is Provenance.ALLOCATED and not self.writer and not self.replaced

    def readable(self) -> Any:
        """Return a storage that still holds these contents, or None."""
        storage = self.copy and self.copy()
        if storage is None and not self.replaced:
            storage = self.storage()
        if storage is None or not storage.nbytes():
            return None
        # torch requires this after a storage is reached through a weak reference.
        storage._fix_weakref()
        return storage


class Description:
    """A call's arguments, its keywords' values and its result, in flat lists."""

    __slots__ = ("details", "signature", "versions")

    def __init__(self, operation: Operation, keywords: tuple[str, ...]) -> None:
        # What the calls of one kind have in common.
        self.signature: list[Any] = [operation, keywords]
        # What varies within a kind: each tensor's offset, and floats such as a learning rate.
        self.details: list[Any] = []
        self.versions: list[Version] = []


class Operand(NamedTuple):
    """A tensor as one call saw it."""

    version: Version
    offset: int
    dtype: Any
    shape: Sequence[int]
    stride: Sequence[int]
    device: Any


class PastCall(NamedTuple):
    """A call, with an `Operand` in place of each tensor."""

    number: int
    operation: Operation
    site: Site
    args: Sequence[Any]
    kwargs: dict[str, Any]
    result: Any
    # The operands among the arguments, and among the result, in flat lists.
    operands: Sequence[Operand]
    results: Sequence[Operand]


class History:
    def __init__(self) -> None:
        self._key = ByStorage().key
        self._calls: dict[int, PackedCall] = {}
        self._signatures: dict[tuple[Any, ...], tuple[Any, ...]] = {}
        self._copies: deque[Any] = deque(maxlen=_COPIES)
        self.kept = KeptCalls()

    def describe(self, values: Iterable[Any], into: Description, writer: int = 0) -> None:
        """Add values to a description. If they are results, `writer` is the call's number."""
        signature = into.signature
        for value in values:
            kind = type(value)
            if kind in _PLAIN_TYPES:
                signature.append(value)
            elif kind is list or kind is tuple:
                signature += LIST, len(value)
                self.describe(value, into, writer)
            elif kind is float or kind is complex:
                signature.append(FLOAT)
                into.details.append(value)
            elif isinstance(value, torch.Tensor):
                try:
                    storage, stride = value.untyped_storage(), value.stride()
                except RuntimeError:  # a sparse or nested tensor
                    signature.append(FORGOTTEN)
                    continue
                version = storage.__dict__.get(self._key)
                # Several results may be views of one storage.
                if version is None or (writer and version.writer != writer):
                    provenance = Provenance.COMPUTED if writer else Provenance.OUTSIDE
                    version = self.begin(value, provenance, writer)
                signature += TENSOR, value.dtype, value.shape, stride, value.device
                into.details.append(value.storage_offset())
                into.versions.append(version)
            else:
                signature.append(FORGOTTEN)

    def begin(self, tensor: Any, provenance: Provenance, writer: int = 0) -> Version:
        """Note that a tensor's memory has new contents."""
        storage = tensor.untyped_storage()
        previous = storage.__dict__.get(self._key)
        version = storage.__dict__[self._key] = Version(storage, provenance, writer)
        if provenance is Provenance.ALLOCATED:
            version.unwritten = tensor.nbytes
        if previous:
            previous.replaced = True
            if writer and previous.provenance is Provenance.ALLOCATED:
                version.unwritten = previous.unwritten - tensor.nbytes
                if version.unwritten > 0:
                    version.provenance = previous.provenance
            elif writer and previous.provenance is not provenance and not fills_storage(tensor):
                version.provenance = previous.provenance
        return version

    def add(self, number: int, site: Site, call: Description) -> PackedCall:
        if len(self._signatures) > _REMEMBERED_SIGNATURES:
            self._signatures.clear()
        signature = tuple(call.signature)
        signature = self._signatures.setdefault(signature, signature)
        packed = number, site, signature, len(call.versions), *call.versions, *call.details
        self._calls[number % _REMEMBERED_CALLS] = packed
        return packed

    def keep_copy(self, tensor: Any) -> None:
        small = is_dense(tensor) and tensor.is_cpu and tensor.numel() <= _LARGEST_COPY
        if small and tensor.is_contiguous() and fills_storage(tensor):
            self._copies.append(tensor.clone())
            self.version_of(tensor).copy = weakref.ref(storage_of(self._copies[-1]))

    def version_of(self, tensor: Any) -> Version:
        version: Version = tensor.untyped_storage().__dict__[self._key]
        return version

    def call(self, number: int) -> PastCall | None:
        """Return None if that call has been forgotten."""
        packed = self._calls.get(number % _REMEMBERED_CALLS)
        if not packed or packed[0] != number:
            packed = self.kept.packed(number)
        return unpack(packed) if packed else None

    def sources(self, operands: Iterable[Operand], *, depth: int) -> Iterator[Version]:
        """Yield what these operands hold and were computed from, up to `depth` calls back."""
        seen: set[Version] = set()
        for _ in range(depth + 1):
            versions = [*dict.fromkeys(e.version for e in operands if e.version not in seen)]
            yield from versions
            seen.update(versions)
            writers = filter(None, (self.call(each.writer) for each in versions))
            operands = [each for writer in writers for each in writer.operands]


def unpack(packed: PackedCall) -> PastCall:
    number, site, (operation, keywords, *described), count, *rest = packed
    signature, versions, details = iter(described), iter(rest[:count]), iter(rest[count:])

    def read(first: Any) -> Any:
        if first is TENSOR:
            return Operand(next(versions), next(details), *(next(signature) for _ in range(4)))
        if first is LIST:
            return [read(next(signature)) for _ in range(next(signature))]
        return next(details) if first is FLOAT else first

    *values, result = map(read, signature)
    args = values[: len(values) - len(keywords)]
    kwargs = dict(zip(keywords, values[len(args) :]))
    operands, results = [*_operands_in(values)], [*_operands_in([result])]
    return PastCall(number, operation, site, args, kwargs, result, operands, results)


def _operands_in(values: Sequence[Any]) -> Iterator[Operand]:
    for value in values:
        if isinstance(value, Operand):
            yield value
        elif isinstance(value, list):
            yield from _operands_in(value)

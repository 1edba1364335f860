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
from .tensors import INEXACT_TYPES, ByStorage, fills_storage, is_dense, storage_of

# Enough for the backward pass of a mid-sized model to reach its forward pass.
_REMEMBERED_CALLS = 1 << 13
_REMEMBERED_SIGNATURES = 1 << 15
# Random numbers and data cannot be computed again, so the latest small ones are copied.
_COPIES, _LARGEST_COPY = 128, 1 << 14
_TENSOR_TYPE, _CPU = torch.Tensor, torch.device("cpu")
_PLAIN_TYPES = frozenset((int, bool, str, type(None)))
_PLAIN_TYPES |= {torch.dtype, torch.device, torch.layout, torch.memory_format}
# What a signature has in place of a tensor, a float and a list. A tensor is followed by its type,
# shape, strides and device, and a list by its length.
TENSOR, FLOAT, LIST = object(), object(), object()
# Stands for an argument that is not remembered, such as a sparse tensor or a generator.
FORGOTTEN = object()
# A call as one flat tuple: (number, site, signature, *details).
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


# Every call needs these, and looking up a member of an enum is slow.
_OUTSIDE, _ALLOCATED, _COMPUTED = Provenance.OUTSIDE, Provenance.ALLOCATED, Provenance.COMPUTED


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


class Signature:
    """What the calls of one operation with the same shapes, strides, types and options share."""

    __slots__ = ("arguments", "gives_f16", "kind", "result", "types", "whole")

    def __init__(self, arguments: tuple[Any, ...]) -> None:
        # The operation, the names of its keywords, and a flat description of the values.
        self.arguments = arguments
        # The same of the latest result.
        self.result: list[Any] = []
        # What the sampler knows of these calls.
        self.kind: Any = None

    def set_result(self, result: list[Any], outputs: Sequence[Any]) -> None:
        self.result, self.whole = result, (*self.arguments, *result)
        self.types = frozenset([each for each in self.whole if type(each) is torch.dtype])
        self.gives_f16 = bool(outputs) and outputs[0].dtype is torch.float16


class Description:
    """A call, as the history takes it in."""

    # The caller sets these, the last two once the call has run.
    operation: Operation
    args: Any
    kwargs: dict[str, Any]
    site: Site
    number: int
    result: Any
    # The history sets the rest.
    signature: Signature
    versions_read: list[Version]
    # The floating-point tensors of the result, and their contents.
    outputs: list[Any]
    versions_written: list[Version]
    # What varies within a signature: each tensor's contents and offset, and each float.
    details: list[Any]
    packed: PackedCall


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
        self._signatures: dict[tuple[Any, ...], Signature] = {}
        self._copies: deque[Any] = deque(maxlen=_COPIES)
        self.kept = KeptCalls()

    def describe(self, call: Description) -> None:
        """Take in a call that is about to run."""
        values, kwargs = call.args, call.kwargs
        flat: list[Any] = [call.operation, ()]
        if kwargs:
            values, flat[1] = (*values, *kwargs.values()), tuple(kwargs)
        call.details, call.versions_read = [], []
        self._flatten(values, flat, call.details, call.versions_read)
        key = tuple(flat)
        signature = self._signatures.get(key)
        if signature is None:
            if len(self._signatures) > _REMEMBERED_SIGNATURES:
                self._signatures.clear()
            signature = self._signatures[key] = Signature(key)
        call.signature = signature

    def add(self, call: Description) -> None:
        """Take in a call's result, and remember the call."""
        number, signature, details = call.number, call.signature, call.details
        flat: list[Any] = []
        call.outputs, call.versions_written = [], []
        self._flatten((call.result,), flat, details, call.versions_written, call.outputs, number)
        if flat != signature.result:
            signature.set_result(flat, call.outputs)
        call.packed = packed = number, call.site, signature.whole, *details
        self._calls[number % _REMEMBERED_CALLS] = packed

    def _flatten(
        self,
        values: Any,
        flat: list[Any],
        details: list[Any],
        versions: list[Version],
        outputs: Any = None,
        writer: int = 0,
    ) -> None:
        """Describe values, by adding to the lists. For a result, `writer` is the call's number."""
        for value in values:
            kind = type(value)
            if kind is _TENSOR_TYPE or (
                kind not in _PLAIN_TYPES and issubclass(kind, _TENSOR_TYPE)
            ):
                try:
                    storage, stride = value.untyped_storage(), value.stride()
                except RuntimeError:  # a sparse or nested tensor
                    flat.append(FORGOTTEN)
                    continue
                dtype, version = value.dtype, storage.__dict__.get(self._key)
                if not writer:
                    version = version or self.begin(value, _OUTSIDE)
                    versions.append(version)
                else:
                    if version is None:
                        version = storage.__dict__[self._key] = Version(storage, _COMPUTED, writer)
                    # Several results may be views of one storage.
                    elif version.writer != writer:
                        version = self.begin(value, _COMPUTED, writer)
                    if dtype in INEXACT_TYPES and value.numel() and not value.is_meta:
                        outputs.append(value)
                        versions.append(version)
                flat += TENSOR, dtype, value.shape, stride, _CPU if value.is_cpu else value.device
                details += version, value.storage_offset()
            elif kind in _PLAIN_TYPES:
                flat.append(value)
            elif kind is float or kind is complex:
                flat.append(FLOAT)
                details.append(value)
            elif kind is list or kind is tuple:
                flat += LIST, len(value)
                self._flatten(value, flat, details, versions, outputs, writer)
            else:
                flat.append(FORGOTTEN)

    def begin(self, tensor: Any, provenance: Provenance, writer: int = 0) -> Version:
        """Note that a tensor's memory has new contents."""
        storage = tensor.untyped_storage()
        previous = storage.__dict__.get(self._key)
        version = storage.__dict__[self._key] = Version(storage, provenance, writer)
        if provenance is _ALLOCATED:
            version.unwritten = tensor.nbytes
        if previous:
            previous.replaced = True
            if writer and previous.provenance is _ALLOCATED:
                version.unwritten = previous.unwritten - tensor.nbytes
                if version.unwritten > 0:
                    version.provenance = previous.provenance
            elif writer and previous.provenance is not provenance and not fills_storage(tensor):
                version.provenance = previous.provenance
        return version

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
    number, site, (operation, keywords, *described), *varying = packed
    signature, details = iter(described), iter(varying)

    def read(first: Any) -> Any:
        if first is TENSOR:
            return Operand(next(details), next(details), *(next(signature) for _ in range(4)))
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

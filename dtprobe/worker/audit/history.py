"""Remember how the program's recent tensors were computed, without keeping any of them alive."""

from __future__ import annotations

import weakref
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from .sites import Site
from .steps import (
    FLOAT,
    FORGOTTEN,
    LIST,
    TENSOR,
    Description,
    Operand,
    Provenance,
    Record,
    Step,
    Version,
    read_step,
)
from .tensors import ByStorage, fills_storage, is_dense, storage_of

# Enough for the backward pass of a mid-sized model to reach its forward pass.
_REMEMBERED_STEPS = 1 << 13
_REMEMBERED_SIGNATURES = 1 << 15
# Random numbers and data cannot be computed again, so the latest small tensors of them are copied.
_COPIES, _LARGEST_COPY = 128, 1 << 14
_PLAIN_TYPES = frozenset((int, bool, str, type(None)))
_PLAIN_TYPES |= {torch.dtype, torch.device, torch.layout, torch.memory_format}


class History:
    def __init__(self) -> None:
        self._key = ByStorage().key
        self._calls: dict[int, Record] = {}
        self._signatures: dict[tuple[Any, ...], tuple[Any, ...]] = {}
        self._copies: deque[Any] = deque(maxlen=_COPIES)

    def describe(self, values: Iterable[Any], into: Description, writer: int = 0) -> None:
        """With a `writer`, the tensors among the values are that call's results."""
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

    def add(self, number: int, site: Site, call: Description) -> Record:
        if len(self._signatures) > _REMEMBERED_SIGNATURES:
            self._signatures.clear()
        signature = tuple(call.signature)
        signature = self._signatures.setdefault(signature, signature)
        record = number, site, signature, len(call.versions), *call.versions, *call.details
        self._calls[number % _REMEMBERED_STEPS] = record
        return record

    def keep_copy(self, tensor: Any) -> None:
        small = is_dense(tensor) and tensor.is_cpu and tensor.numel() <= _LARGEST_COPY
        if small and tensor.is_contiguous() and fills_storage(tensor):
            self._copies.append(tensor.clone())
            self.version_of(tensor).copy = weakref.ref(storage_of(self._copies[-1]))

    def version_of(self, tensor: Any) -> Version:
        version: Version = tensor.untyped_storage().__dict__[self._key]
        return version

    def step(self, number: int) -> Step | None:
        """Return None if that call has been forgotten."""
        record = self._calls.get(number % _REMEMBERED_STEPS)
        return read_step(record) if record and record[0] == number else None

    def sources(self, operands: Iterable[Operand], *, depth: int) -> Iterator[Version]:
        """Yield what these operands hold and were computed from, up to `depth` calls back."""
        seen: set[Version] = set()
        for _ in range(depth + 1):
            versions = [*dict.fromkeys(e.version for e in operands if e.version not in seen)]
            yield from versions
            seen.update(versions)
            steps = filter(None, (self.step(each.writer) for each in versions))
            operands = [each for step in steps for each in step.operands]

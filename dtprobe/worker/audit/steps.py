"""What is remembered of a call. It holds no tensor, so it keeps none alive."""

from __future__ import annotations

import enum
import weakref
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Tuple

from .operations import Operation
from .sites import Site

# What a signature has in place of a tensor, a float and a list. A tensor is followed by its type,
# shape, strides and device, and a list by its length.
TENSOR, FLOAT, LIST = object(), object(), object()
# Stands for an argument that is not remembered, such as a sparse tensor or a generator.
FORGOTTEN = object()
# A call as one flat tuple: its number, site and signature, how many versions follow, those
# versions, and its details. More objects for each call would set off Python's slowest garbage
# collection every few steps, so a `Step` is made only when it is needed.
Record = Tuple[Any, ...]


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
        # torch requires this of whoever revives a storage through a weak reference.
        storage._fix_weakref()
        return storage


class Description:
    """A call's arguments, its keywords' values and its result, in flat lists."""

    __slots__ = ("details", "signature", "versions")

    def __init__(self, operation: Operation, keywords: tuple[str, ...]) -> None:
        # What the calls of one kind have in common.
        self.signature: list[Any] = [operation, keywords]
        # Each tensor's offset, and each float. A learning rate changes with every step.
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


class Step(NamedTuple):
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


def read_step(record: Record) -> Step:
    number, site, (operation, keywords, *described), count, *rest = record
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
    return Step(number, operation, site, args, kwargs, result, operands, results)


def _operands_in(values: Sequence[Any]) -> Iterator[Operand]:
    for value in values:
        if isinstance(value, Operand):
            yield value
        elif isinstance(value, list):
            yield from _operands_in(value)

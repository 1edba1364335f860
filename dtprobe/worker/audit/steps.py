"""What is remembered of a call. It holds no tensor, so it keeps none alive."""

from __future__ import annotations

import enum
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

from .operations import Operation
from .sites import Site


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

    def __init__(self, tensor: Any, provenance: Provenance, writer: int = 0) -> None:
        # All versions of one storage share this object.
        self.storage = weakref.ref(tensor.untyped_storage())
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

    def measured_versions(self) -> list[Version]:
        """Return the contents of the results that can hold a NaN, as `Call.outputs` has them."""
        return [
            each.version
            for each in self.results
            if (each.dtype.is_floating_point or each.dtype.is_complex) and 0 not in each.shape
        ]

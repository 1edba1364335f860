"""One call of an operation."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple, Protocol

import torch

from ..judge.definitions import PlainCall
from ..judge.reference import map_leaves, outputs_of, tensors_in
from ..judge.verdicts import Judgement
from .history import Description, History, PackedCall, PastCall, Version, unpack
from .operations import Operation
from .report import Finding
from .sampling import Kind
from .sites import Site
from .tensors import Range, is_finite, is_freed, range_of, storage_of


class OwnReference(Protocol):
    """The reference that comes with a call which is no single kernel, such as a compiled graph.

    `context` is the observers' `Context`.
    """

    @property
    def in_part(self) -> bool: ...

    @property
    def begins_with_gradients(self) -> bool:
        """Whether gradients are on for its first operation."""

    def keep(self, args: Any, history: History, *, sampled: bool) -> bool:
        """Copy the inputs before the call runs. Return whether it can be judged."""

    def judge(self) -> Judgement: ...

    def wrong_kernel(self, call: Call, judgement: Judgement, context: Any) -> Finding: ...

    def hidden_loss(self, call: Call, context: Any) -> Finding | None: ...

    def not_finite(
        self, call: Call, output: int, context: Any, *, has_masks: bool
    ) -> Finding | None: ...


class Overwritten(NamedTuple):
    """The inputs that a call writes over, as `add_` does, and what was kept of them."""

    tensors: Sequence[Any] = ()
    # Their copies, if any were made, by the ids of the originals.
    copies: Mapping[int, Any] = MappingProxyType({})
    # If they were too large to copy: the parts of the call that are to be judged.
    parts: list[PlainCall] | None = None


_NOTHING = Overwritten()


class PendingCall(Description):
    """A call that is running, or whose result is still unmeasured."""

    reference: OwnReference | None = None
    # In a queue: the ranges of its results, as tensors that wait on the device to be read.
    measurements: Sequence[Any] = ()

    def __init__(self, number: int, operation: Operation, args: Any, kwargs: Any) -> None:
        self.number = number
        self.operation = operation
        self.args = args
        self.kwargs = kwargs
        self.kind: Kind | None = None
        self.sampled = self.scaled = self.inside_graph = False
        # What observers have asked to be done as soon as it has run.
        self.afterwards: Sequence[Callable[[PendingCall], None]] = ()

    @functools.cached_property
    def overwritten(self) -> Overwritten:
        """The inputs that it both reads and writes. The auditor adds copies where it needs them."""
        operation = self.operation
        if not operation.written:
            return _NOTHING
        written = [*tensors_in(operation.targets(self.args, self.kwargs))]
        if not operation.buffers:
            return _NOTHING if operation.unread_first else Overwritten(written)
        given = tensors_in(self.args)
        return Overwritten([e for e in given if any(torch._C._is_alias_of(e, w) for w in written)])

    def measured(
        self, ranges: Sequence[Range], largest_input: float, largest_value: float, *, sampled: bool
    ) -> Call:
        return Call(
            self.number,
            self.operation,
            self.site,
            self.packed,
            self.args,
            self.kwargs,
            self.overwritten if self.operation.written else _NOTHING,
            self.result,
            self.outputs,
            ranges,
            self.versions_read,
            self.versions_written,
            largest_input,
            largest_value,
            sampled,
            self.scaled,
            self.reference,
        )


class Call(NamedTuple):
    """A call that has run and has been measured."""

    # It counts the program's calls from 1.
    number: int
    operation: Operation
    site: Site
    packed: PackedCall
    args: Any
    kwargs: dict[str, Any]
    overwritten: Overwritten
    # What it returned or, if it returns nothing, the arguments that it wrote.
    result: Any
    # The floating-point tensors of the result, and the range of each. Without `exact_ranges`,
    # a large and finite result in f32 or bf16 may be measured only in part.
    outputs: Sequence[Any]
    ranges: Sequence[Range]
    # The contents of each tensor among the arguments, and of each of `outputs`.
    versions_read: Sequence[Version]
    versions_written: Sequence[Version]
    # The largest magnitude, apart from masks: in the measured inputs, and in those or the result.
    largest_input: float
    largest_value: float
    # Whether it is among the calls that are compared with float64.
    sampled: bool
    # Whether a GradScaler has scaled the loss, and has not yet updated its scale.
    scaled: bool
    # For a compiled graph: what repeats it eagerly. Any other call is its own reference.
    reference: OwnReference | None = None

    @property
    def remembered(self) -> PastCall:
        return unpack(self.packed)

    @property
    def target_lost(self) -> bool:
        return bool(self.overwritten.tensors) and not self.overwritten.copies

    def arguments_before(self) -> Any:
        """Return `args` as they were before the call, as far as they were copied."""
        return map_leaves(lambda value: self.overwritten.copies.get(id(value), value), self.args)

    def inputs(self) -> list[Any]:
        """Return the floating-point tensors whose values it reads."""
        return self.operation.inputs(self.args, self.kwargs)

    def was_not_finite(self, tensor: Any, *, if_lost: bool = True) -> bool:
        """Whether an input held a NaN or an infinity. If it is gone, return `if_lost`."""
        if id(tensor) in self.overwritten.copies:
            tensor = self.overwritten.copies[id(tensor)]
        elif is_freed(tensor) or any(tensor is each for each in self.overwritten.tensors):
            return if_lost
        return not is_finite(range_of(tensor))

    def version_read(self, tensor: Any) -> Version:
        """Return what the memory of one of its inputs held before the call."""
        return version_among(self.versions_read, tensor)

    def position_of(self, tensor: Any) -> int:
        """Return the place of one of `outputs` in the flattened result."""
        return next(at for at, each in enumerate(outputs_of(self.result)) if each is tensor)

    def arguments_for(self, tensor: Any) -> Sequence[Any]:
        """Return the arguments behind one of `outputs`: for `_foreach`, one item of each list."""
        args = self.arguments_before()
        if not self.operation.on_lists:
            return list(args)
        at = self.position_of(tensor)
        return [each[at % len(each)] if isinstance(each, list) and each else each for each in args]


def version_among(versions: Sequence[Version], tensor: Any) -> Version:
    storage = storage_of(tensor)
    # Assigning to a parameter's `data` gives it other memory while the call is queued.
    return next((each for each in versions if each.storage() is storage), versions[0])

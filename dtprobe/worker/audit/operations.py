"""What the audit needs to know about each operation. It is worked out once for each operator."""

from __future__ import annotations

import enum
from dataclasses import dataclass, replace
from typing import Any

import torch

from ..judge.record import Record
from ..judge.records import is_elementwise, is_foreach, record_of
from ..judge.reference import tensors_in
from .dispatch_keys import has_kernel
from .tensors import floats_in


class Role(enum.Enum):
    # It computes nothing: a view, a question about a shape, a profiler's marker.
    IGNORED = enum.auto()
    # It returns uninitialised memory.
    ALLOCATES = enum.auto()
    # It is made of other operations, and arrives whole only under `inference_mode`.
    COMPOSITE = enum.auto()
    # It only calls other operations, in a kernel for its device.
    WRAPPER = enum.auto()
    # Its work happens where the audit cannot follow, as in `torch.cond`.
    OPAQUE = enum.auto()
    # It exchanges values with other processes, as an all-reduce does.
    COLLECTIVE = enum.auto()
    COMPUTES = enum.auto()


_IGNORED_NAMESPACES = ("profiler", "prim")
_COLLECTIVES = (
    "c10d",
    "_c10d_functional",
    "c10d_functional",
    "_c10d_functional_autograd",
    "_dtensor",
)
# FSDP2's operations are Python functions that only call torch's own.
_WRAPPERS = ("fsdp",)
# A custom operation may count its calls, draw random numbers, or leave a float64 result unwritten.
_CUSTOM = Record(
    no_reference="a custom operation is never called again, since that could change the program"
)


@dataclass(frozen=True, eq=False, repr=False)
class Operation(Record):
    """The record of one operator, completed by what its schema and tags say."""

    function: Any = None
    role: Role = Role.OPAQUE
    # The name in reports: `addmm`, `add_`, `mylib::kernel`.
    title: str = ""
    # It is not one of aten's.
    custom: bool = True
    # The positions and the names of the arguments that it writes.
    written: tuple[tuple[int, str], ...] = ()
    # The positions of all the arguments that it changes, also a batch norm's running statistics.
    changes: tuple[int, ...] = ()
    # The names of its `out` arguments, whose values it does not read.
    buffers: frozenset[str] = frozenset()
    returns_tensors: bool = False
    random: bool = False
    # Unlike `random`, this is true of attention too, which draws them only for its dropout.
    draws_random_numbers: bool = False
    # Its result does not follow from its arguments.
    makes_new_values: bool = False
    # It is a whole compiled graph. In the sampler's units: the elements of all its steps, and the
    # work of repeating those steps if they had none.
    is_graph: bool = False
    inner_elements: int = 0
    inner_work: float = 0.0

    def inputs(self, args: Any, kwargs: dict[str, Any]) -> list[Any]:
        """Return the floating-point tensors whose values a call reads."""
        given = args[1:] if self.unread_first else args
        if kwargs:
            given = [*given, *(value for key, value in kwargs.items() if key not in self.buffers)]
        return floats_in(given)

    def targets(self, args: Any, kwargs: dict[str, Any]) -> list[Any]:
        return [args[at] if at < len(args) else kwargs.get(name) for at, name in self.written]

    def changed(self, args: Any, kwargs: dict[str, Any]) -> list[Any]:
        """Return the tensors of `targets`, and a batch norm's running statistics."""
        given = [args[at] for at in self.changes if at < len(args)]
        return [*tensors_in((given, self.targets(args, kwargs)))]


def describe(function: Any) -> Operation:
    if not isinstance(function, torch._ops.OpOverload):
        title = getattr(function, "__name__", str(function))
        return Operation(function=function, title=title, judges_floats=False)
    schema, tags = function._schema, {tag.name for tag in function.tags}
    custom = function.namespace != "aten"
    record = _CUSTOM if custom else record_of(function)
    unread_first = record.unread_first or (record.overwrites and schema.is_mutable)
    # Attention has this tag for its dropout, which is mostly off.
    random = "nondeterministic_seeded" in tags and not record.is_attention
    only_random = random and not record.has_dropout
    has_inputs = record.defines_aten or any(
        "Tensor" in str(each.type) for each in schema.arguments[int(unread_first) :]
    )
    written = [
        (at, each.name)
        for at, each in enumerate(schema.arguments)
        if each.alias_info and each.alias_info.is_write
    ]
    statistics = [at for at, arg in enumerate(schema.arguments) if arg.name.startswith("running_")]
    if random and not (custom or record.plain or (record.has_dropout and record.no_reference)):
        record = record.but(no_reference="its result is random")
    return replace(
        Operation(**vars(record)),
        function=function,
        role=_role(function, record, tags),
        title=schema.name.replace("aten::", ""),
        custom=custom,
        written=tuple(each for each in written if each[0] not in statistics),
        changes=(*(at for at, _ in written), *statistics),
        unread_first=unread_first,
        buffers=frozenset(each.name for each in schema.arguments if each.is_out),
        returns_tensors=bool(schema.returns),
        random=random,
        draws_random_numbers="nondeterministic_seeded" in tags,
        makes_new_values=random or record.brings_data,
        elementwise=is_elementwise(function, record),
        on_lists=record.on_lists or is_foreach(function),
        judges_floats=record.judges_floats and has_inputs and not only_random,
    )


def _role(function: Any, record: Record, tags: set[str]) -> Role:
    if function.namespace in _IGNORED_NAMESPACES or record.computes_nothing:
        return Role.IGNORED
    if function.namespace in _COLLECTIVES:
        return Role.COLLECTIVE
    if function.namespace in _WRAPPERS:
        return Role.WRAPPER
    if not torch._C._dispatch_has_kernel(function.name()):
        return Role.IGNORED
    own_kernels = ("CPU", "CUDA", "MPS", "XPU", "CompositeExplicitAutograd")
    has_own_kernel = any(has_kernel(function, key) for key in own_kernels)
    if has_kernel(function, "CompositeImplicitAutograd") and not has_own_kernel:
        return Role.COMPOSITE
    if record.allocates:
        return Role.ALLOCATES
    # `lift_fresh` is a view, but it is how `torch.tensor` and `torch.from_numpy` bring data in.
    if (function.is_view and not record.brings_data) or "inplace_view" in tags:
        return Role.IGNORED
    return Role.COMPUTES

"""What the audit needs to know about each operation. It is worked out once, from the schema."""

from __future__ import annotations

import enum
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from ..judge.accuracy import operation_name
from .tensors import floats_in


class Role(enum.Enum):
    # It computes nothing: a view, a question about a shape, a profiler's marker.
    IGNORED = enum.auto()
    # It returns uninitialised memory.
    ALLOCATES = enum.auto()
    # It is made of other operations, and arrives whole only under `inference_mode`.
    COMPOSITE = enum.auto()
    # Its work happens where the audit cannot follow, as in `torch.cond`.
    OPAQUE = enum.auto()
    # It exchanges values with other processes, as an all-reduce does.
    COLLECTIVE = enum.auto()
    COMPUTES = enum.auto()


class Domain(NamedTuple):
    """The inputs for which an operation has no finite result, in any type."""

    # What the operation then does, as a sentence without its full stop.
    mistake: str
    # The position of the argument, and the test of its value. None if the shape is the cause.
    argument: int | None = None
    excludes: Callable[[float], bool] = lambda value: True


def name_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


# These only copy values, or put them in another order or type.
_MOVES = name_set("""
    lift_fresh lift_fresh_copy clone to_copy copy cat stack fill full full_like new_full repeat flip
    roll index index_select index_put index_put_impl index_copy index_fill gather scatter embedding
    masked_fill masked_scatter masked_select where tril triu constant_pad_nd scalar_tensor
    pin_memory select_backward slice_backward split_with_sizes_copy
""")
_IGNORED = name_set("""
    unsafe_view unsafe_split unsafe_split_with_sizes unsafe_chunk set resize resize_as record_stream
    is_pinned is_same_size is_set_to fused_sdp_choice use_cudnn_ctc_loss cudnn_rnn_flatten_weight
    efficientzerotensor has_same_storage_numel new_zeros_with_same_feature_meta
""")
_IGNORED_NAMESPACES = ("profiler", "prim")
_COLLECTIVES = ("c10d", "_c10d_functional", "c10d_functional", "_c10d_functional_autograd")
# These do not read the values of their first argument.
_OVERWRITES = name_set("""
    copy fill zero normal uniform bernoulli exponential random cauchy geometric log_normal
""")
# The other outputs of these are scratch space for the backward pass, and may hold anything.
_WITH_SCRATCH = ("attention", "batch_norm", "ctc_loss", "rnn", "embedding_bag", "log_sigmoid")
# Integer results are judged only for these. Others may break ties in any way, or turn on how a
# Python number was rounded for a comparison.
_EXACT_INTEGERS = name_set("int_mm argmax argmin")
# These have nothing to judge: they copy a tensor that the program gave, or keep the loss scale.
_NO_ARITHMETIC = name_set("""
    lift_fresh zero fill pin_memory amp_update_scale amp_foreach_non_finite_check_and_unscale
""")
_BY_ZERO, _LOGARITHM = "It divides by zero", "It takes the logarithm of zero or less"
_DOMAINS = {
    **dict.fromkeys(("div", "remainder", "fmod"), Domain(_BY_ZERO, 1, lambda x: x == 0)),
    "addcdiv": Domain(_BY_ZERO, 2, lambda x: x == 0),
    "reciprocal": Domain(_BY_ZERO, 0, lambda x: x == 0),
    **dict.fromkeys(("log", "log2", "log10"), Domain(_LOGARITHM, 0, lambda x: x <= 0)),
    "log1p": Domain(_LOGARITHM, 0, lambda x: x <= -1),
    "xlogy": Domain(_LOGARITHM, 1, lambda x: x <= 0),
    "logit": Domain("Its input is not between 0 and 1", 0, lambda x: not 0 < x < 1),
    "sqrt": Domain("It takes the square root of a negative number", 0, lambda x: x < 0),
    "rsqrt": Domain("It divides by the square root of zero or less", 0, lambda x: x <= 0),
    "pow": Domain("It takes a negative or fractional power of zero or less", 0, lambda x: x <= 0),
    **dict.fromkeys(
        ("acos", "asin"), Domain("Its input is beyond -1 or 1", 0, lambda x: x * x > 1)
    ),
    "atanh": Domain("Its input is at or beyond -1 or 1", 0, lambda x: x * x >= 1),
    "acosh": Domain("Its input is below 1", 0, lambda x: x < 1),
    **dict.fromkeys(("mean", "var", "std"), Domain("It has too few values to work on")),
}
_NEED_THEIR_TARGET = name_set("""
    sqrt rsqrt reciprocal pow square exp exp2 expm1 log log2 log10 log1p xlogy logit acos asin acosh
    atanh erfinv lgamma digamma tan sinh cosh cumsum cumprod
""")
_FIRST_WITHOUT_MASK = {
    **dict.fromkeys(("mm", "bmm", "mv", "dot", "convolution", "native_layer_norm"), 0),
    **dict.fromkeys(("native_batch_norm", "cudnn_batch_norm", "mse_loss"), 0),
    **dict.fromkeys(("addmm", "baddbmm", "addmv"), 1),
    "amp_foreach_non_finite_check_and_unscale": 0,
}
# GELU's tanh(x**3) and a sigmoid's 1 / (1 + exp(x)) are right even for an infinity.
_FORGIVES = {
    **dict.fromkeys(("tanh", "tanh_backward"), name_set("pow mul")),
    **dict.fromkeys(("div", "reciprocal"), name_set("exp")),
}
_NO_REFERENCE = {
    "rnn|thnn_fused.*backward": "there is no float64 form of a fused RNN",
    # Their answers differ in sign or order from one sound kernel to the next.
    "^(linalg_)?(svd|eig|qr|geqrf|lu|ldl|lstsq)": "more than one result is right",
}


@dataclass(frozen=True, eq=False)
class Operation:
    function: Any
    role: Role
    # The name in reports: `addmm`, `add_`, `mylib::kernel`.
    title: str
    # The same for all variants: `add` for `add_` and `_foreach_add`. Empty if it is not aten's.
    name: str = ""
    # The positions and the names of the arguments that it writes.
    written: tuple[tuple[int, str], ...] = ()
    # The arguments whose values it does not read.
    unread_first: bool = False
    buffers: frozenset[str] = frozenset()
    returns_tensors: bool = False
    has_scratch_outputs: bool = False
    random: bool = False
    # This is also true of attention, which does so only for its dropout.
    draws_random_numbers: bool = False
    elementwise: bool = False
    on_lists: bool = False
    judges_floats: bool = False
    judges_integers: bool = False
    # Why no call of it can be repeated in float64, if that is so.
    no_reference: str | None = None
    # The positions of all the arguments that it changes, also a batch norm's running statistics.
    changes: tuple[int, ...] = ()

    # It brings in data, as `torch.tensor` and `torch.from_numpy` do.
    brings_data: bool = False
    # It only copies values, or puts them in another order or type.
    moves: bool = False
    # It picks elements of its first argument by their indices, and reads no others.
    gathers: bool = False
    # It adds its inputs or puts them side by side, so their errors carry over at full size.
    joins: bool = False
    domain: Domain | None = None
    # It can make a NaN of its target alone, so the target is copied before each in-place call.
    needs_its_target: bool = False
    # Given a NaN, it stops a GPU with an assertion, after which nothing can be read from that.
    asserts_on_nan: bool = False
    # From this position on, no argument is a mask.
    first_without_mask: int | None = None
    # Programs build masks with it, from -1e9 or from a type's lowest number.
    builds_masks: bool = False
    # It gives zero for a negative infinity, as it would for any number so far below zero.
    exponentiates: bool = False
    # It divides by a row's total, which is zero if a mask hides the whole row.
    normalises_rows: bool = False
    is_loss: bool = False
    averages_over_labels: bool = False
    # It gives the right result for an overflow of these operations.
    forgives: frozenset[str] = frozenset()
    clamps: bool = False
    # It says which of two values is the larger, which it does rightly for an infinity too.
    orders: bool = False
    # `isfinite` calls it only to compare its result, so it is not a use of the value.
    precedes_comparison: bool = False
    updates_loss_scale: bool = False
    # The position of the argument that it may copy from a GPU to the host.
    copied_argument: int | None = None

    @property
    def custom(self) -> bool:
        return not self.name

    @property
    def makes_new_values(self) -> bool:
        """Whether its result does not follow from its arguments."""
        return self.random or self.brings_data

    def inputs(self, args: Any, kwargs: dict[str, Any]) -> list[Any]:
        """Return the floating-point tensors whose values a call reads."""
        given = args[1:] if self.unread_first else args
        if kwargs:
            given = [*given, *(value for key, value in kwargs.items() if key not in self.buffers)]
        return floats_in(given)

    def targets(self, args: Any, kwargs: dict[str, Any]) -> list[Any]:
        return [args[at] if at < len(args) else kwargs.get(name) for at, name in self.written]


def describe(function: Any) -> Operation:
    if not isinstance(function, torch._ops.OpOverload):
        return Operation(function, Role.OPAQUE, getattr(function, "__name__", str(function)))
    schema, tags = function._schema, {tag.name for tag in function.tags}
    is_aten = function.namespace == "aten"
    name = operation_name(function) if is_aten else ""
    unread_first = name in _OVERWRITES and schema.is_mutable
    unread_first |= name.endswith("_like") or name.startswith("new_")
    # Attention has this tag for its dropout, which is mostly off.
    random = "nondeterministic_seeded" in tags and "attention" not in name
    only_random = random and "dropout" not in name and "rnn" not in name
    on_lists = schema.name.startswith("aten::_foreach")
    takes_tensors = any(
        "Tensor" in str(each.type) for each in schema.arguments[int(unread_first) :]
    )
    written = [
        (at, each.name)
        for at, each in enumerate(schema.arguments)
        if each.alias_info and each.alias_info.is_write
    ]
    statistics = [
        at for at, each in enumerate(schema.arguments) if each.name.startswith("running_")
    ]
    normalises_rows = "softmax" in name or "attention" in name
    return Operation(
        function=function,
        role=_role(function, name, tags),
        title=schema.name.replace("aten::", ""),
        name=name,
        written=tuple(each for each in written if each[0] not in statistics),
        changes=(*(at for at, _ in written), *statistics),
        unread_first=unread_first,
        buffers=frozenset(each.name for each in schema.arguments if each.is_out),
        returns_tensors=bool(schema.returns),
        has_scratch_outputs="backward" not in name and any(each in name for each in _WITH_SCRATCH),
        random=random,
        draws_random_numbers="nondeterministic_seeded" in tags,
        elementwise=_is_elementwise(name, tags, on_lists=on_lists),
        on_lists=on_lists or name.startswith(("fused_ada", "fused_sgd")),
        judges_floats=takes_tensors and not only_random and name not in _NO_ARITHMETIC,
        judges_integers=name in _EXACT_INTEGERS,
        no_reference=_why_no_reference(name, random=random),
        brings_data=name.startswith("lift_fresh"),
        moves=name in _MOVES,
        gathers=name in name_set("index index_select gather take embedding masked_select"),
        joins=name in ("add", "sub", "rsub", "cat", "stack"),
        domain=_DOMAINS.get(name),
        needs_its_target=name in _NEED_THEIR_TARGET,
        asserts_on_nan=name in ("multinomial", "binary_cross_entropy", "assert_async"),
        first_without_mask=_FIRST_WITHOUT_MASK.get(name),
        builds_masks=name in _MOVES | name_set("add sub rsub mul div baddbmm addmm"),
        exponentiates=normalises_rows or any(each in name for each in ("exp", "sigmoid", "loss")),
        normalises_rows=normalises_rows,
        is_loss="loss" in name,
        averages_over_labels=name in ("nll_loss_forward", "nll_loss2d_forward"),
        forgives=_FORGIVES.get(name, frozenset()),
        clamps=name.startswith("clamp"),
        orders=name in ("lt", "le", "gt", "ge"),
        precedes_comparison=name == "abs",
        updates_loss_scale=name == "amp_update_scale",
        copied_argument={"local_scalar_dense": 0, "to_copy": 0, "copy": 1}.get(name),
    )


def _why_no_reference(name: str, *, random: bool) -> str | None:
    if not name:
        # It may count its calls, draw random numbers, or return unwritten memory for float64.
        return "a custom operation is never called again, since that could change the program"
    for pattern, reason in _NO_REFERENCE.items():
        if re.search(pattern, name):
            return reason
    return "its result is random" if random and name != "native_dropout" else None


def _is_elementwise(name: str, tags: set[str], *, on_lists: bool) -> bool:
    if on_lists:
        return name not in ("norm", "max", "powsum")
    untagged = (
        "copy",
        "to_copy",
        "masked_fill",
        "native_dropout",
        "gelu",
        "hardswish",
        "hardswish_backward",
    )
    return "pointwise" in tags or name in untagged or name.startswith(("fused_ada", "fused_sgd"))


def _role(function: Any, name: str, tags: set[str]) -> Role:
    def has_kernel(key: str) -> bool:
        return bool(torch._C._dispatch_has_kernel_for_dispatch_key(function.name(), key))

    if function.namespace in _IGNORED_NAMESPACES or name in _IGNORED or name.startswith("sym_"):
        return Role.IGNORED
    if function.namespace in _COLLECTIVES:
        return Role.COLLECTIVE
    if not torch._C._dispatch_has_kernel(function.name()):
        return Role.IGNORED
    own_kernels = ("CPU", "CUDA", "MPS", "XPU", "CompositeExplicitAutograd")
    if has_kernel("CompositeImplicitAutograd") and not any(map(has_kernel, own_kernels)):
        return Role.COMPOSITE
    if "empty" in name:
        return Role.ALLOCATES
    # `lift_fresh` is a view, but it is how `torch.tensor` and `torch.from_numpy` bring data in.
    if (function.is_view and name != "lift_fresh") or "inplace_view" in tags:
        return Role.IGNORED
    return Role.COMPUTES

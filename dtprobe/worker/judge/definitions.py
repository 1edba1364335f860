"""The plain form of a call, and how a definition in numpy becomes one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Callable, NamedTuple

import numpy as np
import torch

from .reference import is_inexact, map_leaves, map_tensors, to_array


class PlainCall(NamedTuple):
    """A call that runs in float64 on the CPU, beside what the kernel under test gave for it."""

    # The operation whose record applies. A `Rewrite` leaves it empty for the call's own.
    name: str
    function: Callable[..., Any]
    args: Sequence[Any]
    kwargs: dict[str, Any]
    # The kernel's outputs, in the order and layout of the function's. None is not judged.
    result: Any
    # The terms of its longest running sum, if the shapes of its arguments do not show that.
    terms: int = 0


# Takes a call's named arguments and its result.
Rewrite = Callable[[Any, Any], PlainCall]


def on_arrays(definition: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """Let a definition in numpy take and return tensors, without copying its arguments."""

    def run(*args: Any, **kwargs: Any) -> Any:
        args, kwargs = map_tensors(lambda each: each.numpy(), (args, kwargs))
        with np.errstate(all="ignore"):
            result = definition(*args, **kwargs, **options)
        return map_leaves(
            lambda each: each if each is None else torch.from_numpy(np.array(each, order="C")),
            result,
        )

    return run


def defined(definition: Callable[..., Any], arguments: str, **options: Any) -> Rewrite:
    """Judge an aten call by a definition in numpy, which takes these `arguments` of its schema.

    This also shows a kernel that is wrong in every type, float64 included.
    """
    function, names = on_arrays(definition, **options), arguments.split()
    return lambda call, result: PlainCall(
        "", function, [getattr(call, each) for each in names], {}, result
    )


def _rounded_to(dtype: Any, operand: Any) -> Any:
    """Return an array or a number as that type holds it. An integer that is too large wraps."""
    values = np.asarray(operand)
    if dtype.is_floating_point or dtype.is_complex:
        return to_array(torch.from_numpy(values).to(dtype))
    return values.astype(str(dtype).replace("torch.", ""))


def _common_type(operands: Sequence[Any]) -> Any:
    """Return the type that torch promotes tensors and numbers to, before it computes."""
    first, *others = sorted(operands, key=lambda each: -getattr(each, "ndim", -1))
    for other in others:
        shape = [0] if getattr(first, "ndim", 0) else []
        first = torch.empty(shape, dtype=torch.result_type(first, other), device="cpu")
    return first.dtype


def in_common_type(definition: Callable[..., Any]) -> Rewrite:
    """Judge an operation that compares its two arguments, which it first gives one type."""

    def rewrite(call: Any, result: Any) -> PlainCall:
        (_, left), (_, right), *others = vars(call).items()
        dtype, options = _common_type([left, right]), dict(others)
        options.pop("out", None)

        def promoted(a: Any, b: Any, **options: Any) -> Any:
            return definition(_rounded_to(dtype, a), _rounded_to(dtype, b), **options)

        return PlainCall("", on_arrays(promoted), (left, right), options, result)

    return rewrite


def promoting(definition: Callable[..., Any], args: Sequence[Any], result: Any) -> Any:
    """Give an elementwise definition the types of torch, since numpy promotes by other rules."""
    operands = [each for each in args if isinstance(each, (torch.Tensor, int, float, complex))]
    tensors = [each for each in operands if isinstance(each, torch.Tensor)]
    if all(map(is_inexact, tensors)) or (len(operands) == 1 and not is_inexact(result)):
        return definition
    dtype = _common_type(operands)
    is_whole = not (dtype.is_floating_point or dtype.is_complex)
    if is_whole and is_inexact(result):
        dtype, is_whole = torch.float64, False  # as for a quotient or a root of integers

    def converted(value: Any) -> Any:
        if isinstance(value, np.ndarray) and value.dtype.kind in "biu":
            # A kernel may keep a single number in a wider type.
            return _rounded_to(dtype, value) if is_whole or value.ndim else value.astype(float)
        return _rounded_to(dtype, value) if is_whole and isinstance(value, int) else value

    return lambda *given, **options: definition(
        *map(converted, given), **map_leaves(converted, options)
    )

"""The plain form of a call, and how a definition in numpy becomes one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Callable, NamedTuple

import numpy as np
import torch

from .reference import map_leaves, map_tensors


class PlainCall(NamedTuple):
    """A call that runs in float64 on the CPU, beside what the kernel under test gave for it."""

    # The operation whose record applies. A `Rewrite` leaves it empty for the call's own.
    name: str
    function: Callable[..., Any]
    args: Sequence[Any]
    kwargs: dict[str, Any]
    # The kernel's outputs, in the order and layout of the function's. None is not judged.
    result: Any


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

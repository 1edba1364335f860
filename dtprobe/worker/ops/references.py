"""The reference of a case: its numpy definition, or for gradients, torch's own float64."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
import torch

from ..judge.definitions import on_arrays
from ..judge.record import Accuracy
from ..judge.records import record_of
from ..judge.reference import Reference, map_leaves, outputs_of, tensors_in, widen
from . import programs
from .cases import Case, Row

# Finite differences are taken at the ends and the middle of each input, and where it is steepest.
_STEEPEST, _STEP = 3, 1e-6


def function_of(row: Row, case: Case) -> Any:
    path = case.function or row.function
    if path in vars(programs):
        return vars(programs)[path]
    try:
        return reduce(getattr, path.replace("F.", "nn.functional.").split("."), torch)
    except AttributeError:
        raise NotImplementedError(f"it has no {row.name}") from None


def forward(row: Row, case: Case, arguments: Any) -> Reference:
    record = record_of(case.function if case.function and case.definition else row.name)
    definition = case.definition or record.definition
    assert definition, f"the record of {row.name} has no definition"
    if case.accuracy:
        record = record.but(accuracy=case.accuracy)
    return Reference(on_arrays(definition), *arguments, record=record)


def backward(row: Row, case: Case, arguments: Any, gradient: Any) -> Reference:
    function = function_of(row, case)
    # By input: where its finite differences are taken. Every run must use the same places.
    places: dict[int, set[int]] = {}

    def gradients(gradient: Any, args: Any, kwargs: Any) -> Any:
        def result() -> Any:
            return outputs_of(function(*args, **kwargs))[0]

        leaves = leaves_of(case, (args, kwargs))
        computed = gradients_of(result(), leaves, gradient)
        with torch.no_grad():
            for at, (leaf, slopes) in enumerate(zip(leaves, computed) if case.differences else ()):
                chosen = places.setdefault(at, _places(slopes))
                _correct(slopes, leaf, chosen, loss=lambda: np.vdot(result(), gradient))
        return computed

    forward_record, record = record_of(row.name), record_of(f"{row.name}_backward")
    # A cubic's gradient is continuous.
    kinked = forward_record.has_kinks and dict(case.kwargs).get("mode") != "bicubic"
    if (case.accuracy or forward_record.accuracy) is Accuracy.EXACT or kinked:
        # The judge moves the inputs that it is given, to see what rounding them would do. Here that
        # could pick another maximum, and so excuse any result.
        held = map_leaves(widen, arguments)
        return Reference(lambda each: gradients(each, *held), (gradient,), record=record)
    return Reference(gradients, (gradient, *arguments), record=record)


def leaves_of(case: Case, arguments: Any) -> list[Any]:
    """Return the inputs that have a gradient, and make autograd follow them."""
    pairs = zip(case.inputs, tensors_in(arguments))
    return [tensor.requires_grad_() for described, tensor in pairs if described.has_gradient]


class _Loss(torch.autograd.Function):  # type: ignore[misc]
    """A number whose gradient is given. `autograd.grad` would import sympy to check its shape."""

    @staticmethod
    def forward(context: Any, result: Any, gradient: Any) -> Any:
        context.gradient = gradient
        return result.new_empty(())

    @staticmethod
    def backward(context: Any, *_: Any) -> Any:
        return context.gradient, None


def gradients_of(result: Any, leaves: list[Any], gradient: Any) -> list[Any]:
    gradients = torch.autograd.grad(_Loss.apply(result, gradient), leaves)
    return [each.clone(memory_format=torch.contiguous_format) for each in gradients]


def _places(slopes: Any) -> set[int]:
    sizes = np.abs(slopes.numpy()).ravel()
    return {0, sizes.size // 2, sizes.size - 1, *np.argsort(-sizes)[:_STEEPEST]}


def _correct(slopes: Any, leaf: Any, places: set[int], *, loss: Callable[[], float]) -> None:
    """Overwrite a few of autograd's slopes where finite differences disagree with them.

    This shows a backward kernel that is wrong in float64 too.
    """
    values, claimed = leaf.detach().numpy().reshape(-1), slopes.numpy().reshape(-1)
    middle = loss()
    for at in places:
        kept = values[at]
        values[at] = kept + _STEP
        up = (loss() - middle) / _STEP
        values[at] = kept - _STEP
        down = (middle - loss()) / _STEP
        values[at] = kept
        # At a kink, such as a tie for the maximum, the two sides differ and neither is the answer.
        noise = abs(up - down) + 1e-6 * (1 + abs(up))
        if not abs(claimed[at] - (up + down) / 2) <= noise:
            claimed[at] = (up + down) / 2

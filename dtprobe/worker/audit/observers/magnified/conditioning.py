"""Test cheaply whether a call could have magnified the rounding of its inputs.

These tests only choose the calls that are worth a replay, so they err towards yes.
"""

from __future__ import annotations

import math
from typing import Any

import torch

from ....judge.record import Magnifier
from ...calls import Call
from ...evidence.lossy_steps import error_of
from ...history import History, Operand
from ...tensors import largest_magnitude

# A test reads about this many elements of a tensor.
_SAMPLE = 1 << 12
# An angle or an exponent is suspect if it may be off by this much.
_ANGLE_ERROR, _EXPONENT_ERROR = 0.5, 1.0
# Of the differences of unrelated bf16 numbers, about 2% cancel by chance. This share is no chance.
CANCELLED_SHARE = 0.1
# No input is taken to have a larger relative error than this, which is e4m3's epsilon.
_COARSEST = 2.0**-3
_DEPTH = 8


def may_magnify(history: History, call: Call) -> bool:
    magnifier = call.operation.magnifies
    if magnifier is Magnifier.ANGLE:
        return _absolute_error(history, _float_operands(call)) >= _ANGLE_ERROR
    if magnifier is Magnifier.EXPONENT:
        # Attention computes its own scores in f32. Only its mask can hold a rounded bias.
        operands = _float_operands(call)[3 if call.operation.is_attention else 0 :]
        return _absolute_error(history, operands) >= _EXPONENT_ERROR
    if magnifier is Magnifier.NEAR_ONE:
        return _is_near_one(history, call)
    if magnifier is Magnifier.SPREAD:
        left = _spread_left(call.inputs()[0])
    elif magnifier is Magnifier.DISTANCE:
        sizes = torch.linalg.vector_norm(call.inputs()[0].float(), dim=-1, keepdim=True)
        left = _share_left(call.outputs[0], sizes, CANCELLED_SHARE) ** 2
    else:
        left = _difference_left(call)
    return left < _COARSEST and left < _error_of_inputs(history, call)


def has_large_offset(tensor: Any) -> bool:
    """Whether its values differ from each other only in their last few bits."""
    return bool(_spread_left(tensor) < 4 * torch.finfo(tensor.dtype).eps)


def subtracts_a_constant(call: Call) -> bool:
    """Whether it is like `1 - x`, where even one element that cancels is no chance."""
    return call.operation.joins and any(
        not isinstance(each, torch.Tensor) for each in call.args[:2]
    )


def _is_near_one(history: History, call: Call) -> bool:
    operation, inputs = call.operation, call.inputs()
    if not inputs or inputs[0] is not call.args[0] or call.target_lost:
        return False
    values = call.arguments_before()[0]
    if operation.is_product:
        power = values.size(call.args[1]) if call.args[1:] and values.ndim else values.numel()
    elif operation.drops_sign:  # a power
        exponent = call.args[1]
        power = largest_magnitude([exponent]) if isinstance(exponent, torch.Tensor) else exponent
    else:
        distance = _quantile(_sample(values).abs() - 1, CANCELLED_SHARE)
        return distance < _COARSEST and distance < _error_of_inputs(history, call)
    size = float(abs(power))
    return size * _COARSEST > 1 and size * _error_of_inputs(history, call) > 1


def _float_operands(call: Call) -> list[Operand]:
    return [each for each in call.remembered.operands if each.dtype.is_floating_point]


def _absolute_error(history: History, operands: list[Operand]) -> float:
    return max((error_of(history, e.version, e.dtype, _DEPTH) for e in operands), default=0.0)


def _error_of_inputs(history: History, call: Call) -> float:
    operands = _float_operands(call)
    errors = [
        _absolute_error(history, [each]) / each.version.magnitude
        for each in operands
        if each.version.magnitude
    ]
    epsilons = [torch.finfo(each.dtype).eps for each in (*operands, call.outputs[0])]
    return float(max(errors, default=0.0) + 2 * max(epsilons))


def _difference_left(call: Call) -> float:
    """Return how much is left of a term, as a share of it, where the terms cancel most."""
    # The target of `sub_` is gone, but a term that cancels it is as large.
    terms = call.inputs() if call.operation.joins else call.inputs()[:1]  # `addmm` has one
    terms = [e for e in terms if not any(e is lost for lost in call.overwritten.tensors)]
    if subtracts_a_constant(call):
        constant = next(each for each in call.args[:2] if not isinstance(each, torch.Tensor))
        return float(_sample(call.outputs[0]).abs().min()) / abs(constant) if constant else math.inf
    return _share_left(call.outputs[0], terms[0], CANCELLED_SHARE) if terms else math.inf


def _share_left(result: Any, term: Any, share: float) -> float:
    """Return the quantile of `result / term` at `share`."""
    ratios = _sample(result) / _sample(term.expand(result.shape))
    return _quantile(ratios, share)


def _spread_left(tensor: Any) -> float:
    """Return the spread of values as a share of their size, along the dimension that has least."""
    values = _sample(tensor)
    extremes = (values.aminmax(dim=dim) for dim, size in enumerate(values.shape) if size > 1)
    # A range is about four standard deviations.
    ratios = ((high - low) / high / 4 for low, high in extremes)
    return min((_quantile(each, CANCELLED_SHARE) for each in ratios), default=math.inf)


def _quantile(ratios: Any, share: float) -> float:
    sizes = ratios.abs().flatten().nan_to_num(math.inf)
    return float(sizes.kthvalue(math.ceil(share * len(sizes))).values)


def _sample(tensor: Any) -> Any:
    """Return evenly spaced elements in f32, with the tensor's own number of dimensions."""
    while tensor.numel() > _SAMPLE:
        longest = max(range(tensor.ndim), key=tensor.size)
        # An odd step does not keep to the even columns, or to one of two interleaved halves.
        tensor = tensor[(*[slice(None)] * longest, slice(None, None, 3))]
    return tensor.float()

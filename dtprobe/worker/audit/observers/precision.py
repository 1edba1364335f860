"""Find out whether a wider type in the steps before a NaN would have prevented it."""

from __future__ import annotations

import enum
import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

from ..calls import Call
from ..history import History, Operand, PastCall, Version
from ..report import OVERFLOW, ROUNDING, UNDERFLOW
from ..tensors import worst_elements
from .replay import Replay, ReplayError, Value, evaluate, exactly, rounded

# At most this many of the elements that are not finite are replayed.
_ELEMENTS = 32
# A replay that starts from rounded values is repeated this often, with random errors added to them.
_DRAWS = 6
# The size of those errors is estimated from this many earlier steps.
_ERROR_DEPTH = 6
_FLOAT64_EPSILON = 2.0**-52


class NoLoss(enum.Enum):
    # float64 gives the NaN or infinity too, even with other rounding errors in the earlier steps.
    RULED_OUT = enum.auto()
    UNKNOWN = enum.auto()


class Loss(NamedTuple):
    """The step whose result needed a wider type, with one element before and after rounding."""

    past_call: PastCall
    result: Operand
    cause: str
    exact: float
    stored: float


def earlier_loss(history: History, call: Call, output: int) -> Loss | NoLoss:
    """Explain `call.outputs[output]`, for whose inputs float64 has no finite result either."""
    version = call.versions_written[output]
    result = next(each for each in call.remembered.results if each.version is version)
    elements = sample_of(worst_elements(call.outputs[output]))
    # In a large call, elements that lie far apart cannot be replayed together.
    for chosen in (elements, elements[:1]):
        try:
            outcome = _outcome(history, Replay(history, call).of(result, chosen))
        except ReplayError:
            outcome = NoLoss.UNKNOWN
        if outcome is not NoLoss.UNKNOWN:
            break
    return outcome


def sample_of(elements: Any) -> Any:
    """Choose a few evenly spaced indices to replay."""
    return elements[:: math.ceil(len(elements) / _ELEMENTS)]


def _outcome(history: History, value: Value) -> Loss | NoLoss:
    every_value: dict[Value, Any] = {}
    failing = ~evaluate(value, exactly, every_value).isfinite()
    # numpy's generator leaves the program's random numbers alone.
    rng = np.random.default_rng(0)

    def signs_for(elements: Any) -> Any:
        return torch.from_numpy(np.asarray(rng.choice([-1.0, 1.0], elements.shape)))

    def with_other_rounding(each: Value, elements: Any) -> Any:
        is_rounded = (
            each.past_call and each.dtype.is_floating_point and not each.past_call.operation.moves
        )
        return elements * (1 + _FLOAT64_EPSILON * signs_for(elements)) if is_rounded else elements

    if not failing.any():
        # Where the true value is at the edge of the domain, float64's own rounding decides.
        if not all(evaluate(value, with_other_rounding).isfinite().all() for _ in range(_DRAWS)):
            return NoLoss.RULED_OUT
        return first_loss(value, lambda each: not each.isfinite().all()) or NoLoss.UNKNOWN
    errors = {
        each: _error_of(history, each.start, each.dtype) for each in every_value if each.start
    }

    def with_error(sign: float | None, each: Value, elements: Any) -> Any:
        if not errors.get(each):
            return elements
        return elements + (sign or signs_for(elements)) * errors[each]

    for sign in (1.0, -1.0, *[None] * _DRAWS) if any(errors.values()) else ():
        failing &= ~evaluate(value, partial(with_error, sign)).isfinite()
    return NoLoss.RULED_OUT if failing.any() else NoLoss.UNKNOWN


def _error_of(history: History, version: Version, dtype: Any, depth: int = _ERROR_DEPTH) -> float:
    """Estimate how far rounding may have moved any element of a tensor that is not replayed."""
    if not version.writer or not dtype.is_floating_point:
        return 0.0
    info, past_call = torch.finfo(dtype), history.call(version.writer)
    size = min(version.magnitude, info.max)
    own: float = max(size, info.tiny) * info.eps
    if not past_call or not depth:
        return own
    operation = past_call.operation
    inputs = [each for each in past_call.operands if each.dtype.is_floating_point]
    if operation.makes_new_values or not inputs:
        return 0.0
    if operation.moves and all(torch.finfo(each.dtype).eps >= info.eps for each in inputs):
        own = 0.0
    if not (operation.moves or operation.elementwise):
        return 2 * own
    inherited = 0.0
    for each in inputs[:4]:
        error = _error_of(history, each.version, each.dtype, depth - 1)
        if not (operation.moves or operation.joins) and each.version.magnitude:
            error *= size / each.version.magnitude
        inherited = max(inherited, error)
    return own + inherited


def first_loss(value: Value, is_wrong: Callable[[Any], bool]) -> Loss | None:
    """Round more and more of the steps, the earliest first, until the result is wrong."""
    every_value: dict[Value, Any] = {}
    evaluate(value, exactly, every_value)
    floats = [each for each in every_value if each.past_call and each.dtype.is_floating_point]
    numbers = sorted({each.past_call.number for each in floats})

    def fails(last: int, round_last: Any = rounded, known: Any = None) -> bool:
        def change(each: Value, elements: Any) -> Any:
            number = each.past_call.number if each.past_call else last + 1
            chosen = exactly if number > last else rounded if number < last else round_last
            return chosen(each, elements)

        return is_wrong(evaluate(value, change, known))

    if not fails(numbers[-1]):
        return None
    while len(numbers) > 1:
        half = len(numbers) // 2
        numbers = numbers[:half] if fails(numbers[half - 1]) else numbers[half:]
    unrounded: dict[Value, Any] = {}
    fails(numbers[0], exactly, unrounded)
    own = [each for each in floats if each.past_call.number == numbers[0]]
    exact = torch.cat([unrounded[each].flatten() for each in own])
    stored, past_call = rounded(own[0], exact), own[0].past_call
    cause, lost = ROUNDING, stored != exact
    if fails(numbers[0], _only_out_of_range):
        too_large = exact.isfinite() & ~stored.isfinite()
        flushed = lost & (stored == 0)
        cause, lost = (OVERFLOW, too_large) if too_large.any() else (UNDERFLOW, flushed)
    # The example is the first element that was rounded, or the largest that was out of range.
    sizes = lost.byte() if cause == ROUNDING else (exact.abs() * lost).nan_to_num()
    at = int(sizes.argmax())
    result = next(each for each in past_call.results if each.dtype == own[0].dtype)
    return Loss(past_call, result, cause, float(exact[at]), float(stored[at]))


def _only_out_of_range(value: Value, elements: Any) -> Any:
    """Flush and overflow as the type does, but keep every digit."""
    stored = rounded(value, elements)
    return torch.where((stored == 0) | ~stored.isfinite(), stored, elements)

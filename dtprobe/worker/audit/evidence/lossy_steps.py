"""Find out whether a wider type in the steps before a NaN would have prevented it."""

from __future__ import annotations

import enum
import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

from ...judge.behaviours import epsilon_of
from ...judge.record import Products
from ...judge.verdicts import Behaviour, NoReferenceError
from ..calls import Call
from ..history import History, Operand, PastCall, Version
from ..observer import Context, number
from ..report import OVERFLOW, ROUNDING, UNDERFLOW, Finding
from ..tensors import MASK, worst_elements
from .replay import DEEPEST, Replay, Value, evaluate, exact_steps, exactly, reduced_mode, rounded

# At most this many of the elements that are not finite are replayed.
_ELEMENTS = 32
# The depth of the last replay that is tried.
_SHALLOW = 8
# A replay that starts from rounded values is repeated this often, with random errors added to them.
_DRAWS = 6
# The size of those errors is estimated from this many earlier steps.
_ERROR_DEPTH = 6
_FLOAT64_EPSILON = 2.0**-52


class NoLossyStep(enum.Enum):
    # float64 gives the NaN or infinity too, even with other rounding errors in the earlier steps.
    RULED_OUT = enum.auto()
    # The true value is at the edge of the domain, so that float64's own rounding decides.
    AT_THE_EDGE = enum.auto()
    UNKNOWN = enum.auto()


class LossyStep(NamedTuple):
    """The step whose result needed a wider type, with one element before and after rounding."""

    past_call: PastCall
    result: Operand
    cause: str
    exact: float
    stored: float
    # The switch, such as TF32, by which the step rounded its inputs.
    mode: Behaviour | None = None

    def finding(self, context: Context) -> Finding:
        """Start a finding at this step. Its reason says what the step did to the element."""
        finding = context.finding_at(self.past_call, self.result)
        if self.mode:
            name = self.mode.name.partition("-")[0]
            finding = replace(finding, format=name, remedy=self.mode.remedy)
        if self.cause == ROUNDING:
            exact, stored = distinct(self.exact, self.stored)
            what = f"rounds {exact} to {stored}"
        elif self.cause == UNDERFLOW:
            what = f"flushes {number(self.exact)} to zero"
        else:
            what = f"cannot hold {number(self.exact)}"
        return finding.because(self.cause, f"{finding.format} {what}")


def distinct(first: float, second: float) -> tuple[str, str]:
    """Write two numbers with enough digits to tell them apart."""
    digits = next((n for n in range(4, 17) if number(first, n) != number(second, n)), 17)
    return number(first, digits), number(second, digits)


def earlier_lossy_step(history: History, call: Call, output: int) -> LossyStep | NoLossyStep:
    """Explain `call.outputs[output]`, for whose inputs float64 has no finite result either."""
    version = call.versions_written[output]
    result = next(each for each in call.remembered.results if each.version is version)
    elements = sample_of(worst_elements(call.outputs[output]))
    # In a large call, elements that lie far apart cannot be replayed together.
    # And one input with a long history, such as a gradient, may leave no steps for the others.
    for chosen, deepest in ((elements, DEEPEST), (elements[:1], DEEPEST), (elements, _SHALLOW)):
        try:
            outcome = _outcome(history, Replay(history, call, deepest=deepest).of(result, chosen))
        except NoReferenceError:
            outcome = NoLossyStep.UNKNOWN
        if outcome is not NoLossyStep.UNKNOWN:
            break
    return outcome


def sample_of(elements: Any) -> Any:
    """Choose a few evenly spaced indices to replay."""
    return elements[:: math.ceil(len(elements) / _ELEMENTS)]


def _outcome(history: History, value: Value) -> LossyStep | NoLossyStep:
    steps = exact_steps(value)
    failing = ~steps[value].isfinite()
    # numpy's generator leaves the program's random numbers alone.
    rng = np.random.default_rng(0)

    def signs_for(elements: Any) -> Any:
        return torch.from_numpy(np.asarray(rng.choice([-1.0, 1.0], elements.shape)))

    def with_other_rounding(each: Value, elements: Any) -> Any:
        is_rounded = (
            each.past_call and each.dtype.is_floating_point and not each.past_call.operation.moves
        )
        return elements * (1 + _FLOAT64_EPSILON * signs_for(elements)) if is_rounded else elements

    def depends_on_rounding() -> bool:
        draws = (evaluate(value, with_other_rounding) for _ in range(_DRAWS))
        return any((each.isfinite() == failing).any() for each in draws)

    if not failing.any():
        if depends_on_rounding():
            return NoLossyStep.AT_THE_EDGE
        return first_lossy(value, lambda each: not each.isfinite().all()) or NoLossyStep.UNKNOWN
    errors = {each: error_of(history, each.start, each.dtype) for each in steps if each.start}

    def with_error(sign: float | None, each: Value, elements: Any) -> Any:
        if not errors.get(each):
            return elements
        return elements + (sign or signs_for(elements)) * errors[each]

    always_failing = failing.clone()
    for sign in (1.0, -1.0, *[None] * _DRAWS) if any(errors.values()) else ():
        always_failing &= ~evaluate(value, partial(with_error, sign)).isfinite()
    if not always_failing.any():
        return NoLossyStep.UNKNOWN
    return NoLossyStep.AT_THE_EDGE if depends_on_rounding() else NoLossyStep.RULED_OUT


def error_of(history: History, version: Version, dtype: Any, depth: int = _ERROR_DEPTH) -> float:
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
    if operation.makes_new_values:
        return 0.0
    if not inputs:  # whole numbers, as from `arange`, are exact until they lie further apart than 1
        return own if own > 1 and not (operation.moves and not operation.casts) else 0.0
    if operation.moves and all(torch.finfo(each.dtype).eps >= info.eps for each in inputs):
        own = 0.0
    if not (operation.moves or operation.elementwise):
        mode = reduced_mode(past_call)
        own = 2 * (size * epsilon_of(mode) if mode else own)
        if operation.products is not Products.MATMUL:
            return own
    inherited = 0.0
    for each in inputs[:4]:
        error = error_of(history, each.version, each.dtype, depth - 1)
        if not (operation.moves or operation.joins) and each.version.magnitude:
            error *= size / each.version.magnitude
        inherited = max(inherited, error)
    return own + inherited if operation.moves or operation.elementwise else max(own, inherited)


def first_lossy(
    value: Value, is_wrong: Callable[[Any], bool], among: Callable[[Value, Any], bool] | None = None
) -> LossyStep | None:
    """Round more and more of the steps, the earliest first, until the result is wrong.

    `among` takes a step and its exact elements, and says whether to round that step at all.
    """
    steps = exact_steps(value)
    floats = [each for each in steps if each.past_call and each.dtype.is_floating_point]
    floats = [each for each in floats if not among or among(each, steps[each])]
    numbers, candidates = sorted({each.past_call.number for each in floats}), set(floats)

    def fails(last: int, round_last: Any = rounded, known: Any = None) -> bool:
        def change(each: Value, elements: Any) -> Any:
            number = each.past_call.number if each in candidates else last + 1
            chosen = exactly if number > last else rounded if number < last else round_last
            return chosen(each, elements)

        return is_wrong(evaluate(value, change, known))

    if not numbers or not fails(numbers[-1]):
        return None
    first = _first_that(fails, numbers)
    unrounded: dict[Value, Any] = {}
    fails(first, exactly, unrounded)
    own = [each for each in floats if each.past_call.number == first]
    own = [each for each in own if each.mode == own[0].mode]
    exact = torch.cat([unrounded[each].flatten() for each in own])
    stored, past_call = rounded(own[0], exact), own[0].past_call
    cause, lost = ROUNDING, stored != exact
    if fails(first, _only_out_of_range):
        too_large = exact.isfinite() & ~stored.isfinite()
        flushed = lost & (stored == 0)
        cause, lost = (OVERFLOW, too_large) if too_large.any() else (UNDERFLOW, flushed)
    changes = (stored - exact if cause == ROUNDING else exact).abs() * lost
    changes = changes.masked_fill((exact < MASK) & (cause == ROUNDING), 0).nan_to_num()
    if cause == ROUNDING:
        # The example is the largest change that the harm needs. Larger ones may go unused.
        sizes = changes.unique().flip(0)
        needed = _first_that(lambda least: fails(first, partial(_only_from, least)), sizes)
        changes = changes.masked_fill(changes > needed, 0)
    at = int(changes.argmax())
    result = next(each for each in past_call.results if each.dtype == own[0].dtype)
    return LossyStep(past_call, result, cause, float(exact[at]), float(stored[at]), own[0].mode)


def _first_that(holds: Callable[[Any], bool], items: Any) -> Any:
    """Bisect for the item from which on it holds."""
    while len(items) > 1:
        half = len(items) // 2
        items = items[:half] if holds(items[half - 1]) else items[half:]
    return items[0]


def _only_from(least: float, value: Value, elements: Any) -> Any:
    """Round only the elements that this changes by at least so much."""
    stored = rounded(value, elements)
    return torch.where((stored - elements).abs() >= least, stored, elements)


def _only_out_of_range(value: Value, elements: Any) -> Any:
    """Flush and overflow as the type does, but keep every digit."""
    stored = rounded(value, elements)
    return torch.where((stored == 0) | ~stored.isfinite(), stored, elements)

"""Compare a result with its reference, and give the verdict."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from . import tolerance
from .behaviours import excuses
from .integers import judge_integers
from .output import Output
from .ranges import explained_by_flushing, explained_by_range, spoiled_by_input
from .record import Accuracy
from .reference import Reference, is_inexact, outputs_of
from .tolerance import Precision, limits_of
from .verdicts import Judgement, NoReferenceError, Verdict

# Half a last place, and a little more for a cast that goes through f32.
_HALF_A_PLACE = 0.5001
_FEWEST_ELEMENTS, _NEARLY_ALL = 12, 0.75
_FEW_WRONG = 1024


def judge(
    reference: Reference,
    result: Any,
    *,
    input_types: Iterable[Any] = (),
    lenient: bool = False,
    compiled: bool = False,
) -> Judgement:
    """Judge what a call returned. Raise NoReferenceError if it has no float64 form.

    `input_types` are the dtypes that the call was given, if the reference was made from others.
    `lenient` is for inputs that were not chosen for the test, such as a real program's.
    """
    types = frozenset(input_types) or reference.input_types
    with np.errstate(all="ignore"):
        pairs = [
            (position, tensor)
            for position, (tensor, exact) in enumerate(zip(outputs_of(result), reference.outputs))
            # Outside training, only the CPU's batch norm leaves its saved statistics empty.
            if tensor is not None and exact is not None and (exact.size or not position)
        ]
        if not pairs:
            raise NoReferenceError("it returns no tensor")
        if any(np.iscomplexobj(reference.results[at]) != each.is_complex() for at, each in pairs):
            raise NoReferenceError("it casts its result between real and complex numbers")
        if not pairs[0][1].numel():
            pairs = pairs[:1]  # the statistics of an empty row may be anything
        if not reference.record.ties:
            pairs = [pair for pair in pairs if is_inexact(pair[1])] or pairs
        judgements = [
            _judge_output(Output(reference, *pair), types, lenient=lenient, compiled=compiled)
            for pair in pairs
        ]
    if len(judgements) == 1:
        return judgements[0]
    worst = max(judgements, key=lambda each: (each.verdict.severity, each.error))
    others = (each for each in judgements if each.verdict is Verdict.WRONG and each is not worst)
    error = max(each.error for each in judgements)
    return replace(worst, error=error, other_mismatches=tuple(each.mismatch for each in others))


def _judge_output(output: Output, input_types: Any, *, lenient: bool, compiled: bool) -> Judgement:
    if output.actual.shape != output.exact.shape:
        shapes = f"{list(output.actual.shape)} and should be {list(output.exact.shape)}"
        return Judgement(Verdict.WRONG, malformed=f"the result's shape is {shapes}")
    if not output.tensor.is_floating_point():
        return judge_integers(output)
    precision = tolerance.precision_of(input_types, output.tensor, lenient=lenient)
    judgement, reference = _with_excuses(output, precision, compiled=compiled), output.reference
    has_sums = reference.accuracy.cancels and bool(reference.inputs)
    # This comes last, since it is slow, and could hide a deviation such as TF32.
    if judgement.verdict is Verdict.WRONG and lenient and has_sums:
        drifting = _with_excuses(output, precision._replace(drifts=True), compiled=compiled)
        if drifting.verdict is not Verdict.WRONG:
            return drifting
    return judgement


def _with_excuses(output: Output, precision: Precision, *, compiled: bool) -> Judgement:
    judgement = _compare(output, precision)
    if judgement.verdict is not Verdict.WRONG:
        return judgement
    reference = output.reference
    is_f16_gradient = (
        output.tensor.dtype == torch.float16 and reference.accuracy is Accuracy.GRADIENT
    )
    if precision.lenient and is_f16_gradient:
        underflowing = precision._replace(underflows=True)
        if (excused := _compare(output, underflowing)).verdict is not Verdict.WRONG:
            if excused.verdict.severity > Verdict.UNDERFLOW.severity:
                return excused
            return replace(judgement, verdict=Verdict.UNDERFLOW)
    for behaviour, coarser in excuses(
        reference.record, output.tensor, precision, compiled=compiled
    ):
        if _compare(output, coarser).verdict is not Verdict.WRONG:
            return replace(judgement, verdict=Verdict.DEVIATES, behaviour=behaviour)
    return judgement


def _compare(output: Output, precision: Precision) -> Judgement:
    """Try the cheap terms of the tolerance first. Most results need no others."""
    reference, position, dtype = output.reference, output.position, output.tensor.dtype
    distance = np.abs(output.actual - output.exact)
    if reference.accuracy is Accuracy.EXACT and distance.max(initial=0) == 0:
        return Judgement(Verdict.SOUND)
    scale = reference.scales[position]
    floor = tolerance.absolute_tolerance(reference, position, precision)
    unit = scale * precision.storage + floor
    errors = distance / unit
    error = float(errors.max(initial=0))
    if reference.accuracy is not Accuracy.EXACT and error <= 1:
        return _check_underflow(output, error)
    if not np.isfinite(error):
        error = _largest_finite(errors)
    if reference.accuracy is Accuracy.EXACT:
        allowed = np.maximum(scale * limits_of(dtype).epsilon, floor) * _HALF_A_PLACE
    else:
        allowed = scale * tolerance.relative_tolerance(reference, position, precision) + floor
    usual, outside = allowed, ~(distance <= allowed)
    if not outside.any():
        judgement = _off_throughout(output, precision, errors) or _check_underflow(output, error)
        return replace(judgement, error=error)
    wrong = outside & ~explained_by_range(output, allowed, precision)
    for thorough in (False, True):
        if not wrong.any() or (thorough and not _needs_more_draws(reference, wrong)):
            break
        sensitivity = tolerance.sensitivity_tolerance(
            reference, position, precision, thorough=thorough
        )
        usual = allowed = np.maximum(usual, sensitivity)
        unit = np.maximum(unit, sensitivity / tolerance.SENSITIVITY_MULTIPLE)
        error = _largest_finite(distance / unit)
        if precision.narrow_sums:
            allowed = allowed + tolerance.narrow_sum_tolerance(reference, position, precision)
        wrong &= ~(distance <= allowed) & ~explained_by_range(output, allowed, precision)
    if wrong.any() and precision.flushes:
        wrong &= ~explained_by_flushing(output)
    if not wrong.any():
        judgement = _off_throughout(output, precision, errors) or _name_range_problem(
            output, precision
        )
        return replace(judgement, error=error)
    return replace(output.judgement(Verdict.WRONG, wrong, allowed), error=error)


def _needs_more_draws(reference: Reference, wrong: Any) -> bool:
    """Two draws may underestimate the sensitivity of a few rows, but not of many."""
    few = bool(np.count_nonzero(wrong) < max(_FEW_WRONG, wrong.size / 8))
    return few and reference.accuracy.cancels


def _off_throughout(output: Output, precision: Precision, errors: Any) -> Judgement | None:
    """Find a systematic error, which nearly all elements have though each is within tolerance."""
    reference, position = output.reference, output.position
    if not reference.accuracy.cancels or precision.narrow_sums or precision.narrow_scores:
        return None
    larger = np.abs(output.exact) > reference.scales[position] / 2
    enough = max(_FEWEST_ELEMENTS, np.count_nonzero(larger) * _NEARLY_ALL)
    if np.count_nonzero(larger & (errors > 1 / 2)) < enough:
        return None
    floor = tolerance.absolute_tolerance(reference, position, precision)
    allowed = tolerance.typical_tolerance(reference, position, precision) + floor
    off = larger & np.isfinite(errors) & (np.abs(output.actual - output.exact) > allowed)
    if precision.lenient:
        # Some of a program's many calls are noisy throughout, so the errors must also share a sign.
        error = output.actual - output.exact
        directions = (error > 0, error < 0, error * output.exact > 0, error * output.exact < 0)
        off = max((off & each for each in directions), key=np.count_nonzero)
    # Count equal values once, since they round alike.
    if np.count_nonzero(off) < enough or np.unique(output.exact[off]).size < _FEWEST_ELEMENTS:
        return None
    return output.judgement(Verdict.WRONG, off, allowed)


def _largest_finite(values: Any) -> float:
    return float(np.where(np.isfinite(values), values, 0).max(initial=0))


def _name_range_problem(output: Output, precision: Precision) -> Judgement:
    """Give the verdict on a result with no wrong element, which may still not be finite."""
    finite = np.isfinite(output.exact)
    if output.reference.inputs_are_finite and not finite.all():
        return output.judgement(Verdict.INVALID, ~finite)
    too_large = np.abs(output.exact) > limits_of(output.tensor.dtype).largest
    overflowed = finite & (~np.isfinite(output.actual) | too_large)
    overflowed &= ~spoiled_by_input(output, precision)
    if overflowed.any():
        return output.judgement(Verdict.OVERFLOW, overflowed)
    return _check_underflow(output, 0.0)


def _check_underflow(output: Output, error: float) -> Judgement:
    if np.count_nonzero(output.actual == 0) * 2 > output.actual.size:
        too_small = np.abs(output.exact) < limits_of(output.tensor.dtype).smallest
        non_zero = output.exact != 0
        flushed = too_small & non_zero & (output.actual == 0)
        if np.count_nonzero(flushed) * 2 > np.count_nonzero(non_zero):
            return replace(output.judgement(Verdict.UNDERFLOW, flushed), error=error)
    return Judgement(Verdict.SOUND, error)

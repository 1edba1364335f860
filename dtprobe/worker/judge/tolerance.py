"""How far a sound result may lie from float64's.

A tolerance follows from the operation, its inputs and the types. No function here sees the result
under test.
"""

from __future__ import annotations

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch

from ...shared.sums import error_of_sum
from .record import Accuracy, Products
from .reference import Reference, tensors_in
from .verdicts import NoReferenceError

# The error that is allowed, in epsilons of the stored type and of the accumulator. Relative to the
# largest value in a row, sound 16-bit kernels were measured at up to 1.4 epsilons, and f32 kernels
# at up to 20, or more in long sums. The measured faults start at 60.
_ROUNDINGS = {
    Accuracy.ROUNDED: (1.05, 8.0),
    Accuracy.FORMULA: (2.0, 16.0),
    Accuracy.RELATIVE: (2.0, 32.0),
    Accuracy.SUMMED: (4.0, 32.0),
    Accuracy.GRADIENT: (5.0, 32.0),
}
# A result may be off by this many times the change that rounding its inputs would make.
SENSITIVITY_MULTIPLE = 4.0
# The margin for a sum in a real program. Its terms are often of one sign or of very different
# sizes, so that their rounding errors do not average out as those of random inputs do.
_MARGIN = 3.0
# cuDNN and NNPACK may convolve by Winograd's method, whose transforms cost about eight bits of f32.
# TF32 costs ten times as much.
_TRANSFORMS = 256.0
# Most of a result's larger elements must be within this many epsilons of their own size.
_TYPICAL = {Accuracy.SUMMED: 1.25, Accuracy.GRADIENT: 2.0}
_FEW_RESULTS = 64
# A running total that loses more than this share of itself is a fault, however long it is.
_MOST_DRIFT = 0.01
_STORED_TYPES = (torch.bfloat16, torch.float16, torch.float32)


class Limits(NamedTuple):
    epsilon: float
    smallest_normal: float
    largest: float

    @property
    def smallest(self) -> float:
        return self.smallest_normal * self.epsilon


@lru_cache(maxsize=None)
def limits_of(dtype: Any) -> Limits:
    info = torch.finfo(dtype)
    # finfo's epsilon is wrong for e5m2fnuz, which has two bits of fraction.
    return Limits(0.25 if "e5m2" in str(dtype) else info.eps, info.tiny, info.max)


F32 = limits_of(torch.float32)


class Precision(NamedTuple):
    """The precision that a sound kernel computes in."""

    result_type: Any
    # The epsilon of the values that it stores, such as its result.
    storage: float
    # The epsilon of its running sums, and of its arithmetic on one element.
    accumulator: float
    # The inputs are a real program's, and were not chosen to be well conditioned.
    lenient: bool = False
    # It keeps a running sum in the stored type.
    narrow_sums: bool = False
    # It rounds attention's scores to the stored type.
    narrow_scores: bool = False
    # It flushes f32's subnormals to zero.
    flushes: bool = False
    # It rounds the terms of its sums to f16, whose subnormals have few digits.
    underflows: bool = False
    # It adds the terms of a sum one after the other, and their rounding errors do not average out.
    drifts: bool = False
    on_cpu: bool = True


def precision_of(input_types: Any, result: Any, *, lenient: bool) -> Precision:
    on_cpu = result.device.type == "cpu"
    return _precision(frozenset(input_types), result.dtype, lenient=lenient, on_cpu=on_cpu)


@lru_cache(maxsize=None)
def _precision(input_types: Any, result_type: Any, *, lenient: bool, on_cpu: bool) -> Precision:
    # An fp8 input is widened exactly, so it does not make the arithmetic any coarser.
    stored = [each for each in input_types if each in _STORED_TYPES]
    storage = max(limits_of(each).epsilon for each in (*stored, result_type))
    return Precision(
        result_type=result_type,
        storage=storage,
        accumulator=min(storage, F32.epsilon),
        lenient=lenient,
        on_cpu=on_cpu,
    )


def _margin(reference: Reference, precision: Precision) -> float:
    """An elementwise operation gets no margin, since its tolerance holds for every input."""
    applies = precision.lenient or precision.narrow_scores
    return _MARGIN if applies and reference.accuracy.cancels else 1.0


def terms_of(reference: Reference, output: int) -> float:
    """Estimate how many terms are added, one after the other, into an element of an output."""
    if reference.terms:
        return reference.terms
    images = [each for each in reference.inputs if each.ndim > 2 and each.size]
    if reference.record.products is Products.CONVOLUTION and images:
        # The weights come last. Their gradient, and the bias's, adds over the batch and the image.
        if output:
            return float(images[0].size / images[0].shape[1])
        return float(images[-1].size / min(images[-1].shape[:2]))
    lengths = [1.0]
    for values in reference.inputs:
        lengths += [values.size / max(reference.outputs[output].size, 1), *values.shape]
    return max(lengths)


def relative_tolerance(reference: Reference, output: int, precision: Precision) -> float:
    """Return the error that rounding explains, as a share of the reference's `scales`."""
    stored, accumulated = _ROUNDINGS[reference.accuracy]
    adds = reference.accuracy.cancels or reference.accuracy is Accuracy.RELATIVE
    if adds and not precision.drifts:  # `_drift` stands in for this error
        one_sign = reference.record.products not in (Products.MATMUL, Products.CONVOLUTION)
        accumulated += error_of_sum(terms_of(reference, output), one_sign=one_sign)
    if reference.record.products is Products.CONVOLUTION:
        accumulated += _TRANSFORMS
    if precision.lenient and reference.record.computes_positions:
        # A pixel's position is computed in f32, so its error grows with the size of the image.
        accumulated += max(*reference.inputs[0].shape[2:], *reference.outputs[output].shape[2:])
    share = stored * precision.storage + accumulated * precision.accumulator
    return share * _margin(reference, precision)


def typical_tolerance(reference: Reference, output: int, precision: Precision) -> Any:
    """Return the error that a sound kernel exceeds in a few elements at most."""
    accumulated = relative_tolerance(reference, output, precision._replace(storage=0.0))
    rounded = _TYPICAL[reference.accuracy] * precision.storage * np.abs(reference.outputs[output])
    changed = reference.record.sensitivity(reference, output, precision)
    if changed is None:
        few = reference.outputs[output].size < _FEW_RESULTS
        changed = reference.changes(precision.storage, thorough=few)[output]
        changed = changed * _steps(reference, output, precision)
    return np.maximum(rounded, changed) + accumulated * reference.scales[output]


def _steps(reference: Reference, output: int, precision: Precision) -> float:
    """In f32 the running sum is as coarse as the inputs, and each of its steps adds an error."""
    error: float = error_of_sum(terms_of(reference, output), one_sign=False)
    return 1 + error * precision.accumulator / precision.storage


def absolute_tolerance(reference: Reference, output: int, precision: Precision) -> Any:
    """Return the error that is sound however small the result is."""
    floor = _floor(reference, output, precision)
    return floor + _drift(reference, output, precision) if precision.drifts else floor


def _drift(reference: Reference, output: int, precision: Precision) -> Any:
    """Return the error of a long sum, which is a share of its running total.

    Padding, backgrounds and poolings give a real program long runs of equal terms. These all round
    the same way, and if later terms cancel them, the total on the way far exceeds the result.
    """
    terms = reference.terms or _most_terms(reference, output)
    share = min(_MARGIN * error_of_sum(terms, one_sign=True) * precision.accumulator, _MOST_DRIFT)
    changed = reference.spread(np.asarray(reference.changes_from_drift(share)[output]))
    return np.maximum(changed, share * reference.scales[output])


def _most_terms(reference: Reference, output: int) -> float:
    known = max(
        terms_of(reference, output), reference.record.averaged_terms(reference.arguments[0])
    )
    try:
        counts = reference.counts[output]
    except NoReferenceError:  # such as the inverse of a matrix of ones
        return known
    most = counts.max(where=np.isfinite(counts), initial=known)
    return float(min(most, max(each.numel() for each in tensors_in(reference.arguments))))


def _floor(reference: Reference, output: int, precision: Precision) -> float:
    spacing = limits_of(precision.result_type).smallest
    if precision.underflows:
        return 2 * spacing + _underflow_tolerance(reference, output)
    # A window function has no inputs, and adds constants that cancel at its ends.
    if reference.accuracy.cancels and not reference.inputs:
        return max(spacing, 16 * precision.accumulator)
    in_float64 = precision.result_type == torch.float64
    if reference.accuracy not in (Accuracy.EXACT, Accuracy.ROUNDED) and not in_float64:
        # Matrix units flush f32's subnormals, and so does any step that goes through exp(-88).
        spacing = max(2 * spacing, 128 * F32.smallest_normal)
    return max(spacing, reference.record.least_error(reference) * precision.accumulator)


def sensitivity_tolerance(
    reference: Reference, output: int, precision: Precision, *, thorough: bool = False
) -> Any:
    """Return the error that cancellation explains. This runs the reference several more times."""
    if reference.accuracy in (Accuracy.EXACT, Accuracy.ROUNDED):
        return 0.0
    if (special := reference.record.sensitivity(reference, output, precision)) is not None:
        return special
    if reference.accuracy.cancels:
        multiple = SENSITIVITY_MULTIPLE * _margin(reference, precision)
        in_f32 = precision.storage == F32.epsilon
        if precision.lenient and reference.record.is_attention and in_f32 and not precision.on_cpu:
            multiple *= 4  # a GPU builds each f32 product from three in TF32, which loses two bits
        change = reference.changes(precision.storage, thorough=thorough)[output]
        steps = _steps(reference, output, precision)
        allowed = (multiple + steps - 1) * reference.spread(np.asarray(change))
        return np.maximum(allowed, reference.record.least_sensitivity(reference, output, precision))
    # The unary functions that `ops` checks keep every step in the accumulator's type. Others may
    # not: `logit` rounds x / (1 - x) to the stored type.
    if len(reference.inputs) == 1 and not (reference.has_scalars or precision.lenient):
        return SENSITIVITY_MULTIPLE * reference.changes(precision.accumulator)[output]
    # This change is a worst case, not a random sample, so it is not multiplied.
    change = reference.changes(precision.storage + 4 * precision.accumulator)[output]
    return change + reference.change_from_rounded_scalars(output)


def _underflow_tolerance(reference: Reference, output: int) -> float:
    """Return what an f16 gradient loses if its terms are rounded to subnormals or to zero.

    Attention rounds the scores' gradients to f16 before it multiplies them by the keys, and the
    CPU's convolutions round each term before they add it.
    """
    f16 = limits_of(torch.float16)
    per_term = f16.smallest / 2 * max(reference.largest_input, 1)
    return min(terms_of(reference, output) * per_term, f16.smallest_normal)


def narrow_sum_tolerance(reference: Reference, output: int, precision: Precision) -> Any:
    """Return the most that a sum can lose if each of its steps is rounded to the stored type."""
    total = reference.magnitudes[output]
    if reference.record.is_product:
        return total * terms_of(reference, output) * precision.storage
    return total * np.minimum(reference.counts[output] * precision.storage / 2, 1)

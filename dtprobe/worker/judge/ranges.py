"""Where a NaN, an infinity or a zero is a sound answer, though float64 gives something else.

Each function marks the elements of one output that it explains.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from .output import Output
from .record import Accuracy, Products
from .tolerance import F32, Precision, limits_of


def explained_by_range(output: Output, allowed: Any, precision: Precision) -> Any:
    reference, exact, actual = output.reference, output.exact, output.actual
    largest, size = limits_of(output.tensor.dtype).largest, np.abs(exact)
    too_large = size + allowed > largest
    infinite = actual == exact * np.inf
    explained = (np.isnan(exact) & np.isnan(actual)) | (too_large & infinite)
    if output.tensor.element_size() == 1:
        # An fp8 type may have no infinity, and its casts either saturate or give NaN.
        explained |= too_large & (np.isnan(actual) | (actual == np.sign(exact) * largest))
    if reference.accuracy in (Accuracy.EXACT, Accuracy.ROUNDED):
        return explained
    not_finite = ~np.isfinite(actual)
    explained |= not_finite & np.isnan(exact)
    if reference.is_complex or output.is_complex:
        explained |= _is_complex_infinity(output)
    # PyTorch's 'Numerical accuracy' note allows a step to overflow, but only near the limits.
    accumulator = max(largest, F32.largest)
    if reference.accuracy is Accuracy.FORMULA:
        explained |= infinite & (size > accumulator / 8)
        if len(reference.inputs) == 1 and reference.inputs[0].shape == exact.shape:
            # x * sigmoid(x) is NaN at minus infinity, but its limit there is zero.
            explained |= np.isnan(exact) & np.isinf(reference.inputs[0]) & (actual == 0)
            # With one input, a NaN cannot come from two infinities.
            not_finite &= np.isfinite(exact)
        return explained | (not_finite & (size > accumulator))
    # Whether two infinities cancel to a NaN depends on the order of the steps.
    explained |= (np.isinf(exact) & np.isnan(actual)) | spoiled_by_input(output, precision)
    if (not_finite & ~explained).any():
        explained |= not_finite & _reached_by_huge_inputs(output, np.sqrt(accumulator / 2**16))
        if precision.lenient and torch.float16 in (output.tensor.dtype, *reference.input_types):
            explained |= not_finite & _partial_sums_overflow(output, precision)
    skipped = np.isnan(exact) & ~not_finite
    if precision.lenient and skipped.any() and reference.is_contaminated:
        explained |= skipped & _ignores_contamination(output)
    return explained


def _is_complex_infinity(output: Output) -> Any:
    """Mark the complex numbers that are not finite on both sides, in whichever of their parts.

    C's Annex G takes them all for one infinity, and libraries differ in what they compute from it.
    """
    largest = limits_of(output.tensor.dtype).largest
    sides = [~(np.abs(output.exact) <= largest), ~np.isfinite(output.actual)]
    exact, actual = (each.any(-1, keepdims=True) if output.is_complex else each for each in sides)
    return exact & actual if output.reference.inputs_are_finite else exact | actual


def spoiled_by_input(output: Output, precision: Precision) -> Any:
    """Mark each NaN or infinity that may have spread from one in the inputs."""
    reference = output.reference
    if not reference.accuracy.cancels or not reference.is_contaminated:
        return np.False_
    # Winograd's method and the FFT spread it to its neighbours. So does any product with zero,
    # such as a weight that attention masks.
    if precision.lenient or reference.record.products is Products.CONVOLUTION:
        return ~np.isfinite(output.actual)
    # A row that has a NaN in float64 may be NaN throughout, as a norm of an infinity is.
    return np.isnan(output.actual) & reference.spread(np.isnan(output.exact))


def _reached_by_huge_inputs(output: Output, huge: float) -> Any:
    """Mark the elements that depend on an input so large that its square may overflow.

    A huge positive input is replaced by a NaN, which changes even a saturated result. A negative
    one is only scaled, because it may be a mask, and then its size changes nothing.
    """
    if output.reference.largest_input <= huge:
        return np.False_
    rng = np.random.default_rng(0)

    def marked(_: int, values: Any) -> Any:
        scaled = np.where(values < -huge, values * rng.uniform(0.25, 1, values.shape), values)
        return np.where(values > huge, np.nan, scaled)

    return output.reference.run(marked)[output.position] != output.exact


def _partial_sums_overflow(output: Output, precision: Precision) -> Any:
    """Mark the f16 sums whose terms of one sign add up to more than f16 holds.

    cuBLAS adds the parts of a long matmul in f16. The CPU adds in f16 over the batch, for the
    gradients of convolutions and of a norm's parameters, even if those are in f32. A GradScaler
    brings gradients close to the limit on purpose.
    """
    record = output.reference.record
    of_parameter = record.sums_over_batch and output.position > 0
    in_cublas = record.products is Products.MATMUL and not precision.on_cpu
    if not (of_parameter or in_cublas or record.products is Products.CONVOLUTION):
        return np.False_
    magnitudes = output.reference.magnitudes[output.position]
    # A norm's terms have both signs even for positive inputs, so its largest sum is used for all.
    one_sign = magnitudes.max() if of_parameter else (magnitudes + np.abs(output.exact)) / 2
    return one_sign > limits_of(torch.float16).largest


def _ignores_contamination(output: Output) -> Any:
    """Mark the elements that are NaN in float64 only through a product with zero.

    A kernel may skip such products, as attention skips the blocks that its mask hides, and a
    convolution its padding.
    """
    has_masks = output.reference.record.products is not Products.CONVOLUTION

    def with_value(value: float) -> Any:
        def replaced(_: int, x: Any) -> Any:
            return np.where(x < np.inf if has_masks else np.isfinite(x), x, value)

        return output.reference.run(replaced)[output.position]

    return with_value(0.5) == with_value(1.0)


def explained_by_flushing(output: Output) -> Any:
    def is_subnormal(values: Any) -> Any:
        return np.abs(values) < F32.smallest_normal

    flushed = output.reference.run(lambda _, x: np.where(is_subnormal(x), x * 0, x))
    exact, actual = flushed[output.position], output.actual
    same = (actual == exact) | (np.isnan(actual) & np.isnan(exact))
    return same | (is_subnormal(exact) & (actual == 0))

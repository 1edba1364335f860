"""Decide what it means that a call was given a NaN or an infinity, and gave a finite result."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import torch

from ....judge.records import operation_name
from ...calls import Call
from ...evidence.origins import Origin, Trace
from ...history import History, PastCall
from ...report import INVALID, OVERFLOW, UNDERFLOW, WRONG_KERNEL, Finding, Situation
from ...sites import BACKWARD, FORWARD
from ...tensors import (
    Severity,
    count_not_finite,
    fills_storage,
    largest_magnitude,
    layout_of,
    range_of,
    severity_of,
    storage_of,
    whole_storage,
)

# An infinite ratio gives the right result if it is capped at this or less, as in gradient clipping.
_SMALL_CAP = 100
# A value that overflowed f16, times this factor, is still beyond 65, and exp(-65) is negligible.
_LEAST_SCALE = 1e-3
# How many calls back to look for a test such as `isfinite`, which makes four calls.
_DEPTH_OF_TESTS = 5


def hides_a_fault(call: Call, tensor: Any, trace: Trace, history: History) -> bool:
    """Whether a finite result is wrong for the NaN or infinity in `tensor`."""
    operation, source = call.operation, trace.origin.finding
    severity = Severity.NAN if call.overwritten.tensors else severity_of(range_of(tensor))
    if not call.outputs:  # an integer, as from `argmax` or a cast
        overflowed = severity is Severity.POSITIVE_INFINITY and source.cause == OVERFLOW
        return severity is Severity.NAN or overflowed
    if source.cause not in (OVERFLOW, UNDERFLOW):
        # A program may remove a NaN on purpose, and the infinity in exp(log(0)) is exact.
        return False
    if operation.moves:
        # Dropping an unused branch is sound. Testing for the infinity and replacing it is not.
        conditions = [each for each in call.remembered.operands if each.dtype == torch.bool]
        tested = history.sources(conditions, depth=_DEPTH_OF_TESTS)
        return any(each.storage() is storage_of(tensor) for each in tested)
    if severity is Severity.NEGATIVE_INFINITY and operation.exponentiates:
        return trace.scale < _LEAST_SCALE
    overflowed_in = operation_name(source.operation)
    if overflowed_in in operation.caps:
        return largest_magnitude(call.outputs) > _SMALL_CAP
    return overflowed_in not in operation.forgives


def zeroes_a_gradient(call: Call, tensor: Any, origin: Origin) -> bool:
    """Whether nothing is left of a finished gradient once its NaNs are replaced.

    One sample's NaN fills the gradient of every weight before it, so those weights learn nothing.
    """
    is_from_backward = origin.finding.phase == BACKWARD or origin.in_gradient
    if not is_from_backward or call.site.phase == BACKWARD or not call.outputs:
        return False
    return tensor.numel() > 1 and call.outputs[0].shape == tensor.shape and not any(call.ranges[0])


def scale_after(call: Call, tensor: Any, trace: Trace) -> float:
    """Return what an overflow in f16 has been multiplied by, once this call has passed it on."""
    source, power = trace.origin.finding, call.operation.scales
    if not power or call.operation.on_lists or (source.cause, source.format) != (OVERFLOW, "f16"):
        return trace.scale
    other = call.args[1] if call.args[0] is tensor else call.args[0]
    size = largest_magnitude([other.float()]) if isinstance(other, torch.Tensor) else abs(other)
    return trace.scale * float(size) ** power if size else trace.scale


def is_only_compared(call: Call, tensor: Any, source: Finding, history: History) -> bool:
    """Whether a comparison is all that the value was needed for, as in `rand < exp(delta)`.

    A NaN that has spread, as into a model's scores, makes every comparison false instead.
    """
    if not call.operation.orders or not fills_storage(tensor) or call.overwritten.tensors:
        return False
    if severity_of(range_of(tensor)) is not Severity.NAN:
        return True
    writer = history.call(call.version_read(tensor).writer)
    is_from_origin = writer is not None and writer.operation.title == source.operation
    return is_from_origin and source.cause in (INVALID, None) and not source.situation


def counts_as_read(call: Call, tensor: Any, trace: Trace) -> bool:
    """Whether the traced tensor counts as read after this call.

    After an overflow, every value that is not finite must have been read: `logits[:, -1]` says
    nothing about the other rows. For other causes any read counts, as a program may skip its NaNs.
    """
    if trace.read or trace.origin.finding.cause != OVERFLOW:
        return True
    # A boolean index drops the other elements on purpose, as `where` does.
    if call.operation.gathers and all(
        each.dtype != torch.bool for each in call.remembered.operands
    ):
        return False
    if fills_storage(tensor) or not storage_of(tensor).nbytes():
        return True
    trace.read_in_part[layout_of(tensor)] = count_not_finite(tensor)
    return sum(trace.read_in_part.values()) >= count_not_finite(whole_storage(tensor))


def hidden_inside_function(
    finding: Finding, overflow: PastCall | None, call: Call
) -> Finding | None:
    """Blame a function of torch's that overflows in one of its own steps, and hides that itself."""
    # In the backward pass, the calls may as well be those of a hook.
    function = call.site.function if call.site.phase == FORWARD else None
    if not function or not overflow or finding.cause != OVERFLOW:
        return None
    if overflow.site != call.site or overflow.operation is call.operation:
        return None
    reason = (
        f"`{finding.operation}` overflows inside it, and `{call.operation.title}` then gives a "
        f"finite result that is wrong. {finding.reason}"
    )
    blamed = finding.because(WRONG_KERNEL, reason, Situation.INSIDE_FUNCTION)
    return replace(blamed, operation=function[0], not_saved="the function is several calls")

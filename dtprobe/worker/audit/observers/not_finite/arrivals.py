"""Account for the NaNs and infinities that no arithmetic made: masks, data and unwritten memory.

Such a value is no finding while it is only copied. It gets a mark, which says where it came from.
"""

from __future__ import annotations

import enum
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch

from ....judge.reference import tensors_in
from ...calls import Call
from ...history import PastCall, Provenance
from ...observer import Context, number
from ...operations import Role
from ...report import BAD_INPUT, INVALID, OVERFLOW, Finding, Situation
from ...tensors import MASK, ByStorage, Severity, kind_of_value, range_of, severity_of, storage_of
from .causes import unwritten_weight


class Source(enum.Enum):
    # The program wrote it as a number, as `masked_fill` does.
    WRITTEN = enum.auto()
    # It was a finite mask value, such as -1e9, which the type cannot hold.
    OVERFLOWED_MASK = enum.auto()
    # It was in the tensor when that came into torch.
    DATA = enum.auto()
    UNWRITTEN = enum.auto()
    OTHER_RANK = enum.auto()
    UNSEEN_CODE = enum.auto()


class Mark(NamedTuple):
    source: Source
    # Whether it is an infinity that the program asked for, which arithmetic may pass on.
    is_mask: bool = False
    # The call that wrote it, if one did.
    past_call: PastCall | None = None


_SOURCES = {
    Provenance.OUTSIDE: Source.DATA,
    Provenance.ALLOCATED: Source.UNWRITTEN,
    Provenance.RECEIVED: Source.OTHER_RANK,
    # It was finite when the audit measured it, so other code has changed it since.
    Provenance.COMPUTED: Source.UNSEEN_CODE,
}


class Arrivals:
    def __init__(self, context: Context) -> None:
        self._context = context
        self.marks: ByStorage[Mark] = ByStorage(context.ask_again)

    def inputs_not_finite(self, call: Call) -> list[tuple[Any, Mark]]:
        """Return each input that holds a NaN or an infinity, with its mark."""
        inputs = []
        for tensor in call.inputs():
            version, mark = call.version_read(tensor), self.marks.get(tensor)
            writer = self._context.history.call(version.writer)
            is_scratch = writer and writer.operation.has_scratch_outputs and not version.magnitude
            # A custom kernel is often handed unwritten memory for its result.
            is_buffer = call.operation.custom and version.provenance is Provenance.ALLOCATED
            if is_scratch or is_buffer:
                continue
            if_lost = mark is not None or version.provenance is Provenance.RECEIVED
            if call.was_not_finite(tensor, if_lost=if_lost):
                if mark is None or version.provenance is Provenance.RECEIVED:
                    mark = Mark(_SOURCES[version.provenance])
                inputs.append((tensor, mark))
        return inputs

    def about_to_be_sent(self, call: Call) -> list[tuple[Any, Mark]]:
        """Return the inputs of a collective that hold this rank's own bad data or weights."""
        is_unmeasured = any(each.provenance is Provenance.OUTSIDE for each in call.versions_read)
        if not is_unmeasured and not self.marks.among(call.inputs()):
            return []
        inputs = self.inputs_not_finite(call)
        return [(e, m) for e, m in inputs if not m.is_mask and m.source is not Source.OTHER_RANK]

    def received_unnoticed(self, call: Call) -> Any:
        """Return an input from a collective that is not finite, though the call's result is.

        The program reads it with `item`, or divides by a sum that has overflowed f16.
        """
        is_number = isinstance(call.result, float)
        if is_number and math.isfinite(call.result):
            return None
        for tensor in call.inputs()[-1:]:
            is_received = call.version_read(tensor).provenance is Provenance.RECEIVED
            is_narrow = tensor.dtype == torch.float16
            is_suspect = is_narrow or (is_number and math.isnan(call.result))
            if is_received and is_suspect and call.was_not_finite(tensor, if_lost=False):
                return tensor
        return None

    def harmless_mark(self, call: Call, severity: Severity) -> Mark | None:
        """Return the mark for a result that is not finite and is no finding, or else None."""
        operation = call.operation
        if operation.totals and is_total(call):
            return None
        may_be_mask = (
            severity is Severity.NEGATIVE_INFINITY and operation.first_without_mask is None
        )
        if may_be_mask:
            for _, mark in self.marks.among(call.inputs()):
                if mark.is_mask:
                    return mark
        if operation.brings_data:
            # `x[i] = -inf` makes a tensor of the number first.
            is_mask = severity is not Severity.NAN and call.outputs[0].numel() == 1
            return Mark(Source.DATA, is_mask, call.remembered)
        inputs = self.inputs_not_finite(call)
        marks = sorted((mark for _, mark in inputs), key=lambda mark: mark.is_mask)
        reads_weight = any(isinstance(e, torch.nn.Parameter) and not m.is_mask for e, m in inputs)
        if reads_weight and call.site.module and severity is not Severity.NEGATIVE_INFINITY:
            return None  # even a lookup or a cast counts, as later calls cannot name the weight
        if marks and not marks[0].is_mask and (operation.moves or may_be_mask):
            return marks[0]  # it may be a mask that was made elsewhere
        provenances = (call.version_read(each).provenance for each in call.inputs())
        if operation.moves and not inputs and Provenance.ALLOCATED in provenances:
            return Mark(Source.UNWRITTEN)  # a cast has overflowed on whatever the memory held
        given = (*call.args, *call.kwargs.values())
        if operation.moves and any(isinstance(v, float) and not math.isfinite(v) for v in given):
            return Mark(Source.WRITTEN, severity is not Severity.NAN, call.remembered)
        if severity is Severity.NEGATIVE_INFINITY and not inputs and _is_mask_arithmetic(call):
            return Mark(Source.OVERFLOWED_MASK, is_mask=True, past_call=call.remembered)
        return None

    def explain(self, call: Call, tensor: Any, mark: Mark, *, after_a_fault: bool) -> Finding:
        """`after_a_fault` says that the program already has a NaN, which may have come back."""
        context, source = self._context, mark.source
        finding = context.finding_at(call.remembered)
        weight = context.names.of_weight([storage_of(tensor)])
        from_outside = source in (Source.DATA, Source.OTHER_RANK)
        finding = replace(finding, weight=weight, from_outside=from_outside)
        subject = f"The weight `{weight}`" if weight else f"Its input of shape {list(tensor.shape)}"
        extremes, place = range_of(tensor), mark.past_call.site.in_words() if mark.past_call else ""
        holds = f"{subject} holds {kind_of_value(extremes)}"
        if source is Source.UNWRITTEN and weight:
            return unwritten_weight(finding, weight)
        if source is Source.OTHER_RANK:
            reason = f"{holds}, which came out of a collective with other processes"
            if call.operation.role is Role.COLLECTIVE:
                reason = f"Its result holds {kind_of_value(extremes)}"
            return finding.because(None, reason, Situation.OTHER_RANK)
        if source in (Source.WRITTEN, Source.OVERFLOWED_MASK):
            return finding.because(INVALID, f"{holds}, which the program wrote{place}")
        if source is Source.UNWRITTEN:
            why = "in memory from `torch.empty`, which no operation or only unseen code has written"
        elif source is Source.UNSEEN_CODE:
            why = "which was written by code that the audit cannot see"
        elif after_a_fault:
            reason = f"{holds}, which came from outside torch, and may be one that torch computed"
            return finding.because(None, reason, Situation.CAME_BACK)
        elif mark.past_call:
            is_f16 = mark.past_call.results[0].dtype == torch.float16
            if not is_f16 or severity_of(extremes) is Severity.NAN:
                return finding.because(BAD_INPUT, f"{holds}, which came into torch{place}")
            why = f"which was in the data or was too large for f16{place}"
            return finding.because(None, f"{holds}, {why}", Situation.CAME_BACK)
        elif not context.from_start:
            why = "which was loaded, or was computed before the audit began"
        elif context.not_seen:
            why = "which was loaded, or comes from code that the audit cannot see"
        else:
            return finding.because(BAD_INPUT, f"{holds}, which was there when it was loaded")
        return finding.because(None, f"{holds}, {why}", Situation.UNSEEN_CODE)

    def overflowed_mask(self, call: Call, marks: Sequence[Mark]) -> Finding | None:
        """Explain a NaN from a mask that would have been finite in a wider type."""
        if not marks or any(mark.source is not Source.OVERFLOWED_MASK for mark in marks):
            return None
        past_call: Any = marks[0].past_call
        finding = self._context.finding_at(past_call)
        lowest = number(torch.finfo(past_call.results[0].dtype).min)
        reason = (
            f"A finite mask value goes below {finding.format}'s limit of {lowest} and becomes "
            f"-inf, and `{call.operation.title}` then has no finite result"
        )
        return finding.because(OVERFLOW, reason, Situation.MASK_TOO_LARGE)


def is_total(call: Call) -> bool:
    """Whether the call gives a loss, or one number as a sum. An infinity there is no mask."""
    operation = call.operation
    return operation.is_loss or (operation.totals and call.outputs[0].numel() == 1)


def takes_no_mask(call: Call, tensor: Any) -> bool:
    first = call.operation.first_without_mask
    return first is not None and any(tensor is each for each in tensors_in(call.args[first:]))


def _is_mask_arithmetic(call: Call) -> bool:
    """Whether a negative infinity comes from a finite mask: -1e9, or a type's lowest number."""
    if not call.operation.builds_masks:
        return False
    narrowest = min(torch.finfo(each.dtype).max for each in call.outputs)
    lows = [(range_of(each)[0], torch.finfo(each.dtype).max) for each in call.inputs()]
    lows += [(each, narrowest) for each in call.args if isinstance(each, float)]
    # Only a narrow type overflows on -1e9.
    return any(low <= -0.99 * own or (low <= MASK < -narrowest) for low, own in lows)

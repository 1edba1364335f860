"""Say whose fault it is that a call computed a NaN or an infinity. A cause must be shown."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import torch

from ...judge.parts import Focus
from ...judge.verdicts import NoReferenceError, Verdict
from ..calls import Call
from ..examination import Examination, called_again
from ..observer import Context
from ..report import INVALID, OVERFLOW, ROUNDING, UNDERFLOW, Finding, Situation
from ..tensors import (
    count_not_finite,
    is_finite,
    kind_of_value,
    range_of,
    storage_of,
    worst_elements,
)
from .findings import finding_at, format_name, number
from .growth import Growth
from .precision import Loss, Unhelped, wider_type_outcome
from .saved_calls import wrong_kernel

# Training has diverged if it has multiplied the values by this much, and they then overflow a type
# with f32's range. Where f16 overflows after a smaller growth, either could be the cause.
_DIVERGED, _GROWN = 1e6, 100
# A weight that was never written is looked for this many calls back.
_DEPTH_OF_WEIGHTS = 12


class Causes:
    def __init__(self, context: Context, growth: Growth) -> None:
        self._context, self._growth = context, growth

    def of_result(self, call: Call, output: int) -> Finding | None:
        """Explain `call.outputs[output]`. Return None if that is only a mask's infinity."""
        context, tensor = self._context, call.outputs[output]
        finding = finding_at(call.step, context.names, tensor)
        value = kind_of_value(call.ranges[output])
        if call.operation.custom:
            reason = f"This custom operation gives {value}, and the audit cannot see into it"
            return finding.because(None, reason, Situation.UNSEEN_CODE)
        try:
            call = _with_intact_result(call)
            focus = _first_not_finite(call, output)
            examination = context.examiner.examine(call, focus)
            if examination.judgement.verdict is Verdict.WRONG and not call.target_lost:
                return wrong_kernel(examination, context, focus)
        except NoReferenceError as why:
            reason = f"It gives {value}, and cannot be repeated in float64: {why}"
            return self._from_unwritten_weight(call, finding) or finding.because(None, reason)
        explained = self._from_unwritten_weight(call, finding) or self._from_values(
            finding, examination, output=output, element=focus.element
        )
        if explained and not explained.weight:
            tensors = [tensor, *call.arguments_for(call.outputs[output])]
            return replace(explained, weight=context.names.of_updated_weight(call.site, tensors))
        return explained

    def _from_values(
        self, finding: Finding, examination: Examination, *, output: int, element: tuple[int, ...]
    ) -> Finding | None:
        call, mismatch = examination.call, examination.judgement.mismatch
        has_nan = math.isnan(call.ranges[output][1])
        if examination.inputs_finite and not examination.exact_finite:
            return self._not_finite_in_float64(finding, call, output=output, element=element)
        if examination.judgement.verdict is Verdict.OVERFLOW and mismatch and not call.target_lost:
            return self._overflow(finding, call, call.outputs[output].dtype, mismatch.expected)
        if examination.inputs_finite and call.target_lost:
            computed = [call.version_read(each).writer for each in call.overwritten.tensors]
            # Sums and products of finite numbers are finite in float64.
            is_plain = not call.operation.domain and not call.operation.needs_its_target
            if all(computed) and is_plain and not has_nan:
                return self._overflow(finding, call, call.outputs[output].dtype, None)
            return self._not_finite_in_float64(finding, call, output=output, element=element)
        if not has_nan:
            return None
        if call.operation.normalises_rows and not examination.exact_finite:
            reason = "A mask hides a whole row, so the result is NaN"
            return finding.because(INVALID, reason, Situation.MASKED_ROW)
        if not examination.exact_finite:
            return finding.because(INVALID, "It makes NaN of an infinity that the program wrote")
        return finding.because(None, "It makes NaN of an infinity, where float64 does not")

    def _not_finite_in_float64(
        self, finding: Finding, call: Call, *, output: int, element: tuple[int, ...]
    ) -> Finding | None:
        """With these inputs no type has a finite result, but rounding may have made the inputs."""
        tensor, value = call.outputs[output], kind_of_value(call.ranges[output])
        if _ignores_every_label(call):
            reason = "Every label of the batch is ignored, so the mean loss is 0 / 0"
            return finding.because(INVALID, reason, Situation.IGNORED_LABELS)
        mistake = _mistake(call, tensor, element)
        if not mistake and (diverged := self._diverged(finding, call, tensor.dtype)):
            return diverged
        outcome = wider_type_outcome(self._context.history, call, output)
        if isinstance(outcome, Loss):
            return self._lost_earlier(outcome, call, value)
        if not mistake and tensor.dtype == torch.float64:
            # The same kernel is the only reference, and it may be what is wrong.
            reason = f"Its inputs are finite and it gives {value}. No wider type can check float64"
            return finding.because(None, reason)
        what = f"{mistake}, which gives {value}" if mistake else f"It gives {value}"
        if outcome is Unhelped.SHOWN and mistake and _is_logarithm_of_a_mask(call, output):
            return None
        if outcome is Unhelped.SHOWN:
            return finding.because(INVALID, f"{what}, also with the steps before it in float64")
        reason = f"{what}. The steps before it could not be repeated, to tell if rounding led there"
        return finding.because(None, reason)

    def _lost_earlier(self, loss: Loss, call: Call, value: str) -> Finding:
        finding = finding_at(loss.step, self._context.names, loss.result)
        if loss.cause == ROUNDING:
            exact, stored = _distinct(loss.exact, loss.stored)
            what = f"{finding.format} rounds {exact} to {stored}"
        elif loss.cause == UNDERFLOW:
            what = f"{finding.format} flushes {number(loss.exact)} to zero"
        else:
            what = f"{finding.format} cannot hold {number(loss.exact)}"
        where = "" if call.site.code == loss.step.site.code else call.site.in_words()
        reason = f"{what}, and `{call.operation.title}`{where} then gives {value}"
        return finding.because(loss.cause, f"{reason}. In float64 the result is finite")

    def _overflow(self, finding: Finding, call: Call, dtype: Any, exact: float | None) -> Finding:
        largest = torch.finfo(dtype).max
        limit = f"{format_name(dtype)}'s limit of {number(largest)}"
        if exact is None:
            reason = f"Its inputs are finite, and the result is beyond {limit}"
        elif abs(exact) < largest / 2:
            reason = f"The result should be {number(exact)}, but a step on the way to it overflows"
        else:
            reason = f"The result should be {number(exact)}, beyond {limit}"
        finding = finding.because(OVERFLOW, reason)
        copied = [*map(storage_of, call.inputs())] if call.operation.moves else []
        if weight := self._context.names.of_weight(copied):
            finding = replace(finding, weight=weight, reason=f"It casts {weight}. {reason}")
        return self._diverged(finding, call, dtype) or finding

    def _diverged(self, finding: Finding, call: Call, dtype: Any) -> Finding | None:
        is_wide = torch.finfo(dtype).max > 1e38
        sizes = self._growth.of(call.operation, at_least=_DIVERGED if is_wide else _GROWN)
        # A GradScaler raises the gradients on purpose.
        if sizes is None or call.scaled:
            return None
        first, latest = map(number, sizes)
        reason = (
            f"The values of this operation have grown from {first} in the first step to {latest}"
        )
        reason += f", and now overflow {finding.format}"
        return finding.because(INVALID if is_wide else None, reason, Situation.DIVERGED)

    def _from_unwritten_weight(self, call: Call, finding: Finding) -> Finding | None:
        """Memory from `torch.empty` often holds finite numbers that are far too large."""
        sources = self._context.history.sources(call.step.operands, depth=_DEPTH_OF_WEIGHTS)
        storages = [each.storage() for each in sources if each.is_unwritten]
        weight = self._context.names.of_weight(storages)
        return unwritten_weight(finding, weight) if weight else None


def unwritten_weight(finding: Finding, weight: str) -> Finding:
    reason = f"The weight {weight} comes from `torch.empty`, and no operation has written to it"
    return replace(finding.because(None, reason, Situation.UNWRITTEN_WEIGHT), weight=weight)


def _with_intact_result(call: Call) -> Call:
    """Repeat a call whose result was written over while it waited in the queue."""
    operation = call.operation
    if call.target_lost or not any(each.replaced for each in call.versions_written):
        return call
    # Attention's dropout would draw the program's random numbers.
    if operation.no_reference or operation.draws_random_numbers:
        raise NoReferenceError("its result has been overwritten")
    return called_again(call)


def _first_not_finite(call: Call, output: int) -> Focus:
    tensor = call.outputs[output]
    if tensor.is_complex():
        raise NoReferenceError("its result is complex")
    if is_finite(range_of(tensor)):
        raise NoReferenceError("its result has been overwritten")
    element = tuple(worst_elements(tensor)[0].tolist())
    return Focus(call.position_of(tensor), element)


def _mistake(call: Call, tensor: Any, element: tuple[int, ...]) -> str | None:
    """Say which input lies outside the operation's domain, if one does."""
    domain = call.operation.domain
    if domain is None or domain.argument is None:
        return domain.mistake if domain and math.isnan(tensor[element]) else None
    argument = call.arguments_for(tensor)[domain.argument]
    if call.target_lost and any(argument is each for each in call.overwritten.tensors):
        return None
    if isinstance(argument, torch.Tensor):
        argument = argument.expand(tensor.shape)[element].item()
    return domain.mistake if domain.excludes(argument) else None


def _is_logarithm_of_a_mask(call: Call, output: int) -> bool:
    """`tril().log()` turns ones and zeros into 0 and -inf."""
    tensor, inputs = call.outputs[output], call.inputs()
    if tuple(call.ranges[output]) != (-math.inf, 0) or call.operation.written:
        return False
    return len(inputs) < 2 and int(tensor.count_nonzero()) == count_not_finite(tensor)


def _ignores_every_label(call: Call) -> bool:
    """The second result of such a loss is the total weight of the labels that count."""
    return call.operation.averages_over_labels and not call.result[1].item()


def _distinct(first: float, second: float) -> tuple[str, str]:
    """Write two numbers with enough digits to tell them apart."""
    digits = next((n for n in range(4, 17) if number(first, n) != number(second, n)), 17)
    return number(first, digits), number(second, digits)

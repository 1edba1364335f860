"""Say whose fault it is that a call computed a NaN or an infinity. It never guesses."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import torch
from torch.utils._pytree import tree_flatten

from ....judge.parts import Focus
from ....judge.reference import map_leaves
from ....judge.verdicts import NoReferenceError, Verdict
from ...calls import Call
from ...evidence.lossy_steps import LossyStep, NoLossyStep, earlier_lossy_step
from ...evidence.wrong_kernels import wrong_kernel
from ...examination import Examination, called_again
from ...observer import Context, format_name, number
from ...report import INVALID, OVERFLOW, ROUNDING, Finding, Situation
from ...sites import BACKWARD, FORWARD
from ...tensors import (
    count_not_finite,
    is_finite,
    is_freed,
    kind_of_value,
    range_of,
    storage_of,
    worst_elements,
)

# Training has diverged if values grow by this factor, and then overflow a type with f32's range.
_DIVERGED = 1e6
# Growth by these factors is reported with no cause, since the type could be at fault as well.
_GROWN_IN_NARROW_TYPE, _GROWN_WEIGHTS = 100, 4
# A weight that was never written is looked for this many calls back.
_DEPTH_OF_WEIGHTS = 12
_SCALE_OF_RETRY = 2.0**-6
_CLAMP = "clamp the input. It is at the edge of the domain, and any type can round it outside"


class Causes:
    def __init__(self, context: Context) -> None:
        self._context = context

    def of_result(self, call: Call, output: int, *, has_masks: bool) -> Finding | None:
        """Explain `call.outputs[output]`. Return None if that is only a mask's infinity."""
        context, tensor = self._context, call.outputs[output]
        finding = context.finding_at(call.remembered, tensor)
        value = kind_of_value(call.ranges[output])
        if call.reference:
            inside = call.reference.not_finite(call, output, context, has_masks=has_masks)
            overflowed = inside and inside.cause == OVERFLOW
            return (inside and overflowed and self._diverged(inside, call, tensor.dtype)) or inside
        if call.operation.custom:
            reason = f"It gives {value}, and the audit cannot see into it"
            return finding.because(None, reason, Situation.UNSEEN_CODE)
        try:
            call = _with_intact_result(call)
            focus = _first_not_finite(call, output)
            examination = context.examiner.examine(call, focus)
            if examination.near_singular:
                near = f"within {finding.format}'s rounding of some that give {value}"
                return self._finite_in_float64(finding, ROUNDING, f"Its inputs are {near}", call)
            if examination.judgement.verdict is Verdict.WRONG and not call.target_lost:
                return _with_overflow_inside(wrong_kernel(examination, context, focus), call)
            if tensor.is_complex():
                return self._complex(finding, examination, tensor.dtype, value)
        except NoReferenceError as why:
            reason = f"It gives {value}, and cannot be repeated in float64: {why}"
            return self._from_unwritten_weight(call, finding) or finding.because(None, reason)
        if has_masks:  # an overwritten input is examined as if it had been finite
            examination = replace(examination, inputs_finite=False)
        explained = self._from_unwritten_weight(call, finding) or self._from_values(
            finding, examination, output=output, element=focus.element
        )
        if explained and not explained.weight:
            tensors = [tensor, *call.arguments_for(call.outputs[output])]
            return replace(explained, weight=context.names.of_updated_weight(call.site, tensors))
        return explained

    def _complex(self, finding: Finding, examined: Examination, dtype: Any, value: str) -> Finding:
        mismatch = examined.judgement.mismatch
        if mismatch and examined.judgement.verdict is Verdict.OVERFLOW and examined.inputs_finite:
            return self._overflow(finding, examined.call, dtype, abs(mismatch.expected))
        return finding.because(None, f"It gives {value}, and its result is complex")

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
        """No type has a finite result for these inputs, but earlier rounding may have led there."""
        tensor, value = call.outputs[output], kind_of_value(call.ranges[output])
        if _ignores_every_label(call):
            reason = "Every label of the batch is ignored, so the mean loss is 0 / 0"
            return finding.because(INVALID, reason, Situation.IGNORED_LABELS)
        mistake = _mistake(call, tensor, element)
        if not mistake and (diverged := self._diverged(finding, call, tensor.dtype)):
            return diverged
        outcome = earlier_lossy_step(self._context.history, call, output)
        if isinstance(outcome, LossyStep):
            return self._lost_earlier(outcome, call, value)
        given, _ = tree_flatten((call.args, call.kwargs))
        if not mistake and any(type(v) is float and not math.isfinite(v) for v in given):
            return finding.because(INVALID, "It is given a Python number that is not finite")
        # The reference is the same kernel in float64, which may be wrong too.
        if not mistake and (tensor.dtype == torch.float64 or math.isnan(call.ranges[output][1])):
            reason = (
                f"It gives {value} for finite inputs, also in float64. Either they have no finite "
                "result, or the kernel is wrong in every type"
            )
            return finding.because(None, reason)
        too_large = "Its result is beyond every type's range"
        what = f"{mistake}, which gives {value}" if mistake else too_large
        if outcome is NoLossyStep.UNKNOWN:
            why = "The calls before it could not be repeated, to tell if rounding led there"
            return finding.because(None, f"{what}. {why}")
        if mistake and _is_logarithm_of_a_mask(call, output):
            return None
        finding = finding.because(INVALID, f"{what}, also with the calls before it in float64")
        if mistake and call.operation.domain:
            finding = replace(finding, stable_form=call.operation.domain.way_out)
        is_at_the_edge = mistake and outcome is NoLossyStep.AT_THE_EDGE
        # A clamp leaves a value on the edge, where there may be no gradient.
        clamp_helps = is_at_the_edge and call.site.phase != BACKWARD
        return replace(finding, remedy=_CLAMP) if clamp_helps else finding

    def _lost_earlier(self, lossy: LossyStep, call: Call, value: str) -> Finding:
        finding = lossy.finding(self._context)
        where = "" if call.site.code == lossy.past_call.site.code else call.site.in_words()
        reason = f"{finding.reason}, and `{call.operation.title}`{where} then gives {value}"
        return self._finite_in_float64(finding, lossy.cause, reason, call)

    def _finite_in_float64(self, finding: Finding, cause: str, reason: str, call: Call) -> Finding:
        # For the logarithm of a Cholesky factor, it is the factorisation that needs another form.
        writers = filter(None, (self._context.history.call(e.writer) for e in call.versions_read))
        forms = (each.operation.stable_form for each in writers if not each.operation.elementwise)
        form = next(filter(None, forms), call.operation.stable_form)
        reason = f"{reason}. In float64 the result is finite"
        return finding.because(cause, reason, stable_form=form)

    def _overflow(self, finding: Finding, call: Call, dtype: Any, exact: float | None) -> Finding:
        largest = torch.finfo(dtype).max
        limit = f"{format_name(dtype)}'s limit of {number(largest)}"
        if exact is None:
            reason = f"Its inputs are finite, and the result is beyond {limit}"
        elif abs(exact) < largest / 2:
            reason = f"The result should be {number(exact)}, but a value on the way to it overflows"
        else:
            reason = f"The result should be {number(exact)}, beyond {limit}"
        # Outside a model it may be a running total, for which bf16 is no cure.
        may_be_total = call.operation.joins and call.site.phase == FORWARD and not finding.module
        situation = Situation.LARGE_TOTAL if may_be_total and dtype == torch.float16 else None
        finding = finding.because(OVERFLOW, reason, situation)
        copied = [*map(storage_of, call.inputs())] if call.operation.moves else []
        if weight := self._context.names.of_weight(copied):
            finding = replace(finding, weight=weight, reason=f"It casts `{weight}`. {reason}")
        return self._diverged(finding, call, dtype) or finding

    def _diverged(self, finding: Finding, call: Call, dtype: Any) -> Finding | None:
        growth, is_wide = self._context.growth, torch.finfo(dtype).max > 1e38
        factor = _DIVERGED if is_wide else _GROWN_IN_NARROW_TYPE
        values = growth.in_training(call.operation, at_least=factor)
        weights = growth.of_weights(at_least=_GROWN_WEIGHTS)
        looped = growth.in_a_loop(call.operation, at_least=_DIVERGED**2) if is_wide else None
        sizes = values or weights or looped
        # A GradScaler raises the gradients on purpose.
        if sizes is None or (call.scaled and call.site.phase == BACKWARD):
            return None
        subject = "The weights" if sizes is weights else "The values of this operation"
        first, last = map(number, sizes)
        reason = f"{subject} have grown from {first} to {last}, and {finding.format} now overflows"
        return finding.because(INVALID if is_wide and values else None, reason, Situation.DIVERGED)

    def _from_unwritten_weight(self, call: Call, finding: Finding) -> Finding | None:
        """Memory from `torch.empty` often holds finite numbers that are far too large."""
        sources = self._context.history.sources(call.remembered.operands, depth=_DEPTH_OF_WEIGHTS)
        storages = [each.storage() for each in sources if each.is_unwritten]
        weight = self._context.names.of_weight(storages)
        return unwritten_weight(finding, weight) if weight else None


def unwritten_weight(finding: Finding, weight: str) -> Finding:
    reason = f"The weight `{weight}` comes from `torch.empty`, and no operation has written to it"
    return finding.because(None, reason, Situation.UNWRITTEN_WEIGHT, weight=weight)


def _with_overflow_inside(finding: Finding, call: Call) -> Finding:
    """A kernel that is right for smaller inputs overflows f16 in one of its own steps."""
    is_repeatable = finding.repeats and not call.operation.draws_random_numbers
    if not is_repeatable or call.operation.written or call.outputs[0].dtype != torch.float16:
        return finding
    inputs = {id(each): each * _SCALE_OF_RETRY for each in call.inputs()}
    smaller = call._replace(args=map_leaves(lambda each: inputs.get(id(each), each), call.args))
    if not all(is_finite(range_of(each)) for each in called_again(smaller).outputs[:1]):
        return finding
    sentence = "Smaller inputs give a finite result, so a value inside it overflows f16"
    return replace(finding.adding(sentence), situation=Situation.INSIDE_FUNCTION)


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
    if is_finite(range_of(tensor)):
        raise NoReferenceError("its result has been overwritten")
    element = tuple(worst_elements(tensor)[0].tolist())
    return Focus(call.position_of(tensor), element)


def is_outside_domain(call: Call, output: int) -> bool:
    """It is False if that cannot be told without repeating the call."""
    tensor = call.outputs[output]
    if not call.operation.domain or call.versions_written[output].replaced or tensor.is_complex():
        return False
    if any(map(is_freed, (tensor, *call.inputs()))) or is_finite(range_of(tensor)):
        return False
    return bool(_mistake(call, tensor, _first_not_finite(call, output).element))


def _mistake(call: Call, tensor: Any, element: tuple[int, ...]) -> str | None:
    """Say which input lies outside the operation's domain, if one does."""
    domain = call.operation.domain
    if domain is None or domain.argument is None:
        return domain.mistake if domain and domain.excludes(tensor[element].item()) else None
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

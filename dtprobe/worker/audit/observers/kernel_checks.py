"""Judge the sampled calls, and keep count of what was and was not judged."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable
from dataclasses import replace
from typing import Any

from ...judge.record import Accuracy
from ...judge.reference import is_inexact, tensors_in
from ...judge.verdicts import Judgement, NoReferenceError, Verdict
from ..calls import Call
from ..evidence.wrong_kernels import wrong_kernel
from ..examination import Examination
from ..observer import Context, Observer, device_name, number
from ..operations import Operation
from ..report import OVERFLOW, Finding, JudgedCalls, Report
from ..tensors import is_dense, range_of


class KernelChecks(Observer):
    looks_inside_graphs = True

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        # Each kernel that is wrong, deviates or saturates.
        self._by_kernel: dict[Hashable, Finding] = {}
        # By device and operation.
        self._judged: Counter[tuple[str, str]] = Counter()
        self._judged_in_part: Counter[tuple[str, str]] = Counter()
        self._not_judged: dict[str, str] = {}
        # Why no call of a compiled graph could be judged, or None once one has been.
        self._graphs: dict[Operation, str | None] = {}

    def needs(self, operation: Operation, phase: str, types: frozenset[Any]) -> bool:
        return False

    def observe(self, call: Call) -> None:
        if call.sampled and call.reference:
            self._judge_graph(call, call.reference)
            return
        if not call.sampled or not (call.outputs or any(map(_is_whole, tensors_in(call.result)))):
            return
        if call.largest_value == math.inf and _is_gradient_at_a_nan(call):
            return
        try:
            examination = self.context.examiner.examine(call)
        except NoReferenceError as cause:
            # A step that a GradScaler skips has nothing to judge.
            if not (call.scaled and call.largest_value == math.inf):
                self._not_judged.setdefault(call.operation.title, str(cause))
            return
        # The `Tracer` explains a NaN or an infinity that the call itself has made.
        made_it = call.largest_value == math.inf and examination.inputs_finite
        if not made_it and not examination.near_singular:
            self._record(call, examination)

    def _judge_graph(self, call: Call, reference: Any) -> None:
        try:
            # A graph that works in place may return nothing, and one of sizes has no tensor.
            if next(tensors_in((call.result, call.args)), None) is not None:
                self._record(call, self.context.examiner.examine(call))
            self._graphs[call.operation] = None
            if loss := reference.hidden_loss(call, self.context):
                self.add_finding(loss)
        except NoReferenceError as cause:
            self._graphs.setdefault(call.operation, str(cause))

    def _record(self, call: Call, examination: Examination) -> None:
        tensor, judgement = next(tensors_in((call.result, call.args))), examination.judgement
        kernel = (device_name(tensor.device), call.operation.title)
        if judgement.verdict in (Verdict.WRONG, Verdict.DEVIATES) or _saturated(tensor, judgement):
            # A kernel's fault does not depend on the line that calls it, so it is reported once.
            line = call.site.code if judgement.verdict is Verdict.OVERFLOW else None
            key = (kernel, tensor.dtype, judgement.verdict, judgement.behaviour, line)
            if known := self._by_kernel.get(key):
                self._by_kernel[key] = replace(known, calls=known.calls + 1)
            else:
                self._by_kernel[key] = self._describe(examination)
                self.context.notify()
        self._judged[kernel] += 1
        self._judged_in_part[kernel] += examination.in_part

    def _describe(self, examination: Examination) -> Finding:
        judgement, behaviour = examination.judgement, examination.judgement.behaviour
        finding = self.context.finding_at(examination.call.remembered)
        if judgement.verdict is Verdict.OVERFLOW and judgement.mismatch:
            exact, actual = judgement.mismatch.expected, judgement.mismatch.actual
            reason = f"The result should be {number(exact)}, and is cut off at {number(actual)}"
            return finding.because(OVERFLOW, reason)
        if behaviour is None:
            return wrong_kernel(examination, self.context)
        return replace(
            finding,
            status="deviates",
            reason=f"{behaviour.description} (see {behaviour.source})",
            behaviour=behaviour.name,
            remedy=behaviour.remedy,
        )

    def report(self) -> Report:
        judged = (
            JudgedCalls(*kernel, calls, self._judged_in_part[kernel])
            for kernel, calls in self._judged.items()
        )
        unseen = (f"inside the {each.title}, as {why}" for each, why in self._graphs.items() if why)
        own = (e for e in self._by_kernel.values() if e.cause != OVERFLOW or not e.is_intended)
        return Report(
            not_seen=tuple(dict.fromkeys(unseen)),
            findings=(*own, *self.findings),
            judged=tuple(judged),
            not_judged=dict(self._not_judged),
        )


def _is_gradient_at_a_nan(call: Call) -> bool:
    """PyTorch's 'Autograd mechanics' note calls such a gradient arbitrary."""
    is_gradient = call.operation.accuracy is Accuracy.GRADIENT
    return is_gradient and any(math.isnan(range_of(each)[1]) for each in call.inputs())


def _is_whole(tensor: Any) -> bool:
    """An empty result counts, since `nonzero` may have found too little."""
    return is_dense(tensor) and not (is_inexact(tensor) or tensor.is_meta)


def _saturated(tensor: Any, judgement: Judgement) -> bool:
    """Whether a cast to fp8 gave its largest number for a much larger one, in place of a NaN."""
    mismatch = judgement.mismatch
    if judgement.verdict is not Verdict.OVERFLOW or not mismatch or tensor.element_size() > 1:
        return False
    return bool(abs(mismatch.expected) > 1.25 * abs(mismatch.actual))

"""Turn what a graph's eager runs show into findings."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import torch

from ...judge.verdicts import Judgement, NoReferenceError
from ..calls import Call
from ..evidence.wrong_kernels import MOST_BYTES, saved
from ..history import History
from ..observer import Context
from ..report import OVERFLOW, ROUNDING, UNDERFLOW, WRONG_KERNEL, Finding, Situation
from ..sites import BACKWARD, FORWARD, OPTIMISER
from ..tensors import Severity, kind_of_value, severity_of
from .comparison import is_compared_in_part
from .eager_audit import audit_eagerly
from .inputs import View
from .runs import Run


class GraphReference:
    """The `OwnReference` of a graph's call."""

    def __init__(self, run: Run) -> None:
        self._run = run

    def judge(self) -> Judgement:
        return self._run.judge()

    @property
    def in_part(self) -> bool:
        return is_compared_in_part(self._run.actual)

    @property
    def begins_with_gradients(self) -> bool:
        forward = self._run.forward
        nodes = forward.graph.module.graph.nodes
        first = next((each for each in nodes if each.op.startswith("call_")), None)
        if first is not None and first.target is torch._C._set_grad_enabled:
            return bool(first.args[0])
        return bool(forward.has_gradients)

    def keep(self, args: Any, history: History, *, sampled: bool) -> bool:
        return self._run.keep(args, history, sampled=sampled)

    def wrong_kernel(self, call: Call, judgement: Judgement, context: Context) -> Finding:
        run, mismatch = self._run, judgement.mismatch
        what = judgement.describe()
        tensor = run.actual[mismatch.output] if mismatch else None
        if mismatch:
            what = f"{run.names()[mismatch.output]} is wrong: {what}"
        repeats = run.is_wrong_again()
        finding = _finding_at(call, context, tensor).because(
            WRONG_KERNEL,
            f"Against the same code run eagerly, {what}",
            None if repeats is False else Situation.MISCOMPILED,
            repeats=repeats,
        )
        folder = context.saved_calls
        return self._with_saved_call(finding, judgement, folder) if folder else finding

    def _with_saved_call(self, finding: Finding, judgement: Judgement, folder: str) -> Finding:
        forward = self._run.forward
        blocks = forward.inputs.values()
        if sum(each.nbytes for each in blocks) > MOST_BYTES:
            return replace(finding, not_saved="its arguments were too large to save")
        views = forward.inputs.views
        contents = {
            "memory": [each.clone() for each in blocks],
            "args": [each._asdict() if isinstance(each, View) else each for each in views],
            "changed": forward.changed_with_gradient if forward.has_gradients else [],
            "has_gradients": forward.has_gradients,
            "autocast": forward.autocast,
            "options": forward.graph.options,
            "gradients": self._run.gradients,
            "random_state": forward.random_state,
            "mismatch": judgement.mismatch and vars(judgement.mismatch),
        }
        return saved(replace(finding, graph_source=forward.graph.source()), contents, folder)

    def hidden_loss(self, call: Call, context: Context) -> Finding | None:
        """Explain a finite result that is sound for its type, and yet far from float64's."""
        if not self._run.strays or call.largest_value == math.inf or call.scaled:
            return None
        graph = self._run.forward.graph
        if call.operation in graph.replayed:
            return None
        graph.replayed.add(call.operation)
        whole = _finding_at(call, context)
        for each in audit_eagerly(self._run, call.site, has_masks=True).findings:
            if each.cause in (OVERFLOW, UNDERFLOW, ROUNDING) and each.phase == _pass_of(call):
                return _inside(each, whole, graph.function)
        return None

    def not_finite(
        self, call: Call, output: int, context: Context, *, has_masks: bool
    ) -> Finding | None:
        name, extremes = self._run.forward.graph.function, call.ranges[output]
        whole = _finding_at(call, context, call.outputs[output])
        gives = f"The compiled `{name}` gives {kind_of_value(extremes)}"
        may_be_mask = severity_of(extremes) is Severity.NEGATIVE_INFINITY
        try:
            judgement = context.examiner.examine(call).judgement
            if judgement.mismatch or judgement.malformed:
                return self.wrong_kernel(call, judgement, context)
            report = audit_eagerly(self._run, call.site, has_masks=has_masks)
        except NoReferenceError as why:
            if may_be_mask and call.outputs[output].numel() > 1:
                return None
            reason = f"{gives}, and cannot be repeated: {why}"
            return whole.because(None, reason, Situation.UNSEEN_CODE)
        intended = [each for each in report.harmless if each.is_intended]
        origins = [each for each in (*report.findings, *intended) if each.status == "fail"]
        # A mask among the forward pass's results is no reason for a NaN in a gradient.
        origins.sort(key=lambda each: each.phase != _pass_of(call))
        if origins:
            return _inside(origins[0], whole, name)
        if severity_of(extremes) is not Severity.NAN and call.outputs[output].numel() > 1:
            return None
        reason = f"{gives}, and its eager run does not show where that begins"
        return whole.because(None, reason, Situation.UNSEEN_CODE)


def _finding_at(call: Call, context: Context, tensor: Any = None) -> Finding:
    """Autograd's name for a graph's gradient would mean nothing to the user."""
    return replace(context.finding_at(call.remembered, tensor), node=None)


def _pass_of(call: Call) -> str:
    return BACKWARD if call.site.phase == BACKWARD else FORWARD


def _inside(origin: Finding, whole: Finding, function: str) -> Finding:
    """Give a finding of the eager run its place in the program."""
    # The outermost module is known by its class, and is no part of a path.
    outer = whole.module if whole.module and not whole.module[0].isupper() else ""
    module = ".".join(filter(None, (outer, origin.module)))
    return replace(
        origin.adding(f"This is inside the compiled `{function}`, which the audit ran eagerly"),
        call=whole.call,
        step=whole.step,
        phase=OPTIMISER if whole.phase == OPTIMISER else origin.phase,
        module=module or whole.module,
        outcome=None,
    )

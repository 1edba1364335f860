"""Find an optimiser that divides by state which f16 has flushed, so that its steps are too large.

With the default epsilon that gives an infinity. With a larger one, every number stays finite,
as it does in a fused optimiser, which computes in f32 and only stores its state in f16.
"""

from __future__ import annotations

import contextlib
from typing import Any

import torch

from ...judge.plain import named_arguments
from ...judge.reference import tensors_in
from ...judge.verdicts import NoReferenceError
from ..calls import Call
from ..evidence.lossy_steps import first_lossy, sample_of
from ..evidence.replay import Replay, evaluate, exactly, rounded
from ..observer import Observer, number
from ..operations import Operation
from ..report import UNDERFLOW
from ..sites import OPTIMISER
from ..tensors import is_finite

# It is a finding if this share of the steps is at least this many times too large.
_SHARE, _TOO_LARGE = 0.25, 2
# The elements that are replayed lie within this many rows and columns.
_CORNER = 61
# Of each of a fused optimiser's tensors, about this many elements are read.
_READ = 1 << 12


class LostDivisors(Observer):
    def needs(self, operation: Operation, phase: str, types: frozenset[Any]) -> bool:
        return False

    def observe(self, call: Call) -> None:
        if call.sampled and call.site.phase == OPTIMISER and not self.findings:
            domain = call.operation.domain
            if domain and domain.argument and all(map(is_finite, call.ranges)):
                with contextlib.suppress(NoReferenceError):
                    self._check(call, domain.argument)
            elif call.operation.squared_gradients and all(map(is_finite, call.ranges)):
                self._check_fused(call, call.operation.squared_gradients)

    def _check_fused(self, call: Call, argument: str) -> None:
        """A sum of squares that is zero, right after a gradient was added to it, was flushed."""
        given = named_arguments(call.operation.function, call.args, call.kwargs)
        states = getattr(given, argument)
        if states[0].dtype != torch.float16 or (given.found_inf is not None and given.found_inf):
            return
        # Beside a gradient that is smaller than epsilon, the state hardly changes the divisor.
        flushed = [
            (_spread_over(state) == 0) & (_spread_over(gradient).abs() > _TOO_LARGE * given.eps)
            for state, gradient in zip(states, given.grads)
        ]
        share = float(torch.cat(flushed).float().mean())
        if share >= _SHARE:
            reason = (
                f"f16 flushes {share:.0%} of the squared gradients in its state to zero. Later "
                "steps then divide by too little, and are too large"
            )
            first = next(state for state, lost in zip(states, flushed) if lost.any())
            weight = self.context.names.of_updated_weight(call.site, [first])
            finding = self.context.finding_at(call.remembered, first)
            self.add_finding(finding.because(UNDERFLOW, reason, weight=weight))

    def _check(self, call: Call, position: int) -> None:
        divisor = call.remembered.args[position]
        divisor = divisor[0] if isinstance(divisor, list) else divisor
        if getattr(divisor, "dtype", None) != torch.float16:
            return
        corner = torch.ones([min(size, _CORNER) for size in divisor.shape[-2:]]).nonzero()
        elements = torch.constant_pad_nd(sample_of(corner), [len(divisor.shape[:-2]), 0])
        value = Replay(self.context.history, call).of(divisor, elements)
        exact = evaluate(value, exactly).abs()

        def is_too_small(elements: torch.Tensor) -> bool:
            return bool((elements.abs() * _TOO_LARGE < exact).double().mean() >= _SHARE)

        lossy = first_lossy(value, is_too_small)
        if not lossy or lossy.cause != UNDERFLOW:
            return
        factor = float((exact / evaluate(value, rounded).abs()).nan_to_num().max())
        reason = (
            f"f16 flushes {number(lossy.exact)} to zero. `{call.operation.title}` then divides by "
            f"too little, and takes steps that are up to {factor:.0f} times too large"
        )
        finding = self.context.finding_at(lossy.past_call, lossy.result)
        updated = [*tensors_in(call.arguments_for(call.outputs[0]))]
        weight = self.context.names.of_updated_weight(call.site, updated)
        self.add_finding(finding.because(UNDERFLOW, reason, weight=weight))


def _spread_over(tensor: Any) -> Any:
    """An odd step does not keep to one column."""
    return tensor.flatten()[:: tensor.numel() // _READ | 1].float()

"""Find an optimiser that divides by state which f16 has flushed, so that its steps are too large.

With the default epsilon that gives an infinity. With a larger one, every number stays finite.
"""

from __future__ import annotations

import contextlib

import torch

from ...judge.reference import tensors_in
from ...judge.verdicts import NoReferenceError
from ..calls import Call
from ..evidence.lossy_steps import first_lossy, sample_of
from ..evidence.replay import Replay, evaluate, exactly, rounded
from ..observer import Observer, number
from ..report import UNDERFLOW
from ..sites import OPTIMISER
from ..tensors import is_finite

# It is a finding if this share of the steps is at least this many times too large.
_SHARE, _TOO_LARGE = 0.25, 2
# The elements that are replayed lie within this many rows and columns.
_CORNER = 61


class LostDivisors(Observer):
    def observe(self, call: Call) -> None:
        if call.sampled and call.site.phase == OPTIMISER and not self.findings:
            domain = call.operation.domain
            if domain and domain.argument and all(map(is_finite, call.ranges)):
                with contextlib.suppress(NoReferenceError):
                    self._check(call, domain.argument)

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

"""Find a batch norm whose running variance overflows f16, though all its results are finite."""

from __future__ import annotations

import math
from typing import Any

import torch

from ..calls import Call
from ..observer import Observer
from ..operations import Operation
from ..report import OVERFLOW
from ..tensors import floats_in, is_finite, range_of

_REASON = "Its running variance is beyond f16's limit of 65,504, so evaluation will give constants"


class RunningStatistics(Observer):
    def needs(self, operation: Operation, phase: str, types: frozenset[Any]) -> bool:
        return torch.float16 in types and _updates_statistics(operation)

    def observe(self, call: Call) -> None:
        operation = call.operation
        if not _updates_statistics(operation) or self.findings:
            return
        for tensor in floats_in(call.args[at] for at in operation.changes):
            overflowed = tensor.dtype == torch.float16 and range_of(tensor)[1] == math.inf
            if overflowed and all(map(is_finite, call.ranges)):
                finding = self.context.finding_at(call.remembered, tensor)
                self.add_finding(finding.because(OVERFLOW, _REASON))


def _updates_statistics(operation: Operation) -> bool:
    return bool(operation.changes) and not operation.written

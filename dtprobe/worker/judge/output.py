"""One tensor of a result, beside its reference."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from .reference import Reference, to_array
from .verdicts import Judgement, Mismatch, Verdict


class Output:
    def __init__(self, reference: Reference, position: int, tensor: Any) -> None:
        self.reference, self.position = reference, position
        self.is_complex = tensor.is_complex()
        self.tensor = torch.view_as_real(tensor.resolve_conj()) if self.is_complex else tensor
        self.exact = reference.outputs[position]
        self.actual = to_array(self.tensor)
        if self.tensor.is_floating_point():
            self.exact = self.exact.astype(float, copy=False)

    def judgement(self, verdict: Verdict, where: Any, allowed: Any = 0.0) -> Judgement:
        """Point at the element of `where` that is furthest beyond what is allowed."""
        allowed = np.broadcast_to(allowed, self.exact.shape)
        distance = np.abs(self.actual.astype(float) - self.exact)
        excess = distance / np.where(allowed > 0, allowed, 1)
        worst = np.argmax(np.where(where, np.where(np.isnan(excess), np.inf, excess), -1))
        index = tuple(map(int, np.unravel_index(worst, self.exact.shape)))
        most = float(allowed[index])
        if self.is_complex:
            index, where = index[:-1], where.any(-1)
        mismatch = Mismatch(
            output=self.position,
            index=index,
            expected=self._number(self.exact[index]),
            actual=self._number(self.actual[index]),
            allowed=most,
            count=int(np.count_nonzero(where)),
            total=where.size,
        )
        return Judgement(verdict, mismatch=mismatch)

    def _number(self, value: Any) -> Any:
        return complex(*value) if self.is_complex else value.item()

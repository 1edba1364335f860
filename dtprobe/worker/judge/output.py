"""One tensor of a result, beside its reference."""

from __future__ import annotations

from typing import Any

import numpy as np

from .reference import Reference, to_array
from .verdicts import Judgement, Mismatch, Verdict


class Output:
    def __init__(self, reference: Reference, position: int, tensor: Any) -> None:
        self.reference, self.position, self.tensor = reference, position, tensor
        self.exact = reference.outputs[position]
        self.actual = to_array(tensor)

    def judgement(self, verdict: Verdict, where: Any, allowed: Any = 0.0) -> Judgement:
        """Point at the element of `where` that is furthest beyond what is allowed."""
        allowed = np.broadcast_to(allowed, self.exact.shape)
        distance = np.abs(self.actual.astype(float) - self.exact)
        excess = distance / np.where(allowed > 0, allowed, 1)
        worst = np.argmax(np.where(where, np.where(np.isnan(excess), np.inf, excess), -1))
        index = tuple(map(int, np.unravel_index(worst, self.exact.shape)))
        mismatch = Mismatch(
            output=self.position,
            index=index,
            expected=float(self.exact[index]),
            actual=float(self.actual[index]),
            allowed=float(allowed[index]),
            count=int(np.count_nonzero(where)),
            total=self.exact.size,
        )
        return Judgement(verdict, mismatch=mismatch)

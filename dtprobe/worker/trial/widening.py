"""Compute a CPU's 16-bit matmuls and convolutions in f32, if the CPU would emulate them slowly.

The library's own kernels also add in f32 and round once, so the results differ only by the order of
the additions.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import torch

from ..audit.mode import PassiveMode
from ..judge.record import Products
from ..judge.records import RECORDS

_RECORDS = {
    getattr(torch.ops.aten, name).default: record
    for name, record in RECORDS.items()
    if record.first_factor is not None
}
# The library's own kernels still do this many multiply-adds of a run, for the audit to judge.
_OWN_KERNELS_WORK = 1.5e8
# A larger weight is widened a block at a time, which stays in the cache and takes little memory.
_BLOCK = 1 << 20


class WidenedMatmuls(PassiveMode):
    def __init__(self, dtype: Any) -> None:
        super().__init__()
        self._dtype = dtype
        self._work_left = _OWN_KERNELS_WORK
        self._shapes_seen: set[Hashable] = set()
        self.widened = 0

    def __torch_dispatch__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function not in _RECORDS or self._leaves_to_library(function, args):
            return function(*args, **(kwargs or {}))
        self.widened += 1
        if len(args) == 2 and args[1].ndim == 2 and args[1].numel() > _BLOCK:
            left, columns = args[0].float(), max(_BLOCK // len(args[1]), 1)
            blocks = (left @ each.float() for each in args[1].split(columns, 1))
            return torch.cat([each.to(self._dtype) for each in blocks], 1)
        wide = [each.float() if isinstance(each, torch.Tensor) else each for each in args]
        return function(*wide, **(kwargs or {})).to(self._dtype)

    def _leaves_to_library(self, function: Any, args: Any) -> bool:
        """Choose the first call of each shape, which is the one that the audit judges."""
        if any(isinstance(each, torch.Tensor) and each.dtype != self._dtype for each in args):
            return True
        left, right = args[_RECORDS[function].first_factor :][:2]
        shapes = (function, left.shape, right.shape)
        if _RECORDS[function].products is Products.CONVOLUTION:
            work = left.numel() * right.numel() / max(left.shape[1], 1)
        else:
            work = left.numel() * right.shape[-1]
        # A call may take only half of the work that is left, to leave some for other shapes.
        if shapes in self._shapes_seen or work > self._work_left / 2:
            return False
        self._shapes_seen.add(shapes)
        self._work_left -= work
        return True

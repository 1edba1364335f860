"""Judge a result that is too large to copy.

The inputs of a large case repeat one small block, so every repeat of the result must be that
block's result.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from ...shared import memory
from ..judge.verdicts import Judgement, Verdict
from .cases import Case

# The repeats are compared in pieces, so that the comparison itself has no fault of size.
_PIECE = 2**26
_RESERVE = 2**31


def free_bytes(library: Any) -> int | None:
    """Return the least that is free, on the device or on the host. None if that is not known."""
    known = [each for each in (_free_on(library), memory.free_on_host(0)) if each is not None]
    return min(known, default=None)


def _free_on(library: Any) -> int | None:
    return (
        memory.free_on_host(0) if library.device.type == "cpu" else memory.free_on_device(library)
    )


def require_memory(library: Any, case: Case, *, result: int, element_size: int) -> None:
    """Skip the case unless it fits. `result` is the number of elements that one block gives."""
    blocks = [math.prod(each.shape) for each in case.inputs if case.is_repeated(each)]
    # A GPU that runs out of memory raises an error, but the host would kill a process.
    workspace = 0 if library.device.type == "cuda" else case.workspace * case.block
    elements = (sum(blocks) + result + workspace) * case.repeats
    needed = elements * element_size + _RESERVE
    free = _free_on(library)
    if free is None:
        raise NotImplementedError("it is not known how much memory is free")
    if needed > free:
        raise NotImplementedError(
            f"it needs {needed / 1e9:.0f} GB, and {free / 1e9:.0f} GB is free"
        )


def judge_repeats(result: Any, repeats: int, judge: Callable[[Any], Judgement]) -> Judgement:
    """Judge the first repeat, and in each piece the repeat that differs most from it."""
    if not result.dim():
        return judge(result)
    blocks = result.view(repeats, -1, *result.shape[1:])
    first, step = blocks[0], max(_PIECE // blocks[0].numel(), 1)
    worst = judge(first)
    for start in range(0, repeats, step):
        piece = blocks[start : start + step]
        if worst.verdict is Verdict.WRONG:
            break
        if torch.equal(piece, first.expand_as(piece)):
            continue
        distances = torch.where(piece == first, first.new_zeros(()), piece - first).abs()
        distances = distances.float().nan_to_num(math.inf).flatten(1).amax(1).cpu().numpy()
        # Of the repeats that are about as far off, the earliest shows where the fault begins.
        for at in ((distances >= distances.max() / 4).argmax(), distances.argmax()):
            judgement = _placed(judge(piece[at]), (start + int(at)) * len(first))
            worst = max(worst, judgement, key=lambda each: each.verdict.severity)
    return worst


def _placed(judgement: Judgement, first_row: int) -> Judgement:
    """Turn an index into one repeat into an index into the whole result."""
    if not judgement.mismatch:
        return judgement
    row, *rest = judgement.mismatch.index
    return replace(
        judgement, mismatch=replace(judgement.mismatch, index=(first_row + row, *rest), total=1)
    )

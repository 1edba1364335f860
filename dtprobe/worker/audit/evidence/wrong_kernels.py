"""Describe a wrong kernel, and save its call so that a script can repeat it."""

from __future__ import annotations

import contextlib
import os
from dataclasses import replace
from typing import Any

import torch

from ...judge.parts import Focus
from ...judge.reference import map_tensors, tensors_in
from ..calls import Call
from ..examination import Examination
from ..interruptions import reraise_interruption
from ..observer import Context
from ..report import WRONG_KERNEL, Finding

MOST_BYTES = 1 << 30
# A kernel may take another path for an unaligned tensor, so its offset is kept modulo this.
ALIGNMENT = 256


def wrong_kernel(examination: Examination, context: Context, focus: Focus | None = None) -> Finding:
    call, judgement = examination.call, examination.judgement
    if call.reference:
        return call.reference.wrong_kernel(call, judgement, context)
    finding = context.finding_at(call.remembered)
    is_whole = not call.outputs or (judgement.mismatch and type(judgement.mismatch.actual) is int)
    reference = "the reference" if is_whole else "float64"
    finding = finding.because(WRONG_KERNEL, f"Against {reference}, {judgement.describe()}")
    finding = replace(finding, repeats=context.examiner.is_wrong_again(call, focus))
    if not context.saved_calls:
        return finding
    size = sum(_without_repeats(each).nbytes for each in tensors_in((call.args, call.kwargs)))
    if call.target_lost or size > MOST_BYTES:
        return replace(finding, not_saved="its arguments were too large to save")
    if not judgement.mismatch:
        return replace(finding, not_saved="its result has the wrong shape")
    return saved(finding, {**_describe(call), **vars(judgement.mismatch)}, context.saved_calls)


def saved(finding: Finding, contents: dict[str, Any], folder: str) -> Finding:
    path = os.path.join(folder, f"{os.getpid()}-{finding.call}.pt")
    try:
        # Given a path, torch would report a full disk as a failed assertion of its own.
        with open(path, "wb") as file:
            torch.save(contents, file)
    except (OSError, RuntimeError, MemoryError) as failure:
        with contextlib.suppress(OSError):
            os.remove(path)
        reraise_interruption(failure)
        cause = getattr(failure.__context__ or failure, "strerror", None) or str(failure)
        return replace(finding, not_saved=f"its arguments could not be saved: {cause}")
    return replace(finding, saved_call=path)


def _describe(call: Call) -> dict[str, Any]:
    operation, copies = call.operation, dict(call.overwritten.copies)
    if operation.gathers and not operation.written:
        copies[id(call.args[0])] = _only_picked(call)

    def packed(value: Any) -> Any:
        """`torch.save` would write all the memory that a view shares, such as a whole data set."""
        values = _without_repeats(value, copies.get(id(value)))
        return {
            "values": values.detach().to("cpu", copy=True, memory_format=torch.contiguous_format),
            "shape": tuple(value.shape),
            "stride": value.stride(),
            "offset": value.storage_offset() % ALIGNMENT,
            "device": str(value.device),
        }

    return {
        "operation": str(operation.function),
        "args": map_tensors(packed, call.args),
        "kwargs": map_tensors(packed, call.kwargs),
        "written": [] if operation.returns_tensors else [at for at, _ in operation.written],
    }


def _only_picked(call: Call) -> Any:
    """Return the tensor that a call picks from, with zeros for the elements that it leaves."""
    source, *others = map_tensors(lambda each: each.detach().cpu(), call.args)
    positions = torch.arange(source.numel()).view(source.shape)
    with torch._C._DisableTorchDispatch():
        picked = call.operation.function(positions, *others, **call.kwargs).flatten()
    kept = torch.zeros(source.numel(), dtype=torch.bool).index_fill_(0, picked, True)
    return source.masked_fill(~kept.view(source.shape), 0)


def _without_repeats(tensor: Any, values: Any = None) -> Any:
    """Undo `expand`. `values` stands in for the tensor's own, if those were overwritten."""
    index = tuple(slice(None if step else 1) for step in tensor.stride())
    return (tensor if values is None else values)[index]

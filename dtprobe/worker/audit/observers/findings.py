"""Start a finding from a call, and give the words for its values."""

from __future__ import annotations

from typing import Any

import torch

from ..report import Finding
from ..sites import Names
from ..steps import Step

_FORMATS = {"float64": "f64", "float32": "f32", "float16": "f16", "bfloat16": "bf16"}
_SHOWN_INPUTS = 5


def finding_at(step: Step, names: Names, tensor: Any = None) -> Finding:
    """Start a finding with the call's place. `tensor` is the output that it is about."""
    site, inputs = step.site, step.operands[:_SHOWN_INPUTS]
    subject = (*step.results, *step.operands)[0] if tensor is None else tensor
    return Finding(
        call=step.number,
        operation=step.operation.title,
        device=device_name(subject.device),
        format=format_name(subject.dtype),
        inputs=tuple(f"{format_name(each.dtype)}{list(each.shape)}" for each in inputs),
        phase=site.phase,
        node=site.node.rpartition("::")[2] if site.node and not site.recomputed else None,
        module=names.of_module(site),
        file=site.file or site.library_file,
        line=site.line or site.library_line,
        library_file=site.library_file if site.file else None,
        library_line=site.library_line if site.file else None,
    )


def format_name(dtype: Any) -> str:
    name = str(dtype).replace("torch.", "").replace("float8_", "")
    return _FORMATS.get(name, name)


def device_name(device: Any) -> str:
    """Return dtprobe's name for a device, with the index that the program sees."""
    if device.type == "cpu":
        return "cpu"
    kind = "hip" if device.type == "cuda" and torch.version.hip else device.type
    return f"{kind.replace('mps', 'metal')}:{device.index or 0}"


def number(value: float, digits: int = 4) -> str:
    if value != value:
        return "NaN"
    return f"{value:,.0f}" if 10 ** (digits - 1) <= abs(value) < 1e9 else f"{value:.{digits}g}"

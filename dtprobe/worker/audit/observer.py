"""What an observer of the program's calls implements, and what it may use to make a finding."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from .calls import Call, PendingCall
from .examination import Examiner
from .growth import Growth
from .history import History, PastCall
from .operations import Operation
from .report import Finding, Report
from .sites import Names, Site

_FORMATS = {"float64": "f64", "float32": "f32", "float16": "f16", "bfloat16": "bf16"}
_SHOWN_INPUTS = 5


@dataclass(frozen=True)
class Context:
    history: History
    growth: Growth
    examiner: Examiner
    names: Names
    # The folder in which to save the arguments of wrong kernels.
    saved_calls: str | None
    # What the audit could not see so far, in words.
    not_seen: dict[str, None]
    # False if the program may have computed with torch before the audit began.
    from_start: bool
    # Call this when the last report is out of date, so that the new one survives a crash.
    notify: Callable[[], None]
    # Call this when the observer's `needs` has a new answer.
    ask_again: Callable[[], None]
    # Call this to get `escaped`, which costs a little from then on.
    watch_escapes: Callable[[], None]
    # Returns a name such as "rank 3", or nothing for the first process.
    process_name: Callable[[], str]

    def finding_at(self, past_call: PastCall, tensor: Any = None) -> Finding:
        """Start a finding with the call's place. `tensor` is the output that it is about."""
        site, inputs = past_call.site, past_call.operands[:_SHOWN_INPUTS]
        subject = (*past_call.results, *past_call.operands)[0] if tensor is None else tensor
        return Finding(
            call=past_call.number,
            step=site.step,
            time=time.time(),
            operation=past_call.operation.title,
            device=device_name(subject.device),
            format=format_name(subject.dtype),
            inputs=tuple(f"{format_name(each.dtype)}{list(each.shape)}" for each in inputs),
            phase=site.phase,
            node=site.node.rpartition("::")[2] if site.node and not site.recomputed else None,
            module=self.names.of_module(site),
            file=site.file or site.library_file,
            line=site.line or site.library_line,
            library_file=site.library_file if site.file else None,
            library_line=site.library_line if site.file else None,
        )


class Observer:
    """It gets the calls that it needs, in the program's order, and knows of no other observer."""

    findings: tuple[Finding, ...] = ()
    # Whether it also gets the sampled calls that a compiled graph makes, such as its matmuls.
    looks_inside_graphs = False

    def __init__(self, context: Context) -> None:
        self.context = context

    def observe(self, call: Call) -> None:
        raise NotImplementedError

    def needs(self, operation: Operation, phase: str, types: frozenset[Any]) -> bool:
        """Whether it needs such a call even if that has a finite result and is not sampled.

        `types` are those of the call's tensors. Each no saves time, and each answer is remembered.
        """
        return True

    def intercept(self, call: PendingCall) -> Callable[[PendingCall], None] | None:
        """Look at a call of `arithmetic` before it runs, and return what to do once it has run.

        Unlike `observe`, neither comes late on a GPU, so neither may wait for the device.
        """
        return None

    def escaped(self, tensor: Any, site: Site) -> None:
        """The program has printed or saved this tensor, or handed it to numpy or to C code."""

    def ended(self) -> None:
        """The audit is over, and no more calls will come."""

    def add_finding(self, finding: Finding) -> None:
        """It is dropped if the program has marked its line as intended."""
        if not finding.is_intended:
            self.findings += (finding,)
            self.context.notify()

    def report(self) -> Report:
        return Report(findings=self.findings)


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

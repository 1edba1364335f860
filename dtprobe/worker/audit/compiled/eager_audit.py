"""Find where a NaN or an infinity began inside a compiled graph, by auditing its eager run."""

from __future__ import annotations

import functools
import math
import types
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import fx, nn

from ..auditor import Auditor
from ..mode import AuditMode
from ..report import Finding, Report
from ..settings import Settings
from ..sites import Site
from ..tensors import REAL_TYPES
from .arithmetic import AsWritten
from .graph import Place
from .memory import MemoryBudget
from .runs import Run, repeated


def audit_eagerly(run: Run, site: Site, *, has_masks: bool) -> Report:
    """Return what an audit of the eager run finds. Raise NoReferenceError if there is none."""
    forward = run.forward
    base = AsWritten(forward.draws, MemoryBudget(forward.device))
    interpreter = _AtItsPlaces(forward.graph.module)

    def convert(values: Any) -> Any:
        with torch._C._DisableTorchDispatch():
            values = base.convert(values)
            if not has_masks or values.dtype not in REAL_TYPES or not values.isneginf().any():
                return values
            masked = values.isneginf()
            values.masked_fill_(masked, 0)
        # To the audit, an infinity is a mask if it sees the program write it.
        return values.masked_fill_(masked, -math.inf)

    def audit() -> Report:
        auditor = Auditor(Settings(from_start=False))
        try:
            with base.on(), AuditMode(auditor).on_this_thread():
                # The graph may hold only a library's lines.
                work = functools.partial(run.results, interpreter.run, convert)
                _caller_at(site.file or __file__, site.line or 1)(work)
        finally:
            report = auditor.finish()
        return report

    report = repeated(audit)
    return replace(report, findings=tuple(map(_without_shell, report.findings)))


class _Shell(nn.Module):  # type: ignore[misc]
    """Stands for one of the program's modules on the stack, and runs no hooks."""

    def _call_impl(self, work: Callable[[], Any]) -> Any:
        return work()


def _without_shell(finding: Finding) -> Finding:
    return replace(finding, module=None) if finding.module == _Shell.__name__ else finding


class _AtItsPlaces(fx.Interpreter):  # type: ignore[misc]
    """The audit reads a call's place from the stack, so this gives each node the stack it had."""

    def __init__(self, module: Any) -> None:
        super().__init__(module)
        self.extra_traceback = False
        self._model = _Shell()

    def run_node(self, node: Any) -> Any:
        place: Place = node.meta["place"]
        work: Callable[[], Any] = functools.partial(super().run_node, node)
        for file, line in reversed(place.frames):
            work = functools.partial(_caller_at(file, line), work)
        if not place.module:
            return work()
        return self._model._modules.setdefault(place.module, _Shell())(work)


def _caller_at(file: str, line: int) -> Callable[[Callable[[], Any]], Any]:
    code = (lambda work: work()).__code__
    return types.FunctionType(code.replace(co_filename=file, co_firstlineno=line), {})

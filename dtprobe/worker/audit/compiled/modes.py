"""Find the audit's dispatch mode, and change it while code runs that is watched as one call."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack

from ..auditor import Auditor
from ..mode import AuditMode
from ..operations import Operation
from .runs import Forward

_FAKE = torch._C._TorchDispatchModeKey.FAKE


class _InsideGraph(Auditor):
    """Stands for the auditor while a graph runs, which calls torch for matmuls and the like."""

    def __init__(self, auditor: Auditor, forward: Forward | None) -> None:
        self._auditor, self._forward, self._site = auditor, forward, auditor.current_site()

    @property
    def calls(self) -> int:
        return self._auditor.calls

    def run(self, operation: Operation, args: Any, kwargs: dict[str, Any]) -> Any:
        result = self._auditor.run_inside_graph(operation, args, kwargs, self._site)
        if operation.random and (forward := self._forward):
            with self._auditor.guarded(operation.title):
                forward.draws.add(operation.function, result, keeps_results=forward.is_sampled)
        return result

    def exchange(self, operation: Operation, args: Any, kwargs: dict[str, Any]) -> Any:
        return operation.function._op(*args, **kwargs)

    def allocated(self, tensor: Any) -> None:
        """Only the graph's results are followed."""

    def not_seen(self, what: str) -> None:
        """The graph is judged whole, or else named as unseen."""


def watching_auditor() -> Auditor | None:
    """Return the auditor of this thread, unless a graph is running or is being traced."""
    if torch._C._get_dispatch_mode(_FAKE) is None:
        for mode in _get_current_dispatch_mode_stack():
            auditor = mode.auditor if isinstance(mode, AuditMode) else None
            if auditor and not isinstance(auditor, _InsideGraph):
                return auditor
    return None


def inside_graph(auditor: Auditor, forward: Forward | None = None) -> Any:
    """`forward` gets the random numbers that are drawn."""
    inner = AuditMode(_InsideGraph(auditor, forward))
    return _with_modes(lambda mode: inner if getattr(mode, "auditor", None) is auditor else mode)


def without_audits() -> Any:
    return _with_modes(lambda mode: None if isinstance(mode, AuditMode) else mode)


@contextlib.contextmanager
def _with_modes(change: Callable[[Any], Any]) -> Iterator[None]:
    modes = _get_current_dispatch_mode_stack()
    _set_modes([*map(change, modes)])
    try:
        yield
    finally:
        _set_modes(modes)


def _set_modes(modes: Sequence[Any]) -> None:
    while torch._C._len_torch_dispatch_stack():
        torch._C._pop_torch_dispatch_stack(None)
    for mode in filter(None, modes):
        torch._C._push_on_torch_dispatch_stack(mode)

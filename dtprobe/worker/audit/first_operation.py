"""In a child process, wait for the first operation that computes."""

from __future__ import annotations

import contextlib
import functools
import multiprocessing
from collections.abc import Callable
from typing import Any

import torch
from torch.utils.data._utils.worker import WorkerInfo

from ..judge.reference import tensors_in
from . import threads
from .hooks import wrapped
from .mode import AuditMode
from .operations import Operation, Role, describe

_describe = functools.lru_cache(maxsize=None)(describe)
_wrappers = contextlib.ExitStack()


def wait_for_first_operation(note: Callable[[], None]) -> None:
    mode = _FirstOperation(note)

    def become_worker(initialise: Callable[..., None], *args: Any, **kwargs: Any) -> None:
        """The program's audit checks what a DataLoader's worker makes, when it arrives."""
        threads.stop(mode)
        initialise(*args, **kwargs)

    if not torch.utils.data.get_worker_info():
        threads.watch(mode)
        _wrappers.enter_context(wrapped(WorkerInfo, "__init__", become_worker))


class _FirstOperation(AuditMode):
    def __init__(self, note: Callable[[], None]) -> None:
        super().__init__(None)  # type: ignore[arg-type]
        self._note: Callable[[], None] | None = note

    def __torch_dispatch__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        self.show(_describe(function), args, kwargs or {})
        return super().__torch_dispatch__(function, types, args, kwargs)

    def show(self, operation: Operation, args: Any, kwargs: dict[str, Any]) -> None:
        note = self._note
        with torch._C.DisableTorchFunction():
            if note and not _repeats_parent() and _computes(operation, args, kwargs):
                self._note = None
                note()


def _repeats_parent() -> bool:
    """A spawned process first imports the main module again, as its parent did under the audit."""
    return getattr(multiprocessing.current_process(), "_inheriting", False)


def _computes(operation: Operation, args: Any, kwargs: dict[str, Any]) -> bool:
    """Making, copying or reading a tensor does not count, and nor does work on integers."""
    floats = [each for each in tensors_in((args, kwargs)) if _holds_floats(each)]
    if not floats or operation.role in (Role.IGNORED, Role.ALLOCATES):
        return False
    if operation.casts:
        return kwargs.get("dtype") not in (None, floats[0].dtype)
    reads = not operation.unread_first and operation.copied_argument is None
    return reads and not operation.moves


def _holds_floats(tensor: Any) -> bool:
    if type(tensor).__name__ == "FakeTensor":
        return False
    return (tensor.dtype.is_floating_point or tensor.dtype.is_complex) and not tensor.is_meta

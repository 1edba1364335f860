"""Intercept every operation of a program, below autograd and autocast."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from .auditor import Auditor
from .operations import Operation, Role, describe

# Before this release, a tensor's storage was a new Python object each time and could not be marked.
if torch.__version__ < "2.2":
    raise ImportError(f"an audit needs torch 2.2 or later, and this is {torch.__version__}")

_PLAIN_TYPES = frozenset((torch.Tensor, torch.nn.Parameter))
_KEEPS_COMPILED_CODE: bool = torch.__version__ >= "2.10"
_FRAMES = torch._C._dynamo.eval_frame
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd


class _Operations(dict):  # type: ignore[type-arg]
    def __missing__(self, function: Any) -> Operation:
        self[function] = operation = describe(function)
        return operation


_OPERATIONS = _Operations()


class PassiveMode(TorchDispatchMode):  # type: ignore[misc]
    """A dispatch mode under which `torch.compile` and `torch.cond` work as they do without it."""

    supports_higher_order_operators = True

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if not cls._should_skip_dynamo():
            # Dynamo is to compile neither the handler nor anything that it calls.
            skip = _FRAMES._FrameAction.SKIP
            handler = inspect.unwrap(cls.__torch_dispatch__).__code__
            _FRAMES.set_code_exec_strategy(handler, _FRAMES._FrameExecStrategy(skip, skip))

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """torch's own way to hide a mode from Dynamo imports all of it, and slows every call."""
        return not hasattr(_FRAMES, "set_code_exec_strategy")

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Otherwise `torch.compile` falls back to eager mode, which changes the results a little.

        torch 2.9 has this switch too, but then compiles again for every call.
        """
        return _KEEPS_COMPILED_CODE


class AuditMode(PassiveMode):
    def __init__(self, auditor: Auditor) -> None:
        super().__init__()
        # None in a forked child, and in a thread that has outlived the audit.
        self.auditor: Auditor | None = auditor

    def __torch_dispatch__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        operation, auditor, kwargs = _OPERATIONS[function], self.auditor, kwargs or {}
        role = operation.role
        if role is Role.IGNORED or auditor is None:
            return function(*args, **kwargs)
        if types and not _PLAIN_TYPES.issuperset(types):
            auditor.not_seen(f"the operations on a {types[0].__name__}")
        elif _is_capturing():
            auditor.not_seen("the operations in CUDA graphs")
        elif role is Role.COMPUTES:
            return auditor.run(operation, args, kwargs)
        elif role is Role.COMPOSITE:
            # This is the C++ definition. `decompose` prefers one in Python, which rounds otherwise.
            with self.on_this_thread():
                return function._op_dk(_COMPOSITE, *args, **kwargs)
        elif role is Role.OPAQUE:
            auditor.not_seen(f"what `{operation.title}` computes")
        else:
            result = function(*args, **kwargs)
            auditor.allocated(result)
            return result
        return function(*args, **kwargs)

    @contextlib.contextmanager
    def on_this_thread(self) -> Iterator[None]:
        """Enter the mode without touching the flags that `with` keeps for the whole process."""
        torch._C._push_on_torch_dispatch_stack(self)
        try:
            yield
        finally:
            torch._C._pop_torch_dispatch_stack(None)


def _is_capturing() -> bool:
    """While a CUDA graph is recorded, nothing runs and nothing may wait for the device."""
    return bool(torch.cuda._initialized and torch._C._cuda_isCurrentStreamCapturing())

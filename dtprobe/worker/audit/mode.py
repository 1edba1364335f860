"""Intercept every operation of a program, below autograd and autocast."""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
from torch.autograd import profiler
from torch.utils._python_dispatch import TorchDispatchMode

from ..judge.reference import tensors_in
from . import dynamo
from .auditor import Auditor
from .compiled.captures import CAPTURE
from .dispatch_keys import (
    allow_lazy_tensors,
    callers_keys,
    counts_versions_inside,
    has_kernel,
    is_caller_under_autocast,
)
from .operations import Operation, Role, describe
from .stepping_aside import AUTOCAST_INSIDE, KERNELS, Substitute

_PLAIN_TYPES = frozenset((torch.Tensor, torch.nn.Parameter))
_KEY = torch._C.DispatchKey
_COMPOSITE = _KEY.CompositeImplicitAutograd
_COMPOSITE_FOR_NESTED = _KEY.CompositeImplicitAutogradNestedTensor
_SPECIAL_BACKENDS = [
    key
    for name, key in _KEY.__members__.items()
    if re.fullmatch("(Nested|Sparse|Quantized).*(CPU|CUDA|MPS|XPU)", name)
]
_FAKE, _get_mode = torch._C._TorchDispatchModeKey.FAKE, torch._C._get_dispatch_mode
_without_torch_function = torch._C.DisableTorchFunction
# Every call needs these, and looking up a member of an enum is slow.
_IGNORED, _COMPUTES = Role.IGNORED, Role.COMPUTES
# By the operator's `id`, since its own hash runs Python code. The operation keeps it alive.
_OPERATIONS: dict[int, Operation] = {}


def _new_operation(function: Any) -> Operation:
    operation = describe(function)
    if operation.role in (Role.COMPUTES, Role.COLLECTIVE) and counts_versions_inside(function):
        operation = _with_callers_keys(function, None)
    return _OPERATIONS.setdefault(id(function), operation)


class PassiveMode(TorchDispatchMode):  # type: ignore[misc]
    """A dispatch mode under which `torch.compile` and `torch.cond` work as they do without it."""

    supports_higher_order_operators = True

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if not cls._should_skip_dynamo():
            dynamo.hide(cls.__torch_dispatch__)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """torch's own way to hide a mode from Dynamo imports all of it, and slows every call."""
        return not dynamo.CAN_HIDE

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Otherwise `torch.compile` falls back to eager mode, which changes the results."""
        return dynamo.KEEPS_COMPILED_CODE

    @contextlib.contextmanager
    def on(self) -> Iterator[None]:
        """Put the mode on, or on again: torch takes it off while it handles a call.

        `with self` would set flags that torch keeps for the whole process.
        """
        torch._C._push_on_torch_dispatch_stack(self)
        try:
            yield
        finally:
            torch._C._pop_torch_dispatch_stack(None)


class AuditMode(PassiveMode):
    def __init__(self, auditor: Auditor | None) -> None:
        super().__init__()
        # None in a forked child, and in a thread that has outlived the audit.
        self.auditor: Auditor | None = auditor

    def __enter__(self) -> Any:
        KERNELS.acquire()
        return super().__enter__()

    def __exit__(self, *exception: object) -> None:
        super().__exit__(*exception)
        KERNELS.release()

    @contextlib.contextmanager
    def on_this_thread(self) -> Iterator[None]:
        """Like `on`, for a thread that does not have the audit's kernels in place yet."""
        KERNELS.acquire()
        try:
            with self.on():
                yield
        finally:
            KERNELS.release()

    def __torch_dispatch__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        """Most calls are views or aten's kernels on plain tensors, so those come first."""
        operation = _OPERATIONS.get(id(function)) or _new_operation(function)
        role, auditor, kwargs = operation.role, self.auditor, kwargs or {}
        if role is _IGNORED and not types:
            with _without_torch_function():
                return function._op(*args, **kwargs)
        if _get_mode(_FAKE) is not None:  # nothing is computed, as under `torch.export`
            return function(*args, **kwargs)
        is_plain = role is _COMPUTES and not types and not operation.custom
        if is_plain and auditor and not profiler._is_profiler_enabled and not is_capturing():
            with _without_torch_function():
                allow_lazy_tensors()
                return auditor.run(operation, args, kwargs)
        if role is Role.OPAQUE:
            if auditor is not None:
                auditor.not_seen(f"what `{operation.title}` computes")
            return function(*args, **kwargs)
        if types and not _PLAIN_TYPES.issuperset(types):
            return self._for_subclass(operation, function, types, given=(args, kwargs))
        # The program's `__torch_function__` has already run, and must not see the audit's work.
        with _without_torch_function():
            if role is Role.IGNORED:
                return function._op(*args, **kwargs)
            allow_lazy_tensors()
            if role is Role.COLLECTIVE and auditor is not None and not is_capturing():
                return auditor.exchange(operation, args, kwargs)
            if role is Role.COMPOSITE and not _has_own_kernel(function, args):
                return self._run_parts(function, args, kwargs)
            if role is Role.WRAPPER:
                device = next(tensors_in(args)).device.type
                key = torch._C._dispatch_key_parse(torch._C._dispatch_key_for_device(device))
                return self._run_parts(function, args, kwargs, key)
            if operation.custom and is_caller_under_autocast():
                operation = _with_callers_keys(function, AUTOCAST_INSIDE)
            if auditor is None:
                return operation.function._op(*args, **kwargs)
            if is_capturing():
                return _captured(operation, args, kwargs)
            if role is not Role.ALLOCATES:
                return _run(auditor, operation, (args, kwargs))
            result = function._op(*args, **kwargs)
            auditor.allocated(result)
            return result

    def show(self, operation: Operation, args: Any, kwargs: dict[str, Any]) -> None:
        """Have the auditor look at a call that ran without the mode."""
        auditor = self.auditor
        if auditor is not None and not is_capturing():
            _run(auditor, operation, (args, kwargs))

    def _run_parts(
        self, function: Any, args: Any, kwargs: dict[str, Any], key: Any = _COMPOSITE
    ) -> Any:
        """Run the C++ definition. `decompose` prefers one in Python, which rounds differently."""
        with self.on(), callers_keys(function, is_composite=True):
            return function._op_dk(key, *args, **kwargs)

    def _for_subclass(
        self, operation: Operation, function: Any, types: Any, *, given: tuple[Any, Any]
    ) -> Any:
        """Have a subclass handle the call with the mode on, so that its own calls arrive here."""
        auditor, (args, kwargs) = self.auditor, given
        subclasses = [each for each in types if each not in _PLAIN_TYPES]
        # One that can be flattened, as a DTensor can, computes on the tensors that it holds.
        if auditor is None or all(hasattr(each, "__tensor_flatten__") for each in subclasses):
            return NotImplemented
        calls = auditor.calls
        with self.on():
            answers = (
                each.__torch_dispatch__(function, types, args, kwargs) for each in subclasses
            )
            result = next((each for each in answers if each is not NotImplemented), NotImplemented)
        if operation.role is Role.COMPUTES and auditor.calls == calls:
            auditor.not_seen(f"the operations on a {subclasses[0].__name__}")
        return result


def _has_own_kernel(function: Any, args: Any) -> bool:
    """A composite operation may have a kernel for some tensors, as `linear` has for nested ones."""
    keys = _own_kernels(function)
    return bool(keys) and any(
        torch._C._dispatch_keys(tensor).has(key) for tensor in tensors_in(args) for key in keys
    )


@functools.lru_cache(maxsize=None)
def _own_kernels(function: Any) -> list[Any]:
    keys = [key for key in _SPECIAL_BACKENDS if has_kernel(function, key)]
    return [*keys, _KEY.NestedTensor] if has_kernel(function, _COMPOSITE_FOR_NESTED) else keys


@functools.lru_cache(maxsize=None)
def _with_callers_keys(function: Any, why_not_judged: str | None) -> Operation:
    """A kernel may call torch. Those calls may need autocast, autograd or version counters."""

    def call(*args: Any, **kwargs: Any) -> Any:
        with callers_keys(function, is_composite=False):
            return function._op(*args, **kwargs)

    return replace(describe(function), function=Substitute(function, call, why_not_judged))


@contextlib.contextmanager
def _recording(is_on: bool) -> Iterator[None]:
    """Turn `torch.profiler` on or off for this thread, and then back."""
    torch.autograd._enable_record_function(is_on)
    try:
        yield
    finally:
        torch.autograd._enable_record_function(not is_on)


def _run(auditor: Auditor, operation: Operation, given: tuple[Any, Any]) -> Any:
    """Keep the audit's own calls out of a profile, and the kernel's inner calls in it."""
    if not profiler._is_profiler_enabled:
        return auditor.run(operation, *given)
    with _recording(False):
        return auditor.run(_recorded(operation), *given)


@functools.lru_cache(maxsize=None)
def _recorded(operation: Operation) -> Operation:
    call = _recording(True)(operation.function._op)
    return replace(operation, function=Substitute(operation.function, call, None))


def is_capturing() -> bool:
    """While a CUDA graph is recorded, nothing runs and nothing may wait for the device."""
    return bool(torch.cuda._initialized and torch._C._cuda_isCurrentStreamCapturing())


def _captured(operation: Operation, args: Any, kwargs: dict[str, Any]) -> Any:
    result = operation.function._op(*args, **kwargs)
    if operation.role is not Role.ALLOCATES:
        written = result, operation.targets(args, kwargs)
        CAPTURE.add(read=operation.inputs(args, kwargs), written=written)
    return result

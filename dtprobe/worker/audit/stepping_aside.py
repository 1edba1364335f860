"""Take the audit's mode off for the calls that it would change, and show it their results.

torch chooses its path before a mode gets the call. So each such operation gets a kernel for the
dispatch key `PythonTLSSnapshot`. That key comes before autocast and autograd, and is active only
under a mode or with a tensor subclass.
"""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch.autograd import forward_ad

from ..judge.other_paths import Stage, is_under_autocast, never
from ..judge.records import RECORDS
from ..judge.reference import tensors_in
from ..judge.verdicts import NoReferenceError
from . import dynamo
from .dispatch_keys import has_kernel, key_set
from .hooks import wrapped
from .operations import Operation, Role, describe

_KEY = torch._C.DispatchKey
_AFTER_SNAPSHOT = torch._C._dispatch_keyset_full_after(_KEY.PythonTLSSnapshot)
_SNAPSHOT_THEN_CPU = key_set(_KEY.PythonTLSSnapshot, _KEY.CPU)
# What is excluded while a mode handles a call, and so what the auditor expects.
_ABOVE_PYTHON = (
    torch._C._dispatch_keyset_full()
    - torch._C._dispatch_keyset_full_after(_KEY.Python)
    - key_set(_KEY.Python, _KEY.Conjugate, _KEY.Negative, _KEY.ZeroTensor)
)
# Before this release, a kernel in Python could not pass a call on to the next key.
_CAN_STEP_ASIDE: bool = torch.__version__ >= "2.4"
# `as_subclass` then refuses its own result, which the mode has already seen as a plain tensor.
_MODE_BREAKS_AS_SUBCLASS: bool = torch.__version__ < "2.9"
AUTOCAST_INSIDE = "autocast chooses the types inside it"


class Substitute:
    """Stands for an operator, with another way to make the program's call of it."""

    def __init__(self, function: Any, call: Callable[..., Any], why_not_judged: str | None) -> None:
        self._function, self._op, self._why_not_judged = function, call, why_not_judged

    def __getattr__(self, name: str) -> Any:
        return getattr(self._function, name)

    def __str__(self) -> str:
        return str(self._function)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._why_not_judged:
            raise NoReferenceError(self._why_not_judged)
        return self._function(*args, **kwargs)


# Its `result` is that of the call that this thread is showing to the auditor.
_FINISHED = threading.local()


@functools.lru_cache(maxsize=None)
def _as_finished(function: Any, why_not_judged: str | None, suffix: str = "") -> Operation:
    operation = describe(function)
    return replace(
        operation,
        function=Substitute(function, lambda *_, **__: _FINISHED.result, why_not_judged),
        role=Role.COMPUTES,
        no_reference=why_not_judged or operation.no_reference,
        # It is too late to see what the call was given.
        arithmetic=None,
        title=operation.title + suffix,
        written=() if suffix else operation.written,
    )


def below_autograd() -> Any:
    return torch._C._ExcludeDispatchKeyGuard(_ABOVE_PYTHON)


def _show(modes: list[Any], operation: Operation, *, given: tuple[Any, Any], result: Any) -> None:
    _FINISHED.result = result
    try:
        with below_autograd():
            for mode in modes:
                mode.show(operation, *given)
    finally:
        _FINISHED.result = None


def has_only_audits() -> bool:
    """Under another mode, such as the compiler's, the audit makes no difference to the path."""
    count = torch._C._len_torch_dispatch_stack()
    for at in range(count):
        if not hasattr(torch._C._get_dispatch_stack_at(at), "auditor"):
            return False
    return bool(count)


def _take_off_modes() -> list[Any]:
    count = torch._C._len_torch_dispatch_stack() if has_only_audits() else 0
    return [torch._C._pop_torch_dispatch_stack(None) for _ in range(count)][::-1]


def _put_on(modes: list[Any]) -> None:
    for mode in modes:
        torch._C._push_on_torch_dispatch_stack(mode)


def _without_modes(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    modes = _take_off_modes()
    try:
        return function(*args, **kwargs)
    finally:
        _put_on(modes)


_WAITING: dict[int, Callable[[], None]] = {}
# The worker may be imported under two names, and each needs an operator of its own.
_LIBRARY = torch.library.Library(__name__.replace(".", "_"), "FRAGMENT")
_LIBRARY.define("resume(int ticket) -> ()")
_LIBRARY.impl("resume", lambda ticket: _WAITING.pop(ticket)(), "CPU")
_RESUME = getattr(torch.ops, _LIBRARY.ns).resume.default


def _pass_on(function: Any, keys: Any, given: tuple[Any, Any]) -> Any:
    """Do what torch does at this key: save the thread's keys, and go on to the next one.

    Python cannot save them, so the call is made inside `resume`, for which torch saves them.
    """
    args, kwargs = given
    results: list[Any] = []
    _WAITING[id(results)] = lambda: results.append(
        function.redispatch(keys & _AFTER_SNAPSHOT, *args, **kwargs)
    )
    _RESUME.redispatch(_SNAPSHOT_THEN_CPU, id(results))
    return results.pop()


def _call_unwatched(function: Any, _keys: Any, given: tuple[Any, Any]) -> Any:
    (args, kwargs), modes = given, _take_off_modes()
    try:
        result = function(*args, **kwargs)
        why = AUTOCAST_INSIDE if is_under_autocast(*args) else None
        _show(modes, _as_finished(function, why), given=given, result=result)
        return result
    finally:
        _put_on(modes)


def _call_with_gradient_unwatched(function: Any, keys: Any, given: tuple[Any, Any]) -> Any:
    result = _pass_on(function, keys, given)
    if torch.is_grad_enabled() and (node := next(tensors_in(result)).grad_fn):
        _step_aside_for(node, function)
    return result


def _kernel(function: Any, applies: Callable[..., bool], call: Callable[..., Any]) -> Any:
    def choose(args: Any, kwargs: dict[str, Any]) -> Callable[..., Any]:
        if torch._C._is_tracing():  # `torch.jit.trace` would record a look at the arguments
            return _pass_on
        if not has_only_audits():
            # The other mode may be off again when the gradient is computed.
            if call is _call_unwatched:
                return _pass_on
        elif forward_ad._current_level >= 0 and _are_plain(args):
            KERNELS.add_those_for_tangents()
            if _have_tangents(args):
                return _call_unwatched
        return call if applies(*args, **kwargs) and _are_plain(args) else _pass_on

    def kernel(keys: Any, *args: Any, **kwargs: Any) -> Any:
        with torch._C.DisableTorchFunction():
            return choose(args, kwargs)(function, keys, (args, kwargs))

    return dynamo.hide(kernel)


def _are_plain(args: Any) -> bool:
    """For a `DTensor` or a tensor inside `vmap`, the audit makes no difference to the path."""
    with torch._C._DisableTorchDispatch():
        return not any(map(torch._C._dispatch_isTensorSubclassLike, tensors_in(args)))


def _have_tangents(args: Any) -> bool:
    with torch._C._DisableTorchDispatch():
        return any(forward_ad.unpack_dual(each).tangent is not None for each in tensors_in(args))


def _step_aside_for(node: Any, function: Any) -> None:
    """If the node raises an exception, autograd puts the thread's modes back itself."""
    taken_off = {}

    def before(_incoming: Any) -> None:
        taken_off[threading.get_ident()] = _take_off_modes()

    def after(gradients: Any, incoming: Any) -> None:
        modes = taken_off.pop(threading.get_ident())
        operation = _as_finished(function, "watching its steps would change it", "_backward")
        with torch._C.DisableTorchFunction():
            if _are_plain(incoming):
                _show(modes, operation, given=(incoming, {}), result=gradients)
        _put_on(modes)

    node.register_prehook(dynamo.hide(before))
    node.register_hook(dynamo.hide(after))


@functools.lru_cache(maxsize=None)
def _operators_in(stage: Stage) -> dict[str, Callable[..., bool]]:
    table = {
        operator: path.applies
        for name, record in RECORDS.items()
        if (path := record.other_path) and path.stage is stage
        for operator in (path.operators or name).split()
    }
    # `_make_dual` makes a tangent, and so shows that the program needs the kernels for those.
    return {**table, "_make_dual": never} if stage is Stage.FORWARD else table


def _operator(name: str) -> Any:
    """Return None if this release lacks it, or if it has such a kernel already."""
    packet, _, overload = name.partition(".")
    function = getattr(getattr(torch.ops.aten, packet, None), overload or "default", None)
    return None if not function or has_kernel(function, _KEY.PythonTLSSnapshot) else function


class _Kernels:
    """Keeps the kernels and wrappers in place for as long as any thread has an audit's mode on."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._users = 0
        self._library: Any = None
        self._undo = contextlib.ExitStack()

    def acquire(self) -> None:
        with self._lock:
            self._users += 1
            if self._users == 1 and _MODE_BREAKS_AS_SUBCLASS:
                self._undo.enter_context(wrapped(torch.Tensor, "as_subclass", _without_modes))
            if self._users == 1 and _CAN_STEP_ASIDE:
                self._library = torch.library.Library("aten", "IMPL")
                self._undo.callback(self._library._destroy)
                self._register(Stage.FORWARD, _call_unwatched)
                self._register(Stage.BACKWARD, _call_with_gradient_unwatched)

    def release(self) -> None:
        with self._lock:
            self._users -= 1
            if self._users == 0:
                self._undo.close()

    def add_those_for_tangents(self) -> None:
        """These are common operations, which only a program with tangents should pay for."""
        with self._lock:
            if self._users and _CAN_STEP_ASIDE:
                self._register(Stage.TANGENTS, _call_unwatched)

    def _register(self, stage: Stage, call: Callable[..., Any]) -> None:
        for name, applies in _operators_in(stage).items():
            if function := _operator(name):
                kernel = _kernel(function, applies, call)
                self._library.impl(function, kernel, "PythonTLSSnapshot", with_keyset=True)


KERNELS = _Kernels()

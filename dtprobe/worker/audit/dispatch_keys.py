"""Choose the dispatch keys of the audit's own calls, and of those that it makes for the program.

While a mode handles a call, torch excludes every dispatch key above `Python`, for the call and for
all that it calls in turn (`pythonFallback` in ATen's PythonFallbackKernel.cpp). Without a mode,
those inner calls have them.
"""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Iterator
from typing import Any

import torch

_KEY = torch._C.DispatchKey
_CONJUGATE, _NEGATIVE, _ZERO = _KEY.Conjugate, _KEY.Negative, _KEY.ZeroTensor
_AUTOCAST = [key for name, key in _KEY.__members__.items() if name.startswith("Autocast")]
_AUTOGRAD = [_KEY.AutogradFunctionality, _KEY.AutogradOther, _KEY.AutogradNestedTensor]
_set_excluded = torch._C._dispatch_tls_set_dispatch_key_excluded


def key_set(*keys: Any) -> Any:
    return functools.reduce(operator.or_, map(torch._C.DispatchKeySet, keys))


def allow_lazy_tensors() -> None:
    """Have `conj()` and the like take effect inside a kernel, until the handler returns.

    They only set a flag on a view, which the next operation ignores if their key is excluded.
    """
    _set_excluded(_CONJUGATE, False)
    _set_excluded(_NEGATIVE, False)
    _set_excluded(_ZERO, False)


def is_caller_under_autocast() -> bool:
    with torch._C._RestorePythonTLSSnapshot():
        return bool(torch._C._is_any_autocast_enabled())


def has_kernel(function: Any, key: Any) -> bool:
    return bool(torch._C._dispatch_has_kernel_for_dispatch_key(function.name(), key))


def _leaves_autograd_on(function: Any) -> bool:
    """A custom operation with no gradient of its own is differentiated through its body."""
    kernels = ("Autograd", "AutogradCPU", "AutogradCUDA", "AutogradMPS", "AutogradXPU")
    return function.namespace != "aten" and not any(has_kernel(function, key) for key in kernels)


def counts_versions_inside(function: Any) -> bool:
    """Whether the calls inside `function` must raise the version counters of what they write.

    Autograd turns that off, except in a call that works in place or has `out`, as `_foreach_add_`
    does (`emit_call` in torch's gen_variable_type.py).
    """
    schema = function._schema
    writes = schema.name.endswith("_") or any(each.is_out for each in schema.arguments)
    is_left_on = writes or _leaves_autograd_on(function)
    return is_left_on and not has_kernel(function, _KEY.ADInplaceOrView)


@functools.lru_cache(maxsize=None)
def _keys_inside(function: Any, is_composite: bool) -> Any:
    """A key that has a kernel for `function` has done its work, and has turned itself off."""
    keys = [*_AUTOCAST]
    if is_composite or counts_versions_inside(function):
        keys.append(_KEY.ADInplaceOrView)
    keys = [key for key in keys if not has_kernel(function, key)]
    if not is_composite and _leaves_autograd_on(function):
        keys += _AUTOGRAD
    return key_set(_KEY.PythonTLSSnapshot, *keys)


@contextlib.contextmanager
def callers_keys(function: Any, *, is_composite: bool) -> Iterator[None]:
    """Give the calls inside `function` the dispatch keys that they would have without a mode."""
    included = torch._C._dispatch_tls_local_include_set()
    excluded = torch._C._dispatch_tls_local_exclude_set()
    with torch._C._RestorePythonTLSSnapshot():
        wanted = _keys_inside(function, is_composite) - torch._C._dispatch_tls_local_exclude_set()
        with torch._C._ForceDispatchKeyGuard(included, excluded - wanted):
            yield


@contextlib.contextmanager
def outside_dispatch() -> Iterator[None]:
    """Hide the audit's own calls from autograd, from every mode and from tensor subclasses."""
    hidden = torch._C._DisableTorchDispatch, torch._C.DisableTorchFunction, torch.no_grad
    with contextlib.ExitStack() as stack:
        for make in (*hidden, torch._C._DisableAutocast):
            stack.enter_context(make())
        yield

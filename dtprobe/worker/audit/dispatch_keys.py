"""Turn back on what torch turns off while a mode handles a call.

torch excludes every dispatch key above `Python`, for the call and for all that it calls in turn
(`pythonFallback` in ATen's PythonFallbackKernel.cpp). Without a mode, those inner calls have them.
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


@functools.lru_cache(maxsize=None)
def _keys_inside(function: Any, with_views: bool) -> Any:
    """A key that has a kernel for `function` has done its work, and has turned itself off."""
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    keys = [*_AUTOCAST, _KEY.ADInplaceOrView] if with_views else _AUTOCAST
    unused = [key for key in keys if not has_kernel(function.name(), key)]
    return key_set(_KEY.PythonTLSSnapshot, *unused)


@contextlib.contextmanager
def callers_keys(function: Any, *, with_views: bool) -> Iterator[None]:
    """Give the calls inside `function` its caller's autocast, and perhaps its tracking of views."""
    included = torch._C._dispatch_tls_local_include_set()
    excluded = torch._C._dispatch_tls_local_exclude_set()
    with torch._C._RestorePythonTLSSnapshot():
        wanted = _keys_inside(function, with_views) - torch._C._dispatch_tls_local_exclude_set()
        with torch._C._ForceDispatchKeyGuard(included, excluded - wanted):
            yield

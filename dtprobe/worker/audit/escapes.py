"""Notice when a tensor's values leave torch. No dispatch mode sees that."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable
from typing import Any

import torch

from . import dynamo

# `torch.save` and `pickle` call `__reduce_ex__`. safetensors, Triton and ctypes take `data_ptr`.
_METHODS = ("__repr__", "__reduce_ex__", "__array__", "__dlpack__", "numpy", "tolist", "data_ptr")
_TORCH = os.path.dirname(torch.__file__) + os.sep

_listeners: list[Callable[[Any], None]] = []
# What `torch.Tensor` itself defined under each name. It inherits the others.
_replaced: dict[str, Any] = {}


def listen(listener: Callable[[Any], None]) -> None:
    if not _listeners:
        for name in _METHODS:
            _replaced[name] = vars(torch.Tensor).get(name)
            setattr(torch.Tensor, name, _with_listeners(getattr(torch.Tensor, name)))
    if listener not in _listeners:
        _listeners.append(listener)


def stop_listening(listener: Callable[[Any], None]) -> None:
    if listener in _listeners:
        _listeners.remove(listener)
    while _replaced and not _listeners:
        name, method = _replaced.popitem()
        if method:
            setattr(torch.Tensor, name, method)
        else:
            delattr(torch.Tensor, name)


def _with_listeners(method: Any) -> Any:
    # torch itself takes an address only to compare it, as `deepcopy` does.
    includes_torch = method.__name__ != "data_ptr"

    @functools.wraps(method)
    @dynamo.hide
    def notify_and_call(tensor: Any, *args: Any, **kwargs: Any) -> Any:
        if includes_torch or not sys._getframe(1).f_code.co_filename.startswith(_TORCH):
            for listener in _listeners:
                listener(tensor)
        return method(tensor, *args, **kwargs)

    return notify_and_call

"""Keep `torch.compile` out of the audit's code, and know when an audit keeps it from working."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from typing import Any

import torch

_FRAMES = torch._C._dynamo.eval_frame
CAN_HIDE = hasattr(_FRAMES, "set_code_exec_strategy")
# torch 2.9 has the switch for this too, but then compiles again for every call.
KEEPS_COMPILED_CODE: bool = torch.__version__ >= "2.10"
# Earlier releases compile under any mode.
RUNS_UNCOMPILED: bool = torch.__version__ >= "2.5" and not KEEPS_COMPILED_CODE


def hide(function: Callable[..., Any]) -> Callable[..., Any]:
    """Have Dynamo compile neither a function that torch calls back, nor anything that it calls."""
    if CAN_HIDE:
        skip = _FRAMES._FrameAction.SKIP
        code = inspect.unwrap(function).__code__
        _FRAMES.set_code_exec_strategy(code, _FRAMES._FrameExecStrategy(skip, skip))
    return function


def is_in_compiled_function() -> bool:
    """Look for the wrapper that `torch.compile` returns, which holds Dynamo's callback."""
    wrappers = sys.modules.get("torch._dynamo.eval_frame")
    frame = sys._getframe() if wrappers else None
    while frame:
        if frame.f_globals is vars(wrappers) and frame.f_locals.get("callback"):
            return not torch._dynamo.config.disable
        frame = frame.f_back
    return False

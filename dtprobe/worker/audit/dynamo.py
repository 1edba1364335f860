"""Keep `torch.compile` out of the audit's code."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import torch

# Before this release, a tensor's storage was a new Python object each time and could not be marked.
# The test is here because `mode` and `auditor` import this file before any that would fail.
if torch.__version__ < "2.2":
    raise ImportError(f"an audit needs torch 2.2 or later, and this is {torch.__version__}")

_FRAMES = torch._C._dynamo.eval_frame
CAN_HIDE = hasattr(_FRAMES, "set_code_exec_strategy")
# torch 2.9 has the switch for this too, but then compiles again for every call.
KEEPS_COMPILED_CODE: bool = torch.__version__ >= "2.10"


def hide(function: Callable[..., Any]) -> Callable[..., Any]:
    """Stop Dynamo from compiling a function that torch calls back, and all that it calls."""
    if CAN_HIDE:
        skip = _FRAMES._FrameAction.SKIP
        code = inspect.unwrap(function).__code__
        _FRAMES.set_code_exec_strategy(code, _FRAMES._FrameExecStrategy(skip, skip))
    return function

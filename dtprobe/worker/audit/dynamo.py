"""Keep `torch.compile` out of the audit's code, and know when compiled code runs, or cannot."""

from __future__ import annotations

import contextlib
import inspect
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch

from .hooks import after_import, wrapped

_WRAPPERS = "torch._dynamo.eval_frame"
# Since torch 2.6, every compiled function calls this as it begins.
_ON_ENTRY = "_callback_from_stance"
_FRAMES = torch._C._dynamo.eval_frame
CAN_HIDE = hasattr(_FRAMES, "set_code_exec_strategy")
# torch 2.9 has the switch for this too, but then compiles again for every call.
KEEPS_COMPILED_CODE: bool = torch.__version__ >= "2.10"
# Earlier releases compile under any mode.
RUNS_UNCOMPILED: bool = torch.__version__ >= "2.5" and not KEEPS_COMPILED_CODE


def hide(function: Callable[..., Any]) -> Callable[..., Any]:
    """Stop Dynamo from compiling a function that torch calls back, and all that it calls."""
    if CAN_HIDE:
        skip = _FRAMES._FrameAction.SKIP
        code = inspect.unwrap(function).__code__
        _FRAMES.set_code_exec_strategy(code, _FRAMES._FrameExecStrategy(skip, skip))
    return function


def is_in_compiled_function() -> bool:
    """Look for the wrapper that `torch.compile` returns, which holds Dynamo's callback."""
    wrappers = sys.modules.get(_WRAPPERS)
    frame = sys._getframe() if wrappers else None
    while frame:
        if frame.f_globals is vars(wrappers) and frame.f_locals.get("callback"):
            return not torch._dynamo.config.disable
        frame = frame.f_back
    return False


def compiled_graphs() -> int:
    """Return how many graphs `torch.compile` has made in this process."""
    utils: Any = sys.modules.get("torch._dynamo.utils")
    return int(utils.counters["stats"]["unique_graphs"]) if hasattr(utils, "counters") else 0


class _CompiledRuns:
    """Counts the calls of compiled code, whose kernels no dispatch mode sees."""

    def __init__(self) -> None:
        self.count = 0

    def any_since(self, count: int) -> bool:
        """Where the calls cannot be counted, any graph may have run."""
        can_count = hasattr(sys.modules.get(_WRAPPERS), _ON_ENTRY)
        return bool(compiled_graphs()) and (self.count > count or not can_count)

    @contextlib.contextmanager
    def counting(self) -> Iterator[None]:
        """A backward pass enters no compiled function, so Inductor's graphs are counted too."""

        def in_wrappers(module: Any) -> None:
            if hasattr(module, _ON_ENTRY):
                undo.enter_context(wrapped(module, _ON_ENTRY, self._enter_function))

        def in_inductor(module: Any) -> None:
            undo.enter_context(wrapped(module.CompiledFxGraph, "__call__", self._run_graph))

        with contextlib.ExitStack() as undo:
            undo.callback(after_import(_WRAPPERS, in_wrappers))
            undo.callback(after_import("torch._inductor.output_code", in_inductor))
            yield

    def _enter_function(self, choose: Callable[[Any], Any], callback: Any) -> Any:
        """The callback is None where Dynamo is turned off. `torch.export` only traces."""
        callback = choose(callback)
        if callback is not None and not getattr(torch.compiler, "_is_exporting_flag", False):
            self.count += 1
        return callback

    def _run_graph(self, run: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        self.count += 1
        return run(*args, **kwargs)


COMPILED_RUNS = _CompiledRuns()

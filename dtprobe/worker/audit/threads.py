"""Keep a dispatch mode on every thread of this process, and take it off again.

torch has a stack of modes for each thread, which only that thread can change. A new thread adds
the mode before it runs. A running thread is given a profile function, which Python calls at that
thread's next call or return. It adds the mode and removes itself. An idle thread is never woken.
"""

from __future__ import annotations

import contextlib
import ctypes
import itertools
import os
import sys
import threading
import traceback
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from .compiled.watching import hooks_for_compiled_code
from .hooks import wrapped
from .mode import AuditMode

# Python 3.8 cannot set the profile function of another thread.
REACHES_RUNNING_THREADS = sys.version_info >= (3, 9)
_POOLS = {"threading", "queue", "concurrent", "multiprocessing"}


class _Watch(NamedTuple):
    # This thread enters the mode as `with` does, which also sets torch's flags for the process.
    owner: int | None
    process: int
    wrappers: contextlib.ExitStack[Any]


class _Entered(NamedTuple):
    mode: AuditMode
    context: Any
    # The length of torch's stack when this mode is on top of it.
    depth: int


class _Stack:
    """The modes that one thread has entered here."""

    def __init__(self) -> None:
        self.entered: list[_Entered] = []
        self._thread = threading.get_ident()

    def leave(self) -> None:
        context = self.entered.pop().context
        context.__exit__(None, None, None)
        ctypes.pythonapi.Py_DecRef(ctypes.py_object(context))

    def __del__(self, ident: Any = threading.get_ident, ending: Any = sys.is_finalizing) -> None:
        """Exit the modes as the thread ends. torch might free them after Python has shut down."""
        while self.entered and self._thread == ident() and not ending():
            self.leave()


_watches: dict[AuditMode, _Watch] = {}
_stacks: weakref.WeakSet[_Stack] = weakref.WeakSet()
_local = threading.local()


def watch(mode: AuditMode, owner: int | None = None) -> None:
    """Put the mode on all threads, present and future."""
    _stop_inherited()
    wrappers = contextlib.ExitStack()
    wrappers.enter_context(wrapped(threading.Thread, "start", _start_thread))
    for name in ("then", "add_done_callback"):
        wrappers.enter_context(wrapped(torch._C.Future, name, _add_callback))
    wrappers.enter_context(hooks_for_compiled_code())
    _watches[mode] = _Watch(owner, os.getpid(), wrappers)
    _update(may_empty=True)
    _profile_other_threads(_on_event)


def stop(mode: AuditMode) -> None:
    """Take the mode off this thread and off idle pools. On other threads it becomes passive."""
    mode.auditor = None
    if (ended := _watches.pop(mode, None)) is None:
        return
    ended.wrappers.close()
    _update(may_empty=True)
    needed = _watches or any(each.entered for each in _stacks)
    _profile_other_threads(_on_event if needed else None)


def _stop_inherited() -> None:
    """A forked child must neither pay for its parent's audit nor write its parent's report."""
    for mode, each in list(_watches.items()):
        if each.process != os.getpid():
            stop(mode)


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_stop_inherited)


def _start_thread(start: Callable[[Any], None], thread: Any) -> None:
    run = thread.run

    def run_watched() -> None:
        vars(thread).pop("run", None)
        _update(may_empty=True)
        run()

    thread.run = run_watched
    start(thread)


def _add_callback(add: Callable[..., Any], future: Any, callback: Callable[[Any], Any]) -> Any:
    """A future's callback, as in DDP's hooks, may run on a thread that C++ code has started."""
    adder = threading.get_ident()

    def call_watched(done: Any) -> Any:
        with contextlib.ExitStack() as modes:
            if threading.get_ident() != adder and not torch._C._len_torch_dispatch_stack():
                for mode in list(_watches):
                    modes.enter_context(mode.on_this_thread())
            return callback(done)

    return add(future, call_watched)


def _entered() -> list[_Entered]:
    if not hasattr(_local, "stack"):
        _local.stack = _Stack()
        _stacks.add(_local.stack)
    return _local.stack.entered  # type: ignore[no-any-return]


def _update(*, may_empty: bool) -> None:
    """Make this thread's modes those that are wanted."""
    entered, wanted = _entered(), dict(_watches)
    depth = torch._C._len_torch_dispatch_stack
    if wanted or may_empty:
        while entered and entered[-1].mode not in wanted and entered[-1].depth == depth():
            _local.stack.leave()
    for mode, (owner, _, _) in wanted.items():
        if all(each.mode is not mode for each in entered):
            context = mode if owner == threading.get_ident() else mode.on_this_thread()
            context.__enter__()
            # Only `leave` may free it. Freed after a fork, it would pop another thread's mode.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(context))
            entered.append(_Entered(mode, context, depth()))


def _on_event(*_: Any) -> int:
    frames = [frame for frame, _ in traceback.walk_stack(sys._getframe(1))]
    entered = _entered()
    # Wait for any operation or backward pass, which restores the stack of modes as it ends, and for
    # any mode of the program's own, which would pop ours in place of itself.
    busy = (
        any(each.f_code.co_name == "__torch_dispatch__" for each in frames)
        or torch._C._current_graph_task_id() != -1
        or torch._C._len_torch_dispatch_stack() != (entered[-1].depth if entered else 0)
    )
    if not busy:
        # `inference_mode` and Dynamo restore torch's "a mode is on" flag as they end, and torch
        # fails if the stack is then empty. Only an idle thread of a pool is surely outside both.
        packages = {str(each.f_globals.get("__name__")).partition(".")[0] for each in frames}
        _update(may_empty=packages <= _POOLS)
    if not busy or not _watches:
        sys.setprofile(None)
    return 0


if sys.version_info >= (3, 12):

    def _set_profile_of_others(function: Any) -> None:
        own = sys.getprofile()
        sys._setprofileallthreads(function)
        sys.setprofile(own)

else:
    _POINTER = ctypes.c_void_p
    _ON_EVENT = ctypes.PYFUNCTYPE(ctypes.c_int, _POINTER, _POINTER, ctypes.c_int, _POINTER)(
        _on_event
    )

    def _python_api(name: str, arguments: int) -> Any:
        return ctypes.PYFUNCTYPE(_POINTER, *[_POINTER] * arguments)((name, ctypes.pythonapi))

    def _set_profile_of_others(function: Any) -> None:
        """This is what `PyEval_SetProfileAllThreads` does since Python 3.12."""
        own = _python_api("PyThreadState_Get", 0)()
        interpreter = _python_api("PyInterpreterState_Get", 0)()
        first = map(_python_api("PyInterpreterState_ThreadHead", 1), [interpreter])
        nulls = itertools.repeat(None)
        # The second argument of `PyThreadState_Next` comes from `accumulate`, and is not read.
        following = _python_api("PyThreadState_Next", 2)
        states = itertools.accumulate(itertools.chain(first, nulls), following)
        others = filter(own.__ne__, itertools.takewhile(bool, states))
        callbacks = itertools.repeat(function and ctypes.cast(_ON_EVENT, _POINTER))
        # No bytecode runs during this line, so no thread can end while its state is in use.
        list(map(_python_api("_PyEval_SetProfile", 3), others, callbacks, nulls))


def _profile_other_threads(function: Any) -> None:
    if REACHES_RUNNING_THREADS and len(sys._current_frames()) > 1:
        _set_profile_of_others(function)

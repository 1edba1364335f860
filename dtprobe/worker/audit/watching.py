"""Put the audit on a program's threads, and note the processes that it starts."""

from __future__ import annotations

import contextlib
import functools
import os
import subprocess
import threading
import weakref
from collections.abc import Callable, Iterator
from multiprocessing.process import BaseProcess
from typing import Any

from .auditor import Auditor
from .mode import AuditMode

_OTHER_PROCESSES = "the processes that it started, such as a DataLoader's workers"


@contextlib.contextmanager
def watching(auditor: Auditor) -> Iterator[None]:
    """Audit this thread and the threads that it starts, and note the processes that it starts."""
    mode = AuditMode(auditor)

    def start_thread(start: Callable[[Any], None], thread: Any) -> None:
        run = thread.run

        def run_audited() -> None:
            del thread.run
            with mode.on_this_thread():
                run()

        thread.run = run_audited
        start(thread)

    def start_process(start: Callable[..., None], process: Any) -> None:
        auditor.not_seen(_OTHER_PROCESSES)
        start(process)

    def start_program(start: Callable[..., None], program: Any, *args: Any, **kwargs: Any) -> None:
        start(program, *args, **kwargs)
        if any(name in str(program.args).lower() for name in ("python", "torchrun", "accelerate")):
            auditor.not_seen(_OTHER_PROCESSES)

    _watch_forks(weakref.ref(mode))
    try:
        with contextlib.ExitStack() as stack:
            stack.enter_context(_wrapped(threading.Thread, "start", start_thread))
            stack.enter_context(_wrapped(BaseProcess, "start", start_process))
            stack.enter_context(_wrapped(subprocess.Popen, "__init__", start_program))
            stack.enter_context(mode)
            yield
    finally:
        mode.auditor = None


@contextlib.contextmanager
def _wrapped(owner: type, name: str, wrapper: Callable[..., None]) -> Iterator[None]:
    """Have `wrapper` called in place of a method, with that method as its first argument."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def method(*args: Any, **kwargs: Any) -> None:
        wrapper(original, *args, **kwargs)

    setattr(owner, name, method)
    try:
        yield
    finally:
        setattr(owner, name, original)


def _watch_forks(reference: Callable[[], AuditMode | None]) -> None:
    """A forked child inherits the mode, and must neither pay for it nor write its report."""

    def in_parent() -> None:
        if (mode := reference()) and mode.auditor:
            mode.auditor.not_seen(_OTHER_PROCESSES)

    def in_child() -> None:
        if mode := reference():
            mode.auditor = None

    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_parent=in_parent, after_in_child=in_child)

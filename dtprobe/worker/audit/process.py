"""Audit one process of the program, from the moment that it imports torch until it ends.

Its report goes to a file of its own in the audit's folder, and is replaced whenever it changes, so
that it outlasts a crash. torch is not imported for the process, which may set variables first.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import _thread
import atexit
import contextlib
import os
import sys
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .hooks import after_import, wrapped
from .ranks import Lineage, multiprocessing_process

if TYPE_CHECKING:
    from .report import Report

REPORT_SUFFIX = ".report"
# This empty file says that the program has handled a SIGTERM. dtprobe may not have received one.
TERMINATED = "terminated"
_SECONDS_TO_FINISH = 10.0
# A wrapper lasts as long as its context, and these must last as long as the process.
_WRAPPERS = contextlib.ExitStack()


class ProcessAudit:
    """`is_forked` says that the process may hold tensors that its parent computed."""

    def __init__(self, folder: str, lineage: Lineage, *, is_forked: bool = False) -> None:
        self._folder, self._lineage, self._is_forked = folder, lineage, is_forked
        self._process, self._main_thread = os.getpid(), _thread.get_ident()
        # `os.exec` keeps the process's id, and a later process may be given it again.
        self._file = os.path.join(folder, f"{time.time_ns()}-{self._process}{REPORT_SUFFIX}")
        self._auditor: Any = None
        self._mode: Any = None

    def start(self) -> None:
        # Registered first, it runs last: after the program's threads and its own exit handlers.
        atexit.register(self._end)
        _wrap(os, "_exit", self._exit)
        _wrap(os, "execv", self._exec)
        _wrap(os, "execve", self._exec)
        if self._lineage.path:
            after_import("multiprocessing.connection", self._watch_messages)
        else:
            self._write('{"process": ""}')
            _wrap(_signal, "signal", self._set_handler)
            _wrap(_signal, "getsignal", lambda get, number: _programs_own(get(number)))
        after_import("torch", self._begin)

    @property
    def _is_watching(self) -> bool:
        """A forked child inherits this object, and has another of its own."""
        return bool(self._auditor) and os.getpid() == self._process

    def _begin(self, torch: Any) -> None:
        if os.getpid() != self._process:
            return
        try:
            from . import auditor, mode, options, settings, threads

            if torch.utils.data.get_worker_info():
                return
            chosen = settings.Settings(
                **options.read_options(self._folder),
                publish=self._publish,
                from_start=not self._is_forked,
                process_name=self._lineage.name,
            )
            watcher = auditor.Auditor(chosen)
            self._mode = mode.AuditMode(watcher)
            threads.watch(self._mode, owner=self._main_thread)
            if not threads.REACHES_RUNNING_THREADS and len(sys._current_frames()) > 1:
                watcher.not_seen("the threads that ran before torch was imported, in Python 3.8")
            _wrap(torch.utils.data._utils.worker.WorkerInfo, "__init__", self._become_loader)
            self._auditor = watcher
        except Exception as cause:
            from .report import Report

            self._publish(Report(error=str(cause), process=self._lineage.name()))

    def _become_loader(self, initialise: Callable[..., None], *args: Any, **kwargs: Any) -> None:
        """What a DataLoader's worker makes is checked when it arrives in its parent."""
        if self._is_watching and self._lineage.path:
            self._stop_watching()
            self._auditor = None
        initialise(*args, **kwargs)

    def _watch_messages(self, connections: Any) -> None:
        """A pool kills its workers as soon as it has their last results."""

        def send(send_bytes: Callable[..., None], *args: Any) -> None:
            if self._is_watching:
                self._auditor.publish_if_changed()
            send_bytes(*args)

        _wrap(getattr(connections, "PipeConnection", connections.Connection), "_send_bytes", send)

    def _stop_watching(self) -> None:
        from . import threads

        threads.stop(self._mode)

    def _end(self) -> None:
        if self._is_watching:
            self._stop_watching()
            self._publish_final_report()

    def _exit(self, leave: Callable[[int], None], status: int) -> None:
        if self._is_watching:
            # A watchdog calls `os._exit` because a GPU hangs, which would block the report too.
            with contextlib.suppress(RuntimeError):  # no thread can start once Python is ending
                _thread.start_new_thread(_leave_later, (leave, status))
            self._publish_final_report()
        leave(status)

    def _exec(self, execute: Callable[..., None], *args: Any, **kwargs: Any) -> None:
        self._publish_final_report()
        execute(*args, **kwargs)

    def _set_handler(self, set_handler: Callable[..., Any], number: int, handler: Any) -> Any:
        if number == _signal.SIGTERM and callable(handler):
            handler = _NotingHandler(handler, self._note_sigterm)
        return _programs_own(set_handler(number, handler))

    def _note_sigterm(self) -> None:
        if os.getpid() == self._process:
            with contextlib.suppress(OSError):
                open(os.path.join(self._folder, TERMINATED), "w").close()

    def _publish_final_report(self) -> None:
        """The audit can go on afterwards, as it must if `os.execv` fails."""
        if not self._is_watching:
            return
        # If this fails, as it may in a signal handler, the last report stands.
        with contextlib.suppress(Exception), sys.modules["torch"]._C._DisableTorchDispatch():
            report = self._auditor.finish()
            if report.calls or report.not_seen or not self._lineage.path:
                self._publish(report)

    def _publish(self, report: Report) -> None:
        import json

        # A spawned process first imports the main module again, and may then become a loader.
        if report.error or not getattr(multiprocessing_process(), "_inheriting", False):
            self._write(json.dumps(report, default=vars))

    def _write(self, text: str) -> None:
        try:
            with open(f"{self._file}.new", "w", encoding="utf-8") as file:
                file.write(text)
            os.replace(f"{self._file}.new", self._file)
        except OSError:
            # Windows replaces no file that is being read. On a full disk this leaves the report
            # cut off, so that an older one with no finding cannot pass for the last.
            with contextlib.suppress(OSError), open(self._file, "w", encoding="utf-8") as file:
                file.write(text)


def _wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    _WRAPPERS.enter_context(wrapped(owner, name, wrapper))


class _NotingHandler:
    def __init__(self, handler: Callable[..., Any], note: Callable[[], None]) -> None:
        self.handler, self._note = handler, note

    def __call__(self, *args: Any) -> None:
        self._note()
        self.handler(*args)


def _programs_own(handler: Any) -> Any:
    return handler.handler if isinstance(handler, _NotingHandler) else handler


def _leave_later(leave: Callable[[int], None], status: int) -> None:
    time.sleep(_SECONDS_TO_FINISH)
    leave(status)

"""Run the user's program as `python` would, and audit it from the moment that it imports torch.

Usage: python launch.py FOLDER (-m MODULE | SCRIPT) [ARGUMENT ...]

FOLDER holds the options. The report goes there too, and is replaced whenever it changes, so that it
outlasts a crash. torch is not imported for the program, which may want to set variables first.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import _thread
import atexit
import builtins
import contextlib
import importlib
import importlib.machinery
import json
import os
import pkgutil
import runpy
import sys
import time
import types
from collections.abc import Callable
from typing import Any

REPORT = "report.json"
# This empty file says that the program has handled a SIGTERM. dtprobe may not have received one.
TERMINATED = "terminated"
_PACKAGE = "dtprobe_worker"
_SECONDS_TO_FINISH = 10.0


def _module(name: str) -> Any:
    return importlib.import_module(f"{_PACKAGE}.worker.audit.{name}")


class _Audit:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._process, self._main_thread = os.getpid(), _thread.get_ident()
        self._wrappers = contextlib.ExitStack()
        self._auditor: Any = None
        self._mode: Any = None

    def prepare(self) -> None:
        self.publish({})
        # Registered first, it runs last: after the program's threads and its own exit handlers.
        atexit.register(self._end)
        hooks = _module("hooks")
        for owner, name, wrapper in (
            (os, "_exit", self._exit),
            (os, "execv", self._exec),
            (os, "execve", self._exec),
            (_signal, "signal", self._set_handler),
            (_signal, "getsignal", lambda get, number: _programs_own(get(number))),
        ):
            self._wrappers.enter_context(hooks.wrapped(owner, name, wrapper))
        _module("children").Children([self._folder])
        hooks.after_import("torch", self._begin)

    def _begin(self, _torch: Any) -> None:
        if os.getpid() != self._process:
            return
        try:
            modes, auditors, threads = map(_module, ("mode", "auditor", "threads"))
            options = _module("options").read_options(self._folder)
            auditor = auditors.Auditor(auditors.Settings(**options, publish=self.publish))
            self._mode = modes.AuditMode(auditor)
            threads.watch(self._mode, owner=self._main_thread)
            if not threads.REACHES_RUNNING_THREADS and len(sys._current_frames()) > 1:
                auditor.not_seen("the threads that ran before torch was imported, in Python 3.8")
            self._auditor = auditor
        except Exception as cause:
            self.publish({"error": str(cause)})

    def _end(self) -> None:
        if self._auditor:
            _module("threads").stop(self._mode)
            self._publish_final_report()

    def _exit(self, leave: Callable[[int], None], status: int) -> None:
        if os.getpid() == self._process:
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
        if not self._auditor or os.getpid() != self._process:
            return
        # If this fails, as it may in a signal handler, the last report stands.
        with contextlib.suppress(Exception), sys.modules["torch"]._C._DisableTorchDispatch():
            self.publish(self._auditor.finish())

    def publish(self, report: dict[str, Any]) -> None:
        path = os.path.join(self._folder, REPORT)
        try:
            with open(f"{path}.new", "w", encoding="utf-8") as file:
                file.write(json.dumps(report))
            os.replace(f"{path}.new", path)
        except OSError:
            # On a full disk, an older report with no finding must not pass for the last one.
            with contextlib.suppress(OSError):
                os.remove(path)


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


def _run(words: list[str]) -> None:
    """Give the program a `__main__` of its own, which `pickle` and `multiprocessing` look into."""
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    vars(main)["__builtins__"] = builtins
    run_as_main = runpy._run_module_as_main  # type: ignore[attr-defined]
    if words[0] == "-m":
        sys.argv[:] = ["-m", *words[2:]]
        sys.path.insert(0, os.getcwd())
        run_as_main(words[1])
        return
    sys.argv[:], path = words, os.path.abspath(words[0])
    if pkgutil.get_importer(path):  # a folder or a zip file with a `__main__.py`
        sys.path.insert(0, path)
        run_as_main("__main__", alter_argv=False)
        return
    sys.path.insert(0, os.path.dirname(os.path.realpath(path)))
    main.__file__ = path
    main.__loader__ = importlib.machinery.SourceFileLoader("__main__", path)
    with open(path, "rb") as file:
        code = compile(file.read(), path, "exec", dont_inherit=True)
    exec(code, vars(main))


def _hide_own_frames(cause: BaseException, worker: str) -> None:
    entries, entry = [], cause.__traceback__
    while entry:
        if not entry.tb_frame.f_code.co_filename.startswith(worker):
            entries.append(entry)
        entry = entry.tb_next
    for each, following in zip(entries, [*entries[1:], None]):
        each.tb_next = following
    cause.__traceback__ = entries[0] if entries else None


def main() -> None:
    folder, *words = sys.argv[1:]
    here = os.path.dirname(os.path.realpath(__file__))
    sys.path[:] = [each for each in sys.path if each != here]
    # The worker's files become a package, so that their names hide none of the program's.
    package = sys.modules.setdefault(_PACKAGE, types.ModuleType(_PACKAGE))
    package.__path__ = [os.path.dirname(os.path.dirname(here))]
    _Audit(folder).prepare()
    try:
        _run(words)
    except (Exception, KeyboardInterrupt) as cause:
        _hide_own_frames(cause, package.__path__[0])
        sys.excepthook(type(cause), cause, cause.__traceback__)
        sys.exit(130 if isinstance(cause, KeyboardInterrupt) else 1)


if __name__ == "__main__":
    main()

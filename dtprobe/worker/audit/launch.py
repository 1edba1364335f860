"""Run the user's program as `python` would, and audit it from the moment that it imports torch.

Usage: python launch.py FOLDER SAVE_CALLS (-m MODULE | SCRIPT) [ARGUMENT ...]

The report goes to a file in FOLDER, and is replaced whenever it changes, so that it outlasts a
crash. torch is not imported for the program, which may want to set variables for it first.
"""

from __future__ import annotations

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
import types
from typing import Any

REPORT = "report.json"
_PACKAGE = "dtprobe_worker"


class _Audit:
    """Stands first among Python's module finders, to learn when torch has been imported."""

    def __init__(self, folder: str, save_calls: bool) -> None:
        self._folder, self._save_calls = folder, save_calls
        self._process = os.getpid()
        self._watching = contextlib.ExitStack()
        self._auditor: Any = None

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != "torch":
            return None
        others = (each.find_spec(name, path, target) for each in sys.meta_path if each is not self)
        spec: Any = next(filter(None, others), None)
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_begin(module: types.ModuleType) -> None:
                del spec.loader.exec_module
                execute(module)
                self.begin()

            spec.loader.exec_module = execute_and_begin
        return spec

    def begin(self) -> None:
        if self in sys.meta_path:
            sys.meta_path.remove(self)
        if os.getpid() != self._process:
            return
        try:
            watching = importlib.import_module(f"{_PACKAGE}.audit.watching")
            auditor = importlib.import_module(f"{_PACKAGE}.audit.auditor")
            saved_calls = self._folder if self._save_calls else None
            settings = auditor.Settings(saved_calls=saved_calls, publish=self.publish)
            self._auditor = auditor.Auditor(settings)
            self._watching.enter_context(watching.watching(self._auditor))
        except Exception as cause:
            self._auditor = None
            self.publish({"error": str(cause)})

    def end(self) -> None:
        if self._auditor and os.getpid() == self._process:
            # The mode is not on this thread's stack if another thread imported torch.
            with contextlib.suppress(RuntimeError):
                self._watching.close()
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
    folder, save_calls, *words = sys.argv[1:]
    here = os.path.dirname(os.path.realpath(__file__))
    sys.path[:] = [each for each in sys.path if each != here]
    # The worker's files become a package, so that their names hide none of the program's.
    sys.modules[_PACKAGE] = package = types.ModuleType(_PACKAGE)
    package.__path__ = [os.path.dirname(here)]
    audit = _Audit(folder, save_calls == "1")
    # Registered first, it runs last: after the program's threads and its own exit handlers.
    atexit.register(audit.end)
    audit.publish({})
    sys.meta_path.insert(0, audit)
    if "torch" in sys.modules:
        audit.begin()
    try:
        _run(words)
    except (Exception, KeyboardInterrupt) as cause:
        _hide_own_frames(cause, package.__path__[0])
        sys.excepthook(type(cause), cause, cause.__traceback__)
        sys.exit(130 if isinstance(cause, KeyboardInterrupt) else 1)


if __name__ == "__main__":
    main()

"""Run the user's program as `python` would, with the audit in it and in its children.

Usage: python launch.py FOLDER (-m MODULE | SCRIPT) [ARGUMENT ...]

FOLDER holds the options, and gets the reports.
"""

from __future__ import annotations

import builtins
import importlib
import importlib.machinery
import os
import pkgutil
import runpy
import sys
import types

_PACKAGE = "dtprobe_worker"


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
    importlib.import_module(f"{_PACKAGE}.worker.audit.children").watch_with_children(folder)
    try:
        _run(words)
    except (Exception, KeyboardInterrupt) as cause:
        _hide_own_frames(cause, package.__path__[0])
        sys.excepthook(type(cause), cause, cause.__traceback__)
        sys.exit(130 if isinstance(cause, KeyboardInterrupt) else 1)


if __name__ == "__main__":
    main()

"""Choose the Python that runs a library, and ask which libraries one has.

Only an interpreter that the user's environment names is ever started. Anyone may have put a file
in the current folder, so one that lies there is only suggested.
"""

import os
import sys
from collections.abc import Callable, Iterable, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from dtprobe.core.problems import RunError
from dtprobe.system.hints import VENV_PYTHON
from dtprobe.system.programs import in_folders, on_path, output

# It imports no library, since torch would take seconds. The current folder is taken off the path
# first, so that nothing there is imported, and a folder named torch there does not count.
_PRINT_INSTALLED = """
import sys
sys.path[:] = filter(None, sys.path)
from importlib.util import find_spec
print("installed:", *filter(find_spec, sys.argv[1:]))
"""
_SECONDS_TO_START = 60
NAMED = "named by --python"
_OWN, _ON_PATH = "dtprobe's own environment", "the Python on PATH"


class Choice(NamedTuple):
    path: str
    # How it was found, such as "the active virtual environment".
    origin: str
    # Every interpreter that was asked.
    searched: tuple[str, ...] = ()
    # The current folder's own environment, if the user may have meant that.
    suggestion: str | None = None


def choose(libraries: Sequence[str], enough: Callable[[Iterable[bool]], bool] = all) -> Choice:
    """Return the first interpreter that has `all` of these libraries, or `any` of them.

    If there is none, return the first of those that lack the fewest.
    """
    origins = _candidates()
    counts = {}
    for path, origin in origins.items():
        present = installed(path, libraries)
        if present is None:
            # A broken environment is used, so that the check reports its error. But what PATH has
            # may be only a placeholder, such as pyenv's or the Microsoft Store's.
            present = [] if origin == _ON_PATH else list(libraries)
        counts[path] = len(present)
        if enough(name in present for name in libraries):
            break
    chosen = max(counts, key=counts.__getitem__)
    is_settled = counts[chosen] and origins[chosen] not in (_OWN, _ON_PATH)
    is_another = os.path.isfile(VENV_PYTHON) and not any(_is_same(VENV_PYTHON, p) for p in counts)
    suggestion = VENV_PYTHON if is_another and not is_settled else None
    return Choice(chosen, origins[chosen], searched=tuple(counts), suggestion=suggestion)


def installed(python: str, libraries: Sequence[str]) -> list[str] | None:
    """Return those of the libraries that the interpreter has, or None if it does not answer."""
    # Under `python -m dtprobe` this process looks in the current folder, and a worker does not.
    if python == sys.executable and not any(map(_lies_here, libraries)):
        return list(filter(find_spec, libraries))
    command = [python, "-c", _PRINT_INSTALLED, *libraries]
    try:
        printed = output(*command, timeout=_SECONDS_TO_START, check=False, PYTHONSAFEPATH="1")
    except RunError:
        return None
    _, answered, names = printed.rpartition("installed:")
    return [name for name in libraries if name in names.split()] if answered else None


def _lies_here(library: str) -> bool:
    return os.path.exists(library) or os.path.exists(f"{library}.py")


def _candidates() -> dict[str, str]:
    """Return the path of each interpreter in order of preference, with how it was found."""
    paths = {
        "the active virtual environment": _in_environment(os.environ.get("VIRTUAL_ENV", "")),
        "the active conda environment": _in_environment(os.environ.get("CONDA_PREFIX", "")),
        _OWN: sys.executable,
        _ON_PATH: on_path("python") or on_path("python3"),
    }
    origins: dict[str, str] = {}
    for origin, path in paths.items():
        if path:
            origins.setdefault(sys.executable if _is_same(path, sys.executable) else path, origin)
    return origins


def _is_same(one: str, other: str) -> bool:
    """A virtual environment's interpreter is a link to the system's, so the folder counts too."""
    first, second = (Path(each).absolute() for each in (one, other))
    return first.parent.resolve() == second.parent.resolve() and first.resolve() == second.resolve()


def _in_environment(folder: str) -> str | None:
    # On Windows, a virtual environment has it in Scripts, and a conda environment at the top.
    return in_folders("python", (os.path.join(folder, each) for each in ("bin", "Scripts", "")))

"""Work out what SCRIPT is: Python code, a console script such as `torchrun`, or another program."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from dtprobe.core.problems import InputError
from dtprobe.core.text import quoted_path
from dtprobe.system.programs import in_folders

# A console script names its interpreter on its first line, or on its second if the path is long.
_INTERPRETER = re.compile(rb"""(?:\A#! ?|^'''exec' ["']?)(/.*?/python[\d.]*)["']?\s""", re.M)
_HEAD_BYTES = 4096


class Command(NamedTuple):
    # The script or the module, as the user named it.
    name: str
    # What follows `python`. Without an interpreter, the first word is the program to start.
    words: Sequence[str]
    python: str | None


def command_for(
    script: str | None,
    args: Sequence[str],
    *,
    module: str | None,
    choose_python: Callable[[str | None], str],
) -> Command:
    """`choose_python` is given the interpreter that a console script names, if it names one."""
    if script is not None and module is not None:
        raise InputError("give a SCRIPT or a module, not both")
    if module is not None:
        if not all(part.replace("-", "_").isidentifier() for part in str(module).split(".")):
            raise InputError(f"-m takes the name of a module, not {module!r}")
        return Command(module, ["-m", module, *args], choose_python(None))
    if script is None:
        raise InputError("audit needs a SCRIPT to run", "See `dtprobe audit -h`.")
    path = script if _is_runnable(script) else _installed(script, choose_python)
    if path.endswith(".ipynb"):
        hint = "Use `with dtprobe.audit():` in its cells."
        raise InputError(f"{quoted_path(path)} is a notebook", hint)
    head = _head_of_program(path)
    if head and not _is_python(head):
        return Command(script, [os.path.abspath(path), *args], None)
    own = os.fsdecode(named[1]) if (named := _INTERPRETER.search(head)) else None
    python = choose_python(own if own and os.path.isfile(own) else None)
    path = os.path.join(os.curdir, path) if path.startswith("-") else path
    return Command(script, [path, *args], python)


def _is_runnable(path: str) -> bool:
    return os.path.exists(os.path.join(path, "__main__.py") if os.path.isdir(path) else path)


def _installed(name: str, choose_python: Callable[[str | None], str]) -> str:
    """Look for a command in the environment that has torch, and then on PATH."""
    is_command = not os.path.dirname(name) and not name.endswith(".py")
    if is_command:
        beside = os.path.dirname(os.path.abspath(choose_python(None)))
        folders = [beside, os.path.join(beside, "Scripts"), *os.get_exec_path()]
        if path := in_folders(name, folders):
            return path
    if os.path.isdir(name):
        cause = f"{quoted_path(name)} is a folder with no __main__.py"
        raise InputError(cause, "Name the script in it.")
    elsewhere = ", and no command of that name is installed" if is_command else ""
    raise InputError(f"the script {quoted_path(name)} does not exist{elsewhere}")


def _head_of_program(path: str) -> bytes:
    """Return nothing for what only Python can run."""
    is_executable = os.path.isfile(path) and os.access(path, os.X_OK | os.R_OK)
    if not is_executable or path.endswith((".py", ".pyz", ".zip")):
        return b""
    with open(path, "rb") as file:
        return file.read(_HEAD_BYTES)


def _is_python(head: bytes) -> bool:
    if head.startswith(b"#!"):
        return b"python" in head.splitlines()[0] or bool(_INTERPRETER.search(head))
    return b"\0" not in head

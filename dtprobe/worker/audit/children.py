"""Learn whether any process that the program starts computes with torch.

A Python child finds `startup/sitecustomize.py` through PYTHONPATH, and a forked child needs no
hook. Each leaves a note in the audit's folder at its first operation, and watches its own children
in the same way. The variables are set with `putenv`, so `os.environ` shows them in no process.
"""

from __future__ import annotations

import contextlib
import os
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from typing import Any

from .hooks import after_import, wrapped

STARTUP = os.path.join(os.path.dirname(os.path.abspath(__file__)), "startup")
# The folders of the audits that this process runs under. There are two if one runs in another.
FOLDERS = "DTPROBE_AUDIT_FOLDERS"
# A note is an empty file, named for its process and for one of these.
_NOTES = {
    ".computed": "the operations in its child processes",
    ".unreachable": "a Python child that was started with -I, -E, -S or an environment of its own",
}
# A command that runs Python without the hook: by an option, or by dropping PYTHONPATH.
_UNREACHABLE = r"""(?x)
    \bpython[\d.]*(\.exe)?["']? (\s+-[bBdOPqsu]+)* \s+-[bBdOPqsu]*[IES]
    | (\benv\s+-i\b | \bPYTHONPATH=(?!\S*\$\{?PYTHONPATH)) .* \bpython[\d.]*\s
"""


def read_notes(folder: str) -> list[str]:
    """Return what the audit could not see, in words."""
    names = os.listdir(folder) if os.path.isdir(folder) else []
    return [text for kind, text in _NOTES.items() if any(name.endswith(kind) for name in names)]


class Children:
    """Watches the processes that this one starts, until it is closed."""

    def __init__(self, folders: Sequence[str]) -> None:
        self._folders = folders
        self._prefixes = {"PYTHONPATH": STARTUP, FOLDERS: os.pathsep.join(folders)}
        self._wrappers = contextlib.ExitStack()
        self._wrap(os, "putenv", self._putenv)
        self._wrap(os, "unsetenv", self._unsetenv)
        self._wrap(os, "system", self._system)
        self._wrap(os, "execv", self._execv)
        for name in ("execve", "posix_spawn", "posix_spawnp"):
            self._wrap(os, name, self._spawn)
        # `subprocess`, `multiprocessing` and joblib all start their processes with these.
        if sys.platform == "win32":
            self._wrap(import_module("_winapi"), "CreateProcess", self._create_process)
        else:
            self._wrap(import_module("_posixsubprocess"), "fork_exec", self._fork_exec)
            self._wrap(sys.modules.get("subprocess"), "_fork_exec", self._fork_exec)
        self._set_variables()
        _open.append(self)

    def close(self) -> None:
        _open.remove(self)
        self._wrappers.close()
        self._set_variables()

    def watch_this_child(self) -> None:
        after_import("torch", self._wait_for_operation)

    def _wait_for_operation(self, _torch: Any) -> None:
        try:
            from .first_operation import wait_for_first_operation

            wait_for_first_operation(lambda: self._note(".computed"))
        except Exception:  # with a torch that is too old to watch, importing it counts as computing
            self._note(".computed")

    def _note(self, kind: str) -> None:
        for folder in self._folders:
            # The folder is gone if this process has outlived the audit.
            with contextlib.suppress(OSError):
                open(os.path.join(folder, f"{os.getpid()}{kind}"), "x").close()

    def _wrap(self, owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
        if hasattr(owner, name):
            self._wrappers.enter_context(wrapped(owner, name, wrapper))

    def _set_variables(self) -> None:
        for name in self._prefixes:
            if name in os.environ:
                os.putenv(name, os.environ[name])
            elif hasattr(os, "unsetenv"):  # Windows has it since Python 3.9
                os.unsetenv(name)
            else:
                os.putenv(name, "")

    def _prefixed(self, name: str, value: Any) -> str:
        return os.pathsep.join(filter(None, (self._prefixes[name], os.fsdecode(value))))

    def _putenv(self, putenv: Callable[..., None], name: Any, value: Any) -> None:
        text = os.fsdecode(name)
        putenv(name, self._prefixed(text, value) if text in self._prefixes else value)

    def _unsetenv(self, unsetenv: Callable[..., None], name: Any) -> None:
        unsetenv(name)
        if os.fsdecode(name) in self._prefixes:
            os.putenv(name, "")

    def _with_variables(self, env: Any) -> Any:
        if not isinstance(env, Mapping):
            return env
        copy = dict(env)
        for name in self._prefixes:
            copy[name] = self._prefixed(name, copy.pop(os.fsencode(name), copy.get(name, "")))
        return copy

    def _check_command(self, command: Any) -> None:
        words = command if isinstance(command, (list, tuple)) else [command]
        texts = (os.fsdecode(each) for each in words if isinstance(each, (str, bytes, os.PathLike)))
        if re.search(_UNREACHABLE, " ".join(texts)):
            self._note(".unreachable")

    def _system(self, system: Callable[..., int], command: Any) -> int:
        self._check_command(command)
        return system(command)

    def _execv(self, execv: Callable[..., None], path: Any, argv: Any) -> None:
        self._check_command(argv)
        execv(path, argv)

    def _spawn(self, spawn: Callable[..., Any], path: Any, argv: Any, env: Any, **more: Any) -> Any:
        self._check_command(argv)
        return spawn(path, argv, self._with_variables(env), **more)

    def _fork_exec(self, fork_exec: Callable[..., int], *args: Any) -> int:
        """The sixth argument is None, or a list of `b"NAME=value"`."""
        self._check_command(args[0])
        if (env := args[5]) is not None:
            variables = self._with_variables(dict(each.split(b"=", 1) for each in env))
            env = [b"=".join(map(os.fsencode, each)) for each in variables.items()]
        return fork_exec(*args[:5], env, *args[6:])

    def _create_process(self, create: Callable[..., Any], *args: Any) -> Any:
        self._check_command(args[1])
        return create(*args[:6], self._with_variables(args[6]), *args[7:])


_open: list[Children] = []


def _after_fork() -> None:
    for each in _open:
        each.watch_this_child()


def start_in_child() -> None:
    """The start-up hook calls this. It gives `os.environ` the values that the parent meant."""
    paths = [each for each in os.environ.pop("PYTHONPATH", "").split(os.pathsep) if each != STARTUP]
    if any(paths):
        os.environ["PYTHONPATH"] = os.pathsep.join(paths)
    folders = os.environ.pop(FOLDERS, "").split(os.pathsep)
    if existing := [each for each in dict.fromkeys(folders) if os.path.isdir(each)]:
        Children(existing).watch_this_child()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_after_fork)

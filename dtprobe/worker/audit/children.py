"""Have the audit start in every Python process that the program starts.

A Python child finds `startup/sitecustomize.py` through PYTHONPATH, and a forked child needs no
hook. Each has an audit of its own, and reaches its own children in the same way. The variables are
set with `putenv`, so `os.environ` shows them in no process.
"""

from __future__ import annotations

import contextlib
import os
import re
import sys
from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any

from .hooks import wrapped
from .process import ProcessAudit
from .ranks import Lineage

_STARTUP = os.path.join(os.path.dirname(os.path.abspath(__file__)), "startup")
# The process's lineage and the audit's folder. There are two entries if one audit runs in another.
_AUDITS = "DTPROBE_AUDITS"
_PROGRAM = Lineage()
# This empty file says that a command started Python without the hook.
UNREACHABLE = "unreachable"
# A command that runs Python without the hook: by an option, or by dropping PYTHONPATH.
_DROPS_HOOK = r"""(?x)
    \bpython[\d.]*(\.exe)?["']? (\s+-[bBdOPqsu]+)* \s+-[bBdOPqsu]*[IES]
    (?!\S*[/\\])  # a C++ compiler is given `-I/usr/include/python3 -I/opt/include`
    | (\benv\s+-i\b | \bPYTHONPATH=(?!.*\$\{?PYTHONPATH))
      [\s\S]* \b(python[\d.]*|torchrun|accelerate|deepspeed|pytest)\s
"""
_LONGEST_SCRIPT = 1 << 16


def _prefixes_for(folder: str, lineage: Lineage) -> dict[str, str]:
    """Return what must stand first in each of these variables, for the audit to start."""
    return {"PYTHONPATH": _STARTUP, _AUDITS: ",".join((*lineage, folder))}


def _with_prefix(prefix: str, value: Any) -> str:
    return os.pathsep.join(filter(None, (prefix, os.fsdecode(value))))


def environment_for(folder: str) -> dict[str, str]:
    """Return the environment of a program that is no Python script, but may start one."""
    environment = dict(os.environ)
    for name, prefix in _prefixes_for(folder, _PROGRAM).items():
        environment[name] = _with_prefix(prefix, environment.get(name, ""))
    return environment


def note_if_unreachable(folder: str, command: Any) -> None:
    """Look at a command that is about to start, and at the shell scripts that it names."""
    words = command if isinstance(command, (list, tuple)) else [command]
    line = " ".join(os.fsdecode(e) for e in words if isinstance(e, (str, bytes, os.PathLike)))
    scripts = (each for each in line.split() if each.endswith(".sh") and os.path.isfile(each))
    # The folder is gone if this process has outlived the audit.
    with contextlib.suppress(OSError):
        if re.search(_DROPS_HOOK, line) or any(map(_script_drops_hook, scripts)):
            open(os.path.join(folder, UNREACHABLE), "w").close()


def _script_drops_hook(path: str) -> bool:
    with open(path, errors="replace") as script:
        text = re.sub(r"(?m)^\s*#.*", "", script.read(_LONGEST_SCRIPT))
    return bool(re.search(_DROPS_HOOK, text))


class Children:
    """Watches the processes that this one starts, until it is closed."""

    def __init__(self, folder: str, lineage: Lineage = _PROGRAM) -> None:
        self._folder, self._lineage, self._started = folder, lineage, 0
        self._prefixes = _prefixes_for(folder, lineage.child(0))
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
        # A fork server that is older than the audit has no hook to pass on.
        server = getattr(sys.modules.get("multiprocessing.forkserver"), "_forkserver", None)
        if server and server._forkserver_pid:
            self._wrap(sys.modules["multiprocessing.spawn"], "get_preparation_data", self._prepare)
        self._set_variables()
        _open.append(self)

    def close(self) -> None:
        _open.remove(self)
        self._wrappers.close()
        self._set_variables()

    def count_child(self) -> None:
        self._started += 1
        self._prefixes = _prefixes_for(self._folder, self._lineage.child(self._started))
        os.putenv(_AUDITS, os.environ.get(_AUDITS, ""))

    def become_forked_child(self) -> None:
        self._lineage, self._started = self._lineage.child(self._started), 0
        ProcessAudit(self._folder, self._lineage, is_forked=True).start()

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
        return _with_prefix(self._prefixes[name], value)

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

    def _before_start(self, command: Any) -> None:
        self.count_child()
        note_if_unreachable(self._folder, command)

    def _system(self, system: Callable[..., int], command: Any) -> int:
        self._before_start(command)
        return system(command)

    def _execv(self, execv: Callable[..., None], path: Any, argv: Any) -> None:
        self._before_start(argv)
        execv(path, argv)

    def _spawn(self, spawn: Callable[..., Any], path: Any, argv: Any, env: Any, **more: Any) -> Any:
        self._before_start(argv)
        return spawn(path, argv, self._with_variables(env), **more)

    def _fork_exec(self, fork_exec: Callable[..., int], *args: Any) -> int:
        """The sixth argument is None, or a list of `b"NAME=value"`."""
        self._before_start(args[0])
        if (env := args[5]) is not None:
            variables = self._with_variables(dict(each.split(b"=", 1) for each in env))
            env = [b"=".join(map(os.fsencode, each)) for each in variables.items()]
        return fork_exec(*args[:5], env, *args[6:])

    def _prepare(self, get_data: Callable[[str], dict[str, Any]], name: str) -> dict[str, Any]:
        self.count_child()
        starter = _StartsWhenUnpickled(self._folder, self._lineage.child(self._started))
        return {**get_data(name), "dtprobe": starter}

    def _create_process(self, create: Callable[..., Any], *args: Any) -> Any:
        self._before_start(args[1])
        return create(*args[:6], self._with_variables(args[6]), *args[7:])


class _StartsWhenUnpickled:
    """A child of `multiprocessing` unpickles this before anything of the program's."""

    def __init__(self, folder: str, lineage: Lineage) -> None:
        self._arguments = folder, lineage

    def __reduce__(self) -> tuple[Any, ...]:
        return _start_unless_spawned, self._arguments


def _start_unless_spawned(folder: str, lineage: Lineage) -> None:
    if not sys.modules["multiprocessing.spawn"].is_forking(sys.argv):
        watch_with_children(folder, lineage)


_open: list[Children] = []


def _before_fork() -> None:
    for each in _open:
        each.count_child()


def _after_fork() -> None:
    for each in _open:
        each.become_forked_child()


def watch_with_children(folder: str, lineage: Lineage = _PROGRAM) -> None:
    ProcessAudit(folder, lineage).start()
    Children(folder, lineage)


def start_in_child() -> None:
    """The start-up hook calls this. It gives `os.environ` the values that the parent meant."""
    paths = [e for e in os.environ.pop("PYTHONPATH", "").split(os.pathsep) if e != _STARTUP]
    if any(paths):
        os.environ["PYTHONPATH"] = os.pathsep.join(paths)
    entries = [each.split(",", 2) for each in os.environ.pop(_AUDITS, "").split(os.pathsep) if each]
    for folder, lineage in {each[2]: Lineage(*each[:2]) for each in entries}.items():
        if os.path.isdir(folder):
            watch_with_children(folder, lineage)


if sys.platform != "win32":
    os.register_at_fork(before=_before_fork, after_in_child=_after_fork)

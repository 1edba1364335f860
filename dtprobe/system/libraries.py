"""Find and load the shared libraries that GPU drivers install."""

import ctypes
import errno
import os
import sys

from dtprobe.core.problems import RunError


def windows_system_folder() -> str:
    """Return System32, where both NVIDIA's and AMD's display drivers put their DLLs."""
    return os.path.join(os.environ.get("WINDIR", r"C:\Windows"), "System32")


def installed(name: str) -> bool:
    """Say whether `load` would find the library, without running any of its code."""
    if sys.platform == "win32":
        return _find_dll(name) is not None
    if sys.platform != "linux":
        return False
    try:
        # With this flag glibc only looks for the file. If that exists, the error has no message.
        ctypes.CDLL(name, os.RTLD_NOLOAD)
    except OSError as cause:
        # A search that ran out of file descriptors does not show that the library is absent.
        out_of_descriptors = os.strerror(errno.EMFILE) in str(cause)
        return out_of_descriptors or not str(cause).startswith(f"{name}: cannot open")
    return True


def load(name: str) -> ctypes.CDLL:
    # On Windows, ctypes does not search PATH, so it is given the full path.
    path = _find_dll(name) if sys.platform == "win32" else None
    try:
        return ctypes.CDLL(path or name)
    except OSError as cause:
        reason = str(cause).removeprefix(f"{name}: ")
        raise RunError(f"could not load {name}: {reason}") from None


def _find_dll(name: str) -> str | None:
    # A relative entry of PATH would let a DLL in the current folder be loaded.
    folders = filter(os.path.isabs, [windows_system_folder(), *os.get_exec_path()])
    return next(filter(os.path.isfile, (os.path.join(folder, name) for folder in folders)), None)

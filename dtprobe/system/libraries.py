"""Shared libraries: whether one is there, and why it does not load."""

from __future__ import annotations

import ctypes
import errno
import os
import sys

from dtprobe.core.problems import RunError


def installed(name: str) -> bool:
    """Whether the loader finds it, without running any of its code."""
    if sys.platform == "win32":
        # Not shutil.which, which before Python 3.12 would look for nvml.dll.exe.
        return any(os.path.isfile(os.path.join(folder, name)) for folder in os.get_exec_path())
    if sys.platform != "linux":
        return False
    try:
        # glibc looks for the file, and fails without a message if it is there.
        ctypes.CDLL(name, os.RTLD_NOLOAD)
    except OSError as cause:
        # A search that ran out of file descriptors says nothing about the library.
        exhausted = os.strerror(errno.EMFILE) in str(cause)
        return exhausted or not str(cause).startswith(f"{name}: cannot open")
    return True


def load(name: str) -> ctypes.CDLL:
    try:
        return ctypes.CDLL(name)
    except OSError as cause:
        said = str(cause).removeprefix(f"{name}: ")
        raise RunError(f"could not load {name}: {said}") from None

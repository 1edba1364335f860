"""Start and stop a child process whose standard streams are pipes, and say how one ended."""

import contextlib
import os
import signal
import sys
import time
from collections.abc import Sequence
from typing import Protocol

# On Windows, a process that crashes exits with the code of its exception (ntstatus.h).
_WINDOWS_CRASHES = {
    0xC0000005: "an access violation",
    0xC0000006: "an error in reading a page of memory",
    0xC0000017: "no memory left",
    0xC000001D: "an illegal instruction",
    0xC0000094: "a division by zero",
    0xC00000FD: "a stack overflow",
    0xC0000135: "a missing DLL",
    0xC0000139: "a DLL of the wrong version",
    0xC0000142: "a DLL that failed to start",
    0xC0000374: "a corrupted heap",
    0xC0000409: "a fatal error",
}


class Process(Protocol):
    """What `subprocess.Popen` and `ForkedProcess` have in common."""

    pid: int

    def poll(self) -> int | None: ...


def start_python(arguments: Sequence[str], message: bytes) -> Process:
    """Start this interpreter again, and write `message` to its stdin.

    multiprocessing cannot be used, as it would run the caller's main module a second time.
    """
    import subprocess

    # In a group of its own, the child does not get the terminal's Ctrl-C.
    process = subprocess.Popen(
        [sys.executable, *arguments],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
    )
    assert process.stdin
    # If the child has already died, its exit status will say why.
    with contextlib.suppress(OSError):
        process.stdin.write(message)
        process.stdin.flush()
    return process


def kill_with_descendants(process: Process) -> None:
    with contextlib.suppress(OSError):
        if sys.platform != "win32":
            os.killpg(process.pid, signal.SIGKILL)
        elif process.poll() is None:
            # This calls TerminateProcess. `lifetime` sees to it that the descendants end too.
            os.kill(process.pid, signal.SIGTERM)


def wait(process: Process, seconds: float) -> int | None:
    """Return the exit status, or None if the process is still running after that time."""
    deadline = time.monotonic() + seconds
    while process.poll() is None and time.monotonic() < deadline:
        time.sleep(0.0005)
    return process.poll()


def exit_reason(status: int | None) -> str:
    """Return a clause such as "crashed with SIGSEGV". `status` is as `subprocess` gives it."""
    if status is not None and status < 0:
        with contextlib.suppress(ValueError):
            return f"crashed with {signal.Signals(-status).name}"
    if status is not None and status >= 0x80000000:
        return f"crashed with {_WINDOWS_CRASHES.get(status, 'an exception')} (0x{status:08X})"
    return f"ended early with status {status}"

"""Make sure that no child process, nor any program that it starts, outlives its parent.

The parent holds the child's stdin open, so that pipe closes however the parent ends.
"""

import contextlib
import os
import signal
import sys
import threading
import time

if sys.platform == "win32":
    import ctypes
    import msvcrt

    from dtprobe.system.windows import JobLimits, kernel32

    # winnt.h: JobObjectExtendedLimitInformation, and JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE.
    _EXTENDED_LIMITS, _KILL_ON_CLOSE = 9, 0x2000

    def end_with_parent() -> None:
        """Call this in the child, before it starts any work."""
        # Only this process has the job's handle. When it ends, Windows kills the job's others.
        job = kernel32.CreateJobObjectW(None, None)
        limits = JobLimits(flags=_KILL_ON_CLOSE)
        size = ctypes.sizeof(limits)
        kernel32.SetInformationJobObject(job, _EXTENDED_LIMITS, ctypes.byref(limits), size)
        # A sandbox's own job may forbid this, and will then do the cleaning up itself.
        with contextlib.suppress(OSError):
            kernel32.AssignProcessToJobObject(job, kernel32.GetCurrentProcess())
        threading.Thread(target=_exit_when_stdin_closes, daemon=True).start()

    def _exit_when_stdin_closes() -> None:
        # It polls, because a blocked read of stdin would also block any DLL that is being loaded.
        with contextlib.suppress(OSError):
            while kernel32.PeekNamedPipe(msvcrt.get_osfhandle(0), None, 0, None, None, None):
                time.sleep(0.2)
        os._exit(1)

elif sys.platform == "linux":
    import fcntl

    def end_with_parent() -> None:
        """Call this in the child, which must lead its process group, before it starts any work."""
        # Linux itself sends the signal, so this needs no thread, and the child can still fork.
        fcntl.fcntl(0, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(0, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(0, fcntl.F_SETFL, os.O_ASYNC | os.O_NONBLOCK)
        # The read returns only if the pipe had closed before the signal was set up.
        with contextlib.suppress(BlockingIOError):
            os.read(0, 1)
            os._exit(1)

else:

    def end_with_parent() -> None:
        """Call this in the child, which must lead its process group, before it starts any work."""
        threading.Thread(target=_exit_when_stdin_closes, daemon=True).start()

    def _exit_when_stdin_closes() -> None:
        os.read(0, 1)
        os.killpg(os.getpid(), signal.SIGKILL)

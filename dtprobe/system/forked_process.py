"""Start a child by forking, which is much quicker than starting a new interpreter."""

import contextlib
import os
import sys
from collections.abc import Callable
from typing import IO

assert sys.platform != "win32"


class ForkedProcess:
    """A copy of this process that runs `work`, in a process group of its own."""

    def __init__(self, work: Callable[[], object]) -> None:
        with contextlib.ExitStack() as child_ends, contextlib.ExitStack() as parent_ends:
            child_stdin, self.stdin = _pipe(reader=child_ends, writer=parent_ends)
            self.stdout, child_stdout = _pipe(reader=parent_ends, writer=child_ends)
            self.stderr, child_stderr = _pipe(reader=parent_ends, writer=child_ends)
            self.pid = os.fork()
            if not self.pid:
                try:
                    os.setsid()
                    parent_ends.close()
                    for number, end in enumerate((child_stdin, child_stdout, child_stderr)):
                        os.dup2(end.fileno(), number)
                    child_ends.close()
                    work()
                finally:
                    os._exit(1)
            parent_ends.pop_all()
        self._status: int | None = None

    def poll(self) -> int | None:
        if self._status is None:
            try:
                ended, status = os.waitpid(self.pid, os.WNOHANG)
            except ChildProcessError:  # SIGCHLD is ignored, so the system has reaped it
                ended, status = self.pid, 0
            self._status = os.waitstatus_to_exitcode(status) if ended else None
        return self._status


def _pipe(
    *, reader: contextlib.ExitStack, writer: contextlib.ExitStack
) -> tuple[IO[bytes], IO[bytes]]:
    """Return a pipe's two ends. Each is closed by the stack that is given for it."""
    read_end, write_end = os.pipe()
    return reader.enter_context(open(read_end, "rb")), writer.enter_context(open(write_end, "wb"))

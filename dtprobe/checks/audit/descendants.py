"""End the processes that an audited program has started."""

from __future__ import annotations

import contextlib
import os
import signal
import sys
import time
from pathlib import Path


class Descendants:
    """Remembers each one that it has seen, since a process gets a new parent when its own ends."""

    def __init__(self, program: int, folder: str) -> None:
        self._known, self._folder = {program}, os.fsencode(folder)
        self.running()

    def running(self) -> set[int]:
        self._known = _with_descendants(self._known, self._folder)
        return self._known

    def end(self, deadline: float) -> None:
        """Send SIGTERM, and SIGKILL to those that still run at the deadline."""
        self._send(signal.SIGTERM)
        while self.running() and time.monotonic() < deadline:
            time.sleep(0.05)
        self._send(getattr(signal, "SIGKILL", signal.SIGTERM))

    def _send(self, number: int) -> None:
        for process in self.running():
            with contextlib.suppress(OSError):
                os.kill(process, number)


if sys.platform == "linux":

    def _with_descendants(known: set[int], folder: bytes) -> set[int]:
        parents, family = {}, set()
        for path in Path("/proc").glob("[0-9]*"):
            process = int(path.name)
            # The process may have ended, or be another user's.
            with contextlib.suppress(OSError):
                state, parent = (path / "stat").read_bytes().rpartition(b")")[2].split()[:2]
                if state == b"Z":
                    continue
                parents[process] = int(parent)
                # The audit's folder in its environment marks one whose parent has ended already.
                if process in known or folder in (path / "environ").read_bytes():
                    family.add(process)
        while children := {each for each in parents.keys() - family if parents[each] in family}:
            family |= children
        return family

else:
    import psutil

    def _with_descendants(known: set[int], folder: bytes) -> set[int]:
        family = set()
        for process in known:
            with contextlib.suppress(psutil.Error):
                if (each := psutil.Process(process)).status() != psutil.STATUS_ZOMBIE:
                    family |= {process, *(child.pid for child in each.children(recursive=True))}
        return family

"""Two small processes that stay beside an audited program. Usage: python guard.py ROLE ARGUMENT ...

Each reads numbers from stdin, which only dtprobe holds open. The first is the program's process id.
This file runs as a script, and imports nothing of dtprobe's.
"""

from __future__ import annotations

import contextlib
import os
import shutil
import signal
import sys
import threading
import time
from collections import Counter
from functools import partial

# A scheduler signals the processes of a job one after the other, within this time.
_SAME_SIGNAL_SECONDS = 0.25


def clean_up(folder: str) -> None:
    """If dtprobe is killed, kill the program and remove the folder. A 0 says that it has ended."""
    program = 0
    for line in sys.stdin:
        program = int(line)
    if program:
        with contextlib.suppress(OSError):
            os.kill(program, getattr(signal, "SIGKILL", signal.SIGTERM))
    # The program may still be writing a file.
    for _ in range(50):
        shutil.rmtree(folder, ignore_errors=True)
        if not os.path.exists(folder):
            return
        time.sleep(0.1)


def relay() -> None:
    """Pass on each signal that dtprobe got, unless the program got it too.

    Nothing in a signal says whether it was sent to a process or to its group. But this process is
    in the same group, so it gets the second kind only. It starts with all signals blocked.
    """
    if sys.platform == "win32":
        return
    program = int(sys.stdin.readline() or 0)
    stops = signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU
    arrived: Counter[int] = Counter()
    # For each signal: when dtprobe last told of it, and how many more had arrived here by then.
    surplus: dict[int, tuple[float, int]] = {}
    change = threading.Condition()

    def count() -> None:
        while number := signal.sigwait(signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}):
            with change:
                arrived[number] += 1
                change.notify()

    def was_discarded(number: int) -> bool:
        """SIGCONT discards a stop signal that has not been read yet, as after a quick `fg`."""
        has_continued = arrived[signal.SIGCONT] > surplus.get(signal.SIGCONT, (0.0, 0))[1]
        return has_continued and number in stops

    threading.Thread(target=count, daemon=True).start()
    for number in map(int, sys.stdin):
        with change:
            # Of two signals that come close together, dtprobe may get only one.
            when, unmatched = surplus.get(number, (0.0, 0))
            if time.monotonic() > when + _SAME_SIGNAL_SECONDS:
                arrived[number] -= unmatched
            shared = change.wait_for(partial(arrived.get, number), _SAME_SIGNAL_SECONDS)
            arrived[number] -= bool(shared)
            # SIGCONT may have discarded a stop in dtprobe too, which then never tells of it.
            for each in (number, *stops) if number == signal.SIGCONT else (number,):
                surplus[each] = time.monotonic(), arrived[each]
            shared = shared or was_discarded(number)
        with contextlib.suppress(OSError):
            if not shared or os.getpgid(program) != os.getpgrp():
                os.kill(program, number)


if __name__ == "__main__":
    if sys.argv[1] == "relay":
        relay()
    else:
        clean_up(sys.argv[2])

"""Let an audited program get each signal once, as it would without dtprobe in front of it.

The program stays in dtprobe's process group, so the terminal is its own as much as dtprobe's.
"""

from __future__ import annotations

import contextlib
import ctypes
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

# These cannot be caught, or tell of something that dtprobe's own process did.
_OWN = "KILL STOP CHLD PIPE XFSZ SEGV BUS FPE ILL TRAP SYS"


@contextlib.contextmanager
def caught(received: list[int], chosen: Callable[[int], bool]) -> Iterator[None]:
    """Add the chosen signals to `received` as they come. Only the main thread can catch any."""
    previous: dict[int, Any] = {}
    try:
        for number in _catchable():
            if chosen(number):
                previous[number] = signal.getsignal(number)
                signal.signal(number, lambda number, _: received.append(number))
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def _catchable() -> Iterable[int]:
    if threading.current_thread() is not threading.main_thread():
        return ()
    if sys.platform == "win32":
        return (signal.SIGINT, signal.SIGBREAK)
    return signal.valid_signals() - {signal.Signals[f"SIG{name}"] for name in _OWN.split()}


def is_ignored(number: int) -> bool:
    return signal.getsignal(number) is signal.SIG_IGN


def has_default(number: int) -> bool:
    """A signal for which the caller of the API has set a handler stays the caller's."""
    if signal.getsignal(number) is signal.default_int_handler:
        return True
    # `getsignal` does not know of a handler that C code has set, as `faulthandler` does.
    handler_in_c = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(
        ("PyOS_getsig", ctypes.pythonapi)
    )
    return signal.getsignal(number) is signal.SIG_DFL and not handler_in_c(number)


@contextlib.contextmanager
def all_blocked() -> Iterator[None]:
    """A process that is started meanwhile inherits this."""
    with contextlib.ExitStack() as stack:
        if sys.platform != "win32":
            previous = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
            stack.callback(signal.pthread_sigmask, signal.SIG_SETMASK, previous)
        yield


def stop_too(received: list[int]) -> None:
    """The program has stopped. After Ctrl-Z, the shell now waits for dtprobe to stop."""
    if sys.platform == "win32":
        return
    job_control = (signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU, signal.SIGCONT)
    last = next((each for each in reversed(received) if each in job_control), signal.SIGCONT)
    if last != signal.SIGCONT:
        handler = signal.signal(last, signal.SIG_DFL)
        signal.raise_signal(last)
        signal.signal(last, handler)

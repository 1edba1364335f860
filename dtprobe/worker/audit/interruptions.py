"""Tell the audit's own failures from the program's exceptions that arrive while the audit runs.

Python runs a signal handler in whatever code the main thread is in, and one thread can raise an
exception in another. Programs use both for time limits.
"""

from __future__ import annotations

import signal
import traceback
from types import FrameType

_OWN_PACKAGES = ("builtins", "torch", "numpy", __name__.partition(".")[0])


def reraise_interruption(failure: BaseException | None) -> None:
    """Raise the program's exception, if that is what `failure` is or was caused by."""
    while failure is not None:
        if _is_the_programs(failure):
            raise failure from failure.__cause__
        failure = failure.__cause__


def _is_the_programs(failure: BaseException) -> bool:
    package = type(failure).__module__.partition(".")[0]
    if package not in _OWN_PACKAGES or isinstance(failure, TimeoutError):
        return True
    frames = [frame for frame, _ in traceback.walk_tb(failure.__traceback__)]
    return any(map(_is_signal_handler, frames[1:], frames))


def _is_signal_handler(frame: FrameType, caller: FrameType) -> bool:
    """Know a handler by its arguments or by its registration, since it may delete either."""
    arguments = [
        each
        for value in frame.f_locals.values()
        for each in (value if type(value) is tuple else [value])
    ]
    if any(each is caller for each in arguments) and any(type(each) is int for each in arguments):
        return True
    handlers = map(signal.getsignal, signal.valid_signals())
    return any(getattr(each, "__code__", None) is frame.f_code for each in handlers)

"""What an observer of the program's calls implements, and what it may use."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .calls import Call
from .examination import Examiner
from .history import History
from .report import Report
from .sites import Names, Site


@dataclass(frozen=True)
class Context:
    history: History
    examiner: Examiner
    names: Names
    # The folder in which to save the arguments of wrong kernels.
    saved_calls: str | None
    # What the audit could not see so far, in words.
    not_seen: dict[str, None]
    # False if the program may have computed with torch before the audit began.
    from_start: bool
    # Call this when the last report is out of date, so that the new one survives a crash.
    notify: Callable[[], None]
    # Call this to get `escaped`, which costs a little from then on.
    watch_escapes: Callable[[], None]


class Observer:
    """It gets every call, in the program's order, and knows of no other observer."""

    def observe(self, call: Call) -> None:
        raise NotImplementedError

    def escaped(self, tensor: Any, site: Site) -> None:
        """The program has printed or saved this tensor, or handed it to numpy or to C code."""

    def report(self) -> Report:
        return Report()

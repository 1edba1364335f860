"""How an auditor works: the user's options, and what the code that starts it adds."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from .observer import Context, Observer
from .observers import OBSERVERS
from .options import Options
from .ranks import Lineage
from .report import Report


@dataclass(frozen=True)
class Settings(Options):
    # A call with more elements than this is judged in parts.
    whole_up_to: int = 1 << 19
    judges_kernels: bool = True
    judges_repeats: bool = True
    # Called with the report so far, soon after each change, so that a crash loses little.
    publish: Callable[[Report], None] | None = None
    # False if the program may have computed with torch before the audit began.
    from_start: bool = True
    # Ask it late: a process may learn its rank only in `init_process_group`.
    process_name: Callable[[], str] = Lineage().name
    exact_ranges: bool = False
    observers: Sequence[Callable[[Context], Observer]] = tuple(OBSERVERS)

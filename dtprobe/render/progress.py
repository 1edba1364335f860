"""Show one progress bar for each device on a terminal's stderr, and leave nothing behind."""

import math
import os
from datetime import timedelta

from rich.console import Console
from rich.progress import (
    BarColumn,
    Progress,
    ProgressColumn,
    Task,
    TaskID,
    TextColumn,
    TimeElapsedColumn,
)
from rich.progress_bar import ProgressBar
from rich.table import Table

_BAR_WIDTH = 24


class _TimeLeft(ProgressColumn):
    """A bar that fills as a run of known length goes on, and the time that is left."""

    def __init__(self, seconds: float) -> None:
        super().__init__()
        self._seconds = seconds

    def render(self, task: Task) -> Table:
        elapsed = self._seconds if task.finished else task.elapsed or 0
        left = math.ceil(self._seconds - elapsed)
        words = f"{timedelta(seconds=left)} left" if left > 0 else "finishing"
        row = Table.grid(padding=(0, 1))
        row.add_row(
            ProgressBar(self._seconds, elapsed, _BAR_WIDTH), "done" if task.finished else words
        )
        return row


class Bars:
    def __init__(self, seconds: float | None = None) -> None:
        """The bars count checks, or time if the run is meant to take so many `seconds`."""
        self._tasks: dict[str, TaskID] = {}
        by_checks = (
            BarColumn(_BAR_WIDTH),
            TextColumn("{task.completed}/{task.total}"),
            TimeElapsedColumn(),
        )
        self._progress = Progress(
            TextColumn("{task.description}", markup=False),
            *([_TimeLeft(seconds)] if seconds else by_checks),
            TextColumn("{task.fields[doing]}", markup=False),
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        if hasattr(os, "register_at_fork"):
            # It is unsafe to fork beside the thread that draws. The next update starts it again.
            os.register_at_fork(before=self.close)

    def update(self, device: str, doing: str, done: int, total: int) -> None:
        if device not in self._tasks:
            self._tasks[device] = self._progress.add_task(device, total=total, doing=doing)
        self._progress.update(self._tasks[device], completed=done, total=total, doing=doing)
        self._progress.start()

    def close(self) -> None:
        if self._progress.live.is_started:
            self._progress.stop()

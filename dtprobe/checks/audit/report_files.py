"""Read the reports that the program's processes keep in the audit's folder."""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import msgspec

from dtprobe.checks.audit.joining import join_processes
from dtprobe.worker.audit.children import UNREACHABLE, Children
from dtprobe.worker.audit.options import Options, write_options
from dtprobe.worker.audit.process import REPORT_SUFFIX
from dtprobe.worker.audit.report import Report

_NOT_WRITTEN = "a process whose report could not be written"
_NOT_REACHED = "a Python child that was started with -I, -E, -S or without the old $PYTHONPATH"


class ReportFiles:
    """It is asked twice a second, so it reads only the files that have changed."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._known: dict[str, tuple[object, Report]] = {}
        self._last: tuple[object, Report | None] = None, None

    def joined(self, *others: Report, stopped: bool = False) -> Report | None:
        """Return None if no process has written a report."""
        names = sorted(os.listdir(self._folder)) if os.path.isdir(self._folder) else []
        reports = [self._read(name) for name in names if name.endswith(REPORT_SUFFIX)]
        state = names, reports, others, stopped
        if state != self._last[0]:
            written = [*others, *filter(None, reports)]
            gaps = {_NOT_WRITTEN: None in reports, _NOT_REACHED: UNREACHABLE in names}
            not_seen = tuple(text for text, applies in gaps.items() if applies)
            own = Report(not_seen=not_seen, stopped=stopped)
            self._last = state, join_processes([*written, own]) if written else None
        return self._last[1]

    def _read(self, name: str) -> Report | None:
        path = Path(self._folder, name)
        try:
            status = path.stat()
            stamp = status.st_ino, status.st_mtime_ns, status.st_size
            if name not in self._known or self._known[name][0] != stamp:
                self._known[name] = stamp, msgspec.json.decode(path.read_bytes(), type=Report)
        except (OSError, msgspec.DecodeError):
            return None
        return self._known[name][1]


@contextlib.contextmanager
def children_watched(options: Options) -> Iterator[ReportFiles]:
    """Audit the processes that this one starts during a block."""
    folder, process = tempfile.mkdtemp(prefix="dtprobe-audit-"), os.getpid()
    try:
        write_options(options, folder)
        with contextlib.closing(Children(folder)):
            yield ReportFiles(folder)
    finally:
        # A forked child may leave the block too.
        if os.getpid() == process:
            shutil.rmtree(folder, ignore_errors=True)

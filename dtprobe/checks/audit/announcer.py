"""Tell of each finding while the program still runs, since training may go on for days."""

from __future__ import annotations

import time
from collections.abc import Callable

from dtprobe.checks.audit.conclusion import result_of
from dtprobe.documents.audit import AuditResult
from dtprobe.worker.audit.report import Report

# A program that ends this soon after a finding gives its full answer instead.
_SECONDS_OF_DELAY = 1.0
# Later findings mostly follow from the first ones.
_MOST_ANNOUNCED = 10


class Announcer:
    def __init__(self, tell: Callable[[AuditResult], None]) -> None:
        self._tell = tell
        self._first_seen: dict[object, float] = {}
        self._announced: set[object] = set()

    def update(self, report: Report) -> None:
        now = time.monotonic()
        for finding in report.certain_failures():
            fault = finding.fault
            is_due = now - self._first_seen.setdefault(fault, now) >= _SECONDS_OF_DELAY
            if is_due and fault not in self._announced and len(self._announced) < _MOST_ANNOUNCED:
                self._announced.add(fault)
                self._tell(result_of(finding, None, report.torch or ""))

"""Put together one process's report, and publish it while the program runs."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from dataclasses import replace

import torch

from .checksums import Checksums
from .interruptions import reraise_interruption
from .observer import Observer
from .ranks import current_rank
from .report import ENDED_ABRUPTLY, Finding, Report, join_observers
from .settings import Settings
from .steps import Steps

_SECONDS_BETWEEN_REPORTS = 1.0


class Reporter:
    # The auditor sets these, once it has made them.
    observers: Sequence[Observer]
    checksums: Checksums

    def __init__(self, settings: Settings, steps: Steps) -> None:
        self._settings, self._steps = settings, steps
        self.not_seen: dict[str, None] = {}
        self._own_errors: dict[str, str] = {}
        self._stopped = False
        # When the next report is to be published, by `time.perf_counter`.
        self.due = 0.0 if settings.publish else math.inf
        # The count of calls in the last report, if that one was whole.
        self.published_whole: int | None = 0

    def publish_soon(self) -> None:
        if self._settings.publish:
            self.due = 0.0

    def failed_on(self, title: str, failure: Exception) -> None:
        """Note an exception in the audit's own code."""
        reraise_interruption(failure)
        message = f"{type(failure).__name__}: {' '.join(str(failure).split())[:200]}"
        # After an assertion on a GPU every call fails, and the program gets that error too.
        if "device-side assert" not in message:
            self._own_errors.setdefault(title, message)

    def publish_if_due(self) -> None:
        publish, now = self._settings.publish, time.perf_counter()
        if publish and now > self.due:
            self.due, self.published_whole = now + _SECONDS_BETWEEN_REPORTS, None
            # If this turns out to be the last report, the program has ended without warning.
            report = self.report(ENDED_ABRUPTLY)
            if self._settings.fail_fast and not self._stopped and report.has_failed():
                self._stopped = True
                publish(self.report())
                # Unlike a signal, this closes the program's files, and saves no checkpoint.
                raise SystemExit(1)
            publish(report)

    def report(self, *also_not_seen: str) -> Report:
        report = join_observers([observer.report() for observer in self.observers])
        # A value that is still unread might have been dropped, had the program gone on.
        findings = [each for each in report.findings if each.certain or not self._stopped]
        rank = current_rank()
        return replace(
            report,
            findings=self._with_steps_corrected(findings),
            sources=self._with_steps_corrected(report.sources),
            own_errors=self._own_errors,
            not_seen=(*self.not_seen, *report.not_seen, *also_not_seen),
            calls=self._steps.calls_so_far(),
            torch=str(torch.__version__),
            stopped=self._stopped,
            collectives=self.checksums.logs(self._steps.corrected),
            process=self._settings.process_name(),
            ranks=(rank.number,) if rank else (),
            world_size=rank.world_size if rank else 1,
        )

    def _with_steps_corrected(self, findings: Sequence[Finding]) -> tuple[Finding, ...]:
        return tuple(replace(e, step=self._steps.corrected(e.step, e.call)) for e in findings)

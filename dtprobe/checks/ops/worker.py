"""Run cases in the user's interpreter, and start it again when one crashes or hangs."""

from __future__ import annotations

import threading
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import msgspec

from dtprobe.core.devices import Device
from dtprobe.runner import ProcessLostError
from dtprobe.runner.session import Session, let_idle_threads_sleep
from dtprobe.worker.ops.cases import Row
from dtprobe.worker.ops.runs import Outcome, Run

# A kernel that always crashes or hangs would take minutes to say so for each case. After this many
# in one operation and format, its remaining cases are not tried.
_MOST_CRASHES, _MOST_HANGS = 20, 3
# A compiled or a large case may take this many times as long as another.
_SLOW = 15
# The seconds that an overdue worker has to end itself.
_GRACE = 2
NOT_TRIED = Outcome("error", "was not tried, after too many crashes or hangs")


def torch_device(device: Device) -> str:
    """Return "cpu", "cuda", "hip", "xpu" or "mps"."""
    return {"opencl": "xpu", "metal": "mps"}.get(device.runtime, device.runtime)


@dataclass(frozen=True)
class WorkerSettings:
    """What all the workers of one device share."""

    python: str | None
    device: Device
    seed: int
    # The time after which an ordinary case counts as hung.
    seconds: float
    # By operation and format.
    crashes: Counter[tuple[str, str]] = field(default_factory=Counter)
    hangs: Counter[tuple[str, str]] = field(default_factory=Counter)

    def has_given_up(self, row: Row, run: Run) -> bool:
        key = row.name, run.format
        return self.crashes[key] >= _MOST_CRASHES or self.hangs[key] >= _MOST_HANGS


class CaseWorker:
    """One process of the user's interpreter at a time."""

    def __init__(self, settings: WorkerSettings) -> None:
        self._settings = settings
        self._session: Session | None = None
        let_idle_threads_sleep()
        self.version, self.release = self.session().version, self.session().release

    def session(self) -> Session:
        if self._session is None:
            self._session = Session("torch", self._settings.python, self._settings.device)
        return self._session

    def run(self, row: Row, runs: Sequence[Run]) -> list[Outcome]:
        """Return an outcome for each run."""
        outcomes: dict[Run, Outcome] = {}
        for run in runs:
            if (since := row.cases[run.case].since) > self.release:
                outcomes[run] = Outcome("skip", f"it needs torch {'.'.join(map(str, since))}")
        given_up = self._settings.has_given_up
        while left := [run for run in runs if run not in outcomes and not given_up(row, run)]:
            answers, hung = self._run_until_lost(row, left)
            outcomes.update(zip(left, answers, strict=False))
            if answers[-1].needs_restart:
                losses = self._settings.hangs if hung else self._settings.crashes
                losses[row.name, left[len(answers) - 1].format] += 1
                self.close()
        return [outcomes.get(run, NOT_TRIED) for run in runs]

    def _run_until_lost(self, row: Row, runs: Sequence[Run]) -> tuple[list[Outcome], bool]:
        """Return the outcomes up to the first that needs a restart, and whether that one hung."""
        session = self.session()
        slow = any(row.cases[run.case].is_slow for run in runs)
        seconds = self._settings.seconds * (_SLOW if slow else 1)
        request = {"check": row.name, "runs": runs, "seed": self._settings.seed, "seconds": seconds}
        answers: list[Outcome] = []
        with _Deadline(session, seconds) as deadline:
            try:
                for fields in session.stream("ops.execute.run_cases", **request):
                    answers.append(msgspec.convert(fields, Outcome))
                    deadline.renew()
                    if answers[-1].needs_restart:
                        break
            except ProcessLostError as cause:
                hung = deadline.left() <= 0
                text = f"did not finish within {seconds:g} s" if hung else f"was fatal: {cause}"
                return [*answers[: len(runs) - 1], Outcome("error", text, needs_restart=True)], hung
        return answers, False

    def close(self) -> None:
        if self._session:
            self._session.close()
        self._session = None


class _Deadline:
    """Kill a worker that is overdue, and too damaged to end itself.

    Ending itself comes first, because a kill does not reach a worker behind a wrapper script.
    """

    def __init__(self, session: Session, seconds: float) -> None:
        self._session, self._seconds, self._done = session, seconds, threading.Event()
        self.renew()

    def __enter__(self) -> _Deadline:
        threading.Thread(target=self._watch, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()

    def renew(self) -> None:
        self._due = time.monotonic() + self._seconds

    def left(self) -> float:
        return self._due - time.monotonic()

    def _watch(self) -> None:
        while not self._done.wait(self.left() + _GRACE):
            if self.left() + _GRACE <= 0:
                self._session.close()
                return

"""The parent's record of one device's checks, which leaves no planned check unreported."""

from __future__ import annotations

from collections.abc import Iterable

from dtprobe.core.devices import Device
from dtprobe.core.problems import InputError, Problem, error
from dtprobe.core.text import listing
from dtprobe.core.verdicts import NOT_RUN, Status
from dtprobe.documents.findings import Result, Versions
from dtprobe.runner import Suite
from dtprobe.runner.child import BadInput, CheckEnded, Planned, Started
from dtprobe.system.isolation import Failure


class DeviceRun:
    def __init__(self, suite: Suite, device: Device) -> None:
        self.suite, self.device = suite, device
        self.remaining = list(suite.expected(device))
        self.finished: list[str] = []
        self.versions: Versions = {}
        self.results: dict[str, Result] = {}
        self.facts: list[object] = []
        self._problems: list[Problem] = []
        # Whether the current process has opened the device.
        self._is_open = False
        # Why no more processes are started for it.
        self._given_up: str | None = None

    def receive(self, message: object) -> None:
        """Take in one message from the device's process, or the `Failure` of that process."""
        match message:
            case Started():
                pass
            case Planned(names, versions):
                self.remaining, self.versions, self._is_open = list(names), versions, True
            case Result():
                # A check may pass on the result of a later one that runs beside it.
                is_later = message.name in self.remaining[1:]
                self._record(message.name if is_later else self.remaining[0], message)
            case CheckEnded():
                self.finished.append(self.remaining.pop(0))
            case Problem():
                self._problems.append(message)
            case BadInput(cause, hint):
                raise InputError(cause, hint)
            case Failure():
                self._process_failed(message)
            case _:
                self.facts.append(message)

    def join(self, check: str) -> bool:
        """Add a joint check, and return whether the device is fit to take part in it."""
        if check in self.finished:
            return False
        self.remaining.append(check)
        if self._given_up:
            self._end_check_with_error(self._given_up)
        return not self._given_up

    def interrupt(self, joint_checks: Iterable[str]) -> None:
        """End the run at Ctrl-C. A long check keeps the result that it had reached."""
        self.remaining += [c for c in joint_checks if c not in (*self.finished, *self.remaining)]
        while self.remaining:
            if self.remaining[0] in self.results:
                self.finished.append(self.remaining.pop(0))
            else:
                self._end_check_with_error("interrupted")

    def problems(self, required: frozenset[str], *, optional: bool) -> list[Problem]:
        """Return the problems that the checks raised, and those that their results amount to.

        If the device is `optional`, it is no error that all its checks were skipped.
        """
        problems, results = list(dict.fromkeys(self._problems)), self.results.values()
        if all(result.status is Status.SKIP for result in results):
            name = self.device.id
            nothing_ran = error("nothing-ran", f"nothing ran on {name}", device=name)
            return problems if optional else [*problems, nothing_ran]
        reasons = dict.fromkeys(r.reason for r in results if r.status is Status.ERROR)
        problems += (self._error(NOT_RUN, reason) for reason in reasons)
        if missed := [r.name for r in results if r.status is Status.SKIP and r.name in required]:
            reason = f"asked for, and did not run: {listing(missed)}"
            problems.append(self._error("asked-not-run", reason))
        return problems

    def _process_failed(self, failure: Failure) -> None:
        """A crash costs one check. The others stay in `remaining`, for a new process to run."""
        was_open, self._is_open = self._is_open, False
        if not self.remaining:
            doing = "closing the device" if was_open else "set-up"
            self._problems.append(self._error("clean-up-failed", failure.describe(doing)))
            return
        reason = failure.describe(self.remaining[0] if was_open else "set-up")
        self._end_check_with_error(reason)
        can_go_on = was_open and failure.cause != "timed-out"
        self._given_up = None if can_go_on else reason
        while self.remaining and not can_go_on:
            self._end_check_with_error(reason)

    def _end_check_with_error(self, reason: str) -> None:
        name = self.remaining.pop(0)
        self._record(name, self.suite.not_run(self.device, name, Status.ERROR, reason))
        self.finished.append(name)

    def _record(self, name: str, result: Result) -> None:
        """Keep a failure that a check has found, even if it cannot finish, or passes when rerun."""
        earlier = self.results.get(name)
        has_failed = earlier is not None and earlier.status is Status.FAIL
        if has_failed and result.status in (Status.ERROR, Status.SKIP):
            self._problems.append(self._error("cut-short", result.reason))
        elif not has_failed or result.status is Status.FAIL:
            self.results[name] = result

    def _error(self, code: str, reason: str | None) -> Problem:
        return error(code, f"{self.device.id}: {reason}", device=self.device.id)

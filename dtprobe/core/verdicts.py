"""The statuses of checks and measurements, and the problems that they amount to."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from enum import Enum

from dtprobe.core.problems import Problem, error


class Status(str, Enum):
    """The verdict of a check or a measurement."""

    PASS = "pass"
    DEVIATES = "deviates"
    FAIL = "fail"
    SKIP = "skip"
    ERROR = "error"


# The code of the problems that only repeat what results with the status `error` say.
_NOT_RUN = "not-run"


def unfinished(device: str, outcomes: Sequence[tuple[Status, str | None]]) -> list[Problem]:
    """The problems that a device's statuses and reasons amount to. Skipping all is no pass."""
    if all(status is Status.SKIP for status, _ in outcomes):
        return [error("nothing-ran", f"nothing ran on {device}", None, device)]
    reasons = dict.fromkeys(reason for status, reason in outcomes if status is Status.ERROR)
    return [error(_NOT_RUN, f"{device}: {reason}", None, device) for reason in reasons]


def beyond_results(problems: Iterable[Problem]) -> list[Problem]:
    """For output in which the results have already said why they could not run."""
    return [problem for problem in problems if problem.code != _NOT_RUN]

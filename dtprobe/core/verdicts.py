"""The statuses of checks."""

from __future__ import annotations

from collections.abc import Iterable
from enum import Enum

from dtprobe.core.problems import Problem


class Status(str, Enum):
    PASS = "pass"
    DEVIATES = "deviates"
    FAIL = "fail"
    SKIP = "skip"
    ERROR = "error"

    def __str__(self) -> str:
        return self.value


# The code of the problems that only repeat what results with the status `error` say.
NOT_RUN = "not-run"


def beyond_results(problems: Iterable[Problem]) -> list[Problem]:
    """For output in which the results have already said why they could not run."""
    return [problem for problem in problems if problem.code != NOT_RUN]

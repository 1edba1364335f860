"""What the JSON documents share."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from enum import Enum
from typing import Any

from dtprobe.errors import Problem, error

SCHEMA_VERSION = 1

Document = dict[str, Any]


class Status(str, Enum):
    """The verdict of a check or a measurement."""

    PASS = "pass"
    DEVIATES = "deviates"
    FAIL = "fail"
    SKIP = "skip"
    ERROR = "error"


# The code of the problems that only repeat what results with the status `error` say.
NOT_RUN = "not-run"


def unfinished(device: str, outcomes: Sequence[tuple[Status, str | None]]) -> list[Problem]:
    """The problems that a device's statuses and reasons amount to. Skipping all is no pass."""
    if all(status is Status.SKIP for status, _ in outcomes):
        return [error("nothing-ran", f"nothing ran on {device}", None, device)]
    reasons = dict.fromkeys(reason for status, reason in outcomes if status is Status.ERROR)
    return [error(NOT_RUN, f"{device}: {reason}", None, device) for reason in reasons]


def document(kind: str, problems: Iterable[Problem], **body: Any) -> Document:
    return {
        "kind": kind,
        "schema_version": SCHEMA_VERSION,
        **body,
        "problems": [vars(problem) for problem in problems],
    }

"""The statuses of checks."""

from enum import Enum


class Status(str, Enum):
    PASS = "pass"
    DEVIATES = "deviates"
    FAIL = "fail"
    SKIP = "skip"
    ERROR = "error"

    def __str__(self) -> str:
        return self.value


# The code of a problem that repeats the reason of a result whose status is `error`.
NOT_RUN = "not-run"

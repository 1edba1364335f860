"""Exit codes, the error for bad input, and the problems that documents carry."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from enum import IntEnum
from typing import Literal

from dtprobe.core.secrets import redact


class Exit(IntEnum):
    OK = 0
    FAILED = 1
    USAGE = 2
    UNKNOWN = 3
    INTERRUPTED = 130
    PIPE_CLOSED = 141


class InputError(ValueError):
    """Bad usage or bad input (exit 2). The message names the cause, the hint the fix."""

    def __init__(self, message: str, hint: str | None = None) -> None:
        super().__init__(redact(message))
        self.hint = hint and redact(hint)


# The GPUs' order is unknown. This is a warning in `list`, and an error if `-d` gives an index.
ORDER_UNKNOWN = "order-unknown"
INTERRUPTED = "interrupted"
# `--expect-gpus` is not met. Other errors mean "could not find out"; this one is a failure.
GPU_COUNT = "gpu-count"
# A check left out some of a device's units. This is a warning, and an error under `--strict`.
UNITS_NOT_REACHED = "units-not-reached"


@dataclass(frozen=True)
class Problem:
    """Something the user should know. An error means that the answer is incomplete."""

    severity: Literal["warning", "error"]
    code: str
    message: str
    hint: str | None = None
    # A device id, an id prefix ("cuda") for all of one vendor, or None for the whole answer.
    device: str | None = None


def warning(code: str, message: str, hint: str | None = None, device: str | None = None) -> Problem:
    return Problem("warning", code, message, hint, device)


def error(code: str, message: str, hint: str | None = None, device: str | None = None) -> Problem:
    return Problem("error", code, message, hint, device)


# What a document says after Ctrl-C.
RUN_INTERRUPTED = error(INTERRUPTED, "the run was interrupted")


def incomplete(problems: Iterable[Problem]) -> bool:
    return any(each.severity == "error" and each.code != GPU_COUNT for each in problems)


def broken_devices(problems: Iterable[Problem]) -> set[str | None]:
    return {problem.device for problem in problems if problem.severity == "error"}


def exit_code(problems: Collection[Problem], *, failed: bool = False) -> Exit:
    """A failure is exit 1 even if something else could not be found out."""
    if failed or any(problem.code == GPU_COUNT for problem in problems):
        return Exit.FAILED
    return Exit.UNKNOWN if incomplete(problems) else Exit.OK


class RunError(Exception):
    """A device, driver or library could not do the work (exit 3)."""

    def __init__(self, message: str) -> None:
        super().__init__(redact(message))

"""What `ops` reports."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from dtprobe.core.verdicts import Status
from dtprobe.documents.findings import Findings, Result, Value

ExecutionMode = Literal["eager", "compile"]


def overall_status(statuses: Iterable[Status]) -> Status:
    """Return the worst. A group is skipped only if all of it was."""
    order = (Status.FAIL, Status.ERROR, Status.DEVIATES, Status.PASS, Status.SKIP)
    return min(statuses, key=order.index)


def check_name(check: str, format: str, mode: str) -> str:
    return f"{check} {format}" + (" compiled" if mode == "compile" else "")


@dataclass(frozen=True, kw_only=True)
class KernelFault:
    """One wrong call, which stands for the others of its kind."""

    # Such as "sum(bf16[2, 32769], dim=1)".
    call: str
    phase: Literal["forward", "backward"] = "forward"
    # What is unusual about the call, such as "a transposed view".
    condition: str | None = None
    # The back end that was selected. None if torch chose.
    backend: str | None = None
    # The rest of the text is whole sentences.
    finding: str
    sizes: str | None = None
    # The smallest size that was found wrong, where the size below it is right.
    wrong_from: int | None = None
    workaround: str | None = None
    known: str | None = None
    # The script that `--repro` wrote.
    repro: str | None = None

    @property
    def circumstances(self) -> str:
        return " and ".join(filter(None, [self.condition, self.backend]))


@dataclass(frozen=True, kw_only=True)
class OperationResult(Result):
    """All the cases of one operation, in one format and mode."""

    COMPARED = ("unexplained_calls", "wrong_cases")

    check: str
    format: str
    mode: ExecutionMode
    family: str = ""
    # The calls that were judged. One case counts once for each back end that ran it.
    cases: int = 0
    wrong_cases: int = 0
    # Those that crashed, hung or raised an error, and those that were then not tried.
    unfinished_cases: int = 0
    # Those that were not run, as when torch has no kernel for them, and each reason for that.
    skipped_cases: int = 0
    skip_reasons: tuple[str, ...] = ()
    # With `--large`: how many cases ran past 2^31 and past 2^32 elements, and how many did not.
    cases_past_2_31: int = 0
    cases_past_2_32: int = 0
    large_cases_skipped: int = 0
    # The largest, in epsilons of the format. None if nothing ran, or if it cannot be measured.
    error: float | None = None
    # For a deviation: a sentence about the call that shows it best.
    example: str | None = None
    faults: tuple[KernelFault, ...] = ()
    # The bugs that this release of torch is known to have, if they explain every wrong case.
    known_bugs: tuple[str, ...] = ()
    # For a failure: the number and a hash of the wrong calls that look like no known bug. By this
    # a baseline tells its own fault from another in the same operation.
    unexplained_calls: str | None = None

    @property
    def name(self) -> str:
        return check_name(self.check, self.format, self.mode)

    @property
    def is_acceptable(self) -> bool:
        return super().is_acceptable or (self.status is Status.FAIL and not self.unfinished_cases)

    def compared_values(self) -> tuple[Value, ...]:
        # The count is all that a baseline of 0.3.0 has. For a known bug it varies from run to run.
        is_counted = self.status is Status.FAIL and self.unexplained_calls != "0"
        return self.unexplained_calls, self.wrong_cases if is_counted else None


@dataclass(frozen=True, kw_only=True)
class Operations(Findings):
    """`dtprobe ops`."""

    COMMAND = "ops"

    kind: Literal["ops"] = "ops"
    results: tuple[OperationResult, ...]
    seed: int = 0

"""What `audit` reports."""

from dataclasses import dataclass, field
from typing import Literal

from dtprobe.documents.comparison import Comparison, Phase, RecordedTrace
from dtprobe.documents.findings import Findings, Result

NOT_ALL_SEEN = "not-all-seen"

Cause = Literal["wrong-kernel", "overflow", "underflow", "rounding", "invalid", "bad-input"]


@dataclass(frozen=True, kw_only=True)
class AuditResult(Result):
    """A finding, or an operation whose judged calls all agreed with float64."""

    COMPARED = ("cause",)

    # The aten name, such as `addmm`, or a custom operation's, such as `mylib::kernel`.
    operation: str
    # None for a pass, for a deviation, and where it could not be told whose fault it is.
    cause: Cause | None = None
    # A case that has advice of its own, such as `diverged` or `ignored-labels`.
    situation: str | None = None
    # For a wrong kernel: whether a second call was wrong too. None if there was no second call.
    repeats: bool | None = None
    # When it first happened: the optimiser's step or else the call of the outermost module, from 1.
    step: int | None = None
    # The rank on which it began, and all the ranks that have it. None in a single process.
    rank: int | None = None
    ranks: tuple[int, ...] = ()
    # The child process that has it, unless that is a rank: `worker 1`, or `child 2`.
    process: str | None = None
    phase: Phase | None = None
    # In the backward pass, autograd's name for the gradient: `SqrtBackward0`.
    node: str | None = None
    module: str | None = None
    # The other modules in which the same line gives the same finding.
    other_modules: tuple[str, ...] = ()
    # The innermost line of the user's code. A backward operation has its forward call's line.
    file: str | None = None
    line: int | None = None
    # The innermost line of an installed package, such as transformers, if that is further in.
    library_file: str | None = None
    library_line: int | None = None
    # The result's type, and the type and shape of the first few inputs: `f16[8, 512]`.
    format: str | None = None
    inputs: tuple[str, ...] = ()
    # The parameter or buffer that held a bad input, or that an optimiser was updating.
    weight: str | None = None
    advice: str | None = None
    # How many calls gave this finding or, for a pass, were judged.
    calls: int = 0
    # The script that `--repro` wrote.
    repro: str | None = None
    # Counts from 1 among findings that would otherwise have one name.
    occurrence: int = 1

    @property
    def name(self) -> str:
        """It has no line number, so that a baseline survives an edit of the program."""
        words = [self.operation, self.format]
        if self.phase == "backward":
            words.append("backward")
        if self.module:
            words.append(f"in {self.module}")
        if self.occurrence > 1:
            words.append(f"({self.occurrence})")
        return " ".join(filter(None, words))

    @property
    def subject(self) -> str:
        return self.operation

    def fault_location(self) -> str | None:
        rank = None if self.rank is None else f"rank {self.rank}"
        return ", ".join(filter(None, (rank, self.module))) or None


@dataclass(frozen=True, kw_only=True)
class HarmlessValue:
    """A NaN, an infinity or a lost gradient that did not matter."""

    operation: str
    module: str | None
    file: str | None
    line: int | None
    reason: str
    # Why it did not matter. In a report of 0.3.0, `reason` ends with this.
    outcome: str | None = None


@dataclass(frozen=True, kw_only=True)
class Audit(Findings):
    """`dtprobe audit`. Its results are the findings, earliest first, and then the passes."""

    COMMAND = "audit"

    kind: Literal["audit"] = "audit"
    results: tuple[AuditResult, ...]
    # The script or the module. None for `with dtprobe.audit()`.
    program: str | None = None
    # Negative for a signal.
    program_exit_code: int | None = None
    # How many processes computed with torch, which ranks they had, and how many the job has.
    processes: int = 1
    ranks: tuple[int, ...] = ()
    world_size: int = 1
    # How many results of `all_reduce` and `all_gather` were compared between ranks.
    collectives_compared: int = 0
    # If the job has ranks elsewhere: what `--from` needs to join them. Its form may change.
    node: str | None = None
    # How many calls were watched, how many of those were judged, and how many only in part.
    calls: int = 0
    calls_judged: int = 0
    calls_judged_in_part: int = 0
    # The operations with a call that could not be judged, and why.
    not_judged: tuple[str, ...] = ()
    not_judged_reasons: dict[str, str] = field(default_factory=dict)
    # The parts of the program that the audit could not look into.
    not_seen: tuple[str, ...] = ()
    harmless: tuple[HarmlessValue, ...] = ()
    # What `--record` wrote: a trace for each process that computed.
    traces: tuple[RecordedTrace, ...] = ()
    # What `--against` found. None if no call could be paired.
    comparison: Comparison | None = None

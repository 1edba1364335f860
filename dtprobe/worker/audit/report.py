"""What the audit found, as it goes from the program's process to dtprobe's.

Both processes import this file, so it needs neither torch nor numpy.
"""

from __future__ import annotations

import enum
import linecache
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from .two_runs.outcome import DIFFERS, Outcome, Recording

WRONG_KERNEL, INVALID, BAD_INPUT = "wrong-kernel", "invalid", "bad-input"
OVERFLOW, UNDERFLOW, ROUNDING = "overflow", "underflow", "rounding"
# Every report but the last has this among what it did not see.
ENDED_ABRUPTLY = "its last moments, because it ended abruptly"
_INTENDED = re.compile(r"#.*\bdtprobe:\s*intended\b")


class Situation(str, enum.Enum):
    """A case that has advice of its own, beyond that for its cause."""

    DIVERGED = "diverged"
    IGNORED_LABELS = "ignored-labels"
    MASKED_ROW = "masked-row"
    MASK_IN_LOSS = "mask-in-loss"
    MASKED_TOO_LATE = "masked-too-late"
    MASK_TOO_LARGE = "mask-too-large"
    UNWRITTEN_WEIGHT = "unwritten-weight"
    UNSEEN_CODE = "unseen-code"
    CAME_BACK = "came-back"
    OTHER_RANK = "other-rank"
    RANKS_DIFFER = "ranks-differ"
    INSIDE_FUNCTION = "inside-function"
    LOST_UPDATES = "lost-updates"
    LOST_OPTIMISER_STATE = "lost-optimiser-state"
    LOST_GRADIENT_SUM = "lost-gradient-sum"
    FROZEN_AVERAGE = "frozen-average"
    STUCK_TOTAL = "stuck-total"
    LARGE_ANGLE = "large-angle"
    LARGE_OFFSET = "large-offset"
    NEAR_ONE = "near-one"
    CANCELLATION = "cancellation"
    ROUNDED_SUMS = "rounded-sums"
    LARGE_TOTAL = "large-total"
    EXPANDED_DISTANCE = "expanded-distance"
    MISCOMPILED = "miscompiled"


@dataclass(frozen=True)
class Finding:
    """Most of its fields are those of a result in the `audit` document."""

    # Which call of the program this was. Findings are reported in this order.
    call: int
    # It is 0 if the program has no steps that can be counted.
    step: int
    operation: str
    device: str
    format: str
    inputs: tuple[str, ...]
    phase: str
    node: str | None
    module: str | None
    file: str | None
    line: int | None
    library_file: str | None
    library_line: int | None
    status: str = "fail"
    # None if it could not be shown whose fault it is.
    cause: str | None = None
    situation: Situation | None = None
    reason: str = ""
    # The parameter or buffer that held a bad input, or that an optimiser was updating.
    weight: str | None = None
    behaviour: str | None = None
    remedy: str | None = None
    # For a rounding: the `stable_form` of the operation in which it does the harm.
    # For an invalid operation: the `way_out` of its domain.
    stable_form: str = ""
    # For a wrong kernel: whether a second call was wrong too. None if there was no second call.
    repeats: bool | None = None
    # The file that holds the call's arguments for a script that repeats it, or why there is none.
    saved_call: str | None = None
    not_saved: str | None = None
    # If that call is of a compiled graph: the graph as Python.
    graph_source: str | None = None
    # For a value that did not matter: why not.
    outcome: str | None = None
    # How many calls gave this finding.
    calls: int = 1
    # False for a value that no operation has read so far, and that may yet turn out harmless.
    certain: bool = True
    # When it was first seen, by the machine's clock.
    time: float = field(default=0.0, compare=False)
    # Whether the value was there when the tensor came into this process or into torch.
    from_outside: bool = False
    # Whether its values have gone to other ranks.
    sent: bool = False
    # The first rank that has it, all that have it, and the name of a child that is no rank itself.
    rank: int | None = None
    ranks: tuple[int, ...] = ()
    process: str | None = None

    def because(
        self, cause: str | None, reason: str, situation: Situation | None = None, **others: Any
    ) -> Finding:
        return replace(self, cause=cause, reason=reason, situation=situation, **others)

    def adding(self, sentence: str) -> Finding:
        return replace(self, reason=f"{self.reason}. {sentence}")

    @property
    def is_intended(self) -> bool:
        """Whether its line has the comment `dtprobe: intended`."""
        return bool(_INTENDED.search(linecache.getline(self.file or "", self.line or 0)))

    @property
    def place(self) -> tuple[object, ...]:
        return self.module, self.file, self.line, self.library_file, self.library_line

    @property
    def fault(self) -> tuple[object, ...]:
        """One line that fails in every layer of a model, or on every rank, is one fault."""
        device = self.device.partition(":")[0] if self.ranks else self.device
        kind = self.operation, self.format, self.phase, self.status, self.cause, self.weight
        return device, *kind, *self.place[1:]


class JudgedCalls(NamedTuple):
    device: str
    operation: str
    calls: int
    in_part: int


class Checkpoint(NamedTuple):
    """Totals over the first `results` results of one line's collectives."""

    results: int
    # Ranks with the same `identity` have added up the same results, and must have one `checksum`.
    identity: int
    checksum: int
    # When the last of them was asked for.
    step: int
    call: int


@dataclass(frozen=True)
class CollectiveLog:
    group: str
    # The first call, and the time at which its result had arrived.
    place: Finding
    first_done: float
    checkpoints: tuple[Checkpoint, ...]


@dataclass(frozen=True)
class Report:
    findings: tuple[Finding, ...] = ()
    # Values out of range that did not matter.
    harmless: tuple[Finding, ...] = ()
    judged: tuple[JudgedCalls, ...] = ()
    # By operation: why a call could not be judged, and any exception in the audit's own code.
    not_judged: dict[str, str] = field(default_factory=dict)
    own_errors: dict[str, str] = field(default_factory=dict)
    not_seen: tuple[str, ...] = ()
    calls: int = 0
    # torch's version. None if the program never imported it.
    torch: str | None = None
    # Why the audit could not start.
    error: str | None = None
    # Whether `--fail-fast` has stopped the program.
    stopped: bool = False
    # The NaNs and infinities that began here, and that another process may have received.
    sources: tuple[Finding, ...] = ()
    collectives: tuple[CollectiveLog, ...] = ()
    # In one process's report: its name, as in `Lineage.name`.
    process: str = ""
    ranks: tuple[int, ...] = ()
    world_size: int = 1
    # In a joined report: how many processes computed, and the names of those that ended abruptly.
    processes: int = 0
    unfinished: tuple[str, ...] = ()
    # In a joined report: how many results of collectives were compared between ranks.
    collectives_compared: int = 0
    # One for each process that recorded or compared. The errors are by the trace's path.
    recordings: tuple[Recording, ...] = ()
    comparisons: tuple[Outcome, ...] = ()
    trace_errors: dict[str, str] = field(default_factory=dict)

    def has_failed(self) -> bool:
        differs = any(each.verdict == DIFFERS for each in self.comparisons)
        return differs or bool(self.certain_failures())

    def certain_failures(self) -> tuple[Finding, ...]:
        return tuple(each for each in self.findings if each.certain and each.status == "fail")


def combined(reports: Sequence[Report]) -> Report:
    """Join each tuple and dict of the reports. The other fields are left to the caller."""
    parts: dict[str, Any] = {}
    for name, empty in vars(Report()).items():
        values = [getattr(each, name) for each in reports]
        if isinstance(empty, tuple):
            parts[name] = tuple(item for each in values for item in each)
        elif isinstance(empty, dict):
            parts[name] = dict(item for each in values for item in each.items())
    return Report(**parts)


def join_observers(reports: Sequence[Report]) -> Report:
    """Join the observers' reports, with one finding for each cause, the earliest first."""
    report = combined(reports)
    # Where updates are lost, the new weights minus the old ones cancel for the same reason.
    lost = {each.place for each in report.findings if each.situation is Situation.LOST_UPDATES}
    findings = [
        each
        for each in report.findings
        if each.situation is not Situation.CANCELLATION or each.place not in lost
    ]
    findings.sort(key=lambda each: (each.call, each.cause != WRONG_KERNEL))
    places = {each.place for each in findings}
    return replace(
        report,
        findings=tuple(e for at, e in enumerate(findings) if not _follows_from(e, findings[:at])),
        harmless=tuple(each for each in report.harmless if each.place not in places),
    )


def _follows_from(finding: Finding, earlier: Sequence[Finding]) -> bool:
    if finding.status != "fail":
        return False
    if any(each.call == finding.call and each.cause == WRONG_KERNEL for each in earlier):
        return True
    if finding.cause == WRONG_KERNEL:
        return False
    return any(
        each.situation is Situation.DIVERGED
        or finding.situation is Situation.CAME_BACK
        # One rounding may lead to a wrong number, and to a NaN as well.
        or (finding.cause == ROUNDING == each.cause and finding.call == each.call)
        # The gradient of a line fails for the same reason as the line itself.
        or (finding.phase == "backward" != each.phase and finding.place == each.place)
        # An optimiser's state that is too narrow fails in several of its steps.
        or (finding.phase == "optimiser" == each.phase and finding.format == each.format)
        for each in earlier
        if each.status == "fail"
    )

"""What the documents of every kind of check share: results, their counts, and where they ran.

A kind of check subclasses `Result` and `Findings`. Shared code uses only what these two declare.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar, Literal, TypedDict, TypeVar, cast

from dtprobe.core import bounds
from dtprobe.core.grouping import grouped
from dtprobe.core.problems import INTERRUPTED, Exit, exit_code
from dtprobe.core.verdicts import Status
from dtprobe.documents.base import Document
from dtprobe.documents.snapshot import ListedDevice, Snapshot

Summary = TypedDict(
    "Summary",
    {"pass": int, "deviates": int, "fail": int, "skip": int, "error": int, "strict": bool,
     "seconds": float},
)  # fmt: skip
# By name: the versions of LLVM and the driver, or of the library, that did the work.
Versions = dict[str, str | None]
Value = str | int | bool | None
Verdict = Literal["ok", "failed", "incomplete"]
# The `behaviour` of a result whose numbers are right, and which fails only `--min-rate`.
TOO_SLOW = "too-slow"

AnyResult = TypeVar("AnyResult", bound="Result")
AnyFindings = TypeVar("AnyFindings", bound="Findings")


@dataclass(frozen=True, kw_only=True)
class Result:
    """One check on one device."""

    # The fields that a baseline compares, besides `status`, `via` and `behaviour`. List only
    # those that a healthy device gives again on every run. Each must be a `Value`, and None means
    # "not measured", which is never a change.
    COMPARED: ClassVar[tuple[str, ...]] = ()

    device: str
    status: Status
    # What did the work: "native" for dtprobe's own kernels, or the name of a library.
    via: str | None = None
    # The name of the pattern that explains a deviation or a failure. Several are joined by "+".
    behaviour: str | None = None
    # Why it was skipped, could not run, deviates or fails.
    reason: str | None = None
    seconds: float = 0.0
    # The command that runs this check again.
    repeat: str | None = None
    # True if it `is_acceptable` and the baseline has it too, so that it never fails the run.
    accepted: bool = False
    # Set only in a document that sums up several hosts.
    host: str | None = None

    @property
    def name(self) -> str:
        """The name that tells this result from the device's others, and is the same each run."""
        raise NotImplementedError

    @property
    def subject(self) -> str:
        """What was checked. A kind whose names change with the status must override this."""
        return self.name

    @property
    def is_acceptable(self) -> bool:
        """Whether a baseline that has this result too lets it pass. Never for faulty hardware."""
        return self.status is Status.DEVIATES

    def compared_values(self) -> tuple[Value, ...]:
        """Return the value of each field in `COMPARED`."""
        return tuple([getattr(self, name) for name in self.COMPARED])

    def fault_location(self) -> str | None:
        """Say in a few words where the fault is, for a fleet's summary: "unit 37"."""
        return None


# A result, the instruction that did its work if that is known, and its rate in any one unit.
ResultRate = tuple[Result, str | None, float]


@dataclass(frozen=True, kw_only=True)
class Interpreter:
    """The Python whose library was checked."""

    path: str
    # How it was chosen, such as "the active virtual environment".
    origin: str


@dataclass(frozen=True, kw_only=True)
class Conditions:
    """A field is None where the device or its driver does not report it."""

    samples: bounds.Count = 0
    max_temperature_celsius: float | None = None
    mean_power_watts: float | None = None
    max_power_watts: float | None = None
    power_limit_watts: float | None = None
    min_clock_mhz: bounds.Count | None = None
    max_clock_mhz: bounds.Count | None = None
    # For each reason why the clock was lowered, the number of samples that showed it.
    throttle_reasons: dict[str, bounds.Count] | None = None
    # The memory errors that ECC corrected during the run. No check can see these.
    corrected_ecc_errors: bounds.Count | None = None
    # The most processes, besides dtprobe's, that used the GPU at one time.
    other_jobs: bounds.Count | None = None


@dataclass(frozen=True)
class Baseline:
    """The report that a run was compared with."""

    file: str
    host: str | None
    created: str | None


@dataclass(frozen=True)
class Change:
    """A result's field that differs from the baseline's.

    A check that is gone has a `status` that is now null, and a new one that fails had none before.
    For a device or a host that is gone, `field` is "device" or "host". It is "ecc" for a GPU
    whose ECC was switched on or off.
    """

    host: str | None
    device: str | None
    check: str | None
    field: str
    before: Value
    after: Value


@dataclass(frozen=True)
class LikelyCause:
    """A driver, library, device or variable that differs from the baseline's."""

    host: str | None
    name: str
    before: str | None
    after: str | None


@dataclass(frozen=True, kw_only=True)
class JudgedHost:
    """One of the reports that `--from` read."""

    # The file's name, if the report names no host.
    host: str
    file: str
    created: str | None
    verdict: Verdict
    stale: bool
    # Its index in the document's `groups`.
    group: int
    reasons: tuple[str, ...]
    # The codes of the warnings about each device that has any.
    device_warnings: dict[str, tuple[str, ...]] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class AgreeingHosts:
    """Hosts that have the same devices, results and verdict."""

    hosts: int
    verdict: Verdict
    via: str | None
    # How many devices of each name, and results of each status, one such host has.
    devices: dict[str, int]
    results: dict[str, int]


@dataclass(frozen=True, kw_only=True)
class Findings(Document):
    """The document of a command that runs checks. Each field that a kind adds needs a default."""

    # The command that makes this kind of document.
    COMMAND: ClassVar[str]
    # The checks that need several devices, and so do not run when `-d` chooses only one.
    JOINT_CHECKS: ClassVar[frozenset[str]] = frozenset()
    # Whether the checks vouch for the hardware, so that a baseline also holds it to its ECC mode.
    COMPARES_ECC: ClassVar[bool] = False

    results: tuple[Result, ...]
    # These four are absent from what 0.1.0's `matmul` saved.
    summary: Summary | None = None
    dtprobe: str | None = None
    versions: dict[str, Versions] = field(default_factory=dict)
    snapshot: Snapshot | None = None
    # None if no library was needed. `searched` names every interpreter that was considered.
    python: Interpreter | None = None
    searched: tuple[str, ...] = ()
    # An interpreter in the current folder, which the user may have meant. It was not run.
    suggested_python: str | None = None
    # By device id, for work that was timed or that ran for long.
    conditions: dict[str, Conditions] = field(default_factory=dict)
    # If checks were timed: the command that runs them all again, without its `-d`.
    repeat: str | None = None
    baseline: Baseline | None = None
    changes: tuple[Change, ...] = ()
    likely_causes: tuple[LikelyCause, ...] = ()
    hosts: tuple[JudgedHost, ...] = ()
    # Only for several hosts. Then `results` leaves out those that pass, and `summary` counts all.
    groups: tuple[AgreeingHosts, ...] = ()

    @property
    def strict(self) -> bool:
        return bool(self.summary and self.summary["strict"])

    @property
    def seconds(self) -> float:
        return self.summary["seconds"] if self.summary else 0.0

    @property
    def host(self) -> str | None:
        return self.snapshot.host if self.snapshot else None

    @property
    def devices(self) -> tuple[ListedDevice, ...]:
        """All those of its host, whether or not they were checked."""
        return self.snapshot.devices if self.snapshot else ()

    @property
    def exit_code(self) -> Exit:
        if any(problem.code == INTERRUPTED for problem in self.problems):
            return Exit.INTERRUPTED
        host_failed = any(host.verdict == "failed" for host in self.hosts)
        return exit_code(self.problems, failed=host_failed or bool(self.changes or self.failures()))

    def failures(self) -> list[Result]:
        """Return the results that make the command exit with 1."""
        passed = Status.PASS
        return [each for each in self.results if each.status is not passed and self.fails(each)]

    # A kind of check overrides these methods only where its rule differs.

    def fails(self, result: Result) -> bool:
        """Return whether this result makes the command exit with 1."""
        if result.status is Status.DEVIATES:
            return self.strict and not result.accepted
        return result.status is Status.FAIL and not result.accepted

    def on_devices(self: AnyFindings, ids: Collection[str]) -> AnyFindings:
        """Return the document without what was found on other devices, for `--from` with `-d`."""
        return replace(
            self,
            results=tuple(each for each in self.results if each.device in ids),
            conditions={key: each for key, each in self.conditions.items() if key in ids},
        )

    def rates(self) -> list[ResultRate]:
        """Return the results that were timed, so that slow devices can be named."""
        return []

    def software(self, device: str) -> Versions:
        """Return the versions of the software that did a device's work."""
        return self.versions.get(device, {})

    def uncompared_checks(self) -> frozenset[tuple[str, str]]:
        """Return the device and name of each result that this baseline does not hold a run to."""
        return frozenset()

    def _lacked_a_kernel(self, result: Result, names: Collection[str]) -> bool:
        """Whether 0.2.0 skipped one of these checks, for which every CPU now has a kernel."""
        skipped = result.status is Status.SKIP and result.device == "cpu"
        return skipped and self.dtprobe == "0.2.0" and result.name in names


def summarise(results: Iterable[Result], *, strict: bool, seconds: float) -> Summary:
    statuses = Counter([result.status for result in results])
    counts = {status.value: statuses[status] for status in Status}
    return cast(Summary, {**counts, "strict": strict, "seconds": seconds})


def by_device(results: Sequence[AnyResult]) -> dict[str, list[AnyResult]]:
    return grouped((result.device, result) for result in results)

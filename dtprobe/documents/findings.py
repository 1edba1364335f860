"""What the documents of every kind of check share: results, their count, and where they ran."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, make_dataclass, replace
from functools import cache
from typing import Any, Generic, Literal, TypedDict, TypeVar, cast

from dtprobe.core.devices import Machine
from dtprobe.core.problems import INTERRUPTED, Exit, exit_code
from dtprobe.core.verdicts import Status
from dtprobe.documents.base import Document
from dtprobe.documents.snapshot import SavedSnapshot, Snapshot

Summary = TypedDict(
    "Summary",
    {"pass": int, "deviates": int, "fail": int, "skip": int, "error": int, "strict": bool,
     "seconds": float},
)  # fmt: skip
# By name: the versions of LLVM and the driver, or of the library, that did the work.
Versions = dict[str, str | None]
Value = str | int | bool | None
Verdict = Literal["ok", "failed", "incomplete"]


@dataclass(frozen=True, kw_only=True)
class Result:
    """One check on one device."""

    device: str
    status: Status
    # Why it was skipped, could not run or deviates, or what else a failure needs said.
    reason: str | None = None
    seconds: float = 0.0
    # The command that runs this check again.
    repeat: str | None = None
    # A deviation that the baseline has too, and that `--strict` therefore lets pass.
    accepted: bool = False
    # Only among the results of several hosts.
    host: str | None = None

    @property
    def name(self) -> str:
        """What tells it from the device's other results."""
        raise NotImplementedError


AnyResult = TypeVar("AnyResult", bound=Result)


@dataclass(frozen=True)
class Baseline:
    """The report that a run was compared with."""

    file: str
    host: str | None
    created: str | None


@dataclass(frozen=True)
class Change:
    """A result's field that differs from the baseline's.

    A check that is gone has a `status` that is now null. For a device or a host that is gone,
    `field` is "device" or "host".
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

    # The file's name, where the report names no host.
    host: str
    file: str
    created: str | None
    verdict: Verdict
    stale: bool
    # Its place in `groups`.
    group: int
    reasons: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class AgreeingHosts:
    """Hosts with the same devices, results and verdict."""

    hosts: int
    verdict: Verdict
    via: str | None
    # How many each host has, by name and by status.
    devices: dict[str, int]
    results: dict[str, int]


@dataclass(frozen=True, kw_only=True)
class Findings(Document):
    results: tuple[Result, ...]
    # These are absent from what 0.1.0's `matmul` saved.
    summary: Summary | None = None
    dtprobe: str | None = None
    versions: dict[str, Versions] = field(default_factory=dict)
    snapshot: Snapshot | None = None
    baseline: Baseline | None = None
    changes: tuple[Change, ...] = ()
    likely_causes: tuple[LikelyCause, ...] = ()
    hosts: tuple[JudgedHost, ...] = ()
    # Only for several hosts. Then `results` leaves out those that pass, and `summary` counts all.
    groups: tuple[AgreeingHosts, ...] = ()

    @property
    def strict(self) -> bool:
        return bool(self.summary and self.summary["strict"])

    def fails(self, result: Result) -> bool:
        if result.status is Status.DEVIATES:
            return self.strict and not result.accepted
        return result.status is Status.FAIL

    @property
    def exit_code(self) -> Exit:
        if any(problem.code == INTERRUPTED for problem in self.problems):
            return Exit.INTERRUPTED
        failed = bool(self.changes) or any(host.verdict == "failed" for host in self.hosts)
        suspects = (each for each in self.results if each.status != "pass")
        return exit_code(self.problems, failed=failed or any(map(self.fails, suspects)))


AnyFindings = TypeVar("AnyFindings", bound=Findings)


def summarise(results: Iterable[Result], *, strict: bool, seconds: float) -> Summary:
    found = Counter(result.status for result in results)
    counts = {status.value: found[status] for status in Status}
    return cast(Summary, {**counts, "strict": strict, "seconds": seconds})


def by_device(results: Sequence[AnyResult]) -> dict[str, list[AnyResult]]:
    groups: dict[str, list[AnyResult]] = {}
    for result in results:
        groups.setdefault(result.device, []).append(result)
    return groups


@dataclass(frozen=True)
class Saved(Generic[AnyFindings]):
    """A saved document, with its snapshot apart: a fleet's levels take long to derive."""

    findings: AnyFindings
    machine: Machine | None
    path: str

    @property
    def host(self) -> str | None:
        return self.machine.host if self.machine else None

    @property
    def label(self) -> str:
        return self.host or self.path

    def whole(self) -> AnyFindings:
        return replace(self.findings, snapshot=Snapshot.of(self.machine) if self.machine else None)


def read(path: str, document: type[AnyFindings]) -> list[AnyFindings]:
    """The saved documents of this type in one file."""
    return [saved.whole() for saved in read_apart(path, document)]


def read_apart(path: str, document: type[AnyFindings]) -> list[Saved[AnyFindings]]:
    from dtprobe.documents import files
    from dtprobe.system.jsonfiles import ContentError, naming

    command = "verify" if document.kind == "report" else document.kind
    with naming(path, f"Save one with `dtprobe {command} --json`."):
        found = files.documents(path, _as_saved(cast(type, document)), [document.kind])
        if any(each.groups for each in found):
            raise ContentError(
                "it sums up several hosts", "Give the reports that it was made from."
            )
    return [
        Saved(
            document(**vars(each) | {"snapshot": None, "hosts": ()}),
            each.snapshot and each.snapshot.machine(),
            "standard input" if path == "-" else path,
        )
        for each in found
    ]


@cache
def _as_saved(document: type[Findings]) -> type:
    """The same fields, but a file must say what it is."""

    def check(saved: Findings) -> None:
        if None in (saved.kind, saved.schema_version):
            raise ValueError("it has no 'kind' or no 'schema_version'")

    fields: list[tuple[str, Any, None]] = [
        ("kind", Literal[document.kind], None),
        ("schema_version", Literal[1], None),
        ("snapshot", SavedSnapshot | None, None),
    ]
    return make_dataclass(document.__name__, fields, bases=(document,), frozen=True, kw_only=True,
                          namespace={"__post_init__": check})  # fmt: skip

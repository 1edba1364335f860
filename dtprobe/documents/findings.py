"""What the documents of every kind of check share: results, their count, and where they ran."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TypedDict, TypeVar, cast

from dtprobe.core.problems import INTERRUPTED, Exit, exit_code
from dtprobe.core.verdicts import Status
from dtprobe.documents.base import Document
from dtprobe.documents.snapshot import Snapshot

Summary = TypedDict(
    "Summary",
    {"pass": int, "deviates": int, "fail": int, "skip": int, "error": int, "strict": bool,
     "seconds": float},
)  # fmt: skip
# By name: the versions of LLVM and the driver, or of the library, that did the work.
Versions = dict[str, str | None]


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

    @property
    def name(self) -> str:
        """What tells it from the device's other results."""
        raise NotImplementedError


AnyResult = TypeVar("AnyResult", bound=Result)


@dataclass(frozen=True, kw_only=True)
class Findings(Document):
    results: tuple[Result, ...]
    # These are absent from what 0.1.0's `matmul` saved.
    summary: Summary | None = None
    dtprobe: str | None = None
    versions: dict[str, Versions] = field(default_factory=dict)
    snapshot: Snapshot | None = None

    @property
    def strict(self) -> bool:
        return bool(self.summary and self.summary["strict"])

    def fails(self, result: Result) -> bool:
        return result.status is Status.FAIL or (self.strict and result.status is Status.DEVIATES)

    @property
    def exit_code(self) -> Exit:
        if any(problem.code == INTERRUPTED for problem in self.problems):
            return Exit.INTERRUPTED
        return exit_code(self.problems, failed=any(map(self.fails, self.results)))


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


def read(path: str, document: type[AnyFindings]) -> list[AnyFindings]:
    """The saved documents of this type in one file."""
    from dtprobe.documents import files
    from dtprobe.system.jsonfiles import naming

    with naming(path):
        return files.documents(path, document, [document.kind])

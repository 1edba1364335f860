"""What `verify` is asked, and what it reports."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from dtprobe import __version__
from dtprobe.core.devices import Machine
from dtprobe.core.formats import Format
from dtprobe.core.operations import CHECKS, Conversion
from dtprobe.core.problems import Exit, Problem, exit_code
from dtprobe.core.verdicts import Status
from dtprobe.documents import snapshot as snapshots
from dtprobe.documents.base import Document, document


class Request(NamedTuple):
    # Empty for the default: bf16, and whatever else the device or library has.
    checks: tuple[Conversion, ...] = ()
    exhaustive: bool = False
    via: str = "native"
    python: str | None = None
    strict: bool = False
    buffer_bytes: int = 16 << 20

    def sweeps(self, check: Conversion) -> bool:
        """Whether to do all 2^32 inputs."""
        by_default = self.via == "native" and check.source.name == "f32"
        return check.source.bits == 32 and (self.exhaustive or by_default)


class Example(NamedTuple):
    input: int
    expected: int
    actual: int
    # The way of running that gave it: "sweep", "1 lane", "strided".
    form: str


@dataclass(frozen=True)
class Result:
    device: str
    check: str
    via: str
    status: Status
    route: str | None = None
    instruction: str | None = None
    behaviour: str | None = None
    inputs: int = 0
    exhaustive: bool = False
    differences: int | None = None
    # False when there were too many to find them all, and `differences` is a lower bound.
    differences_exact: bool = True
    examples: tuple[Example, ...] = ()
    # The rule that the outputs were held to.
    rounding: str | None = None
    overflow: str | None = None
    forms: tuple[str, ...] = ()
    # Why it was skipped, could not run or deviates, or what else a failure needs said.
    reason: str | None = None
    seconds: float = 0.0
    # The sweep with its reference and comparison, and the part of that spent in kernels.
    sweep_seconds: float | None = None
    device_seconds: float | None = None


@dataclass(frozen=True)
class Report:
    request: Request
    snapshot: Machine
    results: list[Result]
    problems: list[Problem]
    seconds: float
    # By device id: the versions of LLVM, the driver or the library that did the work.
    versions: Mapping[str, Mapping[str, str | None]] = field(default_factory=dict)

    def fails(self, result: Result) -> bool:
        strictly = self.request.strict and result.status is Status.DEVIATES
        return result.status is Status.FAIL or strictly

    @property
    def exit(self) -> Exit:
        return exit_code(self.problems, failed=any(map(self.fails, self.results)))

    @property
    def counts(self) -> dict[str, int]:
        found = Counter(result.status for result in self.results)
        return {status.value: found[status] for status in Status}


def bits(of: Format, code: int) -> str:
    """A code in hex, as it is stored."""
    return f"0x{code << of.padding:0{-(-(of.bits + of.padding) // 4)}X}"


def to_document(report: Report) -> Document:
    return document(
        "report",
        report.problems,
        results=[_record(result) for result in report.results],
        summary={**report.counts, "strict": report.request.strict, "seconds": report.seconds},
        dtprobe=__version__,
        versions=report.versions,
        snapshot=snapshots.to_document(report.snapshot),
    )


def _record(result: Result) -> Document:
    check = CHECKS[result.check]
    examples = [
        {
            "input": bits(check.source, example.input),
            "expected": bits(check.target, example.expected),
            "actual": bits(check.target, example.actual),
            "form": example.form,
        }
        for example in result.examples
    ]
    return {**vars(result), "examples": examples}

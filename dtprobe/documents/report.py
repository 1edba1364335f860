"""What `verify` reports. `findings.read` reads it back."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from dtprobe.core import bounds
from dtprobe.core.operations import Overflow, Rounding
from dtprobe.documents.findings import Findings, Result

Route = Literal["hardware", "software", "library"]


@dataclass(frozen=True, kw_only=True)
class Example:
    """One wrong output."""

    input: bounds.Bits
    expected: bounds.Bits
    actual: bounds.Bits
    # The way of running that gave it: "sweep", "1 lane", "strided".
    form: str
    # The numbers that the three stand for, as text, since JSON has no NaN.
    input_value: str | None = None
    expected_value: str | None = None
    actual_value: str | None = None


@dataclass(frozen=True, kw_only=True)
class CheckResult(Result):
    check: str
    via: str
    route: Route | None = None
    instruction: str | None = None
    # Several are joined by "+".
    behaviour: str | None = None
    inputs: bounds.Count = 0
    exhaustive: bool = False
    differences: bounds.Count | None = None
    # False when there were too many to find them all, and `differences` is a lower bound.
    differences_exact: bool = True
    examples: tuple[Example, ...] = ()
    # The rule that the outputs were held to, and whether any input is too large for the target.
    rounding: Rounding | None = None
    overflow: Overflow | None = None
    can_overflow: bool = False
    forms: tuple[str, ...] = ()
    # The sweep with its reference and comparison, and the part of that spent in kernels.
    sweep_seconds: float | None = None
    device_seconds: float | None = None

    @property
    def name(self) -> str:
        return self.check


@dataclass(frozen=True, kw_only=True)
class Report(Findings):
    """`dtprobe verify`."""

    kind: Literal["report"] = "report"
    results: tuple[CheckResult, ...]

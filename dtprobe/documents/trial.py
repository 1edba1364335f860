"""What `trial` reports."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from dtprobe.documents.audit import Cause
from dtprobe.documents.findings import Findings, Result

Mode = Literal["load", "cast", "autocast"]


@dataclass(frozen=True, kw_only=True)
class TrialResult(Result):
    """One run over all the inputs. `seconds` is the time of its forward passes alone."""

    COMPARED = ("first_overflow", "cause")

    dtype: str
    mode: Mode
    # Why it fails, as `audit` names it. None if its output is only far from the reference's.
    cause: Cause | None = None
    # The operation whose kernel is wrong.
    operation: str | None = None
    # The first module that overflows.
    first_overflow: str | None = None
    # None where the output is not finite.
    relative_error: float | None = None
    top1_agreement: float | None = None
    # The module where a large error grows most, on the worst input. None if it has a `cause`.
    worst_layer: str | None = None
    # Whether the others are compared with this one.
    reference: bool = False
    # Whether most matmuls and convolutions ran in f32 and were rounded, to spare a slow emulation.
    widened: bool = False

    @property
    def name(self) -> str:
        return f"{self.dtype} {self.mode}"


@dataclass(frozen=True)
class Peak:
    """The largest activation of the reference run."""

    value: float
    module: str
    # f16's largest number, 65504, divided by the value. None if the value is 0.
    headroom: float | None


@dataclass(frozen=True)
class OversizedWeight:
    name: str
    value: float


@dataclass(frozen=True)
class TrialInput:
    kind: str
    name: str
    tokens: int | None


@dataclass(frozen=True)
class KeptInF32:
    """Modules that were kept in f32 while the rest of the model ran in f16, and passed."""

    # Names, or patterns as `fnmatch` reads them.
    modules: tuple[str, ...]
    # Whether transformers keeps them in f32 when it loads the model as f16.
    automatic: bool
    share_of_weights: float
    relative_error: float | None


@dataclass(frozen=True, kw_only=True)
class Trial(Findings):
    """`dtprobe trial`."""

    COMMAND = "trial"

    kind: Literal["trial"] = "trial"
    results: tuple[TrialResult, ...]
    model: str = ""
    recommendation: str | None = None
    recommended_dtype: str | None = None
    policy_dtype: str | None = None
    # None where the policy's type was not tried.
    agrees_with_policy: bool | None = None
    # The types whose failure makes the command exit with 1.
    required: tuple[str, ...] = ()
    architecture: str | None = None
    parameters: int | None = None
    inputs: tuple[TrialInput, ...] = ()
    peak: Peak | None = None
    oversized_weights: tuple[OversizedWeight, ...] = ()
    keep_in_f32: KeptInF32 | None = None

    def fails(self, result: Result) -> bool:
        counts = isinstance(result, TrialResult) and (
            result.reference or result.dtype in self.required
        )
        return counts and super().fails(result)

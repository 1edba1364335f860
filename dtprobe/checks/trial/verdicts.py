"""When a run fails, and whose fault that is."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any, NamedTuple

from dtprobe.documents.audit import Cause
from dtprobe.worker.audit.report import Finding

# The most that a run's output may differ from the reference's, by the coarser of their two types.
# On 14 public text, image and speech models of up to 250 million weights, runs that did not
# overflow erred by up to 0.015 in f16 (SmolLM2-135M) and 0.105 in bf16 (ResNet-50).
ERROR_LIMITS = {"f16": 0.1, "bf16": 0.3}
# From this share of its limit on, even a pass says where its error grows.
_NEAR_THE_LIMIT = 0.25

# The operation, module and cause of one of the audit's findings.
FindingKey = tuple[str, str | None, str | None]


class TrialFailure(NamedTuple):
    """The fields of `TrialResult` that say why a run failed."""

    reason: str
    cause: Cause | None = None
    operation: str | None = None
    first_overflow: str | None = None


def key_of(finding: Finding) -> FindingKey:
    return finding.operation, finding.module, finding.cause


def wrong_kernel(measured: dict[str, Any]) -> TrialFailure | None:
    for finding in measured["findings"]:
        if finding.cause == "wrong-kernel":
            name, inputs = finding.operation, ", ".join(finding.inputs)
            reason = (
                f"the library's `{name}` kernel is wrong for {inputs} in {finding.module}, "
                f"which is no fault of the type. {finding.reason}"
            )
            return TrialFailure(reason, "wrong-kernel", operation=name)
    return None


def why_failed(
    measured: dict[str, Any],
    dtype: str,
    *,
    reference: str,
    in_reference: Collection[FindingKey] = (),
) -> TrialFailure | None:
    """`in_reference` are the reference run's findings, which the narrower type did not cause."""
    if failure := wrong_kernel(measured):
        return failure
    error = measured["relative_error"]
    failures = [each for each in measured["findings"] if each.status == "fail"]
    # A weight that the type made infinite comes first, since it may cause every later fault.
    for weight in measured["infinite_weights"][:1]:
        module = weight.rpartition(".")[0] or weight
        return TrialFailure(
            f"the weight {weight} is infinite in f16", "overflow", first_overflow=module
        )
    outcome = "is not finite" if error is None else "is finite, so nothing would show it"
    for finding in (each for each in failures if key_of(each) not in in_reference):
        module, cause = finding.module, finding.cause
        if cause == "overflow":
            return TrialFailure(
                f"{module} overflows; the output {outcome}", cause, first_overflow=module
            )
        if cause == "underflow" or error is None:
            reason = f"the output {outcome}. It starts at `{finding.operation}` in {module}"
            return TrialFailure(f"{reason}. {finding.reason}", cause)
    if error is None:
        return TrialFailure("the output is not finite")
    if error > (limit := _limit(dtype, reference)):
        return TrialFailure(f"the error is {error:.2g}, and the limit is {limit}")
    return None


def _limit(dtype: str, reference: str) -> float:
    return max(ERROR_LIMITS.get(name, 0) for name in (dtype, reference))


def is_worth_locating(error: float | None, dtype: str, *, mode: str, reference: str) -> bool:
    """A small error has no one place, and the search loads the reference again."""
    return (error or 0) > _limit(dtype, reference) * (_NEAR_THE_LIMIT if mode == "load" else 1)


def why_no_reference(measured: dict[str, Any], dtype: str) -> str:
    """Explain a reference run whose output is not finite."""
    if weights := measured["not_finite_weights"]:
        more = f", as do {len(weights) - 1:,} more" if weights[1:] else ""
        return f"the checkpoint is damaged: its weight {weights[0]} holds NaN or an infinity{more}"
    reason = f"the model gives NaN even in {dtype}, the reference"
    for first in measured["findings"][:1]:
        reason += f". It starts at `{first.operation}` in {first.module}. {first.reason}"
    return reason

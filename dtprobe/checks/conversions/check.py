"""Run one check against one subject."""

from __future__ import annotations

import time

import numpy as np

from dtprobe.checks.conversions.diagnosis import Runs
from dtprobe.checks.conversions.evidence import Evidence
from dtprobe.checks.conversions.subjects import Subject
from dtprobe.checks.conversions.sweep import Sweep
from dtprobe.checks.options import Options
from dtprobe.documents.report import CheckResult
from dtprobe.reference import cases
from dtprobe.reference.cases import Cases
from dtprobe.reference.intervals import Intervals
from dtprobe.reference.rounding import Codes, Mask


def run(device: str, subject: Subject, options: Options) -> CheckResult:
    conversion = subject.conversion
    evidence = Evidence(subject)
    sweep, sweep_seconds = Sweep(subject, evidence), None
    if swept := options.sweeps(conversion):
        began = time.perf_counter()
        sweep.run()
        sweep_seconds = time.perf_counter() - began
    device_seconds = sweep.device_seconds or None

    near = cases.near_ties(conversion)
    wrong = _convert(subject, list(subject.forms), near, evidence)
    if swept:
        # The sweep has counted every input; add those that only another form gets wrong.
        again = Intervals(near.inputs, near.inputs, near.expected).take(wrong)
        inputs = sweep.inputs
        differences = sweep.differences + (int(sweep.right(again).sum()) if wrong.any() else 0)
    else:
        inputs, differences = len(near.inputs), int(wrong.sum())
        if not conversion.few_inputs and (options.via == "native" or options.exhaustive):
            for far in cases.far_from_ties(conversion):
                inputs += len(far.inputs)
                differences += int(_convert(subject, list(subject.forms)[:1], far, evidence).sum())

    verdict = evidence.verdict()
    return CheckResult(
        device=device,
        check=conversion.name,
        via=options.via,
        status=verdict.status,
        route=subject.route,
        instruction=subject.instruction,
        behaviour=verdict.behaviour,
        inputs=inputs,
        exhaustive=inputs == 2**conversion.source.bits,
        differences=differences,
        differences_exact=sweep.exact,
        examples=verdict.examples,
        rounding=conversion.rounding,
        overflow=conversion.overflow,
        can_overflow=not conversion.few_inputs,
        repeat=options.command(device, conversion.name),
        forms=(*(["sweep"] if swept else []), *subject.forms),
        reason=verdict.reason,
        sweep_seconds=sweep_seconds,
        device_seconds=device_seconds,
    )


def _convert(subject: Subject, forms: list[str], batch: Cases, evidence: Evidence) -> Mask:
    """Which inputs are wrong in any of the forms."""
    wrong = np.zeros(len(batch.inputs), bool)
    seen: list[Codes] = []
    for form in forms:
        actual = subject.forms[form](batch.inputs)
        if not any(np.array_equal(actual, earlier) for earlier in seen):
            seen.append(actual)
            wrong |= evidence.add(form, Runs(batch.inputs, batch.inputs, actual), batch.expected)
    return wrong

"""Run one check against one subject."""

from __future__ import annotations

import time
from collections.abc import Callable

import numpy as np

from dtprobe.checks.conversions.diagnosis import Runs
from dtprobe.checks.conversions.evidence import Evidence
from dtprobe.checks.conversions.subjects import Subject
from dtprobe.checks.conversions.sweep import Sweep
from dtprobe.checks.options import Options
from dtprobe.core.formats import F32, F64, Float
from dtprobe.core.operations import Conversion
from dtprobe.documents.report import CheckResult
from dtprobe.reference import cases
from dtprobe.reference.cases import Cases
from dtprobe.reference.intervals import Intervals, has_intervals
from dtprobe.reference.rounding import Mask


def sweeps(conversion: Conversion, options: Options) -> bool:
    """Whether to do all 2^32 inputs. Those of f32-to-f64 share no outputs, and cannot be folded."""
    asked = options.exhaustive or (options.via == "native" and conversion.source == F32)
    return asked and conversion.source.bits == 32 and has_intervals(conversion)


def run(
    device: str, subject: Subject, options: Options, *, near: Callable[[], Cases] | None = None
) -> CheckResult:
    """`near` gives the cases near ties, where the caller has begun to make them."""
    conversion = subject.conversion
    evidence = Evidence(subject)
    began = time.perf_counter()
    swept = [Sweep(evidence, form, how).run() for form, how in subject.sweeps.items()]
    sweep_seconds = time.perf_counter() - began if swept else None

    close = near() if near else cases.near_ties(conversion)
    wrong = _in_every_form(subject, close, evidence)
    if swept:
        # The worst sweep has counted every input; add those that only another form gets wrong.
        worst = max(swept, key=lambda sweep: sweep.differences)
        again = Intervals(close.inputs, close.inputs, close.expected).take(wrong)
        inputs = worst.inputs
        more = int(worst.right(again).sum()) if wrong.any() else 0
        differences = max(worst.differences + more, len(again.first))
        exact = all(each.exact and each.differences in (0, worst.differences) for each in swept)
    else:
        inputs, differences, exact = len(close.inputs), int(wrong.sum()), True
        for far in cases.far_from_ties(conversion, **_portions(conversion, options, device)):
            runs = Runs(far.inputs, far.inputs, subject.convert(far.inputs))
            inputs += len(far.inputs)
            differences += int(evidence.add(subject.forms[0], runs, far.expected).sum())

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
        differences_exact=exact,
        examples=verdict.examples,
        rounding=conversion.rounding,
        overflow="saturate" if verdict.saturates else conversion.overflow,
        can_overflow=_can_overflow(conversion),
        repeat=options.command(device, conversion.name),
        forms=(*subject.sweeps, *subject.forms),
        reason=verdict.reason,
        sweep_seconds=sweep_seconds,
        device_seconds=sum(sweep.device_seconds for sweep in swept) or None,
    )


def _in_every_form(subject: Subject, batch: Cases, evidence: Evidence) -> Mask:
    """Which inputs are wrong in any of the forms."""
    wrong, first = np.zeros(len(batch.inputs), bool), None
    for form, actual, places in subject.in_every_form(batch.inputs):
        if first is None:
            first = actual
            wrong = evidence.add(form, Runs(batch.inputs, batch.inputs, actual), batch.expected)
            continue
        if places is None:
            places = np.flatnonzero(actual != first)
            actual = actual[places]
        inputs = batch.inputs[places]
        differ = evidence.add(form, Runs(inputs, inputs, actual), batch.expected[places])
        wrong[places[differ]] = True
    return wrong


def _portions(conversion: Conversion, options: Options, device: str) -> dict[str, int]:
    if options.via == "native":
        # A CPU is quickest inside its cache, and a GPU with few launches.
        return {"batch": 1 << (15 if device == "cpu" else 19)}
    # f64 has millions of inputs far from a tie, and each must go through a pipe. An odd stride
    # reaches even and odd codes, in every binade.
    many = conversion.source == F64 and conversion.target.bits > 8 and not options.exhaustive
    return {"batch": 1 << 18, "stride": 15 if many else 1}


def _can_overflow(conversion: Conversion) -> bool:
    source, target = conversion.source, conversion.target
    if not isinstance(source, Float):
        return 1 << source.bits > target.max
    loses_infinity = source.infinity_code is not None and conversion.overflow != "infinity"
    return source.max > target.max or loses_infinity

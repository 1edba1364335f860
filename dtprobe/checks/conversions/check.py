"""Run one conversion check, and build its result."""

from __future__ import annotations

import time
from collections.abc import Iterator
from concurrent.futures import Future

import numpy as np

from dtprobe.checks.conversions.converter import Converter
from dtprobe.checks.conversions.diagnosis import Runs
from dtprobe.checks.conversions.differences import Differences
from dtprobe.checks.conversions.sweep import Sweep
from dtprobe.checks.verify.options import Options
from dtprobe.core.formats import F32, F64, Float
from dtprobe.core.operations import Conversion
from dtprobe.documents.verify import CheckResult
from dtprobe.reference import cases
from dtprobe.reference.cases import Cases
from dtprobe.reference.intervals import Intervals, has_intervals
from dtprobe.reference.rounding import Mask


def sweeps(conversion: Conversion, options: Options) -> bool:
    """Whether to convert all 2^32 inputs. f32-to-f64 cannot be swept, as each output is unique."""
    asked = options.exhaustive or (options.via == "native" and conversion.source == F32)
    return asked and conversion.source.bits == 32 and has_intervals(conversion)


def run(
    device: str, converter: Converter, options: Options, *, near_ties: Future[Cases] | None = None
) -> CheckResult:
    """A caller that has already begun to make `cases.near_ties` passes them in `near_ties`."""
    conversion = converter.conversion
    recorded = Differences(converter)
    began = time.perf_counter()
    swept = [Sweep(recorded, form, sweeper).run() for form, sweeper in converter.sweeps.items()]
    sweep_seconds = time.perf_counter() - began if swept else None

    near = near_ties.result() if near_ties else cases.near_ties(conversion)
    wrong = _wrong_in_any_form(converter, near, recorded)
    if swept:
        worst = max(swept, key=lambda sweep: sweep.differences)
        inputs, differences = worst.inputs, worst.differences
        if wrong.any():
            # That sweep has counted every input. Add those that only another form gets wrong.
            singles = Intervals(near.inputs, near.inputs, near.expected).take(wrong)
            differences += int(worst.is_right_on(singles).sum())
            differences = max(differences, len(singles.first))
        exact = all(each.exact and each.differences in (0, worst.differences) for each in swept)
    else:
        inputs, differences, exact = len(near.inputs), int(wrong.sum()), True
        for far in _far_from_ties(conversion, options, device):
            runs = Runs(far.inputs, far.inputs, converter.convert(far.inputs))
            inputs += len(far.inputs)
            differences += int(recorded.add(converter.forms[0], runs, far.expected).sum())

    verdict = recorded.verdict()
    return CheckResult(
        device=device,
        check=conversion.name,
        via=options.via,
        status=verdict.status,
        route=converter.route,
        instruction=converter.instruction,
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
        forms=(*converter.sweeps, *converter.forms),
        reason=verdict.reason,
        sweep_seconds=sweep_seconds,
        device_seconds=sum(sweep.device_seconds for sweep in swept) or None,
    )


def _wrong_in_any_form(converter: Converter, batch: Cases, recorded: Differences) -> Mask:
    wrong, first = np.zeros(len(batch.inputs), bool), None
    for form, actual, places in converter.in_every_form(batch.inputs):
        if first is None:
            first = actual
            wrong = recorded.add(form, Runs(batch.inputs, batch.inputs, actual), batch.expected)
            continue
        if places is None:
            places = np.flatnonzero(actual != first)
            actual = actual[places]
        inputs = batch.inputs[places]
        differ = recorded.add(form, Runs(inputs, inputs, actual), batch.expected[places])
        wrong[places[differ]] = True
    return wrong


def _far_from_ties(conversion: Conversion, options: Options, device: str) -> Iterator[Cases]:
    if options.via == "native":
        # A CPU is quickest with batches that fit in its cache, and a GPU with few launches.
        return cases.far_from_ties(conversion, batch=1 << (15 if device == "cpu" else 19))
    # f64 has millions of these inputs, and each must go through a pipe, so only some are taken.
    # An odd stride reaches both even and odd codes in every binade.
    many = conversion.source == F64 and conversion.target.bits > 8 and not options.exhaustive
    return cases.far_from_ties(conversion, batch=1 << 18, stride=15 if many else 1)


def _can_overflow(conversion: Conversion) -> bool:
    source, target = conversion.source, conversion.target
    if not isinstance(source, Float):
        return 1 << source.bits > target.max
    loses_infinity = source.infinity_code is not None and conversion.overflow != "infinity"
    return source.max > target.max or loses_infinity

"""Check the paths of traces, and turn what the worker found into the document's fields."""

from __future__ import annotations

import glob
import os
from collections.abc import Iterator
from dataclasses import asdict, fields

import msgspec

from dtprobe.core.problems import InputError, Problem, error, warning
from dtprobe.core.text import plural, quoted_path, size
from dtprobe.core.verdicts import Status
from dtprobe.documents.audit import AuditResult
from dtprobe.documents.comparison import (
    TOO_LITTLE_PAIRED,
    TWO_RUNS,
    Comparison,
    Place,
    RecordedTrace,
)
from dtprobe.worker.audit.report import Report
from dtprobe.worker.audit.two_runs import trace
from dtprobe.worker.audit.two_runs.outcome import DIFFERS, IDENTICAL, LEAST_SHARE, ROUNDING, Outcome

_ADVICE = {
    "weights": "Load the same checkpoint in both runs, and seed whatever it leaves uninitialised.",
    "data": "Give both runs the same inputs, in the same order.",
    "random-numbers": (
        "Call torch.manual_seed, or turn dropout and sampling off. Other devices and types draw "
        "other numbers from the same seed."
    ),
    "code": "Compare the two runs' code and configuration at this place.",
    "batch": (
        "Mask the padding out here, and give each input its own positions. If nothing is padded, "
        "give both runs the same input."
    ),
    "update": "Compare the optimiser's settings and schedule, and any clipping or `zero_grad`.",
}


def path_to_record(path: str) -> str:
    """Return it as an absolute path, since the program may change its folder."""
    folder = os.path.dirname(os.path.realpath(path))
    try:
        for each in (path, *_of_other_processes(path)):
            trace.check_replaceable(each)
    except trace.TraceError as cause:
        hint = "--record replaces only a trace. Options go before SCRIPT."
        raise InputError(f"{quoted_path(each)} {cause}", hint) from None
    if not os.path.isdir(folder) or not os.access(folder, os.W_OK):
        raise InputError(f"the folder of {quoted_path(path)} does not exist, or is read-only")
    return os.path.abspath(path)


def path_to_compare(path: str) -> str:
    """A damaged trace is refused before the program starts."""
    others = _of_other_processes(path)
    for each in others if others and not os.path.exists(path) else (path, *others):
        try:
            trace.read_trace(each)
        except trace.TraceError as cause:
            hint = "`dtprobe audit --record FILE SCRIPT` makes a trace."
            raise InputError(f"{quoted_path(each)} {cause}", hint) from None
    return os.path.abspath(path)


def _of_other_processes(path: str) -> list[str]:
    names = glob.glob(f"{glob.escape(path)}.*")
    return sorted(each for each in names if trace.OF_A_PROCESS.fullmatch(each[len(path) :]))


def recorded_traces(report: Report) -> tuple[RecordedTrace, ...]:
    return tuple(msgspec.convert(asdict(each), RecordedTrace) for each in report.recordings)


def _telling(report: Report) -> Outcome | None:
    """Of several ranks', return the one that differs first, or else the one that rounds."""

    def order(outcome: Outcome) -> tuple[object, ...]:
        parting = outcome.parting
        when = (parting.place.step, parting.place.phase != "forward") if parting else ()
        return (DIFFERS, ROUNDING, IDENTICAL).index(outcome.verdict), when, outcome.calls

    judged = [each for each in report.comparisons if each.paired or each.verdict == DIFFERS]
    return min(judged, key=order, default=None)


def comparison_of(report: Report) -> Comparison | None:
    if not (outcome := _telling(report)):
        return None
    given = asdict(outcome)
    parting = given.pop("parting") or {"place": {}}
    if given["flip"]:
        given["flip"].update(given["flip"]["place"])
    return msgspec.convert({**given, **parting, **parting["place"]}, Comparison)


def results_of(report: Report) -> list[AuditResult]:
    """As a result, the comparison reaches the exit code, the report files and a fleet's summary."""
    outcome, comparison = _telling(report), comparison_of(report)
    if not outcome or not comparison or comparison.verdict == IDENTICAL:
        return []
    differs = comparison.verdict == DIFFERS
    result = AuditResult(
        **{each.name: getattr(comparison, each.name) for each in fields(Place)},
        device=outcome.device,
        rank=outcome.rank,
        via="torch",
        status=Status.FAIL if differs else Status.DEVIATES,
        situation=TWO_RUNS,
        behaviour=None if differs else "rounds-otherwise",
        reason=comparison.reason,
        weight=comparison.weight,
        advice=_ADVICE.get(comparison.cause or ""),
        calls=1,
    )
    return [result]


def problems_of(report: Report) -> Iterator[Problem]:
    for path, cause in report.trace_errors.items():
        # A launcher may call torch a little, and leave the work to its children.
        is_idle = cause == trace.HAS_NO_KEY and (report.recordings or report.comparisons)
        yield (warning if is_idle else error)("trace-failed", f"{quoted_path(path)} {cause}")
    for each in report.recordings:
        if each.full:
            held = f"holds only the first {plural(each.steps, 'step')}"
            yield warning(
                "trace-full", f"{quoted_path(each.file)} is {size(each.bytes)}, and {held}"
            )
    if not any(each.verdict == DIFFERS for each in report.comparisons):
        yield from filter(None, map(_too_little, report.comparisons))


def _too_little(outcome: Outcome) -> Problem | None:
    name, checked = quoted_path(outcome.trace), outcome.paired + outcome.bridged
    if outcome.ending is None and outcome.calls_beyond:
        message = f"{name} is cut off in step {outcome.recorded_steps:,}, and this run goes further"
        return error(
            TOO_LITTLE_PAIRED, message, "The recorded run crashed, or the copy is partial."
        )
    hint = (
        "Run the same model for the same steps, in one thread. Train on batches of the same size. "
        "Otherwise record the run that has one input, or no gradients."
    )
    if outcome.shortfall:
        return error(TOO_LITTLE_PAIRED, outcome.shortfall, hint)
    if not outcome.paired:
        return error(TOO_LITTLE_PAIRED, f"no call could be compared with {name}", hint)
    if checked < LEAST_SHARE * outcome.calls:
        message = (
            f"only {checked:,} of {plural(outcome.calls, 'call')} could be compared with {name}"
        )
        return error(TOO_LITTLE_PAIRED, message, hint)
    return None

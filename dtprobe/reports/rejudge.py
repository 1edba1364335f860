"""Judge one saved report again, by its results and by the options that are given now."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime, timezone
from typing import NamedTuple

from dtprobe.core import durations
from dtprobe.core.devices import Machine
from dtprobe.core.problems import (
    INTERRUPTED,
    UNITS_NOT_REACHED,
    InputError,
    Problem,
    error,
    incomplete,
)
from dtprobe.core.selection import UnknownDeviceError, select, with_gpu_count
from dtprobe.core.verdicts import NOT_RUN, Status
from dtprobe.documents.base import parse_time
from dtprobe.documents.findings import AnyFindings, Findings, summarise
from dtprobe.documents.saved_report import SavedReport
from dtprobe.reports.fleet import STALE
from dtprobe.reports.odd_results import DEVICES_DIFFER
from dtprobe.reports.rate_gate import RATE_NOT_COMPARED
from dtprobe.reports.rates import SLOW_DEVICE

# The seconds by which a host's clock may be ahead of this one.
_CLOCK_SKEW = 600


class Criteria(NamedTuple):
    """The options that apply to a saved report."""

    devices: Sequence[str] = ()
    expect_gpus: int | None = None
    strict: bool = False
    # In seconds.
    max_age: float | None = None
    min_rate: float | None = None


def rejudge(report: SavedReport[AnyFindings], criteria: Criteria) -> AnyFindings:
    findings, machine = report.findings, report.machine
    if findings.problems:
        findings = replace(findings, problems=tuple(_lasting_problems(findings, criteria)))
    if criteria.devices or criteria.expect_gpus is not None:
        if machine is None:
            raise InputError(f"{report.path}: it does not say which devices its host has")
        if criteria.devices:
            findings = _on_devices(findings, machine, criteria.devices)
        counted = with_gpu_count(findings.problems, machine, criteria.expect_gpus)
        findings = replace(findings, problems=counted)
    strict = criteria.strict or findings.strict
    summary = summarise(findings.results, strict=strict, seconds=findings.seconds)
    problems = list(findings.problems)
    if not incomplete(problems):
        if summary["skip"] == len(findings.results):
            problems.append(error("nothing-ran", "nothing ran"))
        elif summary["error"]:
            problems += _errors_of_results(findings)
    if criteria.max_age:
        problems += _staleness(findings.created, criteria.max_age)
    if summary == findings.summary and len(problems) == len(findings.problems):
        return findings
    return replace(findings, problems=tuple(problems), summary=summary)


def _lasting_problems(findings: Findings, criteria: Criteria) -> Iterator[Problem]:
    """Leave out what an earlier `--from` concluded, since this one concludes it anew."""
    for problem in findings.problems:
        if problem.code == INTERRUPTED:
            # The saved run is incomplete, but this command has not been interrupted.
            yield replace(problem, code="was-interrupted")
        elif problem.code == UNITS_NOT_REACHED and criteria.strict:
            yield replace(problem, severity="error")
        elif problem.code not in (STALE, DEVICES_DIFFER, SLOW_DEVICE, RATE_NOT_COMPARED):
            yield problem


def _on_devices(findings: AnyFindings, machine: Machine, wanted: Sequence[str]) -> AnyFindings:
    try:
        chosen = select(machine, wanted, "usable")
    except UnknownDeviceError as cause:
        chosen = Machine(None, (), (error("device-absent", str(cause), cause.hint),))
    ids = [device.id for device in chosen.devices]
    others = {device.id for device in machine.devices} - {*ids}
    findings = findings.on_devices(ids)
    checked = {each.device for each in findings.results}
    problems = [each for each in findings.problems if each.device not in others]
    problems += chosen.problems
    for name in ids:
        if name not in checked:
            problems.append(error("nothing-ran", f"nothing ran on {name}", device=name))
    changes = tuple(each for each in findings.changes if each.device not in others)
    return replace(findings, problems=tuple(dict.fromkeys(problems)), changes=changes)


def _errors_of_results(findings: Findings) -> list[Problem]:
    """A report that was edited, or saved by 0.1.0, may have errors that no problem mentions."""
    errors = (each for each in findings.results if each.status is Status.ERROR)
    problems = (error(NOT_RUN, f"{r.device}: {r.reason}", device=r.device) for r in errors)
    return list(dict.fromkeys(problems))


def _staleness(created: str | None, max_age: float) -> Iterator[Problem]:
    hint = "Run the checks on that host again."
    if (made := parse_time(created)) is None:
        yield error(STALE, "the report does not say when it was made, so it counts as stale", hint)
    elif (age := (datetime.now(timezone.utc) - made).total_seconds()) > max_age:
        yield error(STALE, f"the report is stale: older than {durations.spell(max_age)}", hint)
    elif age < -_CLOCK_SKEW:
        message = "the report is dated in the future, so it counts as stale"
        yield error(STALE, message, "Set the clock of that host, or of this one.")

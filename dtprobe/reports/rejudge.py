"""Judge one saved report again, by its results and by the options that are given now."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime, timezone
from typing import NamedTuple

from dtprobe.core import durations
from dtprobe.core.devices import Machine
from dtprobe.core.gpu_count import with_gpu_count
from dtprobe.core.problems import (
    INTERRUPTED,
    UNITS_NOT_REACHED,
    InputError,
    Problem,
    error,
    incomplete,
)
from dtprobe.core.selection import UnknownDeviceError, select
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
    found, machine = report.findings, report.machine
    if found.problems:
        found = replace(found, problems=tuple(_lasting_problems(found, criteria)))
    if criteria.devices or criteria.expect_gpus is not None:
        if machine is None:
            raise InputError(f"{report.path}: it does not say which devices its host has")
        if criteria.devices:
            found = _on_devices(found, machine, criteria.devices)
        counted = with_gpu_count(found.problems, machine, criteria.expect_gpus)
        found = replace(found, problems=counted)
    seconds = found.summary["seconds"] if found.summary else 0.0
    summary = summarise(found.results, strict=criteria.strict or found.strict, seconds=seconds)
    problems = list(found.problems)
    if not incomplete(problems):
        if summary["skip"] == len(found.results):
            problems.append(error("nothing-ran", "nothing ran"))
        elif summary["error"]:
            problems += _errors_of_results(found)
    if criteria.max_age:
        problems += _staleness(found.created, criteria.max_age)
    if summary == found.summary and len(problems) == len(found.problems):
        return found
    return replace(found, problems=tuple(problems), summary=summary)


def _lasting_problems(found: Findings, criteria: Criteria) -> Iterator[Problem]:
    """Leave out what an earlier `--from` concluded, since this one concludes it anew."""
    for problem in found.problems:
        if problem.code == INTERRUPTED:
            # The saved run is incomplete, but this command has not been interrupted.
            yield replace(problem, code="was-interrupted")
        elif problem.code == UNITS_NOT_REACHED and criteria.strict:
            yield replace(problem, severity="error")
        elif problem.code not in (STALE, DEVICES_DIFFER, SLOW_DEVICE, RATE_NOT_COMPARED):
            yield problem


def _on_devices(found: AnyFindings, machine: Machine, wanted: Sequence[str]) -> AnyFindings:
    try:
        chosen = select(machine, wanted, "usable")
    except UnknownDeviceError as cause:
        chosen = Machine(None, (), (error("device-absent", str(cause), cause.hint),))
    ids = [device.id for device in chosen.devices]
    others = {device.id for device in machine.devices} - {*ids}
    found = found.on_devices(ids)
    checked = {each.device for each in found.results}
    problems = [each for each in found.problems if each.device not in others]
    problems += chosen.problems
    for name in ids:
        if name not in checked:
            problems.append(error("nothing-ran", f"nothing ran on {name}", device=name))
    changes = tuple(each for each in found.changes if each.device not in others)
    return replace(found, problems=tuple(dict.fromkeys(problems)), changes=changes)


def _errors_of_results(found: Findings) -> list[Problem]:
    """A report that was edited, or saved by 0.1.0, may have errors that no problem mentions."""
    errors = (each for each in found.results if each.status is Status.ERROR)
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

"""What counts against a device however its checks went: recorded faults, and units not reached."""

from __future__ import annotations

from dataclasses import replace

from dtprobe.catalog import health
from dtprobe.core.devices import Machine
from dtprobe.core.problems import RUN_INTERRUPTED, UNITS_NOT_REACHED, error, warning
from dtprobe.core.text import listing
from dtprobe.core.verdicts import Status
from dtprobe.documents.findings import by_device
from dtprobe.documents.snapshot import Snapshot
from dtprobe.documents.verify import GPU_HEALTH, CheckResult, Report
from dtprobe.probe.health import read_again

_HINT = "Run it again on an idle device, with no mask of units and no limit on the size of buffers."


def review(report: Report, machine: Machine | None) -> Report:
    return _with_unreached_units(_fail_sick_gpus(report, machine, machine) if machine else report)


def with_health_afterwards(report: Report, before: Machine, python: str | None) -> Report:
    """Add the faults that the drivers have recorded during a run that has just ended."""
    if RUN_INTERRUPTED in report.problems:
        return report
    try:
        after, problems = read_again(before, by_device(report.results), python)
    except KeyboardInterrupt:
        return replace(report, problems=(*report.problems, RUN_INTERRUPTED))
    report = replace(report, snapshot=Snapshot.of(after), problems=(*report.problems, *problems))
    return _fail_sick_gpus(report, after, before)


def _fail_sick_gpus(report: Report, machine: Machine, before: Machine) -> Report:
    """Fail each checked GPU whose driver has recorded faults, unless the report does already.

    This needs only the snapshot, so it also judges the reports that earlier releases saved.
    `before` is the same machine before the checks, as far as that is known.
    """
    failures = []
    for gpu, earlier in zip(machine.devices, before.devices, strict=True):
        if not (faults := health.faults(gpu)):
            continue
        own = [each for each in report.results if each.device == gpu.id]
        if not own or any(each.check == GPU_HEALTH for each in own):
            continue
        old = {each.code for each in health.faults(earlier)}
        causes = "; ".join(
            each.message.removeprefix(f"{gpu.id}: ")
            + (" (new during this run)" * (each.code not in old))
            for each in faults
        )
        failures.append(
            CheckResult(
                device=gpu.id,
                check=GPU_HEALTH,
                via=own[0].via,
                status=Status.FAIL,
                behaviour="+".join(each.code for each in faults),
                reason=f"The driver reports that {causes}",
            )
        )
    return replace(report, results=(*report.results, *failures)) if failures else report


def _with_unreached_units(report: Report) -> Report:
    """A pass does not speak for units that were not reached. With `--strict`, that is an error."""
    problems = [each for each in report.problems if each.code != UNITS_NOT_REACHED]
    for device, results in by_device(report.results).items():
        counts = {
            each.check: (each.units, each.units_total)
            for each in results
            if each.units is not None and each.units_total and each.units < each.units_total
        }
        if counts:
            units, total = min(counts.values())
            message = (
                f"{device}: {listing([*counts], 4)} reached as few as {units} of {total} units"
            )
            problem = error if report.strict else warning
            problems.append(problem(UNITS_NOT_REACHED, message, _HINT, device))
    return replace(report, problems=tuple(problems))

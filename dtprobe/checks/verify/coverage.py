"""Say where a check did not reach every unit, since its pass does not speak for the others."""

from __future__ import annotations

from dataclasses import replace

from dtprobe.core.problems import UNITS_NOT_REACHED, error, warning
from dtprobe.core.text import listing
from dtprobe.documents.findings import by_device
from dtprobe.documents.verify import Report

_HINT = "Run it again on an idle device, with no mask of units and no limit on the size of buffers."


def with_unreached_units(report: Report) -> Report:
    """Add a warning for each such device, or an error under `--strict`."""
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

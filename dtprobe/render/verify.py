"""`dtprobe verify` as text: what passed on each device, and then what did not."""

from collections.abc import Sequence

from dtprobe.catalog import health
from dtprobe.checks.memory import names
from dtprobe.core.problems import UNITS_NOT_REACHED
from dtprobe.core.text import ranges
from dtprobe.core.verdicts import Status
from dtprobe.documents.findings import by_device
from dtprobe.documents.verify import LIBRARY_NOT_CHECKED, CheckResult, Report
from dtprobe.render import verify_results
from dtprobe.render.findings import show_findings, show_table
from dtprobe.render.kind_text import KindText
from dtprobe.render.summary import device_title
from dtprobe.render.terminal import Screen, text, word
from dtprobe.reports.conditions import describe_throttling

# With more results than this, the passes are summed up and not listed.
_MOST_ROWS = 16

# The ids of devices that have the same results, and the results of the first of them.
_Group = tuple[list[str], list[CheckResult]]


def show(report: Report) -> None:
    screen = Screen()
    groups = _group_alike(report)
    list_each = sum(len(own) for _, own in groups) <= _MOST_ROWS
    for devices, own in groups:
        screen.line(device_title(report, devices[0]), "bold")
        if devices[1:]:
            screen.line(f"The same on {ranges(devices[1:])}.", indent=2)
        _show_passes(screen, own, list_each=list_each)
        for device in devices:
            if state := _conditions(report, device):
                label = f"{device} under load" if devices[1:] else "Under load"
                screen.line(f"{label}: {state}.", indent=2, hang=2)
        show_findings(screen, report, TEXT, results=own)
        screen.line()
    for sentence in _suspect_gpu(report):
        screen.line(sentence)


def _show_passes(screen: Screen, own: Sequence[CheckResult], *, list_each: bool) -> None:
    passed = [result for result in own if result.status is Status.PASS]
    lines = verify_results.arithmetic_passed(passed)
    lines += [verify_results.memory_passed(result) for result in passed if result.bytes is not None]
    if list_each:
        # A check that did not run has nothing for a row, and memory's lines say more than a row.
        measured = [r for r in own if r.differences is not None and r.bytes is None]
        show_table(screen, TEXT, measured, right=("Work",))
    else:
        lines[:0] = verify_results.conversions_passed(passed)
    for line in lines:
        screen.line(word("pass") + text(f": {line}."), indent=2, hang=2)


def _group_alike(report: Report) -> list[_Group]:
    """GPUs of one model with the same results share a block. One that fails comes last, alone."""
    models = {each.id: each.name for each in report.devices}
    groups: dict[object, _Group] = {}
    for device, own in by_device(report.results).items():
        seen = tuple(map(_what_is_shown, own))
        key = device if any(map(report.fails, own)) else (models.get(device), seen)
        groups.setdefault(key, ([], own))[0].append(device)
    return sorted(groups.values(), key=lambda group: any(map(report.fails, group[1])))


def _what_is_shown(result: CheckResult) -> object:
    covered = verify_results.memory_passed(result) if result.bytes is not None else result.units
    return result.check, result.status, result.reason, result.differences, covered


def _conditions(report: Report, device: str) -> str | None:
    """Return a clause such as "up to 71 C; 612 W on average, with a limit of 700 W"."""
    if (conditions := report.conditions.get(device)) is None:
        return None
    clauses = []
    if conditions.max_temperature_celsius:
        clauses.append(f"up to {conditions.max_temperature_celsius:.0f} C")
    if conditions.mean_power_watts:
        limit = conditions.power_limit_watts
        of_limit = f", with a limit of {limit:.0f} W" if limit else ""
        clauses.append(f"{conditions.mean_power_watts:.0f} W on average{of_limit}")
    low, high = conditions.min_clock_mhz, conditions.max_clock_mhz
    if low and high:
        clauses.append(f"{low:,} MHz" if low == high else f"{low:,} to {high:,} MHz")
    if (reasons := conditions.throttle_reasons) is not None:
        clauses.append(describe_throttling(conditions, reasons) or "never throttled")
    return "; ".join(clauses) or None


def _suspect_gpu(report: Report) -> list[str]:
    if not (gpu := verify_results.gpu_in_every_bad_pair(report.results)):
        return []
    return [f"Every damaged copy involves {gpu}. Suspect that GPU, its slot or its links."]


def _blame(report: Report) -> list[str]:
    gpu = verify_results.gpu_in_every_bad_pair(report.results)
    return [f"bad copies with {gpu}"] if gpu else []


def _conclusions(report: Report) -> list[str]:
    described = ((device, _conditions(report, device)) for device in report.conditions)
    under_load = [f"{device} under load: {state}." for device, state in described if state]
    return [*under_load, *_suspect_gpu(report)]


def _caveats(report: Report) -> list[str]:
    ran = (Status.PASS, Status.FAIL)
    caveats = []
    if any(each.code == LIBRARY_NOT_CHECKED for each in report.problems):
        caveats.append("no library was checked")
    if any(each.code == UNITS_NOT_REACHED for each in report.problems):
        caveats.append("some units were not reached")
    checked = by_device(report.results)
    if unread := [gpu.id for gpu in report.devices if gpu.id in checked and health.is_unread(gpu)]:
        caveats.append(f"the health of {ranges(unread)} was not read")
    # Nobody expects a check of a library's casts to test memory.
    is_native = any(each.via == "native" for each in report.results)
    if is_native and not any(r.check == names.MEMORY and r.status in ran for r in report.results):
        caveats.append("memory was not tested")
    return caveats


TEXT = KindText(
    headers=("Check", "Status", "Work", "Route"),
    row=verify_results.row,
    finding=verify_results.finding,
    examples=verify_results.examples,
    deviation=verify_results.deviation,
    # Each deviation says for itself whom it concerns.
    deviation_advice="A deviation is known behaviour, and not a fault of this machine.",
    conclusions=_conclusions,
    blame=_blame,
    caveats=_caveats,
    show=show,
)

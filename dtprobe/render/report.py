"""`dtprobe verify` as text: what passed on each device, what did not, and one last line."""

from __future__ import annotations

from collections.abc import Sequence

from dtprobe.core.text import listing, plural
from dtprobe.core.verdicts import Status
from dtprobe.documents.findings import by_device
from dtprobe.documents.report import CheckResult, Report
from dtprobe.render import results as words
from dtprobe.render import wording
from dtprobe.render.changes import show_ending
from dtprobe.render.terminal import Screen, text, word

LAYOUT = wording.Layout(
    "verify", ("Check", "Status", "Work", "Route"), words.row, words.finding, words.examples
)
# With more results than this, the passes are summed up and not listed.
_MOST_ROWS = 16


def show(report: Report) -> None:
    screen = Screen()
    groups = _alike(report)
    few = sum(len(results) for _, results in groups) <= _MOST_ROWS
    for (device, *others), results in groups:
        screen.line(wording.title(report, device), "bold")
        if others:
            screen.line(f"The same on {listing(others)}.", indent=2)
        passed = [result for result in results if result.status is Status.PASS]
        if few and (rows := [words.row(r) for r in results if r.differences is not None]):
            cells = ((check, word(status), work, route) for check, status, work, route in rows)
            screen.table(LAYOUT.headers, cells, right=("Work",), indent=2)
        for line in words.conversions_passed([] if few else passed) + words.sums_passed(passed):
            screen.line(word("pass") + text(f": {line}."), indent=2, hang=2)
        _show_findings(screen, report, [r for r in results if r.status is not Status.PASS])
        screen.line()
    show_ending(screen, report)


def _alike(report: Report) -> list[tuple[list[str], list[CheckResult]]]:
    """Eight like GPUs with like results need one block. Those that fail stand alone, and last."""
    names = {each.id: each.name for each in report.snapshot.devices} if report.snapshot else {}
    groups: dict[object, tuple[list[str], list[CheckResult]]] = {}
    for device, results in by_device(report.results).items():
        seen = tuple((r.check, r.status, r.reason, r.differences, r.units) for r in results)
        key = device if any(map(report.fails, results)) else (names.get(device), seen)
        groups.setdefault(key, ([], results))[0].append(device)
    return sorted(groups.values(), key=lambda group: any(map(report.fails, group[1])))


def _show_findings(screen: Screen, report: Report, results: Sequence[CheckResult]) -> None:
    groups: dict[object, list[CheckResult]] = {}
    order = (Status.FAIL, Status.ERROR, Status.DEVIATES, Status.SKIP)
    for result in sorted(results, key=lambda result: order.index(result.status)):
        # Each failure stands alone. The rest mostly share a reason, which is said once.
        alone = result.status is Status.FAIL
        groups.setdefault(result.check if alone else (result.status, result.reason), []).append(
            result
        )
    after_failure = False
    for group in groups.values():
        result = group[0]
        status, names = word(result.status.value), listing([each.check for each in group], 6)
        if result.status is Status.FAIL or after_failure:
            screen.line()
        if after_failure := result.status is Status.FAIL:
            screen.line(status + text(f": {names}"), indent=2)
            screen.line(f"{words.finding(result)}.", indent=4)
            for example in words.examples(result)[: 1 if result.operations else 2]:
                screen.table(("", ""), example.items(), indent=6)
        elif result.status is Status.DEVIATES:
            screen.line(status + text(f": {result.behaviour}. {result.reason}."), indent=2, hang=2)
            screen.line(words.deviation(result), indent=4)
            if rest := [each.check for each in group[1:]]:
                screen.line(f"Likewise {listing(rest, 16)}.", indent=4)
        else:
            screen.line(status + text(f": {names}: {result.reason}."), indent=2, hang=2)
        if report.fails(result) and result.repeat:
            more = f"  # and {plural(len(group) - 1, 'other')}" if group[1:] else ""
            screen.command(f"Repeat: {result.repeat}{more}", indent=4)

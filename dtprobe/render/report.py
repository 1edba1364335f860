"""`dtprobe verify` as text: a table for each device, what went wrong, and one last line."""

from __future__ import annotations

from dtprobe.documents import Status
from dtprobe.errors import Exit
from dtprobe.render import wording
from dtprobe.render.terminal import Screen, text, word
from dtprobe.text import listing, plural
from dtprobe.verify.results import Report, Result


def show_report(report: Report) -> None:
    screen = Screen()
    # Eight healthy GPUs need one table, not eight.
    shown: dict[object, str] = {}
    for device, results in wording.by_device(report).items():
        screen.line(wording.title(report, device), "bold")
        ran = [result for result in results if result.differences is not None]
        rows = tuple((r.check, r.status.value, wording.inputs(r), wording.route(r)) for r in ran)
        healthy = all(result.status is Status.PASS for result in results)
        if healthy and shown.setdefault(rows, device) != device:
            passed = word("pass") + text(
                f": the same {plural(len(rows), 'check')} as {shown[rows]}"
            )
            screen.line(passed, indent=2)
        elif rows:
            routes = "Route" if any(row[-1] for row in rows) else ""
            cells = ((check, word(status), *rest) for check, status, *rest in rows)
            screen.table(("Check", "Status", "Inputs", routes), cells, right=("Inputs",), indent=2)
        _show_findings(screen, report, results)
        screen.line()
    screen.command(wording.summary(report), style="bold" if report.exit is Exit.OK else "bold red")


def _show_findings(screen: Screen, report: Report, results: list[Result]) -> None:
    groups: dict[tuple[Status, str], list[Result]] = {}
    for result in results:
        if result.status is not Status.PASS:
            # Checks that could not run mostly share one reason.
            key = result.check if result.differences else wording.finding(result)
            groups.setdefault((result.status, key), []).append(result)
    for (status, _), group in groups.items():
        result, names = group[0], listing([each.check for each in group], limit=32)
        if len(group) < len(results) or result.differences:
            screen.line()
        screen.line(word(status.value) + text(f": {names}"), indent=2)
        screen.line(f"{wording.finding(result)}.", indent=4)
        if examples := wording.examples(result)[: None if report.fails(result) else 1]:
            screen.table(wording.EXAMPLE_HEADERS, examples, indent=4)
        if report.fails(result):
            screen.command(f"Repeat: {wording.repeat(report, result)}", indent=4)

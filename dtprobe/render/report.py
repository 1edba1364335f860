"""`dtprobe verify` as text: a table for each device, what went wrong, and one last line."""

from __future__ import annotations

from dtprobe.checks.conversions.results import Report, Result
from dtprobe.core.problems import Exit
from dtprobe.core.text import listing, plural
from dtprobe.core.verdicts import Status
from dtprobe.render import wording
from dtprobe.render.terminal import Screen, text, word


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
            cells = ((check, word(status), count, route) for check, status, count, route in rows)
            screen.table(("Check", "Status", "Inputs", "Route"), cells, right=("Inputs",), indent=2)
        _show_findings(screen, report, results)
        screen.line()
    screen.command(wording.summary(report), style="bold" if report.exit is Exit.OK else "bold red")


def _show_findings(screen: Screen, report: Report, results: list[Result]) -> None:
    groups: dict[object, list[Result]] = {}
    for result in results:
        if result.status is not Status.PASS:
            # Each failure stands alone. The rest mostly share a reason, which is said once.
            key = result.check if report.fails(result) else (result.status, result.reason)
            groups.setdefault(key, []).append(result)
    for group in groups.values():
        result, names = group[0], listing([each.check for each in group], limit=32)
        if len(group) < len(results) or result.differences:
            screen.line()
        if report.fails(result):
            screen.line(word(result.status.value) + text(f": {names}"), indent=2)
            screen.line(f"{wording.finding(result)}.", indent=4)
            for *values, form in wording.examples(result)[:2]:
                values[-1] += f", by {form}"
                rows = zip(("input", "expected", "actual"), values, strict=True)
                screen.table(("", ""), rows, indent=6)
            screen.command(f"Repeat: {wording.repeat(report, result)}", indent=4)
        elif result.status is Status.DEVIATES:
            screen.line(word("deviates") + text(f": {result.behaviour}"), indent=2)
            screen.line(f"{result.reason}.", indent=4)
            screen.table(("", "", ""), map(_deviation, group), indent=4)
        else:
            screen.line(word(result.status.value) + text(f": {names}"), indent=2)
            screen.line(f"{result.reason}.", indent=4)


def _deviation(result: Result) -> tuple[str, str, str]:
    given, expected, actual = (value.split()[0] for value in wording.examples(result)[0][:3])
    return result.check, f"{result.differences:,} differ", f"{given} gives {actual}, not {expected}"

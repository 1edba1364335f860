"""`dtprobe verify` as text: a table for each device, what went wrong, and one last line."""

from __future__ import annotations

from dtprobe.core.operations import Rounding
from dtprobe.core.problems import Exit
from dtprobe.core.text import listing, plural
from dtprobe.core.verdicts import Status
from dtprobe.documents.findings import by_device
from dtprobe.documents.report import CheckResult, Report
from dtprobe.render import wording
from dtprobe.render.terminal import Screen, text, word


def show(report: Report) -> None:
    screen = Screen()
    # Eight healthy GPUs need one table, not eight.
    shown: dict[object, str] = {}
    for device, results in by_device(report.results).items():
        screen.line(wording.title(report, device), "bold")
        rows = tuple(_row(result) for result in results if result.differences is not None)
        healthy = all(result.status is Status.PASS for result in results)
        if healthy and shown.setdefault(rows, device) != device:
            same = f": the same {plural(len(rows), 'check')} as {shown[rows]}"
            screen.line(word("pass") + text(same), indent=2)
        elif rows:
            cells = ((check, word(status), count, route) for check, status, count, route in rows)
            screen.table(LAYOUT.headers, cells, right=("Inputs",), indent=2)
        _show_findings(screen, report, results)
        screen.line()
    style = "bold" if report.exit_code is Exit.OK else "bold red"
    screen.command(wording.summary(report), style=style)


def _show_findings(screen: Screen, report: Report, results: list[CheckResult]) -> None:
    groups: dict[object, list[CheckResult]] = {}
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
            screen.line(f"{_finding(result)}.", indent=4)
            for example in _examples(result)[:2]:
                example["actual"] += f", by {example.pop('form')}"
                screen.table(("", ""), example.items(), indent=6)
            if result.repeat:
                screen.command(f"Repeat: {result.repeat}", indent=4)
        elif result.status is Status.DEVIATES:
            screen.line(word("deviates") + text(f": {result.behaviour}"), indent=2)
            screen.line(f"{result.reason}.", indent=4)
            screen.table(("", "", ""), map(_deviation, group), indent=4)
        else:
            screen.line(word(result.status.value) + text(f": {names}"), indent=2)
            screen.line(f"{result.reason}.", indent=4)


def _row(result: CheckResult) -> tuple[str, str, str, str]:
    count = "2^32" if result.inputs == 2**32 else f"{result.inputs:,}" if result.inputs else ""
    return result.check, result.status.value, "all " * result.exhaustive + count, _route(result)


def _route(result: CheckResult) -> str:
    """With the rule, where it is not the usual one."""
    routes = {"software": "portable routine", "library": "cast"}
    rules = [
        "ties away" if result.rounding is Rounding.NEAREST_AWAY else "",
        "saturating" if result.can_overflow and result.overflow == "saturate" else "",
        "overflow is NaN" if result.can_overflow and result.overflow == "nan" else "",
    ]
    return ", ".join(filter(None, [result.instruction or routes.get(result.route or ""), *rules]))


def _finding(result: CheckResult) -> str:
    if result.differences is None:
        return result.reason or ""
    count = ("" if result.differences_exact else "at least ") + f"{result.differences:,}"
    verb = "differs" if result.differences == 1 else "differ"
    said = f"{result.behaviour or 'no known pattern'}: {count} of {result.inputs:,} inputs {verb}"
    if result.status is Status.DEVIATES:
        return f"{said}; this is known ({result.reason})"
    return f"{said}; {result.reason}" if result.reason else said


def _examples(result: CheckResult) -> list[dict[str, str]]:
    return [
        {
            "input": _with_value(each.input, each.input_value),
            "expected": _with_value(each.expected, each.expected_value),
            "actual": _with_value(each.actual, each.actual_value),
            "form": each.form,
        }
        for each in result.examples
    ]


def _with_value(bits: str, value: str | None) -> str:
    return f"{bits} ({value})" if value else bits


def _deviation(result: CheckResult) -> tuple[str, str, str]:
    seen = (f"{e.input} gives {e.actual}, not {e.expected}" for e in result.examples)
    return result.check, f"{result.differences or 0:,} differ", next(seen, "")


LAYOUT = wording.Layout("verify", ("Check", "Status", "Inputs", "Route"), _row, _finding, _examples)

"""`dtprobe audit` as text."""

from __future__ import annotations

from dtprobe.checks.audit import wording
from dtprobe.checks.audit.advice import headline
from dtprobe.core.text import plural
from dtprobe.core.verdicts import Status
from dtprobe.documents.audit import Audit, AuditResult
from dtprobe.render.terminal import Screen
from dtprobe.reports.kind_text import KindText

_MOST_LINES = 10


def show(audit: Audit) -> None:
    screen, found = Screen(), wording.findings(audit)
    if not audit.hosts:
        screen.line()  # sets the answer apart from the program's own output
    if sentence := wording.all_clear(audit):
        screen.line(sentence, "bold")
        screen.line()
    for result in found[: wording.SHOWN_IN_FULL]:
        screen.line(
            f"{headline(result)}.", "bold red" if result.status is Status.FAIL else "yellow"
        )
        screen.table(("", ""), wording.details(result).items(), indent=2)
        screen.line()
    if later := found[wording.SHOWN_IN_FULL :]:
        screen.line("Later findings, which may follow from these:")
        for result in later[:_MOST_LINES]:
            screen.line(wording.in_one_line(result), indent=2, hang=2)
        if later[_MOST_LINES:]:
            screen.line(f"and {len(later) - _MOST_LINES:,} more, all in --json", indent=2)
        screen.line()
    for sentence in wording.coverage(audit):
        screen.line(sentence, hang=2)


def _row(result: AuditResult) -> tuple[str, ...]:
    where = (result.module or "", wording.place(result))
    return result.operation, result.status.value, result.cause or "", *where, f"{result.calls:,}"


def _caveats(audit: Audit) -> list[str]:
    caveats = []
    if audit.not_judged:
        caveats.append(f"{plural(len(audit.not_judged), 'operation')} not judged")
    if audit.not_seen:
        caveats.append("part of the program was not seen")
    return caveats


TEXT = KindText(
    headers=("Operation", "Status", "Cause", "Module", "Line", "Calls"),
    row=_row,
    finding=lambda result: headline(result) if result.status is Status.FAIL else result.reason,
    examples=lambda result: [wording.details(result)] if result.reason else [],
    deviation=lambda result: result.advice or "",
    conclusions=wording.coverage,
    caveats=_caveats,
    baseline_compares="verdicts, not values",
    show=show,
)

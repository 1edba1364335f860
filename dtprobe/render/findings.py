"""The findings of any kind of check on the terminal: tables, what did not pass, the last line."""

from collections.abc import Iterable, Sequence

from dtprobe.core.problems import Exit
from dtprobe.core.text import listing, plural
from dtprobe.core.verdicts import Status
from dtprobe.documents.findings import Findings, Result, by_device
from dtprobe.render import summary
from dtprobe.render.changes import show_changes
from dtprobe.render.fleet import show_fleet
from dtprobe.render.kind_text import KindText
from dtprobe.render.terminal import Screen, text, word

_WORST_FIRST = (Status.FAIL, Status.ERROR, Status.DEVIATES, Status.SKIP, Status.PASS)
_MOST_NAMES = 16


def show_document(findings: Findings, words: KindText) -> None:
    screen = Screen()
    if findings.groups:
        show_fleet(screen, findings)
    else:
        if findings.hosts:
            origin = summary.origin(findings) or "a saved report"
            screen.line(f"{findings.hosts[0].file}: {origin}", "bold")
            screen.line()
        if words.show:
            words.show(findings)
        else:
            _show_devices(screen, findings, words)
        if advice := summary.deviation_advice(findings, words):
            screen.line(advice, "dim")
        for line in summary.interpreter_lines(findings):
            screen.command(line, "dim")
    if findings.changes:
        show_changes(screen, findings)
    # It is never wrapped, so that `tail -1` finds the verdict.
    style = "bold" if findings.exit_code is Exit.OK else "bold red"
    screen.command(summary.last_line(findings, words), style)


def _show_devices(screen: Screen, findings: Findings, words: KindText) -> None:
    for device, results in by_device(findings.results).items():
        screen.line(summary.device_title(findings, device), "bold")
        show_table(screen, words, results)
        show_findings(screen, findings, words, results=results)
        screen.line()
    for sentence in words.conclusions(findings):
        screen.line(sentence)


def show_table(
    screen: Screen, words: KindText, results: Iterable[Result], *, right: Sequence[str] = ()
) -> None:
    """Print a row for each result, and leave out the columns that are empty in every row."""
    if rows := [[*map(word, words.row(result))] for result in results]:
        screen.table(words.headers, rows, right=right, indent=2, drop_empty_columns=True)


def group_findings(results: Iterable[Result], words: KindText) -> list[list[Result]]:
    """Group the results that have the same thing to say, the worst status first.

    Plain passes have nothing to say. Failures are grouped only if their examples are alike too.
    """
    groups: dict[object, list[Result]] = {}
    for result in sorted(results, key=lambda each: _WORST_FIRST.index(each.status)):
        key: object = result.status, result.behaviour, result.reason
        if result.status is Status.FAIL:
            key = key, words.finding(result), repr(words.examples(result))
        if result.status is not Status.PASS or result.reason:
            groups.setdefault(key, []).append(result)
    return list(groups.values())


def show_findings(
    screen: Screen, findings: Findings, words: KindText, *, results: Iterable[Result]
) -> None:
    """Print why these results of one device are not plain passes, and how to repeat a failure."""
    follows_failure = False
    for group in group_findings(results, words):
        first = group[0]
        if first.status is Status.FAIL or follows_failure:
            screen.line()
        follows_failure = first.status is Status.FAIL
        if first.status is Status.FAIL:
            _show_failure(screen, group, words)
        elif first.status is Status.DEVIATES:
            _show_deviation(screen, group, words)
        else:
            line = f": {_names(group, 6)}: {first.reason}."
            screen.line(word(first.status.value) + text(line), indent=2, hang=2)
        failing = [each for each in group if findings.fails(each)]
        if failing and failing[0].repeat:
            others = f"  # and {plural(len(failing) - 1, 'other')}" if failing[1:] else ""
            screen.command(f"Repeat: {failing[0].repeat}{others}", indent=4)


def _show_failure(screen: Screen, group: Sequence[Result], words: KindText) -> None:
    screen.line(word("fail") + text(f": {_names(group)}"), indent=2, hang=2)
    screen.line(f"{words.finding(group[0])}.", indent=4)
    examples = words.examples(group[0])
    # One long example is enough. A second short one shows whether there is a pattern.
    for example in examples[: 1 if examples and len(examples[0]) > 4 else 2]:
        screen.table(("", ""), example.items(), indent=6)


def _show_deviation(screen: Screen, group: Sequence[Result], words: KindText) -> None:
    first = group[0]
    pattern = f" ({first.behaviour})" if first.behaviour else ""
    screen.line(word("deviates") + text(f": {_names(group)}{pattern}"), indent=2, hang=2)
    reason = first.reason or words.finding(first)
    screen.line(f"{reason}. {words.deviation(first)}".strip(), indent=4)


def _names(group: Sequence[Result], limit: int = _MOST_NAMES) -> str:
    return listing([each.name for each in group], limit)

"""Any kind of findings as Markdown, for a job summary or a bug report."""

import html
import re
from collections.abc import Iterable, Iterator, Sequence

from dtprobe.core.text import printable
from dtprobe.core.verdicts import Status
from dtprobe.documents.findings import Findings, Result, by_device
from dtprobe.render import changes, fleet, summary
from dtprobe.render.kind_text import KindText

HEADING = "## dtprobe "
# What could start markup, maths, a link or a mention.
_MARKS = re.compile(r"([\\`*\[\]|~$#@!]|(?<![0-9A-Za-z])_|_(?![0-9A-Za-z])|:(?=//)|(?<=www)\.)")
# With more results than this on a device, those that pass are folded away.
_MOST_OPEN_ROWS = 40


def markdown(findings: Findings, text: KindText, *, is_part: bool = False) -> str:
    """A document that `is_part` of another has no verdict of its own."""
    # It starts with empty lines, since the file that it is appended to may not end in a newline.
    blocks = [f"\n\n{HEADING}{findings.COMMAND}"]
    if not is_part:
        blocks.append(f"**{_escape(summary.last_line(findings, text))}**")
        blocks += filter(None, [_escape(summary.origin(findings))])
        blocks += map(_escape, summary.interpreter_lines(findings))
    blocks += (_escape(summary.problem_sentence(p)) for p in summary.separate_problems(findings))
    if findings.changes:
        blocks += _changes(findings)
    if findings.groups:
        return "\n\n".join([*blocks, *_hosts(findings)]) + "\n"
    blocks += map(_escape, text.conclusions(findings))
    blocks += filter(None, [_escape(summary.deviation_advice(findings, text))])
    if parts := text.parts(findings):
        return "\n\n".join(blocks) + "".join(markdown(*part, is_part=True) for part in parts)
    for device, results in by_device(findings.results).items():
        blocks.append(f"### {_escape(summary.device_title(findings, device))}")
        blocks += _result_tables(results, text)
        for result in results:
            blocks += _finding(result, text, fails=findings.fails(result))
    return "\n\n".join(blocks) + "\n"


def _changes(findings: Findings) -> Iterator[str]:
    yield f"### Changed since {_escape(changes.baseline_name(findings))}"
    groups = changes.group_changes(findings.changes)
    yield _table(("What", "Change"), ((g.title(findings), "; ".join(g.lines)) for g in groups))
    if causes := changes.describe_causes(findings):
        yield _table(("Likely cause",), zip(causes))


def _hosts(findings: Findings) -> Iterator[str]:
    yield _table(("Verdict", "Hosts that agree"), fleet.agreeing_hosts(findings))
    not_ok = [host for host in findings.hosts if host.reasons]
    if not_ok:
        rows = ((host.host, fleet.host_state(host), "; ".join(host.reasons)) for host in not_ok)
        yield _table(("Host", "Verdict", "Why"), rows)


def _result_tables(results: Sequence[Result], text: KindText) -> Iterator[str]:
    passed = [each for each in results if each.status is Status.PASS]
    if len(results) <= _MOST_OPEN_ROWS or not passed:
        yield _table(text.headers, map(text.row, results))
        return
    if others := [each for each in results if each.status is not Status.PASS]:
        yield _table(text.headers, map(text.row, others))
    yield f"<details><summary>{len(passed):,} pass</summary>"
    yield _table(text.headers, map(text.row, passed))
    yield "</details>"


def _finding(result: Result, text: KindText, *, fails: bool) -> Iterator[str]:
    if finding := result.reason if result.status is Status.PASS else text.finding(result):
        yield f"**{_escape(result.name)}: {result.status.value}.** {_escape(finding)}."
    if examples := text.examples(result):
        headers = [label.capitalize() for label in examples[0]]
        yield _table(headers, ([*each.values()] for each in examples))
    if fails and result.repeat:
        yield f"    {printable(result.repeat)}"


def _table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [headers, ["---"] * len(headers), *rows]
    return "\n".join(f"| {' | '.join(map(_escape, cells))} |" for cells in lines)


def _escape(text: str) -> str:
    """Make outside text stay text: no Markdown, and no HTML."""
    return html.escape(_MARKS.sub(r"\\\1", printable(text).strip()), quote=False)

"""A report as JUnit XML, and as Markdown for a job summary."""

from __future__ import annotations

import html
import re
from collections.abc import Iterable, Sequence
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from dtprobe.core.problems import GPU_COUNT, Problem
from dtprobe.core.text import printable
from dtprobe.core.verdicts import Status, beyond_results
from dtprobe.documents.findings import Findings, Result, by_device
from dtprobe.render import changes, wording
from dtprobe.render.wording import Layout


def junit(report: Findings, layout: Layout) -> str:
    root = Element("testsuites", name=f"dtprobe {layout.command}")
    if report.groups:
        _host_suite(root, report, layout)
    else:
        _device_suites(root, report, layout)
    if report.baseline or report.changes:
        _baseline_suite(root, report)
    problems = _problems(report)
    warnings = [_sentence(each) for each in problems if each.severity == "warning"]
    # Without these, a runner that has lost its GPUs would show a green report.
    if errors := [each for each in problems if each.severity == "error"]:
        suite = SubElement(root, "testsuite", name="devices")
        for problem in errors:
            tag = "failure" if problem.code == GPU_COUNT else "error"
            _case(suite, "devices", problem.code, (tag, [problem.message, problem.hint or ""]))
    host = report.snapshot.host if report.snapshot else None
    for suite in root:
        # The format's time has no zone.
        origin = {"hostname": host, "timestamp": (report.created or "").removesuffix("Z")}
        suite.attrib |= {name: printable(value) for name, value in origin.items() if value}
    if warnings and len(root):
        SubElement(root[0], "system-err").text = "\n".join(map(printable, warnings))
    for group in (*root, root):
        tags = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}
        for attribute, tag in tags.items():
            group.set(attribute, str(len(list(group.iter(tag)))))
        seconds = sum(float(case.get("time", 0)) for case in group.iter("testcase"))
        group.set("time", f"{seconds:.3f}")
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


def _problems(report: Findings) -> list[Problem]:
    return changes.beyond_hosts(report) if report.groups else beyond_results(report.problems)


def _sentence(problem: Problem) -> str:
    return f"{problem.severity}: {problem.message} [{problem.code}]. {problem.hint or ''}".strip()


def _case(suite: Element, group: str, name: str, outcome: tuple[str, Sequence[str]] | None) -> None:
    """`outcome` is a tag and its lines, of which the first is the message."""
    case = SubElement(suite, "testcase", classname=f"dtprobe.{group}", name=printable(name))
    if outcome:
        tag, lines = outcome[0], [printable(line) for line in outcome[1]]
        SubElement(case, tag, message=lines[0]).text = "\n".join(lines).strip()


def _host_suite(root: Element, report: Findings, layout: Layout) -> None:
    suite = SubElement(root, "testsuite", name="hosts")
    for host in report.hosts:
        tag = "failure" if host.verdict == "failed" else "error"
        _case(suite, layout.command, host.host, (tag, host.reasons) if host.reasons else None)


def _baseline_suite(root: Element, report: Findings) -> None:
    suite = SubElement(root, "testsuite", name="baseline")
    causes = [f"Likely cause: {line}" for line in changes.causes(report)]
    for each in changes.changed(report.changes):
        _case(suite, "baseline", each.title(report), ("failure", ["; ".join(each.lines), *causes]))
    if not report.changes:
        _case(suite, "baseline", "no change", None)


def _device_suites(root: Element, report: Findings, layout: Layout) -> None:
    for device, results in by_device(report.results).items():
        suite = SubElement(root, "testsuite", name=printable(device))
        properties = SubElement(suite, "properties")
        facts = {"device": wording.title(report, device), **report.versions.get(device, {})}
        for name, value in facts.items():
            if value:
                SubElement(properties, "property", name=printable(name), value=printable(value))
        for result in results:
            _test_case(suite, report, result, layout)


def _test_case(suite: Element, report: Findings, result: Result, layout: Layout) -> None:
    group = printable(f"dtprobe.{getattr(result, 'via', layout.command)}.{result.device}")
    seconds = f"{result.seconds:.3f}"
    case = SubElement(suite, "testcase", classname=group, name=printable(result.name), time=seconds)
    if result.status is Status.PASS:
        if result.reason:
            SubElement(case, "system-out").text = printable(result.reason)
        return
    lines = [f"{result.status.value}: {layout.finding(result)}"]
    lines += [", ".join(map(" ".join, each.items())) for each in layout.examples(result)]
    lines += [result.repeat] if result.repeat else []
    tags = {Status.SKIP: "skipped", Status.ERROR: "error"}
    tag = "failure" if report.fails(result) else tags.get(result.status)
    if tag:
        outcome = SubElement(case, tag, message=printable(layout.finding(result)))
    else:
        outcome = SubElement(case, "system-out")
    outcome.text = "\n".join(map(printable, lines))


def markdown(report: Findings, layout: Layout) -> str:
    # The file is appended to, and may not end in a newline.
    blocks = [f"\n\n## dtprobe {layout.command}", f"**{_escape(wording.summary(report))}**"]
    blocks += filter(None, [_escape(wording.origin(report))])
    blocks += (_escape(_sentence(problem)) for problem in _problems(report))
    if report.changes:
        blocks.append(f"### Changed since {_escape(changes.baseline_name(report))}")
        rows = ((c.title(report), "; ".join(c.lines)) for c in changes.changed(report.changes))
        blocks.append(_table(("What", "Change"), rows))
        if causes := changes.causes(report):
            blocks.append(_table(("Likely cause",), zip(causes)))
    if report.groups:
        blocks.append(_table(("Verdict", "Hosts that agree"), changes.agreeing(report)))
        if hosts := [
            (h.host, wording.state(h), "; ".join(h.reasons)) for h in report.hosts if h.reasons
        ]:
            blocks.append(_table(("Host", "Verdict", "Why"), hosts))
    for device, results in by_device(() if report.groups else report.results).items():
        blocks.append(f"### {_escape(wording.title(report, device))}")
        blocks.append(_table(layout.headers, map(layout.row, results)))
        for result in results:
            if finding := result.reason if result.status is Status.PASS else layout.finding(result):
                name = _escape(result.name)
                blocks.append(f"**{name}: {result.status.value}.** {_escape(finding)}.")
            if examples := layout.examples(result):
                headers = [label.capitalize() for label in examples[0]]
                blocks.append(_table(headers, ([*each.values()] for each in examples)))
            if report.fails(result) and result.repeat:
                blocks.append(f"    {printable(result.repeat)}")
    return "\n\n".join(blocks) + "\n"


def _table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [headers, ["---"] * len(headers), *rows]
    return "\n".join(f"| {' | '.join(map(_escape, cells))} |" for cells in lines)


def _escape(text: str) -> str:
    """Nothing in it may become markup, HTML, maths, a link or a mention."""
    marks = r"([\\`*\[\]|~$#@!]|(?<![0-9A-Za-z])_|_(?![0-9A-Za-z])|:(?=//)|(?<=www)\.)"
    escaped = re.sub(marks, r"\\\1", printable(text).strip())
    return html.escape(escaped, quote=False)

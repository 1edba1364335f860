"""A report as JUnit XML, and as Markdown for a job summary."""

from __future__ import annotations

import html
import re
from collections.abc import Iterable, Sequence
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from dtprobe.core.text import printable
from dtprobe.core.verdicts import Status, beyond_results
from dtprobe.documents.findings import Findings, Result, by_device
from dtprobe.render import wording
from dtprobe.render.wording import Layout


def junit(report: Findings, layout: Layout) -> str:
    root = Element("testsuites", name=f"dtprobe {layout.command}")
    for device, results in by_device(report.results).items():
        suite = SubElement(root, "testsuite", name=printable(device))
        properties = SubElement(suite, "properties")
        facts = {"device": wording.title(report, device), **report.versions.get(device, {})}
        for name, value in facts.items():
            if value:
                SubElement(properties, "property", name=name, value=printable(value))
        for result in results:
            _test_case(suite, report, result, layout)
    # Without these, a runner that has lost its GPUs would show a green report.
    errors = [p for p in beyond_results(report.problems) if p.severity == "error"]
    suite = SubElement(root, "testsuite", name="devices") if errors else root
    for problem in errors:
        case = SubElement(suite, "testcase", classname="dtprobe.devices", name=problem.code)
        outcome = SubElement(case, "error", message=printable(problem.message))
        outcome.text = printable(problem.hint or "")
    for group in (*root, root):
        tags = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}
        for attribute, tag in tags.items():
            group.set(attribute, str(len(list(group.iter(tag)))))
        seconds = sum(float(case.get("time", 0)) for case in group.iter("testcase"))
        group.set("time", f"{seconds:.3f}")
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


def _test_case(suite: Element, report: Findings, result: Result, layout: Layout) -> None:
    group = printable(f"dtprobe.{getattr(result, 'via', layout.command)}.{result.device}")
    seconds = f"{result.seconds:.3f}"
    case = SubElement(suite, "testcase", classname=group, name=printable(result.name), time=seconds)
    if result.status is Status.PASS:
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
    blocks = [f"\n\n## dtprobe {layout.command}", f"**{wording.summary(report)}**"]
    for problem in beyond_results(report.problems):
        blocks.append(_escape(f"{problem.severity}: {problem.message}. {problem.hint or ''}"))
    for device, results in by_device(report.results).items():
        blocks.append(f"### {_escape(wording.title(report, device))}")
        blocks.append(_table(layout.headers, map(layout.row, results)))
        for result in results:
            if result.status is not Status.PASS:
                finding = _escape(layout.finding(result))
                blocks.append(f"**{_escape(result.name)}: {result.status.value}.** {finding}.")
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

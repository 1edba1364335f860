"""A report as JUnit XML, and as Markdown for a job summary."""

from __future__ import annotations

import html
import re
from collections.abc import Iterable, Sequence
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from dtprobe.checks.conversions.results import Report, Result
from dtprobe.core.text import printable
from dtprobe.core.verdicts import Status, beyond_results
from dtprobe.render import wording


def junit(report: Report) -> str:
    root = Element("testsuites", name="dtprobe verify")
    for device, results in wording.by_device(report).items():
        suite = SubElement(root, "testsuite", name=printable(device))
        properties = SubElement(suite, "properties")
        facts = {"device": wording.title(report, device), **report.versions[device]}
        for name, value in facts.items():
            if value:
                SubElement(properties, "property", name=name, value=printable(value))
        for result in results:
            _test_case(suite, report, result)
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


def _test_case(suite: Element, report: Report, result: Result) -> None:
    group = printable(f"dtprobe.{result.via}.{result.device}")
    seconds = f"{result.seconds:.3f}"
    case = SubElement(suite, "testcase", classname=group, name=result.check, time=seconds)
    if result.status is Status.PASS:
        return
    lines = [f"{result.status.value}: {wording.finding(result)}"]
    lines += ["input {}: expected {}, got {} [{}]".format(*row) for row in wording.examples(result)]
    lines.append(wording.repeat(report, result))
    tags = {Status.SKIP: "skipped", Status.ERROR: "error"}
    tag = "failure" if report.fails(result) else tags.get(result.status)
    if tag:
        outcome = SubElement(case, tag, message=printable(wording.finding(result)))
    else:
        outcome = SubElement(case, "system-out")
    outcome.text = "\n".join(map(printable, lines))


def markdown(report: Report) -> str:
    # The file is appended to, and may not end in a newline.
    blocks = ["\n\n## dtprobe verify", f"**{wording.summary(report)}**"]
    for problem in beyond_results(report.problems):
        blocks.append(_escape(f"{problem.severity}: {problem.message}. {problem.hint or ''}"))
    for device, results in wording.by_device(report).items():
        rows = ((r.check, r.status.value, wording.inputs(r), wording.route(r)) for r in results)
        blocks.append(f"### {_escape(wording.title(report, device))}")
        blocks.append(_table(("Check", "Status", "Inputs", "Route"), rows))
        for result in results:
            if result.status is not Status.PASS:
                finding = _escape(wording.finding(result))
                blocks.append(f"**{result.check}: {result.status.value}.** {finding}.")
            if result.examples:
                blocks.append(_table(wording.EXAMPLE_HEADERS, wording.examples(result)))
            if report.fails(result):
                blocks.append(f"    {printable(wording.repeat(report, result))}")
    return "\n\n".join(blocks) + "\n"


def _table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [headers, ["---"] * len(headers), *rows]
    return "\n".join(f"| {' | '.join(map(_escape, cells))} |" for cells in lines)


def _escape(text: str) -> str:
    """Nothing in it may become markup, HTML, maths, a link or a mention."""
    marks = r"([\\`*\[\]|~$#@!]|(?<![0-9A-Za-z])_|_(?![0-9A-Za-z])|:(?=//)|(?<=www)\.)"
    escaped = re.sub(marks, r"\\\1", printable(text).strip())
    return html.escape(escaped, quote=False)

"""Any kind of findings as JUnit XML."""

import re
from collections.abc import Sequence
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from dtprobe.core.problems import GPU_COUNT, Problem
from dtprobe.core.text import printable
from dtprobe.core.verdicts import Status
from dtprobe.documents.findings import Findings, Result, by_device
from dtprobe.render import changes, summary
from dtprobe.render.kind_text import KindText

# How every report of this format begins, in every release.
_SIGNATURE = re.compile(rb'<\?xml [^>]*\?>\s*<testsuites name="dtprobe ([\w-]+)"')
_COUNTED_TAGS = {"tests": "testcase", "failures": "failure", "errors": "error",
                 "skipped": "skipped"}  # fmt: skip


def written_by(start: bytes) -> str | None:
    """Return the dtprobe command whose JUnit report begins with these bytes, if there is one."""
    match = _SIGNATURE.match(start)
    return match[1].decode() if match else None


def junit(findings: Findings, text: KindText) -> str:
    root = Element("testsuites", name=f"dtprobe {findings.COMMAND}")
    if findings.groups:
        _add_hosts(root, findings)
    else:
        _add_devices(root, findings, text)
    if findings.baseline or findings.changes:
        _add_changes(root, findings, text)
    _add_problems(root, summary.separate_problems(findings))

    # JUnit's timestamp has no time zone.
    origin = {"hostname": findings.host, "timestamp": (findings.created or "").removesuffix("Z")}
    for suite in root:
        suite.attrib |= {name: printable(value) for name, value in origin.items() if value}
    for element in (*root, root):
        for attribute, tag in _COUNTED_TAGS.items():
            element.set(attribute, str(len(list(element.iter(tag)))))
        seconds = sum(float(case.get("time", 0)) for case in element.iter("testcase"))
        element.set("time", f"{seconds:.3f}")
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


def _add_case(suite: Element, group: str, name: str) -> Element:
    classname = printable(f"dtprobe.{group}")
    return SubElement(suite, "testcase", classname=classname, name=printable(name))


def _add_outcome(case: Element, tag: str, lines: Sequence[str]) -> None:
    """Mark a case as a `failure` or an `error`. The first line is the message."""
    shown = [printable(line) for line in lines]
    SubElement(case, tag, message=shown[0]).text = "\n".join(shown).strip()


def _add_problems(root: Element, problems: Sequence[Problem]) -> None:
    # Without these cases, a machine that has lost its GPUs would show a green report.
    if errors := [each for each in problems if each.severity == "error"]:
        suite = SubElement(root, "testsuite", name="devices")
        for each in errors:
            tag = "failure" if each.code == GPU_COUNT else "error"
            case = _add_case(suite, "devices", each.code)
            _add_outcome(case, tag, [each.message, each.hint or ""])
    warnings = [summary.problem_sentence(each) for each in problems if each.severity == "warning"]
    if warnings and len(root):
        SubElement(root[0], "system-err").text = "\n".join(map(printable, warnings))


def _add_hosts(root: Element, findings: Findings) -> None:
    suite = SubElement(root, "testsuite", name="hosts")
    for host in findings.hosts:
        case = _add_case(suite, findings.COMMAND, host.host)
        if host.reasons:
            _add_outcome(case, "failure" if host.verdict == "failed" else "error", host.reasons)


def _add_changes(root: Element, findings: Findings, text: KindText) -> None:
    suite = SubElement(root, "testsuite", name="baseline")
    causes = [f"Likely cause: {line}" for line in changes.describe_causes(findings)]
    for group in changes.group_changes(findings.changes):
        case = _add_case(suite, "baseline", group.title(findings))
        _add_outcome(case, "failure", ["; ".join(group.lines), *causes])
    if not findings.changes:
        _add_case(suite, "baseline", f"no change{summary.baseline_scope(text)}")


def _add_devices(root: Element, findings: Findings, text: KindText) -> None:
    for device, results in by_device(findings.results).items():
        suite = SubElement(root, "testsuite", name=printable(device))
        properties = SubElement(suite, "properties")
        facts = {"device": summary.device_title(findings, device), **findings.software(device)}
        for name, value in facts.items():
            if value:
                SubElement(properties, "property", name=printable(name), value=printable(value))
        for result in results:
            case = _add_case(suite, f"{result.via or findings.COMMAND}.{device}", result.name)
            _describe_result(case, result, text, fails=findings.fails(result))


def _describe_result(case: Element, result: Result, text: KindText, *, fails: bool) -> None:
    case.set("time", f"{result.seconds:.3f}")
    if result.status is Status.PASS:
        if result.reason:
            SubElement(case, "system-out").text = printable(result.reason)
        return
    finding = text.finding(result)
    lines = [f"{result.status.value}: {finding}"]
    lines += [", ".join(map(" ".join, each.items())) for each in text.examples(result)]
    if result.repeat:
        lines.append(result.repeat)
    tag = "failure" if fails else {Status.SKIP: "skipped", Status.ERROR: "error"}.get(result.status)
    if tag:
        outcome = SubElement(case, tag, message=printable(finding))
    else:
        outcome = SubElement(case, "system-out")
    outcome.text = "\n".join(map(printable, lines))

"""The words for a report's parts, shared by the terminal, JUnit and Markdown."""

from __future__ import annotations

import shlex

from dtprobe.checks.conversions.results import Report, Result, bits
from dtprobe.core.formats import Format
from dtprobe.core.operations import CHECKS
from dtprobe.core.problems import Exit
from dtprobe.core.text import plural
from dtprobe.core.verdicts import Status

EXAMPLE_HEADERS = ("Input", "Expected", "Actual", "Form")


def summary(report: Report) -> str:
    verdict = {Exit.OK: "OK", Exit.FAILED: "FAILED"}.get(report.exit, "INCOMPLETE")
    counts = ", ".join(f"{count} {status}" for status, count in report.counts.items() if count)
    strict = " (--strict)" if report.request.strict and report.counts["deviates"] else ""
    where = f"on {plural(len(by_device(report)), 'device')} in {report.seconds:.1f} s"
    return f"{verdict}: {counts or 'no check ran'}{strict} {where}"


def by_device(report: Report) -> dict[str, list[Result]]:
    groups: dict[str, list[Result]] = {}
    for result in report.results:
        groups.setdefault(result.device, []).append(result)
    return groups


def title(report: Report, device_id: str) -> str:
    device = next(device for device in report.snapshot.devices if device.id == device_id)
    facts = ", ".join(filter(None, [device.name, device.arch]))
    via = report.request.via
    library = "" if via == "native" else f" via {via} {report.versions[device_id].get(via) or ''}"
    return f"{device_id}{f' ({facts})' if facts else ''}{library}".rstrip()


def inputs(result: Result) -> str:
    if not result.inputs:
        return ""
    if result.exhaustive:
        return "all 2^32" if result.inputs == 2**32 else f"all {result.inputs:,}"
    return f"{result.inputs:,}"


def route(result: Result) -> str:
    """With the rule, where it is not the usual one."""
    how = result.instruction or {"software": "portable routine"}.get(result.route or "", "")
    narrows = not CHECKS[result.check].few_inputs
    if result.route == "library":
        how = "cast"
    rules = [
        "ties away" if result.rounding == "nearest-away" else "",
        "saturating" if narrows and result.overflow == "saturate" else "",
        "overflow is NaN" if narrows and result.overflow == "nan" else "",
    ]
    return ", ".join(filter(None, [how, *rules]))


def finding(result: Result) -> str:
    """What is wrong, for any status but `pass`."""
    if result.differences is None:
        return result.reason or ""
    count = ("" if result.differences_exact else "at least ") + f"{result.differences:,}"
    verb = "differs" if result.differences == 1 else "differ"
    text = f"{result.behaviour or 'no known pattern'}: {count} of {result.inputs:,} inputs {verb}"
    if result.status is Status.DEVIATES:
        return f"{text}; this is known ({result.reason})"
    return f"{text}; {result.reason}" if result.reason else text


def examples(result: Result) -> list[tuple[str, str, str, str]]:
    check = CHECKS[result.check]
    return [
        (
            _value(check.source, example.input),
            _value(check.target, example.expected),
            _value(check.target, example.actual),
            example.form,
        )
        for example in result.examples
    ]


def _value(of: Format, code: int) -> str:
    if code >> of.bits:
        return f"{bits(of, code)} (not a code)"
    value = of.value(code)
    digits = 17 if of.bits == 64 else 9 if of.bits == 32 else 5
    return f"{bits(of, code)} ({value if isinstance(value, int) else format(value, f'.{digits}g')})"


def repeat(report: Report, result: Result) -> str:
    request = report.request
    words = ["dtprobe", "verify", "-d", result.device, "--check", result.check]
    words += ["--via", request.via] if request.via != "native" else []
    words += ["--python", request.python] if request.python else []
    words += ["--exhaustive"] * request.exhaustive + ["--strict"] * request.strict
    return shlex.join(words)

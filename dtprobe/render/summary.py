"""The last line with the verdict, and the headings that every form of a report shares."""

from collections import Counter

from dtprobe.core.problems import GPU_COUNT, Exit, Problem
from dtprobe.core.text import listing, plural
from dtprobe.core.verdicts import NOT_RUN, Status
from dtprobe.documents.findings import Findings, Result, by_device
from dtprobe.render.fleet import count_hosts
from dtprobe.render.kind_text import KindText
from dtprobe.reports.rates import SLOW_DEVICE


def last_line(findings: Findings, text: KindText) -> str:
    """Return the verdict, followed first by whatever decided it."""
    code = findings.exit_code
    verdict = {Exit.OK: "OK", Exit.FAILED: "FAILED"}.get(code, "INCOMPLETE")
    counts = count_hosts(findings) if findings.groups else _count_results(findings, text)
    causes: list[str] = []
    baseline = f"from the baseline{baseline_scope(text)}"
    if not findings.groups:
        causes += text.blame(findings)
        causes += [each.message for each in findings.problems if each.code == GPU_COUNT]
    if findings.changes:
        causes.append(f"{plural(len(findings.changes), 'change')} {baseline}")
    if code not in (Exit.OK, Exit.FAILED):
        causes += _why_incomplete(findings)
    notes = [f"no change {baseline}"] if findings.baseline and not findings.changes else []
    if any(each.code == SLOW_DEVICE for each in findings.problems):
        notes.append(f"see the warning [{SLOW_DEVICE}]")
    if not findings.groups:
        notes += [*_unchecked_devices(findings), *text.caveats(findings)]
    return f"{verdict}: {'; '.join([*causes, counts, *notes])}"


def baseline_scope(text: KindText) -> str:
    return f" (it compares {text.baseline_compares})" if text.baseline_compares else ""


def _count_results(findings: Findings, text: KindText) -> str:
    if not findings.results:
        return "no check ran"
    failing = {result.status for result in findings.failures()}

    def label(result: Result) -> str:
        if result.status is Status.DEVIATES and findings.strict:
            return f"deviates ({'--strict' if result.status in failing else 'accepted'})"
        if result.status is Status.FAIL and not findings.fails(result):
            return f"fail ({'accepted' if result.accepted else text.excuse(result)})"
        return result.status.value

    def rank(result: Result) -> tuple[bool, bool, int]:
        """The results that decide the verdict come first."""
        is_error = result.status is Status.ERROR
        return not findings.fails(result), not is_error, [*Status].index(result.status)

    counts = Counter(map(label, sorted(findings.results, key=rank)))
    words = [f"{count} {name}" for name, count in counts.items()]
    line = f"{', '.join(words)} on {plural(len(by_device(findings.results)), 'device')}"
    if not (seconds := findings.seconds):
        return line
    return f"{line} in {seconds:.1f} s" if seconds < 10 else f"{line} in {seconds:.0f} s"


def _why_incomplete(findings: Findings) -> list[str]:
    """Name the errors that the counts do not show. Their messages have been printed in full."""
    errors = [each.code for each in separate_problems(findings) if each.severity == "error"]
    if not errors or not (findings.results or findings.groups):
        return []
    if findings.exit_code is Exit.INTERRUPTED:
        return ["the run was interrupted"]
    if not findings.groups and any(host.stale for host in findings.hosts):
        return ["the report is stale"]
    return [f"see the error {listing([f'[{code}]' for code in dict.fromkeys(errors)], 2)}"]


def _unchecked_devices(findings: Findings) -> list[str]:
    devices = by_device(findings.results)
    skipped = [d for d, own in devices.items() if all(r.status is Status.SKIP for r in own)]
    if len(skipped) in (0, len(devices)):
        return []
    return [f"{listing(skipped)} {'was' if len(skipped) == 1 else 'were'} not checked"]


def deviation_advice(findings: Findings, text: KindText) -> str:
    """Say whether deviations matter, if there are some that do not fail the run."""
    deviations = (each for each in findings.results if each.status is Status.DEVIATES)
    return text.deviation_advice if not all(map(findings.fails, deviations)) else ""


def separate_problems(findings: Findings) -> list[Problem]:
    """Return the problems that no result, and no host's list of reasons, has stated already."""
    if not findings.groups:
        return [problem for problem in findings.problems if problem.code != NOT_RUN]
    stated = {f"{host.host}: {reason}" for host in findings.hosts for reason in host.reasons}
    return [problem for problem in findings.problems if problem.message not in stated]


def problem_sentence(problem: Problem) -> str:
    return f"{problem.severity}: {problem.message} [{problem.code}]. {problem.hint or ''}".strip()


def origin(findings: Findings) -> str:
    """Say where and when the checks ran: 'node7, 2026-01-31T08:00:00Z'."""
    return ", ".join(filter(None, [findings.host, findings.created]))


def interpreter_lines(findings: Findings) -> list[str]:
    """Say which Python ran the library, and which other one the user may have meant."""
    python = findings.python
    lines = [f"Python: {python.path} ({python.origin})"] if python else []
    if other := findings.suggested_python:
        lines.append(f"To use this folder's environment, add --python {other}")
    return lines


def device_title(findings: Findings, device_id: str) -> str:
    """Return a heading such as 'cuda:0 (Tesla T4, sm_75) via torch 2.11.0'."""
    title = device_id
    for device in findings.devices:
        if device.id == device_id and (device.name or device.arch):
            title += f" ({', '.join(filter(None, [device.name, device.arch]))})"
    via = next((result.via for result in findings.results if result.device == device_id), None)
    if via and via != "native":
        title += f" via {via} {findings.software(device_id).get(via) or ''}"
    return title.rstrip()

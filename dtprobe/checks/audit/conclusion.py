"""Turn the worker's report into the results, problems and other fields of the document."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import fields, replace
from typing import Any

from dtprobe.checks.audit.advice import advice
from dtprobe.checks.audit.program import Ending
from dtprobe.core.problems import RUN_INTERRUPTED, Problem, error
from dtprobe.core.verdicts import Status
from dtprobe.documents.audit import AuditResult, HarmlessValue
from dtprobe.system.exit_status import exit_reason

Report = dict[str, Any]
_RESULT_FIELDS = {field.name for field in fields(AuditResult)}


def result_of(finding: dict[str, Any]) -> AuditResult:
    given = {key: value for key, value in finding.items() if key in _RESULT_FIELDS}
    given |= {"status": Status(finding["status"]), "inputs": tuple(finding["inputs"])}
    result = AuditResult(**given, via="torch")
    remedy = finding["remedy"] and f"To avoid it, {finding['remedy']}."
    return replace(result, advice=remedy or advice(result))


def document_fields(report: Report) -> dict[str, Any]:
    """Return the results and the audit's own fields. `report` is empty if torch never ran."""
    findings = _numbered(_merged(map(result_of, report.get("findings", ()))))
    judged = report.get("judged", ())
    at_fault = {(each.device, each.operation) for each in findings}
    passes = [
        AuditResult(device=device, operation=name, status=Status.PASS, via="torch", calls=count)
        for device, name, count, _ in judged
        if (device, name) not in at_fault
    ]
    results = (*findings, *passes)
    return {
        "results": results,
        "versions": {each.device: {"torch": report["torch"]} for each in results},
        "calls": report.get("calls", 0),
        "calls_judged": sum(count for _, _, count, _ in judged),
        "calls_judged_in_part": sum(count for *_, count in judged),
        "not_judged": tuple(report.get("not_judged", ())),
        "not_judged_reasons": report.get("not_judged", {}),
        "not_seen": tuple(report.get("not_seen", ())),
        "harmless": tuple(map(_harmless, report.get("harmless", ()))),
    }


def _merged(findings: Iterable[AuditResult]) -> list[AuditResult]:
    """One line that fails in every layer of a model is one finding."""
    merged: dict[object, AuditResult] = {}
    for each in findings:
        place = (each.file, each.line, each.library_file, each.library_line)
        key = (each.device, each.operation, each.format, each.phase, each.cause, each.weight, place)
        first = merged.setdefault(key, each)
        if first is not each:
            modules = dict.fromkeys([*first.other_modules, each.module])
            others = tuple(name for name in modules if name and name != first.module)
            merged[key] = replace(first, other_modules=others, calls=first.calls + each.calls)
    return list(merged.values())


def _numbered(findings: list[AuditResult]) -> list[AuditResult]:
    seen: Counter[tuple[str, str]] = Counter()
    numbered = []
    for each in findings:
        seen[each.device, each.name] += 1
        numbered.append(replace(each, occurrence=seen[each.device, each.name]))
    return numbered


def _harmless(finding: dict[str, Any]) -> HarmlessValue:
    if finding["excused"]:
        outcome = "The GradScaler skips such a step"
    else:
        outcome = f"`{finding['absorbed_by']}` then gives a sound result"
    place = {key: finding[key] for key in ("operation", "module", "file", "line")}
    return HarmlessValue(**place, reason=f"{finding['reason']}. {outcome}")


def report_problems(report: Report) -> Iterator[Problem]:
    """To have checked nothing is no pass."""
    for operation, cause in report.get("own_errors", {}).items():
        yield error("call-not-checked", f"the audit failed on a call of {operation}: {cause}")
    if "error" in report:
        hint = "The program's interpreter needs numpy, and torch 2.2 or later."
        yield error("audit-not-started", f"the audit could not start: {report['error']}", hint)
    elif report.get("not_seen"):
        yield error("not-all-seen", f"the audit did not see {'; '.join(report['not_seen'])}")
    elif not report.get("judged") and not report.get("findings"):
        ran = "no PyTorch operation that could be judged" if report else "no PyTorch operation"
        yield error("nothing-ran", f"the program ran {ran}")


def ending_problems(ending: Ending, python: str) -> Iterator[Problem]:
    if ending.report is None:
        message = f"{python} {exit_reason(ending.exit_code)}, and left no report"
        hint = "It must be Python 3.8 or later, and the temporary folder must have room."
        yield error("audit-not-started", message, hint)
        return
    if ending.interrupted:
        yield RUN_INTERRUPTED
    elif ending.timed_out:
        yield error("program-failed", "the program was stopped when --timeout ran out")
    elif ending.terminated:
        yield error("program-failed", "the run was cut short by SIGTERM")
    elif ending.exit_code < 0:
        yield error("program-failed", f"the program {exit_reason(ending.exit_code)}")
    elif ending.exit_code:
        yield error("program-failed", f"the program exited with status {ending.exit_code}")
    for problem in report_problems(ending.report):
        # A program that failed before it computed anything has said all that matters.
        if problem.code != "nothing-ran" or not (ending.exit_code or ending.terminated):
            yield problem

"""Turn the worker's report into the results, problems and other fields of the document."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import asdict, fields, replace
from typing import Any

from dtprobe.checks.audit import comparison
from dtprobe.checks.audit.advice import advice
from dtprobe.checks.audit.program import Ending
from dtprobe.core.problems import RUN_INTERRUPTED, Problem, error, warning
from dtprobe.core.text import listing, numbered
from dtprobe.core.verdicts import Status
from dtprobe.documents.audit import NOT_ALL_SEEN, AuditResult, HarmlessValue
from dtprobe.system.processes import exit_reason
from dtprobe.worker.audit.report import Finding, Report

_IF_NO_TORCH = "If it cannot find torch, activate its environment or name its Python with --python."


def document_fields(report: Report, scripts: Mapping[Finding, str]) -> dict[str, Any]:
    """Return the results and the audit's own fields. `scripts` are those that `--repro` wrote."""
    findings = _numbered([*_merged(report, scripts), *comparison.results_of(report)])
    at_fault = {(each.device, each.operation) for each in findings}
    passes = [
        AuditResult(device=device, operation=name, status=Status.PASS, via="torch", calls=count)
        for device, name, count, _ in report.judged
        if (device, name) not in at_fault
    ]
    results = (*findings, *passes)
    harmless = (HarmlessValue(**_fields_for(HarmlessValue, each)) for each in report.harmless)
    return {
        "results": results,
        "versions": {each.device: {"torch": report.torch} for each in results},
        "calls": report.calls,
        "calls_judged": sum(each.calls for each in report.judged),
        "calls_judged_in_part": sum(each.in_part for each in report.judged),
        "not_judged": tuple(report.not_judged),
        "not_judged_reasons": report.not_judged,
        "not_seen": _not_seen(report),
        "processes": report.processes,
        "ranks": report.ranks,
        "world_size": report.world_size,
        "node": _for_joining(report, scripts),
        "collectives_compared": report.collectives_compared,
        "harmless": tuple(harmless),
        "traces": comparison.recorded_traces(report),
        "comparison": comparison.comparison_of(report),
    }


def _for_joining(report: Report, scripts: Mapping[Finding, str]) -> str | None:
    if not 0 < len(report.ranks) < report.world_size:
        return None
    # The saved arguments are gone by then, and their script stands for them.
    findings = tuple(replace(each, saved_call=scripts.get(each)) for each in report.findings)
    return json.dumps(asdict(replace(report, findings=findings)), separators=(",", ":"))


def _not_seen(report: Report) -> tuple[str, ...]:
    if not report.unfinished:
        return report.not_seen
    ranks = [rank for rank in report.ranks if f"rank {rank}" in report.unfinished]
    children = sorted({*report.unfinished} - {f"rank {rank}" for rank in ranks})
    names = listing([*filter(None, [numbered("rank", ranks), *children])], 4)
    return *report.not_seen, f"the last moments of {names}, which did not end normally"


def result_of(finding: Finding, script: str | None, torch_version: str) -> AuditResult:
    given = _fields_for(AuditResult, finding)
    given["step"] = finding.step or None
    given["status"] = Status(finding.status)
    given["situation"] = finding.situation and finding.situation.value
    return AuditResult(**given, via="torch", advice=advice(finding, torch_version), repro=script)


def _fields_for(record: Any, finding: Finding) -> dict[str, Any]:
    names = (each.name for each in fields(record))
    return {name: getattr(finding, name) for name in names if hasattr(finding, name)}


def _merged(report: Report, scripts: Mapping[Finding, str]) -> list[AuditResult]:
    merged: dict[object, AuditResult] = {}
    for finding in report.findings:
        each = result_of(finding, scripts.get(finding), report.torch or "")
        first = merged.setdefault(finding.fault, each)
        if first is not each:
            modules = dict.fromkeys([*first.other_modules, each.module])
            merged[finding.fault] = replace(
                first,
                other_modules=tuple(name for name in modules if name and name != first.module),
                ranks=tuple(sorted({*first.ranks, *each.ranks})),
                calls=first.calls + each.calls,
            )
    return list(merged.values())


def _numbered(findings: list[AuditResult]) -> list[AuditResult]:
    seen: Counter[tuple[str, str]] = Counter()
    results = []
    for each in findings:
        seen[each.device, each.name] += 1
        results.append(replace(each, occurrence=seen[each.device, each.name]))
    return results


def report_problems(report: Report) -> Iterator[Problem]:
    """To have checked nothing, or only a part, is no pass."""
    for operation, cause in report.own_errors.items():
        yield error("call-not-checked", f"the audit failed on a call of {operation}: {cause}")
    yield from comparison.problems_of(report)
    if report.error:
        hint = "The program's interpreter needs numpy, and torch 2.2 or later."
        yield error("audit-not-started", f"the audit could not start: {report.error}", hint)
    elif not_seen := _not_seen(report):
        yield error(NOT_ALL_SEEN, f"the audit did not see {'; '.join(not_seen)}")
    elif not (report.judged or report.findings or report.collectives_compared):
        ran = "no PyTorch operation" + (" that could be judged" if report.torch else "")
        yield error("nothing-ran", f"the program ran {ran}")


def ending_problems(ending: Ending, command: str) -> Iterator[Problem]:
    if ending.report is None:
        message = f"{command} {exit_reason(ending.exit_code)}, and left no report"
        hint = "It must be Python 3.8 or later, and the temporary folder must have room."
        yield error("audit-not-started", message, hint)
        return
    if ending.report.stopped:
        yield warning("stopped-early", "--fail-fast stopped the program at its first finding")
    elif ending.interrupted:
        yield RUN_INTERRUPTED
    elif ending.timed_out:
        yield error("program-failed", "the program was stopped when --timeout ran out")
    elif ending.terminated:
        yield error("program-failed", "the run was cut short by SIGTERM")
    elif ending.exit_code < 0:
        yield error("program-failed", f"the program {exit_reason(ending.exit_code)}")
    elif ending.exit_code:
        fix = None if ending.report.torch or ending.report.error else _IF_NO_TORCH
        yield error("program-failed", f"the program exited with status {ending.exit_code}", fix)
    for problem in report_problems(ending.report):
        # A program that failed before it computed anything has said all that matters.
        if problem.code != "nothing-ran" or not (ending.exit_code or ending.terminated):
            yield problem

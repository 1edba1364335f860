"""Join the reports of a program's processes into one, which blames only where a value began."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from dtprobe.checks.audit import collectives
from dtprobe.core.grouping import grouped
from dtprobe.worker.audit.report import (
    ENDED_ABRUPTLY,
    Finding,
    JudgedCalls,
    Report,
    Situation,
    combined,
)


def join_processes(reports: Sequence[Report]) -> Report:
    return join([_attributed(each) for each in reports])


def _attributed(report: Report) -> Report:
    """Say in each part of one process's report which process that is."""
    name = report.process
    rank = report.ranks[0] if report.ranks else None
    child = name if name not in ("", f"rank {rank}") else None

    def own(findings: Iterable[Finding]) -> tuple[Finding, ...]:
        return tuple(replace(e, rank=rank, ranks=report.ranks, process=child) for e in findings)

    report = replace(
        report,
        findings=own(report.findings),
        harmless=own(report.harmless),
        sources=own(report.sources),
        collectives=tuple(replace(e, place=own([e.place])[0]) for e in report.collectives),
        processes=int(bool(report.calls)),
    )
    if name and report.error:
        unseen = f"a child process, in which it could not start: {report.error}"
        return replace(report, error=None, not_seen=(unseen,))
    if name and ENDED_ABRUPTLY in report.not_seen:
        others = tuple(each for each in report.not_seen if each != ENDED_ABRUPTLY)
        return replace(report, not_seen=others, unfinished=(name,))
    return report


def join(reports: Sequence[Report], *, clock_skew: float = 0) -> Report:
    """The result can be joined again, as those of a job's nodes are."""
    whole = combined(reports)
    compared = collectives.compare(whole.collectives, clock_skew=clock_skew)
    # With more ranks to compare, another may turn out to be the odd one.
    decided_anew = {each.fault for each in compared.findings}
    unjoined = [each for each in whole.findings if each.fault not in decided_anew]
    sources = _merged([*compared.findings, *whole.sources])
    findings = _merged(_without_receivers([*unjoined, *compared.findings], sources))
    places = {each.place for each in findings}
    stopped = any(each.stopped for each in reports)
    return replace(
        whole,
        findings=findings,
        harmless=tuple(each for each in _merged(whole.harmless) if each.place not in places),
        sources=sources,
        collectives=tuple(compared.logs),
        collectives_compared=compared.results,
        judged=_summed(whole.judged),
        not_seen=tuple(dict.fromkeys(whole.not_seen)),
        calls=sum(each.calls for each in reports),
        torch=next((each.torch for each in reports if each.torch), None),
        error=next((each.error for each in reports if each.error), None),
        stopped=stopped,
        processes=sum(each.processes for each in reports),
        ranks=tuple(sorted(set(whole.ranks))),
        world_size=max((each.world_size for each in reports), default=1),
        # When one rank stops, its launcher ends the others.
        unfinished=() if stopped else whole.unfinished,
    )


def _without_receivers(findings: Sequence[Finding], sources: Sequence[Finding]) -> list[Finding]:
    """Leave out each value that only arrived in a process, if it is known where one began."""
    reported = {each.fault for each in findings}
    kept, certain, added = [], set(), {}
    for finding in findings:
        earlier = [each for each in sources if _may_explain(each, finding)]
        if not earlier:
            # None of the ranks that received it is to blame.
            is_received = finding.situation is Situation.OTHER_RANK
            kept.append(replace(finding, rank=None) if is_received else finding)
            continue
        # The sender may have done nothing else with the value, so that it matters only here.
        source = min(earlier, key=lambda each: (each.fault not in reported, not each.sent))
        if source.fault not in reported and not source.outcome:
            added[source.fault] = replace(source, certain=False)
        # What was sent may be the gradient of the same line.
        if finding.certain and any(each.sent and each.place == source.place for each in earlier):
            certain.add(source.fault)
    kept += added.values()
    return [replace(each, certain=True) if each.fault in certain else each for each in kept]


def _may_explain(source: Finding, arrival: Finding) -> bool:
    if arrival.situation is Situation.OTHER_RANK:
        # Nodes' clocks differ, and the stages of a pipeline may count their steps differently.
        return source.step <= arrival.step or source.time <= arrival.time
    # It may have come through a pipe, a file or a fork.
    is_elsewhere = (source.rank, source.process) != (arrival.rank, arrival.process)
    is_computed = not source.from_outside and not source.outcome
    return arrival.from_outside and is_elsewhere and is_computed and source.time <= arrival.time


def _merged(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """Return one finding for each fault and module, with the first rank's details."""
    alike = grouped(((each.fault, each.module), each) for each in sorted(findings, key=_order))
    return tuple(
        replace(
            group[0],
            calls=sum(each.calls for each in group),
            ranks=tuple(sorted({rank for each in group for rank in each.ranks})),
            time=min(each.time for each in group),
            certain=any(each.certain for each in group),
            sent=any(each.sent for each in group),
        )
        for group in alike.values()
    )


def _order(finding: Finding) -> tuple[object, ...]:
    """Ranks run the same calls side by side. The order of other processes is by their names."""
    if not finding.ranks:
        return 0, finding.process or "", finding.call
    return finding.step, "", finding.call, finding.ranks


def _summed(judged: Iterable[JudgedCalls]) -> tuple[JudgedCalls, ...]:
    calls: Counter[tuple[str, str]] = Counter()
    in_part: Counter[tuple[str, str]] = Counter()
    for each in judged:
        calls[each.device, each.operation] += each.calls
        in_part[each.device, each.operation] += each.in_part
    return tuple(JudgedCalls(*key, count, in_part[key]) for key, count in calls.items())

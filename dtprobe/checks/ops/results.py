"""Sum up the outcomes of one operation's cases as its result."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from dtprobe.checks.ops.calls import describe_call, fault_of
from dtprobe.checks.ops.diagnosis import WrongRun
from dtprobe.checks.ops.worker import NOT_TRIED
from dtprobe.core.text import plural
from dtprobe.core.verdicts import Status
from dtprobe.documents.ops import KernelFault, OperationResult, overall_status
from dtprobe.worker.ops.cases import Row
from dtprobe.worker.ops.runs import Outcome, Run

_JUDGED = ("pass", "deviates", "fail")


def judged_result(
    result: OperationResult,
    row: Row,
    outcomes: Mapping[Run, Outcome],
    faults: tuple[KernelFault, ...] = (),
) -> OperationResult:
    counts = Counter(outcome.status for outcome in outcomes.values())
    status = overall_status(map(Status, counts))
    judged = {run: each for run, each in outcomes.items() if each.status in _JUDGED}
    skipped = [each for each in outcomes.values() if each.status == "skip"]
    limits = Counter(row.cases[run.case].more_than for run in judged)
    large = [each for run, each in outcomes.items() if row.cases[run.case].more_than]
    errors = [
        WrongRun(*each).error if each[1].status == "fail" else each[1].error
        for each in judged.items()
    ]
    error = max(errors, default=float("inf"))
    behaviours = {each.behaviour.name: each for each in judged.values() if each.behaviour}
    sentences = []
    if status is Status.FAIL:
        verb = "is" if counts["fail"] == 1 else "are"
        sentences += [f"{counts['fail']} of {plural(len(judged), 'case')} {verb} wrong."]
        sentences += map(_fault_sentences, faults)
    elif status is Status.DEVIATES:
        sentences += map(_behaviour_sentences, behaviours.values())
    elif status is Status.SKIP:
        sentences += [next(iter(outcomes.values())).text]
    if counts["error"]:
        sentences += [_unfinished_sentences(row, outcomes)]
    return replace(
        result,
        status=status,
        behaviour="+".join(behaviours) if status is Status.DEVIATES else None,
        reason=" ".join(sentences).rstrip(". ") or None,
        cases=len(judged),
        wrong_cases=counts["fail"],
        unfinished_cases=counts["error"],
        skipped_cases=counts["skip"],
        skip_reasons=tuple(dict.fromkeys(each.text for each in skipped)),
        cases_past_2_31=limits[2**31] + limits[2**32],
        cases_past_2_32=limits[2**32],
        large_cases_skipped=sum(each.status == "skip" for each in large),
        error=float(f"{error:.3g}") if error < float("inf") else None,
        faults=faults,
        example=_deviation_example(row, judged) if status is Status.DEVIATES else None,
    )


def _fault_sentences(fault: KernelFault) -> str:
    details = (fault.finding, fault.sizes, fault.workaround, fault.known)
    return " ".join([f"One is {describe_call(fault)}.", *filter(None, details)])


def _behaviour_sentences(outcome: Outcome) -> str:
    assert outcome.behaviour
    return "{description} ({source}). To avoid it, {remedy}.".format(**vars(outcome.behaviour))


def _deviation_example(row: Row, outcomes: Mapping[Run, Outcome]) -> str:
    run = max(
        (run for run in outcomes if outcomes[run].behaviour), key=lambda run: outcomes[run].error
    )
    return f"In {describe_call(fault_of(row, run))}, {outcomes[run].text}."


def _unfinished_sentences(row: Row, outcomes: Mapping[Run, Outcome]) -> str:
    unfinished = [(run, each) for run, each in outcomes.items() if each.status == "error"]
    run, first = unfinished[0]
    text = f"{len(unfinished)} of {plural(len(outcomes), 'case')} did not finish: "
    text += f"{describe_call(fault_of(row, run))} {first.text.rstrip('.')}."
    if not_tried := sum(each is NOT_TRIED for _, each in unfinished):
        text += f" After so many crashes or hangs, the last {not_tried} were not tried."
    return text

"""Compare the ranks' checksums, to find a collective that gave them different results."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from dtprobe.core.text import numbered
from dtprobe.worker.audit.report import (
    WRONG_KERNEL,
    Checkpoint,
    CollectiveLog,
    Finding,
    Situation,
)


class Compared(NamedTuple):
    findings: list[Finding]
    # One for all the ranks whose logs are the same.
    logs: list[CollectiveLog]
    # How many results two or more ranks had.
    results: int


def compare(logs: Iterable[CollectiveLog], *, clock_skew: float) -> Compared:
    findings, distinct, results = [], [], 0
    for alike in _by_collective(logs, clock_skew):
        ranks = [rank for each in alike for rank in each.place.ranks]
        # Two jobs have run at the same time, and their ranks cannot be told apart.
        if len(set(ranks)) < len(ranks):
            continue
        alike = _without_repeats(alike)
        distinct += alike
        shared = _shared_checkpoints(alike)
        results += max((checkpoint.results for checkpoint, _ in shared), default=0)
        findings += _first_difference(shared)
    return Compared(findings, distinct, results)


def _by_collective(
    logs: Iterable[CollectiveLog], clock_skew: float
) -> Iterator[list[CollectiveLog]]:
    """Group the logs that begin with the same call of one job.

    A job that has restarted makes that call again. But no rank finishes it before all have begun.
    """
    by_first_call: dict[object, list[CollectiveLog]] = {}
    for log in sorted(logs, key=lambda each: each.place.time):
        first = log.group, log.place.operation, log.checkpoints[0].identity
        by_first_call.setdefault(first, []).append(log)
    for first_log, *later in by_first_call.values():
        job, finished = [first_log], first_log.first_done
        for log in later:
            if log.place.time > finished + clock_skew:
                yield job
                job, finished = [], log.first_done
            job.append(log)
            finished = min(finished, log.first_done)
        yield job


def _without_repeats(logs: Iterable[CollectiveLog]) -> list[CollectiveLog]:
    by_content: dict[object, list[CollectiveLog]] = {}
    for log in sorted(logs, key=lambda each: each.place.ranks):
        content = tuple((each.identity, each.checksum) for each in log.checkpoints)
        by_content.setdefault(content, []).append(log)
    return [
        replace(same[0], place=replace(same[0].place, ranks=_ranks_of(same)))
        for same in by_content.values()
    ]


# A checkpoint that several ranks have, with their logs grouped by its checksum.
_Shared = tuple[Checkpoint, list[list[CollectiveLog]]]


def _shared_checkpoints(logs: Sequence[CollectiveLog]) -> list[_Shared]:
    table: dict[tuple[int, int], tuple[Checkpoint, dict[int, list[CollectiveLog]]]] = {}
    for log in logs:
        for each in log.checkpoints:
            _, by_checksum = table.setdefault((each.results, each.identity), (each, {}))
            by_checksum.setdefault(each.checksum, []).append(log)
    shared = [(each, [*sides.values()]) for _, (each, sides) in sorted(table.items())]
    return [(each, sides) for each, sides in shared if sum(map(_count, sides)) > 1]


def _first_difference(shared: Sequence[_Shared]) -> list[Finding]:
    agreed = None
    for checkpoint, sides in shared:
        if len(sides) > 1:
            is_next = checkpoint.results == (agreed.results if agreed else 0) + 1
            earliest = checkpoint if is_next or not agreed else agreed
            finding = _blamed(sides, steps=range(earliest.step, checkpoint.step + 1))
            return [replace(finding, step=earliest.step, call=earliest.call)]
        agreed = checkpoint
    return []


def _blamed(sides: Sequence[list[CollectiveLog]], *, steps: range) -> Finding:
    """Only a majority can show which ranks are wrong."""
    largest, *others = sorted(sides, key=_count, reverse=True)
    odd = sorted((log for side in others for log in side), key=lambda each: each.place.ranks)
    if _count(largest) > _count(odd):
        place, majority = odd[0].place, numbered("rank", _ranks_of(largest))
        ranks = _ranks_of(odd)
        rank = ranks[0]
        reason = f"The result on {numbered('rank', ranks)} differs from that on {majority}"
    else:
        place, rank, ranks = largest[0].place, None, _ranks_of([*largest, *odd])
        reason = f"The results on {numbered('rank', ranks)} differ, and none has a majority"
    if len(steps) > 1:
        reason += f". It first happened in one of steps {steps[0]:,} to {steps[-1]:,}"
    finding = place.because(WRONG_KERNEL, reason, Situation.RANKS_DIFFER)
    return replace(finding, rank=rank, ranks=ranks, sent=True)


def _ranks_of(logs: Iterable[CollectiveLog]) -> tuple[int, ...]:
    return tuple(sorted(rank for each in logs for rank in each.place.ranks))


def _count(logs: Iterable[CollectiveLog]) -> int:
    return sum(len(each.place.ranks) for each in logs)

"""Join the saved reports of a job's nodes into one, as if all its ranks had run on one machine."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import msgspec

from dtprobe.checks.audit import conclusion
from dtprobe.checks.audit.joining import join
from dtprobe.core.problems import InputError, Problem, error
from dtprobe.core.text import listing, numbered
from dtprobe.documents.audit import Audit
from dtprobe.documents.saved_report import SavedReport
from dtprobe.worker.audit.report import Report

_RANKS_MISSING = "ranks-missing"
# The seconds by which the nodes' clocks may differ.
_CLOCK_SKEW = 600
_ONE_JOB = "Give one report for each node of one job."

_Node = tuple[SavedReport[Audit], Report]


def join_nodes(reports: Iterable[SavedReport[Audit]]) -> Iterator[SavedReport[Audit]]:
    """A report of a whole job stays as it is."""
    nodes = []
    for saved in reports:
        if saved.findings.node is None:
            yield saved
        else:
            nodes.append((saved, _decoded(saved)))
    if nodes:
        yield _joined(sorted(nodes, key=lambda node: node[1].ranks))


def _decoded(saved: SavedReport[Audit]) -> Report:
    try:
        return msgspec.json.decode(saved.findings.node or "", type=Report)
    except msgspec.DecodeError as cause:
        hint = "Join the reports with the release of dtprobe that made them."
        raise InputError(f"{saved.path}: its `node` cannot be read: {cause}", hint) from None


def _joined(nodes: Sequence[_Node]) -> SavedReport[Audit]:
    owners = _owners(nodes)
    report = join([each for _, each in nodes], clock_skew=_CLOCK_SKEW)
    scripts = {each: each.saved_call for each in report.findings if each.saved_call}
    fields = conclusion.document_fields(report, scripts)
    fields["results"] = tuple(
        replace(each, host=owners[each.rank].host) if each.rank in owners else each
        for each in fields["results"]
    )
    documents = [saved.findings for saved, _ in nodes]
    first = nodes[0][0]
    audit = replace(
        first.findings,
        **fields,
        problems=tuple(_problems(nodes, report)),
        created=min(each.created or "" for each in documents) or None,
        program_exit_code=next(
            filter(None, (each.program_exit_code for each in documents)),
            first.findings.program_exit_code,
        ),
    )
    return SavedReport(audit, first.machine, listing([saved.path for saved, _ in nodes], 2))


def _owners(nodes: Sequence[_Node]) -> dict[int, SavedReport[Audit]]:
    """Return the report that has each rank."""
    owners: dict[int, SavedReport[Audit]] = {}
    first, world_size = nodes[0][0], nodes[0][1].world_size
    for saved, report in nodes:
        if report.world_size != world_size:
            sizes = f"{world_size:,} and {report.world_size:,} ranks"
            raise InputError(f"{first.path} and {saved.path} are of jobs with {sizes}", _ONE_JOB)
        for rank in report.ranks:
            if (owner := owners.setdefault(rank, saved)) is not saved:
                raise InputError(f"{owner.path} and {saved.path} both have rank {rank}", _ONE_JOB)
    return owners


def _problems(nodes: Sequence[_Node], joined: Report) -> Iterator[Problem]:
    for saved, report in nodes:
        concluded_anew = {_RANKS_MISSING, *(e.code for e in conclusion.report_problems(report))}
        for each in saved.findings.problems:
            if each.code not in concluded_anew:
                yield replace(each, message=f"{saved.label}: {each.message}")
    yield from conclusion.report_problems(joined)
    if joined.world_size > len(joined.ranks):
        # A damaged file can claim any number of ranks.
        present = set(joined.ranks)
        absent = [each for each in range(min(joined.world_size, 1 << 20)) if each not in present]
        yield error(_RANKS_MISSING, f"no report has {numbered('rank', absent)}", _ONE_JOB)

"""The words that the reports of every kind of check share."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from dtprobe.core.problems import GPU_COUNT, Exit
from dtprobe.core.text import plural
from dtprobe.core.verdicts import Status
from dtprobe.documents.findings import Findings, JudgedHost, by_device

STATES = ("ok", "failed", "incomplete", "stale")


class Layout(NamedTuple):
    """How one kind of result reads, for JUnit and Markdown."""

    command: str
    headers: Sequence[str]
    row: Callable[[Any], Sequence[str]]
    # What is wrong, for any status but `pass`.
    finding: Callable[[Any], str]
    # Wrong outputs, each as its labels and their values.
    examples: Callable[[Any], Sequence[dict[str, str]]] = lambda _: ()


def summary(found: Findings) -> str:
    verdict = {Exit.OK: "OK", Exit.FAILED: "FAILED"}.get(found.exit_code, "INCOMPLETE")
    parts = [_hosts(found) if found.groups else _checks(found)]
    if found.baseline or found.changes:
        changes = plural(len(found.changes), "change") if found.changes else "no change"
        parts.append(f"{changes} from the baseline")
    if not found.groups:
        parts += (each.message for each in found.problems if each.code == GPU_COUNT)
        parts += ("the report is stale" for host in found.hosts if host.stale)
    return f"{verdict}: {'; '.join(parts)}"


def _checks(found: Findings) -> str:
    statuses = [result.status for result in found.results]
    counts = ", ".join(f"{statuses.count(each)} {each}" for each in Status if each in statuses)
    if not counts:
        return "no check ran"
    note = ""
    if found.strict and (deviating := [r for r in found.results if r.status is Status.DEVIATES]):
        note = " (--strict)" if any(map(found.fails, deviating)) else " (accepted)"
    took = found.summary and found.summary["seconds"]
    where = plural(len(by_device(found.results)), "device")
    return f"{counts}{note} on {where}" + (f" in {took:.1f} s" if took else "")


def _hosts(found: Findings) -> str:
    states = Counter(state(host) for host in found.hosts)
    counts = (f"{states[each]:,} {each}" for each in STATES if states[each])
    return f"{', '.join(counts)} of {plural(len(found.hosts), 'host')}"


def state(host: JudgedHost) -> str:
    """Its verdict, or `stale` where nothing else is wrong."""
    return "stale" if host.stale and len(host.reasons) == 1 else host.verdict


def origin(found: Findings) -> str:
    """Where and when: 'node7, 2026-01-31T08:00:00Z'."""
    host = found.snapshot.host if found.snapshot else None
    return ", ".join(filter(None, [host, found.created]))


def title(found: Findings, device_id: str) -> str:
    devices = found.snapshot.devices if found.snapshot else ()
    known = (fact for each in devices if each.id == device_id for fact in (each.name, each.arch))
    facts = ", ".join(filter(None, known))
    via = next((getattr(result, "via", "native") for result in found.results), "native")
    version = found.versions.get(device_id, {}).get(via) or ""
    library = "" if via == "native" else f" via {via} {version}"
    return f"{device_id}{f' ({facts})' if facts else ''}{library}".rstrip()

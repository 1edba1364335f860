"""The words that the reports of every kind of check share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from dtprobe.core.problems import Exit
from dtprobe.core.text import plural
from dtprobe.core.verdicts import Status
from dtprobe.documents.findings import Findings, by_device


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
    statuses = [result.status for result in found.results]
    counts = ", ".join(f"{statuses.count(each)} {each}" for each in Status if each in statuses)
    strict = " (--strict)" if found.strict and Status.DEVIATES in statuses else ""
    took = f" in {found.summary['seconds']:.1f} s" if found.summary else ""
    where = plural(len(by_device(found.results)), "device")
    return f"{verdict}: {counts or 'no check ran'}{strict} on {where}{took}"


def title(found: Findings, device_id: str) -> str:
    devices = found.snapshot.devices if found.snapshot else ()
    known = (fact for each in devices if each.id == device_id for fact in (each.name, each.arch))
    facts = ", ".join(filter(None, known))
    via = next((getattr(result, "via", "native") for result in found.results), "native")
    version = found.versions.get(device_id, {}).get(via) or ""
    library = "" if via == "native" else f" via {via} {version}"
    return f"{device_id}{f' ({facts})' if facts else ''}{library}".rstrip()

"""Findings as a text file for node-exporter's textfile collector."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Iterable, Mapping

from dtprobe.core.problems import Exit, incomplete
from dtprobe.core.text import printable
from dtprobe.core.verdicts import Status
from dtprobe.documents.base import moment
from dtprobe.documents.findings import Findings, by_device

# Two files in one folder must give a metric the same help.
_HELP = {
    "success": "1 if the run ended and all held, else 0.",
    "complete": "1 if the run ended and every check could be judged, else 0.",
    "exit_code": "0 all held, 1 a check failed or changed, 3 could not find out.",
    "timestamp_seconds": "When the run ended or, if it has not, when it began.",
    "duration_seconds": "How long the checks took.",
    "checks": "Checks with this status on this device.",
    "failed_check": "1 for each check that fails.",
    "changes": "Differences from the baseline.",
    "problems": "Warnings and errors with this code.",
    "device_info": "The devices that were checked.",
    "host_exit_code": "With --from: the exit code of a host's own report.",
    "host_timestamp_seconds": "With --from: when a host's report was made.",
}
_CODES = {"ok": Exit.OK, "failed": Exit.FAILED, "incomplete": Exit.UNKNOWN}

Sample = tuple[str, Mapping[str, str | None], float]


def unfinished(run: str) -> str:
    """What stands in the file while the checks run, and stays if they never end."""
    values = {"success": 0, "complete": 0, "exit_code": 3, "timestamp_seconds": int(time.time())}
    return _text(((name, {}, value) for name, value in values.items()), run)


def metrics(found: Findings, run: str) -> str:
    """`run` labels every sample, since no two files of a folder may have the same one."""
    return _text(_samples(found), run)


def _samples(found: Findings) -> Iterable[Sample]:
    code = found.exit_code
    yield "success", {}, int(code is Exit.OK)
    yield "complete", {}, int(not incomplete(found.problems))
    yield "exit_code", {}, int(Exit.UNKNOWN if code is Exit.INTERRUPTED else code)
    if made := moment(found.created):
        yield "timestamp_seconds", {}, int(made.timestamp())
    if found.baseline or found.changes:
        yield "changes", {}, len(found.changes)
    for (severity, name), count in Counter((p.severity, p.code) for p in found.problems).items():
        yield "problems", {"severity": severity, "code": name}, count
    for each in filter(found.fails, found.results):
        yield "failed_check", {"host": each.host, "device": each.device, "check": each.name}, 1
    if found.groups:
        # Of two reports of one host, the worse and the older count.
        for host in sorted(found.hosts, key=lambda h: (h.verdict == "failed", h.verdict != "ok")):
            yield "host_exit_code", {"host": host.host}, int(_CODES[host.verdict])
        times = ((at.timestamp(), h.host) for h in found.hosts if (at := moment(h.created)))
        for seconds, name in sorted(times, reverse=True):
            yield "host_timestamp_seconds", {"host": name}, int(seconds)
        return
    if found.summary:
        yield "duration_seconds", {}, round(found.summary["seconds"], 3)
    groups = by_device(found.results)
    for device, results in groups.items():
        for status in Status:
            count = sum(result.status is status for result in results)
            yield "checks", {"device": device, "status": status.value}, count
    for d in found.snapshot.devices if found.snapshot else ():
        if d.id in groups:
            facts = {"device": d.id, "name": d.name, "arch": d.arch, "uuid": d.uuid}
            yield "device_info", {**facts, "driver": d.details.get("driver_version")}, 1


def _text(samples: Iterable[Sample], run: str) -> str:
    series: dict[str, dict[str, float]] = {}
    for name, labels, value in samples:
        pairs = (f'{k}="{_escape(v)}"' for k, v in {"run": run, **labels}.items() if v)
        series.setdefault(name, {})[",".join(pairs)] = value
    lines = []
    for name, values in series.items():
        metric = f"dtprobe_verify_{name}"
        lines += [f"# HELP {metric} {_HELP[name]}", f"# TYPE {metric} gauge"]
        lines += (f"{metric}{{{labels}}} {value}" for labels, value in values.items())
    return "\n".join(lines) + "\n"


def _escape(value: str) -> str:
    return printable(value).replace("\\", "\\\\").replace('"', '\\"')

"""Any kind of findings as a text file for node-exporter's textfile collector.

The `run` label is on every sample, because no two files of a folder may hold the same sample.
"""

import re
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from dtprobe.core.problems import Exit, incomplete
from dtprobe.core.text import printable
from dtprobe.core.verdicts import Status
from dtprobe.documents.base import parse_time
from dtprobe.documents.findings import Findings, by_device
from dtprobe.reports.fleet import device_warnings

# Two files in one folder must give a metric the same help, also if two releases wrote them.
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
    "device_warning": "1 for each warning about a device, such as slow-device or gpu-throttled.",
    "device_info": "The devices that were checked.",
    "host_exit_code": "With --from: the exit code of a host's own report.",
    "host_timestamp_seconds": "With --from: when a host's report was made.",
}
_EXIT_CODES = {"ok": Exit.OK, "failed": Exit.FAILED, "incomplete": Exit.UNKNOWN}
_SIGNATURE = re.compile(rb"(?:# HELP )?dtprobe_([a-z0-9_]+?)_success\b")
_FOREIGN_LINE = re.compile(rb"\n(?!(# HELP |# TYPE )?dtprobe_|\r?\n)[^\n]*\n")

# A metric's name, its labels, and its value.
Sample = tuple[str, Mapping[str, str | None], float]


def written_by(start: bytes) -> str | None:
    """Return the dtprobe command whose metrics begin with these bytes, if they are all its own."""
    match = _SIGNATURE.match(start)
    if not match or _FOREIGN_LINE.search(start):
        return None
    return match[1].decode().replace("_", "-")


def unfinished(command: str, run: str) -> str:
    """Return what stands in the file while the checks run, and stays if they never end."""
    values = {"success": 0, "complete": 0, "exit_code": 3, "timestamp_seconds": int(time.time())}
    return _format(((name, {}, value) for name, value in values.items()), command, run)


def metrics(findings: Findings, run: str) -> str:
    details = _host_samples(findings) if findings.groups else _device_samples(findings)
    return _format([*_verdict_samples(findings), *details], findings.COMMAND, run)


def _verdict_samples(findings: Findings) -> Iterator[Sample]:
    code = findings.exit_code
    yield "success", {}, int(code is Exit.OK)
    yield "complete", {}, int(not incomplete(findings.problems))
    yield "exit_code", {}, int(Exit.UNKNOWN if code is Exit.INTERRUPTED else code)
    if made := parse_time(findings.created):
        yield "timestamp_seconds", {}, int(made.timestamp())
    if findings.baseline or findings.changes:
        yield "changes", {}, len(findings.changes)
    for (severity, name), count in Counter((p.severity, p.code) for p in findings.problems).items():
        yield "problems", {"severity": severity, "code": name}, count
    for each in findings.failures():
        labels = {"host": each.host or findings.host, "device": each.device, "check": each.name}
        yield "failed_check", labels, 1
    by_host = [(each.host, each.device_warnings) for each in findings.hosts if findings.groups]
    for host, warnings in by_host or [(findings.host or "", device_warnings(findings))]:
        for device, codes in warnings.items():
            for name in codes:
                yield "device_warning", {"host": host, "device": device, "code": name}, 1


def _host_samples(findings: Findings) -> Iterator[Sample]:
    # A later sample replaces an earlier one. So of a host's two reports, the worse verdict and
    # the older time count.
    for host in sorted(findings.hosts, key=lambda h: (h.verdict == "failed", h.verdict != "ok")):
        yield "host_exit_code", {"host": host.host}, int(_EXIT_CODES[host.verdict])
    for change in findings.changes:
        if change.field == "host":  # it is in the baseline, and sent no report
            yield "host_exit_code", {"host": change.host}, int(Exit.FAILED)
    times = ((made.timestamp(), h.host) for h in findings.hosts if (made := parse_time(h.created)))
    for seconds, name in sorted(times, reverse=True):
        yield "host_timestamp_seconds", {"host": name}, int(seconds)


def _device_samples(findings: Findings) -> Iterator[Sample]:
    if findings.summary:
        yield "duration_seconds", {}, round(findings.seconds, 3)
    checked = by_device(findings.results)
    for name, results in checked.items():
        counts = Counter(result.status for result in results)
        for status in Status:
            yield "checks", {"device": name, "status": status.value}, counts[status]
    for device in findings.devices:
        if device.id in checked:
            labels = {
                "device": device.id,
                "name": device.name,
                "arch": device.arch,
                "uuid": device.uuid,
                "driver": device.details.get("driver_version"),
            }
            yield "device_info", labels, 1


def _format(samples: Iterable[Sample], command: str, run: str) -> str:
    series: dict[str, dict[str, float]] = {}
    for name, labels, value in samples:
        pairs = (f'{k}="{_escape(v)}"' for k, v in {"run": run, **labels}.items() if v)
        series.setdefault(name, {})[",".join(pairs)] = value
    lines = []
    for name, values in series.items():
        metric = f"dtprobe_{command.replace('-', '_')}_{name}"
        lines += [f"# HELP {metric} {_HELP[name]}", f"# TYPE {metric} gauge"]
        lines += (f"{metric}{{{labels}}} {value}" for labels, value in values.items())
    return "\n".join(lines) + "\n"


def _escape(value: str) -> str:
    return printable(value).replace("\\", "\\\\").replace('"', '\\"')

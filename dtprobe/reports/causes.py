"""The likely causes of a change: the hardware, software and variables that differ."""

from collections.abc import Iterator, Mapping
from typing import Any

from dtprobe.core.devices import Device
from dtprobe.core.text import listing
from dtprobe.documents.findings import LikelyCause
from dtprobe.documents.saved_report import SavedReport
from dtprobe.reports.odd_hosts import comparable_features

_DRIVER_FACTS = {"driver_version": "driver", "cuda_version": "CUDA", "hip_version": "HIP"}

# What it is, its value in the baseline, and its value now.
_Pair = tuple[str, str | None, str | None]


def likely_causes(
    report: SavedReport[Any], baseline: SavedReport[Any], changed: Mapping[str, str]
) -> tuple[LikelyCause, ...]:
    """`changed` maps the id of each device that changed to that of the baseline's device."""
    pairs: list[_Pair] = []
    for device, counterpart in changed.items():
        pairs += _cpu_features(baseline.device(counterpart), report.device(device))
        before, after = _setup(baseline, counterpart), _setup(report, device)
        pairs += ((k, before[k], after[k]) for k in before if before[k] and after.get(k))
    if baseline.machine and report.machine:
        was, now = baseline.machine.environment, report.machine.environment
        pairs += ((name, was.get(name), now.get(name)) for name in sorted({*was, *now}))
    different = (pair for pair in dict.fromkeys(pairs) if pair[1] != pair[2])
    return tuple(LikelyCause(report.host, *pair) for pair in different)


def _cpu_features(before: Device | None, after: Device | None) -> Iterator[_Pair]:
    """A virtual machine may give CPUs of different generations the same name."""
    if before and after and before.kind == after.kind == "cpu":
        old, new = set(comparable_features(before)), set(comparable_features(after))
        if lost := listing(sorted(old - new)):
            yield "CPU features", lost, "absent"
        if gained := listing(sorted(new - old)):
            yield "CPU features", "absent", gained


def _setup(report: SavedReport[Any], device_id: str) -> dict[str, str | None]:
    """Return the device's name, and the version of all that lies between it and a check."""
    findings = report.findings
    facts = {"via": next((each.via for each in findings.results), None)}
    facts |= findings.software(device_id)
    if device := report.device(device_id):
        facts |= {label: device.details.get(key) for key, label in _DRIVER_FACTS.items()}
        facts["device"] = device.name
    return facts | {"dtprobe": findings.dtprobe}

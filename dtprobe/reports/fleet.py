"""Merge the reports of many hosts into one document that says which agree and which fail."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Generic, cast

from dtprobe import __version__
from dtprobe.core.grouping import grouped
from dtprobe.core.problems import Exit, Problem
from dtprobe.core.text import listing, plural
from dtprobe.core.verdicts import Status
from dtprobe.documents.base import now
from dtprobe.documents.findings import (
    TOO_SLOW,
    AgreeingHosts,
    AnyFindings,
    Change,
    Findings,
    JudgedHost,
    LikelyCause,
    Result,
    Summary,
    Verdict,
)
from dtprobe.reports.baseline import ComparableRun
from dtprobe.reports.odd_hosts import comparable_model
from dtprobe.reports.odd_results import ResultGroup, devices_that_differ, hosts_with_other_gpus
from dtprobe.reports.rates import SLOW_DEVICE, Rates

STALE = "stale-report"
_VERDICTS: dict[Exit, Verdict] = {Exit.OK: "ok", Exit.FAILED: "failed"}


@dataclass
class FleetBuilder(Generic[AnyFindings]):
    """Takes one report at a time, and keeps no passing result, so a fleet needs little memory."""

    hosts: list[JudgedHost] = field(default_factory=list)
    _groups: dict[object, ResultGroup] = field(default_factory=dict)
    _results: list[Result] = field(default_factory=list)
    _problems: list[Problem] = field(default_factory=list)
    _changes: list[Change] = field(default_factory=list)
    _causes: list[LikelyCause] = field(default_factory=list)
    _rates: Rates = field(default_factory=Rates)
    _seconds: float = 0.0

    def add(self, findings: AnyFindings, run: ComparableRun) -> None:
        name, machine = run.report.label, run.report.machine
        verdict = _VERDICTS.get(findings.exit_code, "incomplete")
        stale = any(problem.code == STALE for problem in findings.problems)
        devices = [each for each in machine.devices if each.id in run.outcomes] if machine else []
        outcomes = ((device, *own, *own.values()) for device, own in run.outcomes.items())
        ecc_modes = (each.details.get("ecc") for each in devices)
        key = (verdict, stale, *map(comparable_model, devices), *ecc_modes, *outcomes)
        if (group := self._groups.get(key)) is None:
            group = self._groups[key] = ResultGroup(len(self._groups), run, devices, verdict, [])
        group.hosts.append(name)
        self._rates.add(run.report)
        self.hosts.append(
            JudgedHost(
                host=name,
                file=run.report.path,
                created=findings.created,
                verdict=verdict,
                stale=stale,
                group=group.number,
                reasons=() if verdict == "ok" else tuple(dict.fromkeys(_reasons(findings))),
                device_warnings=device_warnings(findings),
            )
        )
        self._results += [replace(r, host=name) for r in findings.results if r.status != "pass"]
        self._problems += [replace(p, message=f"{name}: {p.message}") for p in findings.problems]
        self._changes += [replace(each, host=name) for each in findings.changes]
        self._causes += [replace(each, host=name) for each in findings.likely_causes]
        self._seconds += findings.seconds

    def warnings(self) -> tuple[Problem, ...]:
        """Name the devices and the hosts that pass, but differ from most of their kind."""
        groups = list(self._groups.values())
        slow = self._rates.warnings(name_hosts=len(self.hosts) > 1)
        return (*devices_that_differ(groups), *hosts_with_other_gpus(groups), *slow)

    def document(self, kind: type[AnyFindings], *, strict: bool) -> AnyFindings:
        slow = self._rates.slow_devices()
        groups = tuple(map(_describe, self._groups.values()))
        counts = {s.value: sum(g.results.get(s, 0) * g.hosts for g in groups) for s in Status}
        return kind(
            created=now(),
            problems=(*self._problems, *self.warnings()),
            results=tuple(self._results),
            summary=cast(Summary, {**counts, "strict": strict, "seconds": self._seconds}),
            dtprobe=__version__,
            changes=tuple(self._changes),
            likely_causes=tuple(self._causes),
            hosts=tuple(_with_slow(host, slow.get(host.host, ())) for host in self.hosts),
            groups=groups,
        )


def _with_slow(host: JudgedHost, devices: Iterable[str]) -> JudgedHost:
    slow = {d: tuple(sorted({*host.device_warnings.get(d, ()), SLOW_DEVICE})) for d in devices}
    return replace(host, device_warnings=host.device_warnings | slow) if slow else host


def device_warnings(findings: Findings) -> dict[str, tuple[str, ...]]:
    """Return the codes of each device's warnings. One that fails `--min-rate` is slow too."""
    pairs = {(p.device, p.code) for p in findings.problems if p.device and p.severity == "warning"}
    pairs |= {(each.device, SLOW_DEVICE) for each in findings.results if each.behaviour == TOO_SLOW}
    return {device: tuple(codes) for device, codes in grouped(sorted(pairs)).items()}


def _describe(group: ResultGroup) -> AgreeingHosts:
    names = {device.id: device.name for device in group.devices}
    results = group.run.report.findings.results
    statuses = Counter(result.status for result in results)
    return AgreeingHosts(
        hosts=len(group.hosts),
        verdict=group.verdict,
        via=results[0].via if results else None,
        devices=dict(Counter(names.get(device) or device for device in group.run.outcomes)),
        results={status.value: statuses[status] for status in Status if statuses[status]},
    )


def _reasons(findings: Findings) -> Iterator[str]:
    """Say why a host is not ok, with one line for the devices that fail in the same way."""
    failing: dict[tuple[str, Status], list[str]] = {}
    for result in findings.failures():
        facts = ", ".join(filter(None, [result.behaviour, result.fault_location()]))
        name = f"{result.name} ({facts})" if facts else result.name
        failing.setdefault((result.device, result.status), []).append(name)
    devices: dict[str, list[str]] = {}
    for (device, status), names in failing.items():
        what = "a failure" if status is Status.FAIL else "a deviation (--strict)"
        devices.setdefault(f"{what} in {listing(names, 4)}", []).append(device)
    yield from (f"{listing(ids)}: {what}" for what, ids in devices.items())
    if findings.changes:
        yield f"{plural(len(findings.changes), 'change')} from the baseline"
    yield from (problem.message for problem in findings.problems if problem.severity == "error")

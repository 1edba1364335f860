"""Compare the rates of identical devices, in a host or a fleet, and name the far slower ones."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from dtprobe.catalog.cpus import relevant_features
from dtprobe.core.devices import Device
from dtprobe.core.grouping import grouped
from dtprobe.core.problems import Problem, warning
from dtprobe.core.text import listing, plural
from dtprobe.core.verdicts import Status
from dtprobe.documents.findings import Conditions, Result
from dtprobe.documents.saved_report import SavedReport
from dtprobe.reports.conditions import what_slowed_it

SLOW_DEVICE = "slow-device"
# A device is named when it is below this share of the median. A CPU's rate varies more, since it
# shares its cores with everything else on the host.
_SLOW_SHARES = {"gpu": 0.7, "cpu": 0.5}
# Further slow devices get only their names listed.
_MOST_DESCRIBED = 20


class DeviceModel(NamedTuple):
    """What two devices must share for their rates to be comparable."""

    kind: str
    name: str
    arch: str | None
    units: int | None
    # A hypervisor may give CPUs of several generations one name, such as "AMD EPYC".
    features: tuple[str, ...]


class TimedWork(NamedTuple):
    check: str
    via: str | None
    instruction: str | None


class Rate(NamedTuple):
    host: str
    # The file that has the report.
    path: str
    device: str
    # None if the report does not describe the device.
    model: DeviceModel | None
    work: TimedWork
    value: float
    conditions: Conditions | None


class ReferenceRate(NamedTuple):
    value: float
    # For example, "the baseline's rate".
    description: str
    # The file of the report in which this rate was measured.
    path: str

    def compare(self, rate: Rate) -> str:
        """Return a phrase such as "46% of the baseline's rate"."""
        # It is rounded down, so that a share which is below a limit never reads as equal to it.
        return f"{int(100 * rate.value / self.value + 1e-9)}% of {self.description}"


class _Shortfall(NamedTuple):
    share: float
    rate: Rate
    median: ReferenceRate


class Rates:
    """The rates in the reports that have been added."""

    def __init__(self) -> None:
        self._identical: dict[tuple[DeviceModel | None, TimedWork], list[Rate]] = {}
        self._medians: dict[object, ReferenceRate] = {}

    def add(self, report: SavedReport[Any]) -> None:
        self._medians.clear()
        for _, rate in rates_in(report):
            if rate.model:
                self._identical.setdefault((rate.model, rate.work), []).append(rate)

    def median(self, rate: Rate) -> ReferenceRate | None:
        """Return the median rate of identical devices, or None if this is the only one."""
        key = rate.model, rate.work
        like = self._identical.get(key, ())
        if len(like) < 2:
            return None
        if key not in self._medians:
            # Of two devices, the faster one is the better guide to what the model can do.
            middle = sorted(like, key=lambda each: each.value)[len(like) // 2]
            description = f"the median rate of {plural(len(like), 'identical device')}"
            self._medians[key] = ReferenceRate(middle.value, description, middle.path)
        return self._medians[key]

    def warnings(self, *, name_hosts: bool) -> Iterator[Problem]:
        """Name each slow device once, the slowest first."""
        slowest_first = sorted(self._shortfalls(), key=lambda each: each.share)
        by_device = grouped(((each.rate.host, each.rate.device), each) for each in slowest_first)
        for shortfalls in list(by_device.values())[:_MOST_DESCRIBED]:
            yield _slow_device(shortfalls, name_host=name_hosts)
        if rest := [f"{host}/{device}" for host, device in by_device][_MOST_DESCRIBED:]:
            yield warning(SLOW_DEVICE, f"these are slow too: {listing(rest, len(rest))}")

    def slow_devices(self) -> dict[str, list[str]]:
        """Return the ids of the slow devices, by host."""
        return grouped((each.rate.host, each.rate.device) for each in self._shortfalls())

    def _shortfalls(self) -> Iterator[_Shortfall]:
        for (model, _), like in self._identical.items():
            if model and (median := self.median(like[0])):
                limit = _SLOW_SHARES[model.kind] * median.value
                slow = (rate for rate in like if rate.value < limit)
                yield from (_Shortfall(rate.value / median.value, rate, median) for rate in slow)


def rates_in(report: SavedReport[Any]) -> Iterator[tuple[Result, Rate]]:
    """Yield each timed result with its rate, apart from those that have failed anyway."""
    findings = report.findings
    if not (timed := findings.rates()):
        return
    models = {each.id: _model(each) for each in report.machine.devices} if report.machine else {}
    for result, instruction, value in timed:
        if result.status in (Status.PASS, Status.DEVIATES) and value > 0:
            rate = Rate(
                host=report.label,
                path=report.path,
                device=result.device,
                model=models.get(result.device),
                work=TimedWork(result.name, result.via, instruction),
                value=value,
                conditions=findings.conditions.get(result.device),
            )
            yield result, rate


def _model(device: Device) -> DeviceModel | None:
    # One name covers CPUs with any number of cores, and AMD GPUs in any partition mode. An NVIDIA
    # GPU's name says enough, and its SMs are not counted in every report.
    units = None if device.driver == "cuda" else device.details.get("compute_units")
    if not device.name:
        return None
    features = relevant_features(device.arch, device.features)
    return DeviceModel(device.kind, device.name, device.arch, units=units, features=features)


def _slow_device(shortfalls: Sequence[_Shortfall], *, name_host: bool) -> Problem:
    (_, rate, median), *others = shortfalls
    who = f"{rate.host}: {rate.device}" if name_host else rate.device
    message = f"{who} is slow: {rate.work.check} ran at {median.compare(rate)}"
    if checks := [each.rate.work.check for each in others]:
        message += f", and {listing(checks, 6)} fell short too"
    if cause := what_slowed_it(rate.conditions):
        message += f"; {cause}"
    hint = "Time it again while it is idle. If it stays slow, check its cooling and power."
    return warning(SLOW_DEVICE, message, hint, rate.device)

"""Sample a device's sensors while its checks run, and sum the samples up."""

from __future__ import annotations

import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

from dtprobe.core.devices import Device
from dtprobe.core.verdicts import Status
from dtprobe.documents.findings import Conditions, Result
from dtprobe.probe import sensors
from dtprobe.runner import Check, Plan, Suite

# Samples come this often at first, and then ever less often, so that a long run keeps few.
_FIRST_INTERVAL, _LONGEST_INTERVAL, _GROWTH = 0.05, 2.0, 1.02
# A long check passes the conditions on this often, so that they survive a crash or Ctrl-C.
_REPORT_SECONDS = 5


class Monitored(NamedTuple):
    """A suite whose checks also yield the device's `Conditions`, as facts."""

    suite: Suite

    def expected(self, device: Device) -> Sequence[str]:
        return self.suite.expected(device)

    def plan(self, device: Device, cleanup: ExitStack) -> Plan:
        monitor = _Monitor(device)
        plan = self.suite.plan(device, cleanup)
        if not monitor.has_sensors:
            return plan
        monitor.start(cleanup)
        watched = [check._replace(run=partial(monitor.watch, check)) for check in plan.checks]
        return plan._replace(checks=watched)

    def not_run(self, device: Device, name: str, status: Status, reason: str) -> Result:
        return self.suite.not_run(device, name, status, reason)


class _Monitor:
    """Make it before the device is opened, when every process on the device is another job."""

    def __init__(self, device: Device) -> None:
        self._take_sample = sensors.sampler(device)
        self._before = self._take_sample()
        self.has_sensors = self._before != sensors.SensorReading()
        self._samples: list[sensors.SensorReading] = []

    def start(self, cleanup: ExitStack) -> None:
        stopped = threading.Event()
        cleanup.callback(stopped.set)
        # It is a daemon, since a driver that hangs in a query must not keep the process alive.
        threading.Thread(target=self._sample_until, args=(stopped,), daemon=True).start()

    def _sample_until(self, stopped: threading.Event) -> None:
        interval = _FIRST_INTERVAL
        while not stopped.wait(interval):
            self._samples.append(self._take_sample())
            interval = min(interval * _GROWTH, _LONGEST_INTERVAL)

    def watch(self, check: Check) -> Iterator[object]:
        due = 0.0
        for item in check.run():
            yield item
            if time.monotonic() > due:
                yield self._conditions()
                due = time.monotonic() + _REPORT_SECONDS
        yield self._conditions()

    def _conditions(self) -> Conditions:
        samples = self._samples.copy()
        watts = [each.watts for each in samples if each.watts]
        clocks = [each.clock_mhz for each in samples if each.clock_mhz]
        reasons = [each.throttle_reasons for each in samples if each.throttle_reasons is not None]
        # Once the device is open, one of its processes is dtprobe's.
        jobs = [max(each.processes - 1, 0) for each in samples if each.processes is not None]
        jobs += [] if self._before.processes is None else [self._before.processes]
        errors = [
            s.corrected_errors for s in (self._before, *samples) if s.corrected_errors is not None
        ]
        counted = Counter(reason for each in reasons for reason in sorted(each))
        return Conditions(
            samples=len(samples),
            max_temperature_celsius=max((s.celsius for s in samples if s.celsius), default=None),
            mean_power_watts=round(sum(watts) / len(watts), 1) if watts else None,
            max_power_watts=max(watts, default=None),
            power_limit_watts=min((s.watts_limit for s in samples if s.watts_limit), default=None),
            min_clock_mhz=min(clocks, default=None),
            max_clock_mhz=max(clocks, default=None),
            throttle_reasons=dict(counted) if reasons else None,
            corrected_ecc_errors=max(errors) - errors[0] if errors else None,
            other_jobs=max(jobs, default=None),
        )

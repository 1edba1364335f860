"""What a kind of check gives the runner: a suite, which plans the checks of one device.

`processes.run_suite` runs that plan in a process of the device's own.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from typing import NamedTuple, NoReturn, Protocol

from dtprobe.core.devices import Device
from dtprobe.core.problems import RunError
from dtprobe.core.verdicts import Status
from dtprobe.documents.findings import Findings, Result, Versions

# Called with a device's id, its current check, the number of checks done, and their total.
Progress = Callable[[str, str, int, int], None]
# By device id: all that its checks yielded besides results and problems, in order.
Facts = Mapping[str, Sequence[object]]


class NotApplicableError(RunError):
    """The check does not apply to this device. Its status becomes `skip`."""


class ProcessLostError(RunError):
    """The check lost something that later checks need, such as the library's process.

    Its status becomes `error`, and the remaining checks run in a new process.
    """


class Interrupted(KeyboardInterrupt):
    """Ctrl-C, with what had been found until then."""

    def __init__(self, findings: Findings) -> None:
        self.findings = findings


class Check(NamedTuple):
    name: str
    # Yields the check's result. A long check may yield several, and the last one counts. It may
    # also yield a `Problem`, which joins the document's, or any other object, which is a fact.
    # A `StepLimit` that it yields bounds a step that may hang.
    run: Callable[[], Iterable[object]]

    @classmethod
    def skipped(cls, name: str, reason: str) -> Check:
        def run() -> NoReturn:
            raise NotApplicableError(reason)

        return cls(name, run)


class JointCheck(NamedTuple):
    """A check that needs several devices at once. It runs after their own processes have ended."""

    name: str
    device_ids: frozenset[str]
    # Is given the devices that can still be used, and the time-out. It runs in the parent,
    # and so must isolate its own work. It yields results, of which each device's last one counts.
    run: Callable[[Sequence[Device], float], Iterable[Result]]


class Plan(NamedTuple):
    checks: Sequence[Check]
    versions: Versions


class Suite(Protocol):
    """The checks of one command. It is sent to each device's process, so it must pickle."""

    def expected(self, device: Device) -> Sequence[str]:
        """Name the checks to report as errors if the device cannot even be opened."""

    def plan(self, device: Device, cleanup: ExitStack) -> Plan:
        """Open the device, and return its checks.

        This runs in the device's process, and again in the new process after a crash.
        """

    def not_run(self, device: Device, name: str, status: Status, reason: str) -> Result:
        """Return the result of a check that was skipped, or could not run."""

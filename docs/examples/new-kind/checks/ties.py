"""Plan one device's checks, inside that device's process.

`RunError` makes a check an `error`, and `NotApplicableError` makes it a `skip`.
"""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

from dtprobe.documents.ties import TieResult

from dtprobe.core.devices import Device
from dtprobe.core.verdicts import Status
from dtprobe.runner import Check, Plan
from dtprobe.runner.repeat import repeat_command

NEAREST_EVEN = {"0.5": 0, "1.5": 2, "2.5": 2}


@dataclass(frozen=True)
class TieSuite:
    def expected(self, device: Device) -> list[str]:
        return list(NEAREST_EVEN)

    def plan(self, device: Device, cleanup: ExitStack) -> Plan:
        return Plan([Check(tie, partial(check, device, tie)) for tie in NEAREST_EVEN], {})

    def not_run(self, device: Device, name: str, status: Status, reason: str) -> TieResult:
        return TieResult(device=device.id, check=name, status=status, reason=reason)


def check(device: Device, tie: str) -> Iterator[TieResult]:
    rounded = round(float(tie))
    right = rounded == NEAREST_EVEN[tie]
    yield TieResult(
        device=device.id,
        check=tie,
        rounded=rounded,
        status=Status.PASS if right else Status.FAIL,
        reason=None if right else f"It gave {rounded}, not {NEAREST_EVEN[tie]}",
        repeat=repeat_command("ties", {"-d": device.id}),
    )

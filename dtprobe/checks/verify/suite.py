"""The suite of `verify`: it opens each device once, for all its checks."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from dtprobe import backends
from dtprobe.checks.arithmetic import names as arithmetic
from dtprobe.checks.conversions import names as conversions
from dtprobe.checks.memory.names import ECC_ERROR
from dtprobe.checks.verify.options import Options
from dtprobe.core.devices import Device
from dtprobe.core.verdicts import Status
from dtprobe.documents.verify import CheckResult
from dtprobe.runner import Check, Plan
from dtprobe.system.drivers import UNCORRECTABLE_ECC, DriverError


class VerifySuite(NamedTuple):
    """Its methods import the checks late, so that only a device's process loads numpy and LLVM."""

    options: Options

    def expected(self, device: Device) -> Sequence[str]:
        wants = self.options.wants
        return [
            *conversions.expected(self.options.conversions),
            *(name for name in arithmetic.CHECKS if wants(name, present=name in arithmetic.ALWAYS)),
            *sorted(self.options.memory_checks.get(device.id, ())),
        ]

    def plan(self, device: Device, cleanup: ExitStack) -> Plan:
        options = self.options
        if options.via != "native":
            from dtprobe.checks.conversions import via_library

            return via_library.plan(device, options, cleanup)
        opened = backends.open(device)
        cleanup.callback(opened.runtime.close)
        from dtprobe.checks.arithmetic.check import Arithmetic

        first: list[Check] = []
        last = Arithmetic(device, opened, options, cleanup).checks()
        if options.memory_checks.get(device.id):
            from dtprobe.checks.memory.plan import MemoryChecks

            memory = MemoryChecks(device, opened, options, cleanup=cleanup)
            first, last = memory.quick(), memory.with_memory_test(last)
        # The arithmetic is being compiled meanwhile.
        from dtprobe.checks.conversions import via_native

        checks = [*first, *via_native.checks(device, opened, options), *last]
        checks = [c._replace(run=partial(self._failing_on_ecc_error, device, c)) for c in checks]
        return Plan(checks, opened.versions)

    def _failing_on_ecc_error(self, device: Device, check: Check) -> Iterator[object]:
        """Memory with ECC never returns a word that it cannot correct. A driver call fails instead.

        That proves a fault of the hardware, so it is a failure, where other errors prove nothing.
        """
        try:
            yield from check.run()
        except DriverError as cause:
            if cause.status != UNCORRECTABLE_ECC:
                raise
            failure = self.not_run(device, check.name, Status.FAIL, str(cause))
            yield replace(failure, behaviour=ECC_ERROR)

    def copy_between(self, gpus: Sequence[Device], timeout: float) -> Iterator[CheckResult]:
        from dtprobe.checks.memory import copy_peer

        return copy_peer.run(gpus, self.options, timeout)

    def not_run(self, device: Device, name: str, status: Status, reason: str) -> CheckResult:
        return CheckResult(
            device=device.id,
            check=name,
            via=self.options.via,
            status=status,
            reason=reason,
            repeat=self.options.command(device.id, name),
        )

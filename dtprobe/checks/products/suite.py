"""The suite of `matmul`: one check for each format."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

from dtprobe.core.devices import Device
from dtprobe.core.formats import BF16, E4M3FN, E4M3FNUZ, F16, F32, Float
from dtprobe.core.verdicts import Status
from dtprobe.documents.matmul import ProductResult
from dtprobe.execution.frameworks import CPU_ONLY
from dtprobe.execution.runner import Check, Plan
from dtprobe.policy.rules import fp8_flavour


class Products(NamedTuple):
    via: str
    python: str | None

    def expected(self, device: Device) -> Sequence[str]:
        return [of.name for of in self._formats(device)]

    def plan(self, device: Device, cleanup: ExitStack) -> Plan:
        if self.via in CPU_ONLY and device.id != "cpu":
            skipped = self.not_run(
                device, F32.name, Status.SKIP, f"{self.via} runs only on the CPU"
            )
            return Plan([Check(F32.name, lambda: [skipped])], {})
        from dtprobe.checks.products.measure import Bench
        from dtprobe.execution.frameworks.session import Session

        session = Session(self.via, self.python, device)
        cleanup.callback(session.close)
        bench = Bench(device, self.via, session)
        checks = [Check(of.name, partial(bench.measure, of)) for of in self._formats(device)]
        return Plan(checks, {self.via: session.version})

    def not_run(self, device: Device, name: str, status: Status, reason: str) -> ProductResult:
        return ProductResult(
            device=device.id, via=self.via, format=name, status=status, reason=reason
        )

    def _formats(self, device: Device) -> tuple[Float, ...]:
        """f32 comes first, since the others' speed is compared with it."""
        fp8 = E4M3FNUZ if fp8_flavour([device]) == E4M3FNUZ.name else E4M3FN
        return (F32,) if self.via in CPU_ONLY else (F32, F16, BF16, fp8)

"""The suite of `matmul`, which has one check for each format."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial

from dtprobe import backends
from dtprobe.core.devices import Device
from dtprobe.core.formats import BF16, E4M3FN, E4M3FNUZ, F16, F32, F64, FLOATS, INT8, Format
from dtprobe.core.verdicts import Status
from dtprobe.documents.findings import Versions
from dtprobe.documents.matmul import MatmulResult
from dtprobe.policy.native import fp8_flavour, is_native
from dtprobe.runner import Check, Plan
from dtprobe.runner.repeat import repeat_command
from dtprobe.runner.session import CPU_ONLY

# Checks one format, and returns the blank result that it is given with its fields filled in.
Measure = Callable[[Format, MatmulResult], MatmulResult]


def possible_formats(via: str) -> tuple[Format, ...]:
    """Return the formats that can be checked in this way, on a device that has them."""
    if via in CPU_ONLY:
        return F32, F64
    if via == "native":
        return tuple(dict.fromkeys((F32, *FLOATS, INT8)))
    return F32, F64, F16, BF16, E4M3FN, E4M3FNUZ, INT8


@dataclass(frozen=True)
class MatmulSuite:
    via: str
    python: str | None = None
    strict: bool = False
    # The formats of `-f`. If there are none, each device gets its usual ones.
    named: tuple[Format, ...] = ()
    # Whether `-f` was given, so that even a format which a library emulates gets the full time.
    in_full: bool = False

    def expected(self, device: Device) -> Sequence[str]:
        return [of.name for of in self._formats(device)]

    def plan(self, device: Device, cleanup: ExitStack) -> Plan:
        if self.via in CPU_ONLY and device.id != "cpu":
            reason = f"{self.via} runs only on the CPU"
            return Plan([Check.skipped(name, reason) for name in self.expected(device)], {})
        measure, versions = self._open(device, cleanup)

        def check(of: Format) -> list[MatmulResult]:
            blank = self.not_run(device, of.name, Status.PASS, None)
            return [measure(of, replace(blank, version=versions.get(self.via)))]

        return Plan([Check(of.name, partial(check, of)) for of in self._formats(device)], versions)

    def not_run(
        self, device: Device, name: str, status: Status, reason: str | None
    ) -> MatmulResult:
        options = {
            "-d": device.id,
            # With --python alone, the default would be numpy.
            "--via": self.via if self.via != "native" or self.python else None,
            "--python": self.python,
            "-f": name,
            "--strict": self.strict,
        }
        return MatmulResult(
            device=device.id,
            via=self.via,
            format=name,
            status=status,
            reason=reason,
            repeat=repeat_command("matmul", options),
        )

    def _open(self, device: Device, cleanup: ExitStack) -> tuple[Measure, Versions]:
        if self.via == "native":
            opened = backends.open(device)
            cleanup.callback(opened.runtime.close)
            from dtprobe.checks.matmul import via_native

            return partial(via_native.check, opened, device), opened.versions
        from dtprobe.checks.matmul import via_library

        session = via_library.start(self.via, self.python, device)
        cleanup.callback(session.close)
        measure = partial(via_library.check, session, device, in_full=self.in_full)
        return measure, {self.via: session.version}

    def _formats(self, device: Device) -> list[Format]:
        fp8 = E4M3FNUZ if fp8_flavour([device]) == E4M3FNUZ.name else E4M3FN

        def is_chosen(of: Format) -> bool:
            if self.named:
                return of in self.named
            has_instruction = self.via == "native" and is_native(device, of.name)
            return has_instruction or of in (F32, F64, F16, BF16, fp8, INT8)

        return list(filter(is_chosen, possible_formats(self.via)))

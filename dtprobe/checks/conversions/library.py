"""Subjects made of a library's casts, as `--via` asks."""

from __future__ import annotations

from contextlib import ExitStack
from functools import cache, partial

import numpy as np

from dtprobe.catalog import behaviours
from dtprobe.checks.conversions import check, names
from dtprobe.checks.conversions.subjects import Subject, Swept
from dtprobe.checks.options import Options
from dtprobe.core.devices import Device
from dtprobe.core.operations import Conversion
from dtprobe.core.problems import RunError
from dtprobe.documents.report import CheckResult
from dtprobe.execution.frameworks import CPU_ONLY
from dtprobe.execution.frameworks.session import Session
from dtprobe.execution.runner import Check, NotApplicableError, Plan
from dtprobe.reference.rounding import Codes, stored


def plan(device: Device, options: Options, cleanup: ExitStack) -> Plan:
    casts = LibraryCasts(options, device)
    cleanup.callback(casts.close)

    def run(conversion: Conversion) -> list[CheckResult]:
        return [check.run(device.id, casts.subject(conversion), options)]

    planned = names.planned(options.conversions, casts.has)
    return Plan([Check(each.name, partial(run, each)) for each in planned], casts.versions)


class LibraryCasts:
    def __init__(self, options: Options, device: Device) -> None:
        # The widest input is 8 bytes, and takes twice that when strided.
        self._via, self._batch = options.via, options.buffer_bytes // 16
        reaches = options.via not in CPU_ONLY or device.id == "cpu"
        self._session = Session(options.via, options.python, device) if reaches else None
        self.versions = {options.via: self._session.version if self._session else None}
        self._lacks = cache(self._try)

    def _try(self, check: Conversion) -> str | None:
        try:
            self._cast(check, 1, np.zeros(8, np.uint32))
        except NotApplicableError as cause:
            return str(cause)
        return None

    def has(self, check: Conversion) -> bool:
        try:
            return self._lacks(check) is None
        except RunError:
            return True  # so that the check runs, and reports the error

    def subject(self, check: Conversion) -> Subject:
        if reason := self._lacks(check):
            raise NotApplicableError(reason)
        assert self._session
        forms = {"contiguous": 1, "strided": 2}
        return Subject(
            conversion=check,
            route="library",
            instruction=None,
            known=behaviours.known(self._via, check.name, self._session.release),
            forms={name: partial(self._cast, check, step) for name, step in forms.items()},
            sweep=partial(self._sweep, check),
        )

    def _call(self, operation: str, check: Conversion, *arrays: Codes, **more: int) -> Codes:
        if self._session is None:
            raise NotApplicableError(f"{self._via} runs only on the CPU")
        types = {"source": check.source.name, "target": check.target.name}
        result: Codes = self._session.call(operation, *arrays, **types, **more).astype(np.uint32)
        return result

    def _cast(self, check: Conversion, step: int, inputs: Codes) -> Codes:
        bits = stored(check.source, inputs)
        parts = (bits[at : at + self._batch] for at in range(0, len(bits), self._batch))
        outputs = np.concatenate(
            [self._call("casts.cast", check, part, step=step) for part in parts]
        )
        if outputs.shape != inputs.shape:
            raise RunError(f"{self._via} gave {outputs.size:,} outputs for {inputs.size:,} inputs")
        return outputs

    def _sweep(self, check: Conversion, first: Codes, last: Codes) -> Swept:
        every, some, done = self._call("casts.sweep", check, first, last, most=self._batch)
        return Swept(every, some, done, None)

    def close(self) -> None:
        if self._session:
            self._session.close()

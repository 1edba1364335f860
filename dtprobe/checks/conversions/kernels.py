"""Subjects made of dtprobe's own kernels, compiled for a device and run on it."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from dtprobe.catalog import behaviours
from dtprobe.checks.conversions import check, names
from dtprobe.checks.conversions.subjects import Subject, Swept
from dtprobe.checks.options import Options
from dtprobe.core.devices import Device
from dtprobe.core.operations import Conversion
from dtprobe.core.problems import RunError
from dtprobe.core.text import plural
from dtprobe.documents.report import CheckResult
from dtprobe.execution.native import OpenDevice
from dtprobe.execution.native.kernels.conversions import loops, program
from dtprobe.execution.native.kernels.conversions.program import Form
from dtprobe.execution.native.runtimes import Launch
from dtprobe.execution.runner import Check
from dtprobe.reference.rounding import Codes

# No conversion gives this: it is too wide for a narrow code, and too precise for a widened one.
_UNWRITTEN = 0xDEADBEEF
# Display watchdogs stop a kernel after 2 s. Launches start small and grow toward this length.
_LAUNCH_SECONDS = 0.05
_FIRST_LAUNCH_INPUTS = 1 << 24
_GROWTH = 32


def checks(device: Device, opened: OpenDevice, options: Options) -> list[Check]:
    def run(name: str, conversion: Conversion) -> list[CheckResult]:
        kernels = Kernels(opened, conversion, options)
        return [replace(check.run(device.id, kernels.subject(), options), check=name)]

    found = []
    operations = partial(program.operations, opened.target)
    for pair in names.planned(options.conversions, operations):
        first, *others = operations(pair) or [pair]
        found.append(Check(pair.name, partial(run, pair.name, first)))
        for other in others:
            name = f"{pair.name}-{other.rounding.value}" + "-saturating" * other.saturating
            found.append(Check(name, partial(run, name, other)))
    return found


class Kernels:
    """One conversion, compiled and loaded."""

    def __init__(self, opened: OpenDevice, conversion: Conversion, options: Options) -> None:
        self._built = program.build(opened.target, conversion, sweep=options.sweeps(conversion))
        self._launch = opened.runtime.load(self._built.code)
        self._on_gpu, self._buffer_bytes = bool(opened.target.gpu), options.buffer_bytes
        self._launch_inputs = _FIRST_LAUNCH_INPUTS if self._on_gpu else 2**32

    def subject(self) -> Subject:
        built = self._built
        forms: dict[str, Callable[[Codes], Codes]] = {}
        for form in sorted(built.forms, key=lambda form: (bool(form.packed), -form.lanes)):
            if form.packed:
                forms[form.packed] = partial(self._map_mixed, form, 0)
                forms[f"{form.packed}, other half"] = partial(self._map_mixed, form, 1)
            else:
                forms[plural(form.lanes, "lane")] = partial(self._map, form)
        return Subject(
            conversion=built.conversion,
            route="hardware" if built.instruction else "software",
            instruction=built.instruction,
            known=behaviours.known(built.instruction, built.conversion.name),
            forms=forms,
            sweep=self._sweep,
        )

    def _map(self, form: Form, inputs: Codes) -> Codes:
        padding = -len(inputs) % form.lanes
        rows = (np.append(inputs, inputs[-1:].repeat(padding)) if padding else inputs).reshape(
            -1, form.lanes
        )
        outputs = np.full(rows.shape, _UNWRITTEN, np.uint32)
        step = self._buffer_bytes // rows[0].nbytes
        for at in range(0, len(rows), step):
            some = rows[at : at + step]
            self._launch(Launch(form.kernel, len(some), [some], [outputs[at : at + step]]))
        if missing := np.count_nonzero(outputs == _UNWRITTEN):
            wrote = outputs.size - missing
            raise RunError(
                f"the kernel wrote {wrote:,} of {outputs.size:,} outputs"
                if wrote
                else "the kernel wrote nothing"
            )
        return outputs.ravel()[: len(inputs)]

    def _map_mixed(self, form: Form, shift: int, inputs: Codes) -> Codes:
        """Put unlike values side by side, so that halves which are swapped or mixed show."""
        count = len(inputs)
        stride = next(n for n in range(count * 3 // 8, count + 2) if math.gcd(n, count) == 1)
        order = np.arange(-shift, count) * stride % count
        outputs = np.empty(count, np.uint32)
        outputs[order[shift:]] = self._map(form, inputs[order])[shift:]
        return outputs

    def _sweep(self, first: Codes, last: Codes) -> Swept:
        items = np.stack([first, last - first + 1], axis=1)
        results = np.zeros((len(items), 3), np.uint32)
        results[:, 0] = 0xFFFFFFFF
        reached = np.cumsum(items[:, 1], dtype=np.int64)
        most_items = self._buffer_bytes // results[0].nbytes
        start, total = 0, 0.0
        while start < len(items):
            before = int(reached[start - 1]) if start else 0
            stop = int(np.searchsorted(reached, before + self._launch_inputs, side="right"))
            stop = min(max(stop, start + 1), start + most_items)
            buffers = [items[start:stop]], [results[start:stop]]
            launch = Launch(program.SWEEP, stop - start, *buffers, team=loops.TEAM, shared=True)
            seconds = self._launch(launch)
            if self._on_gpu:
                factor = min(_LAUNCH_SECONDS / max(seconds, 1e-6), _GROWTH)
                self._launch_inputs = int((int(reached[stop - 1]) - before) * factor)
            start, total = stop, total + seconds
        return Swept(results[:, 0], results[:, 1], results[:, 2], total)

"""Subjects made of dtprobe's own kernels, compiled for a device and run on it."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from dtprobe.catalog import behaviours
from dtprobe.catalog.gpus import WORK_GROUP
from dtprobe.checks.conversions.subjects import Subject, Swept
from dtprobe.core.devices import Device
from dtprobe.core.operations import Conversion
from dtprobe.core.problems import RunError
from dtprobe.core.text import plural
from dtprobe.execution.native.kernels.conversions import program, shell
from dtprobe.execution.native.kernels.conversions.program import Form
from dtprobe.execution.native.kernels.targets import Target
from dtprobe.execution.native.runtimes import Runtime
from dtprobe.reference.rounding import Codes

# No conversion gives this: it is too wide for a narrow code, and too precise for a widened one.
_UNWRITTEN = 0xDEADBEEF
# Display watchdogs stop a kernel after 2 s. Launches start small and grow toward this length.
_LAUNCH_SECONDS = 0.05
_FIRST_LAUNCH_INPUTS = 1 << 24
_GROWTH = 32


class Native:
    def __init__(self, target: Target, runtime: Runtime, buffer_bytes: int) -> None:
        self._target, self._runtime, self._buffer_bytes = target, runtime, buffer_bytes
        self._launch_inputs = 0
        self.versions = {"llvm": program.LLVM_VERSION, "runtime": runtime.version}

    def has(self, check: Conversion) -> bool:
        return bool(self._target.instructions_for(check))

    def prepare(self, check: Conversion, *, sweep: bool) -> Subject:
        built = program.build(self._target, check, sweep=sweep)
        self._runtime.load(built.code)
        self._launch_inputs = _FIRST_LAUNCH_INPUTS if self._target.gpu else 2**32
        forms: dict[str, Callable[[Codes], Codes]] = {}
        for form in sorted(built.forms, key=lambda form: (bool(form.packed), -form.lanes)):
            if form.packed:
                forms[form.packed] = partial(self._map_mixed, form, 0)
                forms[f"{form.packed}, other half"] = partial(self._map_mixed, form, 1)
            else:
                forms[plural(form.lanes, "lane")] = partial(self._map, form)
        return Subject(
            built.conversion,
            "hardware" if built.instruction else "software",
            built.instruction,
            behaviours.known(built.instruction, check.name),
            forms,
            self._sweep,
        )

    def close(self) -> None:
        self._runtime.close()

    def _map(self, form: Form, inputs: Codes) -> Codes:
        padding = -len(inputs) % form.lanes
        rows = (np.append(inputs, inputs[-1:].repeat(padding)) if padding else inputs).reshape(
            -1, form.lanes
        )
        outputs = np.full(rows.shape, _UNWRITTEN, np.uint32)
        step = self._buffer_bytes // rows[0].nbytes
        for at in range(0, len(rows), step):
            self._runtime.launch(form.kernel, rows[at : at + step], outputs[at : at + step], 1)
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
            part = slice(start, stop)
            seconds = self._runtime.launch(program.SWEEP, items[part], results[part], shell.TEAM)
            if self._target.gpu:
                factor = min(_LAUNCH_SECONDS / max(seconds, 1e-6), _GROWTH)
                self._launch_inputs = int((int(reached[stop - 1]) - before) * factor)
            start, total = stop, total + seconds
        return Swept(results[:, 0], results[:, 1], results[:, 2], total)


def open_device(device: Device, buffer_bytes: int) -> Native:
    kind = device.runtime
    runtime: Runtime
    if kind == "cpu":
        from dtprobe.execution.native.runtimes.host import Host

        target, runtime = program.host_target(device.features), Host()
    elif kind == "opencl":
        from dtprobe.execution.native.kernels.spirv import TARGET
        from dtprobe.execution.native.runtimes.opencl import OpenCl
        from dtprobe.probe.opencl import handle

        target, runtime = TARGET, OpenCl(handle(device), WORK_GROUP, buffer_bytes)
    elif kind in ("cuda", "hip"):
        from dtprobe.execution.native.kernels.conversions import amd, nvidia
        from dtprobe.execution.native.runtimes.gpu import Gpu

        if kind == "cuda":
            target = nvidia.target(device.arch)
            runtime = gpu = Gpu("cuda", device.index, WORK_GROUP, buffer_bytes)
            device.confirm(uuid=gpu.driver.cuda_uuid(gpu.device))
        else:
            target = amd.target(device.arch, device.details.get("overridden_arch"))
            runtime = gpu = Gpu("hip", device.index, WORK_GROUP, buffer_bytes)
            device.confirm(pci_address=gpu.driver.text("pci", gpu.device))
    else:
        raise RunError(f"dtprobe has no kernels for {kind} devices; try --via torch, or -d cpu")
    return Native(target, runtime, buffer_bytes)

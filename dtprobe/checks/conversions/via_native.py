"""Check conversions through dtprobe's own kernels, compiled for a device and run on it."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from dtprobe.backends import OpenDevice
from dtprobe.backends.conversions import loops, program
from dtprobe.backends.conversions.program import Form, Program
from dtprobe.backends.runtime import Launch, unfinished
from dtprobe.catalog import behaviours, levels
from dtprobe.checks.conversions import check, names, sweep
from dtprobe.checks.conversions.converter import Converter, FormOutputs, IntervalResults
from dtprobe.checks.conversions.prefetch import Prefetcher
from dtprobe.checks.loading import load_kernels
from dtprobe.checks.verify.options import Options
from dtprobe.core.devices import Device
from dtprobe.core.formats import TF32
from dtprobe.core.operations import Conversion
from dtprobe.core.text import plural
from dtprobe.documents.verify import CheckResult
from dtprobe.reference import cases
from dtprobe.reference.rounding import Codes, code_type
from dtprobe.runner import Check

# No input gives this output. It is too wide for a narrow format, and too precise to be widened.
_UNWRITTEN = 0xDEADBEEF
# Display watchdogs stop a kernel after 2 s. Launches start small and grow toward this length.
_LAUNCH_SECONDS = 0.05
_FIRST_LAUNCH_INPUTS = 1 << 24
_GROWTH = 32
_KEPT_BYTES = 16 << 20


def checks(device: Device, opened: OpenDevice, options: Options) -> list[Check]:
    target = opened.target
    # glibc returns each large array's pages to the system, only to fault them in again for the
    # next. Once it has freed a block, it keeps those up to that size (mallopt(3)).
    np.empty(_KEPT_BYTES, np.uint8)

    def device_has(pair: Conversion) -> bool:
        # Ampere and Ada multiply tf32, although they round to it with integer instructions.
        uses_tf32 = pair.target == TF32 and levels(device)["tf32"].level.native
        return uses_tf32 or program.in_hardware(target, pair) is not None

    pairs = names.planned(options.conversions, device_has)
    order = [program.in_hardware(target, pair) or pair for pair in pairs]
    converters = Prefetcher(partial(load, opened, options=options), order)
    references = Prefetcher(partial(_prepare_reference, options=options), order)

    def run(conversion: Conversion) -> list[CheckResult]:
        if target.compiles_in_fork:
            # A fork must not be made from any thread but the main one.
            converter, near_ties = load(opened, conversion, options), references.take(conversion)
        else:
            compiling, near_ties = converters.take(conversion), references.take(conversion)
            converter = compiling.result()
        return [check.run(device.id, converter, options, near_ties=near_ties)]

    return [Check(conversion.name, partial(run, conversion)) for conversion in order]


def _prepare_reference(conversion: Conversion, options: Options) -> cases.Cases:
    if check.sweeps(conversion, options):
        sweep.first_pieces(conversion)
    return cases.near_ties(conversion)


def load(opened: OpenDevice, conversion: Conversion, options: Options) -> Converter:
    """Compile and load one conversion's kernels."""
    built = program.build(opened.target, conversion, sweep=check.sweeps(conversion, options))
    return _Kernels(opened, built, options).converter()


class _Kernels:
    """One conversion's kernels, loaded on a device."""

    def __init__(self, opened: OpenDevice, built: Program, options: Options) -> None:
        self._built, self._launch = built, load_kernels(opened, built.code)
        self._on_gpu, self._buffer_bytes = bool(opened.target.gpu), options.buffer_bytes
        self._launch_inputs = _FIRST_LAUNCH_INPUTS if self._on_gpu else 2**32

    def converter(self) -> Converter:
        built = self._built
        forms: dict[str, Callable[[Codes], Codes]] = {}
        for form in built.forms:
            name = form.instruction or plural(form.lanes, "lane")
            forms[name] = partial(self._map, form)
            if form.packs:
                forms[name] = partial(self._map_mixed, form, 0)
                forms[f"{name}, other half"] = partial(self._map_mixed, form, 1)
        return Converter(
            conversion=built.conversion,
            route="hardware" if built.instruction else "software",
            instruction=built.instruction,
            known=behaviours.known(built.instruction, built.conversion.name),
            forms=tuple(forms),
            convert=next(iter(forms.values())),
            in_every_form=lambda inputs: (
                FormOutputs(name, f(inputs)) for name, f in forms.items()
            ),
            sweeps={
                f"sweep of {other}" if other else "sweep": partial(self._sweep, kernel)
                for kernel, other in built.sweeps.items()
            },
        )

    def _map(self, form: Form, inputs: Codes) -> Codes:
        padding = -len(inputs) % form.lanes
        padded = np.append(inputs, inputs[-1:].repeat(padding)) if padding else inputs
        rows = padded.reshape(-1, form.lanes)
        outputs = np.full(rows.shape, _UNWRITTEN, code_type(self._built.conversion.target))
        step = self._buffer_bytes // max(rows[0].nbytes, outputs[0].nbytes)
        for at in range(0, len(rows), step):
            some = rows[at : at + step]
            self._launch(
                Launch(form.kernel, len(some), inputs=[some], outputs=[outputs[at : at + step]])
            )
        if missing := np.count_nonzero(outputs == _UNWRITTEN):
            raise unfinished(outputs.size - int(missing), outputs.size, "outputs", verb="wrote")
        return outputs.ravel()[: len(inputs)]

    def _map_mixed(self, form: Form, shift: int, inputs: Codes) -> Codes:
        """Pair up different values, so that a packed instruction that mixes its halves shows."""
        count = len(inputs)
        # The list's two halves alternate. One is rotated, or a pair would differ only in its sign.
        low, high = np.arange(count // 2), np.arange(count // 2, count)
        order = np.zeros(count + shift, np.intp)
        order[shift::2], order[shift + 1 :: 2] = np.roll(high, count // 5 | 1), low
        outputs = np.empty(count, np.uint32)
        outputs[order[shift:]] = self._map(form, inputs[order])[shift:]
        return outputs

    def _sweep(self, kernel: str, first: Codes, last: Codes) -> IntervalResults:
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
            launch = Launch(kernel, stop - start, *buffers, team=loops.TEAM, parallel=True)
            seconds = self._launch(launch)
            if self._on_gpu:
                factor = min(_LAUNCH_SECONDS / max(seconds, 1e-6), _GROWTH)
                self._launch_inputs = int((int(reached[stop - 1]) - before) * factor)
            start, total = stop, total + seconds
        return IntervalResults(
            anded=results[:, 0], ored=results[:, 1], done=results[:, 2], seconds=total
        )

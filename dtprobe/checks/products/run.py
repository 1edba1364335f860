"""Measure each device in turn, each in a process of its own."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from functools import partial

from dtprobe.checks.products.results import Measurements, Result, conclude
from dtprobe.core.devices import Device
from dtprobe.core.formats import BF16, E4M3FN, E4M3FNUZ, F16, F32, Float
from dtprobe.core.problems import RunError
from dtprobe.core.selection import Selection
from dtprobe.core.verdicts import Status, unfinished
from dtprobe.execution.frameworks import CPU_ONLY
from dtprobe.policy.rules import fp8_flavour
from dtprobe.system import isolation


def run(
    chosen: Selection,
    via: str,
    python: str | None,
    timeout: float,
    progress: Callable[[str, str, int, int], None],
) -> Measurements:
    measurements = Measurements([], [], list(chosen.problems))
    # One at a time, since devices share the host's cores and would spoil each other's timing.
    for device in chosen.devices:
        fp8 = E4M3FNUZ if fp8_flavour([device]) == E4M3FNUZ.name else E4M3FN
        formats = (F32,) if via in CPU_ONLY else (F32, F16, BF16, fp8)
        results: list[Result] = []
        job = {device.id: partial(_on_device, device, via, python, formats)}
        with contextlib.closing(isolation.run(job, timeout)) as messages:
            for _, message in messages:
                if isinstance(message, isolation.Failure):
                    reason = message.describe(f"{via} on {device.id}")
                    left = formats[len(results) :]
                    results += [Result(device.id, via, f.name, Status.ERROR, reason) for f in left]
                elif message:
                    results.append(message)
                doing = "".join(of.name for of in formats[len(results) :][:1])
                progress(device.id, doing, len(results), len(formats))
        measurements.results.extend(results)
        measurements.conclusions.append(conclude(device, results))
        measurements.problems.extend(unfinished(device.id, [(r.status, r.reason) for r in results]))
    return measurements


def _on_device(
    device: Device, via: str, python: str | None, formats: tuple[Float, ...]
) -> Iterator[Result | None]:
    yield None  # tells the progress display that it has begun
    if not device.visible:
        raise RunError(device.why_unusable())
    if via in CPU_ONLY and device.id != "cpu":
        yield Result(device.id, via, F32.name, Status.SKIP, f"{via} runs only on the CPU")
        return
    from dtprobe.checks.products.measure import measure

    yield from measure(device, via, python, formats)

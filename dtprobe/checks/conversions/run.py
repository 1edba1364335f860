"""Run the checks on each device, each in a process of its own, and gather a report."""

from __future__ import annotations

import contextlib
import os
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from dtprobe.checks.conversions.results import Report, Request, Result
from dtprobe.core.devices import Device, Machine
from dtprobe.core.operations import BY_FORMAT, CHECKS, Conversion
from dtprobe.core.problems import RunError, error
from dtprobe.core.selection import Selection
from dtprobe.core.verdicts import Status, unfinished
from dtprobe.system import debug, isolation

if TYPE_CHECKING:
    from dtprobe.checks.conversions.subjects import Backend


class Plan(NamedTuple):
    """A device's first message, so that a crash leaves no check unaccounted for."""

    checks: tuple[str, ...]
    versions: Mapping[str, str | None]


# Called with a device, what it is doing, and how many of its checks are done, of how many.
Progress = Callable[[str, str, int, int], None]


def verify(
    snapshot: Machine, chosen: Selection, request: Request, timeout: float, progress: Progress
) -> Report:
    began = time.perf_counter()
    assumed = Plan(tuple(check.name for check in request.checks or BY_FORMAT["bf16"]), {})
    plans = {device.id: assumed for device in chosen.devices}
    results: dict[str, list[Result]] = {name: [] for name in plans}
    problems = list(chosen.problems)
    jobs = {device.id: partial(_on_device, device, request) for device in chosen.devices}
    with contextlib.closing(isolation.run(jobs, timeout)) as messages:
        for name, message in messages:
            if isinstance(message, Plan):
                plans[name] = message
            elif isinstance(message, Result):
                results[name].append(message)
            left = plans[name].checks[len(results[name]) :]
            if isinstance(message, isolation.Failure):
                reason = message.describe(
                    left[0] if left and plans[name] is not assumed else "set-up"
                )
                results[name] += [
                    Result(name, check, request.via, Status.ERROR, reason=reason) for check in left
                ]
                if not left:
                    problems.append(error("clean-up-failed", f"{name}: {reason}", None, name))
                left = ()
            progress(name, left[0] if left else "", len(results[name]), len(plans[name].checks))
    for name, found in results.items():
        problems += unfinished(name, [(result.status, result.reason) for result in found])
    flat = [result for found in results.values() for result in found]
    versions = {name: plan.versions for name, plan in plans.items()}
    return Report(request, snapshot, flat, problems, time.perf_counter() - began, versions)


def _on_device(device: Device, request: Request) -> Iterator[Plan | Result | None]:
    """The child process's whole job."""
    yield None  # tells the progress display that it has begun
    # Freeing one large block makes glibc keep the memory of later arrays, and not map and
    # fault it in anew for each temporary. That halves the reference's time.
    bytes(30 << 20)
    with contextlib.closing(_open(device, request)) as backend:
        default = (c for c in CHECKS.values() if c in BY_FORMAT["bf16"] or backend.has(c))
        checks = request.checks or tuple(default)
        yield Plan(tuple(check.name for check in checks), backend.versions)
        for check in checks:
            began = time.perf_counter()
            result = _run_check(device, backend, check, request)
            yield replace(result, seconds=time.perf_counter() - began)


def _open(device: Device, request: Request) -> Backend:
    if not device.visible:
        raise RunError(device.why_unusable())
    if request.via != "native":
        from dtprobe.checks.conversions.library import Library

        return Library(request, device)
    # numpy's BLAS is not used, and its idle threads would spin on the cores that sweep.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    from dtprobe.checks.conversions.native import open_device

    return open_device(device, request.buffer_bytes)


def _run_check(device: Device, backend: Backend, check: Conversion, request: Request) -> Result:
    from dtprobe.checks.conversions.check import run

    try:
        subject = backend.prepare(check, sweep=request.sweeps(check))
        if isinstance(subject, str):
            return Result(device.id, check.name, request.via, Status.SKIP, reason=subject)
        return run(device.id, subject, request)
    except RunError as cause:
        debug.trace(traceback.format_exc())
        return Result(device.id, check.name, request.via, Status.ERROR, reason=str(cause))

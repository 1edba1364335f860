"""What runs in a device's own process, and the messages that it sends to the parent."""

from __future__ import annotations

import gc
import time
from collections.abc import Collection, Iterator
from contextlib import ExitStack
from dataclasses import replace
from typing import NamedTuple

from dtprobe.core.devices import Device
from dtprobe.core.problems import InputError, RunError
from dtprobe.core.verdicts import Status
from dtprobe.documents.findings import Result, Versions
from dtprobe.runner import Check, NotApplicableError, ProcessLostError, Suite
from dtprobe.system import debug


class Started(NamedTuple):
    """The process runs, so the progress display can begin."""


class Planned(NamedTuple):
    """The device is open, and these checks will run in this order."""

    names: tuple[str, ...]
    versions: Versions


class CheckEnded(NamedTuple):
    """The first of the remaining checks has ended."""


class BadInput(NamedTuple):
    """The user's input turned out to be wrong, so the whole command ends with exit 2."""

    message: str
    hint: str | None


def run_device(suite: Suite, device: Device, finished: Collection[str]) -> Iterator[object]:
    """Run the device's checks, apart from those that an earlier process has `finished`."""
    yield Started()
    if not device.visible:
        raise RunError(device.why_unusable())
    try:
        with ExitStack() as cleanup:
            # Planning imports libraries, whose many lasting objects need no search for garbage.
            gc.disable()
            plan = suite.plan(device, cleanup)
            gc.freeze()
            gc.enable()
            checks = [check for check in plan.checks if check.name not in finished]
            yield Planned(tuple(check.name for check in checks), plan.versions)
            for check in checks:
                yield from _run_timed(suite, device, check)
                yield CheckEnded()
    except InputError as cause:
        yield BadInput(str(cause), cause.hint)


def _run_timed(suite: Suite, device: Device, check: Check) -> Iterator[object]:
    """Give each result the time since its check began, unless it has timed itself."""
    began = time.perf_counter()
    for item in _run_check(suite, device, check):
        if isinstance(item, Result) and not item.seconds:
            item = replace(item, seconds=time.perf_counter() - began)
        yield item


def _run_check(suite: Suite, device: Device, check: Check) -> Iterator[object]:
    has_result = False
    try:
        for item in check.run():
            has_result |= isinstance(item, Result)
            yield item
        if not has_result:
            raise RunError("it gave no result")
    except ProcessLostError:
        raise
    except RunError as cause:
        debug.trace_exception()
        status = Status.SKIP if isinstance(cause, NotApplicableError) else Status.ERROR
        yield suite.not_run(device, check.name, status, str(cause))

"""`copy-peer`: check each ordered pair of GPUs, and survive a copy that hangs or crashes.

One process opens all the GPUs, after their own processes have ended. A process for each GPU would
put a context on every other one, which takes gigabytes, and which exclusive mode forbids.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from dtprobe.checks.memory import names
from dtprobe.checks.verify.options import Options
from dtprobe.core.devices import Device
from dtprobe.core.verdicts import Status
from dtprobe.documents.verify import CheckResult
from dtprobe.probe.environment import probe_timeout
from dtprobe.system import isolation
from dtprobe.system.drivers import UNCORRECTABLE_ECC, DriverError


class _Step(NamedTuple):
    """The child process sends this before each step, so that a hang or a crash can be placed."""

    device: str
    description: str
    # None while the device is being opened.
    peer: str | None = None

    @property
    def is_opening(self) -> bool:
        return self.peer is None


class _EccError(NamedTuple):
    """The child process sends this before it ends, if that is why the driver refused a step."""


def run(gpus: Sequence[Device], options: Options, timeout: float) -> Iterator[CheckResult]:
    """Give a result for each of these GPUs of one driver. A later result replaces an earlier.

    A hang or a crash costs only the GPU whose turn it was. A new process goes on with the others.
    """
    waiting, at_once = [gpu.id for gpu in gpus], True
    limit = min(timeout, names.COPY_TIMEOUT)
    while waiting:
        step = _Step(waiting[0], f"opening {waiting[0]}")
        latest: dict[str, CheckResult] = {}
        is_ecc_error = False
        job = partial(_in_child_process, gpus, waiting, options, at_once=at_once, limit=limit)
        messages = isolation.run({0: partial(_noting_ecc_errors, job)}, timeout, renew=True)
        with contextlib.closing(messages):
            for _, message in messages:
                if isinstance(message, isolation.Failure):
                    break
                if isinstance(message, _Step):
                    step = message
                elif isinstance(message, _EccError):
                    is_ecc_error = True
                elif isinstance(message, CheckResult):
                    latest[message.device] = message
                    yield message
            else:
                return
        if step.is_opening and at_once and not is_ecc_error:
            # Only when the GPUs are opened one by one is it clear which of them is at fault.
            at_once = False
            continue
        reason = message.describe(step.description)
        if message.cause == "refused":
            reason = f"{step.description} failed: {reason}"
        so_far = latest.get(step.device) or _error(step.device, reason, options, gpus)
        if is_ecc_error:
            yield _with_ecc_error(so_far, reason, step, repeat=_repeat(options, gpus))
        elif step.device in waiting:
            yield _cut_short(so_far, reason)
        if step.is_opening:
            gpus = [gpu for gpu in gpus if gpu.id != step.device]
        waiting = [each for each in waiting if each not in (*latest, step.device)]


def _with_ecc_error(
    so_far: CheckResult, reason: str, step: _Step, *, repeat: str | None
) -> CheckResult:
    """Such an error proves a fault, in the memory of one of the step's two GPUs."""
    peers = (*so_far.faulty_peers, step.peer) if step.peer else ()
    if so_far.status is not Status.FAIL:
        so_far = replace(so_far, status=Status.FAIL, behaviour=names.ECC_ERROR, differences=None)
    else:
        reason = f"{so_far.reason}; then {reason}"
    return replace(so_far, reason=reason, faulty_peers=peers, repeat=repeat)


def _cut_short(so_far: CheckResult, reason: str) -> CheckResult:
    if so_far.status is Status.FAIL:
        return replace(so_far, reason=f"{so_far.reason}; then {reason}")
    return replace(so_far, status=Status.ERROR, reason=reason, differences=None)


def _error(device: str, reason: str, options: Options, gpus: Sequence[Device]) -> CheckResult:
    return CheckResult(
        device=device,
        check=names.COPY_PEER,
        via="native",
        status=Status.ERROR,
        reason=reason,
        repeat=_repeat(options, gpus),
    )


def _repeat(options: Options, gpus: Sequence[Device]) -> str:
    return options.command(",".join(gpu.id for gpu in gpus), names.COPY_PEER)


def _noting_ecc_errors(job: isolation.Job[object]) -> Iterator[object]:
    try:
        yield from job()
    except DriverError as cause:
        if cause.status == UNCORRECTABLE_ECC:
            yield _EccError()
        raise


def _in_child_process(
    devices: Sequence[Device],
    senders: Sequence[str],
    options: Options,
    *,
    at_once: bool,
    limit: float,
) -> Iterator[object]:
    from dtprobe.checks.memory.peer_transfers import open_gpu, send_to_each

    # Nothing is closed afterwards. The process ends, and the driver then frees all at once.
    opening = ThreadPoolExecutor(len(devices)).map if at_once else map
    opened, gpus = opening(partial(open_gpu, options=options), devices), {}
    yield isolation.StepLimit(probe_timeout(len(devices)))
    for device in devices:
        yield _Step(device.id, f"opening {device.id}")
        gpus[device.id] = next(opened)
    for sender in senders:
        others = [gpu for gpu in gpus.values() if gpu.id != sender]
        if not others:
            yield _error(sender, "no other GPU could be opened", options, devices)
        for message in send_to_each(gpus[sender], others, options):
            yield message if isinstance(message, CheckResult) else _Step(sender, *message)
            yield isolation.StepLimit(limit)

"""Find the cores of a CPU on which an instruction that its flags advertise is illegal."""

from __future__ import annotations

import contextlib
import math
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial
from typing import NamedTuple, TypeVar

from dtprobe.backends import OpenDevice
from dtprobe.backends.arithmetic.instructions import MultiplyAddInstruction
from dtprobe.checks.arithmetic import batches
from dtprobe.checks.arithmetic.kernels import LoadedInstruction
from dtprobe.core.problems import RunError
from dtprobe.system import affinity, isolation

_TIMEOUT_SECONDS = 60
_PROCESSES_AT_ONCE = 32

Key = TypeVar("Key")
# Runs one instruction on these CPUs.
Attempt = Callable[[list[int]], object]


class Trial(NamedTuple):
    """An instruction's compiled kernels, and the CPUs on which it is illegal."""

    code: bytes
    illegal_on: list[int]


def start_trials(
    opened: OpenDevice,
    instructions: Sequence[MultiplyAddInstruction],
    cleanup: contextlib.ExitStack,
) -> Callable[[MultiplyAddInstruction], Trial | None]:
    """Compile and try the instructions in a fork, while this process goes on with other checks.

    Return a function that waits for an instruction's trial. It gives None if there was none, and
    the check then meets the cause itself. Call this before any thread has started.
    """
    # Only on Linux are the children forked, which lets them use the device that is open here.
    if opened.target.gpu or sys.platform != "linux" or not instructions:
        return lambda _: None
    messages = isolation.run({0: partial(_trials, opened, instructions)}, math.inf)
    cleanup.callback(messages.close)
    next(messages)

    @cache
    def trials() -> dict[int, Trial]:
        return next((each for _, each in messages if isinstance(each, dict)), {})

    return lambda instruction: trials().get(instructions.index(instruction))


def _trials(
    opened: OpenDevice, instructions: Sequence[MultiplyAddInstruction]
) -> Iterator[dict[int, Trial] | None]:
    yield None  # The parent waits only for this.
    loaded = {}
    for at, each in enumerate(instructions):
        with contextlib.suppress(RunError):
            loaded[at] = LoadedInstruction(opened, each)
    illegal = find(
        {at: partial(own.run_once_on, batches.zeros(own.instruction)) for at, own in loaded.items()}
    )
    yield {at: Trial(own.code, illegal.get(at, [])) for at, own in loaded.items()}


def find(attempts: Mapping[Key, Attempt]) -> dict[Key, list[int]]:
    """Map each instruction that is illegal on some CPUs to those CPUs.

    An illegal instruction ends its process, so the attempts run in forks of this one. Call this
    before any thread has started.
    """
    cpus = affinity.usable_cpus()
    if not _ended_by_sigill({0: partial(_attempt_all, list(attempts.values()), cpus)}):
        return {}
    found: dict[Key, list[int]] = {key: [] for key in attempts}
    for key, attempt in attempts.items():
        for start in range(0, len(cpus), _PROCESSES_AT_ONCE):
            some = cpus[start : start + _PROCESSES_AT_ONCE]
            found[key] += _ended_by_sigill(
                {cpu: partial(_attempt_all, [attempt], [cpu]) for cpu in some}
            )
    return {key: cpus for key, cpus in found.items() if cpus}


def _attempt_all(attempts: list[Attempt], cpus: list[int]) -> Iterator[None]:
    for attempt in attempts:
        attempt(cpus)
    yield from ()


def _ended_by_sigill(jobs: Mapping[int, isolation.Job[None]]) -> list[int]:
    """Any other failure is left for the check itself to meet and report."""
    endings = isolation.run(jobs, _TIMEOUT_SECONDS)
    return sorted(key for key, ending in endings if ending and "SIGILL" in ending.message)

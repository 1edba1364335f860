"""Find the cores of a CPU on which an instruction that its flags advertise is illegal."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import TypeVar

from dtprobe.system import affinity, isolation

_TIMEOUT_SECONDS = 60
_PROCESSES_AT_ONCE = 32

Key = TypeVar("Key")
# Runs one instruction on these CPUs.
Attempt = Callable[[list[int]], object]


def find(attempts: Mapping[Key, Attempt]) -> dict[Key, list[int]]:
    """Map each instruction that is illegal on some CPUs to those CPUs.

    An illegal instruction ends its process, so the attempts run in forks of this one. Call this
    before any thread has started.
    """
    # Only on Linux are the children forked, which lets them run kernels that are already loaded.
    if sys.platform != "linux" or not attempts:
        return {}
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

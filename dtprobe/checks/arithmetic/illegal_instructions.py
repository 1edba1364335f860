"""Find the cores of a CPU on which an instruction that its flags advertise is illegal.

An illegal instruction ends its process, so the search runs in forks of the device's process.
"""

from __future__ import annotations

import contextlib
import math
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial

from dtprobe.backends import OpenDevice
from dtprobe.backends.arithmetic.instructions import MultiplyAddInstruction
from dtprobe.checks.arithmetic import batches
from dtprobe.checks.arithmetic.kernels import LoadedInstruction
from dtprobe.core.problems import RunError
from dtprobe.system import affinity, isolation

_TIMEOUT_SECONDS = 60
_PROCESSES_AT_ONCE = 32

# An instruction's compiled kernels, and the CPUs on which it is illegal.
Tried = tuple[bytes, list[int]]


def can_search(opened: OpenDevice) -> bool:
    """Only on Linux are the children forked, which lets them use the device that is open here."""
    return sys.platform == "linux" and not opened.target.gpu


class Search:
    """It goes on beside other checks. Create it before any thread has started."""

    def __init__(self, opened: OpenDevice, instructions: Sequence[MultiplyAddInstruction]) -> None:
        self._instructions = instructions
        self._messages = isolation.run({0: partial(_search, opened, instructions)}, math.inf)
        next(self._messages)

    @cached_property
    def tried(self) -> dict[MultiplyAddInstruction, Tried]:
        """Wait for the end. If an instruction is missing, its check will meet the same error."""
        by_index = next((each for _, each in self._messages if isinstance(each, dict)), {})
        return {self._instructions[index]: each for index, each in by_index.items()}

    def close(self) -> None:
        self._messages.close()


def _search(
    opened: OpenDevice, instructions: Sequence[MultiplyAddInstruction]
) -> Iterator[dict[int, Tried] | None]:
    yield None  # This tells the parent that the fork has been made.
    loaded = {}
    for index, instruction in enumerate(instructions):
        with contextlib.suppress(RunError):
            loaded[index] = LoadedInstruction(opened, instruction)
    cpus = affinity.usable_cpus()
    any_illegal = _ended_by_sigill({0: partial(_run_once, loaded.values(), cpus)})
    yield {
        index: (each.code, _illegal_on(each, cpus) if any_illegal else [])
        for index, each in loaded.items()
    }


def _illegal_on(loaded: LoadedInstruction, cpus: list[int]) -> list[int]:
    illegal = []
    for start in range(0, len(cpus), _PROCESSES_AT_ONCE):
        some = cpus[start : start + _PROCESSES_AT_ONCE]
        illegal += _ended_by_sigill({cpu: partial(_run_once, [loaded], [cpu]) for cpu in some})
    return illegal


def _run_once(instructions: Iterable[LoadedInstruction], cpus: list[int]) -> Iterator[None]:
    for each in instructions:
        each.run_once_on(batches.zeros(each.instruction), cpus)
    yield from ()


def _ended_by_sigill(jobs: Mapping[int, isolation.Job[None]]) -> list[int]:
    """Any other failure is left for the check itself to meet and report."""
    endings = isolation.run(jobs, _TIMEOUT_SECONDS)
    return sorted(key for key, ending in endings if ending and "SIGILL" in ending.message)

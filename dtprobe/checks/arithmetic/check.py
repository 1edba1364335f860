"""Choose a device's arithmetic checks, and share the time among their instructions."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial

from dtprobe.backends import OpenDevice
from dtprobe.backends.arithmetic import program
from dtprobe.backends.arithmetic.instructions import MultiplyAddInstruction
from dtprobe.catalog import levels
from dtprobe.checks.arithmetic import batches, illegal_instructions, names, stress
from dtprobe.checks.arithmetic.kernels import LoadedInstruction
from dtprobe.checks.arithmetic.totals import Totals
from dtprobe.checks.verify.options import Options
from dtprobe.core.devices import Device, Level
from dtprobe.core.problems import RunError
from dtprobe.documents.verify import CheckResult
from dtprobe.runner import Check, NotApplicableError
from dtprobe.system import affinity

# Without --duration, each instruction keeps every unit busy for this many seconds.
_BRIEF_SECONDS = 0.008
# In a burn-in, a check's first instruction gets this share of the check's time. It is the fastest,
# so it is the one that libraries use and the one that heats the chip most.
_MAIN_SHARE = 0.9


class Arithmetic:
    """A device's arithmetic checks. Create this before any thread has started, since it forks."""

    def __init__(self, device: Device, opened: OpenDevice, options: Options) -> None:
        self._device, self._opened, self._options = device, opened, options
        self._by_check: dict[str, list[MultiplyAddInstruction]] = {}
        for each in program.instructions(opened.target, device):
            self._by_check.setdefault(each.check, []).append(each)
        self._names = [
            name for name in names.CHECKS if options.wants(name, present=self._device_has(name))
        ]
        if options.duration and not self._names:
            # A burn-in with nothing to run must say so, which these checks do as they are skipped.
            self._names = [f"matrix-{of}" for of in sorted(options.arithmetic_formats)]
        self._chosen = [each for name in self._names for each in self._by_check.get(name, ())]
        # Each of these compiles and loads its instruction, on the first call only.
        self._load: dict[MultiplyAddInstruction, Callable[[], LoadedInstruction]] = {
            each: cache(partial(LoadedInstruction, opened, each)) for each in self._chosen
        }
        self._first_batches: dict[MultiplyAddInstruction, stress.FutureBatches] = {}
        self._illegal_on = {} if opened.target.gpu else self._find_illegal()

    def checks(self, cleanup: contextlib.ExitStack) -> tuple[list[Check], list[Check]]:
        """Return the checks that have found an illegal instruction, and all the others.

        The first kind must be reported before other checks meet that instruction and crash.
        """
        # Compiling, loading and the reference all go on while earlier checks run.
        pool = ThreadPoolExecutor(min(len(affinity.usable_cpus()), 4))
        cleanup.callback(pool.shutdown, cancel_futures=True)
        for each in self._chosen:
            # A fork must not be made from any thread but the main one.
            if not self._opened.target.compiles_in_fork:
                self._load[each] = pool.submit(self._load[each]).result
            self._first_batches[each] = pool.submit(batches.draw, each, self._options.seed)
        first: list[Check] = []
        rest: list[Check] = []
        for name in self._names:
            illegal = any(each in self._illegal_on for each in self._by_check.get(name, ()))
            (first if illegal else rest).append(Check(name, partial(self._run, name)))
        return first, rest

    def _device_has(self, name: str) -> bool:
        kind, of = name.split("-")
        level = levels(self._device)[of].level
        return name in self._by_check or names.KIND_OF_LEVEL.get(level) == kind

    def _find_illegal(self) -> dict[MultiplyAddInstruction, list[int]]:
        attempts = {}
        for each in self._chosen:
            # The check meets such an error again when it runs, and reports it then.
            with contextlib.suppress(RunError):
                attempts[each] = partial(self._load[each]().run_once_on, batches.zeros(each))
        return illegal_instructions.find(attempts)

    def _run(self, name: str) -> Iterator[CheckResult]:
        """Yield the result so far from time to time, so that Ctrl-C or a crash loses little."""
        instructions = self._by_check.get(name)
        if not instructions:
            raise NotApplicableError(self._why_skipped(name))
        totals = Totals(self._device.id, self._options, instructions)
        for each, seconds in zip(instructions, self._seconds(len(instructions)), strict=True):
            if cpus := self._illegal_on.get(each):
                totals.add_illegal(each, cpus)
                break
            loaded, first = self._load[each](), self._first_batches.pop(each)
            for done in stress.run(loaded, seed=self._options.seed, seconds=seconds, first=first):
                totals.add(done, loaded.units_total)
                if done.findings or self._options.duration:
                    yield totals.result()
        yield totals.result()

    def _seconds(self, instructions: int) -> list[float]:
        """Return the time for each of one check's instructions."""
        checks = sum(name in self._by_check for name in self._names)
        for_check, others = (self._options.duration or 0) / checks, instructions - 1
        shares = [_MAIN_SHARE, *[(1 - _MAIN_SHARE) / others] * others] if others else [1.0]
        return [max(for_check * share, _BRIEF_SECONDS) for share in shares]

    def _why_skipped(self, name: str) -> str:
        of = names.format_of(name)
        if self._device_has(name):
            return program.why_untested(self._opened.target, self._device, of)
        support = levels(self._device)[of]
        if support.level is Level.UNKNOWN:
            return f"it is not known whether {self._device.id} has it ({support.note})"
        return f"{self._device.id} has no such instruction"

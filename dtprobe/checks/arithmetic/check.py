"""Choose a device's arithmetic checks, and share the time among their instructions."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

from dtprobe.backends import OpenDevice
from dtprobe.backends.arithmetic import program
from dtprobe.backends.arithmetic.instructions import MultiplyAddInstruction
from dtprobe.catalog import levels
from dtprobe.checks.arithmetic import batches, illegal_instructions, names, stress
from dtprobe.checks.arithmetic.kernels import LoadedInstruction
from dtprobe.checks.arithmetic.totals import Totals
from dtprobe.checks.verify.options import Options
from dtprobe.core.devices import Device, Level
from dtprobe.core.grouping import grouped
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

    def __init__(
        self, device: Device, opened: OpenDevice, options: Options, cleanup: contextlib.ExitStack
    ) -> None:
        self._device, self._opened, self._options = device, opened, options
        instructions = program.instructions(opened.target, device)
        self._by_check = grouped((each.check, each) for each in instructions)
        self._names = [
            name for name in names.CHECKS if options.wants(name, present=self._device_has(name))
        ]
        if options.duration and not self._names:
            # A burn-in with nothing to run must say so, which these checks do as they are skipped.
            self._names = [f"matrix-{of}" for of in sorted(options.arithmetic_formats)]
        chosen = [each for name in self._names for each in self._by_check.get(name, ())]
        self._search = None
        if chosen and illegal_instructions.can_search(opened):
            self._search = illegal_instructions.Search(opened, chosen)
            cleanup.callback(self._search.close)
        # Compiling, loading and the reference all go on while earlier checks run.
        pool = ThreadPoolExecutor(min(len(affinity.usable_cpus()), 4))
        cleanup.callback(pool.shutdown, cancel_futures=True)
        self._loading: dict[MultiplyAddInstruction, Future[LoadedInstruction]] = {}
        self._first_batches: dict[MultiplyAddInstruction, stress.FutureBatches] = {}
        for each in chosen:
            # The search compiles too, and only the main thread may fork.
            if not (self._search or opened.target.compiles_in_fork):
                self._loading[each] = pool.submit(LoadedInstruction, opened, each)
            self._first_batches[each] = pool.submit(batches.draw, each, options.seed)

    def checks(self) -> list[Check]:
        return [Check(name, partial(self._run, name)) for name in self._names]

    def _device_has(self, name: str) -> bool:
        kind, of = name.split("-")
        level = levels(self._device)[of].level
        return name in self._by_check or names.KIND_OF_LEVEL.get(level) == kind

    def _run(self, name: str) -> Iterator[CheckResult]:
        """Yield the result so far from time to time, so that Ctrl-C or a crash loses little."""
        instructions = self._by_check.get(name)
        if not instructions:
            raise NotApplicableError(self._why_skipped(name))
        totals = Totals(self._device.id, self._options, instructions)
        tried = self._search.tried if self._search else {}
        for each, seconds in zip(instructions, self._seconds(len(instructions)), strict=True):
            code, illegal_on = tried.get(each, (None, []))
            if illegal_on:
                totals.add_illegal(each, illegal_on)
                break
            if each in self._loading:
                loaded = self._loading.pop(each).result()
            else:
                loaded = LoadedInstruction(self._opened, each, code)
            first = self._first_batches.pop(each)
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

"""Which arithmetic checks a device gets, and the result that their rounds add up to."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial

from dtprobe.catalog import levels
from dtprobe.checks.arithmetic import batches, cores, names
from dtprobe.checks.arithmetic.batches import Batch
from dtprobe.checks.arithmetic.evidence import Finding
from dtprobe.checks.arithmetic.native import KINDS, Multiplier, Round
from dtprobe.checks.options import Options
from dtprobe.core.devices import Device, Level
from dtprobe.core.problems import RunError
from dtprobe.core.verdicts import Status
from dtprobe.documents.report import CheckResult
from dtprobe.execution.native import OpenDevice
from dtprobe.execution.native.kernels.arithmetic import program
from dtprobe.execution.native.kernels.arithmetic.instructions import Instruction
from dtprobe.execution.native.runtimes import host
from dtprobe.execution.runner import Check, NotApplicableError

# Without --duration, the seconds for which each instruction keeps every unit busy.
_BRIEF = 0.008
# A GPU's scheduler decides where work goes, so units that got none are given more chances.
_MORE_CHANCES = 8


class Arithmetic:
    """A device's arithmetic checks. Make it before any thread has started."""

    def __init__(self, device: Device, opened: OpenDevice, options: Options) -> None:
        self._device, self._opened, self._options = device, opened, options
        self._table: dict[str, list[Instruction]] = {}
        for each in program.instructions(opened.target, device):
            self._table.setdefault(each.check, []).append(each)
        self._names = [
            name for name in names.CHECKS if options.wants(name, present=self._has(name))
        ]
        self._chosen = [each for name in self._names for each in self._table.get(name, ())]
        self._loaded: dict[Instruction, Multiplier] = {}
        self._loading: dict[Instruction, Future[Multiplier]] = {}
        self._drawn: dict[Instruction, Future[tuple[Batch, Batch]]] = {}
        self._lacking = {} if opened.target.gpu else self._try_each_core()

    def checks(self, cleanup: contextlib.ExitStack) -> tuple[list[Check], list[Check]]:
        """Those that must run before anything else meets an illegal instruction, and the rest."""
        # Compiling, loading and the reference go on beside whatever runs first.
        pool = ThreadPoolExecutor(min(len(host.usable_cpus()), 4))
        cleanup.callback(pool.shutdown, cancel_futures=True)
        for each in self._chosen:
            # SPIR-V is compiled in a fork, which must not be made from a thread.
            if each not in self._loaded and self._opened.target.family != "spirv":
                self._loading[each] = pool.submit(Multiplier, self._opened, each)
            self._drawn[each] = pool.submit(batches.draw, each, self._options.seed)
        first: list[Check] = []
        rest: list[Check] = []
        for name in self._names:
            illegal = any(each in self._lacking for each in self._table.get(name, ()))
            (first if illegal else rest).append(Check(name, partial(self._run, name)))
        return first, rest

    def _has(self, name: str) -> bool:
        kind, of = name.split("-")
        level = levels(self._device)[of].level
        # Plain vector arithmetic on a narrow format need not be a fused multiply-add.
        named_by_level = KINDS.get(level) == kind and (level is not Level.VECTOR or of != "int8")
        return name in self._table or named_by_level

    def _try_each_core(self) -> dict[Instruction, list[int]]:
        attempts = {}
        for each in self._chosen:
            with contextlib.suppress(RunError):  # the check meets it again, and reports it
                self._loaded[each] = loaded = Multiplier(self._opened, each)
                attempts[each] = partial(_once, loaded)
        return cores.lacking(attempts)

    def _run(self, name: str) -> Iterator[CheckResult]:
        found, of = self._table.get(name), names.format_of(name)
        if not found and self._has(name):
            raise NotApplicableError(program.untested(self._opened.target, self._device, of))
        if not found:
            support, reason = levels(self._device)[of], f"{self._device.id} has no such instruction"
            if support.level is Level.UNKNOWN:
                reason = f"it is not known whether {self._device.id} has it ({support.note})"
            raise NotApplicableError(reason)
        tally = _Tally(self._device.id, self._options, found)
        duration = self._options.duration
        for each in found:
            if cpus := self._lacking.get(each):
                yield tally.illegal(each, cpus)
                return
            ready = self._loading[each].result() if each in self._loading else None
            loaded = ready or self._loaded.get(each) or Multiplier(self._opened, each)
            share = duration / len(self._chosen) if duration else 0
            yield from self._soak(loaded, tally, share)

    def _soak(self, loaded: Multiplier, tally: _Tally, seconds: float) -> Iterator[CheckResult]:
        seed, total = self._options.seed, loaded.units_total
        seen: set[int] = set()
        first: Future[tuple[Batch, Batch]] | None = self._drawn.pop(loaded.what)
        for _ in range(1 + _MORE_CHANCES):
            for each in loaded.rounds(seed, max(seconds, _BRIEF), first):
                units = each.outputs.units
                seen.update(() if units is None else units.ravel().tolist())
                tally.add(each, None if units is None else len(seen), total)
                if each.finding or self._options.duration:
                    yield tally.result()
            if not seen or len(seen) >= (total or 0):
                break
            first, seed, seconds = None, each.seed + 1, 0
        yield tally.result()


def _once(loaded: Multiplier, cpus: list[int]) -> None:
    loaded.run(batches.blank(loaded.what), repeats=1, crowd=1, cpus=cpus)


@dataclass
class _Tally:
    device: str
    options: Options
    instructions: Sequence[Instruction]
    operations: int = 0
    seconds: float = 0.0
    # Results that were worked out, and those of them that were wrong anywhere.
    inputs: int = 0
    differences: int = 0
    # By instruction, the units that it ran on.
    units: dict[str, int | None] = field(default_factory=dict)
    units_total: int | None = None
    faulty: set[int] = field(default_factory=set)
    # The first failure, or else the first deviation, with the seed of its operands.
    worst: tuple[Finding, int] | None = None
    _last: tuple[Batch, int] | None = None

    def add(self, done: Round, units: int | None, units_total: int | None) -> None:
        self.operations += done.outputs.operations
        self.seconds += done.outputs.seconds
        self.units[done.batch.instruction.name], self.units_total = units, units_total
        # A batch may be launched several times, and its results count once.
        counted = self._last[1] if self._last and self._last[0] is done.batch else None
        if counted is None:
            self.inputs += done.batch.operands.c.size
        wrong = max(done.finding.differences if done.finding else 0, counted or 0)
        self.differences += wrong - (counted or 0)
        self._last = done.batch, wrong
        if done.finding:
            self.faulty |= done.finding.faulty_units
            graver = done.finding.status is Status.FAIL
            if not self.worst or (graver and self.worst[0].status is not Status.FAIL):
                self.worst = done.finding, done.seed

    def illegal(self, what: Instruction, cpus: list[int]) -> CheckResult:
        reason = f"the CPU's flags advertise {what.name}, and it is an illegal instruction there"
        finding = Finding(Status.FAIL, "illegal-instruction", reason, 0, frozenset(cpus), ())
        self.worst, self.units_total = (finding, self.options.seed), len(host.usable_cpus())
        self.units[what.name] = self.units_total
        self.faulty.update(cpus)
        return self.result()

    def result(self) -> CheckResult:
        main, options = self.instructions[0], self.options
        finding, seed = self.worst or (None, options.seed)
        again = ["--seed", str(seed)]
        if options.duration:
            again += ["--duration", f"{options.duration:g}"]
        return CheckResult(
            device=self.device,
            check=main.check,
            via="native",
            status=finding.status if finding else Status.PASS,
            route="hardware",
            instruction=main.name,
            behaviour=finding.behaviour if finding else None,
            reason=finding.reason if finding else None,
            inputs=self.inputs,
            differences=self.differences,
            examples=finding.examples if finding else (),
            forms=tuple(self.units),
            device_seconds=self.seconds,
            reference="exact" if all(each.unit for each in self.instructions) else "bound",
            operations=self.operations,
            units=min((n for n in self.units.values() if n is not None), default=None),
            units_total=self.units_total,
            faulty_units=tuple(sorted(self.faulty)),
            seed=seed,
            repeat=options.command(self.device, main.check, *again),
        )

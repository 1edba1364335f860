"""The checks of `ops`: one for each operation, format and mode."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import NamedTuple

from dtprobe.checks.ops.calls import describe_call
from dtprobe.checks.ops.diagnosis import Diagnosis, WrongRun
from dtprobe.checks.ops.pool import WorkerPool
from dtprobe.checks.ops.repro import ReproScript, repro_code
from dtprobe.checks.ops.results import judged_result
from dtprobe.checks.ops.worker import WorkerSettings, torch_device
from dtprobe.core.devices import Device
from dtprobe.core.verdicts import Status
from dtprobe.documents.ops import ExecutionMode, OperationResult, check_name
from dtprobe.runner import Check, Plan
from dtprobe.runner.repeat import repeat_command
from dtprobe.worker.ops.runs import Outcome, Run, runs_of
from dtprobe.worker.ops.table import FAMILIES, ROWS

_FAMILY_OF = {row.name: family for family, rows in FAMILIES.items() for row in rows}


class _Planned(NamedTuple):
    operation: str
    format: str
    mode: ExecutionMode


@dataclass(frozen=True, kw_only=True)
class OperationsSuite:
    operations: tuple[str, ...]
    formats: tuple[str, ...]
    python: str | None
    seed: int
    compiled: bool
    large: bool
    strict: bool
    writes_repros: bool
    # The time after which one case counts as hung.
    case_seconds: float
    # The most processes of the user's interpreter that one device may have.
    workers: int = 1

    def expected(self, device: Device) -> Sequence[str]:
        return list(_checks(self, torch_device(device)))

    def plan(self, device: Device, cleanup: ExitStack) -> Plan:
        checks = _checks(self, torch_device(device))
        # All formats of an operation run together, since they share their references.
        work: dict[tuple[str, str], list[Run]] = {
            (operation, mode): self.runs(operation, mode, torch_device(device))
            for operation, mode in dict.fromkeys((c.operation, c.mode) for c in checks.values())
        }
        settings = WorkerSettings(self.python, device, seed=self.seed, seconds=self.case_seconds)
        pool = WorkerPool(settings, work, self.workers)
        cleanup.callback(pool.close)
        outcomes = cache(pool.outcomes)

        def run(planned: _Planned) -> Iterator[object]:
            every, seconds = outcomes(planned.operation, planned.mode)
            own = {run: outcome for run, outcome in every.items() if run.format == planned.format}
            blank = replace(self._blank(device, planned), seconds=seconds * len(own) / len(every))
            yield from self._conclude(pool, blank, own)

        planned = [Check(name, partial(run, each)) for name, each in checks.items()]
        return Plan(planned, {"torch": pool.version})

    def runs(self, operation: str, mode: ExecutionMode, device: str) -> list[Run]:
        chosen = partial(runs_of, device=device, formats=self.formats, large=self.large)
        return chosen(ROWS[operation], compiled=mode == "compile")

    def not_run(self, device: Device, name: str, status: Status, reason: str) -> OperationResult:
        planned = _checks(self, torch_device(device))[name]
        return replace(self._blank(device, planned), status=status, reason=reason)

    def _conclude(
        self, pool: WorkerPool, blank: OperationResult, outcomes: dict[Run, Outcome]
    ) -> Iterator[object]:
        row = ROWS[blank.check]
        result = judged_result(blank, row, outcomes)
        if result.status is not Status.PASS:
            has_large = any(row.cases[run.case].more_than for run in outcomes)
            result = replace(result, repeat=self._repeat(result, large=has_large))
        wrong = [WrongRun(*each) for each in outcomes.items() if each[1].status == "fail"]
        diagnosis = Diagnosis(pool, row)
        if wrong:
            result = replace(result, unexplained_calls=diagnosis.unexplained_calls(wrong))
        if not result.unfinished_cases:
            result = replace(result, known_bugs=diagnosis.known_bugs(wrong))
        # The verdict stands even if the search for its cause is cut short.
        yield result
        if not wrong:
            return
        faults = diagnosis.faults(wrong)
        yield judged_result(result, row, outcomes, tuple(faults.values()))
        for at, (run, fault) in enumerate(faults.items() if self.writes_repros else ()):
            code = repro_code(
                row,
                WrongRun(run, outcomes[run]),
                device=_spelled(pool.device),
                seed=self.seed,
                summary=f"With torch {pool.version}, {describe_call(fault)} is wrong.",
            )
            name = f"{result.name} {result.device}" + (f" {at + 1}" if at else "")
            yield ReproScript(result.name, at, name, code)

    def _blank(self, device: Device, planned: _Planned) -> OperationResult:
        return OperationResult(
            device=device.id,
            status=Status.PASS,
            via="torch",
            check=planned.operation,
            format=planned.format,
            mode=planned.mode,
            family=_FAMILY_OF[planned.operation],
        )

    def _repeat(self, result: OperationResult, *, large: bool) -> str:
        options = {
            "-d": result.device,
            "--check": result.check,
            "-f": result.format,
            "--compile": result.mode == "compile",
            "--large": large,
            "--seed": self.seed or None,
            "--strict": self.strict,
            "--python": self.python,
        }
        return repeat_command("ops", options)


@cache
def _checks(suite: OperationsSuite, device: str) -> dict[str, _Planned]:
    """Return the checks by name, for a kind of torch device."""
    modes: Sequence[ExecutionMode] = ("eager", "compile") if suite.compiled else ("eager",)
    planned = (
        _Planned(operation, name, mode)
        for mode in modes
        for operation in suite.operations
        for used in [{run.format for run in suite.runs(operation, mode, device)}]
        for name in suite.formats
        if name in used
    )
    return {check_name(*each): each for each in planned}


def _spelled(device: Device) -> str:
    kind = torch_device(device)
    index = device.details.get("vendor_index", device.index)
    return kind if kind == "cpu" else f"{'cuda' if kind == 'hip' else kind}:{index}"

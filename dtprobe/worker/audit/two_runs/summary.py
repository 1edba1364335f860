"""Sum a comparison up, and say whether enough of both runs was compared for a pass."""

from __future__ import annotations

from dataclasses import dataclass

from ..ranks import current_rank
from ..sites import BACKWARD, FORWARD
from .coverage import Coverage
from .notes import Tally
from .outcome import Outcome
from .recorded_run import RecordedRun
from .verdict import Verdict


@dataclass
class Progress:
    """How far this run has come, and on which device."""

    step: int = 0
    # Whether an optimiser has begun a step, and whether one has been compared.
    has_updated: bool = False
    has_trained: bool = False
    device: str = "cpu"


def charted_pass(verdict: Verdict, tally: Tally) -> tuple[int, str]:
    parting = verdict.parting
    if parting and parting.place.phase in (FORWARD, BACKWARD):
        return parting.place.step, parting.place.phase
    return tally.worst_pass(FORWARD)


@dataclass(frozen=True)
class Summary:
    run: RecordedRun
    progress: Progress
    verdict: Verdict
    coverage: Coverage
    tally: Tally

    def outcome(
        self, *, trace: str, recorded_torch: str, why_locked: str | None, calls_before: int
    ) -> Outcome:
        run, tally, verdict, rank = self.run, self.tally, self.verdict, current_rank()
        step, phase = charted_pass(verdict, tally)
        return Outcome(
            trace=trace,
            rank=rank.number if rank else None,
            device=self.progress.device,
            recorded_torch=recorded_torch,
            verdict=verdict.name,
            parting=verdict.where(),
            flip=verdict.flip,
            stopped=verdict.stopped,
            shortfall=why_locked or self._shortfall(),
            calls=tally.calls,
            paired=tally.paired,
            bridged=tally.bridged,
            recorded_calls=run.model_calls,
            recorded_calls_reached=run.model_calls_reached,
            steps=min(self.progress.step, run.last_step),
            recorded_steps=run.last_step,
            ending=run.ending,
            calls_before=calls_before,
            calls_in_one_run=self.coverage.calls_in_one_run(self.progress.step),
            calls_beyond=tally.beyond,
            layers=tally.layers((step, phase)),
            layers_step=step,
            layers_phase=phase,
        )

    def _shortfall(self) -> str | None:
        """Say why too little of either run was compared for a pass."""
        run, verdict, progress = self.run, self.verdict, self.progress
        if verdict.shortfall or verdict.parting:
            return verdict.shortfall
        if verdict.stopped and verdict.flip and run.trains and not progress.has_trained:
            place = verdict.flip.place
            where = f"`{place.operation}`" + (f" in {place.module}" if place.module else "")
            return f"rounding flips a choice of {where}, which parts the runs before any update"
        if self.coverage.extra_calls and not self.tally.calls:
            return "the recorded run trains, and this run computes no gradients"
        missing = None if verdict.stopped else self.coverage.shortfall(progress.step)
        if missing and run.trains and not progress.has_updated:
            return "the recorded run updates its weights, and this run never calls its optimiser"
        return missing

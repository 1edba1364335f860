"""Keep track of what only one of the runs does, and say when that is too much for a pass."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ..calls import Call
from .outcome import LEAST_SHARE
from .recorded_run import RecordedRun
from .trace import COMPLETE, EVALUATION, Entry


class Coverage:
    def __init__(self, run: RecordedRun) -> None:
        self._run = run
        # Whether one run has a batch where the other has one input, and whether that is this run.
        self.in_batch = self._has_batch = False
        # The shapes of the model's results so far, and whether it has others after the trace's end.
        self._shapes: set[Any] = set()
        self._has_later_shapes = False
        # The passes without gradients that this run has made, and its calls in those that the
        # recorded run has not.
        self._evaluations: set[tuple[int, bool]] = set()
        self.extra_calls = 0

    def note_input(self, ours: Sequence[int], theirs: Sequence[int]) -> None:
        if not self.in_batch and len(ours) == len(theirs):
            self.in_batch = math.prod(ours) != math.prod(theirs)
            self._has_batch = math.prod(ours) > math.prod(theirs)

    def note_call(self, call: Call, *, is_past_the_trace: bool) -> None:
        shapes = [each.shape for each in call.outputs] if call.site.module_call else []
        if is_past_the_trace:
            self._has_later_shapes |= not self._shapes.issuperset(shapes)
        else:
            self._shapes.update(shapes)

    def is_extra(self, entry: Entry) -> bool:
        """Whether it is part of a pass without gradients that the recorded run does not make."""
        if entry.phase != EVALUATION:
            return False
        self._evaluations.add(key := (entry.step, bool(entry.module)))
        return key not in self._run.evaluations

    def calls_in_one_run(self, step: int) -> int:
        """Count the calls without gradients that only one run has made, up to this step."""
        return self.extra_calls + sum(
            count
            for key, count in self._run.evaluations.items()
            if key[0] <= step and key not in self._evaluations
        )

    def shortfall(self, step: int) -> str | None:
        """Say what is missing if this run ends in this step."""
        if self.in_batch:
            return self._shortfall_in_batch(step)
        run = self._run
        reached, calls = run.model_calls_reached, run.model_calls
        if reached < LEAST_SHARE * calls:
            return f"this run has an equal of only {reached:,} of {calls:,} recorded calls"
        if run.ending == COMPLETE and run.last_step < LEAST_SHARE * step:
            return f"the recorded run ends in step {run.last_step:,} of this run's {step:,}"
        return None

    def _shortfall_in_batch(self, step: int) -> str | None:
        """One input stands for later ones of its shape, which the batch pads alike."""
        if self._has_batch:
            has_others = self._run.has_new_shapes_after(step)
        else:
            has_others = self._has_later_shapes and self._run.ending == COMPLETE
        compared, inputs = sorted((step, self._run.last_step))
        if has_others and compared <= LEAST_SHARE * inputs:
            return f"only {compared:,} of {inputs:,} inputs could be compared with the batch"
        return None

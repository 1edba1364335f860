"""What `audit --record` and `audit --against` add to the audit's document."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

# The `situation` of the result that stands for a comparison, unless the runs are identical.
TWO_RUNS = "two-runs"
TOO_LITTLE_PAIRED = "too-little-paired"

Phase = Literal["forward", "backward", "optimiser"]
Difference = Literal["weights", "data", "random-numbers", "code", "batch", "result", "update"]


@dataclass(frozen=True, kw_only=True)
class RecordedTrace:
    file: str
    calls: int
    steps: int
    bytes: int
    # Whether it reached its largest size before the program ended.
    full: bool


@dataclass(frozen=True, kw_only=True)
class Place:
    step: int | None = None
    phase: Phase | None = None
    module: str | None = None
    operation: str | None = None
    # For a call that only the recorded run makes, this is the file's name without its folder.
    file: str | None = None
    line: int | None = None
    library_file: str | None = None
    library_line: int | None = None


@dataclass(frozen=True, kw_only=True)
class FlippedChoice(Place):
    """A discrete choice, such as the next token, that rounding has changed."""

    # Where it is in the call's result, what this run chose, and what came nearest.
    index: tuple[int, ...] | None = None
    chosen: int | None = None
    runner_up: int | None = None
    # How far apart their scores are, and how far the two runs' scores typically are.
    gap: float | None = None
    noise: float | None = None
    # Whether the trace shows that the recorded run took the runner-up. Else it is the nearest tie.
    confirmed: bool = False


@dataclass(frozen=True)
class LayerDifference:
    module: str
    # None if one of the runs is not finite there.
    difference: float | None


@dataclass(frozen=True, kw_only=True)
class Comparison(Place):
    """Its place is where the runs part or, for `rounding`, where their bits first differ."""

    verdict: Literal["identical", "rounding", "differs"]
    reason: str | None = None
    cause: Difference | None = None
    # The relative difference at that place, and the most that rounding explains.
    difference: float | None = None
    explained: float | None = None
    weight: str | None = None
    # For the same call with another result: the run that agrees with float64.
    right_run: Literal["this", "recorded"] | None = None
    flip: FlippedChoice | None = None
    # Why later calls were not compared.
    stopped: str | None = None

    # Of several ranks, this is the one that parts first.
    rank: int | None = None
    trace: str
    recorded_torch: str
    # This run's calls in the steps that were compared. A call that is not `paired` is `bridged` if
    # a later result that depends on it agrees.
    calls: int
    paired: int
    bridged: int
    # The recorded run's calls, and how many of them are paired or bridged.
    recorded_calls: int
    recorded_calls_reached: int
    steps: int
    recorded_steps: int
    # "complete", "full" if it reached its largest size, or None if the recorded run was cut off.
    ending: str | None
    # This run's calls before the model's first, and after the trace's end. None is compared.
    calls_before: int
    calls_beyond: int
    # The calls of passes without gradients, such as a validation, that only one of the runs makes.
    calls_in_one_run: int
    # Each module's last result in one pass: that where the runs part, or where they differ most.
    layers: tuple[LayerDifference, ...]
    layers_step: int
    layers_phase: Phase

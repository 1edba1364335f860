"""What recording and comparing have found, as it goes from the program's process to dtprobe's.

Both processes import this file, so it needs neither torch nor numpy.
"""

from __future__ import annotations

from dataclasses import dataclass

IDENTICAL, ROUNDING, DIFFERS = "identical", "rounding", "differs"
# Why the runs differ.
WEIGHTS, DATA, RANDOM, CODE, BATCH = "weights", "data", "random-numbers", "code", "batch"
RESULT, UPDATE = "result", "update"
# A pass needs at least this share of each run to be paired, or vouched for by a later result.
LEAST_SHARE = 0.5


@dataclass(frozen=True)
class Recording:
    file: str
    calls: int = 0
    steps: int = 0
    bytes: int = 0
    # Whether the trace reached its largest size before the program ended.
    full: bool = False


@dataclass(frozen=True)
class Place:
    step: int
    phase: str
    module: str | None
    operation: str
    file: str | None
    line: int | None
    library_file: str | None = None
    library_line: int | None = None


@dataclass(frozen=True)
class Parting:
    place: Place
    # A sentence without its full stop.
    reason: str
    cause: str | None = None
    # The relative difference, and the most that rounding explains. None if it has no finite size.
    difference: float | None = None
    explained: float | None = None
    weight: str | None = None
    # For the same call with another result: "this", "recorded" or None.
    right_run: str | None = None


@dataclass(frozen=True)
class Flip:
    """A discrete choice, such as the next token, that rounding has changed."""

    place: Place
    # Where the choice is in the call's result, what this run chose, and what came nearest.
    index: tuple[int, ...] | None = None
    chosen: int | None = None
    runner_up: int | None = None
    # How far apart their scores are, and how far the runs' scores typically are.
    gap: float | None = None
    noise: float | None = None
    # Whether the trace's hash shows that the recorded run took the runner-up.
    confirmed: bool = False


@dataclass(frozen=True)
class Layer:
    module: str
    # None if one of the runs is not finite there.
    difference: float | None


@dataclass(frozen=True)
class Outcome:
    trace: str
    rank: int | None
    device: str
    recorded_torch: str
    verdict: str
    # For `rounding`, where the bits first differ.
    parting: Parting | None
    flip: Flip | None
    # Why later calls were not judged.
    stopped: str | None
    # Why this is no pass, however many calls were paired.
    shortfall: str | None
    # The calls that were judged: those with a partner, and those that a later result vouches for.
    calls: int
    paired: int
    bridged: int
    # The same for the recorded run, with both kinds in one count.
    recorded_calls: int
    recorded_calls_reached: int
    steps: int
    # The trace's last step, and how the trace ends.
    recorded_steps: int
    ending: str | None
    # How many calls came before the trace's beginning, and after its end.
    calls_before: int
    calls_beyond: int
    # The calls of passes without gradients, such as a validation, that only one of the runs makes.
    calls_in_one_run: int
    # The difference of each module's last result, in one pass of one step.
    layers: tuple[Layer, ...]
    layers_step: int
    layers_phase: str

    def worst_layer(self) -> str | None:
        """Return the module where the runs part, or else where their difference grows most."""
        if self.verdict == DIFFERS and self.parting:
            return self.parting.place.module
        highest, growth = 0.0, {}
        for layer in self.layers:
            if layer.difference and layer.difference > highest:
                growth[layer.module], highest = layer.difference - highest, layer.difference
        return max(growth, key=growth.__getitem__, default=None)

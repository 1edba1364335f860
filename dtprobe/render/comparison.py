"""The comparison of two runs as text, with its chart of the difference by layer."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Callable, Sequence

from dtprobe.core.text import plural, size
from dtprobe.documents.comparison import Comparison, FlippedChoice, Place, RecordedTrace
from dtprobe.render.terminal import Screen

_MOST_BARS, _LONGEST_BAR, _LONGEST_NAME = 16, 24, 34
# Other code for the same result leaves a few calls over, such as those that make a mask.
_NEARLY_ALL = 0.9
_CAUSES = {
    "weights": "they have other weights",
    "data": "they have other data",
    "random-numbers": "they draw other random numbers",
    "code": "they run other code",
    "batch": "the batch or its padding changes this input's result",
    "update": "their optimisers make other updates",
}
_RIGHT_RUNS = {"this": ", and the recorded run is wrong", "recorded": ", and this run is wrong"}
# The layer of a module is its name up to the first number: `model.layers.3`.
_LAYER = re.compile(r".*?\d+(?=\.|$)|.*")


def headline(comparison: Comparison) -> str:
    if comparison.verdict == "identical":
        whole = comparison.paired == comparison.calls and not _limits(comparison)
        whole &= comparison.recorded_calls_reached == comparison.recorded_calls
        return f"The runs are identical, bit for bit{'' if whole else ', where they were compared'}"
    if comparison.verdict == "rounding":
        whole = comparison.paired + comparison.bridged >= _NEARLY_ALL * comparison.calls
        whole &= not _limits(comparison)
        rest = ". Nothing is broken" if whole else ", as far as they were compared"
        rest = ", which flips a choice" if comparison.flip else rest
        return f"The runs differ only by rounding{rest}"
    if comparison.cause == "result":
        wrong = _RIGHT_RUNS.get(comparison.right_run or "", "")
        return f"The runs differ: the same call gives another result{wrong}"
    cause = _CAUSES.get(comparison.cause or "")
    return f"The runs differ: {cause}" if cause else "The runs differ by more than rounding"


def details(
    comparison: Comparison, advice: str | None, line_of: Callable[[str, int | None], str]
) -> dict[str, str]:
    """`line_of` words a file and a line."""

    def where(place: Place) -> str:
        module = f" in {place.module}" if place.module else ""
        line = f", at {line_of(place.file, place.line)}" if place.file else ""
        return f"`{place.operation}`{module}{line}, in {_pass(place.step, place.phase)}"

    lines: dict[str, object]
    if comparison.verdict == "differs":
        lines = {
            "Operation": f"{comparison.operation}, in {_pass(comparison.step, comparison.phase)}",
            "Rank": comparison.rank is not None and str(comparison.rank),
            "Module": comparison.module,
            "Line": comparison.file and line_of(comparison.file, comparison.line),
            "Inside": comparison.library_file
            and line_of(comparison.library_file, comparison.library_line),
            "Difference": comparison.difference
            and comparison.explained
            and f"{comparison.difference:.2g}, where rounding explains {comparison.explained:.2g}",
            "Why": f"{comparison.reason}.",
            "What to do": advice,
        }
    else:
        worst = max(comparison.layers, key=lambda each: each.difference or 0.0, default=None)
        lines = {
            "Begins": comparison.reason and f"At {where(comparison)}. {comparison.reason}.",
            "Grows to": worst and worst.difference and f"{worst.difference:.2g}, in {worst.module}",
            "Flips": comparison.flip and f"At {where(comparison.flip)}.{_tie(comparison.flip)}",
        }
    return {label: value for label, value in lines.items() if isinstance(value, str) and value}


def _pass(step: int | None, phase: str | None) -> str:
    return f"{'the backward pass of ' if phase == 'backward' else ''}step {step or 1:,}"


def _tie(flip: FlippedChoice) -> str:
    if flip.gap is None:
        return ""
    where = f" at {list(flip.index)}" if flip.index and any(flip.index) else ""
    other = "the recorded run" if flip.confirmed else "its nearest rival is"
    choice = f"This run chose {flip.chosen}{where}, and {other} {flip.runner_up}"
    gap = f"are {flip.gap:.2g} apart" if flip.gap else "are equal"
    return f" {choice}. Their scores {gap}, and rounding moves a score by about {flip.noise:.2g}."


def show_chart(screen: Screen, comparison: Comparison) -> None:
    bars = _bars(comparison)
    sizes = [each for _, each, _ in bars if 0 < each < math.inf]
    if len(bars) < 2 or not sizes:
        return
    # A difference that only doubles must not look like a jump, so the scale spans 100x or more.
    high = math.log10(max(sizes))
    low = min(math.log10(min(sizes)) - 0.3, high - 2)
    when = _pass(comparison.layers_step, comparison.layers_phase)
    screen.line(f"Relative difference by layer in {when}, on a log scale:")
    width = min(max(len(name) for name, _, _ in bars), _LONGEST_NAME)
    for name, difference, is_parting in bars:
        share = min((math.log10(difference) - low) / (high - low), 1) if difference else 0
        label = name if len(name) <= width else f"...{name[3 - width :]}"
        number = "NaN" if difference == math.inf else f"{difference:.1e}" if difference else "0"
        row = f"{label:{width}}  {number:>7}  {'#' * math.ceil(share * _LONGEST_BAR)}"
        row = f"{row} <- here" if is_parting else row.rstrip()
        screen.command(row, "bold red" if is_parting else "", indent=2)
    screen.line()


def _bars(comparison: Comparison) -> list[tuple[str, float, bool]]:
    """A bar is the largest difference in a layer. The module where the runs part has its own."""
    parting = (
        (comparison.module or comparison.operation) if comparison.verdict == "differs" else None
    )
    names = [each.module for each in comparison.layers]
    by_layer = len(names) > _MOST_BARS
    at = names.index(parting) if parting in names else len(names)
    before, here, after = sides = [dict[str, float]() for _ in range(3)]
    for position, each in enumerate(comparison.layers):
        side = sides[(position >= at) + (position > at)]
        layer = _LAYER.match(each.module) if by_layer and position != at else None
        name = layer[0] if layer else each.module
        difference = math.inf if each.difference is None else each.difference
        side[name] = max(difference, side.get(name, 0.0))
    # The layer in which the runs part has modules on both sides of that place.
    split = (before.keys() & after.keys()) | here.keys()
    named = [
        [(name + suffix * (name in split), difference) for name, difference in side.items()]
        for side, suffix in zip(sides, (" (before)", "", " (after)"), strict=True)
    ]
    together = math.ceil(sum(map(len, sides)) / _MOST_BARS) or 1
    return [
        (*_joined(side[first : first + together]), side is named[1])
        for side in named
        for first in range(0, len(side), together)
    ]


def _joined(layers: Sequence[tuple[str, float]]) -> tuple[str, float]:
    first, last = layers[0][0], layers[-1][0]
    shared = first[: first.rfind(".") + 1]
    name = first if first == last else f"{first} to {last.removeprefix(shared)}"
    return name, max(difference for _, difference in layers)


def coverage(comparison: Comparison | None, traces: Sequence[RecordedTrace]) -> list[str]:
    sentences = [
        f"Recorded {plural(each.calls, 'call')} of {plural(each.steps, 'step')} in "
        f"{_short(each.file)} ({size(each.bytes)})."
        for each in traces
    ]
    if traces:
        sentences.append("It is encrypted with the model's weights, and its first tokens if any.")
    if comparison and comparison.paired:
        before = " before that" if comparison.verdict == "differs" else ""
        bridged = f" Later results that agree vouch for {comparison.bridged:,} more."
        set_up = f" That leaves out {plural(comparison.calls_before, 'call')} of set-up."
        sentences.append(
            f"Paired {comparison.paired:,} of {plural(comparison.calls, 'call')}{before} with "
            f"{_short(comparison.trace)}, from torch {comparison.recorded_torch}."
            + (bridged if comparison.bridged else "")
            + (set_up if comparison.calls_before else "")
            + ("" if before else _limits(comparison))
        )
    return sentences


def _limits(comparison: Comparison) -> str:
    if comparison.stopped:
        return f" It stopped in step {comparison.steps:,}: {comparison.stopped}."
    if comparison.calls_beyond:
        later = plural(comparison.calls_beyond, "later call")
        return f" The trace ends in step {comparison.recorded_steps:,}, which leaves out {later}."
    if comparison.recorded_steps > comparison.steps:
        return f" This run ended in step {comparison.steps:,} of {comparison.recorded_steps:,}."
    if (reached := comparison.recorded_calls_reached) < _NEARLY_ALL * comparison.recorded_calls:
        return f" That covers {reached:,} of the recorded run's {comparison.recorded_calls:,}."
    if comparison.calls_in_one_run:
        calls = plural(comparison.calls_in_one_run, "call")
        return f" Only one of the runs makes {calls} without gradients, as in a validation."
    return ""


def _short(path: str) -> str:
    return path.removeprefix(os.getcwd() + os.sep)

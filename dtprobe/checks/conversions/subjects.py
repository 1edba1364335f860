"""What a check is run against: a device's own kernels, or a library's casts."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from dtprobe.catalog.behaviours import Known
from dtprobe.core.operations import Conversion
from dtprobe.documents.report import Route
from dtprobe.reference.rounding import Codes


class Swept(NamedTuple):
    """For each interval: the AND of its outputs, their OR, and how many inputs were done."""

    every: Codes
    some: Codes
    done: Codes
    # In kernels, where that can be told apart.
    seconds: float | None


# Converts every input from `first` to `last`.
Sweeper = Callable[[Codes, Codes], Swept]


class Outputs(NamedTuple):
    """What one way of running gave."""

    form: str
    actual: Codes
    # Which of the inputs they belong to; None for one output to each.
    places: Codes | None = None


class Subject(NamedTuple):
    """One conversion, ready to run."""

    conversion: Conversion
    route: Route
    instruction: str | None
    known: tuple[Known, ...]
    # The ways in which it converts an array.
    forms: tuple[str, ...]
    # By the first of them, which is the fastest.
    convert: Callable[[Codes], Codes]
    # Sorted inputs, by all of them. After the first, outputs that equal its own may be left out.
    in_every_form: Callable[[Codes], Iterable[Outputs]]
    # By the name of each way of sweeping. Empty where all 2^32 inputs are not to be done.
    sweeps: Mapping[str, Sweeper]

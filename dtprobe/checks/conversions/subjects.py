"""What a check is run against: a device's own kernels, or a library's casts."""

from __future__ import annotations

from collections.abc import Callable, Mapping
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


class Subject(NamedTuple):
    """One conversion, ready to run."""

    conversion: Conversion
    route: Route
    instruction: str | None
    known: tuple[Known, ...]
    # Ways to convert an array of inputs. The first is the fastest.
    forms: Mapping[str, Callable[[Codes], Codes]]
    # Converts every input from `first` to `last`.
    sweep: Callable[[Codes, Codes], Swept]

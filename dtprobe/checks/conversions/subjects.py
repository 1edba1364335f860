"""What a check is run against: a device's own kernels, or a library's casts."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple, Protocol

from dtprobe.catalog.behaviours import Known
from dtprobe.core.operations import Conversion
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
    route: str
    instruction: str | None
    known: tuple[Known, ...]
    # Ways to convert an array of inputs. The first is the fastest.
    forms: Mapping[str, Callable[[Codes], Codes]]
    # Converts every input from `first` to `last`.
    sweep: Callable[[Codes, Codes], Swept]


class Backend(Protocol):
    versions: dict[str, str | None]

    def has(self, check: Conversion) -> bool:
        """Whether there is an instruction or a cast for it."""

    def prepare(self, check: Conversion, *, sweep: bool) -> Subject | str:
        """The subject, or why the check does not apply."""

    def close(self) -> None: ...

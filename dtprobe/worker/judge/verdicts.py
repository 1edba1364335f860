"""What the judge says about a call."""

from __future__ import annotations

import enum
from dataclasses import dataclass
from typing import Any


class Verdict(str, enum.Enum):
    """From the best to the worst. A call with several outputs gets the worst of their verdicts."""

    SOUND = "sound"
    # The type flushes most of the values that are not zero in float64.
    UNDERFLOW = "underflow"
    # The float64 result is finite, and the type cannot hold it or a step on the way to it.
    OVERFLOW = "overflow"
    # The inputs are finite, and float64 gives the NaN or infinity too.
    INVALID = "invalid"
    # It is outside the tolerance, in a way that the library's makers document.
    DEVIATES = "deviates"
    WRONG = "wrong"

    @property
    def severity(self) -> int:
        return list(Verdict).index(self)


class NoReferenceError(Exception):
    """The call has no float64 form on the CPU, so it cannot be judged."""


@dataclass(frozen=True)
class Behaviour:
    """A departure from the tolerance that the library's makers document or call intended."""

    name: str
    description: str
    source: str
    # The setting or the change to the program that turns it off.
    remedy: str


@dataclass(frozen=True)
class Mismatch:
    """The element that shows a verdict best, and how many elements share that verdict."""

    # The position among the call's tensor outputs.
    output: int
    index: tuple[int, ...]
    # Floats, unless the result holds integers, booleans or complex numbers.
    expected: Any
    actual: Any
    # The largest difference that would have been sound.
    allowed: float
    count: int
    total: int


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    # The largest error among the finite results, in epsilons of the type. It is measured against
    # the element itself for an elementwise operation, and else against the largest in its row.
    # Where terms cancel, the unit is what rounding the inputs would change, if that is more.
    error: float = 0.0
    # None when the verdict is `sound`, or when the result has the wrong shape.
    mismatch: Mismatch | None = None
    behaviour: Behaviour | None = None
    # Set instead of `mismatch` when the elements could not be compared.
    malformed: str | None = None
    # The `mismatch` of each other output that is wrong.
    other_mismatches: tuple[Mismatch | None, ...] = ()

    def describe(self) -> str:
        """Return a clause such as "3 of 64 values are wrong: [0, 5] is 0, and should be 1"."""
        mismatch = self.mismatch
        if mismatch is None:
            return self.malformed or "it agrees with float64"
        place = f"element {list(mismatch.index)}" if mismatch.index else "the result"
        if self.verdict in (Verdict.WRONG, Verdict.DEVIATES):
            values = (
                f"{place} is {_shown(mismatch.actual)} and should be {_shown(mismatch.expected)}"
            )
            if mismatch.total == 1:
                return values
            verb = "is" if mismatch.count == 1 else "are"
            return f"{mismatch.count:,} of {mismatch.total:,} values {verb} off; {values}"
        return f"{place} is {mismatch.actual:.7g}, where float64 gives {mismatch.expected:.7g}"


def _shown(value: Any) -> str:
    return str(value) if isinstance(value, int) else f"{value:.7g}"

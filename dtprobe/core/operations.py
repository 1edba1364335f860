"""What a device is asked to compute: a conversion with its rounding, or a multiply-add."""

from dataclasses import dataclass
from enum import Enum
from typing import Literal

from dtprobe.core.formats import Float, Format, Specials

Overflow = Literal["infinity", "nan", "saturate"]


class Rounding(str, Enum):
    NEAREST_EVEN = "nearest-even"
    NEAREST_AWAY = "nearest-away"
    TOWARD_ZERO = "toward-zero"


@dataclass(frozen=True)
class Conversion:
    source: Format
    target: Float
    rounding: Rounding = Rounding.NEAREST_EVEN
    saturating: bool = False

    @property
    def name(self) -> str:
        return f"{self.source.name}-to-{self.target.name}"

    @property
    def overflow(self) -> Overflow:
        """What a value too large, or an infinity, becomes."""
        if self.saturating or self.target.specials is Specials.NONE:
            return "saturate"
        return "infinity" if self.target.specials is Specials.IEEE else "nan"

    @property
    def overflow_code(self) -> int:
        """The code that overflow gives. Infinity, or else NaN, follows the largest finite code."""
        return self.target.max_code + (self.overflow != "saturate")

    @property
    def few_inputs(self) -> bool:
        """Whether every input can simply be listed."""
        return self.source.bits < 32


@dataclass(frozen=True)
class MultiplyAdd:
    """d = c + the sum of `terms` products a * b, with c and d in the format `sum`."""

    a: Format
    b: Format
    sum: Format
    terms: int

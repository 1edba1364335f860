"""The conversions that `verify` checks. Rounding and overflow belong to the operation."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum

from dtprobe.core import formats
from dtprobe.core.formats import BF16, F16, F32, F64, I32, I64, U32, U64, Float, Format, Specials
from dtprobe.core.problems import InputError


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
    def overflow(self) -> str:
        """What a value too large, or an infinity, becomes."""
        if self.saturating or self.target.specials is Specials.NONE:
            return "saturate"
        return "infinity" if self.target.specials is Specials.IEEE else "nan"

    @property
    def overflow_code(self) -> int:
        """Infinity, or NaN where there is none, is the code after the largest finite one."""
        return self.target.max_code + (self.overflow != "saturate")

    @property
    def few_inputs(self) -> bool:
        """Whether every input can simply be listed."""
        return self.source.bits < 32


_BF16_CHECKS = (
    Conversion(F32, BF16),
    Conversion(BF16, F32),
    Conversion(F16, BF16),
    Conversion(BF16, F16),
    *(Conversion(source, BF16) for source in (F64, U32, I32, U64, I64)),
)
# The checks that `-f FORMAT` stands for.
BY_FORMAT: dict[str, tuple[Conversion, ...]] = {
    "bf16": _BF16_CHECKS,
    **{
        f.name: (Conversion(F32, f), Conversion(f, F32))
        for f in formats.FLOATS
        if f not in (F64, F32, BF16)
    },
}
CHECKS = {check.name: check for checks in BY_FORMAT.values() for check in checks}


def parse_check(spelling: str) -> Conversion:
    names = [getattr(formats.find(part), "name", "") for part in spelling.lower().split("-to-")]
    check = CHECKS.get("-to-".join(names))
    if check is None:
        raise InputError(f"{spelling!r} is not a check", f"Use one of: {', '.join(CHECKS)}.")
    return check


def choose(format_names: list[str], check_names: list[str]) -> tuple[Conversion, ...]:
    """The checks that `-f` and `--check` ask for, in their fixed order."""
    chosen = set(map(parse_check, check_names))
    for name in format_names:
        if name.lower() == "all":
            chosen.update(CHECKS.values())
        else:
            chosen.update(BY_FORMAT[formats.parse(name, (*BY_FORMAT, "all")).name])
    return tuple(check for check in CHECKS.values() if check in chosen)

"""The conversions that `verify` checks, by the names that options and reports give them."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from dtprobe.core import formats
from dtprobe.core.formats import BF16, F16, F32, F64, I32, I64, U32, U64
from dtprobe.core.operations import Conversion
from dtprobe.core.problems import InputError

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


def expected(asked: tuple[Conversion, ...] | None) -> list[str]:
    """The checks that any device would run."""
    return [check.name for check in (_BF16_CHECKS if asked is None else asked)]


def planned(
    asked: tuple[Conversion, ...] | None, has: Callable[[Conversion], object]
) -> Sequence[Conversion]:
    """By default bf16's checks, and every other that the device or library has."""
    default = (check for check in CHECKS.values() if check in _BF16_CHECKS or has(check))
    return list(default) if asked is None else asked

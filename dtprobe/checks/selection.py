"""Which checks `-f` and `--check` ask for."""

from __future__ import annotations

from dtprobe.checks.arithmetic import names as arithmetic
from dtprobe.checks.conversions import names as conversions
from dtprobe.checks.options import Options
from dtprobe.core import formats
from dtprobe.core.formats import Float
from dtprobe.core.problems import InputError

FORMATS = (*formats.NAMES, "all")
CHECKS = (*conversions.CHECKS, *arithmetic.CHECKS)
_CAST_FORMATS = (*(of.name for of in formats.FLOATS), "all")


def choose(
    format_words: list[str], check_words: list[str], via: str
) -> tuple[Options, frozenset[str]]:
    """The options that say so, and the names of the checks that may not be skipped."""
    if not (format_words or check_words):
        return Options(via=via), frozenset()
    sums = frozenset(filter(None, map(arithmetic.find, check_words)))
    cast_words = [word for word in check_words if not arithmetic.find(word)]
    if odd := next((word for word in cast_words if "-to-" not in word.lower()), None):
        hint = "Checks are named like f32-to-bf16, fma-f32, dot-int8 and matrix-bf16."
        raise InputError(f"{odd!r} is not a check", hint)
    if via != "native" and sums:
        hint = f"`dtprobe matmul --via {via}` checks a library's products."
        raise InputError(f"{min(sums)} runs the device's own instructions, not {via}'s", hint)
    allowed = FORMATS if via == "native" else _CAST_FORMATS
    named = [formats.parse(word, allowed) for word in format_words if word.lower() != "all"]
    everything = len(named) < len(format_words)
    casts = set(map(conversions.parse_check, cast_words))
    options = Options(
        conversions=tuple(
            each
            for each in conversions.CHECKS.values()
            if everything or each in casts or each.source in named or each.target in named
        ),
        # int8 has no conversions, so a device with no int8 arithmetic needs a check to say so.
        arithmetic=sums | {"dot-int8"} if formats.INT8 in named else sums,
        arithmetic_formats=frozenset(formats.NAMES if everything else (of.name for of in named)),
        via=via,
    )
    # A format's two checks with f32 must run. A library may lack the other half of any other pair.
    for_formats = (
        each for of in named if isinstance(of, Float) for each in conversions.with_f32(of)
    )
    return options, sums | {each.name for each in (*casts, *for_formats)}

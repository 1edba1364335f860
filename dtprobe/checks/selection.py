"""Which checks `-f` and `--check` ask for."""

from __future__ import annotations

from dtprobe.checks.arithmetic import names as arithmetic
from dtprobe.checks.conversions import names as conversions
from dtprobe.checks.options import Options
from dtprobe.core import formats
from dtprobe.core.problems import InputError

FORMATS = (*formats.NAMES, "all")
CHECKS = (*conversions.CHECKS, *arithmetic.CHECKS)


def choose(
    format_words: list[str], check_words: list[str], via: str
) -> tuple[Options, frozenset[str]]:
    """The options that say so, and the names of the checks that may not be skipped."""
    if not (format_words or check_words):
        return Options(via=via), frozenset()
    sums = frozenset(filter(None, map(arithmetic.find, check_words)))
    casts = [word for word in check_words if not arithmetic.find(word)]
    if odd := next((word for word in casts if "-to-" not in word.lower()), None):
        hint = "Checks are named like f32-to-bf16, fma-f32, dot-int8 and matrix-bf16."
        raise InputError(f"{odd!r} is not a check", hint)
    if via != "native" and sums:
        hint = f"`dtprobe matmul --via {via}` checks a library's products."
        raise InputError(f"{min(sums)} runs the device's own instructions, not {via}'s", hint)
    allowed = FORMATS if via == "native" else (*conversions.BY_FORMAT, "all")
    named = [
        w.lower() if w.lower() == "all" else formats.parse(w, allowed).name for w in format_words
    ]
    convertible = [name for name in named if name in (*conversions.BY_FORMAT, "all")]
    # So that a device with no int8 arithmetic says so, since int8 has no conversions either.
    plain = {"dot-int8"} if "int8" in named else set()
    options = Options(
        conversions=conversions.choose(convertible, casts),
        arithmetic=sums | plain,
        arithmetic_formats=frozenset(formats.NAMES if "all" in named else named),
        via=via,
    )
    return options, sums | conversions.required(convertible, casts)

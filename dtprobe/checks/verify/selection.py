"""Work out which of `verify`'s checks `-f`, `--check` and `--memory` ask for."""

from __future__ import annotations

from typing import NamedTuple

from dtprobe.checks.arithmetic import names as arithmetic
from dtprobe.checks.conversions import names as conversions
from dtprobe.checks.memory import names as memory
from dtprobe.checks.verify.options import Options
from dtprobe.core import formats
from dtprobe.core.formats import Float
from dtprobe.core.problems import InputError

FORMATS = (*formats.NAMES, "all")
CHECKS = (*conversions.CHECKS, *arithmetic.CHECKS, *memory.CHECKS)
# A library is checked only for its casts, and it has none for int8.
_LIBRARY_FORMATS = (*(of.name for of in formats.FLOATS), "all")


class Selection(NamedTuple):
    # Options that say which conversions and which arithmetic to check.
    options: Options
    # The checks of memory and of copies, for each device to which they apply.
    memory_checks: frozenset[str]
    # The checks that the user named, which therefore may not be skipped.
    required: frozenset[str]

    @property
    def can_burn_in(self) -> bool:
        """Whether it has a check that `--duration` would repeat."""
        has_arithmetic = self.options.arithmetic or self.options.arithmetic_formats
        repeatable = has_arithmetic or memory.MEMORY in self.memory_checks
        return self.options.via == "native" and bool(repeatable)

    @property
    def is_only_for_gpus(self) -> bool:
        return self.options.conversions == () and not self.can_burn_in


def choose(
    format_words: list[str], check_words: list[str], via: str, *, with_memory: bool = False
) -> Selection:
    """`with_memory` says that `--memory` was given, which adds its check to any others."""
    selection = _by_words(format_words, check_words, via)
    if not with_memory:
        return selection
    if via != "native":
        raise InputError(f"--memory runs dtprobe's own kernels, not {via}'s", "Leave out --via.")
    added = {memory.MEMORY}
    return Selection(selection.options, selection.memory_checks | added, selection.required | added)


def _by_words(format_words: list[str], check_words: list[str], via: str) -> Selection:
    by_default = memory.ON_GPUS if via == "native" else frozenset[str]()
    if not (format_words or check_words):
        return Selection(Options(via=via), by_default, frozenset())
    named_memory = frozenset(word.lower() for word in check_words) & {*memory.CHECKS}
    named_arithmetic = frozenset(filter(None, map(arithmetic.find, check_words)))
    rest = [w for w in check_words if w.lower() not in named_memory and not arithmetic.find(w)]
    if unknown := next((word for word in rest if "-to-" not in word.lower()), None):
        hint = "Checks are named like f32-to-bf16, fma-f32, matrix-bf16 and copy-peer."
        raise InputError(f"{unknown!r} is not a check", hint)
    if via != "native" and named_arithmetic:
        cause = f"{min(named_arithmetic)} runs the device's own instructions, not {via}'s"
        raise InputError(cause, f"`dtprobe matmul --via {via}` checks a library's matmuls.")
    if via != "native" and named_memory:
        cause = f"{min(named_memory)} runs dtprobe's own kernels, not {via}'s"
        raise InputError(cause, "Leave out --via.")

    allowed = FORMATS if via == "native" else _LIBRARY_FORMATS
    named_formats = [formats.parse(word, allowed) for word in format_words if word.lower() != "all"]
    everything = len(named_formats) < len(format_words)
    named_conversions = set(map(conversions.parse_check, rest))
    # int8 has no conversions, so a device with no int8 arithmetic needs a check that says so.
    for_int8 = {"dot-int8"} if formats.INT8 in named_formats else set()
    options = Options(
        conversions=tuple(
            each
            for each in conversions.CHECKS.values()
            if everything
            or each in named_conversions
            or {each.source, each.target} & {*named_formats}
        ),
        arithmetic=named_arithmetic | for_int8,
        arithmetic_formats=frozenset(
            formats.NAMES if everything else (of.name for of in named_formats)
        ),
        via=via,
    )
    # A format's conversions to and from f32 must run. In its other conversions, a library may
    # lack the other format.
    with_f32 = (
        c for of in named_formats if isinstance(of, Float) for c in conversions.with_f32(of)
    )
    required = named_memory | named_arithmetic | {c.name for c in (*named_conversions, *with_f32)}
    return Selection(options, named_memory | by_default if everything else named_memory, required)

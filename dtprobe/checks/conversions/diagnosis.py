"""Name the way in which a conversion is wrong, by simulating each way and comparing outputs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from dtprobe.core.formats import BF16, F16, F32, Float
from dtprobe.core.operations import Conversion, Rounding
from dtprobe.reference import rounding
from dtprobe.reference.rounding import Codes, Mask


class Quirk(Enum):
    """One mistake that a conversion can make."""

    FLUSH_INPUTS = auto()
    FLUSH_BEFORE_ROUNDING = auto()
    FLUSH_AFTER_ROUNDING = auto()
    THROUGH_F32 = auto()
    TOWARD_ZERO = auto()
    CHOP_BUT_OVERFLOW = auto()
    TIES_AWAY = auto()
    THROUGH_F16 = auto()
    THROUGH_BF16 = auto()
    SATURATE = auto()
    SATURATE_FINITE = auto()
    OVERFLOW_BEFORE_ROUNDING = auto()
    OVERFLOW_TO_ZERO = auto()
    NAN_GIVES_ANYTHING = auto()
    COPY_BITS = auto()


# A conversion that is correct except for these quirks.
Quirks = tuple[Quirk, ...]

_THROUGH = {Quirk.THROUGH_F32: F32, Quirk.THROUGH_F16: F16, Quirk.THROUGH_BF16: BF16}
# The quirks that go by each behaviour's name. A report lists the names in this order.
VARIANTS: dict[str, Quirks] = {
    "flushes-subnormals": (
        Quirk.FLUSH_INPUTS,
        Quirk.FLUSH_BEFORE_ROUNDING,
        Quirk.FLUSH_AFTER_ROUNDING,
    ),
    "rounds-twice": tuple(_THROUGH),
    "truncates": (Quirk.TOWARD_ZERO, Quirk.CHOP_BUT_OVERFLOW),
    "ties-away": (Quirk.TIES_AWAY,),
    "saturates": (Quirk.SATURATE, Quirk.SATURATE_FINITE),
    "overflows-early": (Quirk.OVERFLOW_BEFORE_ROUNDING,),
    "overflows-to-zero": (Quirk.OVERFLOW_TO_ZERO,),
    "loses-nan": (Quirk.NAN_GIVES_ANYTHING,),
    "relabels-bits": (Quirk.COPY_BITS,),
}
_NAMES = {quirk: name for name, quirks in VARIANTS.items() for quirk in quirks}
# Half of all errors of one ulp would match one of these by chance.
_ROUNDINGS = {"rounds-twice", "truncates", "ties-away"}
# These change only the smallest and the largest results.
_ONLY_AT_THE_EXTREMES = {"flushes-subnormals", "saturates", "overflows-early", "overflows-to-zero"}
_SAMPLE = 512
_CHUNK = 1 << 13


class Runs(NamedTuple):
    """Every input from `first` to `last` gave `actual`."""

    first: Codes
    last: Codes
    actual: Codes

    def take(self, which: Mask | Codes | slice) -> Runs:
        return Runs(self.first[which], self.last[which], self.actual[which])


def names(quirks: Iterable[Quirk]) -> list[str]:
    present = {_NAMES[quirk] for quirk in quirks}
    return [name for name in VARIANTS if name in present]


def excused(behaviours: Iterable[str]) -> Quirks:
    """Return the quirks that these known behaviours allow. Rounding through 16 bits never is."""
    quirks = {quirk for name in behaviours for quirk in VARIANTS[name]}
    return _ordered(quirks - {Quirk.THROUGH_F16, Quirk.THROUGH_BF16})


def combinations(among: Quirks) -> list[Quirks]:
    """Return every possible combination of one or more of these quirks."""
    possible: list[Quirks] = [()]
    for quirks in possible:
        possible += [each for each in _extended(quirks, among) if each not in possible]
    return possible[1:]


def _ordered(quirks: Iterable[Quirk]) -> Quirks:
    return tuple(sorted(quirks, key=lambda quirk: quirk.value))


def _extended(quirks: Quirks, among: Quirks) -> Iterator[Quirks]:
    """Yield each way to add one more behaviour that is compatible with these."""
    for quirk in among:
        together = set(names((*quirks, quirk)))
        clash = {"truncates", "ties-away"} <= together or (quirks and "relabels-bits" in together)
        if len(together) > len(quirks) and not clash:
            yield _ordered((*quirks, quirk))


def explain(conversion: Conversion, wrong: Runs, among: Quirks = tuple(Quirk)) -> Quirks | None:
    """Return the fewest quirks that together explain every difference, or None."""
    # A sample rules out nearly every combination cheaply.
    parts = [wrong.take(slice(None, None, len(wrong.first) // _SAMPLE + 1))]
    if len(parts[0].first) < len(wrong.first):
        parts += [wrong.take(slice(at, at + _CHUNK)) for at in range(0, len(wrong.first), _CHUNK)]

    def unexplained_by(quirks: Quirks) -> Iterator[Runs]:
        unexplained = (part.take(~fits(conversion, quirks, part)) for part in parts)
        return (part for part in unexplained if len(part.first))

    def by_chance(quirks: Quirks) -> bool:
        """Whether a rounding quirk is needed for just one input, and so may be a coincidence."""
        rest = tuple(quirk for quirk in quirks if _NAMES[quirk] not in _ROUNDINGS)
        inputs: set[int] = set()
        for part in unexplained_by(rest) if rest != quirks else ():
            inputs |= {int(part.first.min()), int(part.last.max())}
            if len(inputs) > 1:
                return False
        return bool(inputs)

    # The search is breadth-first. A combination grows by each quirk that explains more.
    queue: list[Quirks] = [()]
    for quirks in queue:
        unexplained = next(unexplained_by(quirks), None)
        if unexplained is None and not by_chance(quirks):
            return quirks
        if unexplained is not None:
            unexplained = unexplained.take(slice(None, None, len(unexplained.first) // _SAMPLE + 1))
            wider = (each for each in _extended(quirks, among) if each not in queue)
            queue += [each for each in wider if fits(conversion, each, unexplained).any()]
    return None


def may_change(conversion: Conversion, quirks: Quirks, expected: Codes) -> Mask | slice:
    """Select the correct outputs that these quirks could change."""
    source, target = conversion.source, conversion.target
    narrows = isinstance(source, Float) and source.bias >= target.bias
    if not (narrows and _ONLY_AT_THE_EXTREMES.issuperset(names(quirks))):
        return slice(None)
    magnitude = expected & (target.sign_bit - 1)
    extreme: Mask = (magnitude <= 2**target.fraction_bits) | (magnitude >= target.max_code)
    return extreme


def fits(conversion: Conversion, quirks: Quirks, runs: Runs) -> Mask:
    """Return which runs the quirks explain. They are monotonic, so a run's two ends decide that."""
    fit = _fits_at(conversion, quirks, runs.first, runs.actual)
    long = np.flatnonzero(runs.first != runs.last)
    if len(long):
        fit[long] &= _fits_at(conversion, quirks, runs.last[long], runs.actual[long])
    return fit


def _fits_at(conversion: Conversion, quirks: Quirks, inputs: Codes, actual: Codes) -> Mask:
    if Quirk.COPY_BITS in quirks:
        return np.equal(inputs, actual)
    fit = rounding.matches(conversion, inputs, _outputs(conversion, quirks, inputs), actual)
    if Quirk.NAN_GIVES_ANYTHING in quirks:
        fit |= rounding.is_nan(conversion.source, inputs)
    return fit


def _outputs(conversion: Conversion, quirks: Quirks, inputs: Codes) -> Codes:
    for between in (_THROUGH[quirk] for quirk in quirks if quirk in _THROUGH):
        inputs = rounding.convert(Conversion(conversion.source, between), inputs)
        conversion = replace(conversion, source=between)
    source, target = conversion.source, conversion.target
    changed = conversion
    if Quirk.TIES_AWAY in quirks:
        changed = replace(changed, rounding=Rounding.NEAREST_AWAY)
    if Quirk.TOWARD_ZERO in quirks or Quirk.CHOP_BUT_OVERFLOW in quirks:
        changed = replace(changed, rounding=Rounding.TOWARD_ZERO)
    if Quirk.SATURATE in quirks or Quirk.SATURATE_FINITE in quirks:
        changed = replace(changed, saturating=True)
    outputs = rounding.convert(changed, inputs)
    negative, magnitude = rounding.split_sign(source, inputs)

    def unbounded(how: Rounding) -> Codes:
        return rounding.encode(target, rounding.decode(source, magnitude), how)

    def set_where(where: Mask, code: int) -> None:
        at = np.flatnonzero(where)
        at = at[~rounding.is_nan(source, inputs[at])]
        codes = np.full(len(at), code, outputs.dtype)
        outputs[at] = rounding.with_sign(target, codes, negative[at])

    if Quirk.CHOP_BUT_OVERFLOW in quirks:
        set_where(unbounded(Rounding.TOWARD_ZERO) > target.max_code, changed.overflow_code)
    if Quirk.SATURATE_FINITE in quirks:
        set_where(rounding.is_infinite(source, inputs), conversion.overflow_code)
    if Quirk.OVERFLOW_BEFORE_ROUNDING in quirks and isinstance(source, Float):
        largest = rounding.decode(target, np.array([target.max_code]))
        limit = rounding.encode(source, largest, Rounding.TOWARD_ZERO)
        set_where(magnitude > limit, changed.overflow_code)
    if Quirk.OVERFLOW_TO_ZERO in quirks:
        too_large = unbounded(changed.rounding) > target.max_code
        set_where(too_large | rounding.is_infinite(source, inputs), 0)
    if Quirk.FLUSH_INPUTS in quirks and isinstance(source, Float):
        set_where(magnitude < 2**source.fraction_bits, 0)
    if Quirk.FLUSH_BEFORE_ROUNDING in quirks:
        set_where(unbounded(Rounding.TOWARD_ZERO) < 2**target.fraction_bits, 0)
    if Quirk.FLUSH_AFTER_ROUNDING in quirks:
        small = (outputs & (target.sign_bit - 1)) < 2**target.fraction_bits
        set_where(small & ~rounding.is_nan(target, outputs), 0)
    return outputs

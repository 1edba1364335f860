"""Name the way in which a conversion is wrong, by modelling each way and comparing."""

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
    """One step that a conversion can get wrong."""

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


# A model of a conversion: the right one, but for these.
Quirks = tuple[Quirk, ...]

_THROUGH = {Quirk.THROUGH_F32: F32, Quirk.THROUGH_F16: F16, Quirk.THROUGH_BF16: BF16}
# Each behaviour, in the order of its name in a report, with the ways in which it occurs.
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
# Half of all errors by one last place would fit one of these by chance.
_ROUNDINGS = {"rounds-twice", "truncates", "ties-away"}
# These change only the smallest and the largest results.
_AT_THE_ENDS = {"flushes-subnormals", "saturates", "overflows-early", "overflows-to-zero"}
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
    found = {_NAMES[quirk] for quirk in quirks}
    return [name for name in VARIANTS if name in found]


def excused(behaviours: Iterable[str]) -> Quirks:
    """What these known behaviours allow. To round through a 16-bit format is never known."""
    quirks = {quirk for name in behaviours for quirk in VARIANTS[name]}
    return _ordered(quirks - {Quirk.THROUGH_F16, Quirk.THROUGH_BF16})


def models(among: Quirks) -> list[Quirks]:
    """Every way to combine some of a few quirks."""
    found: list[Quirks] = [()]
    for model in found:
        found += [each for each in _extended(model, among) if each not in found]
    return found[1:]


def _ordered(quirks: Iterable[Quirk]) -> Quirks:
    return tuple(sorted(quirks, key=lambda quirk: quirk.value))


def _extended(model: Quirks, among: Quirks) -> Iterator[Quirks]:
    """With one more behaviour, of those that can go together."""
    for quirk in among:
        together = set(names((*model, quirk)))
        clash = {"truncates", "ties-away"} <= together or (model and "relabels-bits" in together)
        if len(together) > len(model) and not clash:
            yield _ordered((*model, quirk))


def explain(conversion: Conversion, wrong: Runs, among: Quirks = tuple(Quirk)) -> Quirks | None:
    """The fewest quirks that together explain every difference."""
    # A sample rules out nearly every model cheaply.
    parts = [wrong.take(slice(None, None, len(wrong.first) // _SAMPLE + 1))]
    if len(parts[0].first) < len(wrong.first):
        parts += [wrong.take(slice(at, at + _CHUNK)) for at in range(0, len(wrong.first), _CHUNK)]

    def misfits(model: Quirks) -> Iterator[Runs]:
        odd = (part.take(~fits(conversion, model, part)) for part in parts)
        return (part for part in odd if len(part.first))

    def by_chance(model: Quirks) -> bool:
        """Whether a way of rounding is there for the sake of one input."""
        rest = tuple(quirk for quirk in model if _NAMES[quirk] not in _ROUNDINGS)
        inputs: set[int] = set()
        for part in misfits(rest) if rest != model else ():
            inputs |= {int(part.first.min()), int(part.last.max())}
            if len(inputs) > 1:
                return False
        return bool(inputs)

    # Shortest first: a model grows by each quirk that explains some of what it leaves.
    queue: list[Quirks] = [()]
    for model in queue:
        odd = next(misfits(model), None)
        if odd is None and not by_chance(model):
            return model
        if odd is not None:
            odd = odd.take(slice(None, None, len(odd.first) // _SAMPLE + 1))
            wider = (each for each in _extended(model, among) if each not in queue)
            queue += [each for each in wider if fits(conversion, each, odd).any()]
    return None


def may_change(conversion: Conversion, model: Quirks, expected: Codes) -> Mask | slice:
    """Which of these right outputs the model could give otherwise."""
    source, target = conversion.source, conversion.target
    narrows = isinstance(source, Float) and source.bias >= target.bias
    if not (narrows and _AT_THE_ENDS.issuperset(names(model))):
        return slice(None)
    magnitude = expected & (target.sign_bit - 1)
    extreme: Mask = (magnitude <= 2**target.fraction_bits) | (magnitude >= target.max_code)
    return extreme


def fits(conversion: Conversion, model: Quirks, runs: Runs) -> Mask:
    """Each model is monotonic, so what it gives at both ends of a run it gives in between."""
    fit = _fits_at(conversion, model, runs.first, runs.actual)
    long = np.flatnonzero(runs.first != runs.last)
    if len(long):
        fit[long] &= _fits_at(conversion, model, runs.last[long], runs.actual[long])
    return fit


def _fits_at(conversion: Conversion, model: Quirks, inputs: Codes, actual: Codes) -> Mask:
    if Quirk.COPY_BITS in model:
        return np.equal(inputs, actual)
    fit = rounding.matches(conversion, inputs, _outputs(conversion, model, inputs), actual)
    if Quirk.NAN_GIVES_ANYTHING in model:
        fit |= rounding.is_nan(conversion.source, inputs)
    return fit


def _outputs(conversion: Conversion, model: Quirks, inputs: Codes) -> Codes:
    for between in (_THROUGH[quirk] for quirk in model if quirk in _THROUGH):
        inputs = rounding.convert(Conversion(conversion.source, between), inputs)
        conversion = replace(conversion, source=between)
    source, target = conversion.source, conversion.target
    changed = conversion
    if Quirk.TIES_AWAY in model:
        changed = replace(changed, rounding=Rounding.NEAREST_AWAY)
    if Quirk.TOWARD_ZERO in model or Quirk.CHOP_BUT_OVERFLOW in model:
        changed = replace(changed, rounding=Rounding.TOWARD_ZERO)
    if Quirk.SATURATE in model or Quirk.SATURATE_FINITE in model:
        changed = replace(changed, saturating=True)
    outputs = rounding.convert(changed, inputs)
    negative, magnitude = rounding.split_sign(source, inputs)

    def unbounded(how: Rounding) -> Codes:
        return rounding.encode(target, rounding.decode(source, magnitude), how)

    def give(where: Mask, code: int) -> None:
        at = np.flatnonzero(where)
        at = at[~rounding.is_nan(source, inputs[at])]
        codes = np.full(len(at), code, outputs.dtype)
        outputs[at] = rounding.with_sign(target, codes, negative[at])

    if Quirk.CHOP_BUT_OVERFLOW in model:
        give(unbounded(Rounding.TOWARD_ZERO) > target.max_code, changed.overflow_code)
    if Quirk.SATURATE_FINITE in model:
        give(rounding.is_infinite(source, inputs), conversion.overflow_code)
    if Quirk.OVERFLOW_BEFORE_ROUNDING in model and isinstance(source, Float):
        largest = rounding.decode(target, np.array([target.max_code]))
        limit = rounding.encode(source, largest, Rounding.TOWARD_ZERO)
        give(magnitude > limit, changed.overflow_code)
    if Quirk.OVERFLOW_TO_ZERO in model:
        too_large = unbounded(changed.rounding) > target.max_code
        give(too_large | rounding.is_infinite(source, inputs), 0)
    if Quirk.FLUSH_INPUTS in model and isinstance(source, Float):
        give(magnitude < 2**source.fraction_bits, 0)
    if Quirk.FLUSH_BEFORE_ROUNDING in model:
        give(unbounded(Rounding.TOWARD_ZERO) < 2**target.fraction_bits, 0)
    if Quirk.FLUSH_AFTER_ROUNDING in model:
        small = (outputs & (target.sign_bit - 1)) < 2**target.fraction_bits
        give(small & ~rounding.is_nan(target, outputs), 0)
    return outputs

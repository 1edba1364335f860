"""Name the way in which a conversion is wrong, by modelling each way and comparing."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from enum import Enum, auto
from itertools import combinations, product
from typing import NamedTuple

import numpy as np

from dtprobe.core.formats import F32, Float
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
    SATURATE = auto()
    SATURATE_FINITE = auto()
    NAN_GIVES_ANYTHING = auto()
    COPY_BITS = auto()


# Each behaviour, in the order of its name in a report, with the ways in which it occurs.
VARIANTS: dict[str, tuple[Quirk, ...]] = {
    "flushes-subnormals": (
        Quirk.FLUSH_INPUTS,
        Quirk.FLUSH_BEFORE_ROUNDING,
        Quirk.FLUSH_AFTER_ROUNDING,
    ),
    "rounds-twice": (Quirk.THROUGH_F32,),
    "truncates": (Quirk.TOWARD_ZERO, Quirk.CHOP_BUT_OVERFLOW),
    "ties-away": (Quirk.TIES_AWAY,),
    "saturates": (Quirk.SATURATE, Quirk.SATURATE_FINITE),
    "loses-nan": (Quirk.NAN_GIVES_ANYTHING,),
    "relabels-bits": (Quirk.COPY_BITS,),
}
# Half of all errors by one last place would fit one of these by chance.
_ROUNDINGS = {"rounds-twice", "truncates", "ties-away"}
_SAMPLE = 512
_CHUNK = 1 << 16

Quirks = tuple[Quirk, ...]


class Runs(NamedTuple):
    """Every input from `first` to `last` gave `actual`."""

    first: Codes
    last: Codes
    actual: Codes

    def take(self, which: Mask | slice) -> Runs:
        return Runs(self.first[which], self.last[which], self.actual[which])


def models(behaviours: Iterable[str]) -> list[Quirks]:
    return list(product(*(VARIANTS[name] for name in behaviours)))


def explain(conversion: Conversion, wrong: Runs, among: Sequence[str]) -> tuple[str, ...] | None:
    """The fewest behaviours that together explain every difference."""
    among = [name for name in VARIANTS if name in among]
    if (wrong.first == wrong.first[0]).all() and (wrong.last == wrong.first[0]).all():
        among = [name for name in among if name not in _ROUNDINGS]
    # A sample rules out nearly every model cheaply.
    parts = [wrong.take(slice(None, None, len(wrong.first) // _SAMPLE + 1))]
    parts += [wrong.take(slice(at, at + _CHUNK)) for at in range(0, len(wrong.first), _CHUNK)]
    for behaviours in _subsets(among):
        for model in models(behaviours):
            misfit = next((p for p in parts if not fits(conversion, model, p).all()), None)
            if misfit is None:
                return behaviours
            if misfit is not parts[0]:
                # What refuted this model is the quickest test of the next.
                witnesses = misfit.take(~fits(conversion, model, misfit)).take(slice(8))
                parts[0] = Runs(*map(np.concatenate, zip(parts[0], witnesses, strict=True)))
    return None


def _subsets(names: Sequence[str]) -> Iterator[tuple[str, ...]]:
    for size in range(1, len(names) + 1):
        for subset in combinations(names, size):
            alone = "relabels-bits" not in subset or size == 1
            if alone and not {"truncates", "ties-away"} <= set(subset):
                yield subset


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
    if Quirk.THROUGH_F32 in model:
        inputs = rounding.convert(Conversion(conversion.source, F32), inputs)
        conversion = replace(conversion, source=F32)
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

    def chopped() -> Codes:
        return rounding.encode(target, rounding.decode(source, magnitude), Rounding.TOWARD_ZERO)

    def give(where: Mask, code: int) -> None:
        at = np.flatnonzero(where)
        at = at[~rounding.is_nan(source, inputs[at])]
        outputs[at] = rounding.with_sign(target, np.full(len(at), code, np.uint32), negative[at])

    if Quirk.CHOP_BUT_OVERFLOW in model:
        give(chopped() > target.max_code, changed.overflow_code)
    if Quirk.SATURATE_FINITE in model:
        give(rounding.is_infinite(source, inputs), conversion.overflow_code)
    if Quirk.FLUSH_INPUTS in model and isinstance(source, Float):
        give(magnitude < 2**source.fraction_bits, 0)
    if Quirk.FLUSH_BEFORE_ROUNDING in model:
        give(chopped() < 2**target.fraction_bits, 0)
    if Quirk.FLUSH_AFTER_ROUNDING in model:
        small = (outputs & (target.sign_bit - 1)) < 2**target.fraction_bits
        give(small & ~rounding.is_nan(target, outputs), 0)
    return outputs

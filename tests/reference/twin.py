"""The reference again, one value at a time, in fractions, for reading and not for speed."""

import math
from fractions import Fraction

from dtprobe.core.formats import Specials
from dtprobe.core.operations import Rounding


def convert(conversion, code):
    """The right output's value, as a float, which holds every value of every target."""
    target, value = conversion.target, conversion.source.value(code)
    if math.isnan(value):
        return value
    magnitude = math.inf if math.isinf(value) else nearest(conversion, abs(Fraction(value)))
    if magnitude > target.max:
        beyond = {"saturate": target.max, "infinity": math.inf, "nan": math.nan}
        magnitude = beyond[conversion.overflow]
    if magnitude == 0 and target.specials is Specials.FNUZ:
        return 0.0
    return math.copysign(magnitude, value)


def nearest(conversion, magnitude):
    target = conversion.target
    binade = Fraction(target.min_normal)
    while binade * 2 <= magnitude:
        binade *= 2
    step = binade / 2**target.fraction_bits
    if conversion.rounding is Rounding.NEAREST_AWAY:
        return math.floor(magnitude / step + Fraction(1, 2)) * step
    return round(magnitude / step) * step  # Python rounds a fraction's ties to even

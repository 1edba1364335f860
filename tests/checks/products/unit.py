"""A model of a matrix unit, after Khattak and Mikaitis (arXiv 2512.07004)."""

from typing import NamedTuple

import numpy as np

from dtprobe.checks.products import probes
from dtprobe.core.formats import F32


class Unit(NamedTuple):
    # The bits below the largest term that survive when a block's terms are aligned.
    fraction_bits: int
    # The products that are summed before one rounding.
    block: int
    round: object = np.trunc
    flushes: bool = False
    input_bits: int = 24

    def dot(self, a, b, c, of):
        """Sum a * b along the last axis, onto c. Every step is exact in float64."""
        a, b = (self._flushed(_keep(each, self.input_bits, np.trunc), of) for each in (a, b))
        for start in range(0, a.shape[-1], self.block):
            x, y = (each[..., start : start + self.block] for each in (a, b))
            # Products are aligned by their factors' exponents, without being normalised.
            top = np.maximum((_exponent(x, of) + _exponent(y, of)).max(-1), _exponent(c, F32))
            step = np.ldexp(1.0, np.maximum(top, -500) - self.fraction_bits)
            total = self.round(x * y / step[..., None]).sum(-1) + self.round(c / step)
            c = _keep(total * step, min(self.fraction_bits, 23) + 1, self.round)
        return c

    def multiplier(self, of):
        def multiply(a, b):
            wide = self.dot(a[:, None, :], b.T[None, :, :], np.zeros((len(a), b.shape[1])), of)
            result = probes.result_format(of)
            return self._flushed(probes.to_values(probes.to_codes(wide, result), result), result)

        return multiply

    def _flushed(self, values, of):
        return np.where(self.flushes & (abs(values) < of.min_normal), 0, values)


def _exponent(values, of):
    return np.where(values == 0, -1000, np.maximum(np.frexp(values)[1] - 1, 1 - of.bias))


def _keep(values, bits, how):
    fraction, exponent = np.frexp(values)
    return np.ldexp(how(np.ldexp(fraction, bits)), exponent - bits)


V100, A100, H100 = Unit(23, 4), Unit(24, 8), Unit(25, 16)
A100_TF32 = Unit(24, 4, input_bits=11)
ADA_FP8, H100_FP8 = Unit(13, 16), Unit(13, 32)

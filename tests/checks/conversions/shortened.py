"""Make sweeps cover only some inputs, since an emulator would take minutes over all 2^32."""

import numpy as np

from dtprobe.checks.conversions import sweep
from dtprobe.reference.intervals import Intervals, intervals

# The prelude that does this in a dtprobe that a test starts.
SHORT = "from tests.checks.conversions.shortened import shorten\nshorten(setattr)"


def some_intervals(conversion):
    """Return both ends of about 2,000 intervals, in lengths that do not fill a vector."""
    whole = intervals(conversion)
    first, last, expected = whole.take(slice(None, None, len(whole.first) // 2000 | 1))
    lengths = np.minimum(last - first, np.arange(len(first), dtype=np.uint32) % 300)
    return Intervals(np.append(first, last - lengths), np.append(first + lengths, last),
                     np.tile(expected, 2))  # fmt: skip


def shorten(set_attribute):
    set_attribute(sweep, "first_pieces", some_intervals)

"""A library's casts. This runs in the worker."""

from __future__ import annotations

from typing import Any

import numpy as np

from .libraries import Numpy


def cast(library: Numpy, bits: Any, source: str, target: str, step: int = 1) -> Any:
    """With a step, the inputs lie that far apart in the device's memory."""
    values = library.upload(bits.repeat(step) if step > 1 else bits, source)
    return library.download(library.cast(values, target, step))


def sweep(library: Numpy, first: Any, last: Any, source: str, target: str, most: int) -> Any:
    """For each interval of inputs: the AND of its outputs, their OR, and their count.

    No more than `most` inputs are on the device at once.
    """
    lengths = (last - first + 1).astype(np.int64)
    ends = np.cumsum(lengths)
    # One size for every cast, since jax compiles anew for each.
    ramp = np.arange(1 << 19, dtype=np.uint32)
    inputs, results, start = ramp.copy(), np.zeros((3, len(first)), np.uint32), 0
    while start < len(first):
        before = ends[start] - lengths[start]
        part = slice(start, int(np.searchsorted(ends, before + len(ramp), side="right")))
        heads, count = ends[part] - lengths[part] - before, ends[part.stop - 1] - before
        shifts = first[part] - heads.astype(np.uint32)
        unbroken = (shifts == shifts[0]).all()
        np.add(
            ramp[:count], shifts[0] if unbroken else shifts.repeat(lengths[part]), inputs[:count]
        )
        batches = (inputs[at : at + most] for at in range(0, count, most))
        outputs = np.concatenate([cast(library, each, source, target) for each in batches])[:count]
        results[0, part] = np.bitwise_and.reduceat(outputs, heads)
        results[1, part] = np.bitwise_or.reduceat(outputs, heads)
        results[2, part] = np.diff(heads, append=len(outputs))
        start = part.stop
    return results

"""A library's matrix products. This runs in the worker."""

from __future__ import annotations

import statistics
import time
from typing import Any

import numpy as np

from .libraries import Numpy


def multiply(library: Numpy, a: Any, b: Any, name: str) -> Any:
    """`a` times `b` transposed: the layout of a linear layer, and the one that fp8 demands."""
    return library.download(library.multiply(library.upload(a, name), library.upload(b, name)))


def timing(library: Numpy, name: str, size: int, seconds: float) -> Any:
    """The median time of a square product of random values, after a warm-up."""
    normal = np.random.default_rng(0).standard_normal((2, size, size), np.float32)
    a, b = (library.cast(library.upload(part.view(np.uint32), "f32"), name) for part in normal)

    def once(repeats: int) -> float:
        began = time.perf_counter()
        for _ in range(repeats):
            result = library.multiply(a, b)
        library.wait(result)
        return (time.perf_counter() - began) / repeats

    once(1)
    samples, deadline = [once(1)], time.perf_counter() + seconds
    # Queue enough work to hide the cost of launching it and waiting for it.
    repeats = min(int(0.002 / samples[0]) + 1, 8)
    while len(samples) < 3 or time.perf_counter() < deadline:
        samples.append(once(repeats))
    return np.array([statistics.median(samples)])

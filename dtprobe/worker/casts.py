"""Run a library's casts. This runs in the worker.

Each `in_` function casts the inputs in some special layout. It is given `plain`, the outputs of a
contiguous cast, and returns only the outputs that differ from those.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..shared.cast_layouts import LARGE, TORCH_VIEWS, VIEWS, WIDTH
from .libraries import Numpy

# The number of elements in the widest vector loop, which is also a good alignment for it.
_BLOCK = 64


def cast(library: Numpy, bits: Any, source: str, target: str) -> Any:
    return library.download(library.cast(library.upload(bits, source), target))


def in_view(library: Numpy, bits: Any, plain: Any, *, source: str, target: str, form: str) -> Any:
    """Cast the inputs through one of the `VIEWS`."""
    shape, view = VIEWS[form]
    count = len(bits) + (-len(bits) % WIDTH if len(shape(WIDTH)) > 1 else 0)
    held = np.zeros_like(bits, shape=shape(count))
    bits, plain = (_repeated(each, count).reshape(view(held).shape) for each in (bits, plain))
    view(held)[...] = bits
    actual = library.download(library.cast(library.upload(held, source), target, view))
    return _differences(bits, plain, actual)


def in_torch_view(
    library: Numpy, bits: Any, plain: Any, *, source: str, target: str, form: str
) -> Any:
    """Cast the inputs through one of the `TORCH_VIEWS`."""
    view, shape = TORCH_VIEWS[form], (len(bits) // WIDTH + 2, 2, 3, WIDTH)
    order = np.arange(np.prod(shape)).reshape(shape) % len(bits)
    actual = library.download(library.cast(library.upload(bits[order], source), target, view))
    order = view(library.module.from_numpy(order)).numpy()
    return _differences(bits[order], plain[order], actual)


def in_large(library: Numpy, bits: Any, plain: Any, ends: Any, *, source: str, target: str) -> Any:
    """Cast each input both before and after element 2^20. `ends` picks the last few inputs."""
    tail = _repeated(ends, 2 * _BLOCK - 1 + -len(bits) % _BLOCK)
    bits, plain = (
        np.concatenate([_repeated(each, LARGE + len(each)), each[tail]]) for each in (bits, plain)
    )
    return _differences(bits, plain, cast(library, bits, source, target))


def in_parts(library: Numpy, bits: Any, plain: Any, *, source: str, target: str, parts: Any) -> Any:
    """Cast each input at each position of each slice (start, stop, step) of an aligned row."""
    columns = [slice(*part) for part in parts]
    width = -(-max(part.stop for part in columns) // _BLOCK) * _BLOCK
    rotations = np.add.outer(np.arange(len(bits)), np.arange(width)) % len(bits)
    actual = library.cast_rows(library.upload(bits[rotations], source), target, columns)
    places = [rotations[:, part].ravel() for part in columns]
    order, ends = np.concatenate(places), np.cumsum([len(each) for each in places])
    differences = _differences(bits[order], plain[order], actual)
    differences[2] = np.searchsorted(ends, differences[2].astype(np.int64), side="right")
    return differences


def _repeated(values: Any, count: int) -> Any:
    return values if count == len(values) else np.tile(values, -(-count // len(values)))[:count]


def _differences(bits: Any, plain: Any, actual: Any) -> Any:
    """Return three rows: the input, output and first position of each distinct difference."""
    if actual.shape != plain.shape:
        raise RuntimeError(f"it gave outputs of shape {actual.shape} for inputs of {plain.shape}")
    differs = actual != plain
    rows = np.zeros((3, np.count_nonzero(differs)), np.uint64)
    if not rows.size:
        return rows
    rows[0], rows[1], rows[2] = bits[differs], actual[differs], np.flatnonzero(differs)
    rows = rows[:, np.lexsort(rows[1::-1])]
    is_first = np.ones(rows.shape[1], bool)
    is_first[1:] = (rows[:2, 1:] != rows[:2, :-1]).any(axis=0)
    return rows[:, is_first]


def sweep(library: Numpy, first: Any, last: Any, *, source: str, target: str, most: int) -> Any:
    """Return the AND of each interval's outputs, their OR, and their number.

    No more than `most` inputs are on the device at once.
    """
    anded, ored, done = results = np.zeros((3, len(first)), np.uint32)
    anded[:] = 0xFFFFFFFF
    for rows, offset, width in _blocks(last - first + 1, most):
        inputs = library.count_up(first[rows] + offset, width, source, most)
        row_and, row_or, count = library.fold(library.cast(inputs, target), len(rows), width)
        anded[rows] &= row_and
        ored[rows] |= row_or
        done[rows] += count
    return results


def _blocks(lengths: Any, most: int) -> Iterator[tuple[Any, int, int]]:
    """Group intervals of one length into matrices. Yield their rows, an offset and a width."""
    for length in sorted(set(lengths.tolist())):
        same_length, height = np.flatnonzero(lengths == length), max(most // length, 1)
        for at in range(0, len(same_length), height):
            for offset in range(0, length, most):
                yield same_length[at : at + height], offset, min(most, length - offset)

"""Run and time matmuls, and reduce their results to the values that need checking.

A large operand is made of a few distinct rows, repeated in random order. Each element of the
result is then the dot product of one of a few pairs of rows. It is enough to send back the least
and the greatest value that each pair gave, because all its other values lie between those two.
"""

from __future__ import annotations

import time
from typing import Any

import numpy as np


class HostMatmul:
    """A matmul in one format, on bit patterns in host memory. Each library has a subclass."""

    on_cpu = True

    def nearest_shape(self, m: int, n: int, k: int, linear: bool) -> tuple[int, int, int, bool]:
        """Return the nearest shape that it accepts. If `linear`, b is stored as n rows of k."""
        return m, n, k, linear

    def expand(self, table: Any, places: Any, axis: int) -> Any:
        """Build an operand on the device from the table's rows or columns at these places."""
        return table.take(places, axis)

    def distinct_results(self, result: Any, rows: Any, columns: Any) -> Any:
        """Return each pair of rows' result, if it is quick to tell that all its copies agree."""
        return None

    def download(self, values: Any) -> Any:
        return values

    def multiply(self, a: Any, b: Any) -> Any:
        raise NotImplementedError

    def wait(self, values: Any) -> None:
        pass

    def equal(self, one: Any, other: Any) -> bool:
        return bool(np.array_equal(self.download(one), self.download(other)))


class _OperandPair:
    def __init__(self, operands: tuple[Any, Any], rows: Any, columns: Any) -> None:
        self.operands, self.rows, self.columns = operands, rows, columns
        self.first: Any = None


class MatmulRunner:
    """Keep operands on the device, multiply them, and keep each result that needs checking."""

    def __init__(self, matmul: HostMatmul) -> None:
        self._matmul = matmul
        self._loaded: list[_OperandPair] = []
        self._new_results: list[Any] = []

    def nearest_shape(self, *, shape: list[Any]) -> list[Any]:
        return list(self._matmul.nearest_shape(*shape))

    def unload(self) -> None:
        self._loaded, self._new_results = [], []

    def load(self, a: Any, b: Any, rows: Any, columns: Any, *, linear: bool) -> int:
        """Put a[rows] and b[columns] transposed on the device, and return their slot number."""
        expand = self._matmul.expand
        left = expand(a, rows, 0)
        right = expand(b, columns, 0).T if linear else expand(b.T.copy(), columns, 1)
        self._loaded.append(_OperandPair((left, right), rows, columns))
        self._matmul.wait(right)
        return len(self._loaded) - 1

    def run(self, *, slot: int, count: int) -> list[float]:
        """Multiply a slot's operands `count` times.

        Return the wall time and the CPU time of one matmul, and the number of new results. A
        result is new if it is the slot's first, or if it differs from the first.
        """
        loaded, matmul = self._loaded[slot], self._matmul
        self._new_results = []
        began, used = time.perf_counter(), time.process_time()
        results = [matmul.multiply(*loaded.operands) for _ in range(count)]
        matmul.wait(results[-1])
        seconds = (time.perf_counter() - began) / count
        work = min(seconds, (time.process_time() - used) / count) if matmul.on_cpu else seconds
        for result in results:
            if loaded.first is None or not matmul.equal(loaded.first, result):
                self._new_results.append(result)
            if loaded.first is None:
                loaded.first = result
        return [seconds, work, len(self._new_results)]

    def result(self, *, index: int) -> Any:
        """Return the bit patterns of one of the last run's new results."""
        return self._matmul.download(self._new_results[index])

    def extremes(self, *, slot: int, index: int) -> Any:
        """Return each pair of rows' least and greatest result. A NaN counts as an extreme."""
        loaded, result = self._loaded[slot], self._new_results[index]
        if tuple(result.shape) != (len(loaded.rows), len(loaded.columns)):
            raise RuntimeError(f"a matmul's result has the wrong shape, {tuple(result.shape)}")
        table = self._matmul.distinct_results(result, loaded.rows, loaded.columns)
        if table is not None:
            return np.stack([table, table])
        codes = self._matmul.download(result)
        signed = codes.view(f"i{codes.itemsize}")
        groups = (
            _flip_negatives(signed[loaded.rows == row]) for row in range(loaded.rows.max() + 1)
        )
        least, greatest = np.stack([(each.min(0), each.max(0)) for each in groups], axis=1)
        order = np.argsort(loaded.columns)
        starts = np.searchsorted(loaded.columns[order], np.arange(loaded.columns.max() + 1))
        least = np.minimum.reduceat(least[:, order], starts, axis=1)
        greatest = np.maximum.reduceat(greatest[:, order], starts, axis=1)
        return _flip_negatives(np.stack([least, greatest])).view(codes.dtype)


def _flip_negatives(signed: Any) -> Any:
    """Change floats' bit patterns, in place, into integers that sort as the floats do.

    A second call undoes the first. Integer results are merely reordered, which does no harm,
    because all copies of an integer result must be equal.
    """
    flips = signed >> (8 * signed.itemsize - 1)
    flips &= np.iinfo(signed.dtype).max
    signed ^= flips
    return signed

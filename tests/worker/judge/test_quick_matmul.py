"""The reference for a program's matmuls, beside the definition that uses no BLAS."""

import numpy as np
import pytest

pytest.importorskip("torch")

from dtprobe.worker.judge.records.matmuls import matmul, quick_matmul


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((3, 0), (0, 2)),
        ((301, 77), (77, 129)),
        ((2, 5, 40001), (2, 40001, 3)),
        ((2, 1, 9, 33), (3, 33, 2001)),
    ],
)
def test_blocks_that_are_too_small_for_threads_give_the_whole_product(left, right):
    sizes = []

    class Noted(np.ndarray):
        def __matmul__(self, other):
            sizes.append(self.shape[-2] * self.shape[-1] * other.shape[-1])
            return np.asarray(self) @ other

    rng = np.random.default_rng(0)
    a, b = (rng.integers(-99, 99, shape).astype(float) for shape in (left, right))
    assert np.array_equal(quick_matmul(a.view(Noted), b), matmul(a, b))
    assert max(sizes) <= 65536 * 4

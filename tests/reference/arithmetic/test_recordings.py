"""The models against what real GPUs gave."""

import numpy as np

from dtprobe.catalog import units
from dtprobe.core import formats
from dtprobe.core.formats import F32
from dtprobe.core.operations import Conversion, MultiplyAdd
from dtprobe.reference.arithmetic import multiply_add, within_bound
from dtprobe.reference.rounding import convert

SM = {"V100": 70, "T4": 75, "A100": 80, "A30": 80, "A2": 86, "Ada": 89, "L40S": 89}
SM |= {"H100": 90, "H200": 90, "B200": 100}


def words(path, base, of):
    """A file holds f32 bit patterns, whatever format the GPU was given."""
    rows = [[int(word, base) for word in line.split()] for line in path.read_text().splitlines()]
    codes = np.array([row for row in rows if row], np.uint32)
    return codes if of == F32 else convert(Conversion(F32, of), codes)


def test_every_tensor_core_recording_is_reproduced(test_data):
    """The files are GPU/FORMAT/{a,b,c,d}_*.txt, from Khattak and Mikaitis's MATLAB-tensor-core."""
    wrong = {}
    for path in sorted((test_data / "tensor-core").glob("*/*/d_*.txt")):
        sm, of = SM[path.parts[-3]], formats.find(path.parts[-2])
        to = formats.find(path.stem.split("_")[-1])
        a, b = (words(next(path.parent.glob(f"{name}_*")), 16, of) for name in "ab")
        c, d = (words(each, 2, to)[:, 0] for each in (next(path.parent.glob("c_*")), path))
        # Hopper's fp8 sums in f32 were recorded through wgmma, which was not given c.
        wgmma = (sm, of.bits, to) == (90, 8, F32)
        c *= not wgmma
        operation, unit = MultiplyAdd(of, of, to, a.shape[1]), units.nvidia(sm, of, wgmma=wgmma)
        right = multiply_add(operation, unit, a, b, c) == d
        wrong[path] = (~right | ~within_bound(operation, a, b, c, d, unit=unit)).sum()
    assert len(wrong) >= 8
    assert not {path: count for path, count in wrong.items() if count}

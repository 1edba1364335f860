"""Audit calls with every kind of result: as they are, with a fault, and with another right answer.

Run as a module with a device's name, it prints what was found.
"""

import contextlib
import json
import math
import sys
import warnings
from dataclasses import asdict

import torch
from torch.nn import functional as F

from dtprobe.worker.audit import auditor
from dtprobe.worker.audit.watching import watching
from tests.worker.audit.planting import WrongKernel

DEVICE = sys.argv[1]
# Longer than a call that is judged whole, and no multiple of a block.
LONG = 600_001


def tensor(values, dtype=None):
    return torch.tensor(values, dtype=dtype, device=DEVICE)


def whole(*shape, dtype=torch.int64, high=100):
    return torch.randint(1, high, shape, dtype=dtype, device=DEVICE)


def normal(*shape, dtype=torch.float32):
    return torch.randn(shape, dtype=dtype, device=DEVICE)


def waves(*shape):
    return normal(*shape, dtype=torch.complex64)


def with_infinity(values):
    values[0] = math.inf
    return values


def spoil_last(result):
    """Change the last element by as little as a test can rely on."""
    last = result[(-1,) * result.ndim]
    if result.dtype == torch.bool:
        last.logical_not_()
    elif result.is_floating_point() or result.is_complex():
        last.add_(0.05 * (1 + result.abs().nan_to_num(0, 0).max()))
    else:
        last.bitwise_xor_(1)


def drop_a_little(result):
    result.mul_(0.999)


# By name: an operation, the output to spoil, and a function that calls it.
CALLS = {
    "wrapping product": ("mul", 0, lambda: whole(40, dtype=torch.int8) * 100),
    "wrapping in place": ("sub_", 0, lambda: whole(40, dtype=torch.uint8).sub_(70, alpha=3)),
    "beyond float64": ("add", 0, lambda: whole(9) + 2**60),
    "floored quotient": ("floor_divide", 0, lambda: -whole(40) // 7),
    "truncated quotient": ("div", 0, lambda: torch.div(-whole(40), 7, rounding_mode="trunc")),
    "negative power": ("pow", 0, lambda: tensor([2, -1, 1, 3]) ** tensor([-1, -3, -2, 5])),
    "shift": ("__rshift__", 0, lambda: whole(40) >> 2),
    "rounded scalar": ("eq", 0, lambda: tensor([0.1, 0.2], torch.bfloat16) == 0.1),
    "wrapped scalar": ("lt", 0, lambda: tensor([50, 3], torch.uint8) < 300),
    "rounded integers": ("eq", 0, lambda: tensor([2**24 + 1, 5]) == tensor([2.0**24, 4])),
    "logic": ("bitwise_and", 0, lambda: (whole(40) > 50) & (whole(40) > 50)),
    "undefined cast": ("_to_copy", 0, lambda: tensor([1e30, -1e30, -2.7]).int()),
    "wrapping cast": ("copy_", 0, lambda: whole(9, dtype=torch.int8).copy_(whole(9) * 99)),
    "range": ("arange", 0, lambda: torch.arange(3, 40, 2, device=DEVICE)),
    "integer sum": ("sum", 0, lambda: whole(4, 90, dtype=torch.int8).sum(1, dtype=torch.int8)),
    "counts": ("bincount", 0, lambda: whole(90).bincount()),
    "histogram": ("histc", 0, lambda: normal(900).histc(10)),
    "search": ("searchsorted", 0, lambda: torch.searchsorted(tensor([0.1, 0.2]), 0.1)),
    "unique": ("_unique2", 2, lambda: whole(90).unique(return_inverse=True, return_counts=True)),
    "no definition": ("index", 0, lambda: whole(90)[whole(9, high=90)]),
    "indices of a sort": ("sort", 1, lambda: whole(4, 90, high=9).sort()),
    "indices of topk": ("topk", 1, lambda: normal(4, 90).topk(3)),
    "indices of max": ("max", 1, lambda: whole(4, 90, high=9).float().max(1)),
    "indices of a median": ("median", 1, lambda: normal(4, 90).median(1)),
    "indices of pooling": (
        "max_pool2d_with_indices",
        1,
        lambda: F.max_pool2d(normal(2, 3, 8, 8), 2, return_indices=True),
    ),
    "complex product": ("mul", 0, lambda: waves(40) * waves(40).conj()),
    "complex matmul": ("mm", 0, lambda: waves(8, 9) @ waves(9, 7)),
    "modulus": ("abs", 0, lambda: waves(40).abs()),
    "transform": ("_fft_r2c", 0, lambda: torch.fft.rfft(normal(3, 64))),
    "large complex": ("exp", 0, lambda: waves(LONG).exp()),
    "beside an infinity": ("exp", 0, lambda: with_infinity(normal(40)).exp().tanh()),
    "after finite calls": (
        "mul",
        0,
        lambda: [(each * 2).tanh() for each in (*normal(9, 4), with_infinity(normal(4)))],
    ),
    "long sum": ("sum", 0, lambda: normal(LONG).sum()),
    "long sum of equal terms": ("sum", 0, lambda: torch.full([LONG], 1.3, device=DEVICE).sum()),
    "long sum of a slice": ("sum", 0, lambda: (normal(LONG, 4) * 0 + 0.7)[:, :3].sum()),
    "long sum that cancels": ("sum", 0, lambda: normal(LONG, 1).mul(tensor([0.01, -0.01])).sum()),
    "long columns": ("mean", 0, lambda: normal(LONG, 2).mean(0)),
    "long strided norm": ("linalg_vector_norm", 0, lambda: normal(3, LONG).T.norm(p=3)),
    "long complex norm": ("linalg_vector_norm", 0, lambda: waves(LONG).norm()),
    "long norms": ("_foreach_norm", 0, lambda: torch._foreach_norm([normal(LONG)])),
    "long variance": ("var_mean", 0, lambda: torch.var_mean(normal(LONG) + 9, correction=0)),
    "long dot": ("dot", 0, lambda: normal(LONG) @ normal(LONG)),
    "long logsumexp": ("logsumexp", 0, lambda: normal(LONG).logsumexp(0)),
    "long argmax": ("argmax", 0, lambda: whole(LONG, high=10**5).argmax()),
    "long min": ("min", 1, lambda: normal(LONG).min(0)),
    "long any": ("any", 0, lambda: whole(LONG).eq(0).any()),
    "long count": ("sum", 0, lambda: whole(LONG).gt(9).sum()),
    "long scan": ("cumsum", 0, lambda: normal(2, LONG).cumsum(1)),
    "long scan in place": ("cumsum_", 0, lambda: whole(LONG).cumsum_(0)),
    "long nonzero": ("nonzero", 0, lambda: whole(3, LONG).gt(9).nonzero()),
}


def swap(result):
    result.copy_(result.flip(-1))


# By name: an operation, the output to change, the change, and a function that calls it.
ALSO_RIGHT = {
    "gradient at a NaN": (
        "hardtanh_backward",
        0,
        lambda gradient: gradient.fill_(0.5),
        lambda: torch.ops.aten.hardtanh_backward(tensor([1.0]), tensor([math.nan]), -1, 1),
    ),
    "LAPACK on a NaN": (
        "linalg_inv_ex",
        0,
        torch.zero_,
        lambda: torch.linalg.inv_ex(tensor([[math.nan]])),
    ),
    "order of a sort": ("sort", 1, swap, lambda: tensor([2, 2]).sort()),
    "choice of topk": ("topk", 1, lambda at: at.fill_(2), lambda: tensor([5.0, 1, 5]).topk(1)),
    "unrounded scalar": ("eq", 0, torch.zero_, lambda: tensor([0.1], torch.bfloat16) == 0.1),
    "saturating cast": ("_to_copy", 0, lambda x: x.fill_(127), lambda: tensor([300.0]).char()),
    "long shift": ("__lshift__", 0, spoil_last, lambda: whole(1) << 64),
    "choice of pooling": (
        "max_pool2d_with_indices",
        1,
        lambda at: at.fill_(3),
        lambda: F.max_pool2d(tensor([[[1.0, 0], [0, 1]]]), 2, return_indices=True),
    ),
}
NO_TIES = {
    "a stable sort": ("sort", 1, swap, lambda: tensor([2, 2]).sort(stable=True)),
    "one index twice": ("sort", 1, torch.zero_, lambda: tensor([2, 2]).sort()),
    "a later maximum": ("argmax", 0, spoil_last, lambda: tensor([2, 2]).argmax()),
    "out of range": ("topk", 1, lambda at: at.fill_(-1), lambda: tensor([5.0, 1, 5]).topk(1)),
    "a sum drops 0.1%": ("sum", 0, drop_a_little, lambda: normal(LONG).abs().sum()),
    "a column drops 0.1%": ("sum", 0, drop_a_little, lambda: normal(LONG, 2).abs().sum(0)),
    "a mean drops 0.1%": (
        "mean",
        0,
        drop_a_little,
        lambda: normal(9, 2, 99, 99).abs().mean((0, 2, 3)),
    ),
    "a variance drops 0.1%": ("var", 0, drop_a_little, lambda: normal(LONG).var()),
    "a missing index": ("nonzero", 0, lambda at: at.resize_(9, 1), lambda: whole(LONG).nonzero()),
}
# A kernel that replaces torch's own for every type, so that torch cannot be its reference.
IN_EVERY_TYPE = {
    "eq.Tensor": (torch.ne, lambda: whole(9) == whole(9)),
    "bitwise_or.Tensor": (torch.bitwise_and, lambda: whole(9) | whole(9)),
    "cos": (torch.sin, lambda: waves(9).cos()),
    "tan": (torch.tanh, lambda: normal(9).tan()),
    "argmin": (torch.argmax, lambda: normal(9).argmin()),
    "cumsum": (torch.cumprod, lambda: whole(9).cumsum(0)),
    "topk": (lambda x, k: torch.sort(x), lambda: normal(9).topk(9)),
}


@contextlib.contextmanager
def replaced(name, kernel):
    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl(name, kernel, DEVICE.upper())
        yield


def audit(call, planted=None):
    torch.manual_seed(0)
    watcher = auditor.Auditor(auditor.Settings())
    with planted or contextlib.nullcontext(), watching(watcher):
        call()
    report = asdict(watcher.finish())
    wrong = (each for each in report["findings"] if each["cause"] == "wrong-kernel")
    return {
        "wrong": [[each["operation"], each["reason"]] for each in wrong],
        "judged": [name for _, name, _, _ in report["judged"]],
        "errors": report["own_errors"],
    }


def changed(cases):
    return {
        name: audit(call, WrongKernel(operation, change, output=output))
        for name, (operation, output, change, call) in cases.items()
    }


def main():
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    late = {"after finite calls": {"from_call": 10}}
    found = {
        "operations": {name: operation for name, (operation, _, _) in CALLS.items()},
        "sound": {name: audit(call) for name, (_, _, call) in CALLS.items()},
        "planted": {
            name: audit(call, WrongKernel(operation, spoil_last, output=at, **late.get(name, {})))
            for name, (operation, at, call) in CALLS.items()
        },
        "also right": changed(ALSO_RIGHT),
        "no ties": changed(NO_TIES),
        "in every type": {
            name: audit(call, replaced(name, kernel))
            for name, (kernel, call) in IN_EVERY_TYPE.items()
        },
    }
    print(json.dumps(found))


if __name__ == "__main__":
    main()

"""Print what a sum is allowed when its terms differ, beside float64's figures for both runs."""

import contextlib
import gc
import itertools
import json
import math
import os
import tempfile

import torch

from tests.worker.audit.planting import WrongKernel
from tests.worker.audit.two_runs.pairs import compare, without_sampled_kernels

# The sketch of 12,288 terms shows only a fifth of a common shift.
LENGTHS = 64, 1000, 12_288, 130_000


def shifted(terms):
    """Every term is a little larger, as after an update of a bias."""
    return terms, terms + 2e-6


def shifted_and_cast(terms):
    return terms.bfloat16().float(), (terms + 1e-3).bfloat16().float()


def cast(terms):
    return terms, terms.bfloat16().float()


def forward(terms, dtype):
    stored = terms.to(dtype)
    return lambda: (stored.float() * 2).sum()


def backward(terms, dtype):
    """The sum is the gradient of a bias."""
    stored, bias = terms.to(dtype), torch.ones((), requires_grad=True)
    return lambda: (stored.float() + bias).backward(stored.float())


def figures(terms, change, run, path):
    theirs, ours = change(terms)
    types = [torch.bfloat16 if e.bfloat16().float().equal(e) else e.dtype for e in (theirs, ours)]

    def compared(below):
        return compare(run(theirs, types[0]), (run(ours, types[1]), below), path)

    difference, total = ours.double() - theirs.double(), abs(ours.double().sum().item())
    # A sum of the wrong sign is far off, but does not change the size that it is measured by.
    wrong = compared(WrongKernel("sum", torch.Tensor.neg_))
    return {
        "verdicts": [compared(contextlib.nullcontext())["verdict"], wrong["verdict"]],
        "allowed": wrong["explained"],
        "actual": abs(difference.sum().item()) / total,
        # By the inequality of Cauchy and Schwarz, no terms that are this far apart give more.
        "worst": difference.norm().item() * math.sqrt(len(terms)) / total,
    }


def main():
    torch.set_num_threads(1)
    torch.manual_seed(0)
    gc.freeze()  # each block searches the objects for modules
    means = {shifted: 1e-4, shifted_and_cast: 0.01, cast: 0.01}
    found = {}
    with tempfile.TemporaryDirectory() as folder, without_sampled_kernels():
        for length, change, run in itertools.product(LENGTHS, means, (forward, backward)):
            terms = torch.randn(length)
            terms += means[change] - terms.mean()  # so that they nearly cancel
            name = f"{length} {change.__name__} {run.__name__}"
            found[name] = figures(terms, change, run, os.path.join(folder, "run.trace"))
    print(json.dumps(found))


if __name__ == "__main__":
    main()

"""Programs with Triton kernels, which its interpreter runs on a CPU. This prints their audits."""

import json

import torch
import triton
import triton.language as tl

from tests.worker.audit.compiled.running import audited


@triton.jit
def root(source, target, SIZE: tl.constexpr):
    places = tl.arange(0, SIZE)
    addresses = target + places
    tl.store(addresses, tl.sqrt(tl.load(source + places)))


def roots(values, target=None):
    target = torch.empty_like(values) if target is None else target
    root[(1,)](values, target, SIZE=len(values))  # launch
    return target


def in_place():
    values = torch.randn(8)
    return roots(values, values).tolist()


PROGRAMS = {
    "sound": lambda: roots(torch.rand(8)).sum().item(),
    "makes a NaN": lambda: (roots(torch.randn(8)) * 2).sum().item(),
    "makes one in place": in_place,
    "passes one on": lambda: roots(torch.randn(8).log()).tolist(),
}

if __name__ == "__main__":
    print(json.dumps({name: audited(each) for name, each in PROGRAMS.items()}))

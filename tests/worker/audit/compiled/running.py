"""Run programs that use `torch.compile`, with and without an audit, many in one process."""

import hashlib
from dataclasses import asdict

import torch
from torch.utils._pytree import tree_leaves

from dtprobe.worker.audit import auditor
from dtprobe.worker.audit.watching import watching


def digest(program):
    """Run it from a fresh compiler and a fixed seed. Any changed bit or draw changes the digest."""
    torch._dynamo.reset()
    torch.manual_seed(0)
    results = [each for each in tree_leaves(program()) if isinstance(each, torch.Tensor)]
    sha = hashlib.sha256(torch.get_rng_state().numpy())
    # Reading a NaN would make it matter to the audit.
    return lambda: _with_tensors(sha, results)


def _with_tensors(sha, tensors):
    for tensor in tensors:
        sha.update(tensor.detach().flatten().contiguous().view(torch.uint8).numpy())
    return sha.hexdigest()[:16]


def audited(program, **settings):
    watcher = auditor.Auditor(auditor.Settings(**settings))
    with watching(watcher):
        result = digest(program)
    return {**asdict(watcher.finish()), "digest": result()}


def graphs_judged(report):
    return sum(each[2] for each in report["judged"] if each[1].startswith("compiled "))

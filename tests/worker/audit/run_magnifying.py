"""Audit each program of `magnifying.py`, measure its true error, and print both."""

import contextlib
import json
from dataclasses import asdict
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from dtprobe.worker.audit import auditor
from dtprobe.worker.audit.watching import watching
from tests.worker.audit.magnifying import PROGRAMS


class TF32Matmuls(TorchDispatchMode):
    """Rounds the inputs of an f32 matmul as a GPU does. Few CPUs can."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if function.overloadpacket.__name__ in ("mm", "bmm") and args[0].dtype == torch.float32:
            args = [((each.view(torch.int32) + 4096) & -8192).view(each.dtype) for each in args]
        return function(*args, **(kwargs or {}))


@contextlib.contextmanager
def arithmetic_for(function):
    if "tf32" not in function.__name__:
        yield
        return
    torch.set_float32_matmul_precision("high")
    with TF32Matmuls():
        yield
    torch.set_float32_matmul_precision("highest")


def result_of(function, dtype):
    torch.manual_seed(0)
    result = function(dtype)
    torch.zeros(()).item()  # on a GPU, `tolist` begins with such a wait, which empties the queue
    return result.tolist()


def audit(function, dtype):
    watcher = auditor.Auditor(auditor.Settings())
    with watching(watcher):
        result = result_of(function, dtype)
    return {**asdict(watcher.finish()), "unchanged": result == result_of(function, dtype)}


def true_error(function, dtype):
    narrow, exact = (
        torch.tensor(result_of(function, each), dtype=torch.float64)
        for each in (dtype, torch.float64)
    )
    return ((narrow - exact).norm() / exact.norm()).item()


def audits_of(function, dtype):
    at_once = audit(function, dtype)
    # Calls wait in the queue as a GPU's do, and repeats are not judged, which would empty it.
    with (
        mock.patch.object(auditor, "is_on_cpu", return_value=False),
        mock.patch.object(auditor.Sampler, "is_due", lambda _, kind: kind.new),
    ):
        queued = audit(function, dtype)
    return {"error": true_error(function, dtype), "at once": at_once, "queued": queued}


def main():
    torch.set_num_threads(1)
    reports = {}
    for name, (function, dtype, situation) in PROGRAMS.items():
        with arithmetic_for(function):
            reports[name] = {"situation": situation, **audits_of(function, dtype)}
    print(json.dumps(reports))


if __name__ == "__main__":
    main()

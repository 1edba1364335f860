"""Audit each program of `magnifying.py`, measure its true error, and print both."""

import json
from unittest import mock

import torch

from dtprobe.worker.audit import auditor
from dtprobe.worker.audit.watching import watching
from tests.worker.audit.magnifying import PROGRAMS


def result_of(function, dtype):
    torch.manual_seed(0)
    return function(dtype).tolist()


def audit(function, dtype):
    watcher = auditor.Auditor(auditor.Settings())
    with watching(watcher):
        result = result_of(function, dtype)
    return {**watcher.finish(), "unchanged": result == result_of(function, dtype)}


def true_error(function, dtype):
    narrow, exact = (
        torch.tensor(result_of(function, each), dtype=torch.float64)
        for each in (dtype, torch.float64)
    )
    return ((narrow - exact).norm() / exact.norm()).item()


def main():
    torch.set_num_threads(1)
    reports = {}
    for name, (function, dtype, situation) in PROGRAMS.items():
        reports[name] = {"situation": situation, "error": true_error(function, dtype)}
        reports[name]["at once"] = audit(function, dtype)
        # Calls wait in the queue as a GPU's do, and repeats are not judged, which would empty it.
        with (
            mock.patch.object(auditor, "is_on_cpu", return_value=False),
            mock.patch.object(auditor.Sampler, "is_due", lambda _, kind: kind.new),
        ):
            reports[name]["queued"] = audit(function, dtype)
    print(json.dumps(reports))


if __name__ == "__main__":
    main()

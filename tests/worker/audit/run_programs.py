"""Audit each program, and print the reports. One process serves all, as torch is slow to import."""

import gc
import json
from dataclasses import asdict
from unittest import mock

import torch

from dtprobe.worker.audit import auditor, history, sites
from dtprobe.worker.audit.watching import watching
from tests.worker.audit import blame, programs  # noqa: F401
from tests.worker.audit.building import PROGRAMS, mlp, randn


def audit(function, planted):
    torch.manual_seed(0)
    watcher = auditor.Auditor(auditor.Settings())
    with planted():
        with watching(watcher):
            function()
        report = asdict(watcher.finish())
    return {**report, "next_random_number": torch.rand(()).item()}


def unaudited_random_number(function):
    torch.manual_seed(0)
    function()
    return torch.rand(()).item()


def objects_alive_over_a_long_run():
    """Count Python's objects after each stretch of steps whose shapes keep changing."""
    model, counts = mlp(), []
    with (
        mock.patch.object(sites, "_REMEMBERED", 64),
        mock.patch.object(history, "_REMEMBERED_CALLS", 64),
        mock.patch.object(history, "_REMEMBERED_SIGNATURES", 64),
        watching(auditor.Auditor(auditor.Settings(judges_repeats=False))),
    ):
        for step in range(900):
            output = model(randn(step % 300 + 1, 16))
            torch.where(output > 0, output.detach().log(), output).sum().backward()
            if step % 300 == 299:
                gc.collect()
                counts.append(len(gc.get_objects()))
    return counts


def main():
    torch.set_num_threads(1)
    reports = {"at once": {name: audit(*each) for name, each in PROGRAMS.items()}}
    # Calls wait in the queue as a GPU's do, and repeats are not judged, which would empty it.
    with (
        mock.patch.object(auditor, "is_on_cpu", return_value=False),
        mock.patch.object(auditor.Sampler, "is_due", return_value=False),
    ):
        reports["queued"] = {name: audit(*each) for name, each in PROGRAMS.items()}
    reports["random"] = {name: unaudited_random_number(f) for name, (f, _) in PROGRAMS.items()}
    reports["objects"] = objects_alive_over_a_long_run()
    print(json.dumps(reports))


if __name__ == "__main__":
    main()

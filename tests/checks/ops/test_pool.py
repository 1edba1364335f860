"""Several workers share a device's cases."""

import threading
from types import SimpleNamespace

import pytest

from dtprobe.checks.ops import pool
from dtprobe.checks.ops.worker import WorkerSettings
from dtprobe.core.problems import RunError
from dtprobe.worker.ops.runs import Outcome, runs_of
from dtprobe.worker.ops.table import ROWS

WORK = {
    (name, "eager"): runs_of(
        row, device="cuda", formats=["bf16", "f32"], compiled=False, large=True
    )
    for name, row in list(ROWS.items())[:20]
}


def run_all(monkeypatch, *, free, most_processes=99, kind="gpu"):
    """Return the outcomes of each operation, each run in its order, and the workers started."""
    ran, started = [], []

    class Worker:
        version, release = "2.13.0", (2, 13)

        def __init__(self, _):
            started.append(self)
            if len(started) > most_processes:
                raise RunError("the device is busy")

        def session(self):
            return SimpleNamespace(call=lambda _: free)

        def run(self, row, runs):
            ran.extend((row.name, run) for run in runs)
            return [Outcome("pass") for _ in runs]

    monkeypatch.setattr(pool, "CaseWorker", Worker)
    monkeypatch.setattr(pool.memory, "free_on_host", lambda _: free)
    settings = WorkerSettings(None, SimpleNamespace(kind=kind), seed=0, seconds=1)
    before = set(threading.enumerate())
    workers = pool.WorkerPool(settings, WORK, 4)
    outcomes = {key: workers.outcomes(*key)[0] for key in WORK}
    for thread in set(threading.enumerate()) - before:
        if thread.daemon:
            thread.join()
    return outcomes, ran, len(started)


@pytest.mark.parametrize("most_processes", [1, 99])
def test_each_run_is_made_once_even_if_the_device_takes_one_process(monkeypatch, most_processes):
    outcomes, ran, _ = run_all(monkeypatch, free=2**40, most_processes=most_processes)
    assert {key: set(found) for key, found in outcomes.items()} == {
        key: set(runs) for key, runs in WORK.items()
    }
    assert len(ran) == sum(map(len, WORK.values()))


@pytest.mark.parametrize(("free", "workers"), [(2**40, 4), (9 * 2**30, 2), (2**30, 1), (None, 2)])
@pytest.mark.parametrize("kind", ["cpu", "gpu"])
def test_further_workers_start_only_where_memory_is_free(monkeypatch, kind, free, workers):
    assert run_all(monkeypatch, free=free, kind=kind)[2] == workers


def test_large_cases_wait_until_all_others_are_done(monkeypatch):
    ran = run_all(monkeypatch, free=2**40)[1]
    is_large = [bool(ROWS[name].cases[run.case].more_than) for name, run in ran]
    assert is_large == sorted(is_large)

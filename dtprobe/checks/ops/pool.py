"""Share one device's cases among several workers.

A case spends its time on the host: in its reference, and in the library's search for a kernel. So
more workers help even though they share the device.
"""

from __future__ import annotations

import contextlib
import queue
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait

from dtprobe.checks.ops.worker import CaseWorker, WorkerSettings
from dtprobe.core.problems import RunError
from dtprobe.shared import memory
from dtprobe.worker.ops.cases import Row
from dtprobe.worker.ops.runs import Outcome, Run
from dtprobe.worker.ops.table import ROWS

# A worker takes runs in batches of about this many. A compiled run counts as many, being slow.
_BATCH, _COMPILED = 100, 50
# Each further worker needs this many batches to be worth its start, and this much free memory.
_BATCHES_EACH, _BYTES_EACH = 5, 4 * 2**30


class WorkerPool:
    """It starts on `work`, the runs of each operation and mode, at once and in order."""

    def __init__(
        self, settings: WorkerSettings, work: Mapping[tuple[str, str], Sequence[Run]], most: int
    ) -> None:
        self.device, self._work = settings.device, work
        self._workers: list[CaseWorker] = []
        self._idle: queue.SimpleQueue[CaseWorker] = queue.SimpleQueue()
        batches = {key: list(_batches(ROWS[key[0]], runs)) for key, runs in work.items()}
        count = min(most, sum(map(len, batches.values())) // _BATCHES_EACH)
        # On a CPU all start at once. Only a worker can tell how much of a GPU's memory is free.
        on_cpu = self.device.kind == "cpu"
        if on_cpu:
            count = self._start_others(settings, count, free=memory.free_on_host(0))
        first = CaseWorker(settings)
        if count > 1 and not on_cpu:
            free = first.session().call("ops.large.free_bytes")
            count = self._start_others(settings, count, free=free)
        self.version, self.release = first.version, first.release
        self._workers.append(first)
        self._idle.put(first)
        self._threads = ThreadPoolExecutor(max(count, 1))
        self._futures = {
            key: [self._threads.submit(self._timed, ROWS[key[0]], batch) for batch in own]
            for key, own in batches.items()
        }

    def _start_others(self, settings: WorkerSettings, most: int, *, free: int | None) -> int:
        """Start as many as fit beside the first, and return their number with the first."""
        count = min(most, 2 if free is None else free // _BYTES_EACH)
        for _ in range(count - 1):
            threading.Thread(target=self._add_worker, args=[settings], daemon=True).start()
        return count

    def _add_worker(self, settings: WorkerSettings) -> None:
        # A GPU in exclusive mode refuses a second process, and the first then does all the work.
        with contextlib.suppress(RunError):
            worker = CaseWorker(settings)
            self._workers.append(worker)
            self._idle.put(worker)

    def run(self, row: Row, runs: Sequence[Run]) -> list[Outcome]:
        return list(self._timed(row, runs)[0].values())

    def _timed(self, row: Row, runs: Sequence[Run]) -> tuple[dict[Run, Outcome], float]:
        if any(row.cases[run.case].more_than for run in runs):
            # A large case takes what memory is free, so nothing may run beside it.
            wait([future for own in self._futures.values() for future in own])
        worker = self._idle.get()
        try:
            began = time.perf_counter()
            outcomes = dict(zip(runs, worker.run(row, runs), strict=True))
            return outcomes, time.perf_counter() - began
        finally:
            self._idle.put(worker)

    def outcomes(self, operation: str, mode: str) -> tuple[dict[Run, Outcome], float]:
        """Wait for the outcomes of one entry of `work`. Return them, and the seconds they took."""
        row = ROWS[operation]
        parts = [future.result() for future in self._futures[operation, mode]]
        if large := [run for run in self._work[operation, mode] if row.cases[run.case].more_than]:
            parts.append(self._timed(row, large))
        outcomes = {run: outcome for part, _ in parts for run, outcome in part.items()}
        return outcomes, sum(seconds for _, seconds in parts)

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        for worker in self._workers:
            worker.close()


def _batches(row: Row, runs: Sequence[Run]) -> Iterator[list[Run]]:
    """Split the runs that are not large. A case stays whole, and with its backward pass."""
    batch: list[Run] = []
    for run in runs:
        case = row.cases[run.case]
        is_full = len(batch) * (_COMPILED if case.compiled else 1) >= _BATCH
        if is_full and run.case != batch[-1].case and not case.backward:
            yield batch
            batch = []
        if not case.more_than:
            batch.append(run)
    if batch:
        yield batch

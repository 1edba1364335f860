"""Make one device's memory checks, and run `memory` beside the arithmetic in a burn-in."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, partial

from dtprobe.backends import OpenDevice
from dtprobe.checks.memory import copy_host, names, shared_memory
from dtprobe.checks.memory.device_memory import LEAST_PASSES, MemoryTest
from dtprobe.checks.memory.readings import PatternKernels
from dtprobe.checks.verify.options import Options
from dtprobe.core.devices import Device
from dtprobe.core.problems import RunError
from dtprobe.documents.verify import CheckResult
from dtprobe.runner import Check, NotApplicableError
from dtprobe.system.isolation import StepLimit

# In a burn-in the memory test has the device for this long, and then leaves it for at least as
# long. The arithmetic's launches are several times longer, so the device stays hot.
_TURN_SECONDS = 0.05
_NO_PEERS = "it needs two whole GPUs that use CUDA, or two that use HIP"


class MemoryChecks:
    def __init__(
        self, device: Device, opened: OpenDevice, options: Options, *, cleanup: contextlib.ExitStack
    ) -> None:
        self._device, self._opened, self._options = device, opened, options
        self._cleanup, self._chosen = cleanup, options.memory_checks[device.id]
        self._kernels = cache(partial(PatternKernels, opened))
        self._test: MemoryTest | None = None
        # The background thread's last result.
        self._latest: CheckResult | None = None
        self._background: Future[None] | None = None
        self._stopped = threading.Event()
        self._unskipped_arithmetic: set[str] = set()

    def quick(self) -> list[Check]:
        """Return the checks that come first, since every other check of a GPU needs its copies."""
        checks = [
            Check(names.COPY_HOST, self._copy_host),
            Check(names.SHARED_MEMORY, self._shared_memory),
            Check.skipped(names.COPY_PEER, _NO_PEERS),
        ]
        return [check for check in checks if check.name in self._chosen]

    def with_memory_test(self, arithmetic: Sequence[Check]) -> list[Check]:
        """Return the arithmetic checks and then `memory`, which a burn-in also runs beside them."""
        if names.MEMORY not in self._chosen:
            return list(arithmetic)
        if self._options.duration:
            arithmetic = [
                check._replace(run=partial(self._run_beside_memory_test, check))
                for check in arithmetic
            ]
        self._unskipped_arithmetic = {check.name for check in arithmetic}
        return [*arithmetic, Check(names.MEMORY, self._memory)]

    def _copy_host(self) -> Iterator[object]:
        if not self._opened.target.gpu:
            raise NotApplicableError("a CPU works in the host's memory, and copies nothing")
        kernels, runtime = self._kernels(), self._opened.runtime
        # Only the copies have a time limit. The lock keeps out other threads that load kernels.
        with runtime.lock:
            yield StepLimit(names.COPY_TIMEOUT)
            try:
                yield copy_host.run(self._device.id, runtime, kernels, self._options)
            finally:
                yield StepLimit(None)

    def _shared_memory(self) -> list[CheckResult]:
        return [shared_memory.run(self._device.id, self._opened, self._options)]

    def _memory_test(self) -> MemoryTest:
        """Take the memory on the first call."""
        if not self._test:
            self._test = MemoryTest(self._device, self._opened, self._kernels(), self._options)
        return self._test

    def _run_beside_memory_test(self, check: Check) -> Iterator[object]:
        if not self._background:
            # If this fails, the memory check meets the same error later, and reports it.
            with contextlib.suppress(RunError):
                self._start_in_background()
        try:
            for result in check.run():
                yield result
                # What has been found is reported at once, since bad memory may end the process.
                if self._latest:
                    yield self._latest
        except NotApplicableError:
            self._unskipped_arithmetic.remove(check.name)
            raise

    def _start_in_background(self) -> None:
        self._kernels()  # Some targets can be compiled only on the main thread.
        thread = self._cleanup.enter_context(ThreadPoolExecutor(1))
        self._cleanup.callback(self._stopped.set)
        self._background = thread.submit(self._take_turns)

    def _take_turns(self) -> None:
        test = self._memory_test()
        while not self._stopped.wait(max(test.resting_seconds, _TURN_SECONDS)):
            with self._opened.runtime.lock:
                end = time.monotonic() + _TURN_SECONDS
                while time.monotonic() < end and not test.resting_seconds:
                    self._latest = test.step() or self._latest

    def _memory(self) -> Iterator[CheckResult]:
        self._stopped.set()
        if self._background:
            error = self._background.exception()
            if self._latest:
                yield self._latest
            if error:
                raise error
        with contextlib.closing(self._memory_test()) as test:
            # With no arithmetic to fill a burn-in's time, this check fills it.
            seconds = 0 if self._unskipped_arithmetic else self._options.duration or 0
            deadline = time.monotonic() + seconds
            while test.passes < LEAST_PASSES or time.monotonic() < deadline:
                if result := test.step():
                    yield result

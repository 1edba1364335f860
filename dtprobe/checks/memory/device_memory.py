"""`memory`: fill a device's memory with patterns and their inverses, and read each one back."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

from dtprobe.backends import OpenDevice, host_memory
from dtprobe.backends.memory.kernels import BLOCK_BYTES
from dtprobe.backends.runtime import Buffer, OutOfMemoryError
from dtprobe.checks.memory import names, patterns
from dtprobe.checks.memory.evidence import MemoryEvidence
from dtprobe.checks.memory.readings import PatternKernels, whole_blocks
from dtprobe.checks.verify.options import Options
from dtprobe.core.devices import Device
from dtprobe.core.problems import RunError
from dtprobe.core.text import size
from dtprobe.documents.verify import CheckResult
from dtprobe.probe.environment import max_allocation

# Two patterns and their inverses. A stuck bit then fails twice, and a flipped bit once.
LEAST_PASSES = 4
# Each word of the first pattern and of its inverse rests this long before it is read. That is
# longer than DRAM's refresh period of 64 ms, so a cell that loses its charge too soon is found.
_REST_SECONDS = 0.1
# The passes in between run at full speed. After this many, there is a rest again.
_PASSES_PER_REST = 64
# A GPU needs large buffers to hide the cost of a launch. The host takes small steps, since it
# looks at what is left after each.
_GPU_BUFFER_BYTES, _HOST_BUFFER_BYTES = 4 << 30, 256 << 20
# A GPU keeps this much for the other checks' kernels and buffers, and for its display.
_GPU_RESERVE_BYTES = 256 << 20
_MOST_BUFFERS = 1 << 16
# No probe sees every cache (AMD's Infinity Cache, or the L3 of a CPU's other dies). Allow for this
# much beside each SM, compute unit or logical CPU.
_CACHE_BYTES_PER_UNIT = 4 << 20
_FORMS = ("pattern", "inverse")


@dataclass
class _Region:
    buffer: Buffer
    # Offsets count on from one buffer to the next.
    offset: int
    # When its words were last written, by `time.monotonic`.
    written: float


class MemoryTest:
    """The constructor allocates the memory, and writes the first pattern to it."""

    def __init__(
        self, device: Device, opened: OpenDevice, kernels: PatternKernels, options: Options
    ) -> None:
        self._device, self._runtime, self._kernels = device, opened.runtime, kernels
        self._options, self._on_host = options, device.uses_host_memory
        assert options.memory
        self._memory = options.memory
        self._patterns = patterns.sequence(options.seed, names.MEMORY)
        self._pattern = next(self._patterns)
        self._evidence = MemoryEvidence(nbytes=0)
        self._regions: list[_Region] = []
        self.passes = 0
        if self._on_host:
            _volunteer_for_the_oom_killer()
        room = self._room()
        self._take_and_fill(min(self._memory.nbytes or room, room))
        # A test that would fit in the caches pushes its words out of them by writing other memory.
        reported = device.details.get("cache_bytes") or 0
        caches = max(2 * reported, _CACHE_BYTES_PER_UNIT * (opened.units or 1))
        tested = self._evidence.nbytes
        self._cache_evictors = list(
            self._allocate(min(caches, room - tested) if tested < caches else 0)
        )
        self._launches = self._launch_for_ever()
        # The time before which the next launch may not begin.
        self._due = next(self._launches)

    def _take_and_fill(self, wanted: int) -> None:
        # The host's memory counts as used only once it is written, so each buffer is written
        # before the next is allocated.
        for buffer in self._allocate(wanted):
            offset = self._evidence.nbytes
            self._kernels.run(buffer, write=self._pattern, offset=offset)
            self._regions.append(_Region(buffer, offset, time.monotonic()))
            self._evidence.nbytes += buffer.nbytes
        if not self._regions:
            raise RunError(f"{self._device.id} has no free memory to spare for the test")
        self._evidence.note_written(self._pattern)

    def _room(self) -> int:
        """Return how much the test may take."""
        free = self._runtime.free_bytes()
        if self._device.kind == "gpu":
            if self._on_host:
                # The driver counts the page cache as used, though Linux drops it to make room
                # (NVIDIA's known issues of DGX Spark). The host's share allows for that.
                free = max(free, self._device.memory_bytes or 0)
            free -= min(_GPU_RESERVE_BYTES, free // 2)
        return min(free, self._memory.host_share) if self._on_host else free

    def _allocate(self, wanted: int) -> Iterator[Buffer]:
        """Take buffers until they add up to `wanted`, or the device or the host has no more."""
        floor, limit = self._memory.host_floor, max_allocation()
        step = min(_HOST_BUFFER_BYTES, floor) if self._on_host else _GPU_BUFFER_BYTES
        step = whole_blocks(min(max(step, BLOCK_BYTES), limit or step))
        for _ in range(_MOST_BUFFERS):
            nbytes = min(step, wanted) // BLOCK_BYTES * BLOCK_BYTES
            if not nbytes or host_memory.free_bytes() < floor:
                return
            try:
                buffer = self._runtime.allocate(nbytes)
            except OutOfMemoryError:
                step = nbytes // 2
                continue
            wanted -= nbytes
            yield buffer

    @property
    def resting_seconds(self) -> float:
        """Return how long `step` would wait."""
        return max(self._due - time.monotonic(), 0)

    def step(self) -> CheckResult | None:
        """Make the next launch, once its words have rested. Return the result if it has changed.

        A fault counts at once, but a pass only when each bit has been tried as 0 and as 1.
        """
        time.sleep(self.resting_seconds)
        passes, wrong_words = self.passes, self._evidence.wrong_words
        self._due = next(self._launches)
        changed = self.passes > max(passes, 1) or self._evidence.wrong_words > wrong_words
        return self._result() if changed else None

    def _launch_for_ever(self) -> Iterator[float]:
        """Before each launch, yield the time at which it is due."""
        for number in count():
            old, new = self._pattern, next(self._patterns)
            rest = _REST_SECONDS if number % _PASSES_PER_REST < 2 else 0
            self._evidence.note_written(new)
            for buffer in self._cache_evictors:
                yield 0
                self._kernels.run(buffer, write=new)
                for region in self._regions:
                    region.written = time.monotonic()
            for region in self._regions:
                yield region.written + rest
                wrong = self._kernels.run(region.buffer, check=old, write=new, offset=region.offset)
                region.written = time.monotonic()
                self._evidence.add(wrong, _FORMS[number % 2])
            self._pattern, self.passes = new, number + 1

    def _result(self) -> CheckResult:
        result = self._evidence.result(device=self._device.id, check=names.MEMORY, forms=_FORMS)
        asked, tested = self._memory.nbytes, self._evidence.nbytes
        if not result.reason and asked and tested < asked:
            reason = f"{size(asked)} was asked for, and only {size(tested)} could be spared"
            result = replace(result, reason=reason)
        seconds = self._options.duration
        burn_in = {"--seed": self._options.seed, "--duration": f"{seconds:g}"} if seconds else {}
        return replace(
            result,
            bytes_total=self._device.memory_bytes,
            passes=self.passes,
            seed=self._options.seed,
            repeat=self._options.command(self._device.id, names.MEMORY, burn_in),
        )

    def close(self) -> None:
        while self._regions:
            self._runtime.free(self._regions.pop().buffer)
        while self._cache_evictors:
            self._runtime.free(self._cache_evictors.pop())


def _volunteer_for_the_oom_killer() -> None:
    """If the host runs out of memory after all, Linux should end this test and not a user's job."""
    with contextlib.suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000", encoding="ascii")

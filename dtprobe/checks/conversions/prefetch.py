"""Prepare the next checks while one runs. LLVM and numpy release the GIL as they work."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Generic, TypeVar

from dtprobe.core.operations import Conversion
from dtprobe.core.problems import RunError
from dtprobe.system.hints import THREAD_LIMITS

Made = TypeVar("Made")


class Prefetcher(Generic[Made]):
    """Call `make` for each conversion in order, on a background thread."""

    def __init__(self, make: Callable[[Conversion], Made], order: Sequence[Conversion]) -> None:
        self._make, self._order = make, order
        self._thread = ThreadPoolExecutor(1)
        self._futures: dict[Conversion, Future[Made]] = {}

    def start(self, at: int = 0) -> None:
        try:
            self._futures = {
                each: self._thread.submit(self._make, each) for each in self._order[at:]
            }
        except RuntimeError as cause:
            raise RunError(f"could not start a thread: {cause}; see {THREAD_LIMITS}") from None

    def take(self, conversion: Conversion) -> Future[Made]:
        if conversion not in self._futures:
            # After a crash, the new process does not begin with the first check.
            self.start(self._order.index(conversion))
        return self._futures.pop(conversion)

"""Load code, copy buffers, launch. A runtime knows no number formats."""

from __future__ import annotations

from typing import Any, Protocol

from numpy.typing import NDArray


class Runtime(Protocol):
    # The driver or platform version, for the report.
    version: str | None

    def load(self, code: bytes) -> None:
        """Make this the code whose kernels `launch` runs."""

    def launch(self, kernel: str, source: NDArray[Any], result: NDArray[Any], team: int) -> float:
        """Run one item for each row of `source`, changing that row of `result` in place.

        A GPU starts `team` threads for each item. Returns the seconds that the kernel took.
        """

    def close(self) -> None: ...

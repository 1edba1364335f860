"""An OpenCL device that takes SPIR-V."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from dtprobe.core.problems import RunError
from dtprobe.system import debug


@contextlib.contextmanager
def _checked() -> Iterator[None]:
    try:
        yield
    except cl.Error as cause:
        debug.trace(str(cause))
        # pyopencl repeats its first clause, and then adds the build log.
        raise RunError(str(cause).splitlines()[0].partition(" - ")[0]) from None


class OpenCl:
    def __init__(self, device: Any, group: int, buffer_bytes: int) -> None:
        self.version: str | None = device.driver_version
        self._kernels: dict[str, Any] = {}
        languages = ""
        with contextlib.suppress(cl.Error):  # OpenCL before 2.1 does not know the question
            languages = device.il_version
        if "SPIR-V" not in languages:
            raise RunError(f"the OpenCL driver ({device.version.strip()}) does not take SPIR-V")
        with _checked():
            self._group = min(group, device.max_work_group_size)
            self._context = cl.Context([device])
            self._queue = cl.CommandQueue(self._context)
            flags = cl.mem_flags.READ_WRITE
            self._buffers = [cl.Buffer(self._context, flags, buffer_bytes) for _ in range(2)]

    def load(self, code: bytes) -> None:
        with _checked():
            program = cl.Program(self._context, code).build()
            self._kernels = {kernel.function_name: kernel for kernel in program.all_kernels()}

    def launch(self, kernel: str, source: NDArray[Any], result: NDArray[Any], team: int) -> float:
        function, queue = self._kernels[kernel], self._queue
        threads = -(-len(source) * team // self._group) * self._group
        with _checked():
            for buffer, array in zip(self._buffers, (source, result), strict=True):
                cl.enqueue_copy(queue, buffer, array)
            for index, argument in enumerate([*self._buffers, np.uint32(len(source))]):
                function.set_arg(index, argument)
            began = time.perf_counter()
            cl.enqueue_nd_range_kernel(queue, function, (threads,), (self._group,)).wait()
            seconds = time.perf_counter() - began
            cl.enqueue_copy(queue, result, self._buffers[1])
        return seconds

    def close(self) -> None:
        with _checked():
            for buffer in self._buffers:
                buffer.release()

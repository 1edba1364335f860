"""A CUDA or HIP device. It takes two plain buffers and changes no setting."""

from __future__ import annotations

import contextlib
import ctypes
import time
from typing import Any

from numpy.typing import NDArray

from dtprobe.core.problems import RunError
from dtprobe.execution.native.runtimes import comgr
from dtprobe.system.drivers import Api, Driver


class Gpu:
    def __init__(self, api: Api, index: int, group: int, buffer_bytes: int) -> None:
        self.driver = driver = Driver(api)
        self.device: int = driver.get("device", index)
        self.version: str | None = driver.version()
        self._index, self._group, self._buffer_bytes = index, group, buffer_bytes
        self._buffers: list[int] = []
        self._module: int | None = None
        self._cleanup = contextlib.ExitStack()

    def _open(self) -> None:
        """Only now does the device get a context, after the caller has seen that it is the one."""
        driver = self.driver
        with contextlib.ExitStack() as cleanup:
            if driver.api == "cuda":
                context = driver.get("retain", self.device)
                cleanup.callback(driver.call, "release", self.device)
                driver.call("make_current", context)
            else:
                driver.call("set_device", self._index)
            buffers = []
            for _ in range(2):
                buffers.append(driver.get("allocate", self._buffer_bytes))
                cleanup.callback(driver.call, "free", buffers[-1])
            cleanup.callback(self._unload)
            self._buffers, self._cleanup = buffers, cleanup.pop_all()

    def load(self, code: bytes) -> None:
        # HIP may read the image at the first launch, so it is kept.
        image = comgr.link(code) if self.driver.api == "hip" else code
        if not self._buffers:
            self._open()
        self._unload()
        self._module, self._image = self.driver.get("load", image), image

    def launch(self, kernel: str, source: NDArray[Any], result: NDArray[Any], team: int) -> float:
        driver = self.driver
        if max(source.nbytes, result.nbytes) > self._buffer_bytes:
            raise RunError("a launch does not fit the device buffers")
        function = driver.get("function", self._module, kernel.encode())
        for buffer, array in zip(self._buffers, (source, result), strict=True):
            driver.call("upload", buffer, array.ctypes.data, array.nbytes)
        values = [*map(ctypes.c_uint64, self._buffers), ctypes.c_uint32(len(source))]
        arguments = (ctypes.c_void_p * 3)(*map(ctypes.addressof, values))
        groups = -(-len(source) * team // self._group)
        # An upload may still be on its way, and is not the kernel's time.
        driver.call("synchronize")
        began = time.perf_counter()
        driver.call("launch", function, groups, 1, 1, self._group, 1, 1, 0, None, arguments, None)
        driver.call("synchronize")
        seconds = time.perf_counter() - began
        driver.call("download", result.ctypes.data, self._buffers[1], result.nbytes)
        return seconds

    def _unload(self) -> None:
        module, self._module = self._module, None
        if module is not None:
            self.driver.call("unload", module)

    def close(self) -> None:
        self._cleanup.close()

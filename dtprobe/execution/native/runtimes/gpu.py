"""A CUDA or HIP device. It takes a few plain buffers and changes no setting."""

from __future__ import annotations

import contextlib
import ctypes
import time
from functools import partial

from dtprobe.execution.native.runtimes import Launch, Launcher, comgr
from dtprobe.system.drivers import Api, Driver


class GpuRuntime:
    def __init__(self, api: Api, index: int, group: int) -> None:
        self.driver = driver = Driver(api)
        self.device: int = driver.get("device", index)
        self.version: str | None = driver.version()
        self._index, self._group, self._open = index, group, False
        # By a launch's order of buffers: each one's address and size.
        self._buffers: dict[int, tuple[int, int]] = {}
        # HIP may read an image at the first launch, so each is kept.
        self._images: list[bytes] = []
        self._cleanup = contextlib.ExitStack()

    def load(self, code: bytes) -> Launcher:
        driver = self.driver
        self._images.append(comgr.link(code) if driver.api == "hip" else code)
        # Only now does the device get a context, after the caller has seen that it is the one.
        if not self._open and driver.api == "cuda":
            context = driver.get("retain", self.device)
            self._cleanup.callback(driver.call, "release", self.device)
            driver.call("make_current", context)
        elif not self._open:
            driver.call("set_device", self._index)
        self._open = True
        module = driver.get("load", self._images[-1])
        self._cleanup.callback(driver.call, "unload", module)
        return partial(self._launch, module)

    def _launch(self, module: int, launch: Launch) -> float:
        driver, arrays = self.driver, (*launch.inputs, *launch.outputs)
        function = driver.get("function", module, launch.kernel.encode())
        buffers = [self._buffer(place, array.nbytes) for place, array in enumerate(arrays)]
        for buffer, array in zip(buffers, arrays, strict=True):
            driver.call("upload", buffer, array.ctypes.data, array.nbytes)
        values = [*map(ctypes.c_uint64, buffers), ctypes.c_uint32(launch.items)]
        arguments = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
        groups = -(-launch.items * launch.team // self._group)
        # An upload may still be on its way, and is not the kernel's time.
        driver.call("synchronize")
        began = time.perf_counter()
        driver.call("launch", function, groups, 1, 1, self._group, 1, 1, 0, None, arguments, None)
        driver.call("synchronize")
        seconds = time.perf_counter() - began
        for buffer, array in zip(buffers[len(launch.inputs) :], launch.outputs, strict=True):
            driver.call("download", array.ctypes.data, buffer, array.nbytes)
        return seconds

    def _buffer(self, place: int, size: int) -> int:
        if place in self._buffers and self._buffers[place][1] < size:
            self.driver.call("free", self._buffers.pop(place)[0])
        if place not in self._buffers:
            self._buffers[place] = self.driver.get("allocate", size), size
        return self._buffers[place][0]

    def close(self) -> None:
        with self._cleanup:
            for address, _ in self._buffers.values():
                self.driver.call("free", address)

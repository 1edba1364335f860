"""Run kernels on an AMD GPU, through HIP."""

from __future__ import annotations

import os

from dtprobe.backends.driver_runtime import DriverRuntime
from dtprobe.backends.hip import comgr
from dtprobe.backends.hip.target import RDNA, hip_target
from dtprobe.backends.runtime import Launcher, Runtime
from dtprobe.backends.target import Target
from dtprobe.core.devices import Device
from dtprobe.system import rocm
from dtprobe.system.drivers import Driver

# These are values of hipDeviceAttribute_t, in hip_runtime_api.h.
_MULTIPROCESSOR_COUNT, _MAX_SHARED_MEMORY_PER_BLOCK = 63, 74


def open(device: Device) -> tuple[Target, Runtime]:
    # The runtime comes first, so that a missing driver is the error that is reported.
    runtime = HipRuntime(device)
    return hip_target(device.arch, device.details.get("overridden_arch")), runtime


class HipRuntime(DriverRuntime):
    def __init__(self, device: Device) -> None:
        library = device.details.get("runtime_library")
        super().__init__(device, Driver("hip", library))
        self._comgr = rocm.load(rocm.COMGR, library)
        # Under WSL2 and on Windows, the probe has no kernel driver to ask for the count.
        self.units = device.details.get("compute_units") or self._count_units(device.arch or "")
        # HIP may read an image as late as the first launch, so each one is kept.
        self._images: list[bytes] = []

    def _count_units(self, arch: str) -> int | None:
        """On RDNA, HIP counts pairs of compute units unless GPU_ENABLE_WGP_MODE is off.

        See `maxComputeUnits_` in ROCclr's rocdevice.cpp and paldevice.cpp.
        """
        count: int = self._driver.get("attribute", _MULTIPROCESSOR_COUNT, self._index)
        switched_off = os.environ.get("GPU_ENABLE_WGP_MODE") in ("0", "false")
        return (2 * count if arch.startswith(RDNA) and not switched_off else count) or None

    def _make_current(self) -> None:
        self._driver.call("set_device", self._index)

    def _peer_handle(self) -> int:
        return self._index

    def shared_memory_bytes(self) -> int:
        return int(self._driver.get("attribute", _MAX_SHARED_MEMORY_PER_BLOCK, self._index))

    def load(self, code: bytes) -> Launcher:
        image = comgr.link(self._comgr, code)
        self._images.append(image)
        return super().load(image)

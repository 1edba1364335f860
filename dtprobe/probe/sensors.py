"""Read a device's temperature, power and clock, and count the programs that use it."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import partial

from dtprobe.core.devices import Device
from dtprobe.probe.sensor_reading import SensorReading
from dtprobe.probe.system import System, number

__all__ = ["SensorReading", "sampler"]

# The kernel's hwmon drivers for Intel's and AMD's CPUs.
_CPU_SENSORS = ("coretemp", "k10temp")
_KFD = "sys/class/kfd/kfd"


def sampler(device: Device) -> Callable[[], SensorReading]:
    """Return a function that takes a sample. Call this only in an isolated child process."""
    if device.driver == "cuda":
        from dtprobe.probe.nvidia import sensors

        return sensors.sampler(device)
    system = System.current()
    if device.kind == "cpu":
        folders = [f"sys/class/hwmon/{name}" for name in system.entries("sys/class/hwmon")]
        folders = [each for each in folders if system.read(f"{each}/name") in _CPU_SENSORS]
    else:
        parent = f"sys/bus/pci/devices/{device.pci_address}/hwmon"
        folders = [f"{parent}/{name}" for name in system.entries(parent)]
    gpu_id = system.read(f"{_KFD}/topology/nodes/{device.details.get('kfd_node')}/gpu_id")
    return partial(_from_sysfs, system, folders, gpu_id)


def _from_sysfs(system: System, folders: Sequence[str], gpu_id: str | None) -> SensorReading:
    """The names and units are those of Linux's Documentation/gpu/amdgpu/thermal.rst."""

    def highest(pattern: str, per_unit: int) -> float | None:
        readings = (
            number(system.read(f"{folder}/{name}"))
            for folder in folders
            for name in system.entries(folder)
            if re.fullmatch(pattern, name)
        )
        return max((each / per_unit for each in readings if each), default=None)

    megahertz = highest("freq1_input", 10**6)
    return SensorReading(
        celsius=highest(r"temp\d+_input", 10**3),
        watts=highest("power1_(average|input)", 10**6),
        watts_limit=highest("power1_cap", 10**6),
        clock_mhz=round(megahertz) if megahertz else None,
        processes=_kfd_processes(system, gpu_id) if gpu_id else None,
    )


def _kfd_processes(system: System, gpu_id: str) -> int:
    """Every ROCm process has an entry for every GPU, so count those that hold memory on this one.

    Starting the runtime takes a few pages on each GPU, which is not yet a use of it.
    """
    files = (f"{_KFD}/proc/{pid}/vram_{gpu_id}" for pid in system.entries(f"{_KFD}/proc"))
    return sum((number(system.read(file)) or 0) > 16 << 20 for file in files)

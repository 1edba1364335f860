"""Read a device's temperature, power and clock, and count the programs that use it."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from dtprobe.core.devices import Device
from dtprobe.probe.system import System, number
from dtprobe.probe.vendor_query import FieldReader

# The kernel's hwmon drivers for Intel's and AMD's CPUs.
_CPU_SENSORS = ("coretemp", "k10temp")
_KFD = "sys/class/kfd/kfd"
# The bits of nvmlClocksEventReasons in nvml.h, but for the one that says that the GPU is idle.
_THROTTLE_REASONS = {
    0x2: "clock-setting",
    0x4: "power-cap",
    0x8: "hardware-slowdown",
    0x10: "sync-boost",
    0x20: "thermal",
    0x40: "hardware-thermal",
    0x80: "power-brake",
    0x100: "display-clock",
}


class SensorReading(NamedTuple):
    """One sample. None stands for whatever the device or its driver does not report."""

    celsius: float | None = None
    watts: float | None = None
    watts_limit: float | None = None
    clock_mhz: int | None = None
    throttle_reasons: frozenset[str] | None = None
    # Memory errors that ECC has corrected since the driver was loaded.
    corrected_errors: int | None = None
    # The processes that compute on the GPU, which may include one of dtprobe's.
    processes: int | None = None


def sampler(device: Device) -> Callable[[], SensorReading]:
    """Return a function that takes a sample. Call this only in an isolated child process."""
    if device.driver == "cuda":
        return _nvml_sampler(device)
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


def _nvml_sampler(device: Device) -> Callable[[], SensorReading]:
    import pynvml as nvml

    try:
        nvml.nvmlInit()
        own = nvml.nvmlDeviceGetHandleByUUID(device.uuid or "")
        # A MIG slice has processes of its own, but only its card has sensors.
        parent = device.details.get("parent_uuid")
        card = nvml.nvmlDeviceGetHandleByUUID(parent) if parent else own
    except nvml.NVMLError:
        return SensorReading
    return partial(_from_nvml, nvml, card, own)


def _from_nvml(nvml: Any, card: Any, own: Any) -> SensorReading:
    read = partial(FieldReader(nvml.NVMLError).read, None)
    milliwatts = read(nvml.nvmlDeviceGetPowerUsage, card)
    limit = read(nvml.nvmlDeviceGetEnforcedPowerLimit, card)
    # Newer drivers keep this call beside its new name, and older ones have only this.
    bits = read(nvml.nvmlDeviceGetCurrentClocksThrottleReasons, card)
    reasons = frozenset(name for bit, name in _THROTTLE_REASONS.items() if (bits or 0) & bit)
    processes = read(nvml.nvmlDeviceGetComputeRunningProcesses, own)
    corrected_since_load = nvml.NVML_MEMORY_ERROR_TYPE_CORRECTED, nvml.NVML_VOLATILE_ECC
    return SensorReading(
        celsius=read(nvml.nvmlDeviceGetTemperature, card, nvml.NVML_TEMPERATURE_GPU),
        watts=milliwatts and milliwatts / 1000,
        watts_limit=limit and limit / 1000,
        clock_mhz=read(nvml.nvmlDeviceGetClockInfo, card, nvml.NVML_CLOCK_SM),
        throttle_reasons=None if bits is None else reasons,
        corrected_errors=read(nvml.nvmlDeviceGetTotalEccErrors, card, *corrected_since_load),
        processes=None if processes is None else len(processes),
    )

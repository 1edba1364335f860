"""Read an NVIDIA GPU's sensors, and count its compute processes, through NVML."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import pynvml as nvml

from dtprobe.core.devices import Device
from dtprobe.probe.sensor_reading import SensorReading
from dtprobe.probe.vendor_query import FieldReader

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
_CORRECTED_SINCE_LOAD = (nvml.NVML_MEMORY_ERROR_TYPE_CORRECTED, nvml.NVML_VOLATILE_ECC)


def sampler(device: Device) -> Callable[[], SensorReading]:
    try:
        nvml.nvmlInit()
        own = nvml.nvmlDeviceGetHandleByUUID(device.uuid or "")
        # A MIG slice has processes of its own, but only its card has sensors.
        parent = device.details.get("parent_uuid")
        card = nvml.nvmlDeviceGetHandleByUUID(parent) if parent else own
    except nvml.NVMLError:
        return SensorReading
    return partial(_sample, card, own)


def _sample(card: Any, own: Any) -> SensorReading:
    read = partial(FieldReader(nvml.NVMLError).read, None)
    milliwatts = read(nvml.nvmlDeviceGetPowerUsage, card)
    limit = read(nvml.nvmlDeviceGetEnforcedPowerLimit, card)
    # Newer drivers keep this call beside its new name, and older ones have only this.
    bits = read(nvml.nvmlDeviceGetCurrentClocksThrottleReasons, card)
    reasons = frozenset(name for bit, name in _THROTTLE_REASONS.items() if (bits or 0) & bit)
    processes = read(nvml.nvmlDeviceGetComputeRunningProcesses, own)
    return SensorReading(
        celsius=read(nvml.nvmlDeviceGetTemperature, card, nvml.NVML_TEMPERATURE_GPU),
        watts=milliwatts and milliwatts / 1000,
        watts_limit=limit and limit / 1000,
        clock_mhz=read(nvml.nvmlDeviceGetClockInfo, card, nvml.NVML_CLOCK_SM),
        throttle_reasons=None if bits is None else reasons,
        corrected_errors=read(nvml.nvmlDeviceGetTotalEccErrors, card, *_CORRECTED_SINCE_LOAD),
        processes=None if processes is None else len(processes),
    )

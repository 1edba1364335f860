"""List NVIDIA's GPUs through NVML, which ignores the masks. This runs in a child process."""

import sys
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import pynvml as nvml

from dtprobe.catalog.architectures import sm_name
from dtprobe.core.devices import Details, Device, normal_pci
from dtprobe.core.fallback import MIG_MODE
from dtprobe.core.problems import Problem, error
from dtprobe.probe.nvidia import COMPUTE_MODES, faults
from dtprobe.probe.vendor_query import FieldReader, unread_fields
from dtprobe.system.drivers import cuda_version
from dtprobe.system.hints import SYSTEM_LOG

if sys.platform == "win32":
    _RESET = f"Restart the computer; {SYSTEM_LOG} shows the error."
    _ACCESS = "Try again as an administrator, and check the GPU in Device Manager."
else:
    _RESET = "Reset it with `nvidia-smi -r` or reboot; `dmesg` shows the Xid error."
    _ACCESS = "Check the permissions of /dev/nvidia*, and the job's or container's device list."
# For each nvmlReturn_t: the problem's code, its message and its hint.
_FAULTS = {
    4: ("no-permission", "NVML was denied access", _ACCESS),
    15: ("gpu-lost", "the GPU has fallen off the bus", _RESET),
    16: ("gpu-lost", "the GPU needs a reset", _RESET),
    17: ("no-permission", "the operating system blocks access to the GPU", _ACCESS),
    18: (
        "driver-mismatch",
        "NVIDIA driver/library version mismatch",
        "The driver was updated under a running kernel module: reboot, or reload the modules.",
    ),
}
# The driver is not loaded, the library is missing, or it lacks the calls (as a Jetson's does).
_UNAVAILABLE = (9, 12, 13)
# An empty MIG slot is NOT_FOUND, or INVALID_ARGUMENT on some drivers (go-nvlib skips both).
_EMPTY_SLOT = (6, 2)
_LOST = (nvml.NVMLError_GpuIsLost, nvml.NVMLError_ResetRequired)


def read() -> Iterator[Device | Problem | str]:
    try:
        nvml.nvmlInit()
    except nvml.NVMLError as cause:
        yield str(cause) if cause.value in _UNAVAILABLE else _fault(cause, "cuda")
        return
    try:
        system = FieldReader(nvml.NVMLError, UnicodeError)
        runtime = system.read("CUDA version", nvml.nvmlSystemGetCudaDriverVersion)
        driver = system.read("driver version", nvml.nvmlSystemGetDriverVersion)
        shared: Details = {
            "backend": "nvml",
            "driver_version": driver or None,
            "cuda_version": runtime and cuda_version(runtime),
        }
        for index in range(nvml.nvmlDeviceGetCount()):
            blank = Device(f"nvidia:{index}", "gpu", "NVIDIA", details=shared)
            try:
                yield from _gpu(blank, nvml.nvmlDeviceGetHandleByIndex(index), system)
            except nvml.NVMLError as cause:
                yield blank
                yield _fault(cause, blank.id)
    except nvml.NVMLError as cause:
        yield _fault(cause, "cuda")
    finally:
        FieldReader(nvml.NVMLError).read(None, nvml.nvmlShutdown)


def _fault(cause: Any, device: str) -> Problem:
    other = ("driver-error", f"NVML failed: {cause}", f"Run `nvidia-smi`, and see {SYSTEM_LOG}.")
    code, message, hint = _FAULTS.get(cause.value, other)
    return error(code, message, hint, device)


def _memory(handle: Any) -> int | None:
    return int(nvml.nvmlDeviceGetMemoryInfo(handle).total) or None


def _gpu(blank: Device, handle: Any, system: FieldReader) -> list[Device | Problem]:
    # A handle outlives its GPU, so any call may be the one that finds it gone.
    fields = FieldReader(nvml.NVMLError, UnicodeError, fatal=_LOST)
    read = fields.read
    capability = read("architecture", nvml.nvmlDeviceGetCudaComputeCapability, handle)
    mig = (read(None, nvml.nvmlDeviceGetMigMode, handle) or [0])[0] == 1
    ecc = read(None, nvml.nvmlDeviceGetEccMode, handle)
    gpu = replace(
        blank,
        name=read("name", nvml.nvmlDeviceGetName, handle) or None,
        arch=sm_name(*capability) if capability and capability[0] else None,
        uuid=read("UUID", nvml.nvmlDeviceGetUUID, handle) or None,
        pci_address=normal_pci(
            read("PCI address", lambda: nvml.nvmlDeviceGetPciInfo(handle).busId)
        ),
        # The memory of a GPU in MIG mode takes privilege to read.
        memory_bytes=read(None if mig else "memory", _memory, handle),
        hidden_by=MIG_MODE if mig else None,
        details={
            **blank.details,
            "clock_mhz": read(None, nvml.nvmlDeviceGetMaxClockInfo, handle, nvml.NVML_CLOCK_SM),
            "ecc": ecc and bool(ecc[0]),
            **faults.read(handle, _LOST),
            "compute_mode": COMPUTE_MODES.get(read(None, nvml.nvmlDeviceGetComputeMode, handle)),
        },
    )
    answers: list[Device | Problem] = [gpu]
    answers += unread_fields(gpu.id, system.unread | fields.unread)
    for slot in range(nvml.nvmlDeviceGetMaxMigDeviceCount(handle) if mig else 0):
        try:
            answers += _slice(gpu, slot, nvml.nvmlDeviceGetMigDeviceHandleByIndex(handle, slot))
        except nvml.NVMLError as cause:
            # The loop goes on after an empty slot, since later slots may be in use.
            if cause.value not in _EMPTY_SLOT:
                answers.append(_fault(cause, "cuda"))
    return answers


def _slice(parent: Device, slot: int, handle: Any) -> list[Device | Problem]:
    fields = FieldReader(nvml.NVMLError, UnicodeError)
    attributes = fields.read(None, nvml.nvmlDeviceGetAttributes, handle)
    device = replace(
        parent,
        id=f"{parent.id}.{slot}",
        name=fields.read(None, nvml.nvmlDeviceGetName, handle) or parent.name,
        uuid=fields.read("UUID", nvml.nvmlDeviceGetUUID, handle) or None,
        memory_bytes=fields.read("memory", _memory, handle),
        hidden_by=None,
        details={
            **parent.details,
            "parent_uuid": parent.uuid,
            "gpu_instance": fields.read(None, nvml.nvmlDeviceGetGpuInstanceId, handle),
            "compute_instance": fields.read(None, nvml.nvmlDeviceGetComputeInstanceId, handle),
            "compute_units": attributes and attributes.multiprocessorCount,
        },
    )
    return [device, *unread_fields(device.id, fields.unread)]

"""List the GPUs that the CUDA driver or HIP shows, in its order. This runs in a child process.

No context is created, so the GPUs' memory and jobs are left alone.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from dtprobe.catalog.architectures import sm_name
from dtprobe.core.devices import Details, Device, normal_pci
from dtprobe.core.problems import Problem, RunError, error
from dtprobe.probe.nvidia import COMPUTE_MODES
from dtprobe.probe.vendor_query import FieldReader, unread_fields
from dtprobe.system import drivers
from dtprobe.system.drivers import Api, Driver, DriverError
from dtprobe.system.hints import SYSTEM_LOG

# CUdevice_attribute.
CUDA_ATTRIBUTES = {
    "MAX_THREADS_PER_BLOCK": 1,
    "MAX_SHARED_MEMORY_PER_BLOCK": 8,
    "WARP_SIZE": 10,
    "CLOCK_RATE": 13,
    "MULTIPROCESSOR_COUNT": 16,
    "INTEGRATED": 18,
    "COMPUTE_MODE": 20,
    "ECC_ENABLED": 32,
    "L2_CACHE_SIZE": 38,
    "COMPUTE_CAPABILITY_MAJOR": 75,
    "COMPUTE_CAPABILITY_MINOR": 76,
}
# Several times the size of any hipDeviceProp_t so far.
_HIP_PROPERTIES_BYTES = 1 << 14


def read(api: Api, library: str) -> Iterator[Device | Problem | str]:
    try:
        driver = Driver(api, library)
        count = driver.get("count")
    except DriverError as cause:
        if cause.status == drivers.STUB_LIBRARY:
            yield str(cause)
        # CUDA gives INVALID_DEVICE when its mask names a GPU twice, and older HIP gives it when
        # there is no GPU.
        elif cause.status not in (drivers.NO_DEVICE, drivers.INVALID_DEVICE):
            hint = f"No GPU program will start until this works. For the cause, see {SYSTEM_LOG}."
            yield error("driver-error", str(cause), hint, api)
        return
    except RunError as cause:
        yield str(cause)
        return
    for index in range(count):
        handle, fields = driver.get("device", index), FieldReader(RunError)
        device = Device(
            f"{api}:{index}",
            "gpu",
            name=fields.read("name", driver.text, "name", handle) or None,
            pci_address=normal_pci(fields.read("PCI address", driver.text, "pci", handle)),
            memory_bytes=fields.read("memory", driver.get, "memory", handle),
            details={"backend": api},
        )
        version = fields.read(None, driver.version)
        device.details.update(
            {"cuda_version": version} if api == "cuda" else {"hip_version": version}
        )
        yield (_cuda if api == "cuda" else _hip)(device, driver, handle, fields)
        yield from unread_fields(device.id, fields.unread)


def _cuda(device: Device, driver: Driver, handle: int, fields: FieldReader) -> Device:
    values: dict[str, Any] = {
        name: fields.read(None, driver.get, "attribute", number, handle)
        for name, number in CUDA_ATTRIBUTES.items()
    }
    major, minor = values["COMPUTE_CAPABILITY_MAJOR"], values["COMPUTE_CAPABILITY_MINOR"]
    uuid = fields.read("UUID", driver.cuda_uuid, handle)
    details: Details = {
        "max_work_group_size": values["MAX_THREADS_PER_BLOCK"],
        "local_memory_bytes": values["MAX_SHARED_MEMORY_PER_BLOCK"],
        "sub_group_sizes": [values["WARP_SIZE"]] if values["WARP_SIZE"] else None,
        "clock_mhz": (values["CLOCK_RATE"] or 0) // 1000 or None,
        "compute_units": values["MULTIPROCESSOR_COUNT"] or None,
        "ecc": None if values["ECC_ENABLED"] is None else bool(values["ECC_ENABLED"]),
        "compute_mode": COMPUTE_MODES.get(values["COMPUTE_MODE"]),
        "cache_bytes": values["L2_CACHE_SIZE"] or None,
    }
    return replace(
        device,
        vendor="NVIDIA",
        arch=sm_name(major, minor) if major and minor is not None else None,
        integrated=None if values["INTEGRATED"] is None else bool(values["INTEGRATED"]),
        uuid=uuid and f"GPU-{uuid}",
        details={**device.details, **details},
    )


def _hip(device: Device, driver: Driver, handle: int, fields: FieldReader) -> Device:
    # The struct's layout changes between releases, but it starts with a name of 256 bytes, and
    # gcnArchName is the only text after that.
    properties = fields.read(None, driver.raw, "properties", _HIP_PROPERTIES_BYTES, handle) or b""
    arch = re.search(rb"gfx[0-9]{1,3}[0-9a-f](?=[-:\0])", properties[256:])
    # hipUUID holds ROCr's 16 hex digits, as text.
    digits = re.fullmatch(
        rb"[0-9a-f]{16}", fields.read(None, driver.raw, "uuid", 16, handle) or b""
    )
    uuid = f"GPU-{digits[0].decode()}" if digits else None
    return replace(device, vendor="AMD", arch=arch[0].decode() if arch else None, uuid=uuid)

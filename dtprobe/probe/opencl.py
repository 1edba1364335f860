"""List OpenCL's devices, numbered across all its platforms. This runs in a child process."""

import ctypes
import struct
import sys
import uuid
from collections.abc import Iterator
from typing import Any

import pyopencl as cl

from dtprobe.catalog import gpus
from dtprobe.catalog.architectures import gfx_version, intel_name, sm_name
from dtprobe.core.devices import Device, pci_address
from dtprobe.core.problems import Problem, RunError, error
from dtprobe.probe.inventory.gpu import PCI_VENDORS
from dtprobe.probe.vendor_query import FieldReader

# CL_DEVICE_NOT_FOUND, and the loader's CL_PLATFORM_NOT_FOUND_KHR.
_NONE_FOUND = (-1, -1001)
_CONFIG_BITS = ("denorm", "inf_nan", "round_to_nearest", "round_to_zero", "round_to_inf", "fma")
_CONFIGS = {
    "half": gpus.OPENCL_HALF,
    "single": gpus.OPENCL_SINGLE,
    "double": gpus.OPENCL_DOUBLE,
}
# Queries from cl_ext.h that pyopencl does not offer, keyed by the extension that adds each.
_QUERIES = {
    "cl_khr_device_uuid": 0x106A,
    "cl_khr_pci_bus_info": 0x410F,
    "cl_intel_required_subgroup_size": 0x4108,
    "cl_intel_device_attribute_query": 0x4250,
}


def _listed(function: Any, problems: list[Problem]) -> list[Any]:
    try:
        return list(function())
    except cl.Error as cause:
        if cause.code not in _NONE_FOUND:
            hint = "Check the OpenCL drivers with `clinfo`."
            problems.append(error("driver-error", f"OpenCL: {cause}", hint, "opencl"))
        return []


def _handles(problems: list[Problem]) -> list[Any]:
    platforms = _listed(cl.get_platforms, problems)
    return [device for each in platforms for device in _listed(each.get_devices, problems)]


def read() -> Iterator[Device | Problem]:
    problems: list[Problem] = []
    handles = _handles(problems)
    for index, each in enumerate(handles):
        # oneAPI installs an FPGA emulator, which is neither a CPU nor a GPU.
        if not each.type & (cl.device_type.CPU | cl.device_type.GPU):
            continue
        alike = [h for h in handles[:index] if (h.vendor_id, h.type) == (each.vendor_id, each.type)]
        yield _device(each, index, len(alike))
    yield from problems


def handle(device: Device) -> Any:
    """Return the pyopencl device that has this device's id, and check that it is the same one."""
    index, handles = device.index, _handles([])
    current = _device(handles[index], index, 0) if index < len(handles) else None
    if current is None or current.name != device.name:
        raise RunError(f"{device.id} is no longer {device.name}")
    device.confirm(uuid=current.uuid, pci_address=current.pci_address)
    return handles[index]


def _device(device_handle: Any, index: int, vendor_index: int) -> Device:
    fields = FieldReader(cl.Error, AttributeError, UnicodeError)

    def get(name: str) -> Any:
        return fields.read(None, getattr, device_handle, name)

    def extended(extension: str) -> bytes:
        if extension not in extensions:
            return b""
        return fields.read(None, _raw_info, device_handle, _QUERIES[extension]) or b""

    extensions = set((get("extensions") or "").split())
    configs = {kind: get(f"{kind}_fp_config") or 0 for kind in _CONFIGS}
    features = {feature for kind, feature in _CONFIGS.items() if configs[kind]}
    name = (get("name") or "").strip() or None
    gfx = (name or "").partition(":")[0]
    arch = gfx if gfx_version(gfx) else None
    if "cl_nv_device_attribute_query" in extensions:
        arch = sm_name(
            device_handle.compute_capability_major_nv, device_handle.compute_capability_minor_nv
        )
    ecc = get("error_correction_support")
    raw_uuid, place, sizes, ip_version = map(extended, _QUERIES)
    is_cpu, shares_memory = (
        bool(device_handle.type & cl.device_type.CPU),
        get("host_unified_memory"),
    )
    if len(ip_version) == 4 and not is_cpu:
        arch = intel_name(*struct.unpack("I", ip_version))
    return Device(
        f"opencl:{index}",
        "cpu" if is_cpu else "gpu",
        vendor=PCI_VENDORS.get(get("vendor_id")) or (get("vendor") or "").strip() or None,
        name=name,
        arch=arch,
        uuid=str(uuid.UUID(bytes=raw_uuid)) if len(raw_uuid) == 16 and any(raw_uuid) else None,
        pci_address=pci_address(*struct.unpack("4I", place)) if len(place) == 16 else None,
        memory_bytes=get("global_mem_size"),
        integrated=None if is_cpu or shares_memory is None else bool(shares_memory),
        features=tuple(sorted(features | extensions & gpus.OPENCL_MATRIX.keys())),
        details={
            "backend": "opencl",
            "platform": fields.read(None, getattr, device_handle.platform, "name"),
            "driver_version": get("driver_version"),
            "vendor_index": vendor_index,
            "compute_units": get("max_compute_units"),
            "clock_mhz": get("max_clock_frequency") or None,
            "local_memory_bytes": get("local_mem_size"),
            "cache_bytes": get("global_mem_cache_size") or None,
            "cache_line_bytes": get("global_mem_cacheline_size") or None,
            "max_allocation_bytes": get("max_mem_alloc_size"),
            # OpenCL gives the alignment in bits.
            "base_alignment_bytes": (get("mem_base_addr_align") or 0) // 8 or None,
            "sub_group_sizes": memoryview(sizes).cast("P").tolist() or None,
            "max_work_group_size": get("max_work_group_size"),
            "ecc": None if ecc is None else bool(ecc),
            "half_config": _config_names(configs["half"]),
            "single_config": _config_names(configs["single"]),
            "double_config": _config_names(configs["double"]),
        },
    )


def _config_names(config: int) -> list[str]:
    return [name for bit, name in enumerate(_CONFIG_BITS) if config >> bit & 1]


def _raw_info(device_handle: Any, query: int) -> bytes:
    """Call clGetDeviceInfo in the loader that pyopencl uses, since that owns the handle."""
    # On Linux a symbol is also looked up in a module's dependencies, and on Windows it is not.
    loader = ctypes.CDLL("OpenCL.dll" if sys.platform == "win32" else cl._cl.__file__)
    answer, size = ctypes.create_string_buffer(256), ctypes.c_size_t()
    status = loader.clGetDeviceInfo(
        ctypes.c_void_p(device_handle.int_ptr),
        query,
        ctypes.c_size_t(256),
        answer,
        ctypes.byref(size),
    )
    return b"" if status else answer.raw[: size.value]

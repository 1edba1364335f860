"""List AMD's GPUs through amdsmi. This runs in a child process, as amdsmi prints and can crash."""

import ctypes
import importlib
import os
import re
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from dtprobe.catalog.architectures import gfx_name, gfx_version
from dtprobe.core.devices import Device, normal_pci
from dtprobe.core.problems import Problem, error, warning
from dtprobe.probe.vendor_query import FieldReader, unread_fields

_NO_PERMISSION = 10
# AMDSMI_MEM_PAGE_STATUS_RESERVED. Any other bad page is still in use.
_RETIRED = 0


def read(library: str, *folders: str) -> Iterator[Device | Problem | str]:
    try:
        smi = _binding(library, folders)
    except ImportError:
        yield "the amdsmi package is not installed"
        return
    except (AttributeError, KeyError, OSError) as cause:
        # The binding looks up every symbol of the library when it is imported.
        message = f"amdsmi does not match this ROCm, and was not used: {cause}"
        hint = "Uninstall the amdsmi package, so that ROCm's own copy is used."
        yield warning("amdsmi-mismatch", message, hint, "hip")
        yield "it does not match this ROCm"
        return
    try:
        smi.amdsmi_init()
        handles = smi.amdsmi_get_processor_handles()
    except smi.AmdSmiLibraryException as cause:
        if cause.get_error_code() == _NO_PERMISSION:
            hint = "Join the render and video groups, and log in again."
            yield error("no-permission", "amdsmi was denied access to the GPUs", hint, "hip")
        else:
            yield " ".join(str(cause).split())
        return
    for index, handle in enumerate(handles):
        yield from _gpu(smi, handle, f"amd:{index}")
    FieldReader(smi.AmdSmiException).read(None, smi.amdsmi_shut_down)


def _binding(library: str, folders: Sequence[str]) -> Any:
    # ROCm's own copy of the binding matches its library; one from elsewhere may not.
    roots = map(os.path.dirname, [os.path.dirname(library), *folders])
    sys.path[:0] = [os.path.join(root, "share", "amd_smi") for root in roots if root]

    # The binding looks for libamd_smi.so in a few fixed places, and cannot be given a path.
    class Redirected(ctypes.CDLL):
        def __init__(self, name: Any, *arguments: Any, **keywords: Any) -> None:
            super().__init__(library if "libamd_smi" in str(name) else name, *arguments, **keywords)

    vars(ctypes)["CDLL"] = Redirected
    return importlib.import_module("amdsmi")


def _gpu(smi: Any, handle: Any, name: str) -> Iterator[Device | Problem]:
    # Older bindings lack calls, and a serial number that is not hex raises ValueError.
    fields = FieldReader(smi.AmdSmiException, AttributeError, ValueError)

    def ask(field: str | None, call: str, *arguments: Any) -> Any:
        return fields.read(
            field, lambda: getattr(smi, f"amdsmi_get_gpu_{call}")(handle, *arguments)
        )

    def record(field: str | None, call: str) -> dict[str, Any]:
        return {key: value for key, value in (ask(field, call) or {}).items() if value != "N/A"}

    asic, places = record("name", "asic_info"), record(None, "enumeration_info")
    model, uuid = asic.get("market_name", ""), places.get("hip_uuid", "")
    ecc_blocks = ask(None, "ecc_enabled")
    ecc_counts = record(None, "total_ecc_count") if ecc_blocks else {}
    bad_pages = ask(None, "bad_page_info")
    retired = None if bad_pages is None else sum(p["status"] == _RETIRED for p in bad_pages)
    yield Device(
        name,
        "gpu",
        "AMD",
        model if model and not model.startswith("0x") else None,
        architecture(asic.get("target_graphics_version", "")),
        uuid if re.fullmatch("GPU-(?!0{16})[0-9a-f]{16}", uuid) else None,
        normal_pci(ask("PCI address", "device_bdf")),
        ask("memory", "memory_total", smi.AmdSmiMemoryType.VRAM) or None,
        details={
            "backend": "amdsmi",
            "driver_version": record(None, "driver_info").get("driver_version"),
            "compute_units": asic.get("num_compute_units") or None,
            "ecc": None if ecc_blocks is None else bool(ecc_blocks),
            "uncorrected_ecc_errors": ecc_counts.get("uncorrectable_count"),
            "deferred_ecc_errors": ecc_counts.get("deferred_count"),
            "retired_pages": retired,
            "most_retired_pages": ask(None, "bad_page_threshold") if retired else None,
            "page_retirement_pending": None if retired is None else len(bad_pages) > retired,
            "kfd_node": places.get("hsa_id") or record(None, "kfd_info").get("node_id") or None,
        },
    )
    yield from unread_fields(name, fields.unread)


def architecture(reported: str) -> str | None:
    """ROCm 6.3 writes the step in decimal and pads the major: gfx90a comes out as gfx9010."""
    if match := re.fullmatch(r"gfx(9|1[0-9])0([0-9]{2})", reported):
        return gfx_name(int(match[1]), 0, int(match[2]))
    return reported if gfx_version(reported) else None

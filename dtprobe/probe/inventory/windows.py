"""Find GPUs on Windows, in the list of devices that Device Manager shows (SetupAPI)."""

import ctypes
import itertools
import re
import sys
from collections.abc import Callable, Iterator
from ctypes import c_char_p, c_ulong, c_void_p, c_wchar_p
from functools import partial

from dtprobe.core.devices import pci_address
from dtprobe.probe.inventory.gpu import InstalledGpu, pci_gpu

assert sys.platform == "win32"

# From setupapi.h: DIGCF_PRESENT with DIGCF_ALLCLASSES, and the SPDRP_ numbers of properties.
_PRESENT_IN_ANY_CLASS = 0x2 | 0x4
_DESCRIPTION, _HARDWARE_IDS, _BUS_NUMBER, _ADDRESS = 0x00, 0x01, 0x15, 0x1C
# Microsoft's "Identifiers for PCI Devices". A device has this id with or without a driver.
_PCI_ID = re.compile(r"VEN_([0-9A-F]{4})&DEV_([0-9A-F]{4})&CC_([0-9A-F]{2})", re.IGNORECASE)

# Takes the number of a device's property, and returns its bytes.
_Properties = Callable[[int], bytes]

_setupapi = ctypes.WinDLL("setupapi")
_setupapi.SetupDiGetClassDevsW.restype = c_void_p
_setupapi.SetupDiGetClassDevsW.argtypes = (c_char_p, c_wchar_p, c_void_p, c_ulong)


class _DeviceInfo(ctypes.Structure):
    """SP_DEVINFO_DATA."""

    _fields_ = (
        ("size", c_ulong),
        ("class_guid", c_ulong * 4),
        ("instance", c_ulong),
        ("reserved", c_void_p),
    )


def installed_gpus() -> list[InstalledGpu]:
    gpus = [gpu for device in _devices("PCI") if (gpu := _on_bus(device))]
    # A Snapdragon's GPU is not on the PCI bus.
    names = (_text(device(_DESCRIPTION)) for device in _devices("ACPI"))
    adrenos = (name for name in names if "Adreno" in name)
    return [*gpus, *(InstalledGpu("Qualcomm", name, integrated=True) for name in adrenos)]


def _on_bus(device: _Properties) -> InstalledGpu | None:
    if not (ids := _PCI_ID.search(_text(device(_HARDWARE_IDS)))):
        return None
    vendor_id, device_id, base_class = (int(digits, 16) for digits in ids.groups())
    return pci_gpu(
        _address(device),
        base_class=base_class,
        vendor_id=vendor_id,
        device_id=device_id,
        name=_text(device(_DESCRIPTION)),
    )


def _address(device: _Properties) -> str | None:
    values = [device(_BUS_NUMBER), device(_ADDRESS)]
    if not all(values):
        return None
    bus, slot = (int.from_bytes(value, "little") for value in values)
    return pci_address(bus >> 8, bus & 0xFF, slot >> 16, slot & 0xFFFF)


def _devices(bus: str) -> Iterator[_Properties]:
    devices = c_void_p(_setupapi.SetupDiGetClassDevsW(None, bus, None, _PRESENT_IN_ANY_CLASS))
    try:
        for index in itertools.count():
            device = _DeviceInfo(ctypes.sizeof(_DeviceInfo))
            # This also fails, and so ends the loop, if the list could not be made.
            if not _setupapi.SetupDiEnumDeviceInfo(devices, index, ctypes.byref(device)):
                return
            yield partial(_property, devices, device)
    finally:
        _setupapi.SetupDiDestroyDeviceInfoList(devices)


def _property(devices: c_void_p, device: _DeviceInfo, number: int) -> bytes:
    value, size = ctypes.create_string_buffer(4096), c_ulong()
    succeeded = _setupapi.SetupDiGetDeviceRegistryPropertyW(
        devices, ctypes.byref(device), number, None, value, len(value), ctypes.byref(size)
    )
    return value.raw[: size.value] if succeeded else b""


def _text(value: bytes) -> str:
    return value.decode("utf-16-le", "replace").rstrip("\0")

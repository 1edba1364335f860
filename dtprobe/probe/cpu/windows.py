"""Read the CPU on Windows: its name from the registry, and its cores and memory from psutil."""

import contextlib
import itertools
import sys
import winreg
from typing import Any

import psutil

from dtprobe.catalog.cpus import PARTIAL
from dtprobe.probe.cpu.cpuinfo import X86_VENDORS, Cpu

assert sys.platform == "win32"

_PROCESSOR_KEY = r"HARDWARE\DESCRIPTION\System\CentralProcessor\0"
# On Arm, Windows copies the CPU's ID registers into the registry: ID_AA64PFR0_EL1 is "CP 4020",
# ID_AA64ISAR0_EL1 "CP 4030" and ID_AA64ISAR1_EL1 "CP 4031". Each feature has a field of 4 bits
# there, which is 1 or more if the CPU has it (Arm Architecture Reference Manual).
_ARM_FIELDS = {
    "asimdhp": ("CP 4020", 20),
    "sme": ("CP 4021", 24),
    "asimddp": ("CP 4030", 44),
    "bf16": ("CP 4031", 44),
    "i8mm": ("CP 4031", 52),
}


def read() -> Cpu:
    values = _registry_values()
    # Not platform.machine(), which may start a WMI query that has no deadline.
    if "(ARM64)" in sys.version:
        arch, flags = "aarch64", _arm_features(values)
    elif sys.maxsize > 2**32:
        from dtprobe.probe.cpu import x86

        arch, flags = "x86_64", x86.live_features() or {PARTIAL}
    else:
        arch, flags = "i686", {PARTIAL}
    vendor = values.get("VendorIdentifier", "")
    return Cpu(
        arch,
        X86_VENDORS.get(vendor, vendor) or None,
        " ".join(values.get("ProcessorNameString", "").split()) or None,
        flags,
        cores=psutil.cpu_count(logical=False),
        threads=psutil.cpu_count(),
        memory_bytes=psutil.virtual_memory().total,
        clock_mhz=values.get("~MHz") or None,
    )


def _registry_values() -> dict[str, Any]:
    values = {}
    # EnumValue raises OSError after the last value.
    with (
        contextlib.suppress(OSError),
        winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, _PROCESSOR_KEY) as key,
    ):
        for index in itertools.count():
            name, value, _ = winreg.EnumValue(key, index)
            values[name] = value
    return values


def _arm_features(values: dict[str, Any]) -> set[str]:
    # Windows runs only on Arm CPUs that have these two.
    features = {"fp", "asimd"}
    for feature, (register, lowest_bit) in _ARM_FIELDS.items():
        if register not in values:
            features.add(PARTIAL)
        elif values[register] >> lowest_bit & 0xF:
            features.add(feature)
    return features

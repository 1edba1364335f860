"""GPUs on the PCI bus, which tell "no GPU" from "no driver for the GPU"."""

from __future__ import annotations

import os
from collections.abc import Sequence

from dtprobe.core.devices import Device
from dtprobe.core.problems import Problem, broken_devices, error, warning
from dtprobe.core.text import listing
from dtprobe.probe.system import System

VENDORS = {0x10DE: "NVIDIA", 0x1002: "AMD", 0x8086: "Intel"}
_BY_TEXT = {f"{number:#06x}": name for number, name in VENDORS.items()}
_BUS = "sys/bus/pci/devices"
# Display controllers, and the processing accelerators that AMD's Instinct cards are.
_DISPLAY, _ACCELERATOR = "0x03", "0x12"

_FIXES = {
    "NVIDIA": (
        "cuda",
        "Install the NVIDIA driver. In a container, start it with `--gpus all` (or "
        "Apptainer's `--nv`).",
    ),
    "AMD": (
        "hip",
        "Load the amdgpu driver. In a container, add --device=/dev/kfd --device=/dev/dri.",
    ),
    "Intel": ("opencl", "Install Intel's OpenCL driver, and dtprobe's `opencl` extra."),
}


def gpus(system: System) -> dict[str, list[str]]:
    """Their addresses, by vendor."""
    found: dict[str, list[str]] = {}
    for address in system.entries(_BUS):
        kind = system.read(f"{_BUS}/{address}/class") or ""
        if kind.startswith((_DISPLAY, _ACCELERATOR)):
            vendor = _BY_TEXT.get(system.read(f"{_BUS}/{address}/vendor") or "")
            # Intel's built-in graphics is on bus 0, and is seldom what models run on.
            built_in = vendor == "Intel" and address.split(":")[1:2] == ["00"]
            if vendor and not built_in and (kind.startswith(_DISPLAY) or vendor == "AMD"):
                found.setdefault(vendor, []).append(address)
    return found


def unreached(
    system: System, devices: Sequence[Device], problems: Sequence[Problem], nvml_said: str | None
) -> list[Problem]:
    """A problem for each vendor with GPUs on the bus, of which nothing else has spoken.

    `nvml_said` is why NVML, though installed, did not start.
    """
    on_bus = gpus(system)
    reached = {device.vendor for device in devices if device.kind == "gpu"}
    broken = broken_devices(problems)
    found = []
    for vendor, (prefix, fix) in _FIXES.items():
        if vendor in reached or prefix in broken:
            continue
        where = f"{vendor} GPU at {listing(on_bus.get(vendor, []))}"
        if vendor == "NVIDIA" and nvml_said:
            # A cluster's CPU nodes often share an image, driver library included, with the rest.
            expected = vendor in on_bus or os.path.exists(system.path("dev/nvidia0"))
            message = f"NVML is installed but did not start: {nvml_said}"
            hint = "Load the kernel module (`modprobe nvidia`), and see `dmesg`."
            if not expected:
                hint = "There is no NVIDIA GPU on the PCI bus; if there should be, see `dmesg`."
            found.append(
                (error if expected else warning)("driver-not-loaded", message, hint, prefix)
            )
        elif vendor in on_bus and system.live:
            found.append(
                warning("no-driver", f"no driver library reaches the {where}", fix, prefix)
            )
        elif vendor in on_bus:
            message = f"the {where} is not listed: DTPROBE_SYSROOT rules out vendor libraries"
            found.append(warning("no-driver", message, fix, prefix))
    return found

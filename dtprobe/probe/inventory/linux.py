"""Find GPUs on Linux: on the PCI bus, or by their other traces where the bus does not show them."""

import os
import re

from dtprobe.probe.inventory.gpu import ACCELERATOR_CLASS, DISPLAY_CLASS, InstalledGpu, pci_gpu
from dtprobe.probe.system import System

_BUS = "sys/bus/pci/devices"
WSL_GPU = InstalledGpu(None, "GPU that WSL2 offers as /dev/dxg")
JETSON_GPU = InstalledGpu("NVIDIA", "GPU of this Jetson")
# WSL2 shows Windows' installed drivers in this folder, each under the name of its .inf file.
_WSL_DRIVERS = "usr/lib/wsl/drivers"
_BUILT_IN_INTEL_DRIVER = "iigd_dch.inf"
# The display drivers of NVIDIA (but not its storage drivers), of AMD, and of Intel's cards.
_OTHER_GPU_DRIVER = re.compile(r"nv(?!raid|dimm|me)|u[0-9]{7}|amdwin|iigd_dch_d")


def installed_gpus(system: System) -> list[InstalledGpu]:
    gpus = [gpu for address in system.entries(_BUS) if (gpu := _on_bus(system, address))]
    if not any(gpu.vendor == "NVIDIA" for gpu in gpus):
        gpus += _nvidia_off_the_bus(system)
    if os.path.exists(system.path("dev/dxg")) and not _wsl_has_only_built_in_graphics(system):
        gpus.append(WSL_GPU)
    return gpus


def _on_bus(system: System, address: str) -> InstalledGpu | None:
    def hex_value(file: str) -> int | None:
        text = system.read(f"{_BUS}/{address}/{file}") or ""
        return int(text, 16) if re.fullmatch("0x[0-9a-f]+", text) else None

    base_class = (hex_value("class") or 0) >> 16
    # A server has hundreds of other devices, whose files need not be read.
    if base_class not in (DISPLAY_CLASS, ACCELERATOR_CLASS):
        return None
    vendor_id, device_id = hex_value("vendor") or 0, hex_value("device")
    return pci_gpu(address, base_class=base_class, vendor_id=vendor_id, device_id=device_id)


def _nvidia_off_the_bus(system: System) -> list[InstalledGpu]:
    """A Jetson's GPU is part of its processor, and a sandbox such as gVisor hides the bus."""
    # NVIDIA's device plugin for Kubernetes recognises a Jetson by the first two.
    if (
        os.path.exists(system.path("etc/nv_tegra_release"))
        or (system.read("sys/devices/soc0/family") or "").lower().startswith("tegra")
        or "nvidia,tegra" in (system.read("proc/device-tree/compatible") or "")
    ):
        return [JETSON_GPU]
    files = (name for name in system.entries("dev") if re.fullmatch("nvidia[0-9]+", name))
    return [InstalledGpu("NVIDIA", f"NVIDIA GPU at /dev/{name}") for name in files]


def _wsl_has_only_built_in_graphics(system: System) -> bool:
    """Intel's built-in graphics also gives /dev/dxg, and is left out as it is on the PCI bus."""
    drivers = system.entries(_WSL_DRIVERS)
    has_built_in = any(name.startswith(_BUILT_IN_INTEL_DRIVER) for name in drivers)
    return has_built_in and not any(map(_OTHER_GPU_DRIVER.match, drivers))

"""What the operating system knows of a GPU, and which PCI devices count as GPUs."""

from typing import NamedTuple

from dtprobe.catalog import completed
from dtprobe.core.devices import Device

PCI_VENDORS = {0x10DE: "NVIDIA", 0x1002: "AMD", 0x8086: "Intel"}
# PCI base classes. AMD's Instinct cards call themselves processing accelerators.
DISPLAY_CLASS, ACCELERATOR_CLASS = 0x03, 0x12
# The first hex digit of AMD's device ids, from pci.ids. Other digits are the display chips of
# servers, or very old cards.
_AMD_CARDS, _AMD_APUS = (0x6, 0x7), (0x1, 0x9)


class InstalledGpu(NamedTuple):
    # None where the system does not say who made it.
    vendor: str | None
    # How a message names it: "NVIDIA GPU at 0000:3b:00.0".
    description: str
    pci_address: str | None = None
    # If only an integrated GPU lacks its driver, checks may still run on the CPU.
    integrated: bool = False


def pci_gpu(
    address: str | None, *, base_class: int, vendor_id: int, device_id: int | None, name: str = ""
) -> InstalledGpu | None:
    """Return None unless this PCI device is a GPU that someone might run a model on."""
    vendor, integrated = PCI_VENDORS.get(vendor_id), False
    if vendor == "AMD" and base_class in (DISPLAY_CLASS, ACCELERATOR_CLASS):
        if device_id is not None and device_id >> 12 not in _AMD_CARDS + _AMD_APUS:
            return None
        integrated = device_id is not None and device_id >> 12 in _AMD_APUS
    elif vendor is None or base_class != DISPLAY_CLASS:
        return None
    elif vendor == "Intel":
        gpu = completed(Device("", "gpu", vendor=vendor, name=name, pci_address=address))
        integrated = gpu.integrated is not False
        # Most PCs have Intel's built-in graphics, and only its Arc versions suit machine learning.
        if integrated and "Arc" not in name:
            return None
    # A card with no driver has a name such as "Microsoft Basic Display Adapter".
    words = [f"{vendor} GPU", address and f"at {address}", name and f"({name})"]
    return InstalledGpu(vendor, " ".join(filter(None, words)), address, integrated)

"""List the GPUs that the operating system knows of, whether or not they have a driver.

This is what tells "there is no GPU" from "there is no driver for the GPU".
"""

import sys

from dtprobe.probe.inventory import linux
from dtprobe.probe.inventory.gpu import InstalledGpu
from dtprobe.probe.system import System


def installed_gpus(system: System) -> list[InstalledGpu]:
    if sys.platform == "win32" and system.live:
        from dtprobe.probe.inventory import windows

        return windows.installed_gpus()
    return linux.installed_gpus(system)

"""Report the GPUs that the operating system knows of, but that no vendor library found."""

import sys
from collections.abc import Iterator, Sequence

from dtprobe.core.devices import Device
from dtprobe.core.fallback import NO_DRIVER
from dtprobe.core.problems import Problem, broken_devices, error, warning
from dtprobe.core.text import listing
from dtprobe.probe.inventory.gpu import InstalledGpu
from dtprobe.probe.inventory.linux import JETSON_GPU, WSL_GPU
from dtprobe.system.hints import SYSTEM_LOG

# How the ids of each vendor's devices start.
_ID_PREFIXES = {"NVIDIA": "cuda", "AMD": "hip", "Intel": "opencl", "Qualcomm": "opencl"}
_FIXES = {
    "NVIDIA": "Install the NVIDIA driver. For a container, install the NVIDIA Container Toolkit "
    "on the host and start it with `--gpus all` (or use Apptainer's `--nv`).",
    "AMD": "Load the amdgpu driver. In a container, add --device=/dev/kfd --device=/dev/dri.",
    "Intel": "Install Intel's OpenCL driver, and dtprobe's `opencl` extra.",
    "Qualcomm": "Install Qualcomm's OpenCL driver, and dtprobe's `opencl` extra.",
}
_LOAD_NVIDIA = "Load the kernel module (`modprobe nvidia`), and see `dmesg`."
if sys.platform == "win32":
    _LOAD_NVIDIA = "Check in Device Manager that the GPU is enabled, or reinstall its driver."
    _FIXES |= {
        "NVIDIA": "Install NVIDIA's driver, which has nvml.dll and nvcuda.dll.",
        "AMD": "Install AMD's Adrenalin driver or the HIP SDK, which have amdhip64.dll.",
    }
_JETSON_FIX = (
    "Check that JetPack's GPU driver is loaded (see `dmesg`), and that you are in the video "
    "group. Start a container with `--runtime nvidia`, from the NVIDIA Container Toolkit."
)
_WSL_FIX = (
    "For NVIDIA, install the driver on Windows, and keep /usr/lib/wsl/lib on the loader's path; "
    "a container also needs the NVIDIA Container Toolkit. For AMD, install ROCm for WSL."
)


def problems(
    installed: Sequence[InstalledGpu],
    devices: Sequence[Device],
    known: Sequence[Problem],
    *,
    nvml_failure: str | None,
    live: bool,
) -> Iterator[Problem]:
    """Yield one problem for each vendor whose GPUs are neither in `devices` nor in `known`.

    `nvml_failure` is why NVML did not start, if it is installed.
    """
    gpus = [device for device in devices if device.kind == "gpu"]
    broken = broken_devices(known)
    if WSL_GPU in installed and not gpus and not broken:
        # WSL2 does not say who made the GPU. It is NVIDIA's if NVIDIA's library is there.
        if nvml_failure:
            yield _nvml_did_not_start(nvml_failure, _WSL_FIX)
        else:
            yield warning(NO_DRIVER, _message([WSL_GPU], live=live), _WSL_FIX, "cuda")
        return
    for vendor, prefix in _ID_PREFIXES.items():
        reached = [device for device in gpus if device.vendor == vendor]
        if prefix in broken or any(not device.is_minor_gpu for device in reached):
            continue
        addresses = {device.pci_address for device in reached}
        missing = [g for g in installed if g.vendor == vendor and g.pci_address not in addresses]
        cards = [gpu for gpu in missing if not gpu.integrated]
        # If only a vendor's integrated GPU was found, its card may still lack a driver. But
        # NVIDIA's integrated GPUs can look like cards, and one driver serves both kinds.
        if reached and (vendor == "NVIDIA" or not cards):
            continue
        fix = _JETSON_FIX if JETSON_GPU in cards else _FIXES[vendor]
        if vendor == "NVIDIA" and nvml_failure:
            load = _JETSON_FIX if JETSON_GPU in cards else _LOAD_NVIDIA
            yield _nvml_did_not_start(nvml_failure, load if cards else None)
        elif cards:
            yield warning(NO_DRIVER, _message(cards, live=live), fix, prefix)
        # An integrated GPU without a driver matters only where there is no other GPU.
        elif missing and not gpus:
            yield warning("integrated-no-driver", _message(missing, live=live), fix, prefix)


def _nvml_did_not_start(failure: str, fix: str | None) -> Problem:
    """`fix` is None if there is no sign of an NVIDIA GPU."""
    message = f"NVML is installed but did not start: {failure}"
    if fix:
        return error("driver-not-loaded", message, fix, "cuda")
    # A cluster's CPU nodes often run the same image as its GPU nodes, with NVML in it.
    hint = f"There is no NVIDIA GPU on the PCI bus; if there should be, see {SYSTEM_LOG}."
    return warning("driver-not-loaded", message, hint, "cuda")


def _message(gpus: Sequence[InstalledGpu], *, live: bool) -> str:
    # The first is described in full: "NVIDIA GPU at 0000:3b:00.0 and 0000:5e:00.0".
    first, *others = gpus
    which = listing([first.description, *(gpu.pci_address or gpu.description for gpu in others)])
    if live:
        return f"no driver library reaches the {which}"
    return f"the {which} is not listed: DTPROBE_SYSROOT rules out vendor libraries"

"""Find out which vendors' libraries there are, and ask those and no others."""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Iterable, Sequence
from functools import partial
from importlib.machinery import PathFinder

from dtprobe.core.devices import Device
from dtprobe.core.problems import Problem, warning
from dtprobe.probe import pci
from dtprobe.probe.amd import kfd
from dtprobe.probe.asking import NOT_INSTALLED, Answer, Job, ask
from dtprobe.probe.system import System
from dtprobe.system import debug, drivers

_NVML = ["nvml.dll"] if sys.platform == "win32" else ["libnvidia-ml.so.1"]
# OpenCL drivers that add no GPU to what NVML and KFD find.
_REDUNDANT_ICDS = ("nvidia", "amdocl", "pocl")


def probe(
    system: System, wanted: Sequence[str], *, detailed: bool
) -> tuple[list[Device], list[Problem]]:
    def installed(names: list[str]) -> bool:
        found = system.live and drivers.installed(names)
        debug.trace(f"{os.path.basename(names[-1])}: {'found' if found else 'not found'}")
        return found

    def ask_runtime(api: drivers.Api) -> Answer:
        if not installed(drivers.library_names(api)):
            return NOT_INSTALLED
        return ask({(api.upper(), api): partial(_read, "driver", api)})[api.upper()]

    jobs: dict[tuple[str, str], Job] = {}
    problems: list[Problem] = []
    if installed(_NVML):
        jobs["NVML", "cuda"] = partial(_read, "nvidia.nvml")
    if installed(drivers.rocm_library("amd_smi", ())):
        jobs["amdsmi", "hip"] = partial(_read, "amd.smi")
    by_name = any(word.lower().startswith("opencl:") for word in wanted)
    everything = by_name or "all" in map(str.lower, wanted)
    if system.live and (everything or _may_have_opencl_gpus()):
        if PathFinder.find_spec("pyopencl"):
            jobs["OpenCL", "opencl"] = partial(_read, "opencl")
        elif by_name:
            hint = "Install dtprobe with its `opencl` extra."
            problems.append(warning("no-pyopencl", "pyopencl is not installed", hint, "opencl"))
    answers = ask(jobs)
    nvml, smi, opencl = (answers.get(name, NOT_INSTALLED) for name in ("NVML", "amdsmi", "OpenCL"))
    topology = kfd.read(system, detailed=detailed)

    devices: list[Device] = []
    if not nvml.absent or installed(drivers.library_names("cuda")):
        from dtprobe.probe import nvidia

        devices, found = nvidia.assemble(nvml, partial(ask_runtime, "cuda"), detailed=detailed)
        problems += found
    if not topology.absent or "amdsmi" in answers or installed(drivers.library_names("hip")):
        from dtprobe.probe import amd

        radeons, found = amd.assemble(topology, smi, partial(ask_runtime, "hip"))
        devices += radeons
        problems += found
    devices += [
        d for d in opencl.devices if _is_new(d, devices) and (everything or d.kind == "gpu")
    ]
    problems += opencl.problems
    nvml_said = nvml.absent if "NVML" in answers else None
    return devices, problems + pci.unreached(system, devices, problems, nvml_said)


def _read(module: str, *arguments: str) -> Iterable[Device | Problem | str]:
    """Import a vendor's binding only in the child, where it can do no harm."""
    yield from importlib.import_module(f"dtprobe.probe.{module}").read(*arguments)


def _may_have_opencl_gpus() -> bool:
    """Starting OpenCL takes longer than all the rest, so look at its list of drivers first."""
    if sys.platform != "linux" or os.environ.get("OCL_ICD_FILENAMES"):
        return sys.platform != "darwin"
    folder = os.environ.get("OCL_ICD_VENDORS") or os.environ.get("OPENCL_VENDOR_PATH")
    places = [folder] if folder else ["/etc/OpenCL/vendors", f"{sys.prefix}/etc/OpenCL/vendors"]
    names = [name for place in places for name in System().entries(place) if ".icd" in name]
    if folder and not os.path.isdir(folder):
        names.append(os.path.basename(folder))
    return any(not name.startswith(_REDUNDANT_ICDS) for name in names)


def _is_new(device: Device, found: Sequence[Device]) -> bool:
    """A vendor's own library finds all of its GPUs, so OpenCL's view of them is a repeat."""
    if device.kind == "cpu":
        return True
    return device.vendor != "Apple" and all(device.vendor != other.vendor for other in found)

"""Find the GPUs, by querying each vendor's library that is installed."""

import importlib
import os
import sys
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from functools import partial
from importlib.machinery import PathFinder

from dtprobe.catalog import completed
from dtprobe.core.devices import Device
from dtprobe.core.problems import Problem, RunError, warning
from dtprobe.probe import environment, inventory, unreached, vendor_query
from dtprobe.probe.system import System
from dtprobe.probe.vendor_query import NOT_INSTALLED, Answer, Query
from dtprobe.system import debug, drivers, libraries, rocm

# OpenCL drivers that add no GPU to those that NVML and KFD find.
_REDUNDANT_OPENCL_DRIVERS = ("nvidia", "amdocl", "pocl")
_VENDORS = {"NVML": "NVIDIA", "amdsmi": "AMD"}


def probe(
    system: System, wanted: Sequence[str], *, detailed: bool, to_run: bool, python: str | None
) -> tuple[list[Device], list[Problem]]:
    """The arguments are those of `probe.machine`."""
    installed = inventory.installed_gpus(system)
    timeout = environment.probe_timeout(len(installed))
    topology = _kfd_topology(system, detailed=detailed)
    rocm_folders, problems = _rocm_folders(system, python, ask_python=bool(topology.devices))
    cuda = _first_installed(system, drivers.CUDA_LIBRARY)
    hip = rocm.find(rocm.HIP, rocm_folders) if system.live else None
    names_opencl = any(word.lower().startswith("opencl:") for word in wanted)
    wants_all_opencl = names_opencl or "all" in map(str.lower, wanted)

    queries = _management_queries(system, rocm_folders)
    if system.live and (wants_all_opencl or _may_have_opencl_gpus()):
        if PathFinder.find_spec("pyopencl"):
            queries.append(Query("OpenCL", "opencl", partial(_read, "opencl")))
        elif names_opencl:
            hint = "Install dtprobe with its `opencl` extra."
            problems.append(warning("no-pyopencl", "pyopencl is not installed", hint, "opencl"))
    answers = vendor_query.run(queries, timeout)
    nvml, smi, opencl = (answers.get(name, NOT_INSTALLED) for name in ("NVML", "amdsmi", "OpenCL"))

    devices: list[Device] = []
    if cuda or not nvml.unavailable:
        from dtprobe.probe import nvidia

        # With one GPU there is no order to get wrong.
        confirm = detailed or (len(nvml.devices) > 1 and (to_run or nvidia.under_mps(system)))
        query_cuda = partial(_query_driver, "cuda", cuda, timeout)
        devices, nvidia_problems = nvidia.assemble(nvml, query_cuda, confirm=confirm)
        problems += nvidia_problems
    if hip or "amdsmi" in answers or not topology.unavailable:
        from dtprobe.probe import amd

        query_hip = partial(_query_driver, "hip", hip, timeout)
        amd_gpus, amd_problems = amd.assemble(topology, smi, query_hip)
        devices += [replace(g, details={**g.details, "runtime_library": hip}) for g in amd_gpus]
        problems += amd_problems
    shown = (device for device in opencl.devices if wants_all_opencl or device.kind == "gpu")
    devices += [device for device in shown if not _is_repeat(device, devices)]
    problems += opencl.problems

    devices = [completed(device) for device in devices]
    nvml_failure = nvml.unavailable if "NVML" in answers else None
    missing = unreached.problems(
        installed, devices, problems, nvml_failure=nvml_failure, live=system.live
    )
    return devices, [*problems, *missing]


def query_management(python: str | None, *, vendors: Collection[str | None]) -> list[Answer]:
    """Ask only these vendors' management libraries, whose GPUs are then not numbered."""
    system = System.current()
    rocm_folders, _ = _rocm_folders(system, python, ask_python="AMD" in vendors)
    installed = _management_queries(system, rocm_folders)
    queries = [query for query in installed if _VENDORS[query.library] in vendors]
    timeout = environment.probe_timeout(len(inventory.installed_gpus(system)))
    return list(vendor_query.run(queries, timeout).values())


def _management_queries(system: System, rocm_folders: Sequence[str]) -> list[Query]:
    """Return a query for each of NVML and amdsmi that is installed."""
    queries = []
    if _first_installed(system, *_nvml_libraries()):
        queries.append(Query("NVML", "cuda", partial(_read, "nvidia.nvml")))
    if system.live and (smi := rocm.find(rocm.SMI, rocm_folders)):
        queries.append(Query("amdsmi", "hip", partial(_read, "amd.smi", smi, *rocm_folders)))
    return queries


def _kfd_topology(system: System, *, detailed: bool) -> Answer:
    """Only Linux has KFD, though a copy of its files can be read anywhere."""
    if system.live and sys.platform != "linux":
        return NOT_INSTALLED
    from dtprobe.probe.amd import kfd

    return kfd.read(system, detailed=detailed)


def _nvml_libraries() -> list[str]:
    """List the places from which NVIDIA's binding, pynvml, loads NVML."""
    if sys.platform != "win32":
        return ["libnvidia-ml.so.1"]
    programs = os.environ.get("PROGRAMFILES", r"C:\Program Files")
    older_drivers = os.path.join(programs, "NVIDIA Corporation", "NVSMI")
    folders = (libraries.windows_system_folder(), older_drivers)
    return [os.path.join(folder, "nvml.dll") for folder in folders]


def _first_installed(system: System, *names: str) -> str | None:
    library = next(filter(libraries.installed, names), None) if system.live else None
    debug.trace(f"{library or names[0]}: {'found' if library else 'not found'}")
    return library


def _query_driver(api: drivers.Api, library: str | None, timeout: float) -> Answer:
    if not library:
        return NOT_INSTALLED
    query = Query(api.upper(), api, partial(_read, "driver", api, library))
    return vendor_query.run([query], timeout)[query.library]


def _rocm_folders(
    system: System, python: str | None, *, ask_python: bool
) -> tuple[list[str], list[Problem]]:
    """Starting `python` is slow, so `ask_python` should be set only if there is an AMD GPU."""
    packages = rocm.packages_beside(python) if python else []
    problems = []
    if python and ask_python:
        try:
            packages = rocm.packages_of(python, environment.probe_timeout())
        except RunError as cause:
            message = f"--python could not be asked where its ROCm is: {cause}"
            hint = "Check that this interpreter starts."
            problems.append(warning("python-not-asked", message, hint, "hip"))
    return rocm.folders(system.root, packages) if system.live else [], problems


def _read(module: str, *arguments: str) -> Iterable[Device | Problem | str]:
    """Import a vendor's binding only in the child, where a crash or a hang is contained."""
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
    return any(not name.startswith(_REDUNDANT_OPENCL_DRIVERS) for name in names)


def _is_repeat(opencl_device: Device, listed: Sequence[Device]) -> bool:
    """A vendor's own library finds all of its GPUs, so OpenCL can only list them again."""
    vendors = {"Apple", *(device.vendor for device in listed)}
    return opencl_device.kind == "gpu" and opencl_device.vendor in vendors

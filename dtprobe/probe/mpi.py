"""Find out whether the installed MPI can use a GPU's memory directly."""

import os
import re
from typing import NamedTuple

from dtprobe.core.problems import RunError
from dtprobe.probe import environment
from dtprobe.system.programs import on_path, output


class GpuSupport(NamedTuple):
    # For a vendor that is not here, the support is unknown.
    by_vendor: dict[str | None, bool]
    evidence: str


def gpu_support(vendors: set[str | None]) -> GpuSupport:
    if (forced := environment.mpi_override()) is not None:
        return GpuSupport(dict.fromkeys(vendors, forced), f"set by {environment.MPI_OVERRIDE}")
    if info := _output("ompi_info", "--parsable", "--all"):
        cuda = re.search(r"built_with_cuda_support:value:true|mca:accelerator:cuda:", info)
        rocm = re.search(r"built_with_rocm_support:value:true|mca:accelerator:rocm:", info)
        by_vendor: dict[str | None, bool] = {"NVIDIA": bool(cuda), "AMD": bool(rocm)}
        # Before version 5, Open MPI supports ROCm only through UCX, so UCX must be asked.
        if not rocm and re.search(r"ompi:version:full:[1-4]\.", info):
            ucx = _output("ucx_info", "-v") if "mca:pml:ucx:" in info else "no UCX"
            by_vendor["AMD"] = bool(ucx and re.search(r"--with-rocm(?!=no)", ucx))
            if not ucx:
                del by_vendor["AMD"]
        return GpuSupport(by_vendor, "from Open MPI's ompi_info")
    if info := _output("mpichversion"):
        options = {"NVIDIA": "cuda", "AMD": "hip", "Intel": "ze"}
        by_vendor = {}
        for vendor, option in options.items():
            # MPICH also finds a GPU runtime by itself, so a missing option proves nothing.
            if match := re.search(rf"--with(out)?-{option}(=no)?(?![\w-])", info):
                by_vendor[vendor] = not any(match.groups())
        if "MPICH_GPU_SUPPORT_ENABLED" in os.environ:  # Cray's MPICH
            by_vendor = dict.fromkeys(vendors, os.environ["MPICH_GPU_SUPPORT_ENABLED"] == "1")
        return GpuSupport(by_vendor, "from MPICH's mpichversion")
    return GpuSupport({}, "no MPI was found")


def _output(program: str, *arguments: str) -> str | None:
    path = on_path(program)
    try:
        return path and output(path, *arguments, timeout=environment.probe_timeout())
    except RunError:
        return None

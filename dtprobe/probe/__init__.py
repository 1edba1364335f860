"""Find this machine's devices. Probing reports facts, and decides nothing."""

from collections.abc import Sequence
from dataclasses import replace

from dtprobe.catalog import completed
from dtprobe.core.devices import Device, Machine
from dtprobe.probe import cpu, environment, gpus
from dtprobe.probe.system import System

# The platform of a GPU, by the library that found it.
_PLATFORMS = {"nvml": "CUDA", "cuda": "CUDA", "amdsmi": "ROCm", "kfd": "ROCm", "hip": "ROCm"}
# CUDA and HIP both document that allocations are aligned to at least this many bytes.
_RUNTIME_ALIGNMENT = 256


def machine(
    wanted: Sequence[str] = (),
    *,
    detailed: bool = False,
    to_run: bool = False,
    python: str | None = None,
) -> Machine:
    """Probe this machine.

    `wanted` is what `-d` said, so that libraries are asked only about those devices.
    `detailed` adds the facts that are slow to get, and that only `show` prints.
    `to_run` says that the devices will be opened, so their indices must be the driver's own.
    ROCm is looked for first in the environment of `python`.
    """
    system = System.current()
    host, problems = cpu.probe(system)
    devices = [completed(device) for device in (host, *cpu.apple_gpu(host))]
    if {word.lower() for word in wanted} != {"cpu"}:
        gpu_devices, more = gpus.probe(
            system, wanted, detailed=detailed, to_run=to_run, python=python
        )
        devices += gpu_devices
        problems += more
    devices = [_with_limits(device, host) for device in devices]
    if detailed:
        devices = _with_mpi(devices, system)
    problems += environment.problems()
    return Machine(system.host(), tuple(devices), tuple(problems), environment.settings())


def _with_limits(device: Device, host: Device) -> Device:
    details = device.details.copy()
    if platform := _PLATFORMS.get(details["backend"] or ""):
        details |= {"platform": platform, "base_alignment_bytes": _RUNTIME_ALIGNMENT}
    # CUDA, ROCm and the host can allocate all of their memory at once. OpenCL and Metal cannot.
    whole_memory = device.memory_bytes if platform or device.id == host.id else None
    limit = details.get("max_allocation_bytes", whole_memory)
    details["max_allocation_bytes"] = environment.max_allocation() or limit
    details["max_host_allocation_bytes"] = environment.max_allocation() or host.memory_bytes
    return replace(device, details=details)


def _with_mpi(devices: list[Device], system: System) -> list[Device]:
    vendors = {device.vendor for device in devices if device.kind == "gpu"}
    if not vendors or not (system.live or environment.mpi_override() is not None):
        return devices
    from dtprobe.probe import mpi

    support = mpi.gpu_support(vendors)

    def with_support(gpu: Device) -> Device:
        details = gpu.details.copy()
        details["mpi_direct"] = support.by_vendor.get(gpu.vendor)
        details["mpi_evidence"] = support.evidence
        return replace(gpu, details=details)

    return [with_support(device) if device.kind == "gpu" else device for device in devices]

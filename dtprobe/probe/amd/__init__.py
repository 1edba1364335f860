"""Give AMD's GPUs the ids that HIP gives them in this environment."""

import os
import re
from collections.abc import Callable
from dataclasses import replace

from dtprobe.catalog import health
from dtprobe.catalog.architectures import gfx_name
from dtprobe.core.devices import Details, Device, hip_variable
from dtprobe.core.problems import Problem, error, incomplete, warning
from dtprobe.core.text import listing
from dtprobe.probe import masks, numbering
from dtprobe.probe.vendor_query import Answer

_OVERRIDE = "HSA_OVERRIDE_GFX_VERSION"


def assemble(
    kfd: Answer, smi: Answer, query_hip: Callable[[], Answer]
) -> tuple[list[Device], list[Problem]]:
    if kfd.devices:
        gpus, problems = _merged(kfd, smi)
    elif smi.devices and kfd.unavailable:
        gpus, problems = smi.devices, smi.problems
        if all(gpu.details["kfd_node"] for gpu in gpus):
            gpus = sorted(gpus, key=lambda gpu: gpu.details["kfd_node"] or 0)
    elif kfd.unavailable and not incomplete(smi.problems):
        return _from_hip(query_hip())
    else:
        return [], [*kfd.problems, *smi.problems]
    gpus = [_with_override(gpu, problems) for gpu in gpus]
    usable = [at for at, gpu in enumerate(gpus) if not gpu.hidden_by]
    rocr_mask = os.environ.get("ROCR_VISIBLE_DEVICES")
    after_rocr = [usable[i] for i in masks.rocr(rocr_mask, [gpus[at].uuid for at in usable])]
    variable = hip_variable(os.environ)
    kept = masks.hip(os.environ.get(variable), [gpus[at].uuid for at in after_rocr])
    reached = set(after_rocr)
    devices = numbering.assign_ids(
        gpus,
        [after_rocr[i] for i in kept],
        prefix="hip",
        hidden_by=lambda at: variable if at in reached else "ROCR_VISIBLE_DEVICES",
    )
    problems = [*dict.fromkeys(problems), *_override_warning(list(devices.values()))]
    problems += (fault for gpu in devices.values() for fault in health.warnings(gpu))
    return numbering.finish(devices, problems)


def _merged(kfd: Answer, smi: Answer) -> tuple[list[Device], list[Problem]]:
    """KFD says which GPUs there are and what they are; amdsmi adds names and versions.

    Partitions share a UUID, so the two are joined by node, or else by address.
    """
    by_node = {gpu.details["kfd_node"]: gpu for gpu in smi.devices}
    by_address = {gpu.pci_address: gpu for gpu in smi.devices if gpu.pci_address}
    gpus = []
    for gpu in kfd.devices:
        smi_gpu = by_node.get(gpu.details["kfd_node"]) or by_address.get(gpu.pci_address or "")
        if smi_gpu:
            details: Details = {**gpu.details, "backend": "amdsmi"}
            gpu = replace(gpu, name=smi_gpu.name or gpu.name, details=details).completed_by(smi_gpu)
        gpus.append(gpu)
    # amdsmi's problems with single GPUs are dropped, since KFD has supplied those facts.
    return gpus, [*kfd.problems, *(p for p in smi.problems if p.device == "hip")]


def _from_hip(hip: Answer) -> tuple[list[Device], list[Problem]]:
    """Without KFD (on WSL2 and Windows) only HIP lists the GPUs, with the masks applied."""
    problems = list(hip.problems)
    if hip.devices and _OVERRIDE in os.environ:
        message = f"{_OVERRIDE} is set, and without KFD the physical architecture cannot be read"
        problems.append(error("arch-unknown", message, "Unset it, and try again.", "hip"))
    return numbering.finish({gpu.id: gpu for gpu in hip.devices}, problems)


def _with_override(gpu: Device, problems: list[Problem]) -> Device:
    """Read the override as libhsakmt's topology.c does: the variable for one node comes first."""
    node = gpu.details.get("runtime_node", gpu.details["kfd_node"])
    variable = next(
        (name for name in (f"{_OVERRIDE}_{node}", _OVERRIDE) if name in os.environ), None
    )
    if variable is None:
        return gpu
    match = re.fullmatch(r"\.".join([r"\s*([0-9]{1,9})"] * 3), os.environ[variable])
    major, minor, step = map(int, match.groups()) if match else (0, 0, 0)
    if not match or major > 63 or max(minor, step) > 255:
        message = f"{variable}={os.environ[variable]!r} is malformed, so ROCm will not start"
        hint = "Unset it, or write three decimal numbers: 10.3.0, or 9.0.10 for gfx90a."
        problems.append(error("bad-override", message, hint, "hip"))
        return gpu
    arch = gfx_name(major, minor, step)
    return (
        gpu if arch == gpu.arch else replace(gpu, details={**gpu.details, "overridden_arch": arch})
    )


def _override_warning(gpus: list[Device]) -> list[Problem]:
    changes = {f"{gpu.arch} for {gpu.details['overridden_arch']}" for gpu in gpus
               if "overridden_arch" in gpu.details}  # fmt: skip
    message = f"{_OVERRIDE} makes ROCm take {listing(sorted(changes))}"
    hint = "Levels and policy follow the physical architecture. Unset it unless it is needed."
    return [warning("arch-overridden", message, hint, "hip")] if changes else []

"""Give NVIDIA's GPUs the ids that CUDA gives them in this environment."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from dtprobe.catalog import health
from dtprobe.core.devices import Device, bare_uuid
from dtprobe.core.fallback import PROHIBITED
from dtprobe.core.problems import ORDER_UNKNOWN, Problem, broken_devices, incomplete, warning
from dtprobe.core.text import listing
from dtprobe.probe import masks, numbering
from dtprobe.probe.system import System
from dtprobe.probe.vendor_query import NOT_INSTALLED, Answer
from dtprobe.system.drivers import CUDA_FIX, CUDA_LIBRARY
from dtprobe.system.hints import SYSTEM_LOG

_MASK = "CUDA_VISIBLE_DEVICES"
_BY_DRIVER = "the CUDA driver"
# nvmlComputeMode_t and CUcomputemode agree.
COMPUTE_MODES = {0: "default", 2: PROHIBITED, 3: "exclusive-process"}


def under_mps(system: System) -> bool:
    """Whether CUDA may go through an MPS daemon, which shows its clients only its own GPUs."""
    return "CUDA_MPS_PIPE_DIRECTORY" in os.environ or os.path.exists(system.path("tmp/nvidia-mps"))


def assemble(
    nvml: Answer, query_cuda: Callable[[], Answer], *, confirm: bool
) -> tuple[list[Device], list[Problem]]:
    """Return the numbered GPUs and their problems.

    CUDA takes a while to start, so it is asked only if `confirm` is set, or if NVML's answer does
    not settle the order.
    """
    devices, problems = _numbered(nvml, query_cuda, confirm=confirm)
    return devices, [*problems, *_health_warnings(devices)]


def _numbered(
    nvml: Answer, query_cuda: Callable[[], Answer], *, confirm: bool
) -> tuple[list[Device], list[Problem]]:
    if nvml.unavailable:
        cuda = query_cuda()
        return numbering.finish({device.id: device for device in cuda.devices}, cuda.problems)
    if not nvml.devices:
        return [], nvml.problems
    mask = os.environ.get(_MASK)
    gpus = _by_bus(nvml.devices)
    usable = [gpu for gpu in gpus if not gpu.hidden_by]
    order, problems = _order(usable, mask, mig=len(usable) < len(gpus)), list(nvml.problems)
    cuda_unavailable = None
    # NVML gives no memory size for a GPU that shares the host's, as in a DGX Spark or a Jetson.
    has_gaps = not all(gpu.arch for gpu in gpus) or not all(gpu.memory_bytes for gpu in usable)
    if order is None or confirm or incomplete(problems) or has_gaps:
        cuda = query_cuda()
        problems += [problem for problem in cuda.problems if problem.severity == "error"]
        if not cuda.unavailable and not incomplete(cuda.problems):
            return numbering.finish(
                *_join_with_cuda(gpus, cuda.devices, mask=mask, problems=problems)
            )
        cuda_unavailable = cuda.unavailable
    if order is None:
        return numbering.finish(
            _unnumbered(gpus, mask), [*problems, _order_unknown(mask, cuda_unavailable)]
        )
    positions = [gpus.index(usable[at]) for at in order]
    return numbering.finish(
        numbering.assign_ids(gpus, positions, prefix="cuda", hidden_by=lambda _: _MASK), problems
    )


def _by_bus(gpus: list[Device]) -> list[Device]:
    if not all(gpu.pci_address for gpu in gpus):
        return gpus  # NVML's own order follows the bus, as far as it is known
    return sorted(gpus, key=lambda gpu: str(gpu.pci_address).rjust(16, "0"))


def _order(gpus: list[Device], mask: str | None, *, mig: bool) -> list[int] | None:
    """Return the positions of the GPUs that CUDA shows, in its order, or None if only it knows."""
    entries = None if mask is None else masks.cuda_entries(mask)
    order = masks.cuda(mask, [_names(gpu) for gpu in gpus])
    if entries == []:
        return []
    if entries and isinstance(entries[0], str):
        if not all(gpu.uuid for gpu in gpus if gpu.arch):
            return None
        # How many slices one process gets, and what a parent's UUID means, vary by driver.
        if mig and (len(entries) > 1 or not order):
            return None
        return order
    # By default CUDA puts the fastest GPU first, by a rule that is not published. Identical GPUs
    # stay in the order of the bus.
    models = {(gpu.name, gpu.arch, gpu.memory_bytes) for gpu in gpus if gpu.arch or gpu.name}
    by_bus = os.environ.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID" or len(models) <= 1
    if mig:
        # An index in the mask may also count the GPUs in MIG mode, which `gpus` leaves out.
        return order if len(gpus) <= 1 and mask is None else None
    return order if by_bus else None


def _names(gpu: Device) -> list[str]:
    facts = gpu.details
    names = [gpu.uuid] if gpu.uuid else []
    if parent := facts.get("parent_uuid"):
        names.append(f"MIG-{parent}/{facts['gpu_instance']}/{facts['compute_instance']}")
    return names


def _join_with_cuda(
    gpus: list[Device], cuda_gpus: list[Device], *, mask: str | None, problems: list[Problem]
) -> tuple[dict[str, Device], list[Problem]]:
    """Number NVML's `gpus` in the order of `cuda_gpus`, and mark the others as hidden."""
    gpus = list(gpus)
    order: list[int] = []
    for cuda_gpu in cuda_gpus:
        at = _find(cuda_gpu, gpus, taken=order, mask=mask)
        if at is None:
            at = len(gpus)
            gpus.append(replace(cuda_gpu, id=f"unmatched:{at}"))
        gpus[at] = gpus[at].completed_by(cuda_gpu)
        order.append(at)
    fully_read = {gpus[at].id for at in order if _is_fully_read(gpus[at])}
    problems = [
        p for p in problems if not (p.code == "field-unavailable" and p.device in fully_read)
    ]
    broken = broken_devices(problems)

    def hidden_by(at: int) -> str:
        if mask is not None:
            return _MASK
        return "MIG" if any("parent_uuid" in gpu.details for gpu in gpus) else _BY_DRIVER

    devices = numbering.assign_ids(gpus, order, prefix="cuda", hidden_by=hidden_by)
    for name, device in devices.items():
        # Without a mask, a GPU that CUDA leaves out for a fault was meant to be used.
        if name in broken and not device.visible and mask is None:
            devices[name] = replace(device, visible=None, hidden_by=None)
    if missing := [gpu.id for gpu in devices.values() if gpu.hidden_by == _BY_DRIVER]:
        message = f"CUDA does not offer {listing(missing)}, though NVML finds no fault"
        hint = "An MPS daemon offers only the GPUs that it was started with. "
        hint += f"If there is none, see {SYSTEM_LOG}."
        problems = [*problems, warning("gpu-not-offered", message, hint, "cuda")]
    return devices, problems


def _is_fully_read(gpu: Device) -> bool:
    return all((gpu.name, gpu.arch, gpu.uuid, gpu.pci_address, gpu.memory_bytes))


def _find(
    cuda_gpu: Device, gpus: list[Device], *, taken: list[int], mask: str | None
) -> int | None:
    """Return the position in NVML's `gpus` of the GPU that CUDA describes as `cuda_gpu`."""
    free = [(at, gpu) for at, gpu in enumerate(gpus) if at not in taken and not gpu.hidden_by]
    uuid = bare_uuid(cuda_gpu.uuid)
    # Drivers before 11.4 name a slice by its parent; the mask then says which is meant.
    named = masks.cuda(mask, [_names(gpu) for gpu in gpus]) if mask and "MIG-" in mask else []
    rules: tuple[Callable[[int, Device], object], ...] = (
        lambda _, gpu: uuid and uuid == bare_uuid(gpu.uuid),
        lambda at, gpu: at in named and uuid == bare_uuid(gpu.details.get("parent_uuid")),
        lambda _, gpu: gpu.pci_address and gpu.pci_address == cuda_gpu.pci_address,
        # A Jetson's one GPU has neither UUID nor address in NVML.
        lambda _, gpu: len(gpus) == 1,
    )
    return next((at for matches in rules for at, gpu in free if matches(at, gpu)), None)


def _unnumbered(gpus: list[Device], mask: str | None) -> dict[str, Device]:
    mig = any(gpu.hidden_by for gpu in gpus)
    everything = not mig and len(masks.cuda(mask, [[] for _ in gpus])) == len(gpus)
    visible = True if everything else None
    return {gpu.id: replace(gpu, visible=False if gpu.hidden_by else visible) for gpu in gpus}


def _order_unknown(mask: str | None, cuda_unavailable: str | None) -> Problem:
    what = "CUDA's order of these GPUs" if mask is None else f"which GPUs {_MASK} means"
    message = f"NVML cannot tell {what}, and the CUDA driver could not be asked"
    settings = f"CUDA_DEVICE_ORDER=PCI_BUS_ID, or put UUIDs in {_MASK}"
    hint = f"Set {settings}."
    if cuda_unavailable == NOT_INSTALLED.unavailable:
        message += f": {CUDA_LIBRARY} was not found"
        hint = f"{CUDA_FIX} Without CUDA: set {settings}."
    elif cuda_unavailable:
        message += f": {cuda_unavailable}"
    return warning(ORDER_UNKNOWN, message, hint, "cuda")


def _health_warnings(gpus: Iterable[Device]) -> Iterator[Problem]:
    """Warn of states of a GPU that matter to its user, but do not stop the probe."""
    for gpu in gpus:
        yield from health.warnings(gpu)
        if gpu.details.get("compute_mode") == PROHIBITED:
            message = f"{gpu.id}: its compute mode is prohibited, so no program can use it"
            hint = "An administrator can change that with `nvidia-smi -c DEFAULT`."
            yield warning("compute-prohibited", message, hint, gpu.id)

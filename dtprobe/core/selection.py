"""Choose the devices that `-d` names, find the problems that concern them, and count the GPUs."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Literal

from dtprobe.core import fallback
from dtprobe.core.devices import Device, Machine, bare_uuid, normal_pci
from dtprobe.core.problems import (
    GPU_COUNT,
    ORDER_UNKNOWN,
    InputError,
    Problem,
    broken_devices,
    error,
    incomplete,
    warning,
)
from dtprobe.core.text import listing, plural

# The devices that a command takes without `-d`:
#   listed  every device, hidden ones too
#   shards  the visible GPUs, or the CPU if there is none
#   usable  the CPU and the visible GPUs
Default = Literal["listed", "shards", "usable"]
_COUNT_UNKNOWN = "gpu-count-unknown"


class UnknownDeviceError(InputError):
    pass


def select(
    machine: Machine, wanted: Sequence[str], default: Default, *, gate: bool = False
) -> Machine:
    """Return the machine with only the wanted devices, and the problems that concern those.

    A device is kept if it is unknown whether a mask hides it. An error among the problems means
    that a device which might be wanted could not be read. `gate` says that exit 0 would let a
    job start, so the CPU may not take the place of a GPU that is out of order.
    """
    devices, problems = _selected(machine, wanted, default)
    if gate and not wanted and (refusal := fallback.refusal(machine)):
        devices, problems = (), (*problems, refusal)
    return Machine(machine.host, devices, problems, machine.environment, machine.created)


def _selected(
    machine: Machine, wanted: Sequence[str], default: Default
) -> tuple[tuple[Device, ...], tuple[Problem, ...]]:
    if not wanted and default == "listed":
        return machine.devices, machine.problems
    gpus = _unhidden_gpus(machine)
    # The problems of a hidden GPU do not matter, since no program will use that GPU.
    hidden = {d.id for d in machine.devices if d.visible is False} if machine.problems else ()
    relevant = tuple(problem for problem in machine.problems if problem.device not in hidden)
    if not wanted:
        gpus, relevant = _without_integrated(gpus, relevant)
        with_cpu = default == "usable" or not gpus
        cpus = [d for d in machine.devices if d.id == "cpu"] if with_cpu else []
        # Such a variable is often left over in the shell, and the user expects a GPU's answer.
        if not gpus and (masks := _hidden_by(d for d in machine.devices if d.is_masked)):
            message = f"every GPU is hidden by {listing(masks)}, so only the CPU counts"
            relevant += (warning("gpus-hidden", message, "If you meant the CPU, add `-d cpu`."),)
        # The answer is now for the CPU or an integrated GPU, so say why no other GPU is usable.
        if all(gpu.is_minor_gpu for gpu in gpus):
            relevant += tuple(p for p in fallback.causes(machine) if p not in relevant)
        return (*cpus, *gpus), relevant

    devices: dict[str, Device] = {}
    problems: list[Problem] = []
    for word in wanted:
        if word.lower() == "all":
            named = [d for d in machine.devices if d.visible is not False or default == "listed"]
            problems += machine.problems if default == "listed" else relevant
        elif word.lower() == "gpu":
            named, own_problems = _without_integrated(gpus, relevant)
            problems += own_problems
            if not gpus and not incomplete(relevant):
                problems.append(_no_gpu(machine))
        else:
            named = _matching(machine.devices, word)
            problems += concerning(machine, named) if named else _why_absent(machine, word)
        devices.update((d.id, d) for d in named)
    return tuple(devices.values()), tuple(dict.fromkeys(problems))


def _unhidden_gpus(machine: Machine) -> list[Device]:
    return [d for d in machine.devices if d.kind == "gpu" and d.visible is not False]


def _without_integrated(
    gpus: list[Device], problems: tuple[Problem, ...]
) -> tuple[list[Device], tuple[Problem, ...]]:
    """Leave out an integrated GPU if there is any other GPU, which must be a discrete one."""
    left_out = [gpu.id for gpu in gpus if gpu.is_minor_gpu]
    if len(left_out) in (0, len(gpus)):
        return gpus, problems
    message = f"{listing(left_out)} is left out, as it is an integrated GPU beside a discrete one"
    note = warning("integrated-left-out", message, "To include it, give its id or `-d all`.")
    kept = (problem for problem in problems if problem.device not in left_out)
    return [gpu for gpu in gpus if not gpu.is_minor_gpu], (*kept, note)


def usable_gpus(machine: Machine) -> list[Device]:
    """Return the GPUs that a job could use: visible, not prohibited, and without an error."""
    broken = broken_devices(machine.problems)
    return [
        gpu
        for gpu in _without_integrated(_unhidden_gpus(machine), ())[0]
        if gpu.id not in broken and gpu.details.get("compute_mode") != fallback.PROHIBITED
    ]


def concerning(machine: Machine, devices: Sequence[Device]) -> list[Problem]:
    """Return the problems of these devices, of their driver, and of the machine as a whole."""
    names = {None, *(device.id for device in devices), *(device.driver for device in devices)}
    return [problem for problem in machine.problems if problem.device in names]


def _matching(devices: Sequence[Device], word: str) -> list[Device]:
    """Return the devices with this id, UUID or PCI address.

    AMD's partitions share a UUID, and MIG slices an address. Of those, the visible ones are meant.
    """
    name, address = word.lower(), normal_pci(word)
    matches = [
        device
        for device in devices
        if name == device.id.lower()
        or (device.uuid and bare_uuid(name) == bare_uuid(device.uuid))
        or (address and address == device.pci_address)
    ]
    return [device for device in matches if device.visible] or matches


def _why_absent(machine: Machine, word: str) -> list[Problem]:
    """Return the driver's errors that may explain a missing device. Without any, it is a typo."""
    prefix, _, index = word.lower().partition(":")
    by_id = index.isdigit()
    if by_id or normal_pci(word) or word.lower().startswith(("gpu-", "mig-")):
        gpus = [d for d in machine.devices if d.kind == "gpu"]
        if by_id:
            possible_causes = {
                prefix,
                *(d.id for d in gpus if d.visible is None and d.driver == prefix),
            }
        else:
            possible_causes = {"cuda", "hip", *(d.id for d in gpus if d.arch is None)}
        causes = [
            replace(problem, severity="error")
            for problem in machine.problems
            if (problem.severity == "error" or (by_id and problem.code == ORDER_UNKNOWN))
            and problem.device in possible_causes
        ]
        if causes:
            return causes
    known = listing([device.id for device in machine.devices], limit=64)
    hints = [p.hint for p in machine.problems if p.device == prefix and p.hint]
    hint = " ".join([f"Known devices: {known}.", *hints])
    raise UnknownDeviceError(f"unknown device {word!r}", hint)


def _hidden_by(devices: Iterable[Device]) -> list[str]:
    return sorted({device.hidden_by for device in devices if device.hidden_by})


def _no_gpu(machine: Machine) -> Problem:
    masks = _hidden_by(machine.devices)
    hint = (
        f"Hidden by {listing(masks)}." if masks else "`dtprobe list --debug` shows what was tried."
    )
    return error("no-gpu", "no GPU is visible", hint)


def with_gpu_count(
    problems: Iterable[Problem], machine: Machine, expected: int | None
) -> tuple[Problem, ...]:
    """Return the problems, plus an error unless as many GPUs are usable as `--expect-gpus` says.

    A saved document may hold the error of an earlier count, which this count replaces.
    """
    if expected is None:
        return tuple(problems)
    kept = _without_count(problems)
    # An error that belongs to no listed device, such as a driver's, may hide any number of GPUs.
    listed = {device.id for device in machine.devices}
    may_hide_gpus = broken_devices(_without_count(machine.problems)) - listed
    count = len(usable_gpus(machine))
    if may_hide_gpus and count <= expected:
        message = f"the GPUs cannot be counted, so there may not be {expected}"
        kept.append(error(_COUNT_UNKNOWN, message, "`dtprobe list` shows what is wrong."))
    elif count != expected:
        message = f"{plural(count, 'GPU')} can be used, not {expected}"
        hint = "`dtprobe list` shows every GPU, and why one cannot be used."
        kept.append(error(GPU_COUNT, message, hint))
    return tuple(kept)


def _without_count(problems: Iterable[Problem]) -> list[Problem]:
    return [each for each in problems if each.code not in (GPU_COUNT, _COUNT_UNKNOWN)]

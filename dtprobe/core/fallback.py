"""Notice when an answer would fall back to the CPU or an integrated GPU, and say why."""

import re
from collections.abc import Iterator, Mapping

from dtprobe.core.devices import Device, Machine, hip_variable
from dtprobe.core.problems import Problem, error, warning
from dtprobe.core.text import listing

NO_DRIVER = "no-driver"
PROHIBITED = "prohibited"
MIG_MODE = "MIG mode"


def refusal(machine: Machine) -> Problem | None:
    """Return an error if the machine has a discrete GPU, and none that can be used."""
    if any(map(_is_usable_card, machine.devices)) or not any(causes(machine)):
        return None
    return error(
        "gpu-unusable",
        "this machine has a GPU that cannot be used, and no other device was asked for",
        "Repair the GPU, or say what to use in its place: `-d cpu`.",
    )


def causes(machine: Machine) -> Iterator[Problem]:
    """Yield each reason why discrete GPUs cannot be used, apart from a mask that hides them."""
    # A container that was given no GPU has no driver, and that is no fault. The variable excuses
    # nothing else, since a container that got its GPUs through CDI may also set it to `void`.
    given_none = machine.environment.get("NVIDIA_VISIBLE_DEVICES") in ("", "none", "void")
    for problem in machine.problems:
        if problem.code != NO_DRIVER or (given_none and problem.device == "cuda"):
            continue
        if not _hides_all(machine.environment, problem.device):
            yield problem
    sliced = {device.details.get("parent_uuid") for device in machine.devices} - {None}
    barred: dict[str, list[str]] = {}
    for device in machine.devices:
        if device.kind == "cpu" or device.is_minor_gpu or device.uuid in sliced:
            continue
        if (why := _barred_by(device)) and not _hides_all(machine.environment, device.driver):
            barred.setdefault(why, []).append(device.id)
    for why, names in barred.items():
        hint = "`dtprobe list` shows every GPU, and what is wrong with it."
        if why == MIG_MODE:
            why = "MIG mode is on, with no slice"
            hint = "Make a slice (`nvidia-smi mig -cgi PROFILE -C`), or turn MIG mode off."
        yield warning("gpu-barred", f"{listing(names)} cannot be used: {why}", hint)


def _is_usable_card(device: Device) -> bool:
    discrete = device.kind == "gpu" and not device.is_minor_gpu
    return discrete and device.visible is not False and not _barred_by(device)


def _barred_by(device: Device) -> str | None:
    if device.visible is not False:
        prohibited = device.details.get("compute_mode") == PROHIBITED
        return "the compute mode is prohibited" if prohibited else None
    if not device.hidden_by or device.is_masked:
        return None
    return MIG_MODE if device.hidden_by == MIG_MODE else f"hidden by {device.hidden_by}"


def _hides_all(environment: Mapping[str, str], driver: str | None) -> bool:
    """Whether a mask starts with something that names no GPU, such as "", -1 or NoDevFiles."""
    names: tuple[str, ...] = ()
    if driver == "cuda":
        names = ("CUDA_VISIBLE_DEVICES",)
    elif driver == "hip":
        names = ("ROCR_VISIBLE_DEVICES", hip_variable(environment))
    masks = (environment[name] for name in names if name in environment)
    return any(not re.match(r"\s*(\+?[0-9]|GPU-|MIG-)", mask, re.IGNORECASE) for mask in masks)

"""Read the GPUs' health again after their checks, which may have provoked a fault."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any, cast

from dtprobe.catalog import health
from dtprobe.core.devices import Details, Device, Machine
from dtprobe.core.problems import Problem, error
from dtprobe.probe import gpus
from dtprobe.system.hints import SYSTEM_LOG


def read_again(
    machine: Machine, ids: Collection[str], python: str | None
) -> tuple[Machine, list[Problem]]:
    """Return the machine with the faults that these devices have had since, and the new problems.

    ROCm is looked for first in the environment of `python`.
    """
    watched = [each for each in machine.devices if each.id in ids and _known_facts(each)]
    if not watched:
        return machine, []
    answers = gpus.query_management(python, vendors={gpu.vendor for gpu in watched})
    listed = [gpu for answer in answers for gpu in answer.devices]
    causes = [p.message for answer in answers for p in answer.problems if p.severity == "error"]
    updated: dict[str, Device] = {}
    problems: list[Problem] = []
    for gpu in watched:
        now = _find(gpu, listed)
        if now and _known_facts(now):
            updated[gpu.id] = _with_faults_of(gpu, now)
            problems += (p for p in health.warnings(updated[gpu.id]) if p not in machine.problems)
        else:
            cause = causes[0] if causes else "the driver no longer reports it"
            message = f"{gpu.id}: its health could not be read after the checks: {cause}"
            problems.append(error("health-unread", message, f"See {SYSTEM_LOG}.", gpu.id))
    devices = tuple(updated.get(each.id, each) for each in machine.devices)
    return replace(machine, devices=devices, problems=(*machine.problems, *problems)), problems


def _known_facts(gpu: Device) -> dict[str, Any]:
    return {k: value for k, value in gpu.details.items() if k in health.FACTS and value is not None}


def _find(gpu: Device, listed: Sequence[Device]) -> Device | None:
    """AMD's partitions share a UUID. A MIG slice has its card's address, and its card's health."""

    def names(device: Device) -> tuple[object, ...]:
        return device.details.get("kfd_node"), device.pci_address, device.uuid

    matches = (
        other
        for at, name in enumerate(names(gpu))
        for other in listed
        if name and name == names(other)[at]
    )
    return next(matches, None)


def _with_faults_of(before: Device, after: Device) -> Device:
    """A fault that either reading shows counts, since the driver may have been unloaded between."""
    facts = _known_facts(before)
    for key, value in _known_facts(after).items():
        facts[key] = value if isinstance(value, str) else max(value, facts.get(key, value))
    # Without persistence mode, NVIDIA's count starts anew when the checks close the GPU.
    old, new = (each.details.get("lifetime_ecc_errors") for each in (before, after))
    if old is not None and new is not None and new > old:
        facts["lifetime_ecc_errors"] = new
        facts["uncorrected_ecc_errors"] = max(facts.get("uncorrected_ecc_errors", 0), new - old)
    return replace(before, details=cast(Details, {**before.details, **facts}))

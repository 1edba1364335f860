"""Give devices the ids that a program would see, and use those ids in their problems."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from dtprobe.core.devices import Device
from dtprobe.core.problems import Problem, broken_devices, error


def assign_ids(
    devices: Sequence[Device],
    order: Sequence[int],
    *,
    prefix: str,
    hidden_by: Callable[[int], str],
) -> dict[str, Device]:
    """Number the visible devices, whose positions are in `order`, and mark the rest as hidden.

    The result is keyed by the provisional id (`nvidia:0`), which a hidden device keeps.
    """
    numbered = {
        devices[at].id: replace(devices[at], id=f"{prefix}:{index}")
        for index, at in enumerate(order)
    }
    for at, device in enumerate(devices):
        if device.id not in numbered:
            numbered[device.id] = replace(
                device, visible=False, hidden_by=device.hidden_by or hidden_by(at)
            )
    return numbered


def finish(
    devices: dict[str, Device], problems: Sequence[Problem]
) -> tuple[list[Device], list[Problem]]:
    """Give each problem its device's final id, and start its message with that id."""
    # The architecture is the one field that a device cannot do without.
    explained = broken_devices(problems)
    lacking = [
        error("arch-unknown", "its architecture could not be read", "Update the driver.", name)
        for name, device in devices.items()
        if device.arch is None and name not in explained
    ]
    final = []
    for problem in (*problems, *lacking):
        if device := devices.get(problem.device or ""):
            problem = replace(problem, message=f"{device.id}: {problem.message}", device=device.id)
        final.append(problem)
    return list(devices.values()), final

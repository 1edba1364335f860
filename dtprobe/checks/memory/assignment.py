"""Decide which memory checks each device gets, and share the host's memory among the devices."""

from __future__ import annotations

from collections.abc import Sequence
from typing import get_args

from dtprobe.backends import host_memory
from dtprobe.checks.memory import names
from dtprobe.checks.verify.options import MemoryOptions
from dtprobe.core.devices import Device
from dtprobe.system import drivers

# The host keeps a tenth of its free memory and at least this much, but never more than half.
_LEAST_RESERVE = 1 << 30
# Roughly what the process for one more device takes, with its driver and its compiler.
_PROCESS_BYTES = 512 << 20


def peer_groups(devices: Sequence[Device]) -> list[frozenset[str]]:
    """Return the ids of each set of GPUs that can copy to one another. MIG slices cannot."""
    whole = [each for each in devices if each.visible and not each.details.get("parent_uuid")]
    groups = (frozenset(d.id for d in whole if d.runtime == api) for api in get_args(drivers.Api))
    return [group for group in groups if len(group) > 1]


def checks_by_device(
    devices: Sequence[Device], *, chosen: frozenset[str], named: frozenset[str]
) -> dict[str, frozenset[str]]:
    """Return the checks for each device's own process.

    A check is left out where it does not apply. If it was named and applies nowhere, it is kept,
    so that its skip gives the reason.
    """
    gpus = [each.id for each in devices if each.kind == "gpu"]
    has_peers = bool(peer_groups(devices))
    checks = {}
    for device in devices:
        own = chosen
        if device.id not in gpus:
            own -= names.ON_GPUS if gpus else names.ON_GPUS - named
        if has_peers or names.COPY_PEER not in named:
            own -= {names.COPY_PEER}
        checks[device.id] = own
    return checks


def memory_options(devices: Sequence[Device], nbytes: int | None) -> MemoryOptions:
    """Share what the host can spare among the devices, which are all tested at the same time."""
    free = host_memory.free_bytes()
    wanted = max(free // 10, _LEAST_RESERVE) + _PROCESS_BYTES * (len(devices) - 1)
    reserve = min(wanted, free // 2)
    sharers = max(sum(each.uses_host_memory for each in devices), 1)
    return MemoryOptions(nbytes, host_share=(free - reserve) // sharers, host_floor=reserve // 4)

"""Which devices `-d` means, and which of a snapshot's problems then matter."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

from dtprobe.devices import Device, Snapshot
from dtprobe.errors import InputError, Problem, error, incomplete
from dtprobe.text import listing

# What a command takes without `-d`: all that is listed; the visible GPUs, or else the CPU;
# or the CPU and the visible GPUs.
Default = Literal["listed", "shards", "usable"]


class Selection(NamedTuple):
    devices: tuple[Device, ...]
    # An error among these means that a device which might belong here could not be read.
    problems: tuple[Problem, ...]


def select(snapshot: Snapshot, wanted: Sequence[str], default: Default) -> Selection:
    cpus = [d for d in snapshot.devices if d.id == "cpu"]
    gpus = [d for d in snapshot.devices if d.kind == "gpu" and d.visible]
    if not wanted:
        chosen = {"listed": list(snapshot.devices), "shards": gpus or cpus, "usable": cpus + gpus}
        return Selection(tuple(chosen[default]), snapshot.problems)

    devices: dict[str, Device] = {}
    problems: list[Problem] = []
    for word in wanted:
        if word.lower() == "all":
            found = [d for d in snapshot.devices if d.visible or default == "listed"]
            problems += snapshot.problems
        elif word.lower() == "gpu":
            found = gpus
            problems += snapshot.problems
            if not gpus and not incomplete(snapshot.problems):
                problems.append(error("no-gpu", "no GPU is visible", "See `dtprobe list`."))
        else:
            found = [d for d in snapshot.devices if _matches(d, word.lower())]
            if not found:
                known = listing([d.id for d in snapshot.devices], limit=64)
                raise InputError(f"unknown device {word!r}", f"Known devices: {known}.")
            names = {None, *(d.id for d in found), *(d.id.partition(":")[0] for d in found)}
            problems += [p for p in snapshot.problems if p.device in names]
        devices.update((d.id, d) for d in found)
    return Selection(tuple(devices.values()), tuple(dict.fromkeys(problems)))


def _matches(device: Device, word: str) -> bool:
    if word in (device.id.lower(), (device.uuid or "").lower()):
        return True
    address = _pci(word)
    return address is not None and address == _pci(device.pci_address or "")


def _pci(text: str) -> tuple[int, ...] | None:
    match = re.fullmatch(r"(?:([0-9a-f]{1,8}):)?([0-9a-f]{2}):([0-9a-f]{2})\.([0-7])", text)
    return tuple(int(part or "0", 16) for part in match.groups()) if match else None

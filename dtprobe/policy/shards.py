"""The shards of a policy, in groups of like devices, so that each is decided once."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from dtprobe.core.devices import Device, Machine
from dtprobe.core.problems import Problem, broken_devices, warning
from dtprobe.core.text import listing
from dtprobe.policy.rules import Choice, Request, choose, is_native


class Shard(NamedTuple):
    # Its index among the shards.
    position: int
    # Its host's index among the hosts, two of which may have one name.
    place: int
    # None for an architecture that was asked about and is on no host.
    host: str | None
    device: Device
    # The id, with the host in front where there are several.
    label: str


class Group(NamedTuple):
    # One device, which stands for them all.
    device: Device
    choice: Choice
    shards: list[Shard]


def collect(hosts: Sequence[Machine], *, by_default: bool) -> tuple[list[Shard], list[Problem]]:
    """`by_default`: nobody asked for the CPUs, which stand in only where there is no GPU at all."""
    shards: list[Shard] = []
    for place, host in enumerate(hosts):
        prefix = f"{host.host}/" if host.host and len(hosts) > 1 else ""
        unread = broken_devices(host.problems)
        for device in host.devices:
            if device.arch or device.id not in unread:
                shards.append(Shard(len(shards), place, host.host, device, prefix + device.id))
    gpus = [shard for shard in shards if shard.device.kind == "gpu"]
    if not (by_default and 0 < len(gpus) < len(shards)):
        return shards, []
    idle = [hosts[shard.place].label for shard in shards if shard.device.kind != "gpu"]
    message = f"left out, as they have no visible GPU: {listing(idle)}"
    return gpus, [warning("hosts-without-gpu", message, "`-d all` makes CPUs shards too.")]


def group(shards: Sequence[Shard], request: Request) -> list[Group]:
    alike: dict[object, list[Shard]] = {}
    for shard in shards:
        alike.setdefault(shard.device.model, []).append(shard)
    devices = [members[0].device for members in alike.values()]
    is_f16 = request.model is not None and request.model.dtype == "f16" and not request.training
    keep_f16 = is_f16 and all(is_native(device, "f16") for device in devices)
    return [
        Group(device, choose(device, request, keep_f16=keep_f16), members)
        for device, members in zip(devices, alike.values(), strict=True)
    ]


def lacking(groups: Iterable[Group], name: str) -> list[Group]:
    """Those on which a format is not native."""
    return [each for each in groups if not is_native(each.device, name)]


def labels(groups: Iterable[Group]) -> list[str]:
    """In an order that does not depend on the shards', and that puts cuda:2 before cuda:10."""
    found = [shard for each in groups for shard in each.shards]
    found.sort(key=lambda shard: (shard.host or "", len(shard.label), shard.label))
    return [shard.label for shard in found]


def subject(groups: Sequence[Group]) -> str:
    """What to call them all in a sentence."""
    shards = [shard for each in groups for shard in each.shards[:2]]
    return shards[0].label if len(shards) == 1 else "every shard"

"""Shards are the devices that a policy is for. Identical ones form a group, decided once."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from dtprobe.core.devices import Device, Machine
from dtprobe.core.problems import Problem, broken_devices, warning
from dtprobe.core.text import listing
from dtprobe.policy.native import is_native
from dtprobe.policy.rules import Choice


class Shard(NamedTuple):
    """One device that a policy is for."""

    # Its index among the shards.
    position: int
    # Its host's index among the hosts. Names do not identify hosts, since two may share one.
    host_index: int
    # None for a GPU from --arch, which is on no host.
    host: str | None
    device: Device
    # The id, with the host's name in front if there are several hosts.
    label: str


class Group(NamedTuple):
    """Shards with the same kind of device, and the types chosen for them."""

    # The first shard's device.
    device: Device
    choice: Choice
    shards: list[Shard]


def collect(hosts: Sequence[Machine], *, by_default: bool) -> tuple[list[Shard], list[Problem]]:
    """Return the hosts' devices as shards.

    `by_default` says that the user named no devices. CPUs then count only if no host has a GPU.
    """
    shards: list[Shard] = []
    for index, host in enumerate(hosts):
        prefix = f"{host.host}/" if host.host and len(hosts) > 1 else ""
        unreadable = broken_devices(host.problems)
        for device in host.devices:
            if device.arch or device.id not in unreadable:
                shards.append(Shard(len(shards), index, host.host, device, prefix + device.id))
    gpus = [shard for shard in shards if shard.device.kind == "gpu"]
    if not (by_default and 0 < len(gpus) < len(shards)):
        return shards, []
    cpu_only = [hosts[shard.host_index].label for shard in shards if shard.device.kind != "gpu"]
    message = f"left out, as they have no visible GPU: {listing(cpu_only)}"
    return gpus, [warning("hosts-without-gpu", message, "`-d all` makes CPUs shards too.")]


def lacking(groups: Iterable[Group], name: str) -> list[Group]:
    """Return the groups on which a format is not native."""
    return [each for each in groups if not is_native(each.device, name)]


def labels(groups: Iterable[Group]) -> list[str]:
    """Return the shards' labels sorted by host and number, so that cuda:2 is before cuda:10."""
    shards = [shard for each in groups for shard in each.shards]
    shards.sort(key=lambda shard: (shard.host or "", len(shard.label), shard.label))
    return [shard.label for shard in shards]

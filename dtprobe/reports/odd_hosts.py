"""Group similar hosts, and find those that differ from most of their group.

Hosts are similar if they have the same model of CPU and the same model of GPU.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from dtprobe.catalog import health
from dtprobe.catalog.cpus import relevant_features
from dtprobe.catalog.variables import changes_precision
from dtprobe.core.devices import Device, Machine
from dtprobe.core.grouping import grouped
from dtprobe.core.selection import usable_gpus
from dtprobe.core.text import listing, size
from dtprobe.documents.snapshot import OddHost

# Identical hosts differ a little in the memory that firmware and drivers reserve. Losing one
# module of 32 is 3%, which must be noticed.
_SAME_MEMORY = 0.02
_NO_GPU, _UNSET = "none", "unset"
HEALTH = "health"


class Oddity(NamedTuple):
    field: str
    value: str
    usual: str


class HostGroup(NamedTuple):
    """Similar hosts that are all as usual, or that all stand out in the same way."""

    hosts: list[Machine]
    oddities: tuple[Oddity, ...]


class _Setup(NamedTuple):
    """Hosts that differ only in names, addresses and a few pages of memory."""

    hosts: list[Machine]
    cpu: Device | None
    # The most common name among its GPUs, usable or not.
    card: str | None
    gpus: list[Device]


def group(hosts: Iterable[Machine]) -> list[HostGroup]:
    """The usual groups come first, and of those the largest."""
    groups: dict[object, HostGroup] = {}
    for kind, setups in _by_models(_setups(hosts)).items():
        for setup, oddities in zip(setups, _oddities(setups), strict=True):
            groups.setdefault((kind, oddities), HostGroup([], oddities)).hosts.extend(setup.hosts)
    return sorted(groups.values(), key=lambda each: (bool(each.oddities), -len(each.hosts)))


def odd_hosts(hosts: Sequence[Machine]) -> tuple[OddHost, ...]:
    return tuple(
        OddHost(host.label, *oddity)
        for each in (group(hosts) if len(hosts) > 1 else ())
        for oddity in each.oddities
        for host in each.hosts
    )


def comparable_features(device: Device) -> tuple[str, ...]:
    """Return the features that every release records. 0.1.0 also kept x86's `smep` and `sme`."""
    if device.kind == "cpu":
        return relevant_features(device.arch, device.features)
    return device.features


def comparable_model(device: Device) -> object:
    """Return a value that is equal for devices of one model, whichever release saved them."""
    return device.kind, device.arch, device.name, comparable_features(device)


def _setups(hosts: Iterable[Machine]) -> list[_Setup]:
    alike: defaultdict[object, list[Machine]] = defaultdict(list)
    for host in hosts:
        devices = [
            (d.name, d.arch, d.features, d.visible, d.hidden_by, (d.memory_bytes or 0) >> 24,
             *map(d.details.get, ("driver_version", "ecc", "compute_mode")), *_faults(d))
            for d in host.devices
        ]  # fmt: skip
        errors = [each.device for each in host.problems if each.severity == "error"]
        alike[(*devices, *errors, *_variables(host).items())].append(host)
    setups = []
    for members in alike.values():
        devices_here = members[0].devices
        cpu = next((each for each in devices_here if each.id == "cpu"), None)
        cards = Counter(_name(each) for each in devices_here if each.kind == "gpu")
        card = max(cards, key=lambda name: (cards[name], name), default=None)
        setups.append(_Setup(members, cpu, card, usable_gpus(members[0])))
    return setups


def _by_models(setups: Iterable[_Setup]) -> dict[tuple[str | None, str | None], list[_Setup]]:
    """Group the setups by their model of CPU and their model of GPU."""
    kinds = grouped(((_name(each.cpu) if each.cpu else None, each.card), each) for each in setups)
    sizes = {kind: sum(len(each.hosts) for each in kinds[kind]) for kind in kinds}
    # The largest kind that has GPUs, for each CPU and for each GPU.
    with_gpus = sorted((kind for kind in kinds if kind[1]), key=sizes.__getitem__)
    by_cpu, by_card = ({kind[part]: kind for kind in with_gpus} for part in (0, 1))
    for models, count in sizes.items():
        cpu, card = models
        if card is None:
            # Hosts without a GPU have most likely lost it, unless they are the majority.
            others, least = by_cpu.get(cpu), count
        elif count == 1:
            # A lone host with another CPU belongs with the hosts that have its GPUs.
            others, least = by_card[card], 2
        else:
            continue
        if others and others != models and others in kinds and sizes[others] >= least:
            kinds[others] += kinds.pop(models)
    return kinds


def _oddities(setups: Sequence[_Setup]) -> list[tuple[Oddity, ...]]:
    """Return how each of these similar setups differs from the usual one.

    A trait is None where a setup lacks it or does not know it, and is then not compared.
    """
    cpus = [_name(each.cpu) if each.cpu else None for each in setups]
    usual_cpu = _usual(setups, cpus)
    like_cpus = [b.cpu if name == usual_cpu else None for b, name in zip(setups, cpus, strict=True)]
    variables = [_variables(each.hosts[0]) for each in setups]
    traits: dict[str, Sequence[str | None]] = {
        "GPUs": [_describe_gpus(each) for each in setups],
        "GPU memory": _memory_labels([_least_memory(each) for each in setups]),
        "driver": [_drivers(each.gpus) for each in setups],
        "ECC": [_ecc(each.gpus) for each in setups],
        "CPU": cpus,
        "host memory": _memory_labels([cpu.memory_bytes if cpu else None for cpu in like_cpus]),
        "CPU features": [" ".join(comparable_features(cpu)) if cpu else None for cpu in like_cpus],
    }
    for name in sorted({name for each in variables for name in each}):
        traits[name] = [each.get(name, _UNSET) for each in variables]
    oddities: list[list[Oddity]] = [[] for _ in setups]
    for field, values in traits.items():
        usual = _usual(setups, values)
        for own, value in zip(oddities, values, strict=True):
            if value is not None and usual is not None and value != usual:
                pair = (
                    _feature_difference(value, usual) if field == "CPU features" else (value, usual)
                )
                own.append(Oddity(field, *pair))
    # A fault is never usual, however many hosts have it.
    for own, setup in zip(oddities, setups, strict=True):
        faults = [f"{code} on {gpu.id}" for gpu in setup.hosts[0].devices for code in _faults(gpu)]
        if faults:
            own.append(Oddity(HEALTH, listing(faults), "no fault"))
    return list(map(tuple, oddities))


def _usual(setups: Sequence[_Setup], values: Sequence[str | None]) -> str | None:
    """Return the value of most hosts. A tie goes to an unset variable, ECC on, or the larger."""
    counts: Counter[str] = Counter()
    for setup, value in zip(setups, values, strict=True):
        if value is not None:
            counts[value] += len(setup.hosts)

    def weight(value: str) -> tuple[object, ...]:
        numbers = [float(each) for each in re.findall("[0-9]+", value)]
        in_tib = value.endswith("TiB")
        return counts[value], value in (_UNSET, "on"), in_tib, numbers[:1], len(numbers), numbers

    return max(counts, key=weight, default=None)


def _memory_labels(amounts: Sequence[int | None]) -> list[str | None]:
    """Write each amount as text. Amounts that are nearly equal all get the text of the largest."""
    words, top = {}, 0
    for amount in sorted(set(filter(None, amounts)), reverse=True):
        if not top or amount < top * (1 - _SAME_MEMORY):
            top = amount
        words[amount] = size(top)
    return [words[amount] if amount else None for amount in amounts]


def _least_memory(setup: _Setup) -> int | None:
    amounts = (gpu.memory_bytes for gpu in setup.gpus if _name(gpu) == setup.card)
    return min(filter(None, amounts), default=None)


def _describe_gpus(setup: _Setup) -> str:
    names = Counter(map(_name, setup.gpus))
    if set(names) == {setup.card}:
        return str(len(setup.gpus))
    return listing([f"{count} x {name}" for name, count in names.most_common()]) or _NO_GPU


def _drivers(gpus: Iterable[Device]) -> str | None:
    return listing(sorted({gpu.details.get("driver_version") or "" for gpu in gpus} - {""})) or None


def _faults(device: Device) -> list[str]:
    return [each.code for each in health.faults(device)]


def _ecc(gpus: Sequence[Device]) -> str | None:
    known = [gpu for gpu in gpus if gpu.details.get("ecc") is not None]
    off = [gpu.id for gpu in known if not gpu.details["ecc"]]
    if len(off) == len(known):
        return "off" if known else None
    return f"off on {listing(off)}" if off else "on"


def _feature_difference(ours: str, usual: str) -> tuple[str, str]:
    own, theirs = set(ours.split()), set(usual.split())
    lacking, more = listing(sorted(theirs - own)), listing(sorted(own - theirs))
    return (f"no {lacking}", lacking) if lacking else (more, f"no {more}")


def _variables(host: Machine) -> dict[str, str]:
    return {name: value for name, value in host.environment.items() if changes_precision(name)}


def _name(device: Device) -> str:
    return device.name or device.arch or "unknown model"

"""`dtprobe list` as text: the devices, then a level for each format."""

from __future__ import annotations

from collections.abc import Sequence

from dtprobe.catalog import levels
from dtprobe.core import formats
from dtprobe.core.devices import Device, Machine
from dtprobe.core.text import listing, plural, size
from dtprobe.render.terminal import Screen, word

_LEGEND = (
    "Native: matrix (matrix unit), dot (dot product), vector (plain arithmetic). "
    "Not native: convert (conversion only), none."
)
_COLUMNS_PER_TABLE = 6


def show_list(hosts: Sequence[Machine], *, saved: bool) -> None:
    screen = Screen()
    if not any(host.devices for host in hosts):
        return
    if len(hosts) > 1:
        named = _show_fleet(screen, hosts)
    else:
        if saved:
            screen.line(hosts[0].label, "bold")
        named = [(device.id, device) for device in hosts[0].devices]
        rows = ((name, d.name, d.arch, _memory(d), _notes(d)) for name, d in named)
        screen.table(("Device", "Name", "Arch", "Memory", "Notes"), rows, right=("Memory",))
    _show_levels(screen, named)
    screen.line()
    screen.line(_LEGEND, "dim")


def _show_fleet(screen: Screen, hosts: Sequence[Machine]) -> list[tuple[str, Device]]:
    """Like devices share a row. Returns each row's label and one of its devices."""
    groups: dict[object, tuple[Device, list[int]]] = {}
    for place, host in enumerate(hosts):
        for d in host.devices:
            # Like hosts differ by a few pages of memory.
            key = (d.model, ((d.memory_bytes or 0) + 2**29) >> 30, d.hidden_by)
            groups.setdefault(key, (d, []))[1].append(place)
    ordered = sorted(groups.values(), key=lambda group: (group[0].kind != "gpu", -len(group[1])))
    screen.line(plural(len(hosts), "host"), "bold")
    rows = []
    for number, (device, places) in enumerate(ordered, 1):
        names = [hosts[place].label for place in dict.fromkeys(places)]
        model = (device.name or "-") + (
            f", hidden by {device.hidden_by}" if device.hidden_by else ""
        )
        where = listing(names, 2 if len(names) == 2 else 1)
        rows.append((f"#{number}", f"{len(places):,}", model, device.arch, _memory(device), where))
    headers = ("Group", "Count", "Name", "Arch", "Memory", "Hosts")
    screen.table(headers, rows, right=("Count", "Memory"))
    return [(f"#{number}", device) for number, (device, _) in enumerate(ordered, 1)]


def _show_levels(screen: Screen, named: Sequence[tuple[str, Device]]) -> None:
    alike: dict[object, list[tuple[str, Device]]] = {}
    for name, device in named:
        key = (device.kind, device.arch, *(each.level for each in levels(device).values()))
        alike.setdefault(key, []).append((name, device))
    columns = [(_heading([n for n, _ in group]), levels(group[0][1])) for group in alike.values()]
    for start in range(0, len(columns), _COLUMNS_PER_TABLE):
        some = columns[start : start + _COLUMNS_PER_TABLE]
        # One column leaves room for the evidence.
        evidence = some if len(columns) == 1 else []
        screen.line()
        screen.table(
            ("Format", *(heading for heading, _ in some), *("Evidence" for _ in evidence)),
            (
                (
                    name,
                    *(word(supports[name].level.value) for _, supports in some),
                    *(supports[name].note for _, supports in evidence),
                )
                for name in formats.NAMES
            ),
        )


def _heading(names: Sequence[str]) -> str:
    """'cuda:0-7' for a run of ids."""
    spans: list[list[str]] = []
    for name in names:
        stem = name.rstrip("0123456789")
        number = name[len(stem) :][:9]
        if spans and number and spans[-1][-1] == f"{stem}{int(number) - 1}":
            spans[-1].append(name)
        else:
            spans.append([name])
    return ", ".join(
        first + (f"-{rest[-1][len(first.rstrip('0123456789')) :]}" if rest else "")
        for first, *rest in spans
    )


def _memory(device: Device) -> str | None:
    return size(device.memory_bytes) if device.memory_bytes else None


def _notes(device: Device) -> str:
    facts = device.details
    counts = [(facts.get("sockets"), "socket"), (facts.get("cores"), "core")]
    if facts.get("cores") != facts.get("threads"):
        counts.append((facts.get("threads"), "thread"))
    notes = [
        *(plural(count, noun) for count, noun in counts if count),
        facts.get("parent_uuid") and "MIG slice",
        facts.get("overridden_arch") and f"overridden to {facts['overridden_arch']}",
        device.hidden_by and f"hidden by {device.hidden_by}",
        device.visible is None and "may be hidden",
    ]
    return ", ".join(str(note) for note in notes if note)

"""`dtprobe list` as text."""

from __future__ import annotations

from dtprobe import formats
from dtprobe.catalog import levels
from dtprobe.devices import Device, Snapshot, Support
from dtprobe.render.terminal import Screen, word
from dtprobe.text import plural, size

_LEGEND = (
    "Native: matrix (matrix unit), dot (dot product), vector (plain arithmetic). "
    "Not native: convert (conversion only), none."
)
_COLUMNS_PER_TABLE = 5


def show_list(snapshot: Snapshot) -> None:
    screen = Screen()
    if not snapshot.devices:
        return
    screen.table(
        ("Device", "Name", "Arch", "Memory", "Notes"),
        (
            (d.id, d.name, d.arch, size(d.memory_bytes) if d.memory_bytes else None, _notes(d))
            for d in snapshot.devices
        ),
        right=("Memory",),
    )
    groups: dict[tuple[Support, ...], list[Device]] = {}
    for device in snapshot.devices:
        groups.setdefault(tuple(levels(device)[n] for n in formats.NAMES), []).append(device)
    columns = [(_heading(devices), supports) for supports, devices in groups.items()]
    for start in range(0, len(columns), _COLUMNS_PER_TABLE):
        some = columns[start : start + _COLUMNS_PER_TABLE]
        alone = len(columns) == 1
        screen.line()
        screen.table(
            ("Format", *(heading for heading, _ in some), *(["Evidence"] if alone else [])),
            (
                (
                    name,
                    *(word(supports[index].level.value) for _, supports in some),
                    *([some[0][1][index].note] if alone else []),
                )
                for index, name in enumerate(formats.NAMES)
            ),
        )
    screen.line()
    screen.line(_LEGEND, "dim")


def _heading(devices: list[Device]) -> str:
    return devices[0].id + (f" +{len(devices) - 1}" if len(devices) > 1 else "")


def _notes(device: Device) -> str:
    if device.hidden_by:
        return f"hidden by {device.hidden_by}"
    counts = [(device.details.get(f"{noun}s"), noun) for noun in ("socket", "core", "thread")]
    if counts[1][0] == counts[2][0]:
        counts.pop()
    return ", ".join(plural(count, noun) for count, noun in counts if count)

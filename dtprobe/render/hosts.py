"""`dtprobe list` and `show` as text. For a fleet, the odd hosts come first, and then each group."""

from collections.abc import Sequence

from dtprobe.catalog.variables import changes_precision
from dtprobe.core.devices import Device, Machine
from dtprobe.core.grouping import grouped
from dtprobe.core.problems import broken_devices
from dtprobe.core.text import listing, plural, ranges, size
from dtprobe.render.levels import levels_only, show_levels
from dtprobe.render.show import shared_facts, show_devices, show_variables
from dtprobe.render.terminal import Screen, text
from dtprobe.reports.odd_hosts import HEALTH, HostGroup, Oddity, group

# The most that are shown of each. The JSON document has them all.
_MOST_GROUPS, _MOST_ODDITIES, _MOST_NAMES = 20, 50, 50
_HEADERS = ("Device", "Name", "Arch", "Memory", "Notes")
# With more devices than this, identical ones share a row.
_MOST_ROWS = 17


def show_hosts(hosts: Sequence[Machine], *, detailed: bool, saved: bool) -> None:
    if len(hosts) > 1:
        _show_groups(hosts, detailed=detailed)
    else:
        (show_devices if detailed else _show_list)(hosts[0], saved=saved)


def _show_list(host: Machine, *, saved: bool) -> None:
    if not host.devices:
        return
    screen = Screen()
    if saved:
        screen.line(host.label, "bold")
    broken = broken_devices(host.problems)
    alike: dict[tuple[str | None, ...], list[str]] = {}
    for device in host.devices:
        fault = "has an error" if device.id in broken else ""
        remarks = ", ".join(filter(None, [fault, _notes(device)]))
        own_row = device.id if len(host.devices) <= _MOST_ROWS else None
        key = (own_row, device.name, device.arch, _memory(device), remarks)
        alike.setdefault(key, []).append(device.id)
    rows = [(ranges(ids), *key[1:]) for key, ids in alike.items()]
    screen.table(_HEADERS, rows, right=("Memory",), drop_empty_columns=True)
    show_levels(screen, [(device.id, device) for device in host.devices])


def _memory(device: Device) -> str | None:
    return size(device.memory_bytes) if device.memory_bytes else None


def _notes(device: Device) -> str:
    facts = device.details
    counts = [(facts.get("sockets"), "socket"), (facts.get("cores"), "core")]
    if facts.get("cores") != facts.get("threads"):
        counts.append((facts.get("threads"), "thread"))
    counts.append((facts.get("uncorrected_ecc_errors"), "uncorrected ECC error"))
    mode = facts.get("compute_mode")
    remarks = [
        *(plural(count, noun) for count, noun in counts if count),
        device.integrated and "integrated",
        facts.get("parent_uuid") and "MIG slice",
        facts.get("overridden_arch") and f"overridden to {facts['overridden_arch']}",
        mode not in (None, "default") and f"compute mode {mode}",
        device.hidden_by and f"hidden by {device.hidden_by}",
        device.visible is None and "may be hidden",
    ]
    return ", ".join(str(note) for note in remarks if note)


def _show_groups(hosts: Sequence[Machine], *, detailed: bool) -> None:
    screen, groups = Screen(), group(hosts)
    usual = [each for each in groups if not each.oddities]
    odd = sum(len(each.hosts) for each in groups if each.oddities)
    verdict = {0: "none stands out", 1: "1 stands out"}.get(odd, f"{odd:,} stand out")
    screen.line(f"{_totals(hosts)}; {verdict}", "bold")
    _show_oddities(screen, groups)
    # If all hosts with some device model are odd, show one of their groups too.
    models = {(d.name, d.arch) for each in usual for d in each.hosts[0].devices}
    for each in groups[len(usual) :]:
        if not models >= (own := {(d.name, d.arch) for d in each.hosts[0].devices}):
            usual.append(each)
            models |= own
    for each in usual[:_MOST_GROUPS]:
        screen.line()
        names = listing([host.label for host in each.hosts], 3 if len(each.hosts) == 3 else 2)
        screen.line(text(_totals(each.hosts), "bold") + text(f": {names}"), hang=2)
        (_show_facts if detailed else _show_rows)(screen, each.hosts)
    if rest := usual[_MOST_GROUPS:]:
        screen.line()
        screen.line(f"And {plural(len(rest), 'smaller group')}, all in --json.")
    devices = [device for each in usual[:_MOST_GROUPS] for device in each.hosts[0].devices]
    if devices:
        show_levels(screen, _with_headings(devices))


def _totals(hosts: Sequence[Machine]) -> str:
    gpus = sum(device.kind == "gpu" for host in hosts for device in host.devices)
    return f"{plural(len(hosts), 'host')} with {plural(gpus, 'GPU') if gpus else 'no GPU'}"


def _show_oddities(screen: Screen, groups: Sequence[HostGroup]) -> None:
    names = grouped((oddity, h.label) for g in groups for oddity in g.oddities for h in g.hosts)
    ordered = sorted(names, key=lambda oddity: oddity.field != "GPUs")
    for oddity in ordered[:_MOST_ODDITIES]:
        who = text(listing(names[oddity], _MOST_NAMES), "bold yellow")
        screen.line(who + text(f": {_in_words(oddity)}"), indent=2, hang=2)
    screen.left_out(len(names) - _MOST_ODDITIES, "way")


def _in_words(oddity: Oddity) -> str:
    field, value, usual = oddity
    if field == "GPUs":
        own = plural(int(value), "usable GPU") if value.isdecimal() else value
        return f"{'no usable GPU' if value == 'none' else own}, where its kind has {usual}"
    if field == HEALTH:
        return f"its driver reports {value}"
    if changes_precision(field):
        own = f"{field} unset" if value == "unset" else f"{field}={value}"
    else:
        own = f"{'a CPU with' if field == 'CPU features' else field} {value}"
    if usual in ("on", "off", "unset"):
        return f"{own}, where its kind has it {usual}"
    return f"{own}, where its kind has {usual}"


def _alike(host: Machine) -> list[list[Device]]:
    """Group the host's identical devices, with the GPUs first."""
    devices = sorted(host.devices, key=lambda each: each.kind != "gpu")
    return list(grouped(((d.model, _memory(d), _notes(d)), d) for d in devices).values())


def _count_and_name(devices: Sequence[Device]) -> str:
    count = f"{len(devices)} x " if devices[0].kind == "gpu" else ""
    return count + (devices[0].name or "unknown model")


def _show_rows(screen: Screen, hosts: Sequence[Machine]) -> None:
    rows = [(_count_and_name(d), d[0].arch, _memory(d[0]), _notes(d[0])) for d in _alike(hosts[0])]
    if rows:
        screen.table(("", "", "", ""), rows, indent=2)


def _show_facts(screen: Screen, hosts: Sequence[Machine]) -> None:
    for devices in _alike(hosts[0]):
        screen.line(_count_and_name(devices), indent=2)
        screen.line(shared_facts(devices[0], hosts[0]), indent=4)
    shared = set(hosts[0].environment.items()).intersection(*(h.environment.items() for h in hosts))
    show_variables(screen, dict(sorted(shared)))


def _with_headings(devices: Sequence[Device]) -> list[tuple[str, Device]]:
    """Give each device a column heading: its architecture, unless that has several levels."""
    kinds = grouped({(device.arch, levels_only(device)) for device in devices})
    return [((len(kinds[d.arch]) == 1 and d.arch) or d.name or d.id, d) for d in devices]

"""`dtprobe show` as text."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from dtprobe.catalog.variables import effect
from dtprobe.core.devices import Device, Level, Machine
from dtprobe.core.grouping import grouped
from dtprobe.core.text import describe_value, ranges, size
from dtprobe.documents.show import describe
from dtprobe.render.levels import plain_name, plain_names
from dtprobe.render.terminal import Screen, word


def _comma_list(values: Sequence[object]) -> str:
    return ", ".join(map(str, values)) or "none"


def _bytes(count: int) -> str:
    return f"{count} bytes"


# For each fact: its key in the description, its label, and how to write its value.
_FACTS: tuple[tuple[str, str, Callable[[Any], str]], ...] = (
    ("kind", "Type", str.upper),
    ("vendor", "Vendor", str),
    ("arch", "Architecture", str),
    ("overridden_arch", "Overridden to", str),
    ("backend", "Backend", str),
    ("platform", "Platform", str),
    ("driver_version", "Driver", str),
    ("cuda_version", "CUDA", str),
    ("hip_version", "HIP", str),
    ("runtime_library", "HIP library", str),
    ("uuid", "UUID", str),
    ("parent_uuid", "MIG slice of", str),
    ("pci_address", "PCI address", str),
    ("visible", "Visible", describe_value),
    ("integrated", "Integrated", describe_value),
    ("compute_mode", "Compute mode", str),
    ("sockets", "Sockets", str),
    ("cores", "Cores", str),
    ("compute_units", "Compute units", str),
    ("clock_mhz", "Clock", "{} MHz".format),
    ("memory_bytes", "Global memory", size),
    ("local_memory_bytes", "Local memory", size),
    ("cache_bytes", "Cache", size),
    ("cache_line_bytes", "Cache line", _bytes),
    ("max_allocation_bytes", "Largest allocation", size),
    ("max_host_allocation_bytes", "Largest host allocation", size),
    ("base_alignment_bytes", "Base alignment", _bytes),
    ("sub_group_sizes", "Sub-group sizes", _comma_list),
    ("default_work_group_size", "Default work-group size", str),
    ("max_work_group_size", "Largest work-group size", str),
    ("ecc", "ECC", describe_value),
    ("uncorrected_ecc_errors", "Uncorrected ECC errors", str),
    ("lifetime_ecc_errors", "Lifetime ECC errors", str),
    ("deferred_ecc_errors", "Deferred ECC errors", str),
    ("retired_pages", "Retired pages", str),
    ("uncorrectable_rows", "Uncorrectable rows", str),
    ("row_remap_pending", "Row remap pending", describe_value),
    ("row_remap_failed", "Row remap failed", describe_value),
    ("half_config", "Half precision", _comma_list),
    ("single_config", "Single precision", _comma_list),
    ("double_config", "Double precision", _comma_list),
    ("mpi_direct", "MPI can use its memory", describe_value),
)
# The facts that have a reason: the reason's key, and its wording.
_REASONS = {"visible": ("hidden_by", "hidden by {}"), "mpi_direct": ("mpi_evidence", "{}")}
# These say nothing about the host's CPU, so they are neither shown for it nor called unknown.
_GPU_ONLY = {
    "backend", "driver_version", "uuid", "pci_address", "visible", "integrated", "ecc",
    "local_memory_bytes", "sub_group_sizes", "default_work_group_size", "max_work_group_size",
    "mpi_direct",
}  # fmt: skip
_ALLOCATION_LIMITS = ("max_allocation_bytes", "max_host_allocation_bytes")
# Each kind of GPU has only some of these, so they are shown only if they count something.
_FAULT_COUNTS = (
    "lifetime_ecc_errors",
    "deferred_ecc_errors",
    "retired_pages",
    "uncorrectable_rows",
)
_UNKNOWN = "unknown"
# The facts in which even identical devices differ.
_IDENTITY = ("uuid", "parent_uuid", "pci_address")


def show_devices(host: Machine, *, saved: bool) -> None:
    """Identical devices are shown together, with a table of the facts in which they differ."""
    screen, prefix = Screen(), f"{host.host}/" if saved and host.host else ""
    alike: dict[object, list[Mapping[str, Any]]]
    alike = grouped((device.model, describe(device, host)) for device in host.devices)
    for index, records in enumerate(alike.values()):
        if index:
            screen.line()
        ids = ranges([record["id"] for record in records])
        screen.line(f"{prefix}{ids}: {records[0]['full_name'] or 'unknown model'}", "bold")
        _show_facts(screen, records)
        _show_formats(screen, records[0])
        messages = dict.fromkeys(
            f"{label}: {message}."
            for key, label in (("errors", "Error"), ("warnings", "Warning"))
            for record in records
            for message in record[key]
        )
        for message in ["", *messages] if messages else ():
            screen.line(message, indent=2)
    if alike:
        show_variables(screen, host.environment)


def show_variables(screen: Screen, environment: Mapping[str, str]) -> None:
    if environment:
        screen.line()
        screen.line("Variables that are set", "bold")
        rows = ((f"{name}={value}", effect(name)) for name, value in environment.items())
        screen.table(("", ""), rows, indent=2)


def shared_facts(device: Device, host: Machine) -> str:
    """Return, as one paragraph, the known facts that a device shares with identical ones."""
    record: Mapping[str, Any] = describe(device, host)
    keys = [
        key
        for key, _, _ in _FACTS
        if key not in (*_IDENTITY, "kind") and record.get(key) is not None
    ]
    facts = _facts(record, keys)
    return "; ".join(f"{label}: {value}" for label, value in facts.items())


def _show_facts(screen: Screen, records: Sequence[Mapping[str, Any]]) -> None:
    keys = [key for key, _, _ in _FACTS if any(_is_worth_a_row(key, each) for each in records)]
    each = [_facts(record, keys) for record in records]
    same = {k: v for k, v in each[0].items() if all(facts.get(k) == v for facts in each)}
    unknown = [label for label, value in same.items() if value == _UNKNOWN]
    screen.table(("", ""), (row for row in same.items() if row[0] not in unknown), indent=2)
    # A card that was named by --arch has no driver, so nobody expects these to be known.
    if unknown and records[0]["backend"]:
        screen.line(f"Unknown: {', '.join(unknown)}.", "dim", indent=2)
    if own := [label for label in each[0] if label not in same]:
        screen.line()
        rows = ((r["id"], *map(facts.get, own)) for r, facts in zip(records, each, strict=True))
        screen.table(("Device", *own), rows, indent=2)


def _is_worth_a_row(key: str, record: Mapping[str, Any]) -> bool:
    if key in _ALLOCATION_LIMITS:
        return bool(record[key] != record["memory_bytes"])
    if key in _FAULT_COUNTS:
        return bool(record.get(key))
    if key == "visible":
        return record[key] is not True
    return key in record


def _facts(record: Mapping[str, Any], keys: Sequence[str]) -> dict[str, str]:
    wanted = set(keys) - _GPU_ONLY if record["id"] == "cpu" else set(keys)
    return {label: _fact(record, key, how) for key, label, how in _FACTS if key in wanted}


def _fact(record: Mapping[str, Any], key: str, how: Callable[[Any], str]) -> str:
    text = _UNKNOWN if record.get(key) is None else how(record[key])
    why, template = _REASONS.get(key, ("", ""))
    return f"{text} ({template.format(record[why])})" if record.get(why) else text


def _show_formats(screen: Screen, record: Mapping[str, Any]) -> None:
    present = {
        name: facts for name, facts in record["formats"].items() if facts["level"] != Level.NONE
    }
    screen.line()
    screen.table(
        ("Format", "Level", "Bits", "Min normal", "Max", "Evidence"),
        (
            (
                plain_name(name),
                word(str(facts["level"])),
                str(facts["precision_bits"]),
                f"{facts['min_normal']:.3g}" if "min_normal" in facts else None,
                f"{facts['max']:.5g}" if facts["max"] < 1e5 else f"{facts['max']:.3g}",
                facts["note"],
            )
            for name, facts in present.items()
        ),
        right=("Bits", "Min normal", "Max"),
        indent=2,
    )
    if lacking := [name for name in record["formats"] if name not in present]:
        screen.line(f"It has no {plain_names(lacking)}.", indent=2)
    source = f" Source of the levels: {record['source']}." if record["source"] else ""
    screen.line(f"Bits: the precision of the significand.{source}", "dim", indent=2)

"""`dtprobe show` as text."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from dtprobe.core.text import size
from dtprobe.render.terminal import Screen, word


def _yes(value: bool) -> str:
    return "yes" if value else "no"


def _words(values: Sequence[object]) -> str:
    return ", ".join(map(str, values)) or "none"


def _bytes(count: int) -> str:
    return f"{count} bytes"


# key, label, how to write it. A key that a device does not have at all is left out.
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
    ("uuid", "UUID", str),
    ("parent_uuid", "MIG slice of", str),
    ("pci_address", "PCI address", str),
    ("visible", "Visible", _yes),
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
    ("sub_group_sizes", "Sub-group sizes", _words),
    ("default_work_group_size", "Default work-group size", str),
    ("max_work_group_size", "Largest work-group size", str),
    ("ecc", "ECC", _yes),
    ("half_config", "Half precision", _words),
    ("single_config", "Single precision", _words),
    ("double_config", "Double precision", _words),
    ("mpi_direct", "MPI can use its memory", _yes),
)
_WHY = {"visible": ("hidden_by", "hidden by {}"), "mpi_direct": ("mpi_evidence", "{}")}
# The host's CPU has no such things, which is not the same as not knowing them.
_GPU_ONLY = "driver_version uuid pci_address visible local_memory_bytes sub_group_sizes"
_GPU_ONLY += " default_work_group_size max_work_group_size"


def show_devices(by_host: Iterable[Sequence[Mapping[str, Any]]], *, with_host: bool) -> None:
    screen = Screen()
    for place, records in enumerate(filter(None, by_host)):
        for index, record in enumerate(records):
            if place or index:
                screen.line()
            host = f"{record['host']}/" if with_host and record["host"] else ""
            screen.line(f"{host}{record['id']}: {record['full_name'] or 'unknown model'}", "bold")
            _show_device(screen, record)
        if variables := records[-1]["environment"]:
            screen.line()
            screen.line("Variables that are set", "bold")
            rows = ((f"{each['name']}={each['value']}", each["effect"]) for each in variables)
            screen.table(("", ""), rows, indent=2)


def _show_device(screen: Screen, record: Mapping[str, Any]) -> None:
    skipped = _GPU_ONLY.split() if record["id"] == "cpu" else ()
    facts = (fact for fact in _FACTS if fact[0] in record and fact[0] not in skipped)
    screen.table(("", ""), [(label, _fact(record, k, how)) for k, label, how in facts], indent=2)
    screen.line()
    screen.table(
        ("Format", "Level", "Bits", "Min normal", "Max", "Evidence"),
        (
            (
                name,
                word(str(facts["level"])),
                str(facts["precision_bits"]),
                f"{facts['min_normal']:.3g}" if "min_normal" in facts else None,
                f"{facts['max']:.5g}" if facts["max"] < 1e5 else f"{facts['max']:.3g}",
                facts["note"],
            )
            for name, facts in record["formats"].items()
        ),
        right=("Bits", "Min normal", "Max"),
        indent=2,
    )
    source = f" Source of the levels: {record['source']}." if record["source"] else ""
    screen.line(f"Bits are those of the significand.{source}", "dim", indent=2)
    if record["errors"] or record["warnings"]:
        screen.line()
    for key, label in (("errors", "Error"), ("warnings", "Warning")):
        for message in record[key]:
            screen.line(f"{label}: {message}.", indent=2)


def _fact(record: Mapping[str, Any], key: str, how: Callable[[Any], str]) -> str:
    text = "unknown" if record[key] is None else how(record[key])
    why, template = _WHY.get(key, ("", ""))
    return f"{text} ({template.format(record[why])})" if record.get(why) else text

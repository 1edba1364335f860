"""Everything known about a device, as the document that `show` prints."""

from __future__ import annotations

from functools import lru_cache

from dtprobe.catalog import gpus, levels
from dtprobe.catalog.variables import effect
from dtprobe.core import formats, selection
from dtprobe.core.devices import Device, Machine, Support
from dtprobe.core.formats import Float
from dtprobe.documents.base import Document

# Always present, so that a script can tell "unknown" from a misspelling.
_DETAILS = """backend platform driver_version compute_units clock_mhz local_memory_bytes
    cache_bytes cache_line_bytes max_allocation_bytes max_host_allocation_bytes
    base_alignment_bytes sub_group_sizes max_work_group_size default_work_group_size ecc
    mpi_direct mpi_evidence"""


def describe(device: Device, snapshot: Machine) -> Document:
    details = {**dict.fromkeys(_DETAILS.split()), **device.details}
    if device.kind == "cpu":
        details |= {"mpi_direct": True, "mpi_evidence": "it is host memory"}
    if limit := details["max_work_group_size"]:
        details["default_work_group_size"] = min(gpus.WORK_GROUP, limit)
    sockets, row = details.get("sockets"), gpus.row(device.arch, device.name)
    problems = selection.concerning(snapshot, [device])
    return {
        **details,
        **{key: value for key, value in vars(device).items() if key != "details"},
        "host": snapshot.host,
        "full_name": f"{sockets} x {device.name}" if sockets and device.name else device.name,
        "formats": {name: _format(name, support) for name, support in levels(device).items()},
        "source": row and row.source,
        "warnings": [each.message for each in problems if each.severity == "warning"],
        "errors": [each.message for each in problems if each.severity == "error"],
        "environment": [
            {"name": name, "value": value, "effect": effect(name)}
            for name, value in snapshot.environment.items()
        ],
    }


@lru_cache(maxsize=1024)
def _format(name: str, support: Support) -> Document:
    of = formats.BY_NAME[name]
    limits: Document = {"bits": of.bits}
    if isinstance(of, Float):
        limits |= {
            "precision_bits": of.precision,
            "epsilon": 2.0**-of.fraction_bits,
            "min": -of.max,
            "max": of.max,
            "min_normal": of.min_normal,
            "min_subnormal": of.min_subnormal,
        }
    else:
        half = 2 ** (of.bits - 1)
        limits |= {"precision_bits": of.bits - 1, "min": -half, "max": half - 1}
    return {"level": support.level.value, "note": support.note, **limits}

"""What `show` prints: everything known about each device."""

from dataclasses import dataclass
from typing import Any, Literal, TypedDict, cast

from dtprobe.catalog import gpus, levels
from dtprobe.catalog.variables import effect
from dtprobe.core import formats, selection
from dtprobe.core.devices import Device, Level, Machine, Support
from dtprobe.core.formats import Float
from dtprobe.documents.base import Document
from dtprobe.documents.snapshot import OddHost

# These keys are always present, so that a script can tell an unknown value from a misspelt key.
_ALWAYS = """backend platform driver_version compute_units clock_mhz local_memory_bytes
    cache_bytes cache_line_bytes max_allocation_bytes max_host_allocation_bytes
    base_alignment_bytes sub_group_sizes max_work_group_size default_work_group_size ecc
    mpi_direct mpi_evidence"""


class _FloatLimits(TypedDict, total=False):
    epsilon: float
    min_normal: float
    min_subnormal: float


class DescribedFormat(_FloatLimits):
    level: Level
    note: str | None
    bits: int
    precision_bits: int
    min: float
    max: float


class Variable(TypedDict):
    name: str
    value: str
    effect: str | None


class DescribedDevice(TypedDict):
    """It also has the fields of a snapshot's device, and of its details."""

    host: str | None
    full_name: str | None
    formats: dict[str, DescribedFormat]
    source: str | None
    warnings: list[str]
    errors: list[str]
    environment: list[Variable]


@dataclass(frozen=True, kw_only=True)
class Description(Document):
    """`dtprobe show`."""

    kind: Literal["description"] = "description"
    devices: tuple[DescribedDevice, ...]
    odd_hosts: tuple[OddHost, ...] = ()


def describe(device: Device, machine: Machine) -> DescribedDevice:
    # `vars` would lack the fields that a saved snapshot left to their defaults.
    own = {name: getattr(device, name) for name in Device.__annotations__ if name != "details"}
    facts: dict[str, Any] = {**dict.fromkeys(_ALWAYS.split()), **device.details, **own}
    if device.kind == "cpu":
        facts |= {"mpi_direct": True, "mpi_evidence": "it is host memory"}
    if limit := facts["max_work_group_size"]:
        facts["default_work_group_size"] = min(gpus.WORK_GROUP, limit)
    sockets, row = facts.get("sockets"), gpus.row(device.arch, device.name)
    problems = selection.concerning(machine, [device])
    added: DescribedDevice = {
        "host": machine.host,
        "full_name": f"{sockets} x {device.name}" if sockets and device.name else device.name,
        "formats": {name: _format(name, support) for name, support in levels(device).items()},
        "source": row and row.source,
        "warnings": [each.message for each in problems if each.severity == "warning"],
        "errors": [each.message for each in problems if each.severity == "error"],
        "environment": [
            Variable(name=name, value=value, effect=effect(name))
            for name, value in machine.environment.items()
        ],
    }
    return cast(DescribedDevice, {**facts, **added})


def _format(name: str, support: Support) -> DescribedFormat:
    of = formats.BY_NAME[name]
    half = 2 ** (of.bits - 1)
    facts = DescribedFormat(level=support.level, note=support.note, bits=of.bits,
                            precision_bits=of.bits - 1, min=-half, max=half - 1)  # fmt: skip
    if isinstance(of, Float):
        facts["precision_bits"], facts["epsilon"] = of.precision, 2.0**-of.fraction_bits
        facts["min"], facts["max"] = -of.max, of.max
        facts["min_normal"], facts["min_subnormal"] = of.min_normal, of.min_subnormal
    return facts

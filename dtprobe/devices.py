"""What a probe finds: raw facts about devices. The catalog turns them into levels."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, Literal, NamedTuple

from dtprobe.errors import Problem


class Level(str, Enum):
    """The best thing that hardware does with a format, best first."""

    MATRIX = "matrix"
    DOT = "dot"
    VECTOR = "vector"
    CONVERT = "convert"
    NONE = "none"
    UNKNOWN = "unknown"

    @property
    def native(self) -> bool:
        return self in (Level.MATRIX, Level.DOT, Level.VECTOR)


class Support(NamedTuple):
    level: Level
    note: str | None = None


@dataclass(frozen=True)
class Device:
    id: str
    kind: Literal["cpu", "gpu"]
    vendor: str | None = None
    name: str | None = None
    # sm_90, gfx942, x86_64, aarch64: always the physical chip's.
    arch: str | None = None
    uuid: str | None = None
    pci_address: str | None = None
    memory_bytes: int | None = None
    # None when it cannot be told whether a mask hides the device.
    visible: bool | None = True
    hidden_by: str | None = None
    # With vendor, name and arch, all that the levels are derived from. Sorted.
    features: tuple[str, ...] = ()
    # JSON values that describe the device and decide no level: cores, caches, driver.
    details: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Snapshot:
    host: str | None
    devices: tuple[Device, ...]
    problems: tuple[Problem, ...] = ()
    # The variables set on that host that change precision or visibility.
    environment: Mapping[str, str] = field(default_factory=dict)

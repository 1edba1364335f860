"""What a probe finds: raw facts about devices. The catalog turns them into levels."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, Literal, NamedTuple

from dtprobe.core.problems import Problem, RunError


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
    # Sorted.
    features: tuple[str, ...] = ()
    # JSON values that describe the device and decide no level: cores, caches, driver.
    details: Mapping[str, Any] = field(default_factory=dict)

    @property
    def runtime(self) -> str:
        """`cuda` for cuda:0."""
        return self.id.partition(":")[0]

    @property
    def index(self) -> int:
        """What a visible device is opened by."""
        return int(self.id.partition(":")[2] or 0)

    @property
    def model(self) -> tuple[str, str | None, str | None, tuple[str, ...]]:
        """All that the levels are derived from, and so what makes devices alike."""
        return self.kind, self.arch, self.name, self.features

    def completed_by(self, other: Device) -> Device:
        """This device, with what another source knows of it where this one does not."""
        facts = {k: getattr(other, k) if v is None else v for k, v in vars(self).items()}
        known = {key: value for key, value in self.details.items() if value is not None}
        return Device(**{**facts, "details": {**self.details, **other.details, **known}})

    def why_unusable(self) -> str:
        if self.hidden_by:
            return f"{self.id} is hidden by {self.hidden_by}"
        return f"the index of {self.id} is unknown, so it cannot be opened"

    def confirm(self, *, uuid: str | None = None, pci_address: str | None = None) -> None:
        """Refuse to work on another device than this one, whatever index it was opened by."""
        ours, theirs = bare_uuid(self.uuid), bare_uuid(uuid)
        # Some drivers name a MIG slice by its parent.
        if ours and theirs and theirs not in (ours, bare_uuid(self.details.get("parent_uuid"))):
            raise RunError(f"{self.id} should be {self.uuid}, but the device opened is {uuid}")
        # Partitions of one card differ in the function, which runtimes leave out.
        here, there = normal_pci(self.pci_address), normal_pci(pci_address)
        if here and there and here[:-1] != there[:-1]:
            raise RunError(f"{self.id} should be at {here}, but the device opened is at {there}")


@dataclass(frozen=True)
class Machine:
    host: str | None
    devices: tuple[Device, ...]
    problems: tuple[Problem, ...] = ()
    # The variables set on that host that change precision or visibility.
    environment: Mapping[str, str] = field(default_factory=dict)

    @property
    def label(self) -> str:
        return self.host or "unnamed host"


def pci_address(domain: int, bus: int, device: int, function: int) -> str:
    return f"{domain:04x}:{bus:02x}:{device:02x}.{function}"


def normal_pci(address: str | None) -> str | None:
    """An address as sysfs writes it. NVML has 8 digits of domain, and lspci none."""
    pattern = r"(?:([0-9a-f]{1,8}):)?([0-9a-f]{2}:[0-9a-f]{2}\.[0-7])"
    match = re.fullmatch(pattern, address.lower()) if address else None
    return f"{int(match[1] or '0', 16):04x}:{match[2]}" if match else None


def bare_uuid(uuid: str | None) -> str | None:
    return uuid and uuid.lower().removeprefix("gpu-").removeprefix("mig-")

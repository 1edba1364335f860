"""What `list` prints, and `--from` reads back: raw facts, and the levels derived from them."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Literal

from dtprobe import __version__
from dtprobe.catalog import completed, levels
from dtprobe.core.devices import Device, Machine, Support
from dtprobe.core.problems import Problem
from dtprobe.core.text import size
from dtprobe.documents.base import Document

# Output repeats a snapshot's host name, problems and variables for each device. This limit keeps
# a small file from making gigabytes of output.
MAX_REPEATED_CHARACTERS = 32 << 20


@dataclass(frozen=True, kw_only=True)
class ListedDevice(Device):
    formats: dict[str, Support]


@dataclass(frozen=True, kw_only=True)
class Snapshot(Document):
    """`dtprobe list`."""

    kind: Literal["snapshot"] = "snapshot"
    dtprobe: str | None = None
    host: str | None
    devices: tuple[ListedDevice, ...]
    environment: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, machine: Machine) -> Snapshot:
        return cls(
            created=machine.created,
            problems=machine.problems,
            dtprobe=__version__,
            host=machine.host,
            devices=tuple(
                ListedDevice(**vars(each), formats=dict(levels(each))) for each in machine.devices
            ),
            environment=dict(machine.environment),
        )


@dataclass(frozen=True)
class OddHost:
    """One way in which a host differs from most hosts of its kind."""

    host: str
    # GPUs, GPU memory, driver, ECC, health, CPU, CPU features, host memory, or a variable's name.
    field: str
    value: str
    usual: str


@dataclass(frozen=True, kw_only=True)
class Fleet(Document):
    """`dtprobe list --from`, with several snapshots."""

    kind: Literal["fleet"] = "fleet"
    snapshots: tuple[Snapshot, ...]
    odd_hosts: tuple[OddHost, ...] = ()


@dataclass(frozen=True, kw_only=True)
class SavedSnapshot:
    """A snapshot as it is read from a file. Its levels are ignored, and derived again."""

    kind: Literal["snapshot"]
    schema_version: Literal[1]
    created: str | None = None
    problems: tuple[Problem, ...]
    host: str | None = None
    devices: tuple[Device, ...]
    environment: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        """Check what the types cannot express. msgspec adds the location to a ValueError."""
        devices, problems = self.devices, self.problems
        if len({device.id for device in devices}) < len(devices):
            raise ValueError("two of its devices have the same id")
        for at, device in enumerate(devices):
            if (device.memory_bytes or 0) >> 64:
                raise ValueError(f"devices[{at}].memory_bytes is out of range")
        repeated = (len(devices) + len(problems)) * len(self.host or "")
        if problems or self.environment:
            repeated += len(devices) * len(repr((problems, self.environment)))
        if repeated > MAX_REPEATED_CHARACTERS:
            raise ValueError(
                f"its host name, problems and environment, repeated for each of {len(devices):,} "
                f"devices, are larger than the limit of {size(MAX_REPEATED_CHARACTERS)}"
            )

    def machine(self) -> Machine:
        devices = tuple(map(completed, self.devices))
        return Machine(self.host, devices, self.problems, self.environment, self.created)


@dataclass(frozen=True, kw_only=True)
class _SnapshotHolder(SavedSnapshot):
    """Any document that is a snapshot or holds some, so that one decoding reads them all."""

    kind: str  # type: ignore[assignment]
    devices: tuple[Device, ...] = None  # type: ignore[assignment]
    snapshots: tuple[SavedSnapshot, ...] | None = None
    snapshot: SavedSnapshot | None = None

    def __post_init__(self) -> None:
        key = {"snapshot": "devices", "fleet": "snapshots"}.get(self.kind, "snapshot")
        if getattr(self, key) is None:
            raise ValueError(f"it has no {key!r}")
        if self.kind == "snapshot":
            super().__post_init__()


def read(path: str) -> tuple[list[Machine], list[Problem]]:
    """Return the machines in one file, and a fleet's problems that belong to no host."""
    from dtprobe.documents import saved_files
    from dtprobe.system.jsonfiles import ContentError, naming

    machines: list[Machine] = []
    problems: list[Problem] = []
    with naming(path, "Save one with `dtprobe list --json`."):
        for saved in saved_files.documents(path, _SnapshotHolder, None):
            if saved.kind != "fleet":
                machines.append((saved if saved.kind == "snapshot" else saved.snapshot).machine())
                continue
            hosts = [each.machine() for each in saved.snapshots]
            repeated = {problem for host in hosts for problem in named_problems(host)}
            machines += hosts
            problems += (each for each in saved.problems if each not in repeated)
        if not machines:
            raise ContentError("it holds no snapshot")
    return machines, problems


def named_problems(machine: Machine) -> list[Problem]:
    """Return a host's problems, each with the host's name in front."""
    return [replace(each, message=f"{machine.label}: {each.message}") for each in machine.problems]

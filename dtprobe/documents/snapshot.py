"""What `list` prints, and `--from` reads back: raw facts, and the levels derived from them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from dtprobe import __version__
from dtprobe.catalog import completed, levels
from dtprobe.core.devices import Device, Machine, Support
from dtprobe.core.problems import Problem
from dtprobe.core.text import size
from dtprobe.documents.base import Document, now

# What a snapshot says once, and the output repeats for each device or problem.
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


@dataclass(frozen=True, kw_only=True)
class Fleet(Document):
    """`dtprobe list --from`, with several snapshots."""

    kind: Literal["fleet"] = "fleet"
    snapshots: tuple[Snapshot, ...]

    @classmethod
    def of(cls, machines: Sequence[Machine], problems: Iterable[Problem]) -> Fleet:
        snapshots = tuple(map(Snapshot.of, machines))
        return cls(created=now(), problems=tuple(problems), snapshots=snapshots)


@dataclass(frozen=True, kw_only=True)
class _Saved:
    """A snapshot or a fleet, less the levels, which are derived again and so are not read."""

    kind: str
    schema_version: int
    created: str | None = None
    problems: tuple[Problem, ...]
    host: str | None = None
    devices: tuple[Device, ...] | None = None
    environment: dict[str, str] = field(default_factory=dict)
    snapshots: tuple[_Saved, ...] = ()


def read(path: str) -> list[Machine]:
    """The machines of the snapshots in one file."""
    from dtprobe.documents import files
    from dtprobe.system.jsonfiles import naming

    with naming(path, "Save one with `dtprobe list --json`."):
        return list(_machines(files.documents(path, _Saved, ("snapshot", "fleet"))))


def _machines(documents: Iterable[_Saved]) -> Iterator[Machine]:
    from dtprobe.system.jsonfiles import ContentError

    for saved in documents:
        if saved.kind == "fleet":
            yield from _machines(saved.snapshots)
            continue
        if (devices := saved.devices) is None:
            raise ContentError("it has no 'devices'")
        if len({device.id for device in devices}) < len(devices):
            raise ContentError("two of its devices have the same id")
        for_each = len(repr(saved.problems)) + len(repr(saved.environment))
        repeats = len(devices) + len(saved.problems)
        if repeats * len(saved.host or "") + len(devices) * for_each > MAX_REPEATED_CHARACTERS:
            raise ContentError(
                f"its host name, problems and environment, repeated for each of {len(devices):,} "
                f"devices, are larger than the limit of {size(MAX_REPEATED_CHARACTERS)}"
            )
        devices = tuple(map(completed, devices))
        yield Machine(saved.host, devices, saved.problems, saved.environment, saved.created)

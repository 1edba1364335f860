"""`list` and `show`."""

from __future__ import annotations

from dataclasses import replace

from dtprobe.api import sources
from dtprobe.api.arguments import Paths, Words
from dtprobe.api.sources import Chosen, Where
from dtprobe.documents.snapshot import Fleet, Snapshot

__all__ = ["Fleet", "Snapshot", "list_devices"]


def list_devices(
    *, device: Words = None, arch: Words = None, from_: Paths = None, expect_gpus: int | None = None
) -> Snapshot | Fleet:
    """The devices, and what each does with each format. Several hosts make a Fleet."""
    where = Where.of(device, arch=arch, from_=from_, expect_gpus=expect_gpus)
    return document(sources.choose(where, "listed"))


def document(chosen: Chosen) -> Snapshot | Fleet:
    if len(chosen.machines) > 1:
        return Fleet.of(chosen.machines, chosen.problems)
    [only] = chosen.machines
    return Snapshot.of(replace(only, problems=(*only.problems, *chosen.unread)))

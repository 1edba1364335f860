"""A snapshot as a JSON document: the raw facts, and the levels derived from them."""

from __future__ import annotations

from dtprobe import __version__
from dtprobe.catalog import levels
from dtprobe.devices import Device, Snapshot
from dtprobe.documents import Document, document


def to_document(snapshot: Snapshot) -> Document:
    return document(
        "snapshot",
        snapshot.problems,
        dtprobe=__version__,
        host=snapshot.host,
        devices=[device_record(device) for device in snapshot.devices],
        environment=dict(snapshot.environment),
    )


def device_record(device: Device) -> Document:
    formats = {name: {"level": s.level.value, "note": s.note} for name, s in levels(device).items()}
    return {**vars(device), "formats": formats}

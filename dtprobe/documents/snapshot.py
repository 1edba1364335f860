"""A snapshot as a JSON document: the raw facts, and the levels derived from them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import lru_cache

from dtprobe import __version__
from dtprobe.catalog import levels
from dtprobe.core.devices import Machine, Support
from dtprobe.core.problems import Problem
from dtprobe.documents.base import Document, document


def to_document(snapshot: Machine) -> Document:
    devices = [{**vars(d), "formats": _formats(tuple(levels(d).items()))} for d in snapshot.devices]
    return document(
        "snapshot",
        snapshot.problems,
        dtprobe=__version__,
        host=snapshot.host,
        devices=devices,
        environment=snapshot.environment,
    )


def fleet_document(snapshots: Sequence[Machine], problems: Iterable[Problem]) -> Document:
    return document("fleet", problems, snapshots=map(to_document, snapshots))


@lru_cache(maxsize=256)
def _formats(supports: tuple[tuple[str, Support], ...]) -> Document:
    return {name: {"level": each.level.value, "note": each.note} for name, each in supports}

"""Saved documents: which files a path stands for, and the documents of a kind in one file."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from dtprobe.core.problems import InputError, Problem, warning
from dtprobe.core.text import listing
from dtprobe.documents.base import SCHEMA_VERSION
from dtprobe.system import jsonfiles
from dtprobe.system.jsonfiles import ContentError

MAX_BYTES = 384 << 20


@dataclass(frozen=True)
class Envelope:
    """What says how to read the rest of a document."""

    kind: Any = None
    schema_version: Any = None


def named_by(path: str) -> tuple[list[str], list[Problem]]:
    """The files to read, and a warning about any that a folder holds besides."""
    if path == "-" or not os.path.isdir(path):
        return [path], []
    with jsonfiles.naming(path):
        names = sorted(os.listdir(path))
    chosen = [name for name in names if name.lower().endswith(".json") and name[0] != "."]
    if not chosen:
        raise InputError(f"{path}: the folder holds no .json file")
    others = sorted(set(names).difference(chosen))
    message = f"{path}: only visible .json files are read, not {listing(others)}"
    skipped = warning("files-skipped", message, "Name a file with --from to read it.")
    return [os.path.join(path, name) for name in chosen], [skipped] if others else []


def documents(path: str, shape: Any, kinds: Sequence[str]) -> list[Any]:
    """A file holds one document, an array of them, or several in a row.

    Call it inside `jsonfiles.naming`.
    """
    data = jsonfiles.read(path, MAX_BYTES)
    try:
        found = _decode(data, shape)
    except msgspec.ValidationError:
        # Another kind or a newer version is the better explanation, if it applies.
        _check(_decode(data, Envelope), kinds)
        raise
    _check(found, kinds)
    if not found:
        raise ContentError(f"it holds no {kinds[0]}")
    return found


def _decode(data: bytes, shape: Any) -> list[Any]:
    values = jsonfiles.decode_all(data, shape | list[shape])
    return [each for value in values for each in (value if type(value) is list else [value])]


def _check(found: Sequence[Envelope], kinds: Sequence[str]) -> None:
    for each in found:
        if each.kind not in kinds:
            what = f"a document of the kind {each.kind!r}, " if isinstance(each.kind, str) else ""
            raise ContentError(f"it is {what}not a dtprobe {kinds[0]}")
        if type(version := each.schema_version) is not int or version < 1:
            raise ContentError("schema_version should be a whole number from 1 up")
        if version > SCHEMA_VERSION:
            cause = f"its schema_version {version} is newer than this dtprobe's {SCHEMA_VERSION}"
            raise ContentError(cause, "Update dtprobe.")

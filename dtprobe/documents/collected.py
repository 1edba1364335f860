"""Snapshots that `dtprobe list --json` saved, from files, folders or standard input."""

from __future__ import annotations

import json
import os
import reprlib
from collections.abc import Iterator, Sequence
from typing import Any

from dtprobe.core.devices import Device, Machine
from dtprobe.core.problems import InputError, Problem, warning
from dtprobe.core.text import listing, size
from dtprobe.documents.base import SCHEMA_VERSION
from dtprobe.system import jsonfiles
from dtprobe.system.jsonfiles import NULL, ContentError, Spec, check

MAX_BYTES = 384 << 20
# What a snapshot says once, and the output repeats for each device or problem.
MAX_REPEATED_CHARACTERS = 32 << 20
_SAVE = "Save one with `dtprobe list --json`."

_TEXT, _COUNT, _FLAG = (str, NULL), (int, NULL), (bool, NULL)
_ENVELOPE: Spec = {"kind": (str,), "schema_version": (int,), "problems": (list,)}
_FLEET: Spec = {**_ENVELOPE, "snapshots": (list,)}
_SNAPSHOT: Spec = {**_ENVELOPE, "host": _TEXT, "devices": (list,), "environment": (dict,)}
_PROBLEM: Spec = {
    "severity": (str,),
    "code": (str,),
    "message": (str,),
    "hint": _TEXT,
    "device": _TEXT,
}
_FORMAT: Spec = {"level": (str,), "note": _TEXT}
_DEVICE: Spec = {
    "id": (str,),
    "kind": (str,),
    **dict.fromkeys(("vendor", "name", "arch", "uuid", "pci_address", "hidden_by"), _TEXT),
    "memory_bytes": _COUNT,
    "visible": _FLAG,
    "features": (list,),
    "details": (dict,),
    "formats": (dict,),
}
_COUNTS = """sockets cores threads compute_units clock_mhz local_memory_bytes cache_bytes
    cache_line_bytes max_allocation_bytes max_host_allocation_bytes base_alignment_bytes
    max_work_group_size default_work_group_size kfd_node runtime_node gpu_instance
    compute_instance vendor_index"""
_TEXTS = """backend platform driver_version cuda_version hip_version parent_uuid overridden_arch
    mpi_evidence"""
_CONFIGS = ("half_config", "single_config", "double_config")
_DETAILS: Spec = {
    **dict.fromkeys(_COUNTS.split(), _COUNT),
    **dict.fromkeys(_TEXTS.split(), _TEXT),
    **dict.fromkeys(("ecc", "mpi_direct"), _FLAG),
    **dict.fromkeys(("sub_group_sizes", *_CONFIGS), (list, NULL)),
}


def read(paths: Sequence[str], problems: list[Problem]) -> Iterator[Machine]:
    """Files in a folder that are passed over are reported in `problems`."""
    reader = _Reader()
    for path in paths:
        for file in _files(path, problems):
            try:
                yield from reader.file(file)
            except ContentError as cause:
                raise cause.in_file(file) from None


def _files(path: str, problems: list[Problem]) -> list[str]:
    if path == "-" or not os.path.isdir(path):
        return [path]
    try:
        names = sorted(os.listdir(path))
    except OSError as cause:
        raise InputError(f"{path}: {cause.strerror}") from None
    chosen = [name for name in names if name.lower().endswith(".json") and name[0] != "."]
    if not chosen:
        raise InputError(f"{path}: the folder holds no .json file", _SAVE)
    if others := sorted(set(names).difference(chosen)):
        message = f"{path}: only visible .json files are read, not {listing(others)}"
        problems.append(warning("files-skipped", message, "Name a file with --from to read it."))
    return [os.path.join(path, name) for name in chosen]


class _Reader:
    """A fleet repeats itself, so a part equal to one just checked is shared, and not checked."""

    def __init__(self) -> None:
        self._last: dict[tuple[str, object], Any] = {}

    def file(self, path: str) -> Iterator[Machine]:
        count = 0
        for value in jsonfiles.values(jsonfiles.read_text(path, MAX_BYTES), open_arrays=True):
            try:
                for record in _unwrapped(value):
                    snapshot = self._snapshot(record)
                    count += 1
                    yield snapshot
            except ContentError as cause:
                place = f"snapshot {count + 1}: " if count else ""
                raise ContentError(f"{place}{cause}", cause.hint) from None
        if not count:
            raise ContentError("it holds no snapshot", _SAVE)

    def _snapshot(self, record: Any) -> Machine:
        _check_kind(record, "snapshot")
        check(record, _SNAPSHOT, "", ("devices", "problems"))
        devices = [self._device(d, f"devices[{i}]") for i, d in enumerate(record["devices"])]
        if len({device.id for device in devices}) < len(devices):
            raise ContentError("two of its devices have the same id")
        problems = [_problem(p, f"problems[{i}]") for i, p in enumerate(record["problems"])]
        environment = record.get("environment", {})
        check(environment, dict.fromkeys(environment, (str,)), "environment")
        if len(devices) + len(problems) > 64:
            _check_repeats(record.get("host") or "", len(devices), problems, environment)
        return Machine(record.get("host"), tuple(devices), tuple(problems), environment)

    def _device(self, record: Any, where: str) -> Device:
        get = check(record, _DEVICE, where, ("id", "kind")).get
        if (kind := record["kind"]) not in ("cpu", "gpu"):
            raise ContentError(f"{where}.kind should be 'cpu' or 'gpu', not {kind!r}")
        _check_count(get("memory_bytes"), where, "memory_bytes")
        shared = []
        for key, check_part in _PARTS:
            last = self._last.get((key, kind))
            part = get(key)
            # True equals 1, and so does 1.0; only details hold such values.
            if part != last or (key == "details" and _types(part) != _types(last)):
                if part is not None:
                    check_part(part, f"{where}.{key}")
                self._last[key, kind] = last = part
            shared.append(last)
        features, details, _ = shared
        return Device(
            record["id"],
            kind,
            get("vendor"),
            get("name"),
            get("arch"),
            get("uuid"),
            get("pci_address"),
            get("memory_bytes"),
            get("visible", True),
            get("hidden_by"),
            tuple(features or ()),
            details or {},
        )


def _types(details: Any) -> Any:
    return details and list(map(type, details.values()))


def _unwrapped(value: Any) -> list[Any]:
    """`list --from` writes several snapshots as one document of the kind `fleet`."""
    if type(value) is not dict or value.get("kind") != "fleet":
        return [value]
    _check_kind(value, "fleet")
    snapshots: list[Any] = check(value, _FLEET, "", ("snapshots",))["snapshots"]
    return snapshots


def _check_kind(record: Any, kind: str) -> None:
    found = record.get("kind") if type(record) is dict else None
    if found != kind:
        jsonfiles.check_depth(record)
        what = f"a document of the kind {found!r}, " if isinstance(found, str) else ""
        raise ContentError(f"it is {what}not a dtprobe {kind}", _SAVE)
    version = record.get("schema_version")
    if type(version) is not int or version < 1:
        given = f", not {reprlib.repr(version)}" if version is not None else ""
        raise ContentError(f"schema_version should be a whole number from 1 up{given}")
    if version > SCHEMA_VERSION:
        message = f"its schema_version {version} is newer than this dtprobe's {SCHEMA_VERSION}"
        raise ContentError(message, "Update dtprobe.")


def _problem(record: Any, where: str) -> Problem:
    check(record, _PROBLEM, where, ("severity", "code", "message"))
    if record["severity"] not in ("warning", "error"):
        raise ContentError(f"{where}.severity should be 'warning' or 'error'")
    return Problem(*(record.get(key) for key in _PROBLEM))


def _check_repeats(
    host: str, devices: int, problems: list[Problem], environment: dict[str, str]
) -> None:
    each = len(repr(problems)) + len(repr(environment))
    if (devices + len(problems)) * len(host) + devices * each > MAX_REPEATED_CHARACTERS:
        raise ContentError(
            f"its host name, problems and environment, repeated for each of {devices:,} devices, "
            f"are larger than the limit of {size(MAX_REPEATED_CHARACTERS)}"
        )


def _check_count(value: Any, where: str, key: str) -> None:
    if type(value) is int and not 0 <= value < 2**64:
        raise ContentError(f"{where}.{key} is out of range")


def _check_strings(items: list[Any], where: str) -> None:
    if not all(type(item) is str for item in items):
        raise ContentError(f"{where} should hold only strings")


def _check_details(details: dict[str, Any], where: str) -> None:
    jsonfiles.check_depth(details, 3)
    for key, value in check(details, _DETAILS, where).items():
        if type(value) is int:
            _check_count(value, where, key)
        elif value and key in _CONFIGS:
            _check_strings(value, f"{where}.{key}")
    for count in details.get("sub_group_sizes") or ():
        if type(count) is not int or not 0 <= count < 2**64:
            raise ContentError(f"{where}.sub_group_sizes should hold only whole numbers from 0 up")
    try:
        json.dumps(details, allow_nan=False)
    except ValueError:
        raise ContentError(f"{where} holds a number that is not finite") from None


def _check_formats(formats: dict[str, Any], where: str) -> None:
    """The levels are derived again, but a file that is wrong here is not to be trusted."""
    for name, support in formats.items():
        check(support, _FORMAT, f"{where}.{name}")


_PARTS: tuple[tuple[str, Any], ...] = (
    ("features", _check_strings),
    ("details", _check_details),
    ("formats", _check_formats),
)

"""Find the files that `--from` names, and read the documents in each."""

import os
import re
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import pairwise
from typing import Any

import msgspec

from dtprobe.core.problems import InputError, Problem, warning
from dtprobe.core.text import listing
from dtprobe.documents import host_output
from dtprobe.documents.base import SCHEMA_VERSION
from dtprobe.system import jsonfiles
from dtprobe.system.jsonfiles import ContentError, CutOffError, NotJsonError

MAX_BYTES = 384 << 20
_JSON_SUFFIX = re.compile(r"\.(json|jsonl|ndjson)(\.gz)?$", re.IGNORECASE)
# Tells a line of broken JSON from a stray line, such as an ssh error: it has a key or, after
# any host's label, only a value or brackets.
_JSON_LINE = re.compile(r'":|^(\S+:)?\s*(".*|[-+.,\d{}\[\] ]*)$')
_STRAY_LINE_HINT = (
    "It may stand for a host that did not answer. Collect that host again, or remove the line."
)


def named_by(paths: Sequence[str]) -> tuple[list[str], list[Problem]]:
    """Return the files to read, and a warning about the other files in a folder."""
    chosen: list[str] = []
    problems = []
    for path in paths:
        if path == "-" or not os.path.isdir(path):
            chosen.append(path)
            continue
        names = {name: is_read_from_folder(os.path.basename(name)) for name in walk(path)}
        if not any(names.values()):
            raise InputError(f"{path}: the folder holds no .json, .jsonl or .json.gz file")
        for name in names:
            # Reading a named pipe would wait for a writer that may never come.
            if names[name] and os.path.exists(name) and not os.path.isfile(name):
                raise InputError(f"{name}: it is not a regular file", "Move it out of the folder.")
        chosen += (name for name, is_read in names.items() if is_read)
        if others := [os.path.relpath(name, path) for name in names if not names[name]]:
            message = f"{path}: only visible JSON files are read, not {listing(others)}"
            hint = "Name a file with --from to read it."
            problems.append(warning("files-skipped", message, hint))
    return chosen, problems


def is_read_from_folder(name: str) -> bool:
    return not name.startswith(".") and bool(_JSON_SUFFIX.search(name))


def bare_name(path: str) -> str:
    return _JSON_SUFFIX.sub("", os.path.basename(path))


def walk(folder: str, seen: set[str] | None = None) -> list[str]:
    """List the files below a folder, following links. A hidden folder counts as one file."""
    seen = set() if seen is None else seen
    seen.add(os.path.realpath(folder))
    names = []
    with jsonfiles.naming(folder), os.scandir(folder) as entries:
        listed = sorted((each.path, each.is_dir() and each.name[0] != ".") for each in entries)
    for path, is_folder in listed:
        if not is_folder:
            names.append(path)
        elif os.path.realpath(path) not in seen:
            names += walk(path, seen)
    return names


def documents(path: str, shape: Any, kind: str | None, *, keep_cut_off: bool = False) -> list[Any]:
    """Read one document, an array of them, or several in a row, with or without hosts' labels.

    `kind` is that of the documents, or None for any that is a snapshot or holds some.
    `shape` must require its `kind` and `schema_version`. Call this inside `jsonfiles.naming`.
    With `keep_cut_off`, a CutOffError takes the place of each document that is empty or cut off.
    """
    try:
        data = jsonfiles.read(path, MAX_BYTES)
    except CutOffError as error:
        if not keep_cut_off:
            raise
        return [error]
    if (decoded := _decode_with_msgspec(data, shape)) is None:
        text, decoded = data.decode(), []
        del data
        for stream in host_output.split(text):
            own = "".join(stream.pieces).encode()
            try:
                decoded += _decode_with_msgspec(own, shape) or _decode_with_json(
                    text, stream, shape, kind
                )
            except ContentError:
                if not keep_cut_off or not (parts := _decode_apart(text, stream, shape, kind)):
                    raise
                decoded += parts
    if not decoded:
        raise ContentError(f"it holds no {kind or 'snapshot'}")
    return decoded


@cache
def _decoder(shape: Any) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(shape | list[shape])


def _decode_with_msgspec(data: bytes, shape: Any) -> list[Any] | None:
    try:
        values = _decoder(shape).decode_lines(data)
    except (msgspec.DecodeError, UnicodeError):
        return None
    jsonfiles.check_depth(data)
    return [each for value in values for each in (value if type(value) is list else [value])]


def _decode_with_json(
    text: str, stream: host_output.Stream, shape: Any, kind: str | None
) -> list[Any]:
    """Read what msgspec's decoder has refused, or else say on which line the fault is."""
    own, decoded = "".join(stream.pieces), []
    jsonfiles.check_depth(own.encode())
    try:
        for at, value in jsonfiles.objects(own):
            try:
                decoded.append(_convert(value, shape, kind))
            except ContentError as error:
                line = text.count("\n", 0, stream.in_file(at)) + 1
                place = f"the document at line {line}: " if line > 1 else ""
                raise ContentError(f"{place}{error}", error.hint) from None
    except NotJsonError as error:
        raise _error_with_line(error, text, stream.in_file(error.at)) from None
    return decoded


def _decode_apart(
    text: str, stream: host_output.Stream, shape: Any, kind: str | None
) -> list[Any] | None:
    """Read each document alone, so that one which is cut off does not run into the next.

    Return None if there is any other fault. Each document that dtprobe writes starts with its kind.
    """
    own, decoded = "".join(stream.pieces), []
    jsonfiles.check_depth(own.encode())
    starts = [each.start() for each in re.finditer(rf'{{\s*"kind":\s*"{kind}"', own)]
    for start, end in pairwise([0, *starts, len(own)]):
        part = own[start:end].rstrip()
        if part.lstrip().startswith("["):
            return None
        try:
            for _, value in jsonfiles.objects(part):
                decoded.append(_convert(value, shape, kind))
        except ContentError:
            return None
        except NotJsonError as error:
            if error.fault is not None:
                return None
            line = text.count("\n", 0, stream.in_file(start + len(part) - 1)) + 1
            decoded.append(CutOffError(f"it is cut off at line {line}"))
    return decoded


def _convert(value: dict[str, Any], shape: Any, kind: str | None) -> Any:
    # Another kind or a newer version is a better explanation than the first field that differs.
    _check_kind(value, kind, "")
    for place, snapshot in _snapshots_in(value):
        if isinstance(snapshot, dict):
            _check_kind(snapshot, "snapshot", place)
    try:
        return msgspec.convert(value, shape)
    except msgspec.ValidationError as error:
        raise ContentError(jsonfiles.misfit(error)) from None
    except UnicodeEncodeError as error:
        raise ContentError(f"{error.object!r} is not a value that its field can have") from None


def _snapshots_in(value: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    yield "snapshot: ", value.get("snapshot")
    if isinstance(several := value.get("snapshots"), list):
        yield from ((f"snapshots[{at}]: ", each) for at, each in enumerate(several))


def _check_kind(value: dict[str, Any], wanted: str | None, place: str) -> None:
    kind = value.get("kind")
    holds_snapshots = kind in ("snapshot", "fleet") or (kind and "snapshot" in value)
    if not (kind == wanted if wanted else holds_snapshots):
        what = f"is a document of the kind {kind!r}," if kind else "has no 'kind', so it is"
        raise ContentError(f"{place}it {what} not a dtprobe {wanted or 'snapshot'}")
    if type(version := value.get("schema_version")) is not int or version < 1:
        raise ContentError(f"{place}schema_version should be a whole number from 1 up")
    if version > SCHEMA_VERSION:
        cause = f"its schema_version {version} is newer than this dtprobe's {SCHEMA_VERSION}"
        raise ContentError(place + cause, "Update dtprobe.")


def _error_with_line(error: NotJsonError, text: str, at: int) -> ContentError:
    number, start = text.count("\n", 0, at) + 1, text.rfind("\n", 0, at) + 1
    line = text[start : start + 200].partition("\n")[0].strip()
    if error.fault == "" or (line and not _JSON_LINE.search(line)):
        return ContentError(f"line {number} is not JSON: {line!r}", _STRAY_LINE_HINT)
    if text.startswith(("\n", "\r"), at):
        error = NotJsonError(at, None)
    return error.on(number, at - start + 1)

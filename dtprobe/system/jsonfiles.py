"""Read JSON as people save it, within limits, with errors that name the file and the cause."""

from __future__ import annotations

import codecs
import contextlib
import json
import os
import re
from collections.abc import Iterator
from itertools import accumulate
from typing import Any, TypeVar

import msgspec

from dtprobe.core.problems import InputError
from dtprobe.core.text import size

Record = TypeVar("Record")

MAX_DEPTH = 64
_TOO_DEEP = f"it is nested deeper than the limit of {MAX_DEPTH} levels"
# Opening brackets become 1 and closing ones -1, and all else is deleted.
_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff"), bytes(set(range(256)) - set(b"[{]}"))
_STRING = rb'"[^"\\]*(?:\\.[^"\\]*)*(?:"|\Z)'
_TYPE_NAMES = {
    "object": "an object",
    "array": "an array",
    "str": "a string",
    "int": "a whole number",
    "float": "a floating-point number",
    "bool": "true or false",
}


class ContentError(InputError):
    """What is wrong inside a file. `naming` adds the file's name."""


@contextlib.contextmanager
def naming(path: str, hint: str | None = None) -> Iterator[None]:
    """Turn whatever goes wrong in reading a file into an InputError that names it."""
    try:
        yield
    except ContentError as error:
        cause, hint = str(error), error.hint or hint
    except OSError as error:
        cause = error.strerror or str(error)
    except UnicodeDecodeError as error:
        cause = f"it is not {error.encoding.upper()} text ({error.reason} at byte {error.start})"
    except msgspec.ValidationError as error:
        cause = _misfit(str(error))
    except RecursionError:
        cause = _TOO_DEEP
    except MemoryError:
        cause = "it does not fit in the memory that this process may use"
    else:
        return
    if len(cause) > 400:  # it quotes a key or a value, which can be any length
        cause = f"{cause[:200]}...{cause[-200:]}"
    raise InputError(f"{'standard input' if path == '-' else path}: {cause}", hint) from None


def read(path: str, limit: int) -> bytes:
    """A file, or standard input for `-`, as UTF-8."""
    too_large = ContentError(f"it is larger than the limit of {size(limit)}")
    with open(0 if path == "-" else path, "rb", closefd=path != "-") as file:
        if (stated := os.fstat(file.fileno()).st_size) > limit:
            raise too_large
        # One read would reserve the whole limit, however small the file.
        chunks, total = [], 0
        while chunk := file.read1(max(stated - total, 1 << 16)):
            if (total := total + len(chunk)) > limit:
                raise too_large
            chunks.append(chunk)
    data = b"".join(chunks)
    if (encoding := json.detect_encoding(data)) != "utf-8" or not data.isascii():
        # Joining files with `cat` leaves their byte order marks in the middle.
        data = data.decode(encoding).encode().replace(codecs.BOM_UTF8, b"")
    if not data or data.isspace():
        raise ContentError("it is empty")
    if _depth(data) > MAX_DEPTH and _depth(re.sub(_STRING, b"", data)) > MAX_DEPTH:
        raise ContentError(_TOO_DEEP)
    return data


def decode_all(data: bytes, shape: Any) -> list[Any]:
    """Each of the JSON values that stand in a row, as the type `shape`."""
    try:
        return msgspec.json.Decoder(shape).decode_lines(data)
    except msgspec.ValidationError:
        raise
    except msgspec.DecodeError as error:
        if not (found := re.search(r"malformed: (.*) \(byte (\d+)\)", str(error))):
            raise _not_json(data, len(data), "") from None
        raise _not_json(data, int(found[2]), found[1]) from None


def load(data: bytes, shape: type[Record]) -> Record:
    """One value as Python's json writes it, which is with NaN and Infinity."""
    try:
        return msgspec.convert(json.loads(data), shape)
    except json.JSONDecodeError as error:
        at = len(error.doc[: error.pos].encode())
        raise _not_json(data, at, error.msg.lower().removesuffix(" at")) from None
    except msgspec.ValidationError:
        raise
    except ValueError:
        raise ContentError("it holds a number with thousands of digits") from None


def _depth(data: bytes) -> int:
    """Brackets inside strings count too, which is quick and seldom matters."""
    return max(accumulate(memoryview(data.translate(*_STEPS)).cast("b")), default=0)


def _not_json(data: bytes, at: int, fault: str) -> ContentError:
    line, column = data.count(b"\n", 0, at) + 1, at - data.rfind(b"\n", 0, at)
    place = f"line {line}, column {column}"
    # In a file that was cut off, at most the start of one token follows the error.
    if at and re.fullmatch(rb'"[^"\n]*|[-+.\w]{0,8}', data[at:].strip()):
        return ContentError(f"it is cut off at {place}")
    return ContentError(f"it is not JSON: {fault} at {place}")


def _misfit(message: str) -> str:
    """msgspec's "Expected `str`, got `int` - at `$.name`", in the words of JSON."""
    fault, _, place = message.partition(" - at `$")
    place = place.removesuffix("`").removeprefix("[0]").lstrip(".") or "it"
    if found := re.fullmatch(r"Expected `([\w| ]+)`, got `(\w+)`", fault):
        wanted, got = (" or ".join(_TYPE_NAMES.get(n, n) for n in part.split(" | "))
                       for part in found.groups())  # fmt: skip
        return f"{place} should be {wanted}, not {got}"
    if found := re.fullmatch(r"Object missing required field `(.*)`", fault):
        return f"{place} has no {found[1]!r}"
    return f"{place}: {fault[0].lower()}{fault[1:]}"

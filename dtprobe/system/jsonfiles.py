"""Read JSON as people save it, within limits, with errors that name the file and the cause."""

import codecs
import contextlib
import io
import json
import math
import os
import re
import zlib
from collections.abc import Iterator
from itertools import accumulate
from typing import Any, TypeVar

import msgspec

from dtprobe.core.problems import InputError
from dtprobe.core.text import size

Record = TypeVar("Record")

MAX_DEPTH = 64
_TOO_DEEP = f"it is nested deeper than the limit of {MAX_DEPTH} levels"
_GZIP = b"\x1f\x8b"
# Arguments for bytes.translate: opening brackets become 1, closing ones -1, and the rest go.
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
    """A fault in a file's content. `naming` adds the file's name to the message."""


class CutOffError(ContentError):
    """The file is empty or ends too soon, as when the program that wrote it was killed."""


class NotJsonError(Exception):
    """The offset at which text stops being JSON. `on` turns it into a ContentError."""

    def __init__(self, at: int, fault: str | None) -> None:
        self.at = at
        # This is None if the text ends too soon, and empty if no value begins at the offset.
        self.fault = fault

    def on(self, line: int, column: int) -> ContentError:
        what = "cut off" if self.fault is None else f"not JSON: {self.fault or 'expecting a value'}"
        kind = CutOffError if self.fault is None else ContentError
        return kind(f"it is {what} at line {line}, column {column}")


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
        cause = misfit(error)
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
    """Return a file, or standard input for `-`, as UTF-8. It may be compressed with gzip."""
    too_large = f"larger than the limit of {size(limit)}"
    with open(0 if path == "-" else path, "rb", closefd=path != "-") as file:
        stated = os.fstat(file.fileno()).st_size
        if stated > limit or (data := _at_most(limit, file, stated)) is None:
            raise ContentError(f"it is {too_large}")
    if data.startswith(_GZIP):
        import gzip

        try:
            data = _at_most(limit, gzip.GzipFile(fileobj=io.BytesIO(data)), 1 << 20)
        except EOFError:
            raise CutOffError("it is cut off inside its gzip data") from None
        except (gzip.BadGzipFile, zlib.error) as error:
            raise ContentError(f"its gzip data is damaged ({error})") from None
        if data is None:
            raise ContentError(f"unpacked, it is {too_large}")
    # After a crash, a file system may have kept a file's length but not its last blocks.
    if data.endswith(bytes(4)):
        raise CutOffError("it is cut off, and ends in zero bytes")
    if (encoding := json.detect_encoding(data)) != "utf-8" or not data.isascii():
        # Joining files with `cat` leaves their byte order marks in the middle.
        data = data.decode(encoding).encode().replace(codecs.BOM_UTF8, b"")
    if not data or data.isspace():
        raise CutOffError("it is empty")
    return data


def _at_most(limit: int, file: io.BufferedIOBase, step: int) -> bytes | None:
    # A single read of `limit` bytes would allocate that many, however small the file is.
    chunks: list[bytes] = []
    total = 0
    try:
        while chunk := file.read1(max(step, 1 << 16)):
            if (total := total + len(chunk)) > limit:
                return None
            chunks.append(chunk)
        return b"".join(chunks)
    finally:
        # A MemoryError's traceback would keep the chunks, and leave no room to report it.
        chunks.clear()


def load(data: bytes, shape: type[Record]) -> Record:
    """Parse one value. NaN and Infinity are allowed, since Python's json module writes them."""
    check_depth(data)
    try:
        return msgspec.convert(json.loads(data), shape)
    except json.JSONDecodeError as error:
        raise _not_json(error).on(error.lineno, error.colno) from None
    except msgspec.ValidationError:
        raise
    except ValueError:
        raise ContentError("it holds a number with thousands of digits") from None


def objects(text: str) -> Iterator[tuple[int, Any]]:
    """Yield the offset and the value of each object, whether they stand in a row or in arrays.

    This is slower than msgspec's decoder, but it knows where each value is. It also accepts the
    lone surrogates with which Python saves a name that is not UTF-8.
    """
    decoder = json.JSONDecoder(parse_float=_finite, parse_constant=_finite)
    token, at, in_array, after_item = re.compile(r"[ \t\r\n]*(.?)", re.DOTALL), 0, False, False
    while (match := token.match(text, at)) and (mark := match[1]):
        start, at = match.span(1)
        if mark == "{" and not after_item:
            try:
                value, at = decoder.raw_decode(text, start)
            except json.JSONDecodeError as error:
                raise _not_json(error) from None
            except ValueError:
                raise NotJsonError(start, "a number is NaN or out of range in the object") from None
            yield start, value
            after_item = in_array
        elif mark == ("]" if in_array else "[") or (mark == "," and after_item):
            in_array, after_item = mark != "]", False
        else:
            raise NotJsonError(start, "expecting ',' or ']'" if after_item else "")
    if in_array:
        raise NotJsonError(len(text.rstrip()), None)


def _finite(digits: str) -> float:
    if not math.isfinite(number := float(digits)):
        raise ValueError(digits)
    return number


def check_depth(data: bytes) -> None:
    # The first test is quick, but also counts brackets inside strings. The second does not.
    if _too_deep(data) and _too_deep(re.sub(_STRING, b"", data)):
        raise ContentError(_TOO_DEEP)


def _too_deep(data: bytes) -> bool:
    steps = data.translate(*_STEPS)
    if steps.count(1) <= MAX_DEPTH:
        return False
    # A closing bracket followed by an opening one changes nothing, and most brackets are such.
    steps = steps.replace(b"\xff\x01", b"")
    return max(accumulate(memoryview(steps).cast("b")), default=0) > MAX_DEPTH


def _not_json(error: json.JSONDecodeError) -> NotJsonError:
    # In a file that was cut off, at most the start of one token follows the error.
    if error.pos and re.fullmatch(r'"[^"\n]*|[-+.\w\\]{0,8}', error.doc[error.pos :].strip()):
        return NotJsonError(error.pos, None)
    return NotJsonError(error.pos, error.msg.lower().removesuffix(" at"))


def misfit(error: msgspec.ValidationError) -> str:
    """Reword msgspec's "Expected `str`, got `int` - at `$.name`" in the terms of JSON."""
    fault, _, place = str(error).partition(" - at `$")
    inner = place.removesuffix("`").lstrip(".")
    place = inner or "it"
    if match := re.fullmatch(r"Expected `([\w| ]+)`, got `(\w+)`", fault):
        wanted, got = (" or ".join(_TYPE_NAMES.get(n, n) for n in part.split(" | "))
                       for part in match.groups())  # fmt: skip
        return f"{place} should be {wanted}, not {got}"
    if match := re.fullmatch(r"Object missing required field `(.*)`", fault):
        return f"{place} has no {match[1]!r}"
    if match := re.fullmatch(r"Invalid enum value (.*)", fault, re.DOTALL):
        return f"{place} cannot be {match[1]}"
    if fault == "Expected `int` >= 0":
        return f"{place} cannot be negative"
    return f"{inner}{': ' if inner else ''}{fault[0].lower()}{fault[1:]}"

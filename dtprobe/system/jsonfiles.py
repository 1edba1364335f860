"""Read JSON as people save it, within limits, with errors that name the file and the cause."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

from dtprobe.core.problems import InputError
from dtprobe.core.text import size

MAX_DEPTH = 64
_TOO_DEEP = f"it is nested deeper than the limit of {MAX_DEPTH} levels"
_NO_MEMORY = "it does not fit in the memory that this process may use"
# What is left after an error in a file that was cut off: at most the start of one token.
# No two repeats here can match the same space, which would take quadratic time.
_STUMP = r'\s*(?:"[^"\n]*(?:\n\s*)?|[-+.\w]{1,8}\s*)?'
# Joining files with `cat` leaves their byte order marks in the middle.
_SPACE = re.compile("[ \t\r\n\ufeff]*")
_TYPE_NAMES = {
    dict: "an object",
    list: "an array",
    str: "a string",
    int: "a whole number",
    float: "a floating-point number",
    bool: "true or false",
    type(None): "null",
}

# The types that each key may hold.
Spec = Mapping[str, tuple[type, ...]]
NULL = type(None)


class ContentError(Exception):
    """What is wrong inside a file. Whoever opened it adds the name."""

    def __init__(self, message: str, hint: str | None = None) -> None:
        super().__init__(message)
        self.hint = hint

    def in_file(self, name: str) -> InputError:
        cause = str(self)
        if len(cause) > 400:  # it quotes a key or a value, which can be any length
            cause = f"{cause[:200]}...{cause[-200:]}"
        return InputError(f"{'standard input' if name == '-' else name}: {cause}", self.hint)


def read_text(path: str, limit: int) -> str:
    """`-` is standard input. UTF-8, -16 and -32 are told apart as the json module does it."""
    too_large = ContentError(f"it is larger than the limit of {size(limit)}")
    try:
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
        chunks.clear()
        return data.decode(json.detect_encoding(data))
    except OSError as cause:
        raise ContentError(cause.strerror or str(cause)) from None
    except MemoryError:
        raise ContentError(_NO_MEMORY) from None
    except UnicodeDecodeError as cause:
        message = f"it is not {cause.encoding.upper()} text ({cause.reason} at byte {cause.start})"
        raise ContentError(message) from None


def values(text: str, *, open_arrays: bool = False) -> Iterator[Any]:
    """Each JSON value in a row. The items of an outermost array can be had one at a time."""
    decoder, at = json.JSONDecoder(), _skip(text, 0)
    if at == len(text):
        raise ContentError("it is empty")
    try:
        while at < len(text):
            if open_arrays and text[at] == "[":
                at = _skip(text, at + 1)
                more = not text.startswith("]", at)
                while more:
                    value, at = decoder.raw_decode(text, at)
                    yield value
                    at = _skip(text, at)
                    if more := text.startswith(",", at):
                        at = _skip(text, at + 1)
                    elif not text.startswith("]", at):
                        raise json.JSONDecodeError("Expecting ',' or ']'", text, at)
                at += 1
            else:
                value, at = decoder.raw_decode(text, at)
                yield value
            at = _skip(text, at)
    except RecursionError:
        raise ContentError(_TOO_DEEP) from None
    except MemoryError:
        raise ContentError(_NO_MEMORY) from None
    except json.JSONDecodeError as cause:
        place = f"line {cause.lineno}, column {cause.colno}"
        if re.compile(_STUMP).fullmatch(text, cause.pos) and cause.pos:
            raise ContentError(f"it is cut off at {place}") from None
        fault = cause.msg.lower().removesuffix(" at")
        raise ContentError(f"it is not JSON: {fault} at {place}") from None
    except ValueError:
        raise ContentError("it holds a number with thousands of digits") from None


def _skip(text: str, at: int) -> int:
    space = _SPACE.match(text, at)
    return space.end() if space else at


def check(record: Any, spec: Spec, where: str, required: tuple[str, ...] = ()) -> dict[str, Any]:
    """An object whose known keys hold the right types. Other keys are only measured for depth."""
    if type(record) is not dict:
        raise ContentError(f"{where or 'it'} should be an object, not {_TYPE_NAMES[type(record)]}")
    depth = 0
    for key, value in record.items():
        types = spec.get(key)
        if types is None:
            if type(value) in (dict, list):
                depth = depth or where.count(".") + where.count("[") + bool(where) + 1
                check_depth(value, depth)
        elif type(value) not in types:
            wanted = " or ".join(_TYPE_NAMES[each] for each in types)
            name = f"{where}.{key}" if where else key
            raise ContentError(f"{name} should be {wanted}, not {_TYPE_NAMES[type(value)]}")
    for key in required:
        if key not in record:
            raise ContentError(f"{where or 'it'} has no {key!r}")
    return record


def check_depth(value: Any, depth: int = 0) -> None:
    """`depth` counts the objects and arrays around the value."""
    level = [value]
    while level := [each for each in level if type(each) in (dict, list)]:
        if (depth := depth + 1) > MAX_DEPTH:
            raise ContentError(_TOO_DEEP)
        level = [item for each in level for item in (each.values() if type(each) is dict else each)]

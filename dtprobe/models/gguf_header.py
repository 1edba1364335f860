"""Parse the header of one GGUF file. The format is described in ggml's include/gguf.h."""

import struct
from collections.abc import Iterator
from itertools import takewhile
from math import prod
from typing import NamedTuple

from dtprobe.catalog.quantisation import GGUF_MAGIC, GGUF_TYPES
from dtprobe.core.text import size
from dtprobe.models.folders import LFS_POINTER, Folder, NotDownloadedError
from dtprobe.system.jsonfiles import ContentError, naming

MAX_HEADER_BYTES = 256 << 20
# The limit on the keys of one file, and also on its tensors.
MAX_ENTRIES = 1 << 16
MAX_STRINGS = 1 << 22
_MAX_STRING_BYTES = 1 << 16
# An array with one number for each layer is kept. Longer ones belong to the vocabulary.
_MAX_KEPT_NUMBERS = 1024
_KEPT_STRINGS = ("general.architecture", "general.type", "adapter.type", "general.alignment")
_STRING, _ARRAY = 8, 9
# Each scalar type's number, and its code for struct.
_SCALARS = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd", strict=True))


class GgufTensor(NamedTuple):
    offset: int
    type: int
    shape: tuple[int, ...]
    name: str


class GgufHeader(NamedTuple):
    # A value that was skipped is None.
    keys: dict[str, object]
    # Each tensor, with its size in bytes.
    tensors: list[tuple[GgufTensor, int]]


class _Cursor:
    """Reads forward through the header. Its length is not stated, so it is read in steps."""

    def __init__(self, folder: Folder, name: str) -> None:
        self.folder, self.name, self.order = folder, name, "<"
        self.window, self.size = folder.read(name, 0, 1 << 14)
        self.start = self.at = self.strings = 0

    def check(self, count: int) -> None:
        if self.at + count > self.size:
            raise ContentError(f"its header is cut off, or wrong at byte {self.at:,}")
        if self.at + count > MAX_HEADER_BYTES:
            raise ContentError(f"its header is larger than the limit of {size(MAX_HEADER_BYTES)}")

    def skip(self, count: int) -> None:
        self.check(count)
        self.at += count

    def load(self, count: int) -> None:
        self.check(count)
        if self.at + count > self.start + len(self.window):
            step = max(count, min(2 * len(self.window), 2 << 20))
            self.window, self.start = self.folder.read(self.name, self.at, step)[0], self.at
            if len(self.window) < count:
                raise ContentError(f"its header is cut off at byte {self.at:,}")

    def take(self, count: int) -> bytes:
        self.load(count)
        self.at += count
        return self.window[self.at - count - self.start : self.at - self.start]

    def numbers(self, codes: str) -> tuple[int, ...]:
        layout = self.order + codes
        return struct.unpack(layout, self.take(struct.calcsize(layout)))

    def string(self) -> str:
        (length,) = self.numbers("Q")
        self.check(length)
        if length > _MAX_STRING_BYTES:
            raise ContentError(f"it has a name longer than the limit of {size(_MAX_STRING_BYTES)}")
        return self.take(length).decode(errors="replace")

    def skip_strings(self, count: int) -> None:
        """Most of a header is its vocabulary, so most of the time is spent in this loop."""
        self.check(8 * count)
        self.strings += count
        if self.strings > MAX_STRINGS:
            raise ContentError(f"its header has more strings than the limit of {MAX_STRINGS:,}")
        length_at = struct.Struct(self.order + "Q").unpack_from
        while count:
            self.load(8)
            window, at, skipped = self.window, self.at - self.start, 0
            try:
                for skipped in range(count):  # noqa: B007
                    at += 8 + length_at(window, at)[0]
                count = 0
            except (struct.error, OverflowError):  # the next length lies beyond the window
                count -= skipped
            self.skip(self.start + at - self.at)

    def skip_values(self, kind: int, count: int) -> None:
        if kind == _STRING:
            self.skip_strings(count)
        elif kind in _SCALARS:
            self.skip(count * struct.calcsize("<" + _SCALARS[kind]))
        elif kind == _ARRAY:
            raise ContentError("it has an array of arrays, which llama.cpp refuses too")
        else:
            raise ContentError(f"it has a value of the unknown type {kind}, at byte {self.at:,}")


def read(folder: Folder, name: str) -> GgufHeader:
    with naming(folder.path(name)):
        cursor = _Cursor(folder, name)
        tensor_count, key_count = _counts(cursor)
        keys = dict(_keys(cursor, key_count))
        tensors = []
        for _ in range(tensor_count):
            tensor_name, (rank,) = cursor.string(), cursor.numbers("I")
            if rank > 8:
                raise ContentError(f"the tensor {tensor_name!r} has {rank:,} dimensions")
            *shape, kind, offset = cursor.numbers(f"{rank}QIQ")
            tensors.append(GgufTensor(offset, kind, tuple(shape), tensor_name))
        alignment = keys.get("general.alignment", 32)
        if not isinstance(alignment, int) or alignment <= 0 or alignment & (alignment - 1):
            raise ContentError(f"its alignment is {alignment!r}, which is not a power of two")
        data_start = cursor.at + -cursor.at % alignment
        return GgufHeader(keys, _sized(sorted(tensors), cursor.size - data_start))


def leading_keys(folder: Folder, name: str) -> dict[str, object]:
    """Return the keys that come before the vocabulary, which are quick to reach."""
    cursor = _Cursor(folder, name)
    keys = _keys(cursor, _counts(cursor)[1])
    return dict(takewhile(lambda entry: not entry[0].startswith("tokenizer."), keys))


def _counts(cursor: _Cursor) -> tuple[int, ...]:
    """Check the start of the file, and return the numbers of tensors and of keys."""
    if cursor.window.startswith(LFS_POINTER):
        raise NotDownloadedError
    if not GGUF_MAGIC.startswith(cursor.window[:4]):
        raise ContentError("it is not a GGUF file: it does not start with GGUF")
    version = cursor.take(8)[4:]
    # Files for IBM Z are big-endian, which only the version shows.
    cursor.order = "<" if any(version[:2]) else ">"
    if (number := struct.unpack(cursor.order + "I", version)[0]) not in (2, 3):
        raise ContentError(f"it is GGUF version {number}, and only 2 and 3 are known")
    counts = cursor.numbers("QQ")
    for count, noun in zip(counts, ("tensors", "keys"), strict=True):
        if count > MAX_ENTRIES:
            raise ContentError(f"it claims {count:,} {noun}, and the limit is {MAX_ENTRIES:,}")
    return counts


def _keys(cursor: _Cursor, count: int) -> Iterator[tuple[str, object]]:
    for _ in range(count):
        key, (kind,) = cursor.string(), cursor.numbers("I")
        if kind in _SCALARS:
            yield key, cursor.numbers(_SCALARS[kind])[0]
        elif kind == _STRING and key in _KEPT_STRINGS:
            yield key, cursor.string()
        else:
            kind, length = cursor.numbers("IQ") if kind == _ARRAY else (kind, 1)
            if kind in _SCALARS and length <= _MAX_KEPT_NUMBERS:
                yield key, list(cursor.numbers(f"{length}{_SCALARS[kind]}"))
            else:
                # The key comes first, so that a caller can stop before a vocabulary is walked.
                yield key, None
                cursor.skip_values(kind, length)


def _sized(tensors: list[GgufTensor], data_bytes: int) -> list[tuple[GgufTensor, int]]:
    """Pair each tensor with its size, and check that the tensors lie inside the file."""
    sized = []
    for at, tensor in enumerate(tensors):
        following = tensors[at + 1].offset if at + 1 < len(tensors) else data_bytes
        # For a type that the catalog lacks, the size is the distance to the next tensor.
        count = max(following - tensor.offset, 0)
        if known := GGUF_TYPES.get(tensor.type):
            if prod(tensor.shape[:1]) % known.block_elements:
                raise ContentError(f"the rows of {tensor.name!r} are not whole {known.name} blocks")
            count = prod(tensor.shape) // known.block_elements * known.block_bytes
        if tensor.offset + count > data_bytes:
            message = f"it is cut off, or its header is wrong: {tensor.name!r} ends past its end"
            raise ContentError(message, "Download it again.")
        if count and tensor.offset + count > following:
            raise ContentError(f"the tensor {tensor.name!r} overlaps the next")
        sized.append((tensor, count))
    return sized

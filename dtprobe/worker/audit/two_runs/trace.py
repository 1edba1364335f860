"""The trace's file format, which is released: later versions must read what this one writes.

A block has compressed JSON, and then each value's digest, sketch and rows. The JSON has the trace's
ending, the kinds of entry that are new, and a list of numbers. A kind is an entry without its step,
its reads and its sums. Each entry's numbers are its kind, its step, and how far back each read is.

dtprobe's own process reads traces too, so this file needs neither torch nor numpy.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import json
import math
import os
import re
import struct
import zlib
from collections.abc import Iterator, Sequence
from typing import IO, Any, NamedTuple

FORMAT = 1
# Recording stops when the file has reached this size.
MOST_BYTES = 64 << 20
# What stands in place of an operation for a tensor that no recorded call made.
INPUT, WEIGHT, UPDATE = "<input>", "<weight>", "<update>"
# The same for a slice that the program takes out of torch, or casts. It has no value of its own.
PART = "<part>"
# A setting of the optimiser whose update follows. Its `name` says which, and `scale` is its value.
SETTING = "<setting>"
# The phase of a forward pass without gradients.
EVALUATION = "evaluation"
# How a trace ends. One that says neither was cut off, as by a crash.
COMPLETE, FULL = "complete", "full"
SKETCH_LENGTH = 64
# What a trace's key comes from: a tensor that the program computed, its data, or a model's weight.
LOCKED_BY_RESULT, LOCKED_BY_DATA, LOCKED_BY_MODEL = 1, 2, 3
KEY_BYTES = 32
HAS_NO_KEY = (
    "cannot be made for this program: a trace is encrypted with a weight or another tensor of at "
    "least 16 different floating-point numbers, and it has none"
)

# What follows the name of a trace if a process other than the first one wrote it.
OF_A_PROCESS = re.compile(r"\.(rank|child)[\d.]+")

_FIRST_LINE, _LONGEST_FIRST_LINE = re.compile(rb"dtprobe trace (\d+)\r?\n"), 32
# A block begins with its length and that length's CRC, so that damage is not taken for a crash.
_BLOCK_START = struct.Struct("<II")
_LARGEST_BLOCK = 64 << 20
DIGEST = struct.Struct("<I")
# The writer remembers this many kinds of entry. One that it has forgotten is written again.
_MOST_KINDS = 1 << 15


class TraceError(Exception):
    """Its message is what follows the file's name in a sentence."""


class Value(NamedTuple):
    """What is kept of one tensor."""

    format: str
    shape: Sequence[int]
    # Its dimensions, from the outermost in memory to the innermost. Empty if they are in order.
    order: Sequence[int]
    digest: int
    # Signed sums in f32, of equal parts of the tensor. Integers and booleans have none.
    sketch: bytes
    # The same for each row, and the shape of those sums, so that one input of a batch can be found.
    rows: bytes
    rows_shape: Sequence[int]


class Outline(NamedTuple):
    """What a `Value` has in common with the same call's in other steps."""

    format: str
    shape: Sequence[int]
    order: Sequence[int]
    has_sketch: bool
    rows_shape: Sequence[int]


class Entry(NamedTuple):
    """One call. It is known by its key, and by its order among the entries that share that."""

    step: int
    phase: str
    # Empty outside any module.
    module: str
    operation: str
    # The file's name without its folder.
    file: str
    line: int
    # Hashes of its arguments that are no tensors, and of which part of each tensor it read.
    numbers: int = 0
    views: int = 0
    # The unit roundoff of the coarsest type that took part.
    roundoff: float = 0.0
    # The factor that a GradScaler has put into its results. Their sums are kept without it.
    scale: float = 1.0
    # Whether the call is a whole compiled graph.
    compiled: bool = False
    # A hash of the generator's state, for a random call and for a source that one has made.
    generator: int = 0
    # For a source that is a whole parameter or buffer, its name.
    name: str = ""
    # The values that it read. A trace's values are numbered from 0.
    reads: Sequence[int] = ()
    values: Sequence[Value] = ()

    @property
    def key(self) -> tuple[Any, ...]:
        """Another module, or a compiled graph, may be the first to read a weight."""
        return (self.step, self.name) if self.name else self[:4]

    @property
    def is_forward(self) -> bool:
        return self.phase in ("forward", EVALUATION)


class Lock(NamedTuple):
    """A trace's key, encrypted with a tensor of so many elements. `locks.py` explains the rest."""

    elements: int
    shifts: bytes
    salt: bytes
    key: bytes
    check: bytes


class TokenLock(NamedTuple):
    """A trace's key, encrypted with an input of so many tokens and with the key of a `Lock`."""

    tokens: int
    key: bytes
    check: bytes


class Header(NamedTuple):
    """The first block, which is all that can be read without the key."""

    torch: str
    locked_by: int
    locks: Sequence[Lock]
    # Whether it begins with a pass without gradients, which another run may not make.
    begins_evaluating: bool = False
    # If there are any, then one of these must be opened as well.
    token_locks: Sequence[TokenLock] = ()


class Trace(NamedTuple):
    entries: list[Entry]
    ending: str | None


def path_of_process(path: str, process: str) -> str:
    """`process` is empty for the first one, and else a name such as "rank 3"."""
    return f"{path}.{process.replace(' ', '')}" if process else path


def trace_of_process(path: str, process: str) -> str:
    """A single process and rank 0 may stand for each other."""
    names = [process, *{"": ["rank 0"], "rank 0": [""]}.get(process, [])]
    paths = [path_of_process(path, each) for each in names]
    return next(filter(os.path.exists, paths), paths[0])


def sketch_length(elements: int, most: int = SKETCH_LENGTH) -> int:
    """Each sum has four terms or more."""
    return max(min(elements // 4, most), 1)


def check_replaceable(path: str) -> None:
    """Only a trace, or an empty file, may be replaced."""
    if not os.path.exists(path):
        return
    if not os.path.isfile(path):
        raise TraceError("is not a regular file")
    try:
        with open(path, "rb") as file:
            line = file.readline(_LONGEST_FIRST_LINE)
    except OSError as cause:
        raise TraceError(f"cannot be read: {cause.strerror}") from None
    if line and not _FIRST_LINE.fullmatch(line):
        raise TraceError("exists, and is not a trace")


class TraceWriter:
    """An older trace stays until this one has its first block. Each later block is appended."""

    def __init__(self, path: str, header: Header, key: bytes) -> None:
        self.path, self._header, self._key = os.path.realpath(path), header, key
        self.size = self.values = self._blocks = self._kinds_written = 0
        self._kinds: dict[tuple[Any, ...], int] = {}
        # The next block. An object for each entry would set off Python's full garbage collection.
        self._new_kinds: list[tuple[Any, ...]] = []
        self._numbers: list[int] = []

    def add(self, entry: Entry, reads: Sequence[int], outlines: Sequence[Outline]) -> None:
        """Put an entry into the next block. Its own `reads` and `values` are not looked at."""
        kind = entry[1:-2], len(reads), *outlines
        if (number := self._kinds.get(kind)) is None:
            if len(self._kinds) >= _MOST_KINDS:
                self._kinds.clear()
            number = self._kinds[kind] = self._kinds_written + len(self._new_kinds)
            self._new_kinds.append(kind)
        self._numbers += number, entry.step
        for value in reads:
            self._numbers.append(self.values - value)
        self.values += len(outlines)

    def write(self, sums: bytes, ending: str | None = None) -> None:
        """`sums` has the digest, the sketch and the rows of each value that was added."""
        text = json.dumps([ending, self._new_kinds, self._numbers], separators=(",", ":"))
        self._kinds_written += len(self._new_kinds)
        self._new_kinds, self._numbers = [], []
        # The sums look random, and would only slow the compression down.
        block = _block(_cipher(zlib.compress(text.encode(), 3) + sums, self._key, self._blocks))
        self._blocks += 1
        if self.size:
            with open(self.path, "ab") as file:
                file.write(block)
        else:
            check_replaceable(self.path)
            header = _block(json.dumps(self._header, default=bytes.hex).encode())
            block = b"dtprobe trace %d\n%s%s" % (FORMAT, header, block)
            new = f"{self.path}.{os.getpid()}.new"
            try:
                # Only its owner may read it, since others may have the model that opens it.
                with open(new, "wb", opener=functools.partial(os.open, mode=0o600)) as file:
                    file.write(block)
                os.replace(new, self.path)
            finally:
                if os.path.exists(new):
                    os.remove(new)
        self.size += len(block)


def xor(data: bytes, mask: bytes) -> bytes:
    mixed = int.from_bytes(data, "little") ^ int.from_bytes(mask, "little")
    return mixed.to_bytes(len(data), "little")


def _cipher(data: bytes, key: bytes, block: int) -> bytes:
    """Encrypt or decrypt. The stream is SHAKE-256 of the key and of the block's number."""
    return xor(data, hashlib.shake_256(key + struct.pack("<Q", block)).digest(len(data)))


def _block(contents: bytes) -> bytes:
    body = contents + struct.pack("<I", zlib.crc32(contents))
    return _BLOCK_START.pack(len(body), _crc_of(len(body))) + body


def _crc_of(length: int) -> int:
    return zlib.crc32(struct.pack("<I", length))


class LockedTrace(NamedTuple):
    header: Header
    blocks: Sequence[bytes]

    def opened(self, key: bytes) -> Trace:
        entries: list[Entry] = []
        kinds: dict[int, _Kind] = {}
        ending, values = None, 0
        with _damage_named():
            for number, block in enumerate(self.blocks):
                inflater = zlib.decompressobj()
                text = inflater.decompress(_cipher(block, key, number), _LARGEST_BLOCK)
                ending, new_kinds, numbers = json.loads(text)
                kinds.update(enumerate([_kind(*each) for each in new_kinds], len(kinds)))
                for entry in _entries(kinds, numbers, inflater.unused_data, values=values):
                    values += len(entry.values)
                    entries.append(entry)
        return Trace(entries, ending if ending in (COMPLETE, FULL) else None)


def read_trace(path: str) -> LockedTrace:
    if os.path.exists(path) and not os.path.isfile(path):
        raise TraceError("is not a regular file")
    with _damage_named():
        with open(path, "rb") as file:
            _check_start(file)
            blocks = [*_blocks(file)]
        if len(blocks) < 2:
            raise TraceError("is damaged: it is cut off before its first call")
        return LockedTrace(_header(*json.loads(blocks[0])), blocks[1:])


def _header(torch: Any, locked_by: Any, locks: Any, evaluates: Any, token_locks: Any) -> Header:
    locks, token_locks = (
        [kind(_checked(size, int), *map(bytes.fromhex, rest)) for size, *rest in described]
        for kind, described in ((Lock, locks), (TokenLock, token_locks))
    )
    if not locks or any(len(each.key) != KEY_BYTES for each in (*locks, *token_locks)):
        raise ValueError
    torch, locked_by = _checked(torch, str), _checked(locked_by, int)
    return Header(torch, locked_by, locks, _checked(evaluates, bool), token_locks)


@contextlib.contextmanager
def _damage_named() -> Iterator[None]:
    try:
        yield
    except OSError as cause:
        raise TraceError(f"cannot be read: {cause.strerror}") from None
    except (ValueError, TypeError, LookupError, RecursionError, struct.error, zlib.error):
        raise TraceError("is damaged") from None


def _check_start(file: IO[bytes]) -> None:
    line = file.readline(_LONGEST_FIRST_LINE)
    if not (match := _FIRST_LINE.fullmatch(line)):
        raise TraceError("is not a trace" if line else "is empty")
    if (version := int(match[1])) != FORMAT:
        raise TraceError(f"is a trace of format {version}, which needs a later dtprobe")
    if os.fstat(file.fileno()).st_size > MOST_BYTES + _LARGEST_BLOCK:
        raise TraceError("is damaged: it is larger than any trace")


def _blocks(file: IO[bytes]) -> Iterator[bytes]:
    """A crash may have cut the last block off, which is then left out."""
    while len(start := file.read(_BLOCK_START.size)) == _BLOCK_START.size:
        length, crc = _BLOCK_START.unpack(start)
        if crc != _crc_of(length) or length > _LARGEST_BLOCK:
            raise ValueError
        if len(body := file.read(length)) < length:
            return
        if body[-4:] != struct.pack("<I", zlib.crc32(body[:-4])):
            raise ValueError
        yield body[:-4]


_FIELD_TYPES = (str, str, str, str, int, int, int, float, float, bool, int, str)


class _Kind(NamedTuple):
    fields: Sequence[Any]
    reads: int
    # Each with the bytes that its sketch and its rows take.
    outlines: Sequence[tuple[Outline, int, int]]


def _kind(fields: Any, reads: Any, *described: Any) -> _Kind:
    entry = Entry._make([0, *map(_checked, fields, _FIELD_TYPES), (), ()])
    if _checked(reads, int) < 0 or not (described or entry.operation in (PART, SETTING)):
        raise ValueError
    outlines = []
    for name, shape, order, has_sketch, rows_shape in described:
        if any(_checked(each, int) < 1 for each in (*shape, *rows_shape)):
            raise ValueError
        if order and sorted(order) != [*range(len(shape))]:
            raise ValueError
        outline = Outline(_checked(name, str), tuple(shape), order, has_sketch, rows_shape)
        sketch = 4 * sketch_length(math.prod(shape)) * _checked(has_sketch, bool)
        outlines.append((outline, sketch, 4 * math.prod(rows_shape) if rows_shape else 0))
    return _Kind(entry[1:-2], reads, outlines)


def _entries(kinds: dict[int, _Kind], numbers: Any, sums: bytes, *, values: int) -> Iterator[Entry]:
    """`values` counts those of earlier blocks."""
    if not {*map(type, _checked(numbers, list))} <= {int}:
        raise TypeError
    at = start = 0
    while at < len(numbers):
        kind, step = kinds[numbers[at]], numbers[at + 1]
        back, at = numbers[at + 2 : at + 2 + kind.reads], at + 2 + kind.reads
        if back and not 0 < min(back) <= max(back) <= values:
            raise ValueError
        own = []
        for (name, shape, order, _, rows_shape), sketch_size, rows_size in kind.outlines:
            (digest,) = DIGEST.unpack_from(sums, start)
            middle = start + DIGEST.size + sketch_size
            sketch, rows = sums[start + DIGEST.size : middle], sums[middle : middle + rows_size]
            own.append(Value(name, shape, order, digest, sketch, rows, rows_shape))
            start = middle + rows_size
        yield Entry._make((step, *kind.fields, [values - each for each in back], own))
        values += len(own)
    if (at, start) != (len(numbers), len(sums)):
        raise ValueError


def _checked(value: Any, kind: type) -> Any:
    if type(value) is not kind:
        raise TypeError
    return value

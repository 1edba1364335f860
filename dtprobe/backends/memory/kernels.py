"""Kernels that write a pattern to memory, check one, or do both in one pass.

A pattern gives each 64-bit word a value that depends on its index:

    product = index * MULTIPLIER + key
    value = product ^ (product >> 32) ^ mask

Every kernel takes three buffers:

    patterns  the key and mask of the pattern to check, then those of the pattern to write;
              for shared memory, the number of its rows follows
    records   where the kernel says what it did and found; see `Field`
    data      the memory under test; in its place, the shared-memory kernel takes a buffer for
              the number of each thread's SM or compute unit
"""

from __future__ import annotations

from collections.abc import Sequence
from enum import IntEnum
from functools import partial, reduce
from typing import NamedTuple

from dtprobe.backends import compiler, kernel_wrapper
from dtprobe.backends.ir import Builder, Value, constant
from dtprobe.backends.target import Target
from dtprobe.catalog.gpus import WORK_GROUP

# It is odd, so no two words get the same value. It is 2^64 divided by the golden ratio.
MULTIPLIER = 0x9E3779B97F4A7C15
WORD_BYTES = 8
# One item of a launch covers this much of a buffer.
BLOCK_BYTES = 64 << 10
WRITE, CHECK, CHECK_AND_WRITE, SHARED = "write", "check", "check_and_write", "scratchpad"
# The shared-memory kernel gives each thread of a work-group one word of each row.
SHARED_ROW_BYTES = WORK_GROUP * WORD_BYTES
MOST_EXAMPLES = 8
# This stands for the unit of a thread that was moved from one to another as it ran.
NO_UNIT = 0xFFFFFFFF


class Field(IntEnum):
    """The 32-bit fields of a record. Wider atomic operations are optional in OpenCL."""

    WORDS_DONE = 0
    WRONG_WORDS = 1
    # The least index of a wrong word. It must start at the largest number.
    FIRST_WRONG = 2
    # Each bit that was wrong in any word: the low half, and then the high half.
    WRONG_BITS = 3
    # How many threads offered an example. Only the first MOST_EXAMPLES are kept.
    EXAMPLE_COUNT = 5
    # Three fields for each: the word's index, and the low and high half of what it held.
    EXAMPLES = 6


RECORD_FIELDS = Field.EXAMPLES + 3 * MOST_EXAMPLES


class _Walk(NamedTuple):
    """The words that one thread visits: `steps` times, `vectors` runs of `lanes` words."""

    first: Value
    steps: Value
    # The threads of a team take neighbouring runs, so that a GPU can merge their accesses.
    team: int
    lanes: int = 1
    vectors: int = 1


class _Pattern(NamedTuple):
    key: Value
    mask: Value


def team_size(target: Target) -> int:
    return WORK_GROUP if target.gpu else 1


def build(target: Target) -> bytes:
    """Compile the three kernels for a buffer. An item is a block of BLOCK_BYTES."""
    # A GPU's widest load has 16 bytes, and a CPU's cache line has 64. Either needs several
    # loads under way at once to reach the memory's full speed.
    team, lanes, vectors = team_size(target), 2 if target.gpu else 8, 4
    block_words = BLOCK_BYTES // WORD_BYTES

    def body(name: str, b: Builder, block: Value, member: Value, *buffers: Value) -> None:
        patterns, record, data = buffers
        first = b.op("add", b.op("mul", block, block_words), b.op("mul", member, lanes))
        steps = constant(block_words // (team * lanes * vectors), "i32")
        walk = _Walk(first, steps, team=team, lanes=lanes, vectors=vectors)
        old, new = _load_patterns(b, patterns)
        tally = _visit(
            b,
            data,
            walk,
            check=None if name == WRITE else old,
            write=None if name == CHECK else new,
        )
        _report(b, target, record, tally, member=member)

    kernels = [
        kernel_wrapper.kernel(target, name, partial(body, name), buffers=3, team=team)
        for name in (WRITE, CHECK, CHECK_AND_WRITE)
    ]
    return compiler.build(target, kernels)


def build_shared(target: Target, nbytes: int) -> bytes:
    """Compile the kernel for shared memory. An item is a work-group, which has two records.

    The group writes the first pattern, checks it while it writes the second, and checks that.
    Each group has its own part of the patterns, so it cannot pass on what another left behind.
    """
    target = target.on_one_unit()
    dialect = target.gpu
    assert dialect
    words, read_unit = nbytes // WORD_BYTES, target.unit_reader

    def body(b: Builder, group: Value, member: Value, *buffers: Value) -> None:
        patterns, records, units = buffers
        first_unit = read_unit(b) if read_unit else None
        memory = kernel_wrapper.shared_memory(b, target, SHARED, words=words)
        shift = b.op("mul", b.resize(group, 64), _signed(words * MULTIPLIER))
        first, second = (
            each._replace(key=b.op("add", each.key, shift)) for each in _load_patterns(b, patterns)
        )
        # A constant would make NVIDIA's driver unroll the loops whole, and take long to compile.
        rows = b.resize(b.load(patterns, constant(4, "i32"), element="i64"), 32)
        own = _Walk(member, rows, team=WORK_GROUP)
        # Each word is read by a thread of another warp or wavefront than the one that wrote it.
        others = own._replace(first=b.op("xor", member, WORK_GROUP - 1))
        _visit(b, memory, own, check=None, write=first)
        for at, (walk, check, write) in enumerate([(others, first, second), (own, second, None)]):
            dialect.barrier(b)
            tally = _visit(b, memory, walk, check=check, write=write)
            start = b.op("mul", b.op("add", b.op("mul", group, 2), at), RECORD_FIELDS)
            record = b.address(records, "i32", start)
            _report(b, target, record, tally, member=member)
        if read_unit and first_unit:
            unit = b.select(b.compare("eq", first_unit, read_unit(b)), first_unit, -1)
            b.store(units, b.op("add", b.op("mul", group, WORK_GROUP), member), unit)

    kernel = kernel_wrapper.kernel(target, SHARED, body, buffers=3, team=WORK_GROUP)
    return compiler.build(target, [kernel])


class _Tally(NamedTuple):
    """What one thread has seen so far. The index and the value are of its first wrong word."""

    words_done: Value
    wrong_words: Value
    wrong_bits: Value
    first_index: Value
    first_value: Value


def _load_patterns(b: Builder, patterns: Value) -> tuple[_Pattern, _Pattern]:
    words = [b.load(patterns, constant(n, "i32"), element="i64") for n in range(4)]
    return _Pattern(*words[:2]), _Pattern(*words[2:])


def _visit(
    b: Builder, data: Value, walk: _Walk, *, check: _Pattern | None, write: _Pattern | None
) -> _Tally:
    lanes, stride = walk.lanes, walk.team * walk.lanes

    def in_each_lane(value: Value) -> Value:
        return b.pick(value, [0] * lanes)

    def values(pattern: _Pattern, product: Value) -> list[Value]:
        """Return the pattern's words for one step, by adding to `product`, not multiplying."""
        keyed, mask = b.op("add", product, in_each_lane(pattern.key)), in_each_lane(pattern.mask)
        runs = (b.op("add", keyed, _signed(n * stride * MULTIPLIER)) for n in range(walk.vectors))
        return [b.op("xor", b.op("xor", run, b.op("lshr", run, 32)), mask) for run in runs]

    def step(_: Value, index: Value, product: Value, *so_far: Value) -> list[Value]:
        tally = _Tally(*so_far)
        starts = [b.op("add", index, n * stride) for n in range(walk.vectors)]
        if check:
            read = partial(b.load, data, element="i64", lanes=lanes, aligned=True)
            actual = [read(start) for start in starts]
            differences = list(map(partial(b.op, "xor"), actual, values(check, product)))
            wrong_bits = b.fold("or", reduce(partial(b.op, "or"), differences))
            note = partial(
                _note_wrong_words, b, tally, list(zip(starts, actual, differences, strict=True))
            )
            tally = _Tally(*b.when(b.compare("ne", wrong_bits, 0), note, otherwise=tally))
        if write:
            for start, value in zip(starts, values(write, product), strict=True):
                b.store(data, start, value, aligned=True)
        advance = walk.vectors * stride
        return [
            b.op("add", index, advance),
            b.op("add", product, _signed(advance * MULTIPLIER)),
            *tally._replace(words_done=b.op("add", tally.words_done, advance)),
        ]

    first_product = b.op("mul", b.resize(walk.first, 64), _signed(MULTIPLIER))
    products = b.join([b.op("add", first_product, _signed(n * MULTIPLIER)) for n in range(lanes)])
    nothing = [constant(0, element) for element in ("i32", "i32", "i64", "i32", "i64")]
    return _Tally(*b.loop(walk.steps, [walk.first, products, *nothing], step)[2:])


def _note_wrong_words(b: Builder, tally: _Tally, runs: Sequence[tuple[Value, ...]]) -> _Tally:
    """`runs` has each run's first index, its words, and their XOR with the pattern."""
    for start, actual, differences in runs:
        pairs = zip(b.each_lane(actual), b.each_lane(differences), strict=True)
        for lane, (value, difference) in enumerate(pairs):
            none_yet = b.compare("eq", tally.wrong_words, 0)
            wrong = b.resize(b.compare("ne", difference, 0), 32)
            tally = tally._replace(
                wrong_words=b.op("add", tally.wrong_words, wrong),
                wrong_bits=b.op("or", tally.wrong_bits, difference),
                first_index=b.select(none_yet, b.op("add", start, lane), tally.first_index),
                first_value=b.select(none_yet, value, tally.first_value),
            )
    return tally


def _report(b: Builder, target: Target, record: Value, tally: _Tally, *, member: Value) -> None:
    """Add a thread's findings to the record. Atomic operations are slow, so few are made."""

    def update(operation: str, field: int, value: Value) -> Value:
        place = b.address(record, "i32", constant(int(field), "i32"))
        return kernel_wrapper.atomic(b, target, operation, place=place, value=value)

    def halves(value: Value) -> list[Value]:
        return [b.resize(value, 32), b.resize(b.op("lshr", value, 32), 32)]

    def count_work() -> None:
        update("add", Field.WORDS_DONE, tally.words_done)

    def keep_example(slot: Value) -> None:
        start = b.op("add", b.op("mul", slot, 3), Field.EXAMPLES.value)
        for at, value in enumerate([tally.first_index, *halves(tally.first_value)]):
            b.store(record, b.op("add", start, at), value)

    def report_wrong_words() -> None:
        update("add", Field.WRONG_WORDS, tally.wrong_words)
        update("umin", Field.FIRST_WRONG, tally.first_index)
        for at, half in enumerate(halves(tally.wrong_bits)):
            update("or", Field.WRONG_BITS + at, half)
        slot = update("add", Field.EXAMPLE_COUNT, constant(1, "i32"))
        b.when(b.compare("ult", slot, MOST_EXAMPLES), partial(keep_example, slot))

    # The first thread of a team counts the words of all its threads.
    b.when(b.compare("eq", member, 0), count_work)
    b.when(b.compare("ne", tally.wrong_words, 0), report_wrong_words)


def _signed(number: int) -> int:
    """Return the low 64 bits, as LLVM writes a constant."""
    return (number + 2**63) % 2**64 - 2**63

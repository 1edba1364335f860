"""The two kernels around a conversion: one for an array, and one that sweeps intervals."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from typing import NamedTuple

from dtprobe.backends import kernel_wrapper
from dtprobe.backends.conversions.instructions import Emit
from dtprobe.backends.ir import Builder, Value, constant
from dtprobe.backends.kernel_wrapper import Function
from dtprobe.backends.target import Target
from dtprobe.core.operations import Conversion

# The number of GPU threads that share one interval.
TEAM = 32


class SweepShape(NamedTuple):
    """In each turn of its loop, a thread converts `vectors` vectors of `lanes` inputs."""

    lanes: int
    vectors: int
    # Whether to count through the inputs' low halves, in 16-bit lanes. That suits a routine which
    # works on halves, since twice as many of them fit in a register.
    in_halves: bool = False
    # Whether the vectors stay in registers from turn to turn, which needs a thread that has the
    # interval to itself. No conversion then waits for its input.
    carried: bool = False


class _SweepTotals(NamedTuple):
    """The AND of the outputs so far, their OR, and their number."""

    anded: Value
    ored: Value
    done: Value


def map_kernel(target: Target, name: str, emit: Emit, *, of: Conversion, lanes: int) -> Function:
    """Each item converts `lanes` inputs. An input or an output takes 32 bits, or 64."""

    def body(b: Builder, item: Value, _member: Value, source: Value, result: Value) -> None:
        index, element = b.op("mul", item, lanes), f"i{max(of.source.bits, 32)}"
        inputs = b.load(source, index, element=element, lanes=lanes)
        b.store(result, index, b.resize(emit(b, inputs), max(of.target.bits, 32)))

    return kernel_wrapper.kernel(target, name, body, buffers=2)


def sweep_kernel(target: Target, name: str, emit: Emit, shape: SweepShape) -> Function:
    """Each item converts an interval, which is given by its first input and its length.

    The kernel generates the inputs itself, and never sees an expected value. It stores the AND of
    the outputs, their OR and their number. The first two are equal only if all outputs were.
    """
    team = TEAM if target.gpu else 1

    def body(b: Builder, item: Value, member: Value, source: Value, result: Value) -> None:
        interval = b.load(source, b.op("mul", item, 2), element="i32", lanes=2)
        first, length = b.each_lane(interval)
        sweep = partial(_sweep_range, b, emit, shape=shape, member=member, team=team)
        totals = _in_blocks(b, sweep, first, length) if shape.in_halves else sweep(first, length)
        for word, (operation, total) in enumerate(zip(("and", "or", "add"), totals, strict=True)):
            index = b.op("add", b.op("mul", item, 3), word)
            place = b.address(result, "i32", index)
            if target.gpu:
                kernel_wrapper.atomic(b, target, operation, place=place, value=total)
            else:
                b.lines.append(f"store {total}, {place}")

    return kernel_wrapper.kernel(target, name, body, buffers=2, team=team)


def _in_blocks(
    b: Builder, sweep: Callable[[Value, Value], _SweepTotals], first: Value, length: Value
) -> _SweepTotals:
    """Sweep an interval in blocks, within each of which the inputs' high half does not change."""
    last = b.op("sub", b.op("add", first, length), 1)
    blocks = b.op("add", b.op("sub", b.op("lshr", last, 16), b.op("lshr", first, 16)), 1)

    def one_block(_index: Value, start: Value, *so_far: Value) -> list[Value]:
        end = b.op("add", b.op("umin", b.op("or", start, 0xFFFF), last), 1)
        block = sweep(start, b.op("sub", end, start))
        return [end, *map(b.op, ("and", "or", "add"), so_far, block)]

    neutral = (constant(value, "i32") for value in (-1, 0, 0))
    _, *totals = b.loop(blocks, [first, *neutral], one_block)
    return _SweepTotals(*totals)


def _sweep_range(
    b: Builder,
    emit: Emit,
    first: Value,
    length: Value,
    *,
    shape: SweepShape,
    member: Value,
    team: int,
) -> _SweepTotals:
    """Convert this thread's share of `length` inputs."""
    lanes, per_turn = shape.lanes, shape.lanes * shape.vectors
    bits = 16 if shape.in_halves else 32

    def splat(value: Value, bits: int) -> Value:
        return b.pick(b.resize(value, bits), [0] * lanes)

    def offsets(start: int) -> Value:
        steps = ", ".join(f"i{bits} {start + lane}" for lane in range(lanes))
        ramp = Value(f"<{steps}>" if lanes > 1 else str(start), f"i{bits}", lanes)
        return b.op("umin", ramp, last_offset)

    def convert(counted: Value) -> Value:
        inputs = b.resize(counted, 32)
        if shape.in_halves:
            high = b.resize(splat(b.op("lshr", first, 16), 16), 32)
            inputs = b.op("or", b.op("shl", high, 16), inputs)
        return emit(b, inputs)

    def vectors_from(base: Value) -> Iterator[Value]:
        return (b.op("add", splat(base, bits), offset) for offset in each_offset)

    def add_up(totals: Sequence[Value], outputs: Sequence[Value], new: Value) -> list[Value]:
        anded, ored, done = totals
        # A chain lets three-operand logic (vpternlog, LOP3) take two outputs at a time.
        anded = reduce(partial(b.op, "and"), [*outputs, anded])
        ored = reduce(partial(b.op, "or"), [*outputs, ored])
        return [anded, ored, b.op("add", done, new)]

    def fresh_turn(turn: Value, *totals: Value) -> Sequence[Value]:
        """A turn that would pass the end starts earlier."""
        start = b.op("mul", b.op("add", b.op("mul", turn, team), member), per_turn)
        base = b.op("add", first, b.op("umin", start, last_start))
        outputs = list(map(convert, vectors_from(base)))
        new = b.op("smax", b.op("smin", b.op("sub", length, start), per_turn), 0)
        return add_up(totals, outputs, new)

    def carried_turn(_turn: Value, new: Value, step: Value, *rest: Value) -> Sequence[Value]:
        """Only the first turn may step by less than a whole turn, so the last ends exactly."""
        vectors, totals = rest[:-3], rest[-3:]
        whole = constant(per_turn, "i32"), constant(per_turn, step.element, lanes)
        added = add_up(totals, list(map(convert, vectors)), new)
        return [*whole, *(b.op("add", each, step) for each in vectors), *added]

    # Some inputs may be converted twice, but none is counted twice.
    last = b.op("sub", length, 1)
    last_offset = splat(last, bits)
    each_offset = [offsets(start) for start in range(0, per_turn, lanes)]
    last_start = b.op("smax", b.op("sub", length, per_turn), 0)
    element = emit(Builder(), constant(0, "i32", lanes)).element
    neutral = [constant(-1, element, lanes), constant(0, element, lanes), constant(0, "i32")]
    turns = b.op("udiv", b.op("add", length, team * per_turn - 1), team * per_turn)
    if shape.carried:
        new = b.op("add", b.op("urem", last, per_turn), 1)
        start = [new, splat(new, bits), *vectors_from(first), *neutral]
        *_, anded, ored, done = b.loop(turns, start, carried_turn)
    else:
        anded, ored, done = b.loop(turns, neutral, fresh_turn)
    return _SweepTotals(b.resize(b.fold("and", anded), 32), b.resize(b.fold("or", ored), 32), done)

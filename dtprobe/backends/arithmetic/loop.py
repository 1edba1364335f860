"""The loop around a multiply-add instruction, for every target.

An item is the work of one CPU, or of one team of GPU threads. For each set of operands, it runs a
chain of steps, in which each result is the next one's c. It repeats that chain many times, and
keeps the AND and the OR of the results. Those are equal only if every repeat gave the same bits.
The kernel never sees an expected value.

These are its buffers. An entry of a, b, c or and_or holds a fragment for each thread of a team.

    counts    The sets, the steps in a chain, the repeats, and the stride. Item i begins at set
              i * stride, so with a stride of 0 all items do the same work.
    a         [set, step, depth, row]
    b         [set, step, depth, column]
    c         [set, row, column]
    and_or    [item, AND or OR, set, row, column]
    counters  [item, 3]: the steps that it did, and its unit at its start and at its end
"""

from __future__ import annotations

from itertools import product

from dtprobe.backends import kernel_wrapper
from dtprobe.backends.arithmetic.instructions import Blocking, MultiplyAddInstruction, Role
from dtprobe.backends.ir import Builder, Value, constant
from dtprobe.backends.target import Target


def kernel(
    target: Target, name: str, instruction: MultiplyAddInstruction, *, blocking: Blocking
) -> kernel_wrapper.Function:
    registers, team = instruction.registers, instruction.layout.team
    rows, columns, depth, resident = blocking
    fragments: dict[Role, int] = {"a": depth * rows, "b": depth * columns, "c": rows * columns}
    sum_words, unit_reader = instruction.fragment("c"), target.unit_reader

    def body(b: Builder, item: Value, member: Value, counts: Value, *buffers: Value) -> None:
        sources, (and_or, counters) = dict(zip("abc", buffers, strict=False)), buffers[3:]
        sets, steps, repeats, stride = b.each_lane(
            b.load(counts, constant(0, "i32"), element="i32", lanes=4)
        )

        def places(role: Role, group: Value) -> list[Value]:
            """Return the indices of this thread's fragments within a group of them."""
            words = instruction.fragment(role).words
            first = b.op("add", b.op("mul", group, fragments[role] * team), member)
            start = b.resize(b.op("mul", first, words), 64)
            return [b.op("add", start, slot * team * words) for slot in range(fragments[role])]

        def load(role: Role, group: Value) -> list[Value]:
            source, fragment = sources[role], instruction.fragment(role)
            slots = enumerate(places(role, group))
            return [registers.load(b, source, place, fragment, slot) for slot, place in slots]

        def pairs(group: Value) -> list[tuple[Value, Value, int]]:
            left, right = load("a", group), load("b", group)
            return [
                (left[k * rows + row], right[k * columns + column], row * columns + column)
                for k, row, column in product(range(depth), range(rows), range(columns))
            ]

        def one_set(index: Value, done: Value) -> list[Value]:
            chosen = b.op("add", b.op("mul", item, stride), index)
            resident_pairs, first_sums = (
                (pairs(chosen), load("c", chosen)) if resident else (None, None)
            )
            first_step = b.op("mul", chosen, steps)

            def one_step(step: Value, done: Value, *sums: Value) -> list[Value]:
                operands = resident_pairs or pairs(b.op("add", first_step, step))
                return [b.op("add", done, 1), *registers.step(b, operands, list(sums))]

            def one_repeat(_: Value, done: Value, *so_far: Value) -> list[Value]:
                done, *sums = b.loop(steps, [done, *(first_sums or load("c", chosen))], one_step)
                results = [registers.read(b, total, slot) for slot, total in enumerate(sums)]
                anded = map(b.op, ["and"] * len(sums), so_far, results)
                ored = map(b.op, ["or"] * len(sums), so_far[len(sums) :], results)
                return [done, *anded, *ored]

            starts = [constant(bits, sum_words.element, sum_words.words) for bits in (-1, 0)]
            neutral = [start for start in starts for _ in range(fragments["c"])]
            done, *so_far = b.loop(repeats, [done, *neutral], one_repeat)
            and_group = b.op("add", b.op("mul", b.op("mul", item, 2), sets), index)
            result_places = places("c", and_group) + places("c", b.op("add", and_group, sets))
            for place, value in zip(result_places, so_far, strict=True):
                b.store(and_or, place, value)
            return [done]

        def record(field: int, value: Value) -> None:
            b.store(counters, b.op("add", b.op("mul", item, 3), field), value)

        if unit_reader:
            record(1, unit_reader(b))
        registers.begin(b)
        [done] = b.loop(sets, [constant(0, "i32")], one_set)
        registers.end(b)
        record(0, done)
        if unit_reader:
            record(2, unit_reader(b))

    return kernel_wrapper.kernel(target, name, body, buffers=6, team=team)

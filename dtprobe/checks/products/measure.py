"""What is asked of one format: the probes, the shapes that models use, and the timing."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dtprobe.catalog.variables import FULL_PRECISION
from dtprobe.checks.products import operands, probes
from dtprobe.checks.products.bounds import Shape
from dtprobe.checks.products.witness import Witness, WrongProductError
from dtprobe.core.formats import Float
from dtprobe.core.verdicts import Status
from dtprobe.documents.matmul import ProductResult


class Step(NamedTuple):
    shape: Shape
    # It is left out if one product would take longer than this, at the best rate seen so far.
    # That bounds the run on a CPU whose f16 is hundreds of times slower than its f32.
    patience: float = math.inf
    # It is repeated up to `most` times, while they fit in `seconds`.
    most: int = 12
    seconds: float = 0.02
    # There are this many anyway, if they fit in `_LONGEST`.
    fewest: int = 0


def _square(size: int, patience: float, most: int = 48) -> Step:
    # Twelve, so that a fault in every tenth product shows.
    return Step(Shape(size, size, size), patience, most=most, seconds=0.1, fewest=12)


# Every n and k leaves room for `probes.significands`.
_ANY_DEVICE = (
    Step(Shape(5, 131, 107)),
    Step(Shape(128, 128, 128), most=0),
    Step(Shape(129, 127, 131, linear=False), most=0),
    Step(Shape(256, 256, 256), 0.2),
    Step(Shape(255, 257, 259, linear=False), 0.2),
    _square(512, 0.4),
    Step(Shape(1, 4096, 1024)),
    Step(Shape(1, 1031, 4099, linear=False)),
    Step(Shape(16, 128, 16400), 0.3),
    Step(Shape(4099, 112, 128), 0.2),
    Step(Shape(1027, 1029, 1031, linear=False), 0.2),
)
_ON_CPU = (*_ANY_DEVICE, _square(1024, 0.3), _square(2048, 0.12))
_ON_GPU = (*_ANY_DEVICE, _square(2048, 0.2, 128), _square(4096, 0.2, 4096))
# The largest matrix on a GPU, which may be shared.
_MOST_BYTES = 64 << 20
_LONGEST = 0.5


def library_steps(kind: str, bits: int) -> list[Step]:
    steps = _ON_CPU if kind == "cpu" else _ON_GPU
    return [step for step in steps if step.shape.m * step.shape.n * bits <= 8 * _MOST_BYTES]


def measure(witness: Witness, steps: Sequence[Step], result: ProductResult) -> ProductResult:
    """Fills in `result`. The first wrong product ends it, and a wrong format has no speed."""
    promise = witness.promise
    try:
        result = _probed(witness, result)
        kept = result.accumulator_fraction_bits
        if kept and kept < promise.sum_bits and promise.whole_numbers_are_exact:
            raise WrongProductError(
                f"sums keep only {kept} fraction bits, where they should keep {promise.sum_bits}"
            )
        size, gflops = _climb(witness, steps)
        result = replace(result, size=size, gflops=gflops)
    except WrongProductError as wrong:
        result = replace(result, status=Status.FAIL, reason=str(wrong), examples=wrong.examples)
    if (mode := witness.mode) and result.status is Status.PASS:
        loss = f"only {witness.input_bits} of {mode.of.precision} significand bits survive"
        reason = f"{loss}, as in {mode.title}"
        if setting := FULL_PRECISION.get(result.via):
            reason += f". To restore them: {setting}"
        result = replace(result, status=Status.DEVIATES, behaviour=mode.behaviour, reason=reason)
    worst = witness.error_over_bound
    return replace(
        result,
        input_bits=witness.input_bits if isinstance(promise.of, Float) else promise.of.bits,
        error_over_bound=worst if math.isfinite(worst) else None,
        shapes=tuple(dict.fromkeys(map(str, witness.shapes))),
        products=witness.products,
        operations=witness.operations,
        unlike_repeats=witness.unlike_repeats,
    )


def _probed(witness: Witness, result: ProductResult) -> ProductResult:
    of, to = witness.promise.of, witness.promise.result
    shape = witness.begin(Shape(probes.SIZE, probes.SIZE, probes.SIZE))
    _repeat(witness, Step(shape))
    if not (isinstance(of, Float) and isinstance(to, Float)):
        return result
    inputs, outputs = probes.flushes(witness.multiply, of, to)
    kept = probes.accumulator_bits(witness.multiply, to) if probes.has_range(of) else None
    direction = kept and probes.accumulator_rounding(witness.multiply, to, kept)
    return replace(
        result,
        flushes_inputs=inputs,
        flushes_outputs=outputs,
        flushes_subnormals=bool(inputs or outputs),
        accumulator_fraction_bits=kept,
        accumulator_rounding=direction or probes.UNDETERMINED,
    )


def _climb(witness: Witness, steps: Sequence[Step]) -> tuple[int | None, float | None]:
    """Gives the side and the rate of the fastest square product."""
    # By layout, since a library without a fast kernel is far slower in one of them.
    fastest: dict[bool, float] = {}
    rates, overhead = {}, 0.0
    for step in steps:
        if step.shape.operations / fastest.get(step.shape.linear, math.inf) > step.patience:
            continue
        shape = witness.begin(step.shape)
        seconds = _repeat(witness, step._replace(shape=shape))
        # The first shape is next to no work. On a busy host even it can wait 16 ms for a thread.
        rate = shape.operations / max(seconds - overhead, seconds / 4)
        overhead = min(overhead or seconds, seconds)
        fastest[step.shape.linear] = max(fastest.get(step.shape.linear, 0), rate)
        if shape.m == shape.n == shape.k:
            rates[shape.m] = shape.operations / seconds / 1e9
    return max(rates.items(), key=lambda each: each[1], default=(None, None))


def _repeat(witness: Witness, step: Step) -> float:
    """Check a shape with each kind of operand, then again. Gives the densest's best time."""
    kinds = [operands.dense] * isinstance(witness.promise.of, Float) + [operands.whole]
    drawn = [kind(witness.promise, step.shape, witness.random) for kind in kinds]
    # Two at least, taken in random order, or a product that left part of its output unwritten
    # would find the right answer already there.
    drawn += [operands.whole(witness.promise, step.shape, witness.random)] * (len(drawn) < 2)
    slots = [witness.load(step.shape, each) for each in drawn]
    timed = max(slots, key=lambda slot: np.count_nonzero(slot.operands.b))
    best = {slot.number: witness.run(slot) for slot in slots}
    first = min(best.values())
    # Where there are to be many, a few are queued at once, which hides a GPU's time to launch.
    batch = 4 if step.most > 100 and first < 0.01 else 1
    fewest = step.fewest if first * step.fewest < _LONGEST else 0
    done, deadline = len(slots), time.perf_counter() + step.seconds - first
    while done < fewest or (done < step.most and time.perf_counter() < deadline):
        for index in witness.random.permutation(len(slots)):
            slot = slots[index]
            best[slot.number] = min(best[slot.number], witness.run(slot, batch))
            done += batch
    return best[timed.number]

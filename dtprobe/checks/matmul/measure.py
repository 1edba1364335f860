"""Check one format: probe its precision, then run and time each shape."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dtprobe.catalog.variables import FULL_PRECISION
from dtprobe.checks.matmul import operands, probes, shapes
from dtprobe.checks.matmul.bounds import Shape
from dtprobe.checks.matmul.checked import CheckedMatmul, Timing
from dtprobe.checks.matmul.failures import WrongResultError
from dtprobe.checks.matmul.shapes import ShapePlan
from dtprobe.core.formats import Float
from dtprobe.core.text import listing
from dtprobe.core.verdicts import Status
from dtprobe.documents.matmul import MatmulResult

# A shape needs at least this many matmuls, one for each kind of operand.
_FEWEST_RUNS = 3
# The size of a 512x512x512 matmul. Even an emulated format runs each shape up to this size.
_SMALL_OPERATIONS = 1 << 28


def measure(
    matmul: CheckedMatmul, plans: Sequence[ShapePlan], result: MatmulResult
) -> MatmulResult:
    """Fill in `result`. The first wrong matmul ends the check, and the format then has no rate."""
    spec = matmul.spec
    try:
        result = _with_probes(matmul, result)
        kept = result.accumulator_fraction_bits
        if kept and kept < spec.sum_bits and spec.whole_numbers_are_exact:
            raise WrongResultError(
                f"sums keep only {kept} fraction bits, where they should keep {spec.sum_bits}"
            )
        result = _with_shapes(matmul, plans, result)
    except WrongResultError as wrong:
        result = replace(result, status=Status.FAIL, reason=str(wrong), examples=wrong.examples)
    if (mode := matmul.mode) and result.status is Status.PASS:
        loss = f"only {matmul.input_bits} of {mode.of.precision} significand bits survive"
        reason = f"{loss}, as in {mode.title}"
        if setting := FULL_PRECISION.get(result.via):
            reason += f". To restore them: {setting}"
        result = replace(result, status=Status.DEVIATES, behaviour=mode.behaviour, reason=reason)
    if result.left_out:
        gap = f"too slow here, so these were not checked: {listing(result.left_out, 16)}"
        result = replace(result, reason=f"{result.reason}. It is {gap}" if result.reason else gap)
    worst = matmul.error_over_bound
    return replace(
        result,
        input_bits=matmul.input_bits if isinstance(spec.input, Float) else spec.input.bits,
        error_over_bound=worst if math.isfinite(worst) else None,
        shapes=tuple(dict.fromkeys(map(str, matmul.shapes))),
        products=matmul.matmuls,
        operations=matmul.operations,
        unlike_repeats=matmul.unlike_repeats,
    )


def _with_probes(matmul: CheckedMatmul, result: MatmulResult) -> MatmulResult:
    """Add what the probes find out about subnormals and the accumulator."""
    of, to = matmul.spec.input, matmul.spec.result
    shape = matmul.start_shape(Shape(probes.SIZE, probes.SIZE, probes.SIZE))
    _run_shape(matmul, ShapePlan(shape))
    if not (isinstance(of, Float) and isinstance(to, Float)):
        return result
    # f32 is left out, because a reduced-precision mode need not have all of its range.
    if of.bits <= 16:
        probes.whole_range(matmul.multiply, of)
    inputs, outputs = probes.flushes(matmul.multiply, of, to)
    kept = probes.accumulator_bits(matmul.multiply, to) if probes.has_range(of) else None
    direction = kept and probes.accumulator_rounding(matmul.multiply, to, kept)
    return replace(
        result,
        flushes_inputs=inputs,
        flushes_outputs=outputs,
        flushes_subnormals=bool(inputs or outputs),
        accumulator_fraction_bits=kept,
        accumulator_rounding=direction or probes.UNDETERMINED,
    )


class _SpeedEstimate:
    """Predict a matmul's time from those of the shapes that have already run."""

    def __init__(self) -> None:
        self._overhead = math.inf
        # The best operations per second in each layout, as a library may lack a fast kernel for
        # one of them.
        self._rates: dict[bool, float] = {}
        # The layouts in which a shape took long enough to show their rate.
        self._timed: set[bool] = set()

    def add(self, shape: Shape, seconds: float) -> None:
        # The first shape is almost no work, so its time is overhead. On a busy host, that can be
        # 16 ms of waiting for a thread.
        self._overhead = min(self._overhead, seconds)
        if seconds > 2 * self._overhead:
            self._timed.add(shape.linear)
            seconds -= self._overhead
        rate = shape.operations / max(seconds, 1e-9)
        self._rates[shape.linear] = max(self._rates.get(shape.linear, 0), rate)

    def seconds(self, shape: Shape) -> float:
        """This is 0 while nothing is known to be slow."""
        return shape.operations / self._rates[shape.linear] if shape.linear in self._timed else 0


def _with_shapes(
    matmul: CheckedMatmul, plans: Sequence[ShapePlan], result: MatmulResult
) -> MatmulResult:
    """Add the size and rate of the fastest square matmul, and list what was too slow to run."""
    speed, gflops_by_size, left_out = _SpeedEstimate(), {}, []
    for plan in plans:
        small = plan.shape.operations <= _SMALL_OPERATIONS
        limit = shapes.FULL_SECONDS if small else plan.seconds
        if _FEWEST_RUNS * speed.seconds(plan.shape) > limit:
            left_out.append(str(plan.shape))
            continue
        shape = matmul.start_shape(plan.shape)
        timing, done = _run_shape(matmul, plan._replace(shape=shape))
        if done < plan.required:
            left_out.append(f"{plan.required - done} of the {plan.required} runs of {shape}")
        speed.add(shape._replace(linear=plan.shape.linear), timing.work_seconds)
        if shape.m == shape.n == shape.k:
            gflops_by_size[shape.m] = shape.operations / timing.seconds / 1e9
    size, gflops = max(gflops_by_size.items(), key=lambda each: each[1], default=(None, None))
    shortened = any(plan.seconds < shapes.FULL_SECONDS for plan in plans)
    return replace(result, size=size, gflops=gflops, left_out=tuple(left_out), shortened=shortened)


def _run_shape(matmul: CheckedMatmul, plan: ShapePlan) -> tuple[Timing, int]:
    """Run each kind of operand, and then repeat them. Return the best times and the count."""
    of = matmul.spec.input
    # Two pairs of operands take turns in random order. With only one, a matmul that left part of
    # its output unwritten would find the right answer already there.
    kinds = (operands.dense if isinstance(of, Float) else operands.whole), operands.whole
    drawn = [kind(matmul.spec, plan.shape, matmul.rng) for kind in kinds]
    pairs = [matmul.load(plan.shape, rows) for rows in drawn]
    # Zeros can make a matmul faster, so the rate is that of the pair with the fewest.
    timed = max(pairs, key=lambda pair: np.count_nonzero(pair.rows.b))
    best, work, done, at_once = math.inf, math.inf, 0, 1
    while done < len(pairs) or _needs_more_runs(plan, done, work):
        for index in matmul.rng.permutation(len(pairs)) if done else range(len(pairs)):
            timing = matmul.run(pairs[index], at_once)
            if pairs[index] is timed:
                best = min(best, timing.seconds)
            work, done = min(work, timing.work_seconds), done + at_once
        # Queueing a few short matmuls at once hides a GPU's launch time.
        at_once = 4 if plan.most > 100 and work < 0.01 else 1
    if plan.large_first and isinstance(of, Float) and of.bits == 16:
        matmul.run(matmul.load(plan.shape, operands.large_first(of, plan.shape.k)))
    return Timing(best, work), done


def _needs_more_runs(plan: ShapePlan, done: int, seconds_each: float) -> bool:
    if done < plan.required:
        return done * seconds_each < plan.seconds
    return done < plan.most and done * seconds_each < shapes.EXTRA_SECONDS

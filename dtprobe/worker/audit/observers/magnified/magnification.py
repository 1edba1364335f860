"""Show by a replay in float64 that a call has magnified a rounding, and find that rounding."""

from __future__ import annotations

import contextlib
import math
from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

from ....judge.record import Magnifier
from ....judge.reference import widen
from ....judge.verdicts import NoReferenceError
from ...calls import Call
from ...evidence.lossy_steps import LossyStep, error_of, first_lossy, sample_of
from ...evidence.replay import (
    Replay,
    Value,
    evaluate,
    exact_steps,
    exactly,
    largest_finite,
    rounded,
)
from ...history import History
from .conditioning import CANCELLED_SHARE, subtracts_a_constant

# A number that is off by this share of itself has lost its leading digit.
LOST = 0.25
# A result is replayed in blocks of one of these sizes. The first few decide whether to go on.
_BLOCKS, _FIRST_BLOCKS, _MOST_BLOCKS = (1 << 15, 1 << 12, 1 << 8), 4, 16
# A sine counts if this share of its values is lost. Only the high frequencies ever are.
_LOST_SINES = 0.02
# Fewer lost differences than this may be chance, as when one of 8 predictions is near zero.
_BEYOND_CHANCE = 6
# float64's own rounding leaves this share of the terms in a difference that is truly zero.
_ZERO = 2.0**-43
# Scores below this are masked. -10,000 is -9,984 in bf16, and a score is added to it.
_MASKED = -9.8e3
_TINY_LOSS = 0.1
_DRAWS = 3
# Fewer sums than this may be one formula on one line.
_ITERATIONS = 3


class RightValues(NamedTuple):
    """What a call's result should have been."""

    # An index into the result, the values there, and their share of the whole.
    where: Any
    values: Any
    share: float
    # Whether the call subtracts one computed result from another, as a test of either does.
    compares: bool = False
    # Whether it is good enough to print as it is: one line computed both, as when a loop asks how
    # much its loss has changed, or it is a statistic of a model's outputs, such as a margin.
    is_for_a_log: bool = False


class Magnification(NamedTuple):
    # The rounding. None if it happened inside the call that magnified it.
    lossy: LossyStep | None
    right: RightValues
    # One wrong element, as the program and as float64 computed it.
    example: tuple[float, float]


class _Block(NamedTuple):
    value: Value
    elements: Any
    actual: Any
    # What float64 gives, or `actual` where that says nothing.
    exact: Any
    # Which elements have lost their leading digit.
    lost: Any


def relative_error(actual: Any, exact: Any) -> float:
    """Compare the norms of the error and of the exact values, apart from masks."""
    counted = exact.isfinite() & actual.isfinite()
    if not exact.is_complex():
        counted &= (exact != actual) | (exact > _MASKED) | (exact.max() <= _MASKED)
    error, size = (each.masked_fill(~counted, 0).norm() for each in (actual - exact, exact))
    return float((error / size).nan_to_num(0, math.inf))


def magnification(history: History, call: Call) -> Magnification | None:
    output = call.outputs[0]
    blocks = _blocks(history, call)
    wrong = [each for each in blocks if _is_lost(call, each)]
    if not wrong:
        return None
    worst = max(wrong, key=lambda each: relative_error(each.actual, each.exact))
    steps = exact_steps(worst.value)
    if _is_deliberate(call, steps):
        return None
    lossy = _rounding_behind(history, call, worst)
    if lossy is None and call.operation.magnifies is not Magnifier.DISTANCE:
        return None  # rounding does not explain it, so it is for the judge of kernels
    if lossy and _is_converged_loss(call, worst, lossy):
        return None
    elements, exact = (torch.cat(each) for each in zip(*((e.elements, e.exact) for e in blocks)))
    at = ((worst.actual - worst.exact).abs() * worst.lost).nan_to_num().argmax()
    compares = _compares(call, worst.value)
    right = RightValues(
        where=elements.unbind(1),
        values=exact if output.ndim else exact[0],
        share=len(exact) / output.numel(),
        compares=compares,
        is_for_a_log=(compares and _are_from_one_line(history, call))
        or _is_about_a_model(history, [*steps]),
    )
    return Magnification(lossy, right, (worst.actual[at].item().real, worst.exact[at].item().real))


def _blocks(history: History, call: Call) -> list[_Block]:
    """Replay the whole result, or parts from all over it. Stop early if none is wrong."""
    shape = call.outputs[0].shape
    row = min(shape[-1], _BLOCKS[0]) if len(shape) > 1 else 1
    # A large step is replayed in part, and a block must lie within that part.
    for size in dict.fromkeys(min(max(each // row, 1) * row, shape.numel()) for each in _BLOCKS):
        blocks: list[_Block] = []
        for count, span in enumerate(_spans(shape.numel(), size)):
            if count == _FIRST_BLOCKS and not any(_is_lost(call, each) for each in blocks):
                break
            with contextlib.suppress(NoReferenceError):
                blocks.append(_replayed(history, call, _indices(span, shape)))
            if not blocks:
                break
        if blocks:
            break
    return blocks


def _spans(count: int, size: int) -> Iterator[range]:
    """Yield runs of positions in a flattened result, its end first."""
    blocks = math.ceil(count / size)
    # Multiples of the golden ratio spread evenly, and never fall in step with the heads or rows.
    places = (int(each * 0.618034 % 1 * blocks) for each in range(4 * _MOST_BLOCKS))
    for place in [*dict.fromkeys(places)][:_MOST_BLOCKS]:
        end = count - place * size
        yield range(max(end - size, 0), end)


def _indices(span: range, shape: Any) -> Any:
    """Return a row of indices for each of these positions."""
    if not shape:
        return torch.zeros(1, 0, dtype=torch.long, device="cpu")
    return torch.from_numpy(np.stack(np.unravel_index(np.arange(span.start, span.stop), shape), 1))


def _elements_of(tensor: Any, elements: Any) -> Any:
    return widen(tensor[elements.unbind(1)]).expand(len(elements))


def _value_of(history: History, call: Call, elements: Any) -> Value:
    return Replay(history, call).of(call.remembered.results[0], elements)


def _replayed(history: History, call: Call, elements: Any) -> _Block:
    value, magnifier = _value_of(history, call, elements), call.operation.magnifies
    magnified = value.inputs[:1] if magnifier is Magnifier.SPREAD else value.inputs
    magnified = value.inputs[3:4] if call.operation.is_attention else magnified  # its mask
    if magnifier is not Magnifier.DISTANCE and all(each.start for each in magnified):
        raise NoReferenceError("no earlier step can be repeated")
    actual = _elements_of(call.outputs[0], elements)
    steps = exact_steps(value)
    exact = steps[value].expand(actual.shape)
    error, size = (actual - exact).abs(), exact.abs()
    if magnifier is Magnifier.ANGLE:
        known, size = size.isfinite(), size.max()
    elif magnifier is Magnifier.EXPONENT:
        known = size.isfinite() & ~_in_masked_rows(call, elements)
        known &= _is_certain(history, value, exact, lost=known & (error > LOST * size))
    else:
        terms = max(largest_finite(steps[each]) for each in value.inputs)
        if magnifier is not Magnifier.DIFFERENCE:  # a variance or a norm has other units
            terms = min(terms, 1)
        # What is left of a true zero is a measure of the error, such as Kahan's compensation.
        known = size > _ZERO * terms
        is_norm = magnifier is Magnifier.SPREAD and call.args[0].shape == call.outputs[0].shape
        if not is_norm:  # a norm's result is never a residual
            known &= _is_certain(history, value, exact, lost=known & (error > LOST * size))
    lost = known & (error > LOST * size)
    return _Block(value, elements, actual, torch.where(known, exact, actual), lost)


def _in_masked_rows(call: Call, elements: Any) -> Any:
    """A row that is all padding has no right answer, and nothing uses it."""
    if not call.operation.normalises_rows:
        return torch.zeros(len(elements), dtype=torch.bool, device="cpu")
    is_attention = call.operation.is_attention
    scores, dim = (call.inputs()[3], -1) if is_attention else call.args[:2]
    highest = scores.amax(dim, keepdim=True)
    return _elements_of(highest.expand(call.outputs[0].shape), elements) < _MASKED


def _is_certain(history: History, value: Value, exact: Any, *, lost: Any) -> Any:
    """Say which elements the replay knows, although it starts from values that were rounded.

    It knows nothing of a residual that is as small as the rounding of its terms.
    """
    if not lost.any():
        return torch.ones_like(lost)
    # numpy's generator leaves the program's random numbers alone.
    rng = np.random.default_rng(0)

    def with_error(each: Value, elements: Any) -> Any:
        if not each.start or not each.start.magnitude or not elements.is_floating_point():
            return elements
        # A typical error is about a quarter of the largest.
        share = error_of(history, each.start, each.dtype) / each.start.magnitude / 4
        noise = torch.from_numpy(np.asarray(rng.standard_normal(elements.shape)))
        return elements * (1 + share * noise)

    doubts = torch.stack([(evaluate(value, with_error) - exact).abs() for _ in range(_DRAWS)])
    certain = doubts.amax(0) < exact.abs() / 2
    # If most are in doubt, then the others only seem certain by chance.
    return certain & (certain[lost].double().mean() >= 0.75)


def _is_lost(call: Call, block: _Block) -> bool:
    magnifier, share = call.operation.magnifies, float(block.lost.double().mean())
    if magnifier is Magnifier.ANGLE:
        return share >= _LOST_SINES
    if magnifier in (Magnifier.DIFFERENCE, Magnifier.DISTANCE):
        # `1 - p` keeps its sign. Of values that are centred, some are near zero by chance.
        if subtracts_a_constant(call) and not block.exact.min() < 0 < block.exact.max():
            return share > 0
        if block.lost.sum() < _BEYOND_CHANCE:
            return call.operation.joins and share > 0.5
        return share >= CANCELLED_SHARE
    return relative_error(block.actual, block.exact) >= LOST


def _is_deliberate(call: Call, steps: dict[Value, Any]) -> bool:
    """Whether the steps quantise, or iterate towards a solution whose residual the call takes."""
    computed = [each for each in steps if each.past_call and not each.mode]
    narrow: dict[Value, Any] = {}
    for step in computed:
        if step.dtype.is_floating_point and step.dtype.itemsize == 1 and _is_scaled(step):
            return True
        operation = step.past_call.operation
        to_integers = operation.casts and not step.dtype.is_floating_point
        if operation.quantises or to_integers:
            source = step.inputs[-1]
            if not torch.equal(evaluate(source, rounded, narrow), steps[source]):
                return True
    return call.operation.magnifies is Magnifier.DIFFERENCE and _iterates([*steps])


def _is_scaled(cast: Value) -> bool:
    """Whether a cast to fp8 follows a scale, perhaps with a clamp between them."""
    before = [each for each in cast.inputs if each.past_call]
    before += [each for step in before for each in step.inputs if each.past_call]
    return any(each.past_call.operation.scales for each in before)


def _iterates(steps: list[Value]) -> bool:
    """Whether a line keeps adding a correction that depends on its own earlier result.

    A running total does not count, since its terms are new. `steps` has the inputs first.
    """
    corrections: dict[Value, Counter[Any]] = {}
    for step in steps:
        operation = step.past_call and step.past_call.operation
        line = _line_that_wrote(step) if operation and operation.joins else None
        counts: Counter[Any] = Counter()
        for each in step.inputs:
            is_correction = line and not operation.moves and _line_that_wrote(each) != line
            counts |= corrections[each] + Counter([line] if is_correction else [])
        corrections[step] = counts
    return max(corrections[steps[-1]].values(), default=0) >= _ITERATIONS


def _line_that_wrote(value: Value) -> Any:
    return (value.past_call.site.code, value.past_call.operation) if value.past_call else value


def _are_from_one_line(history: History, call: Call) -> bool:
    writers = [history.call(each.writer) for each in call.versions_read]
    return len({each and (each.site.code, each.operation) for each in writers}) == 1


def _is_about_a_model(history: History, steps: list[Value]) -> bool:
    writers = (history.call(each.start.writer) if each.start else each.past_call for each in steps)
    return any(each and each.site.module_call for each in writers)


def _is_converged_loss(call: Call, block: _Block, lossy: LossyStep) -> bool:
    """The logarithm of a probability that rounds to 1 is tiny either way. `log(1 + x)` is not."""
    if call.operation.magnifies is not Magnifier.NEAR_ONE or lossy.past_call.operation.joins:
        return False
    is_tiny = max(block.actual.abs().max(), block.exact.abs().max()) < _TINY_LOSS
    return bool(is_tiny and (lossy.past_call.operation.exponentiates or not call.operation.domain))


def _compares(call: Call, difference: Value) -> bool:
    terms = call.inputs()
    if not call.operation.joins or len(terms) < 2 or terms[0].shape != terms[1].shape:
        return False
    first, second = map(_type_as_data, difference.inputs)
    return len(set(call.versions_read)) > 1 and (first is None or first != second)


def _type_as_data(value: Value) -> Any:
    """If these values were only cast or shifted, as coordinates are, return their coarsest type."""
    if not value.past_call or value.dtype == torch.float64:
        return value.dtype
    if not (value.past_call.operation.moves or value.past_call.operation.joins):
        return None
    earlier = _type_as_data(value.inputs[0]) if len(value.inputs) == 1 else None
    return earlier and min(value.dtype, earlier, key=lambda each: each.itemsize)


def _rounding_behind(history: History, call: Call, block: _Block) -> LossyStep | None:
    """Find the step whose rounding accounts for the wrong elements."""
    errors = (block.actual - block.exact).abs().nan_to_num()
    chosen = sample_of((block.lost & (errors > LOST * errors[block.lost].max())).nonzero()[:, 0])
    try:
        value = _value_of(history, call, block.elements[chosen])
        exact = evaluate(value, exactly)
        observed, explained = errors[chosen].norm(), (evaluate(value, rounded) - exact).norm()
        # A kernel's sum rounds many times, where the replay rounds once.
        enough = max(min(observed, explained) / 2, observed / 16)

        def is_off(least: float, elements: Any) -> bool:
            return bool((elements - exact).norm() >= least)

        is_wrong, is_half_wrong = partial(is_off, enough), partial(is_off, enough / 2)
        lossy = first_lossy(value, is_wrong, _rounds_whole_numbers) or first_lossy(value, is_wrong)
        if lossy is None:
            return None
        # A slight rounding may only have tipped the balance, after an earlier one did the harm.
        number = lossy.past_call.number
        does_harm = first_lossy(value, is_half_wrong, lambda e, _: e.past_call.number == number)
        return lossy if does_harm else first_lossy(value, is_half_wrong)
    except NoReferenceError:
        return None


def _rounds_whole_numbers(step: Value, exact: Any) -> bool:
    """Where several roundings would each do the harm, positions that collide explain it best."""
    return bool((exact == exact.round()).all() and (rounded(step, exact) != exact).any())

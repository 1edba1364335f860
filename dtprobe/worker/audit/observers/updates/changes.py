"""Take a call apart into changes of single tensors, which can be repeated on a few elements."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from ....judge.record import Arithmetic
from ...call_queue import current_stream
from ...calls import PendingCall

_SAMPLED_ELEMENTS = 128
# Steps of this share of a tensor spread evenly over its rows and columns, whatever its shape.
_GOLDEN_RATIO = 0.6180339887498949
# A larger call of `index_add_` is not followed, since that takes a copy in f32.
_MOST_INDEXED = 1 << 20
# The lists that a fused optimiser may write besides the weights and their state.
_STEPS = "state_steps"
_NOT_UPDATED = ("grads", _STEPS)


class Change(NamedTuple):
    """What a call does to one tensor. A `_foreach` call or a fused optimiser makes many."""

    # The call's arguments, with one item of each list.
    args: Sequence[Any]
    # The argument that it writes, or None if its result is new.
    target: Any
    # The position of the target among the arguments, or of the result in its list.
    position: int


def changes_of(call: PendingCall) -> Iterator[Change]:
    operation, args = call.operation, call.args
    if operation.arithmetic is Arithmetic.AVERAGES_BATCHES:
        # A form without the argument `training` always trains.
        if operation.changes and not operation.buffers and args[5] is not False:
            yield from (Change((args[at],), args[at], at) for at in operation.changes)
    elif operation.buffers:
        yield Change(args, operation.targets(args, call.kwargs)[0], 0)
    elif not operation.on_lists:
        yield Change(args, args[0] if operation.written else None, 0)
    else:
        lengths = (len(each) for each in args if isinstance(each, list) and each)
        for item in range(min(lengths, default=0)):
            items = [each[item] if isinstance(each, list) and each else each for each in args]
            if not operation.written:
                yield Change(items, None, item)
            for at, argument in operation.written:
                if args[at] and argument not in _NOT_UPDATED:
                    yield Change(items, items[at], at)


def result_of(call: PendingCall, change: Change) -> Any:
    if change.target is not None:
        return change.target
    return call.result[change.position] if call.operation.on_lists else call.result


def sample_of(tensor: Any) -> Any:
    """Copy the same elements of every tensor of this size, without waiting for the device."""
    indices = _indices(tensor.numel(), tensor.device, current_stream(tensor.device))
    if tensor.element_size() == 1 and tensor.is_floating_point():  # fp8 has no `take`
        return tensor.view(torch.uint8).take(indices).view(tensor.dtype).float()
    return tensor.take(indices)


@functools.lru_cache(maxsize=256)
def _indices(size: int, device: Any, _stream: Any) -> Any:
    """Each stream has its own, since it could otherwise read them before they are written."""
    indices = torch.arange(min(size, _SAMPLED_ELEMENTS), device=device)
    if size <= _SAMPLED_ELEMENTS:
        return indices
    # The square breaks the stride, which could otherwise stay in one column.
    return (indices * int(size * _GOLDEN_RATIO) + indices * indices) % size


class Formula(NamedTuple):
    """A change without its tensors. `function` takes their samples in float64, on the CPU."""

    function: Callable[..., Any]
    samples: list[Any]


def inputs_of(call: PendingCall, change: Change) -> list[Any]:
    """Return the tensors whose elements go into the same elements of the result."""
    if call.operation.arithmetic is Arithmetic.ADDS_AT_INDICES:
        return [change.args[0]]
    given = change.args[1:] if call.operation.unread_first else change.args
    return [each for each in given if isinstance(each, torch.Tensor)]


def formula_before(call: PendingCall, change: Change, inputs: Sequence[Any]) -> Formula | None:
    """Sample the inputs of a change that is about to be made."""
    operation, args = call.operation, change.args
    if operation.arithmetic is Arithmetic.COPIES:
        return Formula(_same, [sample_of(inputs[0])])
    if operation.arithmetic is Arithmetic.AVERAGES_BATCHES:
        count = call.args[0].numel() // change.target.numel()
        is_mean = change.position == operation.changes[0]
        function = functools.partial(_running_statistic, is_mean, count, *call.args[-2:])
        return Formula(function, [sample_of(change.target)])
    if operation.arithmetic is Arithmetic.ADDS_AT_INDICES:
        return _indexed_sum(call, args)
    shape = max((each.shape for each in inputs), key=lambda each: (each.numel(), len(each)))
    try:
        spread = [e if e.shape == shape or not e.ndim else e.expand(shape) for e in inputs]
    except RuntimeError:  # the result is larger than every input, so it updates none
        return None
    options = {key: value for key, value in call.kwargs.items() if key not in operation.buffers}
    # A learning rate or a loss scale may be a tensor of one element.
    named = [key for key, value in options.items() if isinstance(value, torch.Tensor)]
    samples = [*map(sample_of, spread), *(sample_of(options.pop(key)) for key in named)]
    listed = [isinstance(each, list) and bool(each) for each in call.args]
    slots = [
        (_SCALAR if _is_scalar(call, at) else _TENSOR) if isinstance(each, torch.Tensor) else each
        for at, each in enumerate(args)
    ]
    for key in operation.buffers:
        options[key] = torch.empty(0, dtype=torch.float64, device="cpu")
    returned = change.position if operation.written and not operation.buffers else None
    repeat = _Repeat(operation.function, slots, listed, options, named, returned)
    return Formula(repeat, samples)


def complete(formula: Formula, call: PendingCall) -> None:
    """Add what only the finished call knows: a batch's mean, and 1 / its deviation."""
    if call.operation.arithmetic is Arithmetic.AVERAGES_BATCHES:
        formula.samples.extend(map(sample_of, call.result[1:3]))


_TENSOR, _SCALAR = object(), object()


def _is_scalar(call: PendingCall, position: int) -> bool:
    """Whether a tensor stands for one number, as a fused optimiser's count of steps does."""
    operation = call.operation
    if len(operation.written) > 1:
        return position not in operation.changes or (position, _STEPS) in operation.written
    return operation.on_lists and not isinstance(call.args[position], list)


@dataclass
class _Repeat:
    """Makes a call again, with samples in place of its tensors."""

    function: Any
    slots: Sequence[Any]
    listed: Sequence[bool]
    options: dict[str, Any]
    named: Sequence[str]
    # The position of the argument that holds the result, if it is not returned.
    returned: int | None

    def __call__(self, *samples: Any) -> Any:
        left = iter(samples)
        items = [
            next(left) if each is _TENSOR else next(left)[0, 0] if each is _SCALAR else each
            for each in self.slots
        ]
        named = {key: next(left)[0, 0].float() for key in self.named}
        args = [[each] if listed else each for each, listed in zip(items, self.listed)]
        result = self.function(*args, **self.options, **named)
        if self.returned is not None:
            return items[self.returned]
        return result[0] if isinstance(result, (list, tuple)) else result


def _same(values: Any) -> Any:
    return values


def _running_statistic(
    is_mean: bool, count: int, momentum: float, eps: float, running: Any, *batch: Any
) -> Any:
    mean, inverse_deviation = batch
    unbiased = count / max(count - 1, 1)
    return running.lerp(mean if is_mean else (inverse_deviation**-2 - eps) * unbiased, momentum)


def _indexed_sum(call: PendingCall, args: Sequence[Any]) -> Formula | None:
    """Make the call on zeros, to learn what it adds to each element."""
    target, dim, index, source = args
    if max(target.numel(), source.numel()) > _MOST_INDEXED or call.operation.buffers:
        return None
    zeros = torch.zeros_like(target, dtype=torch.float32)
    try:
        added = call.operation.function(zeros, dim, index, source.float(), **call.kwargs)
    except (IndexError, RuntimeError):  # the program's own call is about to raise it
        return None
    return Formula(torch.add, [sample_of(target), sample_of(added)])

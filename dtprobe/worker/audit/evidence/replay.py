"""Compute a few elements of a result again in float64, together with the steps that led to them.

The history says how each tensor was computed. The replay goes back through it as far as it can, and
starts from tensors that the program still holds.
"""

from __future__ import annotations

import random
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Callable

import numpy as np
import torch

from ...judge import parts
from ...judge.behaviours import epsilon_of, reduced_f32_modes
from ...judge.definitions import PlainCall
from ...judge.plain import plain_call
from ...judge.record import Products
from ...judge.reference import map_leaves, map_tensors, outputs_of, tensors_in, widen
from ...judge.verdicts import Behaviour, NoReferenceError
from ..calls import Call
from ..history import FORGOTTEN, History, Operand, PastCall, Version
from ..interruptions import reraise_interruption
from ..tensors import locate, storage_of, tensor_in

# The limits of a replay: the longest chain of steps, all its steps, and all their elements.
DEEPEST, _MOST_STEPS, _MOST_ELEMENTS = 24, 96, 1 << 21
# A larger call is cut, so that only the rows which hold the wanted elements are computed.
# Each limit is tried in turn. A part takes about a quarter of it.
_PART_LIMITS = (1 << 19, 1 << 20, 3 << 21)
# These options mean nothing for single elements in float64.
_DROPPED_OPTIONS = ("memory_format", "pin_memory")


@dataclass(eq=False)
class Value:
    """Some elements of a tensor, as a function of other such values."""

    compute: Callable[..., Any]
    inputs: Sequence[Value] = ()
    # For a result that is replayed: the call that computed it, and the type that it was stored in.
    past_call: Any = None
    dtype: Any = None
    # For a tensor that is read from the program's memory: the version that was read.
    start: Version | None = None
    # For an input of `past_call`: the switch, such as TF32, by which that call rounds it.
    mode: Behaviour | None = None


# Takes a value and its elements as just computed, and returns the elements to go on with.
Change = Callable[[Value, Any], Any]


def evaluate(value: Value, change: Change, known: dict[Value, Any] | None = None) -> Any:
    known = {} if known is None else known
    if value not in known:
        inputs = [evaluate(each, change, known) for each in value.inputs]
        try:
            computed = value.compute(*inputs)
        except Exception as failure:  # with other values, `nonzero` gives another shape
            reraise_interruption(failure)
            raise NoReferenceError("a step fails in float64") from failure
        is_cast = value.past_call and value.dtype.is_floating_point  # perhaps of integers
        known[value] = change(value, computed.double() if is_cast else computed)
    return known[value]


def exact_steps(value: Value) -> dict[Value, Any]:
    """Return the exact elements of a value and of all that it depends on, the inputs first."""
    steps: dict[Value, Any] = {}
    evaluate(value, exactly, steps)
    return steps


def exactly(_value: Value, elements: Any) -> Any:
    return elements


def rounded(value: Value, elements: Any) -> Any:
    """Round a replayed result as the program did."""
    if value.mode:
        fraction, exponent = torch.frexp(elements)
        step = epsilon_of(value.mode) / 2
        return (fraction / step).round() * step * exponent.double().exp2()
    if value.past_call and value.dtype.is_floating_point:
        return elements.to(value.dtype).double()
    return elements


def reduced_mode(past_call: PastCall) -> Behaviour | None:
    """Return the switch by which a matmul or a convolution rounds its f32 inputs, if it does."""
    products = past_call.operation.products
    if products not in (Products.MATMUL, Products.CONVOLUTION):
        return None
    result = past_call.results[0]
    mode = next(reduced_f32_modes(products, result.device.type), None)
    if mode is None or result.dtype != torch.float32:
        return None
    # A device without such arithmetic ignores the switch.
    probe = torch.full((1, 64, 8, 8), 1 + 2**-13, dtype=torch.float32, device=result.device)
    identity = torch.eye(64, dtype=torch.float32, device=result.device)
    if products is Products.MATMUL:
        product = torch.mm(probe.view(64, 64), identity)
    else:
        product = torch.conv2d(probe, identity[..., None, None])
    return mode if product.max() == 1 else None


class Replay:
    """Builds the `Value` of elements of one call's result."""

    def __init__(self, history: History, call: Call, *, deepest: int = DEEPEST) -> None:
        self._history, self._call, self._deepest = history, call, deepest
        self._calls_left, self._elements_left = _MOST_STEPS, _MOST_ELEMENTS
        self._built: dict[Any, Value | None] = {}
        self._exact: dict[Value, Any] = {}
        self._rounded: dict[Value, Any] = {}
        # The call's overwritten inputs, each with its copy if there is one.
        self._overwritten = {
            call.version_read(each): (each, call.overwritten.copies.get(id(each)))
            for each in call.overwritten.tensors
        }

    def of(self, operand: Operand, elements: Any) -> Value:
        """`elements` has a row for each index into a result or an argument of the call."""
        value = self._replayed(operand, _addresses(operand, elements.unbind(1)), depth=0)
        if value is None:
            raise NoReferenceError("its steps cannot be repeated")
        return value

    def _value(self, operand: Operand, addresses: Any, *, depth: int) -> Value | None:
        key = operand.version, operand.dtype, addresses.shape, addresses.numpy().tobytes()
        if key not in self._built:
            held = self._held(operand, addresses)
            value = self._replayed(operand, addresses, depth=depth)
            if held is not None and not (value and self._agrees(value, held)):
                value = Value(held.clone, dtype=operand.dtype, start=operand.version)
            self._built[key] = value
        return self._built[key]

    def _held(self, operand: Operand, addresses: Any) -> Any:
        """Return the elements as the program had them, or None if they are gone."""
        original, copy = self._overwritten.get(operand.version, (None, None))
        if copy is not None:
            inside, index = locate(original, addresses)
            return widen(copy[index]).expand(addresses.shape) if inside.all() else None
        storage = operand.version.readable()
        if not addresses.numel():
            return widen(torch.zeros(addresses.shape, dtype=operand.dtype, device="cpu"))
        if storage is None:
            return None
        elements = tensor_in(storage, operand.dtype)
        if addresses.max() >= len(elements):
            return None
        return widen(elements[addresses.to(operand.device)])

    def _agrees(self, value: Value, held: Any) -> bool:
        """Whether the replay gives the program's values. Unseen code or a wrong kernel may not."""
        exact = evaluate(value, exactly, self._exact)
        narrow = evaluate(value, rounded, self._rounded)
        if not held.is_floating_point():
            return bool(((held == narrow) | (held == exact)).all())
        epsilon = torch.finfo(value.dtype).eps if value.dtype else 0.0
        terms = value.inputs if value.past_call and value.past_call.operation.joins else ()
        size = max(largest_finite(self._exact[each].double()) for each in (value, *terms))
        allowed = 8 * (largest_finite(exact - narrow) + epsilon * size)
        return bool(torch.isclose(held, narrow, rtol=0, atol=allowed, equal_nan=True).all())

    def _replayed(self, operand: Operand, addresses: Any, *, depth: int) -> Value | None:
        past_call = self._history.call(operand.version.writer)
        if not past_call or depth > self._deepest or self._calls_left <= 0:
            return None
        if past_call.operation.no_reference or past_call.operation.makes_new_values:
            return None
        self._calls_left -= 1
        try:
            value = self._from_call(past_call, operand, addresses, depth=depth)
            if value:
                evaluate(value, exactly, self._exact)
            return value
        except Exception as failure:  # many calls have no float64 form, or cannot be cut
            reraise_interruption(failure)
            return None

    def _from_call(
        self, past_call: PastCall, operand: Operand, addresses: Any, *, depth: int
    ) -> Value | None:
        shapes = _Shapes(past_call)
        plain, output = shapes.part_with(operand, addresses)
        written = outputs_of(plain.result)[output]
        inside, index = locate(written, addresses)
        if not inside.all():
            return self._partly_written(past_call, operand, addresses, inside=inside, depth=depth)
        by_element = past_call.operation.elementwise and written.ndim > 0
        given = [each for each in tensors_in((plain.args, plain.kwargs)) if each.is_meta]
        if not by_element:
            self._elements_left -= sum(each.numel() for each in (*given, written))
            if self._elements_left < 0:
                return None
        inputs, mode = [], reduced_mode(past_call)
        for tensor in given:
            picked = by_element and tensor.ndim > 0
            wanted = shapes.operand_of(tensor.expand(written.shape) if picked else tensor)
            at = index if picked else torch.from_numpy(np.indices(tensor.shape, np.int64)).unbind()
            value = self._input(wanted, _addresses(wanted, at), depth=depth)
            if value is None:
                return None
            if mode and tensor.ndim > 1:  # a bias is added in f32
                value = Value(torch.clone, [value], past_call, wanted.dtype, mode=mode)
            inputs.append(value)
        compute = partial(_run, plain, output, None if by_element else index, addresses.shape)
        return Value(compute, inputs, past_call, operand.dtype)

    def _input(self, operand: Operand, addresses: Any, *, depth: int) -> Value | None:
        value = self._value(operand, addresses, depth=depth + 1)
        domain = self._call.operation.domain
        is_lost_target = value is None and not depth and operand.version in self._overwritten
        # What `div_` divided is lost, but any finite number shows a division by zero.
        if is_lost_target and domain and domain.argument:
            return Value(partial(torch.ones, addresses.shape, dtype=torch.float64))
        return value

    def _partly_written(
        self, past_call: PastCall, operand: Operand, addresses: Any, *, inside: Any, depth: int
    ) -> Value | None:
        """Take the other elements from what the storage held before the step."""
        written = [each for each in past_call.results if each.version is operand.version]
        before = [
            each for each in past_call.operands if each.version.storage is operand.version.storage
        ]
        in_this_result, _ = locate(_meta_view(written[0]), addresses[~inside])
        if len(written) > 1 or not before or in_this_result.any():
            return None  # they lie in another part of this call
        earlier = operand._replace(version=before[0].version)
        others = self._value(earlier, addresses[~inside], depth=depth + 1)
        if not inside.any() or not others:
            return others and Value(
                partial(torch.reshape, shape=addresses.shape), [others], dtype=operand.dtype
            )
        own = self._value(operand, addresses[inside], depth=depth)
        return own and Value(partial(_merged, inside), [own, others], dtype=operand.dtype)


class _Shapes:
    """A step's call on meta tensors, which have a layout and no values. The judge can cut those."""

    def __init__(self, past_call: PastCall) -> None:
        self._operation = past_call.operation
        self._operands: dict[Any, Operand] = {}
        args, result = self._as_meta(past_call.args), self._as_meta(past_call.result)
        kwargs = {
            k: self._as_meta(v) for k, v in past_call.kwargs.items() if k not in _DROPPED_OPTIONS
        }
        self._whole = plain_call(past_call.operation.function, args, kwargs, result)

    def _as_meta(self, value: Any) -> Any:
        if isinstance(value, Operand):
            view = _meta_view(value)
            self._operands[storage_of(view)] = value
            return view
        if value is FORGOTTEN:
            raise NoReferenceError("an argument has been forgotten")
        return [*map(self._as_meta, value)] if isinstance(value, list) else value

    def operand_of(self, view: Any) -> Operand:
        whole = self._operands[storage_of(view)]
        return whole._replace(offset=view.storage_offset(), shape=view.shape, stride=view.stride())

    def part_with(self, operand: Operand, addresses: Any) -> tuple[PlainCall, int]:
        """Return the part of the call that begins at these addresses, and which output has them."""
        plain, rng = self._whole, random.Random(0)
        if self._operation.on_lists:
            plain = next(parts.items_of(plain, rng, parts.Focus(self._output(plain, operand), ())))
        output = self._output(plain, operand)
        inside, index = locate(outputs_of(plain.result)[output], int(addresses.flatten()[0]))
        if not inside or self._operation.elementwise:
            return plain, output
        focus = parts.Focus(output, index)
        for limit in _PART_LIMITS:
            part = next(parts.parts_of(plain, elementwise=False, limit=limit, rng=rng, focus=focus))
            if locate(outputs_of(part.result)[output], addresses)[0].all():
                break
        return part, output

    def _output(self, plain: PlainCall, operand: Operand) -> int:
        results = [
            each if each is None else self.operand_of(each) for each in outputs_of(plain.result)
        ]
        return [each and (each.version, each.dtype) for each in results].index(
            (operand.version, operand.dtype)
        )


def _meta_view(operand: Operand) -> Any:
    span = sum(size * step for size, step in zip(operand.shape, operand.stride))
    memory = torch.empty(operand.offset + span + 1, dtype=operand.dtype, device="meta")
    return memory.as_strided(operand.shape, operand.stride, operand.offset)


def _run(plain: PlainCall, output: int, index: Any, shape: Sequence[int], *inputs: Any) -> Any:
    values = iter(inputs)

    def argument(value: Any) -> Any:
        is_input = isinstance(value, torch.Tensor) and value.is_meta
        # An in-place operation must not change a value that other steps read too.
        return next(values).clone() if is_input else widen(value)

    args, kwargs = map_leaves(argument, (plain.args, plain.kwargs))
    result = outputs_of(plain.function(*args, **kwargs))[output]
    if result.is_floating_point() and result.dtype != torch.float64:
        # With no float among its arguments, as in `ticks / 1000`, a call picks the default type.
        if not inputs:
            kwargs["dtype"] = torch.float64
        args = map_tensors(torch.Tensor.double, args)
        result = outputs_of(plain.function(*args, **kwargs))[output]
    result = widen(result)
    return (result if index is None else result[index]).expand(shape)


def _merged(inside: Any, own: Any, others: Any) -> Any:
    return own.new_zeros(inside.shape).masked_scatter(inside, own).masked_scatter(~inside, others)


def largest_finite(elements: Any) -> float:
    return float(elements.abs().nan_to_num(0, 0, 0).max()) if elements.numel() else 0.0


def _addresses(operand: Operand, index: tuple[Any, ...]) -> Any:
    return sum((at * step for at, step in zip(index, operand.stride)), torch.tensor(operand.offset))

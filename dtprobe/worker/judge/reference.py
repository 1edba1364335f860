"""Run a call in float64 on the CPU, and measure how much its result depends on rounding."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch

from .record import Accuracy, Record
from .verdicts import NoReferenceError

# Sensitivity is first estimated from two random changes of the inputs. If one term dominates a
# result, both may miss it, so this many are tried before a result is called wrong.
_THOROUGH_DRAWS = 16
_POINTS_OF_DRIFT = (0.2, 0.4, 0.6, 0.8)
# A shorter row may hold only small values by chance, so it is joined with its neighbours.
_SHORTEST_ROW = 16
_PARTS = {
    torch.complex32: torch.float16,
    torch.complex64: torch.float32,
    torch.complex128: torch.float64,
}


def map_leaves(change: Callable[[Any], Any], value: Any) -> Any:
    """Copy nested lists, tuples and dicts, with `change` applied to everything else in them."""
    if isinstance(value, dict):
        return {key: map_leaves(change, each) for key, each in value.items()}
    if isinstance(value, (list, tuple)):
        items = [map_leaves(change, each) for each in value]
        return items if isinstance(value, list) else tuple(items)
    return change(value)


def map_tensors(change: Callable[[Any], Any], value: Any) -> Any:
    return map_leaves(lambda each: change(each) if isinstance(each, torch.Tensor) else each, value)


def tensors_in(value: Any) -> Iterator[Any]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, (list, tuple, dict)):
        for each in value.values() if isinstance(value, dict) else value:
            yield from tensors_in(each)


def to_array(tensor: Any) -> Any:
    """Return a tensor's values as a numpy array, in float64 or complex128 unless integers."""
    tensor = _on_cpu(tensor)
    if (wide := wide_type(tensor.dtype)) != tensor.dtype:
        return tensor.to(dtype=wide).numpy()
    return tensor.resolve_conj().resolve_neg().numpy()


def _on_cpu(tensor: Any) -> Any:
    """A tensor goes to the CPU before it is widened, because Apple's GPUs have no float64."""
    return (tensor.detach() if tensor.requires_grad else tensor).cpu()


def wide_type(value: Any) -> Any:
    """Return float64 or complex128 for an inexact dtype, and any other value as it is."""
    if not isinstance(value, torch.dtype) or not (value.is_floating_point or value.is_complex):
        return value
    return torch.complex128 if value.is_complex else torch.float64


def is_inexact(tensor: Any) -> bool:
    return bool(tensor.is_floating_point() or tensor.is_complex())


def in_pairs(values: Any) -> Any:
    """The judge takes a complex array for a real one, with a last dimension for the two parts."""
    return np.stack([values.real, values.imag], -1) if values.dtype.kind == "c" else values


def _sizes(values: Any) -> Any:
    """Both parts of a complex number are only as accurate as its modulus."""
    sizes = np.asarray(np.abs(values), float)
    return np.stack([sizes, sizes], -1) if values.dtype.kind == "c" else sizes


def _row_maxima(sizes: Any) -> Any:
    """Return the largest of each row, in a shape that broadcasts against `sizes`."""
    first = max(sizes.ndim - 1, 0)
    while first > 0 and math.prod(sizes.shape[first:]) < _SHORTEST_ROW:
        first -= 1
    return sizes.max(axis=tuple(range(first, sizes.ndim)), keepdims=True, initial=0)


def widen(value: Any) -> Any:
    """Return one argument as the reference takes it."""
    if isinstance(value, torch.Tensor):
        if value.is_quantized or value.layout != torch.strided:
            raise NoReferenceError("quantised and sparse tensors are not judged")
        dtype = wide_type(value.dtype)
        # The copy is contiguous, so that a fault in handling strides cannot reach the reference.
        return _on_cpu(value).to(dtype=dtype, copy=True, memory_format=torch.contiguous_format)
    return torch.device("cpu") if isinstance(value, torch.device) else wide_type(value)


class Reference:
    """The float64 form of one call. One reference serves every type, device and back end.

    It copies the arguments at once, so make it before a call that changes them. `function` is the
    operation that `record` describes, or a definition of it. `terms` is as in a `PlainCall`.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        args: Sequence[Any],
        kwargs: Mapping[str, Any] | None = None,
        *,
        record: Record,
        terms: int = 0,
    ) -> None:
        if record.no_reference or (kwargs or {}).get("dropout_p"):
            raise NoReferenceError(record.no_reference or "its dropout is random")
        self.record, self.accuracy = record, record.accuracy
        self.terms = terms
        self._function = function
        given = (tuple(args), dict(kwargs or {}))
        types = {each.dtype for each in tensors_in(given)}
        self.input_types = frozenset(_PARTS.get(each, each) for each in types)
        self.arguments = map_leaves(widen, given)
        self.is_complex = any(each.is_complex for each in types)
        if self.is_complex and not record.moves and not self.accuracy.cancels:
            # Even a product or a modulus of complex numbers takes several steps.
            self.accuracy = Accuracy.FORMULA
        self._changes: dict[tuple[float, Any], list[Any]] = {}

    @cached_property
    def inputs(self) -> list[Any]:
        """The floating-point and complex arguments, as real arrays."""
        return [in_pairs(to_array(each)) for each in tensors_in(self.arguments) if is_inexact(each)]

    @cached_property
    def results(self) -> list[Any]:
        """As `outputs`, but a complex array is not yet in pairs."""
        return self._results(lambda _, values: values.copy(), None)

    @cached_property
    def outputs(self) -> list[Any]:
        """The result's tensors as arrays, with None wherever the result has None."""
        return [None if each is None else in_pairs(each) for each in self.results]

    @cached_property
    def scales(self) -> list[Any]:
        """For each output, the size that each element's error is measured against."""
        scales = []
        for exact in self.results:
            sizes = _sizes(np.zeros(()) if exact is None else exact)
            if not np.isfinite(sizes.max(initial=0)):
                sizes = np.where(np.isfinite(sizes), sizes, 0)
            scales.append(self.spread(sizes))
        if self.accuracy is Accuracy.GRADIENT:
            # A gradient that is zero throughout, as for attention to one key, is a difference of
            # terms of the size of the other gradients.
            largest = max(scales)
            scales = [each if each > largest * 1e-12 else largest for each in scales]
        return scales

    def spread(self, sizes: Any) -> Any:
        """Where terms cancel, an element's error is proportional to the largest near it."""
        if self.accuracy is Accuracy.GRADIENT:
            return sizes.max(initial=0)
        return _row_maxima(sizes) if self.accuracy is Accuracy.SUMMED else sizes

    @cached_property
    def has_scalars(self) -> bool:
        args, kwargs = self.arguments
        return any(isinstance(each, float) for each in (*args, *kwargs.values()))

    @cached_property
    def inputs_are_finite(self) -> bool:
        return all(np.isfinite(each).all() for each in self.inputs)

    @cached_property
    def is_contaminated(self) -> bool:
        """Whether an input or the result has a NaN or plus infinity. Minus infinity is a mask."""
        arrays = (*self.inputs, *(each for each in self.outputs if each is not None))
        return not self.inputs_are_finite and not all((each < np.inf).all() for each in arrays)

    @cached_property
    def largest_input(self) -> float:
        sizes = (np.abs(each).max(where=np.isfinite(each), initial=0) for each in self.inputs)
        return float(max(sizes, default=0))

    @cached_property
    def counts(self) -> list[Any]:
        """The outputs for inputs of one. Shapes do not show how often a sum repeats an index."""
        return self._sizes_for(np.ones_like)

    @cached_property
    def magnitudes(self) -> list[Any]:
        """The outputs for inputs without their signs, with which a sum's terms do not cancel."""
        return self._sizes_for(np.abs)

    def _sizes_for(self, change: Callable[[Any], Any]) -> list[Any]:
        outputs = self.run(lambda _, values: change(values))
        return [None if each is None else np.abs(each) for each in outputs]

    def run(self, change: Callable[[int, Any], Any], *, scalar_type: Any = None) -> list[Any]:
        """Run the call on `change(position, values)`, a new array for each of `inputs`.

        Python's floats among the arguments are rounded to `scalar_type`, if that is given.
        """
        results = self._results(change, scalar_type)
        return [None if each is None else in_pairs(each) for each in results]

    def _results(self, change: Callable[[int, Any], Any], scalar_type: Any) -> list[Any]:
        inputs = enumerate(self.inputs)

        def changed(value: Any) -> Any:
            if scalar_type and isinstance(value, float):
                return torch.tensor(value, dtype=torch.float64, device="cpu").to(scalar_type).item()
            if not isinstance(value, torch.Tensor):
                return value
            if not is_inexact(value):
                return value.clone()
            values = torch.from_numpy(np.asarray(change(*next(inputs))))
            return torch.complex(*values.unbind(-1)) if value.is_complex() else values

        args, kwargs = map_leaves(changed, self.arguments)
        try:
            result = self._function(*args, **kwargs)
            return [None if each is None else to_array(each) for each in outputs_of(result)]
        except Exception as cause:
            raise NoReferenceError(" ".join(str(cause).split())[:200]) from cause

    def changes(self, epsilon: float, *, thorough: bool = False) -> list[Any]:
        """Return how far each output moves when the inputs move by `epsilon` of their size.

        A sound kernel that rounds its intermediate values errs by about this much.
        """
        key = epsilon, thorough
        if key not in self._changes:
            if self.accuracy.cancels:
                self._changes[key] = self._move_all(epsilon, thorough=thorough)
            else:
                self._changes[key] = self._move_each(epsilon)
        return self._changes[key]

    def changes_from_shifts(self, epsilon: float, multiples: tuple[float, ...]) -> list[Any]:
        """Return how far each output moves when the last input, a grid, moves in any direction."""
        *others, grid = self.inputs

        def shifted(direction: Any, multiple: float, at: int, values: Any) -> Any:
            if at < len(others):
                return values.copy()
            return values + epsilon * np.maximum(np.abs(values), 1) * direction * multiple

        directions = filter(any, itertools.product((-1, 0, 1), repeat=grid.shape[-1]))
        shifts = (partial(shifted, *each) for each in itertools.product(directions, multiples))
        return self._largest_changes((epsilon, multiples), shifts)

    def changes_from_drift(self, share: float) -> list[Any]:
        """Return how far each output moves when a running total is off by `share` of itself.

        Scaling the terms before some point does that. A sum may run along any axis.
        """

        def scaled(axis: int, point: float, _: int, values: Any) -> Any:
            values = values.copy()
            if axis < values.ndim:
                values.swapaxes(0, axis)[: round(point * values.shape[axis])] *= 1 + share
            return values

        axes = range(max(each.ndim for each in self.inputs))
        drifts = (partial(scaled, *each) for each in itertools.product(axes, _POINTS_OF_DRIFT))
        return self._largest_changes((share, _POINTS_OF_DRIFT), drifts)

    def _largest_changes(self, key: Any, changes: Iterable[Callable[[int, Any], Any]]) -> list[Any]:
        """Return how far the worst of the changes moves each element. `key` names the changes."""
        if key not in self._changes:
            largest: list[Any] = [0.0] * len(self.outputs)
            for change in changes:
                largest = [np.maximum(*pair) for pair in zip(largest, self.distance(change))]
            self._changes[key] = largest
        return self._changes[key]

    def change_from_rounded_scalars(self, output: int) -> Any:
        """Kernels round some scalars to their tensor's type, such as the exponent of a power."""
        types = [each for each in self.input_types if each.is_floating_point]
        if not self.has_scalars or len(types) != 1:
            return 0.0
        return self.distance(lambda _, values: values.copy(), scalar_type=types[0])[output]

    def _move_all(self, epsilon: float, *, thorough: bool) -> list[Any]:
        # numpy's generator is used so that a watched program's random numbers do not change.
        rng = np.random.default_rng(0)

        def draw() -> list[Any]:
            return self.distance(lambda _, x: x * (1 + epsilon * rng.uniform(-1, 1, x.shape)))

        if not thorough:
            return [np.maximum(*pair) for pair in zip(draw(), draw())]
        norms: list[Any] = [0.0] * len(self.outputs)
        for _ in range(_THOROUGH_DRAWS):
            norms = [np.hypot(*pair) for pair in zip(norms, draw())]
        # The larger of two draws is typically 1.25 standard deviations.
        return [1.25 * each / math.sqrt(_THOROUGH_DRAWS) for each in norms]

    def _move_each(self, epsilon: float) -> list[Any]:
        def moved(chosen: int, factor: float) -> list[Any]:
            # Beyond four inputs, as in a `_foreach` operation, several move in one run.
            return self.distance(lambda at, x: x * (factor if at % groups == chosen else 1))

        groups = min(len(self.inputs), 4)
        total: list[Any] = [0.0] * len(self.outputs)
        for chosen in range(groups):
            both_ways = zip(total, moved(chosen, 1 + epsilon), moved(chosen, 1 - epsilon))
            total = [so_far + np.maximum(up, down) for so_far, up, down in both_ways]
        return total

    def distance(self, change: Callable[[int, Any], Any], *, scalar_type: Any = None) -> list[Any]:
        """Return how far each output of `run(change)` lies from the reference."""
        return [
            np.nan_to_num(_sizes(moved - exact), nan=0, posinf=0)
            if exact is not None and exact.dtype.kind in "fc" and moved.shape == exact.shape
            else 0.0
            for moved, exact in zip(self._results(change, scalar_type), self.results)
        ]


def outputs_of(result: Any) -> list[Any]:
    """Flatten a result to its tensors. Anything else in it keeps its place, as None."""
    if isinstance(result, (list, tuple)):
        return [output for each in result for output in outputs_of(each)]
    return [result if isinstance(result, torch.Tensor) else None]

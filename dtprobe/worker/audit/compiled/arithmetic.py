"""The arithmetic of a graph's eager runs: as written, in float64, or with other rounding errors.

Each is a dispatch mode. It lies below autograd and autocast, so it serves the backward pass too.
"""

from __future__ import annotations

import functools
import math
import random
from typing import Any

import torch

from ....shared.sums import error_of_sum
from ...judge.behaviours import excuses
from ...judge.plain import named_arguments
from ...judge.record import Accuracy, Products
from ...judge.reference import is_inexact, map_leaves, map_tensors, wide_type
from ...judge.tolerance import F32, limits_of, precision_of
from ...judge.verdicts import NoReferenceError
from ..mode import PassiveMode
from ..operations import Operation, Role, describe
from ..tensors import REAL_TYPES, floats_in, has_values
from .draws import Draws, RepeatedDraws
from .graph import is_torchs_own, never_called_again
from .memory import MemoryBudget

# A sound f32 kernel may be this many last places off, as vectorised `sin` and `exp` are.
_LAST_PLACES = 4.0
# The run that writes this number into unwritten memory writes NaN where it can.
_NAN_IF_FLOAT = 1
_describe = functools.lru_cache(maxsize=None)(describe)
_ATEN = torch.ops.aten


class AsWritten(PassiveMode):
    """It only keeps the run from having effects: on a generator, on memory, or on other code."""

    # What unwritten memory holds. It differs between runs, so that any value is right there.
    unwritten: int | None = None
    met_narrow_type = False

    def __init__(self, draws: Draws, budget: MemoryBudget) -> None:
        super().__init__()
        self.draws, self._budget = RepeatedDraws(draws), budget

    def convert(self, values: Any) -> Any:
        """Return this run's copy of an input."""
        self._budget.take(values.nbytes)
        with torch._C._DisableTorchDispatch():
            return values.clone()

    def compute(self, operation: Operation, args: Any, kwargs: dict[str, Any]) -> Any:
        return operation.function(*args, **kwargs)

    def __torch_dispatch__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        operation, kwargs = _describe(function), kwargs or {}
        if operation.role is Role.OPAQUE:
            return function(*args, **kwargs)
        if not is_torchs_own(function):
            raise NoReferenceError(never_called_again(operation.title))
        if _draws(operation, args, kwargs):
            with self.on():
                return self.draws.call(function, args, kwargs)
        result = self.compute(operation, args, kwargs)
        if operation.role is Role.ALLOCATES and self.unwritten is not None:
            is_nan = self.unwritten == _NAN_IF_FLOAT and is_inexact(result)
            result.fill_(math.nan if is_nan else self.unwritten)
        if operation.role is not Role.IGNORED and not operation.written:
            for each in floats_in([result]):
                self._budget.take(each.nbytes)
                self.met_narrow_type |= each.element_size() < 4
        return result


class Widened(AsWritten):
    unwritten = 0

    def convert(self, values: Any) -> Any:
        self._budget.take(8 * values.numel())
        with torch._C._DisableTorchDispatch():
            return values.to(wide_type(values.dtype), copy=True)

    def compute(self, operation: Operation, args: Any, kwargs: dict[str, Any]) -> Any:
        if operation.function is _ATEN.view.dtype:
            raise NoReferenceError("it reads the bits of its numbers")
        args, kwargs = map_leaves(wide_type, (args, kwargs))
        result = operation.function(*args, **kwargs)
        if operation.role is Role.IGNORED or operation.written:
            return result
        # A factory that is given no type makes the default one.
        return map_tensors(lambda each: each.to(wide_type(each.dtype)), result)


class Perturbed(AsWritten):
    """Each step errs at random, by somewhat more than a sound kernel does.

    That shows how far any sound compilation may stray: where terms cancel, and where a tie, a
    threshold or a kink turns one rounding into another result.
    """

    def __init__(self, draws: Draws, budget: MemoryBudget, *, seed: int) -> None:
        super().__init__(draws, budget)
        self.unwritten, self._seed = 1 + seed, seed
        self._generators: dict[Any, Any] = {}
        self._signs = random.Random(seed)

    def compute(self, operation: Operation, args: Any, kwargs: dict[str, Any]) -> Any:
        function = operation.function
        if operation.writes_twice and operation.writes_twice(
            named_arguments(function, args, kwargs)
        ):
            raise NoReferenceError("its indices repeat, so that any of several results is right")
        if function in (_ATEN.sort.default, _ATEN.sort.stable, _ATEN.topk.default):
            return self._with_other_ties(function, args, kwargs)
        rounds = operation.accuracy is not Accuracy.EXACT and not operation.moves
        if operation.role is not Role.COMPUTES or not (rounds or operation.casts):
            return function(*args, **kwargs)
        inputs, averaged = operation.inputs(args, kwargs), operation.averaged_terms(args)
        if rounds and operation.accuracy is not Accuracy.ROUNDED:
            written = {*map(id, operation.changed(args, kwargs))}
            moved = {
                id(each): self._move(each.clone(), _error_of_input(operation, each))
                for each in inputs
                if id(each) not in written
            }
            args = map_tensors(lambda each: moved.get(id(each), each), args)
            if averaged:  # this moves the statistics that a batch norm keeps
                self._drift(args[0], _error_of_sum(operation, averaged, args[0]))
        result = function(*args, **kwargs)
        outputs = floats_in(
            [result if operation.returns_tensors else operation.targets(args, kwargs)]
        )
        for each in outputs[:1] if operation.has_scratch_outputs else outputs:
            if rounds or all(each.element_size() < given.element_size() for given in inputs):
                in_sum = _error_of_sum(
                    operation, max(_terms(operation, each, inputs), averaged), each
                )
                self._drift(self._move(each, _rounding(each) + in_sum), in_sum)
        return result

    def _generator(self, device: Any) -> Any:
        if device not in self._generators:
            self._generators[device] = torch.Generator(device).manual_seed(self._seed)
        return self._generators[device]

    def _move(self, tensor: Any, share: float) -> Any:
        is_real = tensor.dtype in REAL_TYPES
        dtype = torch.promote_types(tensor.dtype, torch.float32) if is_real else torch.float32
        factors = torch.empty(
            tensor.shape, dtype=tensor.dtype if tensor.is_complex() else dtype, device=tensor.device
        )
        factors.uniform_(-share, share, generator=self._generator(tensor.device))
        return tensor.copy_(factors.add_(1).mul_(tensor.to(factors.dtype)))

    def _drift(self, tensor: Any, share: float) -> None:
        """Sums of like terms all err the same way, so a later mean does not average that out."""
        if share and tensor.element_size() >= 4:  # a narrower type could not show it
            tensor.mul_(1 + self._signs.choice((-share, share)))

    def _with_other_ties(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """Unless a sort is stable, equal values may come in any order."""
        given, values = named_arguments(function, args, kwargs), args[0]
        if getattr(given, "stable", False) or not values.ndim or not has_values(values):
            return function(*args, **kwargs)
        device = values.device
        order = torch.randperm(
            values.shape[given.dim], device=device, generator=self._generator(device)
        )
        chosen, places = function(values.index_select(given.dim, order), *args[1:], **kwargs)
        return chosen, order[places]


def _draws(operation: Operation, args: Any, kwargs: dict[str, Any]) -> bool:
    if not operation.draws_random_numbers:
        return False
    given = vars(named_arguments(operation.function, args, kwargs))
    return given.get("dropout_p") != 0 and given.get("train") is not False


def _rounding(tensor: Any) -> float:
    """A 16-bit kernel works in f32, and so rounds only once."""
    epsilon = limits_of(tensor.dtype).epsilon
    return epsilon if epsilon > F32.epsilon else _LAST_PLACES * epsilon


def _error_of_input(operation: Operation, tensor: Any) -> float:
    """TF32 and the like round the factors of a product further."""
    error = _rounding(tensor)
    if operation.products is not Products.NONE and tensor.dtype == torch.float32:
        usual = precision_of([], tensor, lenient=True)
        for _, coarser in excuses(operation, tensor, usual, compiled=True):
            error = max(error, coarser.storage)
    return error


def _terms(operation: Operation, result: Any, inputs: list[Any]) -> float:
    if operation.elementwise or not inputs:
        return 0
    return float(max(inputs[0].numel() / result.numel(), *inputs[0].shape[-1:], 1))


def _error_of_sum(operation: Operation, terms: float, tensor: Any) -> float:
    """A compiled sum adds its terms in another order, and often one after the other."""
    is_product = operation.products in (Products.MATMUL, Products.CONVOLUTION)
    accumulator = min(limits_of(tensor.dtype).epsilon, F32.epsilon)
    return float(error_of_sum(terms, one_sign=not is_product)) / _LAST_PLACES * accumulator

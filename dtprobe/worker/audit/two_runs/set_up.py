"""Watch the calls that come before a model's first, which only set the program up.

A trace begins at the call that has the tensor which locks it. If a better one comes later, as a
model's weight does after the data, then the trace begins again.
"""

from __future__ import annotations

import inspect
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from ..calls import Call
from ..sites import ModuleCall
from ..tensors import ByStorage, local_part, whole_of
from .allowance import own_rounding
from .entries import (
    can_be_sketched,
    generator_state,
    outermost,
    roundoff_of_call,
    sketchable_in,
)
from .locks import is_text
from .trace import LOCKED_BY_DATA, LOCKED_BY_MODEL, LOCKED_BY_RESULT

# These calls are not compared, so each is taken to err by this many roundings.
_ROUNDINGS = 2


class Past(NamedTuple):
    """What is known of how a tensor was computed."""

    # The relative error that it may have gathered.
    roundoff: float = 0.0
    # If it depends on random numbers, a hash of the generator's state.
    generator: int = 0


class SetUp:
    def __init__(self) -> None:
        self._pasts: ByStorage[Past] = ByStorage()
        self._model_call: ModuleCall | None = None

    def past_of(self, tensor: Any) -> Past:
        return self._pasts.get(tensor) or Past()

    def note(self, call: Call, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        operation, own = call.operation, roundoff_of_call(call, outputs[0])
        roundoff, generator = map(max, zip(Past(own), Past(), *map(self.past_of, inputs)))
        if operation.random:
            generator = generator_state(outputs[0].device)
        elif own and not (operation.casts or operation.brings_data or operation.unread_first):
            roundoff = math.hypot(roundoff, _ROUNDINGS * own_rounding(own))
        for tensor in outputs:
            self._pasts.set(tensor, Past(roundoff, int(generator)))

    def keys(
        self, call: Call, inputs: Sequence[Any], outputs: Sequence[Any]
    ) -> Iterator[tuple[int, list[Any]]]:
        """Yield each kind of lock, from the best, with the tensors that this call has for it."""
        if module_call := call.site.module_call:
            weights = [e for e in map(whole_of, inputs) if type(e) is torch.nn.Parameter]
            model_call, model = outermost(module_call), module_call.model()
            if model_call is not self._model_call and model is not None:
                self._model_call = model_call
                weights += map(local_part, model.parameters())
            yield LOCKED_BY_MODEL, _largest_floats(weights)
        data = [whole_of(each) for each in inputs if self._pasts.get(each) is None]
        yield LOCKED_BY_DATA, _largest_floats(outputs if call.operation.brings_data else data)
        yield LOCKED_BY_RESULT, _largest_floats(outputs)


def tokens_of_model() -> list[Any]:
    """Return the arguments of the outermost running module that look like rows of tokens."""
    frame, given = inspect.currentframe(), []
    while frame:
        if frame.f_code.co_name == "_wrapped_call_impl":
            given = [*frame.f_locals["args"], *frame.f_locals["kwargs"].values()]
        frame = frame.f_back
    given = [dict(each) if isinstance(each, Mapping) else each for each in given]
    tensors = sketchable_in(given)
    # One row of integers beside a batch of images is its labels.
    least_dimensions = 1 + any(each.is_floating_point() for each in tensors)
    batches = [
        each.reshape(-1, each.shape[-1]).cpu().numpy()
        for each in tensors
        if each.dtype in (torch.int32, torch.int64) and least_dimensions <= each.ndim <= 2
    ]
    return [each for each in batches if any(map(is_text, each))]


def _largest_floats(tensors: Sequence[Any]) -> list[Any]:
    """A model's largest weight is learnt. A smaller one may be a table of sines."""
    floats = {id(e): e for e in tensors if can_be_sketched(e) and e.is_floating_point()}
    return sorted(floats.values(), key=lambda each: -each.numel())

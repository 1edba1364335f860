"""How large a model's weights and activations are, which decides whether f16 can hold them."""

from __future__ import annotations

import math
import weakref
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch

from ..audit.calls import Call
from ..audit.observer import Observer
from ..audit.tensors import MASK, floats_in, range_of, storage_of

# A type's highest number, like infinity, stands for "no value" and is not an activation.
_PLACEHOLDER = 1e38
# f16's largest number is 65504, and anything below this rounds down to it.
_F16_OVERFLOW = 65520.0


def _magnitude(values: Any, low: float, high: float) -> float:
    """Return the largest magnitude, leaving out masks. `low` and `high` are the extremes."""
    if low > MASK and high < _PLACEHOLDER:
        return max(-low, high)
    lowest = max(MASK, torch.finfo(values.dtype).min)
    ordinary = (values > lowest) & (values.float() < _PLACEHOLDER)
    return float(torch.where(ordinary, values, 0).abs().max())


def scan_weights(model: Any) -> tuple[dict[str, float], list[str]]:
    """Return the weights that f16 cannot hold, with their sizes, and those that are not finite."""
    oversized, not_finite = {}, []
    parameters = dict(model.named_parameters())
    for name, weight in [*parameters.items(), *model.named_buffers()]:
        if not weight.is_floating_point() or not weight.numel():
            continue
        low, high = range_of(weight.data)
        # A buffer may be a mask, whose infinities are intended.
        if math.isnan(high) or (name in parameters and math.inf in (-low, high)):
            not_finite.append(name)
        elif (largest := _magnitude(weight.data, low, high)) >= _F16_OVERFLOW:
            oversized[name] = largest
    return oversized, not_finite


class ActivationPeaks(Observer):
    """Collects, from the calls that the audit sees, the largest values that modules exchange.

    A value that stays inside one module does not count, because a module such as a norm chooses
    its own type for that.
    """

    def __init__(self, model: Any) -> None:
        self._root: str = type(model).__name__
        self._names = {id(module): name or self._root for name, module in model.named_modules()}
        # By storage: the module that computed a tensor, and its magnitude.
        self._computed: weakref.WeakKeyDictionary[Any, tuple[str, float]]
        self._computed = weakref.WeakKeyDictionary()
        # By module: the largest value that it gave to others, and that it was given.
        self.outputs: dict[str, float] = defaultdict(float)
        self._inputs: dict[str, float] = defaultdict(float)

    def observe(self, call: Call) -> None:
        module = call.site.module
        name = self._names.get(id(module()), self._root) if module else self._root
        self.passed_to(name, call.inputs())
        for tensor, extremes in zip(call.outputs, call.ranges):
            if tensor.is_floating_point():
                self._computed[storage_of(tensor)] = name, _magnitude(tensor, *extremes)

    def passed_to(self, reader: str | None, tensors: Iterable[Any]) -> None:
        """`reader` is the module that reads these tensors, or None for the model's output."""
        for tensor in floats_in(tensors):
            writer, magnitude = self._computed.get(storage_of(tensor), (reader, 0.0))
            if writer and writer != reader:
                self.outputs[writer] = max(self.outputs[writer], magnitude)
                if reader:
                    self._inputs[reader] = max(self._inputs[reader], magnitude)

    def layers(self, model: Any) -> list[dict[str, Any]]:
        """Describe the modules that have weights of their own, and so can be given a type."""
        owners: dict[int, str] = {}
        return [
            {
                "name": name,
                "peak": max(self.outputs.get(name, 0.0), self._inputs.get(name, 0.0)),
                "parameters": sum(weight.numel() for weight in weights),
                # Layers with tied weights have one owner.
                "owner": owners.setdefault(id(weights[0]), name),
            }
            for name, module in model.named_modules()
            if (weights := list(module.parameters(recurse=False)))
        ]

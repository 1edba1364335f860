"""Remember how the program's recent tensors were computed, without keeping any of them alive."""

from __future__ import annotations

import weakref
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from ..judge.reference import tensors_in
from .calls import PendingCall
from .steps import Operand, Provenance, Step, Version
from .tensors import ByStorage, fills_storage, is_dense, storage_of

# Enough for the backward pass of a mid-sized model to reach its forward pass.
_REMEMBERED_STEPS = 1 << 13
# Random numbers and data cannot be computed again, so the latest small tensors of them are copied.
_COPIES, _LARGEST_COPY = 128, 1 << 14
_PLAIN_TYPES = frozenset((int, float, bool, complex, str, type(None)))
_PLAIN_TYPES |= {torch.dtype, torch.device, torch.layout, torch.memory_format}
# Stands for an argument that is not remembered, such as a sparse tensor or a generator.
FORGOTTEN = object()


class History:
    def __init__(self) -> None:
        self._versions: ByStorage[Version] = ByStorage()
        self._steps: dict[int, Step] = {}
        self._copies: deque[Any] = deque(maxlen=_COPIES)

    def describe(self, values: Iterable[Any], operands: list[Operand]) -> list[Any]:
        """Return the values with an operand for each tensor, and add those to `operands`."""
        described = []
        for value in values:
            kind = type(value)
            if kind in _PLAIN_TYPES:
                pass
            elif kind is list or kind is tuple:
                value = self.describe(value, operands)
            elif isinstance(value, torch.Tensor) and is_dense(value):
                version = self._versions.get(value) or self.begin(value, Provenance.OUTSIDE)
                layout = value.storage_offset(), value.dtype, value.shape, value.stride()
                value = Operand(version, *layout, value.device)
                operands.append(value)
            else:
                value = FORGOTTEN
            described.append(value)
        return described

    def begin(self, tensor: Any, provenance: Provenance, writer: int = 0) -> Version:
        """Note that a tensor's memory has new contents."""
        previous, version = self._versions.get(tensor), Version(tensor, provenance, writer)
        if provenance is Provenance.ALLOCATED:
            version.unwritten = tensor.nbytes
        if previous:
            previous.replaced = True
            if writer and previous.provenance is Provenance.ALLOCATED:
                version.unwritten = previous.unwritten - tensor.nbytes
                if version.unwritten > 0:
                    version.provenance = previous.provenance
            elif writer and not fills_storage(tensor):
                version.provenance = previous.provenance
        self._versions.set(tensor, version)
        return version

    def add(self, call: PendingCall) -> Step:
        """Remember a call that has just run."""
        number, count = call.number, len(call.args)
        for tensor in filter(is_dense, tensors_in(call.result)):
            version = self._versions.get(tensor)
            # Several results may be views of one storage.
            if version is None or version.writer != number:
                version = self.begin(tensor, Provenance.COMPUTED, number)
            if call.operation.makes_new_values and _is_worth_copying(tensor):
                self._copies.append(tensor.clone())
                version.copy = weakref.ref(storage_of(self._copies[-1]))
        results: list[Operand] = []
        (result,) = self.describe((call.result,), results)
        arguments = call.described[:count], dict(zip(call.kwargs, call.described[count:]))
        step = Step(number, call.operation, call.site, *arguments, result, call.operands, results)
        self._steps[number % _REMEMBERED_STEPS] = step
        return step

    def step(self, number: int) -> Step | None:
        """Return None if that call has been forgotten."""
        step = self._steps.get(number % _REMEMBERED_STEPS)
        return step if step and step.number == number else None

    def sources(self, operands: Iterable[Operand], *, depth: int) -> Iterator[Version]:
        """Yield what these operands hold and were computed from, up to `depth` calls back."""
        seen: set[Version] = set()
        for _ in range(depth + 1):
            versions = [
                *dict.fromkeys(each.version for each in operands if each.version not in seen)
            ]
            yield from versions
            seen.update(versions)
            steps = filter(None, (self.step(each.writer) for each in versions))
            operands = [each for step in steps for each in step.operands]


def _is_worth_copying(tensor: Any) -> bool:
    small = tensor.is_cpu and 0 < tensor.numel() <= _LARGEST_COPY
    return bool(small and tensor.is_contiguous() and fills_storage(tensor))

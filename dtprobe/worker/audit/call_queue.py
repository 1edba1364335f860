"""Hold a GPU's calls back, so that their results are measured together and read with one wait."""

from __future__ import annotations

import contextlib
import functools
import math
import operator
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch

from ..judge.reference import map_tensors
from .calls import PendingCall
from .operations import Role
from .tensors import REAL_TYPES, Range, floats_in, is_freed, range_of, start_measuring, storage_of

# The queue is read after this many calls. In a longer one, objects would live long enough to set
# off Python's slowest garbage collection.
_MOST_CALLS = 256
# It is also read when its results hold this share of what the program has allocated on the device.
_SHARE_OF_MEMORY, _LEAST_BYTES = 1 / 8, 16 << 20
_memory_of, _COLLECTIVE = operator.attrgetter("storage"), Role.COLLECTIVE


def current_stream(device: Any) -> Any:
    """Return None for a device that has only one stream."""
    backend = getattr(torch, device.type) if device.type in ("cuda", "xpu") else None
    return backend and backend.current_stream(device)


def _stream_reader(device: Any) -> Callable[[], Any]:
    """Return what `current_stream` itself calls. It gives plain numbers, and is much quicker."""
    if device.type not in ("cuda", "xpu"):
        return lambda: None
    return functools.partial(getattr(torch._C, f"_{device.type}_getCurrentStream"), device.index)


def wait_for(device: Any) -> None:
    """Wait for this stream alone. Another may be waiting for a peer, which waits for us."""
    if stream := current_stream(device):
        stream.synchronize()
    elif device.type == "mps":
        torch.mps.synchronize()


class CallQueue:
    """The calls of one stream. It keeps their arguments, to explain a result that is not finite.

    The queue must therefore be read before any of those arguments is overwritten.
    """

    def __init__(self, device: Any) -> None:
        self.device, self.stream = device, current_stream(device)
        self._read_stream = _stream_reader(device)
        self._stream_numbers = self._read_stream()
        self._calls: list[PendingCall] = []
        self._bytes_left = _LEAST_BYTES
        if self.stream:
            allocated = getattr(torch, device.type).memory_allocated(device)
            self._bytes_left = max(self._bytes_left, allocated * _SHARE_OF_MEMORY)
        # Weak references: to the storages that the calls read, and to each unmeasured storage,
        # with the call that wrote it.
        self._read: set[Any] = set()
        self._unmeasured: dict[Any, PendingCall] = {}
        # The models that are running, which must stay alive for their modules to be named.
        self._models: dict[int, Any] = {}

    @property
    def full(self) -> bool:
        return len(self._calls) >= _MOST_CALLS or self._bytes_left <= 0

    def is_current(self, device: Any) -> bool:
        """Whether a call on this device would now run on this queue's stream."""
        return bool(device == self.device and self._read_stream() == self._stream_numbers)

    def add(self, call: PendingCall, *, measure_now: bool) -> None:
        """`measure_now` is for a result that unseen code may overwrite."""
        operation, outputs = call.operation, call.outputs
        read, written = map(_memory_of, call.versions_read), map(_memory_of, call.versions_written)
        if operation.written:
            self._read |= {*read}.difference(map(_memory_of, call.versions_written))
        # The values that a collective has sent are seldom needed, and often replaced at once.
        elif operation.role is not _COLLECTIVE:
            self._read.update(read)
            for each in outputs:
                self._bytes_left -= each.nbytes
        # Assigning to a parameter's `data`, as `model.half()` does, swaps its memory unseen.
        if operation.moves and not operation.written and not call.site.module:
            call.args = map_tensors(torch.Tensor.detach, call.args)
        if outputs and (measure_now or _is_parameter(outputs[0])):
            _measure_before_it_changes(call)
        else:
            for memory in written:
                self._unmeasured[memory] = call
        if running := call.site.module_call:
            self._models[id(running.model)] = running.model()
        self._calls.append(call)

    def allow_overwriting(self, targets: Iterable[Any]) -> bool:
        """Measure the results that a call is about to overwrite.

        Return False if it would overwrite an argument, so that the queue must be read first.
        """
        storages = [weakref.ref(storage_of(each)) for each in floats_in(targets)]
        if not self._read.isdisjoint(storages):
            return False
        for storage in storages:
            call = self._unmeasured.pop(storage, None)
            if call and not call.measurements:
                _measure_before_it_changes(call)
        return True

    def uses(self, storage: Any) -> bool:
        memory = weakref.ref(storage)
        return memory in self._read or memory in self._unmeasured

    def on_its_stream(self) -> Any:
        """Return a context in which work runs after the queued calls, on their stream."""
        if not self.stream:
            return contextlib.nullcontext()
        return getattr(torch, self.device.type).stream(self.stream)

    def read(self) -> list[tuple[PendingCall, list[Range]]]:
        """Wait for the stream, and return each call with the ranges of its results."""
        late = [each for call in self._calls if not call.measurements for each in call.outputs]
        sizes = iter(_numbers(_start_magnitudes(late)))
        pairs = (pair for call in self._calls for pair in call.measurements)
        extremes = iter(_numbers([each for pair in pairs for each in pair]))

        def next_range(call: PendingCall, tensor: Any) -> Range:
            if call.measurements:
                low, high = next(extremes), next(extremes)
                return -high if call.operation.on_lists else low, high
            size = next(sizes)
            # A magnitude cannot tell a mask's negative infinity from a positive one.
            return (-size, size) if size < math.inf else range_of(tensor)

        return [(call, [next_range(call, each) for each in call.outputs]) for call in self._calls]


def _is_parameter(tensor: Any) -> bool:
    return type(tensor) is not torch.Tensor and isinstance(tensor, torch.nn.Parameter)


def _measure_before_it_changes(call: PendingCall) -> None:
    if call.operation.on_lists:
        call.measurements = [(size, size) for size in _start_magnitudes(call.outputs)]
    else:
        call.measurements = [start_measuring(each) for each in call.outputs]


def _start_magnitudes(tensors: Sequence[Any]) -> list[Any]:
    """Return each tensor's largest magnitude, or NaN. One kernel takes many tensors of a kind."""
    groups: dict[Any, list[int]] = defaultdict(list)
    sizes: list[Any] = [None] * len(tensors)
    for at, tensor in enumerate(tensors):
        if is_freed(tensor):
            sizes[at] = torch.zeros((), device="cpu")
        elif tensor.dtype in REAL_TYPES:
            groups[tensor.device, tensor.dtype, tensor.is_contiguous()].append(at)
        else:
            sizes[at] = torch.stack(start_measuring(tensor)).abs().max()
    for positions in groups.values():
        norms = torch._foreach_norm([tensors[at] for at in positions], math.inf)
        for at, size in zip(positions, norms):
            sizes[at] = size
    return sizes


def _numbers(scalars: Sequence[Any]) -> list[float]:
    """Bring tensors of one element to the host, with one copy for each device and type."""
    groups: dict[Any, list[int]] = defaultdict(list)
    for at, scalar in enumerate(scalars):
        groups[scalar.device, scalar.dtype].append(at)
    numbers = [0.0] * len(scalars)
    for positions in groups.values():
        for at, value in zip(positions, torch.stack([scalars[at] for at in positions]).tolist()):
            numbers[at] = value
    return numbers

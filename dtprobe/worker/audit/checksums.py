"""Keep checksums of the results that every rank must share, for dtprobe to compare afterwards.

Nothing is sent to another rank, and nothing waits for one. A result is read once the program has
waited for it or, where C++ code waits as in DDP, when an operation first uses it.
"""

from __future__ import annotations

import contextlib
import time
import weakref
import zlib
from collections import deque
from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any, NamedTuple

import torch

from ..judge.reference import tensors_in
from .call_queue import current_stream
from .calls import PendingCall
from .collectives import Exchange
from .history import PastCall, Provenance
from .hooks import wrapped
from .observer import Context
from .operations import Role
from .report import Checkpoint, CollectiveLog, Finding
from .tensors import ByStorage, addresses_of, has_values, storage_of, tensor_in

# A log keeps up to this many checkpoints that are spread over the run, and the latest few.
_SPREAD, _LATEST = 64, 4
_MOST_LOGS = 256
# A result is summed in this many parts, so that swapped parts show too.
_PARTS = 64
_MODULUS = 1 << 48
_INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32}
# The first computes nothing, and the MPI standard only advises that ranks get the same sums.
_NOT_COMPARED = ("fake", "mpi")


class _Log:
    """The running totals for one line of the program, in one process group."""

    def __init__(self, group: str, place: Finding) -> None:
        self._group, self._place, self._first_done = group, place, 0.0
        self._total = Checkpoint(results=0, identity=0, checksum=0, step=0, call=0)
        self._spread: list[Checkpoint] = []
        self._latest: deque[Checkpoint] = deque(maxlen=_LATEST)
        self._stride = 1

    def add(self, result: _Result, checksum: int) -> None:
        self._first_done = self._first_done or time.time()
        self._total = Checkpoint(
            results=self._total.results + 1,
            identity=(self._total.identity + result.identity) % _MODULUS,
            checksum=(self._total.checksum + checksum) % _MODULUS,
            step=result.step,
            call=result.call,
        )
        self._latest.append(self._total)
        if (self._total.results - 1) % self._stride == 0:
            self._spread.append(self._total)
        if len(self._spread) > _SPREAD:
            self._spread, self._stride = self._spread[::2], self._stride * 2

    def record(self, correct_step: Callable[[int, int], int]) -> CollectiveLog:
        checkpoints = sorted({*self._spread, *self._latest})
        corrected = (each._replace(step=correct_step(each.step, each.call)) for each in checkpoints)
        return CollectiveLog(self._group, self._place, self._first_done, tuple(corrected))


class _Group:
    def __init__(self, group: Any) -> None:
        members = torch.distributed.get_process_group_ranks(group)
        backend = torch.distributed.get_backend(group)
        self.is_compared = len(members) > 1 and backend not in _NOT_COMPARED
        self.name = f"{group.group_name} {zlib.crc32(repr(members).encode()):x}"
        self.calls = 0
        self.logs: dict[Hashable, _Log] = {}


class _Result(NamedTuple):
    """One tensor that a collective writes."""

    log: _Log
    # A hash of its place among the group's results, which is the same on every rank.
    identity: int
    step: int
    call: int
    # Its bytes within the storage, and the size of its elements.
    span: range
    element_size: int
    # The bytes of an all-gather's input, which may lie within the result and be read meanwhile.
    own_parts: list[range]
    # A functional collective's result is read only in `wait_tensor`.
    is_functional: bool


class Checksums:
    """`on_waited` gets the tensors of each `Work` that the program has waited for."""

    def __init__(
        self,
        context: Context,
        on_waited: Callable[[Any], None],
        wrappers: contextlib.ExitStack[Any],
    ) -> None:
        self._context, self._on_waited = context, on_waited
        self.awaited: ByStorage[list[_Result]] = ByStorage()
        self._groups: weakref.WeakKeyDictionary[Any, _Group] = weakref.WeakKeyDictionary()
        self._logs: list[_Log] = []
        # Sums that are on their way from a GPU, each with the event that follows the copy.
        self._copying: deque[tuple[_Result, Any, Any]] = deque()
        self._wrappers, self._sees_waiting = wrappers, False

    def note(self, exchange: Exchange, result: Any, call: PastCall | None) -> None:
        """Expect the results of a collective that has just returned. `call` sent its inputs."""
        if not self._sees_waiting:
            self._sees_waiting = True
            self._wrappers.enter_context(wrapped(torch.distributed.Work, "wait", self._wait))
        if exchange.record.waits:
            self.arrived(result)
        tensors = exchange.received(result)
        for tensor in tensors:
            self._take(tensor)  # an earlier result there may not have arrived, and is now lost
        if not call or not exchange.record.compared_as:
            return
        if not (group := self._group(exchange.group())):
            return
        group.calls += 1
        if not (log := self._log(group, call, began=exchange.began)):
            return
        for at, tensor in enumerate(tensors):
            if tensor.is_contiguous():
                identity = zlib.crc32(f"{group.calls} {at} {tensor.nbytes}".encode())
                within = (e for e in exchange.sent if storage_of(e) is storage_of(tensor))
                expected = _Result(
                    log=log,
                    identity=identity,
                    step=call.site.step,
                    call=call.number,
                    span=_span(tensor),
                    element_size=tensor.element_size(),
                    own_parts=[*map(_span, within)] if exchange.record.gathers else [],
                    is_functional=exchange.is_functional,
                )
                self.awaited.set(tensor, [*(self.awaited.get(tensor) or ()), expected])
        if exchange.is_finished(result):
            self.arrived(tensors)

    def arrived(self, values: Any) -> None:
        for tensor in filter(has_values, tensors_in(values)):
            for result in self._take(tensor):
                self._measure(result, tensor)

    def before(self, call: PendingCall) -> None:
        """The program must have waited for any result that this call reads or writes."""
        operation = call.operation
        is_awaited = (each.provenance is Provenance.RECEIVED for each in call.versions_read)
        if operation.role is Role.COLLECTIVE or not any(is_awaited):
            return
        # `zeros_like` and its kind look only at the shape.
        args = call.args[1:] if operation.unread_first and not operation.written else call.args
        for tensor in filter(has_values, tensors_in((args, call.kwargs))):
            for result in self._take(tensor, unless_own_part=True):
                if not result.is_functional:
                    self._measure(result, tensor)

    def logs(self, correct_step: Callable[[int, int], int]) -> tuple[CollectiveLog, ...]:
        with contextlib.suppress(RuntimeError):  # a GPU that has failed can no longer be asked
            self._read_copied()
        records = (each.record(correct_step) for each in self._logs)
        return tuple(each for each in records if each.checkpoints)

    def _group(self, process_group: Any) -> _Group | None:
        if process_group not in torch.distributed.distributed_c10d._world.pg_group_ranks:
            return None
        if process_group not in self._groups:
            self._groups[process_group] = _Group(process_group)
        group = self._groups[process_group]
        return group if group.is_compared else None

    def _log(self, group: _Group, call: PastCall, *, began: float) -> _Log | None:
        key = call.operation.title, call.site.code
        if key not in group.logs and len(self._logs) < _MOST_LOGS:
            # One line serves many modules.
            site = call.site._replace(module_call=None)
            place = self._context.finding_at(call._replace(site=site))
            group.logs[key] = _Log(group.name, replace(place, time=began))
            self._logs.append(group.logs[key])
        return group.logs.get(key)

    def _wait(self, wait: Callable[..., Any], work: Any, *args: Any, **kwargs: Any) -> Any:
        # gloo finishes some collectives here, by copying from tensors that the audit has not seen.
        with torch._C._DisableTorchDispatch():
            outcome = wait(work, *args, **kwargs)
        try:
            tensors = work.get_future().value()
        except RuntimeError:  # that of a `send` has no future
            return outcome
        self._on_waited(tensors)
        return outcome

    def _take(self, tensor: Any, *, unless_own_part: bool = False) -> list[_Result]:
        """Remove and return the awaited results that share memory with this tensor."""
        if not (awaited := self.awaited.get(tensor)):
            return []
        span = _span(tensor)
        taken = [each for each in awaited if _overlap(each.span, span)]
        if unless_own_part:
            taken = [each for each in taken if not any(_is_within(span, p) for p in each.own_parts)]
        awaited[:] = [each for each in awaited if each not in taken]
        return taken

    def _measure(self, result: _Result, tensor: Any) -> None:
        storage = storage_of(tensor)
        if storage.nbytes() < result.span.stop:  # FSDP has freed it
            return
        memory = tensor_in(storage, torch.uint8)
        integer = _INTEGERS.get(result.element_size, torch.int64)
        sums = _sums(memory[result.span.start : result.span.stop].view(integer))
        stream = current_stream(tensor.device)
        on_host = sums.to("cpu", non_blocking=bool(stream))
        self._copying.append((result, on_host, stream and stream.record_event()))
        self._read_copied()

    def _read_copied(self) -> None:
        while self._copying and (not self._copying[0][2] or self._copying[0][2].query()):
            result, sums, _ = self._copying.popleft()
            result.log.add(result, zlib.crc32(repr(sums.tolist()).encode(), result.identity))


def _sums(integers: Any) -> Any:
    """Integers wrap around, so their sums do not depend on the order, and need no wider copy."""
    whole = len(integers) - len(integers) % _PARTS
    parts = integers[:whole].view(_PARTS, whole // _PARTS).sum(1, dtype=integers.dtype)
    return torch.cat([parts, integers[whole:]])


def _span(tensor: Any) -> range:
    addresses, size = addresses_of(tensor), tensor.element_size()
    return range(addresses.start * size, addresses.stop * size)


def _overlap(one: range, other: range) -> bool:
    return one.start < other.stop and other.start < one.stop


def _is_within(inner: range, outer: range) -> bool:
    return outer.start <= inner.start and inner.stop <= outer.stop

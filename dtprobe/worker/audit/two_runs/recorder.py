"""Write a sketch of each of the program's values to a trace."""

from __future__ import annotations

import functools
import math
import os
import time
import zlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import torch

from ...judge.record import Products
from ...judge.reference import is_inexact
from ..call_queue import current_stream
from ..calls import Call
from ..observer import Context, format_name
from ..report import Report
from ..sites import Site
from . import locks, sketches, trace
from .flow import Flow, Read
from .outcome import Recording
from .set_up import tokens_of_model
from .trace import COMPLETE, EVALUATION, FULL, Entry, Header, TraceError, TraceWriter, Value

# A block is written at each new step, and at the latest after this many values or seconds.
_MOST_VALUES, _MOST_SECONDS = 512, 1.0
# A matrix with no more rows than this may hold one pooled vector for each input of a batch.
_FEW_ROWS = 16
_format = functools.lru_cache(maxsize=None)(format_name)


class Recorder(Flow[int]):
    """Its note on a value is that value's number in the trace.

    It gets each call at once, also on a GPU, where the sums stay until a block is written.
    """

    def __init__(self, context: Context, path: str) -> None:
        super().__init__(context, path)
        self._recording: Recording | None = None
        # The entries of the next block. A GPU's values hold tensors, in place of bytes and digests.
        self._entries: list[Entry] = []
        self._streams: set[Any] = set()
        self._values = self._written_values = self._calls = self._step = 0
        self._due = 0.0

    def begin(self, process: str) -> None:
        self.path = trace.path_of_process(self.path, process)

    def use_key(self, kind: int, tensors: Sequence[Any], call: Call) -> bool:
        key = first_key = os.urandom(trace.KEY_BYTES)
        if not (first_locks := locks.locks_for(first_key, tensors)):
            return False
        header = Header(str(torch.__version__), kind, first_locks, self.phase == EVALUATION)
        if batches := tokens_of_model():
            key = os.urandom(trace.KEY_BYTES)
            header = header._replace(token_locks=locks.token_locks_for(key, first_key, batches))
        self._writer = TraceWriter(self.path, header, key)
        self._entries, self._due = [], 0.0
        self._values = self._written_values = self._calls = 0
        return True

    def source(self, entry: Entry, tensor: Any, site: Site, earlier: int | None) -> int:
        return self._add(entry, [tensor])[0]

    def computed(
        self, entry: Entry, call: Any, reads: Sequence[Read], outputs: Sequence[Any]
    ) -> Sequence[int]:
        self._calls += 1
        by_row = entry.is_forward and (
            call.operation.products in (Products.MATMUL, Products.CONVOLUTION)
            or call.operation.is_attention
            or any(each.is_weight for each in reads)
            or _is_near_the_top(call.site)
            or (outputs[0].ndim == 2 and outputs[0].shape[0] <= _FEW_ROWS)
        )
        return self._add(entry._replace(reads=[each.note for each in reads]), outputs, by_row)

    def updated(
        self, entry: Entry, weights: Sequence[Any], site: Site, earlier: Sequence[int | None]
    ) -> Sequence[int]:
        for name, value in self.settings.items():
            self._entries.append(entry._replace(operation=trace.SETTING, name=name, scale=value))
        return self._add(entry, weights)

    def part_taken(self, entry: Entry, note: int, tensor: Any, site: Site) -> None:
        self._entries.append(entry._replace(reads=[note]))

    def _add(self, entry: Entry, tensors: Sequence[Any], by_row: bool = False) -> Sequence[int]:
        values = [_start(each, entry.scale, by_row and not at) for at, each in enumerate(tensors)]
        self._streams.update(current_stream(each.device) for each in tensors if not each.is_cpu)
        self._entries.append(entry._replace(values=values))
        first, self._values = self._values, self._values + len(values)
        full = self._values - self._written_values >= _MOST_VALUES
        if full or entry.step > self._step or time.monotonic() > self._due:
            self._step = max(self._step, entry.step)
            self._write()
        return range(first, self._values)

    def _write(self, ending: str | None = None) -> None:
        if not self.is_following:
            return
        for stream in filter(None, self._streams):
            stream.synchronize()
        _finish(entries := self._entries)
        self._entries, self._streams, self._written_values = [], set(), self._values
        self._due = time.monotonic() + _MOST_SECONDS
        try:
            self._writer.write(entries, ending)
            if ending is None and self._writer.size >= trace.MOST_BYTES:
                ending = FULL
                self._writer.write([], FULL)
        except OSError as cause:
            self.error = f"cannot be written: {cause.strerror}"
        except TraceError as cause:
            self.error = str(cause)
        self.is_following = ending != FULL and not self.error
        self._recording = Recording(
            file=self.path,
            calls=self._calls,
            steps=self._step,
            bytes=self._writer.size,
            full=ending == FULL,
        )

    def ended(self) -> None:
        self.end_update()
        if self._values:
            self._write(COMPLETE)
        elif self.calls_before:
            self.error = trace.HAS_NO_KEY

    def report(self) -> Report:
        if self.error:
            return Report(trace_errors={self.path: self.error})
        return Report(recordings=(self._recording,) if self._recording else ())


def _is_near_the_top(site: Site) -> bool:
    """A model's own calls, and its children's, may make its final result."""
    if site.module_call is None:
        return False
    caller = site.module_call.caller.module_call
    return caller is None or caller.caller.module_call is None


def _start(tensor: Any, scale: float, by_row: bool) -> Value:
    values = sketches.real(tensor)
    order = sketches.memory_order(values)
    parts = sketches.parts_of(sketches.in_order(values, order), trace.sketch_length(values.numel()))
    sketch: Any = b""
    rows: Any = b""
    rows_shape: Sequence[int] = ()
    if is_inexact(tensor):
        sketch = sketches.signed_sums(parts, scale)
        if by_row and (rows_shape := sketches.rows_shape(values.shape)):
            count = math.prod(rows_shape[:-1])
            rows = sketches.signed_sums(
                sketches.parts_of(values.contiguous(), rows_shape[-1], count)
            )
    hashes = sketches.hash_sums(parts)
    value = Value(_format(tensor.dtype), values.shape, order, hashes, sketch, rows, rows_shape)
    return value if type(hashes) is torch.Tensor else _with_bytes(value, bytes)


def _with_bytes(value: Value, bytes_of: Callable[[Any], bytes]) -> Value:
    hashes, sketch, rows = map(bytes_of, value[3:6])
    return Value(*value[:3], zlib.crc32(hashes), sketch, rows, value.rows_shape)


def _finish(entries: Sequence[Entry]) -> None:
    """Bring a GPU's sums to the host, with one copy for each device and type."""
    waiting: list[Any] = [each.values for each in entries if any(map(_waits, each.values))]
    groups: dict[Any, list[Any]] = defaultdict(list)
    for sums in (sums for values in waiting for value in values for sums in value[3:6]):
        if type(sums) is torch.Tensor:
            groups[sums.device, sums.dtype].append(sums)
    copied = {}
    for group in groups.values():
        joined, at = bytes(sketches.on_host(torch.cat([each.view(-1) for each in group]))), 0
        for sums in group:
            end = at + sums.nbytes
            copied[id(sums)], at = joined[at:end], end
    for values in waiting:
        values[:] = [
            _with_bytes(each, lambda sums: copied.get(id(sums), b"")) if _waits(each) else each
            for each in values
        ]


def _waits(value: Value) -> bool:
    return type(value.digest) is not int

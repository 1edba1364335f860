"""Write a sketch of each of the program's values to a trace."""

from __future__ import annotations

import functools
import io
import math
import os
import time
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch

from ...judge.record import Products
from ..call_queue import current_stream
from ..calls import Call
from ..observer import Context, format_name
from ..report import Report
from ..sites import Site
from ..tensors import INEXACT_TYPES
from . import locks, sketches, trace
from .flow import Flow, Read
from .outcome import Recording
from .set_up import tokens_of_model
from .trace import COMPLETE, EVALUATION, FULL, Entry, Header, Outline, TraceError, TraceWriter

# A block is written at each new step, and at the latest after this many values or seconds.
_MOST_VALUES, _MOST_SECONDS = 512, 1.0
# A matrix with no more rows than this may hold one pooled vector for each input of a batch.
_FEW_ROWS = 16
_LAYERS = Products.MATMUL, Products.CONVOLUTION


class _Plan(NamedTuple):
    """How the tensors of one type, shape and layout are sketched."""

    outline: Outline
    form: sketches.Form
    rows: sketches.Cut | None


class Recorder(Flow[int]):
    """Its note on a value is that value's number in the trace.

    It gets each call at once, also on a GPU, where the sums stay until a block is written.
    """

    def __init__(self, context: Context, path: str) -> None:
        super().__init__(context, path)
        self._recording: Recording | None = None
        # For each value of the next block: the sums of its hash, its sketch and its rows, or None.
        self._sums: list[Any] = []
        self._streams: set[Any] = set()
        self._calls = self._step = 0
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
        self._sums, self._due, self._calls = [], 0.0, 0
        return True

    def source(self, entry: Entry, tensor: Any, site: Site, earlier: int | None) -> int:
        return self._add(entry, (), [tensor])[0]

    def computed(
        self, entry: Entry, call: Any, reads: Sequence[Read], outputs: Sequence[Any]
    ) -> Sequence[int]:
        self._calls += 1
        by_row = entry.is_forward and _may_show_one_input(call, reads, outputs[0])
        return self._add(entry, [each.note for each in reads], outputs, by_row=by_row)

    def updated(
        self, entry: Entry, weights: Sequence[Any], site: Site, earlier: Sequence[int | None]
    ) -> Sequence[int]:
        for name, value in self.settings.items():
            setting = entry._replace(operation=trace.SETTING, name=name, scale=value)
            self._writer.add(setting, (), ())
        return self._add(entry, (), weights)

    def part_taken(self, entry: Entry, note: int, tensor: Any, site: Site) -> None:
        self._writer.add(entry, [note], ())

    def _add(
        self, entry: Entry, reads: Sequence[int], tensors: Sequence[Any], *, by_row: bool = False
    ) -> Sequence[int]:
        outlines: list[Outline] = []
        sums: list[Any] = []
        for tensor in tensors:
            values = sketches.real(tensor)
            outline, (order, is_dense, cut), rows = _plan(
                tensor.dtype, values.dtype, values.shape, values.stride(), by_row and not outlines
            )
            dense = values if is_dense else sketches.in_order(values, order)
            # The signed sums come first, since they read memory faster.
            sketch = cut.signed_sums(dense, entry.scale) if outline.has_sketch else None
            sums += cut.hash_sums(dense), sketch, rows and rows.signed_sums(values.contiguous())
            outlines.append(outline)
            if not tensor.is_cpu:
                self._streams.add(current_stream(tensor.device))
        first = self._writer.values
        self._writer.add(entry, reads, outlines)
        self._sums += sums
        full = len(self._sums) >= 3 * _MOST_VALUES
        if full or entry.step > self._step or time.monotonic() > self._due:
            self._step = max(self._step, entry.step)
            self._write()
        return range(first, self._writer.values)

    def _write(self, ending: str | None = None) -> None:
        if not self.is_following:
            return
        for stream in filter(None, self._streams):
            stream.synchronize()
        sums = [*_in_bytes(self._sums)]
        sums[::3] = map(trace.DIGEST.pack, map(zlib.crc32, sums[::3]))
        self._sums, self._streams = [], set()
        self._due = time.monotonic() + _MOST_SECONDS
        try:
            self._writer.write(b"".join(sums), ending)
            if ending is None and self._writer.size >= trace.MOST_BYTES:
                ending = FULL
                self._writer.write(b"", FULL)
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
        if self.locked_by and self._writer.values:
            self._write(COMPLETE)
        elif self.calls_before:
            self.error = trace.HAS_NO_KEY

    def report(self) -> Report:
        if self.error:
            return Report(trace_errors={self.path: self.error})
        return Report(recordings=(self._recording,) if self._recording else ())


def _may_show_one_input(call: Call, reads: Sequence[Read], result: Any) -> bool:
    """Whether it is a layer's result or a final one, in whose rows another run may look."""
    if call.operation.products in _LAYERS or call.operation.is_attention:
        return True
    if any(each.is_weight for each in reads) or _is_near_the_top(call.site):
        return True
    return bool(result.ndim == 2 and result.shape[0] <= _FEW_ROWS)


def _is_near_the_top(site: Site) -> bool:
    """A model's own calls, and its children's, may make its final result."""
    if site.module_call is None:
        return False
    caller = site.module_call.caller.module_call
    return caller is None or caller.caller.module_call is None


@functools.lru_cache(maxsize=1 << 12)
def _plan(dtype: Any, summed_as: Any, shape: Any, strides: Any, by_row: bool) -> _Plan:
    form, has_sketch = sketches.form_of(summed_as, shape, strides), dtype in INEXACT_TYPES
    rows, rows_shape = None, sketches.rows_shape(shape) if by_row and has_sketch else ()
    if rows_shape:
        rows = sketches.Cut(summed_as, math.prod(shape), rows_shape[-1], math.prod(rows_shape[:-1]))
    outline = Outline(format_name(dtype), tuple(shape), form.order, has_sketch, rows_shape)
    return _Plan(outline, form, rows)


def _in_bytes(all_sums: Sequence[Any]) -> Iterator[bytes]:
    """A GPU's sums come to the host with one copy for each device and type."""
    groups: dict[Any, list[Any]] = defaultdict(list)
    for sums in all_sums:
        if type(sums) is torch.Tensor:
            groups[sums.device, sums.dtype].append(sums.view(-1))
    copies = {key: io.BytesIO(sketches.on_host(torch.cat(e))) for key, e in groups.items()}
    for sums in all_sums:
        if type(sums) is torch.Tensor:
            yield copies[sums.device, sums.dtype].read(sums.nbytes)
        else:
            yield b"" if sums is None else sums.tobytes()

"""Load one multiply-add instruction's kernels on a device, and launch them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from dtprobe.backends import OpenDevice
from dtprobe.backends.arithmetic import program
from dtprobe.backends.arithmetic.instructions import MultiplyAddInstruction
from dtprobe.backends.runtime import Launch, unfinished
from dtprobe.catalog.gpus import WORK_GROUP
from dtprobe.checks.arithmetic.batches import Batch
from dtprobe.checks.loading import load_kernels
from dtprobe.checks.verify.options import buffer_bytes
from dtprobe.probe.environment import max_allocation
from dtprobe.reference.arithmetic.operands import Operands
from dtprobe.reference.rounding import Codes
from dtprobe.runner import NotApplicableError
from dtprobe.system import affinity

# A GPU that does not say how many units it has is given work for this many. An MI300X has 304.
_ASSUMED_UNITS = 512
_CPU_BUFFER_BYTES = 1 << 30
# `multiply` works in pieces of this size on any device, to limit its use of the host's memory.
_MULTIPLY_BYTES = 16 << 20


class LaunchResults(NamedTuple):
    """What one launch gave. An item is the work of one CPU, or of one team of GPU threads."""

    # [item, 2, result]: the AND and the OR of all repeats of each result, in memory order.
    and_or: Codes
    # [item, 2]: the unit that it was on at its start and at its end. None if that is not known.
    units: Codes | None
    operations: int
    seconds: float

    def units_that_did_it_all(self) -> set[int]:
        """An item that the scheduler moved from one unit to another counts for neither."""
        if self.units is None:
            return set()
        at_start, at_end = self.units.T
        return set(at_start[at_start == at_end].tolist())


class _LoopCounts(NamedTuple):
    """A kernel's first buffer, as `backends.arithmetic.loop` describes it."""

    sets: int
    steps: int
    repeats: int
    stride: int


class LoadedInstruction:
    def __init__(
        self, opened: OpenDevice, instruction: MultiplyAddInstruction, code: bytes | None = None
    ) -> None:
        """`code` is what another process has compiled for the instruction."""
        self.instruction = instruction
        self._cpus = [] if opened.target.gpu else affinity.usable_cpus()
        self._reads_unit = opened.target.unit_reader is not None
        # None where the driver does not say.
        self.units_total = len(self._cpus) or opened.units
        # Buffers are kept to the usual size where they can be, and always to the user's limit.
        self._usual_bytes = buffer_bytes() if opened.target.gpu else _CPU_BUFFER_BYTES
        self._most_bytes = max_allocation() if opened.target.gpu else None
        if instruction.enable:
            instruction.enable()
        self.code = code or program.build(opened.target, instruction)
        self._launch = load_kernels(opened, self.code)

    @property
    def tells_units_apart(self) -> bool:
        return affinity.CAN_PIN if self._cpus else self._reads_unit

    def sets_that_fit(self, batch: Batch, groups_per_unit: int) -> int:
        """How many of the batch's sets every unit can do in one launch. It may be 0."""
        bytes_per_set = 2 * batch.buffers[2].nbytes // batch.sets
        return self._usual_bytes // (bytes_per_set * self._items(groups_per_unit))

    def _items(self, groups_per_unit: int) -> int:
        if self._cpus:
            return len(self._cpus)
        items_per_group = max(WORK_GROUP // self.instruction.layout.team, 1)
        return (self.units_total or _ASSUMED_UNITS) * groups_per_unit * items_per_group

    def run(self, batch: Batch, *, repeats: int, groups_per_unit: int) -> LaunchResults:
        """Give the whole batch to each CPU, or to enough work-groups for each of a GPU's units."""
        items = self._items(groups_per_unit)
        if self._most_bytes:
            items = min(items, self._most_bytes // (2 * batch.buffers[2].nbytes))
        counts = _LoopCounts(batch.sets, batch.steps, repeats, stride=0)
        return self._run_items(batch, items, counts=counts, cpus=self._cpus)

    def run_once_on(self, batch: Batch, cpus: list[int]) -> LaunchResults:
        counts = _LoopCounts(batch.sets, batch.steps, repeats=1, stride=0)
        return self._run_items(batch, len(cpus), counts=counts, cpus=cpus)

    def multiply(self, a: Codes, b: Codes) -> Codes:
        """Return a[m, k] times b[n, k] transposed, summed in order of k by this instruction."""
        layout, terms = self.instruction.layout, self.instruction.operation.terms
        left, right = (
            np.pad(x, ((0, -len(x) % size), (0, -x.shape[1] % terms)))
            for x, size in ((a, layout.m), (b, layout.n))
        )
        k = left.shape[1]
        left, right = left.reshape(-1, layout.m, k), right.reshape(-1, layout.n, k)
        # One instruction computes several tiles of the result. The last is padded with repeats.
        count = len(left) * len(right)
        tiles = (np.arange(count + -count % layout.tiles) % count).reshape(-1, 1, 1, layout.tiles)
        bytes_per_set = 8 * max(layout.tiles * max(layout.m, layout.n) * k, 2 * len(layout.c))
        step, parts = max(min(self._usual_bytes, _MULTIPLY_BYTES) // bytes_per_set, 1), []
        for start in range(0, len(tiles), step):
            row, column = np.divmod(tiles[start : start + step], len(right))
            zeros = np.zeros((*row.shape, layout.m, layout.n), np.uint32)
            batch = Batch(
                self.instruction, program.SINGLES, Operands(left[row], right[column], zeros)
            )
            one_set_each = _LoopCounts(sets=1, steps=batch.steps, repeats=1, stride=1)
            stored = self._run_items(batch, batch.sets, counts=one_set_each, cpus=[]).and_or[:, 0]
            parts.append(stored[:, np.argsort(layout.c)])
        whole = np.concatenate(parts).reshape(-1, layout.m, layout.n)[:count]
        whole = whole.reshape(len(left), len(right), layout.m, layout.n).swapaxes(1, 2)
        result = whole.reshape(len(left) * layout.m, -1)[: len(a), : len(b)]
        return result.astype(np.promote_types(result.dtype, np.uint32))

    def _run_items(
        self, batch: Batch, items: int, *, counts: _LoopCounts, cpus: list[int]
    ) -> LaunchResults:
        largest = max(buffer.nbytes for buffer in batch.buffers)
        if not items or (self._most_bytes and largest > self._most_bytes):
            raise NotApplicableError("its buffers are larger than DTPROBE_MAX_ALLOC_SIZE allows")
        sums = batch.buffers[2]
        results_per_set = len(sums) // batch.sets
        # A kernel never stores an AND with more bits set than its OR, so a missing store shows.
        and_or = np.zeros((items, 2, counts.sets * results_per_set), sums.dtype)
        and_or[:, 0] = np.iinfo(sums.dtype).max
        counters = np.zeros((items, 3), np.uint32)
        seconds = self._launch(
            Launch(
                kernel=batch.kernel,
                items=items,
                inputs=[np.array(counts, np.uint32), *batch.buffers],
                outputs=[and_or, counters],
                team=self.instruction.layout.team,
                units=cpus,
            )
        )
        steps_done, wanted = counters[:, 0], counts.sets * counts.steps * counts.repeats
        if (steps_done != wanted).any():
            raise unfinished(int(steps_done.sum(dtype=np.int64)), wanted * items, "steps")
        units = None
        if self.tells_units_apart:
            units = np.repeat(cpus, 2).reshape(-1, 2) if self._cpus else counters[:, 1:]
        operations = items * counts.sets * results_per_set * counts.repeats * 2 * batch.terms
        return LaunchResults(and_or, units, operations=operations, seconds=seconds)

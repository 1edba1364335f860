"""Run matmuls, and hold every element of each result to its error bound."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dtprobe.catalog import matmul_precision
from dtprobe.catalog.matmul_precision import InputMode
from dtprobe.checks.matmul import bounds, failures, operands, probes
from dtprobe.checks.matmul.bounds import Expected, Matrix, OperandRows, PrecisionSpec, Shape
from dtprobe.checks.matmul.failures import WrongResultError
from dtprobe.core.formats import Float
from dtprobe.core.problems import RunError
from dtprobe.reference.rounding import Codes

# Calls the named method of a `MatmulRunner`, in this process or in the worker.
CallRunner = Callable[..., Any]
# A shape's first runs each have another kind of operand. Only later runs repeat earlier ones.
_FIRST_RUNS = 3


class Timing(NamedTuple):
    """The time of one matmul."""

    seconds: float
    # The same, less any time in which the CPU was idle or was running another program.
    work_seconds: float


class LoadedOperands(NamedTuple):
    """A pair of operands that is on the device."""

    # The number by which the runner knows them.
    slot: int
    shape: Shape
    rows: OperandRows
    # For each row and each column of the result, the distinct row of a or b that it comes from.
    row_order: NDArray[np.int64]
    column_order: NDArray[np.int64]


class CheckedMatmul:
    """Every matmul in one format goes through this class, so that none is left unchecked."""

    def __init__(self, call_runner: CallRunner, spec: PrecisionSpec) -> None:
        self._call, self.spec = call_runner, spec
        self.rng = np.random.default_rng(0)
        self.matmuls = self.operations = 0
        self.shapes: list[Shape] = []
        # The fewest input bits that survived at any shape, and the known mode that explains that.
        self.input_bits: int | None = None
        self.mode: InputMode | None = None
        self.error_over_bound = 0.0
        # The number of repeats that were within the bound, but differed from the first result.
        self.unlike_repeats = 0
        self._expected: dict[int, Expected] = {}
        self._mode_of_shape: InputMode | None = None
        self._runs_of_shape = 0

    def start_shape(self, wanted: Shape) -> Shape:
        """Move on to the nearest shape that the library accepts, and find its input precision."""
        shape = Shape(*self._call("nearest_shape", shape=wanted))
        self._mode_of_shape, self._runs_of_shape = None, 0
        if shape not in self.shapes:
            self.shapes.append(shape)
        self._unload()
        if isinstance(of := self.spec.input, Float):
            self._measure_input_bits(of, self.load(shape, probes.significands(of, shape.k)))
            self._unload()
        return shape

    def load(self, shape: Shape, rows: OperandRows) -> LoadedOperands:
        row_order = operands.random_order(len(rows.a), shape.m, self.rng)
        column_order = operands.random_order(len(rows.b), shape.n, self.rng)
        a = operands.to_codes(self.spec.left_input or self.spec.input, rows.a)
        b = operands.to_codes(self.spec.input, rows.b)
        slot = self._call("load", a, b, row_order, column_order, linear=shape.linear)
        return LoadedOperands(slot, shape, rows, row_order=row_order, column_order=column_order)

    def run(self, loaded: LoadedOperands, count: int = 1) -> Timing:
        """Compute the matmul `count` times, and check each result."""
        is_first_run = loaded.slot not in self._expected
        timing, new_results = self._compute(loaded, count)
        for index in range(new_results):
            self._check(loaded, index, self._extremes(loaded, index))
        self.unlike_repeats += new_results - 1 if is_first_run else new_results
        return timing

    def multiply(self, rows: OperandRows) -> Matrix:
        """Run one checked matmul of the current shape, and return each pair of rows' result."""
        self._unload()
        loaded = self.load(self.shapes[-1], rows)
        self.run(loaded)
        least: Matrix = self._extremes(loaded, 0)[0]
        return least

    def _unload(self) -> None:
        self._call("unload")
        self._expected = {}

    def _compute(self, loaded: LoadedOperands, count: int) -> tuple[Timing, int]:
        seconds, work_seconds, new_results = self._call("run", slot=loaded.slot, count=count)
        self.matmuls += count
        self._runs_of_shape += count
        self.operations += count * loaded.shape.operations
        return Timing(seconds, work_seconds), new_results

    def _measure_input_bits(self, of: Float, loaded: LoadedOperands) -> None:
        self._compute(loaded, 1)
        extremes = self._extremes(loaded, 0)
        bits = probes.input_bits(of, extremes)
        # A reduced-precision mode shortens every copy of an input in the same way. A fault in a
        # few elements does not.
        uniform = np.array_equal(*extremes)
        shortened = uniform and probes.is_shortened_to(of, extremes, bits)
        if self.input_bits is None or (shortened and bits < self.input_bits):
            self.input_bits = bits
        self._mode_of_shape = matmul_precision.input_mode(of, bits) if uniform else None
        if self._mode_of_shape and bits == self.input_bits:
            self.mode = self._mode_of_shape
        unexplained = bits < of.precision and not self._mode_of_shape
        if not (unexplained and shortened):
            self._check(loaded, 0, extremes)
        if unexplained:
            raise WrongResultError(
                f"only {bits} of {of.precision} significand bits survive in a {loaded.shape} "
                "matmul, which no known mode explains"
            )

    def _extremes(self, loaded: LoadedOperands, index: int) -> Matrix:
        """Return the least and the greatest result that each pair of distinct rows gave."""
        codes: Codes = self._call("extremes", slot=loaded.slot, index=index)
        to, bits = self.spec.result, codes.itemsize * 8
        if bits != to.bits:
            raise RunError(f"the matmul's result has {bits}-bit elements, and should be {to.name}")
        return operands.to_values(to, codes)

    def _check(self, loaded: LoadedOperands, index: int, extremes: Matrix) -> None:
        if loaded.slot not in self._expected:
            self._expected[loaded.slot] = bounds.expect(
                self.spec, loaded.rows, shape=loaded.shape, mode=self._mode_of_shape
            )
        expected = self._expected[loaded.slot]
        worst = float(bounds.error_over_bound(expected, extremes).max())
        self.error_over_bound = max(self.error_over_bound, worst)
        if worst > 1:
            each_element = np.ix_(loaded.row_order, loaded.column_order)
            raise failures.describe(
                self._call("result", index=index),
                Expected(expected.exact[each_element], expected.bound[each_element]),
                of=self.spec.result,
                shape=loaded.shape,
                whole_numbers=loaded.rows.whole,
                was_right_before=self._runs_of_shape > _FIRST_RUNS,
            )

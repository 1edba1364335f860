"""Run cases on the device, and judge them."""

from __future__ import annotations

import contextlib
import faulthandler
import math
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, List, Tuple

import numpy as np
import torch

from ..judge import behaviours
from ..judge.compare import judge
from ..judge.records import record_of
from ..judge.reference import Reference, outputs_of, tensors_in, to_array
from ..judge.tolerance import limits_of
from ..judge.verdicts import Judgement, NoReferenceError, Verdict
from . import inputs, large, programs, references
from .cases import Dtype, Row
from .errors import outcome_of_error
from .runs import GRADIENT_POSITION, Outcome, Run, gradient_input, input_seed
from .table import ROWS

# Seconds between renewals of the deadline, each of which starts a thread.
_RENEWAL = 0.25
_CPU = torch.device("cpu")
# The latest reference, if there is one, and what it was made for.
_Latest = List[Tuple[Any, Reference]]


def run_cases(
    library: Any, *, check: str, runs: Sequence[Any], seed: int, seconds: float
) -> Iterator[Outcome]:
    """Yield an outcome for each run. The process ends itself if one takes more than `seconds`."""
    outcomes = _outcomes(library, ROWS[check], map(Run._make, runs), seed)
    renewed = -math.inf
    try:
        for _ in runs:
            if time.monotonic() > renewed + _RENEWAL:
                # This watchdog is a thread in C, so it works while a kernel holds the interpreter.
                faulthandler.dump_traceback_later(seconds + _RENEWAL, file=2, exit=True)
                renewed = time.monotonic()
            yield next(outcomes)
    finally:
        faulthandler.cancel_dump_traceback_later()


def _outcomes(library: Any, row: Row, runs: Iterable[Run], seed: int) -> Iterator[Outcome]:
    # Runs of one case are consecutive, and share its reference where their inputs are the same.
    shared: _Latest = []
    wrong: set[Any] = set()
    for run in runs:
        case = run.case_in(row)
        if case.gpu_skip and library.device.type != "cpu":
            yield Outcome("skip", case.gpu_skip)
            continue
        # If the forward pass reads the wrong memory, the backward pass would write to it.
        if case.backward and wrong and (case.but(backward=False), run.format, run.backend) in wrong:
            yield Outcome("skip", "its forward pass is wrong")
            continue
        try:
            outcome = _Execution(library, row, run, seed=seed, shared=shared).outcome()
        except Exception as cause:
            outcome = outcome_of_error(cause, case, run.backend_in(row), device=library.device)
        if case.more_than and library.device.type != "cpu" and not outcome.needs_restart:
            # The next large case may go to another worker.
            library.backend.empty_cache()
        if outcome.status == "fail":
            wrong.add((case, run.format, run.backend))
        yield outcome


class _Execution:
    """One run."""

    def __init__(self, library: Any, row: Row, run: Run, *, seed: int, shared: _Latest) -> None:
        self.library, self.row, self.run, self.seed = library, row, run, seed
        self.case, self.backend, self.shared = run.case_in(row), run.backend_in(row), shared
        self.several_outputs, self.result_dimensions = False, 0
        self.gradient: Any = None
        self.function, self.record = references.function_of(row, self.case), record_of(row.name)

    def outcome(self) -> Outcome:
        judgement = self._backward() if self.case.backward else self._forward()
        if judgement.behaviour is behaviours.TF32_CONVOLUTION and self.backend:
            # Each back end that can be selected for a convolution has TF32 turned off.
            judgement = replace(judgement, verdict=Verdict.WRONG, behaviour=None)
        if judgement.behaviour:
            return Outcome("deviates", judgement.describe(), judgement.error, judgement.behaviour)
        if judgement.verdict is not Verdict.WRONG:
            return Outcome("pass", error=judgement.error)
        return Outcome(
            "fail",
            judgement.describe(),
            judgement.error,
            mismatch=judgement.mismatch,
            right_in_float64=self._is_right_in_float64(judgement),
            several_outputs=self.several_outputs,
            result_dimensions=self.result_dimensions,
            other_mismatches=judgement.other_mismatches,
        )

    def _arguments(self, device: Any, *, repeated: bool = False) -> Any:
        make = partial(inputs.arguments, seed=self.seed, device=device, repeated=repeated)
        return make(self.case, self.run.format)

    def _reference(self, make: Any, arguments: Any = None) -> Reference:
        """`arguments` are the case's on the CPU, if they are at hand and no call has had them."""
        key = self.case, self.run.format if self.case.full_precision else None
        if not self.shared or self.shared[0][0] != key:
            self.shared.clear()
            self.shared.append((key, make(arguments or self._arguments(_CPU))))
        return self.shared[0][1]

    def _selected_backend(self) -> Any:
        if not self.backend:
            return contextlib.nullcontext()
        name, *arguments = self.backend.context
        return getattr(programs, name)(*arguments)

    def _call(self, arguments: Any) -> Any:
        function = self.function
        if self.case.compiled:
            if not hasattr(torch, "compile"):
                raise NotImplementedError("it has no torch.compile")
            if self.case.uses_torch_compile:
                torch._dynamo.reset()
                function = programs.compiled(function)
        result = function(*arguments[0], **arguments[1])
        self.several_outputs = isinstance(result, tuple)
        self.result_dimensions = outputs_of(result)[0].dim()
        return result

    def _forward(self) -> Judgement:
        case, device = self.case, self.library.device
        arguments = self._arguments(_CPU) if device.type == "cpu" and not case.more_than else None
        reference = self._reference(partial(references.forward, self.row, case), arguments)
        if case.more_than:
            size = torch.finfo(inputs.torch_dtype(self.run.format)).bits // 8
            large.require_memory(
                self.library, case, result=reference.outputs[0].size, element_size=size
            )
        arguments = arguments or self._arguments(device, repeated=True)
        types = {each.dtype for each in tensors_in(arguments)}
        with self._selected_backend():
            result = self._call(arguments)
        del arguments
        if coarser := self._coarser_type(outputs_of(result)[0]):
            return Judgement(Verdict.WRONG, malformed=coarser)
        judged = partial(judge, reference, input_types=types, compiled=case.compiled)
        if case.more_than:
            return large.judge_repeats(outputs_of(result)[0], case.repeats, judged)
        judgement = judged(result)
        return self._excuse_cast(judgement, reference, result) if self.record.casts else judgement

    def _coarser_type(self, result: Any) -> str | None:
        """Refuse a result in a coarser type than was asked for, which would widen its tolerance."""
        if not result.is_floating_point():
            return None
        given = (*self.case.args, *dict(self.case.kwargs).values())
        named = next((each.name for each in given if isinstance(each, Dtype)), None)
        asked = inputs.torch_dtype(named or self.run.format)
        if asked.is_floating_point and limits_of(result.dtype).epsilon > limits_of(asked).epsilon:
            return f"the result's type is {result.dtype} and should be {asked}"
        return None

    def _excuse_cast(self, judgement: Judgement, reference: Reference, result: Any) -> Judgement:
        actual, (given,) = to_array(result), reference.inputs
        if self.function is programs.round_trip and np.array_equal(actual, given):
            return replace(judgement, verdict=Verdict.DEVIATES, behaviour=behaviours.DROPPED_CAST)
        if judgement.verdict is Verdict.OVERFLOW and result.element_size() == 1:
            saturated = np.abs(given) > 2 * limits_of(result.dtype).largest
            if np.isfinite(actual[saturated]).any():
                return replace(judgement, verdict=Verdict.DEVIATES, behaviour=behaviours.SATURATION)
        return judgement

    def _backward(self) -> Judgement:
        arguments = self._arguments(self.library.device)
        leaves = references.leaves_of(self.case, arguments)
        with self._selected_backend():
            result = outputs_of(self._call(arguments))[0]
            described = gradient_input(self.case, tuple(result.shape))
            values = inputs.values_of(
                described, input_seed(self.seed, GRADIENT_POSITION), shared=True
            )
            self.gradient = inputs.laid_out(values.to(result, copy=True), described)
            gradients = references.gradients_of(result, leaves, self.gradient)
        reference = self._reference(
            lambda each: references.backward(self.row, self.case, each, self.gradient)
        )
        types = {each.dtype for each in leaves}
        return judge(reference, gradients, input_types=types, compiled=self.case.compiled)

    def _is_right_in_float64(self, judgement: Judgement) -> bool | None:
        mismatch = judgement.mismatch
        case = self.case
        if not mismatch or case.more_than or self.run.format == "int8" or self.record.casts:
            return None
        arguments = self._arguments(_CPU)
        if case.backward:
            own = references.backward(
                self.row, case.but(differences=False), arguments, self.gradient
            )
        else:
            own = Reference(self.function, *arguments, record=self.record)
        try:
            exact = own.outputs[mismatch.output]
        except NoReferenceError:
            return None
        value, expected = float(exact[mismatch.index]), mismatch.expected
        both_nan = math.isnan(value) and math.isnan(expected)
        return both_nan or value == expected or abs(value - expected) <= mismatch.allowed

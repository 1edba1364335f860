"""Judge a launch's results: against each other, the error bound, and the bit-exact model."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dtprobe.catalog.rounding_models import FMA, FMA_FLUSHING
from dtprobe.checks.arithmetic.batches import Batch
from dtprobe.checks.arithmetic.kernels import LaunchResults
from dtprobe.core.formats import Float, bits_text, value_text
from dtprobe.core.verdicts import Status
from dtprobe.documents.verify import Example
from dtprobe.reference import rounding
from dtprobe.reference.rounding import Codes

_EXAMPLES = 4


class ArithmeticFinding(NamedTuple):
    status: Status
    behaviour: str
    reason: str
    # The indices, in the whole batch, of the results that were wrong on any unit.
    wrong_results: frozenset[int] = frozenset()
    faulty_units: frozenset[int] = frozenset()
    examples: tuple[Example, ...] = ()


def most_serious(findings: Sequence[ArithmeticFinding]) -> ArithmeticFinding | None:
    """Return the first failure, or else the first deviation."""
    return min(findings, key=lambda finding: finding.status is not Status.FAIL, default=None)


class _Rows(NamedTuple):
    """A launch's results. Each item has two rows, its AND and its OR, unless all rows are equal."""

    batch: Batch
    codes: Codes
    units: Codes | None

    def failure(self, right: Codes, behaviour: str, reason: str) -> ArithmeticFinding:
        wrong = self.codes != right
        results = np.flatnonzero(wrong.any(axis=0)).tolist()
        items = wrong.any(axis=1).reshape(-1, 2).any(axis=1) if len(wrong) > 1 else slice(None)
        return ArithmeticFinding(
            status=Status.FAIL,
            behaviour=behaviour,
            reason=reason,
            wrong_results=frozenset(self.batch.first_result + result for result in results),
            faulty_units=self.units_of(items),
            examples=tuple(self._example(result, right[result]) for result in results[:_EXAMPLES]),
        )

    def units_of(self, items: Codes | slice) -> frozenset[int]:
        return frozenset(() if self.units is None else self.units[items].ravel().tolist())

    def _example(self, result: int, expected: int) -> Example:
        instruction, row = self.batch.instruction, int((self.codes[:, result] != expected).argmax())
        operation, (a, b, c) = instruction.operation, self.batch.operands_of(result)
        chained = self.batch.terms // operation.terms
        return Example(
            form=instruction.name + (f", {chained} in a chain" if chained > 1 else ""),
            unit=None if self.units is None else int(self.units[row // 2, 0]),
            lane=result % len(instruction.layout.c),
            a=tuple(bits_text(operation.a, code) for code in a.tolist()),
            b=tuple(bits_text(operation.b, code) for code in b.tolist()),
            a_values=tuple(value_text(operation.a, code) for code in a.tolist()),
            b_values=tuple(value_text(operation.b, code) for code in b.tolist()),
            **Example.codes(operation.sum, operation.sum, (c, expected, self.codes[row, result])),
        )


def judge(batch: Batch, results: LaunchResults) -> ArithmeticFinding | None:
    """Return None if every result is right."""
    rows, model = _rows(batch, results), batch.instruction.model
    expected = None if batch.expected is None else _one_nan(batch, batch.expected)
    if expected is not None and (rows.codes == expected).all():
        return None
    # Such a device may flush subnormals, but need not. Intel's CPU driver keeps those of f16.
    if model is FMA_FLUSHING and (rows.codes == _one_nan(batch, batch.results_of(FMA))).all():
        return None
    best, is_clear = _most_credible(batch, rows.codes, expected)
    unanimous = (rows.codes == best).all()
    if expected is not None and model and model.defined:
        if unanimous:
            reason = f"every unit differs in the same way from what is defined ({model.source})"
            return rows.failure(expected, "differs-from-definition", reason)
        best, is_clear = expected, True
    if not unanimous:
        reason = "the same operands gave different results"
        failure = rows.failure(best, "units-disagree", reason)
        if is_clear:
            return failure
        reason += ", and there is no exact model to say which is right"
        return failure._replace(reason=reason, faulty_units=rows.units_of(slice(None)))
    outside = ~batch.within_bound(best)
    if outside.any():
        # Without a model, the examples show what IEEE 754's fused multiply-adds would give.
        right = np.where(outside, batch.results_of(FMA) if expected is None else expected, best)
        return rows.failure(right, "outside-bound", "results lie outside the format's error bound")
    if expected is None or model is None:
        return None
    reason = f"all units agree, within the error bound, but not with the model ({model.source})"
    failure = rows.failure(expected, "differs-from-model", reason)
    return failure._replace(status=Status.DEVIATES, faulty_units=frozenset())


def _rows(batch: Batch, results: LaunchResults) -> _Rows:
    stored = results.and_or.reshape(-1, results.and_or.shape[-1])
    if (stored == stored[0]).all():
        stored = stored[:1]
    codes = np.empty(stored.shape, rounding.code_type(batch.instruction.operation.sum))
    codes[:, batch.memory_order] = stored
    return _Rows(batch, _one_nan(batch, codes), results.units)


def _one_nan(batch: Batch, codes: Codes) -> Codes:
    """Replace every NaN by the same one, so that any NaN matches any other."""
    of = batch.instruction.operation.sum
    if not isinstance(of, Float) or of.nan_code is None:
        return codes
    return np.where(rounding.is_nan(of, codes), codes.dtype.type(of.nan_code), codes)


def _most_credible(batch: Batch, rows: Codes, expected: Codes | None) -> tuple[Codes, bool]:
    """Return the row to compare the others with, and whether it is clearly the best choice.

    A row that equals the model wins. Otherwise one within the bound beats one outside it, and
    then the more common row wins.
    """
    counts = Counter(row.tobytes() for row in rows)
    if expected is not None and expected.tobytes() in counts:
        return expected, True
    common = [np.frombuffer(row, rows.dtype) for row, _ in counts.most_common(2)]
    if len(common) == 1:
        return common[0], True
    first, second = ((bool(batch.within_bound(row).all()), counts[row.tobytes()]) for row in common)
    return common[1] if second > first else common[0], first != second

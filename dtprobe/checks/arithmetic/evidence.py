"""Judge what the units gave: against each other, the error bound, and the bit-exact model."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

import numpy as np

from dtprobe.catalog.units import FMA_FLUSHING
from dtprobe.checks.arithmetic.batches import Batch
from dtprobe.core.formats import Float, bits_text, value_text
from dtprobe.core.verdicts import Status
from dtprobe.documents.report import Example
from dtprobe.reference import rounding
from dtprobe.reference.rounding import Codes

_EXAMPLES = 4


class Outputs(NamedTuple):
    """What one launch gave."""

    # [piece, AND or OR, result], the results in the order of memory.
    folds: Codes
    # [piece, 2]: its unit at the start and at the end. None where that cannot be told.
    units: Codes | None
    operations: int
    seconds: float


class Finding(NamedTuple):
    status: Status
    behaviour: str
    reason: str
    # The results that are wrong, each counted once however many units got it wrong.
    differences: int = 0
    faulty_units: frozenset[int] = frozenset()
    examples: tuple[Example, ...] = ()


class _Rows(NamedTuple):
    """A launch's results: two rows for each piece, or one for all where they are alike."""

    batch: Batch
    codes: Codes
    units: Codes | None

    def failure(self, right: Codes, behaviour: str, reason: str) -> Finding:
        wrong = self.codes != right
        results = np.flatnonzero(wrong.any(axis=0)).tolist()
        pieces = wrong.any(axis=1).reshape(-1, 2).any(axis=1) if len(wrong) > 1 else slice(None)
        return Finding(
            status=Status.FAIL,
            behaviour=behaviour,
            reason=reason,
            differences=len(results),
            faulty_units=self.units_of(pieces),
            examples=tuple(self._example(result, right[result]) for result in results[:_EXAMPLES]),
        )

    def units_of(self, pieces: Codes | slice) -> frozenset[int]:
        return frozenset(() if self.units is None else self.units[pieces].ravel().tolist())

    def _example(self, result: int, expected: int) -> Example:
        what, row = self.batch.instruction, int((self.codes[:, result] != expected).argmax())
        operation, (a, b, c) = what.operation, self.batch.operands_of(result)
        chained = self.batch.terms // operation.terms
        return Example(
            form=what.name + (f", {chained} in a chain" if chained > 1 else ""),
            unit=None if self.units is None else int(self.units[row // 2, 0]),
            lane=result % len(what.layout.c),
            a=tuple(bits_text(operation.a, code) for code in a.tolist()),
            b=tuple(bits_text(operation.b, code) for code in b.tolist()),
            a_values=tuple(value_text(operation.a, code) for code in a.tolist()),
            b_values=tuple(value_text(operation.b, code) for code in b.tolist()),
            **Example.codes(operation.sum, operation.sum, (c, expected, self.codes[row, result])),
        )


def judge(batch: Batch, outputs: Outputs) -> Finding | None:
    """None if all is well."""
    rows, model = _rows(batch, outputs), batch.instruction.unit
    expected = None if batch.expected is None else _nans_alike(batch, batch.expected)
    if expected is not None and (rows.codes == expected).all():
        return None
    # Such a device may flush, and need not: Intel's CPU driver keeps f16 subnormals.
    if model is FMA_FLUSHING and (rows.codes == _nans_alike(batch, batch.fused())).all():
        return None
    agreed, settled = _agreed(batch, rows.codes, expected)
    unanimous = (rows.codes == agreed).all()
    if expected is not None and model and model.defined:
        if unanimous:
            reason = f"every unit differs in the same way from what is defined ({model.source})"
            return rows.failure(expected, "differs-from-definition", reason)
        agreed, settled = expected, True
    if not unanimous:
        reason = "the same operands gave different results"
        found = rows.failure(agreed, "units-disagree", reason)
        if settled:
            return found
        reason += ", and with no model it cannot be told which is right"
        return found._replace(reason=reason, faulty_units=rows.units_of(slice(None)))
    outside = ~batch.within_bound(agreed)
    if outside.any():
        right = np.where(outside, batch.fused() if expected is None else expected, agreed)
        return rows.failure(right, "outside-bound", "results lie outside the format's error bound")
    if expected is None or model is None:
        return None
    reason = f"all units agree, within the error bound, but not with the model ({model.source})"
    found = rows.failure(expected, "differs-from-model", reason)
    return found._replace(status=Status.DEVIATES, faulty_units=frozenset())


def _rows(batch: Batch, outputs: Outputs) -> _Rows:
    folds = outputs.folds.reshape(-1, outputs.folds.shape[-1])
    if (folds == folds[0]).all():
        folds = folds[:1]
    codes = np.empty(folds.shape, rounding.code_type(batch.instruction.operation.sum))
    codes[:, batch.memory_order] = folds
    return _Rows(batch, _nans_alike(batch, codes), outputs.units)


def _nans_alike(batch: Batch, codes: Codes) -> Codes:
    of = batch.instruction.operation.sum
    if not isinstance(of, Float) or of.nan_code is None:
        return codes
    return np.where(rounding.is_nan(of, codes), codes.dtype.type(of.nan_code), codes)


def _agreed(batch: Batch, rows: Codes, expected: Codes | None) -> tuple[Codes, bool]:
    """The row to hold the others to, and whether anything speaks for it over the next best."""
    counts = Counter(row.tobytes() for row in rows)
    if expected is not None and expected.tobytes() in counts:
        return expected, True
    best = [np.frombuffer(row, rows.dtype) for row, _ in counts.most_common(2)]
    if len(best) == 1:
        return best[0], True
    merits = [(bool(batch.within_bound(row).all()), counts[row.tobytes()]) for row in best]
    return best[merits[1] > merits[0]], merits[0] != merits[1]

"""Judge what the units gave: against each other, the error bound, and the bit-exact model."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from dtprobe.catalog.units import FMA_FLUSHING
from dtprobe.checks.arithmetic.batches import Batch
from dtprobe.core.formats import Float, bits_text, value_text
from dtprobe.core.verdicts import Status
from dtprobe.documents.report import Example
from dtprobe.reference import rounding
from dtprobe.reference.rounding import Codes, Mask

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
    differences: int
    faulty_units: frozenset[int]
    examples: tuple[Example, ...]


def judge(batch: Batch, outputs: Outputs) -> Finding | None:
    """None if all is well."""
    folds = outputs.folds.reshape(-1, outputs.folds.shape[-1])
    if (folds == folds[0]).all():
        # The usual case, in which one row stands for all.
        folds = folds[:1]
    rows = np.empty(folds.shape, rounding.code_type(batch.instruction.operation.sum))
    rows[:, batch.memory_order] = folds
    rows = _nans_alike(batch, rows)
    model = None if batch.expected is None else _nans_alike(batch, batch.expected)
    if model is not None and (rows == model).all():
        return None
    unit = batch.instruction.unit
    # Such a device may flush, and need not: Intel's CPU driver keeps f16 subnormals.
    if unit is FMA_FLUSHING and (rows == _nans_alike(batch, batch.fused())).all():
        return None
    agreed, settled = _agreed(batch, rows, model)
    if model is not None and unit and unit.defined:
        if (rows == agreed).all():
            reason = f"every unit differs in the same way from what is defined ({unit.source})"
            return _finding(batch, outputs, rows, model, "differs-from-definition", reason)
        agreed, settled = model, True
    if (rows != agreed).any():
        reason = "the same operands gave different results"
        found = _finding(batch, outputs, rows, agreed, "units-disagree", reason)
        if settled:
            return found
        reason += ", and with no model it cannot be told which is right"
        return found._replace(reason=reason, faulty_units=_units(outputs, np.ones(1, bool)))
    outside = ~batch.within_bound(agreed)
    if outside.any():
        reason = "results lie outside the format's error bound"
        right = np.where(outside, batch.fused() if model is None else model, agreed)
        return _finding(batch, outputs, rows, right, "outside-bound", reason)
    if model is None or unit is None:
        return None
    reason = f"all units agree, within the error bound, but not with the model ({unit.source})"
    found = _finding(batch, outputs, rows, model, "differs-from-model", reason)
    return found._replace(status=Status.DEVIATES, faulty_units=frozenset())


def _nans_alike(batch: Batch, codes: Codes) -> Codes:
    of = batch.instruction.operation.sum
    if not isinstance(of, Float) or of.nan_code is None:
        return codes
    return np.where(rounding.is_nan(of, codes), codes.dtype.type(of.nan_code), codes)


def _agreed(batch: Batch, rows: Codes, model: Codes | None) -> tuple[Codes, bool]:
    """The row to hold the others to, and whether anything speaks for it over the next best."""
    counts: dict[bytes, int] = {}
    for row in rows:
        counts[row.tobytes()] = counts.get(row.tobytes(), 0) + 1
    if model is not None and model.tobytes() in counts:
        return model, True
    common = sorted(counts, key=counts.__getitem__, reverse=True)[:2]
    best = [np.frombuffer(row, rows.dtype) for row in common]
    if len(best) == 1:
        return best[0], True
    merits = [(bool(batch.within_bound(row).all()), counts[row.tobytes()]) for row in best]
    return best[merits[1] > merits[0]], merits[0] != merits[1]


def _units(outputs: Outputs, odd_rows: Mask) -> frozenset[int]:
    if outputs.units is None:
        return frozenset()
    pieces = odd_rows.reshape(-1, 2).any(axis=1) if len(odd_rows) > 1 else slice(None)
    return frozenset(outputs.units[pieces].ravel().tolist())


def _finding(
    batch: Batch, outputs: Outputs, rows: Codes, right: Codes, behaviour: str, reason: str
) -> Finding:
    wrong = rows != right
    results = np.flatnonzero(wrong.any(axis=0))
    examples = []
    for result in results[:_EXAMPLES]:
        row = int(wrong[:, result].argmax())
        unit = None if outputs.units is None else int(outputs.units[row // 2, 0])
        examples.append(_example(batch, int(result), unit, (right[result], rows[row, result])))
    units = _units(outputs, wrong.any(axis=1))
    return Finding(Status.FAIL, behaviour, reason, len(results), units, tuple(examples))


def _example(batch: Batch, result: int, unit: int | None, codes: tuple[int, int]) -> Example:
    what = batch.instruction
    operation, (a, b, c), (expected, actual) = what.operation, batch.operands_of(result), codes
    chained = batch.terms // operation.terms
    return Example(
        form=what.name + (f", {chained} in a chain" if chained > 1 else ""),
        unit=unit,
        lane=result % len(what.layout.c),
        a=tuple(bits_text(operation.a, code) for code in a.tolist()),
        b=tuple(bits_text(operation.b, code) for code in b.tolist()),
        a_values=tuple(value_text(operation.a, code) for code in a.tolist()),
        b_values=tuple(value_text(operation.b, code) for code in b.tolist()),
        **Example.codes(operation.sum, operation.sum, (c, expected, actual)),
    )

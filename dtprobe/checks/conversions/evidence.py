"""Collect what a subject gave, and reach a verdict from it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from dtprobe.checks.conversions import diagnosis
from dtprobe.checks.conversions.diagnosis import Runs
from dtprobe.checks.conversions.subjects import Subject
from dtprobe.core.verdicts import Status
from dtprobe.documents.report import Example
from dtprobe.reference import rounding
from dtprobe.reference.rounding import Codes, Mask
from dtprobe.reference.vectors import VECTORS

_EXAMPLES = 4
# Bounds the memory. Every behaviour that has a name takes fewer runs than this.
_MOST_RUNS = 4 << 20


class Verdict(NamedTuple):
    status: Status
    behaviour: str | None = None
    examples: tuple[Example, ...] = ()
    reason: str | None = None


class Evidence:
    def __init__(self, subject: Subject) -> None:
        self._conversion = subject.conversion
        self._known = subject.known
        self._wrong: list[tuple[str, Runs]] = []
        self._runs = 0
        self._doubt: str | None = None
        # An instruction must show its documented behaviour on every input, and not only on
        # some. A library may pick another path for some inputs.
        self._documented = []
        if subject.known and subject.route == "hardware":
            self._documented = diagnosis.models(row.behaviour for row in subject.known)[:1]
        self._as_documented = True

    def add(self, form: str, runs: Runs, expected: Codes) -> Mask:
        """Returns which runs are wrong."""
        wrong = ~rounding.matches(self._conversion, runs.first, expected, runs.actual)
        if wrong.any():
            if self._runs < _MOST_RUNS:
                self._wrong.append((form, runs.take(wrong)))
                self._runs += len(self._wrong[-1][1].first)
            else:
                self.doubt("there are too many differences to name a behaviour")
        for model in self._documented:
            self._as_documented &= bool(diagnosis.fits(self._conversion, model, runs).all())
        return wrong

    def doubt(self, reason: str) -> None:
        """Note differences that exist, but whose inputs and outputs are not all at hand."""
        self._doubt = self._doubt or reason

    def verdict(self) -> Verdict:
        if self._doubt:
            return Verdict(Status.FAIL, None, self._examples(), self._doubt)
        if not self._wrong:
            return Verdict(Status.PASS)
        wrong = Runs(*map(np.concatenate, zip(*(runs for _, runs in self._wrong), strict=True)))
        cited = diagnosis.explain(self._conversion, wrong, [row.behaviour for row in self._known])
        if cited and self._as_documented:
            sources = "; ".join(row.source for row in self._known if row.behaviour in cited)
            return Verdict(Status.DEVIATES, "+".join(cited), self._examples(), sources)
        if cited:
            reason = "the documented behaviour shows on some inputs and not on others"
            return Verdict(Status.FAIL, "+".join(cited), self._examples(), reason)
        named = diagnosis.explain(self._conversion, wrong, list(diagnosis.VARIANTS))
        behaviour = "+".join(named) if named else None
        return Verdict(Status.FAIL, behaviour, self._examples(unknown_first=True))

    def _examples(self, *, unknown_first: bool = False) -> tuple[Example, ...]:
        """A few distinct inputs, the known-answer vectors first, as they are easy to read."""
        pool = self._wrong
        if unknown_first and self._known:
            model = diagnosis.models(row.behaviour for row in self._known)[0]
            odd = [(f, r.take(~diagnosis.fits(self._conversion, model, r))) for f, r in pool]
            pool = [(form, runs) for form, runs in odd if len(runs.first)] or pool
        vectors = VECTORS.get(self._conversion.name, ())
        found: dict[int, Example] = {}
        for only_vectors in (True, False):
            for form, runs in pool[:8]:
                if only_vectors:
                    runs = runs.take(_among(runs.first, vectors))
                runs = runs.take(slice(_EXAMPLES))
                expected = rounding.convert(self._conversion, runs.first)
                for given, right, got in zip(runs.first, expected, runs.actual, strict=True):
                    found.setdefault(int(given), self._example(form, given, right, got))
        return tuple(found.values())[:_EXAMPLES]

    def _example(self, form: str, given: int, right: int, got: int) -> Example:
        source, target = self._conversion.source, self._conversion.target
        return Example(form=form, **Example.codes(source, target, (given, right, got)))


def _among(codes: Codes, wanted: Iterable[int]) -> Mask:
    # np.isin imports numpy.ma, which takes longer than a small check.
    found = np.zeros(len(codes), bool)
    for code in wanted:
        found |= codes == code
    return found

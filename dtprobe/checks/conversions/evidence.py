"""Collect what a subject gave, and reach a verdict from it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from dtprobe.checks.conversions import diagnosis
from dtprobe.checks.conversions.diagnosis import Quirks, Runs
from dtprobe.checks.conversions.subjects import Subject
from dtprobe.core.formats import bits_text
from dtprobe.core.text import listing
from dtprobe.core.verdicts import Status
from dtprobe.documents.report import Example
from dtprobe.reference import rounding
from dtprobe.reference.rounding import Codes, Mask
from dtprobe.reference.vectors import VECTORS

_EXAMPLES = 4
# Bounds the memory. Every behaviour that has a name takes fewer runs than this.
_MOST_RUNS = 4 << 20

# The wrong outputs of each form.
_Pool = list[tuple[str, Runs]]


class Verdict(NamedTuple):
    status: Status
    behaviour: str | None = None
    examples: tuple[Example, ...] = ()
    reason: str | None = None
    # Whether overflow was seen to give the largest value, where the rule is another.
    saturates: bool = False


class Evidence:
    def __init__(self, subject: Subject) -> None:
        self.conversion = subject.conversion
        self._known = subject.known
        self._excused = diagnosis.excused(row.behaviour for row in subject.known)
        self._wrong: _Pool = []
        self._unrepeated: _Pool = []
        self._runs = 0
        self._doubt: str | None = None
        # An instruction must show its documented behaviour on every input, and not only on
        # some. A library may pick another path for some inputs.
        self._documented: Quirks = ()
        if subject.route == "hardware":
            self._documented = tuple(diagnosis.VARIANTS[row.behaviour][0] for row in subject.known)
        self._as_documented = True

    def add(self, form: str, runs: Runs, expected: Codes) -> Mask:
        """Returns which runs are wrong."""
        wrong = ~rounding.matches(self.conversion, runs.first, expected, runs.actual)
        if wrong.any():
            if self._runs < _MOST_RUNS:
                self._wrong.append((form, runs.take(wrong)))
                self._runs += len(self._wrong[-1][1].first)
            else:
                self.doubt("there are too many differences to name a behaviour")
        if model := self._documented:
            near = runs.take(diagnosis.may_change(self.conversion, model, expected))
            self._as_documented &= bool(diagnosis.fits(self.conversion, model, near).all())
        return wrong

    def add_unrepeated(self, form: str, runs: Runs) -> None:
        """One input of each run gave this output once, and there is no telling which."""
        self._unrepeated.append((form, runs))

    def doubt(self, reason: str) -> None:
        """Note differences that exist, but whose inputs and outputs are not all at hand."""
        self._doubt = self._doubt or reason

    def verdict(self) -> Verdict:
        if self._doubt:
            return self._failure([], self._doubt)
        if self._unrepeated:
            return self._on_unrepeated()
        if not self._wrong:
            return Verdict(Status.PASS)
        wrong = _joined(self._wrong)
        if cited := diagnosis.explain(self.conversion, wrong, self._excused):
            names, status = diagnosis.names(cited), Status.DEVIATES
            reason = "; ".join(row.citation for row in self._known if row.behaviour in names)
            if not self._as_documented:
                status = Status.FAIL
                reason = "the documented behaviour shows on some inputs and not on others"
            return Verdict(
                status=status,
                behaviour="+".join(names),
                examples=self._examples(self._wrong),
                reason=reason,
                saturates="saturates" in names,
            )
        model = diagnosis.explain(self.conversion, wrong) or ()
        # The behaviour is what has no excuse; the rest would only hide it.
        names = diagnosis.names(quirk for quirk in model if quirk not in self._excused)
        besides = diagnosis.names(
            quirk for quirk in model or self._seen() if quirk in self._excused
        )
        note = f"some of them are the known {listing(besides)}" if besides else None
        return self._failure(names, note)._replace(saturates="saturates" in (*names, *besides))

    def _failure(self, names: list[str], reason: str | None) -> Verdict:
        behaviour = "+".join(names) or None
        return Verdict(Status.FAIL, behaviour, examples=self._unexplained(), reason=reason)

    def _on_unrepeated(self) -> Verdict:
        """A library's fault may go with the place in an array, and so have a name all the same."""
        first, last, actual = _joined(self._unrepeated)
        low, high = (bits_text(self.conversion.source, int(ends[0])) for ends in (first, last))
        reason = f"an input from {low} to {high} gave a wrong output once, and not when repeated"
        names = []
        if self._wrong and (model := diagnosis.explain(self.conversion, _joined(self._wrong))):
            ends = (Runs(end, end, actual) for end in (first, last))
            if np.logical_or(*(diagnosis.fits(self.conversion, model, end) for end in ends)).all():
                names = diagnosis.names(quirk for quirk in model if quirk not in self._excused)
        return self._failure(names, reason)

    def _seen(self) -> Iterator[diagnosis.Quirk]:
        """The excused quirks that explain any of the differences."""
        for quirk in self._excused:
            if any(diagnosis.fits(self.conversion, (quirk,), r).any() for _, r in self._wrong):
                yield quirk

    def _unexplained(self) -> tuple[Example, ...]:
        """Examples of what no known behaviour explains."""
        pool = []
        for form, runs in self._unrepeated[:_EXAMPLES]:
            high = bits_text(self.conversion.source, int(runs.last[0]))
            pool.append((f"{form}, once, for some input up to {high}", runs.take(slice(1))))
        for form, runs in self._wrong:
            for model in diagnosis.models(self._excused):
                runs = runs.take(~diagnosis.fits(self.conversion, model, runs))
            if len(runs.first):
                pool.append((form, runs))
        return self._examples(pool or self._wrong)

    def _examples(self, pool: _Pool) -> tuple[Example, ...]:
        """A few distinct inputs, the known-answer vectors first, as they are easy to read."""
        source, target = self.conversion.source, self.conversion.target
        vectors = VECTORS.get(self.conversion.name, ())
        easy = [(form, runs.take(_among(runs.first, vectors))) for form, runs in pool[:8]]
        found: dict[int, Example] = {}
        for form, whole in (*easy, *pool[:8]):
            runs = whole.take(slice(_EXAMPLES))
            if len(runs.first) and len(found) < _EXAMPLES:
                expected = rounding.convert(self.conversion, runs.first)
                for codes in zip(runs.first, expected, runs.actual, strict=True):
                    example = Example(form=form, **Example.codes(source, target, codes))
                    found.setdefault(int(codes[0]), example)
        return tuple(found.values())[:_EXAMPLES]


def _joined(pool: _Pool) -> Runs:
    return Runs(*map(np.concatenate, zip(*(runs for _, runs in pool), strict=True)))


def _among(codes: Codes, wanted: Iterable[int]) -> Mask:
    # np.isin imports numpy.ma, which takes longer than a small check.
    found = np.zeros(len(codes), bool)
    for code in wanted:
        found |= codes == code
    return found

"""Collect a conversion's wrong outputs, and reach a verdict from them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dtprobe.checks.conversions import diagnosis
from dtprobe.checks.conversions.converter import Converter
from dtprobe.checks.conversions.diagnosis import Quirks, Runs
from dtprobe.core.formats import bits_text
from dtprobe.core.text import listing
from dtprobe.core.verdicts import Status
from dtprobe.documents.verify import Example
from dtprobe.reference import rounding
from dtprobe.reference.rounding import Codes, Mask
from dtprobe.reference.vectors import VECTORS

_EXAMPLES = 4
# This limits the memory that is used. Every behaviour that has a name gives fewer runs.
_MOST_RUNS = 4 << 20

_RunsByForm = list[tuple[str, Runs]]


class ConversionVerdict(NamedTuple):
    status: Status
    behaviour: str | None = None
    examples: tuple[Example, ...] = ()
    reason: str | None = None
    # Whether overflow gave the largest finite value, although the rule says otherwise.
    saturates: bool = False


class Differences:
    def __init__(self, converter: Converter) -> None:
        self.conversion = converter.conversion
        self._known = converter.known
        self._excused = diagnosis.excused(row.behaviour for row in converter.known)
        self._wrong: _RunsByForm = []
        self._unrepeated: _RunsByForm = []
        self._runs = 0
        self._incomplete: str | None = None
        # An instruction must show its documented behaviour on every input. A library need not,
        # since it may use other code for some inputs.
        self._documented: Quirks = ()
        if converter.route == "hardware":
            self._documented = tuple(
                diagnosis.VARIANTS[row.behaviour][0] for row in converter.known
            )
        self._as_documented = True

    def add(self, form: str, runs: Runs, expected: Codes) -> Mask:
        """Record the runs that are wrong, and return which they are."""
        wrong = ~rounding.matches(self.conversion, runs.first, expected, runs.actual)
        if wrong.any():
            if self._runs < _MOST_RUNS:
                self._wrong.append((form, runs.take(wrong)))
                self._runs += len(self._wrong[-1][1].first)
            else:
                self.mark_incomplete("there are too many differences to name a behaviour")
        if quirks := self._documented:
            near = runs.take(diagnosis.may_change(self.conversion, quirks, expected))
            self._as_documented &= bool(diagnosis.fits(self.conversion, quirks, near).all())
        return wrong

    def add_unrepeated(self, form: str, runs: Runs) -> None:
        """Record that some unknown input of each run gave this output, but only once."""
        self._unrepeated.append((form, runs))

    def mark_incomplete(self, reason: str) -> None:
        """Note that there are more differences than could be recorded."""
        self._incomplete = self._incomplete or reason

    def verdict(self) -> ConversionVerdict:
        if self._incomplete:
            return self._failure([], self._incomplete)
        if self._unrepeated:
            return self._on_unrepeated()
        if not self._wrong:
            return ConversionVerdict(Status.PASS)
        wrong = _joined(self._wrong)
        if known_quirks := diagnosis.explain(self.conversion, wrong, self._excused):
            names, status = diagnosis.names(known_quirks), Status.DEVIATES
            reason = "; ".join(row.citation for row in self._known if row.behaviour in names)
            if not self._as_documented:
                status = Status.FAIL
                reason = "the documented behaviour shows on some inputs and not on others"
            return ConversionVerdict(
                status=status,
                behaviour="+".join(names),
                examples=self._examples(self._wrong),
                reason=reason,
                saturates="saturates" in names,
            )
        quirks = diagnosis.explain(self.conversion, wrong) or ()
        # Only the quirks that are not known go into the behaviour's name, so that they stand out.
        names = diagnosis.names(quirk for quirk in quirks if quirk not in self._excused)
        also_known = diagnosis.names(
            quirk for quirk in quirks or self._known_quirks_seen() if quirk in self._excused
        )
        note = f"some of them are the known {listing(also_known)}" if also_known else None
        return self._failure(names, note)._replace(saturates="saturates" in (*names, *also_known))

    def _failure(self, names: list[str], reason: str | None) -> ConversionVerdict:
        behaviour = "+".join(names) or None
        return ConversionVerdict(
            Status.FAIL, behaviour, examples=self._unexplained(), reason=reason
        )

    def _on_unrepeated(self) -> ConversionVerdict:
        """A library's fault may depend on the position in an array, and still have a name."""
        first, last, actual = _joined(self._unrepeated)
        low, high = (bits_text(self.conversion.source, int(ends[0])) for ends in (first, last))
        reason = f"an input from {low} to {high} gave a wrong output once, and not when repeated"
        names = []
        if self._wrong and (quirks := diagnosis.explain(self.conversion, _joined(self._wrong))):
            ends = (Runs(end, end, actual) for end in (first, last))
            if np.logical_or(*(diagnosis.fits(self.conversion, quirks, end) for end in ends)).all():
                names = diagnosis.names(quirk for quirk in quirks if quirk not in self._excused)
        return self._failure(names, reason)

    def _known_quirks_seen(self) -> Iterator[diagnosis.Quirk]:
        """Yield each known quirk that explains at least one difference."""
        for quirk in self._excused:
            if any(diagnosis.fits(self.conversion, (quirk,), r).any() for _, r in self._wrong):
                yield quirk

    def _unexplained(self) -> tuple[Example, ...]:
        """Return examples that no known behaviour explains."""
        by_form = []
        for form, runs in self._unrepeated[:_EXAMPLES]:
            high = bits_text(self.conversion.source, int(runs.last[0]))
            by_form.append((f"{form}, once, for some input up to {high}", runs.take(slice(1))))
        for form, runs in self._wrong:
            for quirks in diagnosis.combinations(self._excused):
                runs = runs.take(~diagnosis.fits(self.conversion, quirks, runs))
            if len(runs.first):
                by_form.append((form, runs))
        return self._examples(by_form or self._wrong)

    def _examples(self, by_form: _RunsByForm) -> tuple[Example, ...]:
        """Pick a few distinct inputs. Known-answer vectors come first, as they are readable."""
        source, target = self.conversion.source, self.conversion.target
        vectors = np.array(list(VECTORS.get(self.conversion.name, ())), rounding.code_type(source))
        easy = [
            (form, runs.take(np.isin(runs.first, vectors, assume_unique=True)))
            for form, runs in by_form[:8]
        ]
        examples: dict[int, Example] = {}
        for form, whole in (*easy, *by_form[:8]):
            runs = whole.take(slice(_EXAMPLES))
            if len(runs.first) and len(examples) < _EXAMPLES:
                expected = rounding.convert(self.conversion, runs.first)
                for codes in zip(runs.first, expected, runs.actual, strict=True):
                    example = Example(form=form, **Example.codes(source, target, codes))
                    examples.setdefault(int(codes[0]), example)
        return tuple(examples.values())[:_EXAMPLES]


def _joined(by_form: _RunsByForm) -> Runs:
    return Runs(*map(np.concatenate, zip(*(runs for _, runs in by_form), strict=True)))

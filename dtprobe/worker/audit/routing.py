"""Give each measured call to the observers that need it.

Most calls are routine: their results are finite, and they are not among those that are sampled.
Only the observers that ask for such a call get it, and usually none does.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from .calls import Call, PendingCall
from .examination import Examiner
from .growth import Growth
from .observer import Observer
from .reporter import Reporter
from .sampling import Sampler
from .tensors import MASK, Range, is_finite, magnitude_of


class Router:
    # The auditor sets these, once it has made them.
    observers: list[Observer]

    def __init__(self, sampler: Sampler, examiner: Examiner, reporter: Reporter) -> None:
        self._sampler, self._examiner, self._reporter = sampler, examiner, reporter
        self.growth = Growth()
        # By the arguments of `Observer.needs`: the observers that have said yes.
        self._needed_by: dict[tuple[Any, ...], list[Observer]] = {}

    def ask_again(self) -> None:
        self._needed_by.clear()

    def deliver(self, call: PendingCall, ranges: Sequence[Range], *, queued: bool) -> None:
        largest, finite = 0.0, True
        for version in call.versions_read:
            if version.magnitude > largest:
                largest = version.magnitude
        largest_input = largest
        for version, (low, high) in zip(call.versions_written, ranges):
            if low > MASK and high < math.inf:
                version.magnitude = size = high if high > -low else -low
            else:
                version.magnitude = size = magnitude_of((low, high))
                finite = finite and is_finite((low, high))
            if size > largest:
                largest = size
        kind, sampled = call.kind, call.sampled
        if kind and (sampled or not kind.least <= largest <= kind.greatest):
            # Only a call whose inputs and result are still intact can be chosen after it has run.
            intact = not queued and not call.overwritten.tensors and not call.reference
            sampled = self._sampler.settle(kind, largest, chosen=sampled, intact=intact)
        if finite and not call.inside_graph:
            self.growth.add(call, largest_input, largest)
        if call.inside_graph:
            observers = self._those_inside_graphs()
        elif sampled or not finite or (not ranges and _is_not_finite_number(call.result)):
            observers = self.observers
        else:
            key = call.operation, call.site.phase, call.signature.types
            try:
                observers = self._needed_by[key]
            except KeyError:
                observers = self._needed_by[key] = self._those_that_need(key)
            if not observers:
                return
        self._show(call.measured(ranges, largest_input, largest, sampled=sampled), observers)

    def _those_inside_graphs(self) -> list[Observer]:
        return [each for each in self.observers if each.looks_inside_graphs]

    def _those_that_need(self, key: tuple[Any, ...]) -> list[Observer]:
        return [each for each in self.observers if each.needs(*key)]

    def _show(self, call: Call, observers: Sequence[Observer]) -> None:
        try:
            for observer in observers:
                try:
                    observer.observe(call)
                except Exception as failure:  # the other observers must still get the call
                    self._reporter.failed_on(call.operation.title, failure)
        finally:
            self._examiner.forget_call()


def _is_not_finite_number(result: Any) -> bool:
    return type(result) is float and not math.isfinite(result)

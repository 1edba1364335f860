"""Find the recorded call and the recorded values that one call of this run corresponds to."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..calls import Call
from ..sites import OPTIMISER
from ..tensors import storage_of, whole_of
from .allowance import Replay, margin, own_rounding
from .distances import Batches, Distance, Measured
from .flow import Read
from .recorded_run import RecordedRun, scope_of
from .sketches import cut_of, real
from .trace import SKETCH_LENGTH, Entry

# Unrelated tensors differ by 1.4. Beyond this, only the flow of data can pair two values.
MOST_FOR_CONTENTS = 0.5
# A gradient is computed from the forward pass's rounded results, which adds errors of its own.
_FOR_GRADIENTS = 2.0
# Sums measure a common factor far better than they measure noise, so it needs less of a margin.
_FOR_SCALING = 1.75
# How much a call that cannot be repeated, such as a custom one, may magnify a difference.
_UNKNOWN_GAIN = 4.0
# A slice, such as the last position, counts as at least this share of its tensor.
_LEAST_SHARE_OF_A_VIEW = 1 / 16
# The signs of a few elements may cancel altogether. A larger tensor's sums show about this much.
_LEAST_SHARE_OF_A_SHIFT = 0.1
# A compiled graph is taken to round at least this many times.
_CALLS_IN_A_GRAPH = 256


class Match(NamedTuple):
    # The nearest recorded value, or None if there is none to compare with.
    value: int | None
    distance: Distance | None
    # The difference that rounding would typically give, and the most that it explains.
    expected: float
    explained: float
    agrees: bool
    # The distance to the same call's result, and to each of the module's results.
    to_partner: Distance | None
    misses: dict[int, float]

    @property
    def size(self) -> float:
        return self.distance.size if self.distance else math.inf


class Pairing:
    """`partner` is the recorded call with the same key.

    It is a `twin` if it also reads the partners of this call's inputs, which leaves no doubt.
    """

    def __init__(
        self, run: RecordedRun, entry: Entry, reads: Sequence[Read], batches: Batches | None
    ) -> None:
        self.run, self.entry, self.reads, self._batches = run, entry, reads, batches
        self.scope = scope_of(entry)
        ours, calls = [each.note.partner for each in reads], run.next_calls(entry)
        self.partner = _first_to_fit(ours, calls, run.entries)
        self.is_twin = self.partner is not None and None not in ours
        if self.partner is None and calls:
            self.partner = calls[0]
        self.recorded = None if self.partner is None else run.entries[self.partner]
        recorded = self.recorded or entry
        self.has_other_arguments = (
            recorded.numbers != entry.numbers or recorded.views != entry.views
        )
        # Such as another threshold. A sound run may well read another view of a tensor.
        self.has_other_numbers = self.is_twin and recorded.numbers != entry.numbers
        # The recorded run made this call inside a compiled graph, if at all.
        self.is_in_graph = self.scope[:2] in run.compiled and self.partner is None
        theirs = run.roundoffs.get(self.scope, 0.0)
        if self.is_twin and self.recorded:
            theirs = self.recorded.roundoff
        elif self.is_in_graph or entry.compiled:
            theirs = run.roundoffs.get(self.scope[:2], 0.0)
        self.roundoff = max(entry.roundoff, theirs)
        self.rounding = own_rounding(self.roundoff)
        self._replay: Replay | None = None

    def value_at(self, position: int) -> int | None:
        values = () if self.partner is None else self.run.values_of(self.partner)
        return values[position] if position < len(values) else None

    def reads_a_flip(self) -> bool:
        return any(each.note.origin and each.note.origin.flip for each in self.reads)

    def is_resized(self, tensor: Measured, position: int) -> bool:
        """Whether the partner's result has another size, as one input's has beside a batch's."""
        own = self.value_at(position)
        return own is not None and math.prod(self.run.values[own].shape) != tensor.values.numel()

    def distance(self, tensor: Measured, number: int | None, enough: float) -> Distance | None:
        if number is None:
            return None
        value = self.run.values[number]
        if self._batches and value.shape != tensor.shape and len(value.shape) == len(tensor.shape):
            return self._batches.distance(tensor, value, enough) or tensor.distance_to(value)
        return tensor.distance_to(value)

    def as_measured(self, tensor: Measured, at: int) -> Match:
        """Accept any finite difference from the partner. A discrete value has none but 0."""
        distance = self.distance(tensor, own := self.value_at(at), 0.0)
        size = distance.size if distance else math.inf
        level = size if size < math.inf else 0.0
        return Match(own, distance, level, level, size < math.inf, distance, {})

    def results_if_unread(self, match: Match, at: int) -> dict[int, float]:
        """A value that nothing reads stands for its twin's, or for its module's last result."""
        last = self.run.last_results.get(self.scope)
        results = {e: size for e, size in match.misses.items() if e == last or self.entry.compiled}
        own = self.value_at(at)
        # Integers inside a model are masks and indices. Outside it they are its predictions.
        is_mask_or_index = own is not None and not self.run.values[own].sketch and self.entry.module
        if self.is_twin and match.to_partner and own is not None and not is_mask_or_index:
            results[own] = match.to_partner.size
        return results

    def match(self, tensor: Measured, at: int, level: float, call: Call | None = None) -> Match:
        """`level` is the inputs' largest difference. If that is too low, the call is repeated."""
        expected, own = math.hypot(level, self.rounding), self.value_at(at)
        if self.entry.compiled:
            calls = max(self.run.calls[self.scope[:2]], _CALLS_IN_A_GRAPH)
            expected = math.hypot(level * _UNKNOWN_GAIN, self.rounding * math.sqrt(calls))
        enough = min(self._explained(expected, math.inf), MOST_FOR_CONTENTS)
        distances = {own: self.distance(tensor, own, enough)}
        if (match := self._best(distances, own, expected)).agrees:
            return match
        results = self._results(tensor, own)
        for other in (*results, *self._lookalikes(tensor, at)):
            if other not in distances:
                distances[other] = self.distance(tensor, other, enough)
        match = self._best(distances, own, expected)
        # Inside a recorded graph, only a bias's gradient is repeated, since its terms may cancel.
        may_cancel = results and not self.entry.is_forward and tensor.values.squeeze().ndim < 2
        is_repeated = not self.entry.compiled and (may_cancel or not self.is_in_graph)
        if not match.agrees and call and is_repeated:
            match = self._after_replay(call, tensor, distances, own, expected)
        # A recorded batch may not show this very result, and then no other one stands for it.
        if own in results and not distances[own] and self._batches and self.is_resized(tensor, at):
            return match
        misses = {each: d.size for each in results if (d := distances[each])}
        return match._replace(misses=misses)

    def _results(self, tensor: Measured, own: int | None) -> list[int]:
        """Return the recorded values that this one must equal if it leaves its module."""
        if self.is_in_graph or self.entry.compiled:
            return self.run.results_of_pass(self.scope, tensor.shape, of_graphs=self.is_in_graph)
        results = self.run.exports(self.scope)
        if (overshot := self.overshot()) is not None:
            results.append(overshot)
        return (
            [own, *results]
            if self.is_twin and own is not None and self.run.is_export(own)
            else results
        )

    def overshot(self) -> int | None:
        """Return the recorded module's result, if this call goes on from there."""
        for note in (each.note for each in self.reads if each.note.scope == self.scope):
            value: int | None = note.partner if note.agrees else note.overshot
            if value is not None and value not in self.run.delivered and self.run.is_export(value):
                return value
        return None

    def _lookalikes(self, tensor: Measured, at: int) -> list[int | None]:
        """Other code may compute the same value by other calls, or in another order."""
        later = [self.run.values_of(each) for each in self.run.next_calls(self.entry)[:3]]
        others: list[int | None] = [] if self.is_twin else [e[at] for e in later if at < len(e)]
        anywhere = self.partner is None or not self.entry.is_forward or self.entry.compiled
        size = tensor.values.numel()
        return [*others, self.run.nearest(tensor.sketch(), size, self.scope, anywhere=anywhere)]

    def _after_replay(
        self,
        call: Call,
        tensor: Measured,
        distances: dict[int | None, Distance | None],
        own: int | None,
        expected: float,
    ) -> Match:
        position = call.position_of(tensor.tensor)
        self._replay = self._replay or Replay(call, self._levels(call))
        movement = self._replay.movement(position)
        movement = expected * _UNKNOWN_GAIN if movement is None else movement
        expected = max(expected, math.hypot(movement, self.rounding), self._in_a_part(call, tensor))
        is_same_sum = tensor.values.numel() == 1 and self.is_twin and not self.has_other_arguments
        if is_same_sum and not all(each.note.identical for each in self.reads):
            most = self._if_terms_err_alike(self._replay, position)
            expected = max(expected, most / self._explained(1.0, samples=1))
        match = self._best(distances, own, expected)
        distance = distances[own]
        if not match.agrees and distance and self.is_twin and call.operation.elementwise:
            jump = self._replay.jump(position, self._explained(1.0, math.inf)) or 0.0
            if distance.size <= jump * margin(distance.samples) < math.inf:
                return Match(own, distance, distance.size, jump, True, distance, {})
        return match

    def _if_terms_err_alike(self, replay: Replay, position: int) -> float:
        """Return the most that a sum differs if all terms err one way, as after a bias's update.

        That is the worst case, so it needs a margin only for how well the terms were measured.
        """
        terms = max((whole_of(each.tensor) for each in self.reads), key=lambda each: each.numel())
        seen = max(cut_of(real(terms)).share_of_a_shift(), _LEAST_SHARE_OF_A_SHIFT)
        doubt = margin(SKETCH_LENGTH) / margin(math.inf) / min(seen, 1.0)
        return (replay.jump(position, 1.0) or 0.0) * doubt

    def _in_a_part(self, call: Call, result: Measured) -> float:
        """A call may read just that part of an input in which the runs differ.

        Training moves only the rows of an embedding that it uses. A cast's error is spread evenly.
        """
        largest = 0.0
        for read in self.reads:
            share = read.tensor.nbytes / storage_of(read.tensor).nbytes()
            share = max(share, _LEAST_SHARE_OF_A_VIEW)
            if call.operation.gathers:
                share = result.values.numel() / read.tensor.numel()
            # Updates differ along the inputs that they learnt from, so a sum's terms err alike.
            if (
                read.note.scope[1] == OPTIMISER
                and read.tensor.ndim > 1
                and not call.operation.gathers
            ):
                terms = read.tensor.numel() / min(read.tensor.shape[:2])
                largest = max(largest, read.note.level * math.sqrt(terms))
            if share < 1 and read.note.level > self.roundoff:
                largest = max(largest, read.note.level / math.sqrt(share))
        return largest

    def _levels(self, call: Call) -> list[tuple[object, float]]:
        """Even equal inputs are moved, to see how the rounding inside a sum is magnified."""
        floats = [each for each in self.reads if each.tensor.is_floating_point()]
        is_same_type = self.recorded and self.recorded.roundoff == self.entry.roundoff
        if call.operation.elementwise and is_same_type and all(e.note.identical for e in floats):
            return [(each.tensor, 0.0) for each in floats]
        return [(each.tensor, max(each.note.level, self.rounding / 2)) for each in floats]

    def _explained(self, expected: float, samples: float) -> float:
        leeway = 1.0 if self.entry.is_forward else _FOR_GRADIENTS
        return expected * margin(samples) * leeway

    def _best(
        self, distances: dict[int | None, Distance | None], own: int | None, expected: float
    ) -> Match:
        matches = []
        for number, distance in distances.items():
            if distance:
                explained = self._explained(expected, distance.samples)
                if self.entry.is_forward and distance.samples >= 32 and distance.scaling:
                    explained = min(explained, expected * _FOR_SCALING / distance.scaling)
                is_certain = self.is_twin and number == own
                limit = explained if is_certain else min(explained, _limit(distance.samples))
                agrees = distance.size <= limit and math.isfinite(distance.size)
                match = Match(number, distance, expected, explained, agrees, distances[own], {})
                if agrees and is_certain:
                    return match
                matches.append(match)
        nothing = Match(None, None, expected, self._explained(expected, 64), False, None, {})
        return min(matches, key=lambda e: (not e.agrees, e.distance), default=nothing)


def _limit(samples: float) -> float:
    """A few sums can be near another tensor's by chance."""
    return MOST_FOR_CONTENTS * min(samples / 16, 1.0)


def _first_to_fit(ours: list[Any], calls: Sequence[int], entries: Sequence[Entry]) -> int | None:
    """Return the first call that reads these values. None among them stands for any."""
    for call in calls:
        theirs = entries[call].reads
        if ours == theirs:
            return call
        if len(ours) == len(theirs) and all(a in (None, b) for a, b in zip(ours, theirs)):
            return call
    return None

"""Find weights, averages and totals whose updates are too small for their type to take up."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ....judge.tolerance import limits_of
from ...call_queue import current_stream
from ...calls import Call, PendingCall
from ...history import History, unpack
from ...observer import Context, Observer, format_name
from ...operations import Operation
from ...report import ROUNDING, Finding, Report, Situation
from .recurrences import Recurrences
from .roles import Role
from .shadows import Entry, Run, State, advance, read_samples
from .tallies import Movement, Tally, example, tally_of

# Samples are read when there are this many, or when the first is this many calls old.
_BATCH, _LONGEST_WAIT = 64, 1 << 10
_ROUNDS_BETWEEN_JUDGEMENTS = 4
_MOST_FINDINGS = 256
# A value whose steps are this many times its spacing loses nothing, and is left alone for a while.
_AMPLE_STEP = 16
# An iteration whose steps have fallen below this share of the largest one has converged.
_CONVERGED = 1 / 16
# The share of the meant movement that must be lost: of a group of weights, and of another value.
_LOST_OF_WEIGHTS, _LOST_OF_A_VALUE = 0.5, 0.1
# Weights that lose less than this share of their size, which takes f32, hardly change a result.
_NEGLIGIBLE_FOR_WEIGHTS = 2.0**-20
# Chance alone may put one element off by this many roundings, beyond the last one.
_CHANCE_ROUNDINGS = 3
# An average or an iteration must be bound to end up off by this share of its size. An optimiser's
# state only scales the steps, and may be further off.
_WRONG_RESULT, _WRONG_STATE = 0.05, 0.5
# Steps that exceed their mean by this factor are still warming up, and may yet be large enough.
_WARMING_UP, _JUDGEMENTS_TO_BE_CERTAIN = 1.1, 4
# A value that forgets less than this share of itself in a round is no average.
_LEAST_FORGETTING = 1e-7
# Among how many sources of its update a value is looked for.
_CALLS_TO_SEARCH = 128
_KINDS = {
    Role.OPTIMISER_STATE: ("the optimiser's state", Situation.LOST_OPTIMISER_STATE),
    Role.GRADIENT: ("this sum of gradients", Situation.LOST_GRADIENT_SUM),
}
_AVERAGE, _TOTAL = ("this average", Situation.FROZEN_AVERAGE), ("this value", Situation.STUCK_TOTAL)


class LostUpdates(Observer):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._recurrences = Recurrences(self._record)
        self._entries: list[Entry] = []
        self._streams: set[Any] = set()
        self._due = math.inf
        # Those that have had a finding.
        self._tallies: list[Tally] = []

    def intercept(self, call: PendingCall) -> Callable[[PendingCall], None] | None:
        return self._recurrences.before(call)

    def _record(self, entry: Entry) -> None:
        if not self._entries:
            self.context.ask_again()
        self._entries.append(entry)
        self._streams.add(current_stream(entry.formula.samples[-1].device))
        is_full = len(self._entries) >= _BATCH
        self._due = 0 if is_full else min(self._due, entry.call[0] + _LONGEST_WAIT)

    def needs(self, operation: Operation, phase: str, types: frozenset[Any]) -> bool:
        return bool(self._entries)

    def observe(self, call: Call) -> None:
        # On a GPU the audit has just waited for the device, so this wait costs little.
        if call.number > self._due:
            self.ended()

    def ended(self) -> None:
        entries, streams = self._entries, self._streams
        self._entries, self._streams, self._due = [], set(), math.inf
        self.context.ask_again()
        for stream in filter(None, streams):
            stream.synchronize()
        arrays = read_samples(entries)
        with np.errstate(all="ignore"):
            for entry in entries:
                advance(entry, arrays)
                if entry.round:
                    _end_round(entry)
                run = entry.result.run
                # A value that is updated in a wider type is judged once it has been stored.
                if run and run.is_due and entry.result.dtype is run.dtype:
                    run.is_due = False
                    self._judge(entry, run)

    def report(self) -> Report:
        """Where weights lose their updates, so do the optimiser's state and their other copies."""
        found = [(e.witness, e.finding) for e in self._tallies if e.witness and e.finding]
        found.sort(key=lambda each: each[0].role is not Role.WEIGHT)
        findings: list[Finding] = []
        explained: set[Any] = set()
        for state, finding in found:
            line = finding.format, finding.file, finding.line
            if line not in explained and (finding.format, state.shape) not in explained:
                findings.append(finding)
            explained.add(line)
            explained.update((finding.format, e.shape) for e in tally_of(state).weights)
        return Report(findings=tuple(findings))

    def _judge(self, entry: Entry, run: Run) -> None:
        state, shadow = entry.state, entry.result
        exact = shadow.real + shadow.offsets[1]
        step = float(np.abs(exact - run.exact).sum())
        if not math.isfinite(step):
            shadow.real = None
            return
        # The share of its value at the start of the run that it has forgotten since.
        forgotten = 1 - float(shadow.offsets[2].sum() / run.nudge.sum())
        is_average = forgotten > _LEAST_FORGETTING * run.rounds
        if state.role is Role.PARAMETER:
            state.role = Role.OTHER if is_average else Role.WEIGHT
        state.largest_step = max(state.largest_step, step)
        if step < _CONVERGED * state.largest_step and self._feeds_back(entry):
            # The shadow does not know that its updates would have stopped.
            shadow.offsets[1], run.exact = run.error, shadow.real + run.error
            if state.role is Role.WEIGHT:
                _rest_if_settled(state)
            return
        run.exact, run.error = exact, shadow.offsets[1]
        state.path, state.judgements = state.path + step, state.judgements + 1
        meant = exact - run.start
        run.reach = max(run.reach, float(np.abs(meant).sum()))
        run.size = max(run.size, float(np.abs(exact).sum()))
        movement = Movement(run.reach, float(np.sign(meant) @ run.error), run.size)
        if state.role is Role.WEIGHT:
            is_steady = step <= _WARMING_UP * state.path / state.judgements
            is_steady &= state.judgements >= _JUDGEMENTS_TO_BE_CERTAIN
            self._judge_weights(entry, run, movement, is_steady=is_steady)
            _rest_if_settled(state)
        elif self._is_wrong(entry, run, movement, forgotten if is_average else 0):
            self._blame_value(entry, run, movement, is_average=is_average)

    def _judge_weights(self, entry: Entry, run: Run, moved: Movement, *, is_steady: bool) -> None:
        state = entry.state
        tally = tally_of(state)
        total = tally.add_weight(state, run, moved)
        was_certain = bool(tally.finding and tally.finding.certain)
        if total.lost <= max(_LOST_OF_WEIGHTS * total.meant, _NEGLIGIBLE_FOR_WEIGHTS * total.size):
            self._publish(tally, None)
            return
        if tally.first is None and moved.lost <= _LOST_OF_WEIGHTS * moved.meant:
            return  # it would be the wrong weight to name
        count = state.group.count
        weights = f"these {count:,} weights" if count > 1 else "this weight"
        reason = (
            f"{total.in_effect} of the updates to {weights} took effect. The rest were too small "
            f"beside the weights, so {format_name(run.dtype)} rounded them away"
        )
        finding = self._first_finding(tally, entry, run)
        finding = replace(finding, certain=was_certain or is_steady, calls=state.rounds_read)
        self._publish(tally, finding.because(ROUNDING, reason, Situation.LOST_UPDATES))

    def _is_wrong(self, entry: Entry, run: Run, movement: Movement, forgotten: float) -> bool:
        meant, lost, size = movement.meant, abs(movement.lost), movement.size
        roundings = 1 + _CHANCE_ROUNDINGS / math.sqrt(len(run.start))
        if lost <= max(
            _LOST_OF_A_VALUE * meant, roundings * size * limits_of(run.dtype).epsilon / 2
        ):
            return False
        if entry.state.role is Role.OPTIMISER_STATE:
            return lost > _WRONG_STATE * min(np.abs(run.exact).sum(), size)
        if lost > _WRONG_RESULT * size:
            return True
        # An average that has forgotten a tenth of its start has made a tenth of its final error.
        return lost > _WRONG_RESULT * size * forgotten and not self._feeds_back(entry)

    def _blame_value(self, entry: Entry, run: Run, moved: Movement, *, is_average: bool) -> None:
        state = entry.state
        tally = tally_of(state)
        finding = self._first_finding(tally, entry, run)
        if state is not tally.witness:
            return
        is_average &= not unpack(entry.call).operation.scales  # it only decays
        what, situation = _KINDS.get(state.role) or (_AVERAGE if is_average else _TOTAL)
        share = (
            f"{moved.in_effect} of the updates to {what} took effect"
            if moved.lost > 0
            else f"Rounding has moved {what} {-moved.lost / moved.meant:.0%} too far"
        )
        reason = f"{share}. {example(run, entry.result.real, moved)}"
        self._publish(tally, finding.because(ROUNDING, reason, situation, calls=run.rounds))

    def _first_finding(self, tally: Tally, entry: Entry, run: Run) -> Finding:
        if tally.first is None:
            call, names = unpack(entry.call), self.context.names
            memories = (entry.state.home, *entry.state.memories)
            storages = [storage for each in memories if (storage := each()) is not None]
            for each in storages:
                each._fix_weakref()  # torch requires this of a storage that was held weakly
            weight = names.of_optimised(call.site, storages) or names.of_weight(storages)
            finding = self.context.finding_at(call)
            if len(self._tallies) < _MOST_FINDINGS:
                self._tallies.append(tally)
            tally.witness = entry.state
            tally.first = replace(finding, format=format_name(run.dtype), weight=weight)
        return tally.first

    def _publish(self, tally: Tally, finding: Finding | None) -> None:
        finding = None if finding and finding.is_intended else finding
        earlier, tally.finding = tally.finding, finding
        # New figures can wait for the next report that is due anyway.
        if (earlier and earlier.certain) != (finding and finding.certain):
            self.context.notify()

    def _feeds_back(self, entry: Entry) -> bool:
        state = entry.state
        if state.feeds_back is None:
            is_other = state.role is Role.OTHER
            state.feeds_back = state.role is Role.WEIGHT or (
                is_other and _is_among_its_sources(self.context.history, entry)
            )
        return state.feeds_back


def _end_round(entry: Entry) -> None:
    state, run = entry.state, entry.result.run
    state.rounds_read = entry.round
    if run:
        state.run = run
        run.rounds, run.dtype = run.rounds + 1, entry.result.narrowest
        run.is_due = run.rounds % _ROUNDS_BETWEEN_JUDGEMENTS == 0 and not state.is_compensated
    if entry.round % _ROUNDS_BETWEEN_JUDGEMENTS == 0:
        latest = state.run
        if not latest or latest.changes >= _AMPLE_STEP * latest.spacings:
            state.sleep()
        if latest:
            latest.changes = latest.spacings = 0.0


def _rest_if_settled(state: State) -> None:
    """Unlike an average, a weight loses the same share in a short run as in a long one."""
    finding = tally_of(state).finding
    is_judged = state.rounds_read >= _JUDGEMENTS_TO_BE_CERTAIN * _ROUNDS_BETWEEN_JUDGEMENTS
    if is_judged and (not finding or finding.certain):
        state.sleep()


def _is_among_its_sources(history: History, entry: Entry) -> bool:
    """Whether an update stems from the value by way of a call that its shadow does not follow."""
    numbers = [entry.call[0]]
    for each in numbers:
        call = history.call(each)
        writers = {operand.version.writer for operand in call.operands} if call else set()
        if call and not call.operation.arithmetic and not writers.isdisjoint(entry.state.calls):
            return True
        if len(numbers) < _CALLS_TO_SEARCH:
            numbers += sorted(writers.difference(numbers), reverse=True)
    return False

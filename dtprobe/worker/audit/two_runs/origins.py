"""Trace a value that has no equal in the recorded run back to where it began to differ."""

from __future__ import annotations

import itertools
from typing import Any

from ..calls import Call
from ..sites import Names
from ..tensors import whole_of
from . import reasons
from .allowance import margin
from .choices import describe_flip
from .distances import Measured
from .matching import Match, Pairing
from .notes import Note, Origin, finite
from .outcome import CODE, DATA, RANDOM, WEIGHTS, Flip, Parting, Place
from .trace import WEIGHT
from .verdict import Verdict


class Origins:
    def __init__(self, verdict: Verdict, names: Names) -> None:
        self._verdict, self._names, self._order = verdict, names, itertools.count(1)

    def of_source(
        self,
        pairing: Pairing,
        match: Match,
        *,
        tensor: Any,
        at: Place,
        earlier: Note | None,
    ) -> Origin | None:
        """`earlier` is the note on the value before it came in, if the program computed it."""
        made, is_weight = earlier.origin if earlier else None, pairing.entry.operation == WEIGHT
        if not match.to_partner:
            return made
        # A weight may have been drawn at random, or changed by other code after an update.
        is_computed = not is_weight or (made and made.parting.cause == CODE)
        if earlier and made and made.is_shown and (earlier.from_model or is_computed):
            return made
        # A token that the program chose by other code is not other data.
        if earlier and made and earlier.from_model and not (is_weight or self._verdict.latest_flip):
            return made._replace(is_shown=True)
        cause, reason = DATA, "It is given other data"
        drawn, recorded = pairing.entry.generator, pairing.recorded
        if (name := self._names.of_known_weight(whole_of(tensor)) or None) or is_weight:
            cause, reason = WEIGHTS, f"{name or 'A weight'} has other values"
            if drawn or (made and made.parting.cause == RANDOM):
                reason += ", which were drawn at random"
        elif drawn and recorded and recorded.generator not in (0, drawn):
            cause, reason = RANDOM, "It is given data that was drawn with other random numbers"
        elif drawn:
            reason += ", which was drawn at random"
        elif self._verdict.first_bits:
            reason += ". If that was computed outside torch, rounding may have changed it"
        size = finite(match.to_partner.size)
        parting = Parting(at, reason, cause, size, size and match.explained, name)
        return Origin(next(self._order), pairing.scope, parting, is_shown=True)

    def of_result(
        self,
        pairing: Pairing,
        match: Match,
        *,
        call: Call,
        tensor: Measured,
        in_batch: bool,
        is_resized: bool,
    ) -> Origin | None:
        """Keep the origin of an input, unless this call shows more than that does."""
        origins: list[Origin] = [e.note.origin for e in pairing.reads if e.note.origin]
        shown = min((each for each in origins if each.is_shown), default=None)
        is_shown = pairing.is_twin and match.to_partner is not None
        # Another `k` gives a result of another size, which no distance shows.
        is_unmeasured = pairing.has_other_numbers and not match.to_partner
        if is_unmeasured and call.operation.picks_by_size and not (shown or in_batch):
            return self._of_arguments(pairing, call)
        # A token that is picked after a sort has flipped says more than the sort.
        if shown and not (shown.flip and tensor.is_discrete and call.operation.picks_by_size):
            return shown
        # Integers show what the infinity hid, as when a logarithm of distances is put in buckets.
        hidden = [each for each in origins if each.is_hidden]
        if hidden and is_shown and tensor.is_discrete and not call.operation.picks_by_size:
            return min(hidden)._replace(is_shown=True)
        if is_unmeasured and not is_resized and _has_same_inputs(pairing):
            return self._of_arguments(pairing, call)._replace(is_shown=False, is_hidden=True)
        if tensor.is_discrete and (flip := self._flip(pairing, match, call, tensor)):
            return Origin(next(self._order), pairing.scope, Parting(flip.place, ""), True, flip)
        if shown:
            return shown
        # Outside any module, a gradient may be the first value to show what its loss left open.
        key = slice(1 if pairing.entry.module else 2, None)
        in_module = [each for each in origins if each.scope[key] == pairing.scope[key]]
        # A batch draws other tokens than one input does, which shows when they are looked up.
        drawn = [each for each in origins if each.parting.cause == RANDOM]
        if drawn and (tensor.is_discrete or call.operation.gathers):
            return min(drawn)._replace(is_shown=is_shown)
        picks_a_token = call.operation.picks_by_size and not (pairing.entry.module or in_batch)
        is_choice = call.operation.random or (picks_a_token and not in_module)
        if not (is_shown or (tensor.is_discrete and is_choice)) and (
            in_module or tensor.is_discrete or tensor.sketch().has_mask
        ):
            return min(in_module, default=None)
        parting = reasons.parting_at(pairing, call, match, in_batch=in_batch or is_resized)
        is_shown |= parting.cause == RANDOM and pairing.recorded is None
        return Origin(next(self._order), pairing.scope, parting, is_shown)

    def blame_arguments(self, pairing: Pairing, call: Call) -> None:
        """A weight is first seen after the call that reads it, and that call may have changed it.

        A batch norm does that to its statistics, and a moving average to its weights.
        """
        for read in pairing.reads if pairing.has_other_numbers else ():
            origin = read.note.origin
            is_new = origin and origin.parting.cause == WEIGHTS and origin.scope == pairing.scope
            if is_new and (call.operation.written or not read.is_weight):
                read.note.origin = self._of_arguments(pairing, call)

    def _of_arguments(self, pairing: Pairing, call: Call) -> Origin:
        parting = Parting(reasons.place_of(pairing.entry, call.site), "", CODE)
        parting = reasons.other_arguments(call, parting)
        return Origin(next(self._order), pairing.scope, parting, is_shown=True)

    def _flip(self, pairing: Pairing, match: Match, call: Call, tensor: Measured) -> Flip | None:
        """Return the flip if rounding can explain a discrete result that has no equal."""
        operation, recorded = call.operation, pairing.recorded
        scores = [each.note for each in pairing.reads if each.tensor.is_floating_point()]
        if not scores or not recorded or recorded.generator != pairing.entry.generator:
            return None
        is_rounded = pairing.is_twin and not all(each.identical for each in scores)
        is_rounded &= not pairing.has_other_numbers
        if not (is_rounded or operation.picks_by_size):
            return None
        theirs = None
        if match.to_partner and match.value is not None:
            theirs = pairing.run.values[match.value]
        level, place = (
            max(each.level for each in scores),
            reasons.place_of(pairing.entry, call.site),
        )
        flip = describe_flip(call, tensor.tensor, theirs, level, place)
        if flip.gap is not None and flip.gap > (flip.noise or 0.0) * margin(1):
            return None
        if operation.picks_by_size or operation.random:
            self._verdict.latest_flip = flip
            # A whole sorted order changes at any near tie, which seldom matters.
            if theirs and tensor.values.numel() < call.args[0].numel():
                self._verdict.flip = self._verdict.flip or flip
        return flip


def _has_same_inputs(pairing: Pairing) -> bool:
    """A mask's number depends on its type, so the runs must also compute in the same one."""
    is_same_type = pairing.recorded and pairing.recorded.roundoff == pairing.entry.roundoff
    return bool(is_same_type and pairing.reads) and all(e.note.identical for e in pairing.reads)

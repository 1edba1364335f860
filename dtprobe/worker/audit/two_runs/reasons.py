"""Say why a value differs from the recorded run's."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

from ...judge.verdicts import NoReferenceError, Verdict
from ..calls import Call
from ..examination import Examiner
from ..sites import Site
from .matching import Match, Pairing
from .notes import finite
from .outcome import BATCH, CODE, DATA, RANDOM, RESULT, WEIGHTS, Parting, Place
from .trace import INPUT, WEIGHT, Entry

# Only one call of a run is judged for the comparison, so it can be a large one.
_JUDGED_WHOLE_UP_TO = 1 << 25
# If the inputs are not identical, the recorded run is blamed only this far beyond rounding.
BEYOND_DOUBT = 10


def place_of(entry: Entry, site: Site, operation: str | None = None) -> Place:
    inside = (site.library_file, site.library_line) if site.file else (None, None)
    file, line = site.file or site.library_file, site.line or site.library_line
    key = entry.step, entry.phase, entry.module or None, operation or entry.operation
    return Place(*key, file, line, *inside)


def recorded_place(entry: Entry) -> Place:
    key = entry.step, entry.phase, entry.module or None, entry.operation
    return Place(*key, entry.file or None, entry.line or None)


def only_recorded(entry: Entry) -> Parting:
    reason = f"The recorded run calls `{entry.operation}` here, and this run does not"
    return Parting(recorded_place(entry), reason, CODE)


def in_recorded_graph(entry: Entry) -> Parting:
    reason = "The recorded run's compiled graph gives another result than this run's calls"
    return Parting(recorded_place(entry), reason)


def first_bits_of_source(is_weight: bool, formats: tuple[str, str]) -> str:
    ours, theirs = formats
    subject = "Its weights" if is_weight else "Its inputs"
    if ours == theirs:
        return f"{subject} differ in their last bits"
    return f"{subject} are {ours} in this run, and {theirs} in the recorded one"


def first_bits(pairing: Pairing, formats: tuple[str, str]) -> str:
    """Say why the first value that is not identical is not."""
    ours, theirs = formats
    if ours != theirs:
        return f"It is {ours} in this run, and {theirs} in the recorded one"
    if not pairing.is_twin or not pairing.recorded:
        return "The runs compute it by other operations"
    if pairing.recorded.roundoff != pairing.entry.roundoff:
        return "The runs compute it in other precisions"
    if is_same_call(pairing) and all(each.note.identical for each in pairing.reads):
        return "The same call on the same bits gives other bits"
    return "Its inputs have another shape or layout, or its arguments differ slightly"


def is_same_call(pairing: Pairing) -> bool:
    """Whether the recorded run made this very call, on inputs that differ only by rounding."""
    recorded, reads = pairing.recorded, pairing.reads
    if not pairing.is_twin or not recorded or recorded.arguments != pairing.entry.arguments:
        return False
    return all(each.note.agrees and not each.is_pieced for each in reads)


def parting_at(pairing: Pairing, call: Call, match: Match, *, in_batch: bool) -> Parting:
    """Explain a call whose result has no equal, although its inputs show no difference."""
    operation, entry, recorded = call.operation, pairing.entry, pairing.recorded
    distance = match.to_partner if pairing.is_twin else None
    size, explained = distance and finite(distance.size), finite(match.explained)
    parting = Parting(place_of(entry, call.site), "", CODE, size, explained if size else None)
    unequal = [each for each in pairing.reads if not each.note.agrees]
    if operation.brings_data:
        return replace(parting, cause=DATA, reason="Other data comes into torch here")
    if operation.random or (operation.draws_random_numbers and _has_dropout(call)):
        return replace(parting, cause=RANDOM, reason="The call draws other random numbers")
    if entry.compiled:
        reason = "This compiled graph gives another result. Its calls cannot be told apart"
        return replace(parting, cause=None, reason=reason)
    if operation.gathers and any(not each.tensor.is_floating_point() for each in unequal):
        return replace(
            parting, cause=DATA, reason="It looks up other indices, such as other tokens"
        )
    if recorded is None:
        reason = f"This run calls `{operation.title}` here, and the recorded run does not"
        return replace(parting, reason=reason)
    if not pairing.is_twin:
        return _other_inputs(pairing, recorded, parting)
    if in_batch:
        reason = "Its result for one input depends on the padding, or on the rest of the batch"
        if distance is None or unequal:
            reason += ". The trace cannot show whether that begins here or a little later"
        return replace(parting, cause=BATCH, reason=reason)
    if is_same_call(pairing) and distance:
        is_certain = all(each.note.identical for each in pairing.reads)
        is_certain |= distance.size > BEYOND_DOUBT * match.explained
        return _judged(call, parting, is_finite=math.isfinite(distance.size), is_certain=is_certain)
    if recorded.arguments == entry.arguments:
        reason = "Its inputs differ already, in a mask or another part that could not be compared"
        return replace(parting, cause=None, reason=reason)
    numbers = [repr(each) for each in _arguments(call) if isinstance(each, (int, float, str))]
    given = f". This run gives it {', '.join(numbers[:4])}" if numbers else ""
    return replace(parting, reason=f"The call has other arguments, or reads other elements{given}")


def _arguments(call: Call) -> list[Any]:
    return [*call.args, *call.kwargs.values()]


def _has_dropout(call: Call) -> bool:
    names = (each.name for each in call.operation.function._schema.arguments)
    return bool({**dict(zip(names, call.args)), **call.kwargs}.get("dropout_p"))


def _other_inputs(pairing: Pairing, recorded: Entry, parting: Parting) -> Parting:
    """The recorded call may read other data, or the result of a call that this run left out."""
    if len(recorded.reads) == len(pairing.reads):
        for read, theirs in zip(pairing.reads, recorded.reads):
            maker = pairing.run.maker(theirs)
            if read.note.agrees and theirs not in pairing.run.claimed:
                if maker.operation in (INPUT, WEIGHT):
                    cause = DATA if maker.operation == INPUT else WEIGHTS
                    return replace(parting, cause=cause, reason=f"It is given other {cause}")
                return only_recorded(maker)
    return replace(parting, reason="From this call on, the runs compute the result otherwise")


def _judged(call: Call, parting: Parting, *, is_finite: bool, is_certain: bool) -> Parting:
    """The same call has another result, so ask the judge about this run's."""
    parting = replace(parting, cause=RESULT)
    try:
        examination = Examiner(_JUDGED_WHOLE_UP_TO).examine(call)
    except NoReferenceError as cause:
        return replace(parting, reason=f"It cannot be told which run is right: {cause}")
    judgement = examination.judgement
    if judgement.verdict is not Verdict.SOUND:
        reason = f"This run's result is not float64's: {judgement.describe()}"
        is_wrong = judgement.verdict is not Verdict.INVALID
        return replace(parting, reason=reason, right_run="recorded" if is_wrong else None)
    if examination.in_part:
        reason = "This run's result agrees with float64 in the part that could be judged"
        return replace(parting, reason=reason)
    if not is_certain:
        reason = "This run's result agrees with float64. The recorded run's inputs differ a little"
        return replace(parting, reason=f"{reason}, so that its result is not shown to be wrong")
    theirs = "is the wrong one" if is_finite else "has a NaN or an infinity"
    reason = f"This run's result agrees with float64, so the recorded run's {theirs}"
    return replace(parting, reason=reason, right_run="this")

"""Say why a value differs from the recorded run's."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

from ...judge.verdicts import NoReferenceError, Verdict
from ..calls import Call
from ..examination import Examiner
from ..sites import Site
from ..tensors import whole_of
from .distances import Measured
from .flow import Read
from .matching import Match, Pairing
from .notes import finite, shown_phase
from .outcome import BATCH, CODE, DATA, RANDOM, RESULT, WEIGHTS, Parting, Place
from .trace import INPUT, WEIGHT, Entry

# Only one call of a run is judged for the comparison, so it can be a large one.
_JUDGED_WHOLE_UP_TO = 1 << 25
# If the inputs are not identical, the recorded run is blamed only this far beyond rounding.
BEYOND_DOUBT = 10


def place_of(entry: Entry, site: Site, operation: str | None = None) -> Place:
    inside = (site.library_file, site.library_line) if site.file else (None, None)
    file, line = site.file or site.library_file, site.line or site.library_line
    key = entry.step, shown_phase(entry.phase), entry.module or None, operation or entry.operation
    return Place(*key, file, line, *inside)


def recorded_place(entry: Entry) -> Place:
    key = entry.step, shown_phase(entry.phase), entry.module or None, entry.operation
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
    if pairing.recorded.scale != pairing.entry.scale:
        return (
            f"The loss scale is {pairing.entry.scale:g} here, and {pairing.recorded.scale:g} there"
        )
    if pairing.recorded.roundoff != pairing.entry.roundoff:
        return "The runs compute it in other precisions"
    if is_same_call(pairing) and all(each.note.identical for each in pairing.reads):
        return "The same call on the same bits gives other bits"
    return "Its inputs have another shape or layout, or its arguments differ slightly"


def is_same_call(pairing: Pairing) -> bool:
    """Whether the recorded run made this very call, on inputs that differ only by rounding."""
    if not pairing.is_twin or pairing.has_other_arguments:
        return False
    return all(each.note.agrees and not each.is_pieced for each in pairing.reads)


def parting_at(pairing: Pairing, call: Call, match: Match, *, in_batch: bool) -> Parting:
    """Explain a call whose result has no equal, although its inputs show no difference."""
    operation, entry, recorded = call.operation, pairing.entry, pairing.recorded
    distance = match.to_partner if pairing.is_twin else None
    size, explained = distance and finite(distance.size), finite(match.explained)
    parting = Parting(place_of(entry, call.site), "", CODE, size, explained if size else None)
    unequal = [each for each in pairing.reads if not each.note.agrees]
    if operation.brings_data:
        return replace(parting, cause=DATA, reason="Other data comes into torch here")
    is_same_draw = operation.random and recorded and recorded.generator == entry.generator
    if is_same_draw and distance and pairing.has_other_numbers:
        return other_arguments(call, parting)
    if operation.random or (operation.draws_random_numbers and _arguments(call).get("dropout_p")):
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
        return _other_inputs(pairing, recorded, call, parting)
    if in_batch:
        reason = "One run has more inputs or positions, and they change the result for the others"
        if distance is None or unequal:
            reason += ". The trace cannot show whether that begins here or a little later"
        return replace(parting, cause=BATCH, reason=reason)
    if is_same_call(pairing) and distance:
        if any(_has_changed(pairing, each, call) for each in pairing.reads):
            reason = "It is given other data, which was changed outside torch"
            return replace(parting, cause=DATA, reason=reason)
        is_certain = all(each.note.identical for each in pairing.reads)
        is_certain |= distance.size > BEYOND_DOUBT * match.explained
        return _judged(call, parting, is_finite=math.isfinite(distance.size), is_certain=is_certain)
    if not pairing.has_other_arguments:
        reason = "Its inputs differ already, in a mask or another part that could not be compared"
        return replace(parting, cause=None, reason=reason)
    return other_arguments(call, parting)


def _arguments(call: Call) -> dict[str, Any]:
    names = (each.name for each in call.operation.function._schema.arguments)
    return {**dict(zip(names, call.args)), **call.kwargs}


def _has_changed(pairing: Pairing, read: Read, call: Call) -> bool:
    """numpy can write to a tensor after it was compared, which is then no fault of the call's."""
    partner = read.note.partner
    if partner is None or not read.note.identical or call.operation.written:
        return False
    value = pairing.run.values[partner]
    whole = whole_of(read.tensor)
    is_data = not pairing.run.maker(partner).reads and whole.shape == value.shape
    return is_data and Measured(whole).sketch(value.order).digest != value.digest


def other_arguments(call: Call, parting: Parting) -> Parting:
    numbers = [
        f"{name}={value!r}"
        for name, value in _arguments(call).items()
        if isinstance(value, (int, float, str))
    ]
    given = f". This run gives it {', '.join(numbers[:4])}" if numbers else ""
    return replace(parting, reason=f"The call has other arguments, or reads other elements{given}")


def _other_inputs(pairing: Pairing, recorded: Entry, call: Call, parting: Parting) -> Parting:
    """The recorded call may read other data, or the result of a call that this run left out."""
    if len(recorded.reads) == len(pairing.reads):
        for read, theirs in zip(pairing.reads, recorded.reads):
            maker = pairing.run.maker(theirs)
            if read.note.agrees and theirs not in pairing.run.claimed:
                if maker.operation not in (INPUT, WEIGHT):
                    # The same operation may also serve elsewhere, as in loading the next batch.
                    if pairing.run.first_call_between(read.note.partner, theirs):
                        return only_recorded(maker)
                    continue
                if pairing.has_other_arguments:
                    return other_arguments(call, parting)
                cause = DATA if maker.operation == INPUT else WEIGHTS
                return replace(parting, cause=cause, reason=f"It is given other {cause}")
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

"""Give one call of a running program to the judge, whole or in parts."""

from __future__ import annotations

import cmath
import random
import sys
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from ..judge import parts
from ..judge.compare import judge
from ..judge.definitions import PlainCall
from ..judge.parts import Focus
from ..judge.plain import named_arguments, plain_call
from ..judge.record import Accuracy
from ..judge.records import record_of
from ..judge.reference import Reference, map_tensors, outputs_of, tensors_in, to_array
from ..judge.verdicts import Judgement, NoReferenceError, Verdict
from .calls import Call, Overwritten, PendingCall
from .interruptions import reraise_interruption
from .operations import Operation
from .tensors import floats_in, is_dense, is_freed, locate

# A call that cannot be cut is judged whole if that adds no more than this to the process's memory.
_SHARE_OF_MEMORY, _BYTES_PER_ELEMENT = 0.2, 32
# A loss scale of 2^24 would not lift a smaller gradient into f16, and no optimiser could use it.
_BEYOND_SCALING = 2.0**-48
# How many random roundings of the inputs are tried for `near_singular`.
_DRAWS = 8


@dataclass(frozen=True)
class Examination:
    """The worst of the judgements on a call's parts. Its mismatch indexes the whole result."""

    # The call as it was judged, which for attention is without its dropout.
    call: Call
    judgement: Judgement
    in_part: bool
    # Whether the inputs are finite, and whether float64's result is.
    inputs_finite: bool = True
    exact_finite: bool = True
    # Whether moving the inputs by one rounding gives a NaN or an infinity in float64 too.
    near_singular: bool = False
    # How much of float64's result the type flushed to zero, by the sum of magnitudes.
    flushed_share: float = 0.0
    largest_flushed: float = 0.0


class Examiner:
    def __init__(self, whole_up_to: int) -> None:
        self._limit = whole_up_to
        # Several observers may ask about one call.
        self._latest: Examination | None = None

    def cut_before(self, call: PendingCall) -> list[PlainCall]:
        """Copy parts of the arguments of a large in-place call that is about to run."""
        operation, args, kwargs = call.operation, call.args, call.kwargs
        targets = operation.targets(args, kwargs)
        result = targets[0] if operation.returns_tensors else targets
        try:
            whole = plain_call(operation.function, args, kwargs, result)
        except NoReferenceError:
            return []
        return [
            part._replace(args=map_tensors(lambda each: each.to("cpu", copy=True), part.args))
            for part in self._parts(operation, whole, number=call.number)
        ]

    def examine(self, call: Call, focus: Focus | None = None) -> Examination:
        """Judge a call that has run. Raise NoReferenceError if that cannot be done.

        If the call is too large to judge whole, `focus` picks the part.
        """
        if focus is None and self._latest and self._latest.call is call:
            return self._latest
        try:
            examination = self._examine(call, focus)
        except NoReferenceError as failure:
            reraise_interruption(failure)
            raise
        self._latest = None if focus else examination
        return examination

    def forget_call(self) -> None:
        self._latest = None

    def is_wrong_again(self, call: Call, focus: Focus | None = None) -> bool | None:
        """Call a wrong kernel a second time. Return None if its inputs are gone or it is random."""
        if call.target_lost or call.operation.random:
            return None
        try:
            return self.examine(called_again(call), focus).judgement.verdict is Verdict.WRONG
        except (NoReferenceError, RuntimeError) as failure:  # there may be no memory for it
            reraise_interruption(failure)
            return None

    def _examine(self, call: Call, focus: Focus | None) -> Examination:
        if call.reference:
            # Why a graph gives a NaN is found by replaying it, so only the verdict matters here.
            return Examination(call, call.reference.judge(), call.reference.in_part)
        _check_repeatable(call)
        call = _without_dropout(call)
        operation, cut = call.operation, None if focus else call.overwritten.parts
        args = _with_stand_in(call) if call.target_lost and cut is None else call.arguments_before()
        whole = plain_call(operation.function, args, call.kwargs, call.result)
        if focus and operation.on_lists:
            whole = _with_one_result(whole, outputs_of(call.result)[focus.output])
        # The program's own dispatch modes, such as a counter of FLOPs, must not see the judge.
        with torch._C._DisableTorchDispatch():
            if cut is None:
                cut = self._parts(operation, whole, number=call.number, focus=focus)
            examined = [_examine_part(call, part) for part in cut]
        if not examined:
            raise NoReferenceError("it is too large to copy, and cannot be cut into parts")
        worst = max(examined, key=lambda e: (e.judgement.verdict.severity, e.flushed_share))
        is_wrong = worst.judgement.verdict is Verdict.WRONG
        if is_wrong and operation.writes_twice and operation.writes_twice(_arguments(call)):
            raise NoReferenceError("its indices repeat, so that any of several results is right")
        return replace(worst, in_part=parts.size_of(whole) > self._limit or operation.on_lists)

    def _parts(
        self, operation: Operation, whole: PlainCall, *, number: int, focus: Focus | None = None
    ) -> list[PlainCall]:
        # The call's number chooses the parts, so that a second call is judged in the same ones.
        items, limit, rng = [whole], self._limit, random.Random(number)
        if operation.on_lists:
            items, limit = [*parts.items_of(whole, rng, focus)], limit // 4
            if focus:
                results = enumerate(outputs_of(items[0].result))
                focus = focus._replace(output=next(at for at, each in results if each is not None))
        options = {"elementwise": operation.elementwise, "limit": limit, "rng": rng, "focus": focus}
        cut = (part for item in items for part in parts.parts_of(item, **options))  # type: ignore[arg-type]
        # A part without arguments has only its shape compared.
        return [e for e in cut if not e.args or _fits_in_memory(parts.size_of(e) - self._limit)]


def _with_one_result(whole: PlainCall, tensor: Any) -> PlainCall:
    """Once an optimiser's state has overflowed, no kernel could get the weight right."""
    if not any(each is tensor for each in tensors_in(whole.result)):
        return whole
    return whole._replace(result=map_tensors(lambda e: e if e is tensor else None, whole.result))


def _fits_in_memory(elements: int) -> bool:
    if elements <= 0 or sys.platform == "win32":
        return True
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
    return elements * _BYTES_PER_ELEMENT <= peak * _SHARE_OF_MEMORY


def called_again(call: Call) -> Call:
    """Repeat a call on the same inputs, with copies of the tensors that it changes."""
    operation, copies = call.operation, call.overwritten.copies
    if any(map(is_freed, tensors_in((call.args, call.kwargs)))):
        raise NoReferenceError("the memory of its inputs has been freed")
    fresh = {
        id(each): each.new_empty_strided(each.shape, each.stride()).copy_(
            copies.get(id(each), each)
        )
        for each in operation.changed(call.args, call.kwargs)
    }
    args, kwargs = map_tensors(lambda value: fresh.get(id(value), value), (call.args, call.kwargs))
    result = operation.function(*args, **kwargs)
    result = result if operation.returns_tensors else operation.targets(args, kwargs)
    before = {id(fresh[key]): copy for key, copy in copies.items() if key in fresh}
    return call._replace(
        args=args,
        kwargs=kwargs,
        overwritten=Overwritten(copies=before),
        result=result,
        outputs=floats_in([result]),
    )


def _examine_part(call: Call, part: PlainCall) -> Examination:
    record = record_of(part.name)
    reference = Reference(part.function, part.args, part.kwargs, record=record, terms=part.terms)
    outputs = outputs_of(part.result)
    if call.operation.has_scratch_outputs:
        outputs = outputs[:1]
    judgement = judge(reference, outputs, lenient=True)
    if mismatch := judgement.mismatch:
        output, index = _place_in_result(call.result, outputs[mismatch.output], mismatch.index)
        judgement = replace(judgement, mismatch=replace(mismatch, output=output, index=index))
    flushed = [_flushed(*pair) for pair in zip(outputs, reference.outputs)]
    share, largest = max(flushed)
    return Examination(
        call=call,
        judgement=judgement,
        in_part=False,
        inputs_finite=reference.inputs_are_finite,
        exact_finite=all(np.isfinite(each).all() for each in reference.outputs if each is not None),
        near_singular=_is_near_singular(reference, judgement, outputs),
        flushed_share=share,
        largest_flushed=largest,
    )


def _is_near_singular(reference: Reference, judgement: Judgement, outputs: list[Any]) -> bool:
    mismatch = judgement.mismatch
    if judgement.verdict is not Verdict.WRONG or not mismatch or cmath.isfinite(mismatch.actual):
        return False
    rng, epsilon = np.random.default_rng(0), torch.finfo(floats_in(outputs)[0].dtype).eps

    def finite_elements(share: float) -> int:
        moved = reference.run(lambda _, x: x * (1 + share * rng.uniform(-1, 1, x.shape)))
        return sum(int(np.isfinite(each).sum()) for each in moved if each is not None)

    return min(finite_elements(epsilon) for _ in range(_DRAWS)) < finite_elements(0)


def _flushed(tensor: Any, exact: Any) -> tuple[float, float]:
    """Return the share of a result that its type flushed to zero, and the largest value lost."""
    if tensor is None or exact is None or not tensor.is_floating_point():
        return 0.0, 0.0
    actual = to_array(tensor)
    if actual.shape != exact.shape or actual.all():
        return 0.0, 0.0
    info, sizes = torch.finfo(tensor.dtype), np.abs(exact)
    lost = sizes[(actual == 0) & (sizes < info.tiny * info.eps) & (sizes > _BEYOND_SCALING)]
    if not lost.any():
        return 0.0, 0.0
    return float(lost.sum() / sizes.sum(where=np.isfinite(sizes))), float(lost.max())


def _place_in_result(result: Any, part: Any, index: tuple[int, ...]) -> tuple[int, tuple[int, ...]]:
    """Turn an index into a view of one of the results into an index into that result."""
    address = part.storage_offset() + sum(at * step for at, step in zip(index, part.stride()))
    for position, whole in enumerate(outputs_of(result)):
        if whole is None or not torch._C._is_alias_of(whole, part):
            continue
        inside, index_in_whole = locate(whole, address)
        if inside:
            return position, index_in_whole
    return 0, index


def _check_repeatable(call: Call) -> None:
    operation, given = call.operation, [*tensors_in((call.args, call.kwargs))]
    if operation.no_reference:
        raise NoReferenceError(operation.no_reference)
    if operation.is_ambiguous and operation.is_ambiguous(_arguments(call)):
        raise NoReferenceError("more than one result is right")
    if not all(map(is_dense, given)):
        raise NoReferenceError("sparse and nested tensors are not judged")
    if any(map(is_freed, given)):
        raise NoReferenceError("the memory of its inputs has been freed")


def _arguments(call: Call) -> Any:
    return named_arguments(call.operation.function, call.args, call.kwargs)


def _without_dropout(call: Call) -> Call:
    """Run fused attention again without its dropout, so that there is something to judge."""
    function, kernel = call.operation.function, call.operation.dropout_kernel
    if not kernel or not _arguments(call).dropout_p:
        return call
    given = {**vars(_arguments(call)), "dropout_p": 0.0}
    if call.operation.accuracy is Accuracy.GRADIENT:
        forward = getattr(torch.ops.aten, kernel).default
        outputs = forward(**_accepted_by(forward, {**given, "compute_log_sumexp": True}))
        given.update(out=outputs[0], logsumexp=outputs[1])
    kwargs = _accepted_by(function, given)
    return call._replace(args=(), kwargs=kwargs, result=function(**kwargs))


def _accepted_by(function: Any, given: dict[str, Any]) -> dict[str, Any]:
    return {
        each.name: given[each.name] for each in function._schema.arguments if each.name in given
    }


def _with_stand_in(call: Call) -> Any:
    """Replace the overwritten target by the result, with 1 wherever that is not finite.

    The other arguments then show whether they alone make a NaN, as a division by zero does.
    """
    stand_ins = {id(each): each.nan_to_num(1.0, 1.0, 1.0) for each in call.overwritten.tensors}
    return map_tensors(lambda each: stand_ins.get(id(each), each), call.args)

"""Follow a wrong tensor forwards, to tell whether its error reaches a result.

Its twin holds the right values, in the same type and layout. Each call that reads the tensor is
made again on the twin, which gives the twin of that call's result. A twin that hardly differs from
the program's tensor is dropped.
"""

from __future__ import annotations

import enum
import math
from typing import Any, NamedTuple

import torch

from ....judge.plain import named_arguments
from ....judge.record import Accuracy, Magnifier, Products
from ....judge.reference import is_inexact, map_tensors, tensors_in
from ...calls import Call
from ...examination import called_again
from ...history import History, Version
from ...tensors import has_values, is_finite, layout_of, storage_of, tensor_in
from .conditioning import subtracts_a_constant
from .magnification import LOST, RightValues, relative_error

# A tensor is still wrong if it is off by this share of its norm. One rounding to bf16 gives 0.002.
_WRONG = 0.02
# After a difference of two tensors, so it is if this share of its elements has lost a leading
# digit. After `1 + tanh(x)` those would only be the tails.
_LOST_SHARE = 0.1
# A difference that is added to other values, as in guidance, must leave the sum off by this share.
_WRONG_SUM = 0.08
# A difference that grows by more than this is being used, as for a derivative.
_GROWTH = 8
# About as many as one layer of a model has results.
_MOST_TWINS = 48
# The calls that may be followed. One whose inputs are still wrong counts for less. After these,
# only a sampled call is followed, and then the next few.
_FIRST_CALLS, _LATER_CALLS, _COST_WHILE_WRONG = 256, 16, 1 / 64


class _Stage(enum.Enum):
    """What has become of a small difference."""

    # It has at most been moved, scaled down or averaged. `SIZE` has lost its sign as well.
    RESIDUAL = enum.auto()
    SIZE = enum.auto()
    # Something else has been computed from it.
    USED = enum.auto()


class _Twin(NamedTuple):
    storage: Any
    # Whether a module made it, so that it is a model's output if code outside reads it.
    in_module: bool
    stage: _Stage
    # It is a total or a mean of a wrong tensor, which counts however little it is off.
    is_summary: bool = False


class Twins:
    """The twins of all the tensors that one magnified rounding has changed."""

    def __init__(self, history: History, call: Call, right: RightValues) -> None:
        output = call.outputs[0]
        storage = storage_of(output).clone()
        _view(storage, output)[right.where] = right.values.to(output.dtype).to(output.device)
        stage = _Stage.RESIDUAL if call.operation.joins else _Stage.USED
        first = _Twin(storage, bool(call.site.module_call), stage)
        self._compares, self._is_for_a_log = right.compares, right.is_for_a_log
        self._twins: dict[Version, _Twin] = {call.versions_written[0]: first}
        self._unread = set(self._twins)
        # The twins differ only where the replay reached, which stands for the rest as well.
        self._share = right.share
        self._least_error = _WRONG * math.sqrt(right.share)
        self._calls_left: float = _FIRST_CALLS
        operation = call.operation
        self._counts_elements = operation.magnifies is Magnifier.DISTANCE or (
            operation.magnifies is Magnifier.DIFFERENCE and not subtracts_a_constant(call)
        )
        # A new model hardly depends on positions yet, but it learns from the wrong ones. And in
        # a layer, a twin that differs only in part would stop standing for the rest.
        self._ends_at_layers = operation.magnifies is Magnifier.ANGLE or self._share < 1
        terms = call.remembered.operands if operation.joins else ()
        self._sources = set(history.sources(terms, depth=2))

    def are_gone(self) -> bool:
        return all(each.readable() is None for each in self._twins)

    def is_wrong_in_memory(self, tensor: Any) -> bool:
        current = (each for each in self._twins if not each.replaced and _lies_in(tensor, each))
        return any(self.is_wrong(tensor, each) for each in current)

    def is_wrong(self, tensor: Any, version: Version) -> bool:
        twin = self._twins.get(version)
        if twin is None or self._is_a_measure(tensor, twin):
            return False
        return self._is_off(tensor, twin)

    def _is_off(self, tensor: Any, twin: _Twin) -> bool:
        if not has_values(tensor):
            return False
        right = _view(twin.storage, tensor)
        if twin.is_summary or not is_inexact(tensor):
            return not torch.equal(tensor, right)
        return self._differs(tensor, right)

    def _is_a_measure(self, tensor: Any, twin: _Twin) -> bool:
        """Whether it only says how close two results are, so that a small value is right enough."""
        if twin.stage is _Stage.SIZE and self._compares:
            return True
        # A model may return statistics too, but a whole tensor that it returns is its result.
        is_logged = self._is_for_a_log and (not twin.in_module or tensor.numel() == 1)
        return is_logged and twin.stage is not _Stage.USED

    def wrong_and_unread(self) -> bool:
        """Whether the program still holds a wrong tensor that no call has read."""
        return any(each in self._twins and each.readable() is not None for each in self._unread)

    def follow(self, call: Call) -> str | None:
        """Return how the error has reached a result, if it has with this call."""
        if self._twins.keys().isdisjoint(call.versions_read):
            return None
        self._unread.difference_update(call.versions_read)
        self._calls_left = max(self._calls_left, _LATER_CALLS if call.sampled else 0)
        if self._calls_left <= 0:
            return None
        given = tensors_in((call.args, call.kwargs))
        read = [(each, v) for each, v in zip(given, call.versions_read) if v in self._twins]
        twins = [self._twins[version] for _, version in read]
        if all(self._ends_as_a_measure(call, each, self._twins[version]) for each, version in read):
            return None
        # An overwritten tensor can no longer be compared, so the call's result has to show it.
        written = {*map(id, call.operation.changed(call.args, call.kwargs))}
        intact = [(each, version) for each, version in read if id(each) not in written]
        is_wrong = any(self.is_wrong(*each) for each in intact)
        self._calls_left -= _COST_WHILE_WRONG if is_wrong else 1
        from_module = any(each.in_module for each in twins)
        if is_wrong and (use := self._use_as_a_result(call, from_module=from_module)):
            return use
        if self._is_added_back(call):
            return None
        if not _can_repeat(call) or (call.operation.unread_first and not call.operation.written):
            return None
        right = self._repeated(call, {id(each): self._twins[version] for each, version in read})
        for at, actual in enumerate(tensors_in(call.result)):
            if at < len(right) and right[at].shape == actual.shape and has_values(actual):
                if _is_index(actual):
                    changed = (actual != right[at]).sum() / actual.numel() / self._share
                    # What is good enough for a log may not be for choosing the nearest point.
                    are_off = (self._is_off(each, self._twins[v]) for each, v in intact)
                    if changed >= _LOST_SHARE and any(are_off):
                        return f"changes what `{call.operation.title}` gives"
                else:
                    self._add(call, actual, right[at], sources=twins, was_wrong=is_wrong)
        return None

    def _ends_as_a_measure(self, call: Call, tensor: Any, twin: _Twin) -> bool:
        operation = call.operation
        # A difference that is the loss itself, such as `1 - cosine`, is meant to end near zero.
        is_loss = tensor.requires_grad and (operation.totals or tensor.numel() == 1)
        if twin.stage is not _Stage.USED and is_loss and not operation.domain:
            return True
        # `abs` may also only guard a square root.
        is_guard = operation.elementwise and (operation.domain or operation.joins)
        is_size = twin.stage is _Stage.SIZE or (_takes_the_size(call) and not operation.elementwise)
        is_size &= twin.stage is not _Stage.USED
        return self._compares and is_size and not (is_guard and len(call.versions_read) == 1)

    def _use_as_a_result(self, call: Call, *, from_module: bool) -> str | None:
        """Say why what this call reads is a result, if it is."""
        operation, site = call.operation, call.site
        if operation.unread_first and not operation.written:
            # `backward` begins with `ones_like(loss)`.
            is_loss = call.args[0].requires_grad and call.args[0].numel() == 1
            return "reaches the loss" if is_loss else None
        if operation.copied_argument is not None and not isinstance(call.result, torch.Tensor):
            return f"is in what the program reads{site.in_words()}"
        if from_module and not site.module_call:
            return "reaches the model's output"
        multiplies = operation.products in (Products.MATMUL, Products.CONVOLUTION)
        is_layer = site.module_call and (multiplies or operation.is_attention)
        if (is_layer and self._ends_at_layers) or operation.is_loss or not _can_repeat(call):
            name = "attention" if operation.is_attention else f"`{operation.title}`"
            return f"goes into {name}{site.in_words()}"
        return None

    def _is_added_back(self, call: Call) -> bool:
        """Whether a difference meets the values that it came from, which have the same error.

        So it does in Kahan's `(sum - before) - term`, and in guidance: `a + scale * (b - a)`.
        """
        return call.operation.joins and not self._sources.isdisjoint(call.versions_read)

    def _repeated(self, call: Call, twins: dict[int, _Twin]) -> list[Any]:
        """Make the call again on the twins. It must write to none of the program's memory."""
        operation = call.operation
        lost = [e for e in call.overwritten.tensors if call.target_lost and id(e) not in twins]
        # Writing the same elements again does no harm, and a sum can be put right afterwards.
        if lost and not (operation.moves or operation.joins):
            return []

        def argument(tensor: Any) -> Any:
            if id(tensor) not in twins:
                return call.overwritten.copies.get(id(tensor), tensor)
            twin = _view(twins[id(tensor)].storage, tensor)
            return twin - tensor if lost and operation.joins else twin

        args, kwargs = map_tensors(argument, (call.args, call.kwargs))
        return [*tensors_in(called_again(call._replace(args=args, kwargs=kwargs)).result)]

    def _add(
        self, call: Call, actual: Any, right: Any, *, sources: list[_Twin], was_wrong: bool
    ) -> None:
        operation = call.operation
        version = next(e.version for e in call.remembered.results if _lies_in(actual, e.version))
        is_summary = actual.numel() == 1 and was_wrong
        is_summary &= operation.totals or (any(e.is_summary for e in sources) and not _mixes(call))
        # A result that a later call overwrote while this one was queued cannot be compared.
        if not version.replaced and not self._lasts(call, actual, right, is_summary=is_summary):
            return
        earlier = next((v for v in call.versions_read if _lies_in(actual, v)), None)
        twin = self._twins.pop(earlier, None) if earlier else None
        storage = twin.storage if twin else storage_of(actual).clone()
        _view(storage, actual).copy_(right)
        stage = _stage_after(call, sources, is_for_a_log=self._is_for_a_log)
        if stage is _Stage.RESIDUAL and self._weights_a_gradient(call):
            stage = _Stage.USED
        self._twins[version] = _Twin(storage, bool(call.site.module_call), stage, is_summary)
        if not version.replaced and self.is_wrong(actual, version):
            self._unread.add(version)
        self._forget_oldest()

    def _weights_a_gradient(self, call: Call) -> bool:
        """Whether only the other factor is trained, as when an advantage multiplies a policy."""
        trained = [call.version_read(each) for each in call.inputs() if each.requires_grad]
        return bool(call.operation.scales and trained) and self._twins.keys().isdisjoint(trained)

    def _lasts(self, call: Call, actual: Any, right: Any, *, is_summary: bool) -> bool:
        if actual.dtype == torch.bool or is_summary:
            return not torch.equal(actual, right)
        actual, right = _at_least_f32(actual), _at_least_f32(right)
        if not all(map(is_finite, call.ranges)) and (right.isfinite() > actual.isfinite()).any():
            self._calls_left = 0  # the `Tracer` says whether a NaN matters, and what led to it
            self._twins.clear()
            return False
        if call.operation.written and storage_of(call.outputs[0]).nbytes() > call.outputs[0].nbytes:
            return True  # the rest of its memory may be wrong
        # Tiny probabilities may be far off and do no harm.
        if call.operation.normalises_rows:
            return relative_error(actual, right) >= self._least_error
        # A few lost elements may yet be picked out or divided by, unless other values swamp them.
        if not _mixes(call):
            return bool(_lost(actual, right).any()) or self._differs(actual, right)
        if call.operation.joins and self._counts_elements:
            return relative_error(actual, right) >= _WRONG_SUM * math.sqrt(self._share)
        return self._differs(actual, right)

    def _differs(self, actual: Any, right: Any) -> bool:
        actual, right = _at_least_f32(actual), _at_least_f32(right)
        if relative_error(actual, right) >= self._least_error:
            return True
        enough = _LOST_SHARE * self._share * actual.numel()
        return bool(self._counts_elements and _lost(actual, right).sum() >= enough)

    def _forget_oldest(self) -> None:
        """The first twin stays, since it may be a table that the program reads again."""
        first, *others = self._twins.items()
        in_use = [each for each in others if each[0].storage() is not None]
        self._twins = dict([first, *in_use[-_MOST_TWINS:]])
        self._unread.intersection_update(self._twins)


def _can_repeat(call: Call) -> bool:
    """Whether a second call leaves the program and its random numbers as they are."""
    operation = call.operation
    if operation.custom or operation.asserts_on_nan or operation.no_reference:
        return False
    if operation.is_attention and operation.draws_random_numbers:
        return not getattr(
            named_arguments(operation.function, call.args, call.kwargs), "dropout_p", 1
        )
    return operation.returns_tensors and not operation.draws_random_numbers


def _stage_after(call: Call, sources: list[_Twin], *, is_for_a_log: bool) -> _Stage:
    operation, stages = call.operation, {each.stage for each in sources}
    if _Stage.USED in stages:
        return _Stage.USED
    if _takes_the_size(call):
        return _Stage.SIZE
    before = min(each.magnitude for each in call.versions_read)
    is_scaled_down = operation.scales and call.versions_written[0].magnitude <= _GROWTH * before
    keeps_values = operation.accuracy is Accuracy.EXACT or operation.totals or is_scaled_down
    # It adds an epsilon, or another statistic.
    adds_little = operation.joins and (len(call.versions_read) == 1 or is_for_a_log)
    return sources[0].stage if keeps_values or adds_little else _Stage.USED


def _takes_the_size(call: Call) -> bool:
    is_square = call.operation.scales > 0 and len(set(call.versions_read)) < len(call.versions_read)
    return call.operation.drops_sign or is_square


def _mixes(call: Call) -> bool:
    """Whether it adds up different tensors or elements."""
    operation = call.operation
    if operation.moves or operation.gathers:
        return False
    return not operation.elementwise or (operation.joins and len(call.versions_read) > 1)


def _is_index(tensor: Any) -> bool:
    """An integer gets no twin. As an index it could be out of range, which stops a GPU."""
    return not (is_inexact(tensor) or tensor.dtype == torch.bool)


def _lies_in(tensor: Any, version: Version) -> bool:
    return version.storage() is storage_of(tensor)


def _lost(actual: Any, right: Any) -> Any:
    return (actual - right).abs() > LOST * right.abs()


def _at_least_f32(tensor: Any) -> Any:
    return tensor if tensor.is_complex() or tensor.dtype == torch.float64 else tensor.float()


def _view(storage: Any, tensor: Any) -> Any:
    """Return the elements of `storage` that lie where `tensor` does in its own."""
    return tensor_in(storage, *layout_of(tensor))

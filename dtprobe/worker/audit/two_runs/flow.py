"""Follow a program's values from call to call, in the same way in both runs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import torch

from ...judge.reference import is_inexact, tensors_in
from ..calls import Call
from ..observer import Context, Observer
from ..sites import FORWARD, OPTIMISER, Site
from ..tensors import ByStorage, fills_storage, local_part, whole_of
from . import entries
from .entries import (
    ModuleNames,
    Phases,
    can_be_sketched,
    hash_with_view,
    roundoff_of,
    sketchable_in,
)
from .set_up import SetUp
from .trace import EVALUATION, INPUT, LOCKED_BY_MODEL, PART, UPDATE, WEIGHT, Entry

Note = TypeVar("Note")
_COPY = torch.ops.aten.copy_.default
_LEAVES_OUT_WORKERS = "leaves out workers that compute, since they may share their tasks otherwise"


class Read(NamedTuple):
    tensor: Any
    note: Any
    is_weight: bool
    # Whether several calls have each written a part of it. The note is on the last of those.
    is_pieced: bool = False
    scale: float = 1.0


class _Contents(Generic[Note]):
    """What is known of one version of a tensor's memory."""

    __slots__ = (
        "earlier",
        "in_model",
        "is_pieced",
        "note",
        "roundoff",
        "scale",
        "sources",
        "step",
        "version",
    )

    def __init__(self, version: Any, note: Note | None, *, in_model: bool) -> None:
        self.version, self.note, self.in_model = version, note, in_model
        # The note on what the memory held before code that was not recorded wrote to it.
        self.earlier: Note | None = None
        # The unit roundoff of the coarsest type that it was cast to, on its way here.
        self.roundoff = 0.0
        # The notes on the parts of it that came in as weights or as data in this step.
        self.sources: dict[Any, Note] = {}
        self.step = 0, False
        self.is_pieced = False
        # The factor that a GradScaler has put into it.
        self.scale = 1.0


class Flow(Observer, Generic[Note]):
    """Keeps a note on each value. What the note is depends on the subclass.

    Three things differ too much between sound runs to be followed call by call. A cast is the value
    that it casts, and so is what a GradScaler has scaled. Whatever enters a module from outside is
    a source, however it was loaded. An optimiser's step is one call, whose results are the weights.
    """

    def __init__(self, context: Context, path: str) -> None:
        super().__init__(context)
        # The trace, and why it cannot be used.
        self.path, self.error = path, ""
        self._has_begun = False
        self._contents: ByStorage[_Contents[Note]] = ByStorage()
        self._modules, self._set_up = ModuleNames(context.names), SetUp()
        self._phases = Phases()
        # The kind of lock that the trace has, once this run has its key.
        self.locked_by = 0
        # How many calls came before that.
        self.calls_before = 0
        # The optimiser's step that is under way, and the settings that it began with.
        self._updating: Site | None = None
        self.settings: dict[str, float] = {}
        self.is_following = True
        # The operation that is being followed, and its phase.
        self.reader, self.phase = "", FORWARD

    def begin(self, process: str) -> None:
        """Open this process's trace, at its first call."""
        raise NotImplementedError

    def has_begun(self) -> bool:
        """A worker of `multiprocessing` is left out, unless and until it becomes a rank."""
        if not self._has_begun:
            process = self.context.process_name()
            self._has_begun = "worker" not in process and "'s " not in process
            self.error = "" if self._has_begun else _LEAVES_OUT_WORKERS
            if self._has_begun:
                self.begin(process)
        return self._has_begun

    def use_key(self, kind: int, tensors: Sequence[Any], call: Call) -> bool:
        """Lock or open the trace with one of these tensors. Return whether it begins here."""
        raise NotImplementedError

    def source(self, entry: Entry, tensor: Any, site: Site, earlier: Note | None) -> Note:
        """Return the note on a tensor that comes in. `earlier` is on what its memory held."""
        raise NotImplementedError

    def computed(
        self, entry: Entry, call: Any, reads: Sequence[Read], outputs: Sequence[Any]
    ) -> Sequence[Note]:
        raise NotImplementedError

    def updated(
        self, entry: Entry, weights: Sequence[Any], site: Site, earlier: Sequence[Note | None]
    ) -> Sequence[Note]:
        raise NotImplementedError

    def part_taken(self, entry: Entry, note: Note, tensor: Any, site: Site) -> None:
        """No call sees a view. So say which slice of a value the program has cast or read out."""
        raise NotImplementedError

    def part_written(self, note: Note, rest: Note) -> None:
        """The note on a part that a call has written now stands for the rest of the tensor too."""

    def entry_at(self, site: Site, module: str, operation: str, **fields: Any) -> Entry:
        place = entries.place_in_code(site)
        return Entry(site.step, self.phase, module, operation, *place, **fields)

    def escaped(self, tensor: Any, site: Site) -> None:
        if not (self.locked_by and self.is_following and can_be_sketched(tensor)):
            return
        known = self._contents.get(tensor)
        if known and known.note is not None and not fills_storage(tensor):
            entry = self.entry_at(site, "", PART, views=entries.hash_of_part(tensor))
            self.part_taken(entry, known.note, tensor, site)

    def observe(self, call: Any) -> None:
        if not (self.has_begun() and self.is_following):
            return
        if call.site.phase == OPTIMISER:
            if self._updating and self._updating.optimiser() is not call.site.optimiser():
                self.end_update()
            if not self._updating and (optimiser := call.site.optimiser()) is not None:
                self.settings = entries.settings_of(optimiser)
            self._updating = call.site
            return
        if self._updating:
            self.end_update()
        self.phase = self._phases.of(call)
        if isinstance(call.result, (int, float)):
            for tensor in tensors_in(call.args):
                self.escaped(tensor, call.site)
        elif outputs := sketchable_in((call.result,)):
            operation = call.operation
            given = call.args[1:] if operation.unread_first else call.args
            if call.kwargs:
                given = (*given, *(e for k, e in call.kwargs.items() if k not in operation.buffers))
            inputs = [] if operation.brings_data else sketchable_in(given)
            # The program's own dispatch modes, such as a counter of FLOPs, must not see this work.
            with torch._C._DisableTorchDispatch():
                if self.locked_by < LOCKED_BY_MODEL:
                    self._look_for_key(call, inputs, outputs)
                in_scaler = call.site.in_grad_scaler
                if self.locked_by and not (
                    in_scaler and self._follow_scaler(call, inputs, outputs)
                ):
                    self._follow(call, given, inputs, outputs)
                if self.locked_by < LOCKED_BY_MODEL:
                    self._set_up.note(call, inputs, outputs)

    def _look_for_key(self, call: Call, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        for kind, tensors in self._set_up.keys(call, inputs, outputs):
            if kind <= self.locked_by:
                return
            if tensors and self.use_key(kind, tensors, call):
                self.locked_by, self._contents = kind, ByStorage()
                self.context.watch_escapes()
                return
        self.calls_before += 1

    def _follow_scaler(self, call: Call, inputs: Sequence[Any], outputs: Sequence[Any]) -> bool:
        """A GradScaler multiplies the loss, and so its gradient, and later undoes that in place."""
        if call.operation.function is torch.ops.aten.mul.Tensor and inputs[-1].numel() == 1:
            changes, scale = [(inputs[0], outputs[0])], inputs[-1].item()
        else:
            changes, scale = [(each, each) for each in outputs], 1.0
        for before, after in changes:
            if (known := self._contents.get(before)) is not None:
                contents = self._keep(after, _latest_note(known), in_model=known.in_model)
                contents.roundoff, contents.scale = known.roundoff, scale or 1.0
        # The backward pass of the last view before the loss is taken for the scaler's too.
        return call.site.phase == FORWARD or scale != 1

    def _follow(self, call: Call, given: Any, tensors: list[Any], outputs: list[Any]) -> None:
        operation, site = call.operation, call.site
        module, self.reader = self._modules.at(site), operation.title
        reads, roundoff = [], entries.roundoff_of_call(call, outputs[0])
        scale, views = 1.0, 0
        for tensor in tensors:
            views = hash_with_view(views, tensor.storage_offset(), tensor.shape, tensor.stride())
            contents = self._contents_of(tensor, call)
            scale = scale if contents.scale == 1 else contents.scale
            reads.append(self._read(tensor, contents, site, module))
            roundoff = max(roundoff, contents.roundoff, roundoff_of(tensor.dtype))
        if _is_cast(call) and reads and is_inexact(tensors[0]) == is_inexact(outputs[0]):
            in_model = bool(module) or contents.in_model
            self.escaped(tensors[0], site)
            contents = self._keep(outputs[0], reads[0].note, in_model=in_model)
            contents.roundoff, contents.scale = roundoff, scale
            return
        entry = self.entry_at(
            site,
            module,
            operation.title,
            numbers=entries.hash_of_numbers(given),
            views=views,
            roundoff=roundoff,
            scale=scale,
            compiled=operation.is_graph,
            generator=entries.generator_state(outputs[0].device) if operation.random else 0,
        )
        kept = outputs[:1] if operation.has_scratch_outputs else outputs
        notes = self.computed(entry, call, reads, kept)
        for at, tensor in enumerate(outputs):
            note = notes[at if at < len(kept) else 0]
            is_pieced = bool(operation.written) and not fills_storage(tensor)
            if is_pieced and (rest := self._contents.get(tensor)) and rest.note is not None:
                self.part_written(note, rest.note)
            contents = self._keep(tensor, note, in_model=bool(module))
            contents.is_pieced, contents.scale = is_pieced, scale

    def _contents_of(self, tensor: Any, call: Any) -> _Contents[Note]:
        known = self._contents.get(tensor)
        if known is not None and known.version in call.versions_read:
            return known
        contents = self._keep(tensor, None, in_model=False)
        if known is not None:
            # A gradient that comes back from other ranks is still scaled.
            contents.earlier, contents.scale = (
                _latest_note(known),
                known.scale if call.scaled else 1.0,
            )
        return contents

    def _keep(self, tensor: Any, note: Note | None, *, in_model: bool) -> _Contents[Note]:
        contents = _Contents(self.context.history.version_of(tensor), note, in_model=in_model)
        self._contents.set(tensor, contents)
        return contents

    def _read(self, tensor: Any, contents: _Contents[Note], site: Site, module: str) -> Read:
        whole = whole_of(tensor)
        is_weight = type(whole) is torch.nn.Parameter
        if contents.note is not None and (contents.in_model or not (module or contents.sources)):
            return Read(tensor, contents.note, is_weight, contents.is_pieced, contents.scale)
        source = whole if is_weight else tensor
        # numpy can write to data without the audit seeing it, so each step reads it again.
        if not is_weight and contents.step < (step := (site.step, self.phase != EVALUATION)):
            contents.earlier, contents.sources = _latest_note(contents), {}
            contents.step = step
        part = source.storage_offset(), source.numel()
        if part not in contents.sources:
            if contents.note is not None and not (module and site.phase == FORWARD):
                return Read(tensor, contents.note, is_weight, scale=contents.scale)
            past = self._set_up.past_of(source)
            name = (
                self.context.names.of_known_weight(whole)
                if fills_storage(source) or is_weight
                else ""
            )
            entry = self.entry_at(
                site,
                module,
                WEIGHT if is_weight else INPUT,
                roundoff=max(contents.roundoff, roundoff_of(source.dtype), past.roundoff),
                scale=contents.scale,
                generator=past.generator,
                name=entries.without_wrapper(name),
            )
            earlier = contents.earlier if contents.note is None else contents.note
            contents.sources[part] = self.source(entry, source, site, earlier)
        return Read(tensor, contents.sources[part], is_weight, scale=contents.scale)

    def end_update(self) -> None:
        site, self._updating = self._updating, None
        optimiser = site and site.optimiser()
        if site is None or optimiser is None or not self.is_following:
            return
        weights, earlier = [], []
        for weight in (local_part(e) for group in optimiser.param_groups for e in group["params"]):
            known = self._contents.get(weight) if can_be_sketched(weight) else None
            # A weight that the optimiser left alone, or that the model never read, is left out.
            if known is not None and known.version.replaced:
                weights.append(weight)
                earlier.append(_latest_note(known))
        if weights:
            roundoff = max(roundoff_of(each.dtype) for each in weights)
            entry = self.entry_at(site, "", UPDATE, roundoff=roundoff)._replace(phase=OPTIMISER)
            with torch._C._DisableTorchDispatch(), torch.no_grad():
                notes = self.updated(entry, weights, site, earlier)
            for weight, note in zip(weights, notes):
                self._keep(weight, note, in_model=True)


def _is_cast(call: Call) -> bool:
    """Autograd copies a weight's gradient only if something else, such as a queue, holds it."""
    if call.operation.function is _COPY and fills_storage(call.result):
        return call.site.accumulates
    return call.operation.casts


def _latest_note(contents: _Contents[Note]) -> Note | None:
    if contents.sources:
        return next(reversed(contents.sources.values()))
    return contents.earlier if contents.note is None else contents.note

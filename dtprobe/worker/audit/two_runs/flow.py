"""Follow a program's values from call to call, in the same way in both runs."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import weakref
import zlib
from collections.abc import Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import torch

from ...judge.behaviours import epsilon_of, reduced_f32_modes
from ...judge.record import Products
from ...judge.reference import tensors_in
from ..observer import Context, Observer
from ..sites import FORWARD, OPTIMISER, Site
from ..tensors import ByStorage, fills_storage, has_values, is_freed, local_part
from .sketches import is_discrete
from .trace import INPUT, UPDATE, WEIGHT, Entry

Note = TypeVar("Note")
# DistributedDataParallel and `torch.compile` put a model inside a module of their own.
_WRAPPERS = re.compile(r"^(module\.|_orig_mod\.)+|(?<=\.)_orig_mod\.|\._orig_mod$")
_LEAVES_OUT_WORKERS = "leaves out workers that compute, since they may share their tasks otherwise"
_WRAPPED_MODELS = ("module", "_orig_mod")


class Read(NamedTuple):
    tensor: Any
    note: Any
    is_weight: bool
    # Whether several calls have each written a part of it. The note is on the last of those.
    is_pieced: bool = False


class _Contents(Generic[Note]):
    """What is known of one version of a tensor's memory."""

    __slots__ = (
        "earlier",
        "in_model",
        "is_pieced",
        "note",
        "roundoff",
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
        self.step = 0
        self.is_pieced = False


class Flow(Observer, Generic[Note]):
    """Keeps a note on each value. What the note is depends on the subclass.

    Three things differ too much between sound runs to be followed call by call. A cast is the value
    that it casts. Whatever enters a module from outside is a source, however it was loaded. An
    optimiser's step is one call, whose results are the weights.
    """

    def __init__(self, context: Context, path: str) -> None:
        super().__init__(context)
        # The trace, and why it cannot be used.
        self.path, self.error = path, ""
        self._has_begun = False
        self._contents: ByStorage[_Contents[Note]] = ByStorage()
        self._names: dict[int, tuple[Any, str, bool]] = {}
        self._updating: Site | None = None
        self.is_following = True
        # The operation that is being followed.
        self.reader = ""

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

    def observe(self, call: Any) -> None:
        if not (self.has_begun() and self.is_following):
            return
        if call.site.phase == OPTIMISER:
            if self._updating and self._updating.optimiser() is not call.site.optimiser():
                self.end_update()
            self._updating = call.site
            return
        if self._updating:
            self.end_update()
        if outputs := [each for each in tensors_in(call.result) if _can_be_sketched(each)]:
            # The program's own dispatch modes, such as a counter of FLOPs, must not see this work.
            with torch._C._DisableTorchDispatch():
                self._follow(call, outputs)

    def _follow(self, call: Any, outputs: list[Any]) -> None:
        operation, site = call.operation, call.site
        module, self.reader = self._name_of_module(site), operation.title
        given = call.args[1:] if operation.unread_first else call.args
        if call.kwargs:
            given = (*given, *(e for key, e in call.kwargs.items() if key not in operation.buffers))
        tensors = [] if operation.brings_data else [*filter(_can_be_sketched, tensors_in(given))]
        reads, roundoff = [], _roundoff(outputs[0].dtype)
        for tensor in tensors:
            contents = self._contents_of(tensor, call)
            reads.append(self._read(tensor, contents, site, module))
            roundoff = max(roundoff, contents.roundoff, _roundoff(tensor.dtype))
        if operation.casts and reads and is_discrete(tensors[0]) == is_discrete(outputs[0]):
            in_model = bool(module) or contents.in_model
            self._keep(outputs[0], reads[0].note, in_model=in_model).roundoff = roundoff
            return
        if operation.products is not Products.NONE and outputs[0].dtype == torch.float32:
            for mode in reduced_f32_modes(operation.products, outputs[0].device.type):
                roundoff = max(roundoff, epsilon_of(mode) / 2)
        entry = _entry(site, module, operation.title)._replace(
            arguments=_hash_of_arguments(given, tensors),
            roundoff=roundoff,
            scaled=call.scaled,
            compiled=operation.is_graph,
            generator=_generator_state(outputs[0].device) if operation.random else 0,
        )
        kept = outputs[:1] if operation.has_scratch_outputs else outputs
        notes = self.computed(entry, call, reads, kept)
        for at, tensor in enumerate(outputs):
            contents = self._keep(tensor, notes[at if at < len(kept) else 0], in_model=bool(module))
            contents.is_pieced = bool(operation.written) and not fills_storage(tensor)

    def _contents_of(self, tensor: Any, call: Any) -> _Contents[Note]:
        known = self._contents.get(tensor)
        if known is not None and known.version in call.versions_read:
            return known
        contents = self._keep(tensor, None, in_model=False)
        contents.earlier = _latest_note(known) if known else None
        return contents

    def _keep(self, tensor: Any, note: Note | None, *, in_model: bool) -> _Contents[Note]:
        contents = _Contents(self.context.history.version_of(tensor), note, in_model=in_model)
        self._contents.set(tensor, contents)
        return contents

    def _read(self, tensor: Any, contents: _Contents[Note], site: Site, module: str) -> Read:
        whole = tensor if tensor._base is None else tensor._base
        is_weight = type(whole) is torch.nn.Parameter
        if contents.note is not None and (contents.in_model or not (module or contents.sources)):
            return Read(tensor, contents.note, is_weight, contents.is_pieced)
        source = whole if is_weight else tensor
        # numpy can write to data without the audit seeing it, so each step reads it again.
        if not is_weight and contents.step < site.step:
            contents.earlier, contents.sources = _latest_note(contents), {}
            contents.step = site.step
        part = source.storage_offset(), source.numel()
        if part not in contents.sources:
            if contents.note is not None and not (module and site.phase == FORWARD):
                return Read(tensor, contents.note, is_weight)
            entry = _entry(site, module, WEIGHT if is_weight else INPUT)
            entry = entry._replace(roundoff=max(contents.roundoff, _roundoff(source.dtype)))
            earlier = contents.earlier if contents.note is None else contents.note
            contents.sources[part] = self.source(entry, source, site, earlier)
        return Read(tensor, contents.sources[part], is_weight)

    def end_update(self) -> None:
        site, self._updating = self._updating, None
        optimiser = site and site.optimiser()
        if site is None or optimiser is None or not self.is_following:
            return
        weights, earlier = [], []
        for weight in (local_part(e) for group in optimiser.param_groups for e in group["params"]):
            known = self._contents.get(weight) if _can_be_sketched(weight) else None
            # A weight that the optimiser left alone, or that the model never read, is left out.
            if known is not None and known.version.replaced:
                weights.append(weight)
                earlier.append(_latest_note(known))
        if weights:
            entry = _entry(site, "", UPDATE)
            entry = entry._replace(roundoff=max(_roundoff(each.dtype) for each in weights))
            with torch._C._DisableTorchDispatch(), torch.no_grad():
                notes = self.updated(entry, weights, site, earlier)
            for weight, note in zip(weights, notes):
                self._keep(weight, note, in_model=True)

    def _name_of_module(self, site: Site) -> str:
        """A module that no model holds, such as a function's wrapper, is part of its caller."""
        if (call := site.module_call) is None:
            return ""
        if (module := call.module()) is None:
            return self._name_of_module(call.caller)
        known = self._names.get(id(module))
        if known is None or known[0]() is not module:
            path = self.context.names.of_module(site) or ""
            is_held, path = path != type(module).__name__, _WRAPPERS.sub("", path)
            path = type(module).__name__ if path in _WRAPPED_MODELS else path
            known = self._names[id(module)] = weakref.ref(module), path, is_held
        _, path, is_held = known
        return path if is_held else self._name_of_module(call.caller) or path


def _latest_note(contents: _Contents[Note]) -> Note | None:
    if contents.sources:
        return next(reversed(contents.sources.values()))
    return contents.earlier if contents.note is None else contents.note


def _can_be_sketched(tensor: Any) -> bool:
    plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and not tensor.is_quantized
    return plain and has_values(tensor) and _roundoff(tensor.dtype) >= 0 and not is_freed(tensor)


@functools.lru_cache(maxsize=None)
def _roundoff(dtype: Any) -> float:
    """It is 0 for integers, and negative for a type such as packed fp4, which torch cannot read."""
    with contextlib.suppress(TypeError, RuntimeError):
        if dtype.is_floating_point or dtype.is_complex:
            return float(torch.finfo(dtype).eps) / 2
        return 0.0 if dtype is torch.bool or torch.iinfo(dtype).bits >= 8 else -1.0
    return -1.0


_file_name = functools.lru_cache(maxsize=1 << 10)(os.path.basename)


def _entry(site: Site, module: str, operation: str) -> Entry:
    file, line = site.library_file or site.file or "", site.library_line or site.line or 0
    key = site.step, site.phase, module, operation
    return Entry(*key, _file_name(file), line, 0, 0.0, False, False, 0, (), ())


def _hash_of_arguments(arguments: Sequence[Any], tensors: Sequence[Any]) -> int:
    plain = [each for each in arguments if not isinstance(each, torch.Tensor)]
    flat = [e for each in plain for e in (each if isinstance(each, list) else (each,))]
    numbers = [each for each in flat if isinstance(each, (int, float, str))]
    parts = [(each.storage_offset(), *each.shape, *each.stride()) for each in tensors]
    return zlib.crc32(repr((numbers, parts)).encode())


def _generator_state(device: Any) -> int:
    backend = torch if device.type == "cpu" else getattr(torch, device.type)
    state = backend.get_rng_state() if device.type == "cpu" else backend.get_rng_state(device)
    return zlib.crc32(state.numpy())

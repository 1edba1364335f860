"""Find where a call comes from: its module, and its line in the user's code."""

from __future__ import annotations

import gc
import os
import sys
import sysconfig
import weakref
from collections.abc import Sequence
from types import FrameType
from typing import Any, NamedTuple

import numpy as np
import torch

from .steps import Steps
from .tensors import floats_in, local_part, storage_of

FORWARD, BACKWARD, OPTIMISER = "forward", "backward", "optimiser"
# The sites of at least this many forward calls are remembered for the backward pass.
_REMEMBERED = 1 << 15
# `torch.compile` wraps a module in one of its own, which holds it under this name.
_COMPILED = "_orig_mod"
_TORCH = os.path.dirname(torch.__file__) + os.sep
_NUMPY = os.path.dirname(np.__file__) + os.sep
_WORKER = os.path.dirname(os.path.dirname(__file__)) + os.sep
_STANDARD_LIBRARY = sysconfig.get_path("stdlib") + os.sep
_current_node = torch._C._current_autograd_node
_next_node_number = torch._C._autograd._get_sequence_nr


class ModuleCall:
    """One call of a module. All the operations in that call have the same object."""

    __slots__ = ("caller", "model", "module")

    def __init__(self, module: Any, caller: Site) -> None:
        self.module, self.caller = weakref.ref(module), caller
        # A weak reference to the outermost module that is running.
        self.model: Any = caller.module_call.model if caller.module_call else self.module


class Site(NamedTuple):
    phase: str
    # The program's step, counted from 1.
    step: int
    # The innermost module that is running.
    module_call: ModuleCall | None = None
    # The innermost line of the user's own code.
    file: str | None = None
    line: int | None = None
    # The innermost line of an installed package, such as transformers, if it is further in.
    library_file: str | None = None
    library_line: int | None = None
    in_grad_scaler: bool = False
    in_checkpoint: bool = False
    # A weak reference to the optimiser whose step this is.
    optimiser: Any = None
    # The function of `torch.nn.functional` that makes the call, and the line in that function.
    function: tuple[str, int] | None = None
    # In the backward pass, autograd's name for the gradient being computed: `SqrtBackward0`.
    node: str | None = None

    @property
    def module(self) -> Any:
        """A weak reference to the innermost module, or None."""
        return self.module_call and self.module_call.module

    @property
    def recomputed(self) -> bool:
        """Whether a checkpoint is repeating this forward call during the backward pass."""
        return self.phase == FORWARD and self.node is not None

    @property
    def accumulates(self) -> bool:
        """Whether autograd is adding to a weight's `.grad`, or running the hooks that follow."""
        return (self.node or "").endswith("AccumulateGrad")

    def in_words(self) -> str:
        """Return " at train.py:12" for the innermost line outside torch, if there is one."""
        path, line = self.library_file or self.file, self.library_line or self.line
        return f" at {os.path.basename(path)}:{line}" if path else ""

    @property
    def code(self) -> tuple[Any, ...]:
        """What the calls from one line have in common, whichever module makes them."""
        return self.phase, self.file, self.line, self.library_file, self.library_line


# Whose code a file holds. These are plain numbers, since the loop that reads the stack runs for
# every call, and looking up a member of an enum would double its time.
_SKIP, _LIBRARY, _USER, _MODULE_CALL, _FUNCTION, _OPTIMISER, _GRAD_SCALER, _CHECKPOINT = range(8)
_TORCH_FILES = {
    os.path.join("nn", "modules", "module.py"): _MODULE_CALL,
    os.path.join("nn", "functional.py"): _FUNCTION,
    os.path.join("optim", "optimizer.py"): _OPTIMISER,
    os.path.join("amp", "grad_scaler.py"): _GRAD_SCALER,
    os.path.join("cuda", "amp", "grad_scaler.py"): _GRAD_SCALER,
    os.path.join("utils", "checkpoint.py"): _CHECKPOINT,
}

# Every call of a module, and every optimiser's `step`, runs inside a function of this name.
_ENTRANCES = {_MODULE_CALL: "_wrapped_call_impl", _OPTIMISER: "wrapper"}


class _Owners(dict):  # type: ignore[type-arg]
    def __missing__(self, path: str) -> int:
        folders = path.split(os.sep)
        if path.startswith(_TORCH):
            owner = _TORCH_FILES.get(path[len(_TORCH) :], _SKIP)
        elif path.startswith((_WORKER, _NUMPY, "<frozen", "<eval_with_key")) or any(
            each.startswith("torchinductor_") for each in folders
        ):
            owner = _SKIP
        elif "site-packages" in folders or "dist-packages" in folders:
            owner = _LIBRARY
        else:
            owner = _SKIP if path.startswith(_STANDARD_LIBRARY) else _USER
        self[path] = owner
        return owner


_OWNERS = _Owners()
_NOWHERE = Site(FORWARD, 0)


def _read_stack(frame: FrameType | None, steps: Steps) -> Site:
    """Read the frames up to the innermost call of a module or an optimiser.

    That call's frame remembers those beyond it. A frame can hold an extra variable for this, which
    ends with the frame and keeps nothing alive.
    """
    file = line = library_file = library_line = function = None
    in_scaler = in_checkpoint = False
    outer = _NOWHERE
    while frame is not None:
        code = frame.f_code
        owner = _OWNERS[code.co_filename]
        if not owner:
            pass
        elif owner in _ENTRANCES:
            if code.co_name == _ENTRANCES[owner]:
                outer, _ = frame.f_locals.get(steps.key) or _enter(frame, owner, steps)
                break
        elif owner == _LIBRARY:
            if library_file is None and file is None:
                library_file, library_line = code.co_filename, frame.f_lineno
        elif owner == _USER:
            if file is None:
                file, line = code.co_filename, frame.f_lineno
        elif owner == _FUNCTION:
            function = function or (code.co_name, frame.f_lineno)
        elif owner == _GRAD_SCALER:
            # `GradScaler.step` also runs the optimiser, whose faults are not the scaler's.
            in_scaler |= not code.co_name.endswith("step")
        else:
            in_checkpoint = True
        frame = frame.f_back
    step = steps.current
    if step == outer.step and not (file or library_file or function or in_scaler or in_checkpoint):
        return outer
    if file is None:
        file, line = outer.file, outer.line
        if library_file is None:
            library_file, library_line = outer.library_file, outer.library_line
    return Site(
        outer.phase,
        step,
        outer.module_call,
        file,
        line,
        library_file,
        library_line,
        in_scaler or outer.in_grad_scaler,
        in_checkpoint or outer.in_checkpoint,
        outer.optimiser,
        function or outer.function,
    )


def _enter(frame: FrameType, owner: int, steps: Steps) -> tuple[Site, Any]:
    """Note a new call of a module or an optimiser. Return its site, and what must end with it."""
    variables, site, running = frame.f_locals, _read_stack(frame.f_back, steps), None
    if owner == _MODULE_CALL:
        module = variables["self"]
        if site.module_call is None and _current_node() is None:
            steps.model_called(module)
        call = ModuleCall(module, site)
        site = site._replace(phase=FORWARD, step=steps.current, module_call=call, optimiser=None)
    elif not site.optimiser:  # one optimiser may call another, or the `step` of its base class
        optimiser = variables["args"][0]
        running = steps.optimiser_called(optimiser)
        site = site._replace(phase=OPTIMISER, step=steps.current, optimiser=weakref.ref(optimiser))
    entered = variables[steps.key] = site, running
    return entered


def _read_site(frame: FrameType, steps: Steps) -> Site:
    site = _read_stack(frame, steps)
    # A closure's forward pass runs inside the optimiser's `step` too.
    if site.optimiser and torch.is_grad_enabled():
        return site._replace(phase=FORWARD, optimiser=None)
    return site


class SiteFinder:
    """Gives a backward call the site of its forward call.

    Autograd numbers its nodes as it makes them, just before each forward call arrives here.
    """

    def __init__(self, steps: Steps) -> None:
        self._steps = steps
        self._by_node: dict[int, Site] = {}
        self._older: dict[int, Site] = {}
        self._newest = -1
        # A GPU's backward pass has a thread of its own, which numbers its nodes from 0 again when
        # a checkpoint repeats a forward pass. Each is kept with the backward pass that made it.
        self._recomputed: dict[int, tuple[int, Site]] = {}
        self._last_node, self._last_backward = (-1, -1), Site(BACKWARD, 1)

    def current(self) -> Site:
        node = _current_node()
        if node is not None and not torch.is_grad_enabled():
            site = self._of_node(node)
            # A hook may step an optimiser as soon as a weight has its gradient.
            if site.accumulates and (inner := self.of_caller()).optimiser:
                return inner
            return site
        site = _read_site(sys._getframe(3), self._steps)
        newest = _next_node_number() - 1
        if node is None:
            if newest != self._newest:
                if len(self._by_node) >= _REMEMBERED:
                    self._older, self._by_node = self._by_node, {}
                self._by_node[newest], self._newest = site, newest
                self._recomputed.clear()
            return site
        if not site.in_checkpoint:
            return self._of_node(node)
        if site.file is None:
            outer = self._of_node(node)
            site = site._replace(file=outer.file, line=outer.line)
        self._recomputed.setdefault(newest, (torch._C._current_graph_task_id(), site))
        return site._replace(node=node.name())

    def of_caller(self) -> Site:
        return _read_site(sys._getframe(1), self._steps)

    def _of_node(self, node: Any) -> Site:
        number, task = node._sequence_nr(), torch._C._current_graph_task_id()
        if (number, task) == self._last_node:  # most nodes make several calls
            return self._last_backward
        # A view's site is not recorded. The next call reads the view, mostly on the same line.
        for each in range(number, number + 8):
            made_in, site = self._recomputed.get(each, (task, None))
            if made_in >= task:
                site = self._by_node.get(each) or self._older.get(each)
            if site is not None:
                break
        name = node.name()
        # The node that adds to `.grad` has no forward call, and follows the node that feeds it.
        if site is None:
            unplaced = Site(BACKWARD, self._steps.current, node=name)
            site = self._last_backward if unplaced.accumulates else unplaced
        self._last_node, self._last_backward = (number, task), Site(BACKWARD, *site[1:-1], name)
        return self._last_backward


class Names:
    """Names modules and weights as `named_modules` does, from the outermost module that is alive.

    A program need not call that module: `generate` calls the encoder itself.
    """

    def __init__(self) -> None:
        self._known: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._names: dict[int, str] = {}
        # By a parameter's or a buffer's `id`: that of its module, and its name there.
        self._owners: dict[int, tuple[int, str]] = {}

    def of_module(self, site: Site) -> str | None:
        module = site.module and site.module()
        if module is None:
            return None
        if self._known.get(id(module)) is not module:
            self._search(running=site.module_call and site.module_call.model())
        return self._names.get(id(module)) or type(module._modules.get(_COMPILED, module)).__name__

    def of_weight(self, storages: Sequence[Any]) -> str | None:
        """Return the name of a parameter or buffer that lies in one of these storages."""
        if not storages:
            return None
        self._search()
        for key, module in list(self._known.items()):
            for name, held in (*module._parameters.items(), *module._buffers.items()):
                if _lies_in(storages, [held]):
                    return ".".join(filter(None, (self._names[key], name)))
        return None

    def of_known_weight(self, tensor: Any) -> str:
        """Like `of_weight`, without a search. It is empty unless a named module holds it."""
        key, name = self._owners.get(id(tensor), (0, ""))
        module = self._known.get(key)
        if module is None or module._parameters.get(name, module._buffers.get(name)) is not tensor:
            return ""
        return ".".join(filter(None, (self._names.get(key), name)))

    def of_updated_weight(self, site: Site, tensors: Sequence[Any]) -> str | None:
        """Name the parameter whose value, gradient or optimiser state is among the tensors."""
        return self.of_optimised(site, [*map(storage_of, floats_in(tensors))])

    def of_optimised(self, site: Site, storages: Sequence[Any]) -> str | None:
        optimiser = site.optimiser and site.optimiser()
        for group in optimiser.param_groups if optimiser else ():
            for weight in group["params"]:
                state = optimiser.state.get(weight, {})
                if _lies_in(storages, [weight, weight.grad, *state.values()]):
                    return self.of_weight([storage_of(local_part(weight))])
        return None

    def _search(self, running: Any = None) -> None:
        """`gc.freeze` hides objects from the search, so the model that is running is added."""
        # A list that is made first would be among the objects, and that cycle keeps all alive.
        everything = gc.get_objects()
        everything.append(running)
        kinds = {each for each in set(map(type, everything)) if issubclass(each, torch.nn.Module)}
        modules = [each for each in everything if type(each) in kinds and "_modules" in vars(each)]
        children = {id(child) for each in modules for child in each._modules.values()}
        roots = [[*each.named_modules()] for each in modules if id(each) not in children]
        self._names.clear()
        self._owners.clear()
        # A module that belongs to several models is named by the largest.
        for members in sorted(roots, key=len):
            for name, module in members:
                path = ".".join(each for each in name.split(".") if each != _COMPILED)
                self._known[id(module)], self._names[id(module)] = module, path
                for own_name, held in (*module._parameters.items(), *module._buffers.items()):
                    self._owners.setdefault(id(held), (id(module), own_name))


def _lies_in(storages: Sequence[Any], values: Sequence[Any]) -> bool:
    held = floats_in(map(local_part, values))
    return any(storage_of(each) is storage for each in held for storage in storages)

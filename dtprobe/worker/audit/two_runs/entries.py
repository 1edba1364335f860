"""Describe a call for a trace, in terms that are the same in another run."""

from __future__ import annotations

import contextlib
import functools
import os
import weakref
import zlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import torch

from ...judge.behaviours import epsilon_of, reduced_f32_modes
from ...judge.record import Products
from ..calls import Call
from ..sites import FORWARD, ModuleCall, Names, Site
from .trace import EVALUATION

_PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)
_QUANTISED = (torch.qint8, torch.quint8, torch.qint32, torch.quint4x2, torch.quint2x4)
# Every call needs this, and looking up a member of an enum is slow.
_NO_PRODUCTS = Products.NONE
# An optimiser's groups may also hold its running statistics, which rounding changes.
_SETTINGS = ("lr", "weight_decay", "momentum", "betas", "eps")
_file_name = functools.lru_cache(maxsize=1 << 10)(os.path.basename)


class ModuleNames:
    def __init__(self, names: Names) -> None:
        self._names = names
        self._known: dict[int, tuple[Any, str, bool]] = {}

    def at(self, site: Site) -> str:
        """A module that no model holds, such as a function's wrapper, is part of its caller."""
        if (call := site.module_call) is None:
            return ""
        if (module := call.module()) is None:
            return self.at(call.caller)
        known = self._known.get(id(module))
        if known is None or known[0]() is not module:
            path, kind = self._names.of_module(site) or "", type(module).__name__
            name = without_wrapper(path) or kind
            known = self._known[id(module)] = weakref.ref(module), name, path != kind
        _, name, is_held = known
        return name if is_held else self.at(call.caller) or name


def without_wrapper(path: str) -> str:
    """DistributedDataParallel holds its model under the name `module`."""
    first, _, rest = path.partition(".")
    return rest if first == "module" else path


class Phases:
    """Tells a validation pass, which only one run may make, from a forward pass that trains."""

    def __init__(self) -> None:
        self._model_call: ModuleCall | None = None
        self._evaluates, self._step_with_gradients = False, 0

    def of(self, call: Call) -> str:
        site = call.site
        if site.node is not None:
            self._step_with_gradients = site.step
        if site.node is not None or site.phase != FORWARD:
            return site.phase
        if site.module_call is None:
            # Gradients are clipped under `no_grad` too.
            evaluates = site.step != self._step_with_gradients and _is_without_gradients(call)
            return EVALUATION if evaluates else FORWARD
        if (model_call := outermost(site.module_call)) is not self._model_call:
            self._evaluates = _is_without_gradients(call)
            # A cast does not show it, since autocast turns gradients on while it casts a weight.
            if not call.operation.casts:
                self._model_call = model_call
        return EVALUATION if self._evaluates else FORWARD


def _is_without_gradients(call: Call) -> bool:
    if call.reference:  # the audit looks at a graph under `no_grad`
        return not call.reference.begins_with_gradients
    # An `autograd.Function` turns forward-mode gradients off too.
    is_off = not torch.is_grad_enabled() and torch._C._is_fwd_grad_enabled()
    return bool(is_off or torch.is_inference_mode_enabled())


def outermost(call: ModuleCall) -> ModuleCall:
    return outermost(call.caller.module_call) if call.caller.module_call else call


def place_in_code(site: Site) -> tuple[str, int]:
    return _file_name(site.library_file or site.file or ""), site.library_line or site.line or 0


def can_be_sketched(tensor: Any) -> bool:
    """FSDP frees the memory of tensors that still exist."""
    return (
        type(tensor) in _PLAIN_TYPES
        and roundoff_of(tensor.dtype) >= 0
        and tensor.layout is torch.strided
        and not (tensor.is_nested or tensor.is_meta)
        and tensor.numel() != 0
        and tensor.untyped_storage().nbytes() != 0
    )


def sketchable_in(values: Iterable[Any]) -> list[Any]:
    tensors = []
    for value in values:
        if type(value) in _PLAIN_TYPES:
            if can_be_sketched(value):
                tensors.append(value)
        elif isinstance(value, (list, tuple, dict)):
            tensors += sketchable_in(value.values() if isinstance(value, dict) else value)
    return tensors


@functools.lru_cache(maxsize=None)
def roundoff_of(dtype: Any) -> float:
    """It is 0 for integers, and negative for a quantised or packed type, which has no sums."""
    with contextlib.suppress(TypeError, RuntimeError):
        if dtype.is_floating_point or dtype.is_complex:
            return float(torch.finfo(dtype).eps) / 2
        if dtype is torch.bool or (torch.iinfo(dtype).bits >= 8 and dtype not in _QUANTISED):
            return 0.0
    return -1.0


def roundoff_of_call(call: Call, output: Any) -> float:
    """A product of f32 numbers may have been set to round them to TF32."""
    roundoff, products = roundoff_of(output.dtype), call.operation.products
    if products is not _NO_PRODUCTS and output.dtype == torch.float32:
        for mode in reduced_f32_modes(products, "cpu" if output.is_cpu else output.device.type):
            roundoff = max(roundoff, epsilon_of(mode) / 2)
    return roundoff


def hash_of_numbers(arguments: Sequence[Any]) -> int:
    numbers = []
    for argument in arguments:
        if type(argument) not in _PLAIN_TYPES:
            for each in argument if isinstance(argument, list) else (argument,):
                if isinstance(each, (int, float, str)):
                    numbers.append(each)
    return zlib.crc32(repr(numbers).encode()) if numbers else 0


@functools.lru_cache(maxsize=1 << 13)
def hash_with_view(so_far: int, offset: int, shape: Sequence[int], strides: Sequence[int]) -> int:
    return zlib.crc32(repr((offset, *shape, *strides)).encode(), so_far)


def hash_of_part(tensor: Any) -> int:
    """It is the same for any view of the same elements, whatever the order of its dimensions."""
    steps = sorted(
        (stride, size) for stride, size in zip(tensor.stride(), tensor.shape) if size > 1
    )
    return zlib.crc32(repr((tensor.storage_offset(), steps)).encode())


def settings_of(optimiser: Any) -> dict[str, float]:
    """Return the largest of each among its groups. Reading a tensor would wait for the GPU."""
    given: dict[str, list[Any]] = defaultdict(list)
    for group in (each for each in optimiser.param_groups if each["params"]):
        for name in (each for each in _SETTINGS if each in group):
            if isinstance(value := group[name], (tuple, list)):
                for at, each in enumerate(value):
                    given[f"{name}[{at}]"].append(each)
            else:
                given[name].append(value)
    return {
        name: float(max(values))
        for name, values in given.items()
        if all(isinstance(each, (int, float)) for each in values)
    }


def generator_state(device: Any) -> int:
    backend = torch if device.type == "cpu" else getattr(torch, device.type)
    state = backend.get_rng_state() if device.type == "cpu" else backend.get_rng_state(device)
    return zlib.crc32(state.numpy())

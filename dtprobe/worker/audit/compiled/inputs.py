"""What a graph was given, kept so that the graph can be run again on tensors of its own."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import torch

from ...judge.verdicts import NoReferenceError
from ..evidence.wrong_kernels import ALIGNMENT
from ..history import History, Version
from ..tensors import addresses_of, is_dense, storage_of, tensor_in

_PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)
_NUMBERS = (int, float, bool, type(None))


class Block(NamedTuple):
    """The part of one storage that holds inputs. Inputs that overlap have to do so in a copy."""

    version: Version
    dtype: Any
    device: Any
    start: int
    stop: int

    def values(self) -> Any:
        storage = self.version.readable()
        if self.start == self.stop:
            return torch.empty(0, dtype=self.dtype, device=self.device)
        if storage is None:
            raise NoReferenceError("its inputs have been overwritten or freed")
        return tensor_in(storage, self.dtype)[self.start : self.stop]


class View(NamedTuple):
    block: int
    shape: tuple[int, ...]
    stride: tuple[int, ...]
    offset: int
    requires_grad: bool


class Inputs:
    """It keeps no tensor alive. What `copy` has not copied is read from the program's memory."""

    def __init__(self, args: Sequence[Any], history: History) -> None:
        if not all(type(each) in _NUMBERS or _is_plain(each) for each in args):
            raise NoReferenceError("not all its inputs are numbers and plain tensors")
        spans: dict[Version, Block] = {}
        tensors = {at: each for at, each in enumerate(args) if isinstance(each, torch.Tensor)}
        for tensor in tensors.values():
            block = _block_of(tensor, history)
            known = spans.setdefault(block.version, block)
            if known.dtype != block.dtype:
                raise NoReferenceError("inputs of different types share their memory")
            start, stop = min(known.start, block.start), max(known.stop, block.stop)
            spans[block.version] = known._replace(start=start, stop=stop)
        self.blocks, self.views = [*spans.values()], [*args]
        positions = {version: at for at, version in enumerate(spans)}
        for at, tensor in tensors.items():
            place = positions[history.version_of(tensor)]
            offset = max(tensor.storage_offset() - self.blocks[place].start, 0)
            layout = tuple(tensor.shape), tensor.stride(), offset
            self.views[at] = View(place, *layout, tensor.requires_grad)
        self._copies: dict[int, Any] = {}

    def elements(self) -> int:
        return sum(each.stop - each.start for each in self.blocks)

    def copy(self, positions: Collection[int], *, up_to: float) -> None:
        """Copy these inputs, as far as they have `up_to` elements in all."""
        for view in (self.views[at] for at in positions):
            if isinstance(view, View) and view.block not in self._copies:
                block = self.blocks[view.block]
                if block.stop - block.start <= up_to:
                    up_to -= block.stop - block.start
                    self._copies[view.block] = block.values().clone()

    def values(self) -> list[Any]:
        """Return each block as it was before the call. Do not change it."""
        return [
            self._copies[at] if at in self._copies else block.values()
            for at, block in enumerate(self.blocks)
        ]

    def tensors(self, convert: Callable[[Any], Any]) -> list[Any]:
        """Return the arguments, laid out in `convert(values)` for each block."""
        blocks = [*map(convert, self.values())]
        return [_view(blocks, each) if isinstance(each, View) else each for each in self.views]


def _view(blocks: list[Any], view: View) -> Any:
    block = blocks[view.block]
    offset = block.storage_offset() + view.offset
    return tensor_in(storage_of(block), block.dtype, offset, view.shape, view.stride)


def new_tensors(results: Sequence[Any], args: Sequence[Any]) -> list[Any]:
    """Return the tensors among a graph's results that are not just views of its inputs."""
    given = {storage_of(each) for each in filter(_is_plain, args)}
    return [each for each in filter(_is_plain, results) if storage_of(each) not in given]


def _is_plain(value: Any) -> bool:
    return (
        type(value) in _PLAIN_TYPES
        and is_dense(value)
        and not (value.is_meta or value.is_quantized or value.is_conj() or value.is_neg())
        and not torch._C._functorch.is_functorch_wrapped_tensor(value)
    )


def _block_of(tensor: Any, history: History) -> Block:
    used = addresses_of(tensor) if tensor.numel() else range(0)
    start, stop = used.start - used.start % ALIGNMENT, used.stop
    return Block(history.version_of(tensor), tensor.dtype, tensor.device, start, stop)

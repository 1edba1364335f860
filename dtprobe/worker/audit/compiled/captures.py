"""Note what a CUDA graph reads and writes, while it is captured."""

from __future__ import annotations

import weakref
from collections.abc import Iterable
from typing import Any

from ..tensors import Layout, floats_in, layout_of, storage_of, tensor_in


class Capture:
    """It keeps no tensor alive. So only those that the program holds are left at a replay."""

    def __init__(self) -> None:
        # The layout of a tensor in each storage. What is first written, and then read, is no input.
        self.read: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()
        self.written: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()

    def add(self, *, read: Iterable[Any], written: Iterable[Any]) -> None:
        for tensor in floats_in(read):
            if storage_of(tensor) not in self.written:
                self.read[storage_of(tensor)] = layout_of(tensor)
        for tensor in floats_in(written):
            self.written[storage_of(tensor)] = layout_of(tensor)

    def end(self) -> Capture:
        """Return what has been noted, and begin afresh."""
        ended = Capture()
        ended.read, self.read = self.read, ended.read
        ended.written, self.written = self.written, ended.written
        return ended

    def tensors(self) -> tuple[list[Any], list[Any], list[Any]]:
        """Return those that are only read, those that are changed, and those only written."""
        read: list[Any] = []
        changed: list[Any] = []
        for storage, layout in list(self.read.items()):
            (changed if storage in self.written else read).append(_tensor(storage, layout))
        made = [_tensor(*each) for each in list(self.written.items()) if each[0] not in self.read]
        return read, changed, made


def _tensor(storage: Any, layout: Layout) -> Any:
    # torch requires this after a storage is reached through a weak reference.
    storage._fix_weakref()
    # A layout would allocate again what FSDP has freed.
    return tensor_in(storage, *layout) if storage.nbytes() else tensor_in(storage, layout.dtype)


# Only one capture can be under way in a process.
CAPTURE = Capture()

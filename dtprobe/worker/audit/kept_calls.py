"""Keep a few calls for longer than the history does, with copies of what they read.

`model.to(bfloat16)` rounds a buffer and frees the original, long before the buffer is used.
"""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

# The most bytes of one input, and of all the kept calls. A call itself counts for some too.
_LARGEST_INPUT, _MOST_BYTES, _BYTES_OF_A_CALL = 1 << 20, 4 << 20, 1 << 11
# One larger input may be kept besides, until the next.
_LARGEST_SINGLE_INPUT = 16 << 20
# How often a rounded tensor may move on, as to another device, and still lead back to its cast.
_MOST_MOVES = 3


class _Kept(NamedTuple):
    packed: Any
    copies: Sequence[Any]
    # The `Version` that the call wrote, and the numbers of the kept calls that led to it.
    written: Any
    earlier: tuple[int, ...]
    size: int


class KeptCalls:
    def __init__(self) -> None:
        self._calls: dict[int, _Kept] = {}
        self._bytes = 0
        self._large_copy: Any = None

    def packed(self, number: int) -> Any:
        kept = self._calls.get(number)
        return kept and kept.packed

    def keep(self, packed: Any, written: Any, read: Sequence[Any], *, even_if_large: bool) -> None:
        """Keep a call that wrote one `Version`, and copy those that it read, if they are small."""
        copies = []
        for version in read:
            storage = None if version.copy and version.copy() is not None else version.readable()
            if storage is None:
                continue
            if storage.nbytes() <= _LARGEST_INPUT:
                copies.append(storage.clone())
                version.copy = weakref.ref(copies[-1])
            elif even_if_large and storage.nbytes() <= _LARGEST_SINGLE_INPUT:
                self._large_copy, even_if_large = storage.clone(), False
                version.copy = weakref.ref(self._large_copy)
        size = _BYTES_OF_A_CALL + sum(each.nbytes() for each in copies)
        self._add(_Kept(packed, copies, written, (), size))

    def follow_move(self, packed: Any, written: Any, source: Any) -> None:
        """Keep a call that copies the result of a kept call."""
        kept = self._calls.get(source.writer)
        if kept and len(kept.earlier) < _MOST_MOVES:
            self._add(_Kept(packed, (), written, (*kept.earlier, source.writer), _BYTES_OF_A_CALL))

    def _add(self, kept: _Kept) -> None:
        if self._bytes + kept.size > _MOST_BYTES:
            self._forget_half()
        self._calls[kept.packed[0]] = kept
        self._bytes += kept.size

    def _forget_half(self) -> None:
        """Forget first the oldest whose results are gone, and then the largest of the others."""
        in_use = {
            each
            for number, kept in self._calls.items()
            if not kept.written.replaced and kept.written.storage() is not None
            for each in (number, *kept.earlier)
        }
        sizes = {number: kept.size for number, kept in self._calls.items()}
        order = [each for each in sizes if each not in in_use]
        order += sorted(in_use.intersection(sizes), key=sizes.__getitem__, reverse=True)
        for number in order:
            if self._bytes <= _MOST_BYTES // 2:
                break
            self._bytes -= self._calls.pop(number).size

"""What a language model keeps for each sequence while it generates, and how large that gets."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple


class UnknownSizeError(Exception):
    """The model's files lack a size that its cache depends on, or name an unknown kind of layer."""


class KeysAndValues(NamedTuple):
    """The part of one layer's cache that grows with the context."""

    # Latent attention has one head, which every GPU of a tensor-parallel split holds in full.
    heads: int
    # The values that one head keeps for one entry: its key and its value together.
    values: int
    # A sliding window keeps only this many tokens.
    window: int | None = None
    # Compressed attention keeps one entry for several tokens.
    tokens_per_entry: int = 1


class State(NamedTuple):
    """The part of one layer's cache that has a fixed size, such as a Mamba layer's state."""

    values: int
    # Whether it is f32 whatever the model's type is.
    is_f32: bool


CachePart = KeysAndValues | State


class Allocation(NamedTuple):
    """How an engine allocates the cache."""

    bytes_per_value: int
    # The tokens that it keeps beyond a sliding window. None if it keeps the whole context.
    beyond_window: int | None
    # It rounds each layer's number of tokens up to a multiple of this.
    token_step: int = 1
    # The bits of each key and value, if they are quantised. A recurrent state never is.
    quantised_bits: float | None = None


class Cache(NamedTuple):
    """A model's cache. One with no parts belongs to a model that needs none, such as BERT."""

    # Each distinct part, with the number of layers that have it.
    parts: tuple[tuple[CachePart, int], ...] = ()

    @classmethod
    def of(cls, parts: Iterable[CachePart]) -> Cache:
        return cls(tuple(Counter(parts).items()))

    @property
    def head_sizes(self) -> set[int]:
        """The mean of the sizes of a key and a value, for each kind of attention."""
        return {part.values // 2 for part, _ in self.parts if isinstance(part, KeysAndValues)}

    @property
    def has_windows(self) -> bool:
        return any(isinstance(part, KeysAndValues) and part.window for part, _ in self.parts)

    def size(self, context: int, allocation: Allocation, *, tensor_parallel: int = 1) -> int:
        """Return one sequence's bytes, on each GPU of a tensor-parallel split."""
        return sum(
            layers * _size(part, context, allocation, tensor_parallel)
            for part, layers in self.parts
        )


def _size(part: CachePart, context: int, allocation: Allocation, gpus: int) -> int:
    if isinstance(part, State):
        return divide_up(part.values, gpus) * (4 if part.is_f32 else allocation.bytes_per_value)
    tokens = context
    if part.window and allocation.beyond_window is not None:
        tokens = min(context, part.window + allocation.beyond_window)
    tokens = divide_up(tokens, allocation.token_step) * allocation.token_step
    entries = divide_up(tokens, part.tokens_per_entry)
    # With more GPUs than heads, each GPU still holds a whole head.
    values = entries * divide_up(part.heads, gpus) * part.values
    return int(values * (allocation.quantised_bits or 8 * allocation.bytes_per_value)) // 8


def divide_up(count: int, divisor: int) -> int:
    return -(-count // divisor)

"""The sizes of a language model's layers, which decide how it can be split and what it needs."""

from typing import NamedTuple

import msgspec

# A file that claims more layers than this is not sized.
MAX_LAYERS = 1024


class Dimensions(NamedTuple):
    """Each size is None where the model's files do not give it."""

    layers: int | None = None
    hidden: int | None = None
    feed_forward: int | None = None
    vocabulary: int | None = None
    heads: int | None = None
    key_value_heads: int | None = None
    # The longest context that the model accepts.
    context_limit: int | None = None
    # With LongRoPE, engines take this shorter context unless they are told otherwise.
    original_context: int | None = None
    # Other counts that a tensor-parallel split must divide, such as blocks of quantised weights.
    split_counts: tuple[int, ...] = ()
    allows_pipeline_stages: bool = True
    # Further layers in the files, which predict several tokens ahead for speculative decoding.
    draft_layers: int = 0
    # Whether the output layer shares the embedding's weights.
    tied_embeddings: bool = False

    def allows_tensor_parallel(self, gpus: int) -> bool:
        """Follow vLLM: each GPU takes an equal share of the heads, and may copy key-value heads."""
        if gpus == 1:
            return True
        if not self.heads or any(count % gpus for count in (self.heads, *self.split_counts)):
            return False
        key_value_heads = self.key_value_heads or self.heads
        return key_value_heads % gpus == 0 or gpus % key_value_heads == 0


def as_size(value: object) -> int | None:
    """Return a value from a file if it can be a size. Some tools write 4096.0 or "4096"."""
    if value is None:
        return None
    try:
        number = msgspec.convert(value, int, strict=False)
    except (msgspec.ValidationError, UnicodeError):
        return None
    return number if 0 < number < 1 << 32 else None


def as_layer_count(count: int | None) -> int | None:
    return count if count and count <= MAX_LAYERS else None

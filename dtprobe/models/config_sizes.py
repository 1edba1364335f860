"""Read a language model's sizes from its configuration, under whichever names it gives them."""

from __future__ import annotations

from typing import Any, NamedTuple

from dtprobe.catalog import layers
from dtprobe.models.dimensions import MAX_LAYERS, Dimensions, as_layer_count, as_size
from dtprobe.models.json_fields import JsonObject, list_at, object_at, size_at, text_at
from dtprobe.models.kv_cache import UnknownSizeError

# The keys that may hold each size. The first that has a value counts.
_KEYS = {
    "layers": "decoder_layers num_decoder_layers num_hidden_layers n_layer n_layers num_layers",
    "hidden": "hidden_size n_embd n_embed d_model",
    "heads": "decoder_attention_heads num_attention_heads n_head n_heads num_heads",
    "head_size": "head_dim d_kv kv_channels",
    "feed_forward": "intermediate_size n_inner ffn_dim ffn_hidden_size d_ff decoder_ffn_dim",
    "context": "max_position_embeddings n_positions max_seq_len seq_length max_target_positions",
    "period": "sliding_window_pattern _sliding_window_pattern full_attention_interval "
    "global_attn_every_n_layers no_rope_layer_interval",
    "draft_layers": "num_nextn_predict_layers mtp_num_hidden_layers",
    "conv_kernel": "linear_conv_kernel_dim short_conv_kernel_size mamba_d_conv conv_kernel",
    "mamba_state": "ssm_state_size mamba_d_state state_size",
    "mamba_groups": "mamba_n_groups n_groups",
    "mamba_expand": "mamba_expand expand",
}
# These stretch the context beyond max_position_embeddings. Other kinds are already counted in it
# (vLLM's _get_and_verify_max_len).
_STRETCHING_ROPE = ("linear", "dynamic")
_MAX_DRAFT_LAYERS = 8


class ConfigSizes(NamedTuple):
    """The language model's section of a configuration."""

    type: str
    values: JsonObject

    @classmethod
    def of(cls, section: JsonObject, *, is_nested: bool) -> ConfigSizes:
        stated = text_at(section, "model_type")
        name = layers.SAME_AS.get(stated, stated)
        # A configuration that stands alone and has no sizes at all was not saved by transformers.
        has_defaults = is_nested or "hidden_size" in section
        return cls(name, {**(layers.DEFAULTS.get(stated, {}) if has_defaults else {}), **section})

    def get(self, name: str) -> int | None:
        """Return a size by its name in `_KEYS`, or by its keys with spaces between them."""
        sizes = (size_at(self.values, key) for key in _KEYS.get(name, name).split())
        return next(filter(None, sizes), None)

    def need(self, name: str) -> int:
        if (size := self.get(name)) is None:
            raise UnknownSizeError
        return size

    def listed(self, key: str) -> list[Any]:
        """Return a list with an item for each layer, cut off just past the limit on layers."""
        return list_at(self.values, key)[: MAX_LAYERS + 1]

    def nested(self, key: str) -> JsonObject:
        return object_at(self.values, key)

    def changed(self, changes: JsonObject) -> ConfigSizes:
        return ConfigSizes(self.type, {**self.values, **changes})

    @property
    def key_value_heads(self) -> int | None:
        if self.type == "falcon" and self.values.get("new_decoder_architecture"):
            return self.get("num_kv_heads") or self.get("heads")
        if self.type in ("falcon", "gpt_bigcode"):
            return 1 if self.values.get("multi_query", True) else self.get("heads")
        return self.get("num_key_value_heads multi_query_group_num") or self.get("heads")


def dimensions(sizes: ConfigSizes, outer: JsonObject) -> Dimensions:
    """`outer` is the whole configuration, which may hold the quantisation and the tying."""
    tied = outer.get("tie_word_embeddings", sizes.values.get("tie_word_embeddings"))
    scheme = sizes.changed(outer).nested("quantization_config")
    is_long_rope = _rope(sizes)[0] == "longrope"
    # Qwen3-Next has a draft layer that its configuration does not mention.
    drafts = sizes.get("draft_layers") or int(sizes.type == "qwen3_next")
    return Dimensions(
        layers=as_layer_count(sizes.get("layers")),
        hidden=sizes.get("hidden"),
        feed_forward=sizes.get("feed_forward"),
        vocabulary=sizes.get("vocab_size padded_vocab_size"),
        heads=sizes.get("heads"),
        key_value_heads=sizes.key_value_heads,
        context_limit=_context_limit(sizes),
        original_context=sizes.get("original_max_position_embeddings") if is_long_rope else None,
        split_counts=_split_counts(sizes, _block_size(scheme)),
        allows_pipeline_stages=sizes.type not in layers.NO_PIPELINE_STAGES,
        draft_layers=min(drafts, _MAX_DRAFT_LAYERS),
        tied_embeddings=tied is True,
    )


def _context_limit(sizes: ConfigSizes) -> int | None:
    limit = sizes.get("model_max_length") or sizes.get("context")
    # T5's positions are relative, so its n_positions is no limit.
    if not limit or sizes.type.endswith("t5"):
        return None
    kind, factor = _rope(sizes)
    if kind in _STRETCHING_ROPE and sizes.type != "gemma3_text" and isinstance(factor, int | float):
        return int(limit * factor) if 1 < factor < 1 << 16 else limit
    return limit


def _rope(sizes: ConfigSizes) -> tuple[str, object]:
    """Return the kind of scaling of the rotary positions, and its factor."""
    rope = sizes.nested("rope_parameters") or sizes.nested("rope_scaling")
    return text_at(rope, "rope_type") or text_at(rope, "type"), rope.get("factor")


def _split_counts(sizes: ConfigSizes, block: int) -> tuple[int, ...]:
    """A block of quantised weights shares one scale, so it cannot be cut between two GPUs."""
    widths = filter(None, map(sizes.get, ("feed_forward", "moe_intermediate_size")))
    blocks = [width if width % block else width // block for width in widths]
    other_heads = map(sizes.get, ("linear_num_key_heads", "mamba_num_heads", "mamba_n_heads"))
    return (*blocks, *filter(None, other_heads))


def _block_size(scheme: JsonObject) -> int:
    """Return how many quantised weights in a row share a scale, or 1."""
    groups = object_at(scheme, "config_groups").values()
    sizes = []
    for record in (scheme, *(object_at(group, "weights") for group in groups)):
        shape = list_at(record, "weight_block_size") or list_at(record, "block_structure")
        sizes += [size_at(record, "group_size"), *map(as_size, shape[:2])]
    return max(filter(None, sizes), default=1)

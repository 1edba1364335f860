"""Work out a model's cache from its configuration, layer by layer as transformers does."""

from collections.abc import Iterator

from dtprobe.catalog import layers
from dtprobe.models.config_sizes import ConfigSizes
from dtprobe.models.dimensions import MAX_LAYERS
from dtprobe.models.json_fields import JsonObject, list_at
from dtprobe.models.kv_cache import Cache, CachePart, KeysAndValues, State, UnknownSizeError

_FULL, _SLIDING, _LINEAR = "full_attention", "sliding_attention", "linear_attention"
_SPARSE, _HEAVY = "compressed_sparse_attention", "heavily_compressed_attention"
_OLDER_NAMES = {"attention": _FULL, "mamba": _LINEAR}
# Nemotron-H spells its layers as one letter each.
_LETTERS = {"M": _LINEAR, "*": _FULL, "-": "mlp", "E": "moe"}
# DeepSeek-V4 gives each layer the number of tokens that share one entry.
_COMPRESSION = {_SLIDING: 0, _SPARSE: 4, _HEAVY: 128}


def read(sizes: ConfigSizes, config: JsonObject) -> Cache | None:
    """Return None if the architecture is unknown, or the configuration lacks a size."""
    try:
        return Cache.of(_parts(sizes))
    except UnknownSizeError:
        return Cache() if _is_encoder(sizes, config) else None


def _is_encoder(sizes: ConfigSizes, config: JsonObject) -> bool:
    classes = map(str, list_at(config, "architectures"))
    is_timm = "pretrained_cfg" in config
    if is_timm or any(name.endswith(layers.ENCODER_TASKS) for name in classes):
        return True
    kind = sizes.type
    is_bert = "bert" in kind and "decoder" not in kind and not kind.startswith("bert-generation")
    is_listed = kind in layers.ENCODERS or kind.startswith(layers.ENCODER_FAMILIES)
    return (is_bert or is_listed) and not sizes.values.get("is_decoder")


def _parts(sizes: ConfigSizes) -> Iterator[CachePart]:
    if sizes.type in layers.ENCODER_DECODERS:
        yield from _decoder_parts(sizes)
        return
    kinds = _layer_kinds(sizes)
    if not 0 < len(kinds) <= MAX_LAYERS:
        raise UnknownSizeError
    # Gemma 3n's and Gemma 4's last layers read the cache of earlier ones.
    own_cache = len(kinds) - (sizes.get("num_kv_shared_layers") or 0)
    for number, kind in enumerate(kinds[:own_cache]):
        yield from _layer_parts(_for_layer(sizes, number, kind), number, kind)


def _decoder_parts(sizes: ConfigSizes) -> Iterator[CachePart]:
    """The encoder's output is taken to be as long as the context, unless its length is fixed."""
    own = _attention(sizes)
    length = sizes.get("max_source_positions")
    for _ in range(_layer_count(sizes)):
        yield own
        yield State(own.heads * own.values * length, is_f32=False) if length else own


def _layer_count(sizes: ConfigSizes) -> int:
    if (count := sizes.need("layers")) > MAX_LAYERS:
        raise UnknownSizeError
    return count


def _layer_kinds(sizes: ConfigSizes) -> list[str]:
    pattern = layers.PATTERNS.get(sizes.type)
    if not (pattern or sizes.type in layers.ALL_ATTENTION | layers.LISTED_LAYERS):
        raise UnknownSizeError
    if listed := sizes.listed("layer_types") or sizes.listed("layers_block_type"):
        return [_OLDER_NAMES.get(str(kind), str(kind)) for kind in listed]
    numbers = range(_layer_count(sizes))
    if pattern:
        period = pattern.period and (sizes.get("period") or pattern.period)
        return [_FULL if period and (at + 1) % period == 0 else pattern.kind for at in numbers]
    if sizes.type in layers.LISTED_LAYERS:
        return _kinds_in_own_notation(sizes, numbers)
    # Qwen's configurations give a window that is used only if they also switch it on.
    if not sizes.values.get("use_sliding_window", not sizes.type.startswith("qwen")):
        return [_FULL for _ in numbers]
    first_sliding = sizes.get("max_window_layers") or 0
    return [_SLIDING if at >= first_sliding else _FULL for at in numbers]


def _kinds_in_own_notation(sizes: ConfigSizes, numbers: range) -> list[str]:
    """Read the notations that hybrid models used before `layer_types`."""
    if isinstance(letters := sizes.values.get("hybrid_override_pattern"), str):
        return [_LETTERS.get(letter, letter) for letter in letters]
    if ratios := sizes.listed("compress_ratios"):
        names = {str(ratio): kind for kind, ratio in _COMPRESSION.items()}
        return [names.get(str(ratio), "") for ratio in ratios[: len(numbers)]]
    if period := sizes.get("attn_layer_period"):
        offset = sizes.get("attn_layer_offset") or 0
        return [_FULL if at % period == offset else _LINEAR for at in numbers]
    if from_one := sizes.changed(sizes.nested("linear_attn_config")).listed("full_attn_layers"):
        return [_FULL if at + 1 in from_one else _LINEAR for at in numbers]
    for key, other in (("attn_layer_indices", _LINEAR), ("full_attn_idxs", "conv")):
        if full := sizes.listed(key):
            return [_FULL if at in full else other for at in numbers]
    raise UnknownSizeError


def _for_layer(sizes: ConfigSizes, number: int, kind: str) -> ConfigSizes:
    """Apply the sizes that one layer has of its own."""
    if by_layer := sizes.nested("per_layer_config"):
        # The keys are layer numbers, which may be padded with zeros.
        own = (by_layer.get(f"{number:0{digits}}") for digits in range(1, 5))
        return sizes.changed(next((each for each in own if isinstance(each, dict)), {}))
    if kind == _FULL and sizes.get("global_head_dim"):
        sizes = sizes.changed({"head_dim": sizes.need("global_head_dim")})
        if sizes.values.get("attention_k_eq_v") and sizes.get("num_global_key_value_heads"):
            return sizes.changed({"num_key_value_heads": sizes.get("num_global_key_value_heads")})
    return sizes


def _layer_parts(sizes: ConfigSizes, number: int, kind: str) -> list[CachePart]:
    if sizes.type == "deepseek_v4":
        return _compressed_attention(sizes, kind)
    if kind == _FULL:
        return [_attention(sizes)]
    if kind == _SLIDING:
        return [_attention(sizes, window=sizes.get("sliding_window"))]
    if kind == "chunked_attention":
        return [_attention(sizes, window=sizes.get("attention_chunk_size"))]
    if kind == "indexed_attention":
        return [_attention(sizes), *_index(sizes, number)]
    if kind == _LINEAR:
        return _recurrent(sizes)
    if kind == "hybrid":
        return [_attention(sizes), *_recurrent(sizes)]
    if kind == "conv":
        return [State(sizes.need("hidden") * sizes.need("conv_L_cache"), is_f32=False)]
    if kind in ("mlp", "moe"):
        return []
    raise UnknownSizeError


def _attention(sizes: ConfigSizes, *, window: int | None = None) -> KeysAndValues:
    # Latent attention keeps one compressed vector in place of all the heads' keys and values.
    if latent := sizes.get("kv_lora_rank"):
        return KeysAndValues(1, latent + sizes.need("qk_rope_head_dim"), window)
    head_size = sizes.get("head_size") or sizes.need("hidden") // sizes.need("heads")
    return KeysAndValues(sizes.key_value_heads or sizes.need("heads"), 2 * head_size, window)


def _index(sizes: ConfigSizes, number: int) -> list[CachePart]:
    """Return the keys by which sparse attention chooses tokens, unless another layer's are used."""
    if sizes.listed("indexer_types")[number : number + 1] == ["shared"]:
        return []
    values = sizes.need("index_head_dim indexer_head_dim") * (sizes.get("indexer_kv_heads") or 1)
    return [KeysAndValues(1, values, tokens_per_entry=sizes.get("indexer_compress_ratio") or 1)]


def _compressed_attention(sizes: ConfigSizes, kind: str) -> list[CachePart]:
    """DeepSeek-V4 keeps a short window, compressed entries, and tokens waiting to be compressed."""
    if kind not in _COMPRESSION:
        raise UnknownSizeError
    window = _attention(sizes, window=sizes.need("sliding_window"))
    if kind == _SLIDING:
        return [window]
    tokens, width = _COMPRESSION[kind], sizes.need("head_size")
    waiting = 2 * tokens
    if kind == _SPARSE:
        # Its entries overlap and have an index, so more values wait.
        width, waiting = width + sizes.need("index_head_dim"), 8 * tokens
    entries = KeysAndValues(1, width, tokens_per_entry=tokens)
    return [window, entries, State(waiting * width, is_f32=False)]


def _recurrent(sizes: ConfigSizes) -> list[CachePart]:
    """Return the short convolution's inputs, and the state of a delta-rule or Mamba layer."""
    if kimi := sizes.nested("linear_attn_config"):
        renamed = {f"linear_{key}": kimi.get(key) for key in ("num_heads", "head_dim")}
        sizes = sizes.changed(kimi | renamed)
    if value_heads := sizes.get("linear_num_value_heads linear_num_heads"):
        key_heads = sizes.get("linear_num_key_heads") or value_heads
        key_size = sizes.need("linear_key_head_dim linear_head_dim")
        value_size = sizes.need("linear_value_head_dim linear_head_dim")
        channels = 2 * key_heads * key_size + value_heads * value_size
        state = value_heads * key_size * value_size
    else:
        inner, state_size = _mamba_width(sizes), sizes.need("mamba_state")
        # The first Mamba has no groups.
        channels = inner + 2 * (sizes.get("mamba_groups") or 0) * state_size
        state = inner * state_size
    return [State(channels * sizes.need("conv_kernel"), is_f32=False), State(state, is_f32=True)]


def _mamba_width(sizes: ConfigSizes) -> int:
    if heads := sizes.get("mamba_num_heads"):
        return heads * sizes.need("mamba_head_dim")
    if sizes.type in ("mamba", "falcon_mamba") and (width := sizes.get("intermediate_size")):
        return width
    return sizes.get("mamba_d_ssm") or sizes.need("mamba_expand") * sizes.need("hidden")

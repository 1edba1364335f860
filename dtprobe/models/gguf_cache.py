"""Work out a model's sizes and cache from a GGUF's keys, as llama.cpp's llama-hparams.cpp does."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from dtprobe.catalog import layers
from dtprobe.models.dimensions import Dimensions, as_layer_count, as_size
from dtprobe.models.kv_cache import Cache, CachePart, KeysAndValues, State, UnknownSizeError

_SIZED = {
    *layers.GGUF_FULL_ATTENTION, *layers.GGUF_SLIDING, *layers.GGUF_HYBRIDS,
    *layers.GGUF_GATED_DELTA, "falcon-h1",
}  # fmt: skip
# llama.cpp has these numbers in its code, and not in the files.
_GEMMA3N_LAYERS_WITH_CACHE, _EXAONE4_LAYERS_WITH_WINDOW = 20, 64


class GgufSizes(NamedTuple):
    """The keys of a GGUF that start with the name of its architecture."""

    architecture: str
    keys: Mapping[str, object]

    def value(self, name: str, layer: int = 0) -> object:
        """Return a key's value for one layer. A key may hold one value, or one for each layer."""
        stated = self.keys.get(f"{self.architecture}.{name}")
        if isinstance(stated, list):
            return stated[layer] if layer < len(stated) else None
        return stated

    def get(self, name: str, layer: int = 0) -> int | None:
        return as_size(self.value(name, layer))

    def need(self, name: str, layer: int = 0) -> int:
        if (size := self.get(name, layer)) is None:
            raise UnknownSizeError
        return size


def dimensions(sizes: GgufSizes, *, vocabulary: int | None = None) -> Dimensions:
    return Dimensions(
        layers=as_layer_count(sizes.get("block_count")),
        hidden=sizes.get("embedding_length"),
        feed_forward=sizes.get("feed_forward_length"),
        vocabulary=sizes.get("vocab_size") or vocabulary,
        heads=sizes.get("attention.head_count"),
        key_value_heads=sizes.get("attention.head_count_kv"),
        context_limit=sizes.get("context_length"),
    )


def read(sizes: GgufSizes) -> Cache | None:
    """Return None if the architecture is unknown, or the file lacks a size."""
    if sizes.architecture in layers.GGUF_ENCODERS:
        return Cache()
    count = dimensions(sizes).layers
    if sizes.architecture not in _SIZED or not count:
        return None
    # Draft layers are not run, and layers that share a cache have none of their own.
    count -= sizes.get("nextn_predict_layers") or sizes.get("attention.shared_kv_layers") or 0
    if sizes.architecture == "gemma3n":
        count = min(sizes.need("block_count"), _GEMMA3N_LAYERS_WITH_CACHE)
    try:
        return Cache.of(part for layer in range(count) for part in _layer_parts(sizes, layer))
    except UnknownSizeError:
        return None


def _layer_parts(sizes: GgufSizes, layer: int) -> Iterator[CachePart]:
    name = sizes.architecture
    if name == "falcon-h1":
        yield from (_attention(sizes, layer), _state(sizes))
    elif name in layers.GGUF_GATED_DELTA:
        is_full = (layer + 1) % (sizes.get("full_attention_interval") or 4) == 0
        yield _attention(sizes, layer) if is_full else _state(sizes)
    elif name.startswith("nemotron_h") and sizes.get("feed_forward_length", layer):
        return  # the layer is only a feed-forward network
    elif _key_value_heads(sizes, layer):
        yield _attention(sizes, layer)
    elif name in layers.GGUF_HYBRIDS:
        yield _state(sizes)
    elif name != "deci":  # which has layers without attention
        raise UnknownSizeError


def _key_value_heads(sizes: GgufSizes, layer: int) -> int | None:
    stated = sizes.value("attention.head_count_kv", layer)
    return sizes.get("attention.head_count", layer) if stated is None else as_size(stated)


def _attention(sizes: GgufSizes, layer: int) -> KeysAndValues:
    window = _window(sizes, layer)

    def length(name: str) -> int:
        own = sizes.get(f"attention.{name}_length_swa") if window else None
        stated = own or sizes.get(f"attention.{name}_length")
        return stated or sizes.need("embedding_length") // sizes.need("attention.head_count", layer)

    # Latent attention reads its values from the keys.
    is_latent = sizes.get("attention.key_length_mla")
    values = length("key") + (0 if is_latent else length("value"))
    heads = _key_value_heads(sizes, layer) or sizes.need("attention.head_count", layer)
    return KeysAndValues(heads, values, window)


def _window(sizes: GgufSizes, layer: int) -> int | None:
    name, stated = sizes.architecture, sizes.value("attention.sliding_window")
    if name == "lfm2":
        return as_size(stated)
    if name == "exaone4" and sizes.get("block_count") != _EXAONE4_LAYERS_WITH_WINDOW:
        return None
    if not (windows := layers.GGUF_SLIDING.get(name)):
        return None
    pattern = sizes.value("attention.sliding_window_pattern", layer)
    if windows.period is None:
        is_sliding = bool(pattern)
    else:
        is_sliding = (layer + 1) % (as_size(pattern) or windows.period) != 0
    window = windows.default if stated is None else as_size(stated)
    return window if is_sliding else None


def _state(sizes: GgufSizes) -> State:
    """Return a recurrent layer's state together with its convolution's inputs. Both are f32."""
    hidden = sizes.need("embedding_length")
    if head_size := sizes.get("wkv.head_size"):
        values = hidden * (head_size + (sizes.get("token_shift_count") or 2))
    elif kernel := sizes.get("shortconv.l_cache"):
        values = hidden * (kernel - 1)
    elif head_size := sizes.get("kda.head_dim"):
        inner = sizes.need("attention.head_count") * head_size
        values = 3 * (sizes.need("ssm.conv_kernel") - 1) * inner + inner * head_size
    else:
        inner, state_size = sizes.need("ssm.inner_size"), sizes.need("ssm.state_size")
        channels = inner + 2 * (sizes.get("ssm.group_count") or 0) * state_size
        values = (sizes.need("ssm.conv_kernel") - 1) * channels + inner * state_size
    return State(values, is_f32=True)

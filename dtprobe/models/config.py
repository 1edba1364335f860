"""Describe a model from its `config.json`, and from a quantiser's file beside it."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import Any

import msgspec
from msgspec.structs import replace

from dtprobe.catalog import overflows
from dtprobe.catalog.model_names import is_convolutional
from dtprobe.core import formats
from dtprobe.models import config_cache, config_sizes, file_formats, quantisation
from dtprobe.models.checkpoint import MAX_NAME, Checkpoint, Scheme
from dtprobe.models.folders import Folder
from dtprobe.models.json_fields import JsonObject, object_at
from dtprobe.models.scheme_formats import as_fp8
from dtprobe.system import jsonfiles
from dtprobe.system.jsonfiles import ContentError, naming

MAX_BYTES = 16 << 20

# Where multimodal models keep their language model.
_NESTED = ("text_config", "llm_config", "language_config", "thinker_config", "vlm_config")
_EXPERT_COUNTS = ("num_experts", "num_local_experts", "n_routed_experts", "moe_num_experts")
_QUANTIZATION = ("quantization_config", "compression_config")
_MODEL_KEYS = (
    "model_type", "architectures", "architecture", "_class_name", "dtype", "torch_dtype",
    "ssm_cfg", *_NESTED, *_QUANTIZATION,
)  # fmt: skip
# Files in which a quantiser keeps its scheme: the tool that writes each, and the keys that show it.
_QUANTISERS_FILES = {
    "hf_quant_config.json": ("modelopt", {"quantization", "quant_algo"}),
    "quantize_config.json": ("gptq", {"bits"}),
    "quant_config.json": ("awq", {"w_bit", "bits"}),
}
# diffusers' autoencoders whose force_upcast is true when the key is absent.
_UPCAST_BY_DEFAULT = ("AutoencoderKL", "AutoencoderKLAllegro", "AutoencoderKLTemporalDecoder")


class _Quantization(msgspec.Struct):
    quant_method: str | None = None
    quant_algo: str | None = None
    fmt: str | None = None
    config_groups: JsonObject | None = None
    global_quant_config: JsonObject | None = None


class _Config(msgspec.Struct):
    """The keys that mean the same in every tool. A value of another type is refused."""

    model_type: str | None = None
    # An object gives each part of a composite model its own.
    dtype: str | dict[str, str | None] | None = None
    torch_dtype: str | dict[str, str | None] | None = None
    quantization_config: _Quantization | None = None
    compression_config: _Quantization | None = None
    text_config: _Config | None = None
    llm_config: _Config | None = None
    language_config: _Config | None = None
    thinker_config: _Config | None = None
    vlm_config: _Config | None = None


def load(folder: Folder, name: str) -> JsonObject:
    with naming(folder.path(name), file_formats.HINT):
        config = jsonfiles.load(folder.json(name, MAX_BYTES), JsonObject)
        try:
            msgspec.json.encode(config)
        except UnicodeEncodeError:
            raise ContentError("it holds half of a surrogate pair, which is not text") from None
        return config


def describes_model(config: JsonObject) -> bool:
    return any(key in config for key in _MODEL_KEYS)


def interpret(config: JsonObject) -> Checkpoint:
    msgspec.convert(config, _Config)
    sections = list(_sections(config, ""))
    if not describes_model(config):
        raise ContentError("it is not a model's configuration: it has no model_type or dtype")
    types = [name.lower() for _, part in sections for name in _names(part.get("model_type"))]
    classes = [name for _, part in sections for name in _names(part.get("architectures"))]
    # diffusers and timm name the model under keys of their own.
    others = [*_names(config.get("_class_name")), *_names(config.get("architecture"))]
    if "ssm_cfg" in config:  # mamba_ssm writes no model_type
        others.append("mamba")
    dtype = next(filter(None, (_dtype(part, where) for where, part in sections)), None)
    schemes = [scheme for _, part in sections for scheme in _schemes(part)]
    if not schemes and (fp8 := as_fp8(dtype)):
        schemes = [Scheme(None, fp8)]
    records = (object_at(part, key) for _, part in sections for key in _QUANTIZATION)
    names = [*types, *classes, *others]
    # The language model's section is the innermost.
    sizes = config_sizes.ConfigSizes.of(sections[-1][1], is_nested=len(sections) > 1)
    return Checkpoint(
        type=next(iter([*types, *others]), None),
        text_type=types[-1] if len(types) > 1 else None,
        architectures=tuple(dict.fromkeys(classes)),
        dtype=dtype,
        dimensions=config_sizes.dimensions(sizes, config),
        cache=config_cache.read(sizes, config),
        has_fp8_cache=any(map(quantisation.has_fp8_cache, records)),
        schemes=quantisation.merged(schemes),
        family=overflows.find(names) or _flagged_family(config),
        convolutional=is_convolutional(names),
        has_experts=any(part.get(key) for _, part in sections for key in _EXPERT_COUNTS),
        diffusion=bool(config.get("_class_name")),
    )


def with_quantisers_file(model: Checkpoint, folder: Folder, names: Collection[str]) -> Checkpoint:
    """Add the scheme from a quantiser's own file. As in the engines, config.json's comes first."""
    for name, (method, keys) in _QUANTISERS_FILES.items():
        if name in names and not any(scheme.method for scheme in model.schemes):
            # Transformers.js writes such a file too, but only about its ONNX copies of the model.
            if (record := load(folder, name)).keys() & {"per_model_config", "reduce_range"}:
                continue
            # Another tool's file of the same name gives an unknown scheme.
            schemes = quantisation.schemes(record, method if keys & record.keys() else None)
            model = replace(model, schemes=quantisation.merged(schemes) or model.schemes)
            if quantisation.has_fp8_cache(record):
                model = replace(model, has_fp8_cache=True)
    return model


def _names(value: Any) -> list[str]:
    values = value[:16] if isinstance(value, list) else [value]
    return [name[:MAX_NAME] for name in values if name and isinstance(name, str)]


def _sections(config: JsonObject, where: str) -> Iterator[tuple[str, JsonObject]]:
    """Yield each section with its path. Outer ones come first, as they count in transformers."""
    yield where, config
    for key in _NESTED:
        if config.get(key):
            yield from _sections(config[key], f"{where}{key}.")


def _dtype(config: JsonObject, where: str) -> str | None:
    key = "dtype" if config.get("dtype") else "torch_dtype"
    name = config.get(key)
    if isinstance(name, dict):
        name = name.get("text_config") or name.get("")
    if not name or name == "auto":
        return None
    known = formats.find(name)
    if known is None and name != "uint8":
        raise ContentError(f"{where}{key} is {name!r}, which is not a number format")
    return known.name if known else None


def _schemes(config: JsonObject) -> list[Scheme]:
    # MLX uses the key `quantization`. Only its later versions write the usual key too.
    keys = [k for k in (*_QUANTIZATION, "quantization") if isinstance(config.get(k), dict)]
    key = next((each for each in keys if config[each]), None)
    schemes = quantisation.schemes(config[key]) if key else []
    # DeepSeek-V4 has a separate key for its fp4 experts. They are MXFP4 unless a scheme differs.
    if config.get("expert_dtype") == "fp4" and not any("fp4" in each.format for each in schemes):
        schemes.append(Scheme(schemes[0].method if schemes else None, "mxfp4"))
    if (bits := config.get("quantization_bit")) in (4, 8):  # ChatGLM's key
        schemes.append(Scheme(None, f"int{bits:.0f}", weights_only=True))
    return schemes


def _flagged_family(config: JsonObject) -> overflows.Family | None:
    if config.get("force_upcast", config.get("_class_name") in _UPCAST_BY_DEFAULT):
        return overflows.UPCAST_VAE
    return overflows.UPCAST_ATTENTION if config.get("upcast_attention") else None

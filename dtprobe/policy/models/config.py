"""Read what matters to precision out of a Hugging Face `config.json`."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import Any

import msgspec

from dtprobe.catalog.models import OVERFLOW_F16
from dtprobe.core import formats
from dtprobe.policy.rules import Model
from dtprobe.system import jsonfiles
from dtprobe.system.jsonfiles import ContentError

MAX_BYTES = 16 << 20
_HINT = "--model takes a model's config.json, or the local folder that holds it."


class _Scheme(msgspec.Struct):
    """A quantisation, or a part of one, in the keys of each tool that makes fp8 checkpoints."""

    quant_method: str | None = None
    quant_algo: str | None = None
    fmt: str | None = None
    type: str | None = None
    dtype: str | None = None
    num_bits: int | None = None
    config_groups: dict[str, _Scheme | list[Any]] | None = None
    weights: _Scheme | None = None
    global_quant_config: _Scheme | None = None
    weight: _Scheme | list[Any] | None = None
    quantization: _Scheme | None = None


class _Config(msgspec.Struct):
    model_type: str | None = None
    architectures: Any = None
    # An object gives each part of a composite model its own.
    dtype: str | dict[str, str | None] | None = None
    torch_dtype: str | dict[str, str | None] | None = None
    quantization_config: _Scheme | None = None
    compression_config: _Scheme | None = None
    # Where multimodal models keep their language model.
    text_config: _Config | None = None
    llm_config: _Config | None = None
    language_config: _Config | None = None
    thinker_config: _Config | None = None


def read(path: str) -> Model:
    file = os.path.join(path, "config.json") if os.path.isdir(path) else path
    with jsonfiles.naming(file, _HINT):
        model = _model(jsonfiles.load(jsonfiles.read(file, MAX_BYTES), _Config))
    # ModelOpt, up to 0.29, keeps the scheme only in a file of its own.
    sibling = os.path.join(os.path.dirname(file), "hf_quant_config.json")
    if model.fp8 is None and file != "-" and os.path.exists(sibling):
        with jsonfiles.naming(sibling, _HINT):
            scheme = jsonfiles.load(jsonfiles.read(sibling, MAX_BYTES), _Scheme).quantization
            return model._replace(fp8=_fp8(scheme, "quantization"))
    return model


def _model(config: _Config) -> Model:
    if config == _Config():
        raise ContentError("it is not a model's configuration: it has no model_type or dtype")
    sections = list(_sections(config, ""))
    types = [its.model_type.lower() for _, its in sections if its.model_type]
    overflowing = next((name for name in types if name in OVERFLOW_F16), None)
    dtype = next(filter(None, (_dtype(its, where) for where, its in sections)), None)
    flavours = (
        _fp8(its.quantization_config or its.compression_config, f"{where}quantization_config")
        for where, its in sections
    )
    return Model(
        type=next(iter(types), None),
        dtype=dtype,
        fp8=next(filter(None, [*flavours, _flavour(dtype)]), None),
        overflows_f16=overflowing and f"{overflowing}: {OVERFLOW_F16[overflowing]}",
    )


def _sections(config: _Config, where: str) -> Iterator[tuple[str, _Config]]:
    """The outer configuration first, since transformers lets it win."""
    yield where, config
    for key, nested in msgspec.structs.asdict(config).items():
        if isinstance(nested, _Config):
            yield from _sections(nested, f"{where}{key}.")


def _dtype(config: _Config, where: str) -> str | None:
    name = config.dtype or config.torch_dtype
    if isinstance(name, dict):
        name = name.get("text_config") or name.get("")
    if not name or name == "auto":
        return None
    found = formats.find(name)
    if found is None and name != "uint8":
        raise ContentError(f"{where}dtype is {name!r}, which is not a number format")
    return found.name if found else None


def _flavour(name: str | None) -> str | None:
    found = formats.find(name or "")
    return found.name if isinstance(found, formats.Float) and found.bits == 8 else None


def _fp8(scheme: _Scheme | None, where: str) -> str | None:
    """Plain "fp8" is OCP e4m3."""
    if scheme is None:
        return None
    if "fp8" in f"{scheme.quant_method} {scheme.quant_algo}".lower():
        if flavour := _flavour(scheme.fmt or formats.E4M3FN.name):
            return flavour
        raise ContentError(f"{where}.fmt is {scheme.fmt!r}, which is not an fp8 format")
    for name, group in (scheme.config_groups or {}).items():  # compressed-tensors
        weights = group.weights if isinstance(group, _Scheme) else None
        preset = isinstance(group, list) and name.upper().startswith("FP8")
        if preset or (weights and (weights.type, weights.num_bits) == ("float", 8)):
            return formats.E4M3FN.name
    weight = scheme.global_quant_config and scheme.global_quant_config.weight  # Quark
    return _flavour(weight.dtype) if isinstance(weight, _Scheme) else None

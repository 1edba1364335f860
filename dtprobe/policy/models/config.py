"""Read what matters to precision out of a Hugging Face `config.json`."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from dtprobe.catalog.models import OVERFLOW_F16
from dtprobe.core import formats
from dtprobe.policy.rules import Model
from dtprobe.system import jsonfiles
from dtprobe.system.jsonfiles import NULL, ContentError, Spec, check

MAX_BYTES = 16 << 20

Found = TypeVar("Found")

# Where multimodal models keep their language model.
_NESTED = ("text_config", "llm_config", "language_config", "thinker_config")
_QUANTIZATION = ("quantization_config", "compression_config")
_CONFIG: Spec = {
    "model_type": (str, NULL),
    # An object gives each part of a composite model its own.
    **dict.fromkeys(("dtype", "torch_dtype"), (str, dict, NULL)),
    **dict.fromkeys((*_NESTED, *_QUANTIZATION), (dict, NULL)),
}
_SCHEME: Spec = {
    **dict.fromkeys(("quant_method", "quant_algo", "fmt", "type", "dtype"), (str, NULL)),
    **dict.fromkeys(("config_groups", "global_quant_config", "weights"), (dict, NULL)),
    "num_bits": (int, NULL),
}


def read(path: str) -> Model:
    file = os.path.join(path, "config.json") if os.path.isdir(path) else path
    model = _read(file, _model)
    # ModelOpt, up to 0.29, keeps the scheme only in a file of its own.
    sibling = os.path.join(os.path.dirname(file), "hf_quant_config.json")
    if model.fp8 is None and file != "-" and os.path.exists(sibling):
        return model._replace(fp8=_read(sibling, _modelopt_fp8))
    return model


def _read(file: str, interpret: Callable[[Any], Found]) -> Found:
    try:
        configs = list(jsonfiles.values(jsonfiles.read_text(file, MAX_BYTES)))
        if len(configs) > 1:
            raise ContentError("it holds more than one JSON value")
        jsonfiles.check_depth(configs[0])
        return interpret(configs[0])
    except ContentError as cause:
        cause.hint = "--model takes a model's config.json, or the local folder that holds it."
        raise cause.in_file(file) from None


def _model(config: Any) -> Model:
    sections = list(_sections(config, ""))
    if not any(key in config for key in (*_CONFIG, "architectures")):
        raise ContentError("it is not a model's configuration: it has no model_type or dtype")
    types = [its["model_type"].lower() for _, its in sections if its.get("model_type")]
    overflowing = next((name for name in types if name in OVERFLOW_F16), None)
    dtype = next(filter(None, (_dtype(its, where) for where, its in sections)), None)
    flavours = (
        _fp8(check(its[key], _SCHEME, f"{where}{key}"), f"{where}{key}")
        for where, its in sections
        for key in _QUANTIZATION
        if its.get(key)
    )
    return Model(
        next(iter(types), None),
        dtype,
        next(filter(None, [*flavours, _flavour(dtype)]), None),
        overflowing and f"{overflowing}: {OVERFLOW_F16[overflowing]}",
    )


def _sections(config: Any, where: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """The outer configuration first, since transformers lets it win."""
    yield where, check(config, _CONFIG, where.rstrip("."))
    for key in _NESTED:
        if config.get(key):
            yield from _sections(config[key], f"{where}{key}.")


def _dtype(config: dict[str, Any], where: str) -> str | None:
    key = "dtype" if config.get("dtype") else "torch_dtype"
    name = config.get(key)
    if isinstance(name, dict):
        parts = check(name, dict.fromkeys(name, (str, NULL)), f"{where}{key}")
        name = parts.get("text_config") or parts.get("")
    if not name or name == "auto":
        return None
    found = formats.find(name)
    if found is None and name != "uint8":
        raise ContentError(f"{where}{key} is {name!r}, which is not a number format")
    return found.name if found else None


def _flavour(name: str | None) -> str | None:
    found = formats.find(name or "")
    return found.name if isinstance(found, formats.Float) and found.bits == 8 else None


def _modelopt_fp8(config: Any) -> str | None:
    scheme = check(config, {"quantization": (dict,)}, "").get("quantization", {})
    return _fp8(check(scheme, _SCHEME, "quantization"), "quantization")


def _fp8(scheme: dict[str, Any], where: str) -> str | None:
    """Each tool that makes fp8 checkpoints has its own way to say so. Plain "fp8" is OCP e4m3."""
    names = " ".join(scheme.get(key) or "" for key in ("quant_method", "quant_algo")).lower()
    if "fp8" in names:  # transformers, FBGEMM, ModelOpt
        spelling = scheme.get("fmt") or formats.E4M3FN.name
        if flavour := _flavour(spelling):
            return flavour
        raise ContentError(f"{where}.fmt is {spelling!r}, which is not an fp8 format")
    for name, group in (scheme.get("config_groups") or {}).items():  # compressed-tensors
        if not isinstance(group, dict):
            if name.upper().startswith("FP8"):  # a preset's name, with a list of layers
                return formats.E4M3FN.name
            continue
        place = f"{where}.config_groups.{name}"
        weights = check(
            check(group, _SCHEME, place).get("weights") or {}, _SCHEME, f"{place}.weights"
        )
        if (weights.get("type"), weights.get("num_bits")) == ("float", 8):
            return formats.E4M3FN.name
    weight = (scheme.get("global_quant_config") or {}).get("weight")  # Quark
    if isinstance(weight, dict):
        return _flavour(check(weight, _SCHEME, f"{where}.global_quant_config.weight").get("dtype"))
    return None

"""Find which tool quantised a checkpoint, and list the checkpoint's schemes."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from dtprobe.models import quantisers
from dtprobe.models.checkpoint import Scheme
from dtprobe.models.json_fields import JsonObject, object_at, text_at
from dtprobe.models.scheme_formats import by_name, unknown, with_recipe

MIXED_MODELOPT = "modelopt_mixed"
# Other names for a method, with the name that is used here.
_SAME_METHOD = {
    "compressed_tensors": "compressed-tensors", "sparseml": "compressed-tensors",
    "auto_awq": "awq", "awq_marlin": "awq", "auto_gptq": "gptq", "auto-gptq": "gptq",
    "gptq_marlin": "gptq", "auto_round": "auto-round", "intel/auto-round": "auto-round",
    "bitsandbytes_4bit": "bitsandbytes", "bitsandbytes_8bit": "bitsandbytes",
    "modelopt_fp8": "modelopt", "modelopt_fp4": "modelopt", "modelopt_mxfp8": "modelopt",
    "gpt_oss_mxfp4": "mxfp4", "deepseek_v4_fp8": "fp8",
}  # fmt: skip
# These store plain integers of `bits` bits, and multiply them by 16-bit activations.
_INTEGER_METHODS = ("awq", "gptq", "marlin", "moe_wna16", "auto-round", "mlx", "metal")


def schemes(record: JsonObject, method: str | None = None) -> list[Scheme]:
    """Read a `quantization_config`. `method` is the tool to assume if the record names none."""
    record = _flattened(record)
    method = _method(record) or method
    stated = list(_read(record, method))
    # A checkpoint may quantise only its cache, and then its weights have no scheme.
    cache_only = record.get("kv_cache_scheme") or record.get("kv_cache_quant_algo")
    if not stated and not (cache_only and method in ("compressed-tensors", "modelopt")):
        stated = [unknown(method, None)]
    return stated


def has_fp8_cache(record: JsonObject) -> bool:
    """Read compressed-tensors' and ModelOpt's scheme for the cache."""
    record = _flattened(record)
    scheme = object_at(record, "kv_cache_scheme")
    names = (text_at(record, key) for key in ("kv_cache_scheme", "kv_cache_quant_algo"))
    return "fp8" in names or (scheme.get("type"), scheme.get("num_bits")) == ("float", 8)


def _flattened(record: JsonObject) -> JsonObject:
    """ModelOpt's own file, and Quark before 0.11, nest the description."""
    return {**record, **object_at(record, "quantization"), **object_at(record, "quant_config")}


def merged(stated: Iterable[Scheme]) -> tuple[Scheme, ...]:
    """Keep one scheme for each format. Its method is the first one named, as in the engines."""
    by_format: dict[tuple[str, str | None], Scheme] = {}
    for scheme in stated:
        first = by_format.setdefault((scheme.format, scheme.detail), scheme)
        by_format[scheme.format, scheme.detail] = replace(
            first,
            weights_only=first.weights_only and scheme.weights_only,
            variants=first.variants | scheme.variants,
            recipes=first.recipes | scheme.recipes,
        )
    return tuple(by_format.values())


def _method(record: JsonObject) -> str | None:
    name = text_at(record, "quant_method")
    if text_at(record, "quant_algo") == "mixed_precision" and name in ("", "modelopt"):
        return MIXED_MODELOPT
    if name:
        return _SAME_METHOD.get(name, name)
    if record.get("load_in_4bit") or record.get("load_in_8bit"):
        return "bitsandbytes"
    if "quant_algo" in record:
        return "modelopt"
    return "compressed-tensors" if "config_groups" in record else None


def _read(record: JsonObject, method: str | None) -> Iterator[Scheme]:
    if method in ("fp8", "fbgemm_fp8", "w8a8_fp8"):
        yield quantisers.fp8(record, method)
    if layers := object_at(record, "quantized_layers"):  # ModelOpt's mixed precision
        names = (text_at(each, "quant_algo") for each in layers.values())
        yield from (by_name(method, name) for name in dict.fromkeys(names))
    elif (algorithm := text_at(record, "quant_algo")) not in ("", "mixed_precision"):
        yield with_recipe(by_name(method, algorithm), algorithm.upper())
    elif object_at(record, "config_groups"):
        yield from quantisers.compressed_tensors(record, method)
    elif method == "quark":
        yield from quantisers.quark(record)
    elif method == "bitsandbytes":
        yield quantisers.bitsandbytes(record)
    elif method in _INTEGER_METHODS or (method is None and "bits" in record):
        yield from quantisers.integers(record, method or "mlx")
    elif method in ("torchao", "quanto", "eetq"):
        yield from quantisers.named_types(record, method)
    elif method == "compressed-tensors":
        if (packing := text_at(record, "format")) not in ("", "dense"):
            yield by_name(method, packing)
    elif method == "w4afp8":
        yield from (Scheme(method, "int4"), Scheme(method, "e4m3fn"))
    elif method in ("mxfp4", "mxfp8", "nvfp4", "w8a8_int8", "blockwise_int8", "experts_int8"):
        yield by_name(method, method)
    if experts := text_at(record, "moe_quant_algo"):
        yield by_name(method, experts)

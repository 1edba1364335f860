"""Read the description that each quantisation tool writes into a checkpoint's configuration."""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from dtprobe.catalog.quantisation import ASYMMETRIC, GROUP_ORDER, UNPACKED
from dtprobe.core import formats
from dtprobe.models import recipes
from dtprobe.models.checkpoint import MAX_NAME, Scheme
from dtprobe.models.json_fields import JsonObject, object_at, size_at, text_at
from dtprobe.models.scheme_formats import as_fp8, by_element, by_name, unknown, with_recipe


def fp8(record: JsonObject, method: str) -> Scheme:
    spelling = text_at(record, "fmt") or formats.E4M3FN.name
    block = record.get("weight_block_size")
    if isinstance(block, list) and block[-1:] == [32] and text_at(record, "scale_fmt") == "ue8m0":
        return Scheme(method, "mxfp8")
    name = as_fp8(spelling)
    return Scheme(method, name) if name else unknown(method, spelling)


def compressed_tensors(record: JsonObject, method: str | None) -> Iterator[Scheme]:
    """Read compressed-tensors' `config_groups`, which ModelOpt writes too."""
    for name, group in object_at(record, "config_groups").items():
        if object_at(group, "weights"):
            yield _group(group, method, text_at(group, "format") or text_at(record, "format"))
        # A group may also be a preset's name, with a list of layers.
        elif not isinstance(group, dict) and name != "UNQUANTIZED":
            yield with_recipe(by_name(method, name.lower()), recipes.of_preset(name))


def _group(group: JsonObject, method: str | None, packing: str) -> Scheme:
    weights, inputs = group["weights"], group.get("input_activations")
    block = size_at(weights, "group_size")
    block = block or (16 if "nvfp4" in packing else 32 if "mxfp" in packing else None)
    scheme = by_element(method, _element(weights), block, weights_only=not inputs)
    input_type = recipes.type_name(_element(inputs), size_at(inputs, "group_size") or block)
    weight_type = recipes.type_name(_element(weights), block)
    recipe = recipes.describe(weight_type, input_type if inputs else None)
    variants = {
        UNPACKED: packing != "pack-quantized",
        GROUP_ORDER: weights.get("actorder") in (True, "group", "dynamic"),
    }
    return _with_variants(with_recipe(scheme, recipe), variants)


def _element(settings: object) -> str:
    kind = text_at(settings, "type") or "int"
    return f"{'fp' if kind == 'float' else kind}{size_at(settings, 'num_bits')}"


def quark(record: JsonObject) -> Iterator[Scheme]:
    layers = object_at(record, "layer_type_quant_config") | object_at(record, "layer_quant_config")
    for layer in (record.get("global_quant_config"), *layers.values()):
        if not isinstance(layer, dict) or not (stages := _quark_stages(layer.get("weight"))):
            continue
        # The last stage gives the stored type, except that fp4 is never quantised again.
        weight = stages[0] if text_at(stages[0], "dtype").startswith("fp4") else stages[-1]
        element = text_at(weight, "dtype")
        element = text_at(weight, "mx_element_dtype") if element == "mx" else element
        if element not in ("float16", "bfloat16"):
            inputs, block = layer.get("input_tensors"), size_at(weight, "group_size")
            scheme = by_element("quark", element, block, weights_only=not inputs)
            input_type = _quark_type(_quark_stages(inputs)) if inputs else None
            yield with_recipe(scheme, recipes.describe(_quark_type(stages), input_type))


def _quark_stages(described: object) -> list[JsonObject]:
    """Return the stages that quantise a tensor, without those that quantise its scales."""
    stages = described if isinstance(described, list) else [described]
    return [each for each in stages if isinstance(each, dict) and not each.get("is_scale_quant")]


def _quark_type(stages: list[JsonObject]) -> str:
    """Name the type that Quark gives a tensor in these stages."""
    names = []
    for stage in stages:
        element = text_at(stage, "mx_element_dtype") or text_at(stage, "dtype")
        names.append(recipes.type_name(element, size_at(stage, "group_size")))
    return " then ".join(names)[:MAX_NAME]


def bitsandbytes(record: JsonObject) -> Scheme:
    if record.get("load_in_8bit") or record.get("_load_in_8bit"):
        return Scheme("bitsandbytes", "int8")
    # Its default, fp4, has its own table of values and is not e2m1, so it counts as unknown.
    kind = text_at(record, "bnb_4bit_quant_type") or "fp4"
    nf4 = Scheme("bitsandbytes", "nf4", weights_only=True)
    compute = formats.find(text_at(record, "bnb_4bit_compute_dtype") or "float32")
    scheme = nf4 if kind == "nf4" else unknown("bitsandbytes", kind)
    return replace(scheme, compute_dtype=compute.name if compute else None)


def integers(record: JsonObject, method: str) -> Iterator[Scheme]:
    """Read AWQ, GPTQ, AutoRound or MLX. Single layers may have their own number of bits."""
    layers = {**record, **object_at(record, "dynamic"), **object_at(record, "extra_config")}
    for layer in (record, *(each for each in layers.values() if size_at(each, "bits"))):
        settings = {**record, "mode": None, **layer}
        stated = (size_at(settings, key) for key in ("bits", "w_bit", "weight_bits"))
        bits = next(filter(None, stated), 4)
        kind = text_at(settings, "data_type") or text_at(settings, "mode")
        weights_only = (size_at(settings, "act_bits") or 16) >= 16
        packing = text_at(settings, "packing_format") or "auto_round:auto_gptq"
        recipe = f"{kind or 'int'}{bits} packed as {packing}" if method == "auto-round" else None
        if bits < 16 and "fp" in kind:
            block = 16 if "nv" in kind else 32 if "mx" in kind else None
            scheme = by_element(method, f"fp{bits}", block, weights_only=weights_only)
            yield with_recipe(scheme, recipe)
        elif bits < 16:
            variants = {
                ASYMMETRIC: settings.get("sym") is False,
                GROUP_ORDER: bool(settings.get("desc_act")) and settings.get("group_size") != -1,
            }
            scheme = by_element(method, f"int{bits}", None, weights_only=weights_only)
            yield _with_variants(with_recipe(scheme, recipe), variants)


def _with_variants(scheme: Scheme, variants: dict[str, bool]) -> Scheme:
    return replace(scheme, variants=frozenset(name for name, holds in variants.items() if holds))


def named_types(record: JsonObject, method: str) -> Iterator[Scheme]:
    """Read torchao, quanto or EETQ, which give the weights' type as a name."""
    named = record.get("quant_type") or record.get("weights") or record.get("weights_dtype")
    outer = list(named.values()) if isinstance(named, dict) else [named]
    for each in (inner for config in outer for inner in _by_module(config)):
        name = each.lower() if isinstance(each, str) else text_at(each, "_type")
        # In Int8DynamicActivationInt4WeightConfig, the weights' type follows the activations'.
        weights = re.sub(r"^(int|float)8\w*activation_?(?=int|float)", "", name[:MAX_NAME])
        # Configurations such as IntxWeightOnlyConfig give the weights' type as an argument.
        argument = object_at(each, "_data").get("weight_dtype")
        scheme = by_name(method, text_at(argument, "_data") or weights)
        yield replace(scheme, weights_only=not re.search("activation|dq", name))


def _by_module(config: object) -> list[object]:
    """torchao's FqnToConfig gives each module a configuration, or null to leave it alone."""
    data = object_at(config, "_data")
    modules = object_at(data, "fqn_to_config") or object_at(data, "module_fqn_to_config")
    return list(filter(None, modules.values())) or [config]

"""Name a quantisation's types in one way, whichever tool wrote it. See `Scheme.recipes`."""

import re

# compressed-tensors' presets that are not named WnAm, from its quant_scheme.py.
_PRESETS = {
    "FP8": ("fp8", "fp8"),
    "FP8_DYNAMIC": ("fp8", "fp8"),
    "FP8_BLOCK": ("fp8", "fp8"),
    "INT8": ("int8", "int8"),
    "W4AFP8": ("int4", "fp8"),
    "NVFP4": ("nvfp4", "nvfp4"),
    "NVFP4A16": ("nvfp4", None),
    "MXFP4": ("mxfp4", "mxfp4"),
    "MXFP4A16": ("mxfp4", None),
    "MXFP4XFP8": ("mxfp4", "fp8"),
    "MXFP6A8": ("mxfp6", "mxfp8"),
    "MXFP6A16": ("mxfp6", None),
    "MXFP8": ("mxfp8", "mxfp8"),
    "MXFP8A16": ("mxfp8", None),
}


def describe(weights: str, activations: str | None) -> str:
    """`activations` is None where only the weights are quantised."""
    return f"{weights} with {activations} activations" if activations else weights


def type_name(element: str, block: int | None) -> str:
    """Return `int4` for `uint4`, `fp8` for `fp8_e4m3`, and `nvfp4` for `fp4` in blocks of 16."""
    name = element.removeprefix("u").partition("_")[0]
    if name == "fp4" and block == 16:
        return "nvfp4"
    return f"mx{name}" if name.startswith("fp") and block == 32 else name


def of_preset(name: str) -> str | None:
    """Return the recipe that one of compressed-tensors' presets stands for."""
    if match := re.fullmatch(r"W(\d)A(4|8|16)(_ASYM)?", name.upper()):
        return describe(f"int{match[1]}", None if match[2] == "16" else f"int{match[2]}")
    types = _PRESETS.get(name.upper())
    return describe(*types) if types else None

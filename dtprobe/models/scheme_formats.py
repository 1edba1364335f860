"""Turn a quantiser's name for a format into a scheme."""

import re

from msgspec.structs import replace

from dtprobe.catalog.quantisation import UNKNOWN
from dtprobe.core import formats
from dtprobe.models.checkpoint import Scheme

# Words in the names of ModelOpt's algorithms, compressed-tensors' presets and torchao's
# configurations, with the format of each. The first match counts, so W4A8_NVFP4_FP8 is NVFP4.
_WORDS = (
    (r"nv_?fp4|nv_fp", "nvfp4"),
    (r"mx_?fp4", "mxfp4"),
    (r"mx_?fp8", "mxfp8"),
    (r"mx_?(fp|int)|fp[46x]|intx|int[123567]|uint[^48]", UNKNOWN),
    (r"nf4", "nf4"),
    (r"int4|w4a", "int4"),
    (r"(fp|float)8.?e5m2", "e5m2"),
    (r"fp8|float8|float-quantized", "e4m3fn"),
    (r"int8|w8a|int-quantized", "int8"),
)


def as_fp8(name: str | None) -> str | None:
    """Return dtprobe's name for an fp8 format, or None if the name is not of one."""
    known = formats.find(name or "")
    return known.name if isinstance(known, formats.Float) and known.bits == 8 else None


def by_element(method: str | None, name: str, block: int | None, *, weights_only: bool) -> Scheme:
    """Name a scheme by its element type, and by how many elements share a scale."""
    known = None
    if name.startswith("fp4"):
        known = {16: "nvfp4", 32: "mxfp4"}.get(block or 0)
    elif name.startswith("fp8"):
        known = "mxfp8" if block == 32 else as_fp8(name) or formats.E4M3FN.name
    elif name in ("int4", "uint4", "int8", "uint8"):
        known = name.removeprefix("u")
    return Scheme(method, known, weights_only) if known else unknown(method, name)


def by_name(method: str | None, name: str) -> Scheme:
    """Name a scheme by the words in a name such as `w4a16_nvfp4`."""
    known = next((each for word, each in _WORDS if re.search(word, name)), UNKNOWN)
    if known == UNKNOWN:
        return unknown(method, name)
    # ModelOpt's FP8_PB_WO is left out here: engines quantise its activations despite its name.
    weights_only = bool(re.search("a16|int4_awq|int8_(pb_)?wo", name))
    return Scheme(method, known, weights_only)


def unknown(method: str | None, name: str | None) -> Scheme:
    detail = " ".join(filter(None, [method, name]))[:80]
    return Scheme(method, UNKNOWN, detail=detail or "a scheme with no name")


def with_recipe(scheme: Scheme, recipe: str | None) -> Scheme:
    return replace(scheme, recipes=frozenset([recipe])) if recipe else scheme

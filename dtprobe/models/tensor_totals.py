"""Add up a model's safetensors headers, and find in them what its configuration does not say."""

from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from dtprobe.catalog import overflows
from dtprobe.catalog.quantisation import SAFETENSORS_BITS, UNKNOWN
from dtprobe.core.text import listing
from dtprobe.models import safetensors
from dtprobe.models.checkpoint import Checkpoint, Scheme, Weights
from dtprobe.models.dimensions import Dimensions
from dtprobe.models.safetensors import Header

FLOATS = {"F64": "f64", "F32": "f32", "F16": "f16", "BF16": "bf16"}
_FP8 = {
    "F8_E4M3": "e4m3fn",
    "F8_E5M2": "e5m2",
    "F8_E4M3FNUZ": "e4m3fnuz",
    "F8_E5M2FNUZ": "e5m2fnuz",
}
# The endings that quantisers give their tensors' names, for a file that has no configuration.
_SCHEME_BY_ENDING = {
    "weight_scale_2": Scheme(None, "nvfp4"),
    "weight_global_scale": Scheme(None, "nvfp4"),
    "_blocks": Scheme(None, "mxfp4"),
    "bitsandbytes__nf4": Scheme(None, "nf4", weights_only=True),
    ".SCB": Scheme(None, "int8"),
}


def unused_prefixes(dimensions: Dimensions) -> tuple[str, ...]:
    """Return the prefixes of the layers that engines load only for speculative decoding."""
    if not (dimensions.layers and dimensions.draft_layers):
        return ()
    after_the_last = range(dimensions.layers, dimensions.layers + dimensions.draft_layers)
    return "mtp.", *(f"model.layers.{number}." for number in after_the_last)


def needs_names(model: Checkpoint, header: Header) -> bool:
    """Return whether the tensors' names must show the model's family or its quantisation."""
    return not model.type or not (model.schemes or header.elements.keys() <= FLOATS.keys())


def add(model: Checkpoint, headers: Sequence[Header]) -> Checkpoint:
    """Return the model with its size, and with the types that its tensors have."""
    stored = sum((each.elements for each in headers), Counter[str]())
    loaded = stored - sum((each.unused for each in headers), Counter[str]())
    if model.dimensions.tied_embeddings and any(each.has_embedding for each in headers):
        # Some checkpoints store the output layer although it shares the embedding's memory.
        loaded -= sum((each.output_layer for each in headers), Counter[str]())
    floats = Counter({dtype: loaded[dtype] for dtype in FLOATS if loaded[dtype]})
    schemes = model.schemes
    if not schemes and floats.total() < loaded.total():
        schemes = _schemes_by_tensors(headers, _bytes(stored))
    parameters: int | None = loaded.total()
    if schemes:
        # Scales keep their own type when they are loaded, and are not parameters.
        scales = sum((each.scales for each in headers), Counter[str]())
        floats -= scales
        quantised = _unpacked_count(loaded - floats - scales, schemes)
        parameters = floats.total() + quantised if quantised else None
    commonest = FLOATS[floats.most_common(1)[0][0]] if floats else None
    # bf16 tensors need bf16's range, even if the configuration was copied from an f16 model.
    stated = None if (model.dtype, commonest) == ("f16", "bf16") else model.dtype
    in_convolutions = sum(each.in_convolutions for each in headers)
    return replace(
        model,
        dtype=stated or commonest,
        schemes=schemes,
        weights=Weights(_bytes(stored), floats.total(), _bytes(loaded - floats), parameters),
        family=model.family or (None if model.type else _family_by_tensors(headers)),
        convolutional=model.convolutional or in_convolutions * 4 > stored.total(),
    )


def _bytes(elements: Counter[str]) -> int:
    return sum(count * SAFETENSORS_BITS[dtype] for dtype, count in elements.items()) // 8


def _unpacked_count(elements: Counter[str], schemes: Sequence[Scheme]) -> int | None:
    """Return how many weights quantised tensors hold, or None if their packing hides that."""
    if {scheme.format for scheme in schemes} == {"mxfp4"} and set(elements) == {"U8"}:
        return 2 * elements.total()
    return elements.total() if set(elements) <= {*_FP8, "I64", "BOOL"} else None


def _family_by_tensors(headers: Sequence[Header]) -> overflows.Family | None:
    """Recognise T5, Gemma 2 and 3 as text encoders, and VAEs. They are often kept as bare files."""
    names = [name for each in headers for name in each.tensors]
    if any("DenseReluDense" in name for name in names):
        return overflows.find(["t5"])
    if any("pre_feedforward_layernorm" in name for name in names):
        return overflows.find(["gemma3"])
    return overflows.UPCAST_VAE if any(name.startswith("decoder.mid") for name in names) else None


def _schemes_by_tensors(headers: Sequence[Header], stored_bytes: int) -> tuple[Scheme, ...]:
    narrow = {
        name: tensor
        for each in headers
        for name, tensor in each.tensors.items()
        if tensor.dtype not in FLOATS and "scale" not in name
    }
    counts = safetensors.tally(narrow).elements
    schemes = [Scheme(None, name) for dtype, name in _FP8.items() if counts[dtype]]
    # Masks and position numbers are integers too, so only tensors named as weights count.
    packed = safetensors.tally({
        name: tensor
        for name, tensor in narrow.items()
        if tensor.dtype not in _FP8 and ("weight" in name or name.endswith(("_blocks", "W_q")))
    }).elements  # fmt: skip
    if _bytes(packed) * 100 > stored_bytes:
        names = [name for each in headers for name in each.tensors]
        by_ending = [
            scheme
            for ending, scheme in _SCHEME_BY_ENDING.items()
            if any(name.endswith(ending) for name in names)
        ]
        plain = Scheme(None, "int8", weights_only=True)
        other = Scheme(None, UNKNOWN, detail=f"weights stored as {listing(sorted(packed))}")
        schemes += by_ending or [plain if set(packed) == {"I8"} else other]
    return tuple(dict.fromkeys(schemes))

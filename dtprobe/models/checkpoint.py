"""What dtprobe knows about a checkpoint, whatever format it was stored in."""

from __future__ import annotations

import msgspec

from dtprobe.catalog.model_names import denoiser_among
from dtprobe.catalog.overflows import Family
from dtprobe.core import formats
from dtprobe.core.problems import Problem
from dtprobe.models.dimensions import Dimensions
from dtprobe.models.kv_cache import Cache

# A name from a file is cut to this many characters.
MAX_NAME = 200
# The type of a pipeline in one file, which names no class.
UNNAMED_PIPELINE = "diffusion pipeline"
_NO_DIMENSIONS = Dimensions()


class Scheme(msgspec.Struct, frozen=True):
    """One of the ways in which a checkpoint's weights are quantised."""

    # The quantisation tool's name, by which engines choose a loader. It is None if the scheme is
    # known only from the tensors.
    method: str | None
    # An fp8 format, nvfp4, mxfp4, mxfp8, int8, int4, nf4, a GGUF type, or unknown.
    format: str
    # Whether the activations stay 16-bit, as in W4A16.
    weights_only: bool = False
    # The checkpoint's own name for a format that is unknown.
    detail: str | None = None
    # Features that some engines lack, from catalog/quantisation.py.
    variants: frozenset[str] = frozenset()
    # What engines choose a kernel by: ModelOpt's name for its algorithm, such as "NVFP4_AWQ", or
    # else the types, as in "int4", "int4 with fp8 activations" or "int4 packed as auto_round:fp8".
    recipes: frozenset[str] = frozenset()
    # The type that bitsandbytes multiplies 4-bit weights in, which is fixed when it saves them.
    compute_dtype: str | None = None


class Weights(msgspec.Struct, frozen=True):
    stored_bytes: int
    # The number of values that a loader converts to the type that it is asked for.
    converted: int
    # The bytes that it loads as they are: quantised weights, their scales, and integer buffers.
    kept_bytes: int
    # None if packed weights or a missing header hide the number.
    parameters: int | None

    def size(self, dtype: str, *, expanded: bool = False) -> int | None:
        """Return the bytes once loaded. If `expanded`, quantised weights are converted too."""
        width = bytes_per_value(dtype)
        if expanded:
            return self.parameters and self.parameters * width
        return self.converted * width + self.kept_bytes


class Checkpoint(msgspec.Struct, frozen=True):
    # The model_type, the GGUF architecture or the diffusers class.
    type: str | None = None
    # The model_type of a multimodal model's language model.
    text_type: str | None = None
    architectures: tuple[str, ...] = ()
    # The type of the weights that are not quantised.
    dtype: str | None = None
    schemes: tuple[Scheme, ...] = ()
    weights: Weights | None = None
    dimensions: Dimensions = _NO_DIMENSIONS
    # None if it cannot be sized.
    cache: Cache | None = None
    # Whether its quantisation asks for an fp8 cache.
    has_fp8_cache: bool = False
    family: Family | None = None
    convolutional: bool = False
    has_experts: bool = False
    gguf: bool = False
    # Whether it is an image or video pipeline, or one of a pipeline's parts.
    diffusion: bool = False
    # A pipeline's models, by name. The other fields then describe its denoiser.
    parts: dict[str, Checkpoint] = msgspec.field(default_factory=dict)
    problems: tuple[Problem, ...] = ()

    @property
    def quantized(self) -> tuple[str, ...]:
        """The formats of its schemes, without repeats."""
        return tuple(dict.fromkeys(scheme.format for scheme in self.schemes))

    @property
    def generates(self) -> bool:
        """Whether it may generate tokens, and so keep a cache."""
        return not (
            self.diffusion or self.cache == Cache() or (self.convolutional and not self.cache)
        )

    @property
    def is_frozen(self) -> bool:
        """Quantised weights cannot be trained, so only small adapters beside them are."""
        return bool(self.schemes or self.gguf)

    @property
    def fixed_dtype(self) -> str | None:
        """The type of a bitsandbytes checkpoint, which transformers does not convert."""
        is_bitsandbytes = any(scheme.method == "bitsandbytes" for scheme in self.schemes)
        return self.dtype if is_bitsandbytes and self.dtype in ("f32", "f16", "bf16") else None

    @property
    def is_fixed_in_f16(self) -> bool:
        """Whether bitsandbytes saved it so that its activations or its matmuls are f16."""
        return "f16" in (self.fixed_dtype, *(scheme.compute_dtype for scheme in self.schemes))

    @property
    def parameters(self) -> int | None:
        return total([each.parameters if each else None for each in self.all_weights])

    @property
    def stored_bytes(self) -> int | None:
        return total([each.stored_bytes if each else None for each in self.all_weights])

    @property
    def all_weights(self) -> list[Weights | None]:
        """The weights of each part of a pipeline, or else its own."""
        return [part.weights for part in self.parts.values()] or [self.weights]

    @property
    def denoiser(self) -> Checkpoint | None:
        return self.parts.get(denoiser_among(self.parts))

    @property
    def name(self) -> str | None:
        return self.type or next(iter(self.architectures), None)

    @property
    def label(self) -> str:
        """What to call it in a sentence."""
        return self.name if self.name and self.name != UNNAMED_PIPELINE else "this model"


def bytes_per_value(dtype: str) -> int:
    return formats.BY_NAME[dtype].bits // 8


def total(counts: list[int | None]) -> int | None:
    """Return the sum, or None if any of the counts is unknown."""
    return None if None in counts else sum(filter(None, counts))

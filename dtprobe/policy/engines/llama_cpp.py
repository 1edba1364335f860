"""llama.cpp's flags, from its common/arg.cpp. The limits are from ggml's source."""

import math

from dtprobe.catalog.memory import CACHE_BITS
from dtprobe.policy.engine import Engine
from dtprobe.policy.limits import NO_DIFFUSION, Limit
from dtprobe.policy.sizing import Sizes, Sizing, small_margin

_LONG_PROMPTS = Limit(
    "multiplies long prompts in f16 on this GPU, where this model can overflow",
    "ggml-cuda.cu, mmq.cu; ggml-org/llama.cpp#12946, #27016",
    "warns",
    when=lambda _, request: request.range_matters,
    remedy="If it repeats one letter, set GGML_CUDA_CUBLAS_COMPUTE_TYPE=f32.",
)
_LIMITS = (
    NO_DIFFUSION._replace(
        message="does not run image or video diffusion models", source="llama-arch.cpp"
    ),
    Limit(
        "loads only GGUF files",
        "its README",
        "warns",
        when=lambda model, _: not model.gguf,
        remedy="Convert this model with its convert_hf_to_gguf.py.",
    ),
    # Quantised weights go to cuBLAS or hipBLAS only on these GPUs, and f16 weights on every GPU
    # that has fast f16.
    _LONG_PROMPTS._replace(devices="sm_(60|7[02]) |gfx(90[08a]|950|11)", methods="gguf"),
    _LONG_PROMPTS._replace(
        devices=r"sm_(60|[7-9]\d|\d{3}) |gfx(9|1)",
        when=lambda model, request: request.range_matters and model.gguf and model.dtype == "f16",
    ),
    Limit(
        "takes at most 256 sequences at once",
        "LLAMA_MAX_SEQ in src/llama-cparams.h",
        when=lambda _, request: (request.batch or 1) > 256,
        remedy="Use a smaller --batch.",
    ),
)
_NO_BLOCKS = Limit(
    "cannot quantise {type}'s cache, which needs flash attention and heads of whole blocks",
    "src/llama-context.cpp",
    when=lambda model, _: (
        model.type == "grok" or (model.cache and any(n % 32 for n in model.cache.head_sizes))
    ),
)
# src/llama-context.cpp.
_TOKEN_STEP = 256


def _spell(dtype: str, *_: object) -> str:
    # It does not start with a quantised cache if it has chosen to do without flash attention.
    flash = " --flash-attn on" if dtype in CACHE_BITS else ""
    return f"--cache-type-k {dtype} --cache-type-v {dtype}{flash}"


def _add_sizes(setting: str, sizes: Sizes) -> str:
    # --ctx-size is for all the sequences together, and each gets a multiple of the step.
    batch, context = sizes.batch or 1, int(sizes.context or 0)
    tokens = context if batch == 1 else math.ceil(context / _TOKEN_STEP) * _TOKEN_STEP * batch
    setting += f" --ctx-size {tokens} --parallel {batch}"
    # Otherwise llama.cpp itself decides how many layers stay on the CPU.
    if sizes.fits_on_gpus:
        # By default it gives each GPU layers in proportion to its free memory.
        setting += " --n-gpu-layers 999" + (" --split-mode layer" if sizes.devices > 1 else "")
    return setting


ENGINE = Engine(
    title="llama.cpp (ggml 0.21)",
    spell=_spell,
    add_sizes=_add_sizes,
    limits=_LIMITS,
    sizing=Sizing(
        margin=small_margin,
        splits=("layers",),
        # Its own default. Its activations are f32 whatever the cache's type is, and no report
        # shows that a wider cache helps.
        cache_dtype="f16",
        # src/llama-kv-cache-iswa.cpp.
        beyond_window=lambda *_: 512,
        token_step=_TOKEN_STEP,
        # Its --fit option is on by default.
        fits_itself=True,
    ),
    cache_dtypes=("q8_0", "q4_0"),
    cache_limits=(_NO_BLOCKS,),
)

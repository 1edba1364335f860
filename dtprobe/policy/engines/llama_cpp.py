"""llama.cpp's flags, from its common/arg.cpp. The limits are from ggml's source."""

import math

from dtprobe.catalog.memory import small_reserve
from dtprobe.policy.engine import Engine, Sizes, Sizing
from dtprobe.policy.limits import NO_DIFFUSION, Limit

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
)
SIZING = Sizing(
    reserve=small_reserve,
    splits="layers",
    # Its own default. Its activations are f32 whatever the cache's type is, and no report shows
    # that a wider cache helps.
    cache_dtype="f16",
    # src/llama-kv-cache-iswa.cpp and src/llama-context.cpp.
    beyond_window=lambda memory, batch: 512,
    token_step=256,
    # Its --fit option is on by default.
    fits_itself=True,
    # LLAMA_MAX_SEQ in src/llama-cparams.h.
    max_batch=256,
)


def _add_sizes(setting: str, sizes: Sizes) -> str:
    # --ctx-size is for all the sequences together, and each gets a multiple of the step.
    batch, context, step = sizes.batch or 1, sizes.context, SIZING.token_step
    tokens = context if batch == 1 else math.ceil(context / step) * step * batch
    setting += f" --ctx-size {tokens} --parallel {batch}"
    # Otherwise llama.cpp itself decides how many layers stay on the CPU.
    if sizes.fits_on_gpus:
        # By default it gives each GPU layers in proportion to its free memory.
        setting += " --n-gpu-layers 999" + (" --split-mode layer" if sizes.devices > 1 else "")
    return setting


ENGINE = Engine(
    title="llama.cpp (ggml 0.21)",
    spell=lambda dtype, *_: f"--cache-type-k {dtype} --cache-type-v {dtype}",
    add_sizes=_add_sizes,
    limits=_LIMITS,
    sizing=SIZING,
)

"""What each engine refuses, overrides or needs, from its source at the version given."""

from __future__ import annotations

from typing import Literal, NamedTuple

from dtprobe.catalog.quantisation import FP8_ACTIVATIONS

TITLES = {
    "vllm": "vLLM 0.36",
    "sglang": "SGLang 1.0.1",
    "transformers": "transformers 5.27",
    "deepspeed": "DeepSpeed",
    "llama.cpp": "llama.cpp",
}


class Limit(NamedTuple):
    """It applies where all of its conditions hold. Lists are separated by spaces."""

    # Follows the engine's title. {method} and {type} are the checkpoint's.
    says: str
    # A file of the engine's, or a report.
    source: str
    # refuses: the types below fail, or are replaced with another. expands: the quantised weights
    # are converted at load. notes: it works, with a warning.
    effect: Literal["refuses", "expands", "notes"] = "refuses"
    dtypes: str = "f32 f16 bf16"
    # Conditions on a shard: an NVIDIA GPU below this capability; a pattern for the start of
    # "ARCH NAME", or of "cpu".
    below: int | None = None
    on: str = ""
    # Conditions on one scheme of the checkpoint.
    methods: str = ""
    methods_other_than: str = ""
    formats: str = ""
    weights_only: bool | None = None
    detail: str | None = None
    # Conditions on the checkpoint.
    types: str = ""
    trait: Literal["diffusion", "not-gguf", "overflows"] | None = None
    # What would work, where another type or a newer card is not the answer.
    remedy: str | None = None


_GPU, _AMD, _INTEL = "(?!cpu)", "gfx", "xe"
_CT = "compressed-tensors"
_FP8 = "e4m3fn e4m3fnuz e5m2 e5m2fnuz"
_GATED_DELTA = "qwen3_next qwen3_5 qwen3_5_text qwen3_5_moe qwen3_5_moe_text"
_UNREAD = "has no loader for {method} checkpoints"
_PIPELINE = "Load it with diffusers, and use --for torch."


def _needs(capability: int, what: str, source: str, **conditions: object) -> Limit:
    row = Limit(f"needs sm_{capability} or later for {what}", source, below=capability)
    return row._replace(**conditions)  # type: ignore[arg-type]


# fmt: off
_NO_T5 = Limit("has no model class of its own for {type}", "its list of models", "notes",
               types="t5 mt5 umt5", remedy="It needs a plugin. transformers runs it.")
_VLLM_16_BIT = (
    "awq gptq fp8 fbgemm_fp8 modelopt modelopt_mixed quark auto-round mxfp4 mxfp8 experts_int8 "
    "moe_wna16 w4afp8 humming inkling2"
)
_VLLM = (
    Limit("does not run diffusion models", "models/registry.py", trait="diffusion",
          remedy=_PIPELINE),
    Limit("needs sm_75 or later", "its builds' CUDA architectures", below=75),
    Limit(_UNREAD, "quantization/__init__.py",
          methods_other_than=f"{_VLLM_16_BIT} {_CT} torchao inc gguf"),
    Limit(f"{_UNREAD} on ROCm", "platforms/rocm.py", on=_AMD, methods="moe_wna16 w4afp8 humming"),
    Limit(f"{_UNREAD} on Intel GPUs", "platforms/xpu.py", on=_INTEL,
          methods="quark torchao fbgemm_fp8 modelopt_mixed experts_int8 w4afp8 humming inkling2"),
    Limit("has no loader for ModelOpt's nvfp4 on Intel GPUs", "platforms/xpu.py", on=_INTEL,
          methods="modelopt", formats="nvfp4"),
    Limit("has no loader for this ModelOpt algorithm", "quantization/modelopt.py",
          methods="modelopt", formats="int4"),
    _needs(90, "{type}'s attention", "deepseek_v4/sparse_mla.py", types="deepseek_v4"),
    Limit("takes only bfloat16 for {type}", "deepseek_v4/sparse_mla.py", dtypes="f32 f16", on="sm_",
          types="deepseek_v4"),
    _needs(80, "ModelOpt's fp8", "quantization/modelopt.py", methods="modelopt", formats=_FP8),
    _needs(80, "{method}", "quantization/", methods="fbgemm_fp8 experts_int8 inkling2"),
    _needs(80, "mxfp4", "quantization/mxfp4.py", methods=f"mxfp4 fp8 auto-round {_CT}",
           formats="mxfp4"),
    _needs(80, "mxfp8", "quantization/modelopt.py", methods="modelopt mxfp8", formats="mxfp8"),
    _needs(89, "Quark's fp8", "quark/schemes/quark_w8a8_fp8.py", methods="quark", formats=_FP8),
    _needs(90, "int4 with fp8 activations", "schemes/compressed_tensors_w4a8_fp8.py",
           methods=_CT, detail=FP8_ACTIVATIONS),
    Limit("takes only bfloat16 for {method}", "quantization/mxfp4.py", dtypes="f32 f16",
          methods="mxfp4 inkling2"),
    Limit("takes only bfloat16 for mxfp8", "quantization/modelopt.py", dtypes="f32 f16",
          methods="modelopt mxfp8", formats="mxfp8"),
    Limit("refuses float32 for {method} checkpoints", "config/vllm.py", dtypes="f32",
          methods=_VLLM_16_BIT),
    Limit("has no float32 kernels for {method} checkpoints", "kernels/linear/; _custom_ops.py",
          dtypes="f32", on=_GPU, methods=_CT),
    Limit("has no float32 kernels for {type}", "flash_linear_attention/ops/chunk.py", dtypes="f32",
          on=_GPU, types=_GATED_DELTA),
    Limit("refuses bfloat16 below sm_80", "platforms/cuda.py", dtypes="bf16", below=80),
    Limit("refuses bfloat16 on the Arc A770", "platforms/xpu.py", dtypes="bf16", on=".*A770"),
    Limit("refuses float16 for {type}", "config/model.py", dtypes="f16",
          types="gemma2 gemma3 gemma3_text shieldgemma2 glm4"),
    _NO_T5,
    Limit("loads GGUF only through a plugin", "its extra-quant extra", "notes", methods="gguf",
          remedy="pip install vllm-gguf-plugin"),
)

_SGLANG_16_BIT = (
    f"awq gptq fp8 mxfp4 mxfp8 modelopt modelopt_mixed {_CT} quark auto-round moe_wna16 w4afp8 "
    "w8a8_int8 w8a8_fp8 blockwise_int8 humming inkling2"
)
_SGLANG = (
    Limit("takes no --dtype for diffusion models", "multimodal_gen/", trait="diffusion",
          remedy=_PIPELINE),
    Limit("refuses to run below sm_75", "load_model_utils.py", below=75),
    Limit(_UNREAD, "quantization/__init__.py",
          methods_other_than=f"{_SGLANG_16_BIT} bitsandbytes gguf modelslim mlx"),
    Limit(_UNREAD, "quantization/__init__.py", on="sm_|gfx|xe", methods="mlx"),
    Limit(f"{_UNREAD} on ROCm", "configs/model_config.py", on=_AMD,
          methods="bitsandbytes gguf moe_wna16 w4afp8 w8a8_int8 blockwise_int8 humming"),
    Limit("needs gfx950 for ModelOpt's fp8 on ROCm", "configs/model_config.py", on="gfx(?!95)",
          methods="modelopt", formats=_FP8),
    Limit("needs gfx950 for mxfp4 on ROCm", "quantization/__init__.py", on="gfx(?!95)",
          methods="mxfp4"),
    _needs(100, "mxfp8", "quantization/fp8.py", methods=f"mxfp8 {_CT}", formats="mxfp8"),
    _needs(100, "nvfp4 with fp4 activations", "schemes/compressed_tensors_w4a4_nvfp4.py",
           methods=_CT, formats="nvfp4", weights_only=False),
    _needs(90, "{method}", "quantization/w4afp8.py", methods="w4afp8"),
    _needs(90, "int4 with fp8 activations", "schemes/compressed_tensors_w4a8_fp8_moe.py",
           methods=_CT, detail=FP8_ACTIVATIONS),
    _needs(89, "{method} in fp8", "quantization/modelopt_quant.py, quark/",
           methods="modelopt quark w8a8_fp8", formats=_FP8),
    _needs(80, "{method} checkpoints", "quantization/",
           methods=f"fp8 gptq mxfp4 modelopt modelopt_mixed {_CT} blockwise_int8 inkling2"),
    Limit("has no float32 kernels for {type}", "fla/chunk.py", dtypes="f32", on=_GPU,
          types=_GATED_DELTA),
    Limit("switches to float16 below sm_80", "load_model_utils.py", dtypes="f32 bf16", below=80),
    Limit("takes only bfloat16 for {method}", "quantization/w4afp8.py", dtypes="f32 f16",
          methods="w4afp8 inkling2"),
    Limit("takes only float16 for {method} on ROCm", "quantization/awq/, gptq/", dtypes="f32 bf16",
          on=_AMD, methods="awq gptq"),
    Limit("refuses float32 for {method} checkpoints", "model_loader/loader.py", dtypes="f32",
          methods=_SGLANG_16_BIT),
    _NO_T5,
)

_EXPANDS = "expands {method} weights to the whole type here, so they take more memory"
_TRANSFORMERS = (
    Limit("does not run diffusion models", "models/auto/", trait="diffusion", remedy=_PIPELINE),
    # It warns, and loads the quantised values as if they were plain weights.
    Limit(_UNREAD, "quantizers/auto.py", methods_other_than=(
        f"awq bitsandbytes gptq aqlm quanto quark fouroversix fp_quant eetq higgs hqq {_CT} "
        "fbgemm_fp8 torchao bitnet vptq spqr fp8 gguf mxfp8 auto-round mxfp4 metal sinq gemma")),
    Limit("has no loader for nvfp4 layers in an fp8 checkpoint", "quantizers/auto.py",
          methods="fp8", formats="nvfp4"),
    _needs(90, "{method}", "quantizer_fbgemm_fp8.py", methods="fbgemm_fp8"),
    Limit("needs a CUDA or Intel GPU for {method}", "quantizer_fbgemm_fp8.py", on="cpu|apple",
          methods="fbgemm_fp8"),
    Limit("switches to bfloat16 for {method}", "quantizer_fbgemm_fp8.py, quantizer_fp_quant.py",
          dtypes="f32 f16", methods="fbgemm_fp8 fp_quant"),
    Limit("switches bfloat16 to float16 for awq", "quantizer_awq.py", dtypes="bf16",
          on="sm_|gfx|xe", methods="awq"),
    Limit("refuses float32 for higgs", "quantizer_higgs.py", dtypes="f32", methods="higgs"),
    Limit("takes only float16 for spqr", "quantizer_spqr.py", dtypes="f32 bf16", methods="spqr"),
    Limit(_EXPANDS, "quantizer_finegrained_fp8.py", "expands", below=89, methods="fp8 mxfp8"),
    Limit(_EXPANDS, "quantizer_finegrained_fp8.py, quantizer_mxfp4.py", "expands", on="apple",
          methods="fp8 mxfp8 mxfp4"),
    Limit(_EXPANDS, "quantizer_finegrained_fp8.py", "expands", on="cpu", methods="fp8 mxfp8"),
    Limit(_EXPANDS, "quantizer_mxfp4.py", "expands", below=75, methods="mxfp4"),
    Limit("expands GGUF weights to the whole type, but for a few models with a kernel",
          "quantizer_gguf.py", "expands", methods="gguf"),
)

_DEEPSPEED = (
    Limit("refuses f16 below sm_60", "cuda_accelerator.py", dtypes="f16", below=60),
    Limit("refuses f16 below sm_70, unless DS_ALLOW_DEPRECATED_FP16=1", "cuda_accelerator.py",
          dtypes="f16", on="sm_6"),
)

# Its activations are f32 whatever the cache's type, and no report shows a wider cache to help.
LLAMA_CPP_CACHE = "f16"
_LLAMA_CPP = (
    Limit("loads only GGUF files", "its README", "notes", trait="not-gguf",
          remedy="Convert this model with its convert_hf_to_gguf.py."),
    Limit("multiplies long prompts in f16 on this GPU, where this model can overflow",
          "ggml-org/llama.cpp#12946, #27016", "notes", on="sm_7[02]|gfx9(08|0a|[45])|gfx11",
          trait="overflows",
          remedy="If it repeats one letter, set GGML_CUDA_CUBLAS_COMPUTE_TYPE=f32."),
)
# fmt: on

LIMITS: dict[str, tuple[Limit, ...]] = {
    "vllm": _VLLM,
    "sglang": _SGLANG,
    "transformers": _TRANSFORMERS,
    "deepspeed": _DEEPSPEED,
    "llama.cpp": _LLAMA_CPP,
}

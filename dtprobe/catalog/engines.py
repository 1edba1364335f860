"""What each engine refuses, overrides or needs, from its source at the version given."""

from __future__ import annotations

from typing import Literal, NamedTuple

from dtprobe.catalog.quantisation import ASYMMETRIC, FP8_ACTIVATIONS, GROUP_ORDER, UNKNOWN

TITLES = {
    "vllm": "vLLM 0.36",
    "sglang": "SGLang 1.0.1",
    "transformers": "transformers 5.27",
    "deepspeed": "DeepSpeed 0.20",
    "llama.cpp": "llama.cpp (ggml 0.21)",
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
    variant: str | None = None
    # Conditions on the checkpoint.
    types: str = ""
    # Its language model's type, where it is multimodal.
    text_types: str = ""
    trait: Literal["diffusion", "not-gguf", "overflows", "overflows-as-f16", "training"] | None = (
        None
    )
    # What would work, where another type or a newer card is not the answer.
    remedy: str | None = None


_GPU, _AMD, _INTEL = "(?!cpu)", "gfx", "xe"
_CT = "compressed-tensors"
_FP8 = "e4m3fn e4m3fnuz e5m2 e5m2fnuz"
_GATED_DELTA = "qwen3_next qwen3_5 qwen3_5_text qwen3_5_moe qwen3_5_moe_text"
_SPARSE_LATENT = "deepseek_v32 glm_moe_dsa"
_LATENT = "deepseek_v2 deepseek_v3 kimi_k2 kimi_linear glm4_moe_lite longcat_flash"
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
    Limit(f"{_UNREAD} on ROCm", "platforms/rocm.py", on=_AMD,
          methods="moe_wna16 w4afp8 humming inkling2"),
    Limit(f"{_UNREAD} on Intel GPUs", "platforms/xpu.py", on=_INTEL,
          methods="quark torchao fbgemm_fp8 modelopt_mixed experts_int8 w4afp8 humming inkling2"),
    Limit("has no loader for this ModelOpt algorithm on Intel GPUs", "platforms/xpu.py", on=_INTEL,
          methods="modelopt", formats="nvfp4 int8"),
    Limit("has no loader for this ModelOpt algorithm", "quantization/modelopt.py",
          methods="modelopt", formats="int4"),
    Limit("takes gptq only with 4 or 8 bits", "auto_gptq.py", methods="gptq", formats=UNKNOWN),
    Limit("takes only symmetric gptq", "auto_gptq.py", methods="gptq", variant=ASYMMETRIC),
    Limit("refuses gptq with desc_act and a group size", "gptq_utils.py", methods="gptq",
          variant=GROUP_ORDER),
    Limit("refuses actorder=group", "quant_args.py in compressed-tensors 0.20.1, which it pins",
          methods=_CT, variant=GROUP_ORDER),
    Limit("takes awq only with 4 bits", "auto_awq.py", methods="awq", formats=f"int8 {UNKNOWN}"),
    _needs(90, "{type}'s attention", "deepseek_v4/sparse_mla.py, attention/backends/mla/",
           text_types=f"deepseek_v4 {_SPARSE_LATENT}"),
    Limit("has no sparse attention for {type} on a CPU", "platforms/cpu.py", on="cpu|apple",
          text_types=_SPARSE_LATENT),
    Limit("takes only bfloat16 for {type}", "sparse_mla.py, qsa.py in its models/",
          dtypes="f32 f16", on="sm_", types="deepseek_v4 deepseek_v41 qwen4_exp"),
    Limit("has no float32 kernels for {type}'s attention", "attention/backends/mla/", dtypes="f32",
          on="sm_|gfx|xe", text_types=f"{_LATENT} {_SPARSE_LATENT}"),
    _needs(80, "ModelOpt's fp8", "quantization/modelopt.py", methods="modelopt", formats=_FP8),
    _needs(80, "{method}", "quantization/", methods="fbgemm_fp8 experts_int8 inkling2"),
    _needs(80, "mxfp4", "quantization/mxfp4.py", methods=f"mxfp4 fp8 auto-round {_CT}",
           formats="mxfp4"),
    _needs(80, "mxfp8", "quantization/modelopt.py", methods="modelopt mxfp8", formats="mxfp8"),
    _needs(89, "Quark's fp8", "quark/schemes/quark_w8a8_fp8.py", methods="quark", formats=_FP8),
    _needs(90, "int4 with fp8 activations", "schemes/compressed_tensors_w4a8_fp8.py",
           methods=_CT, variant=FP8_ACTIVATIONS),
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
    Limit("needs sm_80 or later for {type}'s latent attention", "mla/prefill/flash_attn.py",
          "notes", below=80, text_types=_LATENT,
          remedy="Set VLLM_MLA_DISABLE=1 for ordinary attention, which has a larger cache."),
    Limit("has no backend for Apple's GPU, and runs on the Mac's CPU", "platforms/__init__.py",
          "notes", on="apple", remedy="llama.cpp and transformers use the GPU."),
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
    Limit(f"{_UNREAD} on a CPU", "quantization/__init__.py", on="cpu",
          methods_other_than=f"fp8 w8a8_int8 {_CT} awq gptq mxfp4 auto-round"),
    Limit("has no loader for this ModelOpt algorithm", "modelopt_utils.py", methods="modelopt",
          formats="int4 int8"),
    Limit("has no loader for ModelOpt's nvfp4 on ROCm", "configs/model_config.py",
          on="gfx(?!95)", methods="modelopt modelopt_mixed", formats="nvfp4"),
    Limit("loads ModelOpt's nvfp4 on ROCm only by quantising it again", "configs/model_config.py",
          "notes", on="gfx95", methods="modelopt modelopt_mixed", formats="nvfp4",
          remedy="Add --quantization quark_mxfp4, and check the model's accuracy."),
    Limit("takes gptq on NVIDIA only with 4 or 8 bits", "gptq/gptq.py", on="sm_", methods="gptq",
          formats=UNKNOWN),
    Limit("takes only symmetric gptq on NVIDIA", "gptq/gptq.py", on="sm_", methods="gptq",
          variant=ASYMMETRIC),
    Limit("needs gfx950 for ModelOpt's fp8 on ROCm", "configs/model_config.py", on="gfx(?!95)",
          methods="modelopt", formats=_FP8),
    Limit("needs gfx950 for mxfp4 on ROCm", "quantization/__init__.py", on="gfx(?!95)",
          methods="mxfp4"),
    _needs(100, "mxfp8", "quantization/fp8.py", methods=f"mxfp8 modelopt {_CT}", formats="mxfp8"),
    _needs(100, "nvfp4 with fp4 activations", "schemes/compressed_tensors_w4a4_nvfp4.py",
           methods=_CT, formats="nvfp4", weights_only=False),
    _needs(90, "{method}", "quantization/w4afp8.py", methods="w4afp8"),
    _needs(90, "{type}'s attention", "deepseek_v4_backend.py", types="deepseek_v4"),
    _needs(90, "int4 with fp8 activations", "schemes/compressed_tensors_w4a8_fp8_moe.py",
           methods=_CT, variant=FP8_ACTIVATIONS),
    _needs(89, "{method} in fp8", "quantization/modelopt_quant.py, quark/",
           methods="modelopt quark w8a8_fp8", formats=_FP8),
    _needs(80, "{method} checkpoints", "quantization/",
           methods=f"fp8 gptq mxfp4 modelopt modelopt_mixed {_CT} blockwise_int8 inkling2"),
    Limit("has no float32 kernels for {type}", "fla/chunk.py", dtypes="f32", on=_GPU,
          types=_GATED_DELTA),
    Limit("switches to float16 below sm_80", "load_model_utils.py", dtypes="f32 bf16", below=80),
    Limit("takes only bfloat16 for {method}", "quantization/w4afp8.py", dtypes="f32 f16",
          methods="w4afp8 inkling2"),
    Limit("switches to bfloat16 for {type} in mxfp4", "model_overrides/gpt_oss.py",
          dtypes="f32 f16", methods="mxfp4", types="gpt_oss"),
    Limit("takes only float16 for {method} on ROCm", "quantization/awq/, gptq/", dtypes="f32 bf16",
          on=_AMD, methods="awq gptq"),
    Limit("refuses float32 for {method} checkpoints", "model_loader/loader.py", dtypes="f32",
          methods=_SGLANG_16_BIT),
    _NO_T5,
    Limit("runs {type}'s attention on FlashMLA, which needs sm_90", "arg_groups/overrides.py",
          "notes", below=90, text_types=_SPARSE_LATENT,
          remedy="Expect it to fail on this card, unless another attention backend is set."),
    Limit("ignores --dtype where it runs on MLX", "hardware_backend/mlx/tp_worker.py", "notes",
          on="apple", remedy="With SGLANG_USE_MLX=1 the checkpoint keeps its own type."),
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
    Limit("has no float32 kernel for mxfp4", "integrations/mxfp4.py; triton_kernels' matmul_ogs",
          dtypes="f32", on=r"sm_(75|[89]\d|\d{3}) |gfx|xe", methods="mxfp4"),
    Limit("cannot train {method} checkpoints", "trainer_utils.py", trait="training",
          methods="auto-round fbgemm_fp8 quark higgs spqr vptq metal gemma"),
    Limit("needs a GPU for {method}", "quantizers/", on="cpu|apple", methods="eetq higgs fp_quant"),
    Limit("refuses float32 for higgs", "quantizer_higgs.py", dtypes="f32", methods="higgs"),
    Limit("takes only float16 for spqr", "quantizer_spqr.py", dtypes="f32 bf16", methods="spqr"),
    Limit(_EXPANDS, "quantizer_finegrained_fp8.py", "expands", below=89, methods="fp8 mxfp8"),
    Limit(_EXPANDS, "quantizer_finegrained_fp8.py, quantizer_mxfp4.py", "expands", on="apple",
          methods="fp8 mxfp8 mxfp4"),
    Limit(_EXPANDS, "quantizer_finegrained_fp8.py", "expands", on="cpu", methods="fp8 mxfp8"),
    Limit(_EXPANDS, "quantizer_mxfp4.py", "expands", below=75, methods="mxfp4"),
    Limit("expands {method} weights to the whole type at the first forward pass",
          "compressed-tensors' model_compressor.py", "expands", methods=_CT,
          remedy="They then take as much memory as an unquantised model's."),
    Limit("trains mxfp4 weights only if they are expanded", "quantizer_mxfp4.py", "expands",
          methods="mxfp4", trait="training",
          remedy="Load it with quantization_config=Mxfp4Config(dequantize=True)."),
    Limit("loads actorder=group only with an old compressed-tensors", "its quant_args.py", "notes",
          methods=_CT, variant=GROUP_ORDER, remedy="pip install compressed-tensors==0.18.0"),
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
_LONG_PROMPTS = Limit(
    "multiplies long prompts in f16 on this GPU, where this model can overflow",
    "ggml-cuda.cu, mmq.cu; ggml-org/llama.cpp#12946, #27016", "notes", trait="overflows",
    remedy="If it repeats one letter, set GGML_CUDA_CUBLAS_COMPUTE_TYPE=f32.")
_LLAMA_CPP = (
    Limit("does not run image or video diffusion models", "llama-arch.cpp", trait="diffusion",
          remedy=_PIPELINE),
    Limit("loads only GGUF files", "its README", "notes", trait="not-gguf",
          remedy="Convert this model with its convert_hf_to_gguf.py."),
    # Quantised weights go to cuBLAS or hipBLAS on these alone; f16 weights wherever f16 is fast.
    _LONG_PROMPTS._replace(on="sm_(60|7[02]) |gfx(90[08a]|950|11)", methods="gguf"),
    _LONG_PROMPTS._replace(on=r"sm_(60|[7-9]\d|\d{3}) |gfx(9|1)", trait="overflows-as-f16"),
)
# fmt: on

LIMITS: dict[str, tuple[Limit, ...]] = {
    "vllm": _VLLM,
    "sglang": _SGLANG,
    "transformers": _TRANSFORMERS,
    "deepspeed": _DEEPSPEED,
    "llama.cpp": _LLAMA_CPP,
}

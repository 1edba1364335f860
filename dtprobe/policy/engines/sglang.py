"""SGLang's server. The limits and sizes are from its source."""

from __future__ import annotations

from typing import TYPE_CHECKING

from dtprobe.catalog.memory import GIB, MIB, driver
from dtprobe.catalog.quantisation import ASYMMETRIC, UNKNOWN
from dtprobe.core.devices import Device
from dtprobe.policy.engine import Engine, server_dtypes, server_flags
from dtprobe.policy.limits import (
    AMD,
    COMPRESSED_TENSORS,
    FP8,
    NO_DIFFUSION,
    NO_F32_GATED_DELTA,
    NO_FP8_CACHE,
    NO_KERNEL,
    NO_LOADER,
    NO_T5,
    SPARSE_LATENT,
    Limit,
    amd_builds,
    needs_sm,
    no_plain_cache,
    only_recipes,
)
from dtprobe.policy.sizing import Sizing

if TYPE_CHECKING:
    from dtprobe.models.checkpoint import Checkpoint

# The quantisation methods that it runs only in f16 or bf16.
_ONLY_16_BIT = (
    "awq gptq fp8 mxfp4 mxfp8 modelopt modelopt_mixed compressed-tensors quark auto-round "
    "moe_wna16 w4afp8 w8a8_int8 w8a8_fp8 blockwise_int8 humming inkling2"
)
# setup_rocm.py stops on any other AMD architecture.
_AMD_BUILT = "gfx942 gfx950 gfx1100 gfx1101 gfx1102 gfx1200 gfx1201 gfx1250"
# All the recipes that it has for each of these tools.
_MODELOPT = ("FP8", "NVFP4", "NVFP4_AWQ", "W4A16_NVFP4", "MXFP8")
_COMPRESSED_TENSORS = (
    "int[48]",
    "int8 with int8 activations",
    "int4 with fp8 activations",
    "fp8( with fp8 activations)?",
    "nvfp4( with nvfp4 activations)?",
    "mxfp4.*",
    "mxfp8 with mxfp8 activations",
)
_QUARK = ("fp8 with fp8 activations", "mxfp4 with mxfp4 activations", "int4")
_AUTO_ROUND = ("(int|mx_fp)[2348] packed as auto_round:(auto_gptq|auto_awq|llm_compressor)",)

_LIMITS = (
    NO_DIFFUSION._replace(
        message="takes no --dtype for diffusion models", source="multimodal_gen/"
    ),
    Limit("refuses to run below sm_75", "load_model_utils.py", below_sm=75),
    amd_builds(_AMD_BUILT, "kernels/aot/setup_rocm.py"),
    Limit(
        NO_LOADER,
        "quantization/__init__.py",
        methods_other_than=f"{_ONLY_16_BIT} bitsandbytes gguf modelslim mlx",
    ),
    Limit(NO_LOADER, "quantization/__init__.py", devices="sm_|gfx|xe", methods="mlx"),
    Limit(
        f"{NO_LOADER} on ROCm",
        "configs/model_config.py",
        devices=AMD,
        methods="bitsandbytes gguf moe_wna16 w4afp8 w8a8_int8 blockwise_int8 humming",
    ),
    Limit(
        f"{NO_LOADER} on a CPU",
        "quantization/__init__.py",
        devices="cpu",
        methods_other_than=f"fp8 w8a8_int8 {COMPRESSED_TENSORS} awq gptq mxfp4 auto-round",
    ),
    only_recipes("modelopt", _MODELOPT, "quantization/modelopt_quant.py"),
    only_recipes(COMPRESSED_TENSORS, _COMPRESSED_TENSORS, "compressed_tensors.py"),
    Limit(
        "runs {recipe} only in a mixture of experts",
        "compressed_tensors.py",
        methods=COMPRESSED_TENSORS,
        recipes="int4 with fp8 activations",
        when=lambda model, _: not model.has_experts,
    ),
    only_recipes("quark", _QUARK, "quark/quark.py"),
    Limit(
        f"{NO_KERNEL} on NVIDIA", "quark/quark.py", devices="sm_", methods="quark", recipes="int4"
    ),
    only_recipes("auto-round", _AUTO_ROUND, "quantization/auto_round.py"),
    Limit(
        "has no loader for ModelOpt's nvfp4 on ROCm",
        "configs/model_config.py",
        devices="gfx(?!95)",
        methods="modelopt modelopt_mixed",
        formats="nvfp4",
    ),
    Limit(
        "loads ModelOpt's nvfp4 on ROCm only by quantising it again",
        "configs/model_config.py",
        "warns",
        devices="gfx95",
        methods="modelopt modelopt_mixed",
        formats="nvfp4",
        remedy="Add --quantization quark_mxfp4, and check the model's accuracy.",
    ),
    Limit(
        "takes gptq on NVIDIA only with 4 or 8 bits",
        "gptq/gptq.py",
        devices="sm_",
        methods="gptq",
        formats=UNKNOWN,
    ),
    Limit(
        "takes only symmetric gptq on NVIDIA",
        "gptq/gptq.py",
        devices="sm_",
        methods="gptq",
        variant=ASYMMETRIC,
    ),
    Limit(
        "needs gfx950 for ModelOpt's fp8 on ROCm",
        "configs/model_config.py",
        devices="gfx(?!95)",
        methods="modelopt",
        formats=FP8,
    ),
    Limit(
        "needs gfx950 for mxfp4 on ROCm",
        "quantization/__init__.py",
        devices="gfx(?!95)",
        methods="mxfp4",
    ),
    needs_sm(
        100,
        "mxfp8",
        "quantization/fp8.py",
        methods=f"mxfp8 modelopt {COMPRESSED_TENSORS}",
        formats="mxfp8",
    ),
    needs_sm(90, "{method}", "quantization/w4afp8.py", methods="w4afp8"),
    needs_sm(90, "{type}'s attention", "deepseek_v4_backend.py", model_types="deepseek_v4"),
    needs_sm(
        90,
        "int4 with fp8 activations",
        "schemes/compressed_tensors_w4a8_fp8_moe.py",
        methods=COMPRESSED_TENSORS,
        recipes="int4 with fp8 activations",
    ),
    needs_sm(
        89,
        "{method} in fp8",
        "quantization/modelopt_quant.py, quark/",
        methods="modelopt quark w8a8_fp8",
        formats=FP8,
    ),
    needs_sm(
        80,
        "{method} checkpoints",
        "quantization/",
        methods="fp8 gptq mxfp4 modelopt modelopt_mixed compressed-tensors blockwise_int8 inkling2",
    ),
    NO_F32_GATED_DELTA,
    Limit("switches to float16 below sm_80", "load_model_utils.py", dtypes="f32 bf16", below_sm=80),
    no_plain_cache("f32 f16", "mem_cache/kv_cache_dtype.py", fp8_works_on="sm_[891]"),
    Limit(
        "takes only bfloat16 for {method}",
        "quantization/w4afp8.py",
        dtypes="f32 f16",
        methods="w4afp8 inkling2",
    ),
    Limit(
        "switches to bfloat16 for {type} in mxfp4",
        "model_overrides/gpt_oss.py",
        dtypes="f32 f16",
        methods="mxfp4",
        model_types="gpt_oss",
    ),
    Limit(
        "takes only float16 for {method} on ROCm",
        "quantization/awq/, gptq/",
        dtypes="f32 bf16",
        devices=AMD,
        methods="awq gptq",
    ),
    Limit(
        "refuses float32 for {method} checkpoints",
        "model_loader/loader.py",
        dtypes="f32",
        methods=_ONLY_16_BIT,
    ),
    NO_T5,
    Limit(
        "runs {type}'s attention on FlashMLA, which needs sm_90",
        "arg_groups/overrides.py",
        "warns",
        below_sm=90,
        text_types=SPARSE_LATENT,
        remedy="Expect it to fail on this card, unless another attention backend is set.",
    ),
    Limit(
        "ignores --dtype where it runs on MLX",
        "hardware_backend/mlx/tp_worker.py",
        "warns",
        devices="apple",
        remedy="With SGLANG_USE_MLX=1 the checkpoint keeps its own type.",
    ),
)


def _reserve(device: Device, size: int) -> int:
    """Return the least that its default --mem-fraction-static leaves (memory_hook.py)."""
    steps = ((20, 2048), (60, 4096), (160, 8192))
    chunk = next((tokens for gib, tokens in steps if size < gib * GIB), 16384)
    return (640 + chunk * 8 // 5) * MIB


def _margin(device: Device, size: int, model: Checkpoint, gpus: int = 8) -> int:
    """Graphs and splits take more. Then AMD's attention and image encoders each take a share."""
    may_be_latent = model.cache is None or max(model.cache.head_sizes, default=0) > 256
    more = (gpus + 1) * 128 * MIB + (1536 * MIB if may_be_latent else 0)
    usable = size - _reserve(device, size)
    share = (0.85 if device.vendor == "AMD" else 1) * (0.76 if model.text_type else 1)
    return int(usable - (usable - more - driver(size)) * share)


ENGINE = Engine(
    title="SGLang 1.0.1",
    spell=server_dtypes(fp8="fp8_e4m3"),
    # srt/arg_groups/fields/.
    add_sizes=server_flags(
        tensor_parallel="--tp-size", context="--context-length", batch="--max-running-requests"
    ),
    limits=_LIMITS,
    sizing=Sizing(
        reserve=_reserve,
        margin=_margin,
        start_margin=_margin,
        splits=("tensor",),
        mixes_vendors=False,
        sizes_windows=False,
    ),
    cache_dtypes=("fp8",),
    cache_limits=(NO_FP8_CACHE, NO_FP8_CACHE._replace(devices="sm_7")),
    converts_bitsandbytes=True,
    is_alternative=True,
)

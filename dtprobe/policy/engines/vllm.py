"""vLLM's server. The tests check its limits against vLLM's own validation."""

from __future__ import annotations

from typing import TYPE_CHECKING

from dtprobe.catalog.quantisation import ASYMMETRIC, GROUP_ORDER, UNKNOWN, UNPACKED
from dtprobe.core.devices import Device
from dtprobe.policy.engine import Engine, server_dtypes, server_flags
from dtprobe.policy.limits import (
    AMD,
    ANY_GPU,
    COMPRESSED_TENSORS,
    FP8,
    INTEL,
    LATENT,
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
from dtprobe.policy.sizing import Sizing, server_batch, server_margin

if TYPE_CHECKING:
    from dtprobe.models.checkpoint import Checkpoint

# The quantisation methods that it runs only in f16 or bf16.
_ONLY_16_BIT = (
    "awq gptq fp8 fbgemm_fp8 modelopt modelopt_mixed quark auto-round mxfp4 mxfp8 experts_int8 "
    "moe_wna16 w4afp8 humming inkling2"
)
# Its published images are built for the first list. Together the two lists are
# HIP_SUPPORTED_ARCHS in CMakeLists.txt.
_AMD_BUILT = "gfx90a gfx942 gfx950 gfx1100 gfx1101 gfx1150 gfx1151 gfx1200 gfx1201"
_AMD_FROM_SOURCE = "gfx906 gfx908 gfx1030 gfx1102 gfx1103 gfx1152 gfx1153 gfx1170 gfx1171 gfx1250"
# All the recipes that it has for each of these tools.
_MODELOPT = (
    "FP8",
    "FP8_PER_CHANNEL_PER_TOKEN",
    "FP8_PB_WO",
    "W8A16_FP8",
    "NVFP4",
    "W4A16_NVFP4",
    "MXFP8",
    "INT8_PB_WO",
)
_COMPRESSED_TENSORS = (
    "int[2-8]",
    "int[2-8] with int[48] activations",
    "int4 with fp8 activations",
    "fp8( with fp8 activations)?",
    "nvfp4( with nvfp4 activations)?",
    "mxfp[48].*",
    "mxfp6( with mxfp8 activations)?",
)
_QUARK = (
    "fp8 with fp8 activations",
    "int8 with int8 activations",
    "int4",
    "mxfp[468].*",
    "nvfp4 with nvfp4 activations",
)
_AUTO_ROUND = (
    r"(int|fp|mx_fp\w*)[2-8] packed as auto_round:(auto_gptq|auto_awq|fp8|llm_compressor)",
)

_LIMITS = (
    NO_DIFFUSION,
    Limit("needs sm_75 or later", "its builds' CUDA architectures", below_sm=75),
    amd_builds(f"{_AMD_BUILT} {_AMD_FROM_SOURCE}", "CMakeLists.txt"),
    Limit(
        "publishes no build for {arch}",
        "docker/Dockerfile.rocm_base",
        "warns",
        devices=f"({'|'.join(_AMD_FROM_SOURCE.split())}) ",
        remedy="Build it from source, with PYTORCH_ROCM_ARCH set to that architecture.",
    ),
    Limit(
        NO_LOADER,
        "quantization/__init__.py",
        methods_other_than=f"{_ONLY_16_BIT} {COMPRESSED_TENSORS} torchao inc gguf",
    ),
    Limit(
        f"{NO_LOADER} on ROCm",
        "platforms/rocm.py",
        devices=AMD,
        methods="moe_wna16 w4afp8 humming",
    ),
    Limit(
        f"{NO_LOADER} on Intel GPUs",
        "platforms/xpu.py",
        devices=INTEL,
        methods="quark torchao fbgemm_fp8 modelopt_mixed experts_int8 w4afp8 humming inkling2",
    ),
    Limit(
        "has no loader for this ModelOpt algorithm on Intel GPUs",
        "platforms/xpu.py",
        devices=INTEL,
        methods="modelopt",
        formats="nvfp4 int8",
    ),
    only_recipes("modelopt", _MODELOPT, "quantization/modelopt.py"),
    only_recipes(COMPRESSED_TENSORS, _COMPRESSED_TENSORS, "compressed_tensors.py"),
    Limit(
        f"{NO_KERNEL}, unless its format is pack-quantized",
        "compressed_tensors.py",
        methods=COMPRESSED_TENSORS,
        variant=UNPACKED,
        recipes="int[2-8] with int4 activations|int[23567] with int8 activations",
    ),
    Limit(
        f"{NO_KERNEL} on this GPU",
        "kernels/linear/mixed_precision/humming.py",
        devices=f"{AMD}|{INTEL}",
        methods=COMPRESSED_TENSORS,
        recipes="int[23567]( with .*)?",
    ),
    only_recipes("quark", _QUARK, "quark/quark.py"),
    only_recipes("auto-round", _AUTO_ROUND, "inc/inc.py"),
    Limit(
        "refuses fbgemm_fp8, which it has deprecated",
        "config/model.py",
        methods="fbgemm_fp8",
        remedy="Use an fp8 or compressed-tensors checkpoint. Until vLLM removes the method, "
        "--allow-deprecated-quantization loads it from sm_80.",
    ),
    Limit(
        "has deprecated torchao, and will remove it in 0.37",
        "quantization/torchao.py",
        "warns",
        methods="torchao",
        remedy="It also needs `pip install torchao`.",
    ),
    Limit("takes gptq only with 4 or 8 bits", "auto_gptq.py", methods="gptq", formats=UNKNOWN),
    Limit("takes only symmetric gptq", "auto_gptq.py", methods="gptq", variant=ASYMMETRIC),
    Limit(
        "refuses gptq with desc_act and a group size",
        "gptq_utils.py",
        methods="gptq",
        variant=GROUP_ORDER,
    ),
    Limit(
        "refuses actorder=group",
        "quant_args.py in compressed-tensors 0.20.1, which it pins",
        methods=COMPRESSED_TENSORS,
        variant=GROUP_ORDER,
    ),
    Limit("takes awq only with 4 bits", "auto_awq.py", methods="awq", formats=f"int8 {UNKNOWN}"),
    needs_sm(
        90,
        "{type}'s attention",
        "deepseek_v4/sparse_mla.py, attention/backends/mla/",
        text_types=f"deepseek_v4 {SPARSE_LATENT}",
    ),
    Limit(
        "has no sparse attention for {type} on a CPU",
        "platforms/cpu.py",
        devices="cpu|apple",
        text_types=SPARSE_LATENT,
    ),
    Limit(
        "takes only bfloat16 for {type}",
        "sparse_mla.py, qsa.py in its models/",
        dtypes="f32 f16",
        devices="sm_",
        model_types="deepseek_v4 deepseek_v41 qwen4_exp",
    ),
    Limit(
        "has no float32 kernels for {type}'s attention",
        "attention/backends/mla/",
        dtypes="f32",
        devices="sm_|gfx|xe",
        text_types=f"{LATENT} {SPARSE_LATENT}",
    ),
    needs_sm(80, "ModelOpt's fp8", "quantization/modelopt.py", methods="modelopt", formats=FP8),
    needs_sm(80, "{method}", "quantization/", methods="experts_int8 inkling2"),
    needs_sm(
        80,
        "mxfp4",
        "quantization/mxfp4.py",
        methods=f"mxfp4 fp8 {COMPRESSED_TENSORS}",
        formats="mxfp4",
    ),
    needs_sm(80, "mxfp8", "quantization/modelopt.py", methods="modelopt mxfp8", formats="mxfp8"),
    needs_sm(89, "Quark's fp8", "quark/schemes/quark_w8a8_fp8.py", methods="quark", formats=FP8),
    Limit(
        "runs {recipe} only on sm_90",
        "compressed_tensors.py",
        devices="(?!sm_90 )sm_",
        methods=COMPRESSED_TENSORS,
        recipes="int4 with fp8 activations",
    ),
    Limit(
        "takes only bfloat16 for {method}",
        "quantization/mxfp4.py",
        dtypes="f32 f16",
        methods="mxfp4 inkling2",
    ),
    Limit(
        "takes only bfloat16 for mxfp8",
        "quantization/modelopt.py",
        dtypes="f32 f16",
        methods="modelopt mxfp8",
        formats="mxfp8",
    ),
    Limit(
        "refuses float32 for {method} checkpoints",
        "config/vllm.py",
        dtypes="f32",
        methods=_ONLY_16_BIT,
    ),
    Limit(
        "has no float32 kernels for {method} checkpoints",
        "kernels/linear/; _custom_ops.py",
        dtypes="f32",
        devices=ANY_GPU,
        methods=COMPRESSED_TENSORS,
    ),
    NO_F32_GATED_DELTA,
    no_plain_cache("f32", "config/cache.py", fp8_works_on="sm_(89|9|1)"),
    Limit("refuses bfloat16 below sm_80", "platforms/cuda.py", dtypes="bf16", below_sm=80),
    Limit("refuses bfloat16 on the Arc A770", "platforms/xpu.py", dtypes="bf16", devices=".*A770"),
    Limit(
        "refuses float16 for {type}",
        "config/model.py",
        dtypes="f16",
        model_types="gemma2 gemma3 gemma3_text shieldgemma2 glm4",
    ),
    NO_T5,
    Limit(
        "needs sm_80 or later for {type}'s latent attention",
        "mla/prefill/flash_attn.py",
        "warns",
        below_sm=80,
        text_types=LATENT,
        remedy="Set VLLM_MLA_DISABLE=1 for ordinary attention, which has a larger cache.",
    ),
    Limit(
        "has no backend for Apple's GPU, and runs on the Mac's CPU",
        "platforms/__init__.py",
        "warns",
        devices="apple",
        remedy="llama.cpp and transformers use the GPU.",
    ),
    Limit(
        "loads GGUF only through a plugin",
        "its extra-quant extra",
        "warns",
        methods="gguf",
        remedy="pip install vllm-gguf-plugin",
    ),
)
# Below sm_89 only FlashInfer reads an fp8 cache, and it lacks f32, sinks, attention among an
# image's tokens, and other sizes of head.
_TRITON, _ITS_CACHE = "attention/backends/triton_attn.py, flashinfer.py", "{type}'s cache in fp8"
_CACHE_LIMITS = (
    NO_FP8_CACHE,
    needs_sm(80, "an fp8 cache", _TRITON),
    needs_sm(89, "an fp8 cache with float32", _TRITON, dtypes="f32"),
    needs_sm(89, _ITS_CACHE, _TRITON, model_types="gpt_oss gemma3 gemma4 gemma4_text paligemma"),
    needs_sm(
        89,
        _ITS_CACHE,
        _TRITON,
        when=lambda model, _: model.cache and model.cache.head_sizes - {64, 128, 256},
    ),
)


def _start_margin(device: Device, size: int, model: Checkpoint, gpus: int) -> int:
    """On CUDA and ROCm it now measures what is free (config/cache.py), and leaves no tenth unused.

    A fifth of that tenth is kept for what the logs do not count, such as the driver's context.
    """
    measures = device.vendor in ("NVIDIA", "AMD") and not device.integrated
    return max(server_margin(device, size, model) - (size * 8 // 100 if measures else 0), 0)


ENGINE = Engine(
    title="vLLM 0.36",
    spell=server_dtypes(fp8="fp8"),
    # engine/arg_utils.py.
    add_sizes=server_flags(
        tensor_parallel="--tensor-parallel-size",
        pipeline_parallel="--pipeline-parallel-size",
        context="--max-model-len",
        batch="--max-num-seqs",
    ),
    limits=_LIMITS,
    sizing=Sizing(
        start_margin=_start_margin,
        splits=("tensor", "stages"),
        mixes_vendors=False,
        # The sequences share two batches in flight: max_in_flight_tokens in config/vllm.py.
        beyond_window=lambda device, size, batch: 2 * server_batch(device, size)[1] // batch,
        needs_whole_context=True,
    ),
    cache_dtypes=("fp8",),
    cache_limits=_CACHE_LIMITS,
    is_alternative=True,
)

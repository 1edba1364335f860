"""Arguments of `from_pretrained` or `TrainingArguments`. The limits are from the source."""

from collections.abc import Sequence

from dtprobe.catalog.quantisation import GROUP_ORDER
from dtprobe.policy.engine import LOAD_IN_F32, TORCH_NAMES, Engine
from dtprobe.policy.limits import COMPRESSED_TENSORS, NO_DIFFUSION, NO_LOADER, Limit, needs_sm
from dtprobe.policy.request import DTYPES, Request
from dtprobe.policy.shards import Group
from dtprobe.policy.sizing import PYTORCH_SIZING, Sizes


def _keeps_saved_dtype(saved: str) -> Limit:
    return Limit(
        f"keeps a bitsandbytes checkpoint in the {saved} that it was saved in",
        "get_new_dtype in quantizers/base.py",
        dtypes=" ".join(name for name in DTYPES if name != saved),
        when=lambda model, request: model.fixed_dtype == saved and not request.training,
    )


_EXPANDS = "expands {method} weights to the model's type here, so they take more memory"
_LIMITS = (
    NO_DIFFUSION,
    # For any other method it only warns, and loads the quantised values as if they were weights.
    Limit(
        NO_LOADER,
        "quantizers/auto.py",
        methods_other_than=(
            "awq bitsandbytes gptq aqlm quanto quark fouroversix fp_quant eetq higgs hqq "
            "compressed-tensors fbgemm_fp8 torchao bitnet vptq spqr fp8 gguf mxfp8 auto-round "
            "mxfp4 metal sinq gemma"
        ),
    ),
    Limit(
        "has no loader for nvfp4 layers in an fp8 checkpoint",
        "quantizers/auto.py",
        methods="fp8",
        formats="nvfp4",
    ),
    needs_sm(90, "{method}", "quantizer_fbgemm_fp8.py", methods="fbgemm_fp8"),
    Limit(
        "needs a CUDA or Intel GPU for {method}",
        "quantizer_fbgemm_fp8.py",
        devices="cpu|apple",
        methods="fbgemm_fp8",
    ),
    Limit(
        "switches to bfloat16 for {method}",
        "quantizer_fbgemm_fp8.py, quantizer_fp_quant.py",
        dtypes="f32 f16",
        methods="fbgemm_fp8 fp_quant",
    ),
    Limit(
        "switches bfloat16 to float16 for awq",
        "quantizer_awq.py",
        dtypes="bf16",
        devices="sm_|gfx|xe",
        methods="awq",
    ),
    Limit(
        "has no float32 kernel for mxfp4",
        "integrations/mxfp4.py; triton_kernels' matmul_ogs",
        dtypes="f32",
        devices=r"sm_(75|[89]\d|\d{3}) |gfx|xe",
        methods="mxfp4",
    ),
    Limit(
        "cannot train {method} checkpoints",
        "trainer_utils.py",
        when=lambda _, request: request.training,
        methods="auto-round fbgemm_fp8 quark higgs spqr vptq metal gemma",
    ),
    Limit(
        "cannot train torchao's 4-bit checkpoints, even with adapters",
        "quantizer_torchao.py",
        when=lambda _, request: request.training,
        methods="torchao",
        formats="int4 nvfp4 mxfp4",
    ),
    Limit(
        "trains a {method} checkpoint only through adapters",
        "trainer_utils.py",
        "warns",
        when=lambda _, request: request.training,
        methods=f"bitsandbytes torchao awq gptq fp8 hqq quanto eetq aqlm sinq {COMPRESSED_TENSORS}",
        remedy="Trainer raises without them. Add LoRA adapters with peft's get_peft_model.",
    ),
    Limit(
        "lets bitsandbytes convert each int8 layer's input to f16, where this model can overflow",
        "bitsandbytes' autograd/_functions.py",
        "warns",
        when=lambda _, request: request.range_matters,
        methods="bitsandbytes",
        formats="int8",
        remedy="If the output is NaN, use nf4 with bf16 or f32 compute.",
    ),
    Limit(
        "needs a GPU for {method}",
        "quantizers/",
        devices="cpu|apple",
        methods="eetq higgs fp_quant",
    ),
    Limit("refuses float32 for higgs", "quantizer_higgs.py", dtypes="f32", methods="higgs"),
    Limit("takes only float16 for spqr", "quantizer_spqr.py", dtypes="f32 bf16", methods="spqr"),
    Limit(_EXPANDS, "quantizer_finegrained_fp8.py", "expands", below_sm=89, methods="fp8 mxfp8"),
    Limit(
        _EXPANDS,
        "quantizer_finegrained_fp8.py, quantizer_mxfp4.py",
        "expands",
        devices="apple",
        methods="fp8 mxfp8 mxfp4",
    ),
    Limit(_EXPANDS, "quantizer_finegrained_fp8.py", "expands", devices="cpu", methods="fp8 mxfp8"),
    Limit(_EXPANDS, "quantizer_mxfp4.py", "expands", below_sm=75, methods="mxfp4"),
    Limit(
        "expands {method} weights to the model's type at the first forward pass",
        "compressed-tensors' model_compressor.py",
        "expands",
        methods=COMPRESSED_TENSORS,
        remedy="They then take as much memory as an unquantised model's.",
    ),
    Limit(
        "trains mxfp4 weights only if they are expanded",
        "quantizer_mxfp4.py",
        "expands",
        methods="mxfp4",
        when=lambda _, request: request.training,
        remedy="Load it with quantization_config=Mxfp4Config(dequantize=True).",
    ),
    Limit(
        "loads actorder=group only with an old compressed-tensors",
        "its quant_args.py",
        "warns",
        methods=COMPRESSED_TENSORS,
        variant=GROUP_ORDER,
        remedy="pip install compressed-tensors==0.18.0",
    ),
    Limit(
        "expands GGUF weights to the model's type, except in a few models that have a kernel",
        "quantizer_gguf.py",
        "expands",
        methods="gguf",
    ),
    Limit(
        "runs this bitsandbytes checkpoint in the f16 that it was saved with, whatever dtype is "
        "passed, and {overflow}",
        "get_new_dtype in quantizers/base.py",
        when=lambda model, request: model.is_fixed_in_f16 and request.range_matters,
        remedy="Quantise the original model again, with dtype and bnb_4bit_compute_dtype both "
        "bfloat16, or float32 where bf16 is not native.",
    ),
    *map(_keeps_saved_dtype, DTYPES),
)


def _spell(dtype: str, groups: Sequence[Group], request: Request) -> str:
    if not request.training:
        return f"dtype=torch.{TORCH_NAMES[dtype]}"
    if dtype == "bf16" and all(each.device.kind == "cpu" for each in groups):
        # Without use_cpu, TrainingArguments looks for a GPU with bf16, and raises.
        return "bf16=True, use_cpu=True"
    return {"f32": "bf16=False", "f16": "fp16=True", "bf16": "bf16=True"}[dtype]


def _add_sizes(setting: str, sizes: Sizes) -> str:
    if sizes.devices == 1:
        return setting
    return f"{setting}, fsdp=True" if sizes.training else f'{setting}, device_map="auto"'


ENGINE = Engine(
    title="transformers 5.27",
    spell=_spell,
    add_sizes=_add_sizes,
    limits=_LIMITS,
    sizing=PYTORCH_SIZING,
    mixed_precision="for training",
    training_note=LOAD_IN_F32,
    is_alternative=True,
)

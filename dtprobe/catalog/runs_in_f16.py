"""Model families that are known to run in f16, grouped by the source that shows it.

A source is a maker's f16 release, an engine or application that runs the family in f16, or a
measurement with `dtprobe trial`. A row in `overflows.py` wins over a row here.

The usage examples in transformers' documentation are no source. They pass float16 even for T5,
Pegasus and MobileBERT, which overflow it.
"""

from fnmatch import fnmatchcase
from functools import cache
from typing import NamedTuple

from dtprobe.catalog.model_names import key


class F16Source(NamedTuple):
    # What shows that these families run in f16, and where to look it up.
    source: str
    # `model_type`s, GGUF architectures and class names, separated by spaces. They are compared
    # by `key`. A name with `*` is a pattern for timm's names, which include a size.
    names: str


# fmt: off
SOURCES = (
    F16Source(
        "`dtprobe trial` on a CPU, with SmolLM2-135M, SmolVLM-256M, GPT-2, all-MiniLM-L6-v2, "
        "roberta-base, DistilBERT, albert-base-v2, bart-large-cnn, vit-base, dinov2-small, "
        "siglip-base, resnet-50, detr-resnet-50, whisper-tiny and wav2vec2-base",
        "llama idefics3 gpt2 bert roberta distilbert albert bart vit dinov2 siglip siglip_vision "
        "resnet detr whisper wav2vec2"),
    F16Source(
        "huggingface/transformers, April 2026: the integration tests in tests/models/ that load a "
        "published checkpoint in float16",
        "mistral gemma recurrent_gemma qwen2_moe qwen3 cohere command-r cohere2 granite nemotron "
        "starcoder2 opt gptj gpt_neox persimmon xglm mamba falcon_mamba m2m_100 marian mbart "
        "blenderbot modernbert llava llava_onevision video_llava internvl paligemma qwen3_vl_moe "
        "aya_vision cohere2_vision colqwen2 qwen2_audio phi4_multimodal blip blip-2 fuyu deit "
        "ijepa swinv2 swin2sr pvt pvt_v2 owlvit owlv2 maskformer mask2former oneformer hubert "
        "seamless_m4t_v2 vits"),
    F16Source(
        "huggingface/transformers, April 2026: docs/source/en/model_doc/bark.md, which reports "
        "almost no loss of quality", "bark"),
    F16Source(
        "vLLM 0.36: the tests in tests/models/ that run in float16",
        "internlm2 internvl_chat intern_vit_6b llava_next phi3_v phi4mm ovis ovis2_5 colpali "
        "ultravox voxtral granite_speech qwen3_5_moe"),
    F16Source(
        "huggingface/text-generation-inference db931fc: the families in models/__init__.py whose "
        "default is float16",
        "mixtral phi3 phimoe falcon RefinedWeb RefinedWebModel bloom mpt baichuan gpt_bigcode "
        "starcoder idefics idefics2"),
    F16Source(
        "huggingface/text-embeddings-inference 0d124dc: the families in "
        "backends/candle/src/lib.rs, whose default on a GPU is float16",
        "xlm-roberta camembert mpnet deberta-v2 nomic_bert nomic-bert-moe gte jina-bert-v2"),
    F16Source(
        "mlc-ai/web-llm c51c9c0: the f16 builds in src/config.ts",
        "qwen3_5 olmo2 stablelm ministral3"),
    F16Source(
        "InternLM/lmdeploy 1263d5c: the models in supported_models.md for the Atlas 300I Duo, "
        "which has only FP16", "internlm3"),
    F16Source(
        "the example for openbmb/MiniCPM-V, which gives float16 for the V100 and T4", "minicpmv"),
    F16Source(
        "unslothai/notebooks bdda2ef: the notebooks whose saved output is from a Tesla T4, "
        "without a switch to float32",
        "mistral3 pixtral mllama qwen3_vl lfm2 granitemoehybrid granitehybrid csm paddleocr_vl "
        "paddleocr deepseek_ocr deepseek2-ocr"),
    F16Source(
        "unslothai/unsloth#4875, unslothai/unsloth-zoo#211, #866: the forward pass stays in range",
        "gemma4 gemma4_unified qwen3_moe glm4_moe glm4_moe_lite falcon_h1"),
    F16Source(
        "the f16 builds in huggingface/transformers.js-examples 204b094",
        "clip clip_vision sam depth_anything"),
    F16Source(
        "huggingface/pytorch-image-models aa4b585: results/results-imagenet.csv, which "
        "bulk_runner.py makes with --amp, and so in float16",
        "resnet* resnext* wide_resnet* seresnet* seresnext* regnet* densenet* vgg* convnext* "
        "efficientnet* tf_efficientnet* mobilenetv[1234]* mobilenet_v1 mobilenet_v2 mobilevit* "
        "hgnet* vit_* deit_* deit3_* swin swin_* swinv2_* beit beit_*"),
    F16Source(
        "huggingface/diffusers 58eb52c: the pipelines in docs/source/en/api/ that are loaded in "
        "float16, most from their maker's fp16 variant",
        "UNet2DCondition stable_diffusion stable_diffusion_xl sd1 sdxl UNetMotion MotionAdapter "
        "StableDiffusionSafetyChecker UNetSpatioTemporalCondition ControlNetModel VQModel "
        "AutoencoderTiny PriorTransformer stable_cascade_decoder"),
    F16Source(
        "its configuration turns force_upcast off (diffusers 0.44: autoencoder_kl.py)",
        "AutoencoderKL AutoencoderKLTemporalDecoder"),
    F16Source(
        "Comfy-Org/ComfyUI a125cd8: supported_inference_dtypes in comfy/supported_models.py, and "
        "working_dtypes in comfy/sd.py",
        "sd3 aura_flow aura pixart pixart_alpha pixart_sigma hunyuan_dit hunyuan_dit2d wan "
        "wan_vace wan_animate stable_audio stable_audio_dit AutoencoderKLWan "
        "AutoencoderKLHunyuanVideo AutoencoderKLMochi AutoencoderOobleck"),
)
# fmt: on


def find(name: str) -> str | None:
    """Return the source that shows this family to run in f16, if there is one."""
    # timm names DINOv3's weights like its own ViTs, but has no results for them.
    if "dinov3" in name:
        return None
    by_key, patterns = _index()
    # The language model inside a multimodal one is named for it: qwen3_vl_text, clip_text_model.
    exact = by_key.get(key(name).removesuffix("textmodel").removesuffix("text"))
    return exact or next((source for glob, source in patterns if fnmatchcase(name, glob)), None)


@cache
def _index() -> tuple[dict[str, str], list[tuple[str, str]]]:
    named = [(name, row.source) for row in SOURCES for name in row.names.split()]
    by_key = {key(name): source for name, source in named if "*" not in name}
    return by_key, [(name, source) for name, source in named if "*" in name]

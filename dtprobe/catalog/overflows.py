"""Model families and checkpoints that are reported to overflow f16. Each is one row."""

from collections.abc import Iterable
from functools import cache
from typing import Literal, NamedTuple

from dtprobe.catalog.model_names import key


class Family(NamedTuple):
    """A family of models, and what is reported about it."""

    title: str
    # `model_type`s, GGUF architectures and class names, separated by spaces. They are compared
    # by `key`.
    names: str
    # always: f16 is never chosen. training: it is never chosen for training. sometimes: the
    # family usually runs in f16, so that is chosen, with a warning.
    when: Literal["always", "training", "sometimes"]
    # Ends the sentence "It overflows f16 ...".
    where: str
    source: str
    # An engine that keeps the layers at risk in f32 by itself, for inference.
    guarded_by: str | None = None
    # The family also has a member that was trained in f16 and is stored so, which is safe.
    unless_stored_in_f16: bool = False
    # The report is about the one checkpoint that the title names.
    is_checkpoint: bool = False

    def rules_out_f16(self, *, training: bool) -> bool:
        return self.when == "always" or (training and self.when == "training")


_VLLM = "vLLM refuses float16 for it (config/model.py)"
_UNSLOTH = "FORCE_FLOAT32 in unsloth-zoo 2026.12.13"

# These two are recognised by a key of their configuration, not by a name.
UPCAST_VAE = Family(
    "A VAE with force_upcast", "", "always", "in its decoder, which gives black images",
    "huggingface/candle#1060, huggingface/diffusers#7765",
)  # fmt: skip
UPCAST_ATTENTION = Family(
    "A UNet with upcast_attention", "", "sometimes", "where attention is neither fused nor upcast",
    "invoke-ai/InvokeAI#2329",
)  # fmt: skip

# The worst come first, because a model with several names gets the first row that matches.
# fmt: off
FAMILIES = (
    Family("T5, Flan-T5, mT5, UMT5", "t5 mt5 umt5 t5encoder", "always",
           "in its feed-forward output, wo, under .half() or autocast",
           "huggingface/transformers#5651, #10956, #23918", guarded_by="transformers"),
    Family("Gemma 2", "gemma2 shieldgemma2", "always", "in a place not stated", _VLLM),
    Family("Gemma 3, EmbeddingGemma", "gemma3 gemma3_text gemma-embedding", "always",
           "after its norms", f"huggingface/transformers#36822, #39972; {_VLLM}"),
    Family("Gemma 3n", "gemma3n gemma3n_text", "always", "in a place not stated",
           f"unslothai/unsloth#5055; {_UNSLOTH}"),
    Family("EmbeddingGemma 2", "embedding_gemma2 embedding_gemma2_text", "always",
           "in a place not stated", _UNSLOTH),
    Family("GLM-4-0414", "glm4", "always", "in its feed-forward down projection",
           f"ggml-org/llama.cpp#13101; {_VLLM}"),
    Family("gpt-oss", "gpt_oss", "always", "in its last layers",
           f"microsoft/onnxruntime-genai#2444; {_UNSLOTH}"),
    Family("PLaMo 2", "plamo2", "always", "in a place not stated",
           "vLLM 0.11 refuses float16 for it (config/model.py)"),
    Family("MobileBERT", "mobilebert", "always", "in its encoder",
           "huggingface/transformers#11327"),
    Family("Pegasus", "pegasus", "always", "in its encoder's last layers",
           "huggingface/transformers#12225"),
    Family("DINOv3's ViT", "dinov3_vit", "always", "in a place not stated",
           "facebookresearch/dinov3#181"),
    Family("Qwen-Image", "qwen_image", "always", "in its transformer, which gives black images",
           "Comfy-Org/ComfyUI#10751"),
    Family("Z-Image", "z_image", "always", "in its transformer, which gives black images",
           "Tongyi-MAI/Z-Image#14"),
    Family("HunyuanVideo", "hunyuan_video hyvid", "always", "and gives black frames",
           "Tencent-Hunyuan/HunyuanVideo#60"),
    Family("MiniMax H3", "minimax_h3", "always", "in a place not stated",
           "Comfy-Org/ComfyUI#15262"),
    Family("CogVideoX, except the 2B", "cogvideox", "always", "and gives black frames",
           "zai-org/CogVideo#559, #637", unless_stored_in_f16=True),
    Family("Pyramid-Flow", "pyramid_flux_transformer pyramid_diffusion_mmdit", "always",
           "and gives NaN latents", "jy0205/Pyramid-Flow#25"),
    Family("Stable Cascade's prior", "stable_cascade_prior", "always", "and gives black images",
           "huggingface/diffusers#6970"),
    UPCAST_VAE,
    Family("Gemma 4", "gemma4 gemma4_text gemma4_unified gemma4_unified_text", "training",
           "in training, and on images in old engines (transformers 5.10.1 and vLLM 0.36 have "
           "the fix)",
           "unslothai/unsloth#4875, unslothai/unsloth-zoo#600, vllm-project/vllm#40290, #48231, "
           "huggingface/transformers#46277"),
    Family("Qwen3.5", "qwen3_5 qwen3_5_text qwen3_5_moe qwen3_5_moe_text", "training",
           "in training, in its gated delta layers", _UNSLOTH),
    Family("Qwen3 MoE", "qwen3_moe", "training", "in training, in the backward pass", _UNSLOTH),
    Family("GLM-4 MoE", "glm4_moe glm4_moe_lite", "training", "in training, in the backward pass",
           _UNSLOTH),
    Family("Falcon-H1", "falcon_h1", "training", "in training, in its Mamba kernels",
           "unslothai/unsloth-zoo#211, #212"),
    Family("Qwen2.5-VL", "qwen2_5_vl qwen2_5_vl_text", "sometimes", "on some images, at 3B",
           "vllm-project/vllm#13817"),
    Family("Qwen2, Qwen2-VL", "qwen2 qwen2_vl qwen2_vl_text", "sometimes",
           "in unfused (eager) attention, but not in kernels that accumulate in f32",
           "QwenLM/Qwen3#826, #868, huggingface/transformers#33294"),
    Family("Phi-2", "phi phi2 phi-msft", "sometimes",
           "where queries and keys are multiplied in f16 (Phi-2, not Phi-1 or 1.5)",
           "huggingface/transformers#28163, mlc-ai/mlc-llm#1870"),
    Family("GLM-4 9B", "glm chatglm", "sometimes", "where attention scores are f16 (GLM-4 9B)",
           "ggml-org/llama.cpp#9130"),
    Family("DeepSeek-V2", "deepseek_v2", "sometimes",
           "at full size, except in vLLM, which rescales it",
           "deepseek-ai/DeepSeek-V2#93; vLLM's models/deepseek_v2.py"),
    Family("Flux and models built on it, CogView3+, Qwen-Image 2.1",
           "flux flux2 chroma bria bria_fibo longcat_image ovis_image cogview3_plus qwen_image21",
           "sometimes",
           "unless its activations are clipped, as diffusers does",
           "huggingface/diffusers#9097; diffusers 0.44's models/transformers/"),
    UPCAST_ATTENTION,
)


class CheckpointReport(NamedTuple):
    """A report about one checkpoint, which overrides the rows about its family."""

    report: Family
    # Matches its name, in lower case and without punctuation.
    name: str
    # Its hidden size and vocabulary, where no other checkpoint of its family has that pair.
    sizes: tuple[int, int] | None = None


CHECKPOINTS = (
    CheckpointReport(
        Family("Qwen3-Embedding-8B", "qwen3", "always", "on texts that start with 'import'",
               "QwenLM/Qwen3-Embedding#164, ollama/ollama#12921", is_checkpoint=True),
        "qwen3embedding8b", (4096, 151665)),
    CheckpointReport(
        Family("stella_en_1.5B_v5", "qwen2", "always", "on some inputs",
               "michaelfeil/infinity#328", is_checkpoint=True),
        "stellaen15bv5"),
)
# fmt: on


def find_checkpoint(kind: str, name: str, sizes: tuple[int | None, int | None]) -> Family | None:
    """Return the report about a checkpoint of this type, which has this name or these sizes."""
    plain = "".join(filter(str.isalnum, name.lower()))
    rows = (row for row in CHECKPOINTS if row.name in plain or row.sizes == sizes)
    return next((row.report for row in rows if kind == row.report.names), None)


def find(names: Iterable[str]) -> Family | None:
    """Return the worst report about a model that goes by these names."""
    keys = set(map(key, names))
    return next((row for row, row_keys in _keyed_rows() if keys & row_keys), None)


@cache
def _keyed_rows() -> list[tuple[Family, set[str]]]:
    return [(row, set(map(key, row.names.split()))) for row in FAMILIES]

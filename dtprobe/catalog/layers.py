"""The architectures whose cache dtprobe can size, and what their files leave unsaid.

The cache of any other architecture is unknown, since a guess from its sizes can be far off. The
tests compare each row with what transformers 5.27 or llama.cpp b9222 allocates.
"""

from typing import NamedTuple


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# By model_type. Every layer attends in the same way, unless `layer_types` says otherwise.
ALL_ATTENTION = _names("""
    apertus arcee aria_text axk1 biogpt bitnet bloom codegen cohere deepseek_v2 deepseek_v3
    diffllama dots1 ernie4_5 ernie4_5_moe exaone falcon flex_olmo gemma glm glm4 glm4_moe
    glm4_moe_lite glm4v_moe_text glm4v_text gpt2 gpt_bigcode gpt_neo gpt_neox gptj granite
    granitemoe granitemoeshared helium hunyuan_v1_dense hunyuan_v1_moe hy_v3 hyperclovax internlm3
    jais2 llama minicpm3 minimax_m2 ministral ministral3 mistral mistral4 mixtral mpt nanochat
    nemotron olmo olmo2 olmoe opt persimmon phi phi3 phi4_multimodal phimoe qwen2 qwen2_5_vl_text
    qwen2_moe qwen2_vl_text qwen3 qwen3_moe qwen3_vl_moe_text qwen3_vl_text sarvam_mla sarvam_moe
    seed_oss smollm3 solar_open stablelm starcoder2 youtu
""")
# These mix kinds of layer, in an order that the configuration must give.
LISTED_LAYERS = _names("""
    bailing_hybrid bamba beam cohere2_moe cwm deepseek_v4 ergo flint granite_swa granitemoe_swa
    granitemoehybrid hy_v4 jamba kimi_linear laguna lara_mini lfm2 lfm2_moe lfm3 mellum nemotron_h
    olmo_hybrid qwen4_moe_text qwen4_text
""")
# The decoder also keeps keys and values for the encoder's output.
ENCODER_DECODERS = _names("bart m2m_100 marian mbart mt5 pegasus t5 umt5 whisper")
# vLLM 0.36 cannot run these in pipeline stages: their classes lack SupportsPP.
NO_PIPELINE_STAGES = ENCODER_DECODERS | _names("ergo gemma3n_text mamba2")
# These generate nothing, and so keep no cache. So do BERT's relatives, and the types that start
# with one of the families' names.
ENCODERS = _names("""
    beit big_bird chinese_clip clap deit depth_anything dpt electra ernie esm gte longformer mpnet
    owlv2 owlvit sam sam2 segformer swin swinv2 videomae vit vit_mae vit_msn vivit vjepa2
""")
ENCODER_FAMILIES = ("clip", "dinov2", "dinov3", "layoutlm", "nomic", "siglip")
# Nor do the classes with these endings, whatever their architecture.
ENCODER_TASKS = (
    "ForMaskedLM", "ForCTC", "ForAudioClassification", "ForImageClassification",
    "ForVideoClassification", "ObjectDetection", "Segmentation", "ForDepthEstimation",
    "ForPoseEstimation", "ForImageSuperResolution",
)  # fmt: skip


class LayerPattern(NamedTuple):
    """Every layer is of one kind, except that each `period`-th layer has full attention."""

    kind: str
    # None if no layer has full attention.
    period: int | None = None


_SLIDING, _LINEAR = "sliding_attention", "linear_attention"
# What a configuration means when it lists no `layer_types`.
PATTERNS = {
    **dict.fromkeys(("gemma2", "gpt_oss", "vaultgemma"), LayerPattern(_SLIDING, 2)),
    **dict.fromkeys(
        ("afmoe", "cohere2", "exaone4", "exaone_moe", "olmo3"), LayerPattern(_SLIDING, 4)
    ),
    "gemma3n_text": LayerPattern(_SLIDING, 5),
    **dict.fromkeys(
        ("gemma3_text", "gemma4_text", "gemma4_unified_text"), LayerPattern(_SLIDING, 6)
    ),
    "llama4_text": LayerPattern("chunked_attention", 4),
    **dict.fromkeys(("qwen3_5_moe_text", "qwen3_5_text", "qwen3_next"), LayerPattern(_LINEAR, 4)),
    **dict.fromkeys(("falcon_mamba", "mamba", "mamba2"), LayerPattern(_LINEAR)),
    **dict.fromkeys(("axk2", "deepseek_v32", "glm_moe_dsa"), LayerPattern("indexed_attention")),
    "falcon_h1": LayerPattern("hybrid"),
}
# Types with their own code, or with an older layout of the configuration, and the type whose
# cache they share. transformers cannot judge these rows.
SAME_AS = {
    **dict.fromkeys(("baichuan", "chatglm", "deepseek", "internlm2", "minicpm", "qwen"), "llama"),
    **dict.fromkeys(("phi3_v", "phi4mm"), "phi3"),
    "llava_llama": "llama",
    "llava_mistral": "mistral",
    "llava_qwen2": "qwen2",
    "kimi_k2": "deepseek_v3",
    "qwen2_vl": "qwen2_vl_text",
    "qwen2_5_vl": "qwen2_5_vl_text",
    "glm4v": "glm4v_text",
}

_DEFAULT_KEYS = (
    "num_hidden_layers", "hidden_size", "intermediate_size", "num_attention_heads",
    "num_key_value_heads", "head_dim", "vocab_size", "max_position_embeddings", "sliding_window",
)  # fmt: skip
# transformers' defaults. LLaVA's, PaliGemma's and Gemma 3's `text_config` leave these out.
DEFAULTS = {
    name: dict(zip(_DEFAULT_KEYS, values, strict=True))
    for name, values in {
        "llama": (32, 4096, 11008, 32, None, None, 32000, 2048, None),
        "mistral": (32, 4096, 14336, 32, 8, None, 32000, 131072, 4096),
        "qwen2": (32, 4096, 22016, 32, 32, None, 151936, 32768, None),
        "gemma": (28, 3072, 24576, 16, 16, 256, 256000, 8192, None),
        "gemma2": (26, 2304, 9216, 8, 4, 256, 256000, 8192, 4096),
        "gemma3_text": (26, 2304, 9216, 8, 4, 256, 262208, 131072, 4096),
    }.items()
}

# By GGUF architecture, from llama.cpp's src/models/. It ignores a sliding window in these.
GGUF_FULL_ATTENTION = _names("""
    apertus arcee arctic baichuan bailingmoe bailingmoe2 bitnet bloom chatglm codeshell command-r
    dbrx deci deepseek deepseek2 dots1 ernie4_5 ernie4_5-moe exaone falcon gemma glm-dsa glm4
    glm4moe gpt2 gptneox granite granitemoe grok hunyuan-dense hunyuan-moe internlm2 jais jais2
    llama minicpm minicpm3 minimax-m2 mistral3 mistral4 mpt nemotron olmo olmoe openelm orion phi2
    phi3 phimoe qwen qwen2 qwen2moe qwen2vl qwen3 qwen3moe qwen3vl qwen3vlmoe refact seed_oss
    smollm3 stablelm starcoder starcoder2 xverse
""")
# A layer with no key-value heads is recurrent.
GGUF_HYBRIDS = _names("""
    granitehybrid jamba kimi-linear lfm2 lfm2moe mamba mamba2 nemotron_h nemotron_h_moe plamo2
    rwkv6 rwkv7
""")
# Every layer is recurrent, except each `full_attention_interval`-th.
GGUF_GATED_DELTA = _names("qwen35 qwen35moe qwen3next")
GGUF_ENCODERS = _names("""
    bert eurobert gemma-embedding jina-bert-v2 jina-bert-v3 modern-bert neo-bert nomic-bert
    nomic-bert-moe
""")


class GgufWindows(NamedTuple):
    # Each `period`-th layer has full attention. None if the file lists the layers.
    period: int | None
    # The window if the file gives none.
    default: int | None = None


GGUF_SLIDING = {
    "afmoe": GgufWindows(4),
    "cohere2": GgufWindows(4),
    "exaone-moe": GgufWindows(4),
    "exaone4": GgufWindows(4),
    "gemma2": GgufWindows(2, 4096),
    "gemma3": GgufWindows(6),
    "gemma3n": GgufWindows(5),
    "gemma4": GgufWindows(None),
    "gpt-oss": GgufWindows(2),
    "llama4": GgufWindows(4, 8192),
    "mimo2": GgufWindows(None),
    "olmo2": GgufWindows(4),
    "step35": GgufWindows(None),
}

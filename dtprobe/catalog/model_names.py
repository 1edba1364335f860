"""The names that models go by, and which of them are convolutional or diffusion models."""

import re
from collections.abc import Collection, Iterable

# Models that are mostly convolutions, or that start with a stack of them. timm's names
# include a size, as in resnet50, so the first list is of how a name starts.
_CONVOLUTIONAL_FAMILIES = (
    "resnet", "resnext", "wideresnet", "seresnet", "seresnext", "regnet", "convnext",
    "efficientnet", "tfefficientnet", "mobilenet", "mobilevit", "densenet", "vgg", "inception",
    "xception", "hgnet", "rtdetr", "wav2vec2",
)  # fmt: skip
_CONVOLUTIONAL = (
    "bit", "upernet", "detr", "conditionaldetr", "deformabledetr", "tabletransformer", "whisper",
    "hubert", "wavlm", "encodec", "dac", "vits",
)  # fmt: skip
# The GGUF architectures of image and video models: loader.py in city96/ComfyUI-GGUF.
DIFFUSION_GGUFS = (
    "aura", "cosmos", "flux", "hidream", "hyvid", "ltxv", "lumina2", "qwen_image", "sd1", "sd3",
    "sdxl", "wan",
)  # fmt: skip
# The names that a pipeline may give its denoiser, the most usual first.
_DENOISERS = ("transformer", "unet", "denoiser", "prior", "decoder")
# How a tensor's name starts in each denoiser, for a file that has no configuration. They are from
# CHECKPOINT_KEY_NAMES in diffusers' single_file_utils.py, and the first that a file has counts.
DENOISER_BY_TENSOR = {
    "input_blocks.": "UNet2DConditionModel",
    "joint_blocks.": "SD3Transformer2DModel",
    "distilled_guidance_layer.in_proj.bias": "ChromaTransformer2DModel",
    "single_stream_modulation.lin.weight": "Flux2Transformer2DModel",
    "txt_in.individual_token_refiner.": "HunyuanVideoTransformer3DModel",
    "double_blocks.0.img_attn.norm.key_norm.scale": "FluxTransformer2DModel",
    "double_layers.0.attn.w2q.weight": "AuraFlowTransformer2DModel",
    "head.modulation": "WanTransformer3DModel",
    "layers.0.adaLN_modulation.0.weight": "ZImageTransformer2DModel",
    "cap_embedder.0.weight": "Lumina2Transformer2DModel",
    "patchify_proj.weight": "LTXVideoTransformer3DModel",
    "blocks.0.attn.qkv_x.weight": "MochiTransformer3DModel",
    "double_stream_blocks.0.block.adaLN_modulation.1.bias": "HiDreamImageTransformer2DModel",
}
# What a class name adds to its family's name.
_ENDING = (
    r"For[A-Z]\w*|(Encoder|LMHead|Transformer[123]D|Transformer|ControlNet)?Model(WithProjection)?"
    r"|(Edit|EditPlus|Img2Img|Inpaint)?Pipeline"
)


def key(name: str) -> str:
    """Return the family's name in one spelling: `gpt-oss` and `GptOssModel` both give `gptoss`."""
    family = name if name.islower() else re.sub(f"(?:{_ENDING})$", "", name) or name
    return family.replace("-", "").replace("_", "").lower()


def denoiser_among(parts: Collection[str]) -> str:
    """Return the name of the part that is a pipeline's denoiser, or "" if none is."""
    return next((name for name in _DENOISERS if name in parts), "")


def is_convolutional(names: Iterable[str]) -> bool:
    return any(
        k in _CONVOLUTIONAL or k.startswith(_CONVOLUTIONAL_FAMILIES) for k in map(key, names)
    )

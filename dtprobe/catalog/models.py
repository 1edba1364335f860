"""The names that models go by, and which of them are convolutional or diffusion models."""

from __future__ import annotations

import re
from collections.abc import Iterable

# Models that are mostly convolutions, or start with a stack of them. timm's names
# carry a size, as in resnet50.
_CONVOLUTIONAL = (
    r"(resnet|resnext|wideresnet|seresnet|seresnext|regnet|convnext|(tf)?efficientnet|mobilenet"
    r"|mobilevit|densenet|vgg|inception|xception|hgnet|rtdetr|wav2vec2).*"
    r"|bit|upernet|(conditional|deformable)?detr|tabletransformer|whisper|hubert|wavlm|encodec"
    r"|dac|vits"
)
# The GGUF architectures of image and video models: loader.py in city96/ComfyUI-GGUF.
DIFFUSION_GGUFS = (
    "aura", "cosmos", "flux", "hidream", "hyvid", "ltxv", "lumina2", "qwen_image", "sd1", "sd3",
    "sdxl", "wan",
)  # fmt: skip
_ENDING = (
    r"For[A-Z]\w*|(Encoder|LMHead|Transformer[123]D|Transformer|ControlNet)?Model"
    r"|(Edit|EditPlus|Img2Img|Inpaint)?Pipeline"
)


def key(name: str) -> str:
    """One spelling for `gemma3_text` and `Gemma3TextModel`, or for `gpt-oss` and `GptOssModel`."""
    return re.sub(r"[-_]", "", re.sub(f"(?:{_ENDING})$", "", name)).lower()


def is_convolutional(names: Iterable[str]) -> bool:
    return any(re.fullmatch(_CONVOLUTIONAL, key(name)) for name in names)

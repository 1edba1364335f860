"""Recognise the files that lie beside a model and are not the model: adapters, projectors, heads.

Each function returns what the file is, in words for a message, or None if it may be a model.
"""

import re
from collections.abc import Collection, Mapping

from dtprobe.core.problems import InputError

ADAPTER, PROJECTOR = "an adapter", "a vision or audio projector"
_HEAD, _DRAFT = "an extra head", "a draft head for speculative decoding"
_TRAINING_STATE, _IMATRIX = "a trainer's saved state", "an importance matrix"

# The names, without their endings, under which PEFT, diffusers, LLaVA, TRL, Medusa, transformers'
# Trainer and llama.cpp save such files.
_BY_FILE_NAME = {
    ADAPTER: r"adapter(_model)?|adapters|pytorch_lora_weights|non_lora_trainables|learned_embeds.*",
    PROJECTOR: r"(.*[-_.])?mmproj([-_.].*)?|((mm|vision|multi_modal)_)?projector",
    _HEAD: r"(value|v|reward|score|classifier|medusa_lm)_head",
    _DRAFT: r"(model[-_.])?mtp",
    _IMATRIX: r"imatrix(_\w+)?",
    _TRAINING_STATE: r"optimizer.*|scheduler|scaler|training_args|(rng|random)_states?(_[0-9]+)?",
}
_BY_TENSOR_NAME = {
    # LoRA and its variants, IP-Adapter, prompt tuning and textual inversion.
    ADAPTER: r"(^|[._])lora[0-9]?[._]|\.(hada|lokr|oft|boft|ia3)_|^ip_adapter\."
    r"|^(prompt_embeddings|emb_params|clip_[lg])$",
    PROJECTOR: r"(^|\.)(mm|multi_modal)_projector\.",
    _HEAD: r"(^|\.)(v|value)_head\.",
    _DRAFT: r"^(model\.)?mtp\.",
}
# A model with its adapter built in keeps the original weights under these names.
_ORIGINAL_WEIGHTS = r"\.base_layer\.|\.original$"
# GGUF's general.type, and then its general.architecture.
_BY_GGUF_KEY = {
    "adapter": ADAPTER,
    "imatrix": _IMATRIX,
    "mmproj": PROJECTOR,
    "clip": PROJECTOR,
    "controlvector": "a control vector",
    "eagle3": _DRAFT,
    "dflash": _DRAFT,
}


def by_file_name(name: str) -> str | None:
    stem = name.lower().rpartition(".")[0]
    return next((what for what, names in _BY_FILE_NAME.items() if re.fullmatch(names, stem)), None)


def by_tensor_names(names: Collection[str]) -> str | None:
    # A sample is enough to tell what most of the tensors are.
    sample = list(names)[:: len(names) // 200 | 1]
    for what, pattern in _BY_TENSOR_NAME.items():
        matching = sum(bool(re.search(pattern, name.lower())) for name in sample)
        if 2 * matching > len(sample) and not any(re.search(_ORIGINAL_WEIGHTS, n) for n in names):
            return what
    return None


def by_gguf_keys(keys: Mapping[str, object]) -> str | None:
    if "adapter.type" in keys:
        return ADAPTER
    if "imatrix.chunk_count" in keys:
        return _IMATRIX
    named = (str(keys.get(key)) for key in ("general.type", "general.architecture"))
    return next(filter(None, map(_BY_GGUF_KEY.get, named)), None)


def refusal(path: str, what: str) -> InputError:
    belongs = "it adapts" if what == ADAPTER else "it belongs to"
    return InputError(f"{path} is {what}, and not a whole model", f"Name the model that {belongs}.")

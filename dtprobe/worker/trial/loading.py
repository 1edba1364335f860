"""Load a local checkpoint with transformers, offline. Its own code runs only if it is trusted."""

from __future__ import annotations

import copy
import gc
import os
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch

from .errors import RefusedError, refusing

# The Hub's client reads this as it is imported.
os.environ["HF_HUB_OFFLINE"] = "1"
transformers: Any = import_module("transformers")
transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()

_RELEASE = tuple(int(part) for part in transformers.__version__.split(".")[:2])
_DTYPE = "dtype" if _RELEASE >= (4, 56) else "torch_dtype"
# A checkpoint may lack an unused pooler or a new head. If it lacks a larger share of the weights
# than this, it belongs to another model.
_MOST_MISSING = 0.1


class ModelLoader:
    def __init__(self, path: str, trusted: bool) -> None:
        self.version: str = transformers.__version__
        self.folder, file = _split(path)
        self.options: dict[str, Any] = {"local_files_only": True, "trust_remote_code": trusted}
        weights = file.endswith((".safetensors", ".safetensors.index.json"))
        if file.endswith(".gguf"):
            self.options["gguf_file"] = file
        # Until 2.6, a pickle could run code in spite of weights_only (CVE-2025-32434).
        self._pickles_allowed = trusted or torch.__version__ >= "2.6"
        with refusing(f"transformers {self.version} cannot read its configuration"):
            source = path if file.endswith(".json") and not weights else self.folder
            self.config = transformers.AutoConfig.from_pretrained(source, **self.options)
            if weights and "-of-" not in file:
                self.config.transformers_weights = file
            self._class = _model_class(self.config, trusted)
            # It has no weights, and serves to count them and to see which arguments it takes.
            with torch.device("meta"):
                self.empty_model = self._without_weights(trusted)
        self.architecture: str = type(self.empty_model).__name__
        self.parameters: int = sum(weight.numel() for weight in self.empty_model.parameters())
        # The weights that the checkpoint lacks, with the random values that the first load gave.
        self.missing_weights: dict[str, Any] = {}

    def _without_weights(self, trusted: bool) -> Any:
        config = copy.deepcopy(self.config)
        if hasattr(self._class, "from_config"):
            return self._class.from_config(config, trust_remote_code=trusted)
        return self._class(config)

    def has(self, *names: str) -> bool:
        return any(os.path.exists(os.path.join(self.folder, name)) for name in names)

    def mapped_bytes(self) -> int:
        """Return the address space that loading takes: safetensors maps each file twice."""
        files = Path(self.folder).glob("*.safetensors")
        return 2 * sum(file.stat().st_size for file in files if file.exists())

    def preprocessor(self, kind: str) -> Any:
        """Load its `Tokenizer`, `Processor`, `ImageProcessor` or `FeatureExtractor`."""
        with refusing(f"transformers {self.version} cannot load its Auto{kind}"):
            return getattr(transformers, f"Auto{kind}").from_pretrained(self.folder, **self.options)

    def through_host(self, device: Any) -> bool:
        """Whether all the weights pass through the host's memory on their way to a GPU."""
        return device.type != "cpu" and not find_spec("accelerate")

    def load(self, dtype: Any, library: Any) -> Any:
        gc.collect()
        options = {**self.options, _DTYPE: dtype, "weights_only": True}
        if library.device.type != "cpu":
            library.backend.empty_cache()
            if not self.through_host(library.device):
                options["device_map"] = {"": library.device}
        if not self._pickles_allowed:
            options["use_safetensors"] = True
        torch.manual_seed(0)
        with refusing(f"transformers {self.version} cannot load its weights"):
            model, report = self._class.from_pretrained(
                self.folder, config=copy.deepcopy(self.config), output_loading_info=True, **options
            )
        self._fill_missing_weights(model, report["missing_keys"])
        return model.to(library.device).eval()

    def _fill_missing_weights(self, model: Any, missing: Any) -> None:
        """Give them the same values in every type, or the difference would count as its error."""
        weights = {name: weight for name, weight in model.named_parameters() if name in missing}
        if sum(weight.numel() for weight in weights.values()) > _MOST_MISSING * self.parameters:
            raise RefusedError(
                f"its files lack {len(weights)} of the weights of a {self.architecture}, "
                f"such as {next(iter(weights))}"
            )
        for name, weight in weights.items():
            weight.data.copy_(
                self.missing_weights.setdefault(name, weight.data.to("cpu", copy=True))
            )


def _split(path: str) -> tuple[str, str]:
    """Return the folder, and the file in it that transformers would not find by itself."""
    if not os.path.isdir(path):
        return os.path.split(path)
    names = [name for name in os.listdir(path) if not name.startswith((".", "mmproj"))]
    if not any(name.startswith(("model.safetensors", "pytorch_model")) for name in names):
        for ending in (".safetensors.index.json", ".safetensors", ".gguf"):
            if len(files := [name for name in names if name.endswith(ending)]) == 1:
                return path, files[0]
    return path, ""


def _model_class(config: Any, trusted: bool) -> Any:
    """Return the class that the checkpoint was saved from, so that its head runs too."""
    names = getattr(config, "architectures", None) or []
    own_code = getattr(config, "auto_map", None) or {}
    matching = [
        auto
        for auto, target in own_code.items()
        if auto.startswith("AutoModel") and target.rpartition(".")[2] in names
    ]
    built_in = [name for name in names if hasattr(transformers, name)]
    # The Auto class with the longest name is the one with a head.
    own = sorted(matching, key=len, reverse=True)
    for name in [*own, *built_in] if trusted else [*built_in, *own]:
        member = getattr(transformers, name, None)
        is_model = isinstance(member, type) and issubclass(member, transformers.PreTrainedModel)
        if is_model or (member and name in own):
            return member
    # A GGUF file names no class, and some configurations name one that no longer exists.
    if type(config) in transformers.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING:
        return transformers.AutoModelForSeq2SeqLM
    encoder = type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING
    if type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING and not encoder:
        return transformers.AutoModelForCausalLM
    return transformers.AutoModel

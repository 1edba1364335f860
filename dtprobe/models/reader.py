"""Tell what kind of model a folder or file holds, and call the readers for it."""

import os
import re
from collections.abc import Collection, Sequence

from msgspec.structs import replace

from dtprobe.core.problems import InputError
from dtprobe.core.text import listing
from dtprobe.models import config, file_formats, pipelines, side_files, weight_files, weights
from dtprobe.models.checkpoint import MAX_NAME, Checkpoint
from dtprobe.models.folders import Folder
from dtprobe.models.json_fields import JsonObject
from dtprobe.models.weight_files import CONFIG
from dtprobe.system.jsonfiles import ContentError, naming

MAX_PARTS = 64
_PIPELINE, _ADAPTER = "model_index.json", "adapter_config.json"
_DESCRIPTIONS = (_PIPELINE, CONFIG, "modular_model_index.json", _ADAPTER)
# The classes in a pipeline that hold no weights.
_NOT_A_MODEL = r"Scheduler|Tokenizer|Processor|FeatureExtractor|Guidance|Guider|Watermark"


def description_in(names: Collection[str]) -> str | None:
    """Return the JSON file that says what a folder holds."""
    return next((name for name in _DESCRIPTIONS if name in names), None)


def read_folder(folder: Folder) -> Checkpoint:
    names = folder.names()
    if description := description_in(names):
        return read_file(folder, description)
    models = weight_files.models_in(folder, names)
    if len(models) == 1 and weight_files.is_unread(models[0]):
        readable = [name for name in names if not weight_files.is_unread(name)]
        models = [*weight_files.candidates(folder, readable), *models]
    if len(models) > 1:
        message = f"{folder.path('')} holds several models: {listing(models)}"
        raise InputError(message, _name_one(folder, models))
    if models and not weight_files.is_unread(models[0]):
        return read_file(*weight_files.place_of(folder, models[0]))
    if not models and (only := _only_side_file(folder, names)):
        raise InputError(f"{folder.path('')} holds no model: {only}", file_formats.HINT)
    message = f"{folder.path('')} holds no config.json, and no weights that dtprobe reads"
    below = [name for name in sorted(folder.subfolders()) if CONFIG in folder.child(name).names()]
    hint = f"Name a folder inside it, such as {folder.path(below[0])}" if below else None
    raise InputError(message, hint or file_formats.HINT)


def read_file(folder: Folder, name: str, *, ending: str | None = None) -> Checkpoint:
    """Read the model that a file belongs to. Give `ending` if the name may be misleading."""
    ending = os.path.splitext(name)[1].lower() if ending is None else ending
    if ending == ".gguf":
        from dtprobe.models import gguf

        return gguf.read(folder, name)
    file_formats.refuse_if_not_read(folder.path(name), ending)
    names = () if name == "-" else folder.names()
    if ending == ".safetensors" or weight_files.is_index(name):
        return _from_weight_file(folder, name, beside=names)
    content = config.load(folder, name)
    if "peft_type" in content or name == _ADAPTER:
        base = str(content.get("base_model_name_or_path") or "the model that it adapts")[:MAX_NAME]
        raise InputError(f"{folder.path(name)} describes an adapter", f"Name {base}.")
    if name == _PIPELINE or str(content.get("_class_name")).endswith("Pipeline"):
        return _pipeline(folder, name, content)
    # Some libraries write a config.json that names no model. The weights then tell what they can.
    if name == CONFIG and not config.describes_model(content):
        files = weight_files.candidates(folder, names)
        if len(files) == 1 and not weight_files.is_unread(files[0]):
            return read_file(folder, files[0])
    model = _configured(folder, name, content, beside=names)
    # A configuration under another name need not belong to the weights beside it.
    return _as_pipeline(folder, _with_weights(model, folder, names) if name == CONFIG else model)


def _from_weight_file(folder: Folder, name: str, *, beside: Collection[str]) -> Checkpoint:
    if what := side_files.by_file_name(name):
        raise side_files.refusal(folder.path(name), what)
    model = Checkpoint()
    if CONFIG in beside and config.describes_model(content := config.load(folder, CONFIG)):
        model = _configured(folder, CONFIG, content, beside=beside)
    return _as_pipeline(folder, weights.add(model, folder, name, named_by_user=True))


def _configured(
    folder: Folder, name: str, content: JsonObject, *, beside: Collection[str]
) -> Checkpoint:
    with naming(folder.path(name), file_formats.HINT):
        return config.with_quantisers_file(config.interpret(content), folder, beside)


def _with_weights(model: Checkpoint, folder: Folder, names: Collection[str]) -> Checkpoint:
    models = weight_files.models_in(folder, names)
    if len(models) == 1:
        return weights.add(model, *weight_files.place_of(folder, models[0]), named_by_user=False)
    if models:
        why = f"there are several models: {listing(models, 4)}"
        return weights.without_weights(model, why, _name_one(folder, models))
    if only := _only_side_file(folder, names):
        return weights.without_weights(model, only, "Download the model's own weights.")
    return model


def _name_one(folder: Folder, models: Sequence[str]) -> str:
    readable = (name for name in models if not weight_files.is_unread(name))
    return f"Name one of them, such as {folder.path(next(readable, models[0]))}"


def _only_side_file(folder: Folder, names: Collection[str]) -> str | None:
    """Say what the weights are in a folder that has no model's weights."""
    for name in sorted(filter(weight_files.is_weight_file, names)):
        if not weight_files.is_unread(name):
            return f"{name} is {weight_files.side_file_kind(folder, name)}"
    return None


def _as_pipeline(folder: Folder, model: Checkpoint) -> Checkpoint:
    """Treat one part of a pipeline as a pipeline with that one part, named after its folder."""
    if not model.diffusion or model.parts:
        return model
    name = os.path.basename(os.path.abspath(folder.path("")))
    return replace(model, parts={name: model})


def _pipeline(folder: Folder, name: str, index: JsonObject) -> Checkpoint:
    # Each part is [library, class], and [null, null] if the pipeline does without it.
    classes = {
        part: value[1][:MAX_NAME]
        for part, value in index.items()
        if isinstance(value, list) and len(value) > 1 and isinstance(value[1], str)
        and not part.startswith("_") and not re.search(_NOT_A_MODEL, value[1])
    }  # fmt: skip
    with naming(folder.path(name)):
        if not 0 < len(classes) <= MAX_PARTS:
            raise ContentError(
                f"it names {len(classes):,} models, and 1 to {MAX_PARTS} are allowed"
            )
        if odd := [part for part in classes if not re.fullmatch(r"\w[\w-]{0,99}", part)]:
            raise ContentError(f"{odd[0]!r} is not the name of a part")
    parts = {part: _part(folder.child(part), kind) for part, kind in classes.items()}
    kind = index.get("_class_name")
    return pipelines.combine(kind[:MAX_NAME] if isinstance(kind, str) else None, parts)


def _part(folder: Folder, kind: str) -> Checkpoint:
    """Read one part of a pipeline. Only its class is known if it is not downloaded."""
    names = folder.names()
    content = config.load(folder, CONFIG) if CONFIG in names else {}
    content["_class_name"] = kind
    model = _with_weights(_configured(folder, CONFIG, content, beside=names), folder, names)
    return replace(model, type=kind)

"""Decide which of a folder's files hold the model's weights."""

import re
from collections.abc import Collection

from dtprobe.models import safetensors, side_files
from dtprobe.models.folders import Folder
from dtprobe.system.jsonfiles import ContentError

CONFIG = "config.json"
PICKLES = (".bin", ".pt", ".pth", ".ckpt", ".pkl")
# Weights in these formats are never opened, so their size is known only from an index.
_UNREAD = (*PICKLES, ".h5", ".msgpack", ".npz")
# The names that loaders look for, in their order.
_STANDARD_STEMS = (
    "model", "diffusion_pytorch_model", "consolidated", "pytorch_model", "tf_model", "flax_model"
)  # fmt: skip
# What `variant=` may put before the ending, as in model.fp16.safetensors.
_VARIANT = r"\.(b?fp?(8|16|32)\w*|(non_)?ema)(?=[-.])"
# An unread file this many times smaller than the weights beside it is not another model.
_SIDE_FILE_RATIO = 10
# With more files than this to choose from, the user is asked without a look inside each.
_MAX_INSPECTED = 64


def is_index(name: str) -> bool:
    return name.lower().endswith(".json") and ".index" in name


def index_of(name: str) -> str:
    """Return the name that the index of this weight file has, if there is one."""
    if is_index(name):
        return name
    return re.sub(r"(?:\.safetensors)?-[0-9]+-of-[0-9]+(?=\.\w+$)", "", name) + ".index.json"


def is_gguf(name: str) -> bool:
    return name.lower().endswith(".gguf")


def is_unread(name: str) -> bool:
    return name.lower().endswith(_UNREAD)


def is_weight_file(name: str) -> bool:
    """Return whether the name is that of weights in any format, or of their index."""
    known = _is_safetensors(name) or is_index(name) or is_gguf(name) or is_unread(name)
    return known and not name.startswith(".")


def has_standard_name(name: str) -> bool:
    return _stem(name) in _STANDARD_STEMS and is_weight_file(name) and not is_gguf(name)


def candidates(folder: Folder, names: Collection[str]) -> list[str]:
    """Return the file that a loader would start from.

    If no file has a name that loaders look for, return one file for each model in the folder.
    """
    files = list(filter(is_weight_file, names))
    if standard := [name for name in files if has_standard_name(name)]:
        first = min(standard, key=_preference)
        # No loader looks for `model.pt`, which may be anything.
        if not is_unread(first) or _stem(first) != "model":
            return [first]
    files = [name for name in files if not side_files.by_file_name(name)]
    if indexes := sorted(filter(is_index, files)):
        return indexes
    sets = _first_of_each_set(files)
    if len(sets) > _MAX_INSPECTED:
        return sets
    kinds = folder.each(lambda name: side_file_kind(folder, name), sets)
    models = [name for name, kind in zip(sets, kinds, strict=True) if kind is None]
    return _without_small_unread_files(folder, models)


def _without_small_unread_files(folder: Folder, files: list[str]) -> list[str]:
    """Leave out a file such as `tokenizer.bin`. It is never opened, so only its size tells."""
    if all(map(is_unread, files)) or not any(map(is_unread, files)):
        return files
    sizes = dict(zip(files, folder.each(folder.size, files), strict=True))
    least = max(sizes.values()) / _SIDE_FILE_RATIO
    return [name for name in files if not is_unread(name) or sizes[name] >= least]


def models_in(folder: Folder, names: Collection[str]) -> list[str]:
    """Return the `candidates`, and the GGUF models one level down unless other weights are here.

    Publishers keep each quantisation that has several files in a folder of its own.
    """
    here = candidates(folder, names)
    if not all(map(is_gguf, here)):
        return here
    inner = {name: folder.child(name) for name in sorted(folder.subfolders()) if name[0] != "."}
    return here + [
        f"{name}/{file}"
        for name, child in inner.items()
        for file in candidates(child, [*filter(is_gguf, child.names())])
    ]


def side_file_kind(folder: Folder, name: str) -> str | None:
    """Say what a file is if it is not a model. A damaged file is left for its reader to report."""
    if kind := side_files.by_file_name(name):
        return kind
    try:
        if is_gguf(name):
            from dtprobe.models import gguf_header

            return side_files.by_gguf_keys(gguf_header.leading_keys(folder, name))
        if _is_safetensors(name) and "-of-" not in name:
            return side_files.by_tensor_names(safetensors.header(folder, name).tensors)
    except (ContentError, OSError):
        pass
    return None


def place_of(folder: Folder, path: str) -> tuple[Folder, str]:
    """Return the folder and the name of a file that may be one level down."""
    inner, _, name = path.rpartition("/")
    return folder.child(inner) if inner else folder, name


def _is_safetensors(name: str) -> bool:
    return name.lower().endswith(".safetensors")


def _stem(name: str) -> str:
    """Return "model" for model.fp16-00001-of-00002.safetensors and model.bin.index.json."""
    plain = re.sub(rf"{_VARIANT}|[-.][0-9]+(-of-[0-9]+)?(?=\.)", "", name)
    if is_index(plain):
        plain = plain.partition(".index")[0]
    return plain.rpartition(".")[0].removesuffix(".safetensors")


def _preference(name: str) -> tuple[bool, int, bool, bool, bool, str]:
    """Loaders prefer safetensors to pickles, and the plain name to a variant such as `.fp16`."""
    is_variant = name.replace(".index", "").removesuffix(".json").count(".") > 1
    return (
        ".safetensors" not in name,
        _STANDARD_STEMS.index(_stem(name)),
        "-of-" in name,
        is_variant,
        is_index(name),
        name,
    )


def _first_of_each_set(names: Collection[str]) -> list[str]:
    """Keep only `m-00001-of-00004.gguf` of the four files of a split model."""
    first: dict[str, str] = {}
    for name in sorted(names):
        first.setdefault(re.sub("[0-9]+-of-", "", name), name)
    return list(first.values())

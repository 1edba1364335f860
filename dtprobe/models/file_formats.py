"""Tell a file's format, and explain the formats that dtprobe does not read."""

import os

from dtprobe.catalog.quantisation import GGUF_MAGIC
from dtprobe.core.problems import InputError
from dtprobe.models.folders import LFS_POINTER, LocalFolder
from dtprobe.models.weight_files import PICKLES
from dtprobe.system.jsonfiles import naming

HINT = "Name a model's folder, its config.json, or a .safetensors or .gguf file."
_READ = (".json", ".safetensors", ".gguf")
# This stands for the ending of a file whose format is not recognised.
_UNKNOWN = "?"
_ORIGINAL = "Name the folder of the checkpoint that it was made from."
_ITS_FOLDER = "Name its folder or its config.json."
# What each ending means, and what to do about it.
_NOT_READ = {
    **dict.fromkeys(PICKLES, ("a pickle, which can run code and so is never opened", _ITS_FOLDER)),
    **dict.fromkeys((".h5", ".keras"), ("a TensorFlow model, not a checkpoint", _ITS_FOLDER)),
    **dict.fromkeys((".engine", ".plan"), ("a TensorRT engine, not a checkpoint", _ORIGINAL)),
    **dict.fromkeys((".zip", ".tar", ".tgz", ".nemo"), ("an archive", "Unpack it first.")),
    ".onnx": ("an ONNX model, which dtprobe does not read", _ORIGINAL),
    ".pt2": ("a program saved by torch.export, not a checkpoint", _ORIGINAL),
    ".tflite": ("a LiteRT model, not a checkpoint", _ORIGINAL),
    ".py": ("a Python program, not a checkpoint", "`dtprobe audit` checks a program as it runs."),
    _UNKNOWN: ("not a model's configuration, a safetensors file or a GGUF", HINT),
}
# What may come before a JSON object: white space, a byte order mark, and UTF-16's zero bytes.
_BEFORE_JSON = b" \t\r\n\0\xef\xbb\xbf\xff\xfe"
_GZIP = b"\x1f\x8b"


def ending_by_content(folder: LocalFolder, name: str) -> str:
    """Return the ending that a file should have. Ollama names its files by their hashes alone."""
    ending = os.path.splitext(name)[1].lower()
    if name == "-" or not os.path.isfile(folder.path(name)):
        return ending
    with naming(folder.path(name)):
        start, _ = folder.read(name, 0, 256)
    if start.startswith(GGUF_MAGIC):
        return ".gguf"
    if start[4:9] == b"\0\0\0\0{":
        return ".safetensors"
    if ending in _READ or ending in _NOT_READ:
        return ending
    may_be_json = start.lstrip(_BEFORE_JSON)[:1] in b"{" or start.startswith((_GZIP, LFS_POINTER))
    return ".json" if may_be_json else _UNKNOWN


def refuse_if_not_read(path: str, ending: str) -> None:
    if ending in _NOT_READ:
        what, hint = _NOT_READ[ending]
        raise InputError(f"{path} is {what}", hint)

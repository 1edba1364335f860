"""Read the headers of a model's weight files, or its index where those files are missing."""

import posixpath
import re
from collections.abc import Collection, Sequence

from msgspec.structs import replace

from dtprobe.core.problems import Problem, warning
from dtprobe.core.text import plural
from dtprobe.models import pipelines, safetensors, side_files, tensor_totals, weight_files
from dtprobe.models.checkpoint import Checkpoint, Weights, bytes_per_value
from dtprobe.models.folders import Folder, NotDownloadedError, split_names
from dtprobe.models.safetensors import Header, Index
from dtprobe.system.jsonfiles import naming

_UNREAD = "weights-unread"
# transformers' own pickle, which holds the weights and nothing else.
_PICKLE = r"pytorch_model(-[0-9]+-of-[0-9]+)?\.bin"
# A smaller one is a Git LFS pointer or a download that failed.
_MIN_PICKLE_BYTES = 1 << 20


def add(model: Checkpoint, folder: Folder, name: str, *, named_by_user: bool) -> Checkpoint:
    """Return the model with what is known from the weight file `name` and the rest of its set."""
    if weight_files.is_gguf(name):
        from dtprobe.models import gguf

        packed = gguf.read(folder, name)
        return replace(packed, family=packed.family or model.family, problems=model.problems)
    listed = folder.names()
    index_name = weight_files.index_of(name)
    if index_name == name or index_name in listed:
        index = safetensors.index(folder, index_name)
        if name == index_name or name in index.files:
            return _from_index(model, folder, index_name, index)
        model = _warned(model, _stale(folder, index_name, f"{name} was read instead"))
    return _from_files(model, folder, name, named_by_user=named_by_user)


def _from_files(model: Checkpoint, folder: Folder, name: str, *, named_by_user: bool) -> Checkpoint:
    """Read one file, or the numbered set that it belongs to, without an index."""
    listed = folder.names()
    with naming(folder.path(name)):
        files = split_names(name, listed)
    present = [file for file in files if file == name or file in listed]
    if weight_files.is_unread(name) and not named_by_user:
        return _from_pickle_sizes(model, folder, files) if present == files else model
    headers = _headers(model, folder, present, required=name if named_by_user else None)
    if len(headers) < len(files):
        return _incomplete(model, folder.path(name), headers, expected=len(files))
    if len(files) > 1:
        return tensor_totals.add(model, headers)
    if what := _why_not_the_model(model, name, headers[0]):
        if named_by_user:
            raise side_files.refusal(folder.path(name), what)
        return without_weights(model, f"{name} is {what}", "Download the model's own weights.")
    pipeline = None if model.type else pipelines.in_one_file(headers[0].tensors)
    return pipeline or tensor_totals.add(model, headers)


def _from_pickle_sizes(model: Checkpoint, folder: Folder, files: Sequence[str]) -> Checkpoint:
    if not re.fullmatch(_PICKLE, files[0]):
        return model
    sizes = folder.each(folder.size, files)
    if min(sizes) < _MIN_PICKLE_BYTES:
        return model
    return replace(model, weights=_weights_of_size(model, sum(sizes)))


def without_weights(model: Checkpoint, why: str, hint: str) -> Checkpoint:
    return _warned(model, warning(_UNREAD, f"only the configuration was read, as {why}", hint))


def _warned(model: Checkpoint, problem: Problem) -> Checkpoint:
    return replace(model, problems=tuple(dict.fromkeys([*model.problems, problem])))


def _why_not_the_model(model: Checkpoint, name: str, header: Header) -> str | None:
    """Say what a single file is, if its tensors show that it is not the whole model."""
    if what := side_files.by_tensor_names(header.tensors):
        return what
    layers = model.dimensions.layers
    if not layers or weight_files.has_standard_name(name):
        return None
    if any(f".{layers - 1}." in tensor for tensor in header.tensors):
        return None
    return f"a file without the {layers} layers that config.json describes"


def _from_index(model: Checkpoint, folder: Folder, name: str, index: Index) -> Checkpoint:
    present = _present(folder, index.files)
    if len(present) < len(index.files):
        others = _other_weights(folder, index, any_name=not present)
        if len(others) == 1:
            warned = _warned(model, _stale(folder, name, f"{others[0]} was read instead"))
            return add(warned, folder, others[0], named_by_user=False)
        if others:
            return _warned(model, _stale(folder, name, "several other models are there"))
    if present and _leaves_files_out(folder, index, present[0]):
        warned = _warned(model, _stale(folder, name, "all of them were read"))
        return _from_files(warned, folder, present[0], named_by_user=False)
    readable = [file for file in present if not weight_files.is_unread(file)]
    headers = _headers(model, folder, readable, index=index)
    if len(headers) == len(index.files):
        return tensor_totals.add(model, headers)
    if readable:
        model = _incomplete(
            model, folder.path(name), headers, expected=len(index.files), index=index
        )
    return replace(model, weights=_stated_weights(model, index))


def _leaves_files_out(folder: Folder, index: Index, file: str) -> bool:
    """Return whether the file's numbered set has others here that the index does not name."""
    listed = folder.names()
    with naming(folder.path(file)):
        return any(each in listed and each not in index.files for each in split_names(file, listed))


def _present(folder: Folder, files: Collection[str]) -> list[str]:
    """Return those of an index's files that exist. Some may be in subfolders."""
    existing = {
        posixpath.join(inner, name)
        for inner in {posixpath.dirname(file) for file in files}
        for name in (folder.child(inner) if inner else folder).names()
    }
    return sorted(file for file in files if file in existing)


def _other_weights(folder: Folder, index: Index, *, any_name: bool) -> list[str]:
    """Return the models beside an index that does not name them."""
    names = [n for n in folder.names() if n not in index.files and not weight_files.is_index(n)]
    if not any_name:
        names = [name for name in names if weight_files.has_standard_name(name)]
    return weight_files.candidates(folder, names)


def _stale(folder: Folder, name: str, outcome: str) -> Problem:
    message = f"{folder.path(name)} does not name the weight files that are beside it; {outcome}"
    hint = "Loaders follow the index and may fail. Download the model again into an empty folder."
    return warning("stale-index", message, hint)


def _headers(
    model: Checkpoint,
    folder: Folder,
    files: Sequence[str],
    *,
    index: Index | None = None,
    required: str | None = None,
) -> list[Header]:
    """Read each file's header. A Git LFS pointer is left out, unless it is the required file."""
    unused = tensor_totals.unused_prefixes(model.dimensions)

    def read(file: str) -> Header | None:
        with naming(folder.path(file)):
            try:
                count = index.files[file] if index else None
                header = safetensors.header(folder, file, tensor_count=count, unused=unused)
            except NotDownloadedError:
                if file == required:
                    raise
                return None
        # The names of 100,000 tensors take much memory, so they are dropped when possible.
        needed = len(files) == 1 or tensor_totals.needs_names(model, header)
        return header if needed else header._replace(tensors={})

    return [each for each in folder.each(read, files) if each]


def _incomplete(
    model: Checkpoint,
    path: str,
    headers: Sequence[Header],
    *,
    expected: int,
    index: Index | None = None,
) -> Checkpoint:
    """Take the types from the files that are downloaded, and warn that the rest are not."""
    model = replace(tensor_totals.add(model, headers), weights=None) if headers else model
    message = f"{path}: {len(headers)} of {plural(expected, 'weight file')} downloaded"
    hint = "The size is not known without the rest."
    if index and _stated_weights(model, index):
        hint = "The size is taken from the index."
    return _warned(model, warning(_UNREAD, message, hint))


def _stated_weights(model: Checkpoint, index: Index) -> Weights | None:
    stored = index.total_bytes
    return None if stored is None else _weights_of_size(model, stored, index.parameters)


def _weights_of_size(model: Checkpoint, stored: int, count: int | None = None) -> Weights | None:
    """Without a `count` of parameters, all the bytes are taken to have the configuration's type."""
    if model.schemes:
        return Weights(stored, 0, stored, None)
    if not count and model.dtype in tensor_totals.FLOATS.values():
        count = stored // bytes_per_value(str(model.dtype))
    return Weights(stored, count, 0, count) if count else None

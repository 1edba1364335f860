"""Describe a GGUF model from the headers of its files."""

from collections import Counter
from math import prod

from dtprobe.catalog import overflows
from dtprobe.catalog.model_names import DIFFUSION_GGUFS, is_convolutional
from dtprobe.catalog.quantisation import GGUF_TYPES, UNKNOWN
from dtprobe.models import gguf_cache, gguf_header, side_files
from dtprobe.models.checkpoint import MAX_NAME, Checkpoint, Scheme, Weights
from dtprobe.models.folders import Folder, split_names
from dtprobe.system.jsonfiles import ContentError, naming


def read(folder: Folder, name: str) -> Checkpoint:
    """Read a model from its file, or from any one file of a split model."""
    with naming(folder.path(name)):
        listed = folder.names()
        names = split_names(name, listed)
        if len(names) > 1 and (missing := sorted({*names} - {*listed})):
            raise ContentError(f"it is one of {len(names)} files, and {missing[0]} is missing")
    headers = folder.each(lambda each: gguf_header.read(folder, each), names)
    keys, tensors = headers[0].keys, [each for header in headers for each in header.tensors]
    what = side_files.by_gguf_keys(keys) or side_files.by_file_name(name)
    if what := what or side_files.by_tensor_names([tensor.name for tensor, _ in tensors]):
        raise side_files.refusal(folder.path(name), what)
    with naming(folder.path(name), "Keep a split model's files together, under their own names."):
        if (stated := keys.get("split.count")) not in (None, 0, len(names)):
            raise ContentError(f"its header says that the model has {stated} files")
        if (stated := keys.get("split.tensors.count")) not in (None, len(tensors)):
            raise ContentError(
                f"its header promises {stated} tensors, and {len(tensors)} are there"
            )
    elements: Counter[int] = Counter()
    for tensor, _ in tensors:
        elements[tensor.type] += prod(tensor.shape)
    schemes, plain = [], []
    for number, _ in elements.most_common():
        if (known := GGUF_TYPES.get(number)) is None:
            schemes.append(Scheme("gguf", UNKNOWN, detail=f"GGUF type {number}"))
        elif known.block_elements > 1:
            schemes.append(Scheme("gguf", known.name))
        elif "f" in known.name:
            plain.append(known.name)
    kind = named[:MAX_NAME] if isinstance(named := keys.get("general.architecture"), str) else None
    stored = sum(count for _, count in tensors)
    sizes = gguf_cache.GgufSizes(kind or "", keys)
    # Most files give the vocabulary's size only as a dimension of this tensor.
    embedding = next((each.shape for each, _ in tensors if each.name == "token_embd.weight"), ())
    return Checkpoint(
        type=kind,
        # Norms are f32 in every GGUF, so they do not show what type a quantised model had.
        dtype=None if schemes else next(iter(plain), None),
        schemes=tuple(schemes),
        weights=Weights(stored, 0, stored, elements.total()) if tensors else None,
        dimensions=gguf_cache.dimensions(sizes, vocabulary=embedding[-1] if embedding else None),
        cache=gguf_cache.read(sizes),
        family=overflows.find([kind or ""]),
        convolutional=is_convolutional([kind or ""]),
        gguf=True,
        diffusion=kind in DIFFUSION_GGUFS,
    )

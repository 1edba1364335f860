"""Read safetensors headers and indexes, with the checks of safetensors' own src/tensor.rs."""

from collections import Counter
from collections.abc import Iterable
from itertools import repeat
from math import prod
from operator import attrgetter, contains, sub
from typing import Annotated, Any, NamedTuple

import msgspec

from dtprobe.catalog.quantisation import SAFETENSORS_BITS
from dtprobe.core import bounds
from dtprobe.core.text import size
from dtprobe.models.folders import LFS_POINTER, MAX_FILES, Folder, NotDownloadedError
from dtprobe.system.jsonfiles import ContentError, naming

# The safetensors library has the same limit for a header.
MAX_HEADER_BYTES = 100_000_000
MAX_INDEX_BYTES = 128 << 20
# Generous guesses at the size of a header.
_BYTES_FOR_A_TENSOR, _USUAL_TENSOR_COUNT, _METADATA_BYTES = 256, 1024, 256
_EMBEDDING_NAMES = ("model.embed_tokens.weight", "model.language_model.embed_tokens.weight")
_MASK_NAMES = ("attn.bias", "attention.bias", "causal_mask")


class Tensor(msgspec.Struct, gc=False):
    # The header's `__metadata__` is decoded as a tensor too, so that one call decodes all of it.
    # It may hold these same keys with strings as their values, so each field allows a string.
    dtype: str = ""
    shape: Annotated[tuple[bounds.Count, ...], msgspec.Meta(max_length=32)] | str = ""
    data_offsets: tuple[bounds.Count, bounds.Count] | str = ""


Tensors = dict[str, Tensor]


class Header(NamedTuple):
    tensors: Tensors
    # Each of these counts values by dtype: in all tensors, in a quantiser's scales, and in the
    # tensors that are stored but never loaded.
    elements: Counter[str]
    scales: Counter[str]
    unused: Counter[str]
    # The number of values in weights of four or more dimensions, which only convolutions have.
    in_convolutions: int
    # Whether it holds the token embedding, and the values of its output layer by dtype.
    has_embedding: bool
    output_layer: Counter[str]


class _Totals(msgspec.Struct):
    # Some tools write these as floating-point numbers, or as strings.
    total_size: Annotated[float, msgspec.Meta(ge=0, le=2.0**53)] | None = None
    total_parameters: Annotated[float, msgspec.Meta(ge=0, le=2.0**53)] | None = None


class _IndexFile(msgspec.Struct):
    # The file of each tensor.
    weight_map: dict[str, str]
    metadata: _Totals | None = None


class Index(NamedTuple):
    # The number of tensors in each file.
    files: Counter[str]
    total_bytes: int | None
    parameters: int | None


_HEADER = msgspec.json.Decoder(dict[str, Tensor | None])


def header(
    folder: Folder, name: str, *, tensor_count: int | None = None, unused: tuple[str, ...] = ()
) -> Header:
    """Read and check one file's header.

    The first read is meant to hold all of it, since each read from the Hub is a request.
    `unused` has the prefixes of the tensors that the model does not load.
    """
    expected = _BYTES_FOR_A_TENSOR * (tensor_count or _USUAL_TENSOR_COUNT) + _METADATA_BYTES
    start, whole = folder.read(name, 0, min(expected, MAX_HEADER_BYTES))
    if start.startswith(LFS_POINTER[:8]):
        raise NotDownloadedError
    length = int.from_bytes(start[:8], "little")
    if len(start) < 8:
        raise ContentError("it is cut off before its header" if start else "it is empty")
    if length > MAX_HEADER_BYTES:
        raise ContentError(
            f"it is not a safetensors file: it claims a header of {length:,} bytes, and the "
            f"limit is {MAX_HEADER_BYTES:,}"
        )
    if 8 + length > whole:
        raise ContentError(f"it is cut off: its header needs {length + 8:,} bytes of its {whole:,}")
    data = start[8 : 8 + length]
    if len(data) < length:
        data += folder.read(name, len(start), length - len(data))[0]
    try:
        tensors = _HEADER.decode(data)
    except (ValueError, RecursionError, msgspec.DecodeError) as cause:
        raise ContentError(f"its header is not a safetensors header: {cause}") from None
    tensors.pop("__metadata__", None)
    try:
        places = [*map(attrgetter("data_offsets"), tensors.values())]
        begins, ends = zip(*places, strict=True) if places else ((), ())
        lengths = [*map(sub, ends, begins)]
    except (AttributeError, TypeError, ValueError):
        raise ContentError("a tensor in its header has no data_offsets") from None
    totals = tally(tensors, lengths)
    _check_coverage(sorted(begins), sorted(ends), whole - 8 - length)
    # Searching the text is far quicker than looking at each name.
    if prefixes := tuple(each for each in unused if f'"{each}'.encode() in data):
        skipped = tally({key: each for key, each in tensors.items() if key.startswith(prefixes)})
        return totals._replace(unused=totals.unused + skipped.elements)
    return totals


def tally(tensors: dict[str, Any], lengths: Iterable[int | None] = repeat(None)) -> Header:
    """Count values by dtype. A model may have 100,000 tensors, so like ones are grouped first."""
    kinds = Counter(zip(
        map(attrgetter("dtype"), tensors.values()), map(attrgetter("shape"), tensors.values()),
        lengths, map(contains, tensors, repeat("scale")), strict=False,
    ))  # fmt: skip
    elements: Counter[str] = Counter()
    scales: Counter[str] = Counter()
    for (dtype, shape, length, is_scale), times in kinds.items():
        bits = 0 if isinstance(shape, str) else SAFETENSORS_BITS.get(dtype, 0)
        if not bits or (length is not None and prod(shape) * bits != length * 8):
            raise _bad_tensor(tensors, dtype, shape)
        elements[dtype] += prod(shape) * times
        if is_scale:
            scales[dtype] += prod(shape) * times
    masks: Counter[str] = Counter()
    in_convolutions = 0
    if any(len(shape) > 3 for _, shape, _, _ in kinds):
        for name, tensor in tensors.items():
            if len(tensor.shape) > 3 and name.endswith("weight"):
                in_convolutions += prod(tensor.shape)
            # GPT-2 and its relatives once saved their causal masks, which loaders now skip.
            elif tensor.shape[:2] == (1, 1) and name.endswith(_MASK_NAMES):
                masks[tensor.dtype] += prod(tensor.shape)
    output = tensors.get("lm_head.weight")
    return Header(
        tensors=tensors,
        elements=+elements,
        scales=+scales,
        unused=masks,
        in_convolutions=in_convolutions,
        has_embedding=any(name in tensors for name in _EMBEDDING_NAMES),
        output_layer=Counter({output.dtype: prod(output.shape)} if output else {}),
    )


def _bad_tensor(tensors: Tensors, dtype: str, shape: object) -> ContentError:
    if dtype not in SAFETENSORS_BITS:
        name = next(name for name, each in tensors.items() if each.dtype == dtype)
        return ContentError(f"the tensor {name!r} has the unknown dtype {dtype!r}")
    return ContentError(f"a tensor's shape, {shape!r} of {dtype}, does not agree with its offsets")


def _check_coverage(begins: list[int], ends: list[int], data_bytes: int) -> None:
    """Check that each tensor begins where another ends, and that the last ends with the file."""
    *starts, covered = 0, *ends
    if begins != starts:
        at = next(min(pair) for pair in zip(begins, starts, strict=True) if pair[0] != pair[1])
        raise ContentError(f"its tensors overlap or leave a gap, at offset {at:,}")
    if covered > data_bytes:
        message = f"it is cut off: its header promises {size(covered)} of tensors"
        raise ContentError(f"{message}, and {size(data_bytes)} are there", "Download it again.")
    if covered < data_bytes:
        raise ContentError(f"it has {size(data_bytes - covered)} that its header does not explain")


def index(folder: Folder, name: str) -> Index:
    with naming(folder.path(name)):
        data = folder.json(name, MAX_INDEX_BYTES)
        try:
            content = msgspec.json.decode(data, type=_IndexFile, strict=False)
        except msgspec.DecodeError as cause:
            raise ContentError(f"it is not an index of a model's files: {cause}") from None
        files = Counter(content.weight_map.values())
        if not 0 < len(files) <= MAX_FILES:
            raise ContentError(f"it names {len(files):,} files, and 1 to {MAX_FILES:,} are allowed")
        for file in files:
            if {"", ".."} & {*file.split("/")} or {"\\", "\0", ":"} & {*file}:
                raise ContentError(f"it names {file!r}, which is not a file in its folder")
    totals = content.metadata or _Totals()
    return Index(
        files, int(totals.total_size or 0) or None, int(totals.total_parameters or 0) or None
    )

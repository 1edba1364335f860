"""Say whether the shards can multiply a checkpoint's quantised weights as they are stored."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dtprobe.catalog import BLOCK_FORMATS
from dtprobe.catalog.quantisation import UNKNOWN
from dtprobe.core import formats
from dtprobe.core.problems import Problem, warning
from dtprobe.core.text import listing
from dtprobe.models.checkpoint import Checkpoint, Scheme
from dtprobe.models.scheme_formats import as_fp8
from dtprobe.policy.decision import format_title
from dtprobe.policy.dtypes import Dtypes
from dtprobe.policy.native import fp8_flavour, is_undocumented
from dtprobe.policy.shards import Group, labels, lacking


class FormatSupport(NamedTuple):
    # Whether every shard can multiply the format as it is stored.
    native: bool
    # A sentence that says so. None for an unknown format, which gets a warning instead.
    reason: str | None


def support(scheme: Scheme, groups: Sequence[Group], dtype: str) -> FormatSupport:
    """`dtype` is the type that the rest of the model is loaded in."""
    name, weights = scheme.format, f"the checkpoint's {format_title(scheme.format)}"
    if name == UNKNOWN:
        return FormatSupport(False, None)
    is_for_storage = name not in (*formats.NAMES, *BLOCK_FORMATS)
    if is_for_storage and scheme.method == "gguf":
        return FormatSupport(False, "GGUF's integer blocks are widened as they are multiplied")
    if is_for_storage or (name == "int8" and scheme.weights_only):
        wide = dtype if scheme.weights_only else "the activations' type"
        return FormatSupport(
            False, f"{weights} saves memory only: it is widened to {wide} to multiply"
        )
    if without := lacking(groups, name):
        return FormatSupport(False, _why_widened(name, without, groups, dtype=dtype))
    first, *others = labels(groups)
    caveat = ", but its activations are not quantised, so engines widen it anyway"
    how = caveat if scheme.weights_only else " as stored"
    return FormatSupport(True, f"{'every shard' if others else first} can multiply {weights}{how}")


def _why_widened(
    name: str, without: Sequence[Group], groups: Sequence[Group], *, dtype: str
) -> str:
    weights = f"the checkpoint's {format_title(name)}"
    devices, who = [each.device for each in without], listing(labels(without), 4)
    if len(without) == len(groups) and len(labels(without)) > 1:
        who = "the shards"
    if as_fp8(name) and (other := fp8_flavour(devices)):
        return (
            f"{who} can only store {weights}; the weights must be converted to {other} to be "
            "multiplied as fp8"
        )
    if is_undocumented(devices, name):
        return f"{weights} is not known to be native on {who}; expect it to be widened to {dtype}"
    return f"{who} can only store {weights}, and must widen it to {dtype} to multiply"


def warnings(model: Checkpoint, dtypes: Dtypes) -> Iterator[Problem]:
    request = dtypes.request
    # With an engine, its own limits say this.
    if model.is_fixed_in_f16 and request.range_matters and not dtypes.engine:
        message = f"bitsandbytes saved this checkpoint to run in f16, and {request.overflow_reason}"
        hint = "Passing another dtype does not change that. Quantise the original model again."
        yield warning("range-lost", message, hint)
    if names := [str(scheme.detail) for scheme in model.schemes if scheme.format == UNKNOWN]:
        message = f"the checkpoint's quantisation is unknown to dtprobe: {listing(names, 4)}"
        hint = "The dtype is for the rest of the model. That scheme's kernels may need another."
        yield warning("quantization-unknown", message, hint)

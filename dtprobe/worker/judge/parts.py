"""Cut a call that is too large to copy into smaller calls, each with its part of the result.

A row of a softmax or an image of a batch does not depend on its neighbours, so it can be judged
alone. The kernel under test still ran on the whole tensor, where faults of size show.
"""

from __future__ import annotations

import math
import random
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch

from .definitions import PlainCall
from .reference import map_leaves, outputs_of, tensors_in

# A call that cannot be cut is judged whole up to this size, which takes about 1 GiB to compare.
LARGEST = 1 << 25
# How many tensors of a `_foreach` operation or an optimiser's step are judged at a time.
_LIST_ITEMS = 6


class Axis(NamedTuple):
    """A direction in which the results are independent of each other."""

    # By an argument's position, its dimension that runs along the axis.
    inputs: dict[int, int]
    # The same for the outputs. One that is left out cannot be judged when this axis is cut.
    outputs: dict[int, int]
    # Cuts the arguments to a start and a length, where narrowing them is not enough.
    cut: Callable[[Sequence[Any], int, int], list[Any]] | None = None
    # Some tensors have several entries for each group, such as the query heads that share a key.
    grouped: bool = False


class Focus(NamedTuple):
    """The element that the part must contain."""

    output: int
    element: tuple[int, ...]


def size_of(call: PlainCall) -> int:
    """Estimate the cost of judging a call, as a number of elements."""
    size: int = sum(each.numel() for each in tensors_in((call.args, call.result)))
    if call.name.startswith("attention"):
        # The scores are made in blocks, so they cost time and little memory.
        return size + int(math.prod(call.args[0].shape[:-1]) * call.args[1].shape[-2]) // 8
    if call.name.startswith("convolution") and call.name != "convolution_relu":
        # In float64 the CPU copies the input once for each position of the filter.
        image, weight = call.args[1:3] if call.name.endswith("backward") else call.args[:2]
        return size + int(image.numel() * math.prod(weight.shape[2:])) // 4
    return size


def items_of(call: PlainCall, rng: random.Random, focus: Focus | None) -> Iterator[PlainCall]:
    """Split an operation on lists of tensors into calls on lists of one."""
    results = call.result if call.name == "optimiser_step" else outputs_of(call.result)
    count = len(results)
    others = rng.sample(range(count), min(count, _LIST_ITEMS - 2))
    for at in [focus.output] if focus else sorted({0, count - 1, *others}):
        args = [
            each[at : at + 1] if isinstance(each, (list, tuple)) else each for each in call.args
        ]
        yield call._replace(args=args, result=results[at])


def parts_of(
    call: PlainCall, *, elementwise: bool, limit: int, rng: random.Random, focus: Focus | None
) -> Iterator[PlainCall]:
    """Yield the call if it is within `limit`, or else its start, its end and a random part.

    With a `focus`, yield only the part that holds it.
    """
    if size_of(call) <= limit:
        yield call
        return
    call = call._replace(result=outputs_of(call.result))
    for axes in [_elementwise_axes(call)] if elementwise else _ways_to_cut(call):
        if focus and any(focus.output not in axis.outputs for axis in axes):
            continue
        if axes and not _outputs_along(call, axes[0]):
            continue
        for place in [0.0] if focus else [0.0, 1.0, rng.random()]:
            part = call
            for axis in axes:
                part = _shrink(part, axis, limit=limit // 4, place=place, focus=focus)
            if size_of(part) <= LARGEST:
                yield part
            if part is call:
                break


def _shrink(
    call: PlainCall, axis: Axis, *, limit: int, place: float, focus: Focus | None
) -> PlainCall:
    """Cut along one axis, as far as brings the call within `limit`."""
    inputs = {at: dim for at, dim in axis.inputs.items() if at < len(call.args)}
    outputs = _outputs_along(call, axis)
    if size_of(call) <= limit or not outputs:
        return call
    lengths = {call.result[at].shape[dim] for at, dim in outputs.items()}
    given = (each.shape[dim] for at, dim in inputs.items() for each in _along(call.args[at], dim))
    lengths.update(each for each in given if each > 1)
    if len(lengths) > 1 and not axis.grouped:
        return call  # as when `gather` reads only a corner of its input
    whole = min(lengths)
    length = max(int(whole * _share_to_keep(call, axis, limit)), 1)
    if length >= whole:
        return call
    start = round(place * (whole - length))
    if focus:
        dim = outputs[focus.output]
        position = focus.element[dim] * whole // call.result[focus.output].shape[dim]
        start = min(position, whole - length)

    def narrow(value: Any, *, dim: int) -> Any:
        ratio = value.shape[dim] // whole if _along(value, dim) else 0
        return value.narrow(dim, start * ratio, length * ratio) if ratio else value

    args = axis.cut(call.args, start, length) if axis.cut else list(call.args)
    for at, dim in inputs.items():
        args[at] = map_leaves(partial(narrow, dim=dim), args[at])
    result = [
        narrow(each, dim=outputs[at]) if at in outputs else None
        for at, each in enumerate(call.result)
    ]
    return call._replace(args=args, result=result)


def _outputs_along(call: PlainCall, axis: Axis) -> dict[int, int]:
    """Return `axis.outputs` without those that the call did not compute."""
    computed = (at for at, each in enumerate(call.result) if each is not None)
    return {at: axis.outputs[at] for at in computed if at in axis.outputs}


def _share_to_keep(call: PlainCall, axis: Axis, limit: int) -> float:
    """The arguments that this axis does not cut are left to the next, with half of the limit."""
    uncut = [each for at, each in enumerate(call.args) if at not in axis.inputs and not axis.cut]
    fixed: int = sum(each.numel() for each in tensors_in(uncut))
    return max(limit - fixed, limit // 2) / max(size_of(call) - fixed, 1)


def _along(value: Any, dim: int) -> list[Any]:
    """Return the tensors in an argument that have this dimension. The others are broadcast."""
    return [each for each in tensors_in(value) if -each.ndim <= dim < each.ndim]


def _elementwise_axes(call: PlainCall) -> list[Axis]:
    rank = next(tensors_in(call.result)).ndim
    return [_shared_axis(call, dim) for dim in range(-rank, 0)]


def _shared_axis(call: PlainCall, dim: int, output_dim: int | None = None) -> Axis:
    """The same dimension of every argument."""
    outputs = dict.fromkeys(range(len(call.result)), dim if output_dim is None else output_dim)
    return Axis(dict.fromkeys(range(len(call.args)), dim), outputs)


def _ways_to_cut(call: PlainCall) -> list[list[Axis]]:
    """Each way is a list of axes to cut in turn. Different ways judge different outputs."""
    name = call.name
    if name in _FIXED:
        return _FIXED[name]
    if name in _DIM_POSITIONS:
        return [_axes_beside_dim(call, _DIM_POSITIONS[name])]
    if name in _NORMS:
        return _norm_ways(call, *_NORMS[name])
    if name == "native_group_norm":
        images = Axis({0: 0}, {0: 0, 1: 0, 2: 0}, partial(_with_length, 3))
        groups = Axis({0: 1, 1: 0, 2: 0}, {0: 1, 1: 1, 2: 1}, partial(_with_groups, 4), True)
        return [[images, groups]]
    if name == "native_group_norm_backward":
        images = Axis(dict.fromkeys(range(4), 0), {0: 0}, partial(_with_length, 5))
        inputs = {0: 1, 1: 1, 2: 1, 3: 1, 4: 0}
        groups = Axis(inputs, {0: 1}, partial(_with_groups, 6), grouped=True)
        channels = Axis({0: 1, 1: 1, 4: 0}, {1: 0, 2: 0}, _channels_as_groups)
        return [[images, groups] if call.args[8] > 1 else [images], [channels]]
    if name == "convolution":
        return [_convolution_axes(call)]
    if name == "convolution_backward":
        return _convolution_backward_ways(call)
    if per_channel := _PER_CHANNEL.fullmatch(name):
        leading = call.args[0].ndim - int(per_channel["dimensions"] or per_channel["upsampled"])
        return [[_shared_axis(call, dim) for dim in range(leading)]]
    return [[]]


def _axes_beside_dim(call: PlainCall, position: int) -> list[Axis]:
    """For an operation that works along the dimensions which one of its arguments names."""
    rank = max(each.ndim for each in tensors_in(call.args[0]))
    by_keyword = call.kwargs.get("dim", _DEFAULT_DIMS.get(call.name))
    given = call.args[position] if position < len(call.args) else by_keyword
    if given is None or isinstance(given, torch.Tensor) or given == []:
        return []
    along = {dim % rank for dim in ([given] if isinstance(given, int) else given)}
    free = [dim for dim in range(rank) if dim not in along]
    keeps_rank = call.result[0].ndim == rank
    # Counted from the end, so that an index of one dimension is left whole.
    axes = [
        _shared_axis(call, dim - rank, dim if keeps_rank else at) for at, dim in enumerate(free)
    ]
    if call.name == "index_select":
        return [axis._replace(inputs={0: axis.inputs[0]}) for axis in axes]
    return axes


def _norm_ways(
    call: PlainCall,
    per_row: tuple[int, ...],
    shape_at: int,
    outputs: tuple[int, ...],
    *weights: int,
) -> list[list[Axis]]:
    """Given the saved statistics, the parameters' gradients are independent by column."""
    width = len(call.args[shape_at])

    def columns(dim: int) -> Axis:
        def cut(args: Sequence[Any], start: int, length: int) -> list[Any]:
            shape = _with_length(dim, args[shape_at], start, length)
            return [*args[:shape_at], shape, *args[shape_at + 1 :]]

        return Axis(dict.fromkeys((0, 1, *weights), dim), {1: dim, 2: dim}, cut)

    leading = range(call.args[0].ndim - width)
    rows = [Axis(dict.fromkeys(per_row, dim), dict.fromkeys(outputs, dim)) for dim in leading]
    return [rows, [columns(dim) for dim in range(-width, 0)]] if weights else [rows]


def _with_length(position: int, args: Sequence[Any], _start: int, length: int) -> list[Any]:
    changed = list(args)
    changed[position] = length
    return changed


def _with_groups(position: int, args: Sequence[Any], _start: int, length: int) -> list[Any]:
    """From `position` on, a group norm is told its numbers of channels, pixels and groups."""
    channels, pixels, groups, *others = args[position:]
    return [*args[:position], channels // groups * length, pixels, length, *others]


def _channels_as_groups(args: Sequence[Any], start: int, length: int) -> list[Any]:
    """Give each channel its group's saved statistics, which is all that its parameters need."""
    gradient, image, mean, rstd, weight, batch, channels, pixels, groups, wanted = args
    statistics = (
        each.repeat_interleave(channels // groups, 1).narrow(1, start, length)
        for each in (mean, rstd)
    )
    return [gradient, image, *statistics, weight, batch, length, pixels, length, wanted]


def _convolution_axes(call: PlainCall) -> list[Axis]:
    transposed, groups = call.args[6], call.args[8]
    axes = [Axis({0: 0}, {0: 0})]
    if not transposed:
        axes.append(Axis({}, {0: 2}, _rows_of_image))
    if groups == 1:
        axes.append(Axis({1: 1 if transposed else 0, 2: 0}, {0: 1}))
    return axes


def _rows_of_image(args: Sequence[Any], start: int, length: int) -> list[Any]:
    """Keep the rows of a convolution's input that these rows of its output read."""
    image, weight, bias, stride, padding, dilation, *others = args
    first = start * stride[0] - padding[0]
    end = first + (length - 1) * stride[0] + dilation[0] * (weight.shape[2] - 1) + 1
    rows = image[:, :, max(first, 0) : max(end, 0)].cpu()
    above = min(max(-first, 0), end - first)
    zeros = [0, 0] * (image.ndim - 3) + [above, end - first - above - rows.shape[2]]
    padding = [0, *(padding[1:] or [padding[0]] * (image.ndim - 3))]
    return [torch.constant_pad_nd(rows, zeros), weight, bias, stride, padding, dilation, *others]


def _convolution_backward_ways(call: PlainCall) -> list[list[Axis]]:
    transposed, groups = call.args[7], call.args[9]
    batch = Axis({0: 0, 1: 0}, {0: 0})
    if groups != 1:
        return [[batch], []]
    into, out_of = (0, 1) if transposed else (1, 0)
    input_channels = Axis({1: 1, 2: into}, {0: 1, 1: into})
    return [[batch, input_channels], [Axis({0: 1, 2: out_of}, {1: out_of}), input_channels]]


def _matmul(left: int, right: int, *biases: int, batched: bool = False) -> list[list[Axis]]:
    def axis(dim: int, *operands: int) -> Axis:
        return Axis(dict.fromkeys((*operands, *biases), dim), {0: dim})

    batch = [axis(-3, left, right)] if batched else []
    return [[*batch, axis(-2, left), axis(-1, right)]]


def _channels(images: int, vectors: range, outputs: int) -> list[list[Axis]]:
    inputs = {**dict.fromkeys(range(images), 1), **dict.fromkeys(vectors, 0)}
    return [[Axis(inputs, {0: 1, **dict.fromkeys(range(1, outputs), 0)})]]


def _attention(tensors: tuple[int, ...], dim: int) -> Axis:
    return Axis(dict.fromkeys(tensors, dim), dict.fromkeys(range(4), dim), grouped=True)


_FORWARD_HEADS = [_attention((0, 1, 2, 3), dim) for dim in (0, 1)]
_BACKWARD_HEADS = [_attention((0, 1, 2, 3, 5, 6), dim) for dim in (0, 1)]
_FIXED = {
    "mm": _matmul(0, 1),
    "int_mm": _matmul(0, 1),
    "addmm": _matmul(1, 2, 0),
    "scaled_mm": _matmul(0, 1, 2, 3, 4),
    "bmm": _matmul(0, 1, batched=True),
    "baddbmm": _matmul(1, 2, 0, batched=True),
    "mv": [[Axis({0: 0}, {0: 0})]],
    "embedding": [[Axis({0: -1}, {0: -1}), Axis({1: 0}, {0: 0})]],
    "embedding_dense_backward": [[Axis({0: -1}, {0: -1})]],
    "nll_loss_backward": [[Axis({0: 0, 1: 0, 2: 0}, {0: 0})]],
    "native_batch_norm": _channels(1, range(1, 5), 1),
    "native_batch_norm_backward": _channels(2, range(2, 7), 3),
    "grid_sampler_2d": [[Axis({0: 0, 1: 0}, {0: 0}), Axis({0: 1}, {0: 1}), Axis({1: 1}, {0: 2})]],
    "grid_sampler_3d": [[Axis({0: 0, 1: 0}, {0: 0}), Axis({0: 1}, {0: 1}), Axis({1: 1}, {0: 2})]],
    "grid_sampler_2d_backward": [[Axis({0: 0, 1: 0, 2: 0}, {0: 0, 1: 0})]],
    "attention": [[*_FORWARD_HEADS, Axis({0: 2, 3: 2, 4: 0}, {0: 2})]],
    "attention_backward": [
        _BACKWARD_HEADS,
        [*_BACKWARD_HEADS, Axis({0: 2, 3: 2, 4: 0, 5: 2, 6: 2}, {0: 2})],
    ],
}
# The position of the argument that names the dimensions along which an operation works.
_DIM_POSITIONS = {
    **dict.fromkeys(("softmax", "log_softmax", "safe_softmax", "logsumexp", "glu"), 1),
    **dict.fromkeys(("sum", "mean", "prod", "var", "std", "var_mean", "cumsum", "cumprod"), 1),
    **dict.fromkeys(("amax", "amin", "max", "min", "argmax", "argmin", "sort"), 1),
    **dict.fromkeys(("cat", "flip", "index_select", "gather"), 1),
    **dict.fromkeys(("softmax_backward_data", "log_softmax_backward_data"), 2),
    **dict.fromkeys(("linalg_vector_norm", "topk"), 2),
}
_DEFAULT_DIMS = {"cat": 0, "topk": -1, "sort": -1, "glu": -1}
# The arguments that have a row for each row of the input, where the row's shape is given, and
# the outputs that have such rows. For a backward pass, the positions of the parameters follow.
_NORMS: dict[str, tuple[Any, ...]] = {
    "native_layer_norm": ((0,), 1, (0, 1, 2)),
    "native_layer_norm_backward": ((0, 1, 3, 4), 2, (0,), 5, 6),
    "rms_norm": ((0,), 1, (0,)),
    "rms_norm_backward": ((0, 1, 3), 2, (0,), 4),
}
# The backward pass of an upsampling is left out, because it is told its result's whole shape.
_PER_CHANNEL = re.compile(
    r"(adaptive_)?(max_pool|avg_pool|reflection_pad|replication_pad)(?P<dimensions>\d)d.*"
    r"|upsample_\w+(?P<upsampled>\d)d(_aa)?"
)

"""Norms and softmax."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from ..axes import Axis, Ways, along, beside_dim
from ..definitions import PlainCall, defined, on_arrays
from ..other_paths import with_tangents
from ..record import DEFAULT, SUMMED, Accuracy, Arithmetic, Magnifier
from ..reference import Reference
from ..tolerance import Precision
from ..verdicts import NoReferenceError

_USUAL_EPS = 1e-5


def _mean(x: Any, axes: tuple[int, ...]) -> Any:
    """numpy's own mean would warn the watched program about an empty tensor."""
    return x.sum(axes, keepdims=True) / math.prod(x.shape[each] for each in axes)


def _standardised(x: Any, axes: Any, eps: float = _USUAL_EPS) -> tuple[Any, Any, Any]:
    """Return the standardised values, their mean, and 1 over their standard deviation."""
    mean = _mean(x, axes)
    rstd = 1 / np.sqrt(_mean(np.square(x - mean), axes) + eps)
    return (x - mean) * rstd, mean, rstd


def _affine(x: Any, weight: Any, bias: Any = None) -> Any:
    return x * (1 if weight is None else weight) + (0 if bias is None else bias)


def _by_channel(values: Any, x: Any) -> Any:
    return np.reshape(values, (-1, *[1] * (x.ndim - 2)))


def layer_norm(
    x: Any, shape: Any, weight: Any = None, bias: Any = None, eps: float = _USUAL_EPS
) -> Any:
    standard, mean, rstd = _standardised(x, tuple(range(-len(shape), 0)), eps)
    return _affine(standard, weight, bias), mean, rstd


def rms_norm(x: Any, shape: Any, weight: Any = None, eps: float = 0) -> Any:
    mean_square = _mean(x * x, tuple(range(-len(shape), 0)))
    return _affine(x / np.sqrt(mean_square + eps), weight)


def rms_norm_backward(gradient: Any, x: Any, shape: Any, rstd: Any, weight: Any) -> tuple[Any, Any]:
    """`rstd` is what the forward pass multiplied each row by."""
    normalised, weighted = x * rstd, _affine(gradient, weight)
    projected = _mean(weighted * normalised, tuple(range(-len(shape), 0)))
    of_weight = (gradient * normalised).reshape(-1, *shape).sum(0)
    return (weighted - normalised * projected) * rstd, of_weight


def group_norm(x: Any, groups: int, weight: Any = 1, bias: Any = 0) -> Any:
    standard = _standardised(x.reshape(len(x), groups, -1), (-1,))[0].reshape(x.shape)
    return standard * _by_channel(weight, x) + _by_channel(bias, x)


def instance_norm(x: Any, weight: Any = 1, bias: Any = 0) -> Any:
    return group_norm(x, x.shape[1], weight, bias)


def batch_norm(x: Any, mean: Any, variance: Any, *, weight: Any, bias: Any, training: bool) -> Any:
    if training:
        standard = _standardised(x, (0, *range(2, x.ndim)))[0]
    else:
        standard = (x - _by_channel(mean, x)) / np.sqrt(_by_channel(variance, x) + _USUAL_EPS)
    return standard * _by_channel(weight, x) + _by_channel(bias, x)


def normalize(x: Any, dim: int) -> Any:
    return x / np.sqrt((x * x).sum(dim, keepdims=True))


def log_softmax(x: Any, dim: int, dtype: Any = None) -> Any:
    shifted = x - x.max(dim, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(dim, keepdims=True))


def softmax(x: Any, dim: int, dtype: Any = None) -> Any:
    return np.exp(log_softmax(x, dim))


def _batch_norm(call: Any, result: Any, *, training: bool | None = None) -> PlainCall:
    """Only the output is judged, because back ends save different statistics beside it."""
    training = getattr(call, "training", training)
    if training is None:
        raise NoReferenceError("it does not say whether it trains")
    # In training the output does not depend on the running statistics, which the call has changed.
    statistics = (None, None) if training else (call.running_mean, call.running_var)
    eps = call.epsilon if hasattr(call, "epsilon") else call.eps
    args = (call.input, call.weight, call.bias, *statistics, training, 0.0, eps)
    return PlainCall(
        "native_batch_norm", torch.ops.aten.native_batch_norm.default, args, {}, result[:1]
    )


def _batch_norm_backward(call: Any, result: Any) -> PlainCall:
    """cuDNN and MIOpen run it only for training. Their `save_var` holds 1 / sqrt(variance)."""
    statistics = (None, None, call.save_mean, call.save_var)
    args = (call.grad_output, call.input, call.weight, *statistics, True, call.epsilon, [True] * 3)
    definition = torch.ops.aten.native_batch_norm_backward.default
    return PlainCall("native_batch_norm_backward", definition, args, {}, result)


def _rms_norm(call: Any, result: Any) -> PlainCall:
    # The default is the epsilon of the type that the kernel computes in.
    computed_in = torch.promote_types(call.input.dtype, torch.float32)
    eps = torch.finfo(computed_in).eps if call.eps is None else call.eps
    args = (call.input, call.normalized_shape, call.weight, eps)
    return PlainCall("rms_norm", on_arrays(rms_norm), args, {}, result[:1])


def _rms_norm_backward(call: Any, result: Any) -> PlainCall:
    width = len(call.normalized_shape)
    rstd = call.rstd.reshape(*call.input.shape[:-width], *[1] * width)
    args = (call.grad_out, call.input, call.normalized_shape, rstd, call.weight)
    return PlainCall("rms_norm_backward", on_arrays(rms_norm_backward), args, {}, result)


def _cut_rows(
    *per_row: int, shape_at: int, outputs: int = 1, parameters: tuple[int, ...] = ()
) -> Callable[[PlainCall], Ways]:
    """The arguments at `per_row`, and the first `outputs`, have a row for each row of the input.

    Given the saved statistics, the gradients of the `parameters` are independent by column.
    """

    def columns(dim: int) -> Axis:
        def cut(args: Sequence[Any], start: int, length: int) -> list[Any]:
            shape = _with_length(dim, args[shape_at], start, length)
            return [*args[:shape_at], shape, *args[shape_at + 1 :]]

        return Axis(dict.fromkeys((0, 1, *parameters), dim), {1: dim, 2: dim}, cut)

    def ways(call: PlainCall) -> Ways:
        width = len(call.args[shape_at])
        leading = range(call.args[0].ndim - width)
        rows = [Axis(dict.fromkeys(per_row, d), dict.fromkeys(range(outputs), d)) for d in leading]
        return [rows, [columns(dim) for dim in range(-width, 0)]] if parameters else [rows]

    return ways


def _cut_channels(images: int, vectors: range, outputs: int) -> Callable[[PlainCall], Ways]:
    inputs = {**dict.fromkeys(range(images), 1), **dict.fromkeys(vectors, 0)}
    return along(Axis(inputs, {0: 1, **dict.fromkeys(range(1, outputs), 0)}))


def _group_norm_ways(_call: PlainCall) -> Ways:
    images = Axis({0: 0}, {0: 0, 1: 0, 2: 0}, partial(_with_length, 3))
    groups = Axis({0: 1, 1: 0, 2: 0}, {0: 1, 1: 1, 2: 1}, partial(_with_groups, 4), grouped=True)
    return [[images, groups]]


def _group_norm_backward_ways(call: PlainCall) -> Ways:
    images = Axis(dict.fromkeys(range(4), 0), {0: 0}, partial(_with_length, 5))
    groups = Axis({0: 1, 1: 1, 2: 1, 3: 1, 4: 0}, {0: 1}, partial(_with_groups, 6), grouped=True)
    channels = Axis({0: 1, 1: 1, 4: 0}, {1: 0, 2: 0}, _channels_as_groups)
    return [[images, groups] if call.args[8] > 1 else [images], [channels]]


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


def _size_of_channel(args: Sequence[Any]) -> float:
    return float(args[0].numel() / max(args[0].shape[1], 1))


def _averaged_by_batch_norm(args: Sequence[Any]) -> float:
    """Its only boolean argument says whether it is training."""
    return _size_of_channel(args) if any(each is True for each in args) else 0


def _rounded_mean(
    reference: Reference, output: int, precision: Precision, *, batched: bool = True
) -> Any:
    """Return what batch norm loses by subtracting a mean that it has rounded to the stored type.

    Moving the inputs does not show this for a channel of two values, which always become 1 and -1.
    """
    if output:
        return 0.0
    values, *parameters = reference.inputs
    spatial = tuple(range(2, values.ndim))
    _, mean, rstd = _standardised(values, (0, *spatial) if batched else spatial)
    weight = max((np.abs(each).max(initial=1) for each in parameters), default=1)
    return np.nan_to_num(np.abs(mean) * precision.storage / 2 * rstd * weight, nan=0, posinf=0)


def _error_of_confident_row(reference: Reference) -> float:
    """The gradient is g - exp(output) * sum(g), where that exponential rounds to about 1."""
    return 4 * float(np.abs(reference.inputs[0]).max(initial=0))


_BACKWARD = SUMMED.backward().but(sums_over_batch=True)
_BATCH = SUMMED.but(has_scratch_outputs=True, plain=_batch_norm, magnifies=Magnifier.SPREAD)
_SOFTMAX = SUMMED.but(
    exponentiates=True,
    normalises_rows=True,
    ways_to_cut=beside_dim(1),
    magnifies=Magnifier.EXPONENT,
)
_RUNNING = _BATCH.but(arithmetic=Arithmetic.AVERAGES_BATCHES)
_SOFTMAX_BACKWARD = _SOFTMAX.backward().but(ways_to_cut=beside_dim(2))
_RELATIVE = _SOFTMAX.but(accuracy=Accuracy.RELATIVE)
_STEPS_OF_SYNC_BATCH_NORM = """
    batch_norm_elemt batch_norm_gather_stats batch_norm_gather_stats_with_counts batch_norm_stats
    batch_norm_update_stats
"""
RECORDS = (
    SUMMED.named("layer_norm", definition=layer_norm),
    SUMMED.named(
        "native_layer_norm",
        plain=defined(layer_norm, "input normalized_shape weight bias eps"),
        ways_to_cut=_cut_rows(0, shape_at=1, outputs=3),
        other_path=with_tangents(),
        first_without_mask=0,
        magnifies=Magnifier.SPREAD,
    ),
    _BACKWARD.named(
        "native_layer_norm_backward",
        ways_to_cut=_cut_rows(0, 1, 3, 4, shape_at=2, parameters=(5, 6)),
    ),
    SUMMED.named("rms_norm", definition=rms_norm, ways_to_cut=_cut_rows(0, shape_at=1)),
    _BACKWARD.named(
        "rms_norm_backward", ways_to_cut=_cut_rows(0, 1, 3, shape_at=2, parameters=(4,))
    ),
    SUMMED.named("fused_rms_norm", plain=_rms_norm),
    _BACKWARD.named("fused_rms_norm_backward", plain=_rms_norm_backward),
    SUMMED.named("group_norm", definition=group_norm),
    SUMMED.named(
        "native_group_norm",
        ways_to_cut=_group_norm_ways,
        averaged_terms=_size_of_channel,
        magnifies=Magnifier.SPREAD,
        other_path=with_tangents(),
    ),
    _BACKWARD.named(
        "native_group_norm_backward",
        ways_to_cut=_group_norm_backward_ways,
        averaged_terms=_size_of_channel,
    ),
    SUMMED.named(
        "instance_norm",
        definition=instance_norm,
        least_sensitivity=partial(_rounded_mean, batched=False),
    ),
    SUMMED.named("batch_norm", definition=batch_norm, least_sensitivity=_rounded_mean),
    _RUNNING.named(
        "native_batch_norm",
        ways_to_cut=_cut_channels(1, range(1, 5), 1),
        least_sensitivity=_rounded_mean,
        averaged_terms=_averaged_by_batch_norm,
        other_path=with_tangents(),
        first_without_mask=0,
    ),
    _RUNNING.named("cudnn_batch_norm", first_without_mask=0),
    _RUNNING.named("miopen_batch_norm"),
    _RUNNING.named(
        "native_batch_norm_legit",
        averaged_terms=_averaged_by_batch_norm,
        other_path=with_tangents("_native_batch_norm_legit _native_batch_norm_legit.no_stats"),
    ),
    _RUNNING.named(
        "batch_norm_with_update",
        plain=partial(_batch_norm, training=True),
        other_path=with_tangents("_batch_norm_with_update"),
    ),
    _BATCH.named(
        "batch_norm_no_update native_batch_norm_legit_no_training",
        plain=partial(_batch_norm, training=False),
    ),
    _BATCH.named(
        "batch_norm_with_update_functional native_batch_norm_legit_functional", plain=None
    ),
    _BATCH.named(_STEPS_OF_SYNC_BATCH_NORM, plain=None),
    _BACKWARD.named(
        "native_batch_norm_backward",
        ways_to_cut=_cut_channels(2, range(2, 7), 3),
        averaged_terms=_averaged_by_batch_norm,
    ),
    _BACKWARD.named(
        "cudnn_batch_norm_backward miopen_batch_norm_backward", plain=_batch_norm_backward
    ),
    _BACKWARD.named("batch_norm_backward"),
    SUMMED.backward().named("batch_norm_backward_elemt batch_norm_backward_reduce"),
    SUMMED.named("weight_norm_interface embedding_renorm"),
    DEFAULT.named("normalize", definition=normalize),
    _RELATIVE.named("softmax", definition=softmax, plain=defined(softmax, "self dim")),
    _RELATIVE.named("safe_softmax"),
    _SOFTMAX.named("log_softmax", definition=log_softmax, plain=defined(log_softmax, "self dim")),
    _SOFTMAX.named("masked_softmax", ways_to_cut=None),
    _SOFTMAX_BACKWARD.named("softmax_backward_data"),
    _SOFTMAX_BACKWARD.named("log_softmax_backward_data", least_error=_error_of_confident_row),
)

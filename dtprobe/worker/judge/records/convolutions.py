"""Convolutions in one to three dimensions, plain and transposed."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from ..axes import Axis, Ways
from ..definitions import PlainCall
from ..record import Products, Record


def window(offset: Any, counts: Any, stride: int, dilation: int = 1) -> tuple[Any, ...]:
    """Return the index of the positions that one element of a kernel meets."""
    starts = (each * dilation for each in offset)
    return ..., *(slice(at, at + (n - 1) * stride + 1, stride) for at, n in zip(starts, counts))


def convolution(
    x: Any,
    weight: Any,
    bias: Any = None,
    *,
    stride: int = 1,
    padding: int = 0,
    dilation: int = 1,
    groups: int = 1,
) -> Any:
    kernel = np.array(weight.shape[2:])
    x = np.pad(x, [(0, 0)] * 2 + [(padding, padding)] * len(kernel))
    counts = (x.shape[2:] - dilation * (kernel - 1) - 1) // stride + 1
    x = x.reshape(len(x), groups, -1, *x.shape[2:])
    weight = weight.reshape(groups, -1, *weight.shape[1:])
    result = sum(
        np.einsum("ngi...,goi->ngo...", x[window(at, counts, stride, dilation)], weight[(..., *at)])
        for at in np.ndindex(*kernel)
    )
    return _add_bias(result, bias)


def transposed_convolution(
    x: Any,
    weight: Any,
    bias: Any = None,
    *,
    stride: int = 1,
    padding: int = 0,
    output_padding: int = 0,
    dilation: int = 1,
    groups: int = 1,
) -> Any:
    kernel, counts = np.array(weight.shape[2:]), np.array(x.shape[2:])
    extents = (counts - 1) * stride + dilation * (kernel - 1) + 1 + output_padding
    result = np.zeros((len(x), groups, weight.shape[1], *extents))
    x = x.reshape(len(x), groups, -1, *counts)
    weight = weight.reshape(groups, -1, *weight.shape[1:])
    for at in np.ndindex(*kernel):
        terms = np.einsum("ngi...,gio->ngo...", x, weight[(..., *at)])
        result[window(at, counts, stride, dilation)] += terms
    return _add_bias(result[window([padding] * len(kernel), extents - 2 * padding, 1)], bias)


def _add_bias(grouped: Any, bias: Any) -> Any:
    result = grouped.reshape(len(grouped), -1, *grouped.shape[3:])
    return result if bias is None else result + bias.reshape(-1, *[1] * (result.ndim - 2))


def _convolution(call: Any, result: Any) -> PlainCall:
    """cuDNN's, MIOpen's and Metal's convolutions name their arguments as the plain one does."""
    transposed = hasattr(call, "output_padding")
    output_padding = call.output_padding if transposed else [0] * len(call.stride)
    options = (call.stride, call.padding, call.dilation, transposed, output_padding, call.groups)
    args = (call.self, call.weight, getattr(call, "bias", None), *options)
    return PlainCall("convolution", torch.ops.aten.convolution.default, args, {}, result)


def _convolution_with_relu(call: Any, result: Any) -> PlainCall:
    def definition(added: Any, *args: Any) -> Any:
        alpha = getattr(call, "alpha", None)
        return (torch.ops.aten.convolution(*args) + (1 if alpha is None else alpha) * added).relu()

    args = (getattr(call, "z", 0), *_convolution(call, result).args)
    return PlainCall("convolution_relu", definition, args, {}, result)


def _forward_ways(call: PlainCall) -> Ways:
    transposed, groups = call.args[6], call.args[8]
    axes = [Axis({0: 0}, {0: 0})]
    if not transposed:
        axes.append(Axis({}, {0: 2}, _rows_of_image))
    if groups == 1:
        axes.append(Axis({1: 1 if transposed else 0, 2: 0}, {0: 1}))
    return [axes]


def _rows_of_image(args: Sequence[Any], start: int, length: int) -> list[Any]:
    """Keep the rows of a convolution's input that these rows of its output read."""
    image, weight, bias, stride, padding, dilation, *others = args
    first = start * stride[0] - padding[0]
    end = first + (length - 1) * stride[0] + dilation[0] * (weight.shape[2] - 1) + 1
    rows = image[:, :, max(first, 0) : max(end, 0)]
    above = min(max(-first, 0), end - first)
    zeros = [0, 0] * (image.ndim - 3) + [above, end - first - above - rows.shape[2]]
    padding = [0, *(padding[1:] or [padding[0]] * (image.ndim - 3))]
    rows = torch.constant_pad_nd(rows, zeros) if any(zeros) else rows
    return [rows, weight, bias, stride, padding, dilation, *others]


def _backward_ways(call: PlainCall) -> Ways:
    transposed, groups = call.args[7], call.args[9]
    batch = Axis({0: 0, 1: 0}, {0: 0})
    if groups != 1:
        return [[batch], []]
    into, out_of = (0, 1) if transposed else (1, 0)
    input_channels = Axis({1: 1, 2: into}, {0: 1, 1: into})
    return [[batch, input_channels], [Axis({0: 1, 2: out_of}, {1: out_of}), input_channels]]


def _size_of_copies(image: Any, weight: Any) -> int:
    """In float64 the CPU copies the input once for each position of the filter."""
    return int(image.numel() * math.prod(weight.shape[2:])) // 4


_FORWARD = Record(products=Products.CONVOLUTION)
_BACKWARD = _FORWARD.backward()
_FOR_ONE_DEVICE = """
    cudnn_convolution cudnn_convolution_transpose miopen_convolution miopen_convolution_transpose
    miopen_depthwise_convolution mkldnn_convolution mps_convolution mps_convolution_transpose
"""
_WITH_RELU = """
    convolution_relu cudnn_convolution_relu cudnn_convolution_add_relu miopen_convolution_relu
    miopen_convolution_add_relu
"""
_OTHERS = """
    conv_depthwise2d conv_depthwise3d conv_tbc convolution_overrideable nnpack_spatial_convolution
    slow_conv2d slow_conv2d_forward slow_conv3d_forward slow_conv_dilated2d slow_conv_dilated3d
    slow_conv_transpose2d slow_conv_transpose3d
"""
RECORDS = (
    _FORWARD.named("conv1d conv2d conv3d", definition=convolution),
    _FORWARD.named(
        "conv_transpose1d conv_transpose2d conv_transpose3d", definition=transposed_convolution
    ),
    _FORWARD.named(
        "convolution",
        first_factor=0,
        ways_to_cut=_forward_ways,
        extra_size=lambda call: _size_of_copies(*call.args[:2]),
        first_without_mask=0,
    ),
    _BACKWARD.named(
        "convolution_backward",
        ways_to_cut=_backward_ways,
        extra_size=lambda call: _size_of_copies(*call.args[1:3]),
    ),
    _FORWARD.named(_FOR_ONE_DEVICE, plain=_convolution),
    _FORWARD.named(_WITH_RELU, plain=_convolution_with_relu),
    _FORWARD.named(_OTHERS),
    _BACKWARD.named("convolution_backward_overrideable"),
)

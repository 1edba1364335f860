"""Matrix multiplication: plain, batched, grouped, and in fp8 and int8."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from ..axes import Axis, Ways, along
from ..blocks import reduced, summary_of_sum
from ..definitions import PlainCall, defined, on_arrays
from ..other_paths import OtherPath, is_under_autocast, under_autocast
from ..record import DEFAULT, EXACT, Magnifier, Products, Record
from ..reference import Reference
from ..tolerance import Precision, relative_tolerance
from ..verdicts import NoReferenceError

# OpenBLAS uses one thread up to this many multiplications (`SMP_THRESHOLD_MIN` in its gemm.c).
_ON_ONE_THREAD = 1 << 18


def matmul(a: Any, b: Any) -> Any:
    """Multiply without BLAS, which might be the very library that is under test.

    A program's products are too large for this, so `audit` passes `multiply=quick_matmul`.
    """
    left = "k" if a.ndim == 1 else "...mk"
    right = "k" if b.ndim == 1 else "...kn"
    result = "..." + ("m" if a.ndim > 1 else "") + ("n" if b.ndim > 1 else "")
    return np.einsum(f"{left},{right}->{result}", a, b)


def quick_matmul(a: Any, b: Any) -> Any:
    """Multiply matrices with numpy's BLAS, in blocks that are too small to wake its threads.

    Once woken they spin for a while, which stalls torch's threads in the program's next calls.
    """
    (rows, terms), columns = a.shape[-2:], b.shape[-1]
    if rows * terms * columns <= _ON_ONE_THREAD:
        return a @ b
    longest = max(rows, terms, columns)
    halves = slice(longest // 2), slice(longest // 2, None)
    if longest == rows:
        return np.concatenate([quick_matmul(a[..., half, :], b) for half in halves], -2)
    if longest == columns:
        return np.concatenate([quick_matmul(a, b[..., half]) for half in halves], -1)
    first, second = (quick_matmul(a[..., half], b[..., half, :]) for half in halves)
    return first + second


def addmm(
    bias: Any, a: Any, b: Any, beta: float = 1, alpha: float = 1, multiply: Any = matmul
) -> Any:
    if a.dtype.kind in "iu":
        a, bias, alpha, beta = a.astype(np.int64), bias.astype(np.int64), int(alpha), int(beta)
    # With a `beta` of 0 the bias may be uninitialised memory.
    return alpha * multiply(a, b) + (beta * bias if beta else 0)


def int_mm(a: Any, b: Any, multiply: Any = matmul) -> Any:
    # float64 holds every sum that int32 can.
    return multiply(a.astype(float), b.astype(float)).astype(np.int32)


def scaled_mm(
    a: Any, b: Any, scale_a: Any, scale_b: Any, bias: Any = None, multiply: Any = matmul, **_: Any
) -> Any:
    return multiply(a, b) * scale_a * scale_b + (0 if bias is None else bias)


def grouped_mm(left: Any, right: Any, offsets: Any) -> Any:
    """`offsets` holds where each group ends, along the axis of a matrix that is not batched."""
    if offsets is None:
        return left @ right
    ends = offsets.tolist()
    groups = [slice(start, end) for start, end in zip([0, *ends], ends)]
    if right.ndim == 3:
        return torch.cat([left[rows] @ each for rows, each in zip(groups, right)])
    if left.ndim == 3:
        return torch.cat([each @ right[:, columns] for columns, each in zip(groups, left)], 1)
    return torch.stack([left[:, terms] @ right[terms] for terms in groups])


def _scaled_mm(call: Any, result: Any) -> PlainCall:
    if not isinstance(result, torch.Tensor) or result.element_size() == 1:
        raise NoReferenceError("releases and devices differ in how they scale an fp8 result")
    left, right = call.scale_a, call.scale_b
    if isinstance(left, list):  # `_scaled_mm_v2` takes a list of scales for each operand
        left, right = left[0], right[0]
    rows, columns = result.shape
    for_whole_rows = left.numel() in (1, rows) and right.numel() in (1, columns)
    if not for_whole_rows or left.dtype != torch.float32:
        raise NoReferenceError("its scales are for blocks, in a layout of the device's own")
    args = (call.self, call.mat2, left.reshape(-1, 1), right.reshape(1, -1), call.bias)
    return PlainCall("scaled_mm", on_arrays(scaled_mm, multiply=quick_matmul), args, {}, result)


def _grouped_mm(call: Any, result: Any) -> PlainCall:
    if call.offs is not None and (call.self.ndim, call.mat2.ndim) != (2, 2):
        # Beyond the last group the result is never written.
        result = result.narrow(0 if call.self.ndim == 2 else 1, 0, int(call.offs[-1]))
    args = (call.self, call.mat2, call.offs)
    return PlainCall("grouped_mm", grouped_mm, args, {}, result)


def _cut(left: int, right: int, *biases: int, batched: bool = False) -> Callable[[PlainCall], Ways]:
    def axis(dim: int, *operands: int) -> Axis:
        return Axis(dict.fromkeys((*operands, *biases), dim), {0: dim})

    batch = [axis(-3, left, right)] if batched else []
    return along(*batch, axis(-2, left), axis(-1, right))


def _broadcasts_a_batch(left: Any, right: Any, out: Any = None) -> bool:
    """Under a mode, `matmul` treats a batch of one as if it needed a gradient."""
    if left.ndim != 3 or right.ndim != 3 or (len(left) == 1) == (len(right) == 1):
        return False
    if out is None and is_under_autocast(left):
        return False  # autocast makes the call again, once it has cast the factors
    return not (left if len(left) == 1 else right).requires_grad


def _bias_changes_result(rows: Any, _weight: Any, bias: Any = None) -> bool:
    """`linear` may add its bias in place, so that the result keeps its type and its shape."""
    if bias is None or (bias.dtype == rows.dtype and bias.ndim < 2):
        return False
    return not is_under_autocast(rows)  # autocast makes the call again, with other types


def _distance_sensitivity(reference: Reference, output: int, precision: Precision) -> Any:
    """A distance is the root of x.x - 2 x.y + y.y, which cancels for points close together."""
    left, right = (np.square(each).sum(-1) for each in reference.inputs)
    share = relative_tolerance(reference, output, precision._replace(lenient=False))
    of_square = share * (left[..., :, None] + right[..., None, :])
    return of_square / np.maximum(reference.outputs[output], np.sqrt(of_square) + 1e-300)


_MATMUL = Record(products=Products.MATMUL)
_PRODUCT = _MATMUL.but(definition=matmul, first_without_mask=0)
_BIASED = _MATMUL.but(
    definition=addmm,
    first_factor=1,
    first_without_mask=1,
    builds_masks=True,
    magnifies=Magnifier.DIFFERENCE,
)
_DISTANCE = Record(
    magnifies=Magnifier.DISTANCE, ways_to_cut=along(Axis({0: -2}, {0: -2}), Axis({1: -2}, {0: -1}))
)
_plain_mm = defined(quick_matmul, "self mat2")
_plain_addmm = defined(addmm, "self mat1 mat2 beta alpha", multiply=quick_matmul)
_plain_baddbmm = defined(addmm, "self batch1 batch2 beta alpha", multiply=quick_matmul)
_dot_in_blocks = reduced(lambda x, y: summary_of_sum(x * y), lambda sums, count: sums.sum())
RECORDS = (
    _PRODUCT.named(
        "mm",
        plain=_plain_mm,
        first_factor=0,
        ways_to_cut=_cut(0, 1),
        elementwise=False,
        other_path=under_autocast("_foreach_mm"),
    ),
    _PRODUCT.named("bmm", plain=_plain_mm, first_factor=0, ways_to_cut=_cut(0, 1, batched=True)),
    _PRODUCT.named("mv", ways_to_cut=along(Axis({0: 0}, {0: 0}))),
    _PRODUCT.named("dot", products=Products.POSSIBLE, in_blocks=_dot_in_blocks),
    _BIASED.named("addmm", plain=_plain_addmm, ways_to_cut=_cut(1, 2, 0)),
    _BIASED.named("baddbmm", plain=_plain_baddbmm, ways_to_cut=_cut(1, 2, 0, batched=True)),
    _MATMUL.named("addmv", first_without_mask=1),
    _MATMUL.named("addbmm"),
    _MATMUL.named(
        "matmul", definition=matmul, other_path=OtherPath("matmul matmul.out", _broadcasts_a_batch)
    ),
    _MATMUL.named(
        "linear",
        definition=lambda x, weight, bias=0: matmul(x, weight.T) + bias,
        other_path=OtherPath(applies=_bias_changes_result),
    ),
    DEFAULT.named("trilinear", other_path=under_autocast("_trilinear")),
    _MATMUL.named("einsum", definition=np.einsum),
    EXACT.named(
        "int_mm",
        definition=int_mm,
        plain=defined(int_mm, "self mat2", multiply=quick_matmul),
        ways_to_cut=_cut(0, 1),
    ),
    DEFAULT.named(
        "scaled_mm scaled_mm_v2",
        definition=scaled_mm,
        plain=_scaled_mm,
        ways_to_cut=_cut(0, 1, 2, 3, 4),
    ),
    DEFAULT.named("grouped_mm", plain=_grouped_mm),
    _DISTANCE.named("euclidean_dist", sensitivity=_distance_sensitivity),
    _DISTANCE.named("cdist_forward"),
    DEFAULT.backward().named("mkldnn_linear_backward_input mkldnn_linear_backward_weights"),
)

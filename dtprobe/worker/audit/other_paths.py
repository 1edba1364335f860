"""The calls in which torch computes differently while any dispatch mode is on.

Their C++ asks `isTensorSubclassLike`, which is then true of every tensor. Mostly that only swaps an
in-place step for a copy, with the same bits. The calls here do change their results.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from ..judge.reference import tensors_in


def is_under_autocast(first: Any, *_: Any, **__: Any) -> bool:
    """The first argument is a tensor, or a list of them."""
    devices = (each.device.type for each in tensors_in((first,)))
    return any(torch.amp.is_autocast_available(d) and torch.is_autocast_enabled(d) for d in devices)


def _always(*_: Any, **__: Any) -> bool:
    return True


def _never(*_: Any, **__: Any) -> bool:
    return False


def _broadcasts_a_batch(left: Any, right: Any, out: Any = None) -> bool:
    """Under a mode, `matmul` treats a batch of one as if it needed a gradient."""
    if left.ndim != 3 or right.ndim != 3 or (len(left) == 1) == (len(right) == 1):
        return False
    if out is None and is_under_autocast(left):
        return False  # autocast makes the call again, once it has cast the factors
    return not (left if len(left) == 1 else right).requires_grad


def _smooths_weighted_labels(*args: Any) -> bool:
    """`label_smoothing` comes last, and torch leaves out arguments that have their default."""
    return len(args) == 6 and args[2] is not None


def _mixes_types(*args: Any) -> bool:
    """A step in place keeps the first type, where the copy that replaces it takes the widest."""
    return len({each.dtype for each in args if isinstance(each, torch.Tensor)}) > 1


def _bias_changes_result(rows: Any, _weight: Any, bias: Any = None) -> bool:
    """`linear` may add its bias in place, so that the result keeps its type and its shape."""
    if bias is None or (bias.dtype == rows.dtype and bias.ndim < 2):
        return False
    return not is_under_autocast(rows)  # autocast makes the call again, with other types


def _when(condition: Callable[..., bool], names: str) -> dict[str, Callable[..., bool]]:
    return dict.fromkeys(names.split(), condition)


# Each of these runs without the mode if its arguments meet the condition.
FORWARD = {
    **_when(_broadcasts_a_batch, "matmul matmul.out"),
    **_when(_bias_changes_result, "linear"),
    **_when(_smooths_weighted_labels, "cross_entropy_loss"),
    # Under a mode, these compute the vectors too, by another algorithm.
    **_when(_always, "linalg_svdvals linalg_eigvals linalg_eigvalsh"),
    # Under a mode, these do not look at values: for zeros, or for a `q` that is out of range.
    **_when(_always, "cumprod_backward quantile nanquantile"),
    # This writes its NaN with `where`, as a program would write one on purpose.
    **_when(_always, "logdet"),
    # Under a mode, these leave `out` unwritten.
    **_when(
        _always,
        """
        linalg_matrix_rank.out linalg_matrix_rank.out_tol_tensor
        linalg_matrix_rank.atol_rtol_float_out linalg_matrix_rank.atol_rtol_tensor_out
        """,
    ),
    # This makes a tangent, and so shows that the program needs `TANGENTS`.
    **_when(_never, "_make_dual"),
    # These kernels call matmuls, and a mode turns autocast off inside a kernel.
    **_when(
        is_under_autocast,
        """
        linalg_pinv.atol_rtol_tensor linalg_pinv.atol_rtol_tensor_out _trilinear
        _native_multi_head_attention _transformer_encoder_layer_fwd _foreach_mm
        """,
    ),
}
# These are watched, but their gradients are computed without the mode.
BACKWARD = {
    **_when(_mixes_types, "binary_cross_entropy_with_logits"),
    **_when(
        _always,
        """
        prod prod.dim_int max min median nanmedian masked_fill.Tensor masked_fill_.Tensor
        _linalg_det linalg_eig _linalg_eigh linalg_householder_product ormqr _foreach_max
        """,
    ),
}
# These, and those above, run without the mode if an argument has a tangent for forward-mode AD.
TANGENTS = _when(
    _never,
    """
    native_batch_norm _native_batch_norm_legit _native_batch_norm_legit.no_stats
    _batch_norm_with_update native_group_norm native_layer_norm
    """,
)

"""How accurate each operation can be expected to be, by its public or its aten name."""

from __future__ import annotations

import enum
import re
from typing import Any


class Accuracy(enum.Enum):
    # It moves or selects values, so the result is the reference rounded to the result's type.
    EXACT = "exact"
    # One arithmetic operation or one function of the C library for each element.
    ROUNDED = "rounded"
    # A formula of several steps for each element.
    FORMULA = "formula"
    # Each result combines many inputs and none cancel, so even the smallest keeps its digits.
    RELATIVE = "relative"
    # Each result combines many inputs. This is also the class of every operation not listed here.
    SUMMED = "summed"
    # As SUMMED, but it works from rounded results of the forward pass, so a whole row may cancel.
    GRADIENT = "gradient"

    @property
    def cancels(self) -> bool:
        return self in (Accuracy.SUMMED, Accuracy.GRADIENT)


_NAMES = {
    Accuracy.EXACT: """
        abs neg sign relu ceil floor trunc maximum minimum fmax fmin clamp clamp_min clamp_max
        where masked_fill masked_select masked_scatter to to_copy copy clone contiguous cat stack
        flip roll repeat repeat_interleave tril triu gather index index_select take_along_dim
        index_copy index_fill pad constant_pad_nd reflection_pad1d reflection_pad2d
        reflection_pad3d replication_pad1d replication_pad2d replication_pad3d pixel_shuffle
        pixel_unshuffle unfold im2col amax amin aminmax max min argmax argmin cummax cummin sort
        topk kthvalue median max_pool1d max_pool2d max_pool3d max_pool2d_with_indices
        max_pool3d_with_indices adaptive_max_pool1d adaptive_max_pool2d adaptive_max_pool3d int_mm
    """,
    Accuracy.ROUNDED: """
        mul square sqrt rsqrt reciprocal exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos
        atan sinh cosh tanh asinh acosh atanh
    """,
    Accuracy.FORMULA: """
        add sub rsub div pow addcmul addcdiv lerp atan2 hypot fmod remainder floor_divide round
        sigmoid silu gelu mish elu selu celu softplus softsign logsigmoid hardswish hardsigmoid
        hardtanh relu6 leaky_relu erf erfc erfinv logit logaddexp xlogy
    """,
    Accuracy.RELATIVE: "softmax safe_softmax",
}
# Two sound runs of these may differ by any amount. They draw random numbers, leave memory as it
# was, depend on the layout or the exact type, or have more than one right answer.
_UNREPEATABLE = """
    rand randn randint randperm rand_like randn_like randint_like normal uniform bernoulli cauchy
    exponential geometric log_normal multinomial poisson dropout native_dropout rrelu
    fractional_max_pool2d fractional_max_pool3d empty empty_like empty_strided empty_permuted
    new_empty new_empty_strided as_strided as_strided_scatter resize resize_as nextafter histc svd
    linalg_svd svd_lowrank pca_lowrank eigh linalg_eigh symeig eig unique unique2 argsort
    dropout2d dropout3d alpha_dropout feature_alpha_dropout multi_head_attention_forward
"""
UNREPEATABLE = frozenset(_UNREPEATABLE.split())
_MATMULS = ("mm", "mv", "bmm", "addmm", "addmv", "baddbmm", "addbmm", "matmul", "linear", "einsum")
# Words in the names of the operations that combine many values and multiply no matrices. Any other
# such operation may: attention, a fused layer, `affine_grid_generator`, most of linear algebra.
_WITHOUT_MATMULS = re.compile(
    r"(^|_)(\w*sum(exp)?|(cum)?prod|mean|var|std|norm|softmax|loss|\w*pool\dd|upsample|interpolate"
    r"|sampler?|index|scatter|gather|embedding|threshold|cross_entropy)(_|$)"
)
_BY_NAME = {name: accuracy for accuracy, names in _NAMES.items() for name in names.split()}


def operation_name(function: Any) -> str:
    """Return `add` for `torch.add`, `Tensor.add_`, `aten.add_.Tensor` and `aten._foreach_add`."""
    name = str(getattr(function, "__name__", function)).partition(".")[0].strip("_")
    return name[len("foreach_") :] if name.startswith("foreach_") else name


def is_matmul(name: str) -> bool:
    return name.replace("_backward", "") in _MATMULS


def may_multiply_matrices(name: str) -> bool:
    combines = accuracy_of(name.replace("_backward", "")).cancels
    return combines and not _WITHOUT_MATMULS.search(name)


def accuracy_of(name: str) -> Accuracy:
    return _BY_NAME.get(name, Accuracy.GRADIENT if "backward" in name else Accuracy.SUMMED)

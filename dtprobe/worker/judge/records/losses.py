"""Losses."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..axes import Axis, along
from ..definitions import PlainCall, on_arrays
from ..other_paths import OtherPath, in_gradient
from ..record import DEFAULT, SUMMED, Domain, Magnifier
from ..reference import tensors_in
from .norms import log_softmax


def _reduce(losses: Any, reduction: str) -> Any:
    return losses if reduction == "none" else getattr(losses, reduction)()


def _class_loss(of_targets: Any, weights: Any, *, reduction: str) -> Any:
    losses = -of_targets * weights
    return losses.sum() / weights.sum() if reduction == "mean" else _reduce(losses, reduction)


def nll_loss(
    x: Any, target: Any, *, weight: Any = None, ignore_index: int = -100, reduction: str = "mean"
) -> Any:
    weights = (target != ignore_index) * (1.0 if weight is None else weight[target])
    picked = np.take_along_axis(x, target[:, None], 1)[:, 0]
    return _class_loss(picked, weights, reduction=reduction)


def cross_entropy(x: Any, target: Any, *, label_smoothing: float = 0, **options: Any) -> Any:
    logs = log_softmax(x, 1)
    if target.ndim == x.ndim:
        return -(logs * target).sum(1).mean()
    hard = nll_loss(logs, target, **options)
    return (1 - label_smoothing) * hard - label_smoothing * logs.mean() if label_smoothing else hard


def _elementwise(loss: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    return lambda x, target, reduction: _reduce(loss(x, target), reduction)


def _smooth_l1(x: Any, target: Any) -> Any:
    distance = np.abs(x - target)
    return np.where(distance < 1, distance**2 / 2, distance - 0.5)


def _nll_loss(call: Any, result: Any) -> PlainCall:
    """Only the targets' log-probabilities are read, so the others need not be copied."""
    counted = call.target != call.ignore_index
    classes = call.target.long() * counted
    picked = call.self.gather(-1, classes.unsqueeze(-1)).squeeze(-1).masked_fill(~counted, 0)
    weights = counted if call.weight is None else call.weight[classes] * counted
    definition = on_arrays(_class_loss, reduction=("none", "mean", "sum")[call.reduction])
    return PlainCall("nll_loss", definition, (picked, weights), {}, result[:1])


def _smooths_weighted_labels(*args: Any) -> bool:
    """`label_smoothing` comes last, and torch leaves out arguments that have their default."""
    return len(args) == 6 and args[2] is not None


def _mixes_types(*args: Any) -> bool:
    """A step in place keeps the first type, where the copy that replaces it takes the widest."""
    return len({each.dtype for each in tensors_in(args)}) > 1


_LOSS = SUMMED.but(is_loss=True, exponentiates=True)
_cut_rows = along(Axis({0: 0, 1: 0, 2: 0}, {0: 0}))
_NO_ALIGNMENT = Domain(
    "A target has no possible alignment, as when it is longer than its input",
    excludes=math.isinf,
    way_out="Leave such samples out, or pass `zero_infinity=True`.",
)
RECORDS = (
    SUMMED.named("cross_entropy", definition=cross_entropy),
    DEFAULT.named("cross_entropy_loss", other_path=OtherPath(applies=_smooths_weighted_labels)),
    _LOSS.named("nll_loss", definition=nll_loss),
    _LOSS.named("nll_loss_forward", plain=_nll_loss, averages_over_labels=True),
    _LOSS.named("nll_loss2d_forward", averages_over_labels=True),
    _LOSS.backward().named("nll_loss_backward", ways_to_cut=_cut_rows),
    _LOSS.named(
        "mse_loss", definition=_elementwise(lambda x, y: (x - y) ** 2), first_without_mask=0
    ),
    _LOSS.named("l1_loss", definition=_elementwise(lambda x, y: np.abs(x - y)), has_kinks=True),
    _LOSS.named("smooth_l1_loss", definition=_elementwise(_smooth_l1)),
    _LOSS.named("nll_loss2d huber_loss soft_margin_loss multi_margin_loss"),
    _LOSS.named("multilabel_margin_loss multilabel_margin_loss_forward"),
    _LOSS.named(
        "ctc_loss cudnn_ctc_loss miopen_ctc_loss", has_scratch_outputs=True, domain=_NO_ALIGNMENT
    ),
    SUMMED.named("kl_div", definition=_elementwise(lambda x, y: y * (np.log(y) - x))),
    SUMMED.named(
        "binary_cross_entropy",
        asserts_on_nan=True,
        magnifies=Magnifier.NEAR_ONE,
        stable_form="Use `binary_cross_entropy_with_logits`.",
    ),
    SUMMED.named(
        "binary_cross_entropy_with_logits",
        definition=_elementwise(lambda x, y: np.logaddexp(0, x) - x * y),
        other_path=in_gradient(applies=_mixes_types),
    ),
)

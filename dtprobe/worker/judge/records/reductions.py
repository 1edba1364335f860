"""Reductions, scans and sorting."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..axes import beside_dim
from ..record import EXACT, SUMMED, Domain, Quirk
from ..reference import Reference
from ..tolerance import Precision, terms_of
from ..verdicts import Behaviour


def _on_axis(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """Give a numpy reduction torch's arguments."""
    return lambda x, dim=None, dtype=None: function(x, axis=dim, **options)


def vector_norm(x: Any, ord: float = 2, dim: Any = None) -> Any:
    return np.abs(x).max(dim) if ord == np.inf else (np.abs(x) ** ord).sum(dim) ** (1 / ord)


def sort(x: Any, dim: int, descending: bool = False) -> Any:
    ordered = np.sort(x, dim)
    return np.flip(ordered, dim) if descending else ordered


def topk(x: Any, k: int, dim: int, largest: bool = True) -> Any:
    return sort(x, dim, descending=largest).take(range(k), dim)


def _logsumexp_backward_sensitivity(reference: Reference, output: int, precision: Precision) -> Any:
    """The gradient is exp(x - y), where the result y and the difference are each rounded.

    Their absolute errors become relative ones. Three smaller roundings follow.
    """
    exponents = 1.5 * reference.largest_input + math.log(terms_of(reference, output))
    return np.abs(reference.outputs[output]) * np.expm1((exponents + 2) * precision.storage)


def _is_narrow_on_gpu(result: Any) -> bool:
    return bool(result.element_size() == 2 and result.device.type != "cpu")


_NARROW_SCAN = Behaviour(
    "accumulates-in-16-bits",
    "a scan on a GPU keeps its running result in the tensor's 16-bit type",
    "pytorch/pytorch#180150 and #180155",
    "pass dtype=torch.float32",
)


_SUMS = SUMMED.but(ways_to_cut=beside_dim(1))
_AVERAGES = _SUMS.but(domain=Domain("It has too few values to work on"))
_SELECTS = EXACT.but(ways_to_cut=beside_dim(1), elementwise=False)
_SCANS = _SUMS.but(
    quirks=(Quirk(_NARROW_SCAN, {"narrow_sums": True}, _is_narrow_on_gpu),), needs_its_target=True
)
_SCANS_BACKWARD = _SCANS.backward().but(quirks=_SCANS.quirks)
RECORDS = (
    _SUMS.named("sum", definition=_on_axis(np.sum), totals=True),
    _SUMS.named("prod", definition=_on_axis(np.prod), is_product=True),
    _SUMS.named("logsumexp", definition=_on_axis(np.logaddexp.reduce), exponentiates=True),
    _SUMS.backward().named("logsumexp_backward", sensitivity=_logsumexp_backward_sensitivity),
    _AVERAGES.named("mean", definition=_on_axis(np.mean), totals=True),
    _AVERAGES.named("var", definition=_on_axis(np.var, ddof=1)),
    _AVERAGES.named("std", definition=_on_axis(np.std, ddof=1)),
    _SUMS.named("var_mean"),
    SUMMED.named("vector_norm", definition=vector_norm, has_kinks=True),
    SUMMED.named("linalg_vector_norm", ways_to_cut=beside_dim(2)),
    SUMMED.named("norm powsum linalg__powsum nansum std_mean", elementwise=False),
    _SELECTS.named("amax max", definition=_on_axis(np.max)),
    _SELECTS.named("amin min", definition=_on_axis(np.min)),
    _SELECTS.named("argmax", definition=_on_axis(np.argmax), judges_integers=True),
    _SELECTS.named("argmin", definition=_on_axis(np.argmin), judges_integers=True),
    EXACT.named("aminmax cummin kthvalue median"),
    _SCANS.named("cumsum", definition=_on_axis(np.cumsum)),
    _SCANS.named("cumprod", definition=_on_axis(np.cumprod), is_product=True),
    _SCANS_BACKWARD.named("cumsum_backward"),
    _SCANS_BACKWARD.named("cumprod_backward", is_product=True),
    SUMMED.named("logcumsumexp", exponentiates=True),
    EXACT.named("cummax", definition=_on_axis(np.maximum.accumulate)),
    EXACT.named("sort", definition=sort, ways_to_cut=beside_dim(1, default=-1)),
    EXACT.named(
        "topk",
        definition=topk,
        ways_to_cut=beside_dim(2, default=-1),
        is_ambiguous=lambda call: not call.sorted,
    ),
)

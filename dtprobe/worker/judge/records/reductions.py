"""Reductions, scans and sorting."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ..axes import beside_dim
from ..blocks import InBlocks, reduced, scanned, summary_of_sum
from ..definitions import PlainCall, on_arrays
from ..integers import no_ties, ties_along
from ..other_paths import OtherPath, in_gradient
from ..record import EXACT, SUMMED, Domain, Magnifier, Quirk, Record
from ..reference import Reference
from ..tolerance import Precision, terms_of
from ..verdicts import Behaviour, NoReferenceError
from .indexing import cast

# This allows 0.02% in f32. The CPU's tree loses 0.0001% of 2^24 terms, but each thread of a GPU may
# add a few thousand by itself.
_TERMS_IN_TREE = 1 << 13


def _converted(x: Any, dtype: Any) -> Any:
    """A reduction casts its input to `dtype` first. Integers wrap alike if that is done last."""
    if dtype is None:
        return x
    x = cast(x, dtype)
    return x + 0.0 if dtype.is_floating_point or dtype.is_complex else x.astype(np.int64)


def _on_axis(function: Callable[..., Any], *, empty_is_all: bool = True) -> Callable[..., Any]:
    """Give a numpy reduction torch's arguments."""

    def definition(x: Any, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Any:
        axis = tuple(dim) if isinstance(dim, (list, tuple)) else dim
        axis = None if not x.ndim or (empty_is_all and axis == ()) else axis
        return function(_converted(x, dtype), axis=axis, keepdims=keepdim)

    return definition


def _scan(function: Callable[..., Any]) -> Callable[..., Any]:
    def definition(x: Any, dim: int, dtype: Any = None) -> Any:
        return function(np.atleast_1d(_converted(x, dtype)), axis=dim).reshape(x.shape)

    return definition


def _extreme(name: str, pick: Any, locate: Any, **changes: Any) -> dict[str, Record]:
    """`max` and `min` with a dimension also return an index, which is the first of equal values."""
    values, indices = _on_axis(pick), _on_axis(locate)

    def definition(x: Any, *dim: Any) -> Any:
        return (values(x, *dim), indices(x, *dim)) if dim else values(x)

    def rewrite(call: Any, result: Any) -> PlainCall:
        dim = (call.dim, call.keepdim) if hasattr(call, "dim") else ()
        return PlainCall("", on_arrays(definition), (call.self, *dim), {}, result)

    in_blocks = _located(locate, with_values=True)
    return _SELECTS.named(
        name, definition=values, plain=rewrite, ties=no_ties, in_blocks=in_blocks, **changes
    )


def _index_of(name: str, locate: Any) -> dict[str, Record]:
    in_blocks = _located(locate, with_values=False)
    return _SELECTS.defined(name, _on_axis(locate), in_blocks=in_blocks, picks_by_size=True)


def _logsumexp(x: Any, **options: Any) -> Any:
    if np.iscomplexobj(x):
        raise NoReferenceError("its complex form is judged only whole")
    return np.logaddexp.reduce(x + 0.0, **options)


def vector_norm(x: Any, ord: float = 2, dim: Any = None) -> Any:
    sizes = np.abs(x)
    if abs(ord) == np.inf:
        return sizes.max(dim) if ord > 0 else sizes.min(dim)
    return (sizes**ord).sum(dim) ** (1 / ord) if ord else (sizes != 0).sum(dim, float)


def sort(x: Any, dim: int, descending: bool = False) -> Any:
    ordered = np.sort(x, dim)
    return np.flip(ordered, dim) if descending else ordered


def topk(x: Any, k: int, dim: int, largest: bool = True) -> Any:
    return sort(x, dim, descending=largest).take(range(k), dim)


def _ordered(x: Any, dim: int, descending: bool, k: int | None = None) -> Any:
    """Return the values and the indices of a stable sort, or the first `k` of them."""
    if not x.ndim:
        return x, 0
    order = np.argsort(np.flip(x, dim) if descending else x, dim, kind="stable")
    order = x.shape[dim] - 1 - np.flip(order, dim) if descending else order
    order = order if k is None else order.take(np.arange(k), dim)
    return np.take_along_axis(x, order, dim), order


def _sort(call: Any, result: Any) -> PlainCall:
    function = on_arrays(lambda x, dim, stable: _ordered(x, dim, call.descending))
    stable = {"stable": getattr(call, "stable", False)}
    return PlainCall("", function, (call.self, call.dim), stable, result)


def _topk(call: Any, result: Any) -> PlainCall:
    function = on_arrays(lambda x, k, dim: _ordered(x, dim, call.largest, k))
    return PlainCall("", function, (call.self, call.k, call.dim), {}, result)


def _in_blocks(summarise: Callable[..., Any], combine: Callable[..., Any]) -> InBlocks:
    """For a reduction whose only option that matters is `dtype`."""
    return reduced(
        lambda x, *_, dtype=None, **__: summarise(_converted(x, dtype)),
        lambda summaries, *_, **__: combine(summaries),
    )


def _of_blocks(record: Record, names: str, reduce: Any, **changes: Any) -> dict[str, Record]:
    """Define a reduction that gives the same for the results of its blocks as for all values."""
    return record.defined(names, _on_axis(reduce), in_blocks=_in_blocks(reduce, reduce), **changes)


def _located(locate: Callable[..., Any], *, with_values: bool) -> InBlocks:
    def summarise(x: Any, *_: Any) -> Any:
        at = locate(x)
        return x[at], at, x.size

    def combine(summaries: Any, *dim: Any, count: int) -> Any:
        block = locate(summaries[:, 0])
        value, at, _ = summaries[block]
        index = int(summaries[:block, 2].sum() + at)
        return index if not with_values else (value, index) if dim else value

    return reduced(summarise, combine)


def _moments(x: Any, *_: Any, **__: Any) -> Any:
    return x.size, x.mean(), x.var()


def _spread(power: float, *, with_mean: bool = False) -> InBlocks:
    """A variance is the mean of its blocks' variances, plus the variance of their means."""

    def combine(moments: Any, *_: Any, count: int, correction: Any = None, **__: Any) -> Any:
        sizes, means, variances = moments.T
        mean = (sizes * means).sum() / count
        squares = (sizes * (variances + np.abs(means - mean) ** 2)).sum().real
        spread = (squares / (count - (1 if correction is None else correction))) ** power
        return (spread, mean) if with_mean else spread

    return reduced(_moments, combine)


def _norm_of_block(x: Any, ord: Any = 2, *_: Any, **__: Any) -> Any:
    return vector_norm(x, 2 if ord is None else ord)


def _norm_of_norms(norms: Any, ord: Any = 2, *_: Any, **__: Any) -> Any:
    return _norm_of_block(norms, 1 if ord == 0 else ord)


def _terms_in_tree(call: Any) -> int:
    """The CPU and CUDA add evenly spaced terms in a tree (SumKernel.cpp and Reduce.cuh).

    Where the terms lie in several such runs, the CPU adds the runs' sums one after the other.
    """
    x = call.self
    if x.numel() <= _TERMS_IN_TREE or x.element_size() < 4 or 0 in x.stride():
        return 0
    dims = sorted(getattr(call, "dim", None) or range(x.ndim), key=x.stride)
    sizes, steps = [x.shape[each] for each in dims], [x.stride(each) for each in dims]
    run = 1
    for size, step in zip(sizes, steps):
        run *= size if step == steps[0] * run else 1
    terms = math.prod(sizes)
    return min(terms // run + _TERMS_IN_TREE, terms) if x.is_cpu or x.is_cuda else 0


def _terms_in_scan(call: Any) -> int:
    """The CPU keeps a scan's running sum in float64."""
    return int(call.self.is_cpu and call.self.element_size() >= 4)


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


_REDUCES = SUMMED.but(ways_to_cut=beside_dim(1))
_SUMS = _REDUCES.but(running_terms=_terms_in_tree)
_AVERAGES = _SUMS.but(
    domain=Domain(
        "It has too few values to work on",
        way_out="Skip an empty selection, or for `std` and `var` a batch of one.",
    )
)
_SPREADS = _AVERAGES.but(magnifies=Magnifier.SPREAD)
_SELECTS = EXACT.but(ways_to_cut=beside_dim(1), elementwise=False)
_SCANS = _REDUCES.but(
    quirks=(Quirk(_NARROW_SCAN, {"narrow_sums": True}, _is_narrow_on_gpu),), needs_its_target=True
)
_SCANS_BACKWARD = _SCANS.backward().but(quirks=_SCANS.quirks)
_NORMS = SUMMED.but(ways_to_cut=beside_dim(2), in_blocks=reduced(_norm_of_block, _norm_of_norms))
_sum_in_blocks = _in_blocks(summary_of_sum, np.sum)
_mean_in_blocks = reduced(
    lambda x, *_, **__: summary_of_sum(x + 0.0), lambda sums, *_, count, **__: sums.sum() / count
)
RECORDS = (
    _SUMS.defined("sum", _on_axis(np.sum), in_blocks=_sum_in_blocks, totals=True),
    _of_blocks(
        _REDUCES,
        "prod",
        np.prod,
        is_product=True,
        magnifies=Magnifier.NEAR_ONE,
        other_path=in_gradient("prod prod.dim_int"),
    ),
    _SUMS.named(
        "logsumexp",
        definition=_on_axis(_logsumexp),
        in_blocks=_in_blocks(_logsumexp, _logsumexp),
        # torch rounds the sum to the stored type, and the logarithm makes that error absolute.
        least_sensitivity=lambda _, __, precision: precision.storage * precision.lenient,
        exponentiates=True,
    ),
    _SUMS.backward().named("logsumexp_backward", sensitivity=_logsumexp_backward_sensitivity),
    _AVERAGES.named("mean", definition=_on_axis(np.mean), in_blocks=_mean_in_blocks, totals=True),
    _SPREADS.named("var", definition=_on_axis(partial(np.var, ddof=1)), in_blocks=_spread(1)),
    _SPREADS.named("std", definition=_on_axis(partial(np.std, ddof=1)), in_blocks=_spread(0.5)),
    _SUMS.named("var_mean", in_blocks=_spread(1, with_mean=True), magnifies=Magnifier.SPREAD),
    _SUMS.named(
        "std_mean",
        in_blocks=_spread(0.5, with_mean=True),
        magnifies=Magnifier.SPREAD,
        elementwise=False,
    ),
    _SUMS.named(
        "nansum",
        in_blocks=_in_blocks(lambda x: summary_of_sum(np.where(x == x, x, 0)), np.sum),
        elementwise=False,
    ),
    SUMMED.named("vector_norm", definition=vector_norm, has_kinks=True),
    _NORMS.named("linalg_vector_norm norm", elementwise=False, drops_sign=True),
    SUMMED.named("powsum linalg__powsum", elementwise=False),
    _of_blocks(_SELECTS, "amax", np.max),
    _of_blocks(_SELECTS, "amin", np.min),
    _extreme(
        "max", np.max, np.argmax, picks_by_size=True, other_path=in_gradient("max _foreach_max")
    ),
    _extreme("min", np.min, np.argmin, picks_by_size=True, other_path=in_gradient()),
    _index_of("argmax", np.argmax),
    _index_of("argmin", np.argmin),
    _SELECTS.named(
        "aminmax",
        in_blocks=_in_blocks(lambda x: (x.min(), x.max()), lambda x: (x.min(), x.max())),
    ),
    *(
        _SELECTS.defined(name, _on_axis(test, empty_is_all=False), in_blocks=_in_blocks(test, test))
        for name, test in (("any", np.any), ("all", np.all))
    ),
    _SELECTS.defined(
        "count_nonzero", _on_axis(np.count_nonzero), in_blocks=_in_blocks(np.count_nonzero, np.sum)
    ),
    EXACT.named("cummin", ties=ties_along(1)),
    # Of equally common values, a GPU need not pick the one that the CPU does.
    EXACT.named("mode", ties=ties_along(1), is_ambiguous=lambda call: not call.self.is_cpu),
    EXACT.named("median nanmedian", ties=ties_along(1), other_path=in_gradient()),
    # Under a mode, these do not look for a `q` that is out of range.
    Record().named("quantile nanquantile", other_path=OtherPath()),
    EXACT.named("kthvalue", ties=ties_along(2)),
    _SCANS.defined(
        "cumsum",
        _scan(np.cumsum),
        in_blocks=scanned(summary_of_sum, np.cumsum),
        running_terms=_terms_in_scan,
    ),
    _SCANS.defined(
        "cumprod",
        _scan(np.cumprod),
        in_blocks=scanned(np.prod, np.cumprod),
        is_product=True,
        magnifies=Magnifier.NEAR_ONE,
    ),
    _SCANS_BACKWARD.named("cumsum_backward"),
    # Under a mode, this does not look for zeros.
    _SCANS_BACKWARD.named("cumprod_backward", is_product=True, other_path=OtherPath()),
    _REDUCES.named(
        "logcumsumexp", in_blocks=scanned(_logsumexp, np.logaddexp.accumulate), exponentiates=True
    ),
    EXACT.named("cummax", definition=_scan(np.maximum.accumulate), ties=ties_along(1)),
    EXACT.named(
        "sort",
        definition=sort,
        plain=_sort,
        picks_by_size=True,
        ties=ties_along(1, distinct=True),
        ways_to_cut=beside_dim(1, default=-1),
    ),
    EXACT.named(
        "topk",
        definition=topk,
        plain=_topk,
        picks_by_size=True,
        ties=ties_along(2, distinct=True),
        ways_to_cut=beside_dim(2, default=-1),
        is_ambiguous=lambda call: not call.sorted,
    ),
)

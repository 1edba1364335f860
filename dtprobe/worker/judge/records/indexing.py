"""Gather, scatter and the other operations that move values."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
import torch

from ..axes import Axis, Ways, along, beside_dim
from ..definitions import PlainCall, on_arrays
from ..other_paths import in_gradient
from ..record import EXACT, MOVES, SUMMED, Accuracy, Arithmetic, Quirk
from ..reference import to_array
from ..verdicts import Behaviour


def _shift_diagonal(args: Any, first_row: int, _rows: int) -> list[Any]:
    return [args[0], (args[1] if len(args) > 1 else 0) + first_row]


def _places(dim: int, index: Any) -> tuple[Any, ...]:
    places = list(np.indices(index.shape, sparse=True))
    places[dim] = index
    return tuple(places)


def _updated(x: Any, places: Any, values: Any, *, how: Any = None) -> Any:
    if how is None:
        x[places] = values
    else:
        how.at(x, places, values)
    return x


def gather(x: Any, dim: int, index: Any, **_: Any) -> Any:
    return np.atleast_1d(x)[_places(dim, np.atleast_1d(index))].reshape(index.shape)


def index_select(x: Any, dim: int, index: Any) -> Any:
    return x.take(np.atleast_1d(index), dim) if x.ndim else x


def scatter(x: Any, dim: int, index: Any, source: Any, how: Any = None) -> Any:
    return _updated(x, _places(dim, index), source, how=how)


def scatter_reduce(x: Any, dim: int, index: Any, source: Any, reduce: str) -> Any:
    how = {"amax": np.maximum, "amin": np.minimum, "sum": np.add}[reduce]
    return scatter(x, dim, index, source, how=how)


def index_add(x: Any, dim: int, index: Any, source: Any) -> Any:
    return _updated(x, (*[slice(None)] * dim, index), source, how=np.add)


def index_put(x: Any, places: Any, values: Any, accumulate: bool = False) -> Any:
    return _updated(x, places, values, how=np.add if accumulate else None)


def cast(x: Any, dtype: Any = None, **_: Any) -> Any:
    """The judge rounds, truncates or wraps the values to the result's type."""
    if dtype is None:
        return x
    return x.astype(complex) if dtype.is_complex else x != 0 if dtype == torch.bool else x.real


def _copy(call: Any, result: Any) -> PlainCall:
    """What the target held before does not matter, and is often uninitialised."""
    source = call.src.expand(call.self.shape)
    return PlainCall("copy", on_arrays(cast, dtype=call.self.dtype), (source,), {}, result)


def _index_select_ways(call: PlainCall) -> Ways:
    """The index is left whole."""
    return [[axis._replace(inputs={0: axis.inputs[0]}) for axis in beside_dim(1)(call)[0]]]


def _has_repeats(index: Any, dim: int = -1) -> bool:
    return bool((index.sort(dim).values.diff(dim=dim) == 0).any())


def _scatters_twice(call: Any) -> bool:
    any_order = hasattr(call, "reduce") or hasattr(call, "value")
    return not any_order and _has_repeats(call.index, call.dim)


def _puts_twice(call: Any) -> bool:
    if call.accumulate:
        return False
    counts = torch.zeros_like(call.self, dtype=torch.float32)
    torch.ops.aten.index_put_(counts, call.indices, counts.new_ones(()), True)
    return bool(counts.max() > 1)


def _longest_bag(args: Any) -> float:
    _, indices, offsets, *_ = args
    return float(np.diff(to_array(offsets), append=indices.numel()).max(initial=0))


def _most_repeats(args: Any) -> float:
    """A row of a bag's table gets one term of its gradient for each index that names it."""
    return float(np.unique(to_array(args[1]), return_counts=True)[1].max(initial=0))


_NARROW_SUMS = Behaviour(
    "accumulates-in-16-bits",
    "values that go to the same index are added in the tensor's 16-bit type, one at a time",
    "pytorch/pytorch#96472 and #181955",
    "add into an f32 tensor",
)


# These add into the places that an index names. So does the gradient of each gather.
_ADDS = SUMMED.but(quirks=(Quirk(_NARROW_SUMS, {"narrow_sums": True}),))
_ADDS_GRADIENTS = _ADDS.but(accuracy=Accuracy.GRADIENT)
_COPIES = MOVES.but(arithmetic=Arithmetic.COPIES)
_GATHERS = MOVES.but(gathers=True)
# These have the tolerance of a sum, since they can also add into their target.
_MOVES_LOOSELY = MOVES.but(accuracy=Accuracy.SUMMED)
_cut_embedding = along(Axis({0: -1}, {0: -1}), Axis({1: 0}, {0: 0}))
_cut_triangle = along(Axis({0: -2}, {0: -2}, cut=_shift_diagonal))
RECORDS = (
    EXACT.named("to", definition=lambda x, dtype: x, casts=True),
    _COPIES.defined("to_copy", cast, casts=True, elementwise=True, copied_argument=0),
    _COPIES.named("copy", plain=_copy, elementwise=True, overwrites=True, copied_argument=1),
    MOVES.named("cat", definition=np.concatenate, ways_to_cut=beside_dim(1, default=0), joins=True),
    MOVES.named("stack", joins=True),
    MOVES.defined("flip", np.flip, ways_to_cut=beside_dim(1)),
    MOVES.named("roll", definition=np.roll),
    MOVES.defined("tril", np.tril, ways_to_cut=_cut_triangle),
    MOVES.defined("triu", np.triu, ways_to_cut=_cut_triangle),
    MOVES.named("where", definition=np.where),
    MOVES.named(
        "masked_fill",
        definition=lambda x, at, value: np.where(at, value, x),
        elementwise=True,
        other_path=in_gradient("masked_fill.Tensor masked_fill_.Tensor"),
    ),
    _COPIES.named("clone"),
    MOVES.named("repeat index_fill masked_scatter constant_pad_nd"),
    MOVES.named("select_backward slice_backward", accuracy=Accuracy.GRADIENT),
    MOVES.named("split_with_sizes_copy"),
    EXACT.named("contiguous repeat_interleave take_along_dim pixel_unshuffle unfold im2col"),
    # Gathers.
    _GATHERS.named("index masked_select"),
    _GATHERS.defined("gather", gather, ways_to_cut=beside_dim(1)),
    _GATHERS.defined("index_select", index_select, ways_to_cut=_index_select_ways),
    _GATHERS.named("embedding", definition=lambda at, table: table[at], ways_to_cut=_cut_embedding),
    SUMMED.named("take", gathers=True),
    SUMMED.named("unsafe_index unsafe_masked_index"),
    SUMMED.named(
        "embedding_bag embedding_bag_forward_only",
        averaged_terms=_longest_bag,
        has_scratch_outputs=True,
    ),
    SUMMED.backward().named(
        "embedding_bag_backward embedding_bag_dense_backward", averaged_terms=_most_repeats
    ),
    SUMMED.backward().named("embedding_bag_per_sample_weights_backward"),
    _ADDS_GRADIENTS.named("embedding_dense_backward", ways_to_cut=along(Axis({0: -1}, {0: -1}))),
    _ADDS_GRADIENTS.named("embedding_backward gather_backward index_select_backward"),
    # Scatters.
    _MOVES_LOOSELY.named("scatter", definition=scatter, writes_twice=_scatters_twice),
    _MOVES_LOOSELY.named(
        "index_put index_put_impl",
        definition=index_put,
        writes_twice=_puts_twice,
        quirks=_ADDS.quirks,
    ),
    MOVES.named("index_copy", writes_twice=lambda call: _has_repeats(call.index)),
    _ADDS.named("put", writes_twice=lambda call: not call.accumulate and _has_repeats(call.index)),
    SUMMED.named("max_unpool2d", writes_twice=lambda call: _has_repeats(call.indices.flatten(-2))),
    _ADDS.named(
        "scatter_add",
        definition=partial(scatter, how=np.add),
        arithmetic=Arithmetic.ADDS_AT_INDICES,
    ),
    _ADDS.named("scatter_reduce", definition=scatter_reduce),
    _ADDS.named("index_add", definition=index_add, arithmetic=Arithmetic.ADDS_AT_INDICES),
    _ADDS.named("index_reduce"),
    SUMMED.named("select_scatter slice_scatter diagonal_scatter max_unpool3d"),
    SUMMED.named("unsafe_index_put unsafe_masked_index_put_accumulate"),
)

"""Matrix multiplication: plain, batched, with a bias, and in fp8 and int8."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ...judge.record import Accuracy
from .. import edges
from ..cases import Backend, Case, Dtype, Input, Row, call, constant, normal

M, K, N, BATCH = 19, 37, 21, 5
WITHOUT_ONEDNN = Backend("oneDNN turned off", ("without_onednn",), devices=("cpu",))


def _whole_numbers(case: Case) -> Case:
    """Every partial sum of these is exact, so any difference at all is a fault."""
    return case.with_inputs(
        lambda _, each: replace(each, values="multiples", parameters=(1.0, 2.0)),
        note="small whole numbers, whose sums are exact",
        accuracy=Accuracy.EXACT,
    )


def _edges(case: Case, *, factor: int = 0) -> Iterator[Case]:
    """`factor` is the position of the left factor among the inputs."""
    sizes = case.sizes
    yield from edges.common_edges(case, *sizes)
    yield from edges.special_values(case)
    yield from edges.magnitudes(case)
    yield _whole_numbers(case)
    yield _whole_numbers(case.resized({M: 130, N: 67, K: 72}))
    # Libraries keep their fastest kernels for large, aligned shapes.
    tiled = case.resized({M: 128, K: 256, N: 192, BATCH: 2})
    yield tiled.but(full_precision=True)
    yield from edges.both_ways(tiled)
    yield case.resized({M: 1, K: 1024, N: 264, BATCH: 2})
    narrow = {M: 2, K: 3, N: 2, BATCH: 2}
    for size in sizes:
        others = case.resized({old: new for old, new in narrow.items() if old != size})
        if size != K:
            yield from edges.long_sizes(others, size)
            continue
        if not factor:
            yield from edges.long_sums(others, K)
        for length in (4096, 2**15 + 8, 2**16 + 1):
            yield others.resized({K: length}).with_inputs(
                lambda _, each: constant(*each.shape, value=0.5), note="a long sum of equal terms"
            )


def _mm() -> Iterator[Case]:
    yield from _edges(call(normal(M, K), normal(K, N)))
    yield call(normal(2**19 + 1, 2), normal(2, 2))
    yield from edges.large(call(normal(61, 64), normal(64, 64)))
    yield from edges.compiled(call(normal(1, 256), normal(256, N)))


def _matmul() -> Iterator[Case]:
    yield from _edges(call(normal(M, K), normal(K, N)))
    batched = call(normal(2, BATCH, M, K), normal(2, BATCH, K, N))
    yield from edges.views(batched)
    yield from edges.long_sizes(call(normal(BATCH, 1, 2), normal(BATCH, 2, 2)), BATCH)
    yield from edges.both_ways(
        batched,
        call(normal(3, 1, M, K), normal(BATCH, K, N)),
        call(normal(BATCH, M, K), normal(K, N)),
        call(normal(M, K), normal(BATCH, K, N)),
        call(normal(K), normal(BATCH, K, N)),
        call(normal(BATCH, M, K), normal(K)),
    )


def _bmm() -> Iterator[Case]:
    yield from _edges(call(normal(BATCH, M, K), normal(BATCH, K, N)))
    yield from edges.large(call(normal(7, 64, 64), normal(7, 64, 8)))


def _with_bias(left: Input, right: Input, *biases: Input) -> Iterator[Case]:
    yield from _edges(call(biases[0], left, right), factor=1)
    for bias in biases:
        yield from edges.both_ways(
            call(bias, left, right), call(bias, left, right, beta=0.5, alpha=-2)
        )
    ignored = call(biases[0], left, right, beta=0)
    yield from edges.special_values(ignored, [np.nan])


def _linear() -> Iterator[Case]:
    yield from _edges(call(normal(M, K), normal(N, K), normal(N)))
    batched = call(normal(BATCH, M, K), normal(N, K), normal(N))
    yield from edges.views(batched)
    yield from edges.both_ways(batched, call(normal(K), normal(N, K), normal(N)))
    yield from edges.odd_sizes(call(normal(2, M, K), normal(N, K)), K)
    yield from edges.large(call(normal(61, 64), normal(64, 64), normal(64)))
    yield from edges.compiled(*edges.both_ways(batched))


def _einsum() -> Iterator[Case]:
    scores = call("bmk,bnk->bmn", normal(BATCH, M, K), normal(BATCH, N, K))
    yield from edges.common_edges(scores, K)
    yield from edges.long_sums(scores.resized({BATCH: 1, M: 2, N: 2}), K)
    yield from edges.both_ways(call("m,n->mn", normal(M), normal(N)))


def _int_mm() -> Iterator[Case]:
    def product(rows: int, inner: int, columns: int) -> Case:
        shapes = (rows, inner), (inner, columns)
        return call(*(Input(shape, "multiples", (1.0, 127.0), dtype="int8") for shape in shapes))

    # On a GPU it takes more than 16 rows, and the other extents in multiples of 8.
    shapes = [(32, 32, 32), (17, 8, 8), (33, 72, 40), (128, 256, 192), (24, 2**15 + 8, 8)]
    shapes += [(2**15 + 1, 8, 8), (2**16 + 8, 8, 8), (24, 8, 2**16 + 8), (24, 2**16 + 8, 8)]
    cases = [product(*shape) for shape in shapes]
    for left, right in ((127, 127), (-128, -128), (127, -128)):
        extreme = cases[0].with_input(0, values="constant", parameters=(float(left),))
        note = "the ends of int8's range"
        cases.insert(0, extreme.with_input(1, note, values="constant", parameters=(float(right),)))
    cases += [case.with_input(1, layout="transposed") for case in cases]
    cases += [product(*shape).but(devices=("cpu",)) for shape in ((1, 37, 21), (19, 1027, 7))]
    cases += [
        view.but(devices=("cpu",)) for view in edges.views(product(33, 72, 40), backward=False)
    ]
    return (case.but(formats=("int8",)) for case in cases)


def _scaled_mm() -> Iterator[Case]:
    def product(shape: tuple[int, int, int], *, by_row: bool = False, **options: Any) -> Case:
        rows, inner, columns = shape
        scales = [(rows, 1), (1, columns)] if by_row else [(), ()]
        scale_a, scale_b = (Input(each, "uniform", (0.25, 2.0), dtype="f32") for each in scales)
        # Every fp8 format holds these values.
        left = Input((rows, inner), "multiples", (0.25, 7.0))
        right = replace(left, shape=(inner, columns), layout="transposed")
        options.setdefault("out_dtype", Dtype("bf16"))
        return call(left, right, scale_a=scale_a, scale_b=scale_b, **options)

    shapes = [(32, 64, 48), (1, 16, 16), (19, 48, 80), (129, 272, 144), (3, 4112, 16)]
    shapes += [(2**15 + 1, 16, 16), (2**16 + 1, 16, 16), (2, 2**15 + 16, 16)]
    cases = [product(shape) for shape in shapes]
    cases += [product(shape, by_row=True) for shape in shapes[:4]]
    cases += [product(shapes[0], out_dtype=Dtype(name)) for name in ("f16", "f32")]
    cases.append(product(shapes[2], bias=replace(normal(80), dtype="bf16")))
    cases.append(product(shapes[3]).with_inputs(_with_all_bits, full_precision=True))
    for case in cases:
        # Earlier releases took other arguments, and returned a pair.
        yield case.but(formats=("e4m3fn",), since=(2, 5))
        yield case.but(formats=("e4m3fnuz",), since=(2, 5), devices=("hip",))
        # cuBLAS does not multiply e5m2 by e5m2.
        yield case.with_input(1, dtype="e4m3fn").but(formats=("e5m2",), since=(2, 5))


def _with_all_bits(position: int, tensor: Input) -> Input:
    return replace(tensor, values="normal", parameters=(0.0, 8.0)) if position < 2 else tensor


def _row(function: str, cases: Any) -> Row:
    return Row(function, cases, backends=(WITHOUT_ONEDNN,))


ROWS = (
    _row("mm", _mm),
    _row("matmul", _matmul),
    _row("bmm", _bmm),
    _row("mv", lambda: _edges(call(normal(M, K), normal(K)))),
    _row("dot", lambda: _edges(call(normal(K), normal(K)))),
    _row("addmm", lambda: _with_bias(normal(M, K), normal(K, N), normal(N), normal(M, N))),
    _row(
        "baddbmm",
        lambda: _with_bias(
            normal(BATCH, M, K), normal(BATCH, K, N), normal(BATCH, M, N), normal(N)
        ),
    ),
    _row("F.linear", _linear),
    _row("einsum", _einsum),
    Row("_int_mm", _int_mm, backends=(replace(WITHOUT_ONEDNN, formats=("int8",)),)),
    Row("_scaled_mm", _scaled_mm),
)

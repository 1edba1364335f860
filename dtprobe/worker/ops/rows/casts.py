"""Casts, mainly compiled ones. `dtprobe verify --via torch` checks eager ones in every layout."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import permutations
from typing import Any

import numpy as np

from .. import edges
from ..cases import FLOATS, Case, Dtype, Row, call, normal
from .elementwise import WIDTH, every_value

_FP8 = ("e4m3fn", "e5m2")


def _round_to_bf16(x: Any) -> Any:
    fraction, exponent = np.frexp(x)
    return np.ldexp(np.rint(fraction * 2**8), exponent - 8)


def _cast(source: str, target: str) -> Case:
    """A cast is reported under the narrower of its formats."""
    narrower = min(source, target, key=(*_FP8, *FLOATS).index)
    case = call(every_value(source), Dtype(target)).with_input(0, dtype=source)
    return case.but(note="every value of the type", formats=(narrower,), full_precision=True)


def _cases() -> Iterator[Case]:
    yield from (_cast(*pair) for pair in permutations(FLOATS, 2))
    yield call(normal(2**16 + 7), Dtype("f32")).but(full_precision=True)
    yield from edges.compiled(*(_cast(*pair) for pair in permutations((*FLOATS, *_FP8), 2)))
    for source in _FP8:
        for target in FLOATS:
            in_triton = _cast(source, target).but(
                function="triton_cast", note="a kernel written in Triton"
            )
            yield in_triton.but(compiled=True, in_triton=True, devices=("cuda", "hip"))
    there_and_back = call(normal(7, WIDTH)).but(function="round_trip", definition=_round_to_bf16)
    yield there_and_back.but(compiled=True, formats=("f32",), full_precision=True)


ROWS = (Row("Tensor.to", _cases, format_is_a_choice=False),)

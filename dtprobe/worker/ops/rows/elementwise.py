"""Elementwise functions, each on every value of the 16-bit formats."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ....shared.type_names import TYPES
from .. import edges
from ..cases import FLOATS, Case, Input, Row, call, normal, uniform

WIDTH = 37
_ANY, _POSITIVE, _UNIT = (-4.0, 4.0), (0.1, 4.0), (-0.9, 0.9)
_NORMAL, _ABOVE_ZERO = normal(7, WIDTH), uniform(7, WIDTH, low=0.25, high=3)


def every_value(format: str, *, shuffled: bool = False) -> Input:
    count = 2**16 if format in FLOATS else 2**8
    return Input((count,), "every_value", (TYPES[format], shuffled))


def _on_every_value(*args: Any, inputs: int = 1, **options: Any) -> Iterator[Case]:
    for name in FLOATS:
        values = [every_value(name, shuffled=bool(at)) for at in range(inputs)]
        case = call(*values, *args, **options)
        yield case.but(note="every value of the type", formats=(name,), full_precision=True)


def _edges(case: Case, *, large: bool = False) -> Iterator[Case]:
    yield from edges.plain(case)
    yield from edges.views(case, backward=False)
    # A kernel sees a contiguous tensor as one row, whose tail goes through other code.
    line = case.with_inputs(lambda _, each: replace(each, shape=(WIDTH,)))
    yield from edges.odd_sizes(line, WIDTH, backward=False)
    yield from edges.special_values(line)
    yield line.resized({WIDTH: 2**15 + 1})
    yield from edges.both_ways(line.resized({WIDTH: 2**16 + 7}))
    if large:
        yield from edges.large(case.resized({7: 61, WIDTH: 1024}))


def _unary(
    domain: tuple[float, float], *args: Any, compiled: bool = False, large: bool = False
) -> Iterator[Case]:
    exhaustive = list(_on_every_value(*args))
    yield from exhaustive
    for case in exhaustive[:2]:
        # A strided input takes the scalar code, and not the vector code.
        yield case.with_input(0, "every value of the type, in a view", layout="every_other")
    yield from _edges(call(uniform(7, WIDTH, low=domain[0], high=domain[1]), *args), large=large)
    if compiled:
        yield from edges.compiled(*exhaustive)


def _gelu() -> Iterator[Case]:
    for case in _unary(_ANY, compiled=True, large=True):
        # Infinity shows a known bug, and has a case of its own. Here it would hide any other fault.
        is_exhaustive = case.inputs[0].values == "every_value"
        yield case.with_input(0, change=("without", math.inf)) if is_exhaustive else case
    yield from _on_every_value(approximate="tanh")
    yield from edges.plain(call(normal(7, WIDTH, scale=2), approximate="tanh"))


def _silu() -> Iterator[Case]:
    yield from _unary(_ANY)
    gated = call(normal(7, 1027), normal(7, 1027))
    gated = gated.but(
        function="gated_silu", definition=lambda gate, x: gate / (1 + np.exp(-gate)) * x
    )
    yield from edges.compiled(*edges.both_ways(gated))


def _binary(
    *scalars: float, x: Input = _NORMAL, y: Input = _NORMAL, large: bool = False
) -> Iterator[Case]:
    yield from _edges(call(x, y), large=large)
    yield from _on_every_value(inputs=2)
    yield from edges.both_ways(*(call(x, replace(y, shape=each)) for each in ((WIDTH,), (7, 1))))
    yield call(x, replace(y, shape=()))
    yield call(x, replace(y, dtype="f32")).but(note="mixed types", formats=("bf16", "f16"))
    for scalar in scalars:
        yield from edges.both_ways(call(x, scalar).but(full_precision=True))


def _sub(*, large: bool = False) -> Iterator[Case]:
    yield from _binary(0.3, large=large)
    yield from edges.both_ways(call(_NORMAL, _NORMAL, alpha=0.25))


def _add() -> Iterator[Case]:
    yield from _sub(large=True)
    yield _in_place("Tensor.add_")
    yield from edges.compiled(call(_NORMAL, _NORMAL).but(full_precision=True))


def _div() -> Iterator[Case]:
    yield from _binary(0.3, y=_ABOVE_ZERO)
    yield from edges.compiled(call(_NORMAL, _ABOVE_ZERO).but(full_precision=True))


def _in_place(function: str) -> Case:
    return call(_NORMAL, _NORMAL).but(function=function).with_input(0, layout="sliced")


def _ternary(**options: float) -> Iterator[Case]:
    return _edges(call(_NORMAL, _NORMAL, uniform(7, WIDTH, low=0.25, high=1), **options))


def _unary_rows(functions: str, domain: tuple[float, float], **options: bool) -> list[Row]:
    return [Row(each, partial(_unary, domain, **options)) for each in functions.split()]


ROWS = (
    *_unary_rows("abs neg floor ceil round", _ANY),
    *_unary_rows("reciprocal sqrt", _POSITIVE),
    *_unary_rows("rsqrt", _POSITIVE, compiled=True),
    *_unary_rows("exp", _ANY, compiled=True),
    *_unary_rows("exp2 expm1", _ANY),
    *_unary_rows("log", _POSITIVE, compiled=True),
    *_unary_rows("log2 log1p", _POSITIVE),
    *_unary_rows("sin", _ANY, compiled=True),
    *_unary_rows("cos", _ANY),
    *_unary_rows("tan", _UNIT),
    *_unary_rows("atan", _ANY),
    *_unary_rows("tanh erf sigmoid", _ANY, compiled=True),
    *_unary_rows("F.relu F.leaky_relu F.elu F.softplus F.logsigmoid F.mish", _ANY),
    # Its gradient jumps at 3 and -3, where two values are right.
    *_unary_rows("F.hardswish", (-2.9, 2.9)),
    Row("F.gelu", _gelu),
    Row("F.silu", _silu),
    Row("clamp", partial(_unary, _ANY, -1.5, 2.0)),
    Row("add", _add),
    Row("sub", _sub),
    Row("mul", lambda: [*_binary(0.3), _in_place("Tensor.mul_")]),
    Row("div", _div),
    Row("pow", partial(_binary, 2, 3, 0.5, -0.5, 1.75, x=_ABOVE_ZERO)),
    Row("maximum", _binary),
    Row("minimum", _binary),
    Row("addcmul", partial(_ternary, value=0.5)),
    Row("addcdiv", partial(_ternary, value=0.5)),
    Row("lerp", _ternary),
)

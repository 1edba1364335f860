"""Elementwise functions, each on every value of the 16-bit formats."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ....shared.type_names import TYPES
from .. import edges
from ..cases import FLOATS, Case, Input, Row, call, normal, uniform

WIDTH = 37
_ANY, _POSITIVE, _UNIT = (-4.0, 4.0), (0.1, 4.0), (-0.9, 0.9)
_COMPILED = ("exp", "log", "tanh", "erf", "sin", "rsqrt", "sigmoid", "gelu")
_LARGE = ("gelu", "add")


def _erf(x: Any) -> Any:
    return np.fromiter(map(math.erf, x.ravel().tolist()), float).reshape(x.shape)


def _erfc(x: Any) -> Any:
    return np.fromiter(map(math.erfc, x.ravel().tolist()), float).reshape(x.shape)


def sigmoid(x: Any) -> Any:
    return 1 / (1 + np.exp(-x))


def softplus(x: Any) -> Any:
    return np.logaddexp(0, x)


def gelu(x: Any, approximate: str = "none") -> Any:
    if approximate == "tanh":
        return x * sigmoid(2 * math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))
    return x * _erfc(-x / math.sqrt(2)) / 2


def every_value(name: str, *, shuffled: bool = False) -> Input:
    count = 2**16 if name in FLOATS else 2**8
    return Input((count,), "every_value", (TYPES[name], shuffled))


def _on_every_value(*args: Any, inputs: int = 1, **options: Any) -> Iterator[Case]:
    for name in FLOATS:
        values = [every_value(name, shuffled=bool(at)) for at in range(inputs)]
        case = call(*values, *args, **options)
        yield case.but(note="every value of the type", formats=(name,), full_precision=True)


def _edges(name: str, case: Case) -> Iterator[Case]:
    yield from edges.plain(case)
    yield from edges.views(case, backward=False)
    # A kernel sees a contiguous tensor as one row, whose tail goes through other code.
    line = case.with_inputs(lambda _, each: replace(each, shape=(WIDTH,)))
    yield from edges.odd_sizes(line, WIDTH, backward=False)
    yield from edges.special_values(line)
    yield line.resized({WIDTH: 2**15 + 1})
    yield from edges.both_ways(line.resized({WIDTH: 2**16 + 7}))
    if name in _LARGE:
        yield from edges.large(case.resized({7: 61, WIDTH: 1024}))


def _unary(name: str, domain: tuple[float, float], *args: Any) -> Iterator[Case]:
    exhaustive = list(_on_every_value(*args))
    yield from exhaustive
    for case in exhaustive[:2]:
        # A strided input takes the scalar code, and not the vector code.
        yield case.with_input(0, "every value of the type, in a view", layout="every_other")
    yield from _edges(name, call(uniform(7, WIDTH, low=domain[0], high=domain[1]), *args))
    if name in _COMPILED:
        yield from edges.compiled(*exhaustive)


def _gelu() -> Iterator[Case]:
    for case in _unary("gelu", _ANY):
        # Infinity shows a known bug, and has a case of its own. Here it would hide any other fault.
        is_exhaustive = case.inputs[0].values == "every_value"
        yield case.with_input(0, change=("without", math.inf)) if is_exhaustive else case
    yield from _on_every_value(approximate="tanh")
    yield from edges.plain(call(normal(7, WIDTH, scale=2), approximate="tanh"))


def _silu() -> Iterator[Case]:
    yield from _unary("silu", _ANY)
    gated = call(normal(7, 1027), normal(7, 1027))
    gated = gated.but(function="gated_silu", definition=lambda gate, x: gate * sigmoid(gate) * x)
    yield from edges.compiled(*edges.both_ways(gated))


def _binary(name: str, *scalars: float) -> Iterator[Case]:
    # The base of a power is positive, and a divisor is away from zero.
    x = uniform(7, WIDTH, low=0.25, high=3) if name == "pow" else normal(7, WIDTH)
    y = uniform(7, WIDTH, low=0.25, high=3) if name == "div" else normal(7, WIDTH)
    yield from _edges(name, call(x, y))
    yield from _on_every_value(inputs=2)
    yield from edges.both_ways(*(call(x, replace(y, shape=each)) for each in ((WIDTH,), (7, 1))))
    yield call(x, replace(y, shape=()))
    yield call(x, replace(y, dtype="f32")).but(note="mixed types", formats=("bf16", "f16"))
    for scalar in scalars:
        yield from edges.both_ways(call(x, scalar).but(full_precision=True))
    if name in ("add", "sub"):
        yield from edges.both_ways(call(x, y, alpha=0.25))
    if name in ("add", "mul"):
        yield call(x, y).but(function=f"Tensor.{name}_").with_input(0, layout="sliced")
    if name in ("add", "div"):
        yield from edges.compiled(call(x, y).but(full_precision=True))


def _ternary(name: str, **options: float) -> Iterator[Case]:
    x = normal(7, WIDTH)
    return _edges(name, call(x, x, uniform(7, WIDTH, low=0.25, high=1), **options))


_UNARY: dict[str, tuple[Callable[..., Any], tuple[float, float]]] = {
    "abs": (np.abs, _ANY),
    "neg": (np.negative, _ANY),
    "floor": (np.floor, _ANY),
    "ceil": (np.ceil, _ANY),
    "round": (np.rint, _ANY),
    "reciprocal": (np.reciprocal, _POSITIVE),
    "sqrt": (np.sqrt, _POSITIVE),
    "rsqrt": (lambda x: 1 / np.sqrt(x), _POSITIVE),
    "exp": (np.exp, _ANY),
    "exp2": (np.exp2, _ANY),
    "expm1": (np.expm1, _ANY),
    "log": (np.log, _POSITIVE),
    "log2": (np.log2, _POSITIVE),
    "log1p": (np.log1p, _POSITIVE),
    "sin": (np.sin, _ANY),
    "cos": (np.cos, _ANY),
    "tan": (np.tan, _UNIT),
    "atan": (np.arctan, _ANY),
    "tanh": (np.tanh, _ANY),
    "erf": (_erf, _ANY),
    "sigmoid": (sigmoid, _ANY),
    "F.relu": (lambda x: np.maximum(x, 0), _ANY),
    "F.leaky_relu": (lambda x: np.where(x < 0, x / 100, x), _ANY),
    "F.elu": (lambda x: np.where(x < 0, np.expm1(x), x), _ANY),
    "F.softplus": (softplus, _ANY),
    "F.logsigmoid": (lambda x: -softplus(-x), _ANY),
    "F.mish": (lambda x: x * np.tanh(softplus(x)), _ANY),
    # Its slope jumps at 3 and -3, where either side's is right.
    "F.hardswish": (lambda x: x * np.clip(x + 3, 0, 6) / 6, (-2.9, 2.9)),
}

ROWS = (
    *(
        Row(function, definition, partial(_unary, function, domain))
        for function, (definition, domain) in _UNARY.items()
    ),
    Row("F.gelu", gelu, _gelu),
    Row("F.silu", lambda x: x * sigmoid(x), _silu),
    Row("clamp", np.clip, partial(_unary, "clamp", _ANY, -1.5, 2.0)),
    Row("add", lambda x, y, alpha=1: x + alpha * y, partial(_binary, "add", 0.3)),
    Row("sub", lambda x, y, alpha=1: x - alpha * y, partial(_binary, "sub", 0.3)),
    Row("mul", np.multiply, partial(_binary, "mul", 0.3)),
    Row("div", np.divide, partial(_binary, "div", 0.3)),
    Row("pow", np.power, partial(_binary, "pow", 2, 3, 0.5, -0.5, 1.75)),
    Row("maximum", np.maximum, partial(_binary, "maximum")),
    Row("minimum", np.minimum, partial(_binary, "minimum")),
    Row(
        "addcmul", lambda x, a, b, value: x + value * a * b, partial(_ternary, "addcmul", value=0.5)
    ),
    Row(
        "addcdiv", lambda x, a, b, value: x + value * a / b, partial(_ternary, "addcdiv", value=0.5)
    ),
    Row("lerp", lambda x, end, share: x + share * (end - x), partial(_ternary, "lerp")),
)

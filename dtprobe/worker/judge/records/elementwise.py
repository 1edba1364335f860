"""Arithmetic, the functions of the C library, and activations."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from ..axes import beside_dim
from ..definitions import PlainCall, defined
from ..record import EXACT, FORMULA, ROUNDED, SUMMED, Accuracy, Domain


def _of_each(function: Callable[[float], float]) -> Callable[[Any], Any]:
    """Apply a function of Python's `math` that numpy lacks."""
    return lambda x: np.fromiter(map(function, x.ravel().tolist()), float).reshape(x.shape)


def sigmoid(x: Any) -> Any:
    return 1 / (1 + np.exp(-x))


def softplus(x: Any) -> Any:
    return np.logaddexp(0, x)


def silu(x: Any) -> Any:
    return x * sigmoid(x)


def gelu(x: Any, approximate: str = "none", erfc: Any = None) -> Any:
    if approximate == "tanh":
        return x * sigmoid(2 * math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))
    return x / 2 * (erfc or _of_each(math.erfc))(-x / math.sqrt(2))


def _nan_to_num(call: Any, result: Any) -> PlainCall:
    largest = torch.finfo(result.dtype).max
    high = largest if call.posinf is None else call.posinf
    low = -largest if call.neginf is None else call.neginf
    return PlainCall("nan_to_num", torch.nan_to_num, (call.self, call.nan, high, low), {}, result)


def _dropout(call: Any, result: Any) -> PlainCall:
    """The kernel also returns the mask that it drew."""
    scale = 1 if call.train is False else 1 / (1 - call.p) if call.p < 1 else 0
    args = (call.input, result[1])
    return PlainCall(
        "masked_scale", lambda values, kept: values * kept * scale, args, {}, result[:1]
    )


# Python's erfc is too slow for a program's tensors.
_plain_gelu = defined(
    gelu, "self approximate", erfc=lambda x: torch.from_numpy(np.asarray(x)).erfc().numpy()
)
# The CPU's kernel reads a buffer that a GPU leaves empty.
_plain_log_sigmoid_backward = defined(
    lambda gradient, x: gradient * sigmoid(-x), "grad_output self"
)

_BY_ZERO = Domain("It divides by zero", 1, lambda x: x == 0)
_LOGARITHM = Domain("It takes the logarithm of zero or less", 0, lambda x: x <= 0)
_ROOT = Domain("It takes the square root of a negative number", 0, lambda x: x < 0)
_BY_ROOT = Domain("It divides by the square root of zero or less", 0, lambda x: x <= 0)
_POWER = Domain("It takes a negative or fractional power of zero or less", 0, lambda x: x <= 0)
_PROBABILITY = Domain("Its input is not between 0 and 1", 0, lambda x: not 0 < x < 1)

_SUM = FORMULA.but(joins=True, builds_masks=True)
# These can overflow or leave their domain.
_UNBOUNDED = ROUNDED.but(needs_its_target=True)
_UNBOUNDED_FORMULA = FORMULA.but(needs_its_target=True)
# These add 1 on the way, as in x * (1 + erf(x)) or exp(x) - 1, so a tiny result loses its digits.
_ADDS_ONE = FORMULA.but(least_error=lambda _: 16)
# GELU's tanh(x**3) and a sigmoid's 1 / (1 + exp(x)) are right even for an infinity.
_CUBE, _EXP = ("pow", "mul"), ("exp",)
# Gradient clipping caps a ratio that may be infinite.
_RATIOS = ("mul", "div", "reciprocal", "exp")
RECORDS = (
    EXACT.named("abs", definition=np.abs, precedes_comparison=True),
    EXACT.named("neg", definition=np.negative),
    EXACT.named("floor", definition=np.floor),
    EXACT.named("ceil", definition=np.ceil),
    EXACT.named("maximum", definition=np.maximum),
    EXACT.named("minimum", definition=np.minimum),
    EXACT.named("clamp clamp_min clamp_max", definition=np.clip, caps=_RATIOS),
    EXACT.named("sign trunc fmax fmin"),
    SUMMED.named("lt le gt ge", orders=True),
    SUMMED.named("nan_to_num", plain=_nan_to_num),
    # Arithmetic.
    _SUM.named("add", definition=lambda x, y, alpha=1: x + alpha * y),
    _SUM.named("sub", definition=lambda x, y, alpha=1: x - alpha * y),
    _SUM.named("rsub"),
    ROUNDED.named("mul", definition=np.multiply, builds_masks=True, scales=1),
    FORMULA.named(
        "div", definition=np.divide, domain=_BY_ZERO, builds_masks=True, forgives=_EXP, scales=-1
    ),
    FORMULA.named("remainder fmod", domain=_BY_ZERO),
    FORMULA.named("round", definition=np.rint),
    FORMULA.named("lerp", definition=lambda x, end, share: x + share * (end - x)),
    FORMULA.named("addcmul", definition=lambda x, a, b, value: x + value * a * b),
    FORMULA.named(
        "addcdiv",
        definition=lambda x, a, b, value: x + value * a / b,
        domain=_BY_ZERO._replace(argument=2),
    ),
    FORMULA.named("atan2 hypot floor_divide"),
    # Powers and logarithms.
    _UNBOUNDED.named(
        "reciprocal", definition=np.reciprocal, domain=_BY_ZERO._replace(argument=0), forgives=_EXP
    ),
    _UNBOUNDED.named("sqrt", definition=np.sqrt, domain=_ROOT),
    _UNBOUNDED.named("rsqrt", definition=lambda x: 1 / np.sqrt(x), domain=_BY_ROOT),
    _UNBOUNDED_FORMULA.named("pow", definition=np.power, domain=_POWER),
    _UNBOUNDED.named("exp", definition=np.exp, exponentiates=True),
    _UNBOUNDED.named("exp2", definition=np.exp2, exponentiates=True),
    _UNBOUNDED.named("expm1", definition=np.expm1, exponentiates=True),
    _UNBOUNDED.named("log", definition=np.log, domain=_LOGARITHM),
    _UNBOUNDED.named("log2", definition=np.log2, domain=_LOGARITHM),
    _UNBOUNDED.named("log10", domain=_LOGARITHM),
    _UNBOUNDED.named(
        "log1p", definition=np.log1p, domain=_LOGARITHM._replace(excludes=lambda x: x <= -1)
    ),
    _UNBOUNDED_FORMULA.named("xlogy", domain=_LOGARITHM._replace(argument=1)),
    _ADDS_ONE.named("logit", domain=_PROBABILITY, needs_its_target=True),
    FORMULA.named("logaddexp", exponentiates=True),
    SUMMED.named("logaddexp2", exponentiates=True),
    # Trigonometry and special functions.
    ROUNDED.named("sin", definition=np.sin),
    ROUNDED.named("cos", definition=np.cos),
    _UNBOUNDED.named("tan", definition=np.tan),
    ROUNDED.named("atan", definition=np.arctan),
    ROUNDED.named("asinh"),
    _UNBOUNDED.named("square sinh cosh"),
    _UNBOUNDED.named(
        "acos asin", domain=Domain("Its input is beyond -1 or 1", 0, lambda x: x * x > 1)
    ),
    _UNBOUNDED.named(
        "atanh", domain=Domain("Its input is at or beyond -1 or 1", 0, lambda x: x * x >= 1)
    ),
    _UNBOUNDED.named("acosh", domain=Domain("Its input is below 1", 0, lambda x: x < 1)),
    _ADDS_ONE.named("erf", definition=_of_each(math.erf)),
    _UNBOUNDED_FORMULA.named("erfinv"),
    SUMMED.named("lgamma digamma", needs_its_target=True),
    _ADDS_ONE.named("ndtr special_ndtr", accuracy=Accuracy.SUMMED),
    # Activations.
    EXACT.named("relu", definition=lambda x: np.maximum(x, 0)),
    ROUNDED.named("tanh", definition=np.tanh, forgives=_CUBE),
    ROUNDED.backward().named("tanh_backward", forgives=_CUBE),
    FORMULA.named("sigmoid", definition=sigmoid, exponentiates=True),
    FORMULA.named("silu", definition=silu, plain=defined(silu, "self")),
    FORMULA.named("leaky_relu", definition=lambda x: np.where(x < 0, x / 100, x)),
    FORMULA.named("hardswish", definition=lambda x: x * np.clip(x + 3, 0, 6) / 6, elementwise=True),
    FORMULA.backward().named("hardswish_backward", elementwise=True),
    FORMULA.named("softsign hardtanh relu6 erfc"),
    _ADDS_ONE.named("gelu", definition=gelu, plain=_plain_gelu, elementwise=True),
    _ADDS_ONE.named("elu", definition=lambda x: np.where(x < 0, np.expm1(x), x)),
    _ADDS_ONE.named("softplus", definition=softplus),
    _ADDS_ONE.named("mish", definition=lambda x: x * np.tanh(softplus(x))),
    _ADDS_ONE.named("logsigmoid", definition=lambda x: -softplus(-x)),
    _ADDS_ONE.named("hardsigmoid", exponentiates=True),
    _ADDS_ONE.named("selu celu"),
    SUMMED.named("log_sigmoid_forward", exponentiates=True, has_scratch_outputs=True),
    SUMMED.backward().named(
        "log_sigmoid_backward", plain=_plain_log_sigmoid_backward, exponentiates=True
    ),
    SUMMED.named("threshold"),
    SUMMED.named("glu", ways_to_cut=beside_dim(1, default=-1)),
    SUMMED.backward().named("glu_backward_jvp"),
    SUMMED.named("native_dropout", plain=_dropout, has_dropout=True, elementwise=True),
    SUMMED.named("fused_dropout", has_dropout=True),
)

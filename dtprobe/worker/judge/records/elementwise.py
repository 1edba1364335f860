"""Arithmetic, the functions of the C library, and activations."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from ..axes import beside_dim
from ..definitions import PlainCall, defined
from ..output import Output
from ..record import EXACT, FORMULA, ROUNDED, SUMMED, Accuracy, Arithmetic, Domain, Magnifier
from ..reference import is_inexact, map_tensors, to_array


def _of_each(function: Callable[[float], float]) -> Callable[[Any], Any]:
    """Apply a function of Python's `math` that numpy lacks."""
    return lambda x: np.fromiter(map(function, x.ravel().tolist()), float).reshape(x.shape)


def clamp(x: Any, low: Any = None, high: Any = None) -> Any:
    x = x if low is None else np.maximum(x, low)
    return x if high is None else np.minimum(x, high)


def divide(x: Any, y: Any, rounding_mode: str | None = None) -> Any:
    if rounding_mode != "trunc":
        return x // y if rounding_mode else x / y
    return (x - np.fmod(x, y)) // y if np.result_type(x, y).kind in "iu" else np.trunc(x / y)


def _divides_by_zero(output: Output) -> Any:
    """For integers a CPU raises an error, and a GPU returns anything."""
    return np.asarray(map_tensors(to_array, output.reference.arguments[0][1]) == 0)


def power(x: Any, y: Any) -> Any:
    if np.result_type(x, y).kind == "i":
        # A negative power is truncated to zero, unless its base is 1 or -1.
        return np.where((y < 0) & (np.abs(x) != 1), 0, np.power(x, np.where(y < 0, y & 1, y)))
    # torch takes these for roots, which differ from powers at minus infinity.
    return np.sqrt(x) ** (2 * y) if isinstance(y, float) and abs(y) == 0.5 else np.power(x, y)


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
    largest = torch.finfo(result.dtype).max if is_inexact(result) else 0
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

_ADD_EPSILON = "If it can rightly be zero, add an epsilon to it."
_BY_ZERO = Domain("It divides by zero", 1, lambda x: x == 0, way_out=_ADD_EPSILON)
_LOGARITHM = Domain(
    "It takes the logarithm of zero or less",
    0,
    lambda x: x <= 0,
    way_out="If it can rightly be zero, clamp it, or use `xlogy` or `kl_div` for `p * log(p)`.",
)
_ROOT = Domain("It takes the square root of a negative number", 0, lambda x: x < 0)
_BY_ROOT = Domain(
    "It divides by the square root of zero or less", 0, lambda x: x <= 0, way_out=_ADD_EPSILON
)
_POWER = Domain("It takes a negative or fractional power of zero or less", 0, lambda x: x <= 0)
_PROBABILITY = Domain("Its input is not between 0 and 1", 0, lambda x: not 0 < x < 1)
_SINE = Domain("Its input is beyond -1 or 1", 0, lambda x: x * x > 1)

_FOR_ONE_MINUS = "For `1 - exp(x)` use `expm1`, and for `1 - sigmoid(x)` use `sigmoid(-x)`."
_FOR_LOGARITHM = "For a probability or `1 + x`, use `logsigmoid`, `log_softmax` or `log1p`."
_FOR_ARC = "Any type can round a cosine past 1, so clamp it, or get the angle from `atan2`."
_FOR_ROOT = "For a variance use `var()`, and for a distance `(x - y).norm()`."

_DIVIDES = FORMULA.but(domain=_BY_ZERO, ties=_divides_by_zero, stable_form=_FOR_ONE_MINUS)
_ADDS, _SCALES = FORMULA.but(arithmetic=Arithmetic.ADDS), Arithmetic.SCALES
_SUM = _ADDS.but(
    joins=True, builds_masks=True, magnifies=Magnifier.DIFFERENCE, stable_form=_FOR_ONE_MINUS
)
_PERIODIC = ROUNDED.but(magnifies=Magnifier.ANGLE)
# These can overflow or leave their domain.
_UNBOUNDED = ROUNDED.but(needs_its_target=True)
_UNBOUNDED_FORMULA = FORMULA.but(needs_its_target=True)
_EXPONENTIAL = _UNBOUNDED.but(exponentiates=True, magnifies=Magnifier.EXPONENT)
_NEAR_ONE = _UNBOUNDED.but(magnifies=Magnifier.NEAR_ONE)
_LOG = _NEAR_ONE.but(domain=_LOGARITHM, stable_form=_FOR_LOGARITHM)
_ARC = _NEAR_ONE.but(domain=_SINE, stable_form=_FOR_ARC)
# These add 1 on the way, as in x * (1 + erf(x)) or exp(x) - 1, so a tiny result loses its digits.
_ADDS_ONE = FORMULA.but(least_error=lambda _: 16)
# GELU's tanh(x**3) and a sigmoid's 1 / (1 + exp(x)) are right even for an infinity.
_CUBE, _EXP = ("pow", "mul"), ("exp",)
# Gradient clipping caps a ratio that may be infinite.
_RATIOS = ("mul", "div", "reciprocal", "exp")
RECORDS = (
    EXACT.defined("abs", np.abs, precedes_comparison=True, drops_sign=True),
    EXACT.defined("neg", np.negative, arithmetic=_SCALES),
    EXACT.defined("floor", np.floor, quantises=True),
    EXACT.defined("ceil", np.ceil, quantises=True),
    EXACT.defined("maximum", np.maximum),
    EXACT.defined("minimum", np.minimum),
    EXACT.defined("clamp clamp_min", clamp, caps=_RATIOS, arithmetic=_SCALES),
    EXACT.defined("clamp_max", np.minimum, caps=_RATIOS, arithmetic=_SCALES),
    EXACT.named("sign trunc", quantises=True),
    EXACT.named("fmax fmin"),
    SUMMED.named("nan_to_num", plain=_nan_to_num),
    # Arithmetic.
    _SUM.defined("add", lambda x, y, alpha=1: x + alpha * y),
    _SUM.defined("sub", lambda x, y, alpha=1: x - alpha * y),
    _SUM.defined("rsub", lambda x, y, alpha=1: y - alpha * x),
    ROUNDED.defined("mul", np.multiply, builds_masks=True, scales=1, arithmetic=_SCALES),
    _DIVIDES.defined(
        "div", divide, builds_masks=True, forgives=_EXP, scales=-1, arithmetic=_SCALES
    ),
    _DIVIDES.defined("remainder", np.remainder, magnifies=Magnifier.ANGLE),
    _DIVIDES.defined("fmod", np.fmod, magnifies=Magnifier.ANGLE),
    FORMULA.defined("floor_divide", np.floor_divide, elementwise=True, ties=_divides_by_zero),
    FORMULA.named("round", definition=np.rint, quantises=True),
    _ADDS.named("lerp", definition=lambda x, end, share: x + share * (end - x)),
    _ADDS.named("addcmul", definition=lambda x, a, b, value: x + value * a * b),
    _ADDS.named(
        "addcdiv",
        definition=lambda x, a, b, value: x + value * a / b,
        domain=_BY_ZERO._replace(argument=2),
    ),
    FORMULA.defined("atan2", np.arctan2),
    FORMULA.defined("hypot", np.hypot),
    # Powers and logarithms.
    _UNBOUNDED.defined(
        "reciprocal", np.reciprocal, domain=_BY_ZERO._replace(argument=0), forgives=_EXP
    ),
    _UNBOUNDED.defined("sqrt", np.sqrt, domain=_ROOT, stable_form=_FOR_ROOT),
    _UNBOUNDED.defined("rsqrt", lambda x: 1 / np.sqrt(x), domain=_BY_ROOT, stable_form=_FOR_ROOT),
    _UNBOUNDED_FORMULA.defined(
        "pow", power, domain=_POWER, drops_sign=True, magnifies=Magnifier.NEAR_ONE
    ),
    _EXPONENTIAL.defined("exp", np.exp),
    _EXPONENTIAL.defined("exp2", np.exp2),
    _UNBOUNDED.defined("expm1", np.expm1, exponentiates=True),
    _LOG.defined("log", np.log),
    _LOG.defined("log2", np.log2),
    _LOG.defined("log10", np.log10),
    _UNBOUNDED.defined("log1p", np.log1p, domain=_LOGARITHM._replace(excludes=lambda x: x <= -1)),
    _UNBOUNDED_FORMULA.named("xlogy", domain=_LOGARITHM._replace(argument=1)),
    _ADDS_ONE.named("logit", domain=_PROBABILITY, needs_its_target=True),
    FORMULA.named("logaddexp", exponentiates=True),
    SUMMED.named("logaddexp2", exponentiates=True),
    # Trigonometry and special functions.
    _PERIODIC.defined("sin", np.sin),
    _PERIODIC.defined("cos", np.cos),
    SUMMED.named("polar", magnifies=Magnifier.ANGLE),
    _PERIODIC.defined("tan", np.tan, needs_its_target=True),
    ROUNDED.defined("atan", np.arctan),
    ROUNDED.defined("asinh", np.arcsinh),
    _UNBOUNDED.named("square"),
    _UNBOUNDED.defined("sinh", np.sinh),
    _UNBOUNDED.defined("cosh", np.cosh),
    _ARC.defined("acos", np.arccos),
    _ARC.defined("asin", np.arcsin),
    _UNBOUNDED.defined(
        "atanh",
        np.arctanh,
        domain=Domain("Its input is at or beyond -1 or 1", 0, lambda x: x * x >= 1),
    ),
    _UNBOUNDED.defined(
        "acosh", np.arccosh, domain=Domain("Its input is below 1", 0, lambda x: x < 1)
    ),
    _ADDS_ONE.named("erf", definition=_of_each(math.erf)),
    _UNBOUNDED_FORMULA.named("erfinv"),
    SUMMED.named("lgamma digamma", needs_its_target=True),
    _ADDS_ONE.named("ndtr special_ndtr", accuracy=Accuracy.SUMMED),
    # Activations.
    EXACT.defined("relu", lambda x: np.maximum(x, 0)),
    ROUNDED.defined("tanh", np.tanh, forgives=_CUBE),
    ROUNDED.backward().named("tanh_backward", forgives=_CUBE),
    FORMULA.defined("sigmoid", sigmoid, exponentiates=True),
    FORMULA.named("silu", definition=silu, plain=defined(silu, "self")),
    FORMULA.defined("leaky_relu", lambda x, slope=0.01: np.where(x < 0, x * slope, x)),
    FORMULA.defined("hardtanh", lambda x, low=-1, high=1: clamp(x, low, high)),
    FORMULA.defined("hardshrink", lambda x, limit=0.5: np.where(np.abs(x) <= limit, 0, x)),
    FORMULA.defined("softshrink", lambda x, limit=0.5: x - np.clip(x, -limit, limit)),
    FORMULA.defined("hardswish", lambda x: x * np.clip(x + 3, 0, 6) / 6, elementwise=True),
    FORMULA.backward().named("hardswish_backward", elementwise=True),
    FORMULA.named("softsign relu6 erfc"),
    _ADDS_ONE.named("gelu", definition=gelu, plain=_plain_gelu, elementwise=True),
    _ADDS_ONE.named("elu", definition=lambda x: np.where(x < 0, np.expm1(x), x)),
    _ADDS_ONE.named("softplus", definition=softplus),
    _ADDS_ONE.defined("mish", lambda x: x * np.tanh(softplus(x))),
    _ADDS_ONE.named("logsigmoid", definition=lambda x: -softplus(-x)),
    _ADDS_ONE.defined("hardsigmoid", lambda x: np.clip(x + 3, 0, 6) / 6, exponentiates=True),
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

"""Departures that PyTorch documents or calls intended. Only these excuse a result.

Those of a single operation are the `quirks` of its record.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from typing import Any

import torch

from .record import Products, Record
from .tolerance import Precision, limits_of
from .verdicts import Behaviour

ACCURACY_NOTE = "PyTorch's 'Numerical accuracy' note"
_TF32_EPSILON = 2.0**-10

TF32_CONVOLUTION = Behaviour(
    "tf32",
    "f32 convolutions round their inputs to TF32, which keeps 11 bits",
    ACCURACY_NOTE,
    "set torch.backends.cudnn.allow_tf32 = False",
)
TF32_MATMUL = Behaviour(
    "tf32",
    "f32 matmuls round their inputs to TF32, which keeps 11 bits",
    ACCURACY_NOTE,
    'call torch.set_float32_matmul_precision("highest")',
)
TF32_RNN = Behaviour(
    "tf32",
    "f32 RNNs round their inputs to TF32, which keeps 11 bits",
    ACCURACY_NOTE,
    TF32_CONVOLUTION.remedy,
)
COMPILED_FLUSH = Behaviour(
    "flushes-subnormals",
    "compiled GPU kernels take f32's subnormal values for zero",
    "pytorch/pytorch#185878",
    "set torch._inductor.config.eager_numerics.disable_ftz = True, where the release has it",
)
CHOSEN_FLUSH = Behaviour(
    "flushes-subnormals",
    "the CPU has been set to take subnormal values for zero",
    "the documentation of torch.set_flush_denormal",
    "call torch.set_flush_denormal(False)",
)
METAL_FLUSH = Behaviour(
    "flushes-subnormals",
    "Apple's GPUs may take subnormal values for zero",
    "the Metal Shading Language Specification",
    "run the operation on the CPU",
)
# `ops` looks for these two itself. The judge calls a saturated value an overflow, and cannot see
# that a cast was dropped.
SATURATION = Behaviour(
    "saturates",
    "casts to fp8 give the largest value in the place of a NaN or an infinity",
    "pytorch/ao#1911 and pytorch/pytorch#178817",
    "check the range before the cast",
)
DROPPED_CAST = Behaviour(
    "drops-casts",
    "torch.compile leaves out a cast to a narrow type that is followed by a cast back",
    "pytorch/pytorch#183761",
    "set torch._inductor.config.emulate_precision_casts = True",
)


def excuses(
    record: Record, result: Any, precision: Precision, *, compiled: bool
) -> Iterator[tuple[Behaviour, Precision]]:
    """Yield each behaviour that applies to a call, with the precision that it leaves."""
    device = result.device.type
    if result.dtype == torch.float32 and record.products is not Products.NONE:
        for behaviour in reduced_f32_modes(record.products, device):
            epsilon = epsilon_of(behaviour)
            yield behaviour, precision._replace(storage=max(precision.storage, epsilon))
    for quirk in record.quirks:
        if quirk.applies(result):
            yield quirk.behaviour, precision._replace(**quirk.allows)
    # The processor's setting flushes Python's own subnormals too.
    if device == "cpu" and sys.float_info.min / 2 == 0:
        yield CHOSEN_FLUSH, precision._replace(flushes=True)
    if device == "mps":
        yield METAL_FLUSH, precision._replace(flushes=True)
    elif compiled and device != "cpu":
        yield COMPILED_FLUSH, precision._replace(flushes=True)


def epsilon_of(mode: Behaviour) -> float:
    """`mode` is one of `reduced_f32_modes`."""
    return _TF32_EPSILON if mode.name == "tf32" else limits_of(torch.bfloat16).epsilon


def reduced_f32_modes(products: Products, device: str) -> Iterator[Behaviour]:
    """Yield the switches that are on and let this call round its f32 inputs to fewer bits."""
    family = {Products.CONVOLUTION: "conv", Products.RNN: "rnn"}.get(products)
    if device == "cuda":
        cudnn = torch.backends.cudnn
        if family and _uses_tf32(cudnn, getattr(cudnn, family, None)):
            yield TF32_CONVOLUTION if family == "conv" else TF32_RNN
        # Without cuDNN, convolutions and RNNs are made of matmuls.
        if _uses_tf32(torch.backends.cuda.matmul, torch.backends.cuda.matmul):
            yield TF32_MATMUL
    elif device in ("cpu", "xpu"):
        for each in filter(None, (family, "matmul")):
            yield from _onednn_modes(each, device)


def _uses_tf32(older: Any, newer: Any) -> bool:
    """From torch 2.9 there is `fp32_precision`. Once it is set, the older flag raises an error."""
    if hasattr(torch.backends, "fp32_precision"):
        return bool(newer.fp32_precision == "tf32")
    return bool(older.allow_tf32)


def _onednn_modes(family: str, device: str) -> Iterator[Behaviour]:
    """`family` is "matmul", "conv" or "rnn"."""
    onednn, source = torch.backends.mkldnn, "PyTorch's 'MKLDNN backend' note"
    if hasattr(torch.backends, "fp32_precision"):
        remedy = f'set torch.backends.mkldnn.{family}.fp32_precision = "ieee"'
        yield from _onednn_mode(getattr(onednn, family).fp32_precision, source, remedy)
    elif family == "matmul" and torch.get_float32_matmul_precision() == "medium":
        source = "the documentation of torch.set_float32_matmul_precision"
        yield from _onednn_mode("bf16", source, TF32_MATMUL.remedy)
    if device == "xpu" and getattr(onednn, "allow_tf32", False):
        yield from _onednn_mode("tf32", source, "set torch.backends.mkldnn.allow_tf32 = False")
    for variable in ("ONEDNN_DEFAULT_FPMATH_MODE", "DNNL_DEFAULT_FPMATH_MODE"):
        mode = os.environ.get(variable, "").lower().replace("any", "bf16")
        source = "oneDNN's guide to its floating-point math mode"
        yield from _onednn_mode(mode, source, f"unset {variable}")


def _onednn_mode(mode: str, source: str, remedy: str) -> Iterator[Behaviour]:
    if mode == "tf32":
        yield Behaviour(
            "tf32", "oneDNN rounds f32 inputs to TF32, which keeps 11 bits", source, remedy
        )
    elif mode == "bf16":
        yield Behaviour("bf16-matmul", "oneDNN rounds f32 inputs to bf16", source, remedy)

"""x86's multiply-add instructions (Intel SDM, volume 2)."""

from __future__ import annotations

import ctypes
import os
import sys
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

import numpy as np

from dtprobe.backends.arithmetic.instructions import (
    Blocking,
    Fragment,
    Layout,
    MultiplyAddInstruction,
    Registers,
    dot_product,
    fused,
    intrinsic,
    lanewise,
    llvm_fma,
)
from dtprobe.backends.ir import FLOAT_TYPES, Builder, Value, constant
from dtprobe.backends.target import Target
from dtprobe.catalog import cpus, rounding_models
from dtprobe.core.formats import BF16, F16, F32, F64, I32, INT8, U8, Format
from dtprobe.core.operations import MultiplyAdd
from dtprobe.core.problems import RunError

# Twelve sums hide the latency of two pipelines, and fit in 16 registers with their operands.
_TWELVE_SUMS = Blocking(4, 3)
# A separate multiply and add need one more register, for the product.
_NINE_SUMS = Blocking(3, 3)
# A tile register at its largest: 16 rows of 64 bytes.
_ROWS, _ROW_BYTES = 16, 64
_FIRST_TILE = {"c": 0, "a": 4, "b": 6}
# Linux's Documentation/arch/x86/xstate.rst.
_SYS_ARCH_PRCTL, _ARCH_REQ_XCOMP_PERM, _XFEATURE_XTILEDATA = 158, 0x1023, 18


def table(target: Target, features: Collection[str]) -> Iterator[MultiplyAddInstruction]:
    yield from _float_instructions(target)
    if target.has("avx512bf16"):
        yield MultiplyAddInstruction(
            kind="dot",
            name="vdpbf16ps",
            operation=dot_product(BF16, 2),
            model=rounding_models.VDPBF16PS,
            layout=lanewise(16, 2),
            registers=intrinsic("llvm.x86.avx512bf16.dpbf16ps.512", "bfloat", "float"),
            blocking=_TWELVE_SUMS,
        )
    has_vnni = target.has("avx512vnni") or target.has("avxvnni")
    yield _vnni(target) if has_vnni else _pmaddwd(target)
    yield from _amx(features)


def _float_instructions(target: Target) -> Iterator[MultiplyAddInstruction]:
    bits = 512 if target.has("avx512f") else 256 if target.has("avx") else 128
    suffixes = {F64: "pd", F32: "ps"}
    if target.has("avx512fp16"):
        suffixes[F16] = "ph"
    for of, suffix in suffixes.items():
        instruction = MultiplyAddInstruction(
            kind="fma",
            name=f"vfmadd231{suffix}",
            operation=fused(of),
            model=rounding_models.FMA,
            layout=lanewise(bits // of.bits, 1),
            registers=llvm_fma(of),
            blocking=_TWELVE_SUMS,
        )
        yield instruction if target.has("fma") else _unfused(target, instruction, suffix)


def _unfused(target: Target, fma: MultiplyAddInstruction, suffix: str) -> MultiplyAddInstruction:
    """A multiply and then an add, which is how a CPU without FMA does a multiply-add."""

    def apply(b: Builder, *words: Value) -> Value:
        x, y, z = (b.view(each, FLOAT_TYPES[fma.operation.a.name]) for each in words)
        return b.op("fadd", b.op("fmul", x, y), z)

    name = f"vmul{suffix}" if target.has("avx") else f"mul{suffix}"
    return replace(
        fma,
        name=name,
        model=rounding_models.UNFUSED,
        registers=Registers(apply),
        blocking=_NINE_SUMS,
    )


def _vnni(target: Target) -> MultiplyAddInstruction:
    bits = 512 if target.has("avx512vnni") else 256
    return MultiplyAddInstruction(
        kind="dot",
        name="vpdpbusd",
        operation=MultiplyAdd(a=U8, b=INT8, sum=I32, terms=4),
        model=rounding_models.WRAPPING,
        layout=lanewise(bits // 32, 4),
        registers=intrinsic(f"llvm.x86.avx512.vpdpbusd.{bits}", "i32", "i32"),
        blocking=_TWELVE_SUMS,
    )


def _pmaddwd(target: Target) -> MultiplyAddInstruction:
    """Without VNNI, int8 is widened to 16 bits and multiplied in pairs.

    `pmaddubsw` takes bytes directly, but it saturates at 16 bits, and so cannot give exact sums.
    """
    if target.has("avx512bw"):
        lanes, name = 16, "llvm.x86.avx512.pmaddw.d.512"
    elif target.has("avx2"):
        lanes, name = 8, "llvm.x86.avx2.pmadd.wd"
    else:
        lanes, name = 4, "llvm.x86.sse2.pmadd.wd"

    def apply(b: Builder, left: Value, right: Value, sums: Value) -> Value:
        x, y = (b.cast("sext", b.view(each, "i8"), "i16") for each in (left, right))
        return b.op("add", sums, b.call(name, "i32", lanes, x, y))

    return MultiplyAddInstruction(
        kind="dot",
        name="vpmaddwd" if target.has("avx") else "pmaddwd",
        operation=dot_product(INT8, 2),
        model=rounding_models.WRAPPING,
        layout=lanewise(lanes, 2),
        registers=Registers(apply),
        blocking=_NINE_SUMS,
    )


def _amx(features: Collection[str]) -> Iterator[MultiplyAddInstruction]:
    of: Format
    for feature, name, of, model in (
        ("amx_fp16", "tdpfp16ps", F16, rounding_models.AMX_FP16),
        ("amx_bf16", "tdpbf16ps", BF16, rounding_models.AMX_BF16),
        ("amx_int8", "tdpbssd", INT8, rounding_models.WRAPPING),
    ):
        if feature in features and cpus.AMX_DISABLED not in features:
            yield MultiplyAddInstruction(
                kind="matrix",
                name=name,
                operation=dot_product(of, 8 * _ROW_BYTES // of.bits),
                model=model,
                layout=_tile_layout(of),
                registers=_Tiles(name),
                blocking=Blocking(2, 2),
                features=f"+amx-tile,+{feature.replace('_', '-')}",
                enable=_ask_for_amx,
            )


def _tile_layout(of: Format) -> Layout:
    """A row of b holds 4 bytes of consecutive k for each n."""
    packed = 32 // of.bits
    by_row = np.arange(_ROWS * _ROWS * packed)
    b = by_row.reshape(_ROWS, _ROWS, packed).swapaxes(0, 1).ravel()
    return Layout(tiles=1, m=_ROWS, n=_ROWS, a=by_row, b=b, c=np.arange(_ROWS * _ROWS))


class _Tiles(Registers):
    """AMX's eight tile registers. An operand is the number of its tile."""

    def __init__(self, name: str) -> None:
        self._name = name

    def begin(self, b: Builder) -> None:
        # Palette 1, and from bytes 16 and 48 each tile's row length and rows.
        config = [1, *[0] * 15, *[_ROW_BYTES, 0] * 8, *[0] * 16, *[_ROWS] * 8, *[0] * 8]
        text = ", ".join(f"i8 {byte}" for byte in config)
        b.call_for_effect("llvm.x86.ldtilecfg", b.spill(Value(f"<{text}>", "i8", len(config))))

    def load(self, b: Builder, buffer: Value, index: Value, fragment: Fragment, slot: int) -> Value:
        tile = constant(_FIRST_TILE[fragment.role] + slot, "i8")
        place = b.address(buffer, fragment.element, index)
        b.call_for_effect("llvm.x86.tileloadd64", tile, place, constant(_ROW_BYTES, "i64"))
        return tile

    def step(
        self, b: Builder, pairs: Sequence[tuple[Value, Value, int]], sums: list[Value]
    ) -> list[Value]:
        for left, right, at in pairs:
            b.call_for_effect(f"llvm.x86.{self._name}", constant(at, "i8"), left, right)
        return sums

    def read(self, b: Builder, total: Value, slot: int) -> Value:
        words = _ROWS * _ROW_BYTES // 4
        place, stride = b.reserve("i32", words), constant(_ROW_BYTES, "i64")
        b.call_for_effect("llvm.x86.tilestored64", constant(slot, "i8"), place, stride)
        return b.load(place, constant(0, "i32"), element="i32", lanes=words)

    def end(self, b: Builder) -> None:
        b.call_for_effect("llvm.x86.tilerelease")


def _ask_for_amx() -> None:
    """Linux lets a process use AMX's tile registers only after it has asked."""
    if sys.platform == "linux":
        libc = ctypes.CDLL(None, use_errno=True)
        if libc.syscall(_SYS_ARCH_PRCTL, _ARCH_REQ_XCOMP_PERM, _XFEATURE_XTILEDATA):
            raise RunError(f"Linux refused permission for AMX: {os.strerror(ctypes.get_errno())}")

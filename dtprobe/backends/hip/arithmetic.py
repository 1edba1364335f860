"""AMD's multiply-add instructions (the CDNA and RDNA ISA guides).

LLVM compiles gfx8 and gfx9 for waves of 64 and later GPUs for waves of 32, with subnormals kept
and overflow not clamped. Layouts are those of ROCm/amd_matrix_instruction_calculator, and for
gfx950 and gfx125x, which it lacks, those of AMD's emulator rocjitsu (mma_exec.h).
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial, reduce

import numpy as np

from dtprobe.backends.arithmetic.instructions import (
    Blocking,
    Fragment,
    Layout,
    MultiplyAddInstruction,
    Registers,
    dot_product,
    fused,
    lanewise,
    llvm_fma,
)
from dtprobe.backends.ir import FLOAT_TYPES, Builder, Value, constant
from dtprobe.backends.target import Target, UnitReader
from dtprobe.catalog import rounding_models
from dtprobe.core import formats
from dtprobe.core.formats import BF16, E4M3FN, E5M2, F16, F32, F64, INT8, TF32, Format
from dtprobe.core.operations import MultiplyAdd

# Architectures, by how their names begin.
_GCN = ("gfx8", "gfx9")
_CDNA3_ON = ("gfx94", "gfx950")
_CDNA2_ON = ("gfx90a", *_CDNA3_ON)
_RDNA3, _RDNA4, _GFX125 = ("gfx110", "gfx115"), ("gfx120",), ("gfx125",)

_ZERO, _NO, _YES = constant(0, "i32"), constant(0, "i1"), constant(1, "i1")
_NO_MODIFIER = constant(0, "i16")
_FP8 = {E4M3FN: "fp8", E5M2: "bf8"}
_FNUZ = {formats.E4M3FNUZ: "fp8", formats.E5M2FNUZ: "bf8"}
# In the order of the numbers that choose them.
_F8F6F4 = (E4M3FN, E5M2, formats.E2M3, formats.E3M2, formats.E2M1)
_IN_EACH_LANE = Blocking(2, 2, 8, resident=True)

# An intrinsic's arguments: "a", "b" and "c" for the operands, and constants.
_Arguments = Sequence[str | Value]
_PLAIN: _Arguments = "abc"
_SIGNED_AND_WRAPPING: _Arguments = (_YES, "a", _YES, "b", "c", _NO)


def table(target: Target) -> Iterator[MultiplyAddInstruction]:
    """Under HSA_OVERRIDE_GFX_VERSION, yield only what both architectures have."""

    def form(each: MultiplyAddInstruction) -> tuple[object, ...]:
        return each.name, each.operation, len(each.layout.a)

    compiled = {form(each) for each in _instructions(target.processor)}
    physical = [*_instructions(target.arch)]
    if target.arch != target.processor:
        physical += (_fma(target.arch, f"v_fma_{of.name}", of) for of in (F64, F32))
    return iter({form(each): each for each in physical if form(each) in compiled}.values())


def _instructions(arch: str) -> Iterator[MultiplyAddInstruction]:
    yield from _fmas(arch)
    yield from _dots(arch)
    yield from _mfma(arch) if arch.startswith(_GCN) else _wmma(arch)


def _wave(arch: str) -> int:
    return 64 if arch.startswith(_GCN) else 32


def _fmas(arch: str) -> Iterator[MultiplyAddInstruction]:
    """Where it can, LLVM picks `v_fmac`, which adds in place, or issues two at once."""
    yield _fma(arch, "v_fmac_f64" if arch.startswith(_CDNA2_ON + _GFX125) else "v_fma_f64", F64)
    if arch.startswith(_CDNA2_ON):
        yield _fma(arch, "v_pk_fma_f32", F32)
    elif arch.startswith(("gfx11", "gfx12")):
        yield _fma(arch, "v_dual_fmac_f32", F32)
    elif arch.startswith(("gfx906", "gfx908", "gfx10")):
        yield _fma(arch, "v_fmac_f32", F32)
    else:
        yield _fma(arch, "v_fma_f32", F32)
    yield _fma(arch, "v_fma_f16" if arch.startswith("gfx8") else "v_pk_fma_f16", F16)
    if arch.startswith(_GFX125):
        yield _fma(arch, "v_pk_fma_bf16", BF16)


def _fma(arch: str, name: str, of: Format) -> MultiplyAddInstruction:
    return MultiplyAddInstruction(
        kind="fma",
        name=name,
        operation=fused(of),
        # IEEE 754 has no bf16, and no source says what this one does with subnormals.
        model=None if of is BF16 else rounding_models.FMA,
        layout=lanewise(2 if "_pk_" in name else 1, 1, _wave(arch)),
        registers=llvm_fma(of),
        blocking=_IN_EACH_LANE,
    )


def _dots(arch: str) -> Iterator[MultiplyAddInstruction]:
    def dot(
        of: Format, name: str, intrinsic: str, element: str, order: _Arguments
    ) -> MultiplyAddInstruction:
        operation = dot_product(of, 32 // of.bits)
        return MultiplyAddInstruction(
            kind="dot",
            name=name,
            operation=operation,
            model=rounding_models.amd(arch, of, matrix=False),
            layout=lanewise(1, operation.terms, _wave(arch)),
            registers=_Intrinsic(intrinsic, operation, element=element, order=order),
            blocking=_IN_EACH_LANE,
        )

    unclamped: _Arguments = (*"abc", _NO)
    if arch.startswith(("gfx906", "gfx908", *_CDNA2_ON, "gfx1011", "gfx1012", "gfx103")):
        short = "" if arch == "gfx906" else "c"
        yield dot(F16, f"v_dot2{short}_f32_f16", "fdot2", "half", unclamped)
        yield dot(INT8, f"v_dot4{short}_i32_i8", "sdot4", "i32", unclamped)
    if arch == "gfx950":
        yield dot(BF16, "v_dot2c_f32_bf16", "fdot2.f32.bf16", "bfloat", unclamped)
    if arch.startswith(_RDNA3 + _RDNA4):
        name = "v_dual_dot2acc_f32_f16" if arch.startswith(_RDNA3) else "v_dot2_f32_f16"
        yield dot(F16, name, "fdot2", "half", unclamped)
        yield dot(BF16, "v_dot2_f32_bf16", "fdot2.f32.bf16", "bfloat", unclamped)
        yield dot(INT8, "v_dot4_i32_iu8", "sudot4", "i32", _SIGNED_AND_WRAPPING)
    for of, kind in _FP8.items() if arch.startswith(_RDNA4) else ():
        yield dot(of, f"v_dot4_f32_{kind}_{kind}", f"dot4.f32.{kind}.{kind}", "i32", _PLAIN)


def _mfma(arch: str) -> Iterator[MultiplyAddInstruction]:
    def mfma(of: Format, k: int, suffix: str, element: str) -> MultiplyAddInstruction:
        operation = dot_product(of, k)
        total = operation.sum.name
        intrinsic = f"mfma.{total}.16x16x{k}{suffix}"
        # CDNA 3 changed the mnemonics' spelling, but LLVM's intrinsics kept the old one.
        if arch.startswith(_CDNA3_ON):
            suffix = "." + suffix.removeprefix(".").removesuffix(".1k")
        name = f"v_mfma_{total}_16x16x{k}{suffix.replace('.', '_')}"
        # No lanes of a or b are broadcast or permuted.
        order = (*"abc", _ZERO, _ZERO, _ZERO)
        return _matrix(arch, name, _Intrinsic(intrinsic, operation, element=element, order=order))

    if arch.startswith(_CDNA2_ON):
        yield mfma(F64, 4, "f64", "double")
    if arch.startswith(("gfx908", *_CDNA2_ON)):
        yield mfma(F32, 4, "f32", "float")
    if arch.startswith(("gfx908", "gfx90a", "gfx94")):
        yield mfma(F16, 16, "f16", "half")
        yield mfma(BF16, 8, "bf16", "i16") if arch == "gfx908" else mfma(BF16, 16, "bf16.1k", "i16")
    if arch in ("gfx908", "gfx90a"):
        yield mfma(INT8, 16, "i8", "i32")
    elif arch.startswith("gfx94"):
        yield mfma(INT8, 32, ".i8", "i64")
        yield mfma(TF32, 8, ".xf32", "float")
        yield from (mfma(of, 32, f".{kind}.{kind}", "i64") for of, kind in _FNUZ.items())
    elif arch == "gfx950":
        yield mfma(F16, 32, ".f16", "half")
        yield mfma(BF16, 32, ".bf16", "bfloat")
        yield mfma(INT8, 64, ".i8", "i32")
        for number, of in enumerate(_F8F6F4):
            # With both scales zero, LLVM takes the instruction that has none.
            order = (*"abc", *[constant(number, "i32")] * 2, *[_ZERO] * 4)
            intrinsic = "mfma.scale.f32.16x16x128.f8f6f4"
            registers = _Intrinsic(intrinsic, dot_product(of, 128), element="i32", order=order)
            yield _matrix(arch, "v_mfma_f32_16x16x128_f8f6f4", registers)


def _wmma(arch: str) -> Iterator[MultiplyAddInstruction]:
    def wmma(
        of: Format, k: int, suffix: str, element: str, order: _Arguments
    ) -> MultiplyAddInstruction:
        operation = dot_product(of, k)
        intrinsic = f"wmma.{operation.sum.name}.16x16x{k}.{suffix}"
        registers = _Intrinsic(intrinsic, operation, element=element, order=order)
        return _matrix(arch, f"v_{intrinsic.replace('.', '_')}", registers)

    if arch.startswith(_RDNA3 + _RDNA4):
        yield wmma(F16, 16, "f16", "half", _PLAIN)
        yield wmma(BF16, 16, "bf16", "i16", _PLAIN)
        yield wmma(INT8, 16, "iu8", "i32", _SIGNED_AND_WRAPPING)
    if arch.startswith(_RDNA4):
        yield from (wmma(of, 16, f"{kind}.{kind}", "i32", _PLAIN) for of, kind in _FP8.items())
    if arch.startswith(_GFX125):
        # These say that nothing is negated, and that neither a nor b will be reused.
        rest: _Arguments = (_NO_MODIFIER, "c", _NO, _NO)
        for of, k in ((F32, 4), (F16, 32), (BF16, 32)):
            yield wmma(of, k, of.name, FLOAT_TYPES[of.name], (_NO, "a", _NO, "b", *rest))
        for of, kind in _FP8.items():
            yield wmma(of, 64, f"{kind}.{kind}", "i32", (*"ab", *rest))
        yield wmma(INT8, 64, "iu8", "i32", (*_SIGNED_AND_WRAPPING, _NO, _NO))


def _matrix(arch: str, name: str, registers: _Intrinsic) -> MultiplyAddInstruction:
    """Lane l has row l % 16 of a and of b, and that column of c. Each 16 lanes are a group."""
    operation, groups = registers.operation, _wave(arch) // 16
    of, k = operation.a, operation.terms
    # The groups take turns to hold `run` consecutive k, and `rows` consecutive rows of c.
    run, rows = k // groups, 1 if of is F64 or arch.startswith(_RDNA3) else 16 // groups
    if arch.startswith(_RDNA4):
        run = 64 // of.bits
    elif arch.startswith(_GFX125) and k > 4:
        run //= 2
    elif (k, of.bits) == (128, 8):
        run = 16
    group, row, turn, at = np.indices((groups, 16, k // groups // run, run))
    operands = (row * k + (turn * groups + group) * run + at).ravel()
    if arch.startswith(_RDNA3):
        # Both groups must hold all of a and b.
        operands = np.tile(np.arange(16 * k), groups)
    group, column, turn, at = np.indices((groups, 16, 16 // groups // rows, rows))
    sums = (((turn * groups + group) * rows + at) * 16 + column).ravel()
    return MultiplyAddInstruction(
        kind="matrix",
        name=name,
        operation=operation,
        model=rounding_models.amd(arch, of, matrix=True),
        layout=Layout(tiles=1, m=16, n=16, a=operands, b=operands, c=sums, team=_wave(arch)),
        registers=registers,
        blocking=Blocking(2, 2, 2, resident=True),
    )


class _Intrinsic(Registers):
    """`element` is the type in which LLVM takes a and b. LLVM adds an overload's suffix itself."""

    def __init__(
        self, name: str, operation: MultiplyAdd, *, element: str, order: _Arguments
    ) -> None:
        total = FLOAT_TYPES.get(operation.sum.name, "i32")

        def apply(b: Builder, left: Value, right: Value, sums: Value) -> Value:
            given = {"a": b.view(left, element), "b": b.view(right, element)}
            given["c"] = c = b.view(sums, total)
            arguments = (given[each] if isinstance(each, str) else each for each in order)
            return b.call(f"llvm.amdgcn.{name}", total, c.lanes, *arguments)

        super().__init__(apply)
        self.operation, self._bits = operation, operation.a.bits

    def load(self, b: Builder, buffer: Value, index: Value, fragment: Fragment, slot: int) -> Value:
        words = super().load(b, buffer, index, fragment, slot)
        if fragment.role == "c" or self._bits >= 8:
            return words
        # fp6 and fp4 have a byte each in memory, and no gaps between them in registers.
        packed = [_ZERO] * words.lanes
        for at, word in enumerate(b.each_lane(words)):
            fields = (
                b.op("and", b.op("lshr", word, byte * (8 - self._bits)), mask)
                for byte in range(4)
                for mask in [2**self._bits - 1 << byte * self._bits]
            )
            four = reduce(partial(b.op, "or"), fields)
            first, shift = divmod(4 * self._bits * at, 32)
            packed[first] = b.op("or", packed[first], b.op("shl", four, shift))
            if shift + 4 * self._bits > 32:
                packed[first + 1] = b.op("lshr", four, 32 - shift)
        return b.pick(b.join(packed), range(words.lanes * self._bits // 8))


def unit_reader(target: Target) -> UnitReader | None:
    """A compute unit's number is 1000 x its die + 100 x its shader engine + its place in that."""
    known = target.arch.startswith((*_GCN, "gfx10", "gfx11", "gfx12"))
    alike = target.arch[:-2] == target.processor[:-2]
    return partial(_unit_number, target.arch) if known and alike else None


def _unit_number(arch: str, b: Builder) -> Value:
    """The fields are those of HIP's `__smid`, and for gfx125x of Triton's profiler."""

    def register(number: int) -> Value:
        return b.call("llvm.amdgcn.s.getreg", "i32", 1, constant(31 << 11 | number, "i32"))

    # Each part is a register, a field's lowest bit and width, and its weight in the number.
    if arch.startswith(_GCN):
        # HW_ID: the unit and its shader array, then the engine. XCC_ID: the die.
        place = register(4)
        parts = [(place, 8, 5, 1), (place, 13, 3 if arch in ("gfx908", "gfx90a") else 2, 100)]
        parts += [(register(20), 0, 4, 1000)] if arch.startswith(_CDNA3_ON) else []
    elif arch.startswith(_GFX125):
        # HW_ID1: the work-group processor and its array. MSG_RTN_GET_SE_AID_ID: engine and die.
        place = register(23)
        reply = b.call("llvm.amdgcn.s.sendmsg.rtn.i32", "i32", 1, constant(135, "i32"))
        parts = [(place, 10, 4, 1), (place, 16, 1, 16), (reply, 0, 4, 100), (reply, 16, 4, 1000)]
    else:
        # HW_ID1: which of a work-group processor's two units, that processor, array and engine.
        place, width = register(23), 2 if arch.startswith("gfx10") else 3
        parts = [(place, 8, 1, 1), (place, 10, 4, 2), (place, 16, 1, 32), (place, 18, width, 100)]
    weighted = (
        b.op("mul", b.op("and", b.op("lshr", source, low), 2**bits - 1), weight)
        for source, low, bits, weight in parts
    )
    return reduce(partial(b.op, "add"), weighted)

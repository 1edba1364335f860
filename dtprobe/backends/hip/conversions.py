"""AMD's conversion instructions (the CDNA and RDNA ISA guides)."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from dtprobe.backends.conversions.instructions import ConversionInstruction, plain
from dtprobe.backends.ir import Builder, Value, constant
from dtprobe.backends.target import Target
from dtprobe.core.formats import (
    BF16,
    E2M1,
    E2M3,
    E3M2,
    E4M3FN,
    E4M3FNUZ,
    E5M2,
    E5M2FNUZ,
    F16,
    F32,
    F64,
)
from dtprobe.core.operations import Conversion

_ZERO, _LOW_HALF, _UNIT_SCALE = constant(0, "i32"), constant(0, "i1"), constant(1.0, "float")
# Four E8M0 scales of 2^0, so that it does not matter which of them is selected.
_UNIT_SCALES = constant(0x7F7F7F7F, "i32")


def table(target: Target) -> Iterator[ConversionInstruction]:
    """Under HSA_OVERRIDE_GFX_VERSION, yield only what both architectures have."""
    physical = {(each.name, each.conversion) for each in _instructions(target.arch)}
    for each in _instructions(target.processor):
        if (each.name, each.conversion) in physical:
            yield each


def _instructions(arch: str) -> Iterator[ConversionInstruction]:
    yield plain("v_cvt_f16_f32", F32, F16)
    yield plain("v_cvt_f32_f16", F16, F32)
    yield plain("v_cvt_f32_f64", F64, F32)
    yield plain("v_cvt_f64_f32", F32, F64)
    newest = arch.startswith("gfx125")
    if arch == "gfx950" or newest:
        yield plain("v_cvt_pk_f16_f32", F32, F16, widths=(2,))
        yield plain("v_cvt_pk_bf16_f32", F32, BF16, widths=(2,))
        yield from _microscaling_gfx125() if newest else _microscaling_gfx950()
    if arch in ("gfx942", "gfx950") or arch.startswith(("gfx120", "gfx125")):
        # On gfx942, the same mnemonics mean the FNUZ formats.
        pair = (E4M3FNUZ, E5M2FNUZ) if arch == "gfx942" else (E4M3FN, E5M2)
        for of, kind in zip(pair, ("fp8", "bf8"), strict=True):
            narrow = partial(_narrow_pair, name=f"pk.{kind}.f32")
            yield ConversionInstruction(
                f"v_cvt_pk_{kind}_f32", Conversion(F32, of), narrow, widths=(2,)
            )
            widen = partial(_widen, name=f"f32.{kind}", slot=8, rest=(_ZERO,))
            yield ConversionInstruction(f"v_cvt_f32_{kind}", Conversion(of, F32), widen)
            widen = partial(_widen, name=f"pk.f32.{kind}", slot=8, rest=(_LOW_HALF,))
            yield ConversionInstruction(
                f"v_cvt_pk_f32_{kind}", Conversion(of, F32), widen, widths=(2,)
            )


def _microscaling_gfx950() -> Iterator[ConversionInstruction]:
    yield ConversionInstruction(
        "v_cvt_scalef32_pk_fp4_f32", Conversion(F32, E2M1), _narrow_fp4_pair, widths=(2,)
    )
    widen = partial(_widen, name="scalef32.pk.f32.fp4", slot=4, rest=(_UNIT_SCALE, _ZERO))
    yield ConversionInstruction(
        "v_cvt_scalef32_pk_f32_fp4", Conversion(E2M1, F32), widen, widths=(2,)
    )
    for of, kind in ((E2M3, "fp6"), (E3M2, "bf6")):
        narrow = partial(_narrow_block, name=f"scalef32.2xpk16.{kind}.f32", slot=6, operands=2)
        yield ConversionInstruction(
            f"v_cvt_scalef32_2xpk16_{kind}_f32", Conversion(F32, of), narrow, widths=(32,)
        )
        widen = partial(_widen, name=f"scalef32.pk32.f32.{kind}", slot=6, rest=(_UNIT_SCALE,))
        yield ConversionInstruction(
            f"v_cvt_scalef32_pk32_f32_{kind}", Conversion(of, F32), widen, widths=(32,)
        )


def _microscaling_gfx125() -> Iterator[ConversionInstruction]:
    for of, kind, lanes in ((E2M1, "fp4", 8), (E2M3, "fp6", 16), (E3M2, "bf6", 16)):
        name = f"scalef32.pk{lanes}.{kind}.f32"
        narrow = partial(_narrow_block, name=name, slot=of.bits, operands=1)
        yield ConversionInstruction(
            f"v_cvt_{name.replace('.', '_')}", Conversion(F32, of), narrow, widths=(lanes,)
        )
        name = f"scale.pk{lanes}.f32.{kind}"
        widen = partial(_widen, name=name, slot=of.bits, rest=(_UNIT_SCALES, _ZERO))
        yield ConversionInstruction(
            f"v_cvt_{name.replace('.', '_')}", Conversion(of, F32), widen, widths=(lanes,)
        )


def _narrow_pair(b: Builder, inputs: Value, name: str) -> Value:
    floats = b.each_lane(b.view(inputs, "float"))
    word = b.call(f"llvm.amdgcn.cvt.{name}", "i32", 1, *floats, _ZERO, _LOW_HALF)
    return _unpack(b, word, slot=8, count=2)


def _narrow_fp4_pair(b: Builder, inputs: Value) -> Value:
    arguments = (_ZERO, *b.each_lane(b.view(inputs, "float")), _UNIT_SCALE, _ZERO)
    word = b.call("llvm.amdgcn.cvt.scalef32.pk.fp4.f32", "i32", 1, *arguments)
    return _unpack(b, word, slot=4, count=2)


def _narrow_block(b: Builder, inputs: Value, name: str, slot: int, operands: int) -> Value:
    # With two operands, the instruction interleaves them.
    floats = b.view(inputs, "float")
    parts = [b.pick(floats, range(start, inputs.lanes, operands)) for start in range(operands)]
    words = b.call(f"llvm.amdgcn.cvt.{name}", "i32", inputs.lanes * slot // 32, *parts, _UNIT_SCALE)
    _keep_apart(b, words, *parts)
    return _unpack(b, words, slot=slot, count=inputs.lanes)


def _unpack(b: Builder, packed: Value, *, slot: int, count: int) -> Value:
    """Extract codes from a little-endian stream of bits. A code may span two words."""
    words, codes = b.each_lane(packed), []
    for word, shift in (divmod(lane * slot, 32) for lane in range(count)):
        code = b.op("lshr", words[word], shift)
        if shift + slot > 32:
            code = b.op("or", code, b.op("shl", words[word + 1], 32 - shift))
        codes.append(b.op("and", code, 2**slot - 1))
    return b.join(codes)


def _widen(b: Builder, inputs: Value, name: str, slot: int, rest: tuple[Value, ...]) -> Value:
    words = [_ZERO] * -(-inputs.lanes * slot // 32)
    for lane, code in enumerate(b.each_lane(inputs)):
        word, shift = divmod(lane * slot, 32)
        words[word] = b.op("or", words[word], b.op("shl", code, shift))
        if shift + slot > 32:
            words[word + 1] = b.op("lshr", code, 32 - shift)
    padding = [_ZERO] * (2 ** (len(words) - 1).bit_length() - len(words))
    packed = b.pick(b.join(words + padding), range(len(words)))
    operands = [packed]
    if rest[0] == _UNIT_SCALES:
        # The scale goes in a register, as a constant may be read as a float (llvm-project#158117).
        operands.append(b.emit(f'call i32 asm "", "=v,0"({_UNIT_SCALES})', "i32"))
        rest = (operands[1], *rest[1:])
    floats = b.call(f"llvm.amdgcn.cvt.{name}", "float", inputs.lanes, packed, *rest)
    if inputs.lanes > 2:
        _keep_apart(b, floats, *operands)
    return b.view(floats, "i32")


def _keep_apart(b: Builder, *values: Value) -> None:
    """Hold these in registers at once, so that a result does not overlap its operands.

    That is undefined for the block conversions, and LLVM 22 allows it (llvm-project#188809).
    """
    constraints, operands = ",".join("v" * len(values)), ", ".join(map(str, values))
    b.lines.append(f'call void asm sideeffect "", "{constraints}"({operands})')

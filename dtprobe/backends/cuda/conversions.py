"""PTX's `cvt` instructions (PTX ISA, "cvt"; each is assembled in the tests)."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from dtprobe.backends.conversions.instructions import ConversionInstruction, by_llvm
from dtprobe.backends.cuda.ptx import REGISTERS, spelled
from dtprobe.backends.ir import Builder, Value
from dtprobe.backends.target import Target
from dtprobe.catalog.architectures import sm_number
from dtprobe.core.formats import (
    BF16,
    E2M1,
    E2M3,
    E3M2,
    E4M3FN,
    E5M2,
    F16,
    F32,
    F64,
    I32,
    I64,
    TF32,
    U32,
    U64,
    Float,
)
from dtprobe.core.operations import Conversion


def _family(sm: int) -> str | None:
    """fp6 and fp4 exist only in targets that do not carry over to the next family of GPUs."""
    if sm in (100, 101, 110, 120):
        return f"sm_{sm}a"
    return f"sm_{sm // 10}0f" if sm // 10 in (10, 11, 12) else None


def table(target: Target) -> Iterator[ConversionInstruction]:
    """Yield only the PTX instructions that become a conversion in the machine code.

    ptxas turns cvt.f32.bf16 into a shift, and cvt.rna.tf32.f32 into an add and a mask.
    """
    sm = sm_number(target.arch) or 0
    # The pair becomes F2FP, which nvcc uses even for one element. The single becomes F2F here.
    for half in (F16, BF16) if sm >= 80 else ():
        yield _pair("cvt.rn", Conversion(F32, half))
    narrowing = [(F32, F16), (F64, F32), (F64, F16)]
    widening = [(F16, F32), (F32, F64), (F16, F64)]
    if sm >= 80:
        narrowing.append((F32, BF16))
    if sm >= 90:
        narrowing += [(BF16, F16), (F16, BF16), (F64, BF16), (F32, TF32)]
        widening.append((BF16, F64))
        yield from (_single("cvt.rn", Conversion(of, BF16)) for of in (U32, I32, U64, I64))
    yield from (_single("cvt.rn", Conversion(*pair)) for pair in narrowing)
    yield from (_single("cvt", Conversion(*pair)) for pair in widening)
    for small in (E4M3FN, E5M2) if sm >= 89 else ():
        # sm_89 needs PTX 8.1 for these. sm_90 has them in every PTX version.
        features = "+ptx81" if sm == 89 else ""
        yield from (each._replace(features=features) for each in (*_small(small), _from_f16(small)))
    for small in (E2M3, E3M2, E2M1) if _family(sm) else ():
        yield from (each._replace(processor=_family(sm)) for each in _small(small))


def _assembly(b: Builder, text: str, bits: int, *operands: Value) -> Value:
    classes = ",".join(REGISTERS[width] for width in (bits, *(o.bits for o in operands)))
    arguments = ", ".join(map(str, operands))
    return b.emit(f'call i{bits} asm "{text}", "={classes}"({arguments})', f"i{bits}")


def _single(verb: str, conversion: Conversion) -> ConversionInstruction:
    source, result = conversion.source, conversion.target
    name = f"{verb}.{spelled(result)}.{spelled(source)}"

    def emit(b: Builder, inputs: Value) -> Value:
        operand = b.resize(inputs, source.bits)
        word = _assembly(b, f"{name} $0, $1;", result.bits + result.padding, operand)
        return b.op("lshr", word, result.padding) if result.padding else word

    return ConversionInstruction(name, conversion, emit)


def _pair(verb: str, conversion: Conversion) -> ConversionInstruction:
    """Convert two f32 into one register. The first operand goes to the upper half."""
    result = conversion.target
    name = f"{verb}.{spelled(result)}x2.f32"
    # fp6 codes are stored in bytes, and two fp4 codes in one.
    slot = 4 if result.bits == 4 else max(result.bits, 8)
    text = f"{name} $0, $1, $2;"
    if slot == 4:
        text = f"{{ .reg .b8 pair; {name} pair, $1, $2; cvt.u16.u8 $0, pair; }}"

    def emit(b: Builder, inputs: Value) -> Value:
        low, high = b.each_lane(inputs)
        word = b.resize(_assembly(b, text, max(2 * slot, 16), high, low), 32)
        return b.join([b.op("and", word, 2**slot - 1), b.op("lshr", word, slot)])

    return ConversionInstruction(name, conversion, emit, widths=(2,))


def _from_f16(of: Float) -> ConversionInstruction:
    name = f"cvt.rn.satfinite.{spelled(of)}x2.f16x2"

    def emit(b: Builder, inputs: Value) -> Value:
        pair = b.view(b.resize(inputs, 16), "i32")
        word = b.resize(_assembly(b, f"{name} $0, $1;", 16, pair), 32)
        return b.join([b.op("and", word, 0xFF), b.op("lshr", word, 8)])

    return ConversionInstruction(name, Conversion(F16, of, saturating=True), emit, widths=(2,))


def _small(of: Float) -> Iterator[ConversionInstruction]:
    yield _pair("cvt.rn.satfinite", Conversion(F32, of, saturating=True))
    name = f"cvt.rn.f16x2.{spelled(of)}x2"
    to_f16 = partial(_widen, name=name, slot=4 if of.bits == 4 else 8)
    yield ConversionInstruction(name, Conversion(of, F16), to_f16, widths=(2,))

    # These widen only as far as f16, which holds every value; f16 to f32 is then exact.
    def to_f32(b: Builder, inputs: Value) -> Value:
        return by_llvm(b, to_f16(b, inputs), source="half", target="float")

    yield ConversionInstruction(name, Conversion(of, F32), to_f32, widths=(2,))


def _widen(b: Builder, inputs: Value, name: str, slot: int) -> Value:
    text = f"{name} $0, $1;"
    if slot == 4:
        text = f"{{ .reg .b8 pair; cvt.u8.u16 pair, $1; {name} $0, pair; }}"
    low, high = b.each_lane(inputs)
    halves = _assembly(b, text, 32, b.resize(b.op("or", low, b.op("shl", high, slot)), 16))
    return b.view(halves, "i16")

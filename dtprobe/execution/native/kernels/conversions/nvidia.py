"""PTX's `cvt` instructions (PTX ISA, "cvt"; each is assembled in the tests)."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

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
    Format,
)  # fmt: skip
from dtprobe.core.operations import Conversion, Rounding
from dtprobe.execution.native.kernels.conversions.instructions import Instruction, by_llvm
from dtprobe.execution.native.kernels.ir import Builder, Value
from dtprobe.execution.native.kernels.targets import Target

# PTX's register class for each width, and its names for the formats.
_REGISTERS = {16: "h", 32: "r", 64: "l"}
_NAMES = {"i32": "s32", "i64": "s64", "e4m3fn": "e4m3"}


def _family(sm: int) -> str | None:
    """fp6 and fp4 exist only in targets that do not carry over to the next family of GPUs."""
    if sm in (100, 101, 110, 120):
        return f"sm_{sm}a"
    return f"sm_{sm // 10}0f" if sm // 10 in (10, 11, 12) else None


def table(target: Target) -> Iterator[Instruction]:
    sm = sm_number(target.arch) or 0
    yield _single("cvt.rn", Conversion(F32, F16))
    yield _single("cvt", Conversion(F16, F32))
    if sm >= 80:
        yield _single("cvt.rn", Conversion(F32, BF16))
        # LLVM takes a target's lowest PTX version, and refuses to be given a lower one.
        yield _single("cvt", Conversion(BF16, F32), "+ptx71" if sm < 86 else "")
        yield _pair("cvt.rn", Conversion(F32, BF16))
        yield _pair("cvt.rn", Conversion(F32, F16))
    if sm >= 90:
        wide: tuple[Format, ...] = (F16, F64, U32, I32, U64, I64)
        for source in wide:
            yield _single("cvt.rn", Conversion(source, BF16))
        yield _single("cvt.rn", Conversion(BF16, F16))
        yield _single("cvt.rn", Conversion(F32, TF32))
    elif sm >= 80:
        yield _single("cvt.rna", Conversion(F32, TF32, Rounding.NEAREST_AWAY))
    for small in (E4M3FN, E5M2) if sm >= 89 else ():
        # sm_90 has had them since its first PTX version.
        yield from _small(small, "+ptx81" if sm == 89 else "", None)
    for small in (E2M3, E3M2, E2M1) if _family(sm) else ():
        yield from _small(small, "", _family(sm))


def _ptx(of: Format) -> str:
    return _NAMES.get(of.name, of.name)


def _assembly(b: Builder, text: str, bits: int, *operands: Value) -> Value:
    classes = ",".join(_REGISTERS[width] for width in (bits, *(o.bits for o in operands)))
    arguments = ", ".join(map(str, operands))
    return b.emit(f'call i{bits} asm "{text}", "={classes}"({arguments})', f"i{bits}")


def _single(verb: str, conversion: Conversion, features: str = "") -> Instruction:
    source, result = conversion.source, conversion.target
    name = f"{verb}.{_ptx(result)}.{_ptx(source)}"

    def emit(b: Builder, inputs: Value) -> Value:
        operand = b.resize(inputs, source.bits)
        word = _assembly(b, f"{name} $0, $1;", result.bits + result.padding, operand)
        return b.op("lshr", word, result.padding) if result.padding else word

    return Instruction(name, conversion, emit, features=features)


def _pair(verb: str, conversion: Conversion) -> Instruction:
    """Two f32 into one register; the first operand goes to the upper half."""
    result = conversion.target
    name = f"{verb}.{_ptx(result)}x2.f32"
    # fp6 codes are stored in bytes, and two fp4 codes in one.
    slot = 4 if result.bits == 4 else max(result.bits, 8)
    text = f"{name} $0, $1, $2;"
    if slot == 4:
        text = f"{{ .reg .b8 pair; {name} pair, $1, $2; cvt.u16.u8 $0, pair; }}"

    def emit(b: Builder, inputs: Value) -> Value:
        low, high = b.each_lane(inputs)
        word = b.resize(_assembly(b, text, max(2 * slot, 16), high, low), 32)
        return b.join([b.op("and", word, 2**slot - 1), b.op("lshr", word, slot)])

    return Instruction(name, conversion, emit, (2,))


def _small(of: Float, features: str, processor: str | None) -> Iterator[Instruction]:
    narrow = _pair("cvt.rn.satfinite", Conversion(F32, of, saturating=True))
    yield narrow._replace(features=features, processor=processor)
    # These widen only as far as f16, which holds every value; f16 to f32 is then exact.
    name = f"cvt.rn.f16x2.{_ptx(of)}x2"
    widen = partial(_widen, name=name, slot=4 if of.bits == 4 else 8)
    yield Instruction(name, Conversion(of, F32), widen, (2,), features, processor)


def _widen(b: Builder, inputs: Value, name: str, slot: int) -> Value:
    text = f"{name} $0, $1;"
    if slot == 4:
        text = f"{{ .reg .b8 pair; cvt.u8.u16 pair, $1; {name} $0, pair; }}"
    low, high = b.each_lane(inputs)
    halves = _assembly(b, text, 32, b.resize(b.op("or", low, b.op("shl", high, slot)), 16))
    return by_llvm(b, b.view(halves, "i16"), "half", "float")

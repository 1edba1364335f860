"""Number formats. Each is a record of parameters; its limits are derived."""

import math
from dataclasses import dataclass
from enum import Enum

from dtprobe.core.problems import InputError


class Specials(Enum):
    """Which codes are not finite numbers."""

    IEEE = "ieee"  # the top exponent holds infinity and the NaNs
    FN = "fn"  # no infinity; the all-ones magnitude is NaN
    FNUZ = "fnuz"  # no infinity, no negative zero; that code is the only NaN
    NONE = "none"  # every code is finite


@dataclass(frozen=True)
class Float:
    name: str
    exponent_bits: int
    fraction_bits: int
    bias: int
    specials: Specials = Specials.IEEE
    # Zero bits stored below the code: tf32 is a 19-bit code at the top of a 32-bit word.
    padding: int = 0

    @property
    def bits(self) -> int:
        return 1 + self.exponent_bits + self.fraction_bits

    @property
    def precision(self) -> int:
        """Significand bits, the implicit one included."""
        return self.fraction_bits + 1

    @property
    def sign_bit(self) -> int:
        return 1 << (self.bits - 1)

    @property
    def max_code(self) -> int:
        """The code of the largest finite value."""
        reserved = {Specials.IEEE: 1 << self.fraction_bits, Specials.FN: 1}
        return self.sign_bit - 1 - reserved.get(self.specials, 0)

    @property
    def infinity_code(self) -> int | None:
        return self.max_code + 1 if self.specials is Specials.IEEE else None

    @property
    def nan_code(self) -> int | None:
        """The code of one NaN of the format, if it has any."""
        if self.specials is Specials.IEEE:
            return self.max_code + 1 + (1 << (self.fraction_bits - 1))
        return None if self.specials is Specials.NONE else self.max_code + 1

    @property
    def max(self) -> float:
        return self.value(self.max_code)

    @property
    def min_normal(self) -> float:
        return 2.0 ** (1 - self.bias)

    @property
    def min_subnormal(self) -> float:
        return self.value(1)

    def value(self, code: int) -> float:
        """The number that a code stands for, to show to people."""
        magnitude = code & (self.sign_bit - 1)
        sign = -1.0 if code & self.sign_bit else 1.0
        if magnitude == self.infinity_code:
            return sign * math.inf
        if magnitude > self.max_code or code == self.nan_code:
            return math.nan
        exponent = max(magnitude >> self.fraction_bits, 1)
        significand = magnitude - ((exponent - 1) << self.fraction_bits)
        return sign * math.ldexp(significand, exponent - self.bias - self.fraction_bits)


@dataclass(frozen=True)
class Integer:
    name: str
    bits: int
    signed: bool
    padding: int = 0

    def value(self, code: int) -> int:
        return code - (1 << self.bits) if self.signed and code >> (self.bits - 1) else code


Format = Float | Integer

F64 = Float("f64", 11, 52, 1023)
F32 = Float("f32", 8, 23, 127)
TF32 = Float("tf32", 8, 10, 127, padding=13)
F16 = Float("f16", 5, 10, 15)
BF16 = Float("bf16", 8, 7, 127)
# OCP 8-bit Floating Point Specification (OFP8) 1.0.
E4M3FN = Float("e4m3fn", 4, 3, 7, Specials.FN)
E5M2 = Float("e5m2", 5, 2, 15)
E4M3FNUZ = Float("e4m3fnuz", 4, 3, 8, Specials.FNUZ)
E5M2FNUZ = Float("e5m2fnuz", 5, 2, 16, Specials.FNUZ)
# OCP Microscaling Formats (MX) Specification 1.0.
E2M3 = Float("e2m3", 2, 3, 1, Specials.NONE)
E3M2 = Float("e3m2", 3, 2, 3, Specials.NONE)
E2M1 = Float("e2m1", 2, 1, 1, Specials.NONE)
INT8 = Integer("int8", 8, signed=True)
U8 = Integer("u8", 8, signed=False)
I32 = Integer("i32", 32, signed=True)
U32 = Integer("u32", 32, signed=False)
I64 = Integer("i64", 64, signed=True)
U64 = Integer("u64", 64, signed=False)

FLOATS = (F64, F32, TF32, F16, BF16, E4M3FN, E5M2, E4M3FNUZ, E5M2FNUZ, E2M3, E3M2, E2M1)
# The formats that a device has a level for.
NAMES = (*(f.name for f in FLOATS), INT8.name)
_ALL: tuple[Format, ...] = (*FLOATS, INT8, I32, U32, I64, U64)
BY_NAME = {f.name: f for f in _ALL}

_SPELLINGS = {
    "f64": "fp64 float64 double",
    "f32": "fp32 float32 float single",
    "tf32": "tensorfloat32 xf32",
    "f16": "fp16 float16 half",
    "bf16": "bfloat16 bfloat",
    "e4m3fn": "e4m3",
    "e2m3": "e2m3fn",
    "e3m2": "e3m2fn",
    "e2m1": "e2m1fn e2m1fn_x2 fp4",
    "int8": "i8 s8",
    "i32": "int32 s32",
    "u32": "uint32",
    "i64": "int64 s64",
    "u64": "uint64",
}
_ALIASES = {alias: name for name, aliases in _SPELLINGS.items() for alias in aliases.split()}


def find(spelling: str) -> Format | None:
    """Return the format that a name means, in any spelling of people or frameworks."""
    name = spelling.strip().lower()
    for prefix in ("torch.", "numpy.", "np.", "jax.numpy.", "jnp.", "ml_dtypes.", "tf."):
        name = name.removeprefix(prefix)
    for prefix in ("float8_", "float6_", "float4_", "fp8_", "fp6_", "fp4_", "f8_"):
        name = name.removeprefix(prefix)
    return BY_NAME.get(_ALIASES.get(name, name))


def bits_text(of: Format, code: int) -> str:
    """Write a code in hexadecimal, as it is stored in memory."""
    return f"0x{code << of.padding:0{-(-(of.bits + of.padding) // 4)}X}"


def value_text(of: Format, code: int) -> str:
    """Write the value of a code, with enough digits to tell it from its neighbours."""
    if code >> of.bits:
        return "not a code"
    value, digits = of.value(code), {64: 17, 32: 9}.get(of.bits, 5)
    return str(value) if isinstance(value, int) else f"{value:.{digits}g}"


def means_fp8(spelling: str) -> bool:
    """Return whether the name is plain "fp8", which leaves the exact format to the device."""
    return spelling.strip().lower() in ("fp8", "float8")


def parse(spelling: str, allowed: tuple[str, ...] = NAMES) -> Format:
    known = find(spelling)
    if known is None or known.name not in allowed:
        cause = "is not a format" if known is None else "cannot be used here"
        if means_fp8(spelling) or spelling.strip().lower() == "fp6":
            cause = "is a family of formats"
        raise InputError(f"{spelling!r} {cause}", f"Use one of: {', '.join(allowed)}.")
    return known

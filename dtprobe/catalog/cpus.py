"""The level that each CPU feature gives to each format.

Features have Linux's names. In each table the best level comes first, and the first match wins.
"""

from functools import lru_cache

from dtprobe.core import formats
from dtprobe.core.devices import Level, Support

_M, _D, _V, _C = Level.MATRIX, Level.DOT, Level.VECTOR, Level.CONVERT
_OCP8 = "e4m3fn e5m2"

# The probe adds these two to the features. AMX_DISABLED says that the CPU has AMX, but that the
# operating system keeps it off. PARTIAL says that the list may lack newer extensions.
AMX_DISABLED = "amx_disabled"
PARTIAL = "partial_flags"

# (feature, formats, level, the extension's name)
Rule = tuple[str, str, Level, str]

# Intel 64 and IA-32 Architectures Software Developer's Manual, and its Extensions Reference.
X86: tuple[Rule, ...] = (
    ("amx_bf16", "bf16", _M, "AMX-BF16"),
    ("amx_fp16", "f16", _M, "AMX-FP16"),
    ("amx_int8", "int8", _M, "AMX-INT8"),
    ("amx_fp8", _OCP8, _M, "AMX-FP8"),
    ("amx_tf32", "tf32", _M, "AMX-TF32"),
    ("avx512_bf16", "bf16", _D, "AVX512-BF16"),
    ("avx512_vnni", "int8", _D, "AVX512-VNNI"),
    ("avx_vnni", "int8", _D, "AVX-VNNI"),
    ("avx512_fp16", "f16", _V, "AVX512-FP16"),
    ("avx512f", "f64 f32", _V, "AVX-512"),
    ("avx2", "f64 f32 int8", _V, "AVX2"),
    ("avx", "f64 f32", _V, "AVX"),
    ("sse2", "f64 f32 int8", _V, "SSE2"),
    ("avx10_2", _OCP8, _C, "AVX10.2"),
    ("avx_ne_convert", "bf16", _C, "AVX-NE-CONVERT"),
    ("f16c", "f16", _C, "F16C"),
)

# Arm Architecture Reference Manual; flags from Linux's elf_hwcaps.rst. BFMMLA and SMMLA run
# on the vector unit, so only SME counts as a matrix unit.
ARM: tuple[Rule, ...] = (
    ("sme", "f32 f16 bf16 int8", _M, "SME"),
    ("smef64f64", "f64", _M, "SME F64F64"),
    ("smef8f32", _OCP8, _M, "SME F8F32"),
    ("smef8f16", _OCP8, _M, "SME F8F16"),
    ("bf16", "bf16", _D, "BF16 (BFDOT, BFMMLA)"),
    ("i8mm", "int8", _D, "I8MM"),
    ("asimddp", "int8", _D, "DotProd"),
    ("f8dp4", _OCP8, _D, "FP8DOT4"),
    ("f8dp2", _OCP8, _D, "FP8DOT2"),
    ("f8fma", _OCP8, _V, "FP8FMA"),
    ("asimdhp", "f16", _V, "FP16"),
    ("asimd", "f64 f32 int8", _V, "Advanced SIMD"),
    ("f8cvt", _OCP8, _C, "FP8"),
    ("fp", "f16", _C, "FCVT"),
)

# These three tables are incomplete, so a format that they do not name stays unknown.
ARM32: tuple[Rule, ...] = (
    ("asimdbf16", "bf16", _D, "BF16"),
    ("asimddp", "int8", _D, "DotProd"),
    ("asimdhp", "f16", _V, "FP16"),
    ("neon", "f32 int8", _V, "NEON"),
    ("vfp", "f64 f32", _V, "VFP"),
)
POWER: tuple[Rule, ...] = (("altivec", "f64 f32 int8", _V, "AltiVec and the scalar unit"),)
RISCV: tuple[Rule, ...] = (
    ("zvfbfwma", "bf16", _V, "Zvfbfwma"),
    ("zvfh", "f16", _V, "Zvfh"),
    ("zfh", "f16", _V, "Zfh"),
    ("d", "f64", _V, "the D extension"),
    ("f", "f32", _V, "the F extension"),
    ("zfbfmin", "bf16", _C, "Zfbfmin"),
    ("zfhmin", "f16", _C, "Zfhmin"),
)

# Linux does not list AVX-NE-CONVERT, so a dump without CPUID needs the model. Intel family 6:
# Arrow Lake, Lunar Lake, Panther Lake, Sierra Forest, Grand Ridge and Clearwater Forest
# (LLVM's TargetParser/Host.cpp and X86.td).
NE_CONVERT_MODELS = (0xC5, 0xC6, 0xBD, 0xCC, 0xAF, 0xB6, 0xDD)

# The prefixes of flags that are related to those above. They go by architecture, since `sme` and
# `smep` on x86 have nothing to do with Arm's matrix extension.
_RELATED = {
    X86: ("avx", "amx"),
    ARM: ("sve", "sme", "asimd", "f8", "ebf16", "fphp"),
    ARM32: ("asimd", "fphp"),
    RISCV: ("zv", "zf"),
}


@lru_cache(maxsize=256)
def relevant_features(arch: str | None, flags: tuple[str, ...]) -> tuple[str, ...]:
    """Of the hundreds of flags that Linux lists, return those that bear on arithmetic, sorted.

    Related flags are kept too, so that a later catalog can tell more from a saved snapshot.
    """
    table = rules(arch)
    known, related = {rule[0] for rule in table} | {PARTIAL}, _RELATED.get(table, ())
    return tuple(sorted(flag for flag in flags if flag in known or flag.startswith(related)))


def rules(arch: str | None) -> tuple[Rule, ...]:
    """Flags mean something only within an architecture: `sme` on x86 encrypts memory."""
    families = (
        (("x86", "i386", "i686"), X86),
        (("aarch64",), ARM),
        (("arm",), ARM32),
        (("ppc",), POWER),
        (("riscv",), RISCV),
    )
    return next((table for names, table in families if (arch or "").startswith(names)), ())


def levels(arch: str | None, features: tuple[str, ...]) -> dict[str, Support]:
    table = rules(arch)
    if table in (X86, ARM) and features and PARTIAL not in features:
        default = Support(Level.NONE, "no instruction")
    else:
        default = Support(Level.UNKNOWN, "the CPU's flags do not say")
    supports = dict.fromkeys(formats.NAMES, default)
    for feature, names, level, extension in reversed(table):
        if feature not in features:
            continue
        for name in names.split():
            if feature.startswith("amx_") and AMX_DISABLED in features:
                note = f"{supports[name].note}; {extension} is present, but not enabled by the OS"
                supports[name] = Support(supports[name].level, note)
            else:
                supports[name] = Support(level, extension)
    return supports


def has_amx_bf16(arch: str | None, features: tuple[str, ...]) -> bool:
    """Say whether the CPU has AMX-BF16, and the operating system has enabled it."""
    return rules(arch) is X86 and "amx_bf16" in features and AMX_DISABLED not in features

"""How each multiply-add instruction rounds, as the parameters of a bit-exact model."""

from dataclasses import dataclass, replace
from enum import Enum

from dtprobe.core.formats import F16, Format, Integer


class Method(Enum):
    """What one step does with a block of products and c."""

    WRAPPING = "exact integers; the sum wraps"
    FUSED = "a fused multiply-add for each product, the block's last first"
    TWO_CHAINS = "fused chains from zero over the even and the odd k; their sum is added to c"
    TREE = "products are rounded and added in pairs; c comes last"
    ODD_TREE = "the same, rounding to odd"
    EXACT = "the exact sum, rounded once"
    ALIGNED = "every term is truncated to the last bit that the largest one keeps"
    CDNA3 = "products are aligned and truncated, and their sum is then floored to align with c"
    RDNA3 = "terms are aligned, and added in ones' complement"
    RDNA4 = "each group of products is aligned by flooring, and the groups then with c"


class Flush(Enum):
    """Which subnormals become zero. A flushed value keeps its sign unless said otherwise."""

    NONE = "none"
    BUT_F16 = "all but f16 operands, which are normal once widened"
    ALL = "operands, c and results"
    TO_PLUS_ZERO = "all; operands and c become +0"


@dataclass(frozen=True)
class RoundingModel:
    name: str
    method: Method
    source: str
    # Whether IEEE 754 or the vendor's manual defines the result. Otherwise the model is fitted
    # to recordings, and a device that differs from it may still be correct.
    defined: bool = False
    # The number of products in one step. An instruction with fewer terms makes one shorter step.
    block: int = 1
    # A step splits its products into this many groups, and sums each group separately.
    groups: int = 1
    # When terms are aligned, this many bits below the largest exponent survive.
    kept_bits: int | None = None
    # That exponent can go this many binades below the least normal number of the sum's format.
    extra_binades: int = 0
    flush: Flush = Flush.NONE

    def flushes(self, of: Format) -> bool:
        return self.flush is not Flush.NONE and not (self.flush is Flush.BUT_F16 and of == F16)


FMA = RoundingModel("fma", Method.FUSED, "IEEE 754", defined=True)
FMA_FLUSHING = RoundingModel(
    "fma-flushing",
    Method.FUSED,
    "OpenCL lets a device without CL_FP_DENORM flush subnormals",
    flush=Flush.ALL,
)
# The product is rounded before it is added, as on a CPU without FMA.
UNFUSED = RoundingModel("mul-add", Method.TREE, "IEEE 754", defined=True)
WRAPPING = RoundingModel("wrapping", Method.WRAPPING, "two's complement arithmetic", defined=True)

VDPBF16PS = RoundingModel(
    "vdpbf16ps",
    Method.FUSED,
    "Intel SDM, VDPBF16PS; measured on Zen 5",
    defined=True,
    block=2,
    flush=Flush.ALL,
)
AMX_BF16 = RoundingModel(
    "tdpbf16ps", Method.TWO_CHAINS, "Intel SDM, TDPBF16PS", defined=True, block=32, flush=Flush.ALL
)
AMX_FP16 = RoundingModel(
    "tdpfp16ps",
    Method.TWO_CHAINS,
    "Bochs's emulation, taken to add in TDPBF16PS's order; not measured",
    block=32,
    flush=Flush.BUT_F16,
)
BFDOT = RoundingModel(
    "bfdot",
    Method.ODD_TREE,
    "Arm A64 ISA, BFMMLA with FPCR.EBF = 0; QEMU's vec_helper.c",
    defined=True,
    block=2,
    flush=Flush.ALL,
)

_MMASIM = "MMA-Sim (arXiv 2511.10909), mmasim 2.1.1"
_RECORDED = f"{_MMASIM}; recordings by Khattak and Mikaitis (arXiv 2512.07004)"
_ROCJITSU = "ROCm/rocm-systems, emulation/rocjitsu: fitted to captures on "

# No manual gives the order in which a matrix instruction takes its fused multiply-adds.
MATRIX_FMA = replace(FMA, name="matrix-fma", source=_MMASIM, defined=False)

_VOLTA = RoundingModel("volta", Method.ALIGNED, _RECORDED, block=4, kept_bits=23, extra_binades=5)
_AMPERE = RoundingModel("ampere", Method.ALIGNED, _RECORDED, block=8, kept_bits=24, extra_binades=6)
_HOPPER = RoundingModel(
    "hopper", Method.ALIGNED, _RECORDED, block=16, kept_bits=25, extra_binades=7
)
_FP8 = "e4m3fn e5m2"
_SM_80 = {
    "f64": MATRIX_FMA,
    "tf32": replace(_AMPERE, name="ampere-tf32", block=4),
    "f16 bf16": _AMPERE,
}
_SM_90 = {"tf32": replace(_HOPPER, name="hopper-tf32", block=8), "f16 bf16": _HOPPER}
_SM_120 = {
    **_SM_90,
    f"{_FP8} e2m3 e3m2 e2m1": replace(_HOPPER, name="blackwell-fp8", source=_MMASIM, block=32),
}
# Maps architectures, and then formats, to a model. Each key is a list of names.
_Table = dict[str, dict[str, RoundingModel]]
_MMA: _Table = {
    "70 72": {"f16": _VOLTA},
    "75": {"f16": replace(_AMPERE, name="turing", source=_MMASIM)},
    "80 86 87 88": _SM_80,
    "89": {**_SM_80, _FP8: replace(_AMPERE, name="ada-fp8", block=16, kept_bits=13)},
    "90 100 103": {**_SM_90, "f64": MATRIX_FMA},
    "120 121": {**_SM_120, "f64": MATRIX_FMA},
}
_WGMMA: _Table = {
    "90": {**_SM_90, _FP8: replace(_HOPPER, name="hopper-fp8", block=32, kept_bits=13)},
}

_CDNA1 = RoundingModel("cdna1", Method.EXACT, _MMASIM, block=4)
_CDNA3 = RoundingModel("cdna3", Method.CDNA3, _ROCJITSU + "an MI300X", block=8, kept_bits=24)
_RDNA3 = RoundingModel(
    "rdna3", Method.RDNA3, _ROCJITSU + "gfx1100", block=2, kept_bits=24, flush=Flush.BUT_F16
)
_RDNA4_DOT = RoundingModel("rdna4-dot2", Method.RDNA4, _ROCJITSU + "gfx1201", block=2, kept_bits=24)
_GFX11 = "gfx1100 gfx1101 gfx1102 gfx1103 gfx1150 gfx1151 gfx1152 gfx1153"
_GFX12 = "gfx1200 gfx1201"
_AMD_MATRIX: _Table = {
    "gfx908": {
        "f32": MATRIX_FMA,
        "f16": _CDNA1,
        "bf16": replace(_CDNA1, name="cdna1-bf16", block=2),
    },
    "gfx90a": {
        "f64 f32": MATRIX_FMA,
        # For bf16, the instructions that end in _1k. The older ones have a block of 2.
        "f16 bf16": RoundingModel("cdna2", Method.TREE, _MMASIM, block=4, flush=Flush.TO_PLUS_ZERO),
    },
    "gfx940 gfx941 gfx942": {
        "f64 f32": MATRIX_FMA,
        "tf32": replace(_CDNA3, name="cdna3-xf32", block=4),
        "f16 bf16": _CDNA3,
        "e4m3fnuz e5m2fnuz": replace(_CDNA3, name="cdna3-fp8", block=16, groups=2),
    },
    _GFX11: {"f16 bf16": _RDNA3},
    _GFX12: {
        "f16 bf16": replace(_RDNA4_DOT, name="rdna4", block=4, groups=2),
        _FP8: replace(_RDNA4_DOT, name="rdna4-fp8", block=8, groups=2),
    },
}
_AMD_DOT: _Table = {
    _GFX11: {"f16 bf16": _RDNA3},
    _GFX12: {"f16 bf16": _RDNA4_DOT, _FP8: replace(_RDNA4_DOT, name="rdna4-dot4", block=4)},
}


def nvidia(sm: int, of: Format, *, wgmma: bool = False) -> RoundingModel | None:
    """Return the model of `mma.sync` or of `wgmma`, if one is known."""
    return _find(_WGMMA if wgmma else _MMA, str(sm), of)


def amd(arch: str, of: Format, *, matrix: bool) -> RoundingModel | None:
    """Return the model of MFMA and WMMA, or of the dot instructions, if one is known."""
    return _find(_AMD_MATRIX if matrix else _AMD_DOT, arch, of)


def _find(table: _Table, arch: str, of: Format) -> RoundingModel | None:
    if isinstance(of, Integer):
        return WRAPPING
    models = next((models for names, models in table.items() if arch in names.split()), {})
    return next((model for names, model in models.items() if of.name in names.split()), None)

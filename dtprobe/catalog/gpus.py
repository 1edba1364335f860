"""What each GPU architecture does with each format. A new GPU is one row."""

import re
from typing import NamedTuple

from dtprobe.core import formats
from dtprobe.core.devices import Level, Support

_GUIDE = "CUDA Programming Guide, compute capabilities"
_PTXAS = "instructions that ptxas accepts"
_LLVM = "instructions that LLVM's AMDGPU assembler accepts"
_LLVM_HIP = f"{_LLVM}; fp8 flavour from HIP's amd_hip_fp8.h"
_INTEL = "the OpenCL extensions that intel/compute-runtime gives each release"
_METAL = "Metal Shading Language Specification"
# The features that a device gets if OpenCL reports any support for that precision.
OPENCL_HALF, OPENCL_SINGLE, OPENCL_DOUBLE = "cl_half", "cl_single", "cl_double"

# Extensions from the Khronos OpenCL registry that promise a matrix unit.
OPENCL_MATRIX = {
    "cl_intel_subgroup_matrix_multiply_accumulate": ("f16", "bf16", "int8"),
    "cl_intel_subgroup_matrix_multiply_accumulate_tf32": ("tf32",),
}


class GpuRow(NamedTuple):
    archs: str
    family: str
    # One letter for each of COLUMNS: Matrix, Dot, Vector, Convert, - for none, ? for unknown.
    cells: str
    source: str
    notes: tuple[tuple[str, str], ...] = ()


COLUMNS = (
    ("f64",),
    ("f32",),
    ("tf32",),
    ("f16",),
    ("bf16",),
    ("e4m3fn", "e5m2"),
    ("e4m3fnuz", "e5m2fnuz"),
    ("e2m3", "e3m2", "e2m1"),
    ("int8",),
)

_F64_32 = ("f64", "1/32 of the f32 rate")
_F64_64 = ("f64", "1/64 of the f32 rate")
_FLUSHES = "matrix and dot instructions flush subnormals (PyTorch's numerical accuracy notes)"

# fmt: off
ROWS = (
    #                                     f64 f32 tf32 f16 bf16 OCP FNUZ MX int8
    GpuRow("sm_50 sm_52", "Maxwell",           "V V - C - - - - -", _PTXAS),
    GpuRow("sm_53", "Maxwell (Tegra)",         "V V - V - - - - -", _PTXAS),
    GpuRow("sm_60", "Pascal",                  "V V - V - - - - -", _PTXAS),
    GpuRow("sm_61", "Pascal",                  "V V - C - - - - D", f"{_PTXAS}; {_GUIDE}",
        (("f16", "arithmetic exists, but at 1/64 of the f32 rate"),)),
    GpuRow("sm_62", "Pascal (Tegra)",          "V V - V - - - - D", _PTXAS),
    GpuRow("sm_70", "Volta",                   "V V - M - - - - D", _PTXAS),
    GpuRow("sm_72", "Volta (Xavier)",          "V V - M - - - - M", _PTXAS),
    GpuRow("sm_75", "Turing",                  "V V - M - - - - M", _GUIDE, (_F64_32,)),
    GpuRow("sm_80", "Ampere",                  "M V M M M - - - M", _GUIDE),
    GpuRow("sm_86 sm_87", "Ampere",            "V V M M M - - - M", _GUIDE, (_F64_64,)),
    GpuRow("sm_88", "Ampere",                  "V V M M M - - - M", _PTXAS),
    GpuRow("sm_89", "Ada",                     "V V M M M M - - M", _GUIDE, (_F64_64,)),
    GpuRow("sm_90", "Hopper",                  "M V M M M M - - M", _GUIDE),
    GpuRow("sm_100", "Blackwell",              "M V M M M M - M M", _GUIDE),
    GpuRow("sm_103", "Blackwell Ultra",        "V V M M M M - M M", _GUIDE, (_F64_64,)),
    GpuRow("sm_107", "Rubin",                  "M V M M M M - M ?", _GUIDE,
        (("int8", "NVIDIA lists no int8 tensor cores, yet the instructions assemble"),)),
    # CUDA 12 calls this chip sm_101.
    GpuRow("sm_101 sm_110", "Blackwell (Thor)", "V V M M M M - M M", _GUIDE, (_F64_64,)),
    GpuRow("sm_120 sm_121", "Blackwell",       "V V M M M M - M M", _GUIDE, (_F64_64,)),

    GpuRow("gfx803", "GCN 3 and 4",            "V V - V - - - - -", _LLVM,
        (("f16", "not packed, so no faster than f32"),)),
    GpuRow("gfx900 gfx902 gfx904 gfx909 gfx90c", "Vega", "V V - V - - - - -", _LLVM),
    GpuRow("gfx906", "Vega 20",                "V V - D - - - - D", _LLVM),
    GpuRow("gfx908", "CDNA 1",                 "V M - M M - - - M", _LLVM),
    GpuRow("gfx90a", "CDNA 2",                 "M M - M M - - - M", _LLVM,
        (("f16", _FLUSHES), ("bf16", _FLUSHES))),
    # gfx940 and gfx941 are early steppings of gfx942.
    GpuRow("gfx940 gfx941 gfx942", "CDNA 3",   "M M M M M - M - M", _LLVM_HIP,
        (("tf32", "AMD calls it xf32"),)),
    GpuRow("gfx950", "CDNA 4",                 "M M - M M M - M M", _LLVM_HIP),
    GpuRow("gfx1010 gfx1013", "RDNA 1",        "V V - V - - - - -", _LLVM),
    GpuRow("gfx1011 gfx1012", "RDNA 1",        "V V - D - - - - D", _LLVM),
    GpuRow("gfx1030 gfx1031 gfx1032 gfx1033 gfx1034 gfx1035 gfx1036", "RDNA 2",
                                               "V V - D - - - - D", _LLVM),
    GpuRow("gfx1100 gfx1101 gfx1102 gfx1103", "RDNA 3",   "V V - M M - - - M", _LLVM),
    GpuRow("gfx1150 gfx1151 gfx1152 gfx1153", "RDNA 3.5", "V V - M M - - - M", _LLVM),
    GpuRow("gfx1170", "RDNA 4m",               "V V - M M ? - - M", "llvm/llvm-project#180731"),
    GpuRow("gfx1200 gfx1201", "RDNA 4",        "V V - M M M - - M", _LLVM_HIP),
    GpuRow("gfx1250", "GFX12.5",               "V M - M M M - M M", _LLVM),
    GpuRow("gfx1251", "GFX12.5",               "M M - M M M - M M",
        f"{_LLVM}; f64 from llvm/llvm-project#203141"),

    GpuRow("xe-lp", "Xe-LP",                   "- V - V - - - - D", _INTEL),
    GpuRow("xe-lpg", "Xe-LPG (Meteor Lake)",   "V V - V - - - - D", _INTEL),
    GpuRow("xe-lpgplus", "Xe-LPG+ (Arrow Lake H)", "V V - M M - - - M", _INTEL),
    GpuRow("xe-hpg", "Xe-HPG (Alchemist)",     "- V - M M - - - M", _INTEL),
    GpuRow("xe-hpc", "Xe-HPC (Ponte Vecchio)", "V V M M M ? - - M", _INTEL),
    GpuRow("xe-hpc-vg", "Xe-HPC without matrix units", "V V - V ? ? - - D", _INTEL),
    GpuRow("xe2-hpg", "Xe2 (Battlemage)",      "V V M M M ? - - M", _INTEL),
    GpuRow("xe2-lpg", "Xe2 (Lunar Lake)",      "V V M M M ? - - M", _INTEL),
    GpuRow("xe3-lpg", "Xe3 (Panther Lake)",    "V V M M M ? - - M", _INTEL),

    GpuRow("apple-m1 apple-m2", "Apple M1 and M2", "- V - V - - - - ?",
        f"{_METAL}; bf16 from huggingface/transformers#40458",
        (("bf16", "Metal emulates it with f32"),)),
    GpuRow("apple-m3 apple-m4", "Apple M3 and M4", "- V - V V - - - ?",
        f"{_METAL}; bf16 from philipturner/metal-flash-attention",
        (("bf16", "the hardware widens it to f32 as it multiplies"),)),
    GpuRow("apple-m5", "Apple M5",             "- V ? M M ? - ? ?",
        f"{_METAL}; neural accelerators from ml-explore/mlx#3196 and sonos/tract#2548"),
)
# fmt: on

# Threads in the work-groups that dtprobe launches. Every GPU in the table allows this many.
WORK_GROUP = 128

BY_ARCH = {arch: row for row in ROWS for arch in row.archs.split()}

# GPUs that are part of a processor and use its memory: NVIDIA's Tegra and GB10, AMD's APUs
# (TheRock's therock_amdgpu_targets.cmake), and Intel's low-power designs. The MI300A shares
# gfx942 with cards, so only its name tells it apart.
_INTEGRATED = re.compile(
    r"sm_(53|62|72|87|88|101|110|121)|gfx(90[29c]|1013|103[35-7]|1103|115.)|xe[23]?-lpg.*|apple.*"
)

# TU116 and TU117 are sm_75 with f16 units in place of tensor cores. The names are those that
# ggml (ggml-cuda.cu) and ComfyUI (model_management.py) single out, and their siblings.
_NO_TENSOR_CORES = r"\b(GTX ?16\d\d|MX ?[45]50|T(400|500|550|600|1000|1200|2000)|CMP 30HX)E?\b"
_TU11X = GpuRow("sm_75", "Turing without tensor cores", "V V - V - - - - D", "ggml", (_F64_32,))

# PCI device ids of AMD's accelerators (libdrm's amdgpu.ids; libhsakmt's topology.c), for when
# amdsmi is not there to name them, and for kernels too old to give the architecture.
AMD_MODELS = {
    0x6860: ("Radeon Instinct MI25", "gfx900"),
    0x66A1: ("Radeon Instinct MI50/MI60", "gfx906"),
    0x66AF: ("AMD Radeon VII", "gfx906"),
    0x738C: ("AMD Instinct MI100", "gfx908"),
    0x7408: ("AMD Instinct MI250X", "gfx90a"),
    0x740C: ("AMD Instinct MI250X/MI250", "gfx90a"),
    0x740F: ("AMD Instinct MI210", "gfx90a"),
    0x74A0: ("AMD Instinct MI300A", "gfx942"),
    0x74A1: ("AMD Instinct MI300X", "gfx942"),
    0x74A2: ("AMD Instinct MI308X", "gfx942"),
    0x74A5: ("AMD Instinct MI325X", "gfx942"),
    0x74A8: ("AMD Instinct MI308X HF", "gfx942"),
    0x74A9: ("AMD Instinct MI300X HF", "gfx942"),
    0x74B5: ("AMD Instinct MI300X VF", "gfx942"),
    0x74B6: ("AMD Instinct MI308X", "gfx942"),
    0x74BD: ("AMD Instinct MI300X HF", "gfx942"),
    0x75A0: ("AMD Instinct MI350X", "gfx950"),
    0x75A3: ("AMD Instinct MI355X", "gfx950"),
    0x75B0: ("AMD Instinct MI350X VF", "gfx950"),
    0x75B3: ("AMD Instinct MI355X VF", "gfx950"),
}

_CELLS = {
    "M": (Level.MATRIX, "matrix unit"),
    "D": (Level.DOT, "dot-product instruction"),
    "V": (Level.VECTOR, "ordinary arithmetic"),
    "C": (Level.CONVERT, "conversion instruction only"),
    "-": (Level.NONE, "no instruction"),
    "?": (Level.UNKNOWN, "not documented"),
}


def lacks_tensor_cores(arch: str | None, name: str | None) -> bool:
    """Some sm_75 cards have no tensor cores, and only their names show it."""
    return arch == "sm_75" and re.search(_NO_TENSOR_CORES, name or "", re.IGNORECASE) is not None


def is_integrated(arch: str | None) -> bool | None:
    """Return None if the architecture does not settle it. Xe-LP was also sold as a card."""
    if _INTEGRATED.fullmatch(arch or ""):
        return True
    return False if arch in BY_ARCH and arch not in ("xe-lp", "gfx1170") else None


def is_mi300a(name: str | None) -> bool:
    return "MI300A" in (name or "")


def is_built_in_intel(pci_address: str) -> bool:
    """Intel's built-in graphics is on bus 0, and its cards never are."""
    return pci_address.split(":")[1:2] == ["00"]


def row(arch: str | None, name: str | None = None) -> GpuRow | None:
    return _TU11X if lacks_tensor_cores(arch, name) else BY_ARCH.get(arch or "")


def levels(arch: str | None, name: str | None) -> dict[str, Support]:
    gpu_row = row(arch, name)
    if gpu_row is None:
        unknown = Support(Level.UNKNOWN, f"{arch or 'this GPU'} is not in the catalog")
        return dict.fromkeys(formats.NAMES, unknown)
    notes = dict(gpu_row.notes)
    supports = {}
    for names, cell in zip(COLUMNS, gpu_row.cells.split(), strict=True):
        level, meaning = _CELLS[cell]
        for format_name in names:
            extra = f": {notes[format_name]}" if format_name in notes else ""
            supports[format_name] = Support(level, f"{meaning} on {gpu_row.family}{extra}")
    return supports


def opencl_levels(features: tuple[str, ...]) -> dict[str, Support]:
    """Return what OpenCL promises of a device that has no row."""
    supports = dict.fromkeys(formats.NAMES, Support(Level.UNKNOWN, "OpenCL does not say"))
    for name, feature in (("f16", OPENCL_HALF), ("f32", OPENCL_SINGLE), ("f64", OPENCL_DOUBLE)):
        kind = feature.removeprefix("cl_")
        if feature in features:
            supports[name] = Support(Level.VECTOR, f"OpenCL reports {kind} precision")
        else:
            supports[name] = Support(Level.NONE, f"OpenCL reports no {kind} precision")
    for extension in OPENCL_MATRIX.keys() & features:
        supports |= dict.fromkeys(OPENCL_MATRIX[extension], Support(Level.MATRIX, extension))
    return supports


def metal_levels() -> dict[str, Support]:
    """Return what every Apple GPU has, by the Metal Shading Language Specification."""
    supports = dict.fromkeys(formats.NAMES, Support(Level.UNKNOWN, "Apple does not document it"))
    supports["f64"] = Support(Level.NONE, "Metal has no double")
    supports["f32"] = Support(Level.VECTOR, "Metal's float")
    supports["f16"] = Support(Level.VECTOR, "Metal's half")
    return supports

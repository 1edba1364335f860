"""Work out an x86-64 CPU's features from what CPUID answers. They have Linux's names."""

from collections.abc import Callable, Set

from dtprobe.catalog.cpus import AMX_DISABLED
from dtprobe.probe.cpu import cpuid
from dtprobe.probe.cpu.cpuid import AMX_STATE, AVX512_STATE, AVX_STATE, EAX, EBX, ECX, EDX
from dtprobe.system import debug

# Takes a leaf and a subleaf, and returns the four registers.
Query = Callable[[int, int], tuple[int, ...]]

# feature: (leaf, subleaf, register, bit, XCR0 bits needed). Intel SDM, volume 2, CPUID.
_BITS = {
    "sse2": (1, 0, EDX, 26, 0),
    "avx": (1, 0, ECX, 28, AVX_STATE),
    "f16c": (1, 0, ECX, 29, AVX_STATE),
    "avx2": (7, 0, EBX, 5, AVX_STATE),
    "avx512f": (7, 0, EBX, 16, AVX512_STATE),
    "avx512dq": (7, 0, EBX, 17, AVX512_STATE),
    "avx512ifma": (7, 0, EBX, 21, AVX512_STATE),
    "avx512cd": (7, 0, EBX, 28, AVX512_STATE),
    "avx512bw": (7, 0, EBX, 30, AVX512_STATE),
    "avx512vl": (7, 0, EBX, 31, AVX512_STATE),
    "avx512vbmi": (7, 0, ECX, 1, AVX512_STATE),
    "avx512_vbmi2": (7, 0, ECX, 6, AVX512_STATE),
    "avx512_vnni": (7, 0, ECX, 11, AVX512_STATE),
    "avx512_bitalg": (7, 0, ECX, 12, AVX512_STATE),
    "avx512_vpopcntdq": (7, 0, ECX, 14, AVX512_STATE),
    "avx512_vp2intersect": (7, 0, EDX, 8, AVX512_STATE),
    "avx512_fp16": (7, 0, EDX, 23, AVX512_STATE),
    "avx512_bf16": (7, 1, EAX, 5, AVX512_STATE),
    "avx_vnni": (7, 1, EAX, 4, AVX_STATE),
    "avx_ne_convert": (7, 1, EDX, 5, AVX_STATE),
    "avx10": (7, 1, EDX, 19, AVX512_STATE),
    "amx_tile": (7, 0, EDX, 24, 0),
    "amx_bf16": (7, 0, EDX, 22, 0),
    "amx_int8": (7, 0, EDX, 25, 0),
    "amx_fp16": (7, 1, EAX, 21, 0),
    "amx_fp8": (0x1E, 1, EAX, 4, 0),
    "amx_tf32": (0x1E, 1, EAX, 6, 0),
}
# Linux lists every other feature, unless one core lacks it or it was switched off at boot.
_NEVER_LISTED = {"avx_ne_convert", "avx10", "avx10_2"}


def live_features(listed: Set[str] = frozenset(_BITS)) -> set[str] | None:
    """Ask this CPU, or return None where CPUID cannot be run.

    `listed` is what Linux lists. Windows has no such list, so the default allows every feature.
    """
    try:
        xcr0 = cpuid.enabled_state()
    except OSError as cause:
        debug.trace(f"cpu: CPUID not read: {cause}")
        return None
    debug.trace(f"cpu: read CPUID; XCR0 is {xcr0:#x}")
    return features(listed, cpuid.query, xcr0)


def features(listed: Set[str], query: Query, xcr0: int) -> set[str]:
    """Correct the operating system's list of features by what the CPU says."""
    present = {
        feature
        for feature, (leaf, subleaf, register, bit, state) in _BITS.items()
        if _has_leaf(query, leaf, subleaf)
        and query(leaf, subleaf)[register] >> bit & 1
        and xcr0 & state == state
    }
    if "avx10" in present and _has_leaf(query, 0x24, 0) and query(0x24, 0)[EBX] & 0xFF >= 2:
        present.add("avx10_2")
    # AMX is reported even when it is switched off, so that the user can be told.
    amx = {feature for feature in present if feature.startswith("amx_")} - {"amx_tile"}
    if amx and (xcr0 & AMX_STATE != AMX_STATE or "amx_tile" not in listed):
        amx.add(AMX_DISABLED)
    unrelated = set(listed) - _BITS.keys() - _NEVER_LISTED
    return unrelated | (present & {*listed, *_NEVER_LISTED}) | amx


def _has_leaf(query: Query, leaf: int, subleaf: int) -> bool:
    """A CPU that is asked for a leaf which it lacks may answer with other data."""
    return leaf <= query(0, 0)[EAX] and (leaf != 7 or subleaf <= query(7, 0)[EAX])

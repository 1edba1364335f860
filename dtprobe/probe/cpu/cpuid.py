"""Ask a live x86-64 CPU on Linux for the features that /proc/cpuinfo leaves out."""

from __future__ import annotations

import ctypes
import mmap
from collections.abc import Callable

from dtprobe.catalog.cpus import AMX_DISABLED
from dtprobe.system import debug

Registers = tuple[int, ...]

# Two System V functions of (leaf, subleaf, uint32 out[4]). Compiling them with LLVM would
# triple the start-up time.
_CPUID = bytes.fromhex(
    "53 4989d0 89f8 89f1"  # push rbx; mov r8, rdx; mov eax, edi; mov ecx, esi
    "0fa2"  # cpuid
    "418900 41895804 41894808 4189500c"  # store eax, ebx, ecx, edx at r8
    "5b c3"  # pop rbx; ret
)
_XGETBV = bytes.fromhex("4989d0 31c9 0f01d0 418900 c3")  # xgetbv with ecx 0; store eax; ret

_EAX, _EBX, _ECX, _EDX = range(4)
# The XCR0 bits that the OS sets when it saves each kind of register.
_AVX, _AVX512, _AMX = 0x6, 0xE6, 0x60000

# feature: (leaf, subleaf, register, bit, XCR0 bits needed). Intel SDM, volume 2, CPUID.
_BITS = {
    "avx": (1, 0, _ECX, 28, _AVX),
    "f16c": (1, 0, _ECX, 29, _AVX),
    "avx2": (7, 0, _EBX, 5, _AVX),
    "avx512f": (7, 0, _EBX, 16, _AVX512),
    "avx512_vnni": (7, 0, _ECX, 11, _AVX512),
    "avx512_fp16": (7, 0, _EDX, 23, _AVX512),
    "avx512_bf16": (7, 1, _EAX, 5, _AVX512),
    "avx_vnni": (7, 1, _EAX, 4, _AVX),
    "avx_ne_convert": (7, 1, _EDX, 5, _AVX),
    "avx10": (7, 1, _EDX, 19, _AVX512),
    "amx_bf16": (7, 0, _EDX, 22, 0),
    "amx_int8": (7, 0, _EDX, 25, 0),
    "amx_fp16": (7, 1, _EAX, 21, 0),
    "amx_fp8": (0x1E, 1, _EAX, 4, 0),
    "amx_tf32": (0x1E, 1, _EAX, 6, 0),
}
# Linux lists the others, and leaves one out when a core lacks it or it was switched off.
_UNLISTED = {"avx_ne_convert", "avx10", "avx10_2"}

_SYS_ARCH_PRCTL, _ARCH_GET_XCOMP_SUPP = 158, 0x1021


def refine(flags: set[str]) -> set[str]:
    """Correct Linux's flags by what the running CPU says."""
    try:
        page = mmap.mmap(-1, mmap.PAGESIZE, mmap.MAP_PRIVATE, mmap.PROT_READ | mmap.PROT_WRITE)
        page.write(_CPUID + _XGETBV)
        address = ctypes.addressof(ctypes.c_char.from_buffer(page))
        libc = ctypes.CDLL(None)
        if libc.mprotect(ctypes.c_void_p(address), mmap.PAGESIZE, mmap.PROT_READ | mmap.PROT_EXEC):
            raise PermissionError("executable memory is forbidden")
    except OSError as cause:
        debug.trace(f"cpu: CPUID not read: {cause}")
        return flags
    function = ctypes.CFUNCTYPE(None, ctypes.c_uint32, ctypes.c_uint32, ctypes.c_void_p)

    def call(leaf: int, subleaf: int, offset: int = 0) -> Registers:
        out = (ctypes.c_uint32 * 4)()
        function(address + offset)(leaf, subleaf, out)
        return tuple(out)

    has_xgetbv = call(1, 0)[_ECX] >> 27 & 1
    xcr0 = call(0, 0, len(_CPUID))[_EAX] if has_xgetbv else 0
    if xcr0 & _AMX:
        # A sandbox can pass XCR0 through and still refuse tile state (Linux's xstate.rst).
        offered = ctypes.c_uint64()
        libc.syscall(_SYS_ARCH_PRCTL, _ARCH_GET_XCOMP_SUPP, ctypes.byref(offered))
        xcr0 &= offered.value | ~_AMX
    debug.trace(f"cpu: read CPUID; XCR0 is {xcr0:#x}")
    return combine(flags, call, xcr0)


def combine(flags: set[str], cpuid: Callable[[int, int], Registers], xcr0: int) -> set[str]:
    # Each CPUID traps in a virtual machine, so ask once for each leaf.
    last_leaf = cpuid(0, 0)[_EAX]
    leaves = {place[:2] for place in _BITS.values() if place[0] <= last_leaf}
    answers = {leaf: cpuid(*leaf) for leaf in leaves}
    if (7, 0) in answers and answers[7, 0][_EAX] < 1:
        answers[7, 1] = (0, 0, 0, 0)  # some CPUs give other data for a subleaf that they lack
    present = {
        feature
        for feature, (leaf, subleaf, register, bit, state) in _BITS.items()
        if leaf <= last_leaf
        and answers[leaf, subleaf][register] >> bit & 1
        and xcr0 & state == state
    }
    if "avx10" in present and last_leaf >= 0x24 and cpuid(0x24, 0)[_EBX] & 0xFF >= 2:
        present.add("avx10_2")
    amx = {feature for feature in present if feature.startswith("amx_")}
    if amx and (xcr0 & _AMX != _AMX or "amx_tile" not in flags):
        amx.add(AMX_DISABLED)
    return (flags - {*_BITS, *_UNLISTED}) | (present & (flags | _UNLISTED)) | amx

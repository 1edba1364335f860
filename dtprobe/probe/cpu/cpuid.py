"""Run the CPUID and XGETBV instructions of this x86-64 CPU, on Linux or Windows.

The machine code is written out, because compiling it with LLVM would triple the start-up time.
"""

import ctypes
import sys
from functools import cache

# Each function takes (leaf, subleaf, uint32 out[4]) as Windows passes arguments: ecx, edx and r8.
_CPUID = bytes.fromhex(
    "53 89c8 89d1"  # push rbx; mov eax, ecx; mov ecx, edx
    "0fa2"  # cpuid
    "418900 41895804 41894808 4189500c"  # store eax, ebx, ecx and edx at r8
    "5b c3"  # pop rbx; ret
)
_XGETBV = bytes.fromhex("0f01d0 418900 c3")  # xgetbv; store eax at r8; ret
# Linux passes arguments in edi, esi and rdx, so there each function starts by moving them.
_FROM_SYSTEM_V = bytes.fromhex("4989d0 89f9 89f2")  # mov r8, rdx; mov ecx, edi; mov edx, esi
_FUNCTION = ctypes.CFUNCTYPE(None, ctypes.c_uint32, ctypes.c_uint32, ctypes.c_void_p)

EAX, EBX, ECX, EDX = range(4)
# The bits of XCR0 that the operating system sets when it saves each kind of register.
AVX_STATE, AVX512_STATE, AMX_STATE = 0x6, 0xE6, 0x60000
_OSXSAVE_BIT = 27


# Each CPUID is slow in a virtual machine, where the hypervisor answers it.
@cache
def query(leaf: int, subleaf: int) -> tuple[int, ...]:
    """Return eax, ebx, ecx and edx. Raises OSError where executable memory is forbidden."""
    return _run(_CPUID, leaf, subleaf)


def enabled_state() -> int:
    """Return the bits of XCR0, which say what registers this process may use."""
    if not query(1, 0)[ECX] >> _OSXSAVE_BIT & 1:
        return 0
    xcr0 = _run(_XGETBV, 0, 0)[EAX]
    # A sandbox can show its host's XCR0 and still refuse AMX, so the system is asked too.
    return xcr0 & (_state_offered() | ~AMX_STATE) if xcr0 & AMX_STATE else xcr0


def _run(code: bytes, leaf: int, subleaf: int) -> tuple[int, ...]:
    registers = (ctypes.c_uint32 * 4)()
    _FUNCTION(_executable_copy(code))(leaf, subleaf, registers)
    return tuple(registers)


if sys.platform == "win32":
    from dtprobe.system.windows import kernel32

    _COMMIT_AND_RESERVE, _PAGE_READWRITE, _PAGE_EXECUTE_READ = 0x3000, 0x04, 0x20

    @cache
    def _executable_copy(code: bytes) -> int:
        address: int = kernel32.VirtualAlloc(None, len(code), _COMMIT_AND_RESERVE, _PAGE_READWRITE)
        ctypes.memmove(address, code, len(code))
        kernel32.VirtualProtect(address, len(code), _PAGE_EXECUTE_READ, ctypes.c_ulong())
        return address

    def _state_offered() -> int:
        return int(kernel32.GetEnabledXStateFeatures())

else:
    import mmap

    # Linux's Documentation/arch/x86/xstate.rst.
    _SYS_ARCH_PRCTL, _ARCH_GET_XCOMP_SUPP = 158, 0x1021
    # A page is unmapped when its object is freed.
    _pages: list[mmap.mmap] = []

    @cache
    def _executable_copy(code: bytes) -> int:
        page = mmap.mmap(-1, mmap.PAGESIZE, mmap.MAP_PRIVATE, mmap.PROT_READ | mmap.PROT_WRITE)
        page.write(_FROM_SYSTEM_V + code)
        _pages.append(page)
        address = ctypes.addressof(ctypes.c_char.from_buffer(page))
        access = mmap.PROT_READ | mmap.PROT_EXEC
        if ctypes.CDLL(None).mprotect(ctypes.c_void_p(address), mmap.PAGESIZE, access):
            raise PermissionError("executable memory is forbidden")
        return address

    def _state_offered() -> int:
        offered = ctypes.c_uint64()
        ctypes.CDLL(None).syscall(_SYS_ARCH_PRCTL, _ARCH_GET_XCOMP_SUPP, ctypes.byref(offered))
        return offered.value

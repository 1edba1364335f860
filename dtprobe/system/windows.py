"""The calls of Windows' kernel32.dll that Python does not wrap. Import it only on Windows."""

import ctypes
import sys
from ctypes import POINTER, c_int, c_size_t, c_uint64, c_ulong, c_ushort, c_void_p
from typing import Any

assert sys.platform == "win32"


class GroupAffinity(ctypes.Structure):
    """GROUP_AFFINITY: a set of the logical CPUs in one processor group."""

    _fields_ = (("mask", c_size_t), ("group", c_ushort), ("reserved", c_ushort * 3))


class JobLimits(ctypes.Structure):
    """JOBOBJECT_EXTENDED_LIMIT_INFORMATION. dtprobe sets only its flags."""

    _fields_ = (
        ("time_limits", c_uint64 * 2),
        ("flags", c_ulong),
        ("working_set_limits", c_size_t * 2),
        ("process_limit", c_ulong),
        ("affinity", c_size_t),
        ("priority_classes", c_ulong * 2),
        ("io_counters", c_uint64 * 6),
        ("memory_limits", c_size_t * 4),
    )


def _raise_if_zero(result: Any, _function: Any, _arguments: Any) -> Any:
    if not result:
        raise ctypes.WinError(ctypes.get_last_error())
    return result


# name: (result type, argument types). Each returns zero if it fails, which raises OSError here.
_SIGNATURES: dict[str, tuple[Any, tuple[Any, ...]]] = {
    "AssignProcessToJobObject": (c_int, (c_void_p, c_void_p)),
    "CreateJobObjectW": (c_void_p, (c_void_p, c_void_p)),
    "GetActiveProcessorCount": (c_ulong, (c_ushort,)),
    "GetActiveProcessorGroupCount": (c_ushort, ()),
    "GetCurrentProcess": (c_void_p, ()),
    "GetCurrentThread": (c_void_p, ()),
    "GetEnabledXStateFeatures": (c_uint64, ()),
    "GetProcessAffinityMask": (c_int, (c_void_p, POINTER(c_size_t), POINTER(c_size_t))),
    "GetThreadGroupAffinity": (c_int, (c_void_p, POINTER(GroupAffinity))),
    "PeekNamedPipe": (c_int, (c_void_p, c_void_p, c_ulong, c_void_p, c_void_p, c_void_p)),
    "SetInformationJobObject": (c_int, (c_void_p, c_int, c_void_p, c_ulong)),
    "SetThreadGroupAffinity": (c_int, (c_void_p, POINTER(GroupAffinity), c_void_p)),
    "VirtualAlloc": (c_void_p, (c_void_p, c_size_t, c_ulong, c_ulong)),
    "VirtualProtect": (c_int, (c_void_p, c_size_t, c_ulong, POINTER(c_ulong))),
}

kernel32 = ctypes.WinDLL("kernel32", use_last_error=True)
for _name, (_result, _arguments) in _SIGNATURES.items():
    _function = getattr(kernel32, _name)
    _function.restype, _function.argtypes, _function.errcheck = _result, _arguments, _raise_if_zero

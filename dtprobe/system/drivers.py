"""The CUDA driver API and HIP's module API: a few stable calls of the same shape, by ctypes.

The vendors' binding packages are tied to one release; these calls work with old drivers too.
"""

from __future__ import annotations

import ctypes
import os
import sys
import uuid
from collections.abc import Iterable
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p
from typing import Any, Literal

from dtprobe.core.problems import RunError

Api = Literal["cuda", "hip"]

_INT, _HANDLE = POINTER(c_int), POINTER(c_void_p)
_LAUNCH = (c_void_p, *[c_uint] * 7, c_void_p, _HANDLE, _HANDLE)

# operation: (CUDA's symbols, newest first; HIP's symbols; argument types).
# cuda.h renames calls with macros; the unversioned memory calls take 32-bit pointers.
CALLS: dict[str, tuple[str, str, tuple[Any, ...]]] = {
    "init": ("cuInit", "hipInit", (c_uint,)),
    "version": ("cuDriverGetVersion", "hipRuntimeGetVersion", (_INT,)),
    "count": ("cuDeviceGetCount", "hipGetDeviceCount", (_INT,)),
    "device": ("cuDeviceGet", "hipDeviceGet", (_INT, c_int)),
    "name": ("cuDeviceGetName", "hipDeviceGetName", (c_char_p, c_int, c_int)),
    # Only _v2 gives a MIG slice its own UUID.
    "uuid": ("cuDeviceGetUuid_v2 cuDeviceGetUuid", "hipDeviceGetUuid", (c_char_p, c_int)),
    "pci": ("cuDeviceGetPCIBusId", "hipDeviceGetPCIBusId", (c_char_p, c_int, c_int)),
    "memory": ("cuDeviceTotalMem_v2", "hipDeviceTotalMem", (POINTER(c_size_t), c_int)),
    "attribute": ("cuDeviceGetAttribute", "", (_INT, c_int, c_int)),
    "properties": ("", "hipGetDevicePropertiesR0600 hipGetDeviceProperties", (c_char_p, c_int)),
    "retain": ("cuDevicePrimaryCtxRetain", "", (_HANDLE, c_int)),
    "make_current": ("cuCtxSetCurrent", "", (c_void_p,)),
    "release": ("cuDevicePrimaryCtxRelease_v2 cuDevicePrimaryCtxRelease", "", (c_int,)),
    "set_device": ("", "hipSetDevice", (c_int,)),
    "load": ("cuModuleLoadData", "hipModuleLoadData", (_HANDLE, c_char_p)),
    "function": ("cuModuleGetFunction", "hipModuleGetFunction", (_HANDLE, c_void_p, c_char_p)),
    "unload": ("cuModuleUnload", "hipModuleUnload", (c_void_p,)),
    "allocate": ("cuMemAlloc_v2", "hipMalloc", (POINTER(c_uint64), c_size_t)),
    "free": ("cuMemFree_v2", "hipFree", (c_uint64,)),
    "upload": ("cuMemcpyHtoD_v2", "hipMemcpyHtoD", (c_uint64, c_void_p, c_size_t)),
    "download": ("cuMemcpyDtoH_v2", "hipMemcpyDtoH", (c_void_p, c_uint64, c_size_t)),
    "launch": ("cuLaunchKernel", "hipModuleLaunchKernel", _LAUNCH),
    "synchronize": ("cuCtxSynchronize", "hipDeviceSynchronize", ()),
}

# CUresult values; hipError_t uses the same numbers.
STUB_LIBRARY, NO_DEVICE, INVALID_DEVICE = 34, 100, 101
_MEANINGS = {
    2: "the device is out of memory",
    STUB_LIBRARY: "this is the toolkit's stub library, not a driver",
    35: "the driver is too old",
    36: "the driver is too old",
    46: "the device is busy, or in exclusive mode",
    209: "the driver cannot run code for this architecture",
    221: "the driver's PTX compiler, libnvidia-ptxjitcompiler, is missing",
    222: "the driver is too old for this PTX version; update it",
    223: "PTX compilation is turned off; unset CUDA_DISABLE_PTX_JIT",
    702: "the display watchdog stopped the kernel",
    802: "the system is not ready; with NVSwitch, start nvidia-fabricmanager",
    803: "the kernel module and the driver library differ in version; reboot or reload it",
    804: "the container's cuda-compat library does not support this GPU; remove it",
}


class DriverError(RunError):
    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


def cuda_version(number: int) -> str:
    return f"{number // 1000}.{number % 1000 // 10}"


def rocm_roots() -> list[str]:
    """Where ROCm may be: by its variables, installed by pip, or in its usual place."""
    named = [os.environ.get(name) for name in ("ROCM_HOME", "ROCM_PATH", "HIP_PATH")]
    by_pip = [os.path.join(p, "_rocm_sdk_core") for p in sys.path if p.endswith("-packages")]
    return [root for root in (*named, *by_pip, "/opt/rocm") if root and os.path.isdir(root)]


def rocm_library(stem: str, versions: Iterable[int]) -> list[str]:
    """Names to try. Without ROCm's development packages only the versioned one exists."""
    if sys.platform == "win32":
        import glob

        # The SDK puts its release in the name: amd_comgr0604.dll.
        folders = (glob.escape(os.path.join(root, "bin")) for root in rocm_roots())
        shipped = [path for each in folders for path in glob.glob(f"{each}/{stem}*.dll")]
        return [*shipped, *(f"{stem}_{version}.dll" for version in versions), f"{stem}.dll"]
    names = [f"lib{stem}.so", *(f"lib{stem}.so.{version}" for version in versions)]
    return [*(os.path.join(root, "lib", name) for root in rocm_roots() for name in names), *names]


def library_names(api: Api) -> list[str]:
    if api == "hip":
        return rocm_library("amdhip64", (7, 6, 5))
    return ["nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"]


def installed(names: list[str]) -> bool:
    """Whether the loader finds one of these, without running any of its code."""
    for name in names:
        if os.path.isabs(name):
            if os.path.exists(name):
                return True
        elif sys.platform == "win32":
            # Not shutil.which, which before Python 3.12 would look for nvml.dll.exe.
            if any(os.path.isfile(os.path.join(folder, name)) for folder in os.get_exec_path()):
                return True
        elif sys.platform == "linux":
            try:
                # glibc looks for the file, and fails without a message if it is there.
                ctypes.CDLL(name, os.RTLD_NOLOAD)
            except OSError as cause:
                if str(cause).startswith(f"{name}: cannot open"):
                    continue
            return True
    return False


def load(names: list[str]) -> ctypes.CDLL:
    causes = []
    for name in names:
        try:
            return ctypes.CDLL(name)
        except OSError as cause:
            causes.append((name, str(cause)))
    # A library that is there and fails to load says more than those that are not there.
    telling = [cause for name, cause in causes if not cause.startswith(f"{name}: cannot open")]
    raise RunError(f"could not load {os.path.basename(names[0])}: {(telling or causes[-1][1:])[0]}")


class Driver:
    """Every call's status is checked."""

    def __init__(self, api: Api) -> None:
        self.api = api
        self._library = load(library_names(api))
        self.call("init", 0)

    def call(self, operation: str, *arguments: Any) -> None:
        cuda, hip, types = CALLS[operation]
        symbols = (cuda if self.api == "cuda" else hip).split()
        symbol = next((name for name in symbols if hasattr(self._library, name)), None)
        if symbol is None:
            raise RunError(f"the driver is too old: it has no {symbols[-1]}")
        function = getattr(self._library, symbol)
        function.argtypes = types
        if status := function(*arguments):
            meaning = f": {_MEANINGS[status]}" if status in _MEANINGS else ""
            raise DriverError(f"{symbol} gave {self._status_name(status)}{meaning}", status)

    def get(self, operation: str, *arguments: Any) -> Any:
        """Call something whose first argument receives the answer."""
        answer = CALLS[operation][2][0]._type_()
        self.call(operation, ctypes.byref(answer), *arguments)
        return answer.value

    def text(self, operation: str, device: int) -> str:
        buffer = ctypes.create_string_buffer(256)
        self.call(operation, buffer, len(buffer) - 1, device)
        return buffer.value.decode(errors="replace")

    def raw(self, operation: str, size: int, device: int) -> bytes:
        buffer = ctypes.create_string_buffer(size)
        self.call(operation, buffer, device)
        return buffer.raw

    def version(self) -> str:
        number = self.get("version")
        if self.api == "cuda":
            return cuda_version(number)
        return f"{number // 10_000_000}.{number // 100_000 % 100}"

    def cuda_uuid(self, device: int) -> str:
        """As NVML writes it, less the `GPU-` or `MIG-` in front."""
        return str(uuid.UUID(bytes=self.raw("uuid", 16, device)))

    def _status_name(self, status: int) -> str:
        name = c_char_p()
        if hasattr(self._library, "cuGetErrorName"):
            self._library.cuGetErrorName(status, ctypes.byref(name))
        elif hasattr(self._library, "hipGetErrorName"):
            self._library.hipGetErrorName.restype = c_char_p
            name.value = self._library.hipGetErrorName(status)
        return f"{(name.value or b'error').decode(errors='replace')} ({status})"

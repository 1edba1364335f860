"""Call the CUDA driver and HIP through ctypes. The calls that dtprobe needs are alike in both.

Each of the vendors' Python packages is tied to one release, while these calls work with old
drivers too.
"""

import contextlib
import ctypes
import sys
import uuid
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p
from typing import Any, Literal

from dtprobe.core.problems import RunError
from dtprobe.system import libraries, rocm
from dtprobe.system.hints import SYSTEM_LOG

Api = Literal["cuda", "hip"]

CUDA_LIBRARY = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
CUDA_FIX = (
    "Install the NVIDIA driver's compute libraries. In a container, put `compute` in "
    "NVIDIA_DRIVER_CAPABILITIES."
)
_SYSTEM_CALL_FIX = "check `ulimit -a` and the permissions of the GPU's device files"
if sys.platform == "win32":
    CUDA_FIX, _SYSTEM_CALL_FIX = "Reinstall NVIDIA's driver.", f"see {SYSTEM_LOG}"

_INT, _HANDLE = POINTER(c_int), POINTER(c_void_p)
_LAUNCH = (c_void_p, *[c_uint] * 7, c_void_p, _HANDLE, _HANDLE)
# CUDA names another GPU by a pointer to its context, and HIP by an int. On every 64-bit system
# either goes in one register, so one type serves both.
_PEER = c_void_p

# For each operation: CUDA's symbols with the newest first, HIP's symbols, and the argument types.
# cuda.h hides the _v2 suffixes behind macros. The memory calls without one take 32-bit pointers.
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
    "attribute": ("cuDeviceGetAttribute", "hipDeviceGetAttribute", (_INT, c_int, c_int)),
    "properties": ("", "hipGetDevicePropertiesR0600 hipGetDeviceProperties", (c_char_p, c_int)),
    "retain": ("cuDevicePrimaryCtxRetain", "", (_HANDLE, c_int)),
    "make_current": ("cuCtxSetCurrent", "", (c_void_p,)),
    "release": ("cuDevicePrimaryCtxRelease_v2 cuDevicePrimaryCtxRelease", "", (c_int,)),
    "set_device": ("", "hipSetDevice", (c_int,)),
    "load": ("cuModuleLoadData", "hipModuleLoadData", (_HANDLE, c_char_p)),
    "load_with": ("cuModuleLoadDataEx", "", (_HANDLE, c_char_p, c_uint, _INT, _HANDLE)),
    "function": ("cuModuleGetFunction", "hipModuleGetFunction", (_HANDLE, c_void_p, c_char_p)),
    "unload": ("cuModuleUnload", "hipModuleUnload", (c_void_p,)),
    "allocate": ("cuMemAlloc_v2", "hipMalloc", (POINTER(c_uint64), c_size_t)),
    "free": ("cuMemFree_v2", "hipFree", (c_uint64,)),
    "upload": ("cuMemcpyHtoD_v2", "hipMemcpyHtoD", (c_uint64, c_void_p, c_size_t)),
    "download": ("cuMemcpyDtoH_v2", "hipMemcpyDtoH", (c_void_p, c_uint64, c_size_t)),
    "copy": ("cuMemcpyDtoD_v2", "hipMemcpyDtoD", (c_uint64, c_uint64, c_size_t)),
    "free_memory": ("cuMemGetInfo_v2", "hipMemGetInfo", (POINTER(c_size_t), POINTER(c_size_t))),
    "allocate_host": ("cuMemHostAlloc", "hipHostMalloc", (_HANDLE, c_size_t, c_uint)),
    "free_host": ("cuMemFreeHost", "hipHostFree", (c_void_p,)),
    "can_access_peer": ("cuDeviceCanAccessPeer", "hipDeviceCanAccessPeer", (_INT, c_int, c_int)),
    "enable_peer": ("cuCtxEnablePeerAccess", "hipDeviceEnablePeerAccess", (_PEER, c_uint)),
    "copy_peer": ("cuMemcpyPeer", "hipMemcpyPeer", (c_uint64, _PEER, c_uint64, _PEER, c_size_t)),
    "set_function_attribute": ("cuFuncSetAttribute", "", (c_void_p, c_int, c_int)),
    "launch": ("cuLaunchKernel", "hipModuleLaunchKernel", _LAUNCH),
    "synchronize": ("cuCtxSynchronize", "hipDeviceSynchronize", ()),
}

# These are values of CUresult. hipError_t uses the same numbers.
OUT_OF_MEMORY, STUB_LIBRARY, NO_DEVICE, INVALID_DEVICE, _INVALID_PTX = 2, 34, 100, 101, 218
UNCORRECTABLE_ECC = 214
# Access to a peer is unsupported after all, or the GPU has as many peers as it can have.
NO_PEER_ACCESS = (217, 711)
_MPS = "check nvidia-cuda-mps-control and CUDA_MPS_PIPE_DIRECTORY"
_MEANINGS = {
    OUT_OF_MEMORY: "the device is out of memory",
    STUB_LIBRARY: "this is the toolkit's stub library, not a driver",
    35: "the driver is too old",
    36: "the driver is too old",
    46: "the device is busy, or its compute mode is exclusive or prohibited",
    209: "the driver cannot run code for this architecture",
    UNCORRECTABLE_ECC: "the GPU's memory had an uncorrectable ECC error; reset the GPU, and "
    "replace it if the error comes back",
    _INVALID_PTX: "the driver could not compile the kernel",
    221: "the driver's PTX compiler, libnvidia-ptxjitcompiler, is missing",
    222: "the driver is too old for this PTX version; update it",
    223: "PTX compilation is turned off; unset CUDA_DISABLE_PTX_JIT",
    304: f"a system call failed; {_SYSTEM_CALL_FIX}",
    702: "the display watchdog stopped the kernel",
    802: "the system is not ready; with NVSwitch, start nvidia-fabricmanager",
    803: "the kernel module and the driver library differ in version; reboot or reload it",
    804: "the container's cuda-compat library does not support this GPU; remove it",
    805: f"the MPS daemon or server could not be reached; {_MPS}",
    806: f"a call to the MPS server failed; {_MPS}",
    807: "the MPS server is not ready, and may be recovering from a fault",
    808: "the MPS server has no room for another client",
    809: "the MPS server has no room for another connection",
    810: "the MPS server ended this client",
}
# These values of CUjit_option give the buffer for the compiler's errors, and its size.
_JIT_LOG_OPTIONS = (5, 6)


class DriverError(RunError):
    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


def cuda_version(number: int) -> str:
    return f"{number // 1000}.{number % 1000 // 10}"


def _library(api: Api, path: str | None) -> ctypes.CDLL:
    if api == "hip":
        return rocm.load(rocm.HIP, path)
    if not libraries.installed(CUDA_LIBRARY):
        raise RunError(f"the CUDA driver library, {CUDA_LIBRARY}, was not found. {CUDA_FIX}")
    return libraries.load(CUDA_LIBRARY)


class Driver:
    """One loaded and initialised driver. A call that fails raises DriverError."""

    def __init__(self, api: Api, path: str | None = None) -> None:
        """`path` is where the probe found HIP."""
        self.api = api
        self._library = _library(api, path)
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
        """Make a call whose first argument receives the answer, and return that answer."""
        answer = CALLS[operation][2][0]._type_()
        self.call(operation, ctypes.byref(answer), *arguments)
        return answer.value

    def load(self, image: bytes) -> int:
        """Load a module. If its PTX does not compile, the error quotes the compiler."""
        try:
            module: int = self.get("load", image)
        except DriverError as cause:
            if (
                self.api == "cuda"
                and cause.status == _INVALID_PTX
                and (log := self._compiler_log(image))
            ):
                raise DriverError(f"{cause}: {log}", cause.status) from None
            raise
        return module

    def _compiler_log(self, image: bytes) -> str:
        log = ctypes.create_string_buffer(4096)
        # The driver takes the size in place of a pointer.
        values = (c_void_p * 2)(ctypes.addressof(log), len(log) - 1)
        with contextlib.suppress(RunError):
            options = (c_int * 2)(*_JIT_LOG_OPTIONS)
            self.call("unload", self.get("load_with", image, len(options), options, values))
        lines = log.value.decode(errors="replace").splitlines()
        return "; ".join(" ".join(line.split()) for line in lines[:3])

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
        """Return the UUID as NVML writes it, but without the `GPU-` or `MIG-` in front."""
        return str(uuid.UUID(bytes=self.raw("uuid", 16, device)))

    def _status_name(self, status: int) -> str:
        name = c_char_p()
        if hasattr(self._library, "cuGetErrorName"):
            self._library.cuGetErrorName(status, ctypes.byref(name))
        elif hasattr(self._library, "hipGetErrorName"):
            self._library.hipGetErrorName.restype = c_char_p
            name.value = self._library.hipGetErrorName(status)
        return f"{(name.value or b'error').decode(errors='replace')} ({status})"

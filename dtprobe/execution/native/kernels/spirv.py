"""The SPIR-V target for OpenCL. It names no instruction, so every route is the portable one."""

from __future__ import annotations

from dtprobe.execution.native.kernels.ir import Builder, Value
from dtprobe.execution.native.kernels.targets import Gpu, Target


def _thread_index(b: Builder) -> Value:
    # get_global_id(0), which LLVM turns into SPIR-V's built-in variable.
    b.declarations.add("declare spir_func i64 @_Z13get_global_idj(i32)")
    return b.resize(b.emit("call spir_func i64 @_Z13get_global_idj(i32 0)", "i64"), 32)


TARGET = Target("spirv64v1.2-unknown-unknown", gpu=Gpu("spir_kernel", _thread_index, "device"))

"""SPIR-V as a target of the compiler. An OpenCL driver compiles it further for its own device."""

from __future__ import annotations

from collections.abc import Iterable

from dtprobe.backends.arithmetic.instructions import (
    Blocking,
    MultiplyAddInstruction,
    fused,
    lanewise,
    llvm_fma,
)
from dtprobe.backends.ir import Builder, Value
from dtprobe.backends.target import Dialect, Target
from dtprobe.catalog import rounding_models
from dtprobe.core.devices import Device, Level, Support
from dtprobe.core.formats import F16, F32, F64


class SpirvTarget(Target):
    """It lists no conversions, since the driver chooses the instructions."""

    # LLVM 22's SPIR-V back end keeps tables from one module to the next, which corrupts the next.
    compiles_in_fork = True

    def multiply_adds(self, device: Device) -> Iterable[MultiplyAddInstruction]:
        """OpenCL's `fma` must be correctly rounded."""
        configs = {
            F64: device.details.get("double_config"),
            F32: device.details.get("single_config"),
            F16: device.details.get("half_config"),
        }
        for of, config in configs.items():
            if config:
                # Half precision may also round toward zero, for which there is no model.
                exact = rounding_models.FMA if "denorm" in config else rounding_models.FMA_FLUSHING
                yield MultiplyAddInstruction(
                    kind="fma",
                    name="fma",
                    operation=fused(of),
                    model=exact if "round_to_nearest" in config else None,
                    layout=lanewise(1, 1, team=32),
                    registers=llvm_fma(of),
                    blocking=Blocking(2, 2, 4, resident=True),
                )

    def why_untested(self, support: Support) -> str:
        if support.level is not Level.VECTOR:
            return f"dtprobe's OpenCL kernels use only fma, and not the {support.note}"
        return super().why_untested(support)


def _global_id(b: Builder) -> Value:
    # This is get_global_id(0), which LLVM turns into SPIR-V's built-in variable.
    b.declarations.add("declare spir_func i64 @_Z13get_global_idj(i32)")
    return b.resize(b.emit("call spir_func i64 @_Z13get_global_idj(i32 0)", "i64"), 32)


def _barrier(b: Builder) -> None:
    # This is barrier(CLK_LOCAL_MEM_FENCE).
    b.declarations.add("declare spir_func void @_Z7barrierj(i32) convergent")
    b.lines.append("call spir_func void @_Z7barrierj(i32 1) convergent")


SPIRV = SpirvTarget(
    triple="spirv64v1.2-unknown-unknown",
    gpu=Dialect(
        convention="spir_kernel", thread_index=_global_id, scope="device", barrier=_barrier
    ),
)

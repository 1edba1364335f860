"""AMD GPUs as targets of the compiler, which gives machine code for exactly one architecture."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

from dtprobe.backends.arithmetic.instructions import MultiplyAddInstruction
from dtprobe.backends.conversions.instructions import ConversionInstruction
from dtprobe.backends.hip import arithmetic, conversions
from dtprobe.backends.ir import Builder
from dtprobe.backends.target import Dialect, Target, UnitReader, thread_index
from dtprobe.catalog.gpus import BY_ARCH, WORK_GROUP
from dtprobe.core.devices import Device, Support
from dtprobe.core.problems import RunError

# These are in the catalog, but were dropped from LLVM 22 or are newer than it.
NOT_IN_LLVM = ("gfx940", "gfx941", "gfx1170")
# The architectures on which two compute units form a work-group processor.
RDNA = ("gfx10", "gfx11", "gfx120")
# Code object version 5 loads from ROCm 5.3 on. LLVM's default, version 6, needs ROCm 6.3.
_CODE_OBJECT = '!llvm.module.flags = !{!0}\n!0 = !{i32 1, !"amdhsa_code_object_version", i32 500}'
# Unless a kernel declines these, it asks the runtime for queues and buffers that it never uses.
_UNUSED = """implicitarg-ptr dispatch-ptr queue-ptr dispatch-id hostcall-ptr heap-ptr default-queue
    completion-action multigrid-sync-arg"""


def _barrier(b: Builder) -> None:
    """This is what HIP's `__syncthreads` expands to."""
    b.lines.append('fence syncscope("workgroup") release')
    b.call_for_effect("llvm.amdgcn.s.barrier")
    b.lines.append('fence syncscope("workgroup") acquire')


_DIALECT = Dialect(
    convention="amdgpu_kernel",
    thread_index=partial(
        thread_index, group_id="llvm.amdgcn.workgroup.id.x", thread_id="llvm.amdgcn.workitem.id.x"
    ),
    scope="agent",
    barrier=_barrier,
    module_flags=_CODE_OBJECT,
)


class HipTarget(Target):
    def conversions(self) -> Iterable[ConversionInstruction]:
        return conversions.table(self)

    def multiply_adds(self, device: Device) -> Iterable[MultiplyAddInstruction]:
        return arithmetic.table(self)

    def why_untested(self, support: Support) -> str:
        if self.arch != self.processor:
            return (
                f"HSA_OVERRIDE_GFX_VERSION makes ROCm load {self.processor} code, in which dtprobe "
                f"cannot use {self.arch}'s instruction"
            )
        return (
            f"{self.arch}'s instruction for it has no published results, so dtprobe leaves it out"
        )

    @property
    def unit_reader(self) -> UnitReader | None:
        return arithmetic.unit_reader(self)

    def on_one_unit(self) -> Target:
        """By default a work-group on RDNA spans two units, and gets any part of their 128 KiB.

        In CU mode it stays on one unit, and gets that unit's half (AMD's RDNA3 ISA guide).
        """
        return replace(self, features="+cumode") if self.processor.startswith(RDNA) else self

    def new_in_llvm_22(self) -> str | None:
        return self.processor if self.processor.startswith("gfx125") else None


def hip_target(arch: str | None, loaded_as: str | None = None) -> Target:
    """`loaded_as` is the architecture that HSA_OVERRIDE_GFX_VERSION makes the runtime ask for."""
    processor = loaded_as or arch
    if arch is None or processor not in BY_ARCH or processor in NOT_IN_LLVM:
        raise RunError(
            f"this LLVM cannot compile for {processor or 'an unknown architecture'}, and AMD code "
            "runs only on the architecture it was compiled for"
        )
    attributes = f'"amdgpu-flat-work-group-size"="{WORK_GROUP},{WORK_GROUP}"'
    attributes += "".join(f' "amdgpu-no-{name}"' for name in _UNUSED.split())
    return HipTarget(
        triple="amdgcn-amd-amdhsa",
        processor=processor,
        attributes=attributes,
        arch=arch,
        gpu=_DIALECT,
    )

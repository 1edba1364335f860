"""NVIDIA GPUs as targets of the compiler, which gives PTX for the driver to compile further."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import partial

from dtprobe.backends.arithmetic.instructions import MultiplyAddInstruction
from dtprobe.backends.conversions.instructions import ConversionInstruction
from dtprobe.backends.cuda import arithmetic, conversions
from dtprobe.backends.cuda.ptx import barrier
from dtprobe.backends.target import Dialect, Target, UnitReader, thread_index
from dtprobe.catalog.architectures import sm_number
from dtprobe.core.devices import Device, Level, Support
from dtprobe.core.problems import RunError

# The architectures that LLVM 22 can name. PTX for one of these runs on every later GPU.
_PLAIN_SM = (30, 32, 35, 37, 50, 52, 53, 60, 61, 62, 70, 72, 75, 80, 86, 87, 89, 90, 100, 120)
# llvmlite 0.45 has LLVM 20, which aborts or picks another target when it is given one of these.
_NEW_IN_LLVM_22 = re.compile(r"sm_1\d\df|sm_(88|103|110|121)a?|ptx(88|9\d)")
# For each PTX version, the first CUDA that reads it and that CUDA's driver branch (PTX ISA,
# "Release Notes"). An older PTX version is read by every driver that knows its target.
_FIRST_DRIVERS = {
    "8.0": ("12.0", 525), "8.1": ("12.1", 530), "8.2": ("12.2", 535), "8.3": ("12.3", 545),
    "8.4": ("12.4", 550), "8.5": ("12.5", 555), "8.6": ("12.7", 565), "8.7": ("12.8", 570),
    "8.8": ("12.9", 575), "9.0": ("13.0", 580),
}  # fmt: skip
_DIALECT = Dialect(
    convention="ptx_kernel",
    thread_index=partial(
        thread_index,
        group_id="llvm.nvvm.read.ptx.sreg.ctaid.x",
        thread_id="llvm.nvvm.read.ptx.sreg.tid.x",
    ),
    scope="device",
    barrier=barrier,
    # Shared memory whose size is in the code is limited to 48 KiB.
    sizes_shared_memory_at_launch=True,
)


class CudaTarget(Target):
    loads_assembly = True

    def conversions(self) -> Iterable[ConversionInstruction]:
        return conversions.table(self)

    def multiply_adds(self, device: Device) -> Iterable[MultiplyAddInstruction]:
        return arithmetic.table(self)

    def why_untested(self, support: Support) -> str:
        if support.level is not Level.MATRIX:
            return super().why_untested(support)
        only = "wmma" if (sm_number(self.arch) or 0) < 75 else "tcgen05"
        return f"its tensor cores take this format only by {only}, which dtprobe does not run"

    @property
    def unit_reader(self) -> UnitReader:
        return arithmetic.unit_number

    def new_in_llvm_22(self) -> str | None:
        names = (self.processor, *self.features.replace("+", "").split(","))
        return next(filter(_NEW_IN_LLVM_22.fullmatch, names), None)

    def why_unloadable(self, code: bytes, runtime_version: str | None) -> str | None:
        header = re.search(rb"^\.version (\d+\.\d+)$", code[:200], re.MULTILINE)
        if not (header and runtime_version and header[1].decode() in _FIRST_DRIVERS):
            return None
        cuda, branch = _FIRST_DRIVERS[header[1].decode()]
        if _numbers(runtime_version) >= _numbers(cuda):
            return None
        needed = f"driver R{branch} (CUDA {cuda})"
        return f"it needs {needed} or later, and this one has CUDA {runtime_version}"


def cuda_target(arch: str | None) -> Target:
    sm = sm_number(arch)
    if arch is None or sm is None or sm < _PLAIN_SM[0]:
        raise RunError(f"LLVM has no PTX target for {arch or 'an unknown architecture'}")
    nearest = max(number for number in _PLAIN_SM if number <= sm)
    return CudaTarget(
        triple="nvptx64-nvidia-cuda", processor=f"sm_{nearest}", arch=arch, gpu=_DIALECT
    )


def _numbers(version: str) -> list[int]:
    return [int(part) for part in version.split(".")]

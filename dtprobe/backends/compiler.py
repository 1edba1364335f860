"""Compile LLVM IR into the code that a device's runtime loads."""

from __future__ import annotations

import math
import re
import sys
from collections.abc import Collection, Sequence
from functools import cache, partial
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from dtprobe.backends import kernel_wrapper
from dtprobe.backends.target import Target
from dtprobe.core.problems import RunError
from dtprobe.system import isolation

LLVM_VERSION = ".".join(map(str, llvm.llvm_version_info))
LLVM_MAJOR: int = llvm.llvm_version_info[0]
# llvmlite's engine loads ELF objects on Windows too, where LLVM would otherwise write COFF.
HOST_TRIPLE: str = llvm.get_process_triple() + ("-elf" if sys.platform == "win32" else "")

llvm.initialize_all_targets()
llvm.initialize_all_asmprinters()
llvm.initialize_native_asmparser()


def build(
    target: Target, functions: Sequence[kernel_wrapper.Function], instructions: Collection[str] = ()
) -> bytes:
    """Compile the kernels into one object file, or into assembly for a runtime that loads that.

    Raise RunError unless each of `instructions` appears in the assembly.
    """
    if LLVM_MAJOR < 22 and (lacking := target.new_in_llvm_22()):
        raise RunError(
            f"llvmlite {llvmlite.__version__} has LLVM {LLVM_MAJOR}, which cannot compile for "
            f"{lacking}; install llvmlite 0.50 or later"
        )
    ir = kernel_wrapper.module(target, functions)
    if target.compiles_in_fork:
        return _in_a_new_process(target, ir)
    if not instructions and not target.loads_assembly:
        return emit(target, ir)
    assembly = emit(target, ir, text=True)
    # LLVM may use other instructions than those asked for, and a result must name what really ran.
    for name in instructions:
        if not re.search(rf"(?<![\w.]){re.escape(name)}", assembly.decode()):
            raise RunError(f"LLVM {LLVM_VERSION} did not use {name} for {target.processor}")
    if target.loads_assembly:
        return assembly
    # To assemble this text takes an eighth of the time of compiling again. llvmlite can do that
    # only for the host.
    if target.triple == HOST_TRIPLE and sys.platform != "darwin":
        text = assembly.decode().replace("\\", "\\\\").replace('"', "\\22")
        ir = f'target triple = "{target.triple}"\nmodule asm "{text}"'
    return emit(target, ir)


def emit(target: Target, ir: str, *, text: bool = False) -> bytes:
    """Run LLVM, and return an object file, or with `text` its assembly."""
    machine = _machine(target.triple, target.processor, target.features, jit=target.gpu is None)
    module = llvm.parse_assembly(ir)
    module.data_layout = str(machine.target_data)
    module.verify()
    return bytes(machine.emit_assembly(module).encode() if text else machine.emit_object(module))


@cache
def _machine(triple: str, processor: str, features: str, *, jit: bool) -> Any:
    """A machine builds its tables for a processor at its first compile, and keeps them."""
    return llvm.Target.from_triple(triple).create_target_machine(
        processor, features, codemodel="small", reloc="pic", jit=jit
    )


def _in_a_new_process(target: Target, ir: str) -> bytes:
    [(_, code)] = isolation.run({"LLVM": partial(_emit_as_job, target, ir)}, math.inf)
    if isinstance(code, isolation.Failure):
        raise RunError(code.describe("LLVM"))
    return code


def _emit_as_job(target: Target, ir: str) -> list[bytes]:
    return [emit(target, ir)]

"""The kernels of one check, compiled for one target."""

from __future__ import annotations

import math
import re
from collections.abc import Collection
from functools import partial
from typing import NamedTuple

import llvmlite.binding as llvm

from dtprobe.core.operations import Conversion
from dtprobe.core.problems import RunError
from dtprobe.execution.native.kernels.conversions import cpu, portable, shell
from dtprobe.execution.native.kernels.ir import Builder, Value
from dtprobe.execution.native.kernels.targets import Emit, Target
from dtprobe.system import isolation

LLVM_VERSION = ".".join(map(str, llvm.llvm_version_info))
SWEEP = "sweep"


class Form(NamedTuple):
    """One way of doing the conversion element by element."""

    kernel: str
    lanes: int
    # The packed instruction that this form exists to check.
    packed: str | None = None


class Program(NamedTuple):
    conversion: Conversion
    # None for the portable routine.
    instruction: str | None
    forms: tuple[Form, ...]
    # A CPU's object file, PTX text, a relocatable AMDGPU object, or SPIR-V.
    code: bytes


def host_target(probed: Collection[str] = ()) -> Target:
    # On x86 LLVM reads CPUID, which stays right under an emulator.
    try:
        features = dict(llvm.get_host_cpu_features())
    except RuntimeError:  # on systems where LLVM cannot tell
        features = {}
    # On Arm it never reports this one (TargetParser/Host.cpp), so the probe's word counts.
    if "bf16" in probed:
        features["bf16"] = True
    return cpu.target(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)


def build(target: Target, check: Conversion, *, sweep: bool) -> Program:
    packed = target.instructions_for(check)
    main = packed.pop(0) if packed else None
    conversion = main.conversion if main else check
    convert: Emit = main.apply if main else partial(_portable, conversion)
    forms = [(Form("scalar", 1), convert), (Form("vector", 4), convert)]
    # On a CPU the sweep covers the wider forms, and no instruction packs unlike operands.
    if main and target.gpu and main.widths[0] > 1:
        packed.insert(0, main)
    for index, each in enumerate(packed):
        forms.append((Form(f"packed{index}", max(each.widths[0], 4), each.name), each.apply))
    bits = max(check.source.bits, 32)
    functions = [shell.map_kernel(target, f.kernel, how, bits, f.lanes) for f, how in forms]
    if sweep:
        # The portable routine needs several registers for each one of inputs.
        lanes = max(target.lanes, main.widths[0]) if main else max(target.lanes // 2, 4)
        functions.append(shell.sweep_kernel(target, SWEEP, convert, lanes))
    if main:
        features = ",".join(filter(None, [target.features, main.features]))
        target = target._replace(processor=main.processor or target.processor, features=features)
    named = [each.name for each in target.instructions_for(check)]
    code = _compile(target, shell.module(target, functions), named)
    return Program(conversion, main and main.name, tuple(form for form, _ in forms), code)


def _portable(conversion: Conversion, b: Builder, inputs: Value) -> Value:
    return portable.convert(b, conversion, inputs)


def _compile(target: Target, ir: str, instructions: list[str]) -> bytes:
    if target.triple.startswith("spirv"):
        return _in_a_new_process(target, ir)
    is_ptx = target.triple.startswith("nvptx")
    assembly = emit(target, ir, text=True) if instructions or is_ptx else b""
    # LLVM may lower a conversion to anything, so `hardware` is claimed only on this evidence.
    for name in instructions:
        if not re.search(rf"(?<![\w.]){re.escape(name)}", assembly.decode()):
            raise RunError(f"LLVM {LLVM_VERSION} did not use {name} for {target.processor}")
    return assembly if is_ptx else emit(target, ir)


def emit(target: Target, ir: str, *, text: bool = False) -> bytes:
    """An object file, or its assembly."""
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple(target.triple).create_target_machine(
        target.processor, target.features, codemodel="small", reloc="pic", jit=target.gpu is None
    )
    module = llvm.parse_assembly(ir)
    module.data_layout = str(machine.target_data)
    module.verify()
    return bytes(machine.emit_assembly(module).encode() if text else machine.emit_object(module))


def _in_a_new_process(target: Target, ir: str) -> bytes:
    """LLVM 22's SPIR-V back end keeps tables from one module to the next, and so corrupts it."""
    [(_, code)] = isolation.run({"LLVM": partial(_emitting, target, ir)}, math.inf)
    if isinstance(code, isolation.Failure):
        raise RunError(code.describe("LLVM"))
    return code


def _emitting(target: Target, ir: str) -> list[bytes]:
    return [emit(target, ir)]

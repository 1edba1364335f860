"""The kernels of one check, compiled for one target."""

from __future__ import annotations

import re
from functools import cache, partial
from typing import Any, NamedTuple

import llvmlite.binding as llvm

from dtprobe.conversions import Conversion
from dtprobe.errors import RunError
from dtprobe.verify.kernels import cpu, portable, shell
from dtprobe.verify.kernels.ir import Builder, Value
from dtprobe.verify.kernels.targets import Emit, Instruction, Target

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


def host_target() -> Target:
    # LLVM reads CPUID or the auxiliary vector, which stay right under an emulator.
    try:
        features = dict(llvm.get_host_cpu_features())
    except RuntimeError:  # on systems where LLVM cannot tell
        features = {}
    return cpu.target(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)


def build(target: Target, check: Conversion, *, sweep: bool) -> Program:
    main, *packed = target.instructions_for(check) or [None]
    conversion = main.conversion if main else check
    emit: Emit = main.apply if main else partial(_portable, conversion)
    forms = [(Form("scalar", 1), emit), (Form("vector", 4), emit)]
    # On a CPU the sweep covers the wider forms, and no instruction packs unlike operands.
    if main and target.gpu and main.widths[0] > 1:
        packed.insert(0, main)
    for index, each in enumerate(filter(None, packed)):
        forms.append((Form(f"packed{index}", max(each.widths[0], 4), each.name), each.apply))
    bits = max(check.source.bits, 32)
    functions = [shell.map_kernel(target, f.kernel, how, bits, f.lanes) for f, how in forms]
    if sweep:
        # The portable routine needs several registers for each one of inputs.
        lanes = max(target.lanes, main.widths[0]) if main else max(target.lanes // 2, 4)
        functions.append(shell.sweep_kernel(target, SWEEP, emit, lanes))
    code = _compile(target, main, shell.module(target, functions), [f.packed for f, _ in forms])
    return Program(conversion, main and main.name, tuple(form for form, _ in forms), code)


def _portable(conversion: Conversion, b: Builder, inputs: Value) -> Value:
    return portable.convert(b, conversion, inputs)


def _compile(target: Target, main: Instruction | None, ir: str, packed: list[str | None]) -> bytes:
    features = ",".join(filter(None, [target.features, main and main.features]))
    processor = (main and main.processor) or target.processor
    machine = target_machine(target.triple, processor, features, on_host=target.gpu is None)

    def parsed() -> Any:
        module = llvm.parse_assembly(ir)
        module.data_layout = str(machine.target_data)
        module.verify()
        return module

    is_ptx = target.triple.startswith("nvptx")
    assembly: str = machine.emit_assembly(parsed()) if main or is_ptx else ""
    # LLVM may lower a conversion to anything, so `hardware` is claimed only on this evidence.
    for name in filter(None, [main and main.name, *packed]):
        if not re.search(rf"(?<![\w.]){re.escape(name)}", assembly):
            raise RunError(f"LLVM {LLVM_VERSION} did not use {name} for {processor}")
    return assembly.encode() if is_ptx else bytes(machine.emit_object(parsed()))


@cache
def target_machine(triple: str, processor: str, features: str, *, on_host: bool) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(triple).create_target_machine(
        processor, features, codemodel="small", reloc="pic", jit=on_host
    )

"""The kernels of one check, compiled for one target."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

from dtprobe.core.operations import Conversion
from dtprobe.execution.native.kernels import compiler
from dtprobe.execution.native.kernels.conversions import amd, cpu, loops, nvidia, portable
from dtprobe.execution.native.kernels.conversions.instructions import Emit, Instruction
from dtprobe.execution.native.kernels.ir import Builder, Value
from dtprobe.execution.native.kernels.targets import Target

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
    code: bytes


def instructions(target: Target) -> list[Instruction]:
    """For each conversion, the first is the one swept; any others are its packed forms."""
    tables = {"x86": cpu.x86, "aarch64": cpu.aarch64, "nvidia": nvidia.table, "amd": amd.table}
    return list(tables[target.family](target)) if target.family in tables else []


def operations(target: Target, check: Conversion) -> list[Conversion]:
    """The conversions between these two formats that the target has an instruction for.

    They differ in rounding or overflow. The one that was asked for comes first, if it is there.
    """
    found = {i.conversion: None for i in instructions(target) if i.conversion.name == check.name}
    return sorted(found, key=lambda conversion: conversion != check)


def build(target: Target, conversion: Conversion, *, sweep: bool) -> Program:
    """By the target's instructions for exactly this operation, or else by the portable routine."""
    packed = [each for each in instructions(target) if each.conversion == conversion]
    named = [each.name for each in packed]
    main = packed.pop(0) if packed else None
    convert: Emit = main.apply if main else partial(_portable, conversion)
    forms = [(Form("scalar", 1), convert), (Form("vector", 4), convert)]
    # On a CPU the sweep covers the wider forms, and no instruction packs unlike operands.
    if main and target.gpu and main.widths[0] > 1:
        packed.insert(0, main)
    for index, each in enumerate(packed):
        forms.append((Form(f"packed{index}", max(each.widths[0], 4), each.name), each.apply))
    bits = max(conversion.source.bits, 32)
    functions = [loops.map_kernel(target, f.kernel, how, bits, f.lanes) for f, how in forms]
    if sweep:
        # The portable routine needs several registers for each one of inputs.
        at_once = 4 if target.gpu else cpu.sweep_lanes(target)
        lanes = max(at_once, main.widths[0]) if main else max(at_once // 2, 4)
        functions.append(loops.sweep_kernel(target, SWEEP, convert, lanes))
    if main:
        target = target.needing(main.features, main.processor)
    code = compiler.build(target, functions, named)
    return Program(conversion, main and main.name, tuple(form for form, _ in forms), code)


def _portable(conversion: Conversion, b: Builder, inputs: Value) -> Value:
    return portable.convert(b, conversion, inputs)

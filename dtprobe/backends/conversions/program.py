"""Compile the kernels of one conversion for one target."""

from __future__ import annotations

from functools import cache, partial
from typing import NamedTuple

from dtprobe.backends import compiler
from dtprobe.backends.conversions import loops, portable
from dtprobe.backends.conversions.instructions import ConversionInstruction, Emit
from dtprobe.backends.conversions.loops import SweepShape
from dtprobe.backends.ir import Builder, Value
from dtprobe.backends.target import Target
from dtprobe.core.operations import Conversion

# The vectors that a CPU converts in each turn of a sweep, to spread the cost of the loop.
_VECTORS_PER_TURN = 8


class Form(NamedTuple):
    """One kernel that converts an array."""

    kernel: str
    lanes: int
    # The instruction that this form is there to check, if it packs or is not the main one.
    instruction: str | None = None
    packs: bool = False


class Program(NamedTuple):
    conversion: Conversion
    # The main instruction, or None for the portable routine.
    instruction: str | None
    forms: tuple[Form, ...]
    # Maps each kernel that sweeps to its instruction, or to None if that is the main one.
    sweeps: dict[str, str | None]
    code: bytes


@cache
def instructions(target: Target) -> list[ConversionInstruction]:
    """A conversion's first instruction is its main one: the one that programs use most."""
    return list(target.conversions())


def in_hardware(target: Target, pair: Conversion) -> Conversion | None:
    """Return the conversion that the target's instruction does between these two formats.

    It may differ from `pair`, as NVIDIA's saturating fp8 does. None if there is no instruction.
    """
    conversions = (each.conversion for each in instructions(target))
    return next((each for each in conversions if each.name == pair.name), None)


def build(target: Target, conversion: Conversion, *, sweep: bool) -> Program:
    """Use the target's instructions for exactly this conversion, or else the portable routine."""
    matching = [each for each in instructions(target) if each.conversion == conversion]
    main = matching[0] if matching else None
    convert: Emit = main.apply if main else partial(_portable, conversion)
    forms = [(Form("vector", 4), convert), (Form("scalar", 1), convert)]
    for index, each in enumerate(matching):
        # A GPU packs the lanes into one register, where they could change places.
        packs = target.gpu is not None and each.widths[0] > 1
        if each is not main or packs:
            lanes = max(each.widths[0], 4)
            form = Form(f"form{index}", lanes, instruction=each.name, packs=packs)
            forms.append((form, each.apply))
    # Optimising the portable routine would take longer than running it on a CPU. An instruction's
    # kernels are always optimised, since LLVM might otherwise not use the instruction in them.
    for_maps = target if main or target.gpu else target.unoptimised()
    functions = [
        loops.map_kernel(for_maps, form.kernel, emit, of=conversion, lanes=form.lanes)
        for form, emit in forms
    ]
    sweeps: dict[str, str | None] = {}
    if sweep:
        sweeps["sweep"] = None
        shape = _sweep_shape(target, conversion, main)
        functions.append(loops.sweep_kernel(target, "sweep", convert, shape))
        # A GPU has a circuit for each instruction, and needs only a millisecond for a sweep.
        for index, other in enumerate(matching[1:] if target.gpu else [], 1):
            sweeps[f"sweep{index}"] = other.name
            shape = _sweep_shape(target, conversion, other)
            functions.append(loops.sweep_kernel(target, f"sweep{index}", other.apply, shape))
    if main:
        target = target.needing(main.features, main.processor)
    return Program(
        conversion=conversion,
        instruction=main and main.name,
        forms=tuple(form for form, _ in forms),
        sweeps=sweeps,
        code=compiler.build(target, functions, [each.name for each in matching]),
    )


def _sweep_shape(
    target: Target, conversion: Conversion, instruction: ConversionInstruction | None
) -> SweepShape:
    if target.gpu:
        lanes = instruction.widths[0] if instruction else 1
        return SweepShape(lanes, vectors=max(4 // lanes, 1))
    if instruction:
        lanes = max(instruction.widths[-1], target.vector_bits // 32)
        # Carried vectors must fit in the registers, and before AVX-512 there are only 16.
        vectors = _VECTORS_PER_TURN if target.vector_bits == 512 else _VECTORS_PER_TURN // 2
        return SweepShape(lanes, vectors, carried=True)
    if portable.works_on_halves(conversion):
        return SweepShape(target.vector_bits // 16, _VECTORS_PER_TURN, in_halves=True)
    # The general routine needs several registers for each vector of inputs.
    return SweepShape(target.vector_bits // 32, _VECTORS_PER_TURN // 2)


def _portable(conversion: Conversion, b: Builder, inputs: Value) -> Value:
    return portable.convert(b, conversion, inputs)

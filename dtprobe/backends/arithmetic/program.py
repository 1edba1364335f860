"""List a device's multiply-add instructions, and compile the kernels of one of them."""

from __future__ import annotations

from dtprobe.backends import compiler
from dtprobe.backends.arithmetic import loop
from dtprobe.backends.arithmetic.instructions import Blocking, MultiplyAddInstruction
from dtprobe.backends.target import Target
from dtprobe.catalog import levels
from dtprobe.core.devices import Device, Level

# The two kernels. The first works on one sum at a time, and the second on enough independent sums
# to keep the hardware busy.
SINGLES, CHAINS = "singles", "chains"


def instructions(target: Target, device: Device) -> list[MultiplyAddInstruction]:
    listed = target.multiply_adds(device)
    # An assembler also accepts matrix instructions for cards that only emulate them.
    matrix = {name for name, each in levels(device).items() if each.level is Level.MATRIX}
    return [each for each in listed if each.kind != "matrix" or each.operation.b.name in matrix]


def why_untested(target: Target, device: Device, name: str) -> str:
    """Explain why `instructions` has nothing for a format that is native on the device."""
    return target.why_untested(levels(device)[name])


def build(target: Target, instruction: MultiplyAddInstruction) -> bytes:
    kernels = [
        loop.kernel(target, name, instruction, blocking=blocking)
        for name, blocking in ((SINGLES, Blocking()), (CHAINS, instruction.blocking))
    ]
    return compiler.build(
        target.needing(instruction.features, instruction.processor), kernels, [instruction.name]
    )

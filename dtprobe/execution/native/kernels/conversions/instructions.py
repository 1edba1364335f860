"""A conversion instruction, as the tables of each target describe it."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from dtprobe.core.operations import Conversion
from dtprobe.execution.native.kernels.ir import Builder, Value

# Takes input codes in i32 or i64 lanes, and gives output codes in integer lanes of any width.
Emit = Callable[[Builder, Value], Value]


class Instruction(NamedTuple):
    # As it is spelled in assembly.
    name: str
    # With the rounding and the overflow that the instruction is defined to have.
    conversion: Conversion
    emit: Emit
    # The lane counts that `emit` accepts, ascending.
    widths: tuple[int, ...] = (1,)
    # LLVM features to add, and a processor to name in place of the target's.
    features: str = ""
    processor: str | None = None

    def apply(self, b: Builder, inputs: Value) -> Value:
        """Convert any number of lanes, by padding them or by taking them in turn."""
        width = next((w for w in self.widths if w >= inputs.lanes), self.widths[-1])
        starts = range(0, inputs.lanes, width)
        parts = [self.emit(b, b.pick(inputs, range(start, start + width))) for start in starts]
        return b.pick(b.join(parts), range(inputs.lanes))


def by_llvm(b: Builder, inputs: Value, source: str, target: str) -> Value:
    """An `fptrunc` or `fpext`, for targets where LLVM selects one known instruction for it."""
    value = b.view(b.resize(inputs, Value("", source).bits), source)
    result = b.cast("fpext" if Value("", target).bits > value.bits else "fptrunc", value, target)
    return b.view(result, f"i{result.bits}")

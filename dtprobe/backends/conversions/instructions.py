"""How a back end describes a conversion instruction."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from dtprobe.backends.ir import FLOAT_TYPES, Builder, Value, bits_of
from dtprobe.core.formats import Float
from dtprobe.core.operations import Conversion

# Takes input codes in i32 or i64 lanes, and returns output codes in integer lanes of any width.
Emit = Callable[[Builder, Value], Value]


class ConversionInstruction(NamedTuple):
    # As it is spelled in assembly.
    name: str
    # This has the rounding and the overflow that the instruction is defined to have.
    conversion: Conversion
    emit: Emit
    # The lane counts that `emit` accepts, ascending.
    widths: tuple[int, ...] = (1,)
    # LLVM features to add, and a processor to name in place of the target's.
    features: str = ""
    processor: str | None = None

    def apply(self, b: Builder, inputs: Value) -> Value:
        """Convert any number of lanes, by repeating them or by converting them in parts."""
        width = next((w for w in self.widths if w >= inputs.lanes), self.widths[-1])
        # Padding must not be a constant, as AMD's CVT_PK_* take only registers (MI300 ISA, 7.2).
        lanes = [lane % inputs.lanes for lane in range(max(width, inputs.lanes))]
        starts = range(0, len(lanes), width)
        parts = [self.emit(b, b.pick(inputs, lanes[at : at + width])) for at in starts]
        return b.pick(b.join(parts), range(inputs.lanes))


def by_llvm(b: Builder, inputs: Value, *, source: str, target: str) -> Value:
    """Emit `fptrunc` or `fpext`, for targets where LLVM selects one known instruction for it."""
    value = b.view(b.resize(inputs, bits_of(source)), source)
    result = b.cast("fpext" if bits_of(target) > value.bits else "fptrunc", value, target)
    return b.view(result, f"i{result.bits}")


def plain(
    name: str, source: Float, target: Float, *, widths: tuple[int, ...] = (1,)
) -> ConversionInstruction:
    """Describe an instruction that LLVM selects by itself for this cast."""
    emit = partial(by_llvm, source=FLOAT_TYPES[source.name], target=FLOAT_TYPES[target.name])
    return ConversionInstruction(name, Conversion(source, target), emit, widths=widths)

"""How a back end describes a multiply-add instruction."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dtprobe.backends.ir import FLOAT_TYPES, Builder, Value
from dtprobe.catalog.rounding_models import RoundingModel
from dtprobe.core.formats import F32, F64, I32, INT8, Format
from dtprobe.core.operations import MultiplyAdd

Kind = Literal["fma", "dot", "matrix"]
Role = Literal["a", "b", "c"]
Order = NDArray[np.intp]
# Takes one thread's a, b and c as integer words, and returns the result in lanes of any type.
Apply = Callable[[Builder, Value, Value, Value], Value]


class Layout(NamedTuple):
    """Where each element is in the registers, for `tiles` matmuls a[m, k] * b[n, k] + c[m, n].

    `a`, `b` and `c` list the elements in memory order, thread by thread. Each entry is an index
    into the flattened array of all tiles.
    """

    tiles: int
    m: int
    n: int
    a: Order
    b: Order
    c: Order
    # The number of threads that run the instruction together.
    team: int = 1
    # The number of unused bits below each code of a and b, besides the format's own padding.
    shift: int = 0


def lanewise(lanes: int, terms: int, team: int = 1) -> Layout:
    """The layout in which each lane has its own sum, and holds that sum's operands."""
    operands, sums = np.arange(team * lanes * terms), np.arange(team * lanes)
    return Layout(tiles=len(sums), m=1, n=1, a=operands, b=operands, c=sums, team=team)


class Blocking(NamedTuple):
    """In one step of the loop, each of `rows` a is multiplied by each of `columns` b.

    That gives rows * columns independent sums, and it is done `depth` times.
    """

    rows: int = 1
    columns: int = 1
    depth: int = 1
    # Whether the operands stay in registers for every step, because loading them would be slow.
    resident: bool = False


class Fragment(NamedTuple):
    """The part of an operand that one thread holds."""

    role: Role
    element: str
    words: int


class Registers:
    """Operands that each thread holds in its own registers. Subclasses hold them elsewhere."""

    def __init__(self, apply: Apply | None = None) -> None:
        self._apply = apply

    def begin(self, b: Builder) -> None:
        pass

    def load(self, b: Builder, buffer: Value, index: Value, fragment: Fragment, slot: int) -> Value:
        """`slot` tells apart the operands of one role that are held at once."""
        return b.load(buffer, index, element=fragment.element, lanes=fragment.words)

    def step(
        self, b: Builder, pairs: Sequence[tuple[Value, Value, int]], sums: list[Value]
    ) -> list[Value]:
        """Add each product a * b, in order, to the sum whose index follows them."""
        assert self._apply
        sums = list(sums)
        for left, right, at in pairs:
            sums[at] = b.view(self._apply(b, left, right, sums[at]), sums[at].element)
        return sums

    def read(self, b: Builder, total: Value, slot: int) -> Value:
        return total

    def end(self, b: Builder) -> None:
        pass


@dataclass(frozen=True, kw_only=True, eq=False)
class MultiplyAddInstruction:
    kind: Kind
    # As it is spelled in assembly.
    name: str
    operation: MultiplyAdd
    # None if it is not known exactly how the instruction rounds.
    model: RoundingModel | None
    layout: Layout
    registers: Registers
    # This must give enough independent sums to keep the hardware busy.
    blocking: Blocking
    # LLVM features to add, and a processor to name in place of the target's.
    features: str = ""
    processor: str | None = None
    # Asks the operating system for permission to use the instruction, where that is needed.
    enable: Callable[[], None] | None = None

    @property
    def check(self) -> str:
        return f"{self.kind}-{self.operation.b.name}"

    def format(self, role: Role) -> Format:
        return {"a": self.operation.a, "b": self.operation.b, "c": self.operation.sum}[role]

    def stored_bytes(self, role: Role) -> int:
        of = self.format(role)
        return -(-(of.bits + of.padding) // 8)

    def fragment(self, role: Role) -> Fragment:
        size = len(getattr(self.layout, role)) // self.layout.team * self.stored_bytes(role)
        word = min(size, max(self.stored_bytes(role), 4))
        return Fragment(role, f"i{8 * word}", size // word)


def fused(of: Format) -> MultiplyAdd:
    return MultiplyAdd(a=of, b=of, sum=of, terms=1)


def dot_product(of: Format, terms: int) -> MultiplyAdd:
    """Dot and matrix instructions accumulate in 32 bits, or in 64 for f64."""
    total: Format = F64 if of is F64 else I32 if of is INT8 else F32
    return MultiplyAdd(a=of, b=of, sum=total, terms=terms)


def llvm_fma(of: Format) -> Registers:
    """For targets on which LLVM selects one known instruction for `llvm.fma`."""

    def apply(b: Builder, *words: Value) -> Value:
        x, y, z = (b.view(each, FLOAT_TYPES[of.name]) for each in words)
        suffix = of.name if x.lanes == 1 else f"v{x.lanes}{of.name}"
        return b.call(f"llvm.fma.{suffix}", x.element, x.lanes, x, y, z)

    return Registers(apply)


def intrinsic(name: str, operands: str, total: str) -> Registers:
    """Call an LLVM intrinsic that takes c, a and b in that order, with these element types."""

    def apply(b: Builder, left: Value, right: Value, so_far: Value) -> Value:
        c = b.view(so_far, total)
        return b.call(name, total, c.lanes, c, b.view(left, operands), b.view(right, operands))

    return Registers(apply)

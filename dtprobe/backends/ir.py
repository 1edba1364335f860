"""Write LLVM IR as text, in the same way for scalars and vectors.

llvmlite has a builder of its own, but that has no bfloat type.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

FLOAT_TYPES = {"f64": "double", "f32": "float", "f16": "half", "bf16": "bfloat"}
_BITS = {"half": 16, "bfloat": 16, "float": 32, "double": 64}


def bits_of(element: str) -> int:
    return _BITS.get(element) or int(element[1:])


def type_of(element: str, lanes: int) -> str:
    return element if lanes == 1 else f"<{lanes} x {element}>"


class Value(NamedTuple):
    ref: str
    element: str
    lanes: int = 1

    @property
    def type(self) -> str:
        return type_of(self.element, self.lanes)

    @property
    def bits(self) -> int:
        """The width of one lane."""
        return bits_of(self.element)

    def __str__(self) -> str:
        return f"{self.type} {self.ref}"


def constant(number: int | float, element: str, lanes: int = 1) -> Value:
    return Value(str(number) if lanes == 1 else f"splat ({element} {number})", element, lanes)


class Builder:
    """Collects the lines of one function. An int as an operand is that number in every lane."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        # Stack slots, which belong in the entry block.
        self.slots: list[str] = []
        self.declarations: set[str] = set()

    def emit(self, instruction: str, element: str, lanes: int = 1) -> Value:
        value = Value(f"%v{len(self.lines)}", element, lanes)
        self.lines.append(f"{value.ref} = {instruction}")
        return value

    def op(self, name: str, left: Value | int, right: Value | int) -> Value:
        a, b = _as_values(left, right)
        if name in ("umin", "umax", "smin", "smax"):
            return self.call(f"llvm.{name}.{_suffix(a)}", a.element, a.lanes, a, b)
        return self.emit(f"{name} {a}, {b.ref}", a.element, a.lanes)

    def compare(self, predicate: str, left: Value, right: Value | int) -> Value:
        a, b = _as_values(left, right)
        return self.emit(f"icmp {predicate} {a}, {b.ref}", "i1", a.lanes)

    def select(self, condition: Value, then: Value | int, otherwise: Value | int) -> Value:
        a, b = _as_values(then, otherwise)
        return self.emit(f"select {condition}, {a}, {b}", a.element, a.lanes)

    def leading_zeros(self, value: Value) -> Value:
        defined_at_zero = constant(0, "i1")
        name = f"llvm.ctlz.{_suffix(value)}"
        return self.call(name, value.element, value.lanes, value, defined_at_zero)

    def cast(self, name: str, value: Value, element: str) -> Value:
        return self.emit(f"{name} {value} to {type_of(element, value.lanes)}", element, value.lanes)

    def resize(self, value: Value, bits: int) -> Value:
        """Zero-extend or truncate integer lanes."""
        if value.bits == bits:
            return value
        return self.cast("zext" if bits > value.bits else "trunc", value, f"i{bits}")

    def view(self, value: Value, element: str) -> Value:
        """Reinterpret the same bits as lanes of another type."""
        if value.element == element:
            return value
        lanes = value.bits * value.lanes // bits_of(element)
        return self.emit(f"bitcast {value} to {type_of(element, lanes)}", element, lanes)

    def call(self, name: str, element: str, lanes: int, *arguments: Value) -> Value:
        result = type_of(element, lanes)
        self.declarations.add(f"declare {result} @{name}({', '.join(a.type for a in arguments)})")
        return self.emit(f"call {result} @{name}({', '.join(map(str, arguments))})", element, lanes)

    def address(self, buffer: Value, element: str, index: Value) -> Value:
        offset = self.resize(index, 64)
        return self.emit(f"getelementptr {element}, {buffer}, {offset}", buffer.element)

    def load(
        self, buffer: Value, index: Value, *, element: str, lanes: int = 1, aligned: bool = False
    ) -> Value:
        """`index` counts elements. `aligned` promises an address that the vector's size divides."""
        place, align = self.address(buffer, element, index), bits_of(element) // 8
        if aligned:
            align *= lanes
        return self.emit(f"load {type_of(element, lanes)}, {place}, align {align}", element, lanes)

    def store(self, buffer: Value, index: Value, value: Value, *, aligned: bool = False) -> None:
        """`index` and `aligned` are as for `load`."""
        place, align = self.address(buffer, value.element, index), value.bits // 8
        if aligned:
            align *= value.lanes
        self.lines.append(f"store {value}, {place}, align {align}")

    def pick(self, value: Value, indices: Sequence[int], other: Value | None = None) -> Value:
        """Choose lanes by index. An index past the end takes a lane of `other`, or gives zero."""
        count = len(indices)
        if list(indices) == list(range(value.lanes)):
            return value
        if value.lanes == 1:
            pair = self.emit(f"insertelement <2 x {value.element}> zeroinitializer, {value}, i32 0",
                             value.element, 2)  # fmt: skip
            if other:
                pair = self.emit(f"insertelement {pair}, {other}, i32 1", value.element, 2)
            return self.pick(pair, [min(index, 1) for index in indices])
        if count == 1:
            return self.emit(f"extractelement {value}, i32 {indices[0]}", value.element)
        second = other or Value("zeroinitializer", value.element, value.lanes)
        mask = ", ".join(f"i32 {min(index, 2 * value.lanes - 1)}" for index in indices)
        shuffle = f"shufflevector {value}, {second}, <{count} x i32> <{mask}>"
        return self.emit(shuffle, value.element, count)

    def each_lane(self, value: Value) -> list[Value]:
        return [self.pick(value, [lane]) for lane in range(value.lanes)]

    def join(self, parts: Sequence[Value]) -> Value:
        """Concatenate values of one type. Their number must be a power of two."""
        if len(parts) == 1:
            return parts[0]
        low, high = self.join(parts[: len(parts) // 2]), self.join(parts[len(parts) // 2 :])
        return self.pick(low, range(2 * low.lanes), high)

    def fold(self, name: str, value: Value) -> Value:
        """Combine all the lanes into one value, with the named operation."""
        while value.lanes > 1:
            half = value.lanes // 2
            low, high = self.pick(value, range(half)), self.pick(value, range(half, 2 * half))
            value = self.op(name, low, high)
        return value

    def call_for_effect(self, name: str, *arguments: Value) -> None:
        self.declarations.add(f"declare void @{name}({', '.join(a.type for a in arguments)})")
        self.lines.append(f"call void @{name}({', '.join(map(str, arguments))})")

    def reserve(self, element: str, lanes: int) -> Value:
        """Return a pointer to room on the stack."""
        slot = Value(f"%slot{len(self.slots)}", "ptr")
        self.slots.append(f"{slot.ref} = alloca {type_of(element, lanes)}")
        return slot

    def spill(self, value: Value) -> Value:
        """Store the value on the stack and return a pointer, for instructions that read memory."""
        slot = self.reserve(value.element, value.lanes)
        self.lines.append(f"store {value}, {slot}")
        return slot

    def when(
        self,
        condition: Value,
        body: Callable[[], Sequence[Value] | None],
        otherwise: Sequence[Value] = (),
    ) -> list[Value]:
        """Run `body` only if the condition holds. Return its values if so, or else `otherwise`."""
        name = f"when{len(self.lines)}"
        self.lines += [f"br label %{name}", f"{name}:"]
        self.lines += [f"br {condition}, label %{name}.then, label %{name}.out", f"{name}.then:"]
        values = body() or ()
        self.lines += [
            f"br label %{name}.end",
            f"{name}.end:",
            f"br label %{name}.out",
            f"{name}.out:",
        ]
        return [
            self.emit(
                f"phi {new.type} [{new.ref}, %{name}.end], [{old.ref}, %{name}]",
                new.element,
                new.lanes,
            )
            for new, old in zip(values, otherwise, strict=True)
        ]

    def loop(
        self, count: Value, start: Sequence[Value], body: Callable[..., Sequence[Value]]
    ) -> Sequence[Value]:
        """Emit a loop that runs `count` times, and at least once. Return its last values.

        `body(index, *values)` emits one turn, and returns the values for the next turn.
        """
        name, start = f"loop{len(self.lines)}", [constant(0, count.element), *start]
        index, *values = now = [v._replace(ref=f"%{name}.{at}") for at, v in enumerate(start)]
        self.lines += [f"br label %{name}.in", f"{name}.in:", f"br label %{name}", f"{name}:"]
        head = len(self.lines) - 1
        following = [self.op("add", index, 1), *body(index, *values)]
        more = self.compare("ult", following[0], count)
        self.lines += [f"br label %{name}.on", f"{name}.on:"]
        self.lines += [f"br {more}, label %{name}, label %{name}.out", f"{name}.out:"]
        for value, first, later in zip(now, start, following, strict=True):
            sources = f"[{first.ref}, %{name}.in], [{later.ref}, %{name}.on]"
            self.lines[head] += f"\n{value.ref} = phi {value.type} {sources}"
        return following[1:]


def _as_values(left: Value | int, right: Value | int) -> tuple[Value, Value]:
    model = left if isinstance(left, Value) else right
    assert isinstance(model, Value)
    a, b = (
        each if isinstance(each, Value) else constant(each, model.element, model.lanes)
        for each in (left, right)
    )
    return a, b


def _suffix(value: Value) -> str:
    return value.element if value.lanes == 1 else f"v{value.lanes}{value.element}"

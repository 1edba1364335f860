"""The loops around a conversion, for every target.

Each kernel is `(in, out, count)` and does `count` items. A CPU thread loops over its items; a
GPU gives each item a thread of its own, or a team of threads for a sweep.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce
from typing import NamedTuple

from dtprobe.execution.native.kernels.ir import Builder, Value, constant
from dtprobe.execution.native.kernels.targets import Emit, Target

# GPU threads that share one interval.
TEAM = 32


class Function(NamedTuple):
    text: str
    declarations: set[str]


def map_kernel(target: Target, name: str, emit: Emit, input_bits: int, lanes: int) -> Function:
    """An item is `lanes` inputs, and as many i32 outputs."""

    def body(b: Builder, item: Value, _member: Value) -> None:
        index = b.op("mul", item, lanes)
        outputs = b.resize(emit(b, _load(b, target, f"i{input_bits}", index, lanes)), 32)
        b.lines.append(f"store {outputs}, {_address(b, target, '%out', 'i32', index)}, align 4")

    return _kernel(target, name, body, team=1)


def sweep_kernel(target: Target, name: str, emit: Emit, lanes: int) -> Function:
    """An item is an interval: its first input and its length.

    The kernel makes each input itself and never sees an expected value. It ANDs, ORs and counts
    the outputs into three words, so the two agree only if every output was the same.
    """
    team = TEAM if target.gpu else 1

    def body(b: Builder, item: Value, member: Value) -> None:
        first, length = b.each_lane(_load(b, target, "i32", b.op("mul", item, 2), 2))
        # Lanes that would pass the end repeat inputs of this interval, and are not counted.
        steps = ", ".join(f"i32 {lane}" for lane in range(lanes))
        ramp = b.op("umin", Value(f"<{steps}>", "i32", lanes), _splat(b, b.op("sub", length, 1)))
        last_start = b.op("smax", b.op("sub", length, lanes), 0)
        start = b.op("mul", member, lanes)
        b.lines += ["br label %enter", "enter:", "br label %turn", "turn:"]
        phis = len(b.lines)
        offset = Value("%offset", "i32")
        base = b.op("add", first, b.op("umin", offset, last_start))
        outputs = emit(b, b.op("add", _splat(b, base), ramp))
        fresh = b.op("smax", b.op("smin", b.op("sub", length, offset), lanes), 0)
        # A chain lets three-operand logic (vpternlog, LOP3) take two outputs at once. Parts
        # wider than one conversion's result would cost a shuffle each.
        width = min(lanes // 4, 16)
        parts = [b.pick(outputs, range(at, at + width)) for at in range(0, lanes, width)]
        every, some = (
            reduce(partial(b.op, fold), [*parts, parts[0]._replace(ref=so_far)])
            for fold, so_far in (("and", "%every"), ("or", "%some"))
        )
        done = b.op("add", Value("%done", "i32"), fresh)
        following = b.op("add", offset, team * lanes)
        more = b.compare("ult", following, length)
        b.lines += [f"br {more}, label %turn, label %leave", "leave:"]
        b.lines[phis] = "\n".join(
            [
                f"%offset = phi i32 [{start.ref}, %enter], [{following.ref}, %turn]",
                _phi("%every", -1, every),
                _phi("%some", 0, some),
                _phi("%done", 0, done),
                b.lines[phis],
            ]
        )
        for word, (fold, value) in enumerate((("and", every), ("or", some), ("add", done))):
            total = b.resize(b.fold(fold, value), 32)
            place = _address(b, target, "%out", "i32", b.op("add", b.op("mul", item, 3), word))
            if target.gpu:
                scope = f'syncscope("{target.gpu.scope}")'
                b.emit(f"atomicrmw {fold} {place}, {total} {scope} monotonic", "i32")
            else:
                b.lines.append(f"store {total}, {place}")

    def _splat(b: Builder, value: Value) -> Value:
        return b.pick(value, [0] * lanes)

    return _kernel(target, name, body, team)


def module(target: Target, functions: list[Function]) -> str:
    declarations = sorted({line for function in functions for line in function.declarations})
    flags = target.gpu.module_flags if target.gpu else ""
    texts = [function.text for function in functions]
    return "\n".join([f'target triple = "{target.triple}"', *texts, *declarations, flags])


def _kernel(
    target: Target, name: str, body: Callable[[Builder, Value, Value], None], team: int
) -> Function:
    b, count = Builder(), Value("%count", "i32")
    if target.gpu:
        thread = target.gpu.thread_index(b)
        item, member = b.op("udiv", thread, team), b.op("urem", thread, team)
    else:
        b.lines += ["br label %next", "next:", "%item = phi i32 [0, %entry], [%after, %again]"]
        item, member = Value("%item", "i32"), constant(0, "i32")
    wanted = b.compare("ult", item, count)
    b.lines += [f"br {wanted}, label %work, label %end", "work:"]
    body(b, item, member)
    if target.gpu:
        b.lines.append("br label %end")
    else:
        b.lines += ["br label %again", "again:", "%after = add i32 %item, 1", "br label %next"]
    pointer = _pointer(target)
    convention = target.gpu.convention if target.gpu else ""
    head = f"define {convention} void @{name}({pointer} %in, {pointer} %out, {count})"
    lines = [f"{head} nounwind {target.attributes} {{", "entry:", *b.slots, *b.lines]
    return Function("\n".join([*lines, "end:", "ret void", "}"]), b.declarations)


def _phi(name: str, start: int, update: Value) -> str:
    initial = constant(start, update.element, update.lanes)
    return f"{name} = phi {update.type} [{initial.ref}, %enter], [{update.ref}, %turn]"


def _pointer(target: Target) -> str:
    # Address space 1 is global memory in NVPTX, AMDGPU and SPIR-V alike.
    return "ptr addrspace(1)" if target.gpu else "ptr"


def _address(b: Builder, target: Target, base: str, element: str, index: Value) -> Value:
    offset = b.resize(index, 64)
    return b.emit(f"getelementptr {element}, {_pointer(target)} {base}, {offset}", _pointer(target))


def _load(b: Builder, target: Target, element: str, index: Value, lanes: int) -> Value:
    model = Value("", element, lanes)
    place = _address(b, target, "%in", element, index)
    return b.emit(f"load {model.type}, {place}, align {model.bits // 8}", element, lanes)

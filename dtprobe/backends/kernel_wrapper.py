"""Wrap the body of a kernel in a function for any target, and give it atomics and shared memory.

A kernel's arguments are its buffers and the number of items of work. A GPU gives each item a thread
of its own, or a team of threads. On a CPU there is one more argument, the first item, and a thread
loops from that item to the last.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from dtprobe.backends.ir import Builder, Value, constant
from dtprobe.backends.target import Target

# Is called with the builder, the item, the thread's place in the item's team, and a pointer to each
# buffer.
Body = Callable[..., None]


class Function(NamedTuple):
    text: str
    declarations: set[str]


def kernel(target: Target, name: str, body: Body, *, buffers: int, team: int = 1) -> Function:
    b, count = Builder(), Value("%count", "i32")
    # Address space 1 is global memory in NVPTX, AMDGPU and SPIR-V alike.
    pointer = "ptr addrspace(1)" if target.gpu else "ptr"
    pointers = [Value(f"%buffer{index}", pointer) for index in range(buffers)]
    parameters = [*pointers, count]
    if target.gpu:
        thread = target.gpu.thread_index(b)
        item, member = b.op("udiv", thread, team), b.op("urem", thread, team)
    else:
        parameters.append(Value("%first", "i32"))
        b.lines += ["br label %next", "next:", "%item = phi i32 [%first, %entry], [%after, %again]"]
        item, member = Value("%item", "i32"), constant(0, "i32")
    wanted = b.compare("ult", item, count)
    b.lines += [f"br {wanted}, label %work, label %end", "work:"]
    body(b, item, member, *pointers)
    if target.gpu:
        b.lines.append("br label %end")
    else:
        b.lines += ["br label %again", "again:", "%after = add i32 %item, 1", "br label %next"]
    convention = target.gpu.convention if target.gpu else ""
    head = f"define {convention} void @{name}({', '.join(map(str, parameters))})"
    lines = [f"{head} nounwind {target.attributes} {{", "entry:", *b.slots, *b.lines]
    return Function("\n".join([*lines, "end:", "ret void", "}"]), b.declarations)


def module(target: Target, functions: Sequence[Function]) -> str:
    declarations = sorted({line for function in functions for line in function.declarations})
    flags = target.gpu.module_flags if target.gpu else ""
    texts = [function.text for function in functions]
    return "\n".join([f'target triple = "{target.triple}"', *texts, *declarations, flags])


def atomic(b: Builder, target: Target, operation: str, *, place: Value, value: Value) -> Value:
    """Combine a value into memory, safely for all threads of the device. Return the old value."""
    scope = f'syncscope("{target.gpu.scope}")' if target.gpu else ""
    return b.emit(f"atomicrmw {operation} {place}, {value} {scope} monotonic", value.element)


def shared_memory(b: Builder, target: Target, kernel_name: str, *, words: int) -> Value:
    """Return a pointer to 64-bit words that the threads of a work-group share."""
    assert target.gpu
    # Address space 3 is shared memory in NVPTX, AMDGPU and SPIR-V alike.
    if target.gpu.sizes_shared_memory_at_launch:
        # A name in PTX may not have a dot.
        name = f"@{kernel_name}_memory"
        definition = "external addrspace(3) global [0 x i64]"
    else:
        # PoCL gives each work-group its own copy only if the variable is named as Clang names it.
        name = f"@{kernel_name}.memory"
        definition = f"internal addrspace(3) global [{words} x i64] undef"
    b.declarations.add(f"{name} = {definition}, align 16")
    return Value(name, "ptr addrspace(3)")

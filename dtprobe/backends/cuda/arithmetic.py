"""NVIDIA's multiply-add instructions (PTX ISA: "fma", "dp4a", "mma" and "wgmma")."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from dtprobe.backends.arithmetic.instructions import (
    Blocking,
    Fragment,
    Kind,
    Layout,
    MultiplyAddInstruction,
    Registers,
    dot_product,
    fused,
    lanewise,
)
from dtprobe.backends.cuda.ptx import REGISTERS, barrier, spelled
from dtprobe.backends.ir import Builder, Value, constant
from dtprobe.backends.target import Target
from dtprobe.catalog import rounding_models
from dtprobe.catalog.architectures import sm_number
from dtprobe.core import formats
from dtprobe.core.formats import BF16, E4M3FN, E5M2, F16, F32, F64, INT8, TF32, Format
from dtprobe.core.operations import MultiplyAdd

_WARP = 32
# With a in registers, this many columns keep a Hopper tensor core busy.
_WGMMA_N = 64
_WGMMA_DEPTH = 4
# In shared memory, b is made of blocks of 8 rows of 16 bytes. A row's two halves are adjacent
# blocks, which the descriptor says with these two distances in bytes.
_ALONG_K, _ALONG_N = 128, 256
_B_BYTES = _WGMMA_N * 32


def unit_number(b: Builder) -> Value:
    return b.emit('call i32 asm sideeffect "mov.u32 $0, %smid;", "=r"()', "i32")


def table(target: Target) -> Iterator[MultiplyAddInstruction]:
    """Where a format has several instructions, the fastest comes first."""
    sm = sm_number(target.arch) or 0
    for of, least in ((F64, 0), (F32, 0), (F16, 53), (BF16, 80)):
        if sm >= least:
            name = f"fma.rn.{of.name}x2" if of.bits == 16 else f"fma.rn.{of.name}"
            yield _in_each_thread("fma", name, fused(of))
    if sm >= 61:
        yield _in_each_thread("dot", "dp4a.s32.s32", dot_product(INT8, 4))
    if sm == 90:
        yield from map(_wgmma, [*_mma_formats(sm), E4M3FN, E5M2])
    if sm >= 80:
        # Hopper does the older shape at half its rate.
        yield _mma(sm, F64, m=16, k=8) if sm == 90 else _mma(sm, F64, m=8, k=4)
        yield from (_mma(sm, of, m=16, k=_largest_k(of)) for of in _mma_formats(sm))
    elif sm == 75:
        yield _mma(sm, F16, m=16, k=8)
        yield _mma(sm, INT8, m=8, k=16)
    elif sm >= 70:
        yield _mma(sm, F16, m=8, k=4)
    for of in (formats.E2M3, formats.E3M2, formats.E2M1) if sm // 10 == 12 else ():
        yield _mma(sm, of, m=16, k=32)


def _largest_k(of: Format) -> int:
    """Return the k of the largest shapes, which take 256 bits of each row."""
    return 256 // (of.bits + of.padding)


def _mma_formats(sm: int) -> list[Format]:
    """Only Ada and sm_12x get fp8. Elsewhere, ptxas turns an fp8 `mma` into f16 instructions."""
    return [TF32, F16, BF16, INT8, *([E4M3FN, E5M2] if sm == 89 or sm // 10 == 12 else [])]


def _assembly(b: Builder, text: str, sums: Value, operands: Sequence[Value]) -> Value:
    """Emit inline PTX that updates the lanes of `sums`, which are its first operands."""
    tied = b.each_lane(sums)
    constraints = [f"={REGISTERS[sums.bits]}"] * sums.lanes + [REGISTERS[o.bits] for o in operands]
    constraints += map(str, range(sums.lanes))
    result = f"{{{', '.join([sums.element] * sums.lanes)}}}" if sums.lanes > 1 else sums.element
    arguments = ", ".join(map(str, [*operands, *tied]))
    call = f'call {result} asm sideeffect "{text}", "{",".join(constraints)}"({arguments})'
    outputs = b.emit(f"{call} convergent", result)
    if sums.lanes == 1:
        return outputs
    return b.join(
        [b.emit(f"extractvalue {outputs}, {at}", sums.element) for at in range(len(tied))]
    )


def _group(first: int, count: int) -> str:
    return f"{{{', '.join(f'${first + at}' for at in range(count))}}}"


def _in_each_thread(kind: Kind, name: str, operation: MultiplyAdd) -> MultiplyAddInstruction:
    return MultiplyAddInstruction(
        kind=kind,
        name=name,
        operation=operation,
        model=rounding_models.FMA if kind == "fma" else rounding_models.WRAPPING,
        layout=lanewise(2 if name.endswith("x2") else 1, operation.terms, _WARP),
        registers=Registers(lambda b, x, y, z: _assembly(b, f"{name} $0, $1, $2, $0;", z, [x, y])),
        # This was the fastest on an H100. More sums would spill, or conflict in register banks.
        blocking=Blocking(
            rows=2 if operation.a.bits == 16 else 1,
            columns=16 if operation.a is F32 else 8,
            depth=8,
            resident=True,
        ),
    )


def _mma(sm: int, of: Format, *, m: int, k: int) -> MultiplyAddInstruction:
    operation, small = dot_product(of, k), of.bits < 8
    types = ".".join(map(spelled, (operation.sum, of, of, operation.sum)))
    kind = ".kind::f8f6f4" if small else ""
    name = f"mma.sync.aligned.m{m}n8k{k}.row.col{kind}.{types}"

    def apply(b: Builder, left: Value, right: Value, sums: Value) -> Value:
        d = _group(0, sums.lanes)
        x, y = _group(sums.lanes, left.lanes), _group(sums.lanes + left.lanes, right.lanes)
        operands = [*b.each_lane(left), *b.each_lane(right)]
        return _assembly(b, f"{name} {d}, {x}, {y}, {d};", sums, operands)

    # The PTX version that brought the instruction, where the target's own is older.
    version = "+ptx84" if sm == 89 and of in (E4M3FN, E5M2) else "+ptx65" if sm < 80 else ""
    layout = _quad_pairs() if (of, m) == (F16, 8) else _warps(of, m=m, n=8, k=k)
    return MultiplyAddInstruction(
        kind="matrix",
        name=name,
        operation=operation,
        model=rounding_models.nvidia(sm, of),
        # Each code has a byte, in which fp4 lies above two unused bits.
        layout=layout._replace(shift=2 if of.bits == 4 else 0),
        registers=Registers(apply),
        blocking=Blocking(2, 2, 4, resident=True),
        features=version,
        processor=("sm_120a" if sm == 120 else "sm_120f") if small else None,
    )


def _warps(of: Format, *, m: int, n: int, k: int) -> Layout:
    """Four neighbouring threads share a row. They take turns to hold a register's worth of k."""
    warps, packed = max(m // 16, 1), max(32 // max(of.bits + of.padding, 8), 1)
    halves = min(m // 8, 2)
    warp, row, turn, far, half, at = np.indices((warps, 8, 4, k // packed // 4, halves, packed))
    a = (16 * warp + 8 * half + row) * k + (4 * far + turn) * packed + at
    column, turn, far, at = np.indices((8, 4, k // packed // 4, packed))
    b = column * k + (4 * far + turn) * packed + at
    warp, row, turn, far, half, at = np.indices((warps, 8, 4, n // 8, halves, 2))
    c = (16 * warp + 8 * half + row) * n + 8 * far + 2 * turn + at
    return Layout(tiles=1, m=m, n=n, a=a.ravel(), b=b.ravel(), c=c.ravel(), team=warps * _WARP)


def _quad_pairs() -> Layout:
    """On Volta, threads 0 to 3 and 16 to 19 do one 8 x 8 matmul. A warp does four."""
    upper, tile, row, k = np.indices((2, 4, 4, 4))
    operands = ((8 * tile + 4 * upper + row) * 4 + k).ravel()
    thread, at = np.indices((_WARP, 8))
    row = thread // 16 * 4 + (thread & 1) + (at & 2)
    c = (thread % 16 // 4 * 8 + row) * 8 + (at & 4) + (thread & 2) + (at & 1)
    return Layout(tiles=4, m=8, n=8, a=operands, b=operands, c=c.ravel(), team=_WARP)


def _wgmma(of: Format) -> MultiplyAddInstruction:
    k = _largest_k(of)
    operation = dot_product(of, k)
    types = ".".join(map(spelled, (operation.sum, of, of)))
    name = f"wgmma.mma_async.sync.aligned.m64n{_WGMMA_N}k{k}.{types}"
    blocks = np.arange(_WGMMA_N * k).reshape(-1, 8, 2, k // 2).swapaxes(1, 2)
    # The switches say to add to d. Then, for the formats that have them, they say not to negate a
    # or b, and not to transpose b.
    switches = ", 1" if of is INT8 else ", 1, 1, 1, 0" if of.bits == 16 else ", 1, 1, 1"
    return MultiplyAddInstruction(
        kind="matrix",
        name=name,
        operation=operation,
        model=rounding_models.nvidia(90, of, wgmma=True),
        layout=_warps(of, m=64, n=_WGMMA_N, k=k)._replace(b=blocks.ravel()),
        registers=_WgmmaRegisters(name, switches),
        blocking=Blocking(1, 1, _WGMMA_DEPTH, resident=True),
        features="+ptx80",
        processor="sm_90a",
    )


class _WgmmaRegisters(Registers):
    """`wgmma` reads b from shared memory, by a descriptor. Its team is a whole block."""

    def __init__(self, name: str, switches: str) -> None:
        self._name, self._switches = name, switches

    def load(self, b: Builder, buffer: Value, index: Value, fragment: Fragment, slot: int) -> Value:
        words = super().load(b, buffer, index, fragment, slot)
        if fragment.role != "b":
            return words
        size = _WGMMA_DEPTH * _B_BYTES
        b.declarations.add(f"@staged = internal addrspace(3) global [{size} x i8] undef, align 128")
        tile = b.address(
            Value("@staged", "ptr addrspace(3)"), "i8", constant(slot * _B_BYTES, "i32")
        )
        thread = b.call("llvm.nvvm.read.ptx.sreg.tid.x", "i32", 1)
        # Other warps may still be reading the last operand, and must then see all of this one.
        barrier(b)
        b.store(tile, b.op("mul", thread, fragment.words), words)
        publish = "fence.proxy.async; bar.sync 0;"
        b.lines.append(f'call void asm sideeffect "{publish}", "~{{memory}}"() convergent')
        start = b.op("lshr", b.op("and", b.cast("ptrtoint", tile, "i64"), 0x3FFFF), 4)
        return b.op("or", start, _ALONG_K >> 4 << 16 | _ALONG_N >> 4 << 32)

    def step(
        self, b: Builder, pairs: Sequence[tuple[Value, Value, int]], sums: list[Value]
    ) -> list[Value]:
        # Nothing may touch the registers between the fence and the wait, so this is one statement.
        [total], operands = sums, list[Value]()
        lines = ["wgmma.fence.sync.aligned;"]
        for left, descriptor, _ in pairs:
            first = total.lanes + len(operands)
            places = f"{_group(0, total.lanes)}, {_group(first, left.lanes)}, ${first + left.lanes}"
            lines.append(f"{self._name} {places}{self._switches};")
            operands += [*b.each_lane(left), descriptor]
        lines += ["wgmma.commit_group.sync.aligned;", "wgmma.wait_group.sync.aligned 0;"]
        return [_assembly(b, " ".join(lines), total, operands)]

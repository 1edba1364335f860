"""NVIDIA's kernels, judged by CUTLASS's layouts and by NVIDIA's assembler and disassembler."""

import re
from collections import defaultdict

import pytest

from dtprobe.backends import compiler
from dtprobe.backends.arithmetic import loop, program
from dtprobe.backends.arithmetic.instructions import Blocking
from dtprobe.backends.cuda.target import cuda_target
from dtprobe.catalog import levels
from dtprobe.catalog.gpus import BY_ARCH
from dtprobe.core.devices import Device, Level
from tests import support
from tests.backends import machine_code

SM = [arch for arch in BY_ARCH if arch.startswith("sm_")]
NARROW = {"e4m3fn", "e5m2", "e2m3", "e3m2", "e2m1"}
OPCODES = {
    "fma-f64": "DFMA", "fma-f32": "FFMA", "fma-f16": r"HFMA2(\.MMA)?",
    "fma-bf16": r"HFMA2(\.MMA)?\.BF16_V2", "dot-int8": r"IDP\.4A\.S8\.S8",
    "matrix-f64": r"DMMA\.\w+", "matrix-tf32": r"HG?MMA\.\w+\.F32\.TF32",
    "matrix-f16": r"HG?MMA\.\w+\.F32", "matrix-bf16": r"HG?MMA\.\w+\.F32\.BF16",
    "matrix-int8": r"IG?MMA\.\w+\.S8\.S8",
    **{f"matrix-{of}": rf"QG?MMA\.\w+\.F32(\.{of[:4].upper()}){{2}}" for of in NARROW},
}  # fmt: skip


def gpu(arch, name=None):
    return Device("cuda:0", "gpu", name=name, arch=arch)


def table(arch, name=None):
    return program.instructions(cuda_target(arch), gpu(arch, name))


def cutlass_order(layout, *, threads, rows, width):
    """CUTLASS maps a thread and a value to a place in a matrix that is stored by columns."""
    places = (layout(t, v) for t in range(threads) for v in range(rows * width // threads))
    return [place % rows * width + place // rows for place in places]


def test_layouts_are_cutlasss():
    support.package("tensor_layouts")
    from tensor_layouts import Layout, atoms_nv

    atoms = {each.ptx: each for each in vars(atoms_nv).values() if hasattr(each, "shape_mnk")}
    # It has no atoms with a in registers, so these are from CUTLASS's mma_traits_sm90_gmma.hpp.
    in_registers = {
        8: Layout(((4, 8, 4), (2, 2)), ((64, 1, 16), (8, 256))),
        16: atoms_nv.gmma_c_layout(16),
        32: Layout(((4, 8, 4), (4, 2, 2)), ((256, 1, 16), (64, 8, 1024))),
    }
    matrices = {
        instruction.name: instruction
        for arch in SM
        for instruction in table(arch)
        if instruction.kind == "matrix"
    }
    for name, instruction in matrices.items():
        ours, k = instruction.layout, instruction.operation.terms
        if name.startswith("wgmma"):
            theirs = {"a": in_registers[k], "c": atoms_nv.gmma_c_layout(ours.n)}
        else:
            # CUTLASS's sm_120 traits give fp6 and fp4 the layouts of 8-bit operands.
            atom = atoms[re.sub(r"kind::f8f6f4.*", "s32.s8.s8.s32", name)]
            theirs = {"a": atom.a_layout, "b": atom.b_layout, "c": atom.c_layout}
        for role, layout in theirs.items():
            rows, width = {"a": (ours.m, k), "b": (ours.n, k), "c": (ours.m, ours.n)}[role]
            threads = ours.team // ours.tiles
            wanted = cutlass_order(layout, threads=threads, rows=rows, width=width)
            held = getattr(ours, role).reshape(ours.team, -1)
            for tile in range(ours.tiles):
                place = atoms_nv.SM70_QuadPair if ours.tiles > 1 else int
                team = [place(thread) + 4 * tile for thread in range(threads)]
                assert (held[team].ravel() - tile * rows * width).tolist() == wanted, (name, role)


@pytest.mark.parametrize("arch", SM)
def test_each_instruction_assembles_to_the_expected_opcode(arch):
    machine_code.ptxas(arch)
    plain, modules = cuda_target(arch), defaultdict(dict)
    for at, instruction in enumerate(table(arch)):
        modules[plain.needing(instruction.features, instruction.processor)][f"kernel{at}"] = (
            instruction
        )
    for target, named in modules.items():
        kernels = [
            loop.kernel(target, name, instruction, blocking=Blocking())
            for name, instruction in named.items()
        ]
        cubin = machine_code.assemble(compiler.build(target, kernels), arch)
        assert cubin.startswith(b"\x7fELF")
        if int(arch[3:]) < 75 or arch == "sm_101":  # beyond the disassembler
            continue
        for name, opcodes in machine_code.opcodes(cubin).items():
            instruction = named[name]
            # An HFMA2 may also just load a constant.
            arithmetic = {
                code
                for code in opcodes
                if re.search("MMA|FMA|IDP|F2F|FADD|FMUL", code)
                and not (instruction.check != "fma-f16" and re.fullmatch(OPCODES["fma-f16"], code))
            }
            assert arithmetic, instruction.name
            assert all(re.fullmatch(OPCODES[instruction.check], code) for code in arithmetic), (
                instruction.name
            )
            assert instruction.name.startswith("wgmma") == any(
                "GMMA" in code for code in arithmetic
            )


@pytest.mark.parametrize("arch", SM)
def test_each_format_of_the_tensor_cores_is_checked_or_says_why_not(arch):
    wanted = {name for name, each in levels(gpu(arch)).items() if each.level is Level.MATRIX}
    missing = wanted - {
        instruction.operation.a.name for instruction in table(arch) if instruction.kind == "matrix"
    }
    by_tcgen05 = arch in ("sm_100", "sm_101", "sm_103", "sm_107", "sm_110")
    assert missing == (NARROW if by_tcgen05 else {"int8"} if arch == "sm_72" else set())
    for name in missing:
        reason = program.why_untested(cuda_target(arch), gpu(arch), name)
        assert ("tcgen05" if by_tcgen05 else "wmma") in reason


@pytest.mark.parametrize(("arch", "name"), [("sm_130", None), ("sm_75", "GeForce GTX 1660")])
def test_tensor_cores_that_are_not_known_to_exist_are_not_tried(arch, name):
    assert {instruction.kind for instruction in table(arch, name)} == {"fma", "dot"}


@pytest.mark.parametrize(
    ("release", "arch", "too_new"),
    [
        ("11.8", "sm_70", None),
        ("11.8", "sm_75", None),
        ("11.8", "sm_90", "wgmma"),
        ("12.0", "sm_89", "e4m3|e5m2"),
        ("12.0", "sm_90", None),
    ],
)
def test_an_old_driver_assembles_each_matrix_kernel_that_is_not_skipped(release, arch, too_new):
    machine_code.ptxas(arch, release)
    for instruction in (each for each in table(arch) if each.kind == "matrix"):
        ptx = program.build(cuda_target(arch), instruction)
        skipped = cuda_target(arch).why_unloadable(ptx, release) is not None
        assert skipped == bool(too_new and re.search(too_new, instruction.name)), instruction.name
        assert skipped or machine_code.assemble(ptx, arch, release).startswith(b"\x7fELF")

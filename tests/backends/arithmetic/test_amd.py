"""AMD's kernels, as far as they can be judged without the hardware."""

import ctypes
import re

import numpy as np
import pytest

from dtprobe.backends import compiler, kernel_wrapper
from dtprobe.backends.arithmetic import program
from dtprobe.backends.cpu.runtime import HostRuntime
from dtprobe.backends.cpu.target import host_target
from dtprobe.backends.hip import arithmetic
from dtprobe.backends.hip.target import NOT_IN_LLVM, hip_target
from dtprobe.backends.ir import Builder, constant
from dtprobe.backends.runtime import Launch
from dtprobe.catalog import levels
from dtprobe.catalog.gpus import BY_ARCH
from dtprobe.checks.arithmetic import batches
from dtprobe.checks.arithmetic.judge import judge
from dtprobe.checks.arithmetic.kernels import LaunchResults
from dtprobe.checks.arithmetic.names import KIND_OF_LEVEL
from dtprobe.core.devices import Device
from tests import support
from tests.backends import machine_code
from tests.backends.machine_code import assemblies
from tests.backends.test_drivers import with_gpu

GFX = [arch for arch in BY_ARCH if arch.startswith("gfx") and arch not in NOT_IN_LLVM]
# These are compiled even where AMD's linker is not installed.
COMMONEST = ("gfx942", "gfx1201")
LEFT_OUT = {
    "gfx1250": {"matrix-e2m3", "matrix-e3m2", "matrix-e2m1"},
    "gfx1251": {"matrix-e2m3", "matrix-e3m2", "matrix-e2m1", "matrix-f64"},
}


def table(arch, loaded_as=None):
    found = program.instructions(hip_target(arch, loaded_as), Device("hip:0", "gpu", arch=arch))
    assert len({each.check for each in found}) == len(found)
    return {each.check: each for each in found}


@pytest.mark.parametrize("arch", GFX)
def test_each_native_level_has_its_instruction_or_is_known_to_be_left_out(arch):
    supports = levels(Device("hip:0", "gpu", arch=arch))
    wanted = {
        f"{KIND_OF_LEVEL[s.level]}-{name}"
        for name, s in supports.items()
        if s.level in KIND_OF_LEVEL
    }
    found = table(arch)
    assert (wanted | {"fma-f64", "fma-f32", "fma-f16"}) - set(found) == LEFT_OUT.get(arch, set())
    assert len(found) == len([*arithmetic.table(hip_target(arch))])
    # Only IEEE 754 and two's complement define any of these.
    defined = {check for check, each in found.items() if each.model and each.model.defined}
    assert defined <= {"fma-f64", "fma-f32", "fma-f16", "dot-int8", "matrix-int8"}


@pytest.mark.parametrize("arch", GFX)
def test_kernels_use_their_instruction_in_registers_alone_and_link(arch, monkeypatch):
    if arch not in COMMONEST:
        support.tool("conda/lib/libamd_comgr.so")
    texts = assemblies(monkeypatch)
    objects = []
    for instruction in table(arch).values():
        objects.append(program.build(hip_target(arch), instruction))
        text = texts[-1]
        rows, columns, depth, _ = instruction.blocking
        used = re.findall(r"\bv_\w*(?:fma|dot|wmma).*", text.replace("::", "\n"))
        stems = {re.sub(r"_dual|_e32|(?<=fma)c|acc", "", line.split()[0]) for line in used}
        assert len(used) == 1 + rows * columns * depth, instruction.name
        assert len(stems) == 1, instruction.name
        assert not re.search(r"s_swap_?pc|s_call|scratch_(load|store)|clamp$", text, re.MULTILINE)
        settings = set(re.findall(r"\.amdhsa_(\w+) (\d+)", text)) | set(
            re.findall(r"\.(wavefront_size): +(\d+)", text)
        )
        for name, value in {
            "private_segment_fixed_size": 0, "wavefront_size": instruction.layout.team,
            "float_denorm_mode_32": 3, "float_denorm_mode_16_64": 3,
            "float_round_mode_32": 0, "float_round_mode_16_64": 0,
        }.items():  # fmt: skip
            assert {v for n, v in settings if n == name} == {str(value)}, name
        assert ("fp16_overflow", "1") not in settings
        if "iu8" in instruction.name:  # both signed
            assert all("neg_lo:[1,1,0]" in line for line in used)
        if "f8f6f4" in instruction.name:
            number = ["e4m3fn", "e5m2", "e2m3", "e3m2", "e2m1"].index(instruction.operation.a.name)
            chosen = {tuple(re.findall(r"(?:cbsz|blgp):(\d)", line)) for line in used}
            assert chosen == {(str(number),) * 2 * bool(number)}
    library = ctypes.CDLL(str(support.tool("conda/lib/libamd_comgr.so")))
    machine_code.assert_links(library, arch, objects)


def in_runs(run):
    return lambda i, k: (16 * (k // run) + i, k % run)


def in_turns(run, groups):
    return lambda i, k: (16 * (k // run % groups) + i, k // (run * groups) * run + k % run)


def cdna_sum(i, j):
    return 16 * (i // 4) + j, i % 4


def rdna4_sum(i, j):
    return 16 * (i // 8) + j, i % 8


def rdna3_sum(i, j):
    return 16 * i % 32 + j, i // 2


# Where A[i][k] and D[i][j] lie, as a lane and a place in it. B is like A. From the formulas that
# ROCm/amd_matrix_instruction_calculator prints, and for gfx950 and gfx1250 from rocjitsu.
PLACES = [
    ("gfx908", "f32", in_runs(1), cdna_sum),
    ("gfx908", "bf16", in_runs(2), cdna_sum),
    ("gfx908", "f16 int8", in_runs(4), cdna_sum),
    ("gfx90a", "f16 bf16 int8", in_runs(4), cdna_sum),
    ("gfx90a gfx942 gfx950", "f64", in_runs(1), lambda i, j: (16 * (i % 4) + j, i // 4)),
    ("gfx90a gfx942 gfx950", "f32", in_runs(1), cdna_sum),
    ("gfx942", "tf32", in_runs(2), cdna_sum),
    ("gfx942", "f16 bf16", in_runs(4), cdna_sum),
    ("gfx942", "int8 e4m3fnuz e5m2fnuz", in_runs(8), cdna_sum),
    ("gfx950", "f16 bf16", in_runs(8), cdna_sum),
    ("gfx950", "int8", in_runs(16), cdna_sum),
    ("gfx950", "e4m3fn e5m2", in_turns(16, 4), cdna_sum),
    ("gfx950", "e2m3 e3m2 e2m1", in_runs(32), cdna_sum),
    ("gfx1100", "f16 bf16 int8", lambda i, k: (i, k), rdna3_sum),
    ("gfx1151", "f16 bf16 int8", lambda i, k: (i + 16, k), rdna3_sum),
    ("gfx1201", "f16 bf16", in_turns(4, 2), rdna4_sum),
    ("gfx1201", "int8 e4m3fn e5m2", in_runs(8), rdna4_sum),
    ("gfx1250", "f32", in_runs(2), rdna4_sum),
    ("gfx1250", "f16 bf16", in_turns(8, 2), rdna4_sum),
    ("gfx1250", "int8 e4m3fn e5m2", in_turns(16, 2), rdna4_sum),
]


@pytest.mark.parametrize(("archs", "names", "operand", "total"), PLACES)
def test_layouts_are_amds(archs, names, operand, total):
    for instruction in (
        table(a)[f"matrix-{name}"] for a in archs.split() for name in names.split()
    ):
        for role, place, width in (
            *((role, operand, instruction.operation.terms) for role in "ab"),
            ("c", total, 16),
        ):
            held = getattr(instruction.layout, role).reshape(instruction.layout.team, -1)
            assert (held[place(*np.indices((16, width)))].ravel() == range(16 * width)).all()


def on_host(body, inputs, count):
    """Run IR that uses no GPU instruction, and return the words that it stores."""
    target, runtime = host_target(), HostRuntime()
    code = compiler.build(target, [kernel_wrapper.kernel(target, "run", body, buffers=2)])
    words = np.zeros(count, np.uint32)
    runtime.load(code)(Launch("run", 1, [inputs], [words]))
    runtime.close()
    return words


@pytest.mark.parametrize("name", ["e3m2", "e2m1"])
def test_fp6_and_fp4_are_packed_without_gaps(name):
    instruction = table("gfx950")[f"matrix-{name}"]
    bits, start = instruction.operation.a.bits, constant(0, "i32")
    codes = np.random.default_rng(0).integers(0, 2**bits, 32, np.uint8)

    def body(b, _item, _member, source, result):
        b.store(
            result,
            start,
            instruction.registers.load(b, source, start, instruction.fragment("a"), 0),
        )

    stream = sum(code << bits * at for at, code in enumerate(codes.tolist()))
    assert int.from_bytes(on_host(body, codes, bits).tobytes(), "little") == stream


@pytest.mark.parametrize(
    ("arch", "registers", "number"),
    [
        # In each register, all the bits that do not identify the compute unit are set.
        ("gfx906", {4: 0xFFFF80FF | 3 << 13 | 15 << 8}, 315),
        ("gfx90a", {4: 0xFFFF00FF | 7 << 13 | 1 << 12 | 2 << 8}, 718),
        ("gfx942", {4: 0xFFFF80FF | 2 << 13 | 9 << 8, 20: 0xFFFFFFF0 | 7}, 7209),
        ("gfx1030", {23: 0xFFF2C2FF | 3 << 18 | 1 << 16 | 4 << 10 | 1 << 8}, 341),
        ("gfx1201", {23: 0xFFE2C2FF | 5 << 18 | 3 << 10}, 506),
        ("gfx1250", {23: 0xFFFEC3FF | 1 << 16 | 7 << 10, 135: 0xFFF0FFF0 | 6 << 16 | 1}, 6123),
    ],
)
def test_a_compute_units_number_shows_its_die_and_engine(arch, registers, number, monkeypatch):
    def read(_b, _name, _element, _lanes, which):
        return constant(registers[int(which.ref) & 0x7FF], "i32")

    def body(b, _item, _member, _source, result):
        b.store(result, constant(0, "i32"), arithmetic.unit_reader(hip_target(arch))(b))

    monkeypatch.setattr(Builder, "call", read)
    assert on_host(body, np.zeros(1), 1) == [number]


def test_an_override_leaves_what_both_architectures_have():
    assert set(table("gfx1032", "gfx1030")) == set(table("gfx1030"))
    assert set(table("gfx1010", "gfx1030")) == {"fma-f64", "fma-f32", "fma-f16"}
    assert table("gfx906", "gfx900")["fma-f32"].name == "v_fma_f32"
    assert "fma-f32" not in table("gfx900", "gfx906")
    assert table("gfx90a", "gfx908")["matrix-f16"].model.name == "cdna2"
    assert table("gfx940", "gfx942")["matrix-e4m3fnuz"].model.name == "cdna3-fp8"
    # Both have this mnemonic, but their operands differ.
    assert "matrix-f16" not in table("gfx1201", "gfx1100")
    assert arithmetic.unit_reader(hip_target("gfx1201", "gfx1100")) is None
    device = Device("hip:0", "gpu", arch="gfx90a")
    assert "HSA_OVERRIDE" in program.why_untested(hip_target("gfx90a", "gfx908"), device, "f64")


def test_a_kernel_that_hip_loads_and_that_does_nothing_is_no_pass(stubs):
    run = with_gpu(stubs, "hip").dtprobe("verify", "-d", "gpu", "--json", "--check", "matrix-bf16")
    assert run.code == 3
    assert run.results["matrix-bf16"]["reason"] == "the kernel wrote nothing"
    assert len(stubs.calls("hipModuleLaunchKernel")) == 1


@pytest.mark.parametrize(
    ("arch", "like", "checks"),
    [
        ("gfx1030", "gfx1100", "dot-f16"),
        ("gfx950", "gfx1201", "dot-bf16 matrix-e5m2"),
        ("gfx950", "gfx942", "matrix-bf16"),
        ("gfx942", "gfx90a", "matrix-f16"),
        ("gfx1201", "gfx1100", "matrix-bf16"),
    ],
)
def test_a_gpu_that_rounds_like_another_amd_gpu_does_not_fail(arch, like, checks):
    for check in checks.split():
        instruction = table(arch)[check]
        for batch in batches.draw(instruction, 0):
            results = batch.results_of(table(like)[check].model)
            and_or = np.tile(results[batch.memory_order], (3, 2, 1))
            found = judge(batch, LaunchResults(and_or, None, operations=1, seconds=1.0))
            assert found is None or found.behaviour == "differs-from-model"

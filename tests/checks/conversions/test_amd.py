"""AMD's kernels, compiled and linked for each GPU, and run here with simulated intrinsics."""

import re

import pytest

from dtprobe.backends import OpenDevice
from dtprobe.backends.conversions import portable, program
from dtprobe.backends.cpu.runtime import HostRuntime
from dtprobe.backends.cpu.target import CpuTarget, host_target
from dtprobe.backends.hip import conversions
from dtprobe.backends.hip.target import NOT_IN_LLVM, hip_target
from dtprobe.backends.ir import Builder
from dtprobe.catalog.gpus import BY_ARCH
from dtprobe.checks.conversions import check, sweep, via_native
from dtprobe.checks.conversions.names import CHECKS
from dtprobe.checks.verify.options import Options
from dtprobe.core.problems import RunError
from dtprobe.system import rocm
from tests import support
from tests.backends import machine_code
from tests.checks.conversions import programs
from tests.checks.conversions.amd_intrinsics import simulate_intrinsics
from tests.checks.conversions.shortened import shorten

GFX = [arch for arch in BY_ARCH if arch.startswith("gfx") and arch not in NOT_IN_LLVM]
# These get every branch of the portable routine. The other architectures get one conversion.
GENERATIONS = ("gfx803", "gfx90a", "gfx1030", "gfx1100", "gfx1250")
ON_EVERY_GPU = ("f16-to-f32", "f32-to-f64", "f64-to-f32")


@pytest.mark.parametrize("arch", GFX)
def test_amdgpu_code_compiles_and_links(arch, monkeypatch):
    assemblies = machine_code.assemblies(monkeypatch)
    linker = support.tool("conda/lib/libamd_comgr.so")
    target = hip_target(arch)
    names = programs.of_each_kind(target, programs.PORTABLE[: None if arch in GENERATIONS else 1])
    if arch not in GENERATIONS:
        names = [name for name in names if name not in ON_EVERY_GPU]
    built = [programs.build(target, name) for name in names]
    for each, text in zip(built, assemblies, strict=True):
        assert (each.instruction or "") in text
        assert not re.search(r"s_swap_?pc|s_call", text)
        # MI300 ISA guide, 7.2: these take only vector registers.
        for operands in re.findall(r"v_cvt_pk_[fb][pf]8_f32\S* (.*)", text):
            assert re.fullmatch(r"v\d+(\.l)?, v\d+, v\d+", operands.strip()), operands
        for line in re.findall(r"v_cvt_scale\w*pk(?:8|16|32)_.*", text):
            ranges = re.findall(r" v\[?(\d+)(?::(\d+))?", line)
            result, *operands = ({*range(int(a), int(b or a) + 1)} for a, b in ranges)
            assert all(result.isdisjoint(operand) for operand in operands), line
    library = rocm.load(rocm.COMGR, str(linker))
    machine_code.assert_links(library, arch, [each.code for each in built])


def on_the_host(name):
    opened = OpenDevice(host_target(), HostRuntime(), {})
    try:
        return check.run("hip:0", via_native.load(opened, CHECKS[name], Options()), Options())
    finally:
        opened.runtime.close()


@pytest.fixture
def few_lanes(monkeypatch):
    """Sweep few inputs at a time, as a GPU does. That also makes compiling quick."""
    monkeypatch.setattr(CpuTarget, "vector_bits", 128)
    monkeypatch.setattr(program, "_VECTORS_PER_TURN", 2)


@pytest.mark.parametrize("arch", ["gfx942", "gfx950", "gfx1250"])
def test_each_operand_comes_out_where_it_went_in(monkeypatch, few_lanes, arch):
    names = [name for name in programs.by_hardware(hip_target(arch)) if re.search(r"e\dm", name)]
    assert len(names) == (4 if arch == "gfx942" else 10)
    simulate_intrinsics(monkeypatch, hip_target(arch))
    shorten(monkeypatch.setattr)
    for name in names:
        result = on_the_host(name)
        assert result.status == "pass", name
        assert result.route == "hardware", name


@pytest.mark.parametrize("name", ["f32-to-e4m3fn", "f32-to-e2m1", "f32-to-e2m3"])
def test_swapped_operands_fail(monkeypatch, few_lanes, name):
    simulate_intrinsics(monkeypatch, hip_target("gfx950"))
    shorten(monkeypatch.setattr)
    call = Builder.call

    def swapped(b, intrinsic, element, lanes, *arguments):
        arguments = list(arguments)
        if "amdgcn" in intrinsic:
            low, high, *_ = (at for at, each in enumerate(arguments) if each.element == "float")
            arguments[low], arguments[high] = arguments[high], arguments[low]
        return call(b, intrinsic, element, lanes, *arguments)

    monkeypatch.setattr(Builder, "call", swapped)
    assert on_the_host(name).status == "fail"


def overflow_first(b, conversion, inputs):
    largest = {"e4m3fnuz": 0x43700000, "e5m2fnuz": 0x47600000}[conversion.target.name]
    beyond = b.compare("ugt", b.op("and", inputs, 0x7FFFFFFF), largest)
    return b.select(beyond, 0x80, portable.convert(b, conversion, inputs))


@pytest.mark.parametrize(("name", "count"), [("e4m3fnuz", 1_048_574), ("e5m2fnuz", 2_097_150)])
def test_overflow_that_is_judged_before_rounding_is_known(monkeypatch, few_lanes, name, count):
    simulate_intrinsics(monkeypatch, hip_target("gfx942"), narrow=overflow_first)
    # Only the interval of the largest finite value is swept.
    whole = sweep.intervals(CHECKS[f"f32-to-{name}"])
    near = whole.take(whole.expected & 0x7F == 0x7F)
    monkeypatch.setattr(sweep, "intervals", lambda _: near)
    result = on_the_host(f"f32-to-{name}")
    assert result.status == "deviates"
    assert result.behaviour == "overflows-early"
    assert result.differences == count
    assert "MI300 ISA" in result.reason


@pytest.mark.parametrize(
    ("arch", "name", "instruction"),
    [
        ("gfx942", "f32-to-bf16", None), ("gfx950", "f32-to-bf16", "v_cvt_pk_bf16_f32"),
        ("gfx942", "f32-to-e4m3fn", None), ("gfx942", "f32-to-e4m3fnuz", "v_cvt_pk_fp8_f32"),
        ("gfx950", "f32-to-e4m3fn", "v_cvt_pk_fp8_f32"), ("gfx950", "f32-to-e4m3fnuz", None),
        ("gfx803", "f64-to-f32", "v_cvt_f32_f64"),
        ("gfx1250", "f32-to-e2m1", "v_cvt_scalef32_pk8_fp4_f32"),
    ],
)  # fmt: skip
def test_each_target_uses_its_own_instructions(arch, name, instruction):
    assert programs.build(hip_target(arch), name).instruction == instruction


def test_an_amd_gpu_newer_than_llvm_says_why_it_cannot_run():
    with pytest.raises(RunError, match="cannot compile for gfx1300"):
        hip_target("gfx1300")


def test_hardware_is_not_claimed_without_the_instruction_in_the_assembly(monkeypatch):
    # For gfx942, LLVM lowers gfx950's conversion to integer code.
    monkeypatch.setattr(
        program, "instructions", lambda _: list(conversions.table(hip_target("gfx950")))
    )
    target = hip_target("gfx942")
    with pytest.raises(RunError, match="did not use v_cvt_pk_bf16_f32"):
        program.build(target, CHECKS["f32-to-bf16"], sweep=False)

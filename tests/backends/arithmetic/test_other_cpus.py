"""The arithmetic checks on CPUs that this one is not: under QEMU, or only compiled."""

from contextlib import ExitStack

import pytest

from dtprobe.backends import OpenDevice
from dtprobe.backends.arithmetic import program
from dtprobe.backends.cpu.target import cpu_target
from dtprobe.catalog import cpus, levels
from dtprobe.checks.arithmetic import illegal_instructions
from dtprobe.checks.arithmetic.check import Arithmetic
from dtprobe.checks.verify.options import Options
from dtprobe.core.devices import Device
from dtprobe.runner import NotApplicableError
from dtprobe.system import affinity
from tests import support
from tests.backends import machine_code
from tests.backends.arithmetic import faults
from tests.backends.emulated import Aarch64
from tests.checks.arithmetic.layouts import assert_multiplies

ARM = cpu_target("aarch64-unknown-linux-gnu", "generic", {"neon": True})
NEOVERSE_V1 = ("fp", "asimd", "asimdhp", "asimddp", "bf16", "i8mm")


def arm(*features):
    return Device("cpu", "cpu", arch="aarch64", features=features)


@pytest.fixture
def emulated(tmp_path, monkeypatch):
    """An Arm CPU with three cores. The search for illegal instructions is left out."""
    support.program("qemu-aarch64")
    monkeypatch.setattr(affinity, "usable_cpus", lambda: [4, 5, 6])
    monkeypatch.setattr(affinity, "CAN_PIN", True)
    monkeypatch.setattr(illegal_instructions, "can_search", lambda _: False)
    return OpenDevice(ARM, Aarch64(tmp_path), {})


def results(device, opened, options):
    with ExitStack() as cleanup:
        checks = Arithmetic(device, opened, options, cleanup).checks()
        return {name: [*run()][-1] for name, run, *_ in checks}


def test_each_arm_instruction_gives_the_defined_bits(emulated):
    found = results(arm(*NEOVERSE_V1), emulated, Options())
    assert {name: result.forms for name, result in found.items()} == {
        "fma-f64": ("fmla",), "fma-f32": ("fmla",), "fma-f16": ("fmla",),
        "dot-bf16": ("bfmmla", "bfdot"), "dot-int8": ("smmla", "sdot"),
    }  # fmt: skip
    assert {(r.status, r.reference, r.units) for r in found.values()} == {("pass", "exact", 3)}


def test_each_arm_instruction_multiplies_matrices(emulated):
    for instruction in program.instructions(ARM, arm(*NEOVERSE_V1)):
        assert_multiplies(emulated, instruction)


def test_a_wrong_arm_core_fails_each_check_and_is_named(emulated, monkeypatch):
    faults.plant(faults.FirstItem, monkeypatch.setattr)
    found = results(arm(*NEOVERSE_V1), emulated, Options())
    assert [(r.status, r.faulty_units) for r in found.values()] == [("fail", (4,))] * 5


def test_an_arm_cpu_without_dotprod_multiplies_int8_by_widening(emulated):
    cortex_a72 = arm("fp", "asimd")
    found = results(cortex_a72, emulated, Options())
    assert {name: result.forms for name, result in found.items()} == {
        "fma-f64": ("fmla",), "fma-f32": ("fmla",), "dot-int8": ("smull",),
    }  # fmt: skip
    assert {result.status for result in found.values()} == {"pass"}
    assert_multiplies(emulated, program.instructions(ARM, cortex_a72)[-1])


def test_a_wrong_arm_core_without_dotprod_is_named(emulated, monkeypatch):
    faults.plant(faults.FirstItem, monkeypatch.setattr)
    assert results(arm("fp", "asimd"), emulated, Options())["dot-int8"].faulty_units == (4,)


# The levels that dtprobe has no kernel for. docs/arithmetic.md lists them.
UNTESTED = ("sme", "f8", "amx_fp8", "amx_tf32")
LLVM_NAMES = {"avx_vnni": "avxvnni", "avx512_vnni": "avx512vnni", "avx512_bf16": "avx512bf16",
              "avx512_fp16": "avx512fp16"}  # fmt: skip


@pytest.mark.parametrize(
    ("arch", "feature"),
    [
        (arch, feature)
        for arch in ("x86_64", "aarch64")
        for feature, _, level, _ in cpus.rules(arch)
        if level.native and not feature.startswith(UNTESTED)
    ],
)
def test_each_native_level_in_the_catalog_has_a_kernel(arch, feature):
    device = Device("cpu", "cpu", arch=arch, features=(feature,))
    target = cpu_target(f"{arch}-pc-linux-gnu", "generic", {LLVM_NAMES.get(feature, feature): True})
    with_kernels = {each.operation.b.name for each in program.instructions(target, device)}
    assert {name for name, each in levels(device).items() if each.level.native} <= with_kernels


@pytest.mark.parametrize(
    ("device", "target", "check", "reason"),
    [
        (arm(*NEOVERSE_V1, "sme"), ARM, "matrix-bf16", "no kernel for SME$"),
        (arm("asimd", "f8dp4"), ARM, "dot-e5m2", "no kernel for FP8DOT4"),
    ],
)  # fmt: skip
def test_an_extension_with_no_kernel_is_a_skip_that_names_it(device, target, check, reason):
    options = Options(arithmetic=frozenset([check]), arithmetic_formats=frozenset())
    with pytest.raises(NotApplicableError, match=reason):
        results(device, OpenDevice(target, None, {}), options)


def test_avx_vnni_needs_no_avx_512(monkeypatch):
    texts = machine_code.assemblies(monkeypatch)
    features = {"avx2": True, "fma": True, "avxvnni": True, "avx512f": False}
    target = cpu_target("x86_64-unknown-linux-gnu", "alderlake", features)
    *_, instruction = program.instructions(target, Device("cpu", "cpu", arch="x86_64"))
    assert program.build(target, instruction).startswith(b"\x7fELF")
    lines = [line for line in texts[0].splitlines() if "vpdpbusd" in line]
    assert lines
    assert all("{vex}" in line and "%ymm" in line for line in lines)

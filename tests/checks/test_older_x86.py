"""`list`, `verify` and `matmul` agree with each other on x86 CPUs that are older than this one."""

import json
import platform

import pytest

from tests import older_cpu, support
from tests.checks.arithmetic import faults
from tests.checks.conversions.shortened import SHORT

CHECKS = ("fma-f64", "fma-f32", "dot-int8")
INSTRUCTIONS = {
    "sse2": ["mulpd", "mulps", "pmaddwd"],
    "avx": ["vmulpd", "vmulps", "vpmaddwd"],
    "avx2": ["vfmadd231pd", "vfmadd231ps", "vpmaddwd"],
    "avx512": ["vfmadd231pd", "vfmadd231ps", "vpmaddwd"],
}


@pytest.fixture(params=older_cpu.LEVELS)
def masked(request, tmp_path):
    """The name of an older CPU, and the variables that make this one pose as it."""
    if missing := older_cpu.why_not(request.param):
        pytest.skip(f"needs {missing}")
    return request.param, older_cpu.environment(request.param, tmp_path)


def test_matmul_has_a_kernel_for_each_native_format(masked):
    level, env = masked
    run = support.dtprobe("matmul", "-d", "cpu", "--json", env=env)
    formats = run.json["snapshot"]["devices"][0]["formats"]
    native = {name for name, each in formats.items() if each["level"] in ("vector", "dot")}
    passed = {name: each for name, each in run.results.items() if each["status"] == "pass"}
    assert run.code == 0
    assert set(passed) == native == {"f64", "f32", "int8"}
    assert [passed[name]["instruction"] for name in ("f64", "f32", "int8")] == INSTRUCTIONS[level]
    assert [each["reason"] for each in passed.values()] == [None] * 3


def test_the_default_verify_passes_and_checks_each_native_format(masked):
    level, env = masked
    run = support.dtprobe("verify", "-d", "cpu", "--strict", "--json", env=env, prelude=SHORT)
    assert run.code == 0
    assert [run.results[name]["instruction"] for name in CHECKS] == INSTRUCTIONS[level]


def test_a_wrong_core_fails_each_check(masked):
    _, env = masked
    words = ("verify", "-d", "cpu", "--check", ",".join(CHECKS), "--json")
    run = support.dtprobe(*words, env=env, prelude=faults.prelude("AlwaysWrong"))
    assert [run.results[name]["faulty_units"] for name in CHECKS] == [faults.BAD_CPU] * 3


@pytest.mark.parametrize(
    ("model", "level", "f32_to_f16"),
    [("Nehalem", "sse2", None), ("SandyBridge", "avx", None), ("Haswell", "avx2", "vcvtps2ph")],
)
def test_no_kernel_uses_an_instruction_that_the_cpu_lacks(model, level, f32_to_f16):
    """A mask only hides a feature. Under QEMU, an instruction that needs it is really illegal."""
    if platform.machine() != "x86_64":
        pytest.skip("needs an x86-64 machine")
    names = [*CHECKS, "f32-to-bf16", "i64-to-bf16", "f32-to-f16"]
    words = ("verify", "-d", "cpu", "--json", "--check", ",".join([*names, "dot-bf16"]))
    qemu = [support.program("qemu-x86_64"), "-cpu", model]
    # Left to itself, numpy's OpenBLAS picks kernels that an emulated Nehalem cannot run.
    env = {"OPENBLAS_CORETYPE": "Nehalem"}
    # QEMU's vpmaskmovd reads the lanes that are masked off, so numpy's AVX2 sort crashes if an
    # array ends near an unmapped page. numpy 2.4 renamed the feature.
    env["NPY_DISABLE_CPU_FEATURES"] = "AVX2 X86_V3"
    results = support.run([*qemu, *support.command(*words, prelude=SHORT)], env).results
    assert [results[name]["status"] for name in names] == ["pass"] * len(names)
    instructions = [*INSTRUCTIONS[level], None, None, f32_to_f16]
    assert [results[name]["instruction"] for name in names] == instructions
    assert results["dot-bf16"]["status"] == "skip"


@pytest.mark.parametrize(("release", "code"), [("0.2.0", 0), ("0.3.0", 1)])
@pytest.mark.parametrize("words", ["verify --check fma-f32,dot-int8", "matmul -f f32,int8"])
def test_int8_that_0_2_0_had_no_kernel_for_is_no_change(tmp_path, words, release, code):
    now = support.dtprobe(*words.split(), "-d", "cpu", "--json").json
    f32, int8 = now["results"]
    before = {**now, "dtprobe": release, "results": [f32, {**int8, "status": "skip"}]}
    support.write(tmp_path, {"now.json": json.dumps(now), "before.json": json.dumps(before)})
    compare = ("--from", "now.json", "--baseline", "before.json")
    assert support.dtprobe(words.split()[0], *compare, cwd=tmp_path).code == code

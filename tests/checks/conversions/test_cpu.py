"""The real kernels, on this CPU, on emulated ones, and on an OpenCL device."""

import numpy as np
import pytest

from dtprobe.backends import OpenDevice, compiler
from dtprobe.backends.conversions import loops, program
from dtprobe.backends.cpu.runtime import HostRuntime
from dtprobe.backends.cpu.target import cpu_target, host_target
from dtprobe.backends.runtime import Launch
from dtprobe.checks.conversions import check, names, via_native
from dtprobe.checks.conversions.names import CHECKS
from dtprobe.checks.verify import selection
from dtprobe.checks.verify.options import Options
from tests import support
from tests.backends.emulated import Aarch64
from tests.backends.opencl import opencl  # noqa: F401
from tests.checks.conversions import faults
from tests.checks.conversions.shortened import SHORT, shorten
from tests.support import dtprobe

BF16_CHECKS = names.expected(None)


@pytest.fixture(scope="module")
def default_run():
    return dtprobe("verify", "-d", "cpu", "--json")


def test_the_default_run_converts_every_f32_to_bf16(default_run):
    result = default_run.results["f32-to-bf16"]
    assert default_run.code == 0
    assert result["inputs"] == 2**32
    assert result["exhaustive"]
    assert result["forms"][:3] == ["sweep", "4 lanes", "1 lane"]


def test_f32_to_bf16_uses_the_instruction_that_this_cpu_has(default_run):
    features = default_run.json["snapshot"]["devices"][0]["features"]
    result = default_run.results["f32-to-bf16"]
    if {"avx512_bf16", "avx_ne_convert"} & set(features):
        assert result["instruction"] == "vcvtneps2bf16"
        assert result["status"] == "deviates"
        assert result["behaviour"] == "flushes-subnormals"
        assert result["differences"] == 16_711_678
    else:
        assert result["instruction"] == ("bfcvt" if "bf16" in features else None)
        assert result["status"] == "pass"
    assert result["route"] == ("hardware" if result["instruction"] else "software")


def test_the_default_run_has_bf16s_other_checks_and_each_instruction(default_run):
    results = default_run.results
    assert {results[name]["status"] for name in BF16_CHECKS[1:]} == {"pass"}
    assert {results[name]["inputs"] for name in BF16_CHECKS[1:4]} == {65_536}
    assert not results["f64-to-bf16"]["exhaustive"]
    others = [name for name in results if name in CHECKS and name not in BF16_CHECKS]
    assert {results[name]["route"] for name in others} <= {"hardware"}
    assert default_run.json["versions"]["cpu"]["llvm"] == compiler.LLVM_VERSION


@pytest.mark.parametrize("carried", [False, True])
def test_a_sweep_meets_every_input_of_its_interval_and_no_other(carried):
    needle, target = 0x4ABC1234, host_target()

    def is_needle(b, inputs):
        return b.resize(b.compare("eq", inputs, needle), 32)

    kernel = loops.sweep_kernel(
        target, "sweep", is_needle, loops.SweepShape(16, 8, carried=carried)
    )
    places, lengths = (each.ravel() for each in np.mgrid[-130:530, 1:400])
    items = np.stack([needle - places, lengths], axis=1).astype(np.uint32)
    results = np.zeros((len(items), 3), np.uint32)
    launch = HostRuntime().load(compiler.build(target, [kernel]))
    launch(Launch("sweep", len(items), inputs=[items], outputs=[results]))
    assert (results[:, 1] == ((places >= 0) & (places < lengths))).all()
    assert (results[:, 2] == lengths).all()


def test_every_portable_routine_is_right_on_every_input():
    options = ("-d", "cpu", "--check", ",".join(CHECKS), "--exhaustive", "--json")
    run = dtprobe("verify", *options, prelude=faults.prelude("right"))
    assert run.code == 0
    assert run.json["summary"]["pass"] == len(CHECKS)
    sampled = {name for name, result in run.results.items() if not result["exhaustive"]}
    assert sampled == {"f32-to-f64", *(name for name in CHECKS if "64-to-" in name)}


def test_the_gpu_shaped_kernels_pass_on_opencl(opencl):  # noqa: F811
    wanted = ["f32-to-bf16", "i64-to-bf16", "f64-to-f32", "e4m3fnuz-to-f64"]
    run = dtprobe("verify", "-d", "opencl:0", "--check", ",".join(wanted), "--json")
    assert run.code == 0
    assert run.json["summary"]["pass"] == len(wanted)
    assert run.results["f32-to-bf16"]["inputs"] == 2**32


def test_the_oldest_llvmlite_passes():
    old = {"PYTHONPATH": support.tool("llvmlite-0.45")}
    words = ("verify", "-d", "cpu", "--json", "-f", "f16", "-f", "bf16")
    run = dtprobe(*words, env=old, prelude=SHORT)
    assert run.code == 0
    assert run.json["versions"]["cpu"]["llvm"][:3] == "20."


def test_a_format_stands_for_every_pair_with_it():
    options, _, required = selection.choose(["HALF"], ["bfloat16-to-fp32"], "native")
    chosen = [each.name for each in options.conversions]
    assert chosen[:5] == ["bf16-to-f32", "f16-to-bf16", "bf16-to-f16", "f32-to-f16", "f16-to-f32"]
    assert {"f64-to-f16", "f16-to-e5m2", "e4m3fnuz-to-f16"} <= set(chosen)
    assert len(chosen) == 1 + 2 * 10
    assert required == {"f32-to-f16", "f16-to-f32", "bf16-to-f32"}
    options, _, required = selection.choose(["ALL"], [], "native")
    assert len(options.conversions) == len(CHECKS)
    assert required == set()


@pytest.mark.parametrize(
    ("options", "cause"),
    [(["-f", "fp8"], "family"), (["--check", "tf32-to-f16"], "not a check"),
     (["--check", "x"], "not a check"), (["--timeout", "0"], "span of time"),
     (["-d", ""], "empty")],
)  # fmt: skip
def test_bad_options_are_refused(options, cause):
    assert dtprobe("verify", *options).refused(cause)


@pytest.mark.parametrize(
    ("name", "instruction"),
    [("f32-to-bf16", "bfcvt"), ("f32-to-f16", "fcvt"), ("f16-to-f32", "fcvt"),
     ("f16-to-f64", "fcvt"), ("f32-to-e4m3fn", None), ("i32-to-bf16", None)],
)  # fmt: skip
def test_an_aarch64_cpu_with_bfcvt(tmp_path, monkeypatch, name, instruction):
    shorten(monkeypatch.setattr)
    # As on real Arm CPUs, LLVM does not report the feature, and the probe does.
    monkeypatch.setattr("dtprobe.backends.cpu.target.HOST_TRIPLE", "aarch64-unknown-linux-gnu")
    monkeypatch.setattr(compiler.llvm, "get_host_cpu_name", lambda: "generic")
    monkeypatch.setattr(compiler.llvm, "get_host_cpu_features", lambda: {"neon": True})
    opened = OpenDevice(host_target(["bf16"]), Aarch64(tmp_path), {})
    result = check.run("cpu", via_native.load(opened, CHECKS[name], Options()), Options())
    assert result.status == "pass"
    assert result.instruction == instruction


@pytest.mark.parametrize("name", ["f32-to-bf16", "bf16-to-f32"])
def test_avx_ne_convert_compiles_to_its_instructions(name):
    features = dict.fromkeys(("avx2", "avxneconvert"), True)
    target = cpu_target("x86_64-unknown-linux-gnu", "sierraforest", features)
    built = program.build(target, CHECKS[name], sweep=name == "f32-to-bf16")
    assert built.instruction.startswith("vcvtne")


@pytest.mark.parametrize("name", ["f32-to-f16", "f64-to-f16", "f16-to-f64"])
def test_avx512_fp16_compiles_to_its_instructions(name):
    features = dict.fromkeys(("avx", "f16c", "avx512f", "avx512vl", "avx512fp16"), True)
    target = cpu_target("x86_64-unknown-linux-gnu", "sapphirerapids", features)
    built = program.build(target, CHECKS[name], sweep=False)
    used = {built.instruction, *(form.instruction for form in built.forms)}
    assert used & {"vcvtps2phx", "vcvtpd2ph", "vcvtph2pd"}

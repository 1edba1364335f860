"""The arithmetic checks on this CPU."""

import json
import signal
import subprocess
import sys
import time
from contextlib import ExitStack

import pytest

from dtprobe import InputError, backends, list_devices, run_checks
from dtprobe.backends.arithmetic import program
from dtprobe.backends.cpu.target import cpu_target
from dtprobe.checks.verify.options import Options
from dtprobe.checks.verify.suite import VerifySuite
from dtprobe.core.devices import Device
from dtprobe.runner import NotApplicableError
from tests import support
from tests.checks.arithmetic.faults import CPUS
from tests.checks.arithmetic.layouts import assert_multiplies
from tests.support import dtprobe, time_limits

CPU = list_devices(device="cpu").devices[0]
BY_FEATURE = {
    "avx512_bf16": "dot-bf16",
    "avx512_fp16": "fma-f16", "amx_bf16": "matrix-bf16", "amx_int8": "matrix-int8",
    "bf16": "dot-bf16", "asimdhp": "fma-f16",
}  # fmt: skip


def test_the_default_run_has_each_instruction_behind_a_level_on_every_cpu():
    sums = {r.check: r for r in run_checks(device="cpu").results if r.reference}
    wanted = {
        "fma-f64",
        "fma-f32",
        "dot-int8",
        *(BY_FEATURE[f] for f in CPU.features if f in BY_FEATURE),
    }
    assert wanted <= set(sums)
    for result in sums.values():
        assert result.status == "pass"
        assert result.reference == "exact"
        assert result.faulty_units == (())
        assert result.operations > 10**4
        assert not CPUS or result.units == result.units_total == len(CPUS)


@pytest.mark.skipif(not CPUS, reason="needs affinity masks")
def test_only_the_cpus_that_the_process_may_use_count():
    prelude = f"import os\nos.sched_setaffinity(0, {CPUS[-1:]})"
    run = dtprobe("verify", "-d", "cpu", "--check", "fma-f32", prelude=prelude)
    assert " operations on 1 of 1 CPU: fma in f32." in run.out


def test_a_named_check_that_the_device_lacks_is_no_pass():
    run = dtprobe("verify", "-d", "cpu", "--check", "matrix-fp4,fma-float32", "--json")
    assert [result["status"] for result in run.json["results"]] == ["pass", "skip"]
    assert run.code == 3
    assert run.problems == [("error", "asked-not-run")]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"duration": 0}, "cannot be 0"), ({"duration": float("nan")}, "cannot be nan"),
        ({"seed": -1}, "whole number"), ({"checks": "fma-f33"}, "not a check"),
        ({"duration": 1, "checks": "f32-to-bf16"}, "none is chosen"),
        ({"duration": 1, "via": "torch"}, "none is chosen"),
        ({"checks": "fma-f32", "via": "torch"}, "own instructions"),
    ],
)  # fmt: skip
def test_bad_options_are_refused(options, cause):
    with pytest.raises(InputError, match=cause):
        run_checks(**options)


def test_a_duration_draws_fresh_operands():
    prelude = "from dtprobe.checks.arithmetic import stress\nstress._LONGEST_LAUNCH = 0.01"
    words = ("verify", "-d", "cpu", "--check", "fma-f32", "--json")
    brief = dtprobe(*words).results["fma-f32"]["inputs"]
    longer = (dtprobe(*words, "--duration", each, prelude=prelude) for each in time_limits(0.5))
    assert any(each.results["fma-f32"]["inputs"] > brief for each in longer)


def test_a_duration_with_no_arithmetic_to_repeat_shows_a_skip(monkeypatch):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    options = Options(conversions=(), arithmetic_formats=frozenset(["e2m1"]), duration=600)
    with ExitStack() as cleanup:
        [check] = VerifySuite(options).plan(CPU, cleanup).checks
        with pytest.raises(NotApplicableError, match="cpu has no such instruction"):
            next(check.run())


def test_a_burn_in_that_loaded_nothing_is_no_pass():
    report = run_checks(device="cpu", formats="e2m1", duration=600)
    assert report.exit_code == 3
    assert [each.code for each in report.problems] == ["nothing-ran"]


def test_the_time_out_allows_for_the_duration(monkeypatch):
    def run_suite(_suite, _devices, settings, *_more, **_options):
        raise TimeoutError(settings.timeout)

    monkeypatch.setattr("dtprobe.api.check_run.run_suite", run_suite)
    with pytest.raises(TimeoutError, match="630"):
        run_checks(device="cpu", duration=600, timeout=30)


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGINT")
def test_ctrl_c_reports_what_was_found(tmp_path):
    prelude = (
        "from dtprobe.runner.device_run import DeviceRun\ntake = DeviceRun.receive\n"
        "def noting(self, message):\n    take(self, message)\n"
        f"    self.results and open({str(tmp_path / 'begun')!r}, 'w')\n"
        "DeviceRun.receive = noting"
    )
    words = ("verify", "-d", "cpu", "--check", "fma-f64,fma-f32", "--duration", 600, "--json")
    with subprocess.Popen(
        support.command(*words, prelude=prelude),
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        while process.poll() is None and not (tmp_path / "begun").exists():
            time.sleep(0.01)
        process.send_signal(signal.SIGINT)
        first, second = json.loads(process.communicate()[0])["results"]
    assert process.returncode == 130
    assert first["status"] == "pass"
    assert first["operations"] > 0
    assert second["status"] == "error"
    assert second["reason"] == "interrupted"


def test_each_instruction_multiplies_matrices_of_any_size(monkeypatch):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    opened = backends.open(CPU)
    for instruction in program.instructions(opened.target, CPU):
        assert_multiplies(opened, instruction)


@pytest.mark.parametrize("name", ["tdpbf16ps", "tdpfp16ps", "tdpbssd", "vfmadd231ph"])
def test_instructions_that_this_cpu_may_lack_compile(name):
    features = dict.fromkeys(("avx512f", "avx512bw", "avx512fp16", "fma"), True)
    target = cpu_target("x86_64-unknown-linux-gnu", "graniterapids", features)
    flags = ("amx_bf16", "amx_fp16", "amx_int8")
    table = program.instructions(target, Device("cpu", "cpu", arch="x86_64", features=flags))
    [instruction] = [each for each in table if each.name == name]
    assert program.build(target, instruction).startswith(b"\x7fELF")

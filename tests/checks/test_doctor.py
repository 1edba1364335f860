"""`doctor` blames the right layer, and says what it left out."""

import json
import os
import sys
from xml.etree import ElementTree

import pytest

from dtprobe.checks.doctor.results import gather_results
from dtprobe.core.verdicts import Status
from dtprobe.documents.doctor import Doctor
from dtprobe.documents.verify import GPU_HEALTH, CheckResult, Report
from tests import support
from tests.checks.conversions import faults
from tests.documents.saving import cli, save, unwrapped
from tests.support import dtprobe, interpreter, write

pytestmark = pytest.mark.skipif(os.name != "posix", reason="the interpreters are shell scripts")

# doctor runs each command in full, which takes half a minute. These run a part of each.
SHORTEN = """
from functools import partial
import dtprobe.api.doctor as doctor
doctor.run_checks = partial(doctor.run_checks, checks="bf16-to-f32,f16-to-bf16")
doctor.check_operations = partial(doctor.check_operations, checks="softmax", formats="f32")
"""
NO_TORCH = "import sys; sys.modules['torch'] = None"
WRONG_SOFTMAX = """
import sys
if "torch" in sys.argv:
    import torch
    real = torch.softmax
    def wrong(x, *args, **kwargs):
        return real(x, *args, **kwargs) * (1.5 if x.dtype == torch.float32 else 1)
    torch.softmax = torch.nn.functional.softmax = wrong
"""


def doctor(*words, fault="", **options):
    return dtprobe("doctor", "-d", "cpu", *words, prelude=f"{fault}\n{SHORTEN}", **options)


def statuses(run):
    return {layer["name"]: layer["status"] for layer in run.json["layers"]}


@pytest.fixture(scope="module")
def without_torch(tmp_path_factory):
    return interpreter(tmp_path_factory.mktemp("bare"), NO_TORCH)


@pytest.fixture(scope="module")
def library_fault(tmp_path_factory):
    support.package("torch")
    python = interpreter(tmp_path_factory.mktemp("faulty"), WRONG_SOFTMAX)
    return doctor("--python", python, "--json")


def test_without_torch_it_checks_the_hardware_and_says_what_it_left_out(without_torch):
    run = doctor("--python", without_torch)
    assert run.code == 0
    assert "Hardware: sound" in run.out
    assert "Library: not checked torch is not installed for" in unwrapped(run.out)
    assert run.out.splitlines()[-1].endswith("library not checked")


def test_a_hardware_fault_is_the_hardwares_and_is_the_next_thing_to_look_at(without_torch):
    run = doctor("--python", without_torch, "--json", fault=faults.prelude("relabels"))
    assert run.code == 1
    assert statuses(run) == {"hardware": "fail", "library": "skip", "dtype": "skip"}
    assert run.json["next_command"].startswith("dtprobe verify -d cpu --check bf16-to-f32")
    assert run.json["verify"]["summary"]["fail"] == 2


def test_the_machine_is_probed_once(without_torch):
    count = """
from dtprobe import probe
real = probe.machine
probe.machine = lambda *args, **how: print("probing", file=sys.stderr) or real(*args, **how)
"""
    assert doctor("--python", without_torch, fault=count).err.count("probing") == 1


def test_a_lost_gpu_is_no_pass(stubs, without_torch):
    run = stubs.dtprobe("doctor", "-d", "gpu", "--python", without_torch, "--json")
    assert run.code == 3
    assert statuses(run)["hardware"] == "error"


def test_a_gpus_recorded_faults_are_not_the_librarys():
    sick = CheckResult(device="cuda:0", check=GPU_HEALTH, via="torch", status=Status.FAIL)
    part = Report(problems=(), results=(sick,))
    results = gather_results(Doctor(problems=(), results=(), verify=part, casts=part))
    assert [each.layer for each in results] == ["hardware"]


def test_a_wrong_kernel_is_the_librarys_fault(library_fault):
    assert library_fault.code == 1
    assert statuses(library_fault) == {"hardware": "pass", "library": "fail", "dtype": "skip"}
    library = library_fault.json["layers"][1]
    assert "wrong results in softmax (f32)" in library["reason"]
    assert library["repeat"].startswith("dtprobe ops -d cpu --check softmax")
    assert library_fault.json["next_command"].startswith("dtprobe audit --python")


def test_a_saved_run_gives_one_screen_and_a_whole_bug_report(library_fault, tmp_path):
    saved = save(tmp_path / "doctor.json", library_fault.json)
    files = ("--markdown", tmp_path / "bug.md", "--junit", tmp_path / "r.xml")
    lines = cli("doctor", "--from", saved, *files).out.splitlines()
    assert len(lines) <= 24
    assert lines[-1].startswith("FAILED: library fault; 1 fail")
    report = (tmp_path / "bug.md").read_text(encoding="utf-8")
    for part in ("## dtprobe doctor", "Library: faulty.", "## dtprobe ops", "softmax f32: fail"):
        assert part in report
    assert ElementTree.parse(tmp_path / "r.xml").getroot().get("failures") == "1"


def test_it_has_baselines_and_fleets(library_fault, tmp_path):
    healthy = json.loads(
        json.dumps(library_fault.json).replace('"status": "fail"', '"status": "pass"')
    )
    good, bad = save(tmp_path / "a.json", healthy), save(tmp_path / "b.json", library_fault.json)
    changes = cli("doctor", "--from", bad, "--baseline", good, "--json").json["changes"]
    assert [each["check"] for each in changes] == ["ops softmax f32"]
    assert cli("doctor", "--from", tmp_path).out.endswith("FAILED: 1 failed, 1 ok of 2 hosts\n")


def test_a_torch_that_cannot_be_imported_is_an_error_and_not_absent(tmp_path):
    python = interpreter(write(tmp_path, {"torch/__init__.py": "raise OSError('libcudnn.so.9')"}))
    run = doctor("--python", python, "--json")
    assert run.code == 3
    assert statuses(run)["library"] == "error"
    assert "libcudnn.so.9" in run.json["layers"][1]["reason"]
    assert run.json["next_command"].startswith("dtprobe verify")


def test_a_baseline_compares_what_the_parts_own_baseline_would(without_torch, tmp_path):
    saved = doctor("--python", without_torch, "--json").json
    saved["results"][0]["compared"]["route"] = "another route"
    baseline = save(tmp_path / "good.json", saved)
    run = doctor("--python", without_torch, "--baseline", baseline, "--json")
    assert [each["field"] for each in run.json["changes"]] == ["route"]


def test_choosing_one_device_does_not_lose_the_copies_between_gpus(without_torch, tmp_path):
    saved = doctor("--python", without_torch, "--json").json
    saved["results"].append({**saved["results"][0], "check": "copy-peer"})
    baseline = save(tmp_path / "good.json", saved)
    assert doctor("--python", without_torch, "--baseline", baseline).code == 0


def test_ctrl_c_between_two_parts_keeps_what_was_found():
    support.package("torch")
    interrupt = """
import dtprobe.api.verify as verify
real = verify.run_checks
def run_checks(**options):
    if "via" in options:
        raise KeyboardInterrupt
    return real(**options)
verify.run_checks = run_checks
"""
    run = doctor("--json", fault=interrupt)
    assert run.code == 130
    assert statuses(run) == {"hardware": "pass", "library": "error", "dtype": "skip"}
    assert run.json["next_command"].startswith("dtprobe doctor")


def test_a_bad_model_is_refused_before_any_check(without_torch):
    crash = "import dtprobe.api.verify as v; v.run_checks = lambda **_: 1 / 0"
    assert doctor("--python", without_torch, "--model", "./no-such", fault=crash).refused("no-such")


def test_a_model_that_cannot_be_run_still_gets_its_policy(tmp_path):
    support.package("torch")
    config = '{"model_type": "llama", "quantization_config": {"quant_method": "awq", "bits": 4}}'
    run = doctor("--model", write(tmp_path, {"config.json": config}), "--json")
    assert statuses(run)["dtype"] == "skip"
    assert "quantised" in run.json["layers"][2]["reason"]
    assert run.json["policy"]["model"]["type"] == "llama"


def test_the_active_environment_comes_first_and_is_passed_over_without_torch(tmp_path, monkeypatch):
    support.package("torch")
    active = interpreter(tmp_path / "bin", NO_TORCH)
    monkeypatch.setenv("VIRTUAL_ENV", str(tmp_path))
    run = doctor("--json")
    assert run.json["python"] == {"path": sys.executable, "origin": "dtprobe's own environment"}
    assert run.json["searched"] == [str(active), sys.executable]
    assert run.json["ops"]["python"] == run.json["python"]
    assert statuses(run)["library"] == "pass"


@pytest.mark.parametrize(("build", "status"), [("llama", "pass"), ("overflowing", "fail")])
def test_a_model_that_overflows_its_dtype_is_the_dtypes_fault(tmp_path, build, status):
    support.package("transformers")
    script = (
        "import sys; from tests.checks.trial import tiny\n"
        f"tiny.save(sys.argv[1], tiny.{build}(), tiny.tokenizer())"
    )
    saving = support.run([sys.executable, "-c", script, tmp_path], cwd=support.ROOT)
    assert saving.code == 0, saving.err
    run = doctor("--model", tmp_path, "--json", env={"DTPROBE_DTYPE": "f16"})
    assert statuses(run) == {"hardware": "pass", "library": "pass", "dtype": status}
    assert run.code == (1 if status == "fail" else 0)
    assert run.json["trial"]["recommendation"] in run.json["layers"][2]["reason"]

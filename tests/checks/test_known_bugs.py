"""torch's known bugs, and failures that a baseline has too, in `doctor` and in `ops`."""

import json
from dataclasses import replace
from xml.etree import ElementTree

import pytest

from dtprobe.catalog.kernel_faults import KNOWN_BUGS, WrongCall, matching_bug
from dtprobe.checks.ops.calls import conditions_of
from dtprobe.worker.ops.runs import runs_of
from dtprobe.worker.ops.table import ROWS
from tests import support
from tests.checks.conversions import faults
from tests.documents.saving import cli, save, unwrapped
from tests.support import dtprobe, interpreter

SHORTEN = """
from functools import partial
import dtprobe.api.doctor as doctor
doctor.run_checks = partial(doctor.run_checks, checks="bf16-to-f32")
doctor.check_operations = partial(doctor.check_operations, checks="grid_sample", formats="bf16,f16")
"""
# Whichever release is installed, it poses as one that has the bug in `grid_sample`.
PLANT = """
import sys
if "torch" in sys.argv:
    import torch
    torch.__version__ = {release!r}
    real = torch.nn.functional.grid_sample
    def grid_sample(x, *args, **kwargs):
        if x.shape[-1] > 181:
            return real(x.double(), args[0].double(), **kwargs).to(x.dtype) + (x.itemsize == 2)
        return real(x, *args, **kwargs) * (1.5 if {also} else 1)
    torch.nn.functional.grid_sample = grid_sample
"""


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """The file of a report of `doctor` for each torch. Its part for `ops` is saved beside it."""
    support.package("torch")
    folder = tmp_path_factory.mktemp("reports")
    for name, release, also in (
        ("known", "2.13.0", "False"),
        ("planted", "2.13.0", "x.dtype == torch.bfloat16"),
        ("newer", "2.99.0", "False"),
    ):
        python = interpreter(folder / f"{name}-python", PLANT.format(release=release, also=also))
        run = dtprobe("doctor", "-d", "cpu", "--python", python, "--json", prelude=SHORTEN)
        assert run.code == (0 if name == "known" else 1)
        save(folder / f"doctor-{name}", run.json)
        save(folder / f"ops-{name}", run.json["ops"])
    return folder


def judge(saved, name, *options, command="doctor", baseline=None):
    if baseline:
        options += ("--baseline", saved / f"{command}-{baseline}")
    return cli(command, "--from", saved / f"{command}-{name}", *options)


def test_doctor_lists_a_known_bug_and_ops_fails_for_it(saved):
    run = judge(saved, "known")
    assert "Library: sound, apart from known bugs" in run.out
    assert "Known bugs of this release: grid_sample." in run.out
    assert "2 fail (known bugs)" in run.out.splitlines()[-1]
    run = judge(saved, "known", command="ops")
    assert run.code == 1
    assert "This is a known bug of torch 2.6 to" in unwrapped(run.out)


@pytest.mark.parametrize(("options", "code"), [((), 0), (("--strict",), 1)])
def test_every_report_agrees_with_the_exit_code(saved, tmp_path, options, code):
    files = {name: tmp_path / name for name in ("junit", "markdown", "prometheus")}
    run = judge(saved, "known", *options, *(f"--{name}={path}" for name, path in files.items()))
    assert run.code == code
    assert "faulty" not in run.out
    assert ElementTree.parse(files["junit"]).getroot().get("failures") == str(2 * code)
    assert ("FAILED" in files["markdown"].read_text()) == bool(code)
    metrics = files["prometheus"].read_text()
    assert f'dtprobe_doctor_exit_code{{run="prometheus"}} {code}\n' in metrics
    assert ("failed_check" in metrics) == bool(code)
    assert judge(saved, "known", "--from", saved / "doctor-known", *options).code == code


def test_another_fault_in_the_same_operation_still_fails(saved):
    run = judge(saved, "planted")
    assert "wrong results in grid_sample (bf16)." in unwrapped(run.out)
    assert "Known bugs of this release: grid_sample." in run.out
    assert run.out.splitlines()[-1].startswith("FAILED: library fault; 1 fail, ")
    first = judge(saved, "planted", "--json", command="ops").json["results"][0]["faults"][0]
    assert first["known"] is None


def test_the_same_fault_in_another_release_is_only_said_to_look_like_the_bug(saved):
    assert "Library: faulty" in judge(saved, "newer").out
    assert "This looks like a known bug" in unwrapped(judge(saved, "newer", command="ops").out)


@pytest.mark.parametrize("command", ["doctor", "ops"])
@pytest.mark.parametrize(
    ("name", "baseline", "code"),
    [("known", "known", 0), ("planted", "planted", 0), ("newer", "known", 0),
     ("planted", "known", 1)],
)  # fmt: skip
def test_a_baseline_accepts_only_the_librarys_faults_that_it_has(
    saved, command, name, baseline, code
):
    run = judge(saved, name, "--strict", command=command, baseline=baseline)
    assert run.code == code
    assert ("library fault" in run.out) == (command == "doctor" and code == 1)


@pytest.mark.parametrize("command", ["doctor", "ops"])
@pytest.mark.parametrize(("name", "code"), [("known", 0), ("planted", 1)])
def test_a_baseline_of_0_3_0_hides_no_new_fault(saved, command, name, code):
    report = json.loads((saved / f"{command}-known").read_text())
    for result in report["results"]:
        for key in ("known_bugs", "unexplained_calls"):
            result.pop(key, None)
        if result.get("part") == "ops":
            result["compared"] = {}
    save(saved / f"{command}-old", report)
    assert judge(saved, name, command=command, baseline="old").code == code


def test_a_failure_with_cases_that_crashed_is_not_accepted(saved, tmp_path):
    report = json.loads((saved / "ops-known").read_text())
    report["results"][0]["unfinished_cases"] = 1
    crashed = save(tmp_path / "crashed", report)
    assert cli("ops", "--from", crashed, "--baseline", saved / "ops-known").code == 1


def test_a_baseline_never_accepts_a_fault_of_the_hardware(tmp_path):
    prelude = f"{faults.prelude('relabels')}\n{SHORTEN}"
    python = interpreter(tmp_path, "import sys; sys.modules['torch'] = None")
    run = dtprobe("doctor", "-d", "cpu", "--python", python, "--json", prelude=prelude)
    faulty = save(tmp_path / "faulty", run.json)
    assert cli("doctor", "--from", faulty, "--baseline", faulty).code == 1


def test_the_known_bugs_explain_what_the_installed_torch_gets_wrong_on_this_cpu():
    support.package("torch")
    checks = "_int_mm,conv_transpose3d,layer_norm,group_norm,grid_sample,gelu"
    report = dtprobe("ops", "-d", "cpu", "--check", checks, "--json").json
    if not report["versions"]["cpu"]["torch"].startswith(("2.13.", "2.14.")):
        pytest.skip("needs torch 2.13 or 2.14")
    failures = [each for each in report["results"] if each["status"] == "fail"]
    assert failures
    assert [each["reason"] for each in failures if not each["known_bugs"]] == []


def possible_calls(bug, operation):
    """Every way in which a case of this operation could be wrong."""
    row = ROWS[operation]
    for run in runs_of(row, device=bug.device, formats=bug.formats, compiled=False, large=True):
        case, backend = run.case_in(row), run.backend_in(row)
        for gradient in (1, 2, 3) if case.backward else (None,):
            for features in (["avx2"], ["avx2", "avx512f", "avx512_vnni"]):
                yield WrongCall(
                    operation=operation,
                    format=run.format,
                    device=bug.device,
                    features=features,
                    backend=backend and backend.title,
                    shape=case.shape_of(case.inputs[0]),
                    conditions=conditions_of(case),
                    gradient=gradient,
                )


@pytest.mark.parametrize("bug", KNOWN_BUGS, ids=lambda bug: bug.name)
def test_each_bug_matches_some_cases_and_no_other_format_device_or_fixed_release(bug):
    release = bug.releases[1]
    for operation in bug.operations:
        calls = list(possible_calls(bug, operation))
        matching = [each for each in calls if matching_bug(each, release) is bug]
        assert 0 < len(matching) <= len(calls) / 2
        assert matching_bug(replace(matching[0], format="f64"), release) is None
        assert matching_bug(replace(matching[0], device="xpu"), release) is None
        assert (matching_bug(matching[0], (9, 0)) is None) == bug.is_fixed

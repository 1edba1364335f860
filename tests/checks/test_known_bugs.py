"""torch's known bugs, and failures that a baseline has too, in `doctor` and in `ops`."""

import itertools
import json
import math
from dataclasses import replace
from xml.etree import ElementTree

import pytest

from dtprobe.catalog.kernel_faults import KNOWN_BUGS, WrongCall, matching_bug
from dtprobe.checks.audit.advice import advice
from dtprobe.checks.ops.calls import conditions_of
from dtprobe.worker.audit.report import Finding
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
            y = real(x.double(), args[0].double(), **kwargs).to(x.dtype)
            y[0] += x.itemsize == 2
            return y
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
    assert "Known bugs, which `dtprobe ops` explains: grid_sample." in run.out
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
    assert "Known bugs, which `dtprobe ops` explains: grid_sample." in run.out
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


# Each is a fault that shows only in calls that have a known bug, and does not look like that bug.
LOOK_ALIKES = """
import sys
if "torch" in sys.argv:
    import torch
    from torch.nn import functional
    torch.__version__ = "2.13.0"
    def plant(module, name, applies, spoil):
        real = getattr(module, name)
        def spoilt(x, *args, **kwargs):
            call = lambda x: real(x, *args, **kwargs)
            return spoil(x, call) if x.dtype != torch.float64 and applies(x) else call(x)
        setattr(module, name, spoilt)
    def scale_gradient(tensor, factor):
        if tensor.requires_grad:
            tensor.register_hook(lambda gradient: gradient * factor)
        return tensor
    def spoil_gradients(x, call):
        if x.dtype == torch.float16:  # all three, by far more than rounding
            return scale_gradient(call(x), -8)
        return call(scale_gradient(x.clone(), 1.1))  # the input's, by less than the bug's error
    plant(functional, "layer_norm", lambda x: x.shape == (65537, 4), spoil_gradients)
    plant(functional, "group_norm", lambda x: not x.is_contiguous() and 50 < x.mean() < 200,
          lambda x, call: call(x) * 0)
    plant(functional, "grid_sample", lambda x: x.shape[-1] > 181, lambda x, call: call(x) * 0)
    plant(functional, "gelu", lambda x: x.numel() == 37 and x.isposinf().any(),
          lambda x, call: -call(x))
    plant(functional, "conv_transpose3d", lambda x: x.shape == (2, 32, 2, 4, 8),
          lambda x, call: scale_gradient(call(scale_gradient(x.clone(), -1)), -1))
    plant(torch, "_int_mm", lambda x: 0 in x.stride(), lambda x, call: call(x.contiguous()) + 1)
"""


def test_a_fault_in_the_very_calls_of_a_known_bug_is_not_taken_for_it(tmp_path):
    support.package("torch")
    checks = "_int_mm,conv_transpose3d,layer_norm,group_norm,grid_sample,gelu"
    python = interpreter(tmp_path, LOOK_ALIKES)
    report = dtprobe("ops", "-d", "cpu", "--python", python, "--check", checks, "--json").json
    failures = [each for each in report["results"] if each["status"] == "fail"]
    assert {each["check"] for each in failures} == set(checks.split(","))
    assert [(each["check"], each["format"]) for each in failures if each["known_bugs"]] == []


@pytest.mark.parametrize(
    ("operation", "format", "device", "version", "is_known"),
    [
        ("native_layer_norm_backward", "bf16", "cpu", "2.13.0+cpu", True),
        ("grid_sampler_2d", "f16", "cpu", "2.13.0+cpu", True),
        ("avg_pool2d_backward", "f32", "cuda:1", "2.11.0+cu128", True),
        ("native_layer_norm_backward", "f32", "cpu", "2.13.0+cpu", False),
        ("native_layer_norm_backward", "bf16", "cuda:0", "2.13.0+cu128", False),
        ("grid_sampler_2d", "f16", "cpu", "2.5.1", False),
        ("mm", "bf16", "cpu", "2.13.0+cpu", False),
    ],
)
def test_the_audits_advice_names_a_known_bug(operation, format, device, version, is_known):
    place = dict.fromkeys(["node", "module", "file", "line", "library_file", "library_line"])
    finding = Finding(1, 1, operation, device, format, (), "forward", **place, cause="wrong-kernel")
    assert ("`dtprobe doctor` lists" in advice(finding, version)) == is_known


# A wrong element, the right value and the error allowed: a slight error, a zero, a NaN and so on.
ERRORS = ((1.1, 1.0, 0.01), (0.0, 1.0, 0.01), (math.nan, math.inf, 0.0), (1000.0, 0.0, 0.01))


def possible_calls(bug, operation):
    """Every way in which a case of this operation could be wrong."""
    row = ROWS[operation]
    for run in runs_of(row, device=bug.device, formats=bug.formats, compiled=False, large=True):
        case, backend = run.case_in(row), run.backend_in(row)
        for gradient in (1, 2, 3) if case.backward else (None,):
            cpus = ["avx2"], ["avx2", "avx512f", "avx512_vnni"]
            for features, (actual, expected, allowed) in itertools.product(cpus, ERRORS):
                yield WrongCall(
                    operation=operation,
                    format=run.format,
                    device=bug.device,
                    features=features,
                    backend=backend and backend.title,
                    shape=case.shape_of(case.inputs[0]),
                    conditions=conditions_of(case),
                    gradient=gradient,
                    actual=actual,
                    expected=expected,
                    allowed=allowed,
                    wrong_elements=2,
                    elements=32,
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

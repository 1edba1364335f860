"""What `ops` says about a wrong kernel, and the script that it writes."""

import sys
from pathlib import Path

import pytest

from dtprobe import check_operations
from tests import support
from tests.support import dtprobe, run

FAULTY = "tanh tril mm conv1d silu flip topk cos scaled_dot_product_attention".split()  # noqa: SIM905


@pytest.fixture(scope="module")
def faulty_python(planted):
    return planted("wrong_results", "wrong_aten_kernel")


@pytest.fixture(scope="module")
def found(faulty_python, tmp_path_factory):
    return dtprobe(
        *("ops", "-d", "cpu", "--python", faulty_python, "--json"),
        *(
            "--check",
            ",".join([*FAULTY, "neg", "atan", "sum"]),
            "--repro",
            tmp_path_factory.mktemp("repro"),
        ),
    )


def result_of(found, check, format="bf16"):
    return next(r for r in found.json["results"] if (r["check"], r["format"]) == (check, format))


def fault_of(found, check):
    return result_of(found, check)["faults"][0]


def test_a_wrong_kernel_is_exit_1(found):
    assert found.code == 1


def test_only_the_faulty_operations_and_formats_fail(found):
    failed = {(r["check"], r["format"]) for r in found.json["results"] if r["status"] != "pass"}
    elsewhere = {("cos", "f16"), ("cos", "f32"), ("neg", "f16"), ("atan", "f32")}
    assert failed == {(name, "bf16") for name in FAULTY} | elsewhere


def test_the_size_at_which_a_fault_begins_is_found(found):
    assert fault_of(found, "tanh")["wrong_from"] == 40_001


def test_a_fault_of_some_sizes_is_not_said_to_hold_for_all_larger_ones(found):
    assert "wrong at 37, and right at 36 and 64" in fault_of(found, "tril")["sizes"]


@pytest.mark.parametrize(
    ("check", "way"),
    [
        ("mm", "on contiguous copies"),
        ("conv1d", "with oneDNN turned off"),
        ("scaled_dot_product_attention", "with the math back end"),
        ("tanh", "in f32"),
    ],
)
def test_what_avoids_a_fault_is_named(found, check, way):
    assert way in fault_of(found, check)["workaround"]


def test_nothing_is_said_to_avoid_a_fault_of_every_type(found):
    assert fault_of(found, "cos")["workaround"] is None


def test_a_fault_of_every_type_is_called_so(found):
    assert "wrong in float64" in result_of(found, "cos")["reason"]


def test_a_fault_of_the_backward_pass_is_called_so(found):
    assert fault_of(found, "silu")["phase"] == "backward"


def test_a_result_of_the_wrong_shape_is_called_so(found):
    assert "shape is [19, 6] and should be [19, 7]" in fault_of(found, "flip")["finding"]


def test_a_result_in_a_coarser_type_does_not_get_that_types_tolerance(found):
    assert "type is torch.float16" in result_of(found, "atan", "f32")["reason"]


def test_the_scripts_exit_1_only_while_the_fault_is_there(found, faulty_python):
    # One process runs them all, since each import of torch takes a second.
    scripts = [fault_of(found, check)["repro"] for check in FAULTY]
    program = """import runpy, sys
for script in sys.argv[1:]:
    try:
        runpy.run_path(script)
    except SystemExit as end:
        print("exit", end.code)"""

    def exits(python):
        lines = run([python, "-c", program, *scripts]).out.splitlines()
        return [line for line in lines if line.startswith("exit")]

    assert exits(faulty_python) == ["exit 1"] * len(FAULTY)
    assert exits(sys.executable) == ["exit 0"] * len(FAULTY)


def test_a_script_is_short_and_imports_only_torch(found):
    lines = Path(fault_of(found, "conv1d")["repro"]).read_text().splitlines()
    assert len(lines) < 60
    imported = {line.split()[1].partition(".")[0] for line in lines if line.startswith("import")}
    assert imported == {"sys", "torch"}


def test_the_command_that_repeats_a_failure_fails_again(found):
    assert run(["sh", "-c", result_of(found, "tanh")["repeat"]]).code == 1


def test_the_text_answers_first_and_fits_the_terminal(found):
    lines = dtprobe("ops", "--from", "-", stdin=found.out).out.splitlines()
    assert lines[2].startswith("On cpu, torch gives wrong results in mm, ")
    # A command or a path is to be copied, and so is never broken.
    assert {line.split()[0] for line in lines[:-1] if len(line) > 80} <= {
        "Repeat:",
        "Script",
        "Python:",
    }


def test_junit_and_markdown_name_the_wrong_call(found, tmp_path):
    files = tmp_path / "junit.xml", tmp_path / "report.md"
    dtprobe("ops", "--from", "-", "--junit", files[0], "--markdown", files[1], stdin=found.out)
    assert [file.name for file in files if "40,001" not in file.read_text()] == []


IGNORES_OPTIONS = """
import torch.nn.functional as F

def ignore(name, option):
    real = getattr(F, name)
    setattr(F, name, lambda *args, **kwargs: real(*args, **{**kwargs, **option}))

ignore("max_pool2d", {"ceil_mode": False})
ignore("avg_pool2d", {"divisor_override": None})
"""


def test_a_fault_that_needs_an_option_is_found(tmp_path):
    support.package("torch")
    python = support.interpreter(tmp_path, IGNORES_OPTIONS)
    found = check_operations(
        device="cpu", python=python, checks="max_pool2d,avg_pool2d", formats="f32"
    )
    calls = {each.check: each.faults[0].call for each in found.results}
    assert "ceil_mode=True" in calls["max_pool2d"]
    assert "divisor_override=3" in calls["avg_pool2d"]

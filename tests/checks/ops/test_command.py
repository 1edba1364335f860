"""The options of `ops`, its Python function, and what it finds in real releases of torch."""

import shutil
import sys

import pytest

from dtprobe import InputError, check_operations
from dtprobe.checks.ops.selection import choose_operations
from tests.support import dtprobe, need, package, tool


def statuses(done):
    return {(r["check"], r["format"]): r["status"] for r in done.json["results"]}


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--check conv2", "Did you mean conv2d"),
        ("--skip zzzz", "Use one of: mm,"),
        ("--check sum --skip sum", "leaves nothing"),
        ("-f f64", "cannot be used here"),
        ("--check sum -f int8", "no operation that was chosen runs in int8"),
        ("--seed -1", "whole number"),
        ("--python /no/such/python", "not a program"),
        ("--repro --json", "takes a folder"),
        ("--from report.json --large", "--from runs nothing"),
    ],
)
def test_bad_options_are_refused(words, cause):
    assert dtprobe("ops", *words.split()).refused(cause)


def test_the_python_function_refuses_as_the_command_does():
    with pytest.raises(InputError, match="not an operation"):
        check_operations(checks="nonsense")


@pytest.mark.parametrize(
    ("word", "name"),
    [("torch.nn.functional.conv2d", "conv2d"), ("index_add_", "index_add"), ("int_mm", "_int_mm")],
)
def test_an_operation_may_be_spelled_as_in_a_program(word, name):
    assert choose_operations([word], []) == (name,)


def test_the_python_function_runs_what_it_is_asked_to():
    package("torch")
    found = check_operations(device="cpu", checks=["sum", "bmm"], skip="bmm", formats="f16", seed=7)
    assert [each.name for each in found.results] == ["sum f16"]
    assert found.exit_code == 0
    assert found.seed == 7


@pytest.fixture(scope="module")
def whole_table():
    package("torch")
    return dtprobe("ops", "-d", "cpu", "--json")


def test_torch_2_13_fails_only_where_it_is_really_wrong(whole_table):
    bad = {
        check for (check, _), status in statuses(whole_table).items() if status in ("fail", "error")
    }
    with_avx512_bf16 = {"conv_transpose3d", "_int_mm", "gelu"}
    assert bad - with_avx512_bf16 == {"grid_sample", "group_norm", "layer_norm"}


def test_grid_sample_is_wrong_from_182_pixels(whole_table):
    results = (r for r in whole_table.json["results"] if r["check"] == "grid_sample")
    assert [fault["wrong_from"] for r in results for fault in r["faults"]] == [182, 182]


def test_an_error_that_grows_is_not_said_to_begin_at_a_size(whole_table):
    result = next(r for r in whole_table.json["results"] if r["check"] == "layer_norm")
    assert result["faults"][0]["sizes"].endswith("the error grows with the size.")


def test_hardly_a_case_is_skipped(whole_table):
    skipping = {r["check"] for r in whole_table.json["results"] if r["skipped_cases"]}
    assert skipping <= {"avg_pool3d", "scaled_dot_product_attention", "_scaled_mm"}
    assert {r["check"] for r in whole_table.json["results"] if r["skip_reasons"]} == skipping


def test_sums_in_16_bits_deviate_with_their_source(whole_table):
    result = next(r for r in whole_table.json["results"] if r["check"] == "index_add")
    assert result["behaviour"] == "accumulates-in-16-bits"
    assert "pytorch/pytorch#" in result["reason"]


def test_a_deviation_fails_only_under_strict():
    package("torch")
    saved = dtprobe("ops", "-d", "cpu", "--check", "index_add", "--json")
    assert saved.code == 0
    assert dtprobe("ops", "--from", "-", "--strict", stdin=saved.out).code == 1


@pytest.fixture(scope="module")
def old_torch():
    python = tool("torch-1.12/bin/python")
    return dtprobe("ops", "-d", "cpu", "--python", python, "--check", "conv2d,rms_norm", "--json")


def test_torch_1_12_sums_a_convolution_in_bf16(old_torch):
    assert statuses(old_torch)["conv2d", "bf16"] == "fail"
    assert statuses(old_torch)["conv2d", "f32"] == "pass"


def test_an_older_torch_skips_what_it_lacks(old_torch):
    assert statuses(old_torch)["conv2d", "f16"] == "skip"
    assert statuses(old_torch)["rms_norm", "f32"] == "skip"


def test_a_named_operation_that_did_not_run_is_an_error(old_torch):
    assert ("error", "asked-not-run") in old_torch.problems


def test_compiled_casts_are_checked_and_a_dropped_cast_deviates():
    package("torch")
    need(shutil.which("g++"), "g++")
    done = dtprobe("ops", "-d", "cpu", "--check", "to", "-f", "f32", "--compile", "--json")
    modes = {r["mode"]: r["behaviour"] or r["status"] for r in done.json["results"]}
    assert modes == {"eager": "pass", "compile": "drops-casts"}


@pytest.mark.skipif(sys.platform != "linux", reason="ulimit -v is Linux's")
def test_large_cases_that_do_not_fit_are_counted_and_not_run():
    package("torch")
    limit = "import resource; resource.setrlimit(resource.RLIMIT_AS, (9 * 2**30, 9 * 2**30))"
    done = dtprobe("ops", "-d", "cpu", "--check", "gelu", "--large", prelude=limit)
    assert "2 large cases" in done.out
    assert "past 2^31" not in done.out

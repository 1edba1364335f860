"""Each test reads the audits of the programs in `magnifying.py`."""

import ast
import linecache
from pathlib import Path

import msgspec
import pytest

from dtprobe.checks.audit.advice import advice
from dtprobe.worker.audit.report import Finding
from tests.worker.audit.conftest import printed_by

# The programs import torch, so their names are read from the text.
_FUNCTIONS = [
    each
    for each in ast.parse(Path(__file__).with_name("magnifying.py").read_text()).body
    if isinstance(each, ast.FunctionDef) and each.decorator_list
]
SOUND = [each.name for each in _FUNCTIONS if each.decorator_list[0].func.id == "sound"]
FAULTY = [each.name for each in _FUNCTIONS if each.name not in SOUND]
both_ways = pytest.mark.parametrize("way", ["at once", "queued"])


@pytest.fixture(scope="module")
def audits(device):
    return printed_by("run_magnifying", device)


def only_finding(audits, name, way="at once"):
    (finding,) = [each for each in audits[name][way]["findings"] if each["status"] == "fail"]
    return finding


@both_ways
@pytest.mark.parametrize("name", SOUND)
def test_a_program_that_agrees_with_float64_has_no_finding(audits, name, way):
    assert audits[name]["error"] < 0.03
    assert [each for each in audits[name][way]["findings"] if each["status"] == "fail"] == []


@both_ways
@pytest.mark.parametrize("name", FAULTY)
def test_a_magnified_rounding_is_one_finding_at_the_line_that_rounds(audits, name, way):
    assert not audits[name]["error"] <= 0.08  # it may be NaN
    finding = only_finding(audits, name, way)
    assert (finding["cause"], finding["situation"]) == ("rounding", audits[name]["situation"])
    assert linecache.getline(finding["file"], finding["line"]).endswith("# rounded\n")


@both_ways
def test_following_an_error_changes_no_result(audits, way):
    for name, audit in audits.items():
        assert audit[way]["unchanged"], name
        assert audit[way]["own_errors"] == {}, name


def test_a_finding_names_the_buffer_and_the_place_that_magnifies(audits):
    finding = only_finding(audits, "frequencies_were_cast_long_before")
    assert finding["weight"] == "frequencies"
    assert "`cos` at magnifying.py:" in finding["reason"]
    assert "in module `RotaryAttention`" in finding["reason"]


def test_a_finding_names_both_modules(audits):
    finding = only_finding(audits, "norm_after_a_large_bias")
    assert finding["module"] == "1"
    assert "`native_layer_norm`, in module `2`" in finding["reason"]


def test_sums_that_are_too_coarse_are_to_be_added_up_in_f32(audits):
    finding = only_finding(audits, "policy_drifts_from_its_reference")
    assert "The sums are in bf16" in finding["reason"]
    assert advice(msgspec.convert(finding, Finding), "2.13").startswith("Add up in f32")


def test_tf32_is_named_with_the_switch_that_turns_it_off(audits):
    finding = only_finding(audits, "positions_enter_a_tf32_matmul")
    assert (finding["format"], finding["operation"]) == ("tf32", "mm")
    assert "precision" in finding["remedy"]


def test_the_example_is_an_element_whose_rounding_does_the_harm(audits):
    # Later steps of the schedule are rounded by more, and harmlessly.
    assert "to 1, and `div`" in only_finding(audits, "noise_is_recovered")["reason"]

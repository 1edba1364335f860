"""Watching changes nothing. Each test reads the outcome of a function in `unchanged.py`."""

import json
import sys

import pytest

from tests.support import ROOT, package, run


@pytest.fixture(scope="module")
def outcomes():
    package("torch")
    package("expecttest")
    done = run([sys.executable, "-m", "tests.worker.audit.unchanged"], cwd=ROOT)
    assert done.code == 0, done.err
    return json.loads(done.out)


def operations_at_fault(report):
    return [each["operation"] for each in report["findings"]]


def test_the_quick_sweep_finds_no_change(outcomes):
    assert outcomes["quick_sweep"]["lines"] == []
    assert outcomes["quick_sweep"]["runs"] > 500


def test_the_quick_sweep_reaches_every_call_that_is_stepped_aside_for(outcomes):
    assert outcomes["quick_sweep"]["never stepped aside"] == []


@pytest.mark.parametrize(
    "remedy", ["stepping aside", "lazy tensors", "caller's keys", "own kernels"]
)
def test_the_sweep_fails_without_a_remedy(outcomes, remedy):
    assert outcomes["sweep_with_a_remedy_removed"][remedy] == []


def test_a_call_that_ran_unwatched_is_still_checked_or_named(outcomes):
    report = outcomes["calls_stepped_aside_for"]
    assert operations_at_fault(report) == ["prod_backward", "matmul"]
    assert report["not_judged"]["_trilinear"] == "autocast chooses the types inside it"
    assert report["own_errors"] == {}


def test_common_calls_are_watched_kernel_by_kernel(outcomes):
    report = outcomes["common_calls"]
    judged = {each[1] for each in report["judged"]}
    assert {"mm", "bmm", "addmm", "native_layer_norm", "native_layer_norm_backward"} <= judged
    assert any("attention" in each and "backward" in each for each in judged)
    assert report["not_judged"] == {}


def test_watching_goes_on_after_an_unwatched_gradient_raises(outcomes):
    assert operations_at_fault(outcomes["after_an_exception_in_a_gradient"]) == ["pow"]


def test_a_subclass_of_parameter_is_watched(outcomes):
    report = outcomes["parameter_subclass"]
    assert operations_at_fault(report) == ["mul_"]
    assert report["not_seen"] == []


def test_fake_tensors_are_neither_read_nor_called_unseen(outcomes):
    report = outcomes["fake_tensors"]
    assert (report["calls"], report["not_seen"]) == (0, [])


def test_the_programs_own_hooks_see_the_same_calls(outcomes):
    seen = outcomes["calls_seen_by_the_programs_hooks"]
    assert seen["watched"] == seen["as on an old torch"] == seen["plain"]


def test_torch_is_as_it_was_once_the_audit_ends(outcomes):
    state = outcomes["state_of_torch"]
    assert state["before"] == state["after"] != state["during"]
    assert state["warnings"] == 0


def test_a_thread_that_is_not_watched_keeps_its_results(outcomes):
    alone, beside_an_audit = outcomes["another_thread_with_a_mode"]
    assert alone == beside_an_audit


def test_torch_compile_makes_the_same_graphs(outcomes):
    compiled = outcomes["compiled_code"]
    forward, backward, *watched = compiled["graphs"]
    assert watched[:2] == [forward, backward]
    assert compiled["results"][0] == compiled["results"][1]


def test_compiled_code_is_unseen_only_if_it_was_compiled_before_the_audit(outcomes):
    unseen = outcomes["compiled_code_that_counts_as_unseen"]
    assert unseen == ["backward", "forward"]


def test_a_profile_has_the_programs_operations_and_none_of_the_audits(outcomes):
    plain, watched = outcomes["calls_in_a_profile"]["names"]
    assert watched == plain
    assert outcomes["calls_in_a_profile"]["judged"] > 2


def test_collectives_leave_the_same_version_counters_and_gradients(outcomes):
    plain, watched = outcomes["collectives"]
    assert watched == plain
    assert any(each[0] == 1 for each in plain)

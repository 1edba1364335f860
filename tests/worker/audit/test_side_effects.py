"""Each test reads one observation of `side_effects.py`."""

import pytest

from tests.support import package
from tests.worker.audit.conftest import printed_by


@pytest.fixture(scope="module")
def observed():
    package("torch")
    return printed_by("side_effects", "cpu")


def test_a_custom_operation_runs_once(observed):
    assert observed["custom calls"] == 1


def test_peak_memory_is_within_a_quarter_of_the_programs_own(observed):
    assert 1 < observed["memory"] < 2 * 1.25


def test_no_tensor_lives_longer_on_a_cpu(observed):
    assert observed["outliving"] == 0


def test_the_programs_exceptions_pass_through_every_part_of_the_audit(observed):
    assert (
        observed["exceptions"]
        == ["RuntimeError", "TimeoutError", "ValueError", "DeadlineError"] * 3
    )


def test_the_audits_own_failure_is_reported_and_does_not_reach_the_program(observed):
    result, errors = observed["own failure"]
    assert result == [2]
    assert errors["mul"].startswith("MemoryError")


def test_the_methods_of_a_tensor_are_put_back(observed):
    assert observed["methods"] == [True, False]


def test_a_gpus_tensors_leave_the_queue_before_a_compiled_graph_can_reuse_their_memory(observed):
    assert observed["kept"] == [True, False]


def test_only_the_stream_of_the_queued_calls_is_waited_for(observed):
    assert observed["waits"] == [True, "stream"]


def test_a_repro_holds_only_the_rows_that_the_call_read_in_their_layout(observed):
    assert observed["saved slice"] == [[11, 13], [8, 1]]
    assert observed["saved index"] == [[11, 13], [4, 1]]


def test_a_full_disk_loses_the_repro_and_not_the_finding(observed):
    (finding,), errors, files = observed["full disk"]
    assert finding["cause"] == "wrong-kernel"
    assert "No space left" in finding["not_saved"]
    assert (errors, files) == ({}, [])


def test_a_nan_from_before_a_block_is_not_blamed_on_the_data(observed):
    assert observed["before"] == [None]


def test_the_clock_does_not_choose_the_calls_that_are_judged(observed):
    quick, paused = observed["judged"]
    assert quick == paused
    assert 10 < quick[0][2] < 2000

"""Each test reads the audit of one of the functions in `programs.py`."""

import json
import sys
from pathlib import Path

import pytest

from tests.support import ROOT, package, run

SOURCE = Path(__file__).with_name("programs.py").read_text().splitlines()


@pytest.fixture(scope="module")
def runs():
    package("torch")
    done = run([sys.executable, "-m", "tests.worker.audit.compiled.programs"], cwd=ROOT)
    assert done.code == 0, done.err
    return json.loads(done.out)


@pytest.fixture(scope="module")
def reports(runs):
    assert not any(each["own_errors"] for each in runs["at once"].values())
    return runs["at once"]


def comment_at(finding):
    return SOURCE[finding["line"] - 1].partition("# ")[2]


@pytest.mark.parametrize(
    "name",
    [
        "sound_training",
        "masks_and_skipped_steps",
        "nan_that_is_intended",
        "tensors_are_freed_at_once",
        "garbage_in_unwritten_memory",
        "noise_around_a_mean",
    ],
)
def test_a_sound_program_is_judged_and_quiet(reports, name):
    report = reports[name]
    assert (report["findings"], report["not_seen"]) == ([], [])
    assert any(operation.startswith("compiled ") for _, operation, *_ in report["judged"])


def test_training_keeps_its_bits_and_its_random_stream(runs, reports):
    assert reports["sound_training"]["digest"] == runs["unwatched"]


def test_only_a_sample_of_a_graphs_calls_is_judged(reports):
    judged = {operation: calls for _, operation, calls, _ in reports["sound_training"]["judged"]}
    assert 10 < judged["compiled forward"] < 100  # of 400, forward and backward


@pytest.mark.parametrize(
    ("name", "function", "phase", "words"),
    [
        ("wrong_in_the_fourth_digit", "waves", "forward", "its result is wrong"),
        ("wrong_behind_dropout_in_bf16", "forward", "forward", "its result is wrong"),
        ("wrong_gradient", "forward", "backward", "the gradient of `0."),
        ("wrong_change_of_an_input", "decay", "forward", "`state` after the call is wrong"),
        ("wrong_only_for_a_later_shape", "<lambda>", "forward", "160 of 160 values"),
        ("wrong_optimiser", "step", "optimiser", "after the call is wrong"),
        ("wrong_gradient_of_two_views", "halves", "backward", "the gradient of `x`"),
        ("wrong_at_the_end_of_a_large_result", "<lambda>", "forward", "element [39, "),
        ("wrong_index", "<lambda>", "forward", "4 of 4 values"),
        ("wrong_nan", "<lambda>", "forward", "is nan and should be"),
    ],
)
def test_a_wrong_graph_is_named(reports, name, function, phase, words):
    (finding,) = reports[name]["findings"]
    assert (finding["cause"], finding["situation"]) == ("wrong-kernel", "miscompiled")
    assert (finding["operation"], finding["phase"]) == (f"compiled {function}", phase)
    assert words in finding["reason"]


def test_a_graph_is_called_again_only_if_it_draws_no_random_numbers(reports):
    names = "wrong_index", "wrong_behind_dropout_in_bf16"
    assert [reports[name]["findings"][0]["repeats"] for name in names] == [True, None]


def test_a_kernel_that_a_graph_calls_is_judged_too(runs):
    first = runs["wrong matmul"]["findings"][0]
    assert (first["cause"], first["operation"]) == ("wrong-kernel", "mm")


@pytest.mark.parametrize(
    ("name", "cause", "operation", "comment"),
    [
        ("overflow_in_a_later_step", "overflow", "addmm", "up"),
        ("overflow_that_a_norm_hides", "overflow", "mul", "squares"),
        ("root_of_a_negative", "invalid", "sqrt", "root"),
        ("gradient_at_zero", "invalid", "div", "length"),
        ("masked_row", "invalid", "_softmax", "attend"),
        ("nan_that_only_passes_through", "invalid", "log", "log"),
        ("nan_from_a_cuda_graph", None, "CUDA graph", "replay"),
    ],
)
def test_a_nan_is_traced_to_its_operation_and_line(reports, name, cause, operation, comment):
    (finding,) = reports[name]["findings"]
    assert (finding["cause"], finding["operation"]) == (cause, operation)
    assert comment_at(finding) == comment


def test_a_finding_inside_a_graph_has_its_module_step_and_phase(reports):
    (overflow,) = reports["overflow_in_a_later_step"]["findings"]
    assert (overflow["module"], overflow["step"]) == ("1.up", 50)
    (gradient,) = reports["gradient_at_zero"]["findings"]
    assert (gradient["module"], gradient["node"]) == (None, "SqrtBackward0")


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("custom_operation", "it calls `planted.counted"),
        ("draws_in_another_order", "the order of its random numbers"),
        ("too_little_memory", "too little free memory"),
        ("nan_from_a_cuda_graph", "CUDA graphs"),
    ],
)
def test_a_graph_that_cannot_be_repeated_counts_as_unseen(reports, name, words):
    (unseen,) = reports[name]["not_seen"]
    assert words in unseen


@pytest.mark.parametrize("name", ["random_slopes", "dropout_in_a_checkpoint"])
def test_random_numbers_that_cannot_be_repeated_raise_no_alarm(reports, name):
    (unseen,) = reports[name]["not_seen"]
    assert unseen.endswith("the random numbers that it drew could not be repeated")
    assert reports[name]["findings"] == []


def test_a_gpus_queue_changes_no_finding(runs):
    for name, queued in runs["queued"].items():
        pairs = zip(queued["findings"], runs["at once"][name]["findings"], strict=True)
        assert all({**late, "time": 0} == {**prompt, "time": 0} for late, prompt in pairs)

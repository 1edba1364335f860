import pytest

from tests.support import package
from tests.worker.audit.conftest import printed_by


@pytest.fixture(scope="module")
def outcomes():
    package("torch")
    return printed_by("two_runs.pairs", "cpu")


def test_each_pair_gets_its_verdict_and_its_place(outcomes):
    found = {
        name: {key: each["found"].get(key) for key in each["expected"]}
        for name, each in outcomes.items()
    }
    assert found == {name: each["expected"] for name, each in outcomes.items()}


def test_a_pass_rests_on_nearly_every_call(outcomes):
    for name, each in outcomes.items():
        found = each["found"]
        if found["is_pass"]:
            assert found["paired"] + found["bridged"] >= 0.9 * found["calls"] > 0, name
            if found["headline"].endswith(("bit for bit", "Nothing is broken")):
                assert found["recorded_calls_reached"] >= 0.9 * found["recorded_calls"] > 0, name


def test_the_audit_itself_never_fails(outcomes):
    problems = {name for name, each in outcomes.items() if each["found"]["problems"]}
    assert problems == {
        name for name, each in outcomes.items() if each["expected"].get("exit") == 3
    }


def test_a_flipped_token_is_named_with_its_tie(outcomes):
    flip = outcomes["flip, greedy"]["found"]["flip"]
    assert (flip["operation"], flip["confirmed"]) == ("argmax", True)
    assert {flip["chosen"], flip["runner_up"]} == {7, 9}
    assert flip["gap"] < 0.07  # one unit in the last place of a bf16 number near 9


def test_a_difference_is_measured_in_the_recorded_values_own_size(outcomes):
    found = outcomes["scaled torch.float32"]["found"]
    assert found["difference"] == pytest.approx(0.1 / 1.1, rel=0.3)
    layers = {each["module"]: each["difference"] for each in found["layers"]}
    assert layers["blocks.1.norm2"] == 0 < layers["blocks.1.up"]


def test_the_chart_has_each_layer_once_and_in_its_order(outcomes):
    assert outcomes["micro-batches"]["found"]["bars"][-6:] == [
        "blocks.0",
        "blocks.1 (before)",
        "blocks.1.up",
        "blocks.1 (after)",
        "blocks.2",
        "head",
    ]
    for name, each in outcomes.items():
        bars = each["found"].get("bars") or []
        assert len(set(bars)) == len(bars), name


def test_nothing_is_called_sound_that_was_not_compared(outcomes):
    assert outcomes["autocast"]["found"]["headline"].endswith("Nothing is broken")
    assert outcomes["validation"]["found"]["headline"].endswith("where they were compared")

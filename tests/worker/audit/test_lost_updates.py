"""Each test reads the audit of programs in `updating.py`, beside their runs in float64."""

import re

import pytest

from tests.worker.audit.conftest import printed_by

both_ways = pytest.mark.parametrize("way", ["at once", "queued"])

# By situation, the programs that lose their updates.
FAULTY = {
    "lost-updates": """
        adamw adamw_on_lists adamw_fused adamw_for_six_steps sgd_with_momentum adagrad_fused
        slow_warm_up second_of_two_rates sgd_in_f16
        large_offsets_in_f32 rmsprop by_hand by_hand_through_data by_hand_rebinding_data
        by_hand_in_f32_without_masters functional_descent measuring_its_steps
    """,
    "lost-optimiser-state": "second_moment second_moment_fused",
    "lost-gradient-sum": "accumulated_gradients",
    "frozen-average": """
        ema_by_lerp ema_on_lists ema_by_mul_and_add ema_by_copy ema_rebound ema_through_f32
        ema_in_f16 ema_in_fp8 averaged_model batch_norm running_mean rebound_buffer polyak
    """,
    "stuck-total": """
        total_in_place total_rebound total_with_out total_rounded_up counter_in_f16 counter_in_f32
        temperature total_in_a_slot histogram oscillator total_after_training clock
    """,
}
CASES = [(name, situation) for situation, names in FAULTY.items() for name in names.split()]


@pytest.fixture(scope="module")
def updating(device):
    return printed_by("updating", device)


def only_finding(updating, name, way="at once"):
    (finding,) = updating[way][name]["findings"]
    return finding


@both_ways
@pytest.mark.parametrize(("name", "situation"), CASES)
def test_lost_updates_are_one_finding(updating, way, name, situation):
    finding = only_finding(updating, name, way)
    assert (finding["cause"], finding["situation"]) == ("rounding", situation)
    assert abs(updating["bare"][name]["share"] - 1) > 0.1, "float64 must show the loss too"


@both_ways
def test_sound_programs_have_no_finding(updating, way):
    sound = set(updating[way]) - {name for name, _ in CASES}
    assert len(sound) > 30
    assert {name: updating[way][name]["findings"] for name in sound} == {name: [] for name in sound}


def test_sound_programs_move_as_they_do_in_float64(updating):
    shares = {name: each["share"] for name, each in updating["bare"].items()}
    differing = {name for name, share in shares.items() if abs(share - 1) > 0.1}
    # The converged average was meant to move by a hundred thousandth.
    assert differing - {name for name, _ in CASES} == {"intended", "sound_converged_ema"}


@both_ways
def test_the_audit_neither_fails_nor_changes_a_result(updating, way):
    for name, report in updating[way].items():
        assert report["own_errors"] == {}, name
        assert report["result"] == updating["bare"][name]["result"], name


@pytest.mark.parametrize(
    "name", ["adamw", "adamw_fused", "by_hand", "sgd_in_f16", "total_rebound", "counter_in_f32"]
)
def test_the_share_that_took_effect_is_that_of_a_float64_run(updating, name):
    percent = re.match(r"(\d+)% of the updates", only_finding(updating, name)["reason"])[1]
    assert int(percent) / 100 == pytest.approx(updating["bare"][name]["share"], abs=0.04)


@pytest.mark.parametrize(
    ("name", "weight", "format"),
    [
        ("adamw_on_lists", "up.weight", "bf16"),
        ("by_hand_rebinding_data", "up.weight", "bf16"),
        ("by_hand_in_f32_without_masters", "up.weight", "bf16"),
        ("batch_norm", "0.running_var", "bf16"),
        ("accumulated_gradients", "0.bias", "bf16"),
        ("rebound_buffer", "0.usage", "bf16"),
        ("ema_in_fp8", None, "e4m3fn"),
        ("counter_in_f32", None, "f32"),
    ],
)
def test_a_finding_names_the_weight_and_its_type(updating, name, weight, format):
    finding = only_finding(updating, name)
    assert (finding["weight"], finding["format"]) == (weight, format)


@pytest.mark.parametrize("name", ["adamw", "sgd_with_momentum", "by_hand_rebinding_data"])
def test_all_the_weights_are_counted(updating, name):
    assert "to these 6 weights took effect" in only_finding(updating, name)["reason"]


def test_a_large_value_gets_enough_digits_to_show_its_error(updating):
    reason = only_finding(updating, "clock")["reason"]
    assert "stayed at 100,000, and should have reached 100,000.5" in reason


def test_the_example_errs_in_the_same_direction_as_the_whole(updating):
    assert (
        "took effect. Over 96 updates one element stayed at"
        in (only_finding(updating, "polyak")["reason"])
    )


def test_nothing_grows_with_the_run(updating):
    _, second, third = updating["objects"]
    assert third - second < 100


def test_a_loss_is_announced_during_the_run_but_not_during_a_warm_up(updating):
    assert updating["at once"]["total_in_place"]["was_announced"]
    assert updating["at once"]["sgd_in_f16"]["was_announced"]
    assert not updating["at once"]["slow_warm_up"]["was_announced"]
    assert not any(
        report["was_announced"] for report in updating["at once"].values() if not report["findings"]
    )

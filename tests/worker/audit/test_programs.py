"""Each test reads the audit of one of the functions in `programs.py`."""

import linecache

import pytest

# A CPU's calls are looked at at once. A GPU's wait in a queue, which the second way imitates.
both_ways = pytest.mark.parametrize("way", ["at once", "queued"])

SOUND = [
    "masks",
    "uninitialised_memory",
    "dropped_branches",
    "dropped_branch_in_a_checkpoint",
    "missing_values_that_are_handled",
    "steps_that_a_scaler_skips",
    "small_gradients_with_a_scaler",
    "skipped_step_of_a_norm_with_f32_weights",
    "a_lost_gradient_beside_a_sound_one",
    "gradients_that_are_zero",
    "transformer_in_every_mode",
    "gradient_of_a_gradient",
    "convolutions_and_recurrence",
    "formulas_that_jump_or_cancel",
    "custom_kernels_with_no_reference",
    "weights_that_are_updated_through_views",
]
# The program, and the cause, the phase and the module of its first finding.
OUT_OF_RANGE = [
    ("overflow_in_a_module", "overflow", "forward", "down"),
    ("overflow_under_inference_mode", "overflow", "forward", "down"),
    ("overflow_that_a_clamp_hides", "overflow", "forward", None),
    ("overflow_that_a_norm_hides", "overflow", "forward", None),
    ("overflow_that_the_program_looks_for", "overflow", "forward", None),
    ("overflow_in_a_cast", "overflow", "forward", None),
    ("overflow_of_a_weight", "overflow", "forward", "down"),
    ("overflow_in_place", "overflow", "forward", None),
    ("overflow_in_a_large_tensor", "overflow", "forward", None),
    ("overflow_in_the_backward_pass", "overflow", "backward", "down"),
    ("overflow_that_no_scaler_cures", "overflow", "forward", "down"),
    ("overflow_in_a_thread", "overflow", "forward", None),
    ("overflow_in_the_state_of_a_fused_optimiser", "overflow", "optimiser", None),
    ("overflow_in_an_optimiser_that_a_hook_steps", "overflow", "optimiser", None),
    ("lost_gradient", "underflow", "backward", None),
    ("logarithm_of_a_flushed_probability", "underflow", "forward", None),
    ("logarithm_of_a_negative_number", "invalid", "forward", None),
    ("square_root_in_place", "invalid", "forward", None),
    ("a_row_that_is_all_masked", "invalid", "forward", None),
    ("gradient_of_a_dropped_branch", "invalid", "forward", None),
    ("gradient_inside_a_checkpoint", "invalid", "backward", None),
    ("gradient_that_a_scaler_always_skips", "invalid", "backward", None),
    ("nan_in_the_data", "bad-input", "forward", "up"),
    ("infinity_in_the_data", "bad-input", "forward", "up"),
    ("nan_in_a_weight_that_was_swapped", "bad-input", "forward", "down"),
    ("overflow_in_half", "overflow", "forward", None),
    ("nan_in_an_embedding", "bad-input", "forward", "0"),
    ("target_that_is_masked", "invalid", "forward", None),
    ("nan_in_a_checkpoint", "bad-input", "forward", "down"),
    ("kernel_that_gives_nan", "wrong-kernel", "forward", "up"),
]
WRONG_KERNELS = [
    ("wrong_kernel", "gelu", "forward", "act"),
    ("wrong_backward_kernel", "gelu_backward", "backward", "act"),
    ("kernel_that_goes_wrong_later", "gelu", "forward", None),
    ("wrong_kernel_in_place_on_a_large_tensor", "mul_", "forward", None),
    ("kernel_that_is_wrong_for_one_late_shape", "gelu", "forward", None),
]


def failures(report):
    return [each for each in report["findings"] if each["status"] == "fail"]


def comment_at(finding):
    return linecache.getline(finding["file"], finding["line"]).partition("# ")[2].strip()


@both_ways
@pytest.mark.parametrize("name", SOUND)
def test_a_sound_program_has_no_finding(reports, way, name):
    assert failures(reports[way][name]) == []


@both_ways
@pytest.mark.parametrize(("name", "cause", "phase", "module"), OUT_OF_RANGE)
def test_a_value_out_of_range_gets_its_cause_and_place(reports, way, name, cause, phase, module):
    first = failures(reports[way][name])[0]
    assert first["cause"] == cause
    assert first["phase"] == phase
    assert first["module"] == module
    assert comment_at(first) == name


@pytest.mark.parametrize(("name", "operation", "phase", "module"), WRONG_KERNELS)
def test_a_wrong_kernel_is_named_with_its_place(reports, name, operation, phase, module):
    (finding,) = failures(reports["at once"][name])
    assert finding["cause"] == "wrong-kernel"
    assert finding["operation"] == operation
    assert finding["phase"] == phase
    assert finding["module"] == module
    assert comment_at(finding) == name


@both_ways
def test_a_nan_that_spreads_is_reported_only_where_it_starts(reports, way):
    assert len(failures(reports[way]["nan_in_the_data"])) == 1


@both_ways
@pytest.mark.parametrize("name", ["nan_in_a_checkpoint", "overflow_of_a_weight"])
def test_a_weight_that_is_at_fault_is_named(reports, way, name):
    assert failures(reports[way][name])[0]["weight"] == "down.weight"


def test_a_weight_that_is_only_looked_up_is_named(reports):
    assert failures(reports["at once"]["nan_in_an_embedding"])[0]["weight"] == "0.weight"


def test_a_cast_to_fp8_overflows_whether_it_saturates_or_gives_nan(reports):
    assert failures(reports["at once"]["overflow_in_a_cast_to_fp8"])[0]["cause"] == "overflow"


@both_ways
def test_adams_epsilon_in_f16_is_the_fault_of_the_type(reports, way):
    first = failures(reports[way]["epsilon_that_f16_flushes"])[0]
    assert first["cause"] == "underflow"
    assert "flushes 1e-08" in first["reason"]


def test_a_wrong_element_of_a_part_is_given_its_index_in_the_whole(reports):
    (finding,) = failures(reports["at once"]["wrong_kernel_in_place_on_a_large_tensor"])
    assert "element [2999, 1999]" in finding["reason"]


@pytest.mark.parametrize("name", ["dropped_branches", "steps_that_a_scaler_skips"])
def test_values_that_did_no_harm_are_listed(reports, name):
    assert reports["at once"][name]["harmless"]


def test_custom_kernels_that_cannot_be_judged_are_named(reports):
    not_judged = reports["at once"]["custom_kernels_with_no_reference"]["not_judged"]
    assert set(not_judged) == {"programs::only_narrow", "programs::noisy"}


@pytest.mark.parametrize(
    ("name", "not_judged"),
    [
        ("gradients_that_run_unwatched", "prod_backward"),
        ("calls_of_unusual_forms", "as_strided_copy"),
    ],
)
def test_a_call_with_no_reference_is_named_and_not_blamed(reports, name, not_judged):
    report = reports["at once"][name]
    assert failures(report) == []
    assert not_judged in report["not_judged"]


def test_every_other_operation_is_judged(reports):
    named = [*SOUND, *(row[0] for row in OUT_OF_RANGE + WRONG_KERNELS)]
    unjudged = {name for each in named for name in reports["at once"][each]["not_judged"]}
    assert {name for name in unjudged if "rnn" not in name and "::" not in name} == set()


@both_ways
def test_the_audit_itself_never_fails(reports, way):
    assert [report["own_errors"] for report in reports[way].values() if report["own_errors"]] == []


def test_memory_stays_bounded_over_a_long_run(reports):
    _, second, third = reports["objects"]
    assert third - second < 300


def test_the_programs_random_numbers_are_unchanged(reports):
    audited = {name: report["next_random_number"] for name, report in reports["at once"].items()}
    assert audited == reports["random"]

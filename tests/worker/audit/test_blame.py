"""Each test reads the audit of one of the functions in `blame.py`."""

import pytest

from tests.worker.audit.test_programs import both_ways, comment_at, failures

QUIET = [
    "overflow_stays_large_before_exp",
    "harmless_overflows_in_place",
    "values_that_are_only_compared",
    "mask_that_is_a_logarithm",
    "gradient_that_no_type_would_keep",
    "shapes_that_depend_on_rounded_values",
    "confident_predictions",
    "subnormals_are_flushed_on_request",
    "each_part_of_an_overflow_is_dropped",
    "own_nans_are_stepped_around",
    "one_element_of_a_gradient_is_replaced",
    "gradient_of_zero_is_normalised",
    "nan_that_is_intended",
    "running_variance_that_is_intended",
    "padding_of_a_custom_kernel",
    "unwritten_memory_is_cast",
    "adam_in_bf16",
    "fused_adam_whose_state_is_enough",
]
# The program, and the cause and the situation of its only finding.
ONE_FINDING = [
    ("determinant_rounds_below_zero", "rounding", None),
    ("masked_logits_are_smoothed", "invalid", "mask-in-loss"),
    ("determinant_is_negative", None, None),
    ("running_variance_overflows", "overflow", None),
    ("overflow_is_scaled_down_before_exp", "overflow", None),
    ("overflow_inside_a_kernel", "wrong-kernel", "inside-function"),
    ("list_that_f16_cannot_hold", None, "came-back"),
    ("nan_comes_back_from_numpy", "invalid", None),
    ("distance_of_zero_rounds_below_zero", "invalid", None),
    ("time_step_is_unstable", None, "diverged"),
    ("rate_is_nan", "invalid", None),
    ("scores_with_nan_are_compared", "invalid", None),
    ("certain_choice_in_f16", "underflow", None),
    ("finite_row_is_read", "overflow", None),
    ("finite_row_is_picked", "overflow", None),
    ("one_of_two_overflows_is_dropped", "overflow", None),
    ("filled_buffer_overflows", "overflow", None),
    ("one_batch_is_too_large", "overflow", None),
    ("mask_does_not_fit", "overflow", "mask-too-large"),
    ("probability_flushes_in_a_large_tensor", "underflow", None),
    ("sigmoid_rounds_to_one", "rounding", None),
    ("sigmoid_rounds_to_one_in_a_large_tensor", "rounding", None),
    ("schedule_rounds_long_before_its_use", "rounding", None),
    ("variance_cancels", "rounding", None),
    # float64 goes past 1 too, by less.
    ("cosine_rounds_past_one", "invalid", None),
    ("negative_logarithm_deep_in_a_model", "invalid", None),
    ("distance_to_itself_has_no_gradient", "invalid", None),
    ("count_of_zero_divides_in_place", "invalid", None),
    ("division_by_zero_in_float64", "invalid", None),
    ("zero_in_a_logarithm_with_its_gradient", "invalid", None),
    ("padding_has_no_length", "invalid", "masked-too-late"),
    ("missing_labels_are_masked_too_late", "bad-input", "masked-too-late"),
    ("mean_of_nothing_follows_a_nan", "bad-input", "masked-too-late"),
    ("nan_gradients_are_replaced", "invalid", None),
    ("program_fills_in_nan", "invalid", None),
    ("every_label_is_ignored", "invalid", "ignored-labels"),
    ("diverges", "invalid", "diverged"),
    ("nan_in_a_loaded_file", "bad-input", None),
    ("overflow_inside_a_function_of_torch", "wrong-kernel", "inside-function"),
    ("numpy_writes_between_the_steps", None, None),
    ("beyond_float64", None, None),
    ("complex_kernel_gives_infinity", "wrong-kernel", None),
    ("nan_of_a_custom_kernel", None, "unseen-code"),
    ("unseen_code_fills_a_buffer", None, "unseen-code"),
    ("unseen_code_changes_a_result", None, "unseen-code"),
    ("weights_never_loaded", None, "unwritten-weight"),
]
WAYS_OUT = ["saved", "pickled", "printed", "listed", "given_to_numpy", "given_to_c"]


@both_ways
@pytest.mark.parametrize("name", QUIET)
def test_a_sound_program_has_no_finding(reports, way, name):
    assert failures(reports[way][name]) == []


@both_ways
@pytest.mark.parametrize(("name", "cause", "situation"), ONE_FINDING)
def test_a_cause_is_given_only_where_it_is_shown(reports, way, name, cause, situation):
    (finding,) = failures(reports[way][name])
    assert (finding["cause"], finding["situation"]) == (cause, situation)
    assert comment_at(finding) == name


@both_ways
@pytest.mark.parametrize("way_out", WAYS_OUT)
def test_a_value_that_has_left_torch_is_not_harmless(reports, way, way_out):
    report = reports[way][f"dropped_after_it_is_{way_out}"]
    assert [comment_at(each) for each in failures(report)] == ["dropped_after"]
    assert report["harmless"] == []


def test_a_value_that_spoils_a_gradient_is_not_harmless(reports):
    assert reports["at once"]["padding_has_no_length"]["harmless"] == []


def test_an_intended_value_is_listed_as_such(reports):
    (value,) = reports["at once"]["nan_that_is_intended"]["harmless"]
    assert value["outcome"].endswith("marks its line as intended")


def test_rounding_that_cannot_be_replayed_is_not_blamed_on_the_program(reports):
    (finding,) = failures(reports["at once"]["variance_cancels_out_of_reach"])
    assert finding["cause"] is None


@pytest.mark.parametrize("name", ["diverges_in_f16", "diverges_at_once_in_f16"])
def test_growth_until_f16_overflows_is_blamed_on_neither_side(reports, name):
    (finding,) = failures(reports["at once"][name])
    assert (finding["cause"], finding["situation"]) == (None, "diverged")


def test_finite_garbage_in_a_weight_is_no_fault_of_the_type(reports):
    (finding,) = failures(reports["at once"]["finite_weights_never_loaded"])
    assert finding["situation"] == "unwritten-weight"
    assert finding["weight"] in ("0.weight", "0.bias", "1.weight", "1.bias")


@pytest.mark.parametrize(
    "name",
    [
        "epsilon_that_f16_flushes",
        "adam_with_a_larger_epsilon",
        "adam_on_lists_with_a_larger_epsilon",
        "fused_adam_in_f16",
        "adam_after_a_deep_model",
    ],
)
def test_adam_in_f16_is_one_finding_in_the_optimiser_and_names_a_weight(reports, name):
    (finding,) = failures(reports["at once"][name])
    assert (finding["cause"], finding["phase"]) == ("underflow", "optimiser")
    assert finding["weight"] == "up.weight"


@pytest.mark.parametrize(
    ("name", "repeats"),
    [
        ("wrong_kernel", True),
        ("kernel_that_gives_nan", True),
        ("wrong_kernel_with_running_statistics", True),
        ("kernel_that_is_wrong_once", False),
        ("kernel_that_is_wrong_once_in_place", False),
        ("kernel_that_gives_nan_once", False),
        ("wrong_kernel_in_place_on_a_large_tensor", None),
    ],
)
def test_a_wrong_kernel_is_called_a_second_time(reports, name, repeats):
    (finding,) = failures(reports["at once"][name])
    assert (finding["cause"], finding["repeats"]) == ("wrong-kernel", repeats)


def test_a_kernel_that_gave_nan_only_once_is_found_from_a_queue_too(reports):
    (finding,) = failures(reports["queued"]["kernel_that_gives_nan_once"])
    assert (finding["cause"], finding["repeats"]) == ("wrong-kernel", False)


@both_ways
@pytest.mark.parametrize(
    "name",
    [
        "line_divides_by_zero_and_then_overflows",
        "line_overflows_harmlessly_and_then_in_another_type",
    ],
)
def test_a_harmless_call_does_not_explain_a_later_one_on_its_line(reports, way, name):
    (finding,) = failures(reports[way][name])
    assert (finding["cause"], finding["format"]) == ("overflow", "f16")


def test_a_saturation_is_excused_only_on_the_line_that_intends_it(reports):
    (finding,) = failures(reports["at once"]["saturation_that_is_intended_on_one_line"])
    assert finding["cause"] == "overflow"


def test_a_call_is_judged_when_its_values_change_in_size(reports):
    (finding,) = failures(reports["at once"]["kernel_that_is_wrong_for_one_late_range"])
    assert finding["cause"] == "wrong-kernel"

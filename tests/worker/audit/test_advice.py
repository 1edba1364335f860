"""The advice for a rounding fits the operation that it harms, and the type."""

import msgspec
import pytest

from dtprobe.checks.audit.advice import advice
from dtprobe.worker.audit.report import Finding

FORMS = ("logsigmoid", "var()", "atan2", "identity", "expm1", "logsumexp")


@pytest.mark.parametrize(
    ("name", "form"),
    [
        ("sigmoid_rounds_to_one", "logsigmoid"),
        ("variance_cancels", "var()"),
        ("determinant_rounds_below_zero", "identity"),
        ("cholesky_factor_is_zero", "identity"),
        ("cosine_is_cast_past_one", "atan2"),
        ("small_angles_are_lost", "atan2"),
        ("complex_square_overflows", "logsumexp"),
    ],
)
def test_it_names_only_the_form_that_applies(reports, name, form):
    assert [each for each in FORMS if each in advice_for(reports, name)] == [form]


@pytest.mark.parametrize(
    ("name", "helps"),
    [
        ("cosine_is_cast_past_one", True),
        ("cosine_rounds_past_one", True),
        ("distance_of_zero_rounds_below_zero", True),
        ("nan_gradients_are_replaced", False),
        ("negative_logarithm_deep_in_a_model", False),
    ],
)
def test_a_clamp_is_advised_where_a_wider_type_could_round_outside_too(reports, name, helps):
    assert ("any type can round" in advice_for(reports, name).lower()) == helps


@pytest.mark.parametrize(
    ("name", "way_out"),
    [
        ("target_is_longer_than_its_input", "zero_infinity=True"),
        ("last_batch_has_one_value", "a batch of one"),
        ("count_of_zero_divides_in_place", "add an epsilon"),
        ("zero_in_a_logarithm_with_its_gradient", "xlogy"),
        ("missing_labels_are_masked_too_late", "before this call"),
    ],
)
def test_an_invalid_operation_gets_the_usual_way_out_of_it(reports, name, way_out):
    assert way_out in advice_for(reports, name)


def test_data_that_is_too_coarse_in_float64_is_not_sent_to_f32(reports):
    assert "keep them in int64" in advice_for(reports, "nanoseconds_in_float64")


def test_a_running_total_that_overflows_is_not_sent_to_bf16(reports):
    assert advice_for(reports, "running_total_overflows").startswith("Keep this sum in f32.")


def advice_for(reports, name):
    (finding,) = reports["at once"][name]["findings"]
    return advice(msgspec.convert(finding, Finding), "2.13")

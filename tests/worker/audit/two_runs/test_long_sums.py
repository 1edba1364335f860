import pytest

from tests.support import package
from tests.worker.audit.conftest import printed_by


@pytest.fixture(scope="module")
def sums():
    package("torch")
    return printed_by("two_runs.long_sums", "cpu")


def test_a_sum_is_allowed_what_float64_gives_for_the_terms_of_both_runs(sums):
    for name, each in sums.items():
        assert each["verdicts"] == ["rounding", "differs"], name
        assert each["actual"] < each["allowed"], name


def test_it_is_allowed_little_more_than_the_worst_terms_that_have_such_a_sketch(sums):
    """Those are terms that are all shifted alike. A trace cannot tell a cast's error from that."""
    shifted = {name: each for name, each in sums.items() if " shifted " in name}
    assert len(shifted) == 8
    for name, each in shifted.items():
        assert each["actual"] == pytest.approx(each["worst"], rel=0.01), name
        assert each["allowed"] < 2.5 * each["worst"], name

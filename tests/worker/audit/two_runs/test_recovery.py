import pytest

from tests.support import package
from tests.worker.audit.conftest import printed_by


@pytest.fixture(scope="module")
def recovered():
    package("torch")
    return printed_by("two_runs.recovery", "cpu")


def test_the_tokens_could_be_read_from_an_unencrypted_trace(recovered):
    *prompt, answer = recovered["text"]
    assert answer in recovered["unencrypted"]["hash"]
    assert recovered["unencrypted"]["rows"] == sorted(set(prompt))
    assert recovered["unencrypted"]["repeats"]


def test_no_token_can_be_read_from_a_trace_even_with_the_weights(recovered):
    assert recovered["as written"] == {"hash": [], "rows": [], "repeats": False}


def test_a_trace_opens_only_with_the_weights_and_the_whole_prompt(recovered):
    assert recovered["opens"] == {
        "both": [True, None],
        "other weights": [False, "weights"],
        "one wrong token": [False, "data"],
        "half of the prompt": [False, "data"],
    }

"""Integers, booleans, indices, complex numbers, infinities and long rows are judged."""

import json
import sys

import pytest

from tests.support import ROOT, dtprobe, package, run
from tests.worker.audit.conftest import printed_by


@pytest.fixture(scope="module")
def kinds(device):
    return printed_by("kinds", device)


def flagged(audits):
    return {name: each for name, each in audits.items() if each["wrong"] or each["errors"]}


def missed(audits):
    return [name for name, each in audits.items() if not each["wrong"]]


def test_sound_kernels_are_judged_and_pass(kinds):
    assert flagged(kinds["sound"]) == {}
    operations = kinds["operations"].items()
    assert [name for name, each in operations if each not in kinds["sound"][name]["judged"]] == []


def test_one_wrong_element_is_blamed_on_its_kernel_once(kinds):
    blamed = {name: [op for op, _ in each["wrong"]] for name, each in kinds["planted"].items()}
    assert blamed == {name: [operation] for name, operation in kinds["operations"].items()}


def test_a_tie_or_an_undefined_result_may_go_either_way(kinds):
    assert flagged(kinds["also right"]) == {}


def test_what_torch_defines_is_no_tie(kinds):
    assert missed(kinds["no ties"]) == []


def test_a_kernel_that_is_wrong_in_every_type_is_found(kinds):
    assert missed(kinds["in every type"]) == []


def test_an_integer_is_shown_with_all_its_digits(kinds):
    ((_, reason),) = kinds["planted"]["beyond float64"]["wrong"]
    assert reason.count(" 11529215046068") == 2


def test_pytorchs_own_samples_of_every_kind_raise_no_false_alarm():
    package("expecttest")
    names = "sub div pow lt clamp sum max sort cumsum nonzero searchsorted to rfft max_pool1d"
    sweep = [sys.executable, "-m", "tests.worker.audit.kinds_sweep", "--samples", "3"]
    done = run([*sweep, *names.split()], cwd=ROOT)
    assert done.code == 0, done.out + done.err
    assert " judged" in done.out


def test_the_reported_bugs_that_this_release_still_has_are_named():
    package("torch")
    done = run([sys.executable, "-m", "tests.worker.audit.tracker_bugs"], cwd=ROOT)
    assert done.code == 0, done.err
    unnamed = {number for number, kernels in json.loads(done.out).items() if not kernels}
    # An overflow; a gradient at a kink, and one at a NaN; and the sign of a zero.
    assert unnamed <= {"48010", "136345", "195075", "195851"}


@pytest.mark.parametrize(
    ("kernel", "values"), [("neg", "torch.arange(4) + 2**60"), ("sqrt", "torch.tensor([2j, 3])")]
)
def test_the_script_for_a_wrong_integer_or_complex_number_passes_on_a_sound_kernel(
    tmp_path, kernel, values
):
    package("torch")
    program = tmp_path / "program.py"
    program.write_text(
        "import torch\n"
        "library = torch.library.Library('aten', 'IMPL')\n"
        f"library.impl('{kernel}', torch.clone, 'CPU')\n"
        f"print(({values}).{kernel}())\n"
    )
    audited = dtprobe("audit", "--json", "--repro", tmp_path / "repro", program)
    finding = audited.json["results"][0]
    assert (finding["operation"], finding["cause"]) == (kernel, "wrong-kernel")
    done = run([sys.executable, finding["repro"]])
    assert done.code == 0, done.out + done.err
    assert "should be" in done.out

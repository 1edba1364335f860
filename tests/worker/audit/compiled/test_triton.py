import json
import sys
from pathlib import Path

import pytest

from tests.support import ROOT, package, run, tool

SOURCE = Path(__file__).with_name("triton_kernels.py").read_text().splitlines()


@pytest.fixture(scope="module")
def reports():
    package("torch")
    env = {"TRITON_INTERPRET": "1", "PYTHONPATH": str(tool("triton-3.9/site-packages"))}
    module = "tests.worker.audit.compiled.triton_kernels"
    done = run([sys.executable, "-m", module], cwd=ROOT, env=env)
    assert done.code == 0, done.err
    return json.loads(done.out)


def test_a_sound_kernel_is_quiet_and_not_judged(reports):
    report = reports["sound"]
    assert (report["findings"], report["not_seen"], report["own_errors"]) == ([], [], {})
    assert [*report["not_judged"]] == ["Triton kernel root"]


@pytest.mark.parametrize("name", ["makes a NaN", "makes one in place"])
def test_a_kernels_nan_is_named_as_its_own(reports, name):
    (finding,) = reports[name]["findings"]
    assert (finding["operation"], finding["cause"]) == ("Triton kernel root", None)
    assert SOURCE[finding["line"] - 1].endswith("# launch")


def test_a_kernel_is_not_blamed_for_a_nan_that_it_was_given(reports):
    (finding,) = reports["passes one on"]["findings"]
    assert (finding["operation"], finding["cause"]) == ("log", "invalid")

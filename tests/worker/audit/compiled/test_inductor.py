"""The command on code that Inductor compiles to C++. The tests share one cache and two runs."""

import re
import shutil
import sys

import pytest

from tests.support import ROOT, dtprobe, package, run

PROGRAM = """
import torch
from tests.worker.audit.compiled import real_bugs, running

def noisy_step():
    weight = torch.randn(8, 8, requires_grad=True)
    step = torch.compile(lambda x: torch.nn.functional.dropout(x @ weight, 0.3).tanh())
    result = step(torch.randn(4, 8))
    result.sum().backward()
    return result, weight.grad

print("digest", running.digest(noisy_step)())
for thread in ("198094", "197739", "198081"):
    if real_bugs.is_present(thread):
        print("present", real_bugs.BUGS[thread][0].__name__)
print("cached", torch._dynamo.utils.counters["aot_autograd"]["autograd_cache_hit"])
"""


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """The run without the audit fills the caches."""
    package("torch")
    if not shutil.which("g++"):
        pytest.skip("Inductor needs g++")
    folder = tmp_path_factory.mktemp("inductor")
    (folder / "train.py").write_text(PROGRAM)
    env = {
        "TORCHINDUCTOR_CACHE_DIR": str(folder / "cache"),
        "TORCHINDUCTOR_COMPILE_THREADS": "1",
        "OMP_NUM_THREADS": "1",
        "PYTHONPATH": str(ROOT),
    }
    alone = run([sys.executable, "train.py"], cwd=folder, env=env)
    assert alone.code == 0, alone.err
    audited = dtprobe("audit", "--json", "--repro", folder, "train.py", cwd=folder, env=env)
    return alone, audited, env


def failures(audited):
    return [each for each in audited.json["results"] if each["status"] != "pass"]


def test_dropout_is_judged_in_both_passes_and_keeps_its_bits(runs):
    alone, audited, _ = runs
    assert re.search(r"digest \w+", alone.out)[0] in audited.err
    calls = {each["operation"]: each["calls"] for each in audited.json["results"]}
    assert calls["compiled <lambda>"] == 2
    assert audited.problems == []


def test_real_bugs_are_named_with_a_warm_cache(runs):
    alone, audited, _ = runs
    assert "cached 4" in audited.err
    present = [f"compiled {name}" for name in re.findall(r"present (\w+)", alone.out)]
    if not present:
        pytest.skip("this torch has none of the bugs")
    assert [each["operation"] for each in failures(audited)] == present
    assert {each["cause"] for each in failures(audited)} == {"wrong-kernel"}


def test_the_repro_fails_compiled_and_passes_uncompiled(runs):
    _, audited, env = runs
    for finding in failures(audited)[:1]:
        compiled = run([sys.executable, finding["repro"]], env=env)
        assert (compiled.code, "eager code gives" in compiled.out) == (1, True), compiled.err
        eager = run([sys.executable, finding["repro"]], env=env | {"TORCH_COMPILE_DISABLE": "1"})
        assert eager.code == 0, eager.err


def test_the_drift_of_a_compiled_sum_is_no_miscompilation(runs):
    sweep = [sys.executable, "-m", "tests.worker.audit.compiled.sound"]
    done = run([*sweep, "running_mean_of_plain_backgrounds"], env=runs[2])
    assert (done.code, done.out.count("quiet")) == (0, 3), done.out

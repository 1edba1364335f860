import sys

from tests.checks.trial.test_command import downloaded
from tests.support import ROOT, run


def test_the_sweep_passes_on_one_model_in_short():
    downloaded("sentence-transformers/all-MiniLM-L6-v2")
    options = ["minilm", "--tries", 3, "--only", "padded left", "eager attention in bf16"]
    sweep = [sys.executable, "-m", "tests.worker.audit.two_runs.sweep", *options]
    done = run(sweep, env={"OMP_NUM_THREADS": 1}, cwd=ROOT)
    assert done.code == 0, done.out + done.err
    assert done.out.count("placed 3 of 3") == 2
    assert done.out.count(": rounding") == 4

import json
import sys

import pytest

from tests.support import ROOT, Run, package, run


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    return tmp_path_factory.mktemp("models")


@pytest.fixture(scope="session")
def recorded(models):
    """What `scenarios.py` printed. It leaves its models in `models`."""
    for name in ("torch", "transformers", "PIL"):
        package(name)
    script = [sys.executable, "-m", "tests.checks.trial.scenarios", models]
    done = run(script, env={"DTPROBE_DTYPE": ""}, cwd=ROOT)
    assert done.code == 0, done.err
    return json.loads(done.out)


@pytest.fixture(scope="session")
def runs(recorded):
    return {name: Run(each["code"], each["out"], each["err"]) for name, each in recorded.items()}


@pytest.fixture(autouse=True)
def _one_thread(monkeypatch):
    """On a busy machine, torch's threads spend most of their time waiting for each other."""
    monkeypatch.setenv("OMP_NUM_THREADS", "1")

"""A finding says when it happened, and is told while the program still runs."""

import json
import subprocess
import sys

import pytest

from tests.support import command, dtprobe, package, run, write

STEPS = """
import json, torch, dtprobe
from torch import nn

def overflow(is_due):
    (torch.full((4,), 300.0 if is_due else 1.0).half().square()).tolist()

def inference(model, optimiser):
    for step in range(1, 6):
        with torch.no_grad():
            nn.MSELoss()(model(torch.ones(4)), torch.ones(4))
        overflow(step == 3)

def accumulating(model, optimiser, due=(3, 1)):
    for step in range(1, 6):
        for part in range(4):
            model(torch.ones(4)).sum().backward()
            overflow((step, part) == due)
        optimiser.step()

def accumulating_before_any_update(model, optimiser):
    accumulating(model, optimiser, due=(1, 2))

def loading_a_batch(model, optimiser):
    for step in range(1, 6):
        overflow(step == 3)
        model(torch.ones(4)).sum().backward()
        optimiser.step()
        with torch.no_grad():
            model(torch.ones(4))

def closure(model, optimiser):
    def loss():
        model(torch.ones(4)).sum().backward()
        overflow(step == 3)
    for step in range(1, 6):
        optimiser.step(loss)

def two_optimisers(model, optimiser):
    other = torch.optim.SGD(model[1].parameters(), 0.1)
    for step in range(1, 6):
        model(torch.ones(4)).sum().backward()
        overflow(step == 3)
        optimiser.step(), other.step()

steps = {}
for program in (
    inference, accumulating, accumulating_before_any_update, loading_a_batch, closure,
    two_optimisers,
):
    model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4))
    with dtprobe.audit(quiet=True) as found:
        program(model, torch.optim.SGD(model.parameters(), 0.001))
    steps[program.__name__] = found.results[0].step
print(json.dumps(steps))
"""
# The logarithm's NaN is dropped. From step 3 the weights are NaN, which nothing prints.
TRAINING = """
import itertools, time, torch
model = torch.nn.Linear(4, 4)
optimiser = torch.optim.SGD(model.parameters(), 0.1)
with open("log.txt", "w") as log:
    for step in itertools.count(1):
        log.write(f"{step} ")
        values = torch.tensor([-1.0, 1.0])
        torch.where(values > 0, values.log(), values).tolist()
        model(torch.zeros(4) / (step != 3)).sum().backward()
        optimiser.step()
        time.sleep(0.01)
"""


@pytest.fixture(autouse=True)
def _torch(monkeypatch):
    package("torch")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")


def test_a_step_is_the_optimisers_or_else_a_call_of_the_model():
    steps = json.loads(run([sys.executable, "-c", STEPS]).out)
    assert steps.pop("accumulating_before_any_update") == 1
    assert steps == dict.fromkeys(steps, 3)


def test_fail_fast_stops_at_the_first_certain_finding_and_loses_no_file(tmp_path):
    write(tmp_path, {"train.py": TRAINING})
    done = dtprobe("audit", "--json", "--fail-fast", "train.py", cwd=tmp_path)
    (finding,) = [each for each in done.json["results"] if each["status"] == "fail"]
    assert (done.code, finding["operation"], finding["step"]) == (1, "div", 3)
    assert done.problems == [("warning", "stopped-early")]
    assert (tmp_path / "log.txt").read_text() == "1 2 3 "


@pytest.mark.parametrize("in_a_block", [False, True])
def test_a_finding_is_printed_while_the_program_runs(tmp_path, in_a_block):
    block = "import dtprobe\nwith dtprobe.audit():\n    import train\n"
    write(tmp_path, {"train.py": TRAINING, "block.py": block})
    words = [sys.executable, "block.py"] if in_a_block else command("audit", "train.py")
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    with subprocess.Popen(words, **pipes, cwd=tmp_path, text=True) as process:
        try:
            first = process.stderr.readline()
            rest = next(line for line in process.stderr if "train.py" in line)
        finally:
            process.terminate()
        assert "in step" not in process.stderr.read()
    assert first.startswith("dtprobe, in step 3: Invalid operation")
    assert rest.startswith("  div f32, at train.py:10.")

"""SCRIPT may be a launcher or another command, and real ones give one report."""

import json
import signal
import sys

import pytest

import dtprobe as api
from tests.support import dtprobe, free_port, package, tool, write

ENVIRONMENT = {"OMP_NUM_THREADS": 1, "GLOO_SOCKET_IFNAME": "lo", "HF_HUB_OFFLINE": 1}
# Rank 1 divides by zero in step 2, and the other rank receives the NaN. A word names what follows.
TRAINING = """
import os, sys, time, torch, torch.distributed as dist
dist.init_process_group("gloo")
rank = dist.get_rank()
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
optimiser = torch.optim.SGD(model.parameters(), 0.1)
for step in range(1, 4 if "end" in sys.argv else 100000):
    (model(torch.zeros(2, 4)).sum() * (torch.zeros(()) / ((rank, step) != (1, 2)))).backward()
    optimiser.step()
    if (rank, step) == (1, 3) and "crash" in sys.argv:
        os.abort()
    if (rank, step) == (1, 3) and "hang" in sys.argv:
        time.sleep(600)
dist.destroy_process_group()
"""
UNFINISHED = "the last moments of ranks 0-1, which did not end normally"


@pytest.fixture
def torchrun(tmp_path):
    package("torch")
    write(tmp_path, {"train.py": TRAINING})
    launcher = [
        "torchrun",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={free_port()}",
    ]
    return [*launcher, "train.py"]


def audited(*words, cwd):
    return dtprobe("audit", "--json", *words, cwd=cwd, env=ENVIRONMENT)


def findings(document):
    failures = (each for each in document["results"] if each["status"] != "pass")
    return [(each["cause"], each["rank"], each["step"]) for each in failures]


def test_a_rank_that_crashes_leaves_what_it_found(torchrun, tmp_path):
    done = audited(*torchrun, "crash", cwd=tmp_path)
    assert (done.code, findings(done.json)) == (1, [("invalid", 1, 2)])
    assert ("error", "program-failed") in done.problems
    assert done.json["not_seen"] in ([UNFINISHED], [UNFINISHED.replace("s 0-1", " 1")])


def test_a_hanging_job_prints_its_fault_once_and_can_be_stopped(torchrun, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, value in ENVIRONMENT.items():
        monkeypatch.setenv(name, str(value))
    early = []

    def stop(finding):
        early.append((finding.cause, finding.rank))
        signal.raise_signal(signal.SIGTERM)

    audit = api.audit_program(torchrun[0], [*torchrun[1:], "hang"], on_finding=stop, timeout=300)
    assert early == [("invalid", 1)]
    assert findings(json.loads(audit.to_json())) == [("invalid", 1, 2)]
    assert audit.not_seen == (UNFINISHED,)


def test_fail_fast_stops_every_rank_and_names_the_first(torchrun, tmp_path):
    done = audited("--fail-fast", *torchrun, cwd=tmp_path)
    assert (done.code, findings(done.json)) == (1, [("invalid", 1, 2)])
    assert done.problems == [("warning", "stopped-early")]


def test_accelerate_by_its_path_runs_in_its_own_interpreter(tmp_path):
    accelerate = tool("shelf/bin/accelerate")
    write(tmp_path, {"train.py": TRAINING})
    options = ["--multi_gpu", "--num_processes=2", "--main_process_ip=127.0.0.1"]
    options += [f"--main_process_port={free_port()}"]
    done = audited(accelerate, "launch", *options, "train.py", "end", cwd=tmp_path)
    assert (done.problems, findings(done.json)) == ([], [("invalid", 1, 2)]), done.err
    assert done.json["python"]["path"].endswith("shelf/bin/python")


def test_pytest_is_found_by_name_beside_a_folder_of_that_name(tmp_path):
    package("torch")
    test = "import torch\ndef test_log():\n    torch.zeros(3).log().tolist()\n"
    write(tmp_path, {"pytest/test_log.py": test})
    done = audited("pytest", "-q", "pytest", cwd=tmp_path)
    assert (done.problems, findings(done.json)) == ([], [("invalid", None, None)])
    assert (done.json["program"], done.json["results"][0]["line"]) == ("pytest", 3)


def test_a_shell_script_runs_as_it_is_and_its_pythons_are_watched(tmp_path):
    package("torch")
    code = "import torch; torch.zeros(3).log()"
    write(tmp_path, {"job.sh": f'#!/bin/sh\n"$1" -c "{code}"\nexit 4\n'})
    (tmp_path / "job.sh").chmod(0o755)
    done = audited("job.sh", sys.executable, cwd=tmp_path)
    assert (done.json["program_exit_code"], findings(done.json)) == (4, [("invalid", None, None)])


def test_a_command_that_starts_no_python_is_no_pass():
    audit = api.audit_program("true")
    assert [each.code for each in audit.problems] == ["nothing-ran"]

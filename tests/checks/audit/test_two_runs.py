"""`--record` and `--against`, as a user runs them."""

import shutil
import sys

import pytest

from tests.support import ROOT, dtprobe, free_port, package, run, tool, write

PROGRAM = ROOT / "tests/checks/audit/small_model.py"
SAVED = ROOT / "tests/saved/small-model-1.trace"
ENVIRONMENT = {"OMP_NUM_THREADS": 1, "GLOO_SOCKET_IFNAME": "lo", "COLUMNS": 80}


def audit(*words, **variables):
    package("torch")
    return dtprobe("audit", *words, env={**ENVIRONMENT, **variables})


def where(document):
    keys = ("verdict", "cause", "module", "operation", "step")
    return tuple(document["comparison"][key] for key in keys)


def test_a_released_trace_is_still_read_and_another_instruction_set_only_rounds():
    done = audit("--json", "--strict", "--against", SAVED, PROGRAM, ATEN_CPU_CAPABILITY="default")
    comparison = done.json["comparison"]
    assert (comparison["verdict"], done.code) in (("rounding", 1), ("identical", 0))
    assert comparison["paired"] > 100
    assert comparison["paired"] + comparison["bridged"] == comparison["calls"]


def test_another_release_of_torch_only_rounds_and_a_change_is_placed():
    options = "--json", "--python", tool("torch-2.4/bin/python"), "--against", SAVED
    sound = audit(*options, PROGRAM)
    assert (sound.json["comparison"]["verdict"], sound.code) == ("rounding", 0)
    changed = audit(*options, "--fail-fast", PROGRAM, "epsilon-0")
    assert [code for _, code in changed.problems] == ["stopped-early"]
    assert where(changed.json) == ("differs", "code", "1.norm2", "native_layer_norm", 2)
    assert changed.code == 1


def test_rounding_is_not_explained_a_second_time_as_a_deviation():
    done = audit("--python", tool("torch-2.4/bin/python"), "--against", SAVED, PROGRAM)
    assert "The runs differ only by rounding. Nothing is broken." in done.out
    assert "deviation" not in done.out


def test_the_answer_comes_first_and_the_chart_marks_the_place():
    lines = audit("--against", SAVED, PROGRAM, "epsilon-0").out.strip().splitlines()
    assert lines[0] == "The runs differ: they run other code."
    assert max(len(each) for each in lines if str(ROOT) not in each) <= 80
    bars = {each.split()[0]: each for each in lines if each.startswith("  1.")}
    assert bars["1.norm2"].endswith("<- here")
    assert bars["1.norm2"].count("#") > 3 * bars["1.norm1"].count("#")


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_a_trace_outlasts_a_crash_and_is_then_no_pass(tmp_path):
    path = shutil.copy(SAVED, tmp_path / "run.trace")
    assert audit("--record", path, PROGRAM, "crash").code == 3
    done = audit("--json", "--against", path, PROGRAM)
    assert (done.code, done.problems) == (3, [("error", "too-little-paired")])
    assert done.json["comparison"]["verdict"] == "identical"
    assert done.json["comparison"]["paired"] > 50


def test_each_rank_has_a_trace_and_the_one_that_differs_is_named(tmp_path):
    def job(option, *words):
        launcher = "torchrun", "--nproc-per-node=2", "--master-addr=127.0.0.1"
        port = f"--master-port={free_port()}"
        return audit("--json", option, tmp_path / "job", *launcher, port, PROGRAM, *words)

    recorded = job("--record")
    assert recorded.code == 0
    assert sorted(each.name for each in tmp_path.iterdir()) == ["job.rank0", "job.rank1"]
    changed = job("--against", "epsilon-1")
    assert where(changed.json) == ("differs", "code", "1.norm2", "native_layer_norm", 2)
    assert changed.json["comparison"]["rank"] == 1


def test_the_children_of_a_block_are_recorded_and_compared(tmp_path):
    package("torch")
    program = f"""
import subprocess, sys, torch, dtprobe
for option, words in (("record", []), ("against", ["epsilon-0"])):
    with dtprobe.audit(quiet=True, **{{option: {str(tmp_path / "t")!r}}}) as found:
        torch.ones(2).sum()
        subprocess.run([sys.executable, {str(PROGRAM)!r}, *words], check=True)
    print(int(found.exit_code), len(found.traces))
print(found.comparison.verdict, found.comparison.module)
"""
    done = run([sys.executable, "-c", program], env=ENVIRONMENT)
    assert done.out.splitlines() == ["0 1", "1 0", "differs 1.norm2"], done.err


def test_only_a_trace_is_replaced_and_only_by_a_run_that_computed(tmp_path):
    write(tmp_path, {"train.py": "raise SystemExit(4)", "notes": "dtprobe trace of the A100\n"})
    assert audit("--record", tmp_path / "notes", PROGRAM).refused("is not a trace")
    assert audit("--record", tmp_path / "train.py", PROGRAM).refused("is not a trace")
    assert audit("--record", tmp_path, PROGRAM).refused("not a regular file")
    assert audit("--record", tmp_path / "no/run.trace", PROGRAM).refused("does not exist")
    path = shutil.copy(SAVED, tmp_path / "run.trace")
    assert audit("--record", path, tmp_path / "train.py").code == 3
    again = f"{tmp_path}/./run.trace"
    assert audit("--record", path, "--against", again, PROGRAM).refused("would replace the trace")
    assert path.read_bytes() == SAVED.read_bytes()


def test_a_trace_that_cannot_be_used_is_refused_before_the_program_runs(tmp_path):
    assert audit("--against", tmp_path / "none", PROGRAM).refused("No such file")
    assert audit("--against", PROGRAM, PROGRAM).refused("is not a trace")


def test_a_long_run_stops_at_the_largest_size_and_keeps_no_tensor(tmp_path):
    package("torch")
    program = f"""
import struct, torch, dtprobe
from dtprobe.worker.audit.two_runs import trace
trace.MOST_BYTES = 20_000
model, data, path = torch.nn.Linear(16, 16), torch.randn(4, 16), {str(tmp_path / "t")!r}
for option in ("record", "against"):
    with dtprobe.audit(quiet=True, **{{option: path}}) as found:
        for step in range(200):
            output = model(data)
    print(int(found.exit_code), *(each.code for each in found.problems))
saved = open(path, "rb").read()
values = torch.cat([each.flatten() for each in (data, output, *model.parameters())]).tolist()
print(len(saved) < 22_000, any(struct.pack("<f", each) in saved for each in values))
print(found.comparison.verdict, found.comparison.calls_beyond > 100)
"""
    done = run([sys.executable, "-c", program])
    assert done.out.splitlines() == ["0 trace-full", "0", "True False", "identical True"], done.err

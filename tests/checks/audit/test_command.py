"""`dtprobe audit` on real scripts, each in an interpreter of its own."""

import json
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import dtprobe as api
from tests.support import command, dtprobe, interpreter, package, run, write

OVERFLOW = "import torch\ntorch.full((4,), 300.0).half().square()\n"
# torch has this fault itself in some releases, so it is planted in a way that works in all.
WRONG_GELU = """
import warnings, torch
warnings.simplefilter("ignore")
library = torch.library.Library("aten", "IMPL")
def wrong(x, approximate="none"):
    return x * (x * 0.7071067811865476).erf().add(1) / (2 if x.dtype != torch.bfloat16 else 3)
library.impl("gelu", wrong, "CPU")
"""
TRAINING = """
import os, random, sys
os.environ["OMP_NUM_THREADS"] = "1"
import numpy, torch
from torch.utils.data import DataLoader
import helper

def main():
    print(sys.argv[1:], __name__, sys.stdin.read(), helper.NAME, torch.get_num_threads())
    random.seed(0), numpy.random.seed(0), torch.manual_seed(0)
    model = torch.nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
    optimiser = torch.optim.AdamW(model.parameters())
    head = torch.compile(lambda x: x.square().mean(), backend="aot_eager")
    for batch in DataLoader(torch.randn(12, 5, 16), 4, shuffle=True, num_workers=1):
        with torch.autocast("cpu"):
            loss = head(model(batch))
        loss.backward()
        optimiser.step()
        print(loss.item().hex())
    with torch.inference_mode():
        print(model.eval()(batch).double().sum().item().hex())
    print(random.random(), numpy.random.rand(), torch.rand(()).item())
    print(torch._dynamo.utils.counters["stats"]["unique_graphs"], "graph")

if __name__ == "__main__":
    main()
"""


@pytest.fixture(autouse=True)
def _one_thread(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")


@pytest.fixture
def script(tmp_path):
    return lambda text: write(tmp_path, {"train.py": text}) / "train.py"


@pytest.fixture
def torch_script(script):
    package("torch")
    return script


def failures(document):
    return [each for each in document["results"] if each["status"] == "fail"]


def test_a_sound_program_runs_as_it_would_alone(torch_script, tmp_path):
    path = torch_script(TRAINING)
    write(tmp_path, {"helper.py": "NAME = 'beside the script'"})
    (tmp_path / "site").mkdir()
    python = interpreter(tmp_path / "site", "import sys; sys.modules['dtprobe'] = None")
    arguments = [path, "--json", "-m", "two words"]
    alone = run([sys.executable, *arguments], stdin="typed")
    audited = dtprobe("audit", "--json", "--python", python, *arguments, stdin="typed")
    assert "1 graph" in alone.out
    assert alone.out in audited.err
    assert (audited.code, audited.problems, audited.json["not_judged"]) == (0, [], [])
    assert "compiled <lambda>" in [each["operation"] for each in audited.json["results"]]


def test_the_answer_follows_the_programs_output_and_survives_an_exception(torch_script, tmp_path):
    path = torch_script(f"{OVERFLOW}print('step 1')\nraise ValueError('diverged')")
    reports = ["--junit", "audit.xml", "--markdown", "audit.md", "--prometheus", "audit.prom"]
    done = dtprobe("audit", *reports, "train.py", cwd=tmp_path, env={"COLUMNS": 80})
    assert done.code == 1
    assert done.out.startswith("step 1\n\nOverflow: the fault is the dtype's")
    assert "train.py:2" in done.out
    assert "Step" not in done.out  # it has neither a module nor an optimiser
    assert "The result should be 90,000" in done.out
    assert done.out.splitlines()[-1].startswith("FAILED: 1 fail")
    assert max(map(len, done.out.splitlines())) <= 80
    assert done.err.startswith(f'Traceback (most recent call last):\n  File "{path}", line 4')
    assert "train.py:2" in (tmp_path / "audit.xml").read_text()
    assert "train.py:2" in (tmp_path / "audit.md").read_text()
    assert (tmp_path / "audit.md").read_text().count("| Why |") == 1


def test_a_crash_leaves_what_was_found_and_the_report_serves_as_any_other(torch_script, tmp_path):
    done = dtprobe("audit", "--json", torch_script(f"{OVERFLOW}import os\nos.abort()"))
    assert done.code == 1
    assert done.json["results"][0]["cause"] == "overflow"
    assert done.json["program_exit_code"] == -signal.SIGABRT
    assert done.problems == [("error", "program-failed"), ("error", "not-all-seen")]

    sound = {**done.json, "results": done.json["results"][1:], "problems": []}
    write(tmp_path, {"failed.json": done.out, "sound.json": json.dumps(sound)})
    assert "Overflow" in dtprobe("audit", "--from", tmp_path / "failed.json").out
    compared = api.audit_program(from_=tmp_path / "sound.json", baseline=tmp_path / "failed.json")
    assert [change.check for change in compared.changes] == ["pow f16"]


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 1)])
def test_a_signal_ends_the_program_and_leaves_what_was_found(torch_script, number, code):
    path = torch_script(f"{OVERFLOW}import time\nprint('ready', flush=True)\ntime.sleep(600)")
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(
        command("audit", "--json", path),
        **pipes,
        # A shell starts a background job with SIGINT ignored, and children inherit that.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert process.stderr.readline() == b"ready\n"
        process.send_signal(number)
        out, _ = process.communicate(timeout=60)
    assert process.returncode == code
    assert json.loads(out)["results"][0]["cause"] == "overflow"


def test_the_script_of_a_wrong_kernel_fails_only_while_the_fault_is_there(torch_script, tmp_path):
    path = torch_script("import torch\ntorch.nn.functional.gelu(torch.randn(64).bfloat16())")
    (tmp_path / "site").mkdir()
    faulty = interpreter(tmp_path / "site", WRONG_GELU)
    taken = write(tmp_path / "out", {"audit-gelu-bf16-cpu.py": "mine"}) / "audit-gelu-bf16-cpu.py"
    found = api.audit_program(path, python=faulty, repro=tmp_path / "out")
    assert found.results[0].cause == "wrong-kernel"
    assert taken.read_text() == "mine"
    assert run([faulty, found.results[0].repro]).code == 1
    assert run([sys.executable, found.results[0].repro]).code == 0


def test_the_librarys_own_grid_sample_fault_is_named_if_it_has_it(torch_script):
    path = torch_script(
        textwrap.dedent("""
        import torch
        images = torch.stack([torch.zeros(1, 192, 192), torch.ones(1, 192, 192)]).bfloat16()
        grid = torch.full((2, 1, 1, 2), 0.96875).bfloat16()
        print(torch.nn.functional.grid_sample(images, grid, align_corners=True)[1].item() == 1)
        """)
    )
    done = dtprobe("audit", "--json", path)
    if "True" in done.err:
        pytest.skip("this release of torch samples the far corner correctly")
    (finding,) = failures(done.json)
    assert finding["operation"] == "grid_sampler_2d"
    assert finding["cause"] == "wrong-kernel"
    assert finding["line"] == 5


def test_a_block_is_audited_in_this_process(torch_script):
    path = torch_script(
        textwrap.dedent("""
        import dtprobe, threading, torch
        start = threading.Thread.start
        try:
            with dtprobe.audit() as found:
                assert found.exit_code == 3
                torch.zeros(3).log()
                raise KeyError
        except KeyError:
            print(found.to_json())
        with dtprobe.audit(quiet=True) as sound:
            torch.ones(3).log()
        assert sound.exit_code == 0
        assert threading.Thread.start is start
        assert torch._C._len_torch_dispatch_stack() == 0
        """)
    )
    done = run([sys.executable, path])
    assert done.code == 0, done.err
    assert done.json["results"][0]["cause"] == "invalid"
    assert done.json["results"][0]["line"] == 7
    assert done.err.count("Invalid operation") == 1


def test_a_module_gets_its_arguments_and_with_no_torch_operation_is_no_pass(tmp_path):
    write(tmp_path, {"tool/__main__.py": "import sys; print(sys.argv[1:], __name__)"})
    done = dtprobe("audit", "--json", "-m", "tool", "--strict", cwd=tmp_path)
    assert done.err.startswith("['--strict'] __main__")
    assert done.code == 3
    assert done.problems == [("error", "nothing-ran")]


def test_the_programs_exit_code_is_reported(script):
    found = api.audit_program(script("raise SystemExit(7)"))
    assert found.program_exit_code == 7
    assert "status 7" in found.problems[0].message


def test_a_program_that_runs_too_long_is_stopped(script):
    found = api.audit_program(script("import time; time.sleep(600)"), timeout=0.2)
    assert found.exit_code == 3
    assert "--timeout" in found.problems[0].message


def test_an_interpreter_that_is_none_is_no_pass(script):
    found = api.audit_program(script(""), python="true")
    assert [problem.code for problem in found.problems] == ["audit-not-started"]


def test_a_report_never_replaces_the_script(script):
    path = script("print('ran')")
    assert dtprobe("audit", "--markdown", path, path).refused("--markdown")
    assert path.read_text() == "print('ran')"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({}, "needs a SCRIPT"),
        ({"script": "absent.py"}, "does not exist"),
        ({"script": "absent"}, "no command of that name"),
        ({"script": Path(__file__).parent}, "no __main__.py"),
        ({"module": "train.py --fast"}, "name of a module"),
        ({"script": __file__, "module": "tool"}, "not both"),
        ({"script": __file__, "args": "--fast"}, "list of words"),
        ({"script": __file__, "repro": __file__}, "cannot write"),
        ({"script": __file__, "repro": "--json"}, "takes a folder"),
        ({"script": __file__, "device": "cpu"}, "cannot choose devices"),
    ],
)
def test_bad_arguments_are_refused_before_anything_runs(arguments, words):
    with pytest.raises(api.InputError, match=words):
        api.audit_program(**arguments)

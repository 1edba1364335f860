"""An audit sees all of a program's threads, and all of its children."""

import json
import sys

import pytest

import dtprobe as api
from tests.support import dtprobe, interpreter, package, run, tool, write

# One process serves every case. Each prints what the audit of its block found and did not see.
BLOCKS = """
import json, os, queue, subprocess, sys, threading, multiprocessing as mp
from concurrent.futures import ThreadPoolExecutor
import torch
from torch.utils.data import DataLoader

SCALE = torch.ones(3) / 255
X = torch.full((4,), 300.0).half()
COMPUTE = "import torch; torch.full((3,), 300.0).half().exp()"
modes = torch._C._len_torch_dispatch_stack

def overflow(*_):
    return X.square().tolist()

def tokenise(text):
    ids = torch.tensor([ord(each) for each in text]) + 1
    return torch.stack([ids, ids]).tolist(), torch.ones(2).clone()[0].item()

def collate(batch):
    return torch.stack(batch).exp(), modes()

def overflow_in_inference_mode(_):
    with torch.inference_mode():
        overflow()
    return overflow()

def outlive_block(asked, answered):
    with torch.inference_mode():
        answered.put(overflow())
        asked.get()
    answered.put(overflow())

def in_pool(function, method="fork"):
    with mp.get_context(method).Pool(1) as pool:
        return pool.map(function, ["true"])

def compute(_):
    for _ in range(100):
        result = SCALE.exp()
    return result

def return_nan(_):
    return (SCALE * 0 / 0).tolist()

def use_parents_nan():
    values = torch.zeros(3) / 0
    values.nan_to_num()
    child = mp.get_context("fork").Process(target=lambda: (values + 1).tolist())
    child.start()
    child.join()

def kill_child():
    if not (child := os.fork()):
        compute(None)
        os.kill(os.getpid(), 9)
    os.waitpid(child, 0)

def forked_ranks(target):
    torch.multiprocessing.start_processes(target, nprocs=8, start_method="fork")

def be_rank_and_overflow(rank):
    os.environ.update(RANK=str(rank), WORLD_SIZE="8")
    overflow()

def load(method):
    loader = DataLoader(torch.ones(2), num_workers=1, collate_fn=collate,
                        multiprocessing_context=method)
    assert [count for _, count in loader] == [0, 0]

def fork_and_leave_the_block():
    if child := os.fork():
        assert os.waitpid(child, 0)[1] == 0
    else:
        overflow()
        sys.exit(0)

def python(*words, **options):
    subprocess.run([sys.executable, *words], check=True, **options)

if __name__ == "__main__":
    import dtprobe
    warm = ThreadPoolExecutor(1)
    warm.submit(int).result()
    threading.Thread(target=threading.Event().wait, daemon=True).start()
    asked, answered = queue.Queue(), queue.Queue()
    lasting = threading.Thread(target=outlive_block, args=(asked, answered))
    cases = {
        "warm pool": lambda: warm.submit(overflow).result(),
        "warm pool again": lambda: warm.submit(overflow).result(),
        "new pool": lambda: ThreadPoolExecutor(1).submit(overflow).result(),
        "idle threads": lambda: None,
        "fork": fork_and_leave_the_block,
        "forked pool": lambda: in_pool(overflow_in_inference_mode),
        "spawned pool": lambda: in_pool(overflow, "spawn"),
        "forkserver pool": lambda: in_pool(overflow, "forkserver"),
        "old fork server": lambda: in_pool(overflow, "forkserver"),
        "sound pool": lambda: in_pool(compute),
        "NaN from a pool": lambda: (torch.tensor(in_pool(return_nan)) + 1).tolist(),
        "NaN through a fork": use_parents_nan,
        "killed child": kill_child,
        "eight ranks": lambda: forked_ranks(be_rank_and_overflow),
        "tokenising pool": lambda: in_pool(tokenise),
        "pool of commands": lambda: in_pool(os.system),
        "forked loader": lambda: load("fork"),
        "spawned loader": lambda: load("spawn"),
        "other programs": lambda: (os.system(": python3 -I/usr/include"), python("-c", "pass")),
        "grandchild": lambda: python(
            "-c", f"import os, sys; os.system(sys.executable + ' -c \\"{COMPUTE}\\"')", env={}
        ),
        "isolated": lambda: python("-u", "-I", "-c", "pass"),
        "own path": lambda: os.system(f"PYTHONPATH=. {sys.executable} -c pass"),
        "lasting thread": lambda: (lasting.start(), answered.get()),
    }
    answers, before = {}, (os.system, threading.Thread.start, subprocess.check_output("env"))
    for name, case in cases.items():
        with dtprobe.audit(quiet=True) as audit:
            case()
        causes = [each.cause for each in audit.results if each.status == "fail"]
        answers[name] = causes + list(audit.not_seen)
        answers[f"{name}: document"] = json.loads(audit.to_json())
    asked.put("go on")
    lasting.join()
    after = (os.system, threading.Thread.start, subprocess.check_output("env"))
    answers["left behind"] = [modes(), warm.submit(modes).result(), after != before]
    print(json.dumps(answers))
"""


@pytest.fixture(scope="module")
def blocks(tmp_path_factory):
    package("torch")
    folder = write(tmp_path_factory.mktemp("blocks"), {"blocks.py": BLOCKS})
    env = {"OMP_NUM_THREADS": 1, "PYTHONWARNINGS": "ignore::DeprecationWarning"}
    done = run([sys.executable, folder / "blocks.py"], env=env)
    assert (done.code, done.err) == (0, "")
    return json.loads(done.out)


@pytest.fixture
def audited(tmp_path):
    package("torch")
    return lambda text: api.audit_program(write(tmp_path, {"train.py": text}) / "train.py")


@pytest.mark.parametrize("case", ["warm pool", "warm pool again", "new pool", "lasting thread"])
def test_a_block_sees_threads_old_and_new(blocks, case):
    assert blocks[case] == ["overflow"]


@pytest.mark.parametrize(
    "case", ["forked pool", "spawned pool", "forkserver pool", "old fork server"]
)
def test_a_pools_worker_is_watched_and_named(blocks, case):
    assert blocks[case] == ["overflow"]
    first = blocks[f"{case}: document"]["results"][0]
    assert (first["rank"], first["process"].split()[0]) == (None, "worker")


@pytest.mark.parametrize(("case", "name"), [("fork", "child 1"), ("grandchild", "child 1.1")])
def test_a_child_is_watched_and_named(blocks, case, name):
    assert blocks[case] == ["overflow"]
    assert blocks[f"{case}: document"]["results"][0]["process"] == name


def test_all_calls_of_a_worker_count_although_its_pool_kills_it(blocks):
    assert blocks["sound pool"] == []
    assert blocks["sound pool: document"]["calls"] >= 100


def test_a_nan_from_another_process_is_not_the_datas(blocks):
    assert blocks["NaN from a pool"] == ["invalid"]
    assert blocks["NaN through a fork"] == [None]


def test_a_child_that_is_killed_is_no_pass(blocks):
    assert blocks["killed child"] == ["the last moments of child 1, which did not end normally"]


def test_eight_ranks_with_one_fault_make_one_finding(blocks):
    assert blocks["eight ranks"] == ["overflow"]
    first = blocks["eight ranks: document"]["results"][0]
    assert (first["rank"], first["ranks"], first["calls"]) == (0, [*range(8)], 8)


@pytest.mark.parametrize("case", ["isolated", "own path"])
def test_a_python_child_that_cannot_be_watched_is_unseen_work(blocks, case):
    (unseen,) = blocks[case]
    assert unseen.startswith("a Python child")


@pytest.mark.skipif(sys.platform == "win32", reason="it needs a shell")
@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("export PYTHONPATH=src", "not-all-seen"),
        ("export PYTHONPATH=$(dirname $0):$PYTHONPATH", "nothing-ran"),
        ("# export PYTHONPATH=src", "nothing-ran"),
    ],
)
def test_a_shell_script_that_replaces_the_path_is_unseen_work(tmp_path, line, problem):
    script = tmp_path / "run.sh"
    script.write_text(f"#!/bin/sh\n{line}\n{sys.executable} -c pass\n")
    script.chmod(0o755)
    assert dtprobe("audit", "--json", script).problems == [("error", problem)]


def test_idle_threads_loaders_and_children_that_compute_nothing_are_no_unseen_work(blocks):
    cases = ["idle threads", "tokenising pool", "pool of commands", "other programs"]
    cases += ["forked loader", "spawned loader"]
    assert {case: blocks[case] for case in cases} == {case: [] for case in cases}


def test_a_block_leaves_threads_and_the_environment_as_they_were(blocks):
    assert blocks["left behind"] == [0, 0, False]


def test_threads_older_than_torch_are_seen_and_os_exit_gives_the_final_report(audited):
    audit = audited("""
import importlib, os
from concurrent.futures import ThreadPoolExecutor
early, importer = ThreadPoolExecutor(1), ThreadPoolExecutor(1)
early.submit(int).result()
torch = importer.submit(importlib.import_module, "torch").result()
importer.shutdown()
x = torch.full((4,), 300.0).half()
early.submit(lambda: x.square().tolist()).result()
(x * x).tolist()
try:
    os.execv("/absent", ["absent"])
except OSError:
    x.exp().tolist()
if child := os.fork():
    os.waitpid(child, 0)
else:
    x * x
os._exit(0)
""")
    assert [each.line for each in audit.results if each.cause == "overflow"] == [9, 10, 14, 18]
    assert audit.problems == ()


def test_what_replaces_the_program_is_watched_as_a_child_is(audited):
    audit = audited("""
import os, sys
os.execl(sys.executable, "python", "-c", "import torch; torch.zeros(3).log()")
""")
    assert (audit.results[0].cause, audit.problems) == ("invalid", ())


def test_children_keep_their_environment_path_and_own_start_up_file(tmp_path):
    child = """
import os, sys
own = getattr(sys.modules.get("sitecustomize"), "NAME", None)
print(sorted(os.environ.items()), sys.path, own, flush=True)
"""
    parent = f"""{child}
import subprocess
command = [sys.executable, "child.py"]
subprocess.run(command)
subprocess.run(command, env={{"PYTHONPATH": "elsewhere"}})
subprocess.run(command, env={{}}, close_fds=False)
del os.environ["PYTHONPATH"]
subprocess.run(command)
"""
    write(tmp_path, {"child.py": child, "parent.py": parent})
    python = interpreter(tmp_path / "site", "NAME = 'my own'")
    alone = run([python, "parent.py"], cwd=tmp_path)
    audited = dtprobe("audit", "--json", "--python", python, "parent.py", cwd=tmp_path)
    assert alone.out.count("my own") == 2
    assert audited.err.startswith(alone.out)


def test_a_child_whose_torch_is_too_old_to_watch_runs_and_is_unseen_work(tmp_path):
    old = tool("torch-1.12/bin/python")
    command = json.dumps([str(old), "-c", "import torch; print(torch.ones(2).sum().item())"])
    write(tmp_path, {"train.py": f"import subprocess; subprocess.run({command})"})
    done = dtprobe("audit", "--json", tmp_path / "train.py")
    assert done.err.startswith("2.0\n")
    why = "in which it could not start: an audit needs torch 2.2 or later, and this is 1.12"
    assert f"a child process, {why}" in done.json["problems"][0]["message"]

"""Real ranks over gloo give one report, which blames only the rank where a value began."""

import json
import linecache
import shutil
import sys

import pytest

import dtprobe as api
from tests.support import ROOT, dtprobe, package, run, write


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    package("torch")
    path = tmp_path_factory.mktemp("ranks")
    words = [sys.executable, "-m", "tests.checks.audit.ranks_program", path]
    done = run(words, cwd=ROOT, env={"OMP_NUM_THREADS": 1})
    assert done.code == 0, done.err
    return path


@pytest.fixture
def document(folder):
    return lambda name: json.loads((folder / f"{name}.json").read_text())


def only_finding(document):
    assert document["problems"] == []
    (finding,) = [each for each in document["results"] if each["status"] != "pass"]
    return finding


@pytest.mark.parametrize(
    ("name", "cause", "operation", "rank", "step"),
    [
        ("ddp_with_an_empty_batch", "invalid", "div", 1, 3),
        ("fsdp_with_an_empty_batch", "invalid", "div", 2, 2),
        ("fsdp_queued_as_on_a_gpu", "invalid", "div", 2, 2),
        ("fsdp_with_a_bad_checkpoint", "bad-input", "add_", 1, 1),
        ("broadcast_of_bad_data", "bad-input", "broadcast", 2, None),
        ("gathered_nan_is_used", "invalid", "mean", 0, None),
        ("pipeline", "overflow", "mul", 0, None),
        ("tensor_parallel_overflow", "overflow", "mm", 1, 1),
        ("faulty_link_in_ddp", "wrong-kernel", "all_reduce", 1, 3),
        ("faulty_link_in_a_functional_collective", "wrong-kernel", "all_reduce", 0, None),
        ("swapped_parts_in_all_gather", "wrong-kernel", "all_gather", 1, None),
    ],
)
def test_one_ranks_fault_is_one_finding(document, name, cause, operation, rank, step):
    finding = only_finding(document(name))
    assert (finding["cause"], finding["operation"]) == (cause, operation)
    assert (finding["rank"], finding["ranks"], finding["step"]) == (rank, [rank], step)


def test_a_sharded_weight_is_named(document):
    assert only_finding(document("fsdp_with_a_bad_checkpoint"))["weight"] == "0.weight"


def test_updates_that_every_shard_loses_are_one_finding(document):
    finding = only_finding(document("fsdp_loses_updates"))
    assert (finding["cause"], finding["weight"], finding["ranks"]) == (
        "rounding",
        "weight",
        [0, 1, 2],
    )


def test_a_nan_in_sharded_weights_is_certain_although_nothing_prints_it(document):
    report = json.loads(document("fsdp_with_an_empty_batch/2")["node"])
    assert [(each["operation"], each["certain"]) for each in report["findings"]] == [("div", True)]


@pytest.mark.parametrize(
    "name",
    [
        "sound",
        "sound_as_with_nccl",
        "sound_with_skipped_steps",
        "sound_with_callbacks",
        "sound_with_a_gathered_nan",
        "intended",
    ],
)
def test_sound_ranks_are_quiet_and_were_compared(document, name):
    audit = document(name)
    assert {each["status"] for each in audit["results"]} == {"pass"}
    assert (audit["problems"], audit["not_judged"], audit["node"]) == ([], [], None)
    assert audit["ranks"] == [0, 1, 2]
    assert audit["collectives_compared"] > 0


@pytest.mark.parametrize("name", ["sum_overflows", "sum_overflows_and_is_printed"])
def test_a_value_that_began_in_a_collective_blames_no_rank(document, name):
    finding = only_finding(document(name))
    assert (finding["cause"], finding["situation"]) == (None, "other-rank")
    assert (finding["rank"], finding["ranks"]) == (None, [0, 1, 2])


def test_one_wrong_bit_in_a_long_run_is_found_to_within_a_few_steps(document):
    audit = document("faulty_link_in_a_long_run")
    finding = only_finding(audit)
    assert (finding["rank"], audit["collectives_compared"]) == (2, 600)
    assert finding["reason"].endswith("in one of steps 289 to 305")
    assert "dist.all_reduce" in linecache.getline(finding["file"], finding["line"])


def test_a_long_runs_checksums_take_bounded_room(document):
    (log,) = json.loads(document("faulty_link_in_a_long_run/0")["node"])["collectives"]
    assert log["checkpoints"][-1][0] == 600
    assert len(log["checkpoints"]) <= 68


def test_fail_fast_stops_ranks_that_differ(tmp_path):
    package("torch")
    program = f"""
import signal
from tests.checks.audit.ranks_program import *

@program
def endless():
    if dist.get_rank() == 2:  # it decides which of the others is wrong, and reports last
        reporter = sys.modules["dtprobe_worker.worker.audit.reporter"].Reporter
        publish, due = reporter.publish_if_due, time.monotonic() + 3
        reporter.publish_if_due = lambda self: time.monotonic() > due and publish(self)
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # it is killed without a last report
    _fault = flip_a_bit(rank=1, call=2)
    while True:
        dist.all_reduce(torch.ones(4))

fork_ranks(be_rank, "endless", {str(tmp_path / "store")!r})
"""
    script = write(tmp_path, {"endless.py": program}) / "endless.py"
    env = {"PYTHONPATH": ROOT, "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": 1}
    done = dtprobe("audit", "--json", "--fail-fast", script, env=env)
    assert (done.json["results"][0]["rank"], done.problems) == (1, [("warning", "stopped-early")])


def test_a_node_that_only_received_a_nan_blames_no_one(document):
    first = document("ddp_with_an_empty_batch/0")["results"][0]
    assert (first["cause"], first["situation"], first["rank"]) == (None, "other-rank", None)


@pytest.mark.parametrize("name", ["ddp_with_an_empty_batch", "faulty_link_in_ddp", "sum_overflows"])
def test_joined_nodes_give_the_answer_of_one_machine(folder, document, name):
    joined = json.loads(api.audit_program(from_=folder / name).to_json())
    assert only_finding(joined) == only_finding(document(name))
    assert joined["collectives_compared"] == document(name)["collectives_compared"]


def test_the_text_names_the_first_rank(folder):
    done = dtprobe("audit", "--from", folder / "faulty_link_in_ddp", env={"COLUMNS": 80})
    assert done.code == 1
    words = " ".join(done.out.split())
    assert "Ranks got different results from a collective" in words
    assert "Rank 1 Step 3" in words
    assert "The result on rank 1 differs from that on ranks 0, 2." in words


def test_two_ranks_that_differ_are_both_named_and_a_missing_node_is_an_error(folder):
    paths = [folder / "faulty_link_in_ddp" / f"{rank}.json" for rank in range(3)]
    pair = api.audit_program(from_=paths[:2])
    assert (pair.results[0].rank, pair.results[0].ranks) == (None, (0, 1))
    sound = api.audit_program(from_=paths[::2])
    assert sound.exit_code == 3
    assert [each.message for each in sound.problems] == ["no report has rank 1"]


def test_reports_that_are_not_of_one_job_are_refused(folder, document, tmp_path):
    for name in ("a.json", "b.json"):
        shutil.copy(folder / "sum_overflows" / "0.json", tmp_path / name)
    with pytest.raises(api.InputError, match="both have rank 0"):
        api.audit_program(from_=tmp_path)
    (tmp_path / "b.json").write_text(json.dumps({**document("sum_overflows/1"), "node": "{"}))
    with pytest.raises(api.InputError, match="cannot be read"):
        api.audit_program(from_=tmp_path)

"""A report that is empty or cut off makes its host incomplete, and the others are still judged."""

import gzip
import json

import pytest

from dtprobe import run_checks
from tests.documents.saving import cli, result, save
from tests.policy.hosts import report

A, B, C = (json.dumps(report(name)) + "\n" for name in "abc")


def verdicts(findings):
    return [host.verdict for host in findings.hosts]


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"\n",
        B[:900].encode(),
        gzip.compress(B.encode())[:-99],
        bytes(4096),
        B[:900].encode() + bytes(99),
    ],
)
def test_the_other_hosts_get_their_verdicts_and_report_files(tmp_path, content):
    folder = save(tmp_path / "reports/a.json", report("a")).parent
    (folder / "b.json").write_bytes(content)
    files = ("--junit", tmp_path / "r.xml", "--prometheus", tmp_path / "r.prom")
    run = cli("verify", "--from", folder, *files, "--markdown", tmp_path / "r.md")
    assert run.code == 3
    assert run.out.endswith("1 incomplete, 1 ok of 2 hosts\n")
    assert 'tests="2" failures="0" errors="1"' in (tmp_path / "r.xml").read_text()
    assert 'host_exit_code{run="r",host="a"} 0' in (tmp_path / "r.prom").read_text()
    assert "b.json" in (tmp_path / "r.md").read_text()
    assert cli("policy", "--from", folder).refused("b.json")
    assert cli("verify", "--from", folder / "b.json").refused("b.json")
    assert cli("verify", "--from", folder / "a.json", "--baseline", folder).refused("b.json")


@pytest.mark.parametrize("ending", ["", "\n"])
def test_a_report_may_be_cut_anywhere_among_others_in_one_file(tmp_path, ending):
    path = tmp_path / "all.jsonl"
    for length in [*range(1, 60), *range(60, len(B) - 1, 97)]:
        path.write_text(A + B[:length] + ending + C)
        assert verdicts(run_checks(from_=path)) == ["ok", "incomplete", "ok"], length


def test_one_hosts_labelled_output_may_be_cut_off(tmp_path):
    (tmp_path / "all").write_text(f"0: {A}1: {B[:2000]}\n2: {C}")
    assert verdicts(run_checks(from_=tmp_path / "all")) == ["ok", "incomplete", "ok"]


@pytest.mark.parametrize(
    "text", [f"{A}{B[:900]}\nssh: no route to host\n{C}", f"[{A},{B[:900]}", A + "{]" + C]
)
def test_any_other_damage_is_still_refused(tmp_path, text):
    (tmp_path / "all.json").write_text(text)
    assert cli("verify", "--from", tmp_path / "all.json").refused("all.json")


def test_a_failure_elsewhere_still_decides(tmp_path):
    failing = report("a")
    result(failing, "cuda:0", "f32-to-bf16")["status"] = "fail"
    save(tmp_path / "a.json", failing)
    save(tmp_path / "b.json")
    assert run_checks(from_=tmp_path).exit_code == 1


@pytest.mark.parametrize(("in_baseline", "file"), [("1.json", "b.json"), ("1.json", "1.json")])
def test_the_baseline_tells_whose_file_it_is(tmp_path, in_baseline, file):
    for folder in ("good", "new"):
        save(tmp_path / folder / "0.json", report("a.cluster"))
    save(tmp_path / "good" / in_baseline, report("b.cluster"))
    save(tmp_path / "new" / file)
    judged = run_checks(from_=tmp_path / "new", baseline=tmp_path / "good", max_age="1d")
    assert (judged.exit_code, judged.changes) == (3, ())
    assert judged.hosts[1].host == "b.cluster"


@pytest.mark.parametrize("command", ["matmul", "ops", "audit", "trial", "doctor"])
def test_every_kind_of_check_takes_them(tmp_path, command):
    save(tmp_path / "a.json")
    save(tmp_path / "b.json")
    run = cli(command, "--from", tmp_path)
    assert run.code == 3
    assert "2 incomplete of 2 hosts" in run.out


def test_a_host_that_sent_nothing_is_not_said_to_have_the_same_drivers(tmp_path):
    baseline = save(tmp_path / "good.json", report("a"), report("b"))
    run = cli("verify", "--from", save(tmp_path / "a.json", report("a")), "--baseline", baseline)
    assert "no report, though the baseline has one" in run.out
    assert "Both reports" not in run.out

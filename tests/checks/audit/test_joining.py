"""Joining the reports of more ranks, and of odder jobs, than a test can start."""

from dataclasses import replace

import dtprobe as api
from dtprobe.checks.audit.conclusion import document_fields
from dtprobe.checks.audit.joining import join_processes
from dtprobe.checks.audit.report_files import ReportFiles
from dtprobe.worker.audit.process import REPORT_SUFFIX
from dtprobe.worker.audit.report import Report
from tests.checks.audit.simulated_ranks import finding, node_document, report, save


def blamed(findings):
    return [(each.operation, each.rank, each.ranks, each.device) for each in findings]


def test_among_128_ranks_on_16_nodes_only_those_at_fault_are_named(tmp_path):
    for node in range(16):
        ranks = range(node * 8, node * 8 + 8)
        reports = [report(each, 128, nan_on=77, wrong_on=range(16, 24)) for each in ranks]
        (tmp_path / f"node{node}.json").write_text(node_document(reports))
    audit = api.audit_program(from_=tmp_path)
    assert blamed(audit.failures()) == [
        ("all_reduce", 16, tuple(range(16, 24)), "cuda:0"),
        ("div", 77, (77,), "cuda:5"),
    ]
    assert audit.failures()[0].reason.startswith(
        "The result on ranks 16-23 differs from that on ranks 0-15, 24-127. It first happened in "
        "one of steps 4,993 to 5,121"
    )
    assert (audit.calls, audit.node, audit.problems) == (128 * 10**7, None, ())


def test_the_other_nodes_decide_which_of_a_nodes_two_ranks_is_wrong(tmp_path):
    for node in range(2):
        reports = [report(each, 4, wrong_on=[1]) for each in (node * 2, node * 2 + 1)]
        (tmp_path / f"node{node}.json").write_text(node_document(reports))
    audit = api.audit_program(from_=tmp_path)
    assert blamed(audit.failures()) == [("all_reduce", 1, (1,), "cuda:1")]


def test_a_deviation_does_not_hide_a_failure_on_its_line():
    nan = finding("convolution", rank=0, step=2, line=5).because(None, "Its input holds NaN")
    in_tf32 = replace(nan, step=1, call=1, status="deviates", behaviour="tf32")
    joined = join_processes([Report(findings=(in_tf32, nan))])
    results = document_fields(joined, {})["results"]
    assert [each.status.value for each in results] == ["deviates", "fail"]


def test_a_restarted_job_is_not_compared_with_its_first_attempt():
    first = [report(0, 3, began=1.0, seed=1)]  # the other ranks died before they could report
    second = [report(rank, 3, began=50.0, seed=2, wrong_on=[2]) for rank in range(3)]
    joined = join_processes([*first, *second])
    assert blamed(joined.findings) == [("all_reduce", 2, (2,), "cuda:2")]


def test_two_jobs_at_the_same_time_are_not_compared():
    reports = [report(rank, 2, seed=job) for job in range(2) for rank in range(2)]
    joined = join_processes(reports)
    assert (joined.findings, joined.collectives_compared) == ((), 0)


def test_a_rank_that_ended_early_is_compared_as_far_as_it_came():
    early = report(1, 2)
    logs = tuple(replace(each, checkpoints=each.checkpoints[:3]) for each in early.collectives)
    joined = join_processes([report(0, 2), replace(early, collectives=logs)])
    assert (joined.findings, joined.collectives_compared) == ((), 4 * 257)


def test_a_report_that_a_full_disk_has_cut_off_is_unseen_work(tmp_path):
    save([report(0, 2)], tmp_path)
    (tmp_path / f"1{REPORT_SUFFIX}").write_text('{"findings": [')
    (unseen,) = ReportFiles(str(tmp_path)).joined().not_seen
    assert "could not be written" in unseen

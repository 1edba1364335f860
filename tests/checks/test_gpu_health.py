"""`verify` fails a GPU whose driver has recorded a fault, by its maker's rules."""

import pytest

from dtprobe import run_checks
from tests.checks.memory import gpus
from tests.documents.saving import cli, save
from tests.policy.hosts import report
from tests.stubs import H100, MI210, T4, Nvidia

V100 = Nvidia("Tesla V100-SXM2-32GB", 70, 0x1B, 32)
ONE_CHECK = ("verify", "-d", "gpu", "--check", "bf16-to-f32", "--json")


def failures(run):
    failed = (each for each in run.json["results"] if each["status"] == "fail")
    return [(each["device"], each["check"], each["behaviour"]) for each in failed]


def sick(name, **details):
    saved = report(name, 2)
    gpu = saved["snapshot"]["devices"][2]
    gpu["details"] = gpu["details"] | details
    return saved


def with_gpu(stubs, *cards):
    if cards[0] is MI210:
        return gpus.amd(stubs, len(cards)).smi(*(MI210.at(1 + at) for at in range(len(cards))))
    return stubs.nvml(*cards).cuda(*cards)


@pytest.mark.parametrize(
    ("gpu", "settings", "behaviour"),
    [
        (H100, {"ecc_errors": 12}, "ecc-errors"),
        (H100, {"remap_pending": 1}, "row-remap-pending"),
        (H100, {"remap_failed": 1}, "row-remap-failed"),
        (H100, {"uncorrectable_rows": 512}, "remapped-rows-limit"),
        (H100, {"recovery_action": 3}, "recovery-needed"),
        (H100, {"recovery_action": 99}, "recovery-needed"),
        (H100, {"unrepairable": 1}, "memory-unrepairable"),
        (H100, {"unrepairable": 1, "versioned": 1}, "memory-unrepairable"),
        (H100, {"inforom_corrupt": 1}, "inforom-corrupt"),
        (V100, {"page_pending": 1}, "page-retirement-pending"),
        (T4, {"single_bit_pages": 60, "double_bit_pages": 3}, "retired-pages-limit"),
        (MI210, {"ecc_errors": 4}, "ecc-errors"),
        (MI210, {"deferred_errors": 1}, "memory-poisoned"),
        (MI210, {"retired_pages": 129}, "retired-pages-limit"),
    ],
)
def test_a_sick_gpu_fails_though_its_checks_pass(stubs, gpu, settings, behaviour):
    run = with_gpu(stubs, gpu).set(0, **settings).dtprobe(*ONE_CHECK)
    assert run.code == 1
    assert [each[1:] for each in failures(run)] == [("gpu-health", behaviour)]
    assert run.problems == [("warning", behaviour)]
    assert "during this run" not in run.results["gpu-health"]["reason"]
    assert run.results["bf16-to-f32"]["status"] == "pass"


@pytest.mark.parametrize(
    ("gpu", "settings", "warnings"),
    [
        (H100, {"uncorrectable_rows": 511, "lifetime_ecc_errors": 9, "versioned": 1}, []),
        (T4, {"single_bit_pages": 60, "double_bit_pages": 2}, []),
        (MI210, {"retired_pages": 128}, []),
        # Only root can read AMD's limit.
        (MI210, {"retired_pages": 500, "amdsmi_get_gpu_bad_page_threshold": 10}, []),
        (H100, {"sram_exceeded": 1}, ["sram-errors"]),
        (MI210, {"page_pending": 1}, ["page-retirement-pending"]),
    ],
)
def test_what_the_maker_allows_or_only_warns_of_passes(stubs, gpu, settings, warnings):
    run = with_gpu(stubs, gpu).set(0, **settings).dtprobe(*ONE_CHECK)
    assert run.code == 0
    assert run.problems == [("warning", code) for code in warnings]


@pytest.mark.parametrize("status", [3, 4, 13, 999])
def test_a_field_that_cannot_be_read_fails_no_gpu(stubs, status):
    calls = """GetTotalEccErrors GetRemappedRows GetRetiredPages GetRetiredPagesPendingStatus
        GetFieldValues GetUnrepairableMemoryFlag_v1 ValidateInforom GetSramEccErrorStatus"""
    refusals = {f"nvmlDevice{name}": status for name in calls.split()}
    run = with_gpu(stubs, H100).set(0, **refusals).dtprobe(*ONE_CHECK)
    assert (run.code, run.problems) == (0, [])


@pytest.mark.parametrize(
    ("gpu", "settings", "behaviour"),
    [
        (H100, {"after_remap_pending": 1}, "row-remap-pending"),
        # Without persistence mode, only the lifetime count outlasts the checks.
        (V100, {"lifetime_ecc_errors": 5, "after_lifetime_ecc_errors": 7}, "ecc-errors"),
        (MI210, {"after_deferred_errors": 2}, "memory-poisoned"),
    ],
)
def test_a_fault_that_the_checks_provoke_fails_that_gpu(stubs, tmp_path, gpu, settings, behaviour):
    run = with_gpu(stubs, gpu, gpu.at(0x70)).set(1, **settings).dtprobe(*ONE_CHECK)
    assert [(each[0][-2:], each[2]) for each in failures(run)] == [(":1", behaviour)]
    assert run.results["gpu-health"]["reason"].endswith("(new during this run)")
    again = run_checks(from_=save(tmp_path / "report.json", run.json))
    assert again.summary["fail"] == 1


@pytest.mark.parametrize("has_amdsmi", [False, True])
def test_a_pass_says_so_if_the_health_was_not_read(stubs, has_amdsmi):
    machine = with_gpu(stubs, MI210) if has_amdsmi else gpus.amd(stubs, 1)
    run = machine.dtprobe(*ONE_CHECK[:-1])
    assert run.code == 0
    assert ("the health of hip:0 was not read" in gpus.text(run)) != has_amdsmi


def test_a_fault_that_only_the_first_reading_shows_still_counts(stubs):
    run = with_gpu(stubs, H100).set(0, ecc_errors=2, after_ecc_errors=0).dtprobe(*ONE_CHECK)
    assert failures(run) == [("cuda:0", "gpu-health", "ecc-errors")]


def test_a_gpu_that_is_lost_after_its_checks_does_not_pass(stubs):
    with_gpu(stubs, H100, H100.at(0x70)).set(1, after_nvmlDeviceGetHandleByIndex_v2=15)
    run = stubs.dtprobe(*ONE_CHECK)
    assert run.code == 3
    [problem] = run.json["problems"]
    assert (problem["code"], problem["device"]) == ("health-unread", "cuda:1")
    assert problem["message"].endswith("the GPU has fallen off the bus")


def test_a_host_with_a_fault_stands_out_even_among_others_like_it(tmp_path):
    hosts = [sick("a", uncorrected_ecc_errors=3), sick("b", uncorrected_ecc_errors=1), sick("c")]
    run = cli("list", "--from", save(tmp_path / "hosts.json", *hosts))
    assert "2 stand out\n  a and b: its driver reports ecc-errors on cuda:1\n" in run.out


@pytest.mark.parametrize(("ecc", "changes"), [(False, [("on", "off")]), (True, []), (None, [])])
def test_ecc_that_is_switched_off_is_a_change(tmp_path, ecc, changes):
    baseline = save(tmp_path / "before", sick("node9", ecc=True))
    after = run_checks(from_=save(tmp_path / "after", sick("node9", ecc=ecc)), baseline=baseline)
    assert [(each.before, each.after) for each in after.changes] == changes
    assert after.exit_code == len(changes)


def test_a_fleet_names_a_host_whose_ecc_is_off(tmp_path):
    hosts = sick("a", ecc=True), sick("b", ecc=True), sick("c", ecc=False)
    [problem] = run_checks(from_=save(tmp_path / "hosts.json", *hosts)).problems
    assert problem.message == "c: ECC: off on cuda:1, where most similar hosts have on"


def test_a_saved_report_fails_and_the_metric_names_the_host(tmp_path):
    bad = sick("node9", uncorrected_ecc_errors=12)
    for hosts in ([bad], [report("node1", 2), bad]):
        path = save(tmp_path / "reports", *hosts)
        run = cli("verify", "--from", path, "--prometheus", tmp_path / "m.prom")
        assert run.code == 1
        sample = 'failed_check{run="m",host="node9",device="cuda:1",check="gpu-health"} 1'
        assert sample in (tmp_path / "m.prom").read_text()


def test_the_failure_is_counted_once_however_often_the_report_is_judged(tmp_path):
    once = run_checks(from_=save(tmp_path / "a", sick("node9", row_remap_failed=True)))
    twice = run_checks(from_=save(tmp_path / "b", once.to_dict()))
    assert twice.summary["fail"] == 1


def test_only_the_chosen_devices_count(tmp_path):
    path = save(tmp_path / "a", sick("node9", row_remap_pending=True))
    assert run_checks(from_=path, device="cuda:0").exit_code == 0


def test_a_repaired_gpu_is_no_change_from_its_baseline(tmp_path):
    before = run_checks(from_=save(tmp_path / "a", sick("node9", row_remap_pending=True)))
    baseline = save(tmp_path / "before", before.to_dict())
    after = run_checks(from_=save(tmp_path / "b", report("node9", 2)), baseline=baseline)
    assert after.exit_code == 0

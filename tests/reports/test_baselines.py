"""`--baseline` and `--from`, on the reports that 0.1.0 saved on an H100 and on real runs."""

import copy
import json
from datetime import datetime, timedelta, timezone
from xml.etree import ElementTree

import pytest

from dtprobe import InputError, run_checks
from tests import support
from tests.checks.conversions import faults
from tests.documents.saving import cli, result, save, unwrapped
from tests.policy.hosts import report
from tests.stubs import H100
from tests.support import ROOT, dtprobe

GOOD = report("good", 2)
FP8 = ("cuda:1", "f32-to-e4m3fn")
SAVED = ROOT / "tests/saved"


def edited(name="other", where=FP8, **fields):
    saved = report(name, 2, serial=5)
    result(saved, *where).update(fields)
    return saved


@pytest.fixture
def beside(tmp_path):
    def compare(saved, *options, baseline=GOOD, command="verify"):
        before, after = save(tmp_path / "before", baseline), save(tmp_path / "after", saved)
        return cli(command, "--from", after, "--baseline", before, *options)

    return compare


@pytest.mark.parametrize(
    ("where", "field", "before", "after"),
    [
        (FP8, "status", "pass", "skip"),
        (FP8, "route", "hardware", "software"),
        (("cpu", "f32-to-bf16"), "behaviour", "flushes-subnormals", "truncates"),
        (("cpu", "f32-to-bf16"), "differences", 16711678, 16711679),
    ],
)
def test_a_change_is_exit_1_with_before_and_after(beside, where, field, before, after):
    run = beside(edited(where=where, **{field: after}), "--json")
    change = dict(zip(("device", "check"), where, strict=True), host="other", field=field)
    assert run.code == 1
    assert run.json["changes"] == [change | {"before": before, "after": after}]


def test_a_device_or_a_check_that_is_gone_is_a_change(beside):
    saved = report("other", 1)
    saved["results"].remove(result(saved, "cpu", "f32-to-f16"))
    run = beside(saved)
    assert run.code == 1
    assert "cuda:1 gone (was NVIDIA H100 80GB HBM3)" in unwrapped(run.out)
    assert "cpu f32-to-f16 gone (was pass)" in unwrapped(run.out)
    assert run.out.splitlines()[-1].startswith("FAILED: 2 changes from the baseline;")


def test_a_device_that_is_left_out_is_gone_only_if_it_is_not_there(beside):
    run = beside(report("other", 2), "-d", "cuda:0", "--json")
    assert run.code == 0
    assert run.problems == [("warning", "not-compared")]
    assert "cpu and cuda:1" in run.err
    run = beside(report("other", 1), "-d", "cuda:0", "--json")
    assert run.code == 1
    assert [each["device"] for each in run.json["changes"]] == ["cuda:1"]


@pytest.mark.parametrize(("gpus", "gone"), [(2, []), (1, ["cuda:1"])])
def test_a_run_on_the_cpu_alone_looks_for_the_baselines_gpus(tmp_path, stubs, gpus, gone):
    support.package("llvmlite")
    saved = GOOD | {"results": [each for each in GOOD["results"] if each["device"] != "cpu"]}
    words = ("-d", "cpu", "--check", "f32-to-f16", "--baseline", save(tmp_path / "good", saved))
    run = stubs.nvml(*[H100] * gpus).dtprobe("verify", *words, "--json")
    assert run.code == len(gone)
    assert [each["device"] for each in run.json["changes"]] == gone


def test_hosts_that_pass_with_fewer_gpus_or_a_skip_are_named(tmp_path):
    hosts = [report(f"n{at}", gpus) for at, gpus in enumerate([2, 2, 2, 2, 1, 1, 0])]
    saved = save(tmp_path / "all", *hosts, edited("skips", status="skip"))
    run = cli("verify", "--from", saved)
    assert run.code == 0
    for words in ("n4 and n5: GPUs checked: 1,", "n6: GPUs checked: none,", "skips/cuda:1: unlike"):
        assert words in unwrapped(run.err)


def test_another_library_is_a_likely_cause(beside):
    saved = GOOD | {"results": [each | {"via": "torch"} for each in GOOD["results"]]}
    assert "Likely causes via: native -> torch" in unwrapped(beside(saved).out)


def test_new_checks_other_samples_timings_and_names_are_no_change(beside):
    saved = edited(inputs=5, exhaustive=False, differences=7, seconds=99.0, instruction="another")
    saved["results"].append(result(saved, *FP8) | {"check": "a-new-one"})
    saved["dtprobe"] = "9.0"
    run = beside(saved, "--json")
    assert run.code == 0
    assert run.json["changes"] == []
    assert run.json["likely_causes"] == []


def test_a_gpu_that_the_baseline_lacks_is_held_to_its_like(beside):
    run = beside(edited(route="software"), "--json", baseline=report("small", 1))
    assert [each["device"] for each in run.json["changes"]] == ["cuda:1"]


def test_the_software_that_differs_is_shown_as_the_likely_cause(beside):
    before = json.loads((SAVED / "captured-h100-report-torch-0.1.0.json").read_text())
    after = copy.deepcopy(before)
    saturates = {"status": "deviates", "behaviour": "saturates", "differences": 8}
    result(after, "cuda:0", "f32-to-e4m3fn").update(saturates)
    after["versions"]["cuda:0"]["torch"] = "2.13.0"
    after["snapshot"]["devices"][1]["details"]["driver_version"] = "590.1"
    after["snapshot"]["environment"] = {"NVIDIA_TF32_OVERRIDE": "0"}
    run = beside(after, baseline=before)
    assert (
        "cuda:0 f32-to-e4m3fn status: pass -> deviates behaviour: none -> saturates Likely causes "
        "torch: 2.11.0+cu130 -> 2.13.0 driver: 580.178.04 -> 590.1 "
        "NVIDIA_TF32_OVERRIDE: unset -> 0 FAILED"
    ) in unwrapped(run.out)


def test_strict_accepts_only_the_deviations_of_the_baseline(beside, tmp_path):
    assert cli("verify", "--from", save(tmp_path / "r", GOOD), "--strict").code == 1
    assert beside(report("other", 2), "--strict").code == 0
    saved = report("other", 2)
    saved["results"].append(result(saved, "cpu", "f32-to-bf16") | {"check": "a-new-one"})
    assert beside(saved).code == 0
    assert beside(saved, "--strict").code == 1


def test_a_failure_is_never_accepted(beside):
    failing = edited(status="fail", differences=1)
    assert beside(failing, baseline=failing).code == 1


def test_a_live_run_is_held_to_an_earlier_one(tmp_path):
    words = ("verify", "-d", "cpu", "--check", "bf16-to-f32,fma-f32")
    before = save(tmp_path / "before", run_checks(device="cpu", checks=words[-1]).to_dict())
    again = run_checks(device="cpu", checks=words[-1], seed=7, baseline=before)
    assert again.exit_code == 0
    assert again.changes == (())
    assert again.baseline.file == str(before)
    reports = ("--junit", tmp_path / "j", "--markdown", tmp_path / "m")
    run = dtprobe(*words, "--baseline", before, *reports, prelude=faults.prelude("relabels"))
    assert run.code == 1
    assert "status: pass -> fail" in run.out
    suite = ElementTree.parse(tmp_path / "j").find("testsuite[@name='baseline']")
    assert suite.get("failures") == "1"
    assert "| cpu bf16-to-f32 | status: pass -&gt; fail" in (tmp_path / "m").read_text()


def test_a_real_upgrade_of_a_library_is_a_change(tmp_path):
    old = support.interpreter(
        tmp_path, f"import sys; sys.path.insert(0, {str(support.tool('ml_dtypes-0.6'))!r})"
    )
    asked = {"via": "ml_dtypes", "checks": "f64-to-bf16"}
    before = save(tmp_path / "before", run_checks(**asked, python=old).to_dict())
    after = run_checks(**asked, baseline=before)
    assert after.exit_code == 1
    assert after.changes[0].before == "deviates"
    assert after.changes[0].after == "pass"
    assert [(each.name, each.before) for each in after.likely_causes] == [("ml_dtypes", "0.6.0")]


def test_a_baseline_that_cannot_serve_is_refused_before_the_work(tmp_path):
    for path, cause in (
        (tmp_path / "none", "No such file"),
        (SAVED / "captured-h100-report-torch-0.1.0.json", "made with --via torch"),
        (SAVED / "captured-h100-matmul-torch-0.1.0.json", "not a dtprobe report"),
        (save(tmp_path / "empty", GOOD | {"results": []}), "no check ran"),
        (save(tmp_path / "twice", GOOD, GOOD), "two reports of good"),
    ):
        with pytest.raises(InputError, match=cause):
            run_checks(baseline=path, progress=pytest.fail)


def test_of_several_baselines_each_host_has_its_own(tmp_path):
    before = save(tmp_path / "before", GOOD, edited(route="software"), report("gone"))
    after = save(tmp_path / "after", GOOD, edited(route="software"), report("new"))
    found = run_checks(from_=after, baseline=before)
    assert [(each.host, each.field) for each in found.changes] == [("gone", "host")]
    assert [each.verdict for each in found.hosts] == ["ok", "ok", "incomplete"]


def ago(**span):
    return (datetime.now(timezone.utc) - timedelta(**span)).isoformat()


def test_a_fleet_is_its_groups_and_then_the_bad_hosts_by_name(tmp_path):
    hosts = [report(f"node{at}", 2, serial=at) for at in range(30)]
    lines = cli("verify", "--from", save(tmp_path / "r", *hosts)).out.splitlines()
    assert lines[0].startswith("ok: 30 hosts like node0")
    assert len(lines) <= 4
    assert lines[-1] == "OK: 30 ok of 30 hosts"
    hosts.append(report("dusty", 2, created=ago(days=2)))
    hosts.append(edited("hung", status="error", reason="timed out"))
    assert cli("verify", "--from", save(tmp_path / "r", *hosts)).code == 3
    hosts.append(edited("faulty", status="fail", faulty_units=[37]))
    files = ("--junit", tmp_path / "j", "--markdown", tmp_path / "m", "--max-age", "1d")
    run = cli("verify", "--from", save(tmp_path / "r", *hosts), *files)
    assert run.code == 1
    assert max(map(len, run.out.splitlines())) <= 80
    assert unwrapped(run.out).endswith(
        "Failed faulty cuda:1: a failure in f32-to-e4m3fn (unit 37) Incomplete hung cuda:1: timed "
        "out Stale dusty the report is stale: older than 1d "
        "FAILED: 1 failed, 1 incomplete, 1 stale, 30 ok of 33 hosts"
    )
    cases = ElementTree.parse(tmp_path / "j").iter("testcase")
    bad = {case.get("name"): case[0].tag for case in cases if len(case)}
    assert bad == {"dusty": "error", "hung": "error", "faulty": "failure"}
    assert "| dusty | stale |" in (tmp_path / "m").read_text()


def test_a_fleets_document_has_every_host_and_what_did_not_pass(tmp_path):
    run = cli("verify", "--json", "--from", save(tmp_path / "r", GOOD, edited(status="fail")))
    assert [(h["host"], h["verdict"]) for h in run.json["hosts"]] == [
        ("good", "ok"),
        ("other", "failed"),
    ]
    assert [r["host"] for r in run.json["results"] if r["status"] == "fail"] == ["other"]
    assert run.json["summary"]["pass"] == 2 * len(GOOD["results"]) - 3
    assert cli("verify", "--from", save(tmp_path / "sum", run.json)).refused("several hosts")


def test_like_devices_that_differ_are_named_though_each_passes(tmp_path):
    for hosts in ([GOOD, edited(route="software")], [edited(route="software")]):
        run = cli("verify", "--from", save(tmp_path / "r", *hosts))
        assert run.code == 0
        assert "other/cuda:1: unlike" in run.err
        assert "f32-to-e4m3fn (route software, not hardware)" in unwrapped(run.err)
    another = edited(route="software")
    another["snapshot"]["devices"][2]["name"] = "Another GPU"
    assert "unlike" not in cli("verify", "--from", save(tmp_path / "r", GOOD, another)).err


INTERRUPTED = {"severity": "error", "code": "interrupted", "message": "the run was interrupted"}


@pytest.mark.parametrize(
    ("saved", "code"),
    [
        (GOOD | {"problems": [INTERRUPTED]}, 3),
        (GOOD | {"results": []}, 3),
        (GOOD | {"summary": GOOD["summary"] | {"strict": True}}, 1),
        (edited(status="fail"), 1),
    ],
)
def test_a_saved_run_is_judged_by_its_results_and_stays_so(tmp_path, saved, code):
    assert run_checks(from_=save(tmp_path / "two", saved, GOOD)).exit_code == code
    once = run_checks(from_=save(tmp_path / "one", saved))
    twice = run_checks(from_=save(tmp_path / "one", once.to_dict()))
    assert once.exit_code == code
    assert twice.exit_code == code
    assert twice.created == saved["created"]


def test_a_change_that_a_host_found_stays_a_failure(beside, tmp_path):
    saved = beside(edited(route="software"), "--json").json
    assert run_checks(from_=save(tmp_path / "r", saved, GOOD)).exit_code == 1


def test_devices_can_be_chosen_among_saved_results(tmp_path):
    path = save(tmp_path / "r", edited(status="fail"))
    codes = [run_checks(from_=path, device=d).exit_code for d in ("cuda:0", "gpu", "cuda:7")]
    assert codes == [0, 1, 3]
    assert run_checks(from_=save(path, GOOD, report("bare", 0)), device="gpu").exit_code == 3


@pytest.mark.parametrize(
    ("created", "age", "code"),
    [
        (timedelta(minutes=89), "1h30m", 0),
        (timedelta(minutes=91), "5400", 3),
        (timedelta(days=6), "1 week", 0),
        (timedelta(days=2), timedelta(days=1), 3),
        (timedelta(days=-2), "7d", 3),
        (None, "7d", 3),
        ("yesterday", "7d", 3),
    ],
)
def test_an_old_report_or_one_of_unknown_age_is_stale(tmp_path, created, age, code):
    created = ago(seconds=created.total_seconds()) if isinstance(created, timedelta) else created
    path = save(tmp_path / "r", GOOD | {"created": created})
    assert run_checks(from_=path, max_age=age).exit_code == code
    assert run_checks(from_=path).exit_code == 0


def test_options_that_could_have_no_effect_are_refused(tmp_path):
    path = save(tmp_path / "r", GOOD)
    for age in ("", "0", "-1h", "1h30", "5ms", "soon", "1e3", "nan"):
        assert cli("verify", "--from", path, "--max-age", age).refused("--max-age cannot be")
    assert cli("verify", "--max-age", "1h").refused("without --from")
    assert cli("verify", "--from", path, "--via", "torch", "-f", "f16").refused(
        "--format and --via"
    )


def test_what_0_1_0_took_for_an_instruction_is_no_change(beside):
    after = edited(where=("cuda:0", "bf16-to-f32"), route="software", instruction=None)
    assert beside(after, baseline=GOOD | {"created": None}).code == 0
    assert beside(after).code == 1


MATMUL = json.loads((SAVED / "captured-h100-matmul-torch-0.1.0.json").read_text())


@pytest.mark.parametrize(
    ("fields", "changed"),
    [
        ({"gflops": 1.0, "size": 64, "error_over_bound": 0.5, "speedup_over_f32": 0.1}, []),
        ({"input_bits": 11, "accumulator_rounding": None}, [("input_bits", 24, 11)]),
        ({"flushes_inputs": True}, [("flushes_inputs", False, True)]),
        ({"accumulator_fraction_bits": 13}, [("accumulator_fraction_bits", 23, 13)]),
    ],
)
def test_a_products_precision_is_held_and_its_speed_is_not(beside, fields, changed):
    after = copy.deepcopy(MATMUL)
    after["results"][0].update(fields)
    for each in after["results"]:
        each["version"] = "2.13.0"
    run = beside(after, "--json", baseline=MATMUL, command="matmul")
    assert [(c["field"], c["before"], c["after"]) for c in run.json["changes"]] == changed
    assert run.code == len(changed)
    assert [cause["after"] for cause in run.json["likely_causes"]] == ["2.13.0"] * len(changed)


def test_saved_products_are_judged_and_named_by_their_files(tmp_path):
    failing = copy.deepcopy(MATMUL)
    failing["results"][0]["status"] = "fail"
    save(tmp_path / "good.json", MATMUL)
    save(tmp_path / "bad.json", failing)
    run = cli("matmul", "--from", tmp_path)
    assert run.code == 1
    assert "bad.jsoncuda:0:afailureinf32" in "".join(run.out.split())


def audit_report(*results):
    common = {"device": "cpu", "via": "torch"}
    header = {"kind": "audit", "schema_version": 1, "problems": []}
    return header | {"results": [common | each for each in results]}


ADD, MM = ({"operation": name, "status": "pass"} for name in ("add", "mm"))
OVERFLOW = MM | {"status": "fail", "cause": "overflow", "format": "f16", "module": "head"}


@pytest.mark.parametrize(
    ("before", "after", "change"),
    [
        ([ADD, MM], [OVERFLOW, ADD], "cpu mm f16 in head status: pass -> fail"),
        ([OVERFLOW, ADD], [ADD, MM], "cpu mm f16 in head status: fail -> pass"),
        ([ADD], [OVERFLOW, ADD], "cpu mm f16 in head status: none -> fail"),
        ([ADD, MM], [ADD], "cpu mm gone (was pass)"),
    ],
)
def test_an_audited_operation_keeps_its_identity_when_it_fails(beside, before, after, change):
    run = beside(audit_report(*after), baseline=audit_report(*before), command="audit")
    assert change in unwrapped(run.out)
    assert run.out.splitlines()[-1].startswith("FAILED: 1 change from the baseline")


def test_an_audit_says_that_its_baseline_compares_no_values(beside):
    run = beside(audit_report(MM), baseline=audit_report(MM), command="audit")
    assert "no change from the baseline (it compares verdicts, not values)" in run.out

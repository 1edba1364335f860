"""Slow devices are named, in a host and in a fleet, and `--min-rate` makes that a gate."""

import copy
import json
import shlex

import pytest

from dtprobe import InputError, measure_matmul, run_checks
from tests.checks.memory import gpus
from tests.documents.saving import cli, save, unwrapped
from tests.support import ROOT

SAVED = ROOT / "tests/saved"
H100 = json.loads((SAVED / "captured-h100-matmul-0.2.0.json").read_text())
BURN_IN = json.loads((SAVED / "captured-h200-burn-in-0.3.0.json").read_text())


def host(name, *shares, only=None, model=None):
    """A real report, with one H100 for each share of the real one's rates."""
    report = copy.deepcopy(H100)
    snapshot = report["snapshot"]
    [gpu] = [each for each in snapshot["devices"] if each["kind"] == "gpu"]
    results = [each for each in report["results"] if each["device"] == gpu["id"]]
    snapshot["host"], snapshot["devices"], report["results"] = name, [], []
    report["conclusions"] = []
    for index, share in enumerate(shares):
        own = {"id": f"cuda:{index}", "name": model or gpu["name"], "uuid": f"GPU-{name}-{index}"}
        snapshot["devices"].append(gpu | own)
        for result in results:
            gflops = result["gflops"] * (share if only in (None, result["format"]) else 1)
            report["results"].append(result | {"device": own["id"], "gflops": gflops})
    return report


def judged(tmp_path, *reports, options=()):
    return cli("matmul", "--json", "--from", save(tmp_path / "fleet.json", *reports), *options)


def messages(run):
    return [problem["message"] for problem in run.json["problems"]]


def verdicts(run):
    return {each["host"]: each["verdict"] for each in run.json["hosts"]}


def test_a_host_at_a_quarter_of_its_fleets_rate_is_named(tmp_path):
    run = judged(tmp_path, host("a", 1), host("b", 0.25), host("c", 1), host("d", 0.9))
    assert run.code == 0
    assert run.problems == [("warning", "slow-device")]
    assert messages(run)[0].startswith("b: cuda:0 is slow: ")
    assert "ran at 25% of the median rate of 4 identical devices" in messages(run)[0]


def test_the_last_line_of_a_fleet_with_a_slow_host_is_not_a_bare_ok(tmp_path):
    fleet = save(tmp_path / "fleet.json", host("a", 1), host("b", 0.25), host("c", 1))
    last_line = cli("matmul", "--from", fleet).out.splitlines()[-1]
    assert last_line == "OK: 3 ok of 3 hosts; see the warning [slow-device]"


def test_one_slow_format_on_one_gpu_of_a_host_is_named(tmp_path):
    run = judged(tmp_path, host("a", 1, 1, 0.5, 1, only="bf16"))
    assert messages(run) == [
        "cuda:2 is slow: bf16 ran at 50% of the median rate of 4 identical devices"
    ]


def test_the_slower_of_two_is_named(tmp_path):
    assert messages(judged(tmp_path, host("a", 0.6, 1)))[0].startswith("cuda:0 is slow")


def test_another_model_is_not_slow(tmp_path):
    run = judged(tmp_path, host("a", 1, 1), host("b", 0.2, model="NVIDIA H100 PCIe"))
    assert ("warning", "slow-device") not in run.problems


@pytest.mark.parametrize(("lacks_avx512", "is_named"), [(True, False), (False, True)])
def test_an_older_cpu_with_the_same_name_is_not_slow(tmp_path, lacks_avx512, is_named):
    other = copy.deepcopy(H100)
    other["snapshot"]["host"] = "other"
    [cpu] = [each for each in other["snapshot"]["devices"] if each["kind"] == "cpu"]
    # 0.1.0 also saved "smep", which says nothing about a CPU's speed.
    kept = [each for each in cpu["features"] if not (lacks_avx512 and "avx512" in each)]
    cpu["features"] = [*kept, "smep"]
    for result in other["results"]:
        if result["device"] == "cpu" and result["gflops"]:
            result["gflops"] /= 3
    assert (("warning", "slow-device") in judged(tmp_path, H100, other).problems) == is_named


def test_a_report_that_is_judged_twice_names_the_device_once(tmp_path):
    once = judged(tmp_path, host("a", 1, 0.5, 1)).json
    assert judged(tmp_path, once).problems == [("warning", "slow-device")]


def test_a_long_list_of_slow_devices_is_cut_to_their_names(tmp_path):
    fleet = [host(f"n{at}", 0.3 if at < 22 else 1) for at in range(50)]
    run = judged(tmp_path, *fleet)
    assert len(messages(run)) == 21
    assert messages(run)[-1] == "these are slow too: n20/cuda:0 and n21/cuda:0"


@pytest.mark.parametrize(
    ("share", "verdict"), [("0.8", "failed"), ("76%", "failed"), ("0.75", "ok")]
)
def test_the_gate_fails_a_host_below_that_share_of_the_median(tmp_path, share, verdict):
    fleet = host("a", 0.75), host("b", 1), host("c", 1)
    run = judged(tmp_path, *fleet, options=("--min-rate", share))
    assert verdicts(run) == {"a": verdict, "b": "ok", "c": "ok"}
    assert run.code == (1 if verdict == "failed" else 0)


def test_the_gate_compares_with_the_baseline_when_the_whole_fleet_is_slow(tmp_path):
    options = ("--baseline", save(tmp_path / "good.json", host("a", 1)))
    fleet = host("a", 0.5, only="f16"), host("b", 0.5, only="f16")
    assert judged(tmp_path, *fleet, options=options).code == 0
    run = judged(tmp_path, *fleet, options=(*options, "--min-rate", "0.8"))
    assert verdicts(run) == {"a": "failed", "b": "failed"}
    assert {(r["format"], r["behaviour"]) for r in run.json["results"]} == {("f16", "too-slow")}
    assert run.json["results"][0]["reason"].startswith("it ran at 50% of the baseline's rate")


def test_a_baseline_from_0_1_0_serves_though_it_describes_no_device():
    words = ("matmul", "--json", "--from", SAVED / "captured-h100-matmul-torch-0.1.0.json")
    run = cli(
        *words, "--baseline", SAVED / "captured-h100-matmul-torch-0.2.0.json", "--min-rate", "0.9"
    )
    assert "bf16" in {r["format"] for r in run.json["results"] if r.get("behaviour") == "too-slow"}


def test_a_gate_with_nothing_to_compare_is_not_passed(tmp_path):
    run = judged(tmp_path, host("a", 1), options=("--min-rate", "0.8"))
    assert run.code == 3
    assert run.problems == [("error", "rate-not-compared")]


def test_a_gpu_with_no_like_is_named_as_not_gated(tmp_path):
    fleet = host("a", 1, 1), host("b", 1, model="NVIDIA H100 PCIe")
    run = judged(tmp_path, *fleet, options=("--min-rate", "0.8"))
    assert run.code == 0
    assert "--min-rate had nothing to compare with for b/cuda:0" in messages(run)


@pytest.mark.parametrize("given", [0, -1, 80, 1.01, "101%", "nan", "fast", "", True])
def test_what_is_no_share_is_refused(given):
    with pytest.raises(InputError, match="--min-rate"):
        measure_matmul(min_rate=given)


def test_a_slow_gpu_that_was_shared_says_so(tmp_path):
    report = host("a", 1, 0.4)
    report["conditions"] = {
        "cuda:1": {"samples": 9, "other_jobs": 1, "throttle_reasons": {"thermal": 3}}
    }
    cause = "another job shared the GPU, and it was throttled by heat in 3 of 9 samples"
    assert messages(judged(tmp_path, report))[0].endswith(cause)


def test_a_real_gpu_that_was_shared_failed_the_gate_with_that_reason():
    run = cli("matmul", "--from", SAVED / "captured-h200-matmul-shared-0.3.0.json")
    assert run.code == 1
    assert "Matmuls in bf16 are right, but too slow." in run.out
    assert "wrong" not in run.out
    assert "--min-rate asks for 80%; another job shared the GPU" in unwrapped(run.out)


def test_a_burn_in_names_a_slow_host_too(tmp_path):
    slow = copy.deepcopy(BURN_IN)
    slow["snapshot"]["host"] = "slow"
    for result in slow["results"]:
        result["operations"] = result["operations"] and result["operations"] // 4
    run = cli("verify", "--json", "--from", save(tmp_path / "fleet.json", BURN_IN, slow))
    assert messages(run)[0].startswith("slow: cuda:0 is slow")


def test_a_live_gpu_that_is_slower_than_its_twin_fails_the_gate(stubs):
    prelude = """
from dtprobe.backends.driver_runtime import DriverRuntime
launch = DriverRuntime._launch
DriverRuntime._launch = lambda self, *given: launch(self, *given) * (20 if self._index else 1)
"""
    words = ("matmul", "--json", "-d", "gpu", "-f", "f32", "--min-rate", "0.3")
    run = gpus.nvidia(stubs, 2).dtprobe(*words, prelude=prelude)
    assert gpus.statuses(run) == {"cuda:0": "pass", "cuda:1": "fail"}
    assert run.json["summary"]["fail"] == 1


@pytest.mark.parametrize(("slow", "with_baseline"), [((1, 0.5), False), ((0.5, 0.5), True)])
def test_a_slow_burn_in_fails_and_so_does_its_repeat_until_it_is_cured(
    stubs, tmp_path, slow, with_baseline
):
    def run(speeds, *words):
        return stubs.dtprobe(*words, "--json", prelude=gpus.running_at(speeds))

    gpus.nvidia(stubs, 2)
    words = ["verify", "-d", "gpu", "--check", "fma-f32,copy-host", "--duration", "0.4s"]
    if with_baseline:
        words += ["--baseline", save(tmp_path / "my good.json", run((1, 1), *words).json)]
    gated = run(slow, *words, "--min-rate", "80%")
    assert gated.code == 1
    failure = gated.results["fma-f32"]
    assert (failure["device"], failure["behaviour"]) == ("cuda:1", "too-slow")
    repeat = shlex.split(failure["repeat"])[1:]
    assert run(slow, *repeat).results["fma-f32"]["behaviour"] == "too-slow"
    assert run((1, 1), *repeat).code == 0


def test_a_host_that_is_slower_than_the_fleet_is_repeated_against_another_host(tmp_path):
    for name, share in (("a", 0.5), ("b", 1)):
        save(tmp_path / f"{name}.json", host(name, share) | {"repeat": "dtprobe matmul"})
    run = cli("matmul", "--json", "--from", tmp_path, "--min-rate", "0.8")
    repeat = f"dtprobe matmul -d cuda:0 --baseline {tmp_path / 'b.json'} --min-rate 0.8"
    assert {each["repeat"] for each in run.json["results"]} == {repeat}


def test_verifys_gate_needs_a_burn_in():
    with pytest.raises(InputError, match="--min-rate needs a burn-in"):
        run_checks(min_rate=0.8)
    run = cli("verify", "--from", SAVED / "captured-h200-report-0.3.0.json", "--min-rate", "0.8")
    assert run.code == 3
    assert "no result that was timed" in unwrapped(run.err + run.out)


@pytest.mark.parametrize("fleet", [[("a", 1, 0.5)], [("a", 0.5, 0.5), ("b", 1, 1), ("c", 1, 1)]])
def test_a_slow_device_has_a_metric_without_a_gate(tmp_path, fleet):
    metrics = tmp_path / "m.prom"
    run = judged(tmp_path, *(host(*each) for each in fleet), options=("--prometheus", metrics))
    assert run.code == 0
    text = metrics.read_text()
    assert 'device_warning{run="m",host="a",device="cuda:1",code="slow-device"} 1' in text
    assert text.count("device_warning{") == fleet[0].count(0.5)


def test_a_count_too_large_for_a_float_is_not_timed(tmp_path):
    report = copy.deepcopy(BURN_IN)
    for result in report["results"]:
        result["operations"] = result["operations"] and 10**400
    assert cli("verify", "--from", save(tmp_path / "report.json", report)).code == 0

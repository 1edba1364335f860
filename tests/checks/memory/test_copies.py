"""`copy-host` and `copy-peer`, against stub drivers whose copies go wrong."""

from itertools import permutations

import pytest

from tests.checks.memory import gpus
from tests.stubs import H100
from tests.support import dtprobe

HOST = ("verify", "--json", "--check", "copy-host")
PEER = ("verify", "--json", "--check", "copy-peer")
VENDORS = {"cuda": gpus.nvidia, "hip": gpus.amd}


@pytest.mark.parametrize("api", VENDORS)
def test_sound_copies_pass_in_both_directions_and_leave_the_cpu_out(stubs, api):
    run = VENDORS[api](stubs).dtprobe(*HOST)
    assert gpus.statuses(run) == {f"{api}:0": "pass"}
    assert len(run.results["copy-host"]["forms"]) == 4
    assert run.results["copy-host"]["bytes"] == 4 << 20


@pytest.mark.parametrize(
    ("fault", "copies"),
    [
        ({"upload_fault": "any"}, "copies from pageable host memory to cuda:0 and copies from "
                                  "page-locked host memory to cuda:0"),
        ({"download_fault": "page-locked"}, "copies from cuda:0 to page-locked host memory"),
        ({"download_fault": "any", "idle": 1}, "copies to cuda:0 and back"),
    ],
)  # fmt: skip
def test_a_damaged_copy_names_its_direction(stubs, fault, copies):
    run = gpus.nvidia(stubs).set(**fault).dtprobe(*HOST)
    assert run.code == 1
    assert run.results["copy-host"]["reason"].startswith(f"data is damaged by {copies}: bit 61")
    assert run.results["copy-host"]["first_wrong_offset"] == (4 << 20) - 8


@pytest.mark.parametrize("direction", ["upload_fault", "download_fault"])
@pytest.mark.parametrize(("fault", "offset"), [("tail", (4 << 20) - 8), ("drop", 60_000)])
def test_a_copy_that_stops_early_is_lost_from_that_offset(stubs, direction, fault, offset):
    result = gpus.nvidia(stubs).set(**{direction: fault}).dtprobe(*HOST).results["copy-host"]
    assert result["behaviour"] == "lost"
    assert result["reason"].endswith(f"the data from offset {offset:#x} to the end did not arrive")


@pytest.mark.parametrize("direction", ["upload_fault", "download_fault"])
def test_a_driver_that_copies_nothing_at_all_fails(stubs, direction):
    run = gpus.nvidia(stubs).set(**{direction: "drop-all"}).dtprobe(*HOST)
    assert run.results["copy-host"]["status"] == "fail"


def test_sound_copies_with_a_kernel_that_does_nothing_are_an_error(stubs):
    assert gpus.nvidia(stubs).set(idle=1).dtprobe(*HOST).code == 3


def test_a_copy_to_the_gpu_that_hangs_costs_only_that_check(stubs):
    prelude = "from dtprobe.checks.memory import names\nnames.COPY_TIMEOUT = 1"
    gpus.nvidia(stubs).set(cuMemHostAlloc="hang")
    run = stubs.dtprobe(*HOST, "--check", "bf16-to-f32", "-d", "gpu", prelude=prelude)
    assert run.results["copy-host"]["reason"] == "copy-host did not finish within 1 s"
    assert run.results["bf16-to-f32"]["status"] == "pass"


@pytest.mark.parametrize(("api", "call"), [("cuda", "cuMemcpyPeer"), ("hip", "hipMemcpyPeer")])
def test_each_ordered_pair_is_copied_and_accessed_directly(stubs, api, call):
    run = VENDORS[api](stubs, 3).dtprobe(*PEER)
    assert gpus.statuses(run) == {f"{api}:{index}": "pass" for index in range(3)}
    assert {pair for _, pair in stubs.calls(call)} == {
        10 * a + b for a, b in permutations(range(3), 2)
    }
    middle = run.json["results"][1]
    assert middle["peers"] == [f"{api}:0", f"{api}:2"]
    assert middle["inputs"] * 8 == 2 * 3 * 2 * middle["bytes"]


@pytest.mark.parametrize(
    ("fault", "behaviour", "way"),
    [
        ("drop", "lost", "the driver's copy from cuda:1 to cuda:2"),
        ("tail", "lost", "the driver's copy from cuda:1 to cuda:2"),
        ("astray", "lost", "the driver's copy from cuda:1 to cuda:2"),
        ("flip", "flipped-bit", "the driver's copy from cuda:1 to cuda:2"),
        ("write", "zeros", "direct writes by cuda:1 to cuda:2"),
        ("read", "zeros", "direct reads by cuda:1 from cuda:2"),
    ],
)
def test_a_failure_names_the_pair_and_the_way(stubs, fault, behaviour, way):
    run = gpus.nvidia(stubs, 3).set(1, bad_peer=2, peer_fault=fault).dtprobe(*PEER)
    assert gpus.statuses(run) == {"cuda:0": "pass", "cuda:1": "fail", "cuda:2": "pass"}
    result = run.json["results"][1]
    assert result["behaviour"] == behaviour
    assert result["reason"].startswith(f"data is damaged by {way}: ")
    assert result["faulty_peers"] == ["cuda:2"]
    assert result["repeat"] == "dtprobe verify -d cuda:1,cuda:2 --check copy-peer"


@pytest.mark.parametrize(
    ("fault", "ending"), [("hang", "did not finish within 2 s"), ("crash", "crashed with SIGSEGV")]
)
def test_a_pair_that_hangs_or_crashes_is_named_and_the_others_go_on(stubs, fault, ending):
    prelude = "from dtprobe.checks.memory import names\nnames.COPY_TIMEOUT = 2"
    gpus.nvidia(stubs, 3).set(1, bad_peer=2, peer_fault=fault)
    run = stubs.dtprobe(*PEER, prelude=prelude)
    assert run.code == 3
    assert gpus.statuses(run) == {"cuda:0": "pass", "cuda:1": "error", "cuda:2": "pass"}
    assert run.json["results"][1]["reason"] == f"the driver's copy from cuda:1 to cuda:2 {ending}"


@pytest.mark.parametrize(
    "fault",
    [{"cuDevicePrimaryCtxRetain": 46}, {"cuMemAlloc_v2": "crash"}, {"cuda_uuid": "ab" * 16}],
)
def test_a_gpu_that_cannot_be_opened_is_left_out_of_the_others_pairs(stubs, fault):
    run = gpus.nvidia(stubs, 3).set(1, **fault).dtprobe(*PEER)
    assert gpus.statuses(run) == {"cuda:0": "pass", "cuda:1": "error", "cuda:2": "pass"}
    assert run.json["results"][0]["peers"] == ["cuda:2"]


def test_a_gpu_that_receives_badly_is_named_though_only_its_senders_fail(stubs):
    gpus.nvidia(stubs, 3).set(bad_peer=1, peer_fault="flip")
    run = stubs.dtprobe("verify", "--check", "copy-peer")
    assert "Every damaged copy involves cuda:1." in gpus.text(run)
    assert run.out.splitlines()[-1].startswith("FAILED: bad copies with cuda:1; 2 fail, 1 pass")


def test_one_bad_pair_puts_the_blame_on_neither_gpu(stubs):
    gpus.nvidia(stubs, 3).set(0, bad_peer=1, peer_fault="flip")
    run = stubs.set(1, bad_peer=0, peer_fault="flip").dtprobe("verify", "--check", "copy-peer")
    assert run.out.splitlines()[-1].startswith("FAILED: 2 fail, 1 pass")


def test_without_direct_access_the_drivers_copy_is_checked_and_the_text_says_so(stubs):
    run = gpus.nvidia(stubs, 2).set(no_peer_access=1).dtprobe("verify", "--check", "copy-peer")
    assert run.code == 0
    assert "by the driver, which offers no direct access" in gpus.text(run)


def test_only_the_chosen_gpus_are_touched(stubs):
    run = gpus.nvidia(stubs, 3).dtprobe(*PEER, "-d", "cuda:0,cuda:2")
    assert run.code == 0
    assert {gpu for _, gpu in stubs.calls("cuDevicePrimaryCtxRetain")} == {0, 2}


def test_mig_slices_are_not_peers(stubs):
    stubs.nvml(H100).cuda(*stubs.slices(0, 0, 1))
    assert set(gpus.statuses(stubs.dtprobe(*PEER)).values()) == {"skip"}


@pytest.mark.parametrize("check", ["copy-host", "copy-peer", "shared-memory"])
def test_on_a_cpu_a_named_check_is_skipped_with_the_reason(check):
    run = dtprobe("verify", "--json", "-d", "cpu", "--check", check)
    assert run.code == 3
    assert run.results[check]["status"] == "skip"


def test_choosing_one_gpu_of_the_baseline_is_no_change(stubs, tmp_path):
    both = gpus.nvidia(stubs, 2).dtprobe(*HOST, "--check", "copy-peer")
    (tmp_path / "good.json").write_text(both.out)
    run = stubs.dtprobe(*HOST, "-d", "cuda:1", "--baseline", tmp_path / "good.json")
    assert run.json["changes"] == []


def test_ctrl_c_before_the_pairs_leaves_none_of_them_unreported(stubs):
    prelude = """
from dtprobe.runner import processes
def interrupt(*_):
    raise KeyboardInterrupt
processes._run_together = interrupt
"""
    run = gpus.nvidia(stubs, 2).dtprobe(*PEER, prelude=prelude)
    assert run.code == 130
    assert [result["reason"] for result in run.json["results"]] == ["interrupted"] * 2


@pytest.mark.parametrize("api", VENDORS)
def test_an_ecc_error_in_a_copy_between_gpus_is_a_failure_of_that_pair(stubs, api):
    run = VENDORS[api](stubs, 3).set(1, bad_peer=2, peer_fault="ecc").dtprobe(*PEER)
    assert run.code == 1
    assert list(gpus.statuses(run).values()) == ["pass", "fail", "pass"]
    failure = run.json["results"][1]
    assert (failure["behaviour"], failure["faulty_peers"]) == ("ecc-error", [f"{api}:2"])
    assert f"copy from {api}:1 to {api}:2 failed" in failure["reason"]


def test_an_ecc_error_while_the_gpus_are_opened_fails_that_gpu(stubs):
    prelude = """
from dtprobe.checks.memory import peer_transfers
from dtprobe.system.drivers import DriverError
def open_gpu(device, options, sound=peer_transfers.open_gpu):
    if device.id == "cuda:1":
        raise DriverError("an uncorrectable ECC error", 214)
    return sound(device, options)
peer_transfers.open_gpu = open_gpu
"""
    run = gpus.nvidia(stubs, 3).dtprobe(*PEER, prelude=prelude)
    assert list(gpus.statuses(run).values()) == ["pass", "fail", "pass"]

"""`--memory`: what it takes, what it finds, and what it says."""

import json
import re

import pytest

from dtprobe import InputError, run_checks
from dtprobe.backends import host_memory
from dtprobe.checks.memory import assignment
from dtprobe.checks.verify.options import parse_memory
from dtprobe.core.devices import Device
from tests.backends.opencl import opencl  # noqa: F401
from tests.checks.memory import faults, gpus
from tests.stubs import Amd, Nvidia
from tests.support import dtprobe, time_limits

MIB, GIB = 1 << 20, 1 << 30
MEMORY = ("verify", "--check", "memory", "--json")
# Where the stub plants its faults: bit 5 of the byte at 0x523456.
WORD, BIT = 0x523450, 53


def on_stub(stubs, *more, size="8M", **settings):
    return gpus.nvidia(stubs).set(**settings).dtprobe(*MEMORY, "-d", "gpu", "--memory", size, *more)


def wrong_bits(example):
    return int(example["expected"], 16) ^ int(example["actual"], 16)


def test_the_host_passes_and_counts_what_it_read():
    result = dtprobe(*MEMORY, "-d", "cpu", "--memory", "24M").results["memory"]
    assert result["status"] == "pass"
    assert result["bytes"] == 24 * MIB
    assert result["passes"] == 4
    assert result["inputs"] * 8 == 4 * 24 * MIB


@pytest.mark.parametrize(("offset", "bit"), [(0, 0), (0x2345678, 63), (40 * MIB - 8, 31)])
def test_a_bit_flipped_in_the_hosts_memory_is_found_at_its_offset(offset, bit):
    words = (*MEMORY, "-d", "cpu", "--memory", "40M")
    limit = {"DTPROBE_MAX_ALLOC_SIZE": 16 * MIB}
    run = dtprobe(*words, prelude=faults.prelude(offset, bit), env=limit)
    result = run.results["memory"]
    assert run.code == 1
    assert result["behaviour"] == "flipped-bit"
    assert result["differences"] == 1
    assert result["first_wrong_offset"] == offset
    assert wrong_bits(result["examples"][0]) == 1 << bit
    assert result["repeat"] == "dtprobe verify -d cpu --check memory --memory 40M"


def test_opencl_finds_the_flipped_bit_and_nothing_else(opencl):  # noqa: F811
    words = ("verify", "--json", "-d", "opencl:0", "--memory", "4M")
    # With many threads, work-groups that wrongly had one shared memory would disturb each other.
    many = {"POCL_CPU_MAX_CU_COUNT": 8}
    checks = ("--check", "copy-host,shared-memory")
    run = dtprobe(*words, *checks, prelude=faults.prelude(0x1238, 7), env=many)
    found = {name: result["differences"] for name, result in run.results.items()}
    assert found == {"copy-host": 0, "shared-memory": 0, "memory": 1}
    assert run.results["memory"]["first_wrong_offset"] == 0x1238


@pytest.mark.parametrize(
    ("fault", "behaviour", "reason"),
    [
        ("stuck", "stuck-bit", f"bit {BIT} of the word at offset {WORD:#x} is stuck at 1"),
        ("flip", "flipped-bit", f"bit {BIT} of the word at offset {WORD:#x} flipped"),
        ("leak", "flipped-bit", f"bit {BIT} of the word at offset {WORD:#x} flipped from 1 to 0"),
        ("alias", "aliased", "offset 0x1000 holds the word that belongs at offset 0x523000"),
        ("line", "aliased", "offset 0x0 holds the word that belongs at offset 0x100000"),
    ],
)
def test_each_kind_of_fault_is_named_with_its_offset(stubs, fault, behaviour, reason):
    run = on_stub(stubs, memory_fault=fault)
    assert run.code == 1
    assert run.results["memory"]["behaviour"] == behaviour
    assert reason in run.results["memory"]["reason"]


def test_a_small_test_gets_past_the_cache(stubs):
    result = on_stub(stubs, memory_fault="cached", cuda_sms=32).results["memory"]
    assert result["status"] == "fail"
    assert result["bytes"] == 8 * MIB


def test_an_amd_gpu_is_tested_through_hip(stubs):
    gpus.amd(stubs).set(memory_fault="stuck", free_mib=32)
    result = stubs.dtprobe(*MEMORY, "-d", "gpu", "--memory", "all").results["memory"]
    assert result["first_wrong_offset"] == WORD
    assert result["bytes"] == 16 * MIB


def test_an_uncorrectable_ecc_error_is_a_failure(stubs):
    run = on_stub(stubs, cuCtxSynchronize=214)
    assert run.code == 1
    assert run.results["memory"]["behaviour"] == "ecc-error"


@pytest.mark.parametrize("check", ["copy-host", "shared-memory", "bf16-to-f32", "fma-f32"])
def test_an_uncorrectable_ecc_error_fails_whichever_check_meets_it(stubs, check):
    gpus.nvidia(stubs).set(cuCtxSynchronize=214)
    run = stubs.dtprobe("verify", "--json", "-d", "gpu", "--check", check)
    assert run.code == 1
    assert run.results[check]["behaviour"] == "ecc-error"
    assert "uncorrectable ECC error" in run.results[check]["reason"]


def test_errors_that_ecc_corrects_are_a_warning(stubs):
    run = on_stub(stubs, correcting=1)
    assert run.code == 0
    assert run.problems == [("warning", "ecc-corrected")]


def test_a_kernel_that_does_nothing_is_an_error(stubs):
    run = on_stub(stubs, idle=1)
    assert run.code == 3
    assert run.results["memory"]["reason"] == "the kernel wrote nothing"


def test_all_takes_fragmented_memory_but_for_a_reserve_and_gives_it_back(stubs):
    result = on_stub(stubs, size="all", free_mib=80, largest_mib=7).results["memory"]
    assert result["bytes"] == 40 * MIB
    assert result["bytes_total"] == 80 * GIB
    taken = [nbytes for _, nbytes in stubs.calls("cuMemAlloc") if nbytes <= 7 * MIB]
    assert len(stubs.calls("cuMemFree")) == len(taken)


@pytest.mark.parametrize("api", ["cuda", "hip"])
def test_memory_that_a_gpu_shares_with_the_host_is_sized_as_the_hosts(stubs, api):
    """The driver leaves out the page cache. Here that is all but 4 MiB of the host's 64."""
    prelude = f"""
from dtprobe.backends import driver_runtime, host_memory
host_memory.free_bytes = lambda: {64 * MIB}
driver_runtime.DriverRuntime.free_bytes = lambda self: {4 * MIB}
"""
    if api == "cuda":
        spark = Nvidia("NVIDIA GB10", 121, 1, 120)
        stubs.nvml(spark).cuda(spark).set(integrated=1)
    else:
        mi300a = Amd("AMD Instinct MI300A", "gfx942", 1, 128)
        gpus.amd(stubs).kfd(mi300a).hip(mi300a).smi(mi300a)
    run = stubs.dtprobe(*MEMORY, "-d", "gpu", "--memory", "all", prelude=prelude)
    assert run.results["memory"]["bytes"] == 32 * MIB


def test_a_gate_does_not_pass_on_the_cpu_in_place_of_an_mi300a(stubs):
    stubs.kfd(Amd("", "gfx942", 1, 128))
    properties = stubs.root / "sys/class/kfd/kfd/topology/nodes/1/properties"
    properties.write_text(f"{properties.read_text()}device_id {0x74A0}\n")
    (stubs.root / "dev/dri/renderD128").unlink()
    run = stubs.dtprobe("verify", "--json")
    assert run.json["snapshot"]["devices"][1]["integrated"]
    assert ("error", "gpu-unusable") in run.problems


def test_more_than_is_free_tests_what_is_free_and_says_so(stubs):
    gpus.nvidia(stubs).set(free_mib=32)
    run = stubs.dtprobe("verify", "-d", "gpu", "--check", "memory", "--memory", "1T")
    assert run.code == 0
    assert "memory, 16 MiB of 80 GiB (under 1%)" in gpus.text(run)
    assert "1 TiB was asked for, and only 16 MiB could be spared" in gpus.text(run)
    assert "memory was not tested" not in run.out


def test_a_full_gpu_is_an_error(stubs):
    run = on_stub(stubs, free_mib=0)
    assert run.code == 3
    assert "no free memory" in run.results["memory"]["reason"]


def test_without_the_option_the_last_line_says_that_memory_was_not_tested():
    run = dtprobe("verify", "-d", "cpu", "--check", "bf16-to-f32")
    assert run.out.splitlines()[-1].endswith("; memory was not tested")


def test_a_burn_in_tests_memory_between_the_launches_of_the_arithmetic(stubs):
    for seconds in time_limits(2):
        words = ("--check", "fma-f32", "--duration", f"{seconds}s")
        run = on_stub(stubs, *words, memory_fault="flip", flip_after=3)
        if run.code:
            break
    assert run.results["fma-f32"]["status"] == "pass"
    assert run.results["memory"]["behaviour"] == "flipped-bit"
    # Only a launch on the 8 MiB under test has 128 work-groups, and the arithmetic's have fewer.
    groups = [count for _, count in stubs.calls("cuLaunchKernel")]
    order = "".join("m" if count == 128 else "a" for count in groups)
    assert re.search("m+a+m+a+m+a", order)


def test_a_fault_found_in_a_burn_in_survives_a_crash_of_the_arithmetic(stubs):
    crash = """
import os, time
from dtprobe.checks.memory.plan import MemoryChecks
beside = MemoryChecks._run_beside_memory_test
def crashing(checks, check):
    for item in beside(checks, check):
        yield item
        if getattr(item, "check", None) == "memory" and item.status == "fail":
            os.abort()
MemoryChecks._run_beside_memory_test = crashing
del os.environ["STUB_memory_fault"]
os.register_at_fork(after_in_child=lambda: first_time())
def first_time():
    log = open(os.environ["STUB_log"]).read() if os.path.exists(os.environ["STUB_log"]) else ""
    if "cuLaunchKernel" not in log:
        os.environ["STUB_memory_fault"] = "flip"
"""
    gpus.nvidia(stubs).set(memory_fault="flip")
    words = ("-d", "gpu", "--memory", "8M", "--check", "fma-f32", "--duration", "20")
    run = stubs.dtprobe(*MEMORY, *words, prelude=crash)
    assert run.results["fma-f32"]["status"] == "error"
    assert run.results["memory"]["status"] == "fail"


def test_alone_in_a_burn_in_it_lasts_for_the_duration():
    run = dtprobe(*MEMORY, "-d", "cpu", "--memory", "1M", "--duration", "1.2s")
    assert run.code == 0
    assert run.results["memory"]["seconds"] >= 1.2
    assert run.json["duration"] == 1.2


def test_it_lasts_for_the_duration_too_when_all_the_arithmetic_is_skipped():
    words = ("-d", "cpu", "--memory", "1M", "--check", "matrix-e2m1", "--duration", "1.2s")
    run = dtprobe(*MEMORY, *words)
    assert run.results["matrix-e2m1"]["status"] == "skip"
    assert run.results["memory"]["seconds"] >= 1.2


def test_the_host_keeps_half_of_a_small_control_group():
    prelude = "from dtprobe.backends import host_memory\nhost_memory.free_bytes = lambda: 96 << 20"
    run = dtprobe(*MEMORY, "-d", "cpu", "--memory", "all", prelude=prelude)
    assert run.results["memory"]["bytes"] == 48 * MIB


def test_it_stops_taking_memory_when_something_else_takes_the_rest():
    prelude = """
from dtprobe.backends import host_memory
answers = iter([96 << 20] * 4)
host_memory.free_bytes = lambda: next(answers, 1 << 20)
"""
    run = dtprobe(*MEMORY, "-d", "cpu", "--memory", "all", prelude=prelude)
    assert run.results["memory"]["bytes"] == 24 * MIB


def test_a_gpu_inside_the_processor_shares_the_hosts_memory_with_it(monkeypatch):
    monkeypatch.setattr(host_memory, "free_bytes", lambda: 100 * GIB)
    cpu, card = Device("cpu", "cpu"), Device("cuda:0", "gpu")
    assert assignment.memory_options([cpu], None).host_share == 90 * GIB
    assert assignment.memory_options([cpu, card], None).host_share == 89.5 * GIB
    integrated = Device("cuda:0", "gpu", integrated=True)
    assert assignment.memory_options([cpu, integrated], None).host_share == 44.75 * GIB


@pytest.mark.parametrize(
    ("given", "nbytes"),
    [("8G", 8 * GIB), ("8 GiB", 8 * GIB), ("80gb", 80 * GIB), ("1.5g", 1536 * MIB),
     ("2T", 2048 * GIB), (MIB, MIB), ("65537", 128 << 10), (" ALL ", None)],
)  # fmt: skip
def test_sizes_are_read_as_people_write_them(given, nbytes):
    assert parse_memory(given) == nbytes


@pytest.mark.parametrize(
    "given", ["", "0", "8", "-1G", "1e9", "50%", "G", "8X", "nan", True, "9" * 99]
)
def test_what_is_no_size_is_refused(given):
    with pytest.raises(InputError, match="--memory"):
        parse_memory(given)


@pytest.mark.parametrize("other", [{"via": "torch"}, {"from_": "report.json"}])
def test_the_option_is_refused_where_it_could_have_no_effect(other):
    with pytest.raises(InputError, match="--memory"):
        run_checks(memory="1G", **other)


def test_a_fleet_names_the_host_and_the_offset(stubs, tmp_path):
    report = on_stub(stubs, memory_fault="stuck").json
    for host in ("node1", "node2"):
        report["snapshot"]["host"] = host
        (tmp_path / f"{host}.json").write_text(json.dumps(report))
    hosts = dtprobe(
        "verify", "--json", "--from", tmp_path / "node1.json", "--from", tmp_path / "node2.json"
    ).json["hosts"]
    assert hosts[1]["reasons"] == [f"cuda:0: a failure in memory (stuck-bit, offset {WORD:#x})"]

"""The CUDA and HIP adapters, against stub drivers that are built with the real headers."""

import sys
from collections import Counter

import pytest

from tests import support
from tests.checks.conversions.shortened import SHORT
from tests.stubs import H100, MI210, T4, Amd
from tests.support import tool

WIDEN = ("verify", "--json", "--check", "bf16-to-f32")
CALLS = {
    "cuda": """cuInit cuDeviceGet cuDevicePrimaryCtxRetain cuCtxSetCurrent cuMemAlloc_v2
        cuModuleLoadData cuModuleGetFunction cuMemcpyHtoD_v2 cuLaunchKernel cuCtxSynchronize
        cuMemcpyDtoH_v2 cuModuleUnload cuMemFree_v2 cuDevicePrimaryCtxRelease_v2""",
    "hip": """hipInit hipDeviceGet hipSetDevice hipMalloc hipModuleLoadData hipModuleGetFunction
        hipMemcpyHtoD hipModuleLaunchKernel hipDeviceSynchronize hipMemcpyDtoH hipModuleUnload
        hipFree""",
}


def with_gpu(stubs, api):
    if api == "cuda":
        return stubs.nvml(H100).cuda(H100)
    stubs.env["ROCM_PATH"] = tool("conda/lib/libamd_comgr.so").parent.parent
    return stubs.kfd(MI210).hip(MI210)


@pytest.mark.parametrize("api", CALLS)
def test_a_run_makes_each_call_and_gives_back_all_it_took(stubs, api):
    run = with_gpu(stubs, api).dtprobe(*WIDEN)
    assert [(r["device"], r["status"]) for r in run.json["results"]] == [
        ("cpu", "pass"),
        (f"{api}:0", "pass"),
    ]
    assert run.json["versions"][f"{api}:0"]["runtime"] == {"cuda": "12.8", "hip": "6.3"}[api]
    counts = Counter(name for name, _ in stubs.calls())
    assert set(CALLS[api].split()) <= set(counts)
    for taken, given in (("alloc", "free"), ("moduleload", "moduleunload"), ("retain", "release")):
        tally = [sum(n for name, n in counts.items() if w in name.lower()) for w in (taken, given)]
        assert tally[0] == tally[1]
    assert 0 < sum(size for name, size in stubs.calls() if "alloc" in name.lower()) < 64e6


@pytest.mark.parametrize(("api", "call"), [(a, c) for a in CALLS for c in CALLS[a].split()])
def test_every_status_is_checked(stubs, api, call):
    run = with_gpu(stubs, api).set(**{call: 999}).dtprobe(*WIDEN, "-d", "gpu")
    assert run.code == 3
    assert f"{call} gave" in run.err


@pytest.mark.parametrize(
    ("api", "fault", "says"),
    [
        ("cuda", {"cuMemAlloc_v2": 2}, "out of memory"),
        ("hip", {"hipMalloc": 2}, "hipErrorOutOfMemory"),
        ("cuda", {"cuModuleLoadData": 222}, "driver is too old"),
        (
            "cuda",
            {"cuModuleLoadData": 218},
            "kernel: ptxas line 7; error : Unknown modifier; ptxas",
        ),
        ("cuda", {"cuInit": 805}, "MPS daemon"),
        ("cuda", {"cuDevicePrimaryCtxRetain": 806}, "MPS server"),
        ("cuda", {"idle": 1}, "wrote nothing"),
        ("hip", {"idle": 1}, "wrote nothing"),
        ("cuda", {"cuda_uuid_0": "ab" * 16}, "the device opened is"),
        ("hip", {"hip_bus_0": 1}, "the device opened is"),
    ],
)
def test_a_gpu_that_cannot_run_is_an_error_with_the_reason(stubs, api, fault, says):
    run = with_gpu(stubs, api).set(**fault).dtprobe(*WIDEN)
    on_cpu, on_gpu = run.json["results"]
    assert run.code == 3
    assert on_cpu["status"] == "pass"
    assert on_gpu["status"] == "error"
    assert says in on_gpu["reason"]


def test_the_context_is_released_after_running_out_of_memory(stubs):
    with_gpu(stubs, "cuda").set(cuMemAlloc_v2=2).dtprobe(*WIDEN, "-d", "gpu")
    assert stubs.calls("cu")[-1] == ("cuDevicePrimaryCtxRelease_v2", 0)


def test_a_missing_symbol_or_library_is_an_error(stubs):
    assert "libcuda.so.1" in stubs.nvml(H100).dtprobe(*WIDEN, "-d", "gpu").err
    run = stubs.cuda(H100, without="cuLaunchKernel").dtprobe(*WIDEN, "-d", "gpu")
    assert run.code == 3
    assert "too old" in run.err


def test_unlike_gpus_without_libcuda_get_the_real_cause(stubs):
    run = stubs.nvml(T4, H100).dtprobe(*WIDEN, "-d", "gpu")
    assert run.code == 3
    assert len(run.json["results"]) == 2
    assert all("libcuda.so.1, was not found" in r["reason"] for r in run.json["results"])
    assert "NVIDIA_DRIVER_CAPABILITIES" in run.json["problems"][0]["hint"]


def test_under_mps_the_gpus_that_cuda_offers_are_checked(stubs):
    gpus = [H100.at(bus) for bus in (1, 2, 3)]
    run = stubs.nvml(*gpus).cuda(gpus[2], gpus[1]).dtprobe(*WIDEN, "-d", "gpu")
    uuids = {device["id"]: device["uuid"] for device in run.json["snapshot"]["devices"]}
    ran = [(uuids[result["device"]], result["status"]) for result in run.json["results"]]
    assert ran == [(gpus[2].uuid, "pass"), (gpus[1].uuid, "pass")]
    assert run.code == 0
    assert run.problems == [("warning", "gpu-not-offered")]


def test_a_gpu_is_opened_by_its_uuid_whatever_its_index(stubs):
    run = stubs.nvml(H100).cuda(T4, H100).dtprobe(*WIDEN, "-d", "gpu")
    assert run.code == 0
    assert stubs.calls("cuDevicePrimaryCtxRetain") == [("cuDevicePrimaryCtxRetain", 1)]


def test_a_crash_costs_one_device_and_a_failure_elsewhere_wins(stubs):
    gpus = [H100.at(bus) for bus in (1, 2, 3)]
    stubs.nvml(*gpus).cuda(*gpus).set(0, cuLaunchKernel="crash").set(2, swapped=1)
    run = stubs.dtprobe("verify", "-d", "gpu", "--json", "--check", "e5m2-to-f32")
    assert [result["status"] for result in run.json["results"]] == ["error", "pass", "fail"]
    assert run.code == 1


def test_buffers_obey_the_allocation_limit(stubs):
    run = with_gpu(stubs, "cuda").dtprobe(
        "verify", "--check", "f32-to-bf16", "-d", "gpu", prelude=SHORT, DTPROBE_MAX_ALLOC_SIZE=9000
    )
    assert run.code == 0
    assert max(size for _, size in stubs.calls("cuMemAlloc")) <= 9000


def in_device_process(stubs, device, code):
    """Run code that has the `runtime` of one device, and return what it prints."""
    script = f"""{stubs.prelude()}
import numpy as np
from dtprobe import backends, list_devices
from dtprobe.backends.runtime import OutOfMemoryError
runtime = backends.open(*list_devices(device={device!r}).devices).runtime
{code}
runtime.close()
"""
    done = support.run([sys.executable, "-c", script], stubs.env)
    assert done.code == 0, done.err
    return done.out.split()


@pytest.mark.parametrize("device", ["cpu", "cuda:0", "hip:0", "opencl:0"])
def test_a_runtime_copies_its_buffers_and_says_when_it_has_no_room(stubs, request, device):
    if device == "opencl:0":
        request.getfixturevalue("pocl")
        del stubs.env["OCL_ICD_VENDORS"]
    elif device != "cpu":
        with_gpu(stubs, device[:-2])
    code = """
first, second, back = runtime.allocate(64), runtime.allocate(64), np.zeros(2, np.uint8)
runtime.upload(first, np.array([7, 8, 9], np.uint8), offset=13)
runtime.copy(second, first)
runtime.free(first)
runtime.download(back, second, offset=14)
print(*back)
try:
    runtime.allocate(1 << 60)
except OutOfMemoryError:
    print("full")
"""
    assert in_device_process(stubs, device, code) == ["8", "9", "full"]


@pytest.mark.parametrize("api", CALLS)
def test_sizes_and_offsets_have_64_bits(stubs, api):
    code = """
before, buffer, back = runtime.free_bytes(), runtime.allocate(5 << 30), np.ones(1, np.uint8)
runtime.upload(buffer, np.array([7], np.uint8), offset=1 << 32)
runtime.download(back, buffer, offset=0)
print(before >> 30, runtime.free_bytes() >> 30, *back)
"""
    with_gpu(stubs, api).set(free_mib=12 << 10)
    assert in_device_process(stubs, f"{api}:0", code) == ["12", "7", "0"]


@pytest.mark.parametrize(
    ("arch", "variables", "units"),
    [("gfx1100", {}, 96), ("gfx1100", {"GPU_ENABLE_WGP_MODE": 0}, 48), ("gfx906", {}, 48)],
)
def test_a_gpu_found_through_hip_alone_gets_its_compute_units_from_hip(
    stubs, arch, variables, units
):
    stubs.env |= {"ROCM_PATH": tool("conda/lib/libamd_comgr.so").parent.parent, **variables}
    support.write(stubs.root, {"dev/dxg": ""})
    stubs.hip(Amd("AMD Radeon", arch, 3)).set(hip_multiprocessors=48)
    assert in_device_process(stubs, "hip:0", "print(runtime.units)") == [str(units)]


def test_a_hidden_gpu_is_left_alone(stubs):
    stubs.nvml(T4).cuda(T4).env["CUDA_VISIBLE_DEVICES"] = ""
    assert [result["device"] for result in stubs.dtprobe(*WIDEN).json["results"]] == ["cpu"]
    assert stubs.dtprobe(*WIDEN, "-d", "nvidia:0").code == 3
    assert stubs.calls("cu") == []

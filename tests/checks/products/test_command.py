from types import SimpleNamespace

import pytest

from dtprobe.checks.products import measure
from dtprobe.checks.products.conclusions import conclude
from dtprobe.core.devices import Device
from dtprobe.core.formats import F32
from dtprobe.core.verdicts import Status
from dtprobe.documents.matmul import Conclusion, ProductResult
from tests.stubs import H100
from tests.support import dtprobe, interpreter, package

# A numpy whose products are changed by an expression of `a` and `b`.
CHANGED = """
import numpy
class Changed(numpy.ndarray):
    def __matmul__(self, other):
        a, b = numpy.asarray(self), numpy.asarray(other)
        short = lambda x: (x.view("u4") & 0xFFFFE000).view("f4")
        return {}
empty = numpy.empty
numpy.empty = lambda *shape: empty(*shape).view(Changed)
"""


def test_without_a_framework_it_measures_numpy_and_says_how_to_get_more():
    run = dtprobe("matmul", "--json")
    [result] = run.json["results"]
    assert (run.code, result["status"], result["input_bits"]) == (0, "pass", 24)
    assert (result["flushes_subnormals"], result["speedup_over_f32"]) == (False, 1)
    assert "--via torch" in run.err
    assert "support the policy's f32" in dtprobe("matmul").out


@pytest.mark.parametrize(
    ("product", "status", "bits", "code"),
    [("short(a) @ short(b)", "deviates", 11, 0), ("a @ b * numpy.float32('nan')", "fail", 0, 1)],
)
def test_a_planted_fault_shows(tmp_path, product, status, bits, code):
    run = dtprobe("matmul", "--json", "--python", interpreter(tmp_path, CHANGED.format(product)))
    assert (run.results["f32"]["status"], run.results["f32"]["input_bits"]) == (status, bits)
    assert (run.code, run.json["conclusions"][0]["supported"]) == (code, False)


@pytest.mark.parametrize("library", ["torch", "jax"])
def test_each_format_of_a_real_framework(library):
    package(library)
    run = dtprobe("matmul", "-d", "cpu", "--via", library, "--json")
    assert run.code == 0
    assert [run.results[name]["input_bits"] for name in ("f32", "f16", "bf16")] == [24, 11, 8]
    assert run.results["e4m3fn"]["status"] in ("pass", "skip")
    if library == "torch" and "avx512_bf16" in dtprobe("list", "--json").devices["cpu"]["features"]:
        assert run.results["bf16"]["flushes_subnormals"]


def test_host_work_is_not_reported_as_a_gpus(stubs):
    run = stubs.nvml(H100).dtprobe("matmul", "-d", "gpu", "--json")
    assert (run.code, run.results["f32"]["status"]) == (3, "skip")


def test_a_slow_format_does_not_support_the_policy():
    gpu = Device("cuda:0", "gpu", arch="sm_75")
    slow = ProductResult(
        device="cuda:0",
        via="torch",
        format="f16",
        status=Status.PASS,
        gflops=2,
        speedup_over_f32=0.02,
    )
    assert conclude(gpu, [slow]) == Conclusion("cuda:0", "f16", False, "f16 is 0.02x f32 here")


def test_speed_is_not_judged_without_f32_to_compare_with():
    alone = ProductResult(
        device="cuda:0", via="torch", format="bf16", status=Status.PASS, gflops=1.0
    )
    assert conclude(Device("cuda:0", "gpu", arch="sm_80"), [alone]).supported is None


def test_waiting_for_a_thread_is_not_taken_for_work():
    def call(_operation, name, size, seconds):
        return [0.016 + 2 * size**3 / 100e9]

    assert 50 < measure._throughput(SimpleNamespace(call=call), F32, 2048)[1] <= 100

"""Fused multiply-adds as SPIR-V, on two unrelated drivers."""

from dtprobe.backends.arithmetic import program
from dtprobe.backends.opencl.target import SPIRV
from dtprobe.core.devices import Device
from tests import support
from tests.backends.opencl import opencl  # noqa: F401

FULL = ("denorm", "round_to_nearest")
PLANT = "from tests.backends.arithmetic import faults\nfaults.plant(faults.OneThread)"


def multiply_adds(details):
    return SPIRV.multiply_adds(Device("opencl:0", "gpu", details=details))


def verify(checks, prelude=None):
    run = support.dtprobe("verify", "-d", "opencl:0", "--json", "--check", checks, prelude=prelude)
    return run.json["results"]


def test_each_format_that_the_driver_has_is_exact(opencl):  # noqa: F811
    double, single, half = verify("fma-f64,fma-f32,fma-f16")
    for result in (double, single) if half["status"] == "skip" else (double, single, half):
        assert result["status"] == "pass", result
        assert result["reference"] == "exact", result
        # OpenCL cannot tell which compute unit ran a thread.
        assert result["units"] is None


def test_one_wrong_thread_fails(opencl):  # noqa: F811
    [result] = verify("fma-f32", PLANT)
    assert result["status"] == "fail"
    assert result["behaviour"] == "units-disagree"
    assert {example["lane"] for example in result["examples"]} == {5}
    assert result["faulty_units"] == []


def test_the_spirv_is_valid():
    validate = support.tool("conda/bin/spirv-val")
    found = [*multiply_adds({f"{name}_config": FULL for name in ("double", "single", "half")})]
    assert len(found) == 3
    for instruction in found:
        code = program.build(SPIRV, instruction)
        # The validator does not know that cl_khr_fp16 allows half precision.
        rules = "spv1.2" if instruction.check == "fma-f16" else "opencl2.2"
        done = support.run([validate, "--target-env", rules, "-"], stdin=code)
        assert done.code == 0, done.err


def test_only_what_the_driver_promises_is_held_against_it():
    details = {"single_config": ("round_to_nearest",), "half_config": ("round_to_zero",)}
    single, half = multiply_adds(details)
    assert single.model.flushes(single.operation.a)
    assert not single.model.defined
    assert half.model is None

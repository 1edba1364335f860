"""Each kind of faulty unit gets the right status, and is named."""

import platform
import shlex

import pytest

from dtprobe import list_devices
from dtprobe.checks.arithmetic import names
from tests.checks.arithmetic import faults
from tests.checks.arithmetic.faults import BAD_CPU, BAD_LANE, CPUS
from tests.support import dtprobe, time_limits

pytestmark = pytest.mark.skipif(len(CPUS) < 2, reason="needs two CPUs that a thread can be held to")


def verify(fault, *words, check="fma-f32", **changes):
    prelude = faults.prelude(fault, **changes)
    return dtprobe("verify", "-d", "cpu", "--check", check, *words, prelude=prelude)


def outcome(fault, *words, check="fma-f32", **changes):
    """Return the check's result, with the exit code as one more key."""
    run = verify(fault, "--json", *words, check=check, **changes)
    return {**run.results[check], "exit": run.code}


def test_the_harness_alone_is_no_fault():
    found = outcome("NoFault")
    assert found["exit"] == 0
    assert found["status"] == "pass"


@pytest.mark.parametrize("model", ["defined", "fitted"])
def test_a_cpu_that_is_always_wrong_is_named(model):
    found = outcome("AlwaysWrong", model=model)
    assert found["exit"] == 1
    assert found["behaviour"] == "units-disagree"
    assert found["faulty_units"] == BAD_CPU


def test_without_a_model_cpus_that_disagree_still_fail():
    found = outcome("OneLane", model=None)
    assert found["status"] == "fail"
    # With only two CPUs, either could be the wrong one.
    assert found["faulty_units"] in (BAD_CPU, CPUS[:2])


def test_every_check_can_fail():
    in_lanes = [name for name in names.CHECKS if not name.startswith("matrix")]
    run = verify("OneLane", "--json", check=",".join(in_lanes))
    sums = [result for result in run.json["results"] if result["status"] != "skip"]
    assert len(sums) >= 2
    assert {(r["status"], *r["faulty_units"]) for r in sums} == {("fail", *BAD_CPU)}


def test_a_wrong_lane_is_shown_with_operands_and_the_command_that_repeats_it():
    run = verify("OneLane", "--seed", 7)
    assert f"CPU {BAD_CPU[0]}: the same operands gave different results" in run.out
    assert f"lane {BAD_LANE} on CPU {BAD_CPU[0]}" in run.out
    labels = [line.split()[0] for line in run.out.splitlines() if line.startswith(" " * 6)]
    assert labels == ["a", "b", "c", "expected", "actual", "by"]
    assert max(map(len, run.out.splitlines())) <= 80
    again = shlex.split(run.out.partition("Repeat: dtprobe ")[2].splitlines()[0])
    repeated = dtprobe(*again, prelude=faults.prelude("OneLane")).out
    assert (
        repeated.partition("fail:")[2].splitlines()[:-1]
        == (run.out.partition("fail:")[2].splitlines()[:-1])
    )


def test_a_bit_that_flips_once_in_a_billion_operations_on_one_core():
    for seconds in time_limits(1):
        run = verify("RareFlip", "--json", "--duration", seconds, "--seed", 1)
        if run.code:
            break
    result = run.results["fma-f32"]
    assert run.code == 1
    assert result["faulty_units"] == BAD_CPU
    assert result["examples"][0]["lane"] == BAD_LANE
    assert f"--seed {result['seed']} --duration {seconds}" in result["repeat"]


def test_a_wrong_order_of_additions_fails_only_where_the_order_is_defined():
    if "avx512_bf16" not in list_devices(device="cpu").devices[0].features:
        pytest.skip("needs AVX512-BF16")
    defined = outcome("OtherOrder", check="dot-bf16")
    assert defined["behaviour"] == "differs-from-definition"
    assert defined["faulty_units"] == CPUS
    fitted = outcome("OtherOrder", check="dot-bf16", model="fitted")
    assert fitted["behaviour"] == "differs-from-model"
    assert fitted["faulty_units"] == []


@pytest.mark.parametrize(
    ("model", "options", "code", "status", "behaviour"),
    [
        ("defined", [], 1, "fail", "differs-from-definition"),
        ("fitted", [], 0, "deviates", "differs-from-model"),
        ("fitted", ["--strict"], 1, "deviates", "differs-from-model"),
        (None, [], 0, "pass", None),
    ],
)
def test_another_rounding_fails_only_where_the_model_is_defined(
    model, options, code, status, behaviour
):
    found = outcome("OtherRounding", *options, model=model)
    assert found["exit"] == code
    assert found["status"] == status
    assert found["behaviour"] == behaviour


@pytest.mark.parametrize("model", ["fitted", None])
def test_terms_that_are_left_out_fail_with_or_without_a_model(model):
    found = outcome("SkipsProducts", model=model)
    assert found["exit"] == 1
    assert found["behaviour"] == "outside-bound"
    assert found["faulty_units"] == CPUS


def test_a_kernel_that_skips_repeats_is_an_error():
    run = verify("NoFault", "--json", skip_repeats=True)
    assert run.code == 3
    assert run.results["fma-f32"]["status"] == "error"
    assert "the kernel did" in run.results["fma-f32"]["reason"]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="a trap is SIGILL only on x86")
def test_a_core_that_lacks_an_advertised_instruction_is_named():
    run = verify("Illegal", "--json", check="fma-f64,fma-f32,bf16-to-f32", only="fma-f32")
    result = run.results["fma-f32"]
    assert run.code == 1
    assert result["behaviour"] == "illegal-instruction"
    assert result["faulty_units"] == BAD_CPU
    assert run.results["bf16-to-f32"]["status"] == run.results["fma-f64"]["status"] == "pass"

"""`shared-memory`, on a stub GPU whose SMs can be faulty or idle."""

from types import SimpleNamespace

import numpy as np
import pytest

from dtprobe.backends import OpenDevice
from dtprobe.backends.hip.target import hip_target
from dtprobe.backends.memory.kernels import Field
from dtprobe.catalog.gpus import WORK_GROUP
from dtprobe.checks.memory import shared_memory
from dtprobe.checks.verify.options import Options
from tests.checks.memory import gpus
from tests.stubs import Nvidia

SHARED = ("verify", "--json", "--check", "shared-memory")


def test_all_that_a_work_group_can_have_is_tested_on_every_sm(stubs):
    result = gpus.nvidia(stubs).set(cuda_sms=5).dtprobe(*SHARED).results["shared-memory"]
    assert result["status"] == "pass"
    assert result["bytes"] == 227 << 10
    assert result["units"] == result["units_total"] == 5


def test_a_gpu_that_offers_no_more_gets_48_kib(stubs):
    pascal = Nvidia("Tesla P100", 60, 1)
    result = stubs.nvml(pascal).cuda(pascal).dtprobe(*SHARED).results["shared-memory"]
    assert result["status"] == "pass"
    assert result["bytes"] == 48 << 10


@pytest.mark.parametrize("sm", [0, 11, 23])
def test_a_stuck_bit_in_the_last_byte_names_its_sm(stubs, sm):
    run = gpus.nvidia(stubs).set(cuda_sms=24, stuck_shared_sm=sm).dtprobe(*SHARED)
    result = run.results["shared-memory"]
    assert run.code == 1
    assert result["faulty_units"] == [sm]
    assert result["reason"] == f"bit 56 of the word at offset {(227 << 10) - 8:#x} is stuck at 1"


def test_an_sm_that_gets_no_work_is_not_counted(stubs):
    run = (
        gpus.nvidia(stubs)
        .set(cuda_sms=3, unused_sms=1)
        .dtprobe("verify", "--check", "shared-memory")
    )
    assert "on 2 of 3 SMs" in run.out
    assert "shared-memory reached as few as 2 of 3 units" in run.err


def test_a_work_group_that_spans_two_units_counts_for_one():
    def launch(launch):
        records, units = launch.outputs
        records[:, Field.WORDS_DONE] = (64 << 10) // 8
        units[:] = np.arange(WORK_GROUP) // 32 % 2
        return 1.0

    runtime = SimpleNamespace(shared_memory_bytes=lambda: 64 << 10, load=lambda _: launch)
    opened = OpenDevice(hip_target("gfx1100"), runtime, {}, units=2)
    result = shared_memory.run("hip:0", opened, Options())
    assert (result.status, result.units, result.units_total) == ("pass", 1, 2)


def test_a_kernel_that_does_nothing_is_an_error(stubs):
    run = gpus.amd(stubs).dtprobe(*SHARED)
    assert run.code == 3
    assert run.results["shared-memory"]["reason"] == "the kernel wrote nothing"

"""The real thing. Run `pytest -m gpu` on a machine that has a GPU."""

import shutil
from importlib.util import find_spec

import pytest

from tests import support
from tests.checks.conversions import faults
from tests.support import dtprobe

pytestmark = pytest.mark.gpu


@pytest.fixture
def gpus():
    run = dtprobe("list", "--json")
    assert run.code == 0, run.err
    found = [d for d in run.json["devices"] if d["id"].startswith(("cuda:", "hip:", "opencl:"))]
    return found or pytest.skip("no GPU is visible")


def test_every_check_holds(gpus):
    run = dtprobe("verify", "-d", "gpu", "-f", "all", "--exhaustive", "--json")
    assert [r for r in run.json["results"] if r["status"] not in ("pass", "deviates")] == []
    assert {result["device"] for result in run.json["results"]} == {gpu["id"] for gpu in gpus}


def test_one_wrong_input_is_found(gpus):
    # No GPU has an instruction for both fp8 flavours, so one of these runs the planted routine.
    words = ("verify", "-d", gpus[0]["id"], "--check", "f32-to-e5m2,f32-to-e5m2fnuz", "--json")
    run = dtprobe(*words, prelude=faults.prelude("one_input"))
    planted = [result for result in run.json["results"] if result["route"] == "software"]
    assert {(result["status"], result["differences"]) for result in planted} == {("fail", 1)}


def test_nvidia_smi_agrees(gpus):
    if not shutil.which("nvidia-smi"):
        pytest.skip("needs nvidia-smi")
    listing = support.run(["nvidia-smi", "-L"]).out
    assert all(gpu["uuid"] in listing for gpu in gpus if gpu["vendor"] == "NVIDIA")


@pytest.mark.parametrize("name", ["verify", "matmul"])
def test_torch_holds(gpus, name):
    if not find_spec("torch"):
        pytest.skip("needs torch")
    run = dtprobe(name, "-d", gpus[0]["id"], "--via", "torch", "--json")
    assert run.code == 0, run.err

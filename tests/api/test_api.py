"""The Python API gives the command's documents, and leaves its caller alone."""

import dataclasses
import json
import sys
from datetime import timedelta
from pathlib import Path

import pytest

import dtprobe as api
from dtprobe.api.check_run import CheckRun
from tests import support
from tests.stubs import H100
from tests.support import dtprobe


def timeless(document):
    return {**document, "created": None}


def script(text, tmp_path, **options):
    """As a launcher would be written: a file, with no guard around its main code."""
    (tmp_path / "launcher.py").write_text(text)
    return support.run([sys.executable, tmp_path / "launcher.py"], **options)


def test_each_function_gives_its_commands_document():
    policy = api.choose_policy(arch=["T4", "sm_90"], require="bf16", for_="torch")
    run = dtprobe("policy", "--arch", "T4,sm_90", "--require", "bf16", "--for", "torch", "--json")
    assert timeless(policy.to_dict()) == run.timeless
    assert policy.exit_code == run.code
    assert policy.common.activations == "f16"
    assert policy.engine.text == "torch.float16"
    listed = api.list_devices(arch="L4")
    assert timeless(listed.to_dict()) == dtprobe("list", "--arch", "L4", "--json").timeless
    assert f"{listed.devices[0].formats['bf16'].level}" == "matrix"
    report = api.run_checks(device="cpu", checks=["bf16-to-f32"])
    support.validator().validate(report.to_dict())
    assert [(r.check, r.status) for r in report.results] == [("bf16-to-f32", "pass")]


def test_values_are_frozen_and_share_nothing():
    first = api.list_devices(arch="sm_90")
    with pytest.raises(dataclasses.FrozenInstanceError):
        first.devices[0].arch = "sm_75"
    first.to_dict()["devices"][0]["formats"].clear()
    first.devices[0].formats.clear()
    assert "bf16" in api.list_devices(arch="sm_90").devices[0].formats


@pytest.mark.parametrize(
    ("function", "options"),
    [
        ("choose_policy", {"arch": "sm_"}), ("choose_policy", {"arch": ""}),
        ("choose_policy", {"dtype": 16}), ("choose_policy", {"for_": "nothing"}),
        ("choose_policy", {"model": 3}), ("choose_policy", {"model": "a\0b"}),
        ("choose_policy", {"f32_matmul": "fast"}), ("choose_policy", {"require": [None]}),
        ("list_devices", {"device": "cuda:99"}), ("list_devices", {"from_": Path("/no/such")}),
        ("list_devices", {"expect_gpus": "8"}), ("run_checks", {"checks": ["x"]}),
        ("run_checks", {"via": "tensorflow"}), ("run_checks", {"timeout": "soon"}),
        ("run_checks", {"python": "/no/such"}), ("run_checks", {"formats": 8}),
    ],
)  # fmt: skip
def test_bad_input_raises_the_one_exception(function, options, capsys):
    with pytest.raises(api.InputError):
        getattr(api, function)(**options)
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize("timeout", [600, "600", "10m", timedelta(minutes=10)])
def test_a_time_out_is_a_span_of_time_like_any_other(timeout):
    assert CheckRun(api.Report, timeout=timeout).timeout == 600


def test_the_callers_process_is_left_alone(stubs, tmp_path):
    text = """
import json, os, signal, sys, threading
import dtprobe
def state():
    return dict(os.environ), [signal.getsignal(s) for s in signal.valid_signals()], os.getcwd()
os.register_at_fork(before=lambda: print("forked"))
before, found = state(), {}
found["dtype"] = dtprobe.choose_policy().common.activations
found["heavy"] = sorted({"click", "rich", "numpy", "llvmlite", "pynvml"} & {*sys.modules})
def check(at):
    report = dtprobe.run_checks(device="gpu", checks="bf16-to-f32")
    found[at] = report.results[0].status
threads = [threading.Thread(target=check, args=(at,)) for at in "ab"]
[thread.start() for thread in threads]
[thread.join() for thread in threads]
found["drivers"] = [n for n in ("libcuda", "libnvidia") if n in open("/proc/self/maps").read()]
found["same"] = state() == before
print(json.dumps(found))
"""
    run = script(text, tmp_path, env=stubs.nvml(H100).cuda(H100).env)
    wanted = {"dtype": "bf16", "heavy": [], "a": "pass", "b": "pass", "drivers": [], "same": True}
    assert json.loads(run.out) == wanted
    assert run.err == ""


def test_it_works_in_a_daemon_process_under_a_talkative_interpreter(tmp_path):
    support.write(tmp_path, {"site/sitecustomize.py": "print('Welcome', end='', flush=True)"})
    text = """
import multiprocessing, dtprobe
def status(_):
    return dtprobe.run_checks(device="cpu", checks="bf16-to-f32").results[0].status
if __name__ == "__main__":
    with multiprocessing.Pool(1) as pool:
        print("", *pool.map(status, [0]))
"""
    assert script(text, tmp_path, env={"PYTHONPATH": tmp_path / "site"}).out.endswith(" pass\n")


def test_without_llvmlite_verify_says_what_is_missing():
    prelude = "sys.modules['llvmlite'] = None"
    assert [dtprobe(name, prelude=prelude).code for name in ("list", "policy")] == [0, 0]
    run = dtprobe("verify", "-d", "cpu", prelude=prelude)
    assert run.code == 3
    assert "llvmlite, which compiles" in " ".join(run.out.split())


def test_it_is_marked_as_typed():
    assert (Path(api.__file__).parent / "py.typed").exists()
    assert {"list_devices", "choose_policy", "run_checks", "InputError"} <= set(dir(api))


def test_show_and_blaslt_have_functions_too():
    described = api.describe_devices(arch="T4").to_dict()
    assert timeless(described) == dtprobe("show", "--arch", "T4", "--json").timeless
    named = api.choose_blaslt(arch="gfx942", bias=True).to_dict()
    assert timeless(named) == dtprobe("blaslt", "--arch", "gfx942", "--bias", "--json").timeless


def test_every_public_name_can_be_imported():
    assert [name for name in api.__all__ if not callable(getattr(api, name))] == []

"""A crash, a hang or an error costs one case."""

import sys
from types import SimpleNamespace

import pytest

from dtprobe.checks.ops import worker
from dtprobe.runner import ProcessLostError
from dtprobe.worker.ops.runs import Outcome, Run
from dtprobe.worker.ops.table import ROWS
from tests.support import dtprobe, run, time_limits


@pytest.fixture(scope="module")
def found(planted):
    words = "ops -d cpu -f bf16 --check exp,log,tan,sin,sqrt,cos --json".split()  # noqa: SIM905
    for seconds in time_limits(3):
        shorter = f"import dtprobe.api.ops as ops; ops._CASE_SECONDS = {seconds}"
        done = dtprobe(*words, "--python", planted("trouble"), prelude=shorter)
        if done.results["cos"]["status"] == "pass":
            break
    return done


@pytest.mark.parametrize(
    ("check", "ending"),
    [
        ("exp", "SIGSEGV"),
        ("log", "did not finish within"),
        ("tan", "did not finish within"),
        ("sin", "the planted error"),
    ],
)
def test_one_case_is_lost_and_named(found, check, ending):
    result = found.results[check]
    assert result["status"] == "error"
    assert f"{check}(bf16[31])" in result["reason"]
    assert ending in result["reason"]
    assert result["cases"] == found.results["cos"]["cases"] - 1


def test_the_operations_after_it_run(found):
    assert found.results["cos"]["status"] == "pass"


def test_a_wrong_result_outweighs_an_error(found):
    assert found.results["sqrt"]["status"] == "fail"
    assert found.results["sqrt"]["unfinished_cases"] == 1


def test_a_kernel_that_always_crashes_is_given_up_in_that_format_alone(monkeypatch):
    class CrashingInBf16:
        version, release = "2.13.0", (2, 13, 0)

        def __init__(self, *_):
            pass

        def stream(self, _, *, runs, **__):
            for each in runs:
                if each.format == "bf16":
                    raise ProcessLostError("it crashed")
                yield Outcome("pass")

        def close(self):
            pass

    monkeypatch.setattr(worker, "Session", CrashingInBf16)
    monkeypatch.setenv("OMP_WAIT_POLICY", "PASSIVE")
    runner = worker.CaseWorker(worker.WorkerSettings(None, SimpleNamespace(), seed=0, seconds=60))
    runs = [Run(case, name) for case in range(30) for name in ("bf16", "f32")]
    outcomes = runner.run(ROWS["sum"], runs)
    assert outcomes[0::2].count(worker.NOT_TRIED) == 10
    assert outcomes[1::2] == [Outcome("pass")] * 30


def test_an_interpreter_without_torch_is_exit_3_and_says_so_once(tmp_path):
    run([sys.executable, "-m", "venv", "--without-pip", tmp_path])
    done = dtprobe("ops", "-d", "cpu", "--python", tmp_path / "bin/python")
    assert done.code == 3
    assert done.out.count("not installed") == 1

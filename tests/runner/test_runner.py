"""Every way in which a check can end is reported, in the right words."""

import os
import time
from typing import NamedTuple

import pytest

from dtprobe.api.check_run import CheckRun
from dtprobe.core.devices import Device
from dtprobe.core.problems import InputError, RunError, warning
from dtprobe.core.verdicts import Status
from dtprobe.documents.verify import CheckResult, Report
from dtprobe.runner import Check, NotApplicableError, Plan, ProcessLostError
from dtprobe.runner.processes import RunSettings, run_suite
from dtprobe.system import forking
from dtprobe.system.isolation import StepLimit
from tests.support import time_limits

EXCEPTIONS = {
    "skip": NotApplicableError,
    "refuse": RunError,
    "raise": KeyError,
    "lose": ProcessLostError,
    "bad-input": InputError,
}


@pytest.fixture(autouse=True)
def _fork_where_possible(monkeypatch):
    monkeypatch.setattr(forking, "allowed", True)


def act(step):
    if step in ("pass", "fail"):
        yield CheckResult(device="cpu", check=step, via="native", status=Status(step))
    elif step == "crash":
        os._exit(70)
    elif step == "limit":
        yield StepLimit(0.2)
    elif step == "hang":
        time.sleep(600)
    elif step == "fact":
        yield {"process": os.getpid()}
    elif step == "warn":
        yield warning("hot", "it is hot")
    elif step != "nothing":
        raise EXCEPTIONS[step]("why")


class Scripted(NamedTuple):
    """Each word of `checks` is a check, made of steps that are joined by "+"."""

    checks: str
    opening: str = "nothing"
    closing: str = "nothing"

    def expected(self, device):
        return ["expected"]

    def plan(self, device, cleanup):
        list(act(self.opening))
        cleanup.callback(lambda: list(act(self.closing)))

        def check(name):
            return Check(name, lambda: (r for step in name.split("+") for r in act(step)))

        return Plan([check(name) for name in self.checks.split()], {})

    def not_run(self, device, name, status, reason):
        return CheckResult(device="cpu", check=name, via="native", status=status, reason=reason)


def run(suite, timeout=60):
    return CheckRun(Report, device="cpu").on_devices(suite, timeout=timeout)


def statuses(report):
    return " ".join(result.status for result in report.results)


@pytest.mark.parametrize(
    ("suite", "wanted", "code", "says"),
    [
        (Scripted("pass skip"), "pass skip", 0, ""),
        (Scripted("skip"), "skip", 3, "nothing ran"),
        (Scripted("refuse pass"), "error pass", 3, "why"),
        (Scripted("nothing"), "error", 3, "no result"),
        (Scripted("fact"), "error", 3, "no result"),
        (Scripted("pass raise skip"), "pass error skip", 3, "raise raised KeyError"),
        (Scripted("pass+crash fail"), "error fail", 1, "pass+crash ended early with status 70"),
        (Scripted("crash lose raise pass"), "error error error pass", 3, "why"),
        (Scripted("fail+crash"), "fail", 1, "ended early"),
        (Scripted("fail+refuse"), "fail", 1, "why"),
        (Scripted("pass+warn"), "pass", 0, "it is hot"),
        (Scripted("pass", opening="crash"), "error", 3, "set-up ended early"),
        (Scripted("pass", closing="crash"), "pass", 3, "closing the device ended early"),
        (Scripted("pass", closing="refuse"), "pass", 3, "why"),
    ],
    ids=str,
)
def test_each_ending(suite, wanted, code, says):
    report = run(suite)
    assert statuses(report) == wanted
    assert report.exit_code == code
    assert says in " ".join(problem.message for problem in report.problems)


def test_the_devices_time_out_ends_its_remaining_checks():
    for seconds in time_limits(3):
        report = run(Scripted("pass hang skip"), timeout=seconds)
        if report.results[0].status is Status.PASS:
            break
    assert statuses(report) == "pass error error"
    assert report.results[1].reason == f"hang did not finish within {seconds} s"


def test_a_checks_own_time_out_costs_only_that_check():
    report = run(Scripted("pass limit+hang fail"))
    assert statuses(report) == "pass error fail"
    assert report.results[1].reason == "limit+hang did not finish within 0.2 s"


def test_facts_reach_the_parent_from_before_and_after_a_crash():
    suite = Scripted("fact+pass fact+crash pass+fact")
    output = run_suite(suite, [Device("cpu", "cpu")], RunSettings(60))
    first, second, third = (fact["process"] for fact in output.facts["cpu"])
    assert first == second
    assert third != first


@pytest.mark.parametrize("suite", [Scripted("bad-input"), Scripted("pass", opening="bad-input")])
def test_bad_input_in_the_devices_process_is_raised_to_the_caller(suite):
    with pytest.raises(InputError, match="why"):
        run(suite)

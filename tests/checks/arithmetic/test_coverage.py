"""Every unit of a GPU runs every batch, and `units` counts only those that did."""

from types import SimpleNamespace

import numpy as np
import pytest

from dtprobe.backends import OpenDevice
from dtprobe.backends.arithmetic import program
from dtprobe.backends.hip.target import hip_target
from dtprobe.catalog.gpus import WORK_GROUP
from dtprobe.checks.arithmetic import batches, kernels, stress
from dtprobe.checks.arithmetic.totals import Totals
from dtprobe.checks.verify.options import Options
from dtprobe.core.devices import Device
from tests.backends.arithmetic.test_stub_gpu import verify
from tests.support import dtprobe

UNKNOWN_COUNT = """from dtprobe import backends
open_device = backends.open
backends.open = lambda device: open_device(device)._replace(units=None)"""


@pytest.mark.parametrize("unit", [0, 151, 303])
def test_one_of_304_units_that_is_wrong_only_on_subnormals_is_named(stubs, unit):
    run = verify(stubs, 90, "fma-f64", cuda_sms=304, flushing_sm=unit)
    result = run.results["fma-f64"]
    assert run.code == 1
    assert result["faulty_units"] == [unit]
    assert result["units"] == result["units_total"] == 304
    assert max(size for _, size in stubs.calls("cuMemAlloc")) <= 16 << 20


def test_a_card_whose_count_of_units_is_unknown_is_filled(stubs):
    run = verify(stubs, 90, "fma-f32", UNKNOWN_COUNT, cuda_sms=96, flushing_sm=95)
    result = run.results["fma-f32"]
    assert result["faulty_units"] == [95]
    assert result["units"] == 96
    assert result["units_total"] is None


def test_a_unit_that_gets_no_batch_is_a_warning_and_exit_3_with_strict(stubs):
    run = verify(stubs, 80, "fma-f32", cuda_sms=5, unused_sms=1)
    assert (run.code, run.problems) == (0, [("warning", "units-not-reached")])
    assert "cuda:0: fma-f32 reached as few as 4 of 5 units" in run.err
    live = stubs.dtprobe("verify", "-d", "gpu", "--check", "fma-f32", "--strict", "--json")
    saved = dtprobe("verify", "--from", "-", "--strict", "--json", stdin=run.out)
    for strict in (live, saved):
        assert (strict.code, strict.problems) == (3, [("error", "units-not-reached")])
    assert "some units were not reached" in dtprobe("verify", "--from", "-", stdin=run.out).out


# The tests below need schedulers and sizes that would take the stub driver minutes.
MI300X = hip_target("gfx942")
INSTRUCTIONS = {
    each.check: each for each in program.instructions(MI300X, Device("hip:0", "gpu", arch="gfx942"))
}


class ScheduledGpu:
    """A runtime that notes which unit is given which operands, and computes nothing."""

    version = None

    def __init__(self, schedule):
        # Takes the numbers of a launch's work-groups and its kernel, and returns their units.
        self.schedule = schedule
        self.sets_run_by = {}
        self.launches = 0

    def load(self, _code):
        return self.launch

    def launch(self, launch):
        (sets, steps, repeats, _), _, _, c = launch.inputs
        _, counters = launch.outputs
        groups = np.arange(launch.items) * launch.team // WORK_GROUP
        counters[:, 0] = sets * steps * repeats
        counters[:, 1:] = np.transpose(np.atleast_2d(self.schedule(groups, launch.kernel)))
        stayed = counters[counters[:, 1] == counters[:, 2], 1].tolist()
        for one_set in c.reshape(sets, -1):
            self.sets_run_by.setdefault(one_set.tobytes(), set()).update(stayed)
        self.launches += 1
        return 1.0

    def units_that_ran_everything(self):
        return len(set.intersection(*self.sets_run_by.values()))


@pytest.fixture
def run_on(monkeypatch):
    monkeypatch.setattr(program, "build", lambda *_: b"")
    monkeypatch.setattr(stress, "judge", lambda *_: None)

    def run(schedule, units, check="fma-f64"):
        gpu, instruction = ScheduledGpu(schedule), INSTRUCTIONS[check]
        loaded = kernels.LoadedInstruction(OpenDevice(MI300X, gpu, {}, units), instruction)
        totals = Totals("hip:0", Options(), [instruction])
        for done in stress.run(loaded, seed=0, seconds=0.008):
            totals.add(done, loaded.units_total)
        return SimpleNamespace(result=totals.result(), gpu=gpu)

    return run


def in_turn(units):
    return lambda groups, _kernel: groups % units


@pytest.mark.parametrize("check", INSTRUCTIONS)
def test_every_instruction_runs_every_operand_on_all_304_units(run_on, check):
    run = run_on(in_turn(304), 304, check)
    assert run.gpu.units_that_ran_everything() == 304
    assert run.result.units == 304


@pytest.mark.parametrize("units", [1, 7, 132, 2000])
def test_a_card_of_any_size_is_covered(run_on, units):
    run = run_on(in_turn(units), units, "matrix-f64")
    assert run.gpu.units_that_ran_everything() == units
    assert run.result.units == units


def test_shader_engines_of_unequal_size_are_covered(run_on):
    """Each engine gets an equal share of the work-groups, which is too few for a large one."""
    sizes = np.array([10, 10, 9, 9])

    def schedule(groups, _kernel):
        engine = groups % 4
        return 100 * engine + groups // 4 % sizes[engine]

    run = run_on(schedule, 38)
    assert run.gpu.units_that_ran_everything() == 38
    assert run.result.units == 38


def test_a_scheduler_that_picks_units_at_random_covers_them_all(run_on):
    rng = np.random.default_rng(0)
    run = run_on(lambda groups, _: rng.integers(96, size=groups.max() + 1)[groups], 96)
    assert run.gpu.units_that_ran_everything() == 96
    assert run.result.units == 96


@pytest.mark.parametrize("starved", [program.SINGLES, program.CHAINS])
def test_the_count_is_that_of_the_batch_that_reached_the_fewest_units(run_on, starved):
    run = run_on(lambda groups, kernel: groups % (30 if kernel == starved else 38), 38)
    assert run.result.units == 30
    assert run.result.units_total == 38


def test_work_that_moves_to_another_unit_counts_for_neither(run_on):
    run = run_on(lambda groups, _: [groups % 8, np.maximum(groups % 8, 1)], 8)
    assert run.result.units == 7


def test_a_count_from_the_driver_that_is_too_low_is_corrected(run_on):
    run = run_on(in_turn(96), 48)
    assert run.result.units == 96
    assert run.result.units_total == 96


@pytest.mark.parametrize(("limit", "units"), [(4 << 20, 304), (1 << 19, 64)])
def test_the_users_limit_on_buffers_holds_and_the_count_stays_true(
    run_on, monkeypatch, limit, units
):
    monkeypatch.setenv("DTPROBE_MAX_ALLOC_SIZE", str(limit))
    run = run_on(in_turn(304), 304)
    assert run.gpu.units_that_ran_everything() == units
    assert run.result.units == units


def test_each_result_is_counted_once_however_often_it_is_launched(run_on):
    run = run_on(in_turn(200), 304)
    drawn = batches.draw(INSTRUCTIONS["fma-f64"], 0)
    assert run.gpu.launches > 4
    assert run.result.inputs == sum(batch.operands.c.size for batch in drawn)

"""A case's status does not depend on the seed, and a case that a GPU cannot run is counted."""

from types import SimpleNamespace

import pytest

torch = pytest.importorskip("torch")

from dtprobe.worker.libraries import Torch  # noqa: E402
from dtprobe.worker.ops.cases import FLOATS  # noqa: E402
from dtprobe.worker.ops.execute import run_cases  # noqa: E402
from dtprobe.worker.ops.runs import runs_of  # noqa: E402
from dtprobe.worker.ops.table import ROWS  # noqa: E402

# The cases that come closest to their tolerance.
CLOSEST = {
    "logsumexp": lambda case: case.backward and (case.sizes[0] > 2**15 or "zero" in case.note),
    "scaled_dot_product_attention": lambda case: case.note == "large scores",
    "instance_norm": lambda case: case.inputs[0].shape[-1] == 2,
    "grid_sample": lambda case: ("mode", "bicubic") in case.kwargs,
}


def runs_where(name, chosen, *, device):
    runs = runs_of(ROWS[name], device=device, formats=FLOATS, compiled=False, large=False)
    return [run for run in runs if chosen(ROWS[name].cases[run.case])]


@pytest.mark.parametrize("name", CLOSEST)
def test_a_sound_case_passes_with_every_seed(name):
    runs, library = runs_where(name, CLOSEST[name], device="cpu"), Torch(torch, "cpu", 0)
    statuses = {
        outcome.status
        for seed in range(20)
        for outcome in run_cases(library, check=name, runs=runs, seed=seed, seconds=600)
    }
    assert statuses == {"pass"}


@pytest.mark.parametrize(
    "name", ["scaled_dot_product_attention", "sort", "topk", "grid_sample", "interpolate"]
)
def test_a_case_that_is_left_out_on_a_gpu_is_a_skip_with_its_reason(name):
    runs = runs_where(name, lambda case: case.gpu_skip, device="cuda")
    gpu = SimpleNamespace(device=torch.device("cuda"))
    outcomes = run_cases(gpu, check=name, runs=runs, seed=0, seconds=600)
    assert {(each.status, "GPU" in each.text) for each in outcomes} == {("skip", True)}

"""Every row of the table finds every kind of fault that is planted in its operation."""

import contextlib

import pytest

torch = pytest.importorskip("torch")

from dtprobe.checks.ops.selection import FORMATS  # noqa: E402
from dtprobe.worker.libraries import Torch  # noqa: E402
from dtprobe.worker.ops import references  # noqa: E402
from dtprobe.worker.ops.execute import run_cases  # noqa: E402
from dtprobe.worker.ops.runs import runs_of  # noqa: E402
from dtprobe.worker.ops.table import ROWS  # noqa: E402
from tests.worker.ops.faults import FAULTS, is_long  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore")
WITHOUT_GRADIENTS = {"_int_mm", "_scaled_mm", "argmax", "argmin", "to"}
# Their gradient is zero everywhere, and a multiple of that is no fault.
WITHOUT_GRADIENTS |= {"floor", "ceil", "round"}


def failing(name, runs):
    outcomes = run_cases(Torch(torch, "cpu", 0), check=name, runs=runs, seed=0, seconds=600)
    with contextlib.closing(outcomes):
        yield from (run for run, each in zip(runs, outcomes, strict=True) if each.status == "fail")


def is_found(name, fault, format, monkeypatch):
    """Return whether a case that passes without the fault fails with it."""
    row, sound = ROWS[name], references.function_of
    runs = runs_of(row, device="cpu", formats=[format], compiled=False, large=False)
    runs = [run for run in runs if row.cases[run.case].backward == fault.startswith("backward")]
    if fault == "past 2^15":
        runs = [run for run in runs if is_long(row.cases[run.case].inputs)]
    with monkeypatch.context() as patch:
        patch.setattr(references, "function_of", lambda *args: FAULTS[fault](sound(*args)))
        first = next(failing(name, runs), None)
    return first is not None and not any(failing(name, [first]))


@pytest.mark.parametrize("name", ROWS)
def test_each_kind_of_fault_is_found(name, monkeypatch):
    formats = [f for f in FORMATS if any(f in case.formats for case in ROWS[name].cases)]
    # bf16 has the widest tolerance. This CPU kernel takes only f32.
    format = "f32" if name == "avg_pool3d" else formats[0]
    faults = [f for f in FAULTS if not (f.startswith("backward") and name in WITHOUT_GRADIENTS)]
    if name == "_scaled_mm":
        # It takes only sizes that are multiples of 16, in one layout.
        faults = [each for each in faults if each not in ("tail", "zero stride")]
    if name == "to":
        # `verify --via torch` has the layouts, and its tests plant these.
        faults = [each for each in faults if each not in ("view", "zero stride")]
    if name == "_int_mm":
        # With oneDNN, torch is really wrong there.
        faults.remove("zero stride")
    assert [each for each in faults if not is_found(name, each, format, monkeypatch)] == []


@pytest.mark.parametrize("format", ["f16", "f32"])
@pytest.mark.parametrize("name", [name for name in ROWS if not name.startswith("_")])
def test_a_small_error_is_found_in_the_finer_formats(name, format, monkeypatch):
    if (name, format) == ("avg_pool3d", "f16"):
        format = "f32"
    assert is_found(name, "small error", format, monkeypatch)

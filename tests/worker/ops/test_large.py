"""The large cases, with their limit lowered so that they fit anywhere."""

from dataclasses import replace

import pytest

torch = pytest.importorskip("torch")

from dtprobe.checks.ops.diagnosis import WrongRun  # noqa: E402
from dtprobe.checks.ops.repro import repro_code  # noqa: E402
from dtprobe.worker.libraries import Torch  # noqa: E402
from dtprobe.worker.ops import large, references  # noqa: E402
from dtprobe.worker.ops.execute import run_cases  # noqa: E402
from dtprobe.worker.ops.runs import Run  # noqa: E402
from dtprobe.worker.ops.table import ROWS  # noqa: E402

LIMIT = 2**19
LARGE = [
    pytest.param(name, case, id=name)
    for name, row in ROWS.items()
    for case in row.cases
    if case.more_than == 2**31
]


def outcome_of(name, case, monkeypatch):
    row = replace(ROWS[name], make_cases=lambda: [case.but(more_than=LIMIT)])
    monkeypatch.setitem(ROWS, name, row)
    monkeypatch.setattr(large, "_PIECE", LIMIT // 2)
    monkeypatch.setattr(large, "_RESERVE", 0)
    (outcome,) = run_cases(
        Torch(torch, "cpu", 0), check=name, runs=[Run(0, "bf16")], seed=0, seconds=600
    )
    return outcome


def wrapping_around(sound):
    """Read the start of the first input again, as a kernel whose index has overflowed does."""

    def faulty(first, *args, **kwargs):
        flat = (first[0] if isinstance(first, tuple) else first).view(-1)
        flat[LIMIT:] = flat[: flat.numel() - LIMIT].clone()
        return sound(first, *args, **kwargs)

    return faulty


@pytest.mark.parametrize(("name", "case"), LARGE)
def test_a_sound_kernel_passes(name, case, monkeypatch):
    assert outcome_of(name, case, monkeypatch).status == "pass"


@pytest.mark.parametrize(("name", "case"), [each for each in LARGE if each.id != "mean"])
def test_an_index_that_wraps_around_is_found(name, case, monkeypatch):
    sound = references.function_of
    monkeypatch.setattr(references, "function_of", lambda *args: wrapping_around(sound(*args)))
    assert outcome_of(name, case, monkeypatch).status == "fail"


def test_the_same_case_can_stay_just_below_its_limit():
    case = next(each for each in ROWS["gelu"].cases if each.more_than).just_below_limit()
    assert 2**31 - 2 * case.block < case.repeats * case.block < 2**31


def test_the_script_points_at_the_first_wrong_rows(monkeypatch):
    case = next(each for each in ROWS["gelu"].cases if each.more_than)
    with monkeypatch.context() as patch:
        patch.setattr(torch.nn.functional, "gelu", wrapping_around(torch.nn.functional.gelu))
        outcome = outcome_of("gelu", case, monkeypatch)
        wrong = WrongRun(Run(0, "bf16"), outcome)
        script = repro_code(ROWS["gelu"], wrong, device="cpu", seed=0, summary="")
        with pytest.raises(SystemExit, match="1"):
            exec(script, {})
    assert 0 <= outcome.mismatch.index[0] - LIMIT // 1024 < 61
    with pytest.raises(SystemExit, match="0"):
        exec(script, {})

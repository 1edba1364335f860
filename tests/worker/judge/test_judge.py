"""The judge's verdicts on results whose right verdict is known."""

import math
import sys
from pathlib import Path

import pytest

from tests.support import package, run

torch = pytest.importorskip("torch")

from dtprobe.worker.judge.compare import judge  # noqa: E402
from dtprobe.worker.judge.records import record_of  # noqa: E402
from dtprobe.worker.judge.reference import Reference  # noqa: E402
from dtprobe.worker.judge.verdicts import NoReferenceError, Verdict  # noqa: E402

aten, F = torch.ops.aten, torch.nn.functional
TYPES = (torch.bfloat16, torch.float16, torch.float32)


def normal(*shape, dtype=torch.bfloat16, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed)).to(dtype)


def judged(function, *args, change=lambda result: result, **options):
    reference = Reference(function, args, record=record_of(function))
    return judge(reference, change(function(*args)), **options)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("function", [torch.mm, aten.mm.default, aten.add_.Tensor, torch.div])
def test_a_public_function_and_an_aten_overload_are_sound(function, dtype):
    a, b = normal(33, 33, dtype=dtype), normal(33, 33, dtype=dtype, seed=1)
    assert judged(function, a, b).verdict is Verdict.SOUND


def test_a_sum_that_cancels_is_sound_though_its_steps_were_rounded():
    x = torch.tensor([256.0, 1.0, -256.0], dtype=torch.bfloat16)
    assert judged(torch.sum, x, change=lambda _: x[0] + x[1] + x[2]).verdict is Verdict.SOUND


def test_a_logarithm_of_a_sum_near_one_may_lose_what_rounding_that_sum_loses():
    x = torch.tensor([0.0, -7.5], dtype=torch.bfloat16)
    rounded_once = x.double().exp().sum().bfloat16().log()
    found = judged(torch.logsumexp, x, 0, change=lambda _: rounded_once, lenient=True)
    assert (rounded_once, found.verdict) == (0, Verdict.SOUND)


def test_the_wrong_element_is_pointed_out():
    def spoil(result):
        result[2, 5] = 9
        return result

    found = judged(torch.mm, torch.ones(4, 3), torch.ones(3, 8), change=spoil)
    assert found.describe() == "1 of 32 values is off; element [2, 5] is 9 and should be 3"


@pytest.mark.parametrize("garbage", [1e30, math.inf, math.nan])
@pytest.mark.parametrize("lenient", [False, True])
def test_garbage_does_not_widen_its_own_tolerance(garbage, lenient):
    def spoil(result):
        result[0, 0] = garbage
        return result

    found = judged(torch.mm, normal(8, 16), normal(16, 32), change=spoil, lenient=lenient)
    assert found.verdict is Verdict.WRONG
    assert found.mismatch.allowed < 2


def test_a_moved_value_must_not_be_off_by_one_last_place():
    x = torch.ones(4, dtype=torch.bfloat16)
    assert judged(torch.clone, x, change=lambda y: y + 2**-7).verdict is Verdict.WRONG


def test_a_small_probability_must_keep_its_digits():
    x = torch.tensor([0.0] * 15 + [-12.0], dtype=torch.bfloat16)
    found = judged(torch.softmax, x, 0, change=lambda y: y * (y > 1e-4))
    assert found.verdict is Verdict.WRONG


def test_f32_that_went_through_tf32_is_wrong_on_a_cpu():
    a, b = normal(64, 64, dtype=torch.float32), normal(64, 64, dtype=torch.float32, seed=1)
    found = judged(torch.mm, a, b, change=lambda _: a.half().float() @ b.half().float())
    assert found.verdict is Verdict.WRONG


@pytest.mark.parametrize(
    ("function", "value", "verdict"),
    [
        (torch.exp, 12.0, Verdict.OVERFLOW),
        (torch.exp, -20.0, Verdict.UNDERFLOW),
        (torch.log, -1.0, Verdict.INVALID),
        (torch.exp, math.nan, Verdict.SOUND),
    ],
)
def test_a_result_beyond_the_type_is_not_the_kernels_fault(function, value, verdict):
    assert judged(function, torch.full((4,), value, dtype=torch.float16)).verdict is verdict


@pytest.mark.parametrize("function", [torch.exp, torch.sum])
def test_a_nan_that_was_swallowed_is_wrong(function):
    x = torch.full((4,), math.nan)
    assert judged(function, x, change=torch.nan_to_num).verdict is Verdict.WRONG


@pytest.mark.parametrize(("row", "verdict"), [(0, Verdict.SOUND), (1, Verdict.WRONG)])
def test_an_infinity_may_spoil_its_own_row_and_no_other(row, verdict):
    x = torch.ones(2, 16)
    x[0, 0] = math.inf
    found = judged(F.normalize, x, change=lambda y: y.index_fill(0, torch.tensor(row), math.nan))
    assert found.verdict is verdict


def test_an_overflow_that_was_hidden_is_wrong():
    x = torch.full((4,), 12.0, dtype=torch.float16)
    assert judged(torch.exp, x, change=torch.nan_to_num).verdict is Verdict.WRONG


@pytest.mark.parametrize(
    ("change", "verdict"), [(lambda y: y, Verdict.DEVIATES), (lambda y: y * 64, Verdict.WRONG)]
)
def test_a_behaviour_excuses_only_the_error_that_it_explains(change, verdict):
    ones = torch.ones(4096, dtype=torch.bfloat16)
    args = torch.zeros(1, dtype=torch.bfloat16), 0, torch.zeros(4096, dtype=torch.long), ones
    assert judged(torch.index_add, *args, change=change).verdict is verdict


def test_the_reference_is_of_the_arguments_as_they_were_before_the_call():
    x = torch.ones(4)
    reference = Reference(aten.mul_.Scalar, (x, 3.0), record=record_of("mul"))
    assert judge(reference, x.mul_(3.0)).verdict is Verdict.SOUND


def test_judging_leaves_the_programs_random_numbers_alone():
    x, before = normal(8, 8), torch.get_rng_state()
    judged(torch.mm, x, x, change=lambda y: y + 1)
    assert torch.equal(torch.get_rng_state(), before)


def test_a_call_without_one_right_answer_is_not_judged():
    with pytest.raises(NoReferenceError):
        judged(torch.randn_like, torch.ones(2))


def test_pytorchs_own_samples_raise_no_false_alarm():
    package("expecttest")
    names = "addmm conv2d group_norm softmax var cross_entropy interpolate index_add silu lerp"
    done = run([sys.executable, Path(__file__).with_name("opinfo_sweep.py"), *names.split()])
    assert done.code == 0, done.out + done.err
    assert " sound" in done.out


@pytest.mark.parametrize(
    ("value", "verdict"), [(math.inf, Verdict.SOUND), (math.nan, Verdict.WRONG)]
)
def test_a_function_of_one_infinity_must_not_give_nan(value, verdict):
    x = torch.full((4,), math.inf)
    assert judged(F.silu, x, change=lambda y: y.fill_(value)).verdict is verdict

"""What the judge catches and what it excuses with `lenient`, as the audit calls it."""

import math

import pytest

torch = pytest.importorskip("torch")

from dtprobe.worker.judge.compare import judge  # noqa: E402
from dtprobe.worker.judge.plain import plain_call  # noqa: E402
from dtprobe.worker.judge.records import record_of  # noqa: E402
from dtprobe.worker.judge.reference import Reference, outputs_of  # noqa: E402
from dtprobe.worker.judge.verdicts import Verdict  # noqa: E402

aten, F = torch.ops.aten, torch.nn.functional
BF16, F16, F32 = torch.bfloat16, torch.float16, torch.float32
ATTENTION = aten._scaled_dot_product_flash_attention_for_cpu


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def normal(*shape, dtype=BF16):
    return torch.randn(shape).to(dtype)


def verdict_on(operation, *args, change=None, **kwargs):
    """Judge a call as the audit does. `change` spoils its first result in place."""
    operation = getattr(operation, "default", operation)
    result = operation(*args, **kwargs)
    if change:
        change(outputs_of(result)[0])
    call = plain_call(operation, args, kwargs, result)
    record = record_of(call.name)
    reference = Reference(call.function, call.args, call.kwargs, record=record, terms=call.terms)
    return judge(reference, call.result, lenient=True).verdict


def all_nan(result):
    result.fill_(math.nan)


CALLS = {
    "mm": lambda: (aten.mm, normal(32, 512), normal(512, 48)),
    "bmm": lambda: (aten.bmm, normal(2, 16, 64), normal(2, 64, 16)),
    "attention": lambda: (ATTENTION, *(normal(1, 2, 16, 32) for _ in range(3))),
    "sum": lambda: (aten.sum.dim_IntList, normal(300, 40), [1]),
    "mul": lambda: (aten.mul.Tensor, normal(64), normal(64)),
    "silu": lambda: (aten.silu, normal(64)),
    "softmax": lambda: (aten._softmax, normal(8, 64), 1, False),
}


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize(
    ("factor", "verdict"), [(1, Verdict.SOUND), (1.02, Verdict.WRONG), (0.98, Verdict.WRONG)]
)
def test_a_bf16_result_that_is_two_percent_off_throughout_is_wrong(name, factor, verdict):
    assert verdict_on(*CALLS[name](), change=lambda result: result.mul_(factor)) is verdict


def in_order(terms):
    """Add up each channel's terms one after the other, in f32, as oneDNN and torch's norms do."""
    rows = terms.transpose(0, 1).flatten(1).numpy()
    return torch.from_numpy(rows.cumsum(1, dtype=rows.dtype)[:, -1].copy())


def gradient_through_a_pooling(*shape):
    """It is the same throughout each image, and a norm has made it cancel over the batch."""
    by_image = normal(*shape[:2], 1, 1, dtype=F32)
    return (by_image - by_image.mean(0)).expand(shape).contiguous()


@pytest.mark.parametrize("fault", ["none", "an image is left out", "weights are 3% off"])
def test_a_convolutions_gradients_may_be_running_totals(fault):
    gradient, image = gradient_through_a_pooling(16, 8, 64, 64), torch.rand(16, 2, 64, 64)
    image += torch.rand(16, 2, 1, 1) / 4
    options = [8], [1, 1], [0, 0], [1, 1], False, [0, 0], 1, [False, True, True]
    args = gradient, image, normal(8, 2, 1, 1, dtype=F32), *options
    weights = torch.stack([in_order(gradient * each) for each in image.split(1, 1)], 1)
    weights *= 1.03 if fault == "weights are 3% off" else 1
    bias = in_order(gradient[1:] if fault == "an image is left out" else gradient)
    record = record_of("convolution_backward")
    reference = Reference(aten.convolution_backward, args, record=record)
    judgement = judge(reference, (None, weights[..., None, None], bias), lenient=True)
    assert judgement.verdict is (Verdict.SOUND if fault == "none" else Verdict.WRONG)


@pytest.mark.parametrize(("factor", "verdict"), [(1, Verdict.SOUND), (1.02, Verdict.WRONG)])
@pytest.mark.parametrize("backward", [False, True])
def test_a_channels_last_batch_norm_keeps_running_totals(backward, factor, verdict):
    x = (torch.rand(16, 8, 96, 96) + 1).to(memory_format=torch.channels_last)
    call = aten.native_batch_norm, x, None, None, None, None, True, 0.1, 1e-5
    if backward:
        gradient = gradient_through_a_pooling(*x.shape).to(memory_format=torch.channels_last)
        statistics = None, None, *call[0](*call[1:])[1:], True, 1e-5
        call = aten.native_batch_norm_backward, gradient, x, torch.ones(8), *statistics, [True] * 3
    assert verdict_on(*call, change=lambda result: result.mul_(factor)) is verdict


def padded_tokens():
    return F.pad(torch.randint(100, (64, 50)), (0, 974))


def bag_backward():
    tokens, offsets = padded_tokens().flatten(), torch.arange(64) * 1024
    _, *saved = aten._embedding_bag(torch.ones(100, 4), tokens, offsets, False, 1)
    gradient = gradient_through_a_pooling(64, 4, 1, 1).flatten(1)
    options = 100, False, 1, False, None
    return aten._embedding_bag_backward, gradient, tokens, offsets, *saved, *options


def embedding_backward():
    gradient = gradient_through_a_pooling(64, 4, 1024, 1)[..., 0].mT.contiguous()
    return aten.embedding_dense_backward, gradient, padded_tokens(), 100, -1, False


@pytest.mark.parametrize("make", [bag_backward, embedding_backward])
def test_a_long_sum_of_padding_may_drift_but_not_miss_a_text(make):
    operation, gradient, *others = make()
    assert verdict_on(operation, gradient, *others) is Verdict.SOUND
    spoiled = operation(torch.cat([gradient[:-1], gradient[-1:] * 0]), *others)
    verdict = verdict_on(operation, gradient, *others, change=lambda result: result.copy_(spoiled))
    assert verdict is Verdict.WRONG


@pytest.mark.parametrize(("factor", "verdict"), [(1, Verdict.SOUND), (1.02, Verdict.WRONG)])
def test_a_long_product_of_equal_terms_may_drift(factor, verdict):
    row = torch.full((1, 50_000), 0.3)
    total = in_order((row * row)[None]) * factor
    assert verdict_on(aten.mm, row, row.T, change=lambda result: result.copy_(total)) is verdict


@pytest.mark.parametrize(("factor", "verdict"), [(0.992, Verdict.SOUND), (0.985, Verdict.WRONG)])
def test_a_long_sum_is_allowed_its_one_percent_only_once(factor, verdict):
    row = torch.rand(500_000)
    total = row.double().norm() * factor
    assert verdict_on(aten.linalg_vector_norm, row, change=lambda e: e.copy_(total)) is verdict


def test_a_batch_norm_in_evaluation_has_no_running_total_to_excuse_it():
    args = torch.rand(16, 2, 96, 96), None, None, torch.zeros(2), torch.ones(2), False, 0.1, 1e-5
    verdict = verdict_on(aten.native_batch_norm, *args, change=lambda result: result.mul_(1.001))
    assert verdict is Verdict.WRONG


@pytest.mark.parametrize(("rows", "verdict"), [(512, Verdict.SOUND), (16384, Verdict.WRONG)])
def test_a_norms_gradient_that_is_added_in_bf16_is_wrong_over_many_rows(rows, verdict):
    gradient = normal(rows, 32)
    total = torch.zeros(32, dtype=BF16)
    for row in gradient:
        total += row
    x, ones = normal(rows, 32), torch.ones(32, dtype=BF16)
    _, mean, rstd = aten.native_layer_norm(x, [32], ones, ones, 1e-5)
    args = (gradient, x, [32], mean, rstd, ones, ones, [False, False, True])
    backward = aten.native_layer_norm_backward.default
    reference = Reference(backward, args, record=record_of(backward))
    assert judge(reference, (None, None, total), lenient=True).verdict is verdict


@pytest.mark.parametrize("dtype", [BF16, F16, F32])
@pytest.mark.parametrize("lowest", [False, True])
@pytest.mark.parametrize(("change", "verdict"), [(None, Verdict.SOUND), (all_nan, Verdict.WRONG)])
def test_a_mask_is_no_excuse_for_nans(dtype, lowest, change, verdict):
    hidden = torch.finfo(dtype).min if lowest else -math.inf
    mask = torch.full((16, 16), hidden, dtype=dtype).triu(1)
    query, key, value = (normal(1, 2, 16, 16, dtype=dtype) for _ in range(3))
    output, logsumexp = ATTENTION(query, key, value, attn_mask=mask)
    backward = aten._scaled_dot_product_flash_attention_for_cpu_backward
    saved = (value, query, key, value, output, logsumexp, 0.0, False)
    scores = normal(16, 16, dtype=dtype).abs() + mask
    verdicts = [
        verdict_on(ATTENTION, query, key, value, attn_mask=mask, change=change),
        verdict_on(backward, *saved, attn_mask=mask, change=change),
        verdict_on(aten._softmax, scores, 1, False, change=change),
        verdict_on(aten._log_softmax, scores, 1, False, change=change),
        verdict_on(aten.logsumexp, scores, [1], change=change),
        verdict_on(aten.baddbmm, mask, query[0], key[0], change=change),
        verdict_on(aten.add.Tensor, query, mask, change=change),
    ]
    assert [each is Verdict.WRONG for each in verdicts] == [verdict is Verdict.WRONG] * 7


def test_scores_beyond_f32_are_an_overflow():
    query, key, value = (normal(1, 2, 16, 16, dtype=F32) for _ in range(3))
    assert verdict_on(ATTENTION, query * 1e20, key * 1e20, value) is Verdict.OVERFLOW


def test_a_huge_value_excuses_only_the_results_that_depend_on_it():
    left, right = normal(4, 16), normal(16, 16)
    left[0, 0] = 1e30
    assert verdict_on(aten.mm, left, right, change=lambda y: all_nan(y[0])) is Verdict.OVERFLOW
    assert verdict_on(aten.mm, left, right, change=lambda y: all_nan(y[1])) is Verdict.WRONG


@pytest.mark.parametrize(("weight", "verdict"), [(0, Verdict.SOUND), (1, Verdict.WRONG)])
def test_a_nan_may_vanish_only_where_it_is_multiplied_by_zero(weight, verdict):
    left, right = normal(16, 16), normal(16, 16)
    left[:, 0], right[0] = weight, math.nan
    skipping = left[:, 1:] @ right[1:]
    assert verdict_on(aten.mm, left, right, change=lambda y: y.copy_(skipping)) is verdict


def test_an_f16_matmul_on_a_cpu_has_no_partial_sums_to_overflow():
    left, right = normal(4, 512, dtype=F16) * 16, normal(512, 16, dtype=F16) * 16
    assert verdict_on(aten.mm, left, right, change=all_nan) is Verdict.WRONG


@pytest.mark.parametrize(
    ("scale", "lost", "verdict"),
    [(2**-20, 0, Verdict.UNDERFLOW), (2**-8, 0, Verdict.SOUND), (2**-8, 2**-10, Verdict.WRONG)],
)
def test_f16_terms_that_underflow_are_the_types_fault(scale, lost, verdict):
    """Each of 49 terms is rounded to f16. The same sum is sound once the gradient is scaled up."""
    gradient = (normal(1, 1, 16, 16, dtype=F32).abs() * scale).half()
    image, weight = normal(1, 1, 16, 16, dtype=F16), torch.full((1, 1, 7, 7), 0.02, dtype=F16)
    terms = weight.view(1, 49, 1) * gradient.view(1, 1, -1)
    total = F.fold(terms.float(), (16, 16), 7, padding=3).half() - lost
    options = (None, [1, 1], [3, 3], [1, 1], False, [0, 0], 1, [True, False, False])
    args = (gradient, image, weight, *options)
    assert verdict_on(aten.convolution_backward, *args, change=lambda y: y.copy_(total)) is verdict


def test_a_power_may_round_its_exponent_to_the_tensors_type():
    x = torch.logspace(-8, 0, 64).bfloat16()
    with_rounded_exponent = x.double() ** torch.tensor(2.2, dtype=BF16).item()
    spoil = {"change": lambda y: y.copy_(with_rounded_exponent)}
    assert verdict_on(aten.pow.Tensor_Scalar, x, 2.2, **spoil) is Verdict.SOUND


@pytest.mark.parametrize(("factor", "verdict"), [(1, Verdict.SOUND), (1.1, Verdict.WRONG)])
def test_only_a_short_distance_may_lose_its_digits(factor, verdict):
    points = normal(64, 16)
    spoil = {"change": lambda y: y.mul_(factor)}
    assert verdict_on(aten._euclidean_dist, points, points, **spoil) is verdict


def test_a_noisy_image_may_be_sampled_at_coordinates_that_were_rounded():
    image, grid = normal(1, 2, 170, 170), (torch.rand(1, 48, 48, 2) * 2.2 - 1.1).bfloat16()
    pixels = (grid + 1) * 85 - 0.5
    exact_there = aten.grid_sampler_2d(
        image.double(), (pixels.double() + 0.5) / 85 - 1, 0, 0, False
    )
    args = (aten.grid_sampler_2d, image, grid, 0, 0, False)
    assert verdict_on(*args, change=lambda y: y.copy_(exact_there)) is Verdict.SOUND
    assert verdict_on(*args) is Verdict.SOUND


def test_a_smooth_image_must_be_sampled_closely():
    image = torch.linspace(1, 2, 170).expand(1, 1, 170, 170).bfloat16()
    args = (aten.grid_sampler_2d, image, (torch.rand(1, 16, 16, 2) - 0.5).bfloat16(), 0, 0, False)
    assert verdict_on(*args, change=lambda y: y.mul_(1.05)) is Verdict.WRONG


def test_a_wide_image_may_be_resized_at_positions_that_were_rounded_to_f32():
    line = normal(1, 1, 1999, dtype=F32)
    positions = ((torch.arange(3001) + 0.5) * (1999 / 3001) - 0.5).clamp(0, 1998).double()
    below, values = positions.long(), line.double()
    exact_there = values[..., below].lerp(values[..., positions.ceil().long()], positions - below)
    args = (aten.upsample_linear1d, line, [3001], False)
    assert verdict_on(*args, change=lambda y: y.copy_(exact_there)) is Verdict.SOUND
    assert verdict_on(*args) is Verdict.SOUND


def test_a_formula_may_be_exact_for_an_input_that_is_one_epsilon_away():
    x = torch.linspace(0.45, 0.55, 64).bfloat16()
    in_steps = (x / (1 - x)).log()
    assert ((in_steps.double().sigmoid() / x - 1).abs() < torch.finfo(BF16).eps).all()
    assert verdict_on(aten.logit, x, change=lambda y: y.copy_(in_steps)) is Verdict.SOUND


@pytest.mark.parametrize("scale", [2**-20, 2**-16, 2**-12, 1])
def test_attentions_f16_gradient_is_not_blamed_however_small_it_is(scale):
    query, key, value, gradient = (normal(1, 2, 256, 16, dtype=F16) for _ in range(4))
    args = (gradient * scale, query, key * 4, value, *ATTENTION(query, key * 4, value), 0.0, False)
    verdict = verdict_on(aten._scaled_dot_product_flash_attention_for_cpu_backward, *args)
    assert verdict is Verdict.SOUND or (scale < 1 and verdict is Verdict.UNDERFLOW)


def test_a_lookup_must_be_exact():
    table, places = normal(8, 16), torch.arange(8)
    assert verdict_on(aten.embedding, table, places) is Verdict.SOUND
    assert (
        verdict_on(aten.embedding, table, places, change=lambda x: x[0].mul_(1.01)) is Verdict.WRONG
    )


def test_a_norm_of_empty_rows_is_not_wrong():
    assert verdict_on(aten.native_layer_norm, normal(4, 0), [0], None, None, 1e-5) is Verdict.SOUND

"""Programs in which a verdict is easy to get wrong. A comment marks the line to be named."""

import contextlib
import ctypes
import io
import math
import pickle
from functools import partial

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from tests.worker.audit.building import DEVICE, loaded_with_a_nan, mlp, program, randn, train
from tests.worker.audit.planting import WrongKernel

BF16, F16, E4M3 = torch.bfloat16, torch.float16, torch.float8_e4m3fn


@program
def confident_predictions():
    labels = torch.arange(8, device=DEVICE) % 4
    scores = randn(8, 4) * 0.3 + 10 * functional.one_hot(labels)
    functional.cross_entropy(scores.requires_grad_(), labels).backward()


@program
def subnormals_are_flushed_on_request():
    torch.set_flush_denormal(True)
    try:
        torch.linspace(-100, -80, 64).exp()
    finally:
        torch.set_flush_denormal(False)


@program
def harmless_overflows_in_place():
    x = torch.linspace(-200, 5, 9, device=DEVICE)
    x.neg().exp_().add_(1).reciprocal_().tolist()
    x.half().pow_(3).tanh().tolist()
    x.abs().half().mul_(400).clamp(max=1).tolist()


def saturating():
    """Releases differ in whether a cast to e4m3 saturates."""
    return WrongKernel("_to_copy", lambda x: x.dtype == E4M3 and x.view(torch.uint8).fill_(126))


@program(planted=saturating)
def saturation_that_is_intended_on_one_line():
    torch.full([4], 900.0, device=DEVICE).to(E4M3)  # dtprobe: intended
    torch.full([5], 900.0, device=DEVICE).to(E4M3)  # saturation_that_is_intended_on_one_line


@program
def running_variance_that_is_intended():
    norm = nn.BatchNorm1d(3).to(DEVICE, F16)
    norm(randn(50, 3, dtype=F16) * 3000)  # dtprobe: intended


def safe_quotient(divisor, dtype):
    divisors = torch.tensor([divisor, 1.0], device=DEVICE).to(dtype)
    torch.where(divisors == 0, 0, torch.full_like(divisors, 100) / divisors).tolist()


@program
def line_divides_by_zero_and_then_overflows():
    for divisor in (0, 1e-3):
        safe_quotient(divisor, torch.float16)


@program
def line_overflows_harmlessly_and_then_in_another_type():
    for dtype in (torch.float32, torch.float16):
        values = torch.tensor([100.0, 1.0], device=DEVICE).to(dtype).exp()
        (values.reciprocal() if dtype == torch.float32 else values).tolist()


@program
def cosine_is_cast_past_one():
    (torch.tensor([0.999], device=DEVICE).bfloat16().float() + 0.0005).acos().tolist()


@program
def cholesky_factor_is_zero():
    matrix = torch.tensor([[1, 1 - 1e-9], [1 - 1e-9, 1]], dtype=torch.float64, device=DEVICE)
    torch.linalg.cholesky_ex(matrix.float()).L.diagonal().log().tolist()


@program
def small_angles_are_lost():
    torch.linspace(0.001, 0.02, 64, device=DEVICE).cos().bfloat16().acos().tolist()


@program
def complex_square_overflows():
    (torch.tensor([3e19 + 1j], device=DEVICE) ** 2).tolist()


@program
def nanoseconds_in_float64():
    times = torch.tensor([1.7e18 + 100 * each for each in range(50)], dtype=torch.float64)
    (times[1:] - times[:-1]).tolist()


@program
def values_that_are_only_compared():
    (torch.rand(64, device=DEVICE) < (randn(64) * 100).exp()).sum().item()
    scores = randn(8).relu()
    (scores / scores > 0.5).sum().item()


@program
def scores_with_nan_are_compared():
    logarithms = randn(4, 16).log()  # scores_with_nan_are_compared
    (mlp()(logarithms) > 0).sum().item()


@program
def mask_that_is_a_logarithm():
    mask = torch.ones(4, 4, device=DEVICE).tril().log()
    (randn(4, 4) + mask).tolist()


@program
def certain_choice_in_f16():
    scores = torch.tensor([0.0, 40.0], dtype=F16, device=DEVICE)
    scores.softmax(-1).log().tolist()  # certain_choice_in_f16


@program
def gradient_that_no_type_would_keep():
    values = randn(64, dtype=F16, grad=True)
    (values.double() * 1e-60).sum().backward()


@program
def shapes_that_depend_on_rounded_values():
    values = randn(1 << 15).abs().sigmoid() * 2 - 1
    chosen = values.neg()[(values > 0.5).nonzero()[:, 0]]
    logarithms = (chosen - chosen).log()
    torch.where(chosen > 0, logarithms, 0).sum().item()


@program
def masked_logits_are_smoothed():
    scores = randn(4, 8).masked_fill(torch.arange(8, device=DEVICE) > 5, -math.inf)
    labels = torch.arange(4, device=DEVICE)
    functional.cross_entropy(scores, labels, label_smoothing=0.1)  # masked_logits_are_smoothed


@program
def determinant_is_negative():
    torch.tensor([[0.0, 1], [1, 0]], device=DEVICE).logdet().tolist()  # determinant_is_negative


@program
def running_variance_overflows():
    norm = nn.BatchNorm1d(4, momentum=1).to(DEVICE, F16)
    norm(randn(64, 4, dtype=F16) * 400)  # running_variance_overflows


@program
def overflow_is_scaled_down_before_exp():
    squares = one_row_too_large() ** 2  # overflow_is_scaled_down_before_exp
    (-squares / 57800).exp().sum().item()


@program
def overflow_stays_large_before_exp():
    (-0.5 * one_row_too_large() ** 2).exp().sum().item()


def _square_on_the_way(result):
    result.copy_(result.square().sqrt())


@program(planted=lambda: WrongKernel("abs", _square_on_the_way))
def overflow_inside_a_kernel():
    one_row_too_large().abs().sum().item()  # overflow_inside_a_kernel


@program
def determinant_rounds_below_zero():
    places = torch.linspace(0, 1, 40, dtype=torch.float64)
    similarities = (-((places[:, None] - places) ** 2)).exp().float().to(DEVICE)
    for size in range(10, 40):
        if similarities[:size, :size].double().slogdet().sign > 0:
            similarities[:size, :size].logdet().tolist()  # determinant_rounds_below_zero


@program
def list_that_f16_cannot_hold():
    values = torch.tensor([120000.0, 1.0], dtype=F16, device=DEVICE)
    (values * 2).tolist()  # list_that_f16_cannot_hold


@program
def nan_comes_back_from_numpy():
    array = torch.randn(16).sqrt().numpy()  # nan_comes_back_from_numpy
    (torch.from_numpy(array + 1) * 2).sum().item()


@program
def distance_of_zero_rounds_below_zero():
    points = randn(4, 128)
    lengths = points.square().sum(1)
    squares = lengths[:, None] + lengths - 2 * points @ points.T
    squares.sqrt().tolist()  # distance_of_zero_rounds_below_zero


@program
def time_step_is_unstable():
    heat = randn(16)
    for _ in range(200):
        heat = heat - 2.6 * (heat - 0.001 * heat.roll(1))  # time_step_is_unstable
    heat.tolist()


@program
def rate_is_nan():
    randn(4).add_(randn(4), alpha=math.nan).tolist()  # rate_is_nan


def one_row_too_large():
    values = torch.ones(3, 8, dtype=F16, device=DEVICE)
    values[1] = 300
    return values


@program
def finite_row_is_read():
    values = one_row_too_large()
    squares = values * values  # finite_row_is_read
    squares[0].sum().item()


@program
def finite_row_is_picked():
    values = one_row_too_large()
    squares = values * values  # finite_row_is_picked
    squares[torch.tensor([0, 2], device=DEVICE)].sum().item()


@program
def one_of_two_overflows_is_dropped():
    values = one_row_too_large().repeat(2, 1)
    squares = values * values  # one_of_two_overflows_is_dropped
    torch.where(values[:3] < 2, squares[:3], 0).sum().item()


@program
def each_part_of_an_overflow_is_dropped():
    values = one_row_too_large().repeat(2, 1)
    for part, squares in zip(values.chunk(2), (values * values).chunk(2), strict=True):
        torch.where(part < 2, squares, 0).sum().item()


def _dropped_after(leave):
    values = torch.randn(16)
    roots = values.sqrt()  # dropped_after
    (roots[:1] * 0).nan_to_num().item()  # a queue is read here
    leave(roots)
    torch.where(values > 0, roots, 0).sum().item()


WAYS_OUT = {
    "saved": lambda tensor: torch.save(tensor, io.BytesIO()),
    "pickled": pickle.dumps,
    "printed": repr,
    "listed": lambda tensor: tensor.tolist(),
    "given_to_numpy": np.asarray,
    "given_to_c": lambda tensor: ctypes.string_at(tensor.data_ptr(), 4),
}
for _name, _leave in WAYS_OUT.items():
    program(partial(_dropped_after, _leave), name=f"dropped_after_it_is_{_name}")


@program
def own_nans_are_stepped_around():
    angles = torch.arange(4.0, device=DEVICE)
    (angles.sin() / angles)[1:].sum().item()
    ratios = angles.sin() / angles
    ratios[0] = 1
    ratios.tolist()


@program
def nan_that_is_intended():
    totals, counts = torch.tensor([[2.0, 0.0], [1.0, 0.0]], device=DEVICE)
    means = totals / counts  # dtprobe: intended
    np.nanmean((means * 100).cpu().numpy())


@torch.library.custom_op("blame::padded", mutates_args=())
def padded(x: torch.Tensor) -> torch.Tensor:
    return torch.cat([x, torch.full_like(x, math.nan)])


@program
def padding_of_a_custom_kernel():
    padded(randn(8))
    padded(randn(8))[:8].sum().item()


@program
def nan_of_a_custom_kernel():
    values = padded(randn(8))  # nan_of_a_custom_kernel
    values.sum().item()


@program
def sigmoid_rounds_to_one():
    chances = torch.tensor([7.0], dtype=BF16, device=DEVICE).sigmoid()  # sigmoid_rounds_to_one
    (1 - chances).log().item()


@program
def sigmoid_rounds_to_one_in_a_large_tensor():
    scores = randn(2048, 2048, dtype=BF16) * 2
    chances = scores.sigmoid()  # sigmoid_rounds_to_one_in_a_large_tensor
    (1 - chances.t()).log().mean().item()


@program
def probability_flushes_in_a_large_tensor():
    scores = randn(256, 20000, dtype=F16) * 4
    chances = scores.softmax(-1)  # probability_flushes_in_a_large_tensor
    chances.log().mean().item()


@program
def schedule_rounds_long_before_its_use():
    rates = torch.linspace(1e-4, 0.02, 100).to(DEVICE, BF16)
    kept = 1 - rates  # schedule_rounds_long_before_its_use
    noise = 1 - kept.cumprod(0)
    del kept
    for _ in range(300):
        randn(4).sum()
    (1 / noise[torch.tensor([0, 50], device=DEVICE)]).sum().item()


@program
def variance_cancels():
    values = 1000 + 0.01 * randn(16, 256)
    variance = (values * values).mean(-1) - values.mean(-1) ** 2  # variance_cancels
    (variance + 1e-5).sqrt().sum().item()


@program
def variance_cancels_out_of_reach():
    values = (1000 + 0.01 * randn(128, 256, dtype=torch.float64)).float().numpy(force=True)
    values = torch.from_numpy(values).to(DEVICE)
    variance = (values * values).mean(-1) - values.mean(-1) ** 2
    del values
    (variance + 1e-5).sqrt().sum().item()  # variance_cancels_out_of_reach


@program
def cosine_rounds_past_one():
    units = functional.normalize(randn(64, 32), dim=-1)
    (units * units).sum(-1).acos().sum().item()  # cosine_rounds_past_one


@program
def negative_logarithm_deep_in_a_model():
    model, values = mlp(BF16), randn(2048, 16, dtype=BF16)
    with torch.no_grad():
        for _ in range(12):
            values = values + model(values)
    values.log().mean().item()  # negative_logarithm_deep_in_a_model


@program
def distance_to_itself_has_no_gradient():
    model = mlp()
    points = model(randn(8, 16))
    squares = (points[:, None] - points).square().sum(-1)
    squares.sqrt().sum().backward()  # distance_to_itself_has_no_gradient


@program
def count_of_zero_divides_in_place():
    totals, counts = randn(1 << 21), torch.zeros(1 << 21, device=DEVICE)
    totals.div_(counts).sum().item()  # count_of_zero_divides_in_place


@program
def numpy_writes_between_the_steps():
    values = torch.ones(8) * 3
    values.numpy()[:] = 1
    (values - 1).log().sum().item()  # numpy_writes_between_the_steps


@program
def mask_does_not_fit():
    keep = torch.tensor([[1, 1, 0], [0, 0, 0]], dtype=F16, device=DEVICE)
    mask = (1 - keep) * -1e9  # mask_does_not_fit
    (randn(2, 3, dtype=F16) + mask).softmax(-1).sum().item()


@program
def beyond_float64():
    torch.special.i0(torch.tensor([712.0], dtype=torch.float64)).item()  # beyond_float64


@program
def division_by_zero_in_float64():
    (randn(4, dtype=torch.float64) / 0).sum().item()  # division_by_zero_in_float64


@program(planted=lambda: WrongKernel("acos", lambda result: result.fill_(math.inf)))
def complex_kernel_gives_infinity():
    randn(4, dtype=torch.complex64).acos()  # complex_kernel_gives_infinity


def _descend(dtype, *, steps, rate=0.9):
    model, inputs = nn.Linear(16, 1).to(DEVICE, dtype), randn(64, 16, dtype=dtype)
    optimiser = torch.optim.SGD(model.parameters(), rate)
    for _ in range(steps):
        (model(inputs) - 1).square().mean().backward()  # diverges
        optimiser.step()
        optimiser.zero_grad()


@program
def diverges():
    _descend(torch.float32, steps=200)


@program
def diverges_in_f16():
    _descend(F16, steps=30)


@program
def diverges_at_once_in_f16():
    _descend(F16, steps=5, rate=200)


@program
def one_batch_is_too_large():
    model, batches = mlp(), iter([1, 1, 1, 1e6])

    def loss():
        with torch.autocast(DEVICE, F16):
            return model(randn(8, 16) * next(batches)).float().mean()  # one_batch_is_too_large

    train(model, loss, steps=4)


@program
def every_label_is_ignored():
    scores, labels = randn(512, 8192, grad=True), torch.full((512,), -100, device=DEVICE)
    loss = functional.cross_entropy(scores, labels)  # every_label_is_ignored
    loss.backward()
    loss.item()


@program
def target_is_longer_than_its_input():
    scores, targets = randn(3, 1, 6).log_softmax(-1), torch.arange(1, 6, device=DEVICE)[None]
    functional.ctc_loss(scores, targets, [3], [5]).item()  # target_is_longer_than_its_input


@program
def last_batch_has_one_value():
    randn(33).split(16)[-1].std().item()  # last_batch_has_one_value


@program
def padding_has_no_length():
    values = randn(4, 16) * torch.arange(4, device=DEVICE)[:, None]
    units = values / values.norm(dim=-1, keepdim=True)  # padding_has_no_length
    labels = torch.tensor([-100, 1, 2, 3], device=DEVICE)
    functional.cross_entropy(mlp()(units), labels).backward()


@program
def missing_labels_are_masked_too_late():
    labels = torch.from_numpy(np.array([1, np.nan, 3], np.float32)).to(DEVICE)
    errors = mlp()(randn(3, 16))[:, 0] - labels  # missing_labels_are_masked_too_late
    torch.where(labels.isnan(), 0, errors.square()).mean().backward()


@program
def mean_of_nothing_follows_a_nan():
    model, labels = mlp(), loaded_with_a_nan(4, 16).to(DEVICE)

    def loss():
        errors = model(randn(4, 16)) - labels  # mean_of_nothing_follows_a_nan
        return errors.square().nanmean()

    train(model, loss)


@program
def nan_gradients_are_replaced():
    model = mlp()
    points = model(randn(8, 16))
    squares = (points[:, None] - points).square().sum(-1)
    squares.sqrt().mean().backward()  # nan_gradients_are_replaced
    for each in model.parameters():
        each.grad.nan_to_num_()


@program
def one_element_of_a_gradient_is_replaced():
    values = torch.arange(4.0, device=DEVICE).requires_grad_()
    values.square().sqrt().sum().backward()
    values.grad.nan_to_num_().tolist()


@program
def gradient_of_zero_is_normalised():
    values = randn(8, grad=True)
    (gradient,) = torch.autograd.grad(values.clamp(min=9).sum(), values)
    (gradient / gradient.norm()).nan_to_num().tolist()


@program
def running_total_overflows():
    total = torch.zeros((), dtype=F16, device=DEVICE)
    for _ in range(3):
        total += torch.full((), 3e4, dtype=F16, device=DEVICE)  # running_total_overflows
    total.item()


@program
def zero_in_a_logarithm_with_its_gradient():
    values = torch.zeros(4, device=DEVICE, requires_grad=True)
    loss = values.log().sum()  # zero_in_a_logarithm_with_its_gradient
    loss.backward()
    loss.item()


def _never_loaded(garbage):
    with torch.device("meta"):
        model = nn.Sequential(nn.Linear(16, 16), nn.Linear(16, 16))
    model.to_empty(device="cpu")
    for each in model.parameters():
        each.detach().numpy()[...] = garbage
    model(torch.randn(8, 16)).sum().item()  # weights_never_loaded


@program
def weights_never_loaded():
    _never_loaded(math.nan)


@program
def finite_weights_never_loaded():
    _never_loaded(1e30)


@program
def unwritten_memory_is_cast():
    buffer = torch.empty(4, 4)
    buffer.numpy()[:] = 1e30
    buffer[0] = 1
    buffer.half()[0].sum().item()


@program
def filled_buffer_overflows():
    buffer = torch.empty(4, 4, device=DEVICE)
    for row in buffer:
        row.fill_(1e5)
    buffer.half().sum().item()  # filled_buffer_overflows


@program
def unseen_code_fills_a_buffer():
    buffer = torch.empty(4, 4)
    buffer.numpy()[:] = math.nan
    (buffer @ buffer).sum().item()  # unseen_code_fills_a_buffer


@program
def unseen_code_changes_a_result():
    values = torch.randn(4, 4) * 2
    values.sum().item()
    values.numpy()[0, 0] = math.nan
    (values @ values).sum().item()  # unseen_code_changes_a_result


@program
def program_fills_in_nan():
    table = torch.full((4, 4), math.nan, device=DEVICE)
    (table @ table).sum().item()  # program_fills_in_nan


@program
def nan_in_a_loaded_file():
    values = torch.load(io.BytesIO(_FILE_WITH_NAN)).to(DEVICE)
    (values * 2).sum().item()  # nan_in_a_loaded_file


with contextlib.closing(io.BytesIO()) as _file:
    torch.save(torch.tensor([1.0, math.nan]), _file)
    _FILE_WITH_NAN = _file.getvalue()


@program
def overflow_inside_a_function_of_torch():
    """This is how `rms_norm` was written until torch 2.6."""

    def rms_norm(values, *_):
        return values * values.pow(2).mean(-1, keepdim=True).rsqrt()

    # Its frames must not show, as those of C++ do not.
    rms_norm.__code__ = rms_norm.__code__.replace(co_filename="<frozen kernel>")
    original, torch.rms_norm = torch.rms_norm, rms_norm
    try:
        values = randn(4, 64, dtype=F16) * 500
        functional.rms_norm(values, [64])  # overflow_inside_a_function_of_torch
    finally:
        torch.rms_norm = original


def _adam(dtype, **options):
    model = mlp(dtype)
    optimiser = torch.optim.Adam(model.parameters(), eps=1e-4, **options)
    for each in model.parameters():
        each.grad = torch.full_like(each, 5e-3)
    optimiser.step()  # adam


program(lambda: _adam(F16, foreach=False), name="adam_with_a_larger_epsilon")
program(lambda: _adam(F16, foreach=True), name="adam_on_lists_with_a_larger_epsilon")
program(lambda: _adam(BF16), name="adam_in_bf16")


@program
def adam_after_a_deep_model():
    layers = [nn.Linear(16, 16) for _ in range(32)]
    model = nn.ModuleDict({"up": nn.Embedding(8, 16), "layers": nn.Sequential(*layers)})
    optimiser = torch.optim.Adam(model.to(DEVICE, F16).parameters())
    hidden = model.up(torch.arange(4, device=DEVICE))
    for layer in layers:
        hidden = hidden + layer(functional.layer_norm(hidden, [16])).tanh()
    functional.cross_entropy(hidden.float(), torch.arange(4, device=DEVICE)).backward()
    optimiser.step()


def _fused_adam(dtype, gradient, **options):
    """With a steady gradient, each of Adam's steps is as large as the learning rate."""
    model = mlp(dtype)
    optimiser = torch.optim.AdamW(model.parameters(), 0.01, fused=True, **options)
    start = model.up.bias.sum().item()
    for each in model.parameters():
        each.grad = torch.full_like(each, gradient)
    for _ in range(16):
        optimiser.step()
    return (start - model.up.bias.sum().item()) / len(model.up.bias) / (16 * 0.01)


@program
def fused_adam_in_f16():
    assert _fused_adam(F16, 1e-3) > 2


@program
def fused_adam_whose_state_is_enough():
    assert 0.9 < _fused_adam(F16, 0.5) < 1.1
    assert 0.9 < _fused_adam(BF16, 1e-3) < 1.1
    assert 0.45 < _fused_adam(F16, 1e-3, eps=1e-3) < 1


@program(planted=lambda: WrongKernel("gelu", calls=1))
def kernel_that_is_wrong_once():
    functional.gelu(randn(64))  # kernel_that_is_wrong_once


@program(planted=lambda: WrongKernel("mul_", calls=1))
def kernel_that_is_wrong_once_in_place():
    randn(64, 2)[:, 0].mul_(3)  # kernel_that_is_wrong_once_in_place


@program(planted=lambda: WrongKernel("mm", lambda result: result[0].fill_(math.nan), calls=1))
def kernel_that_gives_nan_once():
    randn(8, 8) @ randn(8, 8)  # kernel_that_gives_nan_once


def _wrong_when_large(result):
    if result.abs().max() > 1000:
        result.mul_(1.5)


@program(planted=lambda: WrongKernel("silu", _wrong_when_large))
def kernel_that_is_wrong_for_one_late_range():
    small = randn(64)
    large = small * 3000
    for step in range(400):
        functional.silu(large if step == 390 else small)  # kernel_that_is_wrong_for_one_late_range


@program(planted=lambda: WrongKernel("native_batch_norm"))
def wrong_kernel_with_running_statistics():
    norm, values = nn.BatchNorm1d(4), torch.ones(8, 4) + torch.randn(8, 1)
    norm(values)  # wrong_kernel_with_running_statistics
    torch.testing.assert_close(norm.running_mean, values.mean(0) * norm.momentum)

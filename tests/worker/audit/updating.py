"""Programs that update weights, averages and totals. Each takes the type to keep them in.

Each returns where its values began and where they ended, so that a second run in float64 shows
whether its updates were really lost. The result is printed as JSON.
"""

import copy
import gc
import json
import sys
from dataclasses import asdict
from functools import partial
from unittest import mock

import torch
from torch import nn
from torch.nn import functional

from dtprobe.worker.audit import auditor, history
from dtprobe.worker.audit.observers.updates import lost_updates
from dtprobe.worker.audit.watching import watching

BF16, F16, F32, F64 = torch.bfloat16, torch.float16, torch.float32, torch.float64
DEVICE = sys.argv[1]
PROGRAMS = {}


def program(name, dtype, function, **options):
    PROGRAMS[name] = partial(function, **options), dtype


def flat(tensors):
    return torch.cat([each.detach().double().flatten() for each in tensors])


def randn(*shape, dtype):
    """Every type gets the same numbers."""
    return torch.randn(*shape).to(BF16).to(DEVICE, dtype)


def full(size, value, dtype):
    return torch.full(size, value, dtype=dtype, device=DEVICE)


def network(dtype):
    layers = {"up": nn.Linear(16, 48), "norm": nn.LayerNorm(48), "down": nn.Linear(48, 16)}
    model = nn.Sequential()
    for name, layer in layers.items():
        model.add_module(name, layer)
    return model.to(BF16).to(DEVICE, dtype)


def loss_of(model, dtype):
    inputs = randn(16, 16, dtype=dtype)
    return functional.mse_loss(model(inputs), inputs.flip(1))


# Weights.


def train(dtype, make=torch.optim.AdamW, steps=24, schedule=None, **options):
    model = network(dtype)
    start, optimiser = flat(model.parameters()), make(model.parameters(), **options)
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimiser, schedule or (lambda step: 1))
    for _ in range(steps):
        loss_of(model, dtype).backward()
        optimiser.step()
        optimiser.zero_grad()
        scheduler.step()
    return start, flat(model.parameters())


def by_hand(dtype, update, rate):
    model = network(dtype)
    start = flat(model.parameters())
    for _ in range(24):
        loss_of(model, dtype).backward()
        with torch.no_grad():
            for weight in model.parameters():
                update(weight, rate * weight.grad)
        model.zero_grad()
    return start, flat(model.parameters())


def subtract(weight, step):
    weight -= step


def subtract_from_data(weight, step):
    weight.data.sub_(step)


def rebind_data(weight, step):
    weight.data = weight.data - step


def widen_and_narrow(weight, step):
    weight.copy_(wide(weight) - step)


def wide(tensor):
    return tensor.to(torch.promote_types(tensor.dtype, F32))


def round_by_bits(weight, step):
    exact = wide(weight) - step
    if weight.dtype == BF16:
        bits = exact.view(torch.int32) + torch.randint_like(exact, 1 << 16, dtype=torch.int32)
        exact = (bits & -(1 << 16)).view(F32)
    weight.copy_(exact)


def round_by_noise(weight, step):
    exact = wide(weight) - step
    spacing = torch.finfo(weight.dtype).eps * exact.abs().log2().floor().exp2()
    weight.copy_(exact + (torch.rand_like(exact, dtype=F32) - 0.5) * spacing)


def with_masters(dtype):
    model = network(dtype)
    masters = [wide(each.detach()).clone() for each in model.parameters()]
    start, optimiser = flat(masters), torch.optim.AdamW(masters, 1e-5)
    for _ in range(24):
        gradients = torch.autograd.grad(loss_of(model, dtype), [*model.parameters()])
        for master, gradient in zip(masters, gradients, strict=True):
            master.grad = wide(gradient)
        optimiser.step()
        for weight, master in zip(model.parameters(), masters, strict=True):
            weight.data.copy_(master)
    return start, flat(masters)


def functionally(dtype):
    weight, inputs = (randn(16, 16, dtype=dtype) / 4).requires_grad_(), randn(64, 16, dtype=dtype)
    start = flat([weight])
    for _ in range(24):
        (gradient,) = torch.autograd.grad((inputs @ weight - inputs).square().mean(), weight)
        weight = (weight - 1e-3 * gradient).detach().requires_grad_()
    return start, flat([weight])


def with_kahan(dtype):
    model = network(dtype)
    start, rests = flat(model.parameters()), [torch.zeros_like(e) for e in model.parameters()]
    for _ in range(24):
        loss_of(model, dtype).backward()
        for weight, rest in zip(model.parameters(), rests, strict=True):
            rest.add_(weight.grad, alpha=-1e-3)
            before = weight.data.clone()
            weight.data.add_(rest)
            rest.add_(before.sub_(weight.data))
        model.zero_grad()
    return start, flat(model.parameters()) + flat(rests)


def measuring_its_steps(dtype):
    def update(weight, step):
        before = weight.clone()
        weight -= step
        ((weight - before) / 1e-3).norm().item()

    return by_hand(dtype, update, 1e-3)


def large_offsets(dtype):
    offsets = nn.Parameter(full((8,), 5000, dtype))
    optimiser = torch.optim.Adam([offsets], 2e-4)
    for _ in range(100):
        (offsets - 5001).square().sum().backward()
        optimiser.step()
        optimiser.zero_grad()
    return 5000, flat([offsets])


def second_moment(dtype, steps, **options):
    """The gradients shrink, and the second moment should follow them."""
    weight = nn.Parameter(randn(64, dtype=dtype) / 64)
    optimiser = torch.optim.Adam([weight], 1e-2, betas=(0.9, 0.999), **options)
    for step in range(steps):
        weight.grad = randn(64, dtype=dtype) * (1 if step < 20 else 1 / 32)
        optimiser.step()
    return 0, flat([optimiser.state[weight]["exp_avg_sq"]])


optim = torch.optim
program("adamw", BF16, train, lr=1e-5)
program("adamw_on_lists", BF16, train, lr=1e-5, foreach=True)
program("adamw_fused", BF16, train, lr=1e-5, fused=True)
program("adamw_for_six_steps", BF16, train, lr=1e-5, steps=6)
program("sgd_with_momentum", BF16, train, make=optim.SGD, lr=1e-4, momentum=0.9, weight_decay=0.01)
program("adagrad_fused", BF16, train, make=optim.Adagrad, lr=1e-5, fused=DEVICE == "cpu")
program("slow_warm_up", BF16, train, lr=2e-5, steps=40, schedule=lambda step: step / 40)
program("second_of_two_rates", BF16, lambda dtype: [train(dtype, lr=e) for e in (1e-2, 1e-5)][1])
program("sgd_in_f16", F16, train, make=optim.SGD, lr=1e-4)
program("large_offsets_in_f32", F32, large_offsets)
program("rmsprop", BF16, train, make=optim.RMSprop, lr=1e-6)
program("by_hand", BF16, by_hand, update=subtract, rate=1e-3)
program("by_hand_through_data", BF16, by_hand, update=subtract_from_data, rate=1e-3)
program("by_hand_rebinding_data", BF16, by_hand, update=rebind_data, rate=1e-3)
program("by_hand_in_f32_without_masters", BF16, by_hand, update=widen_and_narrow, rate=1e-3)
program("functional_descent", BF16, functionally)
program("measuring_its_steps", BF16, measuring_its_steps)
program("second_moment", BF16, second_moment, steps=600)
program("second_moment_fused", BF16, second_moment, steps=600, fused=True)

program("sound_adamw", F32, train, lr=1e-5)
program("sound_adamw_fused", F32, train, lr=1e-5, fused=True)
program("sound_sgd_fused", F32, train, make=optim.SGD, lr=1e-3, momentum=0.9, fused=True)
program("sound_large_rate", BF16, train, lr=3e-3, steps=100)
program("sound_large_rate_by_hand", BF16, by_hand, update=subtract_from_data, rate=0.3)
program("sound_tiny_decay", F32, train, lr=1e-6, weight_decay=0.01, steps=60)
program("sound_end_of_schedule", F32, train, lr=1e-3, steps=150, schedule=lambda step: 0.8**step)
program("sound_end_in_bf16", BF16, train, lr=1e-2, steps=150, schedule=lambda step: 0.9**step)
program("sound_warm_up", BF16, train, lr=3e-3, steps=120, schedule=lambda step: (step / 120) ** 2)
program("sound_masters", BF16, with_masters)
program("sound_kahan", BF16, with_kahan)
program("sound_rounding_by_bits", BF16, by_hand, update=round_by_bits, rate=1e-3)
program("sound_rounding_by_noise", BF16, by_hand, update=round_by_noise, rate=1e-3)
program("sound_second_moment", BF16, second_moment, steps=60)


# Averages.


def average(dtype, update, decay=0.999, first=1.0, steps=200, computes_in=None):
    value, target = full((40,), first, dtype), full((40,), 2, computes_in or dtype)
    for _ in range(steps):
        value = update(value, target, decay)
    return first, flat([value])


def lerp(value, target, decay):
    return value.lerp_(target, 1 - decay)


def lerp_on_lists(value, target, decay):
    torch._foreach_lerp_([value], [target], 1 - decay)
    return value


def scale_and_add(value, target, decay):
    return value.mul_(decay).add_(target, alpha=1 - decay)


def copy_formula(value, target, decay):
    return value.copy_(value * decay + target * (1 - decay))


def close_the_gap(value, target, decay):
    return value - (1 - decay) * (value - target)


def through_f32(value, target, decay):
    return (wide(value) * decay + target * (1 - decay)).to(value.dtype)


def polyak(dtype):
    """Rounding the product stops most of these values, and hurries some."""
    value = randn(128, dtype=dtype)
    start, target = flat([value]), value + randn(128, dtype=dtype) / 4
    for _ in range(100):
        value.copy_(0.002 * target + 0.998 * value)
    return start, flat([value])


def in_fp8(dtype):
    value = full((40,), 1, dtype)
    for _ in range(40):
        value = (value.to(F64 if dtype == F64 else F32) * 0.98 + 0.04).to(dtype)
    return 1, flat([value])


def averaged_model(dtype, decay):
    model = network(F32 if dtype != F64 else F64)
    optimiser = torch.optim.Adam(model.parameters(), 3e-3)
    average = copy.deepcopy(model).to(dtype)
    function = optim.swa_utils.get_ema_multi_avg_fn(decay)
    averaged = optim.swa_utils.AveragedModel(average, multi_avg_fn=function)
    averaged.update_parameters(average)
    start = flat([averaged.module.down.weight])
    for _ in range(60):
        loss_of(model, model.up.weight.dtype).backward()
        optimiser.step()
        optimiser.zero_grad()
        average.load_state_dict(model.state_dict())
        averaged.update_parameters(average)
    return start, flat([averaged.module.down.weight])


def batch_norm(dtype, momentum, mean):
    norm = nn.Sequential(nn.BatchNorm1d(8, momentum=momentum)).to(DEVICE, dtype)
    for _ in range(200):
        norm(randn(64, 8, dtype=dtype) * 1.25 + mean)
    return 1, flat([norm[0].running_var])


class Codebook(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("usage", torch.ones(32))

    def forward(self, inputs):
        self.usage = self.usage * 0.999 + 0.001 * inputs.abs().sum(0)


def rebound_buffer(dtype):
    model = nn.Sequential(Codebook()).to(DEVICE, dtype)
    for _ in range(150):
        model(randn(2, 32, dtype=dtype) / 4)
    return 1, flat([model[0].usage])


def running_mean(dtype):
    mean = full((), 0, dtype)
    for count in range(1, 1500):
        mean += (full((), 2 + count / 1024, dtype) - mean) / count
    return 2, flat([mean])


program("ema_by_lerp", BF16, average, update=lerp)
program("ema_on_lists", BF16, average, update=lerp_on_lists)
program("ema_by_mul_and_add", BF16, average, update=scale_and_add)
program("ema_by_copy", BF16, average, update=copy_formula)
program("ema_rebound", BF16, average, update=close_the_gap)
program("ema_through_f32", BF16, average, update=through_f32)
program("ema_in_f16", F16, average, update=lerp, decay=0.9999)
program("polyak", BF16, polyak)
program("ema_in_fp8", torch.float8_e4m3fn, in_fp8)
program("averaged_model", BF16, averaged_model, decay=0.9995)
program("batch_norm", BF16, batch_norm, momentum=0.001, mean=0)
program("rebound_buffer", BF16, rebound_buffer)
program("running_mean", BF16, running_mean)

program("sound_ema", F32, average, update=copy_formula)
program("sound_fast_ema", BF16, average, update=lerp, decay=0.9)
program("sound_converged_ema", F32, average, update=lerp, first=2 - 2**-14, steps=400)
program("sound_averaged_model", F32, averaged_model, decay=0.999)
program("sound_batch_norm", BF16, batch_norm, momentum=0.1, mean=3)


# Totals and iterations.


def total(dtype, update, first=0.0, amount=2.25, steps=900):
    value, amount = full((), first, dtype), full((), amount, dtype)
    for _ in range(steps):
        value = update(value, amount)
    return first, flat([value])


def after_training(dtype):
    train(F32, lr=1e-3, steps=20)
    return total(dtype, torch.add, steps=700)


def in_a_slot(dtype):
    totals = full((3,), 0, dtype)
    for _ in range(600):
        totals[0] += 0
        totals[2] += 1
    return 0, flat([totals[2]])


def histogram(dtype):
    counts, bins = full((4,), 0, dtype), torch.arange(4, device=DEVICE)
    for _ in range(500):
        counts.index_add_(0, bins, full((4,), 1, dtype))
    return 0, flat([counts])


def accumulated_gradients(dtype, batches, steps=1):
    model = nn.Sequential(nn.Linear(8, 4)).to(DEVICE, dtype)
    for _ in range(steps):
        model.zero_grad(set_to_none=False)
        for _ in range(batches):
            model(randn(2, 8, dtype=dtype) / 4 + 1).mean().backward()
    return 0, flat([model[0].weight.grad])


def compensated(dtype, *, feeds_back):
    value, rest, amount = full((), 0, dtype), full((), 0, dtype), full((), 0.375, dtype)
    for _ in range(400):
        if feeds_back:
            step = amount - rest
            new = value + step
            rest = (new - value) - step
        else:
            new = value + amount
            rest = wide(rest) + ((new - value) - amount)
        value = new
    return 0, flat([value]) - flat([rest])


def each_epoch(dtype):
    value = full((), 0, dtype)
    for _ in range(40):
        value.zero_()
        for _ in range(20):
            value += randn(1, dtype=dtype)[0].abs()
    return 0, flat([value])


def random_walk(dtype):
    value = full((32,), 0, dtype)
    for _ in range(500):
        value += randn(32, dtype=dtype)
    return 0, flat([value])


def written_by_numpy(dtype):
    value = torch.full((8,), 100, dtype=dtype)
    for _ in range(200):
        value += 0.5
        value.numpy()[:] -= 0.25
    return 100, flat([value])


def solver(dtype, *, warm=False):
    matrix = torch.eye(16, dtype=dtype, device=DEVICE) + randn(16, 16, dtype=dtype) / 16
    wanted = randn(16, dtype=dtype)
    value = torch.linalg.solve(matrix, wanted) if warm else torch.zeros_like(wanted)
    for _ in range(400):
        value += 0.25 * (wanted - matrix @ value)
    return 0, flat([value])


def oscillator(dtype):
    position, speed = full((8,), 1, dtype), full((8,), 0.5, dtype)
    for _ in range(600):
        speed = wide(speed) - 1e-3 * wide(position).sin()
        position = position + (1e-3 * speed).to(dtype)
    return 1, flat([position])


def residual_stream(dtype):
    layers = [nn.Linear(16, 16).to(BF16).to(DEVICE, dtype) for _ in range(48)]
    with torch.no_grad():
        for _ in range(3):
            hidden = randn(4, 16, dtype=dtype)
            for layer in layers:
                hidden = hidden + 2e-3 * layer(functional.layer_norm(hidden, [16]))
    return 0, flat([hidden])


def quantised(dtype):
    value = full((16,), 8, dtype)
    for _ in range(100):
        value = (value + 0.25).round()
    return 0, flat([value])


def intended(value, amount):
    return value + amount  # dtprobe: intended


program("total_in_place", BF16, total, update=lambda value, amount: value.add_(amount))
program("total_rebound", BF16, total, update=lambda value, amount: value + amount)
program("total_with_out", BF16, total, update=lambda v, amount: torch.add(v, amount, out=v))
program("total_rounded_up", BF16, total, update=torch.add, first=256, amount=1.25, steps=100)
program("counter_in_f16", F16, total, update=torch.add, first=1900, amount=1, steps=400)
program("counter_in_f32", F32, total, update=torch.add, first=2**24 - 64, amount=1, steps=600)
program("temperature", BF16, total, update=lambda value, _: value * 0.999, first=1, steps=300)
program("total_in_a_slot", BF16, in_a_slot)
program("total_after_training", BF16, after_training)
program("clock", F32, total, update=torch.add, first=1e5, amount=1e-3, steps=500)
program("histogram", BF16, histogram)
program("accumulated_gradients", BF16, accumulated_gradients, batches=600)
program("oscillator", BF16, oscillator)
program("intended", BF16, total, update=intended, steps=800)

program("sound_total", F32, total, update=torch.add)
program("sound_short_total", BF16, total, update=torch.add, steps=40)
program("sound_gradients", BF16, accumulated_gradients, batches=16, steps=8)
program("sound_kahan_sum", BF16, compensated, feeds_back=True)
program("sound_two_sum", BF16, compensated, feeds_back=False)
program("sound_each_epoch", BF16, each_epoch)
program("sound_random_walk", BF16, random_walk)
program("sound_written_by_numpy", F16, written_by_numpy)
program("sound_solver", BF16, solver)
program("sound_warm_solver", F32, solver, warm=True)
program("sound_oscillator", F32, oscillator)
program("sound_residual_stream", BF16, residual_stream)
program("sound_quantised", BF16, quantised)


def objects_alive_over_a_long_run():
    """Count Python's objects after each stretch of updates, once the history is full."""
    counts = []
    with (
        mock.patch.object(history, "_REMEMBERED_CALLS", 64),
        # Otherwise the count would vary with the samples that are waiting to be read.
        mock.patch.object(lost_updates, "_BATCH", 1),
        watching(auditor.Auditor(auditor.Settings(judges_repeats=False))),
    ):
        lasting = full((8,), 1, BF16)
        for _ in range(3):
            for _ in range(100):
                total(BF16, torch.add, steps=10)
                lasting = lasting + 1e-3
            gc.collect()
            counts.append(len(gc.get_objects()))
    return counts


def audit(function, dtype):
    torch.manual_seed(0)
    certain = []

    def publish(report):
        certain.extend(each.step for each in report.findings if each.certain)

    watcher = auditor.Auditor(auditor.Settings(judges_repeats=False, publish=publish))
    with watching(watcher):
        _, end = function(dtype)
    report = asdict(watcher.finish())
    fields = {key: report[key] for key in ("findings", "own_errors")}
    return {**fields, "was_announced": bool(certain), "result": end.tolist()}


def compare(function, dtype):
    """Return the share of float64's movement that the narrow type makes, without any audit."""
    ends = []
    for each in (dtype, F64):
        torch.manual_seed(0)
        start, end = function(each)
        ends.append(end)
    real, meant = (each - start for each in ends)
    return {"share": float(real @ meant.sign() / meant.abs().sum()), "result": ends[0].tolist()}


def main():
    torch.set_num_threads(1)
    chosen = {name: PROGRAMS[name] for name in sys.argv[2:] or PROGRAMS}
    reports = {"bare": {name: compare(*each) for name, each in chosen.items()}}
    # Judging kernels would take most of the time, and would empty the queue.
    with mock.patch.object(auditor.Sampler, "is_due", lambda *_: False):
        reports["at once"] = {name: audit(*each) for name, each in chosen.items()}
        with mock.patch.object(auditor, "is_on_cpu", lambda _: False):
            reports["queued"] = {name: audit(*each) for name, each in chosen.items()}
        reports["objects"] = objects_alive_over_a_long_run()
    print(json.dumps(reports))


if __name__ == "__main__":
    main()

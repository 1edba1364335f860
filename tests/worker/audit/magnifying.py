"""Programs in which a rounding is magnified, and sound ones that look like them.

Each takes the type to compute in, so that float64 can show which kind it is. A comment marks the
line to be named.
"""

import math

import torch
from torch import nn
from torch.nn import functional

from tests.worker.audit.building import DEVICE

BF16, F16, F32, F64 = torch.bfloat16, torch.float16, torch.float32, torch.float64
# By name: the function, its type, and its situation. A sound program has none.
PROGRAMS = {}


def faulty(dtype, situation):
    return lambda function: PROGRAMS.setdefault(function.__name__, (function, dtype, situation))[0]


def sound(dtype):
    return faulty(dtype, None)


def randn(*shape, dtype=F64):
    return torch.randn(*shape).to(DEVICE, dtype)


def arange(*limits, dtype=None):
    return torch.arange(*limits, dtype=dtype, device=DEVICE)


def at_least_f32(tensor):
    return tensor.to(torch.promote_types(tensor.dtype, F32))


class RotaryAttention(nn.Module):
    """As in Llama: the angles are computed in f32, from a buffer that `to` casts."""

    def __init__(self):
        super().__init__()
        self.qkv = nn.Linear(32, 96)
        self.register_buffer("frequencies", 1e4 ** -(torch.arange(0, 32, 2) / 32))

    def forward(self, x):
        frequencies = at_least_f32(self.frequencies)
        angles = frequencies[:, None] @ arange(x.shape[1], dtype=frequencies.dtype)[None]
        angles = torch.cat([angles.T, angles.T], -1)
        cos, sin = angles.cos().to(x.dtype), angles.sin().to(x.dtype)
        q, k, v = (3 * self.qkv(x)[:, None]).chunk(3, -1)
        q, k = (e * cos + torch.cat([-e[..., 16:], e[..., :16]], -1) * sin for e in (q, k))
        return functional.scaled_dot_product_attention(q, k, v, is_causal=True)


def time_embedding(steps, dtype):
    angles = steps[:, None] * (-math.log(1e4) * arange(32, dtype=steps.dtype) / 32).exp()
    return torch.cat([angles.cos(), angles.sin()], -1).to(dtype)


def attend_with(bias, dtype):
    q, k, v = randn(3, 1, len(bias), bias.shape[-1], 8, dtype=dtype)
    future = torch.ones(bias.shape[-1], bias.shape[-1], dtype=torch.bool, device=DEVICE).triu(1)
    return (q @ k.mT / 3 + bias).masked_fill(future, -math.inf).softmax(-1) @ v  # attend_with


@faulty(BF16, "large-angle")
def positions_collide(dtype):
    frequencies = (1e4 ** -(arange(0, 64, 2) / 64)).to(dtype)
    positions = arange(4096).to(dtype)  # rounded
    return torch.outer(positions, frequencies).cos()


@faulty(F16, "large-angle")
def long_table_in_f16(dtype):
    positions = arange(20_000, dtype=dtype)
    return (positions[:, None] * (100 ** -arange(0, 1, 1 / 64)).to(dtype)).sin()[-512:]  # rounded


@faulty(BF16, "large-angle")
def frequencies_were_cast_long_before(dtype):
    model = RotaryAttention().to(DEVICE, dtype)  # rounded
    for _ in range(12):  # more casts than are kept
        torch.zeros(1 << 17).half()
    counter = torch.zeros((), device=DEVICE)
    for _ in range(8300):  # more calls than the history holds
        counter.zero_()
    with torch.no_grad():
        return model(randn(1, 2048, 32, dtype=dtype))


@sound(BF16)
def cast_frequencies_serve_a_short_text(dtype):
    return RotaryAttention().to(DEVICE, dtype)(randn(1, 48, 32, dtype=dtype))


@sound(BF16)
def frequencies_stay_in_f32(dtype):
    model = RotaryAttention().to(DEVICE)
    model.qkv.to(dtype)
    return model(randn(1, 2048, 32, dtype=dtype))


@faulty(BF16, "large-angle")
def positions_grow_while_generating(dtype):
    frequencies, rows = 1e3 ** -arange(0, 1, 1 / 16, dtype=F64), []
    for position in range(0, 1500, 7):
        angles = (frequencies * position).to(dtype)  # rounded
        rows.append(angles.sin()[1].item())
    return torch.tensor(rows)


@faulty(BF16, "large-angle")
def complex_rotations(dtype):
    angles = torch.outer(arange(2048, dtype=F64), 1e4 ** -arange(0, 1, 1 / 8, dtype=F64))
    angles = at_least_f32(angles.to(dtype))  # rounded
    turns = torch.polar(torch.ones_like(angles), angles)
    return torch.view_as_real(torch.view_as_complex(randn(2048, 8, 2, dtype=angles.dtype)) * turns)


@faulty(BF16, "large-angle")
def timesteps_are_cast(dtype):
    steps = torch.tensor([999, 981, 757, 523], device=DEVICE).to(dtype)  # rounded
    return nn.Linear(64, 16).to(DEVICE, dtype)(time_embedding(at_least_f32(steps), dtype))


@sound(BF16)
def timesteps_stay_exact(dtype):
    steps = torch.tensor([999, 981, 757, 523], device=DEVICE).to(torch.promote_types(dtype, F32))
    return nn.Linear(64, 16).to(DEVICE, dtype)(time_embedding(steps, dtype))


@faulty(F32, "large-angle")
def time_of_day_from_unix_time(dtype):
    seconds = (1_700_000_000 + arange(0, 600, 3)).to(dtype)  # rounded
    return (seconds % 60) / 60


@faulty(torch.float8_e4m3fn, "large-angle")
def positions_in_fp8(dtype):
    positions = arange(200.0).to(dtype)  # rounded
    return time_embedding(positions.float(), F32)


@faulty(F32, "large-angle")
def positions_enter_a_tf32_matmul(dtype):
    frequencies = 1e4 ** -arange(0, 1, 1 / 16, dtype=dtype)
    angles = arange(8192, dtype=dtype)[:, None] @ frequencies[None]  # rounded
    return angles.cos()


@sound(F32)
def short_text_in_tf32(dtype):
    return RotaryAttention().to(DEVICE, dtype)(randn(1, 256, 32, dtype=dtype))


@sound(BF16)
def only_the_start_of_a_table_is_used(dtype):
    table = time_embedding(arange(4096).to(dtype), dtype)
    return randn(16, 64, dtype=dtype) + table[:16]


@sound(BF16)
def wrong_values_have_no_weight(dtype):
    return randn(2048, 64, dtype=dtype) + 1e-4 * time_embedding(arange(2048).to(dtype), dtype)


@sound(F32)
def sines_of_exact_large_numbers(dtype):
    return arange(1 << 23, (1 << 23) + 500).to(dtype).sin()


@faulty(BF16, "large-offset")
def alibi_by_position(dtype):
    slopes = torch.tensor([0.5, 0.25], device=DEVICE)[:, None, None]
    return attend_with((slopes * arange(1024)).to(dtype), dtype)  # rounded


@faulty(BF16, "large-offset")
def alibi_from_rounded_positions(dtype):
    positions = arange(1500).to(dtype)  # rounded
    return attend_with(0.5 * (positions[None] - positions[:, None])[None], dtype)


@faulty(BF16, "large-offset")
def alibi_in_fused_attention(dtype):
    bias = (0.5 * arange(1024.0)).to(dtype)  # rounded
    mask = bias + torch.full((1024, 1024), -math.inf, dtype=dtype, device=DEVICE).triu(1)
    q, k, v = randn(3, 1, 2, 1024, 8, dtype=dtype)
    return functional.scaled_dot_product_attention(q, k, v, attn_mask=mask)


@sound(BF16)
def alibi_by_distance(dtype):
    positions = arange(1024)
    return attend_with((0.5 * (positions[None] - positions[:, None])[None]).to(dtype), dtype)


@faulty(F16, "large-offset")
def softmax_after_an_offset(dtype):
    scores = randn(32, 10, dtype=dtype) + 5000  # rounded
    return scores.softmax(-1)


@faulty(BF16, "large-offset")
def loss_after_an_offset(dtype):
    logits = (3 * randn(64, 10) + 4000).to(dtype)  # rounded
    return functional.cross_entropy(logits, arange(64) % 10, reduction="none")


@sound(BF16)
def padding_masks_whole_rows(dtype):
    x, kept = randn(4, 32, 16, dtype=dtype), arange(32) < 20
    mask = (1 - (kept[:, None] & kept).to(dtype)) * -10_000
    return ((x @ x.mT / 4 + mask).softmax(-1) @ x)[:, :20]


@sound(BF16)
def tails_of_a_sharp_softmax(dtype):
    return (randn(64, 500, dtype=dtype) * 12).softmax(-1)


@faulty(BF16, "large-offset")
def norm_after_a_large_bias(dtype):
    model = nn.Sequential(nn.Linear(64, 64), nn.Linear(64, 64), nn.LayerNorm(64), nn.Linear(64, 8))
    model[1].bias.data += 300
    with torch.no_grad():
        return model.to(DEVICE, dtype)(randn(16, 64, dtype=dtype))  # rounded


@faulty(F16, "large-offset")
def batch_norm_of_air_pressure(dtype):
    pressures = (1013 + 0.2 * randn(128, 6)).to(dtype)  # rounded
    return nn.BatchNorm1d(6).to(DEVICE, dtype)(pressures)


@faulty(BF16, "large-offset")
def offset_deep_in_a_large_model(dtype):
    blocks = [nn.Sequential(nn.Linear(256, 256), nn.LayerNorm(256), nn.GELU()) for _ in range(6)]
    blocks[4][0].bias.data += 200
    with torch.no_grad():
        model = nn.Sequential(*blocks).to(DEVICE, dtype)
        return model(randn(2048, 256, dtype=dtype))[:8]  # rounded


@sound(BF16)
def norm_after_a_small_offset(dtype):
    return functional.layer_norm(randn(16, 64, dtype=dtype) + 5, [64])


@faulty(BF16, "cancellation")
def standardised_after_the_cast(dtype):
    years = (2015 + 4 * randn(256, 3)).to(dtype)  # rounded
    return (years - years.mean(0)) / 4


@faulty(BF16, "near-one")
def one_minus_a_probability(dtype):
    chances = (5.5 + 0.15 * randn(64)).to(dtype).sigmoid()  # rounded
    return 1 / (1 - chances)


@faulty(BF16, "near-one")
def first_steps_of_a_noise_schedule(dtype):
    kept = (1 - torch.linspace(1e-4, 0.02, 1000, dtype=F64, device=DEVICE)).cumprod(0)
    noise = (1 - kept.to(dtype)).sqrt()  # rounded
    return noise[arange(6)]


@faulty(F32, "near-one")
def exp_minus_one(dtype):
    growth = (3e-8 * randn(100).abs()).to(dtype).exp()  # rounded
    return (growth - 1) * 1e8


@sound(BF16)
def saturated_gates(dtype):
    state = randn(8, 64, dtype=dtype)
    for _ in range(20):
        gate = (4 * randn(8, 64, dtype=dtype)).sigmoid()
        state = gate * state + (1 - gate) * randn(8, 64, dtype=dtype).tanh()
    return state


@sound(BF16)
def focal_loss(dtype):
    chances = (3 * randn(512, dtype=dtype) + 2).sigmoid()
    return (-((1 - chances) ** 2) * chances.log()).mean()


@faulty(F32, "rounded-sums")
def variance_by_expansion(dtype):
    x = (1000 + 0.1 * randn(16, 256)).to(dtype)
    return ((x * x).mean(-1) - x.mean(-1) ** 2).clamp(min=0).sqrt()  # rounded


@sound(F32)
def variance_by_var(dtype):
    return (1000 + 0.1 * randn(16, 256)).to(dtype).var(-1)


@sound(BF16)
def expansion_of_centred_values(dtype):
    x = randn(16, 256, dtype=dtype)
    return (x * x).mean(-1) - x.mean(-1) ** 2


@faulty(F32, "expanded-distance")
def cdist_far_from_the_origin(dtype):
    points = (5000 + randn(64, 3)).to(dtype)
    return torch.cdist(points[:32], points[32:])  # rounded


@faulty(F16, "cancellation")
def nearest_centre_by_expansion(dtype):
    points, centres = (30 + 0.3 * randn(2, 64, 8)).to(dtype)
    squares = (points**2).sum(1)[:, None] - 2 * points @ centres.T + (centres**2).sum(1)  # rounded
    return functional.one_hot(squares.argmin(1), 64).double()


@sound(F32)
def distances_with_a_diagonal(dtype):
    points = randn(8, 16, dtype=dtype)
    squares = (points**2).sum(1)
    return (squares[:, None] + squares - 2 * points @ points.T).clamp(min=0).sqrt()


@faulty(F32, "cancellation")
def intervals_of_timestamps(dtype):
    times = (1.7e9 + (20 * randn(500).abs()).cumsum(0)).to(dtype)  # rounded
    return times.diff()


@faulty(F32, "cancellation")
def distances_of_map_coordinates(dtype):
    places = (5.4e6 + 0.2 * randn(200, 2)).to(dtype)  # rounded
    return (places[1:] - places[:-1]).norm(dim=1)


@sound(F32)
def timestamps_from_their_start(dtype):
    times = 1.7e9 + (20 * randn(500).abs()).cumsum(0)
    return (times - times[0]).to(dtype).diff()


@faulty(BF16, "cancellation")
def moving_average_by_cumulative_sums(dtype):
    totals = (1 + 0.3 * randn(4000)).to(dtype).cumsum(0)  # rounded
    return (totals[8:] - totals[:-8]) / 8


@faulty(F32, "cancellation")
def finite_difference(dtype):
    x = (1 + randn(50).abs()).to(dtype)
    return ((x + 1e-7).exp() - x.exp()) / 1e-7  # rounded


@sound(BF16)
def kahan_sum(dtype):
    total, lost = torch.zeros(2, 32, dtype=dtype, device=DEVICE)
    for term in randn(200, 32, dtype=dtype).abs():
        corrected = term - lost
        new_total = total + corrected
        lost, total = (new_total - total) - corrected, new_total
    lost.tolist()
    return total


@sound(BF16)
def straight_through_quantiser(dtype):
    x = randn(64, 64, dtype=dtype)
    scale = x.abs().max() / 127
    error = (x / scale).round() - x / scale
    error.tolist()
    return x + (error * scale).detach()


@sound(BF16)
def fp8_with_scales(dtype):
    x = randn(64, 64, dtype=dtype) + 8
    scale = 448 / x.abs().max()
    stored = (x * scale).clamp(-448, 448).to(torch.float8_e4m3fn).to(dtype) / scale
    functional.layer_norm(stored, [64]).tolist()
    (stored - x).tolist()
    return stored


@sound(BF16)
def error_is_measured(dtype):
    model, x = (
        nn.Sequential(*[nn.Linear(32, 32), nn.Tanh()] * 3).to(DEVICE),
        randn(16, 32, dtype=F32),
    )
    wide = model(x)
    narrow = model.to(dtype)(x.to(dtype))
    (narrow - wide).abs().max().item()
    (narrow - wide).tolist()
    (1 - functional.cosine_similarity(narrow.float(), wide)).tolist()
    torch.allclose(narrow.float(), wide, atol=0.1)
    return narrow


@sound(F32)
def residuals_of_solvers(dtype):
    matrix, b = (
        randn(24, 24, dtype=dtype) + 8 * torch.eye(24, device=DEVICE),
        randn(24, dtype=dtype),
    )
    (matrix @ torch.linalg.solve(matrix, b) - b).tolist()
    orthogonal = torch.linalg.qr(matrix).Q
    (orthogonal.T @ orthogonal - torch.eye(24, device=DEVICE)).tolist()
    (b.softmax(0).sum() - 1).item()
    root = torch.ones(4, dtype=dtype, device=DEVICE)
    for _ in range(4):
        root = root - (root * root - 2) / (2 * root)
    (root * root - 2).tolist()
    return root


@sound(F32)
def regression_converges(dtype):
    x = randn(64, 4, dtype=dtype)
    y, weights = x @ randn(4, dtype=dtype), torch.zeros(4, dtype=dtype, device=DEVICE)
    optimiser = torch.optim.SGD([weights.requires_grad_()], 0.3)
    for _ in range(80):
        residuals = x @ weights - y
        loss = residuals.square().mean()
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        loss.item()
    residuals.tolist()
    return weights


@sound(BF16)
def guidance_of_close_predictions(dtype):
    model, x = nn.Linear(32, 32).to(DEVICE, dtype), randn(64, 32, dtype=dtype)
    plain, guided = model(x), model(x + 0.1 * randn(32, dtype=dtype))
    return plain + 5 * (guided - plain)


@sound(BF16)
def gradients_of_a_transformer(dtype):
    layer = nn.TransformerEncoderLayer(32, 4, 64, dropout=0).to(DEVICE, dtype)
    x = randn(12, 2, 32, dtype=dtype).requires_grad_()
    (layer(x) * randn(32, dtype=dtype)).sum().backward()
    return x.grad


@faulty(F32, "cancellation")
def timestamps_in_a_list(dtype):
    seconds = [1.7e9 + 7.3 * each for each in range(200)]
    times = torch.tensor(seconds, dtype=dtype)  # rounded
    return times[1:] - times[:-1]


@sound(F32)
def dates_in_a_list(dtype):
    return torch.tensor([1.7e9 + 86_400 * (day // 4) for day in range(200)], dtype=dtype).diff()


@faulty(BF16, "cancellation")
def variance_from_running_sums(dtype):
    total = squares = 0
    for batch in (50 + randn(4, 100, 8)).to(dtype):
        total, squares = total + batch.sum(0), squares + (batch * batch).sum(0)  # rounded
    return (squares / 400 - (total / 400) ** 2).abs().sqrt()


@faulty(BF16, "near-one")
def compound_interest(dtype):
    yearly = 1 + torch.full((8,), 0.002, dtype=dtype, device=DEVICE)  # rounded
    return yearly**365


@faulty(BF16, "near-one")
def saturated_sigmoid_in_a_loss(dtype):
    chances = (8 + randn(64)).to(dtype).sigmoid()  # rounded
    return functional.binary_cross_entropy(chances, torch.zeros_like(chances))


@sound(BF16)
def tails_of_gelu(dtype):
    x = 2 * randn(64, 64, dtype=dtype) - 2
    return 0.5 * x * (1 + (0.79788 * (x + 0.044715 * x**3)).tanh())


@sound(BF16)
def cosine_loss_converges(dtype):
    target = randn(16, 32, dtype=dtype)
    weights = (target + 0.03 * randn(16, 32, dtype=dtype)).requires_grad_()
    loss = (1 - functional.cosine_similarity(weights, target)).mean()
    loss.backward()
    loss.item()
    return weights


@sound(F32)
def progress_is_watched(dtype):
    x, y, before = randn(64, 4, dtype=dtype), randn(64, dtype=dtype), 9.0
    weights = torch.zeros(4, dtype=dtype, device=DEVICE)
    for _ in range(60):
        residuals = x @ weights - y
        loss = (residuals * residuals).mean()
        (before - loss).item()
        before, weights = loss, weights - 0.3 * x.T @ residuals / 64
    return weights


@sound(BF16)
def approximations_are_compared(dtype):
    x = randn(500, dtype=dtype)
    difference = functional.gelu(x) - functional.gelu(x, approximate="tanh")
    difference.abs().max().item()
    (difference.norm() / x.norm()).item()
    return functional.gelu(x)


@sound(BF16)
def noise_is_meant(dtype):
    seeds = (arange(4096) * 12.9898).to(dtype)  # dtprobe: intended
    return seeds.sin().abs().mean()


def small_network(outputs):
    return nn.Sequential(nn.Linear(16, 32), nn.Tanh(), nn.Linear(32, outputs)).to(DEVICE)


@sound(BF16)
def one_prediction_is_near_zero(dtype):
    model, x = small_network(1), randn(8, 16, dtype=F32)
    model[2].bias.data -= model(x)[0].item() - 3e-4
    with torch.no_grad():
        return model.to(dtype)(x.to(dtype))


@sound(BF16)
def only_prediction_is_near_zero(dtype):
    model, x = small_network(1), randn(1, 16, dtype=F32)
    model[2].bias.data -= model(x).item() - 1e-4
    with torch.no_grad():
        model.to(dtype)(x.to(dtype)).item()
        return model(randn(8, 16, dtype=dtype))


@sound(BF16)
def strong_guidance_in_a_sampler(dtype):
    model, x = small_network(16).to(dtype), randn(16, 16, dtype=dtype)
    prompt = 0.1 * randn(16, dtype=dtype)
    with torch.no_grad():
        plain, guided = x + model(x), x + model(x + prompt)
        noise = plain + 15 * (guided - plain)
    noise.tolist()
    return x - 0.1 * noise


@sound(BF16)
def policy_statistics_are_logged(dtype):
    policy, states = small_network(3).to(dtype), randn(32, 16, dtype=dtype)
    with torch.no_grad():
        old, new = (policy(each).float() for each in (states, states * 1.01))
    change = new.log_softmax(-1)[:, 0] - old.log_softmax(-1)[:, 0]
    ratio = change.exp()
    change.mean().item()
    ((ratio - 1) - change).mean().item()
    (ratio - change - 1).mean().item()
    return ratio


@sound(BF16)
def confidence_is_logged(dtype):
    model = small_network(3)
    model[2].bias.data[0] = 8
    with torch.no_grad():
        logits = model.to(dtype)(randn(32, 16, dtype=dtype))
    (1 - logits.softmax(-1).amax(-1)).mean().item()
    (logits.logsumexp(-1) - logits.amax(-1)).tolist()
    return logits


@faulty(BF16, "near-one")
def odds_of_a_confident_model(dtype):
    model = small_network(1)
    model[2].bias.data += 5.6
    with torch.no_grad():
        chances = model.to(DEVICE, dtype)(randn(32, 16, dtype=dtype)).sigmoid()  # rounded
    return chances / (1 - chances)


@faulty(BF16, "rounded-sums")
def long_sums_of_log_probabilities(dtype):
    logits, tokens = torch.randn(8, 400, 16).to(DEVICE), torch.randint(16, (8, 400, 1)).to(DEVICE)

    def total(logits):
        chosen = logits.log_softmax(-1).to(dtype).gather(-1, tokens)
        return chosen.squeeze(-1).sum(-1)  # rounded

    margins = total(logits + 0.01 * torch.randn(8, 400, 16).to(DEVICE)) - total(logits)
    return functional.logsigmoid(margins[:4] - margins[4:])


def summed_log_probabilities(logits, dtype):
    losses = -logits.log_softmax(-1)[..., 0].to(dtype)
    return -losses.sum(-1)  # rounded


@faulty(BF16, "rounded-sums")
def policy_drifts_from_its_reference(dtype):
    start = randn(4, 300, 16)
    reference, losses = summed_log_probabilities(start, dtype), []
    for step in range(8):
        logits = start.clone()
        logits[:2, :, 0] += 0.002 * step
        policy = summed_log_probabilities(logits.requires_grad_(), dtype)
        margins = (policy[:2] - policy[2:]) - (reference[:2] - reference[2:])
        losses.append(functional.logsigmoid(margins).mean())
        losses[-1].backward()
    return torch.stack(losses)


@sound(BF16)
def ratio_of_a_policy_to_itself(dtype):
    def logits():
        torch.manual_seed(1)
        return torch.randint(4, (8, 150, 16), dtype=dtype, device=DEVICE)

    # Only the second of these equal sums can be replayed, as its logits are still held.
    old, held = summed_log_probabilities(logits(), dtype), logits()
    return (summed_log_probabilities(held, dtype) - old).exp()


@sound(BF16)
def long_sums_are_compared(dtype):
    logits = randn(16, 300, 16)
    first, second = (summed_log_probabilities(logits * each, dtype) for each in (1, 1.005))
    (first - second).abs().max().item()
    (first - second).mean().item()
    return first


@faulty(BF16, "cancellation")
def advantages_weight_a_policy(dtype):
    chosen = randn(8, 8).requires_grad_()
    rewards = (500 + 0.3 * randn(8, 8)).to(dtype)  # rounded
    advantages = rewards - rewards.mean(1, keepdim=True)
    (advantages * chosen).mean().backward()
    return chosen.grad


@faulty(BF16, None)
def noise_is_recovered(dtype):
    kept = (1 - torch.linspace(1e-4, 0.02, 1000, dtype=F64, device=DEVICE)).cumprod(0)
    kept = kept.to(dtype)  # rounded
    return randn(16, 8, dtype=dtype) / (1 - kept[arange(16)]).sqrt()[:, None]


@faulty(BF16, "cancellation")
def nearest_embedding_by_expansion(dtype):
    model = small_network(8)
    model[2].bias.data += 4
    with torch.no_grad():
        queries, keys = model.to(dtype)(randn(2, 64, 16, dtype=dtype))
    squares = (queries**2).sum(1)[:, None] - 2 * queries @ keys.T + (keys**2).sum(1)  # rounded
    return functional.one_hot(squares.argmin(1), 64).double()


@sound(BF16)
def guidance_by_an_image_and_a_text(dtype):
    model, x = small_network(16).to(dtype), randn(32, 16, dtype=dtype)
    prompts = (0.1 * randn(3, 16, dtype=dtype)).cumsum(0)
    with torch.no_grad():
        plain, image, text = (x + model(x + each) for each in prompts)
    return plain + 7.5 * (text - image) + 1.5 * (image - plain)


@sound(BF16)
def grey_image_is_normalised(dtype):
    pixels = torch.randint(90, 150, (3, 16, 16)).to(DEVICE, dtype)
    return (pixels / 255 - 0.45) / 0.225


class Policy(nn.Sequential):
    def forward(self, states, old):
        change = self[0](states).float().log_softmax(-1)[:, 0] - old
        ratio = change.exp()
        return ratio, ((ratio - 1) - change).mean(), change.mean()


@sound(BF16)
def model_returns_its_statistics(dtype):
    policy, states = Policy(small_network(3)).to(dtype), randn(64, 16, dtype=dtype)
    with torch.no_grad():
        old = policy[0](states).float().log_softmax(-1)[:, 0]
        policy[0][2].bias[0] += 0.002
        ratio, divergence, drift = policy(states, old)
    divergence.item()
    drift.item()
    return ratio

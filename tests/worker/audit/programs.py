"""Small programs, sound and faulty. A comment marks the line that the audit should name."""

import math
import threading

import numpy as np
import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from tests.worker.audit.building import DEVICE, loaded_with_a_nan, mlp, program, randn, train
from tests.worker.audit.planting import WrongKernel


@program
def masks():
    scores = randn(2, 8, 8, dtype=torch.float16) * 30
    hidden = torch.ones(8, 8, dtype=torch.bool, device=DEVICE).triu(1)
    lowest = hidden * torch.finfo(torch.float32).min
    from_numpy = torch.from_numpy(np.triu(np.full((8, 8), -np.inf, np.float16), 1)).to(DEVICE)
    written = scores.clone()
    written[:, :, 3] = -math.inf
    written.isinf().any().item()
    for mask in (
        torch.full((8, 8), -math.inf, device=DEVICE).triu(1).half(),
        lowest.half(),
        lowest + lowest,
        (hidden * -1e9).half(),
        hidden.half() * torch.finfo(torch.float16).min,
        (~hidden).half().log(),
        from_numpy,
    ):
        (scores + mask).log_softmax(-1).exp().sum().item()
    scores.masked_fill(hidden, -math.inf).argmax(-1)
    torch.full((3,), math.inf, device=DEVICE).minimum(randn(3))


@program
def uninitialised_memory():
    for _ in range(4):
        dirty = torch.full((64, 64), math.nan, device=DEVICE)
        del dirty
        buffer = torch.empty(64, 64, device=DEVICE)
        buffer[:8] = randn(8, 64)
        buffer.half()[:8].sum().item()
        torch.baddbmm(buffer[None], randn(1, 64, 4), randn(1, 4, 64), beta=0)


@program
def dropped_branches():
    x = randn(64, dtype=torch.float16) * 20
    torch.where(x > 0, x.log(), 0)
    torch.where(x > 10, x, x.exp().log1p())
    1 / (1 + (-x).exp())
    torch.tanh((3 * x) ** 3)
    (x.relu() / x.relu()).nan_to_num()
    root = x.sqrt()
    torch.where(root.isfinite(), root, 0)
    root = x.sqrt()
    root[root.isnan()] = 0
    torch.arange(4.0, device=DEVICE).log().long()


@program
def dropped_branch_in_a_checkpoint():
    def block(x):
        return x.sin() + torch.where(x > 0, x.detach().log(), x)

    checkpoint(block, randn(64, grad=True), use_reentrant=False).sum().backward()


@program
def missing_values_that_are_handled():
    data = torch.from_numpy(np.array([1, np.nan, 3], np.float32)).to(DEVICE)
    data.nanmean().item()
    (data * 2).nan_to_num().sum().item()


@program
def steps_that_a_scaler_skips():
    for fused in (False, True):
        model, scaler = mlp(), torch.amp.GradScaler(DEVICE, init_scale=2.0**22)

        def loss(model=model):
            with torch.autocast(DEVICE, torch.float16):
                return model(randn(8, 16)).float().square().mean()

        train(model, loss, scaler, steps=8, fused=fused)
        assert scaler.get_scale() < 2.0**22


@program
def skipped_step_of_a_norm_with_f32_weights():
    """On the CPU, the gradient of its bias is summed in f16."""
    norm = nn.LayerNorm(48).to(DEVICE)
    rows = randn(64, 48, dtype=torch.float16)

    def loss():
        with torch.autocast(DEVICE, torch.float16):
            return norm(rows).float().sum()

    train(norm, loss, torch.amp.GradScaler(DEVICE, init_scale=2.0**12), steps=5)


@program
def small_gradients_with_a_scaler():
    model = mlp()

    def loss():
        with torch.autocast(DEVICE, torch.float16):
            return model(randn(8, 16)).float().square().mean() * 1e-7

    train(model, loss, torch.amp.GradScaler(DEVICE))


@program
def a_lost_gradient_beside_a_sound_one():
    x = randn(64, dtype=torch.float16, grad=True)
    (x.float().sum() + 1e-9 * x.float().square().sum()).backward()


@program
def gradients_that_are_zero():
    model = mlp(torch.float16)
    nn.init.zeros_(model.down.weight)
    model(randn(8, 16, dtype=torch.float16)).sum().backward()


@program
def transformer_in_every_mode():
    model = nn.TransformerEncoderLayer(32, 4, 64, batch_first=True).to(DEVICE)
    mask = nn.Transformer.generate_square_subsequent_mask(12, device=DEVICE)
    for reentrant in (False, True):
        with torch.autocast(DEVICE, torch.bfloat16):
            output = checkpoint(model, randn(2, 12, 32, grad=True), mask, use_reentrant=reentrant)
        output.square().mean().backward()
    with torch.inference_mode():
        model.eval().bfloat16()(randn(2, 12, 32, dtype=torch.bfloat16), mask.bfloat16())


@program
def gradient_of_a_gradient():
    x = randn(8, grad=True)
    (slope,) = torch.autograd.grad(functional.logsigmoid(x).sum(), x, create_graph=True)
    slope.norm().backward()


@program
def convolutions_and_recurrence():
    layers = [nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(True), nn.MaxPool2d(2)]
    model = nn.Sequential(*layers).to(DEVICE, torch.bfloat16)
    train(model, lambda: model(randn(4, 3, 16, 16, dtype=torch.bfloat16)).mean(), foreach=True)
    nn.LSTM(8, 8).to(DEVICE)(randn(5, 2, 8))[0].sum().backward()


@program
def formulas_that_jump_or_cancel():
    for dtype in (torch.float32, torch.float16):
        images = randn(4, 3, 28, 28, dtype=dtype, grad=True)
        identity = torch.eye(2, 3).repeat(4, 1, 1).to(DEVICE, dtype).requires_grad_()
        grid = functional.affine_grid(identity, images.shape, align_corners=False)
        functional.grid_sample(images, grid, align_corners=False).sum().backward()
    points = randn(40, 50)
    torch.cdist(points, points)


@program
def overflow_in_a_module():
    model = mlp(torch.float16)
    model.down.weight.data *= 1e4
    model(randn(8, 16, dtype=torch.float16) * 100)  # overflow_in_a_module


@program
def overflow_under_inference_mode():
    model = mlp()
    model.down.weight.data *= 1e4
    with torch.inference_mode(), torch.autocast(DEVICE, torch.float16):
        model(randn(8, 16) * 100)  # overflow_under_inference_mode


@program
def overflow_that_a_clamp_hides():
    large = randn(64, dtype=torch.float16) * 6e4  # overflow_that_a_clamp_hides
    large.clamp_(-6e4, 6e4).float().mean().item()


@program
def overflow_that_a_norm_hides():
    x = randn(4, 64, dtype=torch.float16) * 300
    squares = x.pow(2)  # overflow_that_a_norm_hides
    (x * squares.mean(-1, keepdim=True).rsqrt()).sum().item()


@program
def overflow_that_the_program_looks_for():
    large = randn(64, dtype=torch.float16) * 6e4  # overflow_that_the_program_looks_for
    torch.where(large.isinf(), 0, large)


@program
def overflow_in_a_cast():
    (randn(64) * 1e5).half()  # overflow_in_a_cast


@program
def overflow_of_a_weight():
    model = mlp()
    model.down.weight.data[0, 0] = 1e5
    with torch.autocast(DEVICE, torch.float16):
        model(randn(8, 16))  # overflow_of_a_weight


@program
def overflow_in_a_cast_to_fp8():
    (randn(64) * 1000).to(torch.float8_e4m3fn)  # overflow_in_a_cast_to_fp8


@program
def overflow_in_place():
    x = torch.ones(64, dtype=torch.float16, device=DEVICE)
    for _ in range(400):
        x.mul_(1.04)  # overflow_in_place


@program
def overflow_in_a_large_tensor():
    x = torch.ones(3000, 2000, dtype=torch.float16, device=DEVICE)
    x[1234, 567] = 300
    x * x  # overflow_in_a_large_tensor


@program
def overflow_in_the_backward_pass():
    model = mlp(torch.float16)
    model.down.weight.data *= 1000
    output = model(randn(8, 16, dtype=torch.float16))  # overflow_in_the_backward_pass
    (output.float().sum() * 1000).backward()


@program
def overflow_that_no_scaler_cures():
    model = mlp()
    model.down.weight.data *= 1e4

    def loss():
        with torch.autocast(DEVICE, torch.float16):
            return model(randn(8, 16) * 100).float().mean()  # overflow_that_no_scaler_cures

    train(model, loss, torch.amp.GradScaler(DEVICE))


@program
def overflow_in_a_thread():
    def work():
        (randn(64) * 1e5).half()  # overflow_in_a_thread

    thread = threading.Thread(target=work)
    thread.start()
    thread.join()


@program
def lost_gradient():
    model = mlp()

    def loss():
        with torch.autocast(DEVICE, torch.float16):
            return model(randn(8, 16)).float().square().mean() * 1e-7  # lost_gradient

    train(model, loss)


@program
def epsilon_that_f16_flushes():
    model = mlp(torch.float16)
    train(model, lambda: model(randn(8, 16, dtype=torch.float16)).square().mean(), steps=1)


@program
def logarithm_of_a_flushed_probability():
    scores = randn(8, 64, dtype=torch.float16) * 10
    probabilities = scores.softmax(-1)  # logarithm_of_a_flushed_probability
    probabilities.log().mean().item()


@program
def logarithm_of_a_negative_number():
    randn(64).log().mean().item()  # logarithm_of_a_negative_number


@program
def square_root_in_place():
    for offset in (9,) * 200 + (0,):
        (randn(64) + offset).sqrt_()  # square_root_in_place


@program
def a_row_that_is_all_masked():
    scores = randn(4, 8)
    scores[2] = -math.inf
    scores.softmax(-1).argmax(-1)  # a_row_that_is_all_masked


@program
def gradient_of_a_dropped_branch():
    x = randn(64, grad=True)
    root = x.sqrt()  # gradient_of_a_dropped_branch
    torch.where(x > 0, root, 0).sum().backward()


@program
def gradient_inside_a_checkpoint():
    def block(x):
        root = x.sqrt()  # gradient_inside_a_checkpoint
        return root * 2

    x = torch.zeros(4, device=DEVICE, requires_grad=True)
    checkpoint(block, x, use_reentrant=True).sum().backward()


@program
def gradient_that_a_scaler_always_skips():
    model = mlp()

    def loss():
        return (model(randn(8, 16)) * 0).sqrt().sum()  # gradient_that_a_scaler_always_skips

    train(model, loss, torch.amp.GradScaler(DEVICE), steps=20)


@program
def nan_in_the_data():
    batch = loaded_with_a_nan(8, 16).to(DEVICE).half()
    mlp(torch.float16)(batch)  # nan_in_the_data


@program
def infinity_in_the_data():
    batch = randn(8, 16)
    batch[3, 4] = math.inf
    mlp()(batch)  # infinity_in_the_data


@program
def nan_in_a_checkpoint():
    model = mlp()
    model.load_state_dict({"down.weight": loaded_with_a_nan(16, 32)}, strict=False)
    model(randn(8, 16))  # nan_in_a_checkpoint


@program
def nan_in_a_weight_that_was_swapped():
    model = mlp()
    model.down.weight.data = loaded_with_a_nan(16, 32).to(DEVICE)
    model(randn(8, 16))  # nan_in_a_weight_that_was_swapped


@program
def overflow_in_half():
    model = mlp()
    model.down.weight.data[0, 0] = 1e5
    model.half()  # overflow_in_half
    model(randn(8, 16, dtype=torch.float16))


@program
def nan_in_an_embedding():
    model = nn.Sequential(nn.Embedding(10, 16), mlp())
    model.load_state_dict({"0.weight": loaded_with_a_nan(10, 16)}, strict=False)
    model.to(DEVICE)(torch.arange(10, device=DEVICE))  # nan_in_an_embedding


@program
def target_that_is_masked():
    logits = randn(4, 8)
    logits[:, 0] = -math.inf
    targets = torch.zeros(4, dtype=torch.long, device=DEVICE)
    functional.cross_entropy(logits, targets).item()  # target_that_is_masked


@program(planted=lambda: WrongKernel("gelu"))
def wrong_kernel():
    mlp(torch.bfloat16)(randn(8, 16, dtype=torch.bfloat16))  # wrong_kernel


@program(planted=lambda: WrongKernel("gelu_backward"))
def wrong_backward_kernel():
    model = mlp()
    output = model(randn(8, 16))  # wrong_backward_kernel
    output.sum().backward()


@program(planted=lambda: WrongKernel("addmm", lambda result: result[0].fill_(math.nan)))
def kernel_that_gives_nan():
    mlp(torch.float16)(randn(8, 16, dtype=torch.float16))  # kernel_that_gives_nan


@program(planted=lambda: WrongKernel("gelu", from_call=30))
def kernel_that_goes_wrong_later():
    for _ in range(60):
        functional.gelu(randn(64))  # kernel_that_goes_wrong_later


@program(planted=lambda: WrongKernel("gelu", lambda result: len(result) == 300 and result.add_(1)))
def kernel_that_is_wrong_for_one_late_shape():
    for length in range(1, 320):
        functional.gelu(randn(length))  # kernel_that_is_wrong_for_one_late_shape


@program(planted=lambda: WrongKernel("mul_"))
def wrong_kernel_in_place_on_a_large_tensor():
    randn(3000, 2000).mul_(3)  # wrong_kernel_in_place_on_a_large_tensor


@torch.library.custom_op("programs::only_narrow", mutates_args=())
def only_narrow(x: torch.Tensor) -> torch.Tensor:
    assert x.dtype != torch.float64, "float64 is not supported"
    return x * 2


@torch.library.custom_op("programs::noisy", mutates_args=())
def noisy(x: torch.Tensor) -> torch.Tensor:
    return x + torch.randn_like(x)


@program
def custom_kernels_with_no_reference():
    noisy(only_narrow(randn(64)))


@program
def gradients_that_run_unwatched():
    x = randn(6, 6, grad=True)
    for result in (
        x.prod(1),
        x.prod(),
        x.max(),
        x.median(),
        x.det(),
        x.masked_fill(x > 0, x[0, 0]),
    ):
        result.square().sum().backward()


@program
def overflow_in_the_state_of_a_fused_optimiser():
    weights = [nn.Parameter(randn(size)) for size in (50_000, 4)]
    optimiser = torch.optim.AdamW(weights, fused=True)
    for size in (*[1.0] * 5, 1e30):
        for each in weights:
            each.grad = torch.full_like(each, size)
        optimiser.step()  # overflow_in_the_state_of_a_fused_optimiser


@program
def overflow_in_an_optimiser_that_a_hook_steps():
    norm = nn.LayerNorm(8, device=DEVICE)
    optimiser = torch.optim.Adam([norm.weight])

    def step(_weight):
        optimiser.step()  # overflow_in_an_optimiser_that_a_hook_steps

    norm.weight.register_post_accumulate_grad_hook(step)
    (norm(randn(4, 8)).square().mean() * 1e25).backward()


@program
def calls_of_unusual_forms():
    torch.zeros(0, device=DEVICE) / randn(1)
    torch.as_strided_copy(randn(3, 6)[:, ::2], (2, 2), (1, 2))
    statistics, results = (randn(4), randn(4).abs()), (randn(8, 4), randn(4), randn(4))
    torch.native_batch_norm(
        randn(8, 4), randn(4), randn(4), *statistics, True, 0.1, 1e-5, out=results
    )


@program
def weights_that_are_updated_through_views():
    weight = nn.Parameter(randn(4, 4))
    for _ in range(6):
        weight.square().sum().backward()
        with torch.no_grad():
            rows = weight[:2]
            for _ in range(3):
                rows.sub_(weight.grad[:2], alpha=0.01)
        weight.grad = None

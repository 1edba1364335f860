"""Compiled programs with planted faults and NaNs. Running this prints each one's audit.

Most use a back end that needs no C++ compiler. The audit treats it as it treats Inductor.
"""

import gc
import json
import sys
import weakref
from unittest import mock

import torch
from torch import nn
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from dtprobe.worker.audit import auditor, mode
from dtprobe.worker.audit.compiled import comparison, memory
from tests.worker.audit.compiled.running import audited, digest
from tests.worker.audit.planting import WrongKernel

ATEN = torch.ops.aten
PROGRAMS = {}
QUEUED = ["wrong_gradient", "nan_that_only_passes_through", "nan_from_a_cuda_graph"]


def program(function):
    PROGRAMS[function.__name__] = function
    return function


def compiled(function, swap=None, **options):
    """`swap` plants a fault: it maps operators to what the compiled code calls in their place."""

    def compile_graph(module, _):
        for node in module.graph.nodes:
            node.target = (swap or {}).get(node.target, node.target)
        module.recompile()
        return make_boxed_func(module.forward)

    backend = aot_autograd(fw_compiler=compile_graph, keep_inference_input_mutations=True)
    return torch.compile(function, backend=backend, **options)


def off_by(share, operator):
    def spoilt(*args):
        return operator(*args) * (1 + share)

    return {operator: spoilt}


def filled_with(value):
    def full(size, **options):
        return torch.full(size, value, **options)

    return full


def mlp(dtype=torch.float32):
    return nn.Sequential(nn.Linear(16, 32), nn.Tanh(), nn.Dropout(), nn.Linear(32, 4)).to(dtype)


@program
def sound_training():
    model = mlp(torch.bfloat16)
    run, optimiser = compiled(model), torch.optim.SGD(model.parameters(), 0.1)
    for step in range(200):
        run(torch.randn(3 + step % 50, 16).bfloat16()).square().mean().backward()
        optimiser.step()
        optimiser.zero_grad()
    return [*model.parameters()]


@program
def garbage_in_unwritten_memory():
    def padded(x):
        buffer = torch.empty(16)
        buffer[:8] = x
        return buffer

    for garbage in (1e30, torch.nan):
        torch._dynamo.reset()
        swap = {ATEN.empty.memory_format: filled_with(garbage)}
        compiled(padded, swap)(torch.randn(8))[:8].sum().item()


@program
def noise_around_a_mean():
    """Inductor, too, draws standard noise, and then scales and shifts it."""

    def normal(mean, std):
        noise = torch.ops.prims.normal.default(
            mean.shape, mean=0.0, std=1.0, dtype=mean.dtype, device=mean.device, requires_grad=False
        )
        return mean + std * noise

    compiled(lambda x: torch.normal(x, 2.0), {ATEN.normal.Tensor_float: normal})(torch.randn(32))


@program
def random_slopes():
    compiled(lambda x: functional.rrelu(x, training=True))(torch.randn(32))


@program
def draws_in_another_order():
    """Inductor's scheduler does this on torch 2.5."""

    def compile_graph(module, _):
        return make_boxed_func(lambda x: module(x)[::-1])

    def masks(x):
        return x.bernoulli(0.5), x.bernoulli(0.5)

    torch.compile(masks, backend=aot_autograd(fw_compiler=compile_graph))(torch.ones(64))


@program
def dropout_in_a_checkpoint():
    run = compiled(lambda x: checkpoint(functional.dropout, x, use_reentrant=False))
    run(torch.randn(32, requires_grad=True)).sum().backward()


@program
def wrong_in_the_fourth_digit():
    def waves(x):
        return x.sin().softmax(-1)

    compiled(waves, off_by(3e-4, ATEN.sin.default))(torch.randn(8, 64))


@program
def wrong_behind_dropout_in_bf16():
    compiled(mlp(torch.bfloat16), off_by(0.2, ATEN.tanh.default))(torch.randn(8, 16).bfloat16())


@program
def wrong_gradient():
    run = compiled(mlp(), off_by(0.01, ATEN.tanh_backward.default))
    run(torch.randn(8, 16)).sum().backward()


@program
def wrong_change_of_an_input():
    def decay(state):
        state.add_(state.cos())

    compiled(decay, {ATEN.cos.default: ATEN.sin.default})(torch.randn(8))


@program
def wrong_optimiser():
    """Dynamo builds the weights and their state into the graph, which returns nothing."""
    weight = nn.Parameter(torch.zeros(8))
    weight.grad = torch.randn(8)
    compiled(torch.optim.Adam([weight]).step, {ATEN.sqrt.default: ATEN.abs.default})()


@program
def wrong_gradient_of_two_views():
    def halves(x):
        both = x.tanh()
        return both[:2], both[2:]

    run = compiled(halves, off_by(0.01, ATEN.tanh_backward.default))
    run(torch.randn(4, 8, requires_grad=True))[1].sum().backward()


@program
def wrong_only_for_a_later_shape():
    def cosine(x):
        return x.cos() * (len(x) < 40)

    run = compiled(lambda x: x.cos() + 1, {ATEN.cos.default: cosine}, dynamic=True)
    for rows in range(2, 100):
        run(torch.randn(rows, 4))


@program
def wrong_at_the_end_of_a_large_result():
    def spoilt(x):
        return x.abs().index_fill(0, torch.tensor([39]), -1)

    with mock.patch.object(comparison, "_MOST_ELEMENTS", 100):
        compiled(lambda x: x.abs(), {ATEN.abs.default: spoilt})(torch.randn(40, 16))


@program
def wrong_index():
    compiled(lambda x: (x * 2).argmax(-1), {ATEN.argmax.default: ATEN.argmin.default})(
        torch.randn(4, 9)
    )


@program
def wrong_nan():
    compiled(lambda x: x.exp(), {ATEN.exp.default: ATEN.log.default})(torch.randn(9)).sum().item()


class WrongMatmul(WrongKernel, mode.PassiveMode):
    """Dynamo compiles under this mode."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if torch._guards.active_fake_mode() or types:
            return function(*args, **(kwargs or {}))
        return super().__torch_dispatch__(function, types, args, kwargs)


def matmul_inside():
    compiled(lambda x: (x @ x).abs())(torch.randn(8, 8))


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up = nn.Linear(8, 8, dtype=torch.float16)

    def forward(self, x):
        return self.up(x).relu() + 1  # up


@program
def overflow_in_a_later_step():
    model = nn.Sequential(Block(), Block())
    run = compiled(model)
    for step in range(1, 60):
        if step == 50:
            nn.init.constant_(model[1].up.weight, 3e4)
        run(torch.ones(2, 8).half()).sum().item()


@program
def overflow_that_a_norm_hides():
    def normalise(x):
        squares = x * x  # squares
        return x * squares.mean(-1, keepdim=True).rsqrt()

    compiled(normalise)(torch.randn(4, 8).half() * 400)


@program
def root_of_a_negative():
    def spread(x):
        shifted = x - 3
        return shifted.sqrt()  # root

    compiled(spread)(torch.rand(8)).tolist()


@program
def gradient_at_zero():
    def length(x):
        squares = (x * x).sum()
        return squares.sqrt()  # length

    run = compiled(length)
    for scale in (1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 0):
        x = torch.ones(4, requires_grad=True)
        run(x * scale).backward()
    x.grad.tolist()


@program
def masked_row():
    def attend(scores, mask):
        return (scores + mask).softmax(-1)  # attend

    compiled(attend)(torch.randn(4, 4), torch.full((4, 4), -torch.inf).triu()).tolist()


@program
def nan_that_only_passes_through():
    compiled(lambda x: x * 2)(torch.randn(8).log()).tolist()  # log


@program
def masks_and_skipped_steps():
    mask = compiled(lambda x: x.masked_fill(x < 0, -torch.inf))(torch.randn(4, 64))
    mask.softmax(-1).tolist()
    model, scaler = mlp(), torch.amp.GradScaler("cpu", init_scale=2.0**20)
    run, optimiser = compiled(model), torch.optim.SGD(model.parameters(), 0.01)
    for _ in range(10):
        with torch.autocast("cpu", torch.float16):
            loss = functional.mse_loss(run(torch.randn(8, 16)), torch.ones(8, 4))
        scaler.scale(loss).backward()
        scaler.step(optimiser)
        scaler.update()
        optimiser.zero_grad()
    assert scaler.get_scale() < 2.0**20


@program
def nan_that_is_intended():
    def pad(x):
        return x / x  # dtprobe: intended

    compiled(pad)(torch.zeros(3)).tolist()


CUSTOM_CALLS = []


@torch.library.custom_op("planted::counted", mutates_args=())
def counted(x: torch.Tensor) -> torch.Tensor:
    CUSTOM_CALLS.append(1)
    return x + 1


counted.register_fake(torch.empty_like)


@program
def custom_operation():
    CUSTOM_CALLS.clear()
    compiled(lambda x: counted(x).sin())(torch.ones(3))
    assert len(CUSTOM_CALLS) == 1


@program
def too_little_memory():
    with mock.patch.object(memory, "free_on_host", return_value=1 << 20):
        return compiled(lambda x: x.sin())(torch.ones(1 << 21))


@program
def tensors_are_freed_at_once():
    run = compiled(mlp())
    run(torch.randn(8, 16))
    gc.disable()
    try:
        for _ in range(3):
            given = torch.randn(8, 16)
            result = run(given)
            result.sum().backward()
            references = [weakref.ref(each.untyped_storage()) for each in (given, result)]
            del given, result
            assert not any(each() for each in references)
    finally:
        gc.enable()


class FakeCudaGraph:
    """A CPU runs the calls as they are captured. A replay does `work`, unseen."""

    def capture_end(self):
        pass

    def replay(self):
        with torch._C._DisableTorchDispatch():
            self.work()


@program
def nan_from_a_cuda_graph():
    graph, given = FakeCudaGraph(), torch.ones(4)
    with mock.patch.object(mode, "is_capturing", return_value=True):
        result = (given - 0.5).log()
    graph.capture_end()
    graph.work = lambda: result.copy_((given - 0.5).log())
    graph.replay()
    result.tolist()
    given.zero_()
    graph.replay()  # replay
    result.tolist()


def main():
    torch.set_num_threads(1)
    chosen = {name: PROGRAMS[name] for name in sys.argv[1:] or PROGRAMS}
    with mock.patch.object(torch.cuda.graphs, "CUDAGraph", FakeCudaGraph):
        reports = {"at once": {name: audited(each) for name, each in chosen.items()}}
        # Eager calls wait in the queue, as a GPU's do.
        with mock.patch.object(auditor, "is_on_cpu", return_value=False):
            reports["queued"] = {name: audited(chosen[name]) for name in QUEUED if name in chosen}
    with WrongMatmul("mm"):
        reports["wrong matmul"] = audited(matmul_inside)
    reports["unwatched"] = digest(sound_training)()
    print(json.dumps(reports))


if __name__ == "__main__":
    main()

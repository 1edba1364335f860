"""Sound graphs, whose compiled code rounds, adds or breaks ties otherwise than eager code.

`python -m tests.worker.audit.compiled.sound [NAME ...]` audits each in f32, in bf16 and under
autocast. None may give a finding, go unjudged, or change.
"""

import functools
import sys

import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from tests.worker.audit.compiled.running import audited, digest, graphs_judged

PROGRAMS = {}


def program(function):
    PROGRAMS[function.__name__] = function
    return function


def trained(model, batch, *, steps=2, **options):
    """`batch` returns the model's arguments for a step."""
    compiled, optimiser = torch.compile(model, **options), torch.optim.SGD(model.parameters(), 0.1)
    for step in range(steps):
        optimiser.zero_grad()
        compiled(*batch(step)).float().square().mean().backward()
        optimiser.step()
    return [*model.state_dict().values()]


def with_gradients(function, *inputs):
    outputs = torch.compile(function)(*(each.requires_grad_() for each in inputs))
    sum((each.float() * torch.randn(each.shape)).sum() for each in outputs).backward()
    return outputs, [each.grad for each in inputs]


@program
def softmax_and_loss(dtype):
    labels = torch.randint(500, (64,))

    def losses(logits):
        peaked = (logits * 20).softmax(-1)
        return peaked, logits.logsumexp(0), functional.cross_entropy(logits, labels)

    return with_gradients(losses, torch.randn(64, 500, dtype=dtype) * 3)


@program
def attention(dtype):
    mask = torch.full((24, 24), -torch.inf, dtype=dtype).triu(1)

    def both(query, key, value):
        scores = query @ key.transpose(-2, -1) * 0.25 + mask[:24]
        fused = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        return scores.softmax(-1) @ value, fused

    return with_gradients(both, *(torch.randn(2, 2, 24, 16, dtype=dtype) * 2 for _ in range(3)))


@program
def norms_of_large_means(dtype):
    def norms(x):
        rms = x * x.float().square().mean(-1, keepdim=True).add(1e-6).rsqrt().to(x.dtype)
        return rms, functional.layer_norm(x, [96]), functional.group_norm(x, 2), x.var(-1)

    return with_gradients(norms, (torch.randn(8, 4, 96) + 30).to(dtype))


@program
def transformer_with_dropout(dtype):
    layer = nn.TransformerEncoderLayer(32, 2, 64, dropout=0.2, batch_first=True, dtype=dtype)
    return trained(layer, lambda _: [torch.randn(4, 12, 32, dtype=dtype)])


@program
def convolutions_with_batch_norm(dtype):
    layers = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2), nn.Dropout2d(0.3)
    model = nn.Sequential(*layers, nn.Conv2d(8, 4, 3), nn.Dropout(0.1)).to(dtype)
    return trained(model, lambda _: [torch.randn(8, 3, 16, 16, dtype=dtype)])


@program
def running_mean_of_plain_backgrounds(dtype):
    model = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8)).to(dtype)
    images = functional.pad(torch.rand(8, 3, 40, 168) * 3, (56, 0, 92, 92), value=-0.42)
    return torch.compile(model)(images.to(dtype)).detach().mean(), model[1].running_mean


@program
def optimiser(dtype):
    weights = [nn.Parameter(torch.randn(size, dtype=dtype)) for size in (300, 17)]
    adam = torch.optim.AdamW(weights, lr=1e-2)
    step = torch.compile(adam.step)
    for _ in range(4):
        for each in weights:
            each.grad = torch.randn_like(each) * 1e-3
        step()
    return weights


@program
def ties_and_thresholds(dtype):
    def choose(x, weight):
        scores = (x * 0.1 + 0.3).tanh() * 3 - x * 0.2
        best = scores.topk(3)
        routed = weight[scores.argmax(-1)] * (scores > 0.874).any(-1, keepdim=True)
        steps = (x / 0.1 * 0.7).floor(), (x * 1.1).long(), x % 0.1, scores == scores.amax()
        return best, routed, steps, scores.sort().indices, (x @ weight).argmax(-1)

    x = torch.randint(-8, 8, (512, 16)).to(dtype) / 4
    return torch.compile(choose)(x, torch.randint(-2, 3, (16, 16)).to(dtype) / 10)


@program
def long_sums_and_cancellation(dtype):
    def sums(x):
        cancelled = x * 1.1 * x - x * x * 1.1, x.square().mean() - x.mean().square()
        return x.sum(), x.abs().sum(), x.view(-1, 2).exp().sum(0), x[:4096].cumsum(0), cancelled

    return torch.compile(sums)(torch.randn(1 << 19).to(dtype))


@program
def tails_of_activations(dtype):
    def tails(x):
        small = x * 1e-3
        usual = functional.gelu(x), functional.silu(x), functional.softplus(x), x.sigmoid()
        return *usual, functional.gelu(-x.abs() - 3), functional.elu(small), small.tanh()

    return with_gradients(tails, torch.randn(2000, dtype=dtype) * 5)


@program
def embeddings_with_repeats(dtype):
    tokens = torch.randint(5, (2000,))

    def gather(table):
        rows = functional.embedding(tokens, table)
        return rows, torch.zeros_like(table).index_add(0, tokens, rows.abs())

    return with_gradients(gather, torch.randn(5, 16, dtype=dtype))


@program
def dynamic_shapes(dtype):
    model = nn.Sequential(nn.Linear(16, 16), nn.Dropout(0.1), nn.LayerNorm(16)).to(dtype)
    return trained(model, lambda step: [torch.randn(3 + step, 16, dtype=dtype)], steps=8)


@program
def random_numbers(dtype):
    def noisy(x):
        noise = torch.randn_like(x.t()).t() + torch.rand(16) + torch.randint(5, (8, 1))
        return x + noise, torch.randperm(8), torch.bernoulli(x.sigmoid())

    return torch.compile(noisy)(torch.randn(8, 16, dtype=dtype))


class _Doubled(torch.autograd.Function):
    @staticmethod
    def forward(_, x):
        return x.round()

    @staticmethod
    def backward(_, gradient):
        return gradient * 2


@program
def checkpoints_views_and_breaks(dtype):
    def steps(x, weight):
        hidden = checkpoint(lambda y: (y @ weight).sin(), x, use_reentrant=False)
        torch._dynamo.graph_break()
        hidden.add_(weight[0])
        torch._dynamo.graph_break()
        both = _Doubled.apply(hidden * 3) + hidden
        return both[:4], both[4:].t(), x[1]

    return with_gradients(steps, torch.randn(8, 8, dtype=dtype), torch.randn(8, 8, dtype=dtype))


@program
def inside_a_checkpoint(dtype):
    x = torch.randn(8, 8, dtype=dtype, requires_grad=True)
    inner = torch.compile(lambda y: functional.dropout(y @ y, 0.5).tanh())
    for reentrant in (False, True):
        checkpoint(lambda y: inner(y * 2).exp(), x, use_reentrant=reentrant).sum().backward()
    return x.grad


@program
def cache_and_unwritten_memory(dtype):
    def decode(cache, position, key):
        cache.index_copy_(0, position, key)
        scratch = torch.empty(4, 8, dtype=dtype)
        scratch[:2] = cache[:2]
        scores = (cache @ key.t()).masked_fill(torch.arange(6)[:, None] > position, -torch.inf)
        return scores, scratch

    with torch.inference_mode():
        cache, compiled = torch.zeros(6, 8, dtype=dtype), torch.compile(decode)
        steps = [compiled(cache, torch.tensor([n]), torch.randn(1, 8).to(dtype)) for n in range(3)]
        return [scores.softmax(0) for scores, _ in steps]


def _under_autocast(function):
    with torch.autocast("cpu"):
        return function(torch.float32)


def variants(name):
    function = PROGRAMS[name]
    return {
        f"{name} in f32": functools.partial(function, torch.float32),
        f"{name} in bf16": functools.partial(function, torch.bfloat16),
        f"{name} under autocast": functools.partial(_under_autocast, function),
    }


def complaints(run):
    report = audited(run)
    texts = [f"{each['operation']}: {each['reason']}" for each in report["findings"]]
    texts += [*report["not_seen"], *report["own_errors"].values()]
    texts += [] if graphs_judged(report) else ["no graph was judged"]
    return texts + ([] if report["digest"] == digest(run)() else ["the audit changed its results"])


def main():
    failed = False
    for name in sys.argv[1:] or PROGRAMS:
        for title, run in variants(name).items():
            texts = complaints(run)
            failed |= bool(texts)
            print(f"{title}: {'; '.join(texts) or 'quiet'}", flush=True)
    sys.exit(failed)


if __name__ == "__main__":
    main()

"""Pairs of small runs, and what comparing them must show. One process runs them all."""

import contextlib
import copy
import gc
import json
import os
import sys
import tempfile
import threading
from dataclasses import asdict
from unittest import mock

import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

import dtprobe
from dtprobe.render.comparison import _bars, headline
from dtprobe.worker.audit import auditor
from dtprobe.worker.audit.two_runs import sketches
from tests.worker.audit.planting import WrongKernel

BF16, F16 = torch.bfloat16, torch.float16
TOKENS = torch.randint(1, 200, (3, 20), generator=torch.Generator().manual_seed(1))


class Attention(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.is_fused, self.scale = True, 0.25

    def forward(self, x, allowed):
        q, k, v = self.qkv(x).unflatten(-1, (3, 4, -1)).permute(2, 0, 3, 1, 4)
        if self.is_fused:
            mixed = F.scaled_dot_product_attention(q, k, v, allowed, scale=self.scale)
        else:
            scores = (q @ k.mT * self.scale).masked_fill(~allowed, torch.finfo(x.dtype).min)
            mixed = scores.softmax(-1) @ v
        return self.out(mixed.transpose(1, 2).flatten(2))


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm1, self.attention = nn.LayerNorm(width), Attention(width)
        self.norm2, self.up = nn.LayerNorm(width), nn.Linear(width, 4 * width)
        self.act, self.down = nn.GELU(), nn.Linear(4 * width, width)
        self.drop = nn.Dropout(0.0)

    def forward(self, x, allowed):
        x = x + self.attention(self.norm1(x), allowed)
        return x + self.drop(self.down(self.act(self.up(self.norm2(x)))))


class Model(nn.Module):
    def __init__(self, width=64):
        super().__init__()
        self.tokens, self.positions = nn.Embedding(200, width), nn.Embedding(64, width)
        self.blocks = nn.ModuleList(Block(width) for _ in range(3))
        self.head = nn.Linear(width, 200)
        self.skips_padding = True

    def forward(self, tokens):
        used = tokens > 0
        counted = used if self.skips_padding else torch.ones_like(used)
        x = self.tokens(tokens) + self.positions((counted.cumsum(1) - 1).clamp(min=0))
        same = torch.eye(tokens.shape[1], dtype=torch.bool)
        allowed = (used[:, None, None] & same.cumsum(0).bool()) | same
        for block in self.blocks:
            x = block(x, allowed)
        return self.head(x)


def model(dtype=torch.float32, change=None, seed=0):
    torch.manual_seed(seed)
    made = Model().to(dtype)
    if change:
        with torch.no_grad():
            change(made)
    return made


def infer(made=None, tokens=TOKENS, within=contextlib.nullcontext):
    made = model() if made is None else made

    def run():
        with torch.no_grad(), within():
            return made(tokens)

    return run


def train(made=None, steps=3, make=torch.optim.AdamW, within=contextlib.nullcontext, **options):
    made, labels = model() if made is None else made, options.pop("labels", TOKENS.roll(1))
    scale, seed = options.pop("scale", None), options.pop("seed", 0)
    validates, parts = options.pop("validates", ()), options.pop("parts", 1)
    optimiser = make(made.parameters(), **{"lr": 1e-3, **options})

    def run():
        torch.manual_seed(seed)
        scaler = torch.amp.GradScaler("cpu", init_scale=scale or 1, enabled=bool(scale))
        for step in range(steps):
            if step in validates:
                with torch.no_grad():
                    F.cross_entropy(made(TOKENS.flip(1)).mT, labels).item()
            optimiser.zero_grad()
            for tokens, wanted in zip(TOKENS.chunk(parts), labels.chunk(parts), strict=True):
                with within():
                    loss = F.cross_entropy(made(tokens).float().flatten(0, 1), wanted.flatten())
                scaler.scale(loss).backward()
            scaler.step(optimiser)
            scaler.update()

    return run


def generate(made, tokens=TOKENS[:, :4], steps=24, choose=lambda logits: logits.argmax(-1)):
    @torch.no_grad()
    def run():
        torch.manual_seed(0)
        text = tokens
        for _ in range(steps):
            text = torch.cat([text, choose(made(text)[:, -1]).view(-1, 1).clamp(min=1)], 1)
        return text

    return run


def setting(path, value):
    owner, _, name = path.rpartition(".")
    return lambda made: setattr(made.get_submodule(owner), name, value)


def unfused(made):
    for block in made.blocks:
        block.attention.is_fused = False


def scaled_output(name, factor):
    return lambda made: made.get_submodule(name).register_forward_hook(lambda *a: a[2] * factor)


class SteeperGradient(torch.autograd.Function):
    forward = staticmethod(lambda context, x: x.clone())
    backward = staticmethod(lambda context, gradient: gradient * 1.01)


def scaled_gradient(made):
    made.blocks[1].up.register_forward_hook(lambda *given: SteeperGradient.apply(given[2]))


def ends_in_softmax(made):
    made.register_forward_hook(lambda *given: given[2].softmax(-1))


def one_by_one(made, lengths):
    runs = [infer(made, TOKENS[at : at + 1, :length].clone()) for at, length in enumerate(lengths)]
    return lambda: [run() for run in runs]


def padded(side):
    batch = TOKENS.clone()
    batch[1] = F.pad(TOKENS[1, :9], (11, 0) if side == "left" else (0, 11))
    return batch


ALONE = TOKENS[1:2, :9].clone()


def pooling(rows):
    torch.manual_seed(0)
    embed, conv = nn.Embedding(200, 16, padding_idx=0), nn.Conv1d(16, 16, 3, padding=1)
    head = nn.Linear(32, 1)

    @torch.no_grad()
    def run():
        hidden = conv(embed(rows).mT).tanh()
        return head(torch.cat([hidden.amax(2), hidden.mean(2)], 1))

    return run


class Rotation(nn.Module):
    def forward(self, x):
        angles = torch.arange(x.shape[1])[:, None] * 0.8 ** torch.arange(8)
        (a, b), cos, sin = x.chunk(2, -1), angles.cos(), angles.sin()
        return torch.cat([a * cos - b * sin, a * sin + b * cos], -1)


def rotary(rows):
    """Padding on the left shifts every position, which attention does not notice."""
    torch.manual_seed(0)
    embed, rotate, head = nn.Embedding(200, 16), Rotation(), nn.Linear(16, 16)

    @torch.no_grad()
    def run():
        turned = rotate(x := embed(rows))
        return head(F.scaled_dot_product_attention(turned, turned, x, rows[:, None] > 0))

    return run


def convolutions(layout=torch.contiguous_format, dtype=torch.float32, *, validates=False):
    torch.manual_seed(0)
    layers = [nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.ReLU(True), nn.MaxPool2d(2)]
    layers += [nn.Conv2d(16, 16, 3), nn.BatchNorm2d(16), nn.ReLU(True), nn.AdaptiveAvgPool2d(1)]
    made = nn.Sequential(*layers, nn.Flatten(), nn.Linear(16, 5)).to(dtype, memory_format=layout)
    images = torch.randn(8, 3, 24, 24).to(dtype, memory_format=layout)
    optimiser = torch.optim.SGD(made.parameters(), 0.01, 0.9)

    def run():
        for _ in range(3):
            if validates:
                with torch.no_grad():
                    made.eval()(images[:4].flip(2)).argmax(1)
            optimiser.zero_grad()
            F.cross_entropy(made.train()(images), torch.arange(8) % 5).backward()
            optimiser.step()

    return run


def functions(parts=1, factor=1.0):
    torch.manual_seed(0)
    x, weight = torch.randn(16, 256), torch.randn(256, 256)
    pairs = [*zip(x.chunk(parts, 1), weight.chunk(parts), strict=True)]
    return lambda: (sum(a @ b for a, b in pairs).tanh() * factor).softmax(-1)


def built_inside(seed):
    """The first weights are random, and a checkpoint then replaces them."""
    saved = copy.deepcopy(model().state_dict())

    def run():
        made = model(seed=seed)
        made.load_state_dict(saved)
        infer(made)()

    return run


def autocast(dtype=BF16):
    return lambda: torch.autocast("cpu", dtype)


def math_attention():
    return sdpa_kernel(SDPBackend.MATH)


def compiled(made):
    return torch.compile(made, backend="aot_eager_decomp_partition")


def cancelling(wrap=lambda made: made):
    """A batch norm undoes the bias before it, whose gradient is then only rounding."""
    torch.manual_seed(0)
    later = (nn.Linear(256, 256) for _ in range(4))
    made = nn.Sequential(nn.Linear(20, 256), nn.BatchNorm1d(256), *later)
    forward, data = wrap(made), torch.randn(32, 20)
    return lambda: forward(data).square().mean().backward()


def wrong_gelu():
    return infer(), WrongKernel("gelu", from_call=2)


def queued(run):
    """Calls wait in the queue as a GPU's do."""
    return run, mock.patch.object(auditor, "is_on_cpu", return_value=False)


def summed_by_torch(run):
    """Its sums are made, and brought to the host, as a GPU's are."""
    return run, mock.patch.object(sketches, "_address_of", return_value=0)


def large(dtype):
    """Each part of its weight is summed in several runs."""
    torch.manual_seed(0)
    return infer(nn.Linear(1100, 1999).to(dtype), torch.randn(3, 1100).to(dtype))


def near_tie(made):
    """Two tokens score alike, and above all the others."""
    made.head.weight[7] = made.head.weight[9] * (1 + 1e-3 * torch.randn(64))
    made.head.bias[[7, 9]] = 9


def sample(logits):
    return torch.multinomial(logits.float().softmax(-1), 1)


def through_python(logits):
    return torch.tensor(logits.argmax(-1).tolist())


def cubing(dtype):
    """The cube overflows in f16, and `tanh` gives the right answer all the same."""
    x = (torch.arange(256.0).view(4, 64) / 4.1).to(dtype)
    return lambda: (x**3).tanh() * x


def overflowing(made):
    made.blocks[1].down.weight.mul_(3e5)


def penalised(logits):
    return logits.scatter(1, logits.argmax(-1, keepdim=True), 0.0).argmax(-1)


def edited_by_numpy(value):
    def run():
        data = torch.from_numpy(array := TOKENS.float().numpy())
        array[1, 2] = value
        return (data * 2).sum(1)

    return run


def normalised(*, training):
    torch.manual_seed(0)
    made = nn.Sequential(nn.Linear(20, 16), nn.BatchNorm1d(16), nn.Linear(16, 4))
    return infer(made.train(training), torch.randn(8, 20))


class Gated(nn.Module):
    """Half a batch of its hidden values is as large as a whole batch of its results."""

    def __init__(self, slope):
        super().__init__()
        self.up, self.down = nn.Linear(16, 32), nn.Linear(32, 16)
        self.unheld = [nn.LeakyReLU(slope)]

    def forward(self, x):
        return x + self.down(self.unheld[0](self.up(x)))


def gated(inputs=4, slope=0.1):
    torch.manual_seed(0)
    made = nn.Sequential(Gated(0.1), Gated(slope), nn.Linear(16, 8))
    return infer(made, torch.randn(4, 8, 16)[:inputs])


def in_two_threads(block):
    """Another thread gets its turn while the first is at this block."""
    made, thread = model(), threading.Thread(target=generate(model(seed=1), steps=2))
    made.blocks[block].register_forward_pre_hook(lambda *_: thread.start() or thread.join())
    return infer(made)


def nucleus(logits):
    """Rounding changes which of the unlikely tokens are left out, and never the choice."""
    unlikely = logits.topk(100, largest=False).indices
    logits = logits.clamp(min=logits.topk(150).values[:, -1:])
    return logits.scatter(1, unlikely, -9.0).softmax(-1).argmax(-1)


def sharp(made):
    made.head.bias[7] = 9


def slips_later(made):
    sharp(made)
    made.head.register_forward_hook(lambda _, x, y: y * 2 if x[0].shape[1] > 5 else None)


def sliced(position, take):
    run = infer()
    return lambda: getattr(run()[0, position, 0], take)()


def accumulating(divisors=(4, 4, 4, 4), dtype=torch.float32, *, updates=True, after=None):
    """Two steps of micro-batches. `after` gets each one's step and logits, and may change them."""
    torch.manual_seed(0)
    made = nn.Sequential(nn.Linear(20, 64), nn.Tanh(), nn.Linear(64, 200)).to(dtype)
    data, labels = torch.randn(4, 64, 20).to(dtype), torch.randint(200, (4, 64))
    optimiser = torch.optim.Adam(made.parameters(), 1e-4)

    def run():
        for step in range(2 if updates else 1):
            for at, divisor in enumerate(divisors):
                logits = made(data[at] / 2)
                logits = after(step, logits) if after else logits
                loss = F.cross_entropy(logits.float(), labels[at])
                (loss / divisor if divisor else loss).backward()
            if updates:
                optimiser.step()
                optimiser.zero_grad()

    return run


def with_accuracy(factor):
    """Rounding flips predictions in the first step, and the second has the factor."""

    def after(step, logits):
        logits.argmax(-1).tolist()
        return logits * (factor if step else 1.0)

    return after


def routed(dtype):
    """Each input goes on to the expert that scores highest."""
    torch.manual_seed(0)
    experts = nn.Sequential(nn.Embedding(200, 16), nn.Linear(16, 200)).to(dtype)
    return accumulating(dtype=dtype, after=lambda _, scores: scores + experts(scores.argmax(-1)))


def classifier(within=contextlib.nullcontext, *, momentum=0.1, decay=0.9, later=None):
    """It keeps a moving average of its weights, and is validated after each step."""
    torch.manual_seed(0)
    made = nn.Sequential(nn.Linear(8, 32), nn.BatchNorm1d(32, momentum=momentum), nn.Linear(32, 4))
    averages = [nn.Parameter(each.detach().clone()) for each in made.parameters()]
    data, labels = torch.randn(7, 32, 8), torch.arange(32) % 4
    optimiser = torch.optim.SGD(made.parameters(), 0.01, 0.9)

    def run():
        for step in range(1, 7):
            if later and step == 5:
                later(optimiser)
            with within():
                loss = F.cross_entropy(made.train()(data[step]), labels)
            loss.backward()
            optimiser.step()
            optimiser.zero_grad()
            with torch.no_grad(), within():
                for average, weight in zip(averages, made.parameters(), strict=True):
                    average.lerp_(weight, 1 - decay)
                made.eval()(data[0, :20])

    return run


def on_frozen(body, *, wrap=None, hides_gradients=False):
    """Only the head is trained, so that no result of the body needs a gradient."""
    body.requires_grad_(False)
    if hides_gradients:
        body.forward = torch.no_grad()(body.forward)
    body, head = wrap(body) if wrap else body, nn.Linear(200, 4)
    optimiser = torch.optim.SGD(head.parameters(), 0.01)

    def run():
        head(body(TOKENS)).square().mean().backward()
        optimiser.step()

    return run


class Buckets(nn.Embedding):
    """As in T5, the distance 0 has a logarithm of minus infinity, which is never used."""

    def forward(self, distances, reach):
        far = (distances.float().log() / reach * 8).long().clamp(max=15)
        return super().forward(far.where(distances > 0, 0))


def in_buckets(reach):
    torch.manual_seed(0)
    made = Buckets(16, 32)
    return lambda: [made(torch.arange(32), each) for each in (4.0, reach)]


def never_stepping(weights, **options):
    optimiser = torch.optim.AdamW(weights, **options)
    optimiser.step = lambda: None
    return optimiser


def slower_head(weights, **options):
    *body, head, bias = weights
    return torch.optim.AdamW([{"params": body}, {"params": [head, bias], "lr": 1e-4}], **options)


def clamped(limit):
    made = model()
    run = train(made, steps=1, make=torch.optim.SGD)

    def twice():
        run()
        with torch.no_grad():
            if made.head.weight.abs().max() > limit:
                made.head.weight.clamp_(-limit, limit)
        run()

    return twice


def summed(shift):
    """The terms cancel, and all of them err one way by less than bf16's rounding."""
    values = torch.linspace(-1, 1.01, 1 << 14) + shift
    return lambda: (values.bfloat16().float() * 2).sum()


def among_the_best(count):
    def choose(logits):
        return sample(logits.masked_fill(logits < logits.topk(count).values[:, -1:], -torch.inf))

    return choose


def above(threshold):
    return lambda logits: (logits > threshold).sum(-1)


def least_likely(logits):
    return logits.argmin(-1)


def banned(logits):
    logits[:, :150] = -torch.inf
    return logits.argmax(-1)


def pairs():
    """Yield a name, the recorded run, the other run, and fields of the comparison."""
    same, rounds = {"verdict": "identical"}, {"verdict": "rounding", "flip": None}

    def differs(cause, module, operation=None, **more):
        named = {"operation": operation} if operation else {}
        return {"verdict": "differs", "cause": cause, "module": module, **named, **more}

    def both_ways(name, first, second, expected):
        yield name, first(), second(), expected
        yield f"{name}, reversed", second(), first(), expected

    def changed(name, change, expected, dtype=torch.float32):
        yield from both_ways(name, infer, lambda: infer(model(dtype, change)), expected)

    yield "twice", infer(), infer(), same
    yield "trained twice", train(), train(), {**same, "steps": 3}
    wholly = {"headline": "The runs are identical, bit for bit"}
    yield "recorded in a queue", queued(convolutions()), convolutions(), wholly
    yield "compared in a queue", convolutions(), queued(convolutions()), wholly
    yield "summed as on a GPU", summed_by_torch(train()), train(), wholly
    for dtype in (torch.float32, BF16, torch.float64):
        yield f"long sums in {dtype}", summed_by_torch(large(dtype)), large(dtype), wholly
    yield "inference mode", infer(), infer(within=torch.inference_mode), same
    yield "other initial weights", built_inside(1), built_inside(2), same
    for dtype in (BF16, F16, torch.float64):
        yield from changed(str(dtype), None, rounds, dtype)
    yield from changed("unfused", unfused, {**rounds, "module": "blocks.0.attention"})
    yield from changed("unfused in bf16", unfused, rounds, BF16)
    yield from both_ways("math", train, lambda: train(within=math_attention), rounds)
    yield from both_ways("unfused training", train, lambda: train(model(change=unfused)), rounds)
    yield from both_ways("autocast", train, lambda: train(within=autocast()), rounds)
    yield from both_ways("bf16 training", train, lambda: train(model(BF16)), rounds)
    whole = {**rounds, "steps": 3, "stopped": None, "is_pass": True}
    yield from both_ways("scaler", train, lambda: train(within=autocast(F16), scale=256), whole)
    yield "another loss scale", train(scale=256), train(scale=1000), whole
    yield "a scale that overflows", train(), train(within=autocast(F16), scale=2.0**30), {"exit": 3}
    yield from both_ways(
        "scaler, and another gradient",
        train,
        lambda: train(model(change=scaled_gradient), scale=256),
        differs("code", "blocks.1.up", phase="backward"),
    )
    yield "accumulation", train(), train(parts=3), {"exit": 3}
    for name, divisors in {"never": [None] * 4, "by 3 at the end": [4, 4, 4, 3]}.items():
        yield from both_ways(
            f"micro-batches divided {name}",
            accumulating,
            lambda divisors=divisors: accumulating(divisors),
            differs("code", None, "div", step=1, steps=1),
        )
    changed_up = model(change=scaled_output("blocks.1.up", 1.1))
    yield "micro-batches", train(parts=3), train(changed_up, parts=3), {"verdict": "differs"}
    yield from both_ways(
        "only the first micro-batch",
        accumulating,
        lambda: accumulating([4], updates=False),
        {"exit": 3},
    )
    yield from both_ways(
        "three micro-batches of four",
        accumulating,
        lambda: accumulating([4] * 3),
        {"verdict": "differs"},
    )
    yield "only a forward pass", train(), infer(), {"exit": 3}
    yield "only a forward pass, reversed", infer(), train(), differs("code", None, "_log_softmax")
    measured = lambda *given: accumulating(dtype=given[0], after=with_accuracy(given[1]))  # noqa: E731
    goes_on = {"verdict": "rounding", "stopped": None, "steps": 2, "is_pass": True}
    yield "accuracy flips", measured(torch.float32, 1.0), measured(BF16, 1.0), goes_on
    yield (
        "a fault after accuracy flips",
        measured(torch.float32, 1.0),
        measured(BF16, 2.0),
        differs("code", None, "mul", step=2),
    )
    yield "routing flips", routed(torch.float32), routed(BF16), {"exit": 3, "has_stopped": True}
    in_part = {**same, "steps": 3, "is_pass": True}
    yield from both_ways("validation", train, lambda: train(validates=[1, 2]), in_part)
    yield "validation first", train(), train(validates=[0]), in_part
    yield "validation first, reversed", train(validates=[0]), train(), {"exit": 3}
    yield from both_ways(
        "images validated", convolutions, lambda: convolutions(validates=True), in_part
    )
    yield "both validate", train(validates=[0, 2]), train(model(BF16), validates=[0, 2]), whole
    yield (
        "validation, and another gradient",
        train(),
        train(model(change=scaled_gradient), validates=[0]),
        differs("code", "blocks.1.up", phase="backward", step=1),
    )
    for take in ("tolist", "double", "item"):
        yield f"another slice, {take}", sliced(0, take), sliced(-1, take), differs("code", None)
    yield "the same slice", sliced(-1, "tolist"), sliced(-1, "double"), same
    yield "foreach", train(foreach=False), train(fused=True), rounds
    yield from both_ways("layout", convolutions, lambda: convolutions(torch.channels_last), rounds)
    yield from both_ways("bf16 images", convolutions, lambda: convolutions(dtype=BF16), rounds)
    for run in (infer, train):
        name = f"compiled, {run.__name__}"
        all_of_it = {**rounds, "calls_in_one_run": 0}
        yield from both_ways(name, run, lambda run=run: run(compiled(model())), all_of_it)
    relu = setting("blocks.1.act", nn.ReLU())
    yield from both_ways(
        "compiled, changed and trained",
        train,
        lambda: train(compiled(model(change=relu))),
        {"verdict": "differs", "phase": "forward", "step": 1},
    )
    yield (
        "compiled, and validated",
        train(),
        train(compiled(model()), validates=[1]),
        {"verdict": "rounding", "is_pass": True},
    )
    for hides in (False, True):
        yield (
            f"compiled and frozen, {'under' if hides else 'without'} no_grad",
            on_frozen(model(), hides_gradients=hides),
            on_frozen(model(), wrap=compiled, hides_gradients=hides),
            all_of_it,
        )
    yield "gradients that cancel", cancelling(compiled), cancelling(), rounds
    yield from both_ways(
        "compiled, and changed",
        infer,
        lambda: infer(compiled(model(change=relu))),
        {"verdict": "differs"},
    )
    yield from both_ways(
        "harmless infinity", lambda: cubing(torch.float32), lambda: cubing(F16), rounds
    )
    yield from both_ways("partial sums", functions, lambda: functions(4), rounds)
    for side in ("left", "right"):
        for dtype in (torch.float32, BF16):
            for change in (None, unfused):
                yield from both_ways(
                    f"padded {side} in {dtype}{', unfused' * bool(change)}",
                    lambda d=dtype: infer(model(d), ALONE),
                    lambda d=dtype, s=side, c=change: infer(model(d, c), padded(s)),
                    {"is_pass": True},
                )

    for dtype in (torch.float32, BF16):
        up, act = "blocks.1.up", "blocks.2.act"
        yield from changed(f"scaled {dtype}", scaled_output(up, 1.1), differs("code", up), dtype)
        yield from changed(f"ReLU {dtype}", setting(act, nn.ReLU()), differs("code", act), dtype)
    norm, attention = "blocks.1.norm2", "blocks.1.attention"
    yield from changed("epsilon", setting(f"{norm}.eps", 1e-3), differs("code", norm))
    yield from changed("scale", setting(f"{attention}.scale", 0.3), differs("code", attention))
    yield from changed(
        "scale, unfused",
        lambda made: (unfused(made), setting(f"{attention}.scale", 0.3)(made)),
        differs("code", attention),
    )
    other_row = lambda made: made.blocks[2].down.weight[5].mul_(1.01)  # noqa: E731
    weight = {"verdict": "differs", "cause": "weights", "weight": "blocks.2.down.weight"}
    yield from changed("weight", other_row, {**weight, "module": "blocks.2.down"})
    yield from both_ways(
        "weight in a graph", infer, lambda: infer(compiled(model(change=other_row))), weight
    )
    yield "data", infer(), infer(tokens=TOKENS.flip(1)), differs("data", "Model")
    yield "labels", train(), train(labels=TOKENS), differs("data", None)
    yield "factor", functions(), functions(factor=1.01), differs("code", None, "mul")
    dropping = setting("blocks.1.drop.p", 0.1)
    yield "same seed", train(model(change=dropping)), train(model(change=dropping)), same
    yield (
        "other seed",
        train(model(change=dropping)),
        train(model(change=dropping), seed=1),
        differs("random-numbers", "blocks.1.drop"),
    )
    yield (
        "gradient",
        train(),
        train(model(change=scaled_gradient)),
        differs("code", "blocks.1.up", phase="backward", step=1),
    )
    yield "rate", train(steps=1), train(steps=1, lr=2e-3), differs("update", None, "AdamW.step")
    wrong = differs("result", "blocks.1.act", "gelu")
    yield "wrong kernel", infer(), wrong_gelu(), {**wrong, "right_run": "recorded"}
    yield "wrong kernel, reversed", wrong_gelu(), infer(), {**wrong, "right_run": "this"}
    yield from both_ways(
        "overflow",
        lambda: infer(model(change=overflowing)),
        lambda: infer(model(change=overflowing).half()),
        {"verdict": "differs", "module": "blocks.1.down"},
    )
    yield from both_ways(
        "padding is pooled",
        lambda: pooling(ALONE),
        lambda: pooling(padded("right")),
        differs("batch", None, "amax"),
    )
    yield "rotary positions", rotary(ALONE), rotary(padded("left")), {"is_pass": True}
    for lengths, expected in (((20, 20, 20), {"is_pass": True}), ((20, 9, 20), {"exit": 3})):
        yield from both_ways(
            f"a batch, and its inputs of lengths {lengths} one by one",
            lambda: infer(model(change=ends_in_softmax)),
            lambda lengths=lengths: one_by_one(model(change=ends_in_softmax), lengths),
            expected,
        )
    counts_padding = setting("skips_padding", False)
    yield from both_ways(
        "padding moves the positions",
        lambda: infer(model(change=counts_padding), ALONE),
        lambda: infer(model(change=counts_padding), padded("left")),
        {"verdict": "differs"},
    )

    flips = {"verdict": "rounding", "has_stopped": True}
    for name, options in {
        "greedy": {},
        "through Python": {"choose": through_python},
        "sampled": {"choose": sample, "steps": 12, "tokens": TOKENS.view(-1, 1)},
    }.items():
        change = None if name == "sampled" else near_tie
        runs = (generate(model(dtype, change), **options) for dtype in (torch.float32, BF16))
        yield f"flip, {name}", *runs, flips
    alone = generate(model(change=near_tie), TOKENS[1:2, :4])
    yield "flip in a batch", alone, generate(model(BF16, near_tie)), flips
    yield from changed("one more call", ends_in_softmax, differs("code", "Model", "_softmax"))
    yield "compiled, other weights", infer(), infer(compiled(model(seed=1))), {"cause": "weights"}
    yield "half of a batch", gated(), gated(2), {"verdict": "identical"}
    yield "a module that no model holds", gated(), gated(slope=0.2), differs("code", "1")
    yield "no eval", normalised(training=False), normalised(training=True), differs("code", "1")
    yield "no train", normalised(training=True), normalised(training=False), differs("code", "1")
    for value in (0.5, torch.nan):
        yield (
            f"numpy writes {value}",
            edited_by_numpy(0),
            edited_by_numpy(value),
            differs("data", None),
        )
    for choose in (penalised, sample, least_likely, banned):
        greedy, other = generate(model(), steps=2), generate(model(), steps=2, choose=choose)
        yield f"{choose.__name__}, not greedy", greedy, other, differs("code", None, step=1)
    one, batch = (generate(model(), each, 2, sample) for each in (TOKENS[1:2, :4], TOKENS[:, :4]))
    yield "sampled in a batch", one, batch, differs("random-numbers", None, "multinomial")
    sound, faulty = (
        generate(each, steps=3, choose=nucleus)
        for each in (model(change=sharp), model(BF16, slips_later))
    )
    yield "a fault after a harmless flip", sound, faulty, differs("code", "head", step=3)
    for dtype in (torch.float32, BF16):
        for choose, ours, theirs, operation in (
            (among_the_best, 3, 50, "topk"),
            (above, 1, 0, "gt"),
        ):
            yield (
                f"other numbers for {operation} in {dtype}",
                generate(model(), steps=2, choose=choose(theirs)),
                generate(model(dtype), steps=2, choose=choose(ours)),
                differs("code", None, operation, step=1),
            )
    yield (
        "more dropout",
        train(model(change=dropping)),
        train(model(change=setting("blocks.1.drop.p", 0.2))),
        differs("code", "blocks.1.drop"),
    )
    yield from both_ways(
        "validated under autocast",
        classifier,
        lambda: classifier(autocast()),
        {**rounds, "is_pass": True, "calls_in_one_run": 0},
    )
    yield "another momentum", classifier(), classifier(momentum=0.5), differs("code", "1", step=1)
    yield "another average", classifier(), classifier(decay=0.5), differs("code", None, "lerp_")
    yield "weights clamped", clamped(0.1), clamped(0.05), differs("code", None, "clamp_")
    yield "other buckets", in_buckets(4.0), in_buckets(3.0), differs("code", "Buckets", "div")
    yield "terms that err alike", summed(0), summed(1e-3), rounds
    yield (
        "another rate for one layer",
        train(),
        train(make=slower_head),
        differs("update", None, weight="head.weight", step=1),
    )
    halved = "`lr` is 0.005 in this run, and 0.01 in the recorded one"
    yield (
        "a later rate under autocast",
        classifier(),
        classifier(autocast(), later=lambda each: each.param_groups[0].update(lr=0.005)),
        differs("update", None, step=5, reason=halved),
    )
    yield (
        "a lost state under autocast",
        classifier(),
        classifier(autocast(), later=lambda each: each.state.clear()),
        differs("update", None, step=5),
    )
    never = "the recorded run updates its weights, and this run never calls its optimiser"
    yield "no update", train(), train(make=never_stepping), {"problems": [never], "exit": 3}
    yield "threads", in_two_threads(0), in_two_threads(2), {"exit": 3}
    yield from both_ways("fewer steps", train, lambda: train(steps=1), {"exit": 3})
    yield "another model", infer(), convolutions(), {"exit": 3, "paired": None}


def compare(first, second, path):
    """Each run is a function, or a function and a context that lies below the audit."""
    for run, option in ((first, "record"), (second, "against")):
        function, below = run if isinstance(run, tuple) else (run, contextlib.nullcontext())
        with below, dtprobe.audit(quiet="--show" not in sys.argv, **{option: path}) as found:
            function()
    comparison = asdict(found.comparison) if found.comparison else {}
    # No kernel is sampled here.
    problems = [each.message for each in found.problems if each.code != "nothing-ran"]
    return {
        **comparison,
        "exit": int(found.exit_code),
        "headline": found.comparison and headline(found.comparison),
        "bars": found.comparison and [name for name, _, _ in _bars(found.comparison)],
        "is_pass": not problems and not found.failures(),
        "has_stopped": bool(comparison.get("stopped") and comparison["flip"]),
        "problems": problems,
    }


def changes_nothing(path):
    """Against bf16, many calls are repeated. No weight, statistic or random number may move."""

    def state_after(dtype=torch.float32, **trace):
        torch.manual_seed(0)
        layers = nn.Linear(8, 32), nn.BatchNorm1d(32), nn.ReLU(True), nn.Dropout(), nn.Linear(32, 8)
        made, data = nn.Sequential(*layers).to(dtype), torch.randn(16, 8).to(dtype)
        optimiser = torch.optim.Adam(made.parameters())
        with dtprobe.audit(quiet=True, **trace) if trace else contextlib.nullcontext():
            for _ in range(2):
                (result := made(data)).square().mean().backward()
                optimiser.step()
        result.untyped_storage().resize_(0)  # as FSDP does, which numpy's views would forbid
        return [each.tolist() for each in (*made.state_dict().values(), torch.rand(1))]

    state_after(BF16, record=path)
    return state_after(against=path) == state_after(record=path) == state_after()


def without_sampled_kernels():
    """Each block would judge every kind of call again, which takes most of its time."""
    return mock.patch.object(auditor.Sampler, "is_due", return_value=False)


def main():
    torch.set_num_threads(1)
    torch.optim.SGD([torch.ones(1)])  # this imports much of torch
    gc.freeze()  # each block searches the objects for modules
    names = [each for each in sys.argv[2:] if not each.startswith("--")]
    with tempfile.TemporaryDirectory() as folder, without_sampled_kernels():
        path = os.path.join(folder, "run.trace")
        outcomes = {
            name: {"found": compare(first, second, path), "expected": expected}
            for name, first, second, expected in pairs()
            if not names or name in names
        }
        found = {"is_unchanged": changes_nothing(path), "is_pass": False, "problems": []}
        outcomes["changes nothing"] = {"found": found, "expected": {"is_unchanged": True}}
    print(json.dumps(outcomes))


if __name__ == "__main__":
    main()

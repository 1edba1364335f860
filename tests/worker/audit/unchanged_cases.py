"""The cases of `unchanged_sweep.py`. Each is a function, and its arguments and keywords."""

import copy
import functools
import itertools
import math
import re
import warnings

import torch
from torch import nn
from torch.nn import functional
from torch.testing._internal import common_methods_invocations as databases
from torch.testing._internal.common_modules import module_db
from torch.testing._internal.common_optimizers import optim_db
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

_LIBRARY = torch.library.Library("unchanged", "FRAGMENT")
_LIBRARY.define("square(Tensor matrix) -> Tensor")
_LIBRARY.impl("square", lambda matrix: matrix @ matrix.mH, "CompositeExplicitAutograd")
_LIBRARY.define("double_(Tensor(a!) values) -> ()")
_LIBRARY.impl("double_", lambda values: (values.mul_(2), None)[1], "CompositeExplicitAutograd")


@torch.library.custom_op("unchanged::halve_", mutates_args=["values"])
def _halve(values: torch.Tensor) -> None:
    values.div_(2)


def versions(values):
    """Return the counters by which autograd knows that a tensor has been overwritten."""
    tensors = (each for each in tree_leaves(values) if isinstance(each, torch.Tensor))
    return [each._version for each in tensors if not each.is_inference()]


def operation_cases(info, device, dtype):
    if dtype not in info.supported_dtypes(device):
        return
    differentiable = info.supports_autograd and dtype in info.supported_backward_dtypes(device)
    lengths = {"num_input_tensors": [3]} if info.name.startswith("_foreach") else {}
    for sample in info.sample_inputs(device, dtype, requires_grad=differentiable, **lengths):
        yield info.op, (sample.input, *sample.args), sample.kwargs


def variant_cases(info, device, dtype):
    """Yield the forms that work in place, or write to `out`."""

    def in_place(first, *args, **kwargs):
        first = tree_map_only(torch.Tensor, torch.clone, first)
        return info.inplace_variant(first, *args, **kwargs), first, versions(first)

    def into_out(*args, **kwargs):
        args, kwargs = tree_map_only(torch.Tensor, torch.detach, (args, kwargs))
        out = tree_map_only(torch.Tensor, torch.zeros_like, info.op(*args, **kwargs))
        before = versions(out)
        result = info.op(*args, **kwargs, out=out)
        return result, [now > then for now, then in zip(versions(out), before, strict=True)]

    if dtype is torch.float32:
        for _, args, kwargs in operation_cases(info, device, dtype):
            if info.inplace_variant:
                yield in_place, args, kwargs
            if info.supports_out:
                yield into_out, args, kwargs


def error_cases(info, device, dtype):
    if dtype is torch.float32 and info.error_inputs_func:
        for each in info.error_inputs(device):
            sample = each.sample_input
            yield info.op, (sample.input, *sample.args), sample.kwargs


def module_cases(info, device, dtype):
    if dtype is not torch.float32 or info.is_lazy:
        return
    for training in (True, False):
        options = {"device": device, "dtype": dtype, "requires_grad": True, "training": training}
        for sample in info.module_inputs_func(info, **options):
            made, called = sample.constructor_input, sample.forward_input
            module = info.module_cls(*made.args, **made.kwargs).to(device).train(training)
            yield module, called.args, called.kwargs


def optimiser_cases(info, device, dtype):
    def steps(weights, targets, options):
        weights = weights.detach().clone().requires_grad_()
        optimiser = info.optim_cls([weights], **copy.deepcopy(options))

        def loss():
            optimiser.zero_grad()
            value = (weights - targets).abs().square().sum()
            value.backward()
            if info.only_supports_sparse_grads:
                weights.grad = weights.grad.to_sparse()
            return value

        for _ in range(3):
            optimiser.step(loss)
        return weights.detach(), versions([weights, *optimiser.state.values()])

    if dtype is torch.int64:
        return
    for sample in info.optim_inputs_func(device=device):
        for implementation in ({}, *({name: True} for name in info.supported_impls)):
            function = functools.partial(steps, options={**sample.kwargs, **implementation})
            yield function, tuple(torch.randn(2, 5, 7, dtype=dtype, device=device)), {}


def own_cases(device):
    """Reach the branches on an active mode that PyTorch's samples miss or are too small to show."""

    def randn(*shape, grad=True):
        return torch.randn(shape, device=device).requires_grad_(grad)

    def nested_linear(rows, weight):
        nested = torch.nested.as_nested_tensor([rows[:2], rows[2:]])
        return functional.linear(nested, weight).to_padded_tensor(0.0)

    def in_checkpoint(values):
        return checkpoint(lambda x: x.sin().prod(1).cos(), values, use_reentrant=False)

    def counted(values):
        with FlopCounterMode(display=False):
            return values.prod(1)

    def jacobian(values):
        return torch.autograd.functional.jacobian(torch.prod, values, vectorize=True)

    def traced(*factors):
        return torch.jit.trace(lambda a, b: a @ b, factors, check_trace=False).code

    def ranks_into_out(matrix):
        small = matrix.new_tensor(1e-3)
        limits = {"tol": 1e-3}, {"tol": small}, {"atol": 1e-3}, {"atol": small}
        outs = [matrix.new_zeros((), dtype=torch.int64) for _ in limits]
        for limit, out in zip(limits, outs, strict=True):
            torch.linalg.matrix_rank(matrix, **limit, out=out)
        return outs

    def used_twice(values, weight):
        return (values.t() @ weight).sum(0) + (values * 3).sum(0)

    def with_large_gradient(reduce):
        return lambda values: reduce(values) * math.inf

    def smoothed(scores, labels, weight):
        return functional.cross_entropy(scores, labels, weight, label_smoothing=0.1, ignore_index=3)

    def into_out(left, right):
        return torch.matmul(left.detach(), right.detach(), out=left.new_empty(0))

    def fill_in_place(values, value):
        return values.clone().masked_fill_(values > 0, value)

    def wider_bias(rows, weight, bias):
        return functional.linear(rows.bfloat16().mT, weight.bfloat16(), bias)

    def gradient_after_a_step(weight):
        loss = (weight * weight).sum()
        torch._foreach_add_([weight.detach()], 1.0)
        return loss

    def raises_version(values):
        """By how much is of no account, and torch counts this call twice when unwatched."""
        values = values.clone()
        _halve(values)
        return values, [each > 0 for each in versions(values)]

    def gradient_through_a_body(matrix):
        """torch warns that this is deprecated: once when unwatched, and twice when watched."""
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return torch.autograd.grad(torch.ops.unchanged.square(matrix).sum(), matrix)

    def attention_layer(values):
        weights = [each.detach() for each in layer.self_attn.parameters()]
        return torch._native_multi_head_attention(*[values.detach()] * 3, 16, 2, *weights)

    below_zero = torch.tensor(-0.01, device=device)
    labels = torch.arange(300, device=device) % 7
    singular = (torch.arange(16.0, device=device).view(4, 4) // 4).requires_grad_()
    layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True, device=device)
    padding = torch.arange(5, device=device) >= torch.tensor([[3], [5]], device=device)
    encoder = nn.TransformerEncoder(layer, 2).eval()
    unscale = torch._amp_foreach_non_finite_check_and_unscale_
    attention = functional.scaled_dot_product_attention
    return {
        "batch of one": (torch.matmul, randn(9, 3, 300), randn(1, 300, 5, grad=False)),
        "strided linear": (nn.Linear(64, 64, device=device), randn(9, 64, 3).mT),
        "linear with a wider bias": (wider_bias, randn(9, 64, 3), randn(8, 64), randn(8)),
        "linear with a larger bias": (
            functional.linear,
            randn(1, 8, 3).mT,
            randn(5, 8),
            randn(2, 3, 5),
        ),
        "gradient after a step": (gradient_after_a_step, randn(5)),
        "gradient through a body": (gradient_through_a_body, randn(8, 8)),
        "custom operation in place": (torch.ops.unchanged.double_, randn(5, grad=False)),
        "declared operation in place": (raises_version, randn(5, grad=False)),
        "loss scaling": (unscale, [randn(5, grad=False)], randn(grad=False), randn(grad=False)),
        "batch of one into out": (into_out, randn(9, 3, 300), randn(1, 300, 5)),
        "fill in place": (fill_in_place, randn(300), randn()),
        "attention layer": (attention_layer, randn(2, 5, 16)),
        "attention": (attention, randn(2, 4, 8), randn(2, 4, 8), randn(2, 4, 8), randn(4, 4)),
        "smoothed labels": (smoothed, randn(300, 7), labels, randn(7, grad=False).abs()),
        "custom operation": (torch.ops.unchanged.square, randn(8, 8, grad=False)),
        "nested linear": (nested_linear, randn(5, 8), randn(4, 8)),
        "padded encoder": (encoder, randn(2, 5, 16), None, padding),
        "checkpoint": (in_checkpoint, randn(5, 9)),
        "under another mode": (counted, randn(5, 9)),
        "used twice": (used_twice, randn(40, 40), randn(40, 40)),
        "large eigvals": (torch.linalg.eigvals, randn(200, 200, grad=False)),
        "ranks into out": (ranks_into_out, randn(4, 4, grad=False)),
        "batch norm": (torch._native_batch_norm_legit, randn(9, 4), None, None, True, 0.1, 1e-5),
        "singular det": (torch.det, singular),
        "quantile out of range": (torch.quantile, randn(9), below_zero),
        "nanquantile out of range": (torch.nanquantile, randn(9), below_zero),
        "batched gradient": (jacobian, randn(5)),
        "traced": (traced, randn(2, 3, 4), randn(1, 4, 5)),
        "vmap": (torch.vmap(torch.linalg.svdvals), randn(3, 6, 6)),
        **{
            f"infinite gradient of {each.__name__}": (with_large_gradient(each), randn(9))
            for each in (torch.max, torch.min, torch.median, torch.nanmedian)
        },
    }


def cases_of_own(name, device, dtype):
    if dtype is torch.float32:
        function, *args = own_cases(device)[name]
        yield function, tuple(args), {}


def subjects():
    """Return the makers of cases, which take a device and a dtype, by the name of their subject."""
    makers = {f"own.{name}": [functools.partial(cases_of_own, name)] for name in own_cases("cpu")}
    kinds = (operation_cases, variant_cases, error_cases)
    foreach = (each for name, each in vars(databases).items() if re.fullmatch("foreach.*_db", name))
    for info in itertools.chain(databases.op_db, *foreach):
        name = ".".join(filter(None, (info.name, info.variant_test_name)))
        makers[name] = [functools.partial(each, info) for each in kinds]
    for info in module_db:
        makers[info.name] = [functools.partial(module_cases, info)]
    for info in optim_db:
        makers[f"optim.{info.name}"] = [functools.partial(optimiser_cases, info)]
    return makers

"""Wrong results of `torch.compile` from PyTorch's tracker, each under its thread's number.

`python -m tests.worker.audit.compiled.real_bugs [NUMBER ...]` says which of them the installed
torch has, by comparing with eager code, and whether the audit names those and no others.
"""

import functools
import sys

import torch
from torch.nn import functional
from torch.utils._pytree import tree_leaves

from tests.worker.audit.compiled.running import audited

BUGS = {}


def bug(thread, inputs):
    def add(function):
        BUGS[str(thread)] = function, inputs
        return function

    return add


def whole_numbers(dtype, *shapes):
    return lambda: [torch.randint(1, 100, shape).to(dtype) for shape in shapes]


def normal(*shapes, gradients=False):
    return lambda: [torch.randn(shape, requires_grad=gradients) for shape in shapes]


@bug(198094, normal((4, 6), (2, 6)))
def patch_then_clear(table, rows):
    patched = table.slice_scatter(rows, 0, 1, 3)
    table.zero_()
    return patched


@bug(197829, normal((5, 8)))
def shift_down(table):
    table[1:] = table[:-1].clone()


@bug(197739, normal((5, 7)))
def least_of_transposed(table):
    return (table.t() + 0.5).argmin()


@bug(174073, normal((4, 6)))
def least_after_a_change(table):
    return table.tan_().t().argmin()


@bug(178964, lambda: [torch.randn(8, 8).t(), torch.randn(8, 8)])
def best_of_a_sum(left, right):
    return (left + right).max(dim=1)


@bug(184893, lambda: [torch.rand(4, 32) > 0.5])
def least_of_booleans(flags):
    return flags.min(0)


@bug(198081, whole_numbers(torch.uint8, (2, 2)))
def any_of_bytes(values):
    return values.any() * 200 + 100


@bug(191308, whole_numbers(torch.int8, (1, 1, 2), (1, 2, 2)))
def product_of_bytes(left, right):
    return left @ right


@bug(190764, whole_numbers(torch.int32, *[(2, 2)] * 6))
def sum_of_products(a, b, c, d, e, f):
    return ((a @ b + a @ c) + (d @ e + d @ f)).sum(dim=1)


@bug(196596, lambda: [torch.full((4,), torch.nan), torch.randn(1, 4), torch.randn(4, 4)])
def unread_bias(bias, left, right):
    return torch.addmm(bias, left, right, beta=0)


@bug(195320, normal(*[(2, 4, 4, 4)] * 3))
def attention_with_permuted_keys(query, key, value):
    return (query @ key.permute(0, 2, 3, 1)).div(2.0).softmax(dim=-1) @ value


@bug(178084, lambda: [torch.rand(2, 768) * 3e38])
def norm_of_huge_values(values):
    return functional.layer_norm(values, [768])


@bug(182012, normal((8, 8), (8,), gradients=True))
def total_with_a_new_diagonal(table, diagonal):
    return table.diagonal_scatter(diagonal).sum()


@bug(180164, normal((4, 13, 33), (4, 6, 33), gradients=True))
def sums_with_a_new_slice(table, patch):
    return table.slice_scatter(patch, 1, 0, 6).sum(1)


@bug(136662, normal((2, 3)))
def gradient_of_two_updates(values):
    def total(x):
        y = torch.zeros_like(x)
        for _ in range(2):
            y[:, 0] += x[:, 2].abs()
        return y.sum()

    return torch.func.grad(total)(values)


# The audit misses this one: with repeated indices, it calls the graph unseen.
@bug(138908, lambda: [torch.full((1, 2), -10), torch.randn(2, 32)])
def double_repeated_rows(rows, table):
    table[rows + 10] += table[rows + 10]


@bug(143566, whole_numbers(torch.int64, (64,), (64,)))
def long_shifts(values, counts):
    return values << counts


@bug(145219, normal((1, 1, 36, 43)))
def wide_pooling_beside_a_norm(image):
    pooled = functional.max_pool2d(image, (2, 42), 2)
    return pooled, functional.batch_norm(image, None, None, training=True)


@bug(197091, lambda: [torch.randn(3, 4).half(), torch.randn(3, 4)])
def scaled_by_powers(mantissas, exponents):
    return torch.ldexp(mantissas, exponents)


@bug(189518, list)
def positions_in_bf16():
    return torch.ones(2, 4, 4, dtype=torch.bool).cumsum(1, dtype=torch.bfloat16)


@bug(105264, lambda: [torch.tensor(128, dtype=torch.uint8)])
def widened_after_wrapping(byte):
    return (byte + byte).to(torch.int16)


@bug(98149, lambda: [torch.tensor([4], dtype=torch.uint8)])
def cosine_after_wrapping(byte):
    return byte.pow(5).cos()


@bug(189799, lambda: [-torch.rand(3)])
def inverse_of_a_zero(fractions):
    return (fractions.ceil() + torch.zeros_like(fractions)).reciprocal()


@bug(183765, lambda: [torch.linspace(88.8, 89.3, 32)])
def largest_cosh(values):
    return values.cosh()


def outcome(thread, *, compiled):
    function, make_inputs = BUGS[thread]
    torch._dynamo.reset()
    torch.manual_seed(0)
    inputs = make_inputs()
    outputs = tree_leaves((torch.compile(function) if compiled else function)(*inputs))
    outputs = [each for each in outputs if each is not None]
    if any(each.requires_grad for each in outputs):
        outputs[0].sum().backward()
    return outputs, inputs, [each.grad for each in inputs]


def is_present(thread):
    results = outcome(thread, compiled=True), outcome(thread, compiled=False)
    try:
        torch.testing.assert_close(*results, rtol=1e-3, atol=1e-3, equal_nan=True)
    except AssertionError:
        return True
    return False


def is_named(thread):
    report = audited(functools.partial(outcome, thread, compiled=True))
    name = f"compiled {BUGS[thread][0].__name__}"
    return any((e["cause"], e["operation"]) == ("wrong-kernel", name) for e in report["findings"])


def main():
    print(f"torch {torch.__version__}")
    failed = False
    for thread in sys.argv[1:] or BUGS:
        present, named = is_present(thread), is_named(thread)
        failed |= present != named
        print(f"{thread}: {'present' if present else 'absent'}, {'named' if named else 'quiet'}")
    sys.exit(failed)


if __name__ == "__main__":
    main()

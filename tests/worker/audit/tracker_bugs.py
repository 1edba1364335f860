"""Audit wrong results that were reported to pytorch/pytorch, and that need only a CPU.

    PYTHON -m tests.worker.audit.tracker_bugs

Each function repeats one report, and returns whether this release still gives the wrong result.
It prints, for each that does, the kernels that the audit calls wrong.
"""

import json
import math
import warnings
from dataclasses import asdict

import torch
from torch.nn import functional as F

from dtprobe.worker.audit import auditor
from dtprobe.worker.audit.watching import watching

BUGS = {}


def bug(number):
    return lambda function: BUGS.setdefault(number, function)


@bug(41246)
def modulus_of_an_infinity_beside_a_nan():
    return torch.full([300], complex(math.nan, math.inf)).abs()[0].item() != math.inf


@bug(48010)
def complex_exponential_overflows_to_nan():
    return math.isnan(torch.full([16], 501 + 0j).exp()[0].item().imag)


@bug(48486)
def modulus_overflows():
    return torch.full([10], 1e20 + 1e10j).abs()[0].item() == math.inf


@bug(75950)
def comparison_into_a_complex_tensor():
    out = torch.empty(32, dtype=torch.cfloat)
    return torch.ne(torch.full([32], 1j), torch.full([32], 2j), out=out)[0].item() != 1


@bug(76853)
def complex_zero_to_the_power_of_zero():
    zero = torch.tensor([0j])
    return zero.pow(zero).item() != 1


@bug(96613)
def histogram_stops_counting():
    return torch.histc(torch.full([2**26], 0.5), 2, 0, 2)[0].item() != 2**26


@bug(117215)
def all_of_bytes():
    return torch.full([73, 561], 2, dtype=torch.uint8).all(0).max().item() != 1


@bug(129093)
def gather_with_an_expanded_index():
    x, index = torch.randn(10, 100, 4).double(), torch.randint(10, [100])
    expanded = index[None, :, None].expand(-1, -1, 4)
    picked = x.numpy()[index.numpy(), range(100)]
    expanded = expanded.as_strided(expanded.shape, (1, 1, 0))
    return bool((x.gather(0, expanded).numpy()[0] != picked).any())


@bug(132634)
def norm_of_complex_halves():
    return abs(torch.linalg.norm(torch.full([4], 3 + 4j).chalf()).item() - 10) > 0.1


@bug(136345)
def hardswish_gradient_at_three():
    x = torch.full([81], 3.0, dtype=torch.bfloat16, requires_grad=True)
    F.hardswish(x).backward(torch.ones_like(x))
    return x.grad[0].item() != x.grad[-1].item()


@bug(142217)
def distance_of_complex_halves():
    x, y = torch.tensor([1, 1j]).chalf(), torch.tensor([1 + 1j, 1 + 1j]).chalf()
    return abs(torch.dist(x, y).item() - math.sqrt(2)) > 0.01


@bug(149097)
def range_of_integers_with_a_fractional_end():
    return len(torch.arange(0, 0.5, 1, dtype=torch.int64)) != 1


@bug(40118)
def evenly_spaced_integers():
    return torch.linspace(1 - 2**31, 2**31 - 1, 10, dtype=torch.int32)[1].item() == 1 - 2**31


@bug(153597)
def floor_of_a_quotient_of_halves():
    divisor = torch.full([64], -0.000398, dtype=torch.float16)
    quotient = torch.floor_divide(torch.full([64], 7, dtype=torch.int8), divisor)
    return abs(quotient[0].item() - 7 / divisor[0].item()) > 9


@bug(163347)
def convolution_as_large_as_its_image():
    ones = torch.ones(1, 1, 2, 2, dtype=torch.bfloat16)
    return torch.conv2d(ones, ones).item() != 4


@bug(195066)
def integer_matmul_of_an_expanded_row():
    row = torch.ones(64, dtype=torch.int8).as_strided([1, 64], [0, 1])
    return torch._int_mm(row, torch.ones(64, 32, dtype=torch.int8)).tolist() != [[64] * 32]


@bug(37743)
def remainder_beyond_its_divisor():
    return not 0 <= torch.remainder(torch.tensor([1e9]), math.pi).item() < math.pi


@bug(81138)
def hard_shrinking_loses_a_nan():
    return F.hardshrink(torch.full([65], math.nan))[0].item() == 0


@bug(138385)
def soft_shrinking_loses_a_nan():
    return F.softshrink(torch.tensor(math.nan, dtype=torch.float64), 1.0).item() == 0


@bug(141128)
def attention_loses_a_nan():
    query, key, value = torch.randn(3, 2, 4, 16, 8)
    return F.scaled_dot_product_attention(query + math.nan, key, value)[0, 0, 0, 0].item() == 0


@bug(191763)
def fused_descent_skips_whole_vectors():
    weight = torch.ones(64, dtype=torch.bfloat16, requires_grad=True)
    weight.grad = torch.ones_like(weight)
    torch.optim.SGD([weight], lr=0.5, fused=True).step()
    return weight[0].item() != 0.5


@bug(195075)
def gradient_at_a_nan_depends_on_its_place():
    x = torch.full([65], math.nan, requires_grad=True)
    F.hardtanh(x).backward(torch.ones(65))
    return x.grad[0].item() != x.grad[-1].item()


@bug(195851)
def running_sum_loses_the_sign_of_zero():
    return math.copysign(1, torch.tensor([-0.0, -0.0]).cumsum(0)[1].item()) > 0


def main():
    warnings.simplefilter("ignore")
    named = {}
    for number, is_wrong in BUGS.items():
        torch.manual_seed(0)
        watcher = auditor.Auditor(auditor.Settings())
        try:
            with watching(watcher):
                if not is_wrong():
                    continue
        except (RuntimeError, NotImplementedError):  # this release refuses the call
            continue
        findings = asdict(watcher.finish())["findings"]
        named[number] = [each["operation"] for each in findings if each["cause"] == "wrong-kernel"]
    print(json.dumps(named))


if __name__ == "__main__":
    main()

"""Make the values of inputs, and lay them out in memory.

A repro script carries the source of those that it uses, so each needs only torch.
"""

from __future__ import annotations

from typing import Any

import torch

# Values.


def normal(shape: Any, mean: float, scale: float) -> Any:
    return torch.randn(shape) * scale + mean


def uniform(shape: Any, low: float, high: float) -> Any:
    return torch.rand(shape) * (high - low) + low


def constant(shape: Any, value: float) -> Any:
    return torch.full(shape, value)


def multiples(shape: Any, step: float, most: float) -> Any:
    """Multiples of `step`, from `-most` to `most` steps."""
    return torch.randint(-int(most), int(most) + 1, shape) * step


def signed_powers(shape: Any) -> Any:
    """Mostly 1 and -1, with a few of 2 and 1/2, so that any product of them is exact."""
    signs = torch.randint(2, shape) * 2 - 1
    rare = torch.rand(shape) < 4 / max(shape)
    return signs * 2.0 ** (torch.randint(-1, 2, shape) * rare)


def distinct(shape: Any) -> Any:
    """Whole numbers that bfloat16 holds. Equal ones lie a multiple of 251 places apart."""
    places = torch.arange(torch.Size(shape).numel()).view(shape)
    return torch.randperm(251)[places % 251] - 125.0


def indices(shape: Any, below: int) -> Any:
    """Random indices, of which the last is the largest that is allowed."""
    values = torch.randint(below, shape)
    values.view(-1)[-1] = below - 1
    return values


def permutations(shape: Any, dim: int) -> Any:
    return torch.rand(shape).argsort(dim)


def mask(shape: Any) -> Any:
    """Mostly true, and true at the start of each row."""
    values = torch.rand(shape) < 0.7
    values[..., 0] = True
    return values


def causal_mask(shape: Any, hidden: float) -> Any:
    return torch.full(shape, hidden).triu(1)


def every_value(shape: Any, dtype: str, shuffled: bool = False) -> Any:
    """Each bit pattern of the type. For float32, each pattern of the upper 16 bits."""
    count = torch.Size(shape).numel()
    bits = (torch.randperm(count) if shuffled else torch.arange(count)).int().view(shape)
    if dtype == "float32":
        low = torch.randint(2**16, shape, dtype=torch.int32) * (bits % 128 != 0)
        return (bits << 16 | low).view(torch.float32)
    integer = torch.int8 if dtype.startswith("float8") else torch.int16
    return bits.to(integer).view(getattr(torch, dtype)).float()


def exact_in_16_bits(x: Any) -> Any:
    """Round to values that both bfloat16 and float16 hold."""
    return x.bfloat16().half().float()


# Changes to a few values.


def with_spikes(x: Any, dim: int, height: float) -> Any:
    """Make the first, middle and last terms so large that a sum cannot drop one unnoticed."""
    for index in {0, x.shape[dim] // 2, x.shape[dim] - 1}:
        x.select(dim, index).add_(height)
    return x


def with_special(x: Any, value: float) -> Any:
    """Put a special value in the last place, and in one other."""
    x.view(-1)[[x.numel() // 3, -1]] = value
    return x


def without(x: Any, value: float) -> Any:
    return x.masked_fill(x == value, 0)


def with_hidden_row(x: Any, hidden: Any) -> Any:
    x[..., x.shape[-2] // 2, :] = hidden
    return x


def with_padding(x: Any, hidden: Any) -> Any:
    """Hide the first three quarters of each row, as padding on the left does."""
    x[..., : x.shape[-1] * 3 // 4] = hidden
    return x


# Layouts. Each keeps the shape, and all but the last two keep the values.


def transposed(x: Any) -> Any:
    return x.transpose(-1, -2).contiguous().transpose(-1, -2)


def heads_last(x: Any) -> Any:
    return x.transpose(1, 2).contiguous().transpose(1, 2)


def channels_last(x: Any) -> Any:
    return x.movedim(1, -1).contiguous().movedim(-1, 1)


def every_other(x: Any) -> Any:
    return x.new_full((*x.shape, 2), 99)[..., 0].copy_(x)


def sliced(x: Any) -> Any:
    return x.new_full((*x.shape[:-1], x.shape[-1] + 3), 99)[..., 1:-2].copy_(x)


def start_of_rows(x: Any) -> Any:
    return x.new_full((*x.shape[:-1], x.shape[-1] * 3), 99)[..., : x.shape[-1]].copy_(x)


def unaligned(x: Any) -> Any:
    return x.new_full((x.numel() + 2,), 99)[1:-1].view(x.shape).copy_(x)


def expanded(x: Any) -> Any:
    return x[:1].expand(x.shape)


def expanded_last(x: Any) -> Any:
    return x[..., :1].expand(x.shape)

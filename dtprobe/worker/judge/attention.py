"""One plain definition of attention, and how each fused kernel's arguments map onto it.

The plain form takes tensors as [batch, head, position, feature]. Causal masks, sliding windows and
packed sequences all become `visible`: the first and the last key that each query may see.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch

from .definitions import PlainCall
from .verdicts import NoReferenceError

# Queries are taken in blocks, so that no more scores than this are in memory at once.
_SCORES_AT_ONCE = 1 << 19
# The efficient kernel's `custom_mask_type` for a causal mask that ends at the last key.
_FROM_BOTTOM_RIGHT = 2
# A query whose mask hides every key gave NaN until pytorch/pytorch#133882 defined it as zero.
_ZEROS_FOR_MASKED_ROWS = torch.__version__ >= "2.5"
_UNSUPPORTED = (
    "alibi_slopes", "seqused_k", "seqlen_k", "block_table", "window_size", "dropout_mask",
    "q_descale", "k_descale", "v_descale",
)  # fmt: skip


def forward(query: Any, key: Any, value: Any, bias: Any, visible: Any, *, scale: float) -> Any:
    value = _for_each_head(value, query)
    blocks = _probabilities(query, key, bias=bias, visible=visible, scale=scale)
    return torch.cat([weights @ value for _, weights in blocks], -2)


def backward(query: Any, key: Any, value: Any, *others: Any, scale: float) -> tuple[Any, ...]:
    """Return the gradients of the query, the key, the value and the bias.

    As the kernels do, it takes the forward pass's rounded output as given.
    """
    bias, visible, output, gradient = others
    keys, values = _for_each_head(key, query), _for_each_head(value, query)
    of_key, of_value = torch.zeros_like(keys), torch.zeros_like(values)
    of_query, of_bias = [], []
    for rows, weights in _probabilities(query, key, bias=bias, visible=visible, scale=scale):
        incoming = gradient[..., rows, :]
        along = (incoming * output[..., rows, :]).sum(-1, keepdim=True)
        of_scores = weights * (incoming @ values.mT - along)
        of_query.append(of_scores @ keys * scale)
        of_key += of_scores.mT @ query[..., rows, :] * scale
        of_value += weights.mT @ incoming
        if bias is not None:
            of_bias.append(of_scores)
    of_key, of_value = (each.unflatten(1, (key.shape[1], -1)).sum(2) for each in (of_key, of_value))
    return torch.cat(of_query, -2), of_key, of_value, torch.cat(of_bias, -2) if of_bias else None


def _for_each_head(shared: Any, query: Any) -> Any:
    """Repeat the keys or values that a group of query heads shares."""
    return shared.repeat_interleave(query.shape[1] // shared.shape[1], 1)


def _probabilities(
    query: Any, key: Any, *, bias: Any, visible: Any, scale: float
) -> Iterator[tuple[slice, Any]]:
    key = _for_each_head(key, query)
    positions = torch.arange(key.shape[-2], device="cpu")
    step = max(_SCORES_AT_ONCE // math.prod(key.shape[:-1]), 1)
    for start in range(0, query.shape[-2], step):
        rows = slice(start, start + step)
        scores = query[..., rows, :] @ key.mT * scale
        if bias is not None:
            given = bias[..., rows, :] if bias.shape[-2] > 1 else bias
            scores += given if given.is_floating_point() else given.double().log()
        hidden = (positions < visible[rows, :1]) | (positions > visible[rows, 1:])
        highest = scores.masked_fill_(hidden, -math.inf).amax(-1, keepdim=True)
        weights = (scores - highest).exp_()
        weights /= weights.sum(-1, keepdim=True)
        if bias is None or _ZEROS_FOR_MASKED_ROWS:
            weights.masked_fill_(highest == -math.inf, 0)
        yield rows, weights


def _first_of(call: Any, *names: str) -> Any:
    """The kernels have different names for the same argument."""
    return next((value for name in names if (value := getattr(call, name, None)) is not None), None)


def _visible(call: Any, queries: int, keys: int, *, ends_aligned: bool) -> Any:
    """Return the first and the last key that each query may see, as a [queries, 2] tensor."""
    query_ends = _first_of(call, "cum_seq_q", "cu_seqlens_q")
    key_ends = _first_of(call, "cum_seq_k", "cu_seqlens_k")
    if query_ends is None or not query_ends.numel():
        query_ends, key_ends = torch.tensor([[0, queries], [0, keys]], device="cpu")
    query_ends, key_ends = query_ends.cpu().long(), key_ends.cpu().long()
    position = torch.arange(queries, device="cpu")
    sequence = torch.bucketize(position, query_ends[1:], right=True)
    first, last = key_ends[sequence], key_ends[sequence + 1] - 1
    mask_type = getattr(call, "custom_mask_type", 0)
    if ends_aligned or mask_type == _FROM_BOTTOM_RIGHT:
        diagonal = last - (query_ends[sequence + 1] - 1 - position)
    else:
        diagonal = first + (position - query_ends[sequence])
    left, right = _first_of(call, "window_size_left"), _first_of(call, "window_size_right")
    if mask_type or getattr(call, "is_causal", False):
        right = 0
    if left is not None and left >= 0:
        first = torch.maximum(first, diagonal - left)
    if right is not None and right >= 0:
        last = torch.minimum(last, diagonal + right)
    return torch.stack([first, last], 1)


def _heads_first(tensor: Any) -> Any:
    """From [batch, position, head, feature], which has no batch if the sequences are packed."""
    return (tensor if tensor.ndim == 4 else tensor[None]).transpose(1, 2)


def _rewrite(
    call: Any,
    result: Any,
    *,
    ends_aligned: bool = False,
    layout: Callable[[Any], Any] = lambda tensor: tensor,
) -> PlainCall:
    """`ends_aligned` kernels put the causal mask's diagonal through the last query and last key."""
    if call.dropout_p:
        raise NoReferenceError("its dropout is random")
    if unsupported := [name for name in _UNSUPPORTED if _first_of(call, name) is not None]:
        raise NoReferenceError(f"there is no plain form of it with {unsupported[0]}")
    query, key, value = (layout(each) for each in (call.query, call.key, call.value))
    bias = _first_of(call, "attn_bias", "attn_mask", "bias")
    if bias is not None:
        bias = bias[(None,) * (4 - bias.ndim)] if bias.numel() else None
    visible = _visible(call, query.shape[-2], key.shape[-2], ends_aligned=ends_aligned)
    args = (query, key, value, bias, visible)
    options = {"scale": query.shape[-1] ** -0.5 if call.scale is None else call.scale}
    gradient = _first_of(call, "grad_out", "grad_out_")
    if gradient is None:
        return PlainCall("attention", forward, args, options, layout(result[0]))
    gradients = [None if each is None else layout(each) for each in result[:3]]
    saved = (layout(call.out), layout(gradient))
    return PlainCall(
        "attention_backward", backward, (*args, *saved), options, [*gradients, *result[3:]]
    )


# By `operation_name`. A kernel's backward pass takes its arguments in the same way.
_KERNELS: dict[str, Callable[[Any, Any], PlainCall]] = {
    "scaled_dot_product_flash_attention_for_cpu": _rewrite,
    "scaled_dot_product_cudnn_attention": _rewrite,
    "scaled_dot_product_efficient_attention": _rewrite,
    "scaled_dot_product_fused_attention_overrideable": _rewrite,
    "scaled_dot_product_attention_math_for_mps": _rewrite,
    "scaled_dot_product_flash_attention": partial(_rewrite, ends_aligned=True),
    "flash_attention_forward": partial(_rewrite, ends_aligned=True, layout=_heads_first),
    "efficient_attention_forward": partial(_rewrite, layout=_heads_first),
}
REWRITES = {
    name: rewrite
    for kernel, rewrite in _KERNELS.items()
    for name in (kernel, f"{kernel.replace('_forward', '')}_backward")
}

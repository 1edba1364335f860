"""Attention: one definition, and how each fused kernel's arguments map onto it.

The plain form takes tensors as [batch, head, position, feature]. Causal masks, sliding windows and
packed sequences all become `visible`: the first and the last key that each query may see.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from ..axes import Axis, Ways, along
from ..behaviours import ACCURACY_NOTE
from ..definitions import PlainCall, on_arrays
from ..other_paths import under_autocast
from ..record import Magnifier, Quirk, Record
from ..verdicts import Behaviour, NoReferenceError
from .matmuls import matmul, quick_matmul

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


def forward(
    query: Any, key: Any, value: Any, *masks: Any, scale: float, multiply: Any = quick_matmul
) -> Any:
    """`masks` are the bias and `visible`."""
    value = _for_each_head(value, query)
    blocks = _probabilities(query, key, *masks, scale=scale, multiply=multiply)
    return np.concatenate([multiply(weights, value) for _, weights in blocks], -2)


def backward(query: Any, key: Any, value: Any, *others: Any, scale: float) -> tuple[Any, ...]:
    """Return the gradients of the query, the key, the value and the bias.

    As the kernels do, it takes the forward pass's rounded output as given.
    """
    bias, visible, output, gradient = others
    keys, values = _for_each_head(key, query), _for_each_head(value, query)
    of_key, of_value = np.zeros_like(keys), np.zeros_like(values)
    of_query, of_bias = [], []
    for rows, weights in _probabilities(
        query, key, bias, visible, scale=scale, multiply=quick_matmul
    ):
        incoming = gradient[..., rows, :]
        projected = (incoming * output[..., rows, :]).sum(-1, keepdims=True)
        of_scores = weights * (quick_matmul(incoming, values.swapaxes(-1, -2)) - projected)
        of_query.append(quick_matmul(of_scores, keys) * scale)
        of_key += quick_matmul(of_scores.swapaxes(-1, -2), query[..., rows, :]) * scale
        of_value += quick_matmul(weights.swapaxes(-1, -2), incoming)
        if bias is not None:
            of_bias.append(of_scores)
    shared = (each.reshape(*key.shape[:2], -1, *each.shape[2:]) for each in (of_key, of_value))
    of_whole_bias = np.concatenate(of_bias, -2) if of_bias else None
    return np.concatenate(of_query, -2), *(each.sum(2) for each in shared), of_whole_bias


def _for_each_head(shared: Any, query: Any) -> Any:
    """Repeat the keys or values that a group of query heads shares."""
    return shared.repeat(query.shape[-3] // shared.shape[-3], -3)


def _probabilities(
    query: Any, key: Any, bias: Any, visible: Any, *, scale: float, multiply: Any
) -> Iterator[tuple[slice, Any]]:
    key = _for_each_head(key, query)
    positions = np.arange(key.shape[-2])
    step = max(_SCORES_AT_ONCE // math.prod(key.shape[:-1]), 1)
    for start in range(0, query.shape[-2], step):
        rows = slice(start, start + step)
        scores = multiply(query[..., rows, :], key.swapaxes(-1, -2)) * scale
        if bias is not None:
            given = bias[..., rows, :] if bias.shape[-2] > 1 else bias
            scores += np.where(given, 0, -np.inf) if given.dtype == bool else given
        hidden = (positions < visible[rows, :1]) | (positions > visible[rows, 1:])
        np.copyto(scores, -np.inf, where=hidden)
        highest = scores.max(-1, keepdims=True)
        weights = np.exp(scores - highest, out=scores)
        weights /= weights.sum(-1, keepdims=True)
        if bias is None or _ZEROS_FOR_MASKED_ROWS:
            weights[highest[..., 0] == -np.inf] = 0
        yield rows, weights


def _public_form(query: Any, key: Any, value: Any, attn_mask: Any = None, **options: Any) -> Any:
    visible = _visible(SimpleNamespace(**options), query.shape[-2], key.shape[-2]).numpy()
    scale = options.get("scale") or query.shape[-1] ** -0.5
    return forward(query, key, value, attn_mask, visible, scale=scale, multiply=matmul)


def _first_of(call: Any, *names: str) -> Any:
    """The kernels have different names for the same argument."""
    return next((value for name in names if (value := getattr(call, name, None)) is not None), None)


def _visible(call: Any, queries: int, keys: int, *, ends_aligned: bool = False) -> Any:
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
    """With `ends_aligned`, the causal mask's diagonal ends at the last query and the last key."""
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
        return PlainCall("attention", on_arrays(forward), args, options, layout(result[0]))
    gradients = [None if each is None else layout(each) for each in result[:3]]
    saved = (layout(call.out), layout(gradient))
    return PlainCall(
        "attention_backward",
        on_arrays(backward),
        (*args, *saved),
        options,
        [*gradients, *result[3:]],
    )


def _rounds_scores(result: Any) -> bool:
    is_allowed = getattr(torch.backends.cuda, "fp16_bf16_reduction_math_sdp_allowed", None)
    return result.element_size() == 2 and (is_allowed is None or bool(is_allowed()))


def _size_of_scores(call: PlainCall) -> int:
    """The scores are made in blocks, so they cost time and little memory."""
    return int(math.prod(call.args[0].shape[:-1]) * call.args[1].shape[-2]) // 8


def _heads(*tensors: int) -> list[Axis]:
    return [
        Axis(dict.fromkeys(tensors, dim), dict.fromkeys(range(4), dim), grouped=True)
        for dim in (0, 1)
    ]


def _backward_ways(_call: PlainCall) -> Ways:
    heads = _heads(0, 1, 2, 3, 5, 6)
    return [heads, [*heads, Axis({0: 2, 3: 2, 4: 0, 5: 2, 6: 2}, {0: 2})]]


def _kernel(name: str, **options: Any) -> dict[str, Record]:
    """A kernel's backward pass takes its arguments in the same way."""
    fields = {"plain": partial(_rewrite, **options), "dropout_kernel": f"_{name}"}
    return {**_FORWARD.named(name, **fields), **_BACKWARD.named(f"{name}_backward", **fields)}


_NARROW_SCORES = Behaviour(
    "16-bit-scores",
    "attention's math back end rounds its scores to the tensor's 16-bit type",
    ACCURACY_NOTE,
    "use torch 2.5 or later, without allow_fp16_bf16_reduction_math_sdp",
)


_FORWARD = Record(
    is_attention=True,
    quirks=(Quirk(_NARROW_SCORES, {"narrow_scores": True}, _rounds_scores),),
    has_scratch_outputs=True,
    exponentiates=True,
    normalises_rows=True,
    magnifies=Magnifier.EXPONENT,
)
_BACKWARD = _FORWARD.backward().but(quirks=_FORWARD.quirks)
_cut_forward = along(*_heads(0, 1, 2, 3), Axis({0: 2, 3: 2, 4: 0}, {0: 2}))
_plain_flash = partial(_rewrite, ends_aligned=True, layout=_heads_first)
_plain_efficient = partial(_rewrite, layout=_heads_first)
RECORDS = (
    _FORWARD.named("attention", ways_to_cut=_cut_forward, extra_size=_size_of_scores),
    _BACKWARD.named("attention_backward", ways_to_cut=_backward_ways, extra_size=_size_of_scores),
    _FORWARD.named("scaled_dot_product_attention", definition=_public_form),
    _BACKWARD.named("scaled_dot_product_attention_backward cudnn_attention_backward"),
    _kernel("scaled_dot_product_flash_attention_for_cpu"),
    _kernel("scaled_dot_product_cudnn_attention"),
    _kernel("scaled_dot_product_efficient_attention"),
    _kernel("scaled_dot_product_fused_attention_overrideable"),
    _kernel("scaled_dot_product_attention_math_for_mps"),
    _kernel("scaled_dot_product_flash_attention", ends_aligned=True),
    _FORWARD.named("flash_attention_forward", plain=_plain_flash),
    _BACKWARD.named("flash_attention_backward", plain=_plain_flash),
    _FORWARD.named("efficient_attention_forward", plain=_plain_efficient),
    _BACKWARD.named("efficient_attention_backward", plain=_plain_efficient),
    _FORWARD.named("cudnn_attention_forward flash_attention_forward_no_dropout_inplace"),
    _FORWARD.named("triton_multi_head_attention triton_scaled_dot_attention"),
    _FORWARD.named(
        "native_multi_head_attention", other_path=under_autocast("_native_multi_head_attention")
    ),
    Record().named(
        "transformer_encoder_layer_fwd", other_path=under_autocast("_transformer_encoder_layer_fwd")
    ),
)

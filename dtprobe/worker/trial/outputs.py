"""Choose the part of a model's output that counts, and hold its rows to the reference's.

A row's difference is measured as `two_runs` measures that of any part of a tensor.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils._pytree import tree_leaves

from ..audit.tensors import floats_in, is_finite, range_of
from ..audit.two_runs.distances import lengths_of, lowest_value, relative, scales_of

# Fewer logits than this are a classifier's scores. They may all be near 0, so an error is measured
# against a size of at least 1.
_SMALLEST_VOCABULARY = 20
# Only about this many values of an output are kept, since a vocabulary may have 260,000 tokens.
_MOST_VALUES = 1 << 20


class Rows(NamedTuple):
    # Evenly spaced rows, in f32 on the host. None if any row is not finite.
    kept: Any
    # The best class in every row, or -1 for a NaN. None unless it is logits for several classes.
    best: Any
    # The least length against which an error is measured.
    least_length: float
    has_masks: bool


def tensors(output: Any) -> list[Any]:
    return floats_in(tree_leaves(dict(output) if isinstance(output, Mapping) else output))


def _chosen(output: Any) -> tuple[Any, bool]:
    """Return the output with a row for each token or position, and whether it is logits."""
    named = output.items() if isinstance(output, Mapping) else ()
    logits = tensors([value for key, value in named if key.endswith("logits")])
    # The first output of a model such as CLIP is one similarity. Its embeddings show errors better.
    embeddings = tensors([value for key, value in named if key in ("text_embeds", "image_embeds")])
    parts = logits or embeddings or tensors(output)[:1]
    if not parts:
        raise RuntimeError("the model returned no floating-point tensor")
    # Question answering also has two: where an answer starts, and where it ends.
    alike = [torch.atleast_1d(each) for each in parts if each.shape == parts[0].shape]
    values = torch.cat(alike) if alike[1:] else alike[0]
    if values.ndim == 4:  # a row for each pixel
        values = values.movedim(1, -1)
    return values.reshape(-1, values.shape[-1]), bool(logits)


def rows_of(output: Any, reference: Rows | None) -> Rows:
    rows, is_logits = _chosen(output)
    (highest, best), width, least = rows.max(-1), rows.shape[1], 0.0
    # Some models rule classes out with a mask. If the reference has none, it is an overflow.
    (low, high), lowest = range_of(rows), lowest_value(rows.dtype)
    has_masks = reference.has_masks if reference else low <= lowest or high == math.inf
    if has_masks:
        rows = rows.masked_fill((rows <= lowest) | rows.isposinf(), 0)
    kept = rows[:: math.ceil(rows.numel() / _MOST_VALUES)].to("cpu", torch.float32, copy=True)
    if is_logits and width >= _SMALLEST_VOCABULARY:
        # Softmax ignores a shift, so remove it. GPT-2's, of about -100, would hide any error.
        kept -= kept.mean(-1, keepdim=True)
    elif is_logits:
        least = math.sqrt(width)
    best = best.masked_fill(highest.isnan(), -1).cpu() if is_logits and width > 1 else None
    return Rows(kept if is_finite(range_of(rows)) else None, best, least, has_masks)


def compare(outputs: Sequence[Rows], expected: Sequence[Rows]) -> dict[str, Any]:
    """The error is that of the worst input, and None if any output is not finite."""
    pairs = list(zip(outputs, expected))
    errors = [_error(actual, reference) for actual, reference in pairs]
    agreeing = [
        (actual.best == reference.best) & (actual.best >= 0)
        for actual, reference in pairs
        if reference.best is not None and actual.best.shape == reference.best.shape
    ]
    return {
        "relative_error": max(errors) if max(errors) < math.inf else None,
        "worst_input": errors.index(max(errors)),
        "top1_agreement": float(torch.cat(agreeing).double().mean()) if agreeing else None,
    }


def _error(actual: Rows, reference: Rows) -> float:
    """Return the median of the rows' relative differences, or infinity if one is not finite.

    Their root mean square would not do. In a run of repeated tokens, rounding to f16 alone changes
    one of SmolLM2's rows by 87%.
    """
    ours, theirs = actual.kept, reference.kept
    if ours is None or theirs is None or ours.shape != theirs.shape:
        return math.inf
    scales = np.maximum(scales_of(lengths_of(theirs)), reference.least_length)
    return float(np.median(relative(lengths_of(ours - theirs), scales)))

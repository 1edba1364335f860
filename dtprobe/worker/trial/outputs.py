"""Keep a sample of a model's output, and measure how far it is from the reference's."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from ..audit.tensors import MASK

# Only this many values of an output are kept, since a vocabulary may have 260,000 tokens.
_MOST_VALUES = 1 << 20
# Fewer logits than this are a classifier's scores. They may all be near 0, so an error is measured
# against a size of at least 1.
_SMALLEST_VOCABULARY = 20


class OutputSample(NamedTuple):
    # Evenly spaced rows of the output, in f32, on the host.
    rows: Any
    # The best class in every row. None unless the output is logits for several classes.
    best: Any
    is_logits: bool
    # Whether each row, kept or not, holds a NaN.
    has_nan: Any


def tensors(value: Any) -> Iterator[Any]:
    """Yield the floating-point tensors in whatever a model returns."""
    if isinstance(value, torch.Tensor):
        if value.is_floating_point() and value.numel():
            yield value
    elif isinstance(value, (tuple, list, Mapping)):
        for each in value.values() if isinstance(value, Mapping) else value:
            yield from tensors(each)


def sample(output: Any) -> OutputSample:
    named = output.items() if isinstance(output, Mapping) else ()
    logits = [v for key, value in named if key.endswith("logits") for v in tensors(value)]
    # The first output of a model such as CLIP is one similarity. Its embeddings show errors better.
    embeddings = [value for key, value in named if key in ("text_embeds", "image_embeds")]
    parts = logits or [*tensors(embeddings)]
    values = next(tensors(parts or output), None)
    if values is None:
        raise RuntimeError("the model returned no floating-point tensor")
    if parts[1:]:  # question answering also has two: where an answer starts, and where it ends
        values = torch.cat([part for part in parts if part.shape == values.shape])
    if values.ndim == 4:  # a row for each pixel
        values = values.movedim(1, -1)
    rows = values.reshape(-1, values.shape[-1] if values.ndim else 1)
    step = math.ceil(rows.numel() / _MOST_VALUES)
    kept = rows[::step].to("cpu", torch.float32, copy=True)
    highest, best = rows.max(-1)
    choice = bool(logits) and rows.shape[1] > 1
    return OutputSample(kept, best.cpu() if choice else None, bool(logits), highest.isnan().cpu())


def compare(samples: Sequence[OutputSample], expected: Sequence[OutputSample]) -> dict[str, Any]:
    """The error is that of the worst input, and None if any output is not finite."""
    pairs = list(zip(samples, expected))
    errors = [_error(actual, reference) for actual, reference in pairs]
    agreeing = [
        (actual.best == reference.best) & ~actual.has_nan
        for actual, reference in pairs
        if reference.best is not None and actual.best.shape == reference.best.shape
    ]
    return {
        "relative_error": max(errors) if all(map(math.isfinite, errors)) else None,
        "top1_agreement": float(torch.cat(agreeing).double().mean()) if agreeing else None,
    }


def _error(actual: OutputSample, reference: OutputSample) -> float:
    """Return the median length of a row's difference, over the median length of a reference row.

    A mean would not do. In a run of repeated tokens, rounding to f16 alone changes one of SmolLM2's
    rows by 87%.
    """
    values, expected = actual.rows, reference.rows
    if values.shape != expected.shape or actual.has_nan.any():
        return math.nan
    # Some models rule classes out with a mask.
    if not MASK < expected.min() <= expected.max() < math.inf:
        allowed = (expected > MASK) & (expected < math.inf)
        values, expected = values.where(allowed, 0), expected.where(allowed, 0)
    difference, width, least = values - expected, expected.shape[1], 1e-30
    if reference.is_logits and width >= _SMALLEST_VOCABULARY:
        # Softmax ignores a shift, so remove it. GPT-2's, of about -100, would hide any error.
        difference -= difference.mean(-1, keepdim=True)
        expected = expected - expected.mean(-1, keepdim=True)
    elif reference.is_logits:
        least = math.sqrt(width)
    lengths = difference.norm(dim=-1)
    if not lengths.isfinite().all():
        return math.nan
    return float(lengths.quantile(0.5)) / max(float(expected.norm(dim=-1).quantile(0.5)), least)

"""Sketch each row of a model's output, and measure how far it is from the reference's."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from ..audit.two_runs import sketches
from ..audit.two_runs.distances import lowest_value
from ..audit.two_runs.trace import SKETCH_LENGTH

# Fewer logits than this are a classifier's scores. They may all be near 0, so an error is measured
# against a size of at least 1.
_SMALLEST_VOCABULARY = 20


class OutputSketch(NamedTuple):
    # Each row's signed sums, on the host.
    sums: Any
    # The best class in every row, or -1 for a NaN. None unless it is logits for several classes.
    best: Any
    # The least length against which an error is measured.
    least_length: float
    has_masks: bool


def tensors(value: Any) -> Iterator[Any]:
    """Yield the floating-point tensors in whatever a model returns."""
    if isinstance(value, torch.Tensor):
        if value.is_floating_point() and value.numel():
            yield value
    elif isinstance(value, (tuple, list, Mapping)):
        for each in value.values() if isinstance(value, Mapping) else value:
            yield from tensors(each)


def _rows(output: Any) -> tuple[Any, bool]:
    """Return the output with a row for each token or position, and whether it is logits."""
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
    return values.reshape(-1, values.shape[-1] if values.ndim else 1), bool(logits)


def sketch(output: Any, reference: OutputSketch | None) -> OutputSketch:
    rows, is_logits = _rows(output)
    (highest, best), (count, width), least = rows.max(-1), rows.shape, 1e-30
    # Some models rule classes out with a mask. If the reference has none, it is an overflow.
    masked = (rows <= lowest_value(rows.dtype)) | rows.isposinf()
    has_masks = reference.has_masks if reference else bool(masked.any())
    rows = rows.float().masked_fill(masked & has_masks, 0)
    if is_logits and width >= _SMALLEST_VOCABULARY:
        # Softmax ignores a shift, so remove it. GPT-2's, of about -100, would hide any error.
        rows -= rows.mean(-1, keepdim=True)
    elif is_logits:
        least = math.sqrt(width)
    parts = SKETCH_LENGTH if width > 16 * SKETCH_LENGTH else 0
    sums = (
        sketches.signed_sums(sketches.parts_of(rows.contiguous(), parts, count)) if parts else rows
    )
    best = best.masked_fill(highest.isnan(), -1).cpu() if is_logits and width > 1 else None
    return OutputSketch(sums.cpu(), best, least, has_masks)


def compare(outputs: Sequence[OutputSketch], expected: Sequence[OutputSketch]) -> dict[str, Any]:
    """The error is that of the worst input, and None if any output is not finite."""
    pairs = list(zip(outputs, expected))
    errors = [_error(actual, reference) for actual, reference in pairs]
    agreeing = [
        (actual.best == reference.best) & (actual.best >= 0)
        for actual, reference in pairs
        if reference.best is not None and actual.best.shape == reference.best.shape
    ]
    return {
        "relative_error": max(errors) if all(map(math.isfinite, errors)) else None,
        "top1_agreement": float(torch.cat(agreeing).double().mean()) if agreeing else None,
    }


def _error(actual: OutputSketch, reference: OutputSketch) -> float:
    """Return the median length of a row's difference, over the median length of a reference row.

    A mean would not do. In a run of repeated tokens, rounding to f16 alone changes one of SmolLM2's
    rows by 87%.
    """
    if actual.sums.shape != reference.sums.shape:
        return math.nan
    lengths = (actual.sums - reference.sums).norm(dim=-1)
    typical = max(float(reference.sums.norm(dim=-1).quantile(0.5)), reference.least_length)
    return float(lengths.quantile(0.5)) / typical if lengths.isfinite().all() else math.nan

"""The shapes and strides in which a library's casts are checked."""

from __future__ import annotations

from typing import Any

# A row of this width fills a vector loop, and leaves a remainder.
WIDTH = 67
LARGE = 1 << 20
# For each form: the shape that holds n elements, and the view of it in which they lie.
VIEWS: dict[str, tuple[Any, Any]] = {
    "strided": (lambda n: (2 * n,), lambda values: values[::2]),
    "transposed": (lambda n: (WIDTH, n // WIDTH), lambda values: values.T),
    "unaligned": (lambda n: (n + 1,), lambda values: values[1:]),
    "rows with gaps": (lambda n: (n // WIDTH, WIDTH + 2), lambda values: values[:, :WIDTH]),
    "transposed with gaps": (lambda n: (WIDTH, n // WIDTH * 2), lambda values: values[:, ::2].T),
}
# Only torch has these. Each takes a tensor of shape (n, 2, 3, WIDTH).
TORCH_VIEWS: dict[str, Any] = {
    "channels last": lambda values: values.permute(0, 3, 1, 2),
    "repeated rows": lambda values: values.view(1, -1).expand(2, -1),
    "repeated elements": lambda values: values.view(-1, 1).expand(-1, WIDTH),
}

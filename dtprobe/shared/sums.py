"""The error that adding many terms can make. `matmul` and the judge both allow for it."""

from __future__ import annotations

from typing import Any


def error_of_sum(terms: Any, *, one_sign: bool, truncates: bool = False) -> Any:
    """Return it in last places of the accumulator, against the size of the sum."""
    if truncates:
        # A tensor core loses up to one place from each term, and one more from the partial sum.
        return 2 * (terms + 1)
    # Errors of rounding to nearest mostly cancel, but less so in a long sum of terms of one sign.
    return max(terms**0.5, terms / 16 if one_sign else 0)

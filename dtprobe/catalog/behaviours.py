"""Documented departures from correct rounding. Only these turn a `fail` into `deviates`."""

from __future__ import annotations

from fnmatch import fnmatchcase
from typing import NamedTuple


class Known(NamedTuple):
    # An instruction, or a library of `--via`.
    who: str
    # Patterns of check names.
    checks: str
    behaviour: str
    source: str
    # The first release of the library without it.
    fixed_in: tuple[int, ...] | None = None


_WIDE = "f64-to-* [iu]32-to-* [iu]64-to-*"

KNOWN = (
    Known(
        "vcvtneps2bf16",
        "f32-to-bf16",
        "flushes-subnormals",
        "Intel SDM, VCVTNEPS2BF16: subnormal inputs are treated as zero",
    ),
    Known(
        "cvt.rna.tf32.f32",
        "f32-to-tf32",
        "loses-nan",
        "ptxas expands it to an add and a mask (nvdisasm), which drops a NaN's low payload",
    ),
    Known("torch", _WIDE, "rounds-twice", "PyTorch builds BFloat16 from float (c10 BFloat16.h)"),
    Known("torch", "f32-to-e4m3fn", "saturates", "pytorch/pytorch#178817, from PyTorch 2.13"),
    Known("jax", _WIDE, "rounds-twice", "XLA converts to bf16 through f32; measured on jax 0.10.2"),
    Known(
        "jax",
        "f64-to-bf16",
        "flushes-subnormals",
        "JAX's 'Sharp Bits' guide: some back ends flush subnormals to zero",
    ),
    Known(
        "ml_dtypes",
        _WIDE,
        "rounds-twice",
        "ml_dtypes before 0.7 converts through float; measured on 0.5.4 and 0.6.0",
        fixed_in=(0, 7),
    ),
)


def known(who: str | None, check: str, version: tuple[int, ...] = ()) -> tuple[Known, ...]:
    return tuple(
        row
        for row in KNOWN
        if row.who == who
        and any(fnmatchcase(check, pattern) for pattern in row.checks.split())
        and (row.fixed_in is None or version < row.fixed_in)
    )
